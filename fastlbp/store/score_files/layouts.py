"""What the first lines of a text file say of it: its separators, where its rows begin, and what each column holds."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fastlbp.datasets.columns import IMAGE, plain_heading
from fastlbp.errors import InputError
from fastlbp.store.score_files.cells import is_comment, is_number, is_score, mark, may_be_thousands, split, width

_DISTANCE = "(?:[a-z]*distance|dist|dissimilarity)s?"
_SIMILARITY = "(?:[a-z]*similarity|sim)s?"
_SCORE = f"(?:match|matching|comparison)?scores?|(?:{_DISTANCE}|{_SIMILARITY})(?:score)?"
_MARK = "(?:is)?(?:genuine|mated|match|same|target)|label|class|truth|groundtruth|y|ytrue"
_ENDS = ("probe|query|real|first", "bioref|ref|reference|gallery|claimed|second|template")
# From the surest heading to the least sure. bob had `reference_id` before it had `subject_id`.
_IDENTITIES = ("subjectid", "referenceid", "identity|subject|person", "id|label")
_NAMES = ("path|key|file|filename|image|img", "templateid", "name", "")

Row = list[str]
Columns = tuple[int | None, int | None]  # of the probe, and of the reference


class Layout(NamedTuple):
    format: str
    score: int
    direction: str = "similarity"
    identities: Columns = (None, None)
    names: Columns = (None, None)
    mark: int | None = None  # the column that says whether a pair is genuine


class Shape(NamedTuple):
    delimiter: str
    skipped: int  # lines above the first row
    titles: list[int]  # the numbers of those that are neither empty, comments nor the header
    header: Row
    width: int
    rows: list[Row]  # some


def shape_of(lines: Sequence[str], is_list: bool) -> Shape:
    """The delimiter is the one that cuts the most lines alike. In a list, 0,5 is a number rather than two."""
    found = []
    for delimiter in "\t;| ,":
        rows = [split(line, delimiter) for line in lines]
        for columns, count in Counter(width(row) for row in rows if _has_score(row, delimiter)).most_common(1):
            found.append((count, (columns == 1) == is_list, delimiter, columns, rows))
    if not found:
        first = next((f"; its first line is {line.strip()[:60]!r}" for line in lines if line.strip()), "")
        raise InputError(f"it holds no scores{first}")
    *_, delimiter, columns, rows = max(found, key=lambda one: one[:2])
    if columns == 1 and (whole := [one for one in found if one[3] == 1 and one[2] != ","]):
        delimiter, rows = whole[0][2], whole[0][4]
    scored = [k for k, row in enumerate(rows) if width(row) == columns and _has_score(row, delimiter)]
    start, header = _start(rows, scored, columns, delimiter)
    titles = [k + 1 for k, row in enumerate(rows[:start]) if any(row) and row != header and not is_comment(row[0])]
    columns, sample = max(columns, width(header)), [rows[k] for k in scored if k >= start]
    return Shape(delimiter, start, titles, header, columns, sample)


def _start(rows: list[Row], scored: list[int], columns: int, delimiter: str) -> tuple[int, Row]:
    """Where the rows of scores begin, and their header if they have one."""

    def heading(place: int) -> Row:
        row = rows[place][rows[place][:1] == ["#"] :]
        fits = width(row) == columns or (width(row) > columns and delimiter != " ")
        return row if fits and not any(map(is_number, row)) else []

    # A title may hold a number, so a header may lie below the first lines that look like scores.
    for place in reversed(range(scored[:3][-1])):
        if _column(heading(place), _SCORE) is not None:
            return place + 1, heading(place)
    start = scored[0]
    while start and _is_like(rows[start - 1], rows[scored[-1]]):
        start -= 1
    return start, next((heading(place) for place in reversed(range(start)) if any(rows[place])), [])


def _has_score(row: Row, delimiter: str) -> bool:
    if delimiter == " " and (any(set(",;|") & set(cell) and not is_number(cell) for cell in row) or "#" in row[:1]):
        return False
    return any(map(is_number, row))


def _is_like(row: Row, model: Row) -> bool:
    """Whether it is a row of scores, if a faulty one, rather than a title."""
    numbers = [k for k, cell in enumerate(model) if is_number(cell)]
    if not any(row) or is_comment(row[0]) or len(row) <= numbers[-1]:
        return bool(row) and bool(re.fullmatch(r"[-+]?\d*[.,]\d\S*", row[-1]))
    cell = row[numbers[-1]]
    return bool(re.match(r"[-+]?\d*[.,]\d", cell)) or (is_score(cell) and all(row[: numbers[-1]]))


def _column(header: Row, heading: str) -> int | None:
    return next((k for k, cell in enumerate(header) if re.fullmatch(heading, plain_heading(cell))), None)


def _both(header: Row, headings: Sequence[str]) -> Columns:
    for heading in headings:
        first, second = (
            _column(header, f"(?:{end})(?:{heading})" + f"|(?:{heading})[{suffix}]" * bool(heading))
            for end, suffix in zip(_ENDS, ("1a", "2b"), strict=True)
        )
        if first is not None and second is not None:
            return first, second
    return None, None


def layout_of(shape: Shape, is_list: bool) -> Layout:
    header = shape.header
    # A column with no heading is a data frame's index.
    used = [k for k in range(shape.width) if any(_cells(shape, k)) and (not header or header[k] or shape.width < 3)]
    marks = [k for k in used if all(mark(cell) is not None for cell in _cells(shape, k))]
    numeric = [k for k in used if all(map(is_score, _cells(shape, k)))] or used
    if (score := _column(header, _SCORE)) is None:
        may_end_in_mark = not is_list and (len(used) == 2 or len(_images(shape)) == 2)
        score = ([k for k in numeric if may_end_in_mark and k not in marks] or numeric)[-1]
    elif sum(_column([cell], _SCORE) is not None for cell in header) > 1:
        raise InputError("several of its columns are headed as scores or distances: keep one")
    found = Layout("pyeer", score) if is_list or len(used) == 1 else _by_header(shape, score)
    found = found or _by_place(shape, score, [k for k in used if k != score], marks)
    for direction, heading in (("distance", _DISTANCE), ("similarity", _SIMILARITY)):
        if _column(header, f"{heading}(?:score)?") == score:
            return found._replace(direction=direction)
    return found


def _cells(shape: Shape, column: int) -> Row:
    return [row[column] if column < len(row) else "" for row in shape.rows]


def _images(shape: Shape) -> list[int]:
    return [k for k, cell in enumerate(shape.rows[0]) if re.search(f"{IMAGE}$", cell, re.IGNORECASE)]


def _by_header(shape: Shape, score: int) -> Layout | None:
    identities, names = _both(shape.header, _IDENTITIES), _both(shape.header, _NAMES)
    if len(images := _images(shape)) == 2 and set(names) != set(images):
        names = images[0], images[1]
    if identities[0] is not None and identities != names:
        return Layout("bob csv", score, "similarity", identities, names)
    if (marked := _column(shape.header, _MARK)) is not None and mark(_cells(shape, marked)[0]) is None:
        marked = None
    if names[0] is not None and shape.header:
        return Layout("table", score, "distance", names=names, mark=marked)
    return None if marked is None else Layout("two columns", score, mark=marked)


def _by_place(shape: Shape, score: int, others: list[int], marks: list[int]) -> Layout:
    images = _images(shape)
    if len(others) == 1:
        return Layout("two columns", score, mark=others[0])
    if len(others) == 2 or (len(others) == 3 and len(images) == 2):
        first, second = images if len(images) == 2 else others
        marked = next((k for k in others if k in marks and k not in (first, second)), None)
        return Layout("table", score, "distance", names=(first, second), mark=marked)
    if len(others) == 3 and score > others[-1]:
        claimed, real, probe = others
        return Layout("four columns", score, identities=(real, claimed), names=(probe, None))
    if len(others) == 4 and score > others[-1]:
        claimed, model, real, probe = others
        if images == [model, probe] or len(images) < 2:
            return Layout("five columns", score, identities=(real, claimed), names=(probe, model))
    raise InputError(
        f"its {len(others) + 1} columns are in no known order. Head them score, and either probe_subject_id and "
        "bio_ref_subject_id, or genuine, or probe and reference for two paths"
    )


def decimal_mark(shape: Shape, score: int) -> str:
    """A comma only where some score proves it one."""
    return "," if any("," in cell and not may_be_thousands(cell) for cell in _cells(shape, score)) else "."
