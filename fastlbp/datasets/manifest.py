"""The tables that list images: manifests, pair lists and landmarks files."""

import logging
import math
import os
import posixpath
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.palm.square import POINTS, as_landmarks
from fastlbp.datasets import tables
from fastlbp.datasets.labels import MISSING, Labelled, Part, labelled, name_key, part_named
from fastlbp.datasets.listing import NOT_LISTED, places, printable, some
from fastlbp.datasets.sessions import session_order
from fastlbp.datasets.tables import Column, Row, Rows, Table, headed, is_image_name, plain_heading
from fastlbp.errors import InputError

_ID = "(?:id|no|nr|num|number|index|idx|code|label|name)"
_PERSON = "(?:subject|subj|person|participant|user|volunteer|individual|client|patient)"
_PICTURE = "(?:image|img|photo|picture|pic|roi)"

# The headings of each role, from the surest to the least sure. A plural is as good.
_SINGULAR_HEADINGS = {
    "path": ("path", f"{_PICTURE}?(?:file)?(?:name|path)?(?<!^name)", "(?:rel|relative|full|abs)path|f(?:name|path)"),
    "identity": (
        "identity",
        f"label|class|id|{_PERSON}{_ID}?",
        f"(?:identity|class|label){_ID}|[psu]id|referenceid|identities|classes",
        f"(?:palm|hand|finger){_ID}",
        "name|target|palm",
    ),
    "session": ("session", "sessionid|capturesession|visit", f"(?:session|sess|visit){_ID}?", "(?:session|visit)date"),
    # These must name a side, a finger or an aspect.
    "side": ("(?:hand|palm|which)?(?:side|aspect)(?:of(?:the)?hand)?|hand|(?:hand)?(?:lr|left(?:or)?right)",),
    # These tell a person's hands or fingers apart, whatever their values.
    "finger": (
        f"(?:finger|digit|palm|hand)(?:{_ID}|type|position)?|which(?:hand|palm|finger)|laterality|chirality"
        "|(?:is)?(?:left|right)(?:hand)?",
    ),
    "band": ("band|spectrum|wavelength(?:nm)?",),
}
_HEADINGS = {role: [f"(?=..)(?:{form})s?" for form in forms] for role, forms in _SINGULAR_HEADINGS.items()}

_PATH_AND_LABEL = re.compile(
    rf'"?([^"]+{tables.IMAGE_ENDING})"?(?:\s*[,;|]|\s)\s*"?([^\s",;|]+)"?[\s,;|]*', re.IGNORECASE
)
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[/.-]\w{1,9}[/.-]\d{2,4}")

_COORDINATES = [f"{axis}{point}" for point in range(POINTS) for axis in "xy"]
_POINT = r"(?:landmark|lm|point|p)?0*(\d+)"
_FARTHEST_POINT = 1e6  # pixels

log = logging.getLogger("fastlbp")


def read_manifest(path: str | os.PathLike[str], *, need_paths: bool = True) -> Labelled:
    """Read the names, labels, capture sessions and sides in a manifest, in its own order.

    Names have forward slashes, and are otherwise as written. With `need_paths=False` the manifest labels the rows of
    an array, and `names` is None if it has no paths.
    """

    def is_header(cells: Row, below: Row, separator: str) -> bool:
        if not headed(cells, _HEADINGS["identity"]) or any(map(is_image_name, cells)):
            return False
        has_path = bool(headed(cells, _HEADINGS["path"]))
        # Words with spaces between are usually a title. "path label" heads a list, whose paths may hold spaces.
        are_words = separator == tables.BLANKS and cells[0]
        if are_words and (not all(map(_is_known, cells)) or (has_path and len(cells) == 2)):
            return False
        return not need_paths or has_path or (len(cells) > 1 and any(map(is_image_name, below[: len(cells)])))

    with tables.errors_in(path):
        file = tables.open_table(Path(path))
        table = tables.find_header(file, is_header)
        return _label_rows(table.read() if table else _list_without_header(file, need_paths), need_paths)


def _is_known(heading: str) -> bool:
    return any(headed([heading], forms) for forms in _HEADINGS.values())


