"""Distances between dense rows: any metric and type, with nothing to prepare.

A task copies a segment of some probes and some gallery rows side by side in the working type, padded
with zeros, and scores them two by two. Every pair adds its terms in the same order wherever it lies.
"""

from typing import Any

import numpy as np

from fastlbp.kernels.copying import copy
from fastlbp.kernels.jit import Array, Kernel, Scratch, inline
from fastlbp.kernels.metrics import FixedChiSquare, Largest, LargestCount, RealPower, fold
from fastlbp.kernels.simd import convert, lane_count, lane_max, lane_sum, load_line, peek, poke, store, zeros_like

SEGMENT_BYTES = 2048
MOST_ROWS = 64
ROWS_IN_L1 = 8


@inline
def _gather(rows: Array, first: int, count: int, column: int, length: int, work: Array, at: int, step: int) -> None:
    zeros = zeros_like(load_line(work, 0))
    for row in range(count):
        store(work, at + row * step + (length - 1) // lane_count(zeros) * lane_count(zeros), zeros)
        copy(rows, (first + row) * rows.shape[1] + column, work, at + row * step, length)


@inline
def _keep(out: Array, at: int, total: Any, largest: bool) -> None:
    poke(out, at, max(peek(out, at), lane_max(total)) if largest else peek(out, at) + lane_sum(total))


@inline
def _one_by_one(metric: Any, work: Array, a: int, b: int, length: int, zeros: Any) -> Any:
    total = zeros
    for k in range(0, length, lane_count(zeros)):
        total = fold(metric, total, load_line(work, a + k), load_line(work, b + k))
    return total


@inline
def _two_by_two(metric: Any, work: Array, a: int, b: int, step: int, length: int, zeros: Any) -> Any:
    t00 = t01 = t10 = t11 = zeros
    for k in range(0, length, lane_count(zeros)):
        a0, a1 = load_line(work, a + k), load_line(work, a + step + k)
        b0, b1 = load_line(work, b + k), load_line(work, b + step + k)
        t00, t01 = fold(metric, t00, a0, b0), fold(metric, t01, a0, b1)
        t10, t11 = fold(metric, t10, a1, b0), fold(metric, t11, a1, b1)
    return t00, t01, t10, t11


@Kernel
def _distances(
    start: int,
    stop: int,
    worker: int,
    metric: Any,
    largest: bool,
    probes: Array,
    gallery: Array,
    lead: int,
    height: int,
    width: int,
    scratch: Array,
    total_type: Array,
    out: Array,
) -> None:
    work = scratch[worker]
    n, m = out.shape
    bins = probes.shape[1]
    zeros = convert(zeros_like(load_line(work, 0)), total_type)
    lanes = lane_count(zeros)
    step = min(SEGMENT_BYTES // work.itemsize, (bins + lanes - 1) // lanes * lanes)
    across = (m + width - 1) // width
    for task in range(start, stop):
        top, left = task // across * height, task % across * width
        rows, columns = min(height, n - top), min(width, m - left)
        for i in range(top, top + rows):
            for j in range(columns):
                poke(out, i * m + left + j, 0)
        if top >= left + columns + lead:
            continue
        for first in range(0, bins, step):
            length = min(step, bins - first)
            _gather(probes, top, rows, first, length, work, 0, step)
            _gather(gallery, left, columns, first, length, work, height * step, step)
            for band in range(0, columns, ROWS_IN_L1):
                for i in range(0, min(rows, left + band + ROWS_IN_L1 + lead - top), 2):
                    for j in range(band, min(band + ROWS_IN_L1, columns), 2):
                        a, b, at = i * step, (height + j) * step, (top + i) * m + left + j
                        if i + 1 < rows and j + 1 < columns:
                            t00, t01, t10, t11 = _two_by_two(metric, work, a, b, step, length, zeros)
                            _keep(out, at, t00, largest)
                            _keep(out, at + 1, t01, largest)
                            _keep(out, at + m, t10, largest)
                            _keep(out, at + m + 1, t11, largest)
                            continue
                        for down in range(min(2, rows - i)):
                            for right in range(min(2, columns - j)):
                                total = _one_by_one(metric, work, a + down * step, b + right * step, length, zeros)
                                _keep(out, at + down * m + right, total, largest)


def bin_ns(metric: Any, work: type) -> float:
    """A rough cost of one bin of one pair."""
    return 1.0 if isinstance(metric, RealPower) else 0.02 * np.dtype(work).itemsize


def dense_sums(metric: Any, work: type, probes: Array, gallery: Array, lead: int | None = None) -> Array:
    """The summed terms of every probe and gallery row, computed in type `work`, as float64 (n, m).

    With `lead`, only pairs where probe index < gallery index + lead are sure to be scored.
    """
    n, m = len(probes), len(gallery)
    out = np.empty((n, m))
    # Against a single row, few rows at a time keep the reads from memory in sequence.
    height, width = (min(size, MOST_ROWS, 2 * other) for size, other in ((n, m), (m, n)))
    scratch = Scratch((height + width) * SEGMENT_BYTES // np.dtype(work).itemsize, work)
    total_type: Array = np.empty(0, np.float64 if isinstance(metric, FixedChiSquare) else work)
    shape = n if lead is None else lead, height, width
    tasks = -(-n // height) * -(-m // width)
    cost = height * width * (5 + probes.shape[1] * bin_ns(metric, work))
    _distances.run(
        tasks,
        cost,
        metric,
        isinstance(metric, Largest | LargestCount),
        probes,
        gallery,
        *shape,
        scratch,
        total_type,
        out,
    )
    return out
