"""The scores of a list of pairs."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.mated import Pairs, is_dense, listed_pairs
from fastlbp.matching.passes import Measurement, Pass
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Tile


class _Listed(Reducer):
    def __init__(self, rows: Array, columns: Array) -> None:
        self.order = np.argsort(columns, kind="stable")
        self.rows, self.columns, self.scores = rows[self.order], columns[self.order], np.empty(len(rows))

    def settings(self) -> tuple[Any, ...]:
        return self.order, self.rows, self.columns

    def empty(self, job: Job) -> list[Part]:
        return []

    def add(self, job: Job, part: list[Part], tile: Tile) -> list[Part]:
        low, high = np.searchsorted(self.columns, (tile.columns.start, tile.columns.stop))
        inside = low + np.flatnonzero((tile.rows.start <= self.rows[low:high]) & (self.rows[low:high] < tile.rows.stop))
        scores = tile.scores[self.rows[inside] - tile.rows.start, self.columns[inside] - tile.columns.start]
        return [*part, (self.order[inside], scores)]

    def finished(self, job: Job, part: list[Part]) -> Part:
        return tuple(map(np.concatenate, zip(*part, strict=True)))

    def merge(self, job: Job, part: Part) -> None:
        self.scores[part[0]] = part[1]


def measuring_pairs(matcher: Matcher, images: Rows, firsts: Array, seconds: Array) -> Measurement[Pairs]:
    """`listed_pairs`, by a walk if that pays. A sparse list's features take longer to send than to score."""
    (rows, i), (columns, j) = (np.unique(ends, return_inverse=True) for ends in (firsts, seconds))
    if not is_dense(matcher, len(firsts), len(rows), len(columns)):
        return listed_pairs(matcher, images, firsts, seconds)
    listed = _Listed(i, j)
    yield Pass(matcher, images.take(rows), images.take(columns), listed)
    return Pairs(firsts, seconds, listed.scores)
