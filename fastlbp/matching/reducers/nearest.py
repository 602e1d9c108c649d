"""Each probe's nearest references."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.reducing import keep_nearest
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.tiles import Job, Tile


class Nearest(Reducer):
    """The `k` nearest, or with `groups`, the nearest of each of `k` groups. The lower row wins a tie."""

    def __init__(self, probes: int, gallery: int, k: int, groups: Array | None) -> None:
        self.gallery, self.k = gallery, k
        # The extra group is that of an empty place.
        self.groups = np.empty(0, np.int64) if groups is None else np.append(groups, -1)
        self.nearest = self.empty(Job(slice(0, probes), slice(0, gallery), False))

    def settings(self) -> tuple[Any, ...]:
        return self.k, self.groups

    def empty(self, job: Job) -> Part:
        shape = job.rows.stop - job.rows.start, self.k
        return np.full(shape, np.inf), np.full(shape, self.gallery)

    def _insert(self, scores: Array, candidates: Array, lists: Part) -> None:
        cost = scores.shape[1] * (1 + self.k / 10)
        keep_nearest.run(len(scores), cost, scores, candidates, self.groups, *lists)

    def add(self, job: Job, part: Part, tile: Tile) -> Part:
        self._insert(tile.scores, np.arange(tile.columns.start, tile.columns.stop)[np.newaxis], part)
        return part

    def merge(self, job: Job, part: Part) -> None:
        self._insert(part[0], part[1], tuple(array[job.rows] for array in self.nearest))


class NearestNonMated(Reducer):
    """Each probe's nearest reference of another identity. In a triangle, columns are probes too."""

    def __init__(self, probe_ids: Array, gallery_ids: Array) -> None:
        self.probe_ids, self.gallery_ids = probe_ids, gallery_ids
        self.distances, self.rows = np.full(len(probe_ids), np.inf), np.zeros(len(probe_ids), np.int64)

    def empty(self, job: Job) -> list[Part]:
        return [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]

    def add(self, job: Job, part: list[Part], tile: Tile) -> list[Part]:
        non_mated = tile.counted() & np.not_equal.outer(self.probe_ids[tile.rows], self.gallery_ids[tile.columns])
        scores = np.where(non_mated, tile.scores, np.inf)
        ways = (tile.rows, tile.columns, scores), (tile.columns, tile.rows, scores.T)
        for own, other, lines in ways[: 1 + job.triangle]:
            part.append((np.arange(own.start, own.stop), other.start + lines.argmin(axis=1), lines.min(axis=1)))
        return part

    def finished(self, job: Job, part: list[Part]) -> Part:
        return tuple(map(np.concatenate, zip(*part, strict=True)))

    def merge(self, job: Job, part: Part) -> None:
        rows, others, distances = part
        before = self.distances.copy()
        np.minimum.at(self.distances, rows, distances)
        self.rows[self.distances < before] = len(self.gallery_ids)
        nearest = distances == self.distances[rows]
        np.minimum.at(self.rows, rows[nearest], others[nearest])  # the lower row wins a tie, in any order
