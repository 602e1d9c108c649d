"""Checks arrays of features, and finds the form in which they are scored."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array, Features, LazyRows
from fastlbp.errors import InputError
from fastlbp.kernels.vectors.copying import as_uint16
from fastlbp.methods.histogram import flat_histograms

_FEWEST_VALUES = 32  # in a shorter row, zeros may well be meant
_FEWEST_PIXELS = 1024


def as_features(features: Any) -> Features:
    """One row for each image. A single vector counts as one row."""
    if isinstance(features, LazyRows):
        return features
    try:
        rows = np.asarray(features)
    except ValueError:
        raise InputError("features must have rows of equal length") from None
    if rows.dtype.names:
        return rows.reshape(-1)
    if rows.dtype.kind not in "buif":
        raise InputError(f"features must be real numbers, not {rows.dtype}")
    if rows.ndim not in (1, 2) or rows.shape[-1] == 0:
        hint = ": pass images through a method's transform first" if rows.ndim == 3 else ""
        raise InputError(f"features must be shaped (images, values), not {rows.shape}{hint}")
    return rows if rows.ndim == 2 else rows[np.newaxis]


def as_counts(sets: list[Features]) -> list[Features] | None:
    """The sets as uint16, if all hold whole numbers that fit."""
    converted: dict[int, Features] = {}
    for rows in sets:
        if id(rows) not in converted:
            if (counts := _counts(rows)) is None:
                return None
            converted[id(rows)] = counts
    return [converted[id(rows)] for rows in sets]


def _counts(rows: Features) -> Features | None:
    if rows.dtype == np.uint16:
        return rows
    if isinstance(rows, LazyRows) or (rows.size and rows.item(0) % 1):
        return None
    with np.errstate(invalid="ignore"):
        if not np.array_equal(rows[:1].astype(np.uint16), rows[:1]):  # spares real floats a whole pass
            return None
        if rows.itemsize in (4, 8) and rows.dtype.isnative and rows.flags.c_contiguous and rows.size > 1 << 16:
            counts = as_uint16(rows.reshape(1, -1) if rows.shape[1] < 16 else rows)
            return None if counts is None else counts.reshape(rows.shape)
        counts = rows.astype(np.uint16, order="C")
    return counts if np.can_cast(rows.dtype, np.uint16) or np.array_equal(counts, rows) else None


def blank_by_content(rows: Array) -> Array:
    """Which rows are those of a failed capture, when their method is not given: zeros, or flat histograms."""
    blank = np.zeros(len(rows), bool)
    if (width := rows.shape[1]) < _FEWEST_VALUES:
        return blank
    # A few columns rule out nearly every row, and some more the rest.
    likely = np.flatnonzero(np.count_nonzero(rows[:, :3], axis=1) <= 1)
    highest = (start := rows[likely, :512]).max(axis=1, initial=0)
    two_valued = ((start == 0) | (start == highest[:, np.newaxis])).all(axis=1)
    for row in likely[two_valued & (highest != 1)]:
        if not len(values := rows[row][rows[row] != 0]):
            blank[row] = True
        elif not width % len(values) and values.min() == values.max() and values.sum() >= _FEWEST_PIXELS:
            blank[row] = flat_histograms(rows[row : row + 1], width // len(values))[0]
    return blank
