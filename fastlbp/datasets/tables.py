"""The one reader of text tables: manifests, pair lists, landmarks files and score files.

It finds the separator and the first row, and the `csv` module reads the cells. Each kind of file then takes its
columns by the header or by a documented format.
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

from fastlbp.captures.image_files import EXTENSIONS
from fastlbp.datasets.labels import MISSING, name_key, plain_name
from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError

MAX_BYTES = 256 * 2**20  # of a table that is held in memory
MAX_LINE = 2**20  # characters
MAX_CELL = 1000  # characters, in a column that is used
BLANKS = " "  # as a separator, it stands for any run of spaces and tabs

_FIRST_LINES = 100  # in which the header and the separator are looked for
_CELLS_A_BLOCK = 2**11  # with more rows in memory at once, the garbage collector takes most of the time
_NOT_TEXT = 'it is not UTF-8 text. Save it as "CSV UTF-8", or unpack it if it is compressed'

# Headings are regular expressions for a `plain_heading`, in order of preference.
TRUTH_HEADING = (
    "(?:is)?(?:genuine|mated?|target)(?:pair|flag|label)?|(?:ground)?truth|gt|ytrue"
    "|(?:true|actual|expected)(?:label|class|match)|actual|expected"
)
SAME_HEADING = "(?:is)?same(?:hand|palm|person|subject|identity|id|class)?(?:pair|flag|label)?"
LABEL_HEADING = "(?:pair|trial|comparison)?(?:label|class|type)|y"
GENUINE_HEADINGS = (TRUTH_HEADING, SAME_HEADING, LABEL_HEADING, "(?:is)?match")
IMAGE_HEADINGS = ("path|key|file|filename|image|img", "templateid", "name", "")  # after one of the next two
_PROBE = "probe|query|real|true|test|first"
_REFERENCE = "bioref|ref|reference|gallery|claimed|second|template|enroll?|model"

_GENUINE = "true|t|yes|y|same(?:hand|palm|person)?|genuine|gen|match(?:ed)?|mated?|target|client|positive|pos|intra"
_IMPOSTOR = f"false|f|no|n|different|diff|impost[oe]r|imp|mismatch|negative|neg|inter|(?:non?|not|un)(?:{_GENUINE})"
MAY_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")

Row = list[str]


class Column(NamedTuple):
    heading: str
    cells: list[str]
    lines: Sequence[int]  # the line of the file on which each cell ends

    def line_of(self, cell: str) -> str:
        return f"line {self.lines[self.cells.index(cell)]:,}"


class Rows(NamedTuple):
    header: Row
    cells: Sequence[Row]
    lines: Sequence[int]

    def column(self, place: int) -> Column:
        heading = self.header[place] if self.header else f"column {place + 1}"
        column = Column(heading, [row[place].strip() for row in self.cells], self.lines)
        if len(cell := max(column.cells, key=len, default="")) > MAX_CELL:
            raise InputError(f"{column.line_of(cell)} has a cell of {len(cell):,} characters, more than {MAX_CELL:,}")
        return column

    def where(self, kept: Sequence[bool]) -> "Rows":
        return Rows(self.header, list(compress(self.cells, kept)), list(compress(self.lines, kept)))


@dataclass(frozen=True)
class Table:
    """A file's first lines, and one way to read it."""

    path: Path
    first_lines: dict[int, str]  # by line number, without the empty ones
    header: Row
    separator: str = "\t"
    width: int = 1
    start: int = 1  # the line on which the rows begin

    @cached_property
    def first_rows(self) -> dict[int, Row]:
        """The cells of the first lines that hold data, by line number. Titles are included."""
        rows = {number: split_line(line, self.separator) for number, line in self.first_lines.items()}
        return {number: row for number, row in rows.items() if self._holds_data(row)}

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows below the header and the titles."""
        return [row for number, row in self.first_rows.items() if number >= self.start]

    def sample_column(self, place: int) -> list[str]:
        return [row[place] if place < len(row) else "" for row in self.sample]

    def image_places(self) -> list[int]:
        """Find the columns in which the first row names an image file."""
        return [place for row in self.sample[:1] for place, cell in enumerate(row) if is_image_name(cell)]

    def blocks(self, fewest_cells: int = 0) -> Iterator[Rows]:
        """Read every row, a block at a time. A row that has `fewest_cells` may leave out the cells after those."""
        rows = self._rows(fewest_cells)
        while block := list(islice(rows, _CELLS_A_BLOCK // self.width + 1)):
            lines, cells = zip(*block, strict=True)
            yield Rows(self.header, cells, lines)

    def read(self) -> Rows:
        rows = dict(self._rows(0))
        return Rows(self.header, list(rows.values()), list(rows))

    def lines(self) -> Iterator[str]:
        with open_text(self.path, self.start) as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), self.start):
                if len(line) == MAX_LINE:
                    raise InputError(f"line {number:,} is longer than the limit of {MAX_LINE:,} characters")
                yield line

    def _rows(self, fewest_cells: int) -> Iterator[tuple[int, Row]]:
        lines = (" ".join(line.split()) for line in self.lines()) if self.separator == BLANKS else self.lines()
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        width, number = self.width, self.start - 1
        unusual_starts, first_heading = {"", "#", "\t", "\ufeff"}, self.header[0] if self.header else None
        try:
            for row in reader:
                previous, number = number, self.start - 1 + reader.line_num
                # A cell may hold several lines of remarks, but a stray quote would take in whole rows.
                if number > previous + 1 and any("\n" in c and c.count(self.separator) >= width - 1 for c in row):
                    raise InputError(f"a quote is left open on line {previous + 1:,}")
                # Most rows need no tidying, which would be slow.
                if len(row) == width and row[0][:1] not in unusual_starts and row[0].rstrip() != first_heading:
                    yield number, row
                elif tidy_row := self.tidied(row, number, fewest_cells):
                    yield number, tidy_row
        except csv.Error:
            raise InputError(f"line {number + 1:,} has a very long cell, or a quote that is left open") from None

    def tidied(self, row: Row, number: int, fewest_cells: int = 0) -> Row | None:
        """Give the row with exactly `width` cells, or None if it holds no data."""
        row = [cell.removeprefix("\ufeff").strip() for cell in row]
        if not self._holds_data(row):
            return None
        if (count := filled_width(row)) > self.width or len(row) < fewest_cells:
            others = "the header has" if self.header else "the other rows have"
            advice = f"; put quotes around a cell that holds {self.separator!r}" if count > self.width else ""
            raise InputError(f"line {number:,} has {count} cell{'s' * (count > 1)}, but {others} {self.width}{advice}")
        return (row + [""] * self.width)[: self.width]

    def _holds_data(self, row: Row) -> bool:
        if not any(row) or row[: self.width] == self.header:  # the header comes again where two files were joined
            return False
        if not row[0].startswith("#") or MISSING.fullmatch(row[0]):  # a spreadsheet's #N/A is not a comment
            return True
        # Nor is a complete row that starts with an identity such as #6.
        return self.separator != BLANKS and 1 < self.width == filled_width(row) and row[0][:2] not in ("#", "# ")


@contextmanager
def errors_in(place: str | os.PathLike[str]) -> Iterator[None]:
    """Put the name of a file or a line before the message of an InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{printable(str(place))}: {error}") from None


