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
from fastlbp.captures.image_files import EXTENSIONS
from fastlbp.captures.palm.square import POINTS, as_landmarks
from fastlbp.datasets import tables
from fastlbp.datasets.labels import MISSING, Labelled, Part, labelled, name_key, part_named, splits
from fastlbp.datasets.listing import NOT_LISTED, places, printable, some
from fastlbp.datasets.sessions import session_order
from fastlbp.datasets.tables import Column, Rows, Table, headed, is_image_name
from fastlbp.errors import InputError

_ID = "(?:id|no|nr|num|number|index|idx|code|label|name)"
_PERSON = "(?:subject|subj|person|participant|user|volunteer|individual|client|patient)"
_PICTURE = "(?:image|img|photo|picture|pic|roi)"

# The headings of each role, in order of preference. Their plurals are accepted too.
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
    # The cells under these must name a side, a finger or an aspect.
    "side": ("(?:hand|palm|which)?(?:side|aspect)(?:of(?:the)?hand)?|hand|(?:hand)?(?:lr|left(?:or)?right)",),
    # The cells under these may be anything that tells a person's hands or fingers apart.
    "finger": (
        f"(?:finger|digit|palm|hand)(?:{_ID}|type|position)?|which(?:hand|palm|finger)|laterality|chirality"
        "|(?:is)?(?:left|right)(?:hand)?",
    ),
    "band": ("band|spectrum|wavelength(?:nm)?",),
}
_HEADINGS = {role: [f"(?=..)(?:{form})s?" for form in forms] for role, forms in _SINGULAR_HEADINGS.items()}
_ANY_HEADING = "|".join(form for forms in _HEADINGS.values() for form in forms)

_ENDING = rf"\.(?:{'|'.join(sorted(EXTENSIONS))})"
_PATH_AND_LABEL = re.compile(rf'"?([^"]+{_ENDING})"?(?:\s*[,;|]|\s)\s*"?([^\s",;|]+)"?[\s,;|]*', re.IGNORECASE)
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

    def has_header(table: Table) -> bool:
        if not headed(table.header, _HEADINGS["identity"]) or any(map(is_image_name, table.header)):
            return False
        has_path = bool(headed(table.header, _HEADINGS["path"]))
        if table.separator == tables.BLANKS and table.header[0]:
            # The words may be a title or one heading. "path label" starts a list, whose paths may hold spaces.
            all_known = len(headed(table.header, [_ANY_HEADING])) == table.width
            if not all_known or not any(table.sample_column(1)) or (has_path and table.width == 2):
                return False
        return not need_paths or has_path or (table.width > 1 and any(k < table.width for k in table.image_places()))

    with tables.errors_in(path):
        file = tables.open_table(Path(path))
        table = tables.find_header(file, has_header)
        return _label_rows(table.read() if table else _list_without_header(file, need_paths), need_paths)


def _list_without_header(file: Table, need_paths: bool) -> Rows:
    """Read a path and a label from each line or, for the rows of an array, only a label that holds a number."""
    lines = {number: line.strip() for number, line in enumerate(file.lines(), 1) if line.strip(',;|\t "\n')}
    only_labels = all(re.fullmatch(r"(?=\D*\d)[\w.-]+", line) and not is_image_name(line) for line in lines.values())
    if only_labels and not need_paths:
        return Rows(["identity"], [[line] for line in lines.values()], list(lines))
    rows = {
        number: [match[1], match[2]]
        for number, line in lines.items()
        if len(line) <= tables.MAX_CELL and (match := _PATH_AND_LABEL.fullmatch(line))
    }
    first_row = min(rows, default=0)
    for number, line in lines.items():
        is_title = number < first_row and not re.search(_ENDING, line.lower())
        if number not in rows and not is_title and not line.startswith("# "):
            raise InputError(
                f'line {number} ({line[:80]!r}) is not "path label", and no header names the columns '
                f"{'path and identity' if need_paths else 'identity'} (session and side are optional)"
            )
    return Rows(["path", "identity"], list(rows.values()), list(rows))


