"""Scores every pair once, for several protocols to share."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.matching.comparison import choose_matcher
from fastlbp.matching.matchers.base import Matcher, Packed
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Tile
from fastlbp.matching.tiling.walk import walk
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions


class _Square(Reducer):
    portable = False

    def __init__(self, count: int) -> None:
        self.scores = np.zeros((count, count))

    def collect(self, job: Job, tiles: Iterator[Tile]) -> Part:
        for tile in tiles:
            counted = tile.diagonal_offset >= len(tile.scores) or tile.counted()
            np.copyto(self.scores[tile.rows, tile.columns], tile.scores, where=counted)
            np.copyto(self.scores[tile.columns, tile.rows], tile.scores.T, where=np.transpose(counted))
        return ()


class Replay(Matcher):
    """Looks scores up; its rows are image numbers. An `Experiment` takes it in place of features."""

    pair_ns = 5.0
    packed_bytes = 8

    def __init__(self, original: Matcher, scores: Array) -> None:
        self.name, self.method, self._scores = original.name, original.method, scores
        self.rows = np.arange(len(scores))[:, np.newaxis]

    def probes(self, rows: Array) -> Array:
        return rows * len(self._scores)

    def gallery(self, rows: Array) -> Packed:
        return Packed(1, (rows[:, 0],))

    def score(self, probes: Array, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        return self._scores.take(probes[: shape[0]] + gallery.by_panel[0])

    def blank(self, rows: Array) -> Array:
        return np.zeros(len(rows), bool)  # the scores allow for blank images already


def scored_once(features: Any, method: Method, options: RunOptions) -> tuple[Any, RunOptions]:
    """What to give `verify` and `identify`, and their options: a `Replay` if it fits, or else the features."""
    run, size = Run(**options), 8 * len(features) ** 2
    room = size + size // 2
    if run.client or run.allowance(room) < room:
        return features, options
    left: RunOptions = {"memory": None if run.memory is None else int(run.memory) - size}
    matcher, (rows,) = choose_matcher([features], method, None, None)
    square = _Square(len(rows))
    walk(matcher, Rows.whole(rows), None, square, Run(left["memory"], progress=run.progress))
    return Replay(matcher, square.scores), left
