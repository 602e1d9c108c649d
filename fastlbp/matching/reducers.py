"""The reducers, which keep what is wanted of the scores: error counts, each probe's nearest references, or ranks."""

from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.jit import Scratch
from fastlbp.kernels.reductions import MOMENT_STEPS, Thresholds, count_non_mated, count_outranking, keep_nearest
from fastlbp.matching.pairs import Pairs
from fastlbp.matching.tiles import Job, Part, Reducer, Tile
from fastlbp.threads import get_num_threads

HARDEST = 20  # how many of the hardest pairs a result lists

_EVEN_STEPS = 4096
_CELLS_A_THRESHOLD = 4
_MOST_CELLS = 1 << 22
_WIDEST = 1e150  # keeps the range of the cells, and its inverse, finite
_COUNTERS_BYTES = 1 << 27  # the most that the threads' counters may take together


def place_thresholds(genuine: Array, sample: Array, by_identity: bool) -> tuple[Thresholds, Array]:
    """Place a threshold at every genuine score, since the FNMR changes only there, and others evenly over the range.

    `genuine` is sorted, and `sample` holds some impostor scores. The second result is the few thresholds at which
    errors are to be counted by identity.
    """
    scores = np.concatenate([genuine[np.isfinite(genuine)], sample[np.isfinite(sample)]]).clip(-_WIDEST, _WIDEST)
    low, high = (float(scores.min()), float(scores.max())) if len(scores) else (0.0, 1.0)
    margin = max((high - low) / 4 or abs(low) or 1.0, 1 / _WIDEST)
    start = max(low - margin, 0.0) if low >= 0 else low - margin
    even = np.linspace(start, high + margin, _EVEN_STEPS + 1)
    values = np.unique(np.concatenate([genuine, even, [np.inf]]))
    cells, scale = min(_CELLS_A_THRESHOLD * len(values), _MOST_CELLS), 1 / (even[-1] - start)
    # This is the kernel's own arithmetic, so that a score and a threshold that are equal share a cell.
    with np.errstate(over="ignore"):
        cell_of = np.clip((values[:-1] - start) * scale * cells, 0, cells - 1).astype(np.int64)
    cell_starts = np.concatenate([[0], np.cumsum(np.bincount(cell_of, minlength=cells))])
    coarse = np.empty(0)
    if by_identity:
        from_top = np.unique(np.geomspace(1, len(genuine), 128).astype(int))
        coarse = np.unique(np.concatenate([genuine[-from_top], even[::32]]))
    levels = np.searchsorted(coarse, values).astype(np.uint16)
    return Thresholds(values, cell_starts.astype(np.uint32), start, scale, levels), coarse


class _Tally(NamedTuple):
    counts: Array  # (threads, 2 × thresholds)
    by_identity: Array
    moments: list[Array]  # for each tile: the number of scores, their sum, and the sum of their squares
    hardest: Pairs


class NonMatedCounts(Reducer):
    """Counts the impostor scores between thresholds exactly, in memory that does not grow with their number.

    With `best_of_identity`, only the lowest of a probe's scores against one identity counts.
    """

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
        self._moments: list[int] | None = [0, 0, 0]  # integers, so that the order of the parts does not matter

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
        """Count some scores, and give the lowest non-mated score of each row."""
        by_row = np.empty((len(scores), 4))
        arguments = scores, diagonal_offset, row_ids, column_ids, self.thresholds, part.counts, part.by_identity, by_row
        count_non_mated.run(len(scores), 5 * scores.shape[1], *arguments, most_workers=len(part.counts))
        part.moments.append(by_row[:, 1:].sum(axis=0))
        return by_row[:, 0]

    def finished(self, job: Job, part: _Tally) -> Part:
        counts = part.counts[0] if len(part.counts) == 1 else part.counts.sum(axis=0)
        return counts, part.by_identity, np.reshape(part.moments, (-1, 3)), *part.hardest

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
        candidates = Pairs(*places, tile.scores[rows[i], j])
        non_mated = self.row_ids[candidates.rows] != self.column_ids[candidates.columns]
        candidates = candidates.take(non_mated & (rows[i] < j + tile.diagonal_offset))
        if self.best_of_identity:
            candidates = candidates.lowest(len(candidates.scores))
            claims = candidates.rows.astype(np.int64) * len(self.by_identity) + self.column_ids[candidates.columns]
            candidates = candidates.take(np.unique(claims, return_index=True)[1])
        return Pairs.joined([hardest, candidates]).lowest(HARDEST)

    def merge(self, job: Job, part: Part) -> None:
        counts, by_identity, moments, *hardest = part
        self.counts += counts
        self.by_identity += by_identity
        if self._moments and (abs(moments) < _WIDEST).all():
            self._moments = [total + sum(map(int, new)) for total, new in zip(self._moments, moments.T, strict=True)]
        else:
            self._moments = None
        self.hardest = Pairs.joined([self.hardest, Pairs(*hardest)]).lowest(HARDEST)

    def mean_and_deviation(self) -> tuple[float, float]:
        """Give the mean and deviation of the finite scores, or NaN if some are too large to be summed."""
        if self._moments is None:
            return np.nan, np.nan
        count, total, squares = self._moments
        mean, mean_square = (moment / max(count, 1) / MOMENT_STEPS for moment in (total, squares))
        deviation = max(mean_square - mean**2, 0) ** 0.5
        return self.thresholds.low + mean / self.thresholds.scale, deviation / self.thresholds.scale