def _label_rows(rows: Rows, need_paths: bool) -> Labelled:
    path_places = _path_places(rows, need_paths)
    names = _paths(rows, path_places) if path_places else None
    # A column has only one role, so its heading is cleared when it has been used.
    unused = ["" if place in path_places else heading for place, heading in enumerate(rows.header)]

    def take(role: str) -> list[Column]:
        chosen = headed(unused, _HEADINGS[role])
        for place in chosen:
            unused[place] = ""
        return [rows.column(place) for place in chosen]

    for place in headed(unused, ["id"]):  # many tables number their rows under this heading
        never_repeats = 1 < len({row[place] for row in rows.cells}) == len(rows.cells)
        if never_repeats and headed(unused[:place] + unused[place + 1 :], _HEADINGS["identity"]):
            unused[place] = ""
    identities = _cells_of("identity", take("identity"))
    if not identities:
        raise InputError('no column holds the identities; call one "identity"')
    for place in range(len(unused)):  # the other columns are optional, and may be left empty
        if not any(row[place].strip() for row in rows.cells):
            unused[place] = ""
    sessions = _cells_of("session", take("session"))
    if date := next(filter(_DAY_OR_MONTH_FIRST.fullmatch, sessions), None):  # refuse it here, where its line is known
        with tables.errors_in(f"line {rows.lines[sessions.index(date)]}"):
            session_order(sessions)
    images = labelled(names, identities, sessions, _parts(take("side"), take("finger"), identities))

    labels = images.labels.tolist()
    for column in take("band"):
        if splits(labels, column.cells):
            log.warning("The column %s has several bands for one hand, and they are pooled", column.heading)
    for place, heading in enumerate(unused):
        cells = [row[place].strip() for row in rows.cells]
        if heading and all(map(part_named, filter(None, cells))) and splits(labels, cells):
            log.warning('The column %s is ignored. If it says which hand or finger is shown, call it "side"', heading)
    return images


def _cells_of(role: str, columns: list[Column]) -> list[str]:
    """Give the cells of the column that has this `role`. If there are several, they must group the rows alike."""
    if len(columns) > 1:
        groups = len(set(zip(*(column.cells for column in columns), strict=True)))
        if groups == len(columns[0].cells) or any(len(set(column.cells)) != groups for column in columns):
            headings = some(column.heading for column in columns)
            raise InputError(f'the columns {headings} could each be the {role}; call exactly one of them "{role}"')
    return _filled(role, columns[0]) if columns else []


def _filled(role: str, column: Column) -> list[str]:
    values = set(column.cells)
    for line, cell in zip(column.lines, column.cells, strict=True):
        if MISSING.fullmatch(cell):
            raise InputError(f"line {line} has no {role}" + (f", only {cell}" if cell else ""))
        if "\n" in cell:
            raise InputError(f"the {role} that ends on line {line} spans several lines; is a quote left open?")
        if " #" in cell and cell.partition(" #")[0].rstrip() in values:
            raise InputError(
                f"the {role} on line {line}, {cell!r}, may end in a comment; give comments their own lines"
            )
    return column.cells


def _path_places(rows: Rows, needed: bool) -> list[int]:
    """Find the columns that are headed as paths or, if there are none, those that hold names of image files."""
    if not rows.cells:
        raise InputError("it lists no images")
    images = [place for place, cell in enumerate(rows.cells[0]) if is_image_name(cell.strip())]
    over_images = [heading if place in images else "" for place, heading in enumerate(rows.header)]
    chosen = headed(over_images, _HEADINGS["path"]) or headed(rows.header, _HEADINGS["path"])
    if needed and not (chosen := chosen or images):
        raise InputError('no column holds the names of images; call one "path"')
    return chosen


