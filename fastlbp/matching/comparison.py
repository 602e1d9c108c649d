"""How features are compared. The public keywords build a `Comparison`, which checks features and picks a matcher."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, Features, LazyRows
from fastlbp.datasets.labels import plain_name
from fastlbp.errors import InputError
from fastlbp.kernels.copies import as_uint16
from fastlbp.keywords import advice
from fastlbp.matching.bit_templates import BitMatcher
from fastlbp.matching.masked import MaskedMatcher
from fastlbp.matching.matchers import Matcher, OwnMatcher
from fastlbp.matching.tiles import Rows
from fastlbp.matching.vectors import HAMMING, Metric, PackedBitMatcher, VectorMatcher
from fastlbp.methods.base import OWN_DISTANCE, Method
from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.custom import FunctionMethod, for_templates
from fastlbp.methods.histogram import flat_histograms

_FEWEST_VALUES = 32  # a shorter row of zeros may well be a real feature vector
_FEWEST_PIXELS = 1024  # a row with a smaller sum is not taken for the histograms of a flat image


@dataclass(frozen=True, eq=False)
class Comparison:
    """The choice of a distance and of its normalisation."""

    method: Method | None = None
    metric: Metric | None = None  # None where the method or the features decide
    normalize: bool = False
    cohort: Any = None  # other hands' features, to normalise by

    @classmethod
    def of(
        cls,
        method: Any = None,
        metric: str | None = None,
        p: float | None = None,
        normalize: str | None = None,
        cohort: Any = None,
    ) -> "Comparison":
        """Check the public keywords, and build the comparison that they describe."""
        if callable(method) and not isinstance(method, Method | type):
            method = FunctionMethod(method)
        if method is not None and not isinstance(method, Method):
            raise InputError(f"method must be a method object such as fastlbp.BOCV(), not {method!r}")
        if normalize not in (None, "none", "cohort"):
            raise InputError(f'normalize must be "cohort" or None, not {normalize!r}')
        if cohort is not None and normalize != "cohort":
            raise InputError(advice('cohort= is used only with normalize="cohort"'))
        if method is not None and not takes_metric(method):
            if metric not in (None, OWN_DISTANCE if method.own_distance else method.metric) or p is not None:
                raise InputError(f"{method.name} has a distance of its own, and takes no metric")
            return cls(method, None, normalize == "cohort", cohort)
        name = metric or (method and method.metric)
        chosen = Metric.named(name or "chi2", p) if name or p is not None else None
        return cls(method, chosen, normalize == "cohort", cohort)

    def matcher(self, *features: Any) -> tuple[Matcher, list[Features]]:
        """Give the matcher for several sets of features, and those sets in the form that it takes."""
        sets = [as_features(rows) for rows in features]
        method = self.method if self.metric else for_templates(self.method, sets[0].dtype)
        if isinstance(method, CodingMethod):
            grids = {method.grid_of(rows.dtype) for rows in sets}
            if len(grids) > 1:
                raise InputError(f"the templates come from images of different sizes: grids of {sorted(grids)}")
            return _bit_matcher(method, grids.pop()), sets
        if any(rows.dtype.names for rows in sets):
            raise InputError(advice("bit templates take no plain metric: pass the method that made them as method="))
        if len({rows.shape[1] for rows in sets}) > 1:
            raise InputError(f"the features differ in length: shapes {' and '.join(str(rows.shape) for rows in sets)}")
        if method is not None and method.own_distance:
            return OwnMatcher(method, sets), sets
        metric = self.metric or self._default_metric(sets)
        if metric.name == HAMMING:
            if method is not None and method.built_in:
                raise InputError(f"{HAMMING} compares packed bits, and {method.name} gives histograms")
            return PackedBitMatcher({rows.dtype.newbyteorder("=") for rows in sets}, sets[0].shape[1]), sets
        counts = _as_counts(sets)
        single = all(rows.dtype.kind == "f" and rows.dtype.itemsize <= 4 for rows in sets)
        dtype = np.dtype(np.uint16 if counts else np.float32 if single else np.float64)
        return VectorMatcher(metric, dtype, sets[0].shape[1], method), counts or sets

    def _default_metric(self, sets: list[Features]) -> Metric:
        floats = any(rows.dtype.kind == "f" for rows in sets)
        if not floats and not any(rows.dtype.kind == "i" and np.min(rows, initial=0) < 0 for rows in sets):
            return Metric.named("chi2")
        if self.method is not None:
            return Metric.named("euclidean")
        what = "float features" if floats else "features with negative values are not counts, and"
        raise InputError(f'{what} must name their metric, such as metric="cosine"')

    def rows(self, features: Features) -> Rows:
        """Choose every row of features that `matcher` has returned, and mark the failed captures."""
        method = for_templates(self.method, features.dtype)
        return Rows.whole(features, method.blank if method else _blank_by_content)

    def scores(self, features: Any, name: str | None = None, failed: Array | None = None) -> "Scores":
        """Prepare features to be scored. `failed` marks further captures that match nothing."""
        matcher, sets = self.matcher(features, *([] if self.cohort is None else [self.cohort]))
        rows, *cohort = map(self.rows, sets)
        rows = rows if failed is None else replace(rows, failed=rows.failed | failed)
        name = name or (self.method.name if self.method else None)
        return Scores(self, matcher, rows, cohort[0] if cohort else None, name)


class Scores(NamedTuple):
    """The distances among some images, ready to be computed a tile at a time. They may also be stored or fused."""

    comparison: Comparison
    matcher: Matcher
    rows: Rows
    cohort: Rows | None
    name: str | None


def takes_metric(method: Method | None) -> bool:
    """Say whether a metric can be chosen for the method's features. Some methods have a distance of their own."""
    return not isinstance(method, CodingMethod) and not (method and method.own_distance)