@contextmanager
def open_text(path: Path, first_line: int = 1) -> Iterator[TextIO]:
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is a folder" if path.is_dir() else "it is a pipe, which cannot be read twice")
        with path.open(encoding="utf-8-sig") as file:
            for _ in range(first_line - 1):
                file.readline(MAX_LINE)
            yield file
    except OSError as error:
        raise InputError(error.strerror) from None
    except UnicodeDecodeError:
        raise InputError(_NOT_TEXT) from None


def open_table(path: Path, streamed: bool = False) -> Table:
    """Read a file's first lines, for `find_header` or `find_rows`. Only a `streamed` file may have any size."""
    lines: dict[int, str] = {}
    with open_text(path) as file:
        if not streamed and path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
            if "\0" in line:
                raise InputError(_NOT_TEXT)
            if line.strip('\t;|, "\n'):
                lines[number] = line.rstrip("\n")
            # Three lines can be a title, a header and a row, however long they are.
            is_enough = len(lines) == _FIRST_LINES or (len(lines) > 3 and sum(map(len, lines.values())) > MAX_LINE)
            if is_enough or len(line) == MAX_LINE:
                break
    return Table(path, lines, [])


def find_header(file: Table, has_header: Callable[[Table], bool]) -> Table | None:
    """Try each of the first lines as the header, and give the table that `has_header` accepts, or None.

    A title can look like a short header, so the one with the most cells is taken, or the lower of two neighbours.
    """
    accepted: dict[int, Table] = {}
    for number, line in file.first_lines.items():
        # Spaces separate the headings only if nothing else does, since a heading may have several words.
        for separator in sorted("\t;|," + BLANKS, key=lambda mark: mark not in line):
            cells = split_line(line.removeprefix("# "), separator)  # NumPy writes its header as a comment
            header, below = cells[: filled_width(cells)], file.first_lines.get(number + 1, "")
            is_from_r = line.startswith('"') and re.match(r'"\d+"', below)
            if is_from_r and filled_width(split_line(below, separator)) == len(cells) + 1 > 2:
                header = ["", *header]  # R's write.table gives no heading to its row numbers
            table = Table(file.path, file.first_lines, header, separator, len(header), number + 1)
            if all(len(heading) <= MAX_CELL for heading in header) and has_header(table):
                accepted[number] = table
                break
    return max(accepted.values(), key=lambda table: (table.width, table.start not in accepted), default=None)


