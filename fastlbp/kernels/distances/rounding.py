"""Finds the pairs whose chi-square is too small for the rounding of its terms."""

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.distances.terms import FixedChiSquare
from fastlbp.kernels.jit import Kernel, inline
from fastlbp.kernels.simd import bitmask, count_set, keep_rolled, load, peek, poke


@inline
def _tallies(rows: Array, row: int, exact: int, known: Array) -> tuple[int, int]:
    """Give the numbers of a row's counts that are over 0 and over `exact`. They are counted only once."""
    if peek(known, row) == 0:
        bins, filled, large = rows.shape[1], 0, 0
        for at in range(row * bins, (row + 1) * bins - 63, 64):
            filled += count_set(bitmask(load(rows, at, 64) > 0))
            large += count_set(bitmask(load(rows, at, 64) > exact))
        for at in range((row + 1) * bins - bins % 64, (row + 1) * bins):
            keep_rolled()
            filled, large = filled + (peek(rows, at) > 0), large + (peek(rows, at) > exact)
        poke(known, row, (large << 32 | filled) + 1)
    return (peek(known, row) - 1) & 0xFFFFFFFF, (peek(known, row) - 1) >> 32


@Kernel
def tally(start: int, stop: int, worker: int, rows: Array, exact: int, known: Array) -> None:
    """Count in advance what `unscale` may need to know of some rows. A task is a row.

    rows   (n, bins) uint16
    exact  see `FixedChiSquare`
    known  (n,) int64, zeros: the result
    """
    for row in range(start, stop):
        _tallies(rows, row, exact, known)


@inline
def _least_sure(metric: FixedChiSquare, rounded: int) -> float:
    return metric.per_term * rounded + metric.per_root * np.sqrt(np.float64(rounded))


@Kernel
def unscale(
    start: int,
    stop: int,
    worker: int,
    metric: FixedChiSquare,
    probes: Array,
    gallery: Array,
    known_probes: Array,
    known_gallery: Array,
    diagonal_offset: int,
    sums: Array,
    unsure: Array,
) -> None:
    """Turn sums of steps into distances, or into NaN where rounding may have passed the tolerance. A task is a row.

    A term is rounded only where both counts are over 0, and one of them is over `metric.exact`.

    metric           the terms that were summed
    probes           (n or more, bins) uint16
    gallery          (m, bins) uint16, which is not read if `known_gallery` is complete
    known_probes     (n or more,) int64, updated: what `_tallies` has found, or 0
    known_gallery    (m,) likewise
    diagonal_offset  pairs with i ≥ j + diagonal_offset are left as they are
    sums             (n, m) float64, updated
    unsure           (n,) int64, zeros: the number of NaN in each row
    """
    m, zero_is_exact = sums.shape[1], metric.scale > 2**17  # then even 65,535 against 65,534 gives a step
    for row in range(start, stop):
        least = _least_sure(metric, probes.shape[1])
        for column in range(max(0, row - diagonal_offset + 1), m):
            total = peek(sums, row * m + column)
            if total < least and (total > 0 or not zero_is_exact):
                filled, large = _tallies(probes, row, metric.exact, known_probes)
                least = _least_sure(metric, filled)
                if total < least:
                    other = _tallies(gallery, column, metric.exact, known_gallery)
                    if total < _least_sure(metric, min(filled, other[0], large + other[1])):
                        total = np.nan
                        poke(unsure, row, peek(unsure, row) + 1)
            poke(sums, row * m + column, total / metric.scale)