def _list_without_header(file: Table, need_paths: bool) -> Rows:
    """Read a path and a label from each line or, for the rows of an array, only a label that holds a number."""
    file.require_small()
    lines = {number: line.strip() for number, line in enumerate(file.lines(), 1) if line.strip(',;|\t "\n')}
    if not need_paths and all(
        re.fullmatch(r"(?=\D*\d)[\w.-]+", line) and not is_image_name(line) for line in lines.values()
    ):
        return Rows(["identity"], [[line] for line in lines.values()], list(lines))
    rows: dict[int, Row] = {}
    has_rows = any(_PATH_AND_LABEL.fullmatch(line[: tables.MAX_CELL]) for line in lines.values())
    for number, line in lines.items():
        if len(line) <= tables.MAX_CELL and (match := _PATH_AND_LABEL.fullmatch(line)):
            rows[number] = [match[1], match[2]]
        elif not line.startswith("# ") and (rows or not has_rows or re.search(tables.IMAGE_ENDING, line.lower())):
            raise InputError(
                f'line {number} ({line[:80]!r}) is not "path label", and no header names the columns '
                f"{'path and identity' if need_paths else 'identity'} (session and side are optional)"
            )
    return Rows(["path", "identity"], list(rows.values()), list(rows))


def _label_rows(rows: Rows, need_paths: bool) -> Labelled:
    if not rows.cells:
        raise InputError("the manifest lists no images")
    unused = dict(enumerate(rows.header))

    def take(chosen: Sequence[int]) -> list[Column]:
        """A column has only one role."""
        for place in chosen:
            del unused[place]
        return [rows.column(place) for place in chosen]

    def with_role(role: str) -> list[int]:
        header = [unused.get(place, "") for place in range(len(rows.header))]
        filled = [heading * any(row[place].strip() for row in rows.cells) for place, heading in enumerate(header)]
        return headed(header if role == "identity" else filled, _HEADINGS[role])

    path = _path_column(take(_path_places(rows, need_paths)))
    # Many tables number their rows under the heading "id".
    for place in headed(rows.header, ["id"]):
        others = [heading for other, heading in unused.items() if other != place]
        if 1 < len({row[place] for row in rows.cells}) == len(rows.cells) and headed(others, _HEADINGS["identity"]):
            del unused[place]
    if not (identity := _only("identity", take(with_role("identity")))):
        raise InputError('no column holds the identities; call one "identity"')
    session = _only("session", take(with_role("session")))
    names, identities = _paths(path) if path else None, _filled("identity", identity)
    parts = _parts(take(with_role("side")), take(with_role("finger")), list(map(name_key, identities)))
    images = labelled(names, identities, _sessions(session) if session else [], parts)

    labels = images.labels.tolist()
    for column in take(with_role("band")):
        if _splits(labels, column.cells):
            log.warning("The column %s has several bands for one hand, and they are pooled", column.heading)
    for place, heading in unused.items():
        cells = [row[place].strip() for row in rows.cells]
        if all(map(part_named, filter(None, cells))) and _splits(labels, cells):
            log.warning('The column %s is ignored. If it says which hand or finger is shown, call it "side"', heading)
    return images


def _only(role: str, columns: list[Column]) -> Column | None:
    """Give the first of `columns`, and refuse them unless all of them put the rows into the same groups."""
    groups = {len(set(column.cells)) for column in columns}
    together = len(set(zip(*(column.cells for column in columns), strict=True)))
    if len(columns) > 1 and (groups != {together} or together == len(columns[0].cells)):
        raise InputError(
            f"the columns {some(column.heading for column in columns)} could each be the {role}; "
            f'call exactly one of them "{role}"'
        )
    return columns[0] if columns else None


def _path_places(rows: Rows, needed: bool) -> list[int]:
    """Find the columns that are headed as paths or, if there are none, those that hold names of image files."""
    images = [place for place, cell in enumerate(rows.cells[0]) if is_image_name(cell.strip())]
    over_images = [heading * (place in images) for place, heading in enumerate(rows.header)]
    chosen = headed(over_images, _HEADINGS["path"]) or headed(rows.header, _HEADINGS["path"])
    if needed and not (chosen := chosen or images):
        raise InputError('no column holds the names of images; call one "path"')
    return chosen


def _path_column(columns: list[Column]) -> Column | None:
    """Choose the column of paths. A column of file names is passed over if another has their whole paths."""
    if not columns:
        return None
    longest = max(columns, key=lambda column: len(column.cells[0]))
    return _only("path", [c for c in columns if c is longest or not all(map(str.endswith, longest.cells, c.cells))])


def _filled(role: str, column: Column) -> list[str]:
    for line, cell in zip(column.lines, column.cells, strict=True):
        if MISSING.fullmatch(cell):
            raise InputError(f"line {line} has no {role}" + (f", only {cell}" if cell else ""))
        if "\n" in cell:
            raise InputError(f"the {role} that ends on line {line} spans several lines; is a quote left open?")
    return column.cells


