"""The pieces of a score matrix: its rows and columns, its jobs and tiles, and what scores or reduces a tile.

A job is a block of the matrix. Its probes are prepared once, and are then scored against one strip of the gallery after
another. Each strip gives a tile.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, Features
from fastlbp.errors import InputError
from fastlbp.matching.matchers import Matcher, Packed

_BLOCK_BYTES = 1 << 24

Part = tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class Rows:
    """The probes or the references of a score matrix: chosen rows of features, which are loaded when they are needed.

    Each array has one entry for each chosen row.
    """

    source: Features | None  # None where the rows are `packed` already
    index: Array  # the rows of the source
    failed: Array  # the captures that match nothing
    ids: Array | None = None  # identities, as numbers from 0
    grouped: bool = False  # whether the rows are sorted by identity, and each identity must stay in one block
    standard: Array | None = None  # (rows, 2): the centre and spread that normalise each row's scores
    packed: Packed | None = None

    @classmethod
    def whole(cls, source: Features, is_blank: Callable[[Array], Array] | None = None) -> "Rows":
        """Choose every row. Those for which `is_blank` is true are marked as failed."""
        failed = np.zeros(count := len(source), bool)
        if is_blank:
            step = 1 + _BLOCK_BYTES * count // max(source.nbytes, 1)
            for first in range(0, count, step):
                failed[first : first + step] = is_blank(source[first : first + step])
        return cls(source, np.arange(count), failed)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: slice | Array) -> "Rows":
        ids, standard = (None if array is None else array[rows] for array in (self.ids, self.standard))
        return Rows(self.source, self.index[rows], self.failed[rows], ids, self.grouped, standard, self.packed)

    def by_identity(self) -> "Rows":
        assert self.ids is not None
        return replace(self.take(np.argsort(self.ids, kind="stable")), grouped=True)

    def load(self) -> Array:
        assert self.source is not None
        index = self.index
        in_sequence = len(index) == 1 or (len(index) > 1 and (index[1:] - index[:-1] == 1).all())
        return self.source[slice(index[0], index[-1] + 1) if in_sequence else index]

    @property
    def row_bytes(self) -> int:
        return 0 if self.source is None else self.source.dtype.itemsize * math.prod(self.source.shape[1:])

    def blocks(self, size: int) -> list[slice]:
        """Cut the rows into ranges of `size`. If they are grouped, a range holds as many whole identities as fit."""
        stop, edges = len(self), [0]
        while (end := edges[-1] + size) < stop:
            if self.grouped and self.ids is not None:
                first, beyond = np.searchsorted(self.ids, [self.ids[end], self.ids[end] + 1])
                end = int(first if first > edges[-1] else beyond)
                if end >= stop:
                    break
            edges.append(end)
        return [slice(low, high) for low, high in zip(edges, [*edges[1:], stop], strict=True) if low < high]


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
    """The scores of a block of probes against a strip of the references."""

    scores: Array
    rows: slice  # positions among the probes and the references
    columns: slice
    diagonal_offset: int  # only scores with row < column + diagonal_offset count, where both start from 0 in the tile

    def counted(self) -> Array:
        height, width = self.scores.shape
        return ~np.tri(height, width, -self.diagonal_offset, bool)

    @property
    def pairs(self) -> int:
        height, width = self.scores.shape[-2:]
        return int(np.clip(np.arange(width) + self.diagonal_offset, 0, height).sum())


class Scorer:
    """Prepares a block of probes once, and scores it against any references."""

    def __init__(self, matcher: Matcher, probes: Rows) -> None:
        self._matcher, self._probes, self._prepared = matcher, probes, matcher.probes(probes.load())

    def tiles(self, job: Job, gallery: Rows, width: int) -> Iterator[Tile]:
        """Score a job one strip of `width` references at a time. `gallery` holds only the job's columns."""
        for strip in gallery.blocks(width):
            columns = slice(job.columns.start + strip.start, job.columns.start + strip.stop)
            diagonal_offset = strip.start if job.on_diagonal else len(self._probes)
            height = min(len(self._probes), strip.stop - strip.start + diagonal_offset - job.on_diagonal)
            if height > 0:
                scores = self.score(gallery.take(strip), height, diagonal_offset)
                yield Tile(scores, slice(job.rows.start, job.rows.start + height), columns, diagonal_offset)

    def score(self, gallery: Rows, height: int, diagonal_offset: int) -> Array:
        """Score the first `height` probes against all of `gallery`."""
        if gallery.packed is None:
            packed = self._matcher.gallery(gallery.load())
        else:
            packed = gallery.packed.cut(gallery.index[0], gallery.index[-1] + 1)
        scores = self._matcher.score(self._prepared, packed, (height, len(gallery)), diagonal_offset)
        if self._matcher.may_overflow and not math.isfinite(scores.max()):
            raise _not_finite(self._probes, gallery)
        return final_scores(scores, self._probes, slice(height), gallery, slice(None))


def final_scores(scores: Array, probes: Rows, rows: slice | Array, gallery: Rows, columns: slice | Array) -> Array:
    """Normalise a matcher's scores if their rows have statistics, and make each failed capture infinitely far."""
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


class Reducer(ABC):
    """Keeps what is wanted of the tiles, whichever machine computes them.

    Each job has a part, which starts `empty` and to which its tiles are added. The parts are then merged. All the
    attributes go into the name of a checkpoint, so they must be the same whenever the same walk begins.
    """

    # Whether `add` leaves the reducer as it is, so that its part can come from a worker or a checkpoint.
    portable = True
    # Whether a job must span the whole gallery.
    whole_rows = False
    # Whether a tile's `rows` and `columns` may be arrays of positions, as in a tile that is cut from a shared walk.
    takes_any_tile = False

    def empty(self, job: Job) -> Any:
        return ()

    @abstractmethod
    def add(self, job: Job, part: Any, tile: Tile) -> Any:
        """Add a tile to the part, and return the part."""

    def finished(self, job: Job, part: Any) -> Part:
        """Turn the part into arrays that can be saved, or sent from a worker."""
        return part

    def collect(self, job: Job, tiles: Iterable[Tile]) -> Part:
        part = self.empty(job)
        for tile in tiles:
            part = self.add(job, part, tile)
        return self.finished(job, part)

    def merge(self, job: Job, part: Part) -> None:  # noqa: B027
        """Add a part to the result. The order of the parts must not matter."""
