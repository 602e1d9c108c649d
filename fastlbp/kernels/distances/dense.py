"""Distances between dense rows, for any metric and type, with nothing to prepare.

Rows are read in segments, and every pair adds its terms in the same order wherever it lies in the matrix. The rows of a
block are copied side by side in the working type, padded with zeros, and scored two against two. A few probes are
scored by `streams.py` instead.
"""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.copies import copy
from fastlbp.kernels.distances.streams import (
    FEW,
    LARGEST,
    SEGMENT_BYTES,
    SUM,
    cosine_distance,
    refined_cosine,
    streamed,
)
from fastlbp.kernels.distances.terms import FixedChiSquare, Largest, LargestCount, Product, RealPower, WholePower, fold
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import (
    convert,
    keep_rolled,
    lane_count,
    lane_max,
    lane_sum,
    load,
    load_line,
    maximum,
    peek,
    poke,
    store,
    zeros_like,
)

MOST_ROWS = 64
ROWS_IN_L1 = 8
_NO_LIMITS = np.empty(0)


@inline
def _gather(rows: Array, first: int, count: int, column: int, length: int, work: Array, at: int, step: int) -> None:
    """Copy `length` bins of `count` rows, from `column` on, to `work`. The copies are `step` apart and padded."""
    zeros = zeros_like(load_line(work, 0))
    for row in range(count + count % 2):  # an odd row is paired with a copy of itself
        store(work, at + row * step + (length - 1) // lane_count(zeros) * lane_count(zeros), zeros)
        copy(rows, (first + min(row, count - 1)) * rows.shape[1] + column, work, at + row * step, length)


@inline
def _keep(out: Array, at: int, first: Any, second: Any, largest: bool) -> None:
    """Reduce the lanes of two totals, and combine the results with two neighbouring scores."""
    if largest:
        store(out, at, maximum(load(out, at, 2), convert(lane_max((first, second)), out)))
    else:
        store(out, at, load(out, at, 2) + convert(lane_sum((first, second)), out))


@inline
def _two_by_two(metric: Any, work: Array, a: int, b: int, step: int, first: int, length: int, zeros: Any) -> Any:
    """Give the totals, lane by lane, of the two rows at `a` against the two at `b`. Four loads serve four pairs."""
    t00 = t01 = t10 = t11 = zeros
    for k in range(0, length, lane_count(zeros)):
        keep_rolled()
        a0, a1 = load_line(work, a + k), load_line(work, a + step + k)
        b0, b1 = load_line(work, b + k), load_line(work, b + step + k)
        t00, t01 = fold(metric, t00, a0, b0, first + k), fold(metric, t01, a0, b1, first + k)
        t10, t11 = fold(metric, t10, a1, b0, first + k), fold(metric, t11, a1, b1, first + k)
    return t00, t01, t10, t11


@inline
def _lowest(scores: Array, rows: int, columns: int) -> float:
    lowest = np.inf
    for i in range(rows):
        for j in range(columns):
            lowest = min(lowest, peek(scores, i * MOST_ROWS + j))
    return lowest


@Kernel
def _in_blocks(
    start: int,
    stop: int,
    worker: int,
    metric: Any,
    largest: bool,
    probes: Array,
    gallery: Array,
    diagonal_offset: int,
    limits: Array,
    scratch: Array,
    blocks: Array,
    total_type: Array,
    out: Array,
) -> None:
    """out[i, j] = Σₖ term(probes[i, k], gallery[j, k]). A task is a block of MOST_ROWS × MOST_ROWS pairs.

    metric           a tuple from terms.py, whose type chooses the term
    largest          take the maximum of the terms in place of their sum
    probes           (n, bins)
    gallery          (m, bins)
    diagonal_offset  pairs with i ≥ j + diagonal_offset may be left 0
    limits           (bins,) float64, or empty: for a maximum, a bound on the terms from each bin on
    scratch          (workers, 2 · MOST_ROWS segments) in the working type: a segment of each of the block's rows
    blocks           (workers, MOST_ROWS²) float64, scratch: the block's scores so far
    total_type       (0,): its type is the one in which a segment's terms are summed
    out              (n, m) float64
    """
    work, scores, (n, m), bins = scratch[worker], blocks[worker], out.shape, probes.shape[1]
    zeros = convert(zeros_like(load_line(work, 0)), total_type)
    lanes = lane_count(zeros)
    step = min(SEGMENT_BYTES // work.itemsize, (bins + lanes - 1) // lanes * lanes)
    across = (m + MOST_ROWS - 1) // MOST_ROWS
    for task in range(start, stop):
        top, left = task // across * MOST_ROWS, task % across * MOST_ROWS
        rows, columns = min(MOST_ROWS, n - top), min(MOST_ROWS, m - left)
        for at in range(0, (rows + rows % 2) * MOST_ROWS, 8):
            store(scores, at, zeros_like(load(scores, at, 8)))
        for first in range(0, bins if top < left + columns + diagonal_offset else 0, step):
            if len(limits) and _lowest(scores, rows, columns) >= peek(limits, first):
                break
            length = min(step, bins - first)
            _gather(probes, top, rows, first, length, work, 0, step)
            _gather(gallery, left, columns, first, length, work, MOST_ROWS * step, step)
            for band in range(0, columns, ROWS_IN_L1):
                for i in range(0, min(rows, left + band + ROWS_IN_L1 + diagonal_offset - top), 2):
                    past_diagonal = (top + i - left - diagonal_offset + 1) & -2
                    for j in range(max(band, past_diagonal), min(band + ROWS_IN_L1, columns), 2):
                        totals = _two_by_two(metric, work, i * step, (MOST_ROWS + j) * step, step, first, length, zeros)
                        _keep(scores, i * MOST_ROWS + j, totals[0], totals[1], largest)
                        _keep(scores, (i + 1) * MOST_ROWS + j, totals[2], totals[3], largest)
        for i in range(rows):
            copy(scores, i * MOST_ROWS, out, (top + i) * m + left, columns)


@Kernel
def finish_cosines(
    start: int, stop: int, worker: int, probes: Array, gallery: Array | None, lengths: tuple[Array, Array], sums: Array
) -> None:
    """sums[i, j] = 1 − p · q / (|p| |q|), or for near pairs of floats |p / |p| − q / |q||² / 2. A task is a row.

    probes   (n or more, bins)
    gallery  (m, bins) floats, or None for counts, whose products are exact
    lengths  (n or more,) and (m,) float64: the squared lengths of their rows
    sums     (n, m) float64, updated: p · q
    """
    m = sums.shape[1]
    for row in range(start, stop):
        own = peek(lengths[0], row)
        for column in range(m):
            poke(sums, row * m + column, cosine_distance(peek(sums, row * m + column), own, peek(lengths[1], column)))
        if gallery is not None:
            for column in range(m):
                at, both = row * m + column, (own, peek(lengths[1], column))
                poke(sums, at, refined_cosine(peek(sums, at), probes, row, gallery, column, both))


def total_type_of(metric: Any, work: type) -> Array:
    return np.empty(0, np.float64 if isinstance(metric, FixedChiSquare) else work)


def whole_terms(metric: Any, dtype: np.dtype[Any], work: type) -> bool | None:
    """Give the argument `whole` of the streaming kernels."""
    exact_powers = dtype.kind == "u" and work is np.float64 and isinstance(metric, WholePower | Product)
    return exact_powers or (isinstance(metric, FixedChiSquare) and metric.is_coarse) or None


def bin_ns(metric: Any, work: type) -> float:
    """Estimate the time for one bin of one pair."""
    if isinstance(metric, RealPower | FixedChiSquare):
        return 1.0 if isinstance(metric, RealPower) else 0.2
    return 0.012 * np.dtype(work).itemsize


def dense_sums(
    metric: Any,
    work: type,
    probes: Array,
    gallery: Array,
    diagonal_offset: int | None = None,
    limits: Array = _NO_LIMITS,
) -> Array:
    """Sum the terms of every probe and gallery row in the type `work`, and give them as float64 shaped (n, m).

    With `diagonal_offset`, only pairs with row < column + diagonal_offset are sure to be scored; the rest are finite.
    For a maximum, `limits` bounds the terms from each bin on, so that a block can stop early.
    """
    n, m = len(probes), len(gallery)
    if m <= FEW < n:
        return np.ascontiguousarray(dense_sums(metric, work, gallery, probes).T)
    out = np.empty((n, m))
    largest, total_type = isinstance(metric, Largest | LargestCount), total_type_of(metric, work)
    pair_ns = 3 + probes.shape[1] * bin_ns(metric, work)
    if n <= FEW:
        types = Scratch(64, work), total_type, whole_terms(metric, probes.dtype, work)
        streamed.run(m, 2 * n * pair_ns, metric, LARGEST if largest else SUM, probes, gallery, *types, out)
        return out
    if isinstance(metric, FixedChiSquare):  # a term is at most the higher count, and int32 is quicker to sum in
        most_steps = float(max(probes.max(), gallery.max())) * metric.scale * SEGMENT_BYTES / np.dtype(work).itemsize
        total_type = np.empty(0, np.int32) if most_steps < 2**31 else total_type
    scratch = Scratch(2 * MOST_ROWS * SEGMENT_BYTES // np.dtype(work).itemsize, work), Scratch(MOST_ROWS**2, float)
    tasks = -(-n // MOST_ROWS) * -(-m // MOST_ROWS)
    _in_blocks.run(
        tasks,
        n * m / max(tasks, 1) * pair_ns,
        *(metric, largest, probes, gallery),
        n if diagonal_offset is None else diagonal_offset,
        limits,
        *scratch,
        total_type,
        out,
    )
    return out


def squared_lengths(rows: Array, work: type) -> Array:
    """Give each row's squared length. The kernel sums it, so that it is rounded like the row's product with itself."""
    return dense_sums(WholePower((0, 0)), work, np.zeros((1, rows.shape[1]), rows.dtype), rows)[0]
