"""Kernels that reduce a tile of scores to what a measurement needs: error counts, nearest images, or ranks.

In a tile on the diagonal of a triangle, only pairs with row < column + diagonal_offset count.
"""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.copies import copy
from fastlbp.kernels.jit import Kernel
from fastlbp.kernels.simd import fetch_add, peek, peek_row, poke

# Sums of multiples of 1 / MOMENT_STEPS are exact in float64, so their order cannot matter.
MOMENT_STEPS = 2.0**24
_LOWEST, _FINITE, _TOTAL, _SQUARES = range(4)  # the columns of `by_row`


class Thresholds(NamedTuple):
    """Sorted thresholds, of which the last is infinite, and an even grid of cells for finding a score's place."""

    values: Array  # (thresholds,) float64
    cell_starts: Array  # (cells + 1,) the first threshold in or after each cell
    low: float  # where the grid starts
    scale: float  # 1 / the range of the grid
    levels: Array  # (thresholds,) for each, the next of the few thresholds at which errors are counted by identity


@Kernel
def count_non_mated(
    start: int,
    stop: int,
    worker: int,
    scores: Array,
    diagonal_offset: int,
    row_ids: Array,
    column_ids: Array,
    thresholds: Thresholds,
    counts: Array,
    by_identity: Array,
    by_row: Array,
) -> None:
    """Count a tile's non-mated scores between thresholds. A task is a row.

    With t = `thresholds.values`, a score s belongs to the k for which t[k − 1] < s ≤ t[k]. Its place on the grid is
    x = (s − low) · scale.

    scores           (n, m) float64, with no NaN
    diagonal_offset  only pairs with row < column + diagonal_offset count
    row_ids          (n,) integers: the identities. A pair is non-mated where they differ
    column_ids       (m,) integers
    thresholds       see `Thresholds`
    counts           (workers, 2 · len(t)) int64, added to: column 2k counts s < t[k], and column 2k + 1 counts s = t[k]
    by_identity      (identities, levels) int64, added to: each score counts for both identities, at k's level
    by_row           (n, 4) float64, set: the lowest score, and over the finite ones their number,
                     Σ rint(x · MOMENT_STEPS) and Σ rint(x² · MOMENT_STEPS)
    """
    width, cells, levels = scores.shape[1], len(thresholds.cell_starts) - 1, by_identity.shape[1]
    counts_at = worker * counts.shape[1]
    for row in range(start, stop):
        own = peek(row_ids, row)
        lowest, finite, total, squares = np.inf, 0, 0.0, 0.0
        for column in range(max(0, row - diagonal_offset + 1), width):
            other, score = peek(column_ids, column), peek(scores, row * width + column)
            if other == own:
                continue
            place = (score - thresholds.low) * thresholds.scale
            cell = np.int64(min(max(place * cells, 0.0), cells - 1.0))
            k, beyond = (np.int64(peek(thresholds.cell_starts, cell)), np.int64(peek(thresholds.cell_starts, cell + 1)))
            while beyond - k > 1:  # few cells hold several thresholds
                middle = (k + beyond) >> 1
                if peek(thresholds.values, middle) < score:
                    k = middle
                else:
                    beyond = middle
            k += peek(thresholds.values, k) < score
            slot = counts_at + 2 * k + (peek(thresholds.values, k) == score)
            poke(counts, slot, peek(counts, slot) + 1)
            if levels and peek(thresholds.levels, k) < levels:
                fetch_add(by_identity, own * levels + peek(thresholds.levels, k), 1)
                fetch_add(by_identity, other * levels + peek(thresholds.levels, k), 1)
            lowest = min(lowest, score)
            if score < np.inf:
                finite += 1
                total += np.rint(place * MOMENT_STEPS)
                squares += np.rint(place * place * MOMENT_STEPS)
        summary = 4 * row
        poke(by_row, summary + _LOWEST, lowest)
        poke(by_row, summary + _FINITE, finite)
        poke(by_row, summary + _TOTAL, total)
        poke(by_row, summary + _SQUARES, squares)


