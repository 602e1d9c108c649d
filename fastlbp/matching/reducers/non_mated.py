"""Exact counts of impostor scores between thresholds, in memory that does not grow with their number."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.reducing import MOMENT_STEPS, Thresholds, count_non_mated
from fastlbp.matching.mated import Pairs
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.tiles import Job, Tile
from fastlbp.threads import get_num_threads

HARDEST = 20

_EVEN_STEPS = 4096
_CELLS_A_THRESHOLD = 4
_MOST_CELLS = 1 << 22
_WIDEST = 1e150  # keeps the range of the cells, and its inverse, finite
_COUNTERS_BYTES = 1 << 28


def place_thresholds(genuine: Array, sample: Array, by_identity: bool) -> tuple[Thresholds, Array]:
    """Thresholds at every genuine score, where alone the FNMR changes, and evenly over the range of the scores.

    `genuine` is sorted, and `sample` holds some impostor scores. Also returns the few thresholds at which
    errors are to be counted by identity.
    """
    scores = np.concatenate([genuine[np.isfinite(genuine)], sample[np.isfinite(sample)]]).clip(-_WIDEST, _WIDEST)
    low, high = (float(scores.min()), float(scores.max())) if len(scores) else (0.0, 1.0)
    margin = max((high - low) / 4 or abs(low) or 1.0, 1 / _WIDEST)
    start = max(low - margin, 0.0) if low >= 0 else low - margin
    even = np.linspace(start, high + margin, _EVEN_STEPS + 1)
    values = np.unique(np.concatenate([genuine, even, [np.inf]]))
    cells, scale = min(_CELLS_A_THRESHOLD * len(values), _MOST_CELLS), 1 / (even[-1] - start)
    # The kernel's own arithmetic, so that a score and a threshold that are equal share a cell.
    with np.errstate(over="ignore"):
        cell_of = np.clip((values[:-1] - start) * scale * cells, 0, cells - 1).astype(np.int64)
    cell_starts = np.concatenate([[0], np.cumsum(np.bincount(cell_of, minlength=cells))])
    few = np.empty(0)
    if by_identity:
        from_top = np.unique(np.geomspace(1, len(genuine), 128).astype(int))
        few = np.unique(np.concatenate([genuine[-from_top], even[::32]]))
    levels = np.searchsorted(few, values).astype(np.uint16)
    return Thresholds(values, cell_starts.astype(np.uint32), start, scale, levels), few


class _Tally(NamedTuple):
    counts: Array  # (workers, 2 × thresholds)
    by_identity: Array
    moments: list[Array]
    hardest: Pairs


class NonMatedCounts(Reducer):
    """With `best_of_identity`, a probe's scores against one identity's columns count as their lowest."""

    takes_any_tile = True

    def __init__(
        self, thresholds: Thresholds, levels: int, row_ids: Array, column_ids: Array, best_of_identity: bool = False
    ) -> None:
        self.thresholds, self.row_ids, self.column_ids = thresholds, row_ids, column_ids
        self.best_of_identity = best_of_identity
        identities = int(max(row_ids.max(), column_ids.max())) + 1
        self.counts = np.zeros(2 * len(thresholds.values), np.int64)
        self.by_identity = np.zeros((identities, levels), np.int64)
        self.hardest = Pairs.joined([])
        self._moments, self._moments_overflow = [0, 0, 0], False

    def settings(self) -> tuple[Any, ...]:
        return *self.thresholds, self.by_identity.shape, self.best_of_identity

    def empty(self, job: Job) -> _Tally:
        workers = max(1, min(get_num_threads(), _COUNTERS_BYTES // self.counts.nbytes))
        counts = np.zeros((workers, len(self.counts)), np.int64)
        return _Tally(counts, np.zeros_like(self.by_identity), [], Pairs.joined([]))

    def add(self, job: Job, part: _Tally, tile: Tile) -> _Tally:
        scores, row_ids, column_ids = tile.scores, self.row_ids[tile.rows], self.column_ids[tile.columns]
        if self.best_of_identity:
            column_ids, firsts = np.unique(column_ids, return_index=True)
            scores = np.minimum.reduceat(scores, firsts, axis=1)
        lowest_by_row = self._count(part, scores, tile.diagonal_offset, row_ids, column_ids)
        return part._replace(hardest=self._with_hardest(part.hardest, tile, lowest_by_row))

    def _count(self, part: _Tally, scores: Array, diagonal_offset: int, row_ids: Array, column_ids: Array) -> Array:
        by_row = np.empty((len(scores), 4))
        arguments = scores, diagonal_offset, row_ids, column_ids, self.thresholds, part.counts, part.by_identity, by_row
        count_non_mated.run(len(scores), 5 * scores.shape[1], *arguments, most_workers=len(part.counts))
        part.moments.append(by_row[:, 1:].sum(axis=0))
        return by_row[:, 0]

    def finished(self, job: Job, part: _Tally) -> Part:
        return part.counts.sum(axis=0), part.by_identity, np.reshape(part.moments, (-1, 3)), *part.hardest

    def add_pairs(self, pairs: Pairs) -> None:
        """Count a list of non-mated pairs in place of tiles."""
        job = Job(slice(0), slice(0), False)
        pairs, part = pairs.take(np.argsort(self.row_ids[pairs.rows], kind="stable")), self.empty(job)
        row_ids, column_ids = self.row_ids[pairs.rows], self.column_ids[pairs.columns]
        for low, high in pairwise([*np.unique(row_ids, return_index=True)[1], len(row_ids)]):
            self._count(part, pairs.scores[np.newaxis, low:high], 1, row_ids[low : low + 1], column_ids[low:high])
        self.merge(job, self.finished(job, part._replace(hardest=pairs.take(pairs.scores < np.inf).lowest(HARDEST))))

    def _with_hardest(self, hardest: Pairs, tile: Tile, lowest_by_row: Array) -> Pairs:
        bound = hardest.scores[-1] if len(hardest.scores) == HARDEST else np.finfo(float).max
        rows = np.flatnonzero(lowest_by_row <= bound)
        rows = rows[np.argsort(lowest_by_row[rows], kind="stable")[:HARDEST]]
        if len(rows) == HARDEST:
            bound = lowest_by_row[rows[-1]]
        i, j = np.nonzero(tile.scores[rows] <= bound)
        places = np.r_[tile.rows][rows[i]], np.r_[tile.columns][j]
        found = Pairs(*places, tile.scores[rows[i], j])
        wanted = (self.row_ids[found.rows] != self.column_ids[found.columns]) & (rows[i] < j + tile.diagonal_offset)
        found = found.take(wanted)
        if self.best_of_identity:
            found = found.lowest(len(found.scores))
            claims = found.rows * len(self.by_identity) + self.column_ids[found.columns]
            found = found.take(np.unique(claims, return_index=True)[1])
        return Pairs.joined([hardest, found]).lowest(HARDEST)

    def merge(self, job: Job, part: Part) -> None:
        counts, by_identity, moments, *hardest = part
        self.counts += counts
        self.by_identity += by_identity
        self._moments_overflow |= not (abs(moments) < _WIDEST).all()
        if not self._moments_overflow:
            sums = [sum(map(int, column)) for column in moments.T]
            self._moments = [total + more for total, more in zip(self._moments, sums, strict=True)]
        self.hardest = Pairs.joined([self.hardest, Pairs(*hardest)]).lowest(HARDEST)

    def mean_and_deviation(self) -> tuple[float, float]:
        """Of the finite scores; NaN if some lie too far from the rest to be summed."""
        if self._moments_overflow:
            return np.nan, np.nan
        count, total, squares = self._moments
        mean, mean_square = (moment / max(count, 1) / MOMENT_STEPS for moment in (total, squares))
        return self.thresholds.low + mean / self.thresholds.scale, max(
            mean_square - mean**2, 0
        ) ** 0.5 / self.thresholds.scale