def _paths(rows: Rows, path_places: list[int]) -> list[str]:
    """Read the paths. A column of file names is ignored if another column has their whole paths."""
    longest, *shorter = sorted(map(rows.column, path_places), key=lambda column: -len(column.cells[0]))
    others = [column for column in shorter if not all(map(str.endswith, longest.cells, column.cells))]
    names = [posixpath.normpath(cell.replace("\\", "/")) for cell in _cells_of("path", [longest, *others])]
    first_lines: dict[str, int] = {}
    for line, name in zip(rows.lines, names, strict=True):
        if (first := first_lines.setdefault(unicodedata.normalize("NFC", name), line)) != line:
            raise InputError(f"lines {first} and {line} both list {name}")
    return names


def _parts(sides: list[Column], fingers: list[Column], identities: list[str]) -> list[Part]:
    """Give the side, finger and aspect of each row."""
    parts: list[Part] = [{} for _ in identities]
    sources: dict[str, str] = {}
    for column in sides + fingers:
        for kind, values in _named_parts(column, required=column in sides).items():
            if sources.setdefault(kind, column.heading) != column.heading and values != [part[kind] for part in parts]:
                raise InputError(f"the columns {sources[kind]}, {column.heading} could each be the {kind}; remove one")
            for part, value in zip(parts, values, strict=True):
                part[kind] = value
    for column in fingers:
        if not all(map(part_named, column.cells)):  # they are cells such as 2 or L1
            hands = [f"{name_key(identity)} {part}" for identity, part in zip(identities, parts, strict=True)]
            if splits(hands, list(map(name_key, column.cells))) or not any(map(MISSING.fullmatch, column.cells)):
                for part, cell in zip(parts, _filled(column.heading, column), strict=True):
                    part["number"] = f"{part.get('number', '')} {cell}".strip()
    return parts


def _named_parts(column: Column, required: bool) -> dict[str, list[str]]:
    """Give the sides, fingers or aspects that a column names in words. If one row names a side, all must."""
    named = [part_named(cell if required else cell.rstrip("0123456789")) for cell in column.cells]
    kinds = [kind for kind in ("side", "finger", "aspect") if any(kind in part for part in named)]
    if kinds or required:
        for cell, part in zip(_filled(column.heading, column), named, strict=True):
            if not part or ("side" in kinds and "side" not in part):
                what = "left, right, L or R" if "side" in kinds or not kinds else "a finger, palmar or dorsal"
                raise InputError(f"{column.line_of(cell)}: the {column.heading} must be {what}, not {cell!r}")
    return {kind: [part.get(kind, "") for part in named] for kind in kinds}


def read_pair_list(path: Path, names: Sequence[str], labels: Array) -> Array:
    """Read the pairs as rows of `names`, shaped (k, 2). What the list says of a pair must agree with `labels`."""
    with tables.errors_in(path):
        rows = _pair_table(tables.open_table(path)).read()
        columns = [rows.column(place).cells for place in range(len(rows.cells[0]))]
        images = [list(filter(is_image_name, row)) for row in zip(*columns, strict=True)]
        for line, pair in zip(rows.lines, images, strict=True):
            if len(pair) != 2:
                raise InputError(f"line {line} does not name 2 images")
        listed, numbers = np.unique(images, return_inverse=True)
        data_rows = places(listed.tolist(), names)
        if lacking := listed[data_rows == NOT_LISTED].tolist():
            raise InputError(f"it names images that the data lack: {some(lacking, 3)}")
        pairs, marks = data_rows[numbers].reshape(-1, 2), _marks_by_line(rows)
        for line, (first, second) in zip(rows.lines, pairs.tolist(), strict=True):
            if first == second:
                raise InputError(f"line {line} pairs an image with itself")
            if line in marks and marks[line] != (labels[first] == labels[second]):
                said = "one hand" if marks[line] else "two hands"
                raise InputError(f"line {line} says {said}, but the labels are {labels[first]} and {labels[second]}")
    if repeats := len(pairs) - len(np.unique(np.sort(pairs), axis=0)):
        log.warning("%s lists %s pairs again, and each counts as often as it is listed", printable(str(path)), repeats)
    probe, reference = tables.headed_pair(rows.header, tables.IMAGE_HEADINGS) or (0, 1)
    return pairs if probe < reference else pairs[:, ::-1].copy()


