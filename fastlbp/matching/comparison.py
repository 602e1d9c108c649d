"""How features are compared: the one object that the public keywords build."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, Features
from fastlbp.errors import InputError
from fastlbp.matching.features import as_counts, as_features, blank_by_content
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.matchers.bit_templates import BitMatcher
from fastlbp.matching.matchers.masked import MaskedMatcher
from fastlbp.matching.matchers.packed_bits import PackedBitMatcher
from fastlbp.matching.matchers.vectors import VectorMatcher
from fastlbp.matching.metrics import HAMMING, Metric
from fastlbp.matching.tiling.rows import Rows
from fastlbp.methods.base import Method
from fastlbp.methods.coding import CodingMethod


@dataclass(frozen=True, eq=False)
class Comparison:
    method: Method | None = None
    metric: Metric | None = None  # None where the method or the features decide
    normalize: bool = False
    cohort: Any = None  # other hands' features, to normalise by

    @classmethod
    def of(
        cls,
        method: Method | None = None,
        metric: str | None = None,
        p: float | None = None,
        normalize: str | None = None,
        cohort: Any = None,
    ) -> "Comparison":
        """From the public keywords, which it checks."""
        if method is not None and not isinstance(method, Method):
            raise InputError(f"method must be a method object such as fastlbp.BOCV(), not {method!r}")
        if normalize not in (None, "none", "cohort"):
            raise InputError(f'normalize must be "cohort" or None, not {normalize!r}')
        if cohort is not None and normalize != "cohort":
            raise InputError('cohort= is used only with normalize="cohort"')
        if method is not None and not takes_metric(method):
            if metric not in (None, method.metric) or p is not None:
                raise InputError(f"{method.name} has a distance of its own, and takes no metric")
            return cls(method, None, normalize == "cohort", cohort)
        name = metric or (method and method.metric)
        chosen = Metric.named(name or "chi2", p) if name or p is not None else None
        return cls(method, chosen, normalize == "cohort", cohort)

    def matcher(self, *features: Any) -> tuple[Matcher, list[Features]]:
        """The matcher for several sets of features, and those sets in the form that it takes."""
        sets, method = [as_features(rows) for rows in features], self.method
        if isinstance(method, CodingMethod):
            grids = {method.grid_of(rows.dtype) for rows in sets}
            if len(grids) > 1:
                raise InputError(f"the templates come from images of different sizes: grids of {sorted(grids)}")
            return _bit_matcher(method, grids.pop()), sets
        if any(rows.dtype.names for rows in sets):
            raise InputError("bit templates take no plain metric: pass the method that made them as method=")
        if len({rows.shape[1] for rows in sets}) > 1:
            raise InputError(f"the features differ in length: shapes {' and '.join(str(rows.shape) for rows in sets)}")
        metric = self.metric or self._usual_metric(sets)
        if metric.name == HAMMING:
            if method is not None and method.built_in:
                raise InputError(f"{HAMMING} compares packed bits, and {method.name} gives histograms")
            return PackedBitMatcher({rows.dtype.newbyteorder("=") for rows in sets}, sets[0].shape[1]), sets
        counts = as_counts(sets)
        single = all(rows.dtype.kind == "f" and rows.dtype.itemsize <= 4 for rows in sets)
        dtype = np.dtype(np.uint16 if counts else np.float32 if single else np.float64)
        return VectorMatcher(metric, dtype, sets[0].shape[1], method), counts or sets

    def _usual_metric(self, sets: list[Features]) -> Metric:
        floats = any(rows.dtype.kind == "f" for rows in sets)
        if not floats and not any(rows.dtype.kind == "i" and np.min(rows, initial=0) < 0 for rows in sets):
            return Metric.named("chi2")
        if self.method is not None:
            return Metric.named("euclidean")
        what = "float features" if floats else "features with negative values are not counts, and"
        raise InputError(f'{what} must name their metric, such as metric="cosine"')

    def rows(self, features: Features) -> Rows:
        """All of some features from `matcher`, with the failed captures marked."""
        return Rows.whole(features, self.method.blank if self.method else blank_by_content)

    def scores(self, features: Any, name: str | None = None, failed: Array | None = None) -> "Scores":
        """`failed` marks further captures that match nothing."""
        matcher, sets = self.matcher(features, *([] if self.cohort is None else [self.cohort]))
        rows, *cohort = map(self.rows, sets)
        rows = rows if failed is None else replace(rows, failed=rows.failed | failed)
        name = name or (self.method.name if self.method else None)
        return Scores(self, matcher, rows, cohort[0] if cohort else None, name)


class Scores(NamedTuple):
    """The distances among some images, ready to be computed a tile at a time: from features, stored, or fused."""

    comparison: Comparison
    matcher: Matcher
    rows: Rows
    cohort: Rows | None
    name: str | None


def takes_metric(method: Method | None) -> bool:
    """Bit templates have a distance of their own."""
    return not isinstance(method, CodingMethod)


@lru_cache(maxsize=16)  # a plan takes longer to make than many pairs to score
def _bit_matcher(method: CodingMethod, grid: tuple[int, int]) -> BitMatcher:
    return (MaskedMatcher if method.masks else BitMatcher)(method, grid)