def _paths(column: Column) -> list[str]:
    names = [posixpath.normpath(cell.replace("\\", "/")) for cell in _filled("path", column)]
    first_lines: dict[str, int] = {}
    for line, name in zip(column.lines, names, strict=True):
        if (first := first_lines.setdefault(unicodedata.normalize("NFC", name), line)) != line:
            raise InputError(f"lines {first} and {line} both list {name}")
    return names


def _sessions(column: Column) -> list[str]:
    """Give the cells. A date that could have the day or the month first is refused here, where its line is known."""
    cells = _filled("session", column)
    if line := next((n for n, cell in zip(column.lines, cells, strict=True) if _DAY_OR_MONTH_FIRST.fullmatch(cell)), 0):
        with tables.errors_in(f"line {line}"):
            session_order(cells)
    return cells


def _splits(groups: Sequence[str], values: Sequence[str]) -> bool:
    """Say whether some group has more than one value."""
    return len(set(zip(groups, values, strict=True))) > len(set(groups))


def _parts(sides: list[Column], fingers: list[Column], people: list[str]) -> list[Part]:
    """Give the side, finger and aspect of each row."""
    parts: list[Part] = [{} for _ in people]
    sources: dict[str, str] = {}
    for column in sides + fingers:
        for kind, values in _named_parts(column, required=column in sides).items():
            if sources.setdefault(kind, column.heading) != column.heading and values != [part[kind] for part in parts]:
                raise InputError(
                    f"the columns {sources[kind]}, {column.heading} could each be the {kind}; remove one of them"
                )
            for part, value in zip(parts, values, strict=True):
                part[kind] = value
    for column in fingers:
        hands = [f"{person} {part}" for person, part in zip(people, parts, strict=True)]
        if not all(map(part_named, column.cells)) and _splits(hands, list(map(name_key, column.cells))):
            for part, cell in zip(parts, _filled(column.heading, column), strict=True):
                part["finger"] = f"{part.get('finger', '')} {cell}".strip()
    return parts


def _named_parts(column: Column, required: bool) -> dict[str, list[str]]:
    """Give the sides, fingers or aspects that a column names in words. If one row names a side, all must."""
    named = [part_named(cell if required else cell.rstrip("0123456789")) for cell in column.cells]
    kinds = [kind for kind in ("side", "finger", "aspect") if any(kind in part for part in named)]
    if kinds or required:
        for line, cell, part in zip(column.lines, _filled(column.heading, column), named, strict=True):
            if not part or ("side" in kinds and "side" not in part):
                what = "left, right, L or R" if "side" in kinds or not kinds else "a finger, palmar or dorsal"
                raise InputError(f"line {line}: the {column.heading} must be {what}, not {cell!r}")
    return {kind: [part.get(kind, "") for part in named] for kind in kinds}


def read_pair_list(path: Path, names: Sequence[str], labels: Array) -> Array:
    """Read the pairs as rows of `names`, shaped (k, 2). What the list says of a pair must agree with `labels`."""
    with tables.errors_in(path):
        lines, ends, marks = _listed_pairs(tables.open_table(path))
        listed, numbers = np.unique(ends, return_inverse=True)
        rows = places(listed.tolist(), names)
        if (rows == NOT_LISTED).any():
            raise InputError(f"it names images that the data lack: {some(listed[rows == NOT_LISTED].tolist(), 3)}")
        pairs = rows[numbers].reshape(-1, 2)
        for line, (first, second) in zip(lines, pairs.tolist(), strict=True):
            if first == second:
                raise InputError(f"line {line} pairs an image with itself")
            if line in marks and marks[line] != (labels[first] == labels[second]):
                raise InputError(
                    f"line {line} says {'one hand' if marks[line] else 'two hands'}, "
                    f"but the labels are {labels[first]} and {labels[second]}"
                )
    if repeats := len(pairs) - len(np.unique(np.sort(pairs), axis=0)):
        log.warning("%s lists %s pairs again, and each counts as often as it is listed", printable(str(path)), repeats)
    return pairs


