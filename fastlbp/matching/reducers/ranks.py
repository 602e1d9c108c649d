"""Ranks of the true identity for many splits at once, from one pass over the scores."""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Scratch
from fastlbp.kernels.reducing import count_outranking
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.tiles import Job, Tile


class Roles(NamedTuple):
    """What the images of the probes or the gallery, sorted by identity, are in each split."""

    ids: Array
    enrolled: Array  # (images, splits)
    mates: Array  # (images, splits): the distance to the nearest enrolled mate, or NaN for no probe

    def take(self, rows: slice | Array) -> "Roles":
        return Roles(*(array[rows] for array in self))


class Ranks(Reducer):
    """Counts the wrong identities at least as near as each probe's mate. In a triangle, columns are probes too."""

    def __init__(self, probes: Roles, gallery: Roles) -> None:
        self.probes, self.gallery = probes, gallery
        self.outranking, self.nearest = self._empty(slice(0, len(probes.ids)))

    def settings(self) -> tuple[Any, ...]:
        return *self.probes, *self.gallery

    def _empty(self, rows: slice) -> Part:
        shape = rows.stop - rows.start, self.probes.mates.shape[1]
        return np.zeros(shape, np.int64), np.full(shape, np.inf)

    def empty(self, job: Job) -> Part:
        return *self._empty(job.rows), *(self._empty(job.columns) if job.triangle else ())

    def add(self, job: Job, part: Part, tile: Tile) -> Part:
        height, width = tile.scores.shape
        rows, columns = self.probes.take(tile.rows), self.gallery.take(tile.columns)
        _count(tile.scores, (width, 1), np.arange(height) - tile.diagonal_offset + 1, width, rows, columns, part[:2])
        if job.triangle:
            kept = tuple(array[tile.columns.start - job.columns.start :] for array in part[2:])
            _count(tile.scores, (1, width), 0, np.arange(width) + tile.diagonal_offset, columns, rows, kept)
        return part

    def merge(self, job: Job, part: Part) -> None:
        for rows, outranking, nearest in zip((job.rows, job.columns), part[::2], part[1::2], strict=False):
            self.outranking[rows] += outranking
            self.nearest[rows] = np.minimum(self.nearest[rows], nearest)


def _count(
    scores: Array, strides: tuple[int, int], first: Any, beyond: Any, probes: Roles, others: Roles, kept: Part
) -> None:
    ranges = np.stack(np.broadcast_arrays(first, beyond), axis=1).clip(0, len(others.ids))
    roles = probes.ids, others.ids, others.enrolled.view(np.uint8), probes.mates
    scratch = Scratch(probes.mates.shape[1], np.int64)
    count_outranking.run(len(probes.ids), 3 * len(others.ids), scores, strides, ranges, *roles, *kept, scratch)
