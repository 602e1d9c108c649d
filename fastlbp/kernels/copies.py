"""Copies elements between arrays: as they are, transposed, in a narrower type, or without their zeros."""

from typing import Any

import numpy as np
from numba import types

from fastlbp.arrays import Array, round_up
from fastlbp.kernels.jit import Kernel, inline
from fastlbp.kernels.simd import (
    address,
    bitmask,
    convert,
    keep_rolled,
    lane_sum,
    load,
    lowest_bit,
    maximum,
    minimum,
    peek,
    poke,
    primitive,
    reinterpret,
    shuffle,
    splat,
    store,
)


@inline
def copy(source: Array, source_at: int, target: Array, target_at: int, count: int) -> None:
    """Copy exactly `count` elements, and convert them to the type of the target."""
    if count < 16:
        for at in range(count):
            keep_rolled()
            store(target, target_at + at, convert(load(source, source_at + at, 1), target))
        return
    for at in range(0, count - 16, 16):
        keep_rolled()
        store(target, target_at + at, convert(load(source, source_at + at, 16), target))
    store(target, target_at + count - 16, convert(load(source, source_at + count - 16, 16), target))  # may overlap


@primitive
def transpose_square(
    typing: Any, side: Any, source: Any, source_at: Any, source_stride: Any, target: Any, target_at: Any, stride: Any
) -> Any:
    """`target[target_at + j · stride + i] = source[source_at + i · source_stride + j]`, for i and j under `side`."""
    size, half = side.literal_value, side.literal_value // 2

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(kind: Any, array: Any, at: Any, step: Any) -> list[Any]:
            offsets = [builder.add(at, builder.mul(step, step.type(row))) for row in range(size)]
            return [address(context, builder, kind, array, offset, size) for offset in offsets]

        vectors = [builder.load(row, align=1) for row in rows(source, *values[1:4])]
        zipped = [[first + lane // 2 + lane % 2 * size for lane in range(size)] for first in (0, half)]
        for _ in range(half.bit_length()):
            vectors = [shuffle(builder, vectors[i], vectors[i + half], lanes) for i in range(half) for lanes in zipped]
        for vector, row in zip(vectors, rows(target, *values[4:]), strict=True):
            builder.store(vector, row, align=1)

    return types.none(side, source, types.intp, types.intp, target, types.intp, types.intp), generate


@Kernel
def _narrow(start: int, stop: int, worker: int, rows: Array, counts: Array, wrong: Array) -> None:
    """counts = rows, as uint16, until a value is found that is not a whole number from 0 to 65,535. A task is a row.

    rows    (n, bins ≥ 16): 32- or 64-bit numbers
    counts  (n, bins) uint16: the result
    wrong   (1,) uint8, zero: set to 1 at such a value, which stops every worker
    """
    bins = rows.shape[1]
    for row in range(start, stop):
        if peek(wrong, 0):
            return
        differing = 0
        for first in range(0, bins, 16):
            at = row * bins + min(first, bins - 16)
            values = load(rows, at, 16)
            whole = convert(minimum(maximum(values, 0), 65535), np.int32)
            differing |= bitmask(convert(whole, values) == values) ^ 0xFFFF
            store(counts, at, convert(whole, np.uint16))
        if differing:
            poke(wrong, 0, True)


def as_uint16(rows: Array) -> Array | None:
    """Convert rows of at least 16 numbers of 32 or 64 bits to uint16, or give None unless all are whole and fit."""
    counts, wrong = np.empty(rows.shape, np.uint16), np.zeros(1, np.uint8)
    _narrow.run(len(rows), rows.shape[1], rows, counts, wrong)
    return None if wrong[0] else counts


_WORD = 64  # the bytes whose bitmap is one int64


@Kernel
def _shrink(start: int, stop: int, worker: int, rows: Array, out: Array, sizes: Array) -> None:
    """Each row becomes width / 8 bytes whose bit k says that byte k is not 0, and then those bytes. A task is a row.

    rows   (n, width) uint8, where width is a multiple of _WORD
    out    (n, 9 · width / 8) uint8: the shrunk rows, each from the start of its own
    sizes  (n,) int64: their lengths, width / 8 + count_nonzero(row)
    """
    width = rows.shape[1]
    for row in range(start, stop):
        first = row * out.shape[1]
        at = first + width // 8
        for word in range(0, width, _WORD):
            filled = bitmask(load(rows, row * width + word, _WORD) != 0)
            store(out, first + word // 8, reinterpret(splat(filled, 1), np.uint8))
            while filled:
                poke(out, at, peek(rows, row * width + word + lowest_bit(filled)))
                filled &= filled - 1
                at += 1
        poke(sizes, row, at - first)


@Kernel
def _expand(start: int, stop: int, worker: int, data: Array, starts: Array, out: Array) -> None:
    """The inverse of `_shrink`. A task is a row.

    data    (·,) uint8: shrunk rows end to end, then width / 8 spare bytes, so that a damaged row is read within bounds
    starts  (n + 1,) int64: where each row begins
    out     (n, width) uint8: the rows
    """
    width = out.shape[1]
    for row in range(start, stop):
        first = peek(starts, row)
        at = first + width // 8
        for word in range(0, width, _WORD):
            filled = lane_sum(reinterpret(load(data, first + word // 8, 8), np.int64))
            store(out, row * width + word, splat(np.uint8(0), _WORD))
            while filled:
                poke(out, row * width + word + lowest_bit(filled), peek(data, min(at, len(data) - 1)))
                filled &= filled - 1
                at += 1


def shrink(rows: Array) -> list[bytes]:
    """Leave the zeros out of each row of a uint8 matrix. Histograms shrink to about a quarter of their size."""
    if rows.shape[1] % _WORD:
        rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % _WORD)))
    out, sizes = np.empty((len(rows), rows.shape[1] * 9 // 8), np.uint8), np.empty(len(rows), np.int64)
    _shrink.run(len(rows), rows.shape[1] / 4, rows, out, sizes)
    return [row[:size].tobytes() for row, size in zip(out, sizes, strict=True)]


def expand(rows: list[bytes], width: int) -> Array:
    """Restore the uint8 matrix that `shrink` was given."""
    out = np.empty((len(rows), round_up(width, _WORD)), np.uint8)
    data = np.frombuffer(b"".join([*rows, bytes(out.shape[1] // 8)]), np.uint8)
    _expand.run(len(rows), width / 4, data, np.cumsum([0, *map(len, rows)]), out)
    return np.ascontiguousarray(out[:, :width])
