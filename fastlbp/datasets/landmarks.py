"""The landmarks file: a table of `path,x0,y0,…,x20,y20`."""

import csv
import io
import math
import os
import posixpath
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.palm.landmarks import POINTS, as_landmarks
from fastlbp.datasets.columns import IMAGE, Table, names_column, plain_heading
from fastlbp.datasets.labels import MISSING
from fastlbp.datasets.listing import printable, some
from fastlbp.datasets.manifest import _DELIMITERS, _TITLE_LINES, _cells, _read_text, _rows_under
from fastlbp.errors import InputError

_COORDINATES = [f"{axis}{point}" for point in range(POINTS) for axis in "xy"]
_POINT = r"(?:landmark|lm|point|p)?0*(\d+)"


def read_landmarks(path: str | os.PathLike[str]) -> dict[str, NDArray[np.float64]]:
    """The (21, 2) pixels of each image in a landmarks file, or NaN where its cells are empty.

    Names have forward slashes and no "./", and are otherwise as written, like a manifest's.
    """
    try:
        try:
            text = _read_text(Path(path))
        except InputError as error:
            raise InputError(str(error).replace("manifest", "landmarks file").replace(" or a list", "")) from None
        return _hands(_table(text))
    except (InputError, csv.Error) as error:
        raise InputError(f"{printable(str(path))}: {error}") from None


def _coordinate(heading: str) -> str:
    """The heading as "x5", also from "X_05" or "landmark 5 x"."""
    plain = plain_heading(heading)
    if match := re.fullmatch(f"([xy]){_POINT}", plain):
        return match[1] + match[2]
    return match[2] + match[1] if (match := re.fullmatch(f"{_POINT}([xy])", plain)) else plain


def _is_image(cell: str) -> bool:
    return bool(re.search(f"{IMAGE}$", cell, re.IGNORECASE))


def _table(text: str) -> Table:
    lines = io.StringIO(text).readlines()
    for start, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in _DELIMITERS + " ":
            cells = _cells(line, delimiter)
            if {"x1", "y1"} <= set(map(_coordinate, cells)):
                return _rows_under(cells, lines[start + 1 :], start + 1, delimiter)
            if len(cells) == 1 + len(_COORDINATES) and _is_image(cells[0]):
                return _rows_under(["path", *_COORDINATES], lines[start:], start, delimiter)
    raise InputError("no header names the columns path,x0,y0,…,x20,y20")


def _hands(table: Table) -> dict[str, NDArray[np.float64]]:
    headings = list(map(_coordinate, table.header))
    if wrong := [name for name in _COORDINATES if headings.count(name) != 1]:
        raise InputError(f"the header needs each of x0,y0,…,x20,y20 once, which is not so for {some(wrong)}")
    if not table.rows:
        raise InputError("the file lists no images")
    first = next(iter(table.rows.values()))
    named = [place for place, heading in enumerate(table.header) if names_column(heading, "path")]
    images = [place for place, cell in enumerate(first) if _is_image(cell)]
    if not (paths := [place for place in named if place in images] or named or images):
        raise InputError('no column holds the names of images; call one "path"')
    column, places = max(paths, key=lambda place: len(first[place])), list(map(headings.index, _COORDINATES))

    hands: dict[str, NDArray[np.float64]] = {}
    lines: dict[str, int] = {}
    for line, row in table.rows.items():
        try:
            if MISSING.fullmatch(row[column]):
                raise InputError("there is no path")
            points = as_landmarks(np.reshape([_number(row[place], headings[place]) for place in places], (POINTS, 2)))
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        name = posixpath.normpath(row[column].replace("\\", "/"))
        if not np.array_equal(hands.setdefault(name, points), points, equal_nan=True):
            raise InputError(f"lines {lines[name]} and {line} both list {name}: keep one hand for each image")
        lines.setdefault(name, line)
    return hands


def _number(cell: str, heading: str) -> float:
    if MISSING.fullmatch(cell) or cell == "None":
        return math.nan
    try:
        return float(cell.replace(",", "."))  # a decimal comma
    except ValueError:
        raise InputError(f"{heading} is not a number: {cell[:40]!r}") from None
