"""The scores of chosen pairs: the mated ones, a sample of the others, or those of a list."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.matching.matchers import Matcher
from fastlbp.matching.passes import Measurement, Pass
from fastlbp.matching.tiles import Job, Part, Reducer, Rows, Scorer, Tile
from fastlbp.resources import Run
from fastlbp.threads import get_num_threads, thread_map

_CALL_NS = 4e5  # identities are scored together until their pairs take this long, which repays the cost of a call
_MOST_ROWS = 512
_SAMPLE = 16  # rows, and as many columns
_POSITION = np.int32  # the mated pairs can be many, and are all held in memory
_SPARSEST_BLOCK = 16  # a block is scored whole if at least one in this many of its pairs is wanted


class Pairs(NamedTuple):
    rows: Array  # positions among the probes and the references
    columns: Array
    scores: Array

    @classmethod
    def joined(cls, parts: "list[Pairs]") -> "Pairs":
        none = cls(np.empty(0, _POSITION), np.empty(0, _POSITION), np.empty(0))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def take(self, index: Array) -> "Pairs":
        return Pairs(*(array[index] for array in self))

    def lowest(self, count: int) -> "Pairs":
        return self.take(np.lexsort((self.columns, self.rows, self.scores))[:count])


def _tiles(matcher: Matcher, probes: Rows, gallery: Rows, width: int, triangle: bool = False) -> Iterator[Tile]:
    """Score a small block at once, without the planning of a walk."""
    job = Job(slice(0, len(probes)), slice(0, len(gallery)), triangle)
    return Scorer(matcher.sized(len(probes), len(gallery)), probes).tiles(job, replace(gallery, grouped=False), width)


def mated_pairs(matcher: Matcher, probes: Rows, gallery: Rows | None) -> Pairs:
    """Score every mated pair. With no gallery, these are the pairs among the probes with row < column."""
    triangle, gallery = gallery is None, probes if gallery is None else gallery
    assert probes.ids is not None and gallery.ids is not None
    probe_ids, gallery_ids = probes.ids, gallery.ids
    probe_order, gallery_order = (np.argsort(ids, kind="stable") for ids in (probe_ids, gallery_ids))
    sorted_probe_ids = probe_ids[probe_order]

    def score(block: slice) -> list[Pairs]:
        columns = gallery_order[block]
        low, high = np.searchsorted(sorted_probe_ids, gallery_ids[columns[[0, -1]]] + (0, 1))
        parts = []
        for first in range(low, high, _MOST_ROWS):
            rows = probe_order[first : min(first + _MOST_ROWS, high)]
            others = columns[first - low :] if triangle else columns
            for tile in _tiles(matcher, probes.take(rows), gallery.take(others), _MOST_ROWS, triangle):
                mates = np.equal.outer(probe_ids[rows[tile.rows]], gallery_ids[others[tile.columns]])
                i, j = np.nonzero(mates & tile.counted())
                positions = rows.astype(_POSITION)[i], others[tile.columns].astype(_POSITION)[j]
                parts.append(Pairs(*positions, tile.scores[i, j]))
        return parts

    small = matcher.sized(2, 2)
    blocks = gallery.by_identity().blocks(max(small.lanes, int((_CALL_NS / small.pair_ns) ** 0.5)))
    return Pairs.joined([pairs for parts in thread_map(score, blocks) for pairs in parts])


def sample_scores(matcher: Matcher, probes: Rows, gallery: Rows) -> Pairs:
    """Score a few pairs that are spread over the whole matrix."""
    rows, columns = (np.arange(1 % size, size, -(-size // _SAMPLE)) for size in map(len, (probes, gallery)))
    rows -= rows[0]  # other positions than the columns, since both may be the same images
    (tile,) = _tiles(matcher, probes.take(rows), gallery.take(columns), len(columns))
    return Pairs(np.repeat(rows, len(columns)), np.tile(columns, len(rows)), tile.scores.ravel())


def _is_dense(matcher: Matcher, pairs: int, rows: int, columns: int) -> bool:
    """Say whether so many of a block's pairs are wanted that it is quicker to score all of them."""
    return matcher.complete and rows * columns <= _SPARSEST_BLOCK * pairs


def listed_pairs(matcher: Matcher, images: Rows, firsts: Array, seconds: Array, run: Run) -> Pairs:
    """Score the pairs (firsts[k], seconds[k]) in this process, and give them in that order."""
    # Each thread holds a block of rows and one of columns, as they are stored and as the matcher prepares them.
    row_bytes = 2 * (images.row_bytes + matcher.packed_bytes) * get_num_threads()
    block = max(1, run.allowance(_MOST_ROWS * row_bytes) // row_bytes)
    order, scores = np.argsort(firsts, kind="stable"), np.empty(len(firsts))
    starts = np.append(np.unique(firsts[order], return_index=True)[1], len(firsts))

    def score(edges: Array) -> None:
        """Score the pairs of several first images as one block or, if that is sparse, one image at a time."""
        wanted = order[edges[0] : edges[-1]]
        (rows, i), (columns, j) = (np.unique(ends[wanted], return_inverse=True) for ends in (firsts, seconds))
        if len(rows) > 1 and not _is_dense(matcher, len(wanted), len(rows), len(columns)):
            for edge in pairwise(edges):
                score(np.array(edge))
            return
        for tile in _tiles(matcher, images.take(rows), images.take(columns), block):
            inside = (tile.columns.start <= j) & (j < tile.columns.stop)
            scores[wanted[inside]] = tile.scores[i[inside], j[inside] - tile.columns.start]

    thread_map(score, [starts[k : k + block + 1] for k in range(0, len(starts) - 1, block)])
    return Pairs(firsts, seconds, scores)


class _Listed(Reducer):
    """Keeps the scores of listed pairs."""

    def __init__(self, rows: Array, columns: Array) -> None:
        self.order = np.argsort(columns, kind="stable")
        self.rows, self.columns, self.scores = rows[self.order], columns[self.order], np.zeros(len(rows))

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


def measuring_pairs(matcher: Matcher, images: Rows, firsts: Array, seconds: Array, run: Run) -> Measurement[Pairs]:
    """Score a list of pairs. A dense list is walked, so that it can use a cluster and a checkpoint."""
    (rows, i), (columns, j) = (np.unique(ends, return_inverse=True) for ends in (firsts, seconds))
    if not _is_dense(matcher, len(firsts), len(rows), len(columns)):
        return listed_pairs(matcher, images, firsts, seconds, run)
    listed = _Listed(i, j)
    yield Pass(matcher, images.take(rows), images.take(columns), listed)
    return Pairs(firsts, seconds, listed.scores)