@Kernel
def keep_nearest(
    start: int,
    stop: int,
    worker: int,
    scores: Array,
    candidates: Array,
    groups: Array,
    distances: Array,
    indices: Array,
) -> None:
    """Merge a tile into each probe's list of k nearest images. The lower index wins a tie. A task is a probe.

    scores      (n, m) float64
    candidates  (1, m) or (n, m) integers: the gallery index of each column, for all probes or for each
    groups      (gallery + 1,) integers: a list holds only the nearest of each group. Or empty, for no groups
    distances   (n, k) float64, ascending, updated: infinite in an empty place
    indices     (n, k) integers, updated: one past the gallery in an empty place
    """
    width, k = scores.shape[1], distances.shape[1]
    for row in range(start, stop):
        first, last = row * k, row * k + k - 1
        for column in range(width):
            score = peek(scores, row * width + column)
            if score > peek(distances, last):
                continue
            index = peek(candidates, (row if len(candidates) > 1 else 0) * width + column)
            at = last
            if len(groups):
                at = first
                while at < last and peek(groups, peek(indices, at)) != peek(groups, index):
                    at += 1
            if (score, index) >= (peek(distances, at), peek(indices, at)):
                continue
            while at > first and (score, index) < (peek(distances, at - 1), peek(indices, at - 1)):
                poke(distances, at, peek(distances, at - 1))
                poke(indices, at, peek(indices, at - 1))
                at -= 1
            poke(distances, at, score)
            poke(indices, at, index)


@Kernel
def count_outranking(
    start: int,
    stop: int,
    worker: int,
    scores: Array,
    strides: tuple[int, int],
    ranges: Array,
    probe_ids: Array,
    other_ids: Array,
    enrolled: Array,
    mates: Array,
    outranking: Array,
    nearest: Array,
    last_identity: Array,
) -> None:
    """For each probe p and split, over the enrolled images g of other identities, with a task for each probe:

        outranking += the number of identities with some score(p, g) ≤ mates[p]
        nearest = min(nearest, min score(p, g))

    scores         (n, m) or (m, n) float64
    strides        score(p, g) = scores.flat[p · strides[0] + g · strides[1]], so that columns can be probes too
    ranges         (n, 2) int64: the first g of each probe, and one past its last
    probe_ids      (n,) integers: the identities
    other_ids      (m,) integers, sorted
    enrolled       (m, splits) uint8: whether g is in that split's gallery
    mates          (≥ n, splits) float64: the lowest mated score, or NaN where p is no probe in that split
    outranking     (≥ n, splits) int64, updated: the rank of the mate, less 1
    nearest        (≥ n, splits) float64, updated: the lowest non-mated score
    last_identity  (workers, splits) int64, scratch: the identity that was counted last
    """
    # A score above `reach` can change no result, which spares most scores the loop over the splits.
    splits, (probe_stride, other_stride) = mates.shape[1], strides
    for probe in range(start, stop):
        at, reach = probe * splits, np.inf
        for split in range(splits):
            poke(last_identity, worker * last_identity.shape[1] + split, -1)
        first, beyond = peek_row(ranges, probe, 2)
        for other in range(first, beyond):
            score = peek(scores, probe * probe_stride + other * other_stride)
            if score > reach or peek(other_ids, other) == peek(probe_ids, probe):
                continue
            reach = -np.inf
            for split in range(splits):
                mate = peek(mates, at + split)
                if mate != mate:
                    continue
                if peek(enrolled, other * splits + split):
                    poke(nearest, at + split, min(score, peek(nearest, at + split)))
                    seen = worker * last_identity.shape[1] + split
                    if score <= mate and peek(last_identity, seen) != peek(other_ids, other):
                        poke(last_identity, seen, peek(other_ids, other))
                        poke(outranking, at + split, peek(outranking, at + split) + 1)
                reach = max(reach, mate, peek(nearest, at + split))


@Kernel
def _condense(start: int, stop: int, worker: int, scores: Array, top: int, left: int, count: int, out: Array) -> None:
    """out[i · count − i (i + 1) / 2 + j − i − 1] = d(i, j) for the tile's pairs i < j, as in SciPy. A task is a row.

    scores     (n, m) float64: d(top + row, left + column)
    top, left  where the tile lies in the whole matrix
    count      the rows of that matrix
    out        (count · (count − 1) / 2,) floats
    """
    width = scores.shape[1]
    for row in range(start, stop):
        i = top + row
        skipped = max(0, i + 1 - left)
        at = i * count - i * (i + 1) // 2 + left + skipped - i - 1
        copy(scores, row * width + skipped, out, at, width - skipped)


def condense(scores: Array, top: int, left: int, count: int, out: Array) -> None:
    """Copy a tile of the matrix of `count` rows into the vector of its pairs i < j."""
    _condense.run(len(scores), scores.shape[1], scores, top, left, count, out)
