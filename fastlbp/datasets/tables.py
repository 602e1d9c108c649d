"""The one reader of text tables: manifests, pair lists, landmarks files and score files.

It finds the separator and the first row, and the `csv` module reads the cells. What a column holds is for each kind of
file to say, by the header or by a documented format.
"""

import csv
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from fastnumbers import try_float

from fastlbp.captures.decoding import EXTENSIONS
from fastlbp.datasets.labels import MISSING, name_key, plain_name
from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError

MAX_BYTES = 256 * 2**20  # of a table that is held whole
MAX_LINE = 2**20  # characters
MAX_CELL = 1000  # characters, in a column that is used

IMAGE_ENDING = rf"\.(?:{'|'.join(sorted(EXTENSIONS))})"

BLANKS = " "
"""As a separator, a space stands for any run of spaces and tabs."""

_SEPARATORS = "\t;|" + BLANKS + ","  # the comma is last, since it can also be a decimal mark
_FIRST_LINES = 100
_CELLS_A_BLOCK = 2**11  # with more rows alive at once, the garbage collector takes most of the time

# The headings of a column that says whether a pair is genuine, from the surest to the least sure.
GENUINE_HEADINGS = (
    "(?:is)?(?:genuine|mated?|target|same(?:hand|palm|person|subject|identity|id|class)?)(?:pair|flag|label)?"
    "|(?:ground)?truth|gt|ytrue|truelabel",
    "(?:pair|trial|comparison)?(?:label|class|type)|y",
    "(?:is)?match",
)
_GENUINE = "true|t|yes|y|same(?:hand|palm|person)?|genuine|gen|match(?:ed)?|mated?|target|client|positive|pos|intra"
_IMPOSTOR = f"false|f|no|n|different|diff|impost[oe]r|imp|mismatch|negative|neg|inter|(?:non?|not|un)(?:{_GENUINE})"

# The two images of a pair are headed by one of these words and then by what the column holds, as in probe_path.
_PROBE = "probe|query|real|true|test|first"
_REFERENCE = "bioref|ref|reference|gallery|claimed|second|template|enroll?|model"
IMAGE_HEADINGS = ("path|key|file|filename|image|img", "templateid", "name", "")

_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")

Row = list[str]


class Column(NamedTuple):
    heading: str
    cells: list[str]
    lines: Sequence[int]  # the line of the file on which each cell ends


class Rows(NamedTuple):
    """Some rows of a table, each with all of its cells."""

    header: Row
    cells: Sequence[Row]
    lines: Sequence[int]

    def column(self, place: int) -> Column:
        cells = [row[place].strip() for row in self.cells]
        if cells and len(longest := max(cells, key=len)) > MAX_CELL:
            raise InputError(
                f"line {self.lines[cells.index(longest)]:,} has a cell of {len(longest):,} characters, "
                f"and the limit is {MAX_CELL:,}"
            )
        return Column(self.header[place] if self.header else f"column {place + 1}", cells, self.lines)

    def where(self, kept: Sequence[bool]) -> "Rows":
        return Rows(self.header, list(compress(self.cells, kept)), list(compress(self.lines, kept)))


