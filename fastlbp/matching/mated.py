"""Scores that need no walk: those of the mated pairs, of a sample of the rest, or of a list of pairs."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Scorer
from fastlbp.threads import thread_map

_CALL_NS = 4e5  # identities are scored together until their pairs outweigh a call's overhead
_MOST_ROWS = 512
_SAMPLE = 16
_SPARSEST_BLOCK = 16  # a block is scored whole if it wants one pair in so many


class Pairs(NamedTuple):
    rows: Array  # positions among the probes and the references
    columns: Array
    scores: Array

    @classmethod
    def joined(cls, parts: "list[Pairs]") -> "Pairs":
        none = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def take(self, index: Array) -> "Pairs":
        return Pairs(*(array[index] for array in self))

    def lowest(self, count: int) -> "Pairs":
        return self.take(np.lexsort((self.columns, self.rows, self.scores))[:count])


def mated_pairs(matcher: Matcher, probes: Rows, gallery: Rows | None) -> Pairs:
    """Every pair of one identity; with no gallery, among the probes, with row < column."""
    triangle, gallery = gallery is None, probes if gallery is None else gallery
    assert probes.ids is not None and gallery.ids is not None
    probe_ids, gallery_ids = probes.ids, gallery.ids
    probe_order, gallery_order = (np.argsort(ids, kind="stable") for ids in (probe_ids, gallery_ids))
    sorted_gallery, sorted_probe_ids = gallery.by_identity(), probe_ids[probe_order]
    alone = matcher.sized(2, 2)

    def score(block: slice) -> list[Pairs]:
        columns = gallery_order[block]
        low, high = np.searchsorted(sorted_probe_ids, gallery_ids[columns[[0, -1]]] + (0, 1))
        found = []
        for first in range(low, high, _MOST_ROWS):
            rows = probe_order[first : min(first + _MOST_ROWS, high)]
            others = columns[first - low :] if triangle else columns
            job = Job(slice(0, len(rows)), slice(0, len(others)), triangle)
            scorer = Scorer(matcher.sized(len(rows), len(others)), probes.take(rows))
            for tile in scorer.tiles(job, replace(gallery.take(others), grouped=False), _MOST_ROWS):
                mates = np.equal.outer(probe_ids[rows[tile.rows]], gallery_ids[others[tile.columns]])
                i, j = np.nonzero(mates & tile.counted())
                found.append(Pairs(rows[i], others[tile.columns][j], tile.scores[i, j]))
        return found

    size = max(alone.lanes, int((_CALL_NS / alone.pair_ns) ** 0.5), 1)
    return Pairs.joined([pairs for found in thread_map(score, sorted_gallery.blocks(size)) for pairs in found])


def sample_scores(matcher: Matcher, probes: Rows, gallery: Rows) -> Pairs:
    """A few scores from across the matrix."""
    rows, columns = (np.arange(1 % size, size, -(-size // _SAMPLE)) for size in map(len, (probes, gallery)))
    rows -= rows[0]  # apart from the columns, since both may be the same images
    job = Job(slice(0, len(rows)), slice(0, len(columns)), False)
    scorer = Scorer(matcher.sized(len(rows), len(columns)), probes.take(rows))
    (tile,) = scorer.tiles(job, gallery.take(columns), len(columns))
    return Pairs(np.repeat(rows, len(columns)), np.tile(columns, len(rows)), tile.scores.ravel())


def is_dense(matcher: Matcher, pairs: int, rows: int, columns: int) -> bool:
    """Whether to score all of a block for some of its pairs."""
    return matcher.complete and rows * columns <= _SPARSEST_BLOCK * pairs


def listed_pairs(matcher: Matcher, images: Rows, firsts: Array, seconds: Array) -> Pairs:
    """The scores of the pairs (firsts[k], seconds[k]), in that order."""
    order, scores = np.argsort(firsts, kind="stable"), np.empty(len(firsts))
    starts = np.append(np.unique(firsts[order], return_index=True)[1], len(firsts))

    def score(edges: Array) -> None:
        wanted = order[edges[0] : edges[-1]]
        (rows, i), (columns, j) = (np.unique(ends[wanted], return_inverse=True) for ends in (firsts, seconds))
        if len(rows) > 1 and not is_dense(matcher, len(wanted), len(rows), len(columns)):
            for edge in pairwise(edges):
                score(np.array(edge))
            return
        scorer = Scorer(matcher.sized(len(rows), len(columns)), images.take(rows))
        job = Job(slice(0, len(rows)), slice(0, len(columns)), False)
        for tile in scorer.tiles(job, images.take(columns), _MOST_ROWS):
            inside = (tile.columns.start <= j) & (j < tile.columns.stop)
            scores[wanted[inside]] = tile.scores[i[inside], j[inside] - tile.columns.start]

    thread_map(score, [starts[k : k + _MOST_ROWS + 1] for k in range(0, len(starts) - 1, _MOST_ROWS)])
    return Pairs(firsts, seconds, scores)
