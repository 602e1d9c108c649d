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
    rows: slice  # positions among the probes and the references
    columns: slice
    diagonal_offset: int  # only scores with row < column + diagonal_offset count, where both start from 0 in the tile

    def counted(self) -> Array:
        """The mask of the scores that count."""
        height, width = self.scores.shape
        return ~np.tri(height, width, -self.diagonal_offset, bool)

    @property
    def pairs(self) -> int:
        height, width = self.scores.shape[-2:]
        return int(np.clip(np.arange(width) + self.diagonal_offset, 0, height).sum())


class Scorer:
    """Scores one block of probes."""

    def __init__(self, matcher: Matcher, probes: Rows) -> None:
        self._matcher, self._probes, self._prepared = matcher, probes, matcher.probes(probes.load())

    def tiles(self, job: Job, gallery: Rows, width: int) -> Iterator[Tile]:
        """The tiles of a job, given its columns of the gallery."""
        for strip in gallery.blocks(width):
            columns = slice(job.columns.start + strip.start, job.columns.start + strip.stop)
            diagonal_offset = strip.start if job.on_diagonal else len(self._probes)
            height = min(len(self._probes), strip.stop - strip.start + diagonal_offset - job.on_diagonal)
            if height > 0:
                scores = self.score(gallery.take(strip), height, diagonal_offset)
                yield Tile(scores, slice(job.rows.start, job.rows.start + height), columns, diagonal_offset)

    def score(self, gallery: Rows, height: int, diagonal_offset: int) -> Array:
        """One tile: the first `height` probes against all of `gallery`."""
        matcher, probes = self._matcher, self._probes
        if gallery.packed is None:
            packed = matcher.gallery(gallery.load())
        else:
            packed = gallery.packed.cut(gallery.index[0], gallery.index[-1] + 1)
        scores = matcher.score(self._prepared, packed, (height, len(gallery)), diagonal_offset)
        if matcher.may_overflow and not math.isfinite(scores.max()):
            raise _not_finite(probes, gallery)
        return finished(scores, probes, slice(height), gallery, slice(None))


def finished(scores: Array, probes: Rows, rows: slice | Array, gallery: Rows, columns: slice | Array) -> Array:
    """A matcher's scores of some rows and columns, normalised if those are. A failed capture is infinitely far."""
    if probes.standard is not None and gallery.standard is not None:
        (centre, spread), (gallery_centre, gallery_spread) = probes.standard[rows].T, gallery.standard[columns].T
        scores = (scores - centre[:, None]) / spread[:, None] + (scores - gallery_centre) / gallery_spread
    if np.count_nonzero(probes.failed[rows]) or np.count_nonzero(gallery.failed[columns]):
        scores[probes.failed[rows]] = scores[:, gallery.failed[columns]] = np.inf
    return scores


def _not_finite(*both: Rows) -> InputError:
    for rows in both:
        if rows.source is not None and (bad := ~np.isfinite(rows.load()).all(axis=1)).any():
            return InputError(f"the features hold NaN or infinity, as in row {rows.index[bad][0]}")
    return InputError("a distance is not finite: the features hold NaN, infinity or values too large for their type")
