"""Checks features, and chooses the matcher that a method or metric asks for."""

from functools import lru_cache
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.kernels.vectors.copying import as_uint16
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.matchers.bit_templates import BitMatcher
from fastlbp.matching.matchers.masked import MaskedMatcher
from fastlbp.matching.matchers.vectors import Metric, VectorMatcher
from fastlbp.methods.base import Method
from fastlbp.methods.coding import CodingMethod
from fastlbp.store.stored_rows import StoredRows

Features = Array | StoredRows


@lru_cache(maxsize=16)  # a plan takes longer to make than many pairs to score
def code_matcher(method: CodingMethod, grid: tuple[int, int]) -> BitMatcher:
    return (MaskedMatcher if method.masks else BitMatcher)(method, grid)


def as_features(features: Any) -> Features:
    """One row for each image. A single vector counts as one row."""
    if isinstance(features, StoredRows):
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
    return np.atleast_2d(rows)


def as_counts(rows: Features) -> Features | None:
    """The rows as uint16, if they hold whole numbers that fit."""
    if rows.dtype == np.uint16:
        return rows
    if isinstance(rows, StoredRows) or (rows.size and rows.item(0) % 1):
        return None
    with np.errstate(invalid="ignore"):
        if not np.array_equal(rows[:1].astype(np.uint16), rows[:1]):  # spares real floats a whole pass
            return None
        if rows.itemsize in (4, 8) and rows.dtype.isnative and rows.flags.c_contiguous and rows.size > 1 << 16:
            counts = as_uint16(rows.reshape(1, -1) if rows.shape[1] < 16 else rows)
            return None if counts is None else counts.reshape(rows.shape)
        counts = rows.astype(np.uint16, order="C")
    return counts if np.can_cast(rows.dtype, np.uint16) or np.array_equal(counts, rows) else None


def choose_matcher(
    features: list[Any], method: Method | None, metric: str | None, p: float | None
) -> tuple[Matcher, list[Features]]:
    """The matcher for several sets of features, and those sets in the form that it takes."""
    if method is not None and not isinstance(method, Method):
        raise InputError(f"method must be a method object such as fastlbp.BOCV(), not {method!r}")
    sets = [as_features(rows) for rows in features]
    if isinstance(method, CodingMethod):
        if metric not in (None, BitMatcher.name) or p is not None:
            raise InputError(f"{method.name} has a distance of its own, and takes no metric")
        grids = {method.grid_of(rows.dtype) for rows in sets}
        if len(grids) > 1:
            raise InputError(f"the templates come from images of different sizes: grids of {sorted(grids)}")
        return code_matcher(method, grids.pop()), sets
    if any(rows.dtype.names for rows in sets):
        raise InputError("bit templates take no plain metric: pass the method that made them as method=")
    if len({rows.shape[1] for rows in sets}) > 1:
        raise InputError(f"the features differ in length: shapes {' and '.join(str(rows.shape) for rows in sets)}")

    counts = _all_counts(sets)
    if metric is None and method is None:
        if any(rows.dtype.kind == "f" for rows in sets):
            raise InputError('float features must name their metric, such as metric="cosine"')
        if counts is None and any(rows.dtype.kind == "i" and np.min(rows, initial=0) < 0 for rows in sets):
            raise InputError("features with negative values are not counts, and must name their metric")
    sets = counts or sets
    single = all(rows.dtype.kind == "f" and rows.dtype.itemsize <= 4 for rows in sets)
    dtype = np.dtype(np.uint16 if counts else np.float32 if single else np.float64)
    return VectorMatcher(Metric.named(metric or "chi2", p), dtype, sets[0].shape[1], method), sets


def _all_counts(sets: list[Features]) -> list[Features] | None:
    converted: dict[int, Features] = {}
    for rows in sets:
        if id(rows) not in converted:
            if (counts := as_counts(rows)) is None:
                return None
            converted[id(rows)] = counts
    return [converted[id(rows)] for rows in sets]


def largest_distance(method: Method, metric: str | None, features: Array) -> float:
    """A bound on the distance between features like these, which a method made."""
    if isinstance(method, CodingMethod):
        return BitMatcher.worst
    if metric == "cosine":
        return 1.0  # no method has negative features
    # Counts sum to the same for every image; floats are at most 1 each.
    return 2.0 * (features.shape[1] if features.dtype.kind == "f" else int(features[0].sum()))
