"""Lines of a table as numbers: a correctly rounded score, and a number for each distinct text in some other cells.

Only plain lines are read here. The rest are marked, for Python to read or to refuse.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, inline
from fastlbp.kernels.vectors.simd import peek, peek_row, poke

READ, EMPTY, HARD = range(3)  # what became of a line
SCORE, IGNORED = -1, -2  # the roles of columns that belong to no key

_ORDINARY, _BLANK, _DELIMITER, _NEWLINE = range(4)
_QUOTE, _COMMENT, _PLUS, _MINUS, _ZERO, _NINE, _EXPONENT = b'"#+-09e'
_LOWER_CASE = 32
_INF, _NAN = (int.from_bytes(word) for word in (b"inf", b"nan"))
_LEAST_POWER, _MOST_POWER = -307, 288  # of ten: 19 digits times these make a normal float
_FULL = np.uint64(10**18)  # one more digit might not fit
_UNREAD_DIGITS = 20  # the most that those can add to the high word of the product
_HALF, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)
_FNV_PRIME = 0x100000001B3
_SEED = 0x2545F4914F6CDD1D  # so that the digests of different keys start far apart
_EACH_BYTE = 0x0101010101010101
_TOP_BIT = -(2**63)
_PIECE = 1 << 16


class Syntax(NamedTuple):
    kinds: Array  # (256,) uint8: what each byte is
    cell_end: int  # the least kind that ends a cell
    point: int  # the decimal mark
    roles: Array  # (columns,) int64: SCORE, IGNORED, or the key that the cell is part of
    newline: int

    @classmethod
    def of(cls, delimiter: str, point: str, roles: list[int], newline: str) -> "Syntax":
        """A space as the delimiter stands for any run of blanks."""
        kinds = np.full(256, _ORDINARY, np.uint8)
        kinds[list(b" \t\r")] = _BLANK
        kinds[ord(delimiter)] = end = _BLANK if delimiter == " " else _DELIMITER
        kinds[ord(newline)] = _NEWLINE
        return cls(kinds, end, ord(point), np.array(roles, np.int64), ord(newline))


class Lines(NamedTuple):
    starts: Array  # (lines + 1,) int64: where each begins in the text
    states: Array  # (lines,) uint8: READ, EMPTY or HARD. The rest holds only where it is READ
    scores: Array  # (lines,) float64
    keys: Array  # (keys, lines) int64: the number of a known key, or else its digest, which is negative


class KeyTable:
    """Numbers by the 63-bit digests of their keys, in a hash table that the kernel can read."""

    def __init__(self) -> None:
        self.slots = np.zeros((1024, 2), np.int64)
        self._numbers: dict[int, int] = {}

    def add(self, numbers: dict[int, int]) -> None:
        self._numbers |= numbers
        if 2 * len(self._numbers) > len(self.slots):
            self.slots, numbers = np.zeros((4 << len(self._numbers).bit_length(), 2), np.int64), self._numbers
        for digest, number in numbers.items():
            slot = digest ^ digest >> 32
            while self.slots[slot % len(self.slots), 0]:
                slot += 1
            self.slots[slot % len(self.slots)] = digest, number


@cache
def _powers_of_ten() -> Array:
    """For each, the two words of its first 128 bits, and ⌊log₂⌋ + 1023."""
    rows = []
    for power in range(_LEAST_POWER, _MOST_POWER + 1):
        scaled = (10 ** max(power, 0) << 1200) // 10 ** max(-power, 0)
        rows.append((*divmod(scaled >> scaled.bit_length() - 128, 2**64), scaled.bit_length() - 1201 + 1023))
    return np.array(rows, np.uint64)


@intrinsic
def _leading_zeros(typing: Any, word: Any) -> Any:
    return types.int64(word), lambda context, builder, _, values: builder.ctlz(
        values[0], context.get_constant(types.boolean, False)
    )


@intrinsic
def _float_of_bits(typing: Any, bits: Any) -> Any:
    return types.float64(bits), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(types.float64)
    )


@inline
def _wrapped_product(a: int, b: int) -> int:
    """The compiler may assume that a signed product does not overflow."""
    return int(np.int64(np.uint64(a) * np.uint64(b)))


@inline
def _high_product(a: np.uint64, b: np.uint64) -> np.uint64:
    middle = (a >> _HALF) * (b & _LOW_HALF) + ((a & _LOW_HALF) * (b & _LOW_HALF) >> _HALF)
    other = (a & _LOW_HALF) * (b >> _HALF) + (middle & _LOW_HALF)
    return (a >> _HALF) * (b >> _HALF) + (middle >> _HALF) + (other >> _HALF)


@inline
def _rounded(digits: np.uint64, power: int, cut: bool, powers: Array) -> tuple[float, bool]:
    """digits × 10^power by Eisel and Lemire's method, and whether that is sure. With `cut`, more digits followed."""
    if digits == 0 or not _LEAST_POWER <= power <= _MOST_POWER:
        return 0.0, digits == 0
    shift = _leading_zeros(digits)
    digits <<= np.uint64(shift)
    row = 3 * (power - _LEAST_POWER)
    first = digits * peek(powers, row)
    low = first + _high_product(digits, peek(powers, row + 1))
    high = _high_product(digits, peek(powers, row)) + np.uint64(low < first)
    top = np.int64(high >> np.uint64(63))
    half = 512 << top
    rest = np.int64(high) & (2 * half - 1)
    # The true product is under 2 units of the low word above this one. Only a near tie is in doubt.
    doubt = half - _UNREAD_DIGITS <= rest <= half if cut else rest == half - (low != 0) and -2 <= np.int64(low) <= 0
    exponent = np.int64(peek(powers, row + 2)) + 62 + top - shift
    bits = (exponent << 52) + np.int64(high >> np.uint64(10 + top)) + (rest >= half)
    return _float_of_bits(bits), not doubt


