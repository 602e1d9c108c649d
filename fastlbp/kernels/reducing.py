"""What is kept of a tile of scores: error counts, the nearest images, and ranks.

In a tile on the diagonal of a triangle, only pairs with row < column + diagonal_offset count.
"""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel
from fastlbp.kernels.vectors.copying import copy
from fastlbp.kernels.vectors.simd import fetch_add, peek, poke

# Sums of multiples of 1 / MOMENT_STEPS are exact in float64, so their order cannot matter.
MOMENT_STEPS = 2.0**24


class Thresholds(NamedTuple):
    """Sorted thresholds, the last infinite, and an even grid of cells that finds a score's place among them."""

    values: Array
    cell_starts: Array  # (cells + 1,) the first mark in or after each cell
    low: float
    scale: float  # 1 / the range of the grid
    levels: Array  # for each mark, the next of the few at which errors are counted by identity


@Kernel
def count_non_mated(
    start: int,
    stop: int,
    worker: int,
    scores: Array,
    diagonal_offset: int,
    row_ids: Array,
    column_ids: Array,
    marks: Thresholds,
    counts: Array,
    by_identity: Array,
    by_row: Array,
) -> None:
    """Count the scores just under mark k in `counts[worker, 2k]` and those equal to it in the next.

    `by_row` gets each row's lowest score, and the number, sum and sum of squares of its finite ones.
    """
    width, cells, levels = scores.shape[1], len(marks.cell_starts) - 1, by_identity.shape[1]
    counts_at = worker * counts.shape[1]
    for row in range(start, stop):
        own = peek(row_ids, row)
        lowest, finite, total, squares = np.inf, 0, 0.0, 0.0
        for column in range(max(0, row - diagonal_offset + 1), width):
            other, score = peek(column_ids, column), peek(scores, row * width + column)
            if other == own:
                continue
            place = (score - marks.low) * marks.scale
            cell = np.int64(min(max(place * cells, 0.0), cells - 1.0))
            mark, beyond = (np.int64(peek(marks.cell_starts, cell)), np.int64(peek(marks.cell_starts, cell + 1)))
            while beyond - mark > 1:  # few cells hold several marks
                middle = (mark + beyond) >> 1
                if peek(marks.values, middle) < score:
                    mark = middle
                else:
                    beyond = middle
            mark += peek(marks.values, mark) < score
            slot = counts_at + 2 * mark + (peek(marks.values, mark) == score)
            poke(counts, slot, peek(counts, slot) + 1)
            if levels and peek(marks.levels, mark) < levels:
                fetch_add(by_identity, own * levels + peek(marks.levels, mark), 1)
                fetch_add(by_identity, other * levels + peek(marks.levels, mark), 1)
            lowest = min(lowest, score)
            if score < np.inf:
                finite += 1
                total += np.rint(place * MOMENT_STEPS)
                squares += np.rint(place * place * MOMENT_STEPS)
        poke(by_row, 4 * row, lowest)
        poke(by_row, 4 * row + 1, finite)
        poke(by_row, 4 * row + 2, total)
        poke(by_row, 4 * row + 3, squares)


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
    """Insert each row's scores into its sorted list; the lower index wins a tie.

    `candidates` are the columns' indices, in one row for all or in one each. With `groups`, a list holds
    the nearest of each group alone. Empty places have an infinite distance and an index past the gallery.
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
    rivals: Array,
    nearest: Array,
    last_identity: Array,
) -> None:
    """For each probe and split, count the wrong identities at least as near as its mate; keep the nearest.

    `ranges` bounds the others that each probe is compared with, which are sorted by identity. The rest is
    shaped (images, splits). `mates` is NaN where the image is no probe in that split.
    """
    splits = mates.shape[1]
    for probe in range(start, stop):
        at, reach = probe * splits, np.inf
        for split in range(splits):
            poke(last_identity, worker * last_identity.shape[1] + split, -1)
        for other in range(peek(ranges, 2 * probe), peek(ranges, 2 * probe + 1)):
            score = peek(scores, probe * strides[0] + other * strides[1])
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
                        poke(rivals, at + split, peek(rivals, at + split) + 1)
                reach = max(reach, mate, peek(nearest, at + split))


@Kernel
def _condense(start: int, stop: int, worker: int, scores: Array, top: int, left: int, count: int, out: Array) -> None:
    width = scores.shape[1]
    for row in range(start, stop):
        i = top + row
        skipped = max(0, i + 1 - left)
        at = i * count - i * (i + 1) // 2 + left + skipped - i - 1
        copy(scores, row * width + skipped, out, at, width - skipped)


def condense(scores: Array, top: int, left: int, count: int, out: Array) -> None:
    """Copy a tile of the matrix of `count` rows into the vector of its pairs i < j."""
    _condense.run(len(scores), scores.shape[1], scores, top, left, count, out)
