"""Manifests: a CSV table with a header, or a list of "path label" lines."""

import csv
import io
import os
import re
from pathlib import Path

from fastlbp.datasets.columns import IMAGE, Table, label_by_columns, names_column, plain_heading
from fastlbp.datasets.labels import Labelled
from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError

MAX_BYTES = 256 * 2**20

_DELIMITERS = ",;\t|"
_BLANK = _DELIMITERS + " \n"
_TITLE_LINES = 20
_PATH_AND_LABEL = re.compile(rf'"?([^"]+{IMAGE})"?(?:\s*[,;|]|\s)\s*"?([^\s",;|]+)"?[\s,;|]*', re.IGNORECASE)


def read_manifest(path: str | os.PathLike[str], *, need_paths: bool = True) -> Labelled:
    """The names, labels, capture sessions and sides in a manifest, in its own order.

    Names have forward slashes, and are otherwise as written. With
    `need_paths=False` the manifest labels the rows of an array, and `names` is None if it has no paths.
    """
    try:
        text = _read_text(Path(path))
        return label_by_columns(_table(text, need_paths) or _list(text, need_paths), need_paths)
    except (InputError, csv.Error) as error:
        raise InputError(f"{printable(str(path))}: {error}") from None


def rows_of_images(path: Path, count: int) -> dict[int, tuple[list[str], list[str]]]:
    """By line number, the `count` image paths of each row of a table, and its other cells. Titles are passed over."""
    lines, image = _read_text(path).split("\n"), re.compile(f"{IMAGE}$", re.IGNORECASE)
    for start, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in _DELIMITERS + " ":
            if sum(bool(image.search(cell)) for cell in _cells(line, delimiter)) != count:
                continue
            rows = {}
            for number, row in enumerate(csv.reader(map(str.strip, lines[start:]), _dialect(delimiter)), start + 1):
                cells = [cell.strip() for cell in row if cell.strip()]
                images = [cell for cell in cells if image.search(cell)]
                if len(images) == count:
                    rows[number] = images, [cell for cell in cells if cell not in images]
                elif cells and not cells[0].startswith("#"):
                    raise InputError(f"line {number} does not name {count} images")
            return rows
    raise InputError(f"none of its first lines names {count} images, with their endings")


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


def _table(text: str, need_paths: bool) -> Table | None:
    """The rows under the header, or None if the first lines have no header."""
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines[:_TITLE_LINES]):
        if _PATH_AND_LABEL.fullmatch(line.strip()):
            break  # a list, in which someone may be labelled "user"
        below = next((other for other in lines[start + 1 : start + _TITLE_LINES] if other.strip(_BLANK)), "")
        for delimiter in _DELIMITERS + " ":
            header = _cells(line, delimiter)
            identity, path = ([names_column(cell, role) for cell in header] for role in ("identity", "path"))
            if delimiter == " " and (not all(map(names_column, header)) or path == identity[::-1] == [True, False]):
                continue  # a title, or the heading of a list, whose paths may hold spaces
            if not any(identity):
                continue
            first = _cells(below, delimiter)
            has_images = any(re.search(f"{IMAGE}$", cell, re.IGNORECASE) for cell in first[: len(header)])
            if not need_paths or any(path) or (has_images and sum(map(bool, header)) > 1):
                return _rows_under(header, lines[start + 1 :], start + 1, delimiter)
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    row = next(csv.reader([line.strip() if delimiter == " " else line], _dialect(delimiter)), [])
    return [cell.strip() for cell in row]


def _dialect(separator: str) -> type[csv.Dialect]:
    return type("Manifest", (csv.excel,), {"delimiter": separator, "skipinitialspace": True})


def _rows_under(header: list[str], lines: list[str], offset: int, delimiter: str) -> Table:
    reader = csv.reader(lines, _dialect(delimiter))
    headings = list(map(plain_heading, header))
    rows = {}
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if not any(cells) or list(map(plain_heading, cells)) == headings:
            continue  # a header comes again where two files were joined
        number = offset + reader.line_num
        if any(cells[len(header) :]):
            raise InputError(f"line {number} has more cells than the header; quote cells that hold {delimiter!r}")
        rows[number] = cells + [""] * (len(header) - len(cells))
    return Table(header, rows)


def _list(text: str, need_paths: bool) -> Table:
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip(_BLANK)]
    matches = [_PATH_AND_LABEL.fullmatch(line) for _, line in lines]
    if not need_paths and not any(matches) and all(re.fullmatch(r"[\w.-]*\d[\w.-]*", line) for _, line in lines):
        return Table(["identity"], {number: [line] for number, line in lines})
    rows: dict[int, list[str]] = {}
    for (number, line), match in zip(lines, matches, strict=True):
        if match:
            rows[number] = [match[1], match[2]]
        elif rows or not any(matches) or re.search(IMAGE, line, re.IGNORECASE):  # else it is a title
            raise InputError(
                f'line {number} ({line[:80]!r}) is not "path label", and no header names the columns '
                f"{'path and identity' if need_paths else 'identity'} (session and side are optional)"
            )
    return Table(["path", "identity"], rows)