def find_rows(file: Table, is_row: Callable[[Row, str], bool], is_title: Callable[[Row, int], bool]) -> Table | None:
    """Find the table of a format that needs no header, or give None if `is_row(cells, separator)` never holds.

    The separator is the one that gives the most rows of one width. The rows begin where `is_title(cells, width)` is
    first false. The last title is the header if it has a heading for each column, and is not just a line of words.
    """
    shapes: Counter[tuple[str, int]] = Counter()
    for separator in "\t;|" + BLANKS + ",":  # the comma is last, since it can also be a decimal mark
        rows = replace(file, separator=separator).first_rows
        shapes.update((separator, filled_width(row)) for row in rows.values() if is_row(row, separator))
    if not shapes:
        return None
    separator, width = shapes.most_common(1)[0][0]
    table = replace(file, separator=separator, width=width)
    header: Row = []
    for number, row in table.first_rows.items():
        if not is_title(row, width):
            return replace(table, start=number, header=header)
        header = row[:width] if filled_width(row) == width and separator != BLANKS else []
    return None


def split_line(line: str, separator: str) -> Row:
    line = " ".join(line.split()) if separator == BLANKS else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:  # a cell is longer than the module allows
        return [line]


def filled_width(row: Row) -> int:
    """Count the cells, without the empty ones at the end."""
    return next((count for count in range(len(row), 0, -1) if row[count - 1]), 0)


def plain_heading(heading: str) -> str:
    """Give the heading in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name_key(heading))


def headed(header: Row, forms: Sequence[str]) -> list[int]:
    """Find the columns whose headings match the first of the regular expressions `forms` that matches any."""
    headings = list(map(plain_heading, header))
    for form in forms:
        if places := [place for place, heading in enumerate(headings) if re.fullmatch(form, heading)]:
            return places
    return []


def headed_pair(header: Row, forms: Sequence[str]) -> list[int]:
    """Find two columns such as probe_path and reference_path, or path1 and path2. The probe's comes first."""
    for form in forms:
        probe = headed(header, [f"(?:{_PROBE})(?:{form})|(?=..)(?:{form})[1a]"])
        reference = headed(header, [f"(?:{_REFERENCE})(?:{form})|(?=..)(?:{form})[2b]"])
        if probe and reference:
            return [probe[0], reference[0]]
    return []


def number_in(cell: str) -> float | None:
    """Read a number with a decimal point or a decimal comma, or give None if the cell holds no number."""
    text = cell if cell.isascii() else plain_name(cell).replace("−", "-")
    return try_float(text.replace(",", "."), on_fail=None)


def refuse_thousands(cells: Sequence[str]) -> None:
    """Refuse 1.465 or 1,465 among whole numbers such as 734, where the mark is likely to separate thousands."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    if marked and all(map(MAY_BE_THOUSANDS.fullmatch, marked)) and any(re.fullmatch(r"-?\d{3}", c) for c in cells):
        raise InputError(f"{marked[0]} may be thousands or a decimal; write numbers without a mark for thousands")


def is_image_name(cell: str) -> bool:
    _, dot, ending = cell.rpartition(".")
    return bool(dot) and ending.lower() in EXTENSIONS


def says_genuine(cell: str) -> bool | None:
    """Say whether the cell calls a pair genuine (1, yes, same) or impostor (0, -1, no). Any other cell gives None."""
    text = name_key(cell[:MAX_CELL])
    if (value := number_in(text)) is not None:
        return {1.0: True, 0.0: False, -1.0: False}.get(value)
    word = re.sub(r"(?<=[a-z])[ _-]", "", text)
    return True if re.fullmatch(_GENUINE, word) else False if re.fullmatch(_IMPOSTOR, word) else None


def genuine_marks(column: Column) -> list[bool | None]:
    """Say for each cell whether it calls its pair genuine. A cell that says neither is an error."""
    meanings = {cell: says_genuine(cell) for cell in dict.fromkeys(column.cells)}
    for cell, genuine in meanings.items():
        if genuine is None:
            raise InputError(
                f"{column.line_of(cell)}: {cell[:40]!r} should say whether the pair is genuine "
                f"({column.heading} takes 1 or 0, yes or no, or genuine or impostor)"
            )
    return list(map(meanings.__getitem__, column.cells))