def _listed_pairs(file: Table) -> tuple[Sequence[int], list[Row], dict[int, bool]]:
    """Give the line of each pair, its two images, and for each line whether the list calls the pair genuine."""

    def is_pair(cells: Row, separator: str) -> bool:
        return sum(map(is_image_name, cells)) == 2

    def is_header(cells: Row, below: Row, separator: str) -> bool:
        is_named = headed(cells, tables.GENUINE_HEADINGS) and not any(map(is_image_name, cells))
        return bool(is_named) and len(cells) == tables.filled_width(below) > 2 and is_pair(below, separator)

    def is_title(cells: Row, width: int) -> bool:
        return not any(map(is_image_name, cells))

    if not (table := tables.find_header(file, is_header) or tables.find_rows(file, is_pair, is_title)):
        raise InputError("none of its first lines names 2 images, with their endings")
    if not table.header and table.width > 3:
        raise InputError("it has more than three columns, so it needs a header such as probe,reference,genuine,fold")
    rows = (table if table.header else replace(table, width=3)).read()
    columns = [rows.column(place) for place in range(len(rows.cells[0]))]
    by_row = list(zip(*(column.cells for column in columns), strict=True))
    probe, reference = tables.headed_pair(rows.header, tables.IMAGE_HEADINGS) or (0, 1)
    ends = [list(filter(is_image_name, row if probe < reference else row[::-1])) for row in by_row]
    for line, images in zip(rows.lines, ends, strict=True):
        if len(images) != 2:
            raise InputError(f"line {line} does not name 2 images")
    if genuine_columns := headed(rows.header, tables.GENUINE_HEADINGS):
        marks = columns[genuine_columns[0]].cells
    else:
        marks = ["".join(cell for cell in row if not is_image_name(cell)) * (len(row) == 3) for row in by_row]
        # Under any other heading, a third column is checked only if it is plainly the one that the format describes.
        is_other = headed(rows.header, ["fold|split|set|session"]) or None in map(tables.says_genuine, set(marks))
        if rows.header and is_other:
            marks = []
    given = {line: mark for line, mark in zip(rows.lines, marks, strict=False) if mark}
    genuine = tables.genuine_marks(Column("genuine", list(given.values()), list(given)))
    return rows.lines, ends, dict(zip(given, genuine, strict=True))


def read_landmarks(path: str | os.PathLike[str]) -> dict[str, Array]:
    """Read each image's (21, 2) pixels from a table of `path,x0,y0,…,x20,y20`. Empty cells give NaN.

    Names have forward slashes and no "./", and are otherwise as written, like a manifest's.
    """
    with tables.errors_in(path):
        rows = _landmarks_table(tables.open_table(Path(path))).read()
        headings = list(map(_coordinate, rows.header))
        if wrong := [name for name in _COORDINATES if headings.count(name) != 1]:
            raise InputError(f"the header needs each of x0,y0,…,x20,y20 once, which is not so for {some(wrong)}")
        if not rows.cells:
            raise InputError("the file lists no images")
        names = _path_column([rows.column(place) for place in _path_places(rows, needed=True)])
        assert names is not None
        coordinates = zip(*(rows.column(headings.index(name)).cells for name in _COORDINATES), strict=True)
        hands = {}
        for name, line, cells in zip(_paths(names), rows.lines, coordinates, strict=True):
            with tables.errors_in(f"line {line}"):
                tables.refuse_thousands(cells)
                hands[name] = as_landmarks(np.reshape(list(map(_pixels, cells, _COORDINATES)), (POINTS, 2)))
        return hands


def _landmarks_table(file: Table) -> Table:
    def is_header(cells: Row, below: Row, separator: str) -> bool:
        return {"x1", "y1"} <= set(map(_coordinate, cells))

    def is_row(cells: Row, separator: str) -> bool:
        return tables.filled_width(cells) == 1 + len(_COORDINATES) and is_image_name(cells[0])

    if table := tables.find_header(file, is_header):
        return table
    table = tables.find_rows(file, is_row, lambda cells, width: not is_image_name(cells[0]))
    if not table or table.header:  # unknown headings may stand in any order
        raise InputError("no header names the columns path,x0,y0,…,x20,y20")
    return replace(table, header=("path", *_COORDINATES))


def _coordinate(heading: str) -> str:
    """Write a heading such as "X_05" or "landmark 5 x" as "x5"."""
    plain = plain_heading(heading)
    if match := re.fullmatch(f"([xy]){_POINT}", plain):
        return match[1] + match[2]
    return match[2] + match[1] if (match := re.fullmatch(f"{_POINT}([xy])", plain)) else plain


def _pixels(cell: str, heading: str) -> float:
    if MISSING.fullmatch(cell):
        return math.nan
    if (value := tables.number_in(cell)) is None:
        raise InputError(f"{heading} is not a number: {cell[:40]!r}")
    if abs(value) > _FARTHEST_POINT:
        raise InputError(f"{heading} is {value:g}, which is far outside any image")
    return value
