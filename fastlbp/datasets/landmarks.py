"""The landmarks file: a table of `path,x0,y0,…,x20,y20`, read by the code that reads manifests."""

import csv
import io
import math
import os
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.palm.landmarks import POINTS, as_landmarks
from fastlbp.datasets.columns import IMAGE, Table, _Column, _path_column, _paths, plain_heading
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
    columns = [
        _Column(heading, [row[place] for row in table.rows.values()], list(table.rows))
        for place, heading in enumerate(table.header)
        if headings[place] not in _COORDINATES
    ]
    names = _path_column(columns, needed=True)
    assert names is not None
    places, hands = list(map(headings.index, _COORDINATES)), {}
    for name, (line, row) in zip(_paths(names), table.rows.items(), strict=True):
        try:
            numbers = [_number(row[place], headings[place]) for place in places]
            hands[name] = as_landmarks(np.reshape(numbers, (POINTS, 2)))
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
    return hands


def _number(cell: str, heading: str) -> float:
    if MISSING.fullmatch(cell):
        return math.nan
    try:
        return float(cell.replace(",", "."))  # a decimal comma
    except ValueError:
        raise InputError(f"{heading} is not a number: {cell[:40]!r}") from None