@inline
def _eight_digits(text: Array, at: int) -> int:
    """Their value, from one word; or −1 if they are not there."""
    if at + 8 > len(text):
        return -1
    word = 0
    for place in range(8):
        word |= int(np.int64(peek(text, at + place))) << 8 * place
    digits = word & 0x0F * _EACH_BYTE
    if word >> 4 & 0x0F * _EACH_BYTE != 3 * _EACH_BYTE or digits + 6 * _EACH_BYTE & 0x10 * _EACH_BYTE:
        return -1
    pairs = _wrapped_product(digits, 10 << 8 | 1) >> 8 & 0x00FF00FF00FF00FF
    fours = _wrapped_product(pairs, 100 << 16 | 1) >> 16 & 0x0000FFFF0000FFFF
    return _wrapped_product(fours, 10_000 << 32 | 1) >> 32


@inline
def _number(text: Array, at: int, point: int, powers: Array) -> tuple[int, float, bool]:
    """Where the number ends, its value, and whether that is sure."""
    sign = -1.0 if peek(text, at) == _MINUS else 1.0
    at += peek(text, at) == _MINUS or peek(text, at) == _PLUS
    digits, power, cut, first = np.uint64(0), 0, False, at
    for fraction in range(2):
        while fraction and digits < _FULL // np.uint64(10**7):
            eight = _eight_digits(text, at)
            if eight < 0:
                break
            digits, power, at = digits * np.uint64(10**8) + np.uint64(eight), power - 8, at + 8
        while _ZERO <= peek(text, at) <= _NINE:
            if digits < _FULL:
                digits, power = digits * np.uint64(10) + np.uint64(peek(text, at) - _ZERO), power - fraction
            else:
                cut, power = True, power + 1 - fraction
            at += 1
        if fraction or peek(text, at) != point:
            break
        at, first = at + 1, first + 1
    if at == first:
        word, first = 0, first - fraction
        while word < 2**16 and peek(text, at) > 64:
            word, at = word << 8 | peek(text, at) | _LOWER_CASE, at + 1
        return at, sign * np.inf if word == _INF else np.nan, at - first == 3 and word in (_INF, _NAN)
    if peek(text, at) | _LOWER_CASE == _EXPONENT:
        negative, exponent = peek(text, at + 1) == _MINUS, 0
        first = at = at + 1 + (negative or peek(text, at + 1) == _PLUS)
        while _ZERO <= peek(text, at) <= _NINE and at - first < 4:
            exponent, at = 10 * exponent + peek(text, at) - _ZERO, at + 1
        if at == first:
            return at, 0.0, False
        power += -exponent if negative else exponent
    value, sure = _rounded(digits, power, cut, powers)
    return at, sign * value, sure


@inline
def _past(text: Array, at: int, kinds: Array, most: int) -> int:
    """Past the blanks, and with `most` the delimiters too."""
    while _BLANK <= peek(kinds, peek(text, at)) <= most:
        at += 1
    return at


@inline
def _digest(text: Array, at: int, syntax: Syntax, digest: int) -> tuple[int, int]:
    """Where the cell ends, and FNV-1a continued over it."""
    quoted, inside = peek(text, at) == _QUOTE, False
    while peek(syntax.kinds, peek(text, at)) < (_NEWLINE if inside else syntax.cell_end):
        byte = peek(text, at)
        inside ^= quoted & (byte == _QUOTE)
        digest, at = _wrapped_product(digest ^ byte, _FNV_PRIME), at + 1
    return at, _wrapped_product(digest ^ 256, _FNV_PRIME)


