"""Distances from a few probes to dense rows, which are read once and are not copied.

The terms are added in the same order as in `dense.py`, so both give the same result.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.copies import copy
from fastlbp.kernels.distances.terms import fold
from fastlbp.kernels.jit import Kernel, inline
from fastlbp.kernels.simd import (
    concatenate,
    convert,
    fma,
    keep_rolled,
    lane_count,
    lane_max,
    lane_sum,
    load,
    load_like,
    load_line,
    peek,
    poke,
    prefetch,
    splat,
    store,
    zeros_like,
)

SEGMENT_BYTES = 2048
FEW = 3  # the most probes that are streamed
SUM, LARGEST, ROOT = range(3)
SAFE_NORM = 1e20  # if squared lengths are within this factor of 1, products neither overflow nor vanish
_EXACT_IN_FLOAT32 = 2**24
_COUNTS_AHEAD = 512  # rows of floats are read fast enough for the CPU's own prefetching
# A cosine that is made from products is off by a few roundings. Above these distances, that is at most 1e-5 of the
# distance in float32, and 1e-12 in float64. Nearer pairs are computed again from the differences of their values.
_NEAR_IN_FLOAT32, _NEAR_IN_FLOAT64 = 0.03, 1e-3


class Row(NamedTuple):
    rows: Array
    at: int


@inline
def _line(row: Row, k: int, like: Any) -> Any:
    return convert(load_like(row.rows, row.at + k, like), like)


@inline
def _last_line(row: Row, k: int, end: int, work: Array, like: Any) -> Any:
    """Load the bins from `k` to `end`, padded with zeros."""
    store(work, 0, zeros_like(load_like(work, 0, like)))
    copy(row.rows, row.at + k, work, 0, end - k)
    return convert(load_like(work, 0, like), like)


@inline
def _segment(metric: Any, rows: Any, both: bool, first: int, end: int, work: Array, line: Any, zeros: Any) -> Any:
    """Total some bins, lane by lane, of the rows (a, b) and, if `both`, of (c, d). `line` has the working type."""
    (a, b, c, d), one, other, lanes = rows, zeros, zeros, lane_count(line)
    whole, is_counts = end - end % lanes, b.rows.itemsize == 2
    for k in range(first, whole, lanes):
        keep_rolled()
        if is_counts:
            prefetch(b.rows, b.at + k + _COUNTS_AHEAD)
        one = fold(metric, one, _line(a, k, line), _line(b, k, line), k)
        if both:
            if is_counts:
                prefetch(d.rows, d.at + k + _COUNTS_AHEAD)
            other = fold(metric, other, _line(c, k, line), _line(d, k, line), k)
    if whole < end:
        last = _last_line(b, whole, end, work, line)
        one = fold(metric, one, _last_line(a, whole, end, work, line), last, whole)
        if both:
            last = _last_line(d, whole, end, work, line)
            other = fold(metric, other, _last_line(c, whole, end, work, line), last, whole)
    return one, other


@inline
def _sums(metric: Any, largest: bool, rows: Any, both: bool, work: Array, total_type: Array, whole: Any) -> Any:
    """Give Σₖ term(aₖ, bₖ) and, if `both`, Σₖ term(cₖ, dₖ), for the rows (a, b, c, d)."""
    bins, step, line = rows[0].rows.shape[1], SEGMENT_BYTES // work.itemsize, zeros_like(load_line(work, 0))
    one = other = 0.0
    for first in range(0, bins, step):
        end = min(first + step, bins)
        if whole is not None:  # a sum of whole numbers that float32 can hold has not been rounded
            narrow = convert(concatenate(line, line), np.float32)
            totals = _segment(metric, rows, both, first, end, work, narrow, narrow)
            quick = lane_sum(totals[0]), lane_sum(totals[1])
            if max(quick) < _EXACT_IN_FLOAT32:
                one, other = one + quick[0], other + quick[1]
                continue
        a, b = _segment(metric, rows, both, first, end, work, line, convert(line, total_type))
        if largest:
            one, other = max(one, lane_max(a)), max(other, lane_max(b))
        else:
            one, other = one + lane_sum(a), other + lane_sum(b)
    return one, other


@inline
def _finished(score: float, finish: int) -> float:
    return np.sqrt(score) if finish == ROOT else score


@inline
def squared_distance(probes: Array, row: int, gallery: Array, column: int, scales: Any) -> float:
    """Give Σₖ (scales[0] · probes[row, k] − scales[1] · gallery[column, k])², in float64."""
    bins, total, rest = probes.shape[1], splat(0.0, 16), 0.0
    a, b = row * bins, column * bins
    for k in range(0, bins - bins % 16, 16):
        apart = convert(load(probes, a + k, 16), total) * scales[0]
        apart -= convert(load(gallery, b + k, 16), total) * scales[1]
        total = fma(apart, apart, total)
    for k in range(bins - bins % 16, bins):
        rest += (peek(probes, a + k) * scales[0] - peek(gallery, b + k) * scales[1]) ** 2
    return lane_sum(total) + rest


@inline
def cosine_distance(product: float, own: float, other: float) -> float:
    """Give it from the rows' product and their squared lengths. A row of zeros is at 1 from everything."""
    return min(max(1 - product / np.sqrt(max(own * other, 1e-300)), 0.0), 2.0)


