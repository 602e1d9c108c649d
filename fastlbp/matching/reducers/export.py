"""Hands every score to a sink on its way to the error counts."""

from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from fastlbp.arrays import Array
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.reducers.non_mated import NonMatedCounts
from fastlbp.matching.tiling.tiles import Job, Tile


class ScoreSink(Protocol):
    def begin(self, genuine: int, impostor: int) -> None:
        """Called before any matching, with the numbers of pairs to come."""

    def write(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        """Some pairs: the rows of their two images, their distance, and whether they are of one hand."""


class Streamed(Reducer):
    portable = False

    def __init__(self, counts: NonMatedCounts, sink: ScoreSink, probe_rows: Array, gallery_rows: Array) -> None:
        self.counts, self.sink, self.probe_rows, self.gallery_rows = counts, sink, probe_rows, gallery_rows

    def empty(self, job: Job) -> Any:
        return self.counts.empty(job)

    def add(self, job: Job, part: Any, tile: Tile) -> Any:
        self._write(tile)
        return self.counts.add(job, part, tile)

    def finished(self, job: Job, part: Any) -> Part:
        return self.counts.finished(job, part)

    def merge(self, job: Job, part: Part) -> None:
        self.counts.merge(job, part)

    def _write(self, tile: Tile) -> None:
        column_ids = self.counts.column_ids[tile.columns]
        if self.counts.best_of_identity:
            edges = [*np.unique(column_ids, return_index=True)[1], len(column_ids)]
            best = [low + tile.scores[:, low:high].argmin(axis=1) for low, high in pairwise(edges)]
            i, j = np.repeat(np.arange(len(tile.scores)), len(best)), np.stack(best, axis=1).ravel()
        else:
            i, j = np.nonzero(tile.counted())
        genuine = self.counts.row_ids[tile.rows][i] == column_ids[j]
        self.sink.write(self.probe_rows[tile.rows][i], self.gallery_rows[tile.columns][j], tile.scores[i, j], genuine)