@dataclass(frozen=True)
class Table:
    """A file's first lines, and one way to read it."""

    path: Path
    first_lines: dict[int, str]  # by line number, without the empty ones
    separator: str = "\t"
    width: int = 1
    start: int = 1  # the line on which the rows begin
    header: tuple[str, ...] = ()

    @cached_property
    def first_rows(self) -> dict[int, Row]:
        """The cells of the first lines by line number, titles and header included, but without comments."""
        rows = {number: split_line(line, self.separator) for number, line in self.first_lines.items()}
        return {number: row for number, row in rows.items() if any(row) and not self._is_comment(row)}

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows."""
        rows = (row for number, row in self.first_rows.items() if number >= self.start)
        return [row + [""] * (self.width - len(row)) for row in rows if not self._is_header(row)]

    def blocks(self, fewest_cells: int = 0) -> Iterator[Rows]:
        """Read every row, a block at a time. A row that has `fewest_cells` may leave out the cells after those."""
        rows = self._rows(fewest_cells)
        while block := list(islice(rows, _CELLS_A_BLOCK // self.width + 1)):
            lines, cells = zip(*block, strict=True)
            yield Rows(list(self.header), cells, lines)

    def read(self) -> Rows:
        """Read every row at once."""
        self.require_small()
        rows = dict(self._rows(0))
        return Rows(list(self.header), list(rows.values()), list(rows))

    def require_small(self) -> None:
        if self.path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Open the file at its first row."""
        with _opened(self.path) as file:
            for _ in range(self.start - 1):
                file.readline(MAX_LINE)
            yield file

    def lines(self) -> Iterator[str]:
        """Read every line from the first row on."""
        with self.text() as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), self.start):
                if len(line) == MAX_LINE:
                    raise InputError(f"line {number:,} is longer than the limit of {MAX_LINE:,} characters")
                yield line

    def _rows(self, fewest_cells: int) -> Iterator[tuple[int, Row]]:
        lines = (" ".join(line.split()) for line in self.lines()) if self.separator == BLANKS else self.lines()
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        width, number = self.width, self.start - 1
        unusual_starts = {"", "#", "\t", "\ufeff"}
        first_heading = self.header[0] if self.header else None
        try:
            for row in reader:
                previous, number = number, self.start - 1 + reader.line_num
                # A cell may hold several lines of remarks, but a stray quote would swallow whole rows.
                if number > previous + 1 and any("\n" in c and c.count(self.separator) >= width - 1 for c in row):
                    raise InputError(f"a quote is left open on line {previous + 1:,}")
                if len(row) == width and row[0][:1] not in unusual_starts and row[0] != first_heading:
                    yield number, row
                elif tidy_row := self.tidied(row, number, fewest_cells):
                    yield number, tidy_row
        except csv.Error as error:
            raise InputError(
                f"line {number + 1:,} has a very long cell, or a quote that is left open ({error})"
            ) from None

    def tidied(self, row: Row, number: int, fewest_cells: int = 0) -> Row | None:
        """Give the row with exactly `width` cells, or None if it holds no data."""
        row = [cell.removeprefix("\ufeff").strip() for cell in row]
        if not any(row) or self._is_comment(row) or self._is_header(row):
            return None
        if filled_width(row) > self.width or len(row) < fewest_cells:
            others = "the header has" if self.header else "the other rows have"
            cells = f"{filled_width(row)} cell" + "s" * (filled_width(row) > 1)
            advice = f"; put quotes around a cell that holds {self.separator!r}" * (len(row) > self.width)
            raise InputError(f"line {number:,} has {cells}, but {others} {self.width}{advice}")
        return (row + [""] * self.width)[: self.width]

    def _is_header(self, row: Row) -> bool:
        """The header comes again where two files were joined."""
        return bool(self.header) and row[: self.width] == list(self.header)

    def _is_comment(self, row: Row) -> bool:
        """A spreadsheet's #N/A is no comment, nor is a whole row of CSV that starts with an identity such as #6."""
        if not row[0].startswith("#") or MISSING.fullmatch(row[0]):
            return False
        is_whole = self.separator != BLANKS and 1 < self.width == filled_width(row)
        return not is_whole or row[0][:2] in ("#", "# ")


@contextmanager
def errors_in(place: str | os.PathLike[str]) -> Iterator[None]:
    """Put the name of a file or a line before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{printable(str(place))}: {error}") from None


def open_table(path: Path) -> Table:
    """Read a file's first lines. It is one column without a header until `find_header` or `find_rows` says more."""
    lines: dict[int, str] = {}
    with _opened(path) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
            if "\0" in line:
                raise _not_text()
            if line.strip(_SEPARATORS + '"\n'):
                lines[number] = line.rstrip("\n")
            # Three lines can be a title, a header and a row, however long they are.
            is_enough = len(lines) == _FIRST_LINES or (len(lines) > 3 and sum(map(len, lines.values())) > MAX_LINE)
            if is_enough or len(line) == MAX_LINE:
                break
    return Table(path, lines)


def find_header(table: Table, is_header: Callable[[Row, Row, str], bool]) -> Table | None:
    """Find the table under the line for which `is_header(cells, the row below, separator)` holds, or give None.

    A title can look like a short header, so the header with the most cells is taken, and the first of several.
    """
    candidates: dict[int, Table] = {}
    for separator in sorted(_SEPARATORS, key=BLANKS.__eq__):
        rows = replace(table, separator=separator).first_rows
        for number, line in table.first_lines.items():
            cells = split_line(line.removeprefix("# "), separator)  # NumPy writes a header as a comment
            header = cells[: filled_width(cells)]
            next_number, below = next((item for item in rows.items() if item[0] > number), (number, []))
            is_numbered = line.startswith('"') and re.match(r'"\d+"', table.first_lines[next_number])
            if is_numbered and filled_width(below) == len(cells) + 1 > 2:
                header = ["", *header]  # R's write.table gives the numbers of its rows no heading
            # Spaces separate the headings only if nothing else does, since a heading may have several words.
            if number in candidates and (candidates[number].width > 1 or len(header) == 1):
                continue
            if all(len(cell) <= MAX_CELL for cell in header) and is_header(header, below, separator):
                shape = separator, len(header), number + 1, tuple(header)
                candidates[number] = Table(table.path, table.first_lines, *shape)
    return max(candidates.values(), key=lambda one: (one.width, -one.start), default=None)