@lru_cache(maxsize=16)  # making a plan takes longer than scoring many pairs
def _bit_matcher(method: CodingMethod, grid: tuple[int, int]) -> BitMatcher:
    return (MaskedMatcher if method.masks else BitMatcher)(method, grid)


def as_features(features: Any) -> Features:
    """Check that there is one row of features for each image. A single vector counts as one row."""
    if isinstance(features, LazyRows):
        return features
    try:
        rows = np.asarray(features)
    except ValueError:
        raise InputError("features must have rows of equal length") from None
    if rows.dtype.names:
        return (rows if rows.dtype.isnative else rows.astype(rows.dtype.newbyteorder("="))).reshape(-1)
    if rows.dtype.kind not in "buif":
        raise InputError(f"features must be real numbers, not {rows.dtype}")
    if rows.ndim not in (1, 2) or rows.shape[-1] == 0:
        hint = ": pass images through a method's transform first" if rows.ndim == 3 else ""
        raise InputError(f"features must be shaped (images, values), not {rows.shape}{hint}")
    return rows if rows.ndim == 2 else rows[np.newaxis]


def _as_counts(sets: list[Features]) -> list[Features] | None:
    """Convert the sets to uint16, or return None unless they all hold whole numbers that fit."""
    converted: dict[int, Features] = {}  # one array may be given twice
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
        if not np.array_equal(rows[:1].astype(np.uint16), rows[:1]):  # most floats are ruled out by their first row
            return None
        if rows.itemsize in (4, 8) and rows.dtype.isnative and rows.flags.c_contiguous and rows.size > 1 << 16:
            counts = as_uint16(rows.reshape(1, -1) if rows.shape[1] < 16 else rows)
            return None if counts is None else counts.reshape(rows.shape)
        counts = rows.astype(np.uint16, order="C")
    return counts if np.can_cast(rows.dtype, np.uint16) or np.array_equal(counts, rows) else None


def _blank_by_content(rows: Array) -> Array:
    """Mark the rows of failed captures when their method is not known. They are zeros, or flat histograms."""
    blank = np.zeros(len(rows), bool)
    if (width := rows.shape[1]) < _FEWEST_VALUES:
        return blank
    # The first three columns rule out nearly every row, and the first 512 rule out most of the others.
    likely = np.flatnonzero(np.count_nonzero(rows[:, :3], axis=1) <= 1)
    highest = (start := rows[likely, :512]).max(axis=1, initial=0)
    two_valued = ((start == 0) | (start == highest[:, np.newaxis])).all(axis=1)
    for row in likely[two_valued & (highest != 1)]:
        if not len(values := rows[row][rows[row] != 0]):
            blank[row] = True
        elif not width % len(values) and values.min() == values.max() and values.sum() >= _FEWEST_PIXELS:
            blank[row] = flat_histograms(rows[row : row + 1], width // len(values))[0]
    return blank


def number_labels(labels: Any, count: int, what: str = "labels") -> tuple[Array, Array]:
    """Give the distinct labels, and each row's place among them. Two ways to type one name are one label."""
    try:
        array = np.asarray(labels)
    except ValueError:
        raise InputError(f"{what} must be one value for each row of features") from None
    if array.shape != (count,):
        raise InputError(f"there are {count:,} rows of features, but {what} shaped {array.shape}")
    if array.dtype.kind in "fO" and any(label is None or label != label for label in array.tolist()):
        raise InputError(f"some {what} are missing: None or NaN")
    if array.dtype.kind == "S":  # as h5py gives them
        array = np.strings.decode(array, "utf-8", "replace")
    names, ids = np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)
    if names.dtype.kind == "U" and (plain := list(map(plain_name, names.tolist()))) != names.tolist():
        names, merged = np.unique(plain, return_inverse=True)
        ids = merged[ids]
    return names, ids.astype(np.int64)
