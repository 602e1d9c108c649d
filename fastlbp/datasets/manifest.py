"""Manifests: a CSV table with a header, or a list of "path label" lines."""

import csv
import io
import os
import posixpath
import re
from pathlib import Path

from fastlbp.datasets.decode import EXTENSIONS
from fastlbp.datasets.labels import SIDES, Labelled, labelled
from fastlbp.datasets.listing import printable, some
from fastlbp.errors import InputError

MAX_BYTES = 256 * 2**20

_HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath", "imagefile", "img", "imgpath"),
    "identity": ("identity", "label", "class", "id", "subject", "subjectid", "person", "personid", "palmid"),
    "session": ("session", "sessionid", "capturesession", "visit"),
    "side": ("side", "hand", "handside", "lr", "leftright"),
}
_ROLES = {heading: role for role, headings in _HEADINGS.items() for heading in headings}
_DELIMITERS = ",;\t|"
_TITLE_LINES = 20
_IMAGE = rf"\.(?:{'|'.join(sorted(EXTENSIONS))})"
_PATH_AND_LABEL = re.compile(rf'"?([^"]+{_IMAGE})"?(?:\s*[,;|]|\s)\s*"?([^\s",;|]+)"?[\s,;|]*', re.IGNORECASE)
_MISSING_MARK = re.compile(r"nan|NaN|NA|<NA>|NULL|#?N/A|n/a|#[A-Z/0]+[!?]")
_UNSORTABLE_DATE = re.compile(r"\d\d?[/.-]\w{1,9}[/.-]\d{2,4}")

Rows = list[tuple[int, dict[str, str]]]  # line number, and the cell of each role


def read_manifest(path: str | os.PathLike[str], *, need_paths: bool = True) -> Labelled:
    """The names, labels, capture sessions and sides in a manifest, in its own order.

    Names have forward slashes, and are relative to the manifest's folder unless absolute. With
    `need_paths=False` the manifest labels the rows of an array, and `names` is None if it has no paths.
    """
    try:
        text = _read_text(Path(path))
        rows = _table_rows(text, need_paths)
        return _labelled(_list_rows(text, need_paths) if rows is None else rows)
    except (InputError, csv.Error) as error:
        raise InputError(f"{printable(str(path))}: {error}") from None


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"a manifest holds at most {MAX_BYTES // 2**20} MiB")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(error.strerror) from None
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError('not UTF-8 text. A manifest is a CSV file or a list; save it as "CSV UTF-8"')
    return text


def _table_rows(text: str, need_paths: bool) -> Rows | None:
    """The rows under the header, or None if the first lines have no header."""
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in _DELIMITERS + " ":
            header = next(csv.reader([line.strip() if delimiter == " " else line], _dialect(delimiter)))
            roles = [_ROLES.get(_heading(cell)) for cell in header]
            if delimiter == " " and (not all(roles) or roles == ["path", "identity"]):
                continue  # a title, or the heading of a list, whose paths may hold spaces
            if "identity" not in roles or (need_paths and "path" not in roles):
                continue
            return _rows_under(header, lines[start + 1 :], start + 1, delimiter)
    return None


def _dialect(separator: str) -> type[csv.Dialect]:
    return type("Manifest", (csv.excel,), {"delimiter": separator, "skipinitialspace": True})


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _columns(header: list[str]) -> dict[str, int]:
    headings = [_heading(cell) for cell in header]
    columns = {}
    for role, spellings in _HEADINGS.items():
        accepted = (role,) if role in headings else spellings
        places = [place for place, heading in enumerate(headings) if heading in accepted]
        if len(places) > 1:
            raise InputError(
                f"the columns {some(header[place] for place in places)} could each be the {role}; "
                f'call exactly one of them "{role}"'
            )
        if places:
            columns[role] = places[0]
    return columns


def _rows_under(header: list[str], lines: list[str], offset: int, delimiter: str) -> Rows:
    columns = _columns(header)
    reader = csv.reader(lines, _dialect(delimiter))
    rows = []
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if not any(cells) or list(map(_heading, cells)) == list(map(_heading, header)):
            continue  # a header comes again where two files were joined
        number = offset + reader.line_num
        if any(cells[len(header) :]):
            raise InputError(f"line {number} has more cells than the header; quote cells that hold {delimiter!r}")
        cells += [""] * (len(header) - len(cells))
        rows.append((number, {role: cells[place] for role, place in columns.items()}))
    return rows


def _list_rows(text: str, need_paths: bool) -> Rows:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip(_DELIMITERS + " ")]
    matches = [_PATH_AND_LABEL.fullmatch(line) for _, line in lines]
    if not need_paths and not any(matches) and all(re.fullmatch(r"[\w.-]*\d[\w.-]*", line) for _, line in lines):
        return [(number, {"identity": line}) for number, line in lines]
    rows: Rows = []
    for (number, line), match in zip(lines, matches, strict=True):
        if match:
            rows.append((number, {"path": match[1], "identity": match[2]}))
        elif rows or not any(matches) or re.search(_IMAGE, line, re.IGNORECASE):  # else it is a title
            raise InputError(
                f'line {number} ({line[:80]!r}) is not "path label", and no header names the columns '
                f"{'path and identity' if need_paths else 'identity'} (session and side are optional)"
            )
    return rows


def _labelled(rows: Rows) -> Labelled:
    if not rows:
        raise InputError("the manifest lists no images")
    columns: dict[str, list[str]] = {role: [] for role in _HEADINGS}
    for role in rows[0][1]:
        if role in ("path", "identity") or any(cells[role] for _, cells in rows):
            columns[role] = [_value(role, cells[role], number) for number, cells in rows]
    first: dict[str, int] = {}
    for name, (number, _) in zip(columns["path"], rows, strict=False):
        if first.setdefault(name, number) != number:
            raise InputError(f"lines {first[name]} and {number} both list {name}")
    return labelled(columns["path"] or None, columns["identity"], columns["session"], columns["side"])


def _value(role: str, cell: str, line: int) -> str:
    if not cell:
        raise InputError(f"line {line} has no {role}")
    if _MISSING_MARK.fullmatch(cell):  # as a label, it would pool strangers
        raise InputError(f"line {line} has no {role}, only {cell}")
    if "\n" in cell:
        raise InputError(f"the {role} that ends on line {line} spans several lines; is a quote left open?")
    if role == "path":
        return posixpath.normpath(cell.replace("\\", "/"))
    if role == "side":
        if cell.lower() not in SIDES:
            raise InputError(f"line {line}: the side must be left, right, L or R, not {cell!r}")
        return SIDES[cell.lower()]
    if role == "session" and _UNSORTABLE_DATE.fullmatch(cell):
        raise InputError(f"line {line}: the session {cell!r} does not sort by time; use 1, 2, … or YYYY-MM-DD")
    return cell
