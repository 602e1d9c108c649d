"""The nearest gallery images, without the matrix of scores."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.errors import InputError, whole_number
from fastlbp.kernels.reducing import keep_nearest
from fastlbp.matching.cohort import standardised, wants_cohort
from fastlbp.matching.comparison import choose_matcher
from fastlbp.matching.labels import number_labels
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Tile
from fastlbp.matching.tiling.walk import walk
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions

_PACKING_BYTES = 1 << 26


class Neighbours(NamedTuple):
    distances: Array  # (probes, k), nearest first
    indices: Array  # rows of the gallery


class _Nearest(Reducer):
    def __init__(self, probes: int, gallery: int, k: int, groups: Array | None) -> None:
        self.gallery, self.k = gallery, k
        # The extra group is that of an empty place.
        self.groups = np.empty(0, np.int64) if groups is None else np.append(groups, -1)
        self.nearest = self._empty(probes)

    def settings(self) -> tuple[Any, ...]:
        return self.k, self.groups

    def _empty(self, probes: int) -> Part:
        return np.full((probes, self.k), np.inf), np.full((probes, self.k), self.gallery)

    def _insert(self, scores: Array, candidates: Array, lists: Part) -> None:
        cost = scores.shape[1] * (1 + self.k / 10)
        keep_nearest.run(len(scores), cost, scores, candidates, self.groups, *lists)

    def collect(self, job: Job, tiles: Iterator[Tile]) -> Part:
        lists = self._empty(job.rows.stop - job.rows.start)
        for tile in tiles:
            self._insert(tile.scores, np.arange(tile.columns.start, tile.columns.stop)[np.newaxis], lists)
        return lists

    def merge(self, job: Job, part: Part) -> None:
        self._insert(part[0], part[1], tuple(array[job.rows] for array in self.nearest))


def _sides(
    features: list[Any], labels: Any, cohort: Any, method: Method | None, metric: str | None, p: float | None
) -> tuple[Any, ...]:
    """The matcher, the cohort's side or None, and a side for each set of features. The first has the labels."""
    matcher, sets = choose_matcher(features + ([] if cohort is None else [cohort]), method, metric, p)
    if len(sets[0]) == 0:
        raise InputError("the gallery is empty")
    sides = [Rows.whole(rows) for rows in sets]
    if labels is not None:
        sides[0] = replace(sides[0], ids=number_labels(labels, len(sets[0]))[1])
    return matcher, None if cohort is None else sides.pop(), *sides


class Gallery:
    """Features packed once, for many calls of `search`, which documents the arguments. It holds its own copy."""

    def __init__(
        self,
        features: Any,
        labels: Any = None,
        *,
        method: Method | None = None,
        metric: str | None = None,
        p: float | None = None,
        normalize: str | None = None,
        cohort: Any = None,
    ) -> None:
        matcher, self._cohort, side = _sides([features], labels, cohort, method, metric, p)
        self._metric = metric, p
        self._like = side.source[:0].copy()
        self._matcher = matcher = matcher.sized(max(len(side), 1 << 10), max(len(side), 1 << 10))
        run = Run()
        run.require(len(side) * matcher.packed_bytes, f"a gallery of {len(side):,} images")
        if wants_cohort(normalize, cohort):
            side = standardised(matcher, side, self._cohort, run)
        if self._cohort is not None:
            self._cohort = replace(self._cohort, source=np.array(self._cohort.source))
        packed, blank = matcher.gallery(side.source[:1]).room_for(len(side)), np.empty(len(side), bool)
        for block in side.blocks(round_up(1 + _PACKING_BYTES // matcher.packed_bytes, matcher.lanes)):
            rows = side.take(block).load()
            if rows.dtype.kind == "f" and not np.isfinite(rows).all():
                raise InputError("the gallery's features hold NaN or infinity")
            blank[block] = matcher.blank(rows)
            for target, part in zip(
                packed.cut(block.start, block.stop).arrays, matcher.gallery(rows).arrays, strict=True
            ):
                target[:] = part
        self._side = replace(side, source=None, packed=packed, blank=blank)

    def __len__(self) -> int:
        return len(self._side)

    def _probes(self, probes: Any) -> Rows:
        _, (rows, _) = choose_matcher([probes, self._like], self._matcher.method, *self._metric)
        if self._like.dtype == np.uint16 and rows.dtype != np.uint16:
            raise InputError("this gallery holds counts, so its probes must be whole numbers from 0 to 65,535")
        return Rows.whole(rows)


def search(
    probes: Any,
    gallery: Any,
    k: int = 5,
    *,
    method: Method | None = None,
    metric: str | None = None,
    p: float | None = None,
    labels: Any = None,
    distinct: bool = False,
    normalize: str | None = None,
    cohort: Any = None,
    **options: Unpack[RunOptions],
) -> Neighbours:
    """The distances and row numbers of each probe's `k` nearest gallery images, nearest first.

    The lower row wins a tie, and a gallery of fewer than `k` gives all it has. `gallery` is features, or a
    `Gallery`, which brings its own distance, labels and normalisation. `distinct` lists only the nearest
    image of each identity in `labels`. `normalize="cohort"` standardises the scores by the gallery, which
    needs its `labels`, or by the features of a separate `cohort`.
    """
    run, k = Run(**options), whole_number("k", k, 1)
    if isinstance(gallery, Gallery):
        matcher, cohort_side, enrolled = gallery._matcher, gallery._cohort, gallery._side
        own = (method, matcher.method), (p, gallery._metric[1])
        if (
            any(given not in (None, kept) for given, kept in own)
            or metric not in (None, matcher.name, gallery._metric[0])
            or labels is not None
            or cohort is not None
            or normalize
        ):
            raise InputError("a Gallery keeps the distance, labels and normalisation that it was made with")
        wanted = gallery._probes(probes)
    else:
        matcher, cohort_side, enrolled, wanted = _sides([gallery, probes], labels, cohort, method, metric, p)
        if wants_cohort(normalize, cohort):
            enrolled = standardised(matcher, enrolled, cohort_side, run)
    if enrolled.standard is not None:
        wanted = standardised(matcher, wanted, enrolled if cohort_side is None else cohort_side, run)
    if distinct and enrolled.ids is None:
        raise InputError("distinct needs the gallery's labels")
    groups = enrolled.ids if distinct else None
    k = min(k, len(enrolled) if groups is None else int(groups.max()) + 1)
    run.require(16 * len(wanted) * k, f"a list of {k:,} neighbours for each of {len(wanted):,} probes")
    nearest = _Nearest(len(wanted), len(enrolled), k, groups)
    walk(matcher, wanted, enrolled, nearest, run)
    return Neighbours(*nearest.nearest)
