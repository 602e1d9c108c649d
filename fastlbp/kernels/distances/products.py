"""Euclidean and cosine distances from the products that BLAS gives, with the near pairs computed again."""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, inline
from fastlbp.kernels.vectors.simd import (
    bitmask,
    convert,
    fma,
    lane_sum,
    load,
    lowest_bit,
    maximum,
    minimum,
    peek,
    poke,
    splat,
    sqrt,
    store,
)

LANES = 8
# A product is off by some roundings of the rows' squared lengths. Over this share of them, a distance keeps 1e-5 in
# float32, and 1e-12 in float64.
NEAR = {np.dtype(np.float32): 0.1, np.dtype(np.float64): 1e-3}


@inline
def _exact(probes: Array, row: int, gallery: Array, column: int, probe_scale: float, gallery_scale: float) -> float:
    """Σₖ (probe_scale · probes[row, k] − gallery_scale · gallery[column, k])², in float64."""
    bins, total, rest = probes.shape[1], splat(0.0, 16), 0.0
    a, b = row * bins, column * bins
    for k in range(0, bins - bins % 16, 16):
        apart = (
            convert(load(probes, a + k, 16), total) * probe_scale
            - convert(load(gallery, b + k, 16), total) * gallery_scale
        )
        total = fma(apart, apart, total)
    for k in range(bins - bins % 16, bins):
        rest += (peek(probes, a + k) * probe_scale - peek(gallery, b + k) * gallery_scale) ** 2
    return lane_sum(total) + rest


class Factors(NamedTuple):
    """The rows behind one factor of a product. What was multiplied is rows × scales, less a centre that both share."""

    rows: Array  # (n, bins)
    scales: Array  # (n,) float64: 1, or for cosine 1 / each row's length
    sizes: Array  # (n,) float64: the squared lengths of what was multiplied


@Kernel
def finish(
    start: int,
    stop: int,
    worker: int,
    cosine: bool,
    near: float,
    products: Array,
    probes: Factors,
    gallery: Factors,
    out: Array,
) -> None:
    """out[i, j] = √d, or for cosine d / 2, where d = sizeᵢ + sizeⱼ − 2 · products[i, j]. A task is a row.

    cosine    which of the two
    near      a pair is computed again from its rows if d is under this share of sizeᵢ + sizeⱼ
    products  (n, m ≥ LANES)
    probes    n rows: see `Factors`
    gallery   m rows
    out       (n, m) float64
    """
    m = out.shape[1]
    for row in range(start, stop):
        for first in range(0, m, LANES):
            at = min(first, m - LANES)
            sizes = load(gallery.sizes, at, LANES) + peek(probes.sizes, row)
            squares = fma(convert(load(products, row * m + at, LANES), out), -2, sizes)
            store(out, row * m + at, minimum(squares * 0.5, 2) if cosine else sqrt(maximum(squares, 0)))
            unsure = bitmask((squares >= sizes * near) & (squares < np.inf)) ^ (1 << LANES) - 1
            while unsure:
                column = at + lowest_bit(unsure)
                unsure &= unsure - 1
                scales = peek(probes.scales, row), peek(gallery.scales, column)
                square = _exact(probes.rows, row, gallery.rows, column, *scales)
                poke(out, row * m + column, square / 2 if cosine else np.sqrt(square))