@inline
def _known(slots: Array, digest: int) -> int:
    slot = digest ^ digest >> 32
    while True:
        found, number = peek_row(slots, slot & len(slots) - 1, 2)
        if found == digest or found == 0:
            return number if found else digest
        slot += 1


@Kernel
def _count_lines(start: int, stop: int, worker: int, text: Array, edges: Array, newline: int, counts: Array) -> None:
    """Count the lines in each piece of a text. A task is a piece.

    text     (bytes,) uint8
    edges    (pieces + 1,) int64: where the pieces begin, each at the start of a line
    newline  the byte that ends a line
    counts   (pieces,) int64, set
    """
    for piece in range(start, stop):
        count = np.int32(0)
        for at in range(peek(edges, piece), peek(edges, piece + 1)):
            count = np.int32(count + (peek(text, at) == np.uint8(newline)))
        poke(counts, piece, count)


@Kernel
def _read_lines(
    start: int,
    stop: int,
    worker: int,
    text: Array,
    edges: Array,
    firsts: Array,
    syntax: Syntax,
    powers: Array,
    slots: Array,
    lines: Lines,
) -> None:
    """Read the score and the keys of each line. A task is a piece of the text.

    text    (bytes,) uint8, ending in a newline
    edges   (pieces + 1,) int64: where the pieces begin, each at the start of a line
    firsts  (pieces + 1,) int64: the lines before each
    syntax  see `Syntax`
    powers  (powers of ten, 3) uint64, from `_powers_of_ten`
    slots   (a power of two, 2) int64: digests and their numbers, from `KeyTable`
    lines   see `Lines`; set, but for the last of its starts
    """
    kinds, (keys, count) = syntax.kinds, lines.keys.shape
    for piece in range(start, stop):
        at = peek(edges, piece)
        for line in range(peek(firsts, piece), peek(firsts, piece + 1)):
            poke(lines.starts, line, at)
            for key in range(keys):
                poke(lines.keys, key * count + line, (key + 1) * _SEED)
            at = _past(text, at, kinds, _BLANK)
            empty = peek(text, _past(text, at, kinds, _DELIMITER)) == syntax.newline
            plain = peek(text, at) != _COMMENT
            for column in range(len(syntax.roles)):
                role = peek(syntax.roles, column)
                if role == SCORE:
                    quoted = peek(text, at) == _QUOTE
                    at, score, sure = _number(text, at + quoted, syntax.point, powers)
                    closed = quoted and peek(text, at) == _QUOTE
                    at = _past(text, at + closed, kinds, _BLANK if syntax.cell_end > _BLANK else _ORDINARY)
                    plain &= sure and closed == quoted and peek(kinds, peek(text, at)) >= syntax.cell_end
                    poke(lines.scores, line, score)
                else:
                    plain &= syntax.cell_end > _BLANK or peek(text, at) != syntax.newline
                    at, digest = _digest(text, at, syntax, peek(lines.keys, role * count + line) if role >= 0 else 0)
                    if role >= 0:
                        poke(lines.keys, role * count + line, digest)
                at = _past(text, at + (peek(kinds, peek(text, at)) == _DELIMITER), kinds, _BLANK)
            at = _past(text, at, kinds, _DELIMITER)
            while peek(text, at) != syntax.newline:
                at, plain = at + 1, False
            at += 1
            poke(lines.states, line, EMPTY if empty else READ if plain else HARD)
            for key in range(keys):
                poke(lines.keys, key * count + line, _known(slots, peek(lines.keys, key * count + line) | _TOP_BIT))


def read_lines(text: bytes | bytearray, size: int, syntax: Syntax, table: KeyTable) -> Lines:
    """The first `size` bytes of `text`, which end in a newline."""
    octets = np.frombuffer(text, np.uint8, size)
    edges = np.array([0, *(text.find(syntax.newline, at) + 1 for at in range(_PIECE, size, _PIECE)), size], np.int64)
    pieces, firsts = len(edges) - 1, np.zeros_like(edges)
    _count_lines.run(pieces, _PIECE / 10, octets, edges, syntax.newline, firsts[1:])
    count, keys = np.cumsum(firsts, out=firsts)[-1], max(syntax.roles.max() + 1, 0)
    lines = Lines(
        np.empty(count + 1, np.int64), np.empty(count, np.uint8), np.empty(count), np.empty((keys, count), np.int64)
    )
    _read_lines.run(pieces, _PIECE, octets, edges, firsts, syntax, _powers_of_ten(), table.slots, lines)
    lines.starts[-1] = size
    return lines