class ScoreSink(Protocol):
    """What `export_scores` gives, and `verify` takes as `export`. It receives every score of a verification.

    Examples
    --------
    >>> with fastlbp.export_scores("sink.csv", None, [0, 0, 1]) as sink:
    ...     result = fastlbp.verify([[4, 0], [3, 1], [0, 4]], [0, 0, 1], export=sink)
    """

    def begin(self, genuine: int, impostor: int) -> None:
        """Take the numbers of pairs that will come. It is called before any matching."""

    def write(self, probes: Array, templates: Array, distances: Array, genuine: Array) -> None:
        """Take some pairs: the rows of their two images, their distances, and whether each is of one hand."""


class Streamed(Reducer):
    """Hands every score to a sink on its way to the error counts."""

    portable = False

    def __init__(self, counts: NonMatedCounts, sink: ScoreSink, probe_rows: Array, gallery_rows: Array) -> None:
        self.counts, self.sink, self.probe_rows, self.gallery_rows = counts, sink, probe_rows, gallery_rows

    def empty(self, job: Job) -> _Tally:
        return self.counts.empty(job)

    def add(self, job: Job, part: _Tally, tile: Tile) -> _Tally:
        column_ids = self.counts.column_ids[tile.columns]
        if self.counts.best_of_identity:
            edges = [*np.unique(column_ids, return_index=True)[1], len(column_ids)]
            best = [low + tile.scores[:, low:high].argmin(axis=1) for low, high in pairwise(edges)]
            i, j = np.repeat(np.arange(len(tile.scores)), len(best)), np.stack(best, axis=1).ravel()
        else:
            i, j = np.nonzero(tile.counted())
        genuine = self.counts.row_ids[tile.rows][i] == column_ids[j]
        self.sink.write(self.probe_rows[tile.rows][i], self.gallery_rows[tile.columns][j], tile.scores[i, j], genuine)
        return self.counts.add(job, part, tile)

    def merge(self, job: Job, part: Any) -> None:
        self.counts.merge(job, self.counts.finished(job, part))


class Nearest(Reducer):
    """Keeps each probe's `k` nearest references or, with `groups`, the nearest in each of its `k` nearest groups.

    The lower row wins a tie.
    """

    def __init__(self, probes: int, gallery: int, k: int, groups: Array | None) -> None:
        self.gallery, self.k = gallery, k
        # An empty place in a list points one past the gallery, and has a group of its own.
        self.groups = np.empty(0, np.int64) if groups is None else np.append(groups, -1)
        self.nearest = self.empty(Job(slice(0, probes), slice(0, gallery), False))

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
    """Keeps each probe's nearest reference of another identity. In a triangle, the columns are probes too."""

    def __init__(self, probe_ids: Array, gallery_ids: Array) -> None:
        self.probe_ids, self.gallery_ids = probe_ids, gallery_ids
        self.distances, self.rows = np.full(len(probe_ids), np.inf), np.zeros(len(probe_ids), np.int64)

    def empty(self, job: Job) -> list[Pairs]:
        return []

    def add(self, job: Job, part: list[Pairs], tile: Tile) -> list[Pairs]:
        non_mated = tile.counted() & np.not_equal.outer(self.probe_ids[tile.rows], self.gallery_ids[tile.columns])
        scores = np.where(non_mated, tile.scores, np.inf)
        part.append(Pairs(np.r_[tile.rows], tile.columns.start + scores.argmin(axis=1), scores.min(axis=1)))
        if job.triangle:
            part.append(Pairs(np.r_[tile.columns], tile.rows.start + scores.argmin(axis=0), scores.min(axis=0)))
        return part

    def finished(self, job: Job, part: list[Pairs]) -> Part:
        return tuple(Pairs.joined(part))

    def merge(self, job: Job, part: Part) -> None:
        rows, others, distances = part
        before = self.distances.copy()
        np.minimum.at(self.distances, rows, distances)
        self.rows[self.distances < before] = len(self.gallery_ids)
        nearest = distances == self.distances[rows]
        np.minimum.at(self.rows, rows[nearest], others[nearest])  # the lower row wins a tie, in any order