def _pair_table(file: Table) -> Table:
    def has_header(table: Table) -> bool:
        if not headed(table.header, tables.GENUINE_HEADINGS) or any(map(is_image_name, table.header)):
            return False
        return len(table.image_places()) == 2 and tables.filled_width(table.sample[0]) == table.width > 2

    table = tables.find_header(file, has_header) or tables.find_rows(
        file,
        is_row=lambda cells, separator: sum(map(is_image_name, cells)) == 2,
        is_title=lambda cells, width: not any(map(is_image_name, cells)),
    )
    if not table:
        raise InputError("none of its first lines names 2 images, with their endings")
    if not table.header and table.width > 3:
        raise InputError("it has more than three columns, so it needs a header such as probe,reference,genuine,fold")
    return table if table.header else replace(table, width=3)


def _marks_by_line(rows: Rows) -> dict[int, bool | None]:
    """Say whether the list calls each pair genuine, on the lines where it says so."""
    third = [place for place, cell in enumerate(rows.cells[0]) if not is_image_name(cell.strip())]
    if genuine := headed(rows.header, tables.GENUINE_HEADINGS):
        place = genuine[0]
    elif len(third) != 1 or headed(rows.header, ["fold|split|set|session"]):
        return {}
    elif rows.header and None in map(tables.says_genuine, set(rows.column(third[0]).cells)):
        return {}  # an unknown heading, over something other than marks
    else:
        place = third[0]
    column = rows.where([bool(row[place].strip()) for row in rows.cells]).column(place)
    return dict(zip(column.lines, tables.genuine_marks(column), strict=True))


def read_landmarks(path: str | os.PathLike[str]) -> dict[str, Array]:
    """Read each image's (21, 2) pixels from a table of `path,x0,y0,…,x20,y20`. Empty cells give NaN."""
    with tables.errors_in(path):
        rows = _landmarks_table(tables.open_table(Path(path))).read()
        headings = list(map(_coordinate, rows.header))
        if wrong := [name for name in _COORDINATES if headings.count(name) != 1]:
            raise InputError(f"the header needs each of x0,y0,…,x20,y20 once, which is not so for {some(wrong)}")
        names = _paths(rows, _path_places(rows, needed=True))
        coordinates = zip(*(rows.column(headings.index(name)).cells for name in _COORDINATES), strict=True)
        hands = {}
        for name, line, cells in zip(names, rows.lines, coordinates, strict=True):
            with tables.errors_in(f"line {line}"):
                tables.refuse_thousands(cells)
                hands[name] = as_landmarks(np.reshape(list(map(_pixels, cells, _COORDINATES)), (POINTS, 2)))
        return hands


def _landmarks_table(file: Table) -> Table:
    if table := tables.find_header(file, lambda table: {"x1", "y1"} <= set(map(_coordinate, table.header))):
        return table
    table = tables.find_rows(
        file,
        is_row=lambda cells, separator: tables.filled_width(cells) == 1 + len(_COORDINATES) and is_image_name(cells[0]),
        is_title=lambda cells, width: not is_image_name(cells[0]),
    )
    if not table or table.header:  # unknown headings may stand in any order
        raise InputError("no header names the columns path,x0,y0,…,x20,y20")
    return replace(table, header=["path", *_COORDINATES])


def _coordinate(heading: str) -> str:
    """Write a heading such as "X_05" or "landmark 5 x" as "x5"."""
    plain = tables.plain_heading(heading)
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