def find_rows(table: Table, is_row: Callable[[Row, str], bool], is_title: Callable[[Row, int], bool]) -> Table | None:
    """Find the table of a format that needs no header, or give None if `is_row(cells, separator)` never holds.

    The separator is the one that gives the most rows of one width. The rows begin where `is_title(cells, width)` is
    first false. The last title is the header, if it has a heading for each column.
    """
    shapes: Counter[tuple[str, int]] = Counter()
    for separator in _SEPARATORS:
        rows = replace(table, separator=separator).first_rows
        shapes.update((separator, filled_width(row)) for row in rows.values() if is_row(row, separator))
    if not shapes:
        return None
    separator, width = shapes.most_common(1)[0][0]
    table = replace(table, separator=separator, width=width)
    above: Row = []
    for number, row in table.first_rows.items():
        if not is_title(row, width):
            is_header = filled_width(above) == width and separator != BLANKS
            return replace(table, start=number, header=tuple(above[:width]) if is_header else ())
        above = row
    return None


def split_line(line: str, separator: str) -> Row:
    """Split one line into its cells."""
    line = " ".join(line.split()) if separator == BLANKS else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # a cell is longer than the module takes
        return [line]


def filled_width(row: Sequence[str]) -> int:
    """Count the cells, without the empty ones at the end."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1]), 0)


def plain_heading(heading: str) -> str:
    """Give the heading in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name_key(heading))


def headed(header: Sequence[str], forms: Sequence[str]) -> list[int]:
    """Find the places of the headings that match one of the regular expressions `forms`. The earliest form counts."""
    headings = list(map(plain_heading, header))
    for form in forms:
        if places := [place for place, heading in enumerate(headings) if re.fullmatch(form, heading)]:
            return places
    return []


def headed_pair(header: Sequence[str], headings: Sequence[str]) -> tuple[int, int] | None:
    """Find the places of two columns such as probe_path and reference_path, or path1 and path2."""
    for heading in headings:
        probe, reference = (
            headed(header, [f"(?:{end})(?:{heading})" + f"|(?:{heading})[{suffix}]" * bool(heading)])
            for end, suffix in ((_PROBE, "1a"), (_REFERENCE, "2b"))
        )
        if probe and reference:
            return probe[0], reference[0]
    return None


def number_in(cell: str) -> float | None:
    """Read a number with a decimal point or a decimal comma, or give None if the cell holds no number."""
    text = cell if cell.isascii() else plain_name(cell).replace("−", "-")
    return try_float(text.replace(",", "."), on_fail=None)


def may_be_thousands(cell: str) -> bool:
    return bool(_THOUSANDS.fullmatch(cell))


def refuse_thousands(cells: Sequence[str]) -> None:
    """Refuse 1.465 or 1,465 among whole numbers such as 734, where the mark is likely to separate thousands."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    if marked and all(map(may_be_thousands, marked)) and any(re.fullmatch(r"-?\d{3}", cell) for cell in cells):
        raise InputError(f"{marked[0]} may be thousands or a decimal; write numbers without a mark for thousands")


def is_image_name(cell: str) -> bool:
    _, dot, ending = cell.rpartition(".")
    return bool(dot) and ending.lower() in EXTENSIONS


def says_genuine(cell: str) -> bool | None:
    """Say whether the cell calls a pair genuine (1, yes, same) or an impostor (0, -1, no), or else give None."""
    text = name_key(cell[:MAX_CELL])
    if (value := number_in(text)) is not None:
        return {1.0: True, 0.0: False, -1.0: False}.get(value)
    word = re.sub(r"(?<=[a-z])[ _-]", "", text)
    return True if re.fullmatch(_GENUINE, word) else False if re.fullmatch(_IMPOSTOR, word) else None


def genuine_marks(column: Column) -> list[bool]:
    """Say for each cell whether it calls its pair genuine. A cell that says neither is an error."""
    meanings = {}
    for cell in dict.fromkeys(column.cells):
        if (genuine := says_genuine(cell)) is None:
            raise InputError(
                f"line {column.lines[column.cells.index(cell)]:,}: {cell[:40]!r} should say whether the pair is "
                "genuine, as 1 or 0, yes or no, or genuine or impostor"
            )
        meanings[cell] = genuine
    return list(map(meanings.__getitem__, column.cells))


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is a folder" if path.is_dir() else "it is a pipe, which cannot be read twice")
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise InputError(error.strerror) from None
    except UnicodeDecodeError:
        raise _not_text() from None


def _not_text() -> InputError:
    return InputError('it is not UTF-8 text. Save it as "CSV UTF-8", or unpack it if it is compressed')