class Roles(NamedTuple):
    """The role that each probe or reference has in each split. The images are sorted by identity."""

    ids: Array
    enrolled: Array  # (images, splits)
    mates: Array  # (images, splits): the distance to the nearest enrolled mate, or NaN if the image is no probe

    def take(self, rows: slice | Array) -> "Roles":
        return Roles(*(array[rows] for array in self))


class Ranks(Reducer):
    """Counts the wrong identities that are at least as near as each probe's mate, for many splits in one pass.

    In a triangle, the columns are probes too.
    """

    def __init__(self, probes: Roles, gallery: Roles) -> None:
        self.probes, self.gallery = probes, gallery
        self.outranking, self.nearest = self._empty(slice(0, len(probes.ids)))

    def _empty(self, rows: slice) -> Part:
        shape = rows.stop - rows.start, self.probes.mates.shape[1]
        return np.zeros(shape, np.int64), np.full(shape, np.inf)

    def empty(self, job: Job) -> Part:
        return *self._empty(job.rows), *(self._empty(job.columns) if job.triangle else ())

    def add(self, job: Job, part: Part, tile: Tile) -> Part:
        height, width = tile.scores.shape
        rows, columns = self.probes.take(tile.rows), self.gallery.take(tile.columns)
        first_counted = np.arange(height) - tile.diagonal_offset + 1
        _count_outranking(tile.scores, (width, 1), (first_counted, width), rows, columns, part[:2])
        if job.triangle:
            totals = tuple(array[tile.columns.start - job.columns.start :] for array in part[2:])
            beyond_counted = np.arange(width) + tile.diagonal_offset
            _count_outranking(tile.scores, (1, width), (0, beyond_counted), columns, rows, totals)
        return part

    def merge(self, job: Job, part: Part) -> None:
        for rows, outranking, nearest in zip((job.rows, job.columns), part[::2], part[1::2], strict=False):
            self.outranking[rows] += outranking
            self.nearest[rows] = np.minimum(self.nearest[rows], nearest)


class SharedRanks(Ranks):
    """Ranks that are counted in the walk of a verification. Any probe may come in any job, so a part has them all."""

    takes_any_tile = True

    def empty(self, job: Job) -> Part:
        return self._empty(slice(0, len(self.probes.ids)))

    def add(self, job: Job, part: Part, tile: Tile) -> Part:
        kept = super().add(job._replace(triangle=False), tuple(array[tile.rows] for array in part), tile)
        part[0][tile.rows], part[1][tile.rows] = kept
        return part

    def merge(self, job: Job, part: Part) -> None:
        super().merge(job._replace(rows=slice(None)), part)


def _count_outranking(
    scores: Array, strides: tuple[int, int], counted: tuple[Any, Any], probes: Roles, others: Roles, totals: Part
) -> None:
    """Add a tile to the probes' `totals`. `counted` has the start and the stop of the others that each probe meets."""
    ranges = np.stack(np.broadcast_arrays(*counted), axis=1).clip(0, len(others.ids))
    roles = probes.ids, others.ids, others.enrolled.view(np.uint8), probes.mates
    scratch = Scratch(probes.mates.shape[1], np.int64)
    count_outranking.run(len(probes.ids), 3 * len(others.ids), scores, strides, ranges, *roles, *totals, scratch)
