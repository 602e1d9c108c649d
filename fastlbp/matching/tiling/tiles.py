"""Tiles of scores: a block of probes, prepared once, against one strip of the gallery after another."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.tiling.rows import Rows


class Job(NamedTuple):
    """A block of the score matrix. In a triangle, only pairs with row < column count."""

    rows: slice
    columns: slice
    triangle: bool

    @property
    def pairs(self) -> int:
        height, width = self.rows.stop - self.rows.start, self.columns.stop - self.columns.start
        return height * width - (height * (height + 1) // 2 if self.on_diagonal else 0)

    @property
    def on_diagonal(self) -> bool:
        return self.triangle and self.rows.start == self.columns.start


class Tile(NamedTuple):
    scores: Array
    rows: slice  # positions in the two sides
    columns: slice
    diagonal_offset: int  # only scores with row < column + diagonal_offset count, where both start from 0 in the tile

    def counted(self) -> Array:
        """The mask of the scores that count."""
        height, width = self.scores.shape
        return ~np.tri(height, width, -self.diagonal_offset, bool)

    @property
    def pairs(self) -> int:
        height, width = self.scores.shape
        return int(np.clip(np.arange(width) + self.diagonal_offset, 0, height).sum())


class Scorer:
    """Scores one block of probes."""

    def __init__(self, matcher: Matcher, probes: Rows) -> None:
        rows = probes.load()
        self._matcher, self._side = matcher, probes
        self._prepared, self._blank = matcher.probes(rows), probes.blank_rows(matcher, rows)

    def tiles(self, job: Job, gallery: Rows, width: int) -> Iterator[Tile]:
        """The tiles of a job, given its columns of the gallery."""
        for strip in gallery.blocks(width):
            columns = slice(job.columns.start + strip.start, job.columns.start + strip.stop)
            diagonal_offset = strip.start if job.on_diagonal else len(self._side)
            height = min(len(self._side), strip.stop - strip.start + diagonal_offset - job.on_diagonal)
            if height > 0:
                scores = self.score(gallery.take(strip), height, diagonal_offset)
                yield Tile(scores, slice(job.rows.start, job.rows.start + height), columns, diagonal_offset)

    def score(self, gallery: Rows, height: int, diagonal_offset: int) -> Array:
        """One tile: the first `height` probes against all of `gallery`."""
        matcher = self._matcher
        if gallery.packed is None:
            rows = gallery.load()
            packed, blank = matcher.gallery(rows), gallery.blank_rows(matcher, rows)
        else:
            assert gallery.blank is not None
            packed, blank = gallery.packed.cut(gallery.index[0], gallery.index[-1] + 1), gallery.blank
        scores = matcher.score(self._prepared, packed, (height, len(gallery)), diagonal_offset)
        if matcher.may_overflow and not math.isfinite(scores.max()):
            raise _not_finite(self._side, gallery)
        unmatchable = matcher.worst
        if self._side.standard is not None and gallery.standard is not None:
            (centre, spread), (gallery_centre, gallery_spread) = (self._side.standard[:height].T, gallery.standard.T)
            scores = (scores - centre[:, None]) / spread[:, None] + (scores - gallery_centre) / gallery_spread
            unmatchable = np.inf
        if np.count_nonzero(self._blank) or np.count_nonzero(blank):
            scores[self._blank[:height]] = scores[:, blank] = unmatchable
        return scores


def _not_finite(*sides: Rows) -> InputError:
    for side in sides:
        if side.source is not None and (bad := ~np.isfinite(side.load()).all(axis=1)).any():
            return InputError(f"the features hold NaN or infinity, as in row {side.index[bad][0]}")
    return InputError("a distance is not finite: the features hold NaN, infinity or values too large for their type")