@inline
def refined_cosine(distance: float, probes: Array, row: int, gallery: Array, column: int, lengths: Any) -> float:
    """Compute a cosine distance again if its two rows of floats are near. `lengths` are their squared lengths."""
    if distance < (_NEAR_IN_FLOAT32 if probes.itemsize == 4 else _NEAR_IN_FLOAT64):
        return squared_distance(probes, row, gallery, column, (1 / np.sqrt(lengths[0]), 1 / np.sqrt(lengths[1]))) / 2
    return distance


@Kernel
def streamed(
    start: int,
    stop: int,
    worker: int,
    metric: Any,
    finish: int,
    probes: Array,
    gallery: Array,
    scratch: Array,
    total_type: Array,
    whole: Any,
    out: Array,
) -> None:
    """out[i, j] = Σₖ term(probes[i, k], gallery[j, k]). A task is a row of the gallery.

    metric      a tuple from terms.py, whose type chooses the term
    finish      what is made of the terms: SUM, LARGEST or ROOT
    probes      (n ≤ FEW, bins)
    gallery     (m, bins)
    scratch     (workers, two lines) in the working type: the last bins of a row, filled up with zeros
    total_type  (0,): its type is the one in which a segment's terms are summed
    whole       True if the terms are whole numbers in float64, for float32 to be tried first; or else None
    out         (n, m) float64
    """
    work, bins, m, largest = scratch[worker], probes.shape[1], len(gallery), finish == LARGEST
    half = (stop - start + 1) // 2  # the two halves are read side by side, each from end to end
    for column in range(start, start + half):
        first, second = Row(gallery, column * bins), Row(gallery, (column + half) * bins)
        for row in range(len(probes)):
            probe = Row(probes, row * bins)
            if column + half < stop:  # two sums at once, since each addition waits for the last
                one, other = _sums(metric, largest, (probe, first, probe, second), True, work, total_type, whole)
                poke(out, row * m + column + half, _finished(other, finish))
            else:
                one, _ = _sums(metric, largest, (probe, first, probe, first), False, work, total_type, whole)
            poke(out, row * m + column, _finished(one, finish))


@Kernel
def streamed_cosine(
    start: int,
    stop: int,
    worker: int,
    metric: Any,
    finish: int,
    probes: Array,
    gallery: Array,
    scratch: Array,
    total_type: Array,
    whole: Any,
    out: Array,
) -> None:
    """out[i, j] = 1 − p · q / (|p| |q|), or NaN if a squared length is further from 1 than SAFE_NORM.

    A task is a row of the gallery. The arguments are those of `streamed`, so that either can be called.

    metric      terms.Product
    finish      ignored
    probes      (n ≤ FEW, bins)
    gallery     (m, bins)
    scratch     (workers, two lines) in the working type
    total_type  (0,) of that type
    whole       True for counts, or else None
    out         (n, m) float64
    """
    work, bins, m = scratch[worker], probes.shape[1], len(gallery)
    for row in range(len(probes)):
        p = Row(probes, row * bins)
        own, _ = _sums(metric, False, (p, p, p, p), False, work, total_type, whole)
        for column in range(start, stop):
            q = Row(gallery, column * bins)
            product, other = _sums(metric, False, (p, q, q, q), True, work, total_type, whole)
            safe = 1 / SAFE_NORM <= own <= SAFE_NORM and 1 / SAFE_NORM <= other <= SAFE_NORM
            distance = cosine_distance(product, own, other) if safe else np.nan
            if whole is None:  # the products of counts are exact
                distance = refined_cosine(distance, probes, row, gallery, column, (own, other))
            poke(out, row * m + column, distance)
