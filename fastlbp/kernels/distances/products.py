"""Euclidean and cosine distances from the matrix product of BLAS. Near pairs are computed again from their rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.kernels.distances.dense import squared_lengths
from fastlbp.kernels.distances.streams import squared_distance
from fastlbp.kernels.jit import Kernel
from fastlbp.kernels.simd import (
    bitmask,
    convert,
    fma,
    load,
    lowest_bit,
    maximum,
    minimum,
    peek,
    poke,
    sqrt,
    store,
)
from fastlbp.threads import blas_threads, get_num_threads, thread_map

LANES = 8
FEWEST = 16  # with fewer probes, references or bins, BLAS is not faster
WORTH_BLAS_NS = 6e5  # nor for a job that the dense kernel does in less time
# The rounding error of a product grows with the rows' squared lengths. A squared distance above this share of them has
# a relative error under 1e-5 in float32, and under 1e-12 in float64.
_NEAR = {np.dtype(np.float32): 0.1, np.dtype(np.float64): 1e-3}
_PRODUCTS_AT_A_TIME = 1 << 22
_WORTH_THREADS_NS = 2e6


class Factors(NamedTuple):
    """The rows of one side of a product. What is multiplied is either these rows, or rows × scales less a centre."""

    rows: Array  # (n, bins)
    scales: Array  # (n,) float64: 1, or for cosine 1 / each row's length
    sizes: Array  # (n,) float64: the squared lengths of rows × scales, less any centre


@Kernel
def _finish(
    start: int,
    stop: int,
    worker: int,
    cosine: bool,
    scaled: bool,
    near: float,
    products: Array,
    probes: Factors,
    gallery: Factors,
    out: Array,
) -> None:
    """out[i, j] = √d, or for cosine d / 2, where d = sizeᵢ + sizeⱼ − 2 · products[i, j]. A task is a row.

    cosine    whether the distance is the cosine one
    scaled    whether the products have the scales in them already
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
            product = convert(load(products, row * m + at, LANES), out)
            if not scaled:
                product *= load(gallery.scales, at, LANES) * peek(probes.scales, row)
            squares = fma(product, -2, sizes)
            store(out, row * m + at, minimum(squares * 0.5, 2) if cosine else sqrt(maximum(squares, 0)))
            unsure = bitmask((squares >= sizes * near) & (squares < np.inf)) ^ (1 << LANES) - 1
            while unsure:
                column = at + lowest_bit(unsure)
                unsure &= unsure - 1
                scales = peek(probes.scales, row), peek(gallery.scales, column)
                square = squared_distance(probes.rows, row, gallery.rows, column, scales)
                poke(out, row * m + column, square / 2 if cosine else np.sqrt(square))


def product_ns(bins: int, dtype: np.dtype[Any]) -> float:
    """Estimate the time for one pair."""
    return 3 + bins * dtype.itemsize / 180


def _factors(
    both: Sequence[Array], lengths: Sequence[Array], cosine: bool
) -> tuple[Sequence[Array], list[Factors], bool]:
    """Give the two matrices to multiply, the rows that they stand for, and whether the scales are in the matrices.

    For cosine, the rows are scaled to unit length, so that their distance is half of the squared Euclidean one.
    """
    ones = [np.ones(len(rows)) for rows in both]
    scales, sizes = ([(own > 0) * own.clip(1e-300) ** -0.5 for own in lengths], ones) if cosine else (ones, lengths)
    sample = slice(None, None, 1 + len(both[0]) // 8)
    centre = scales[0][sample].astype(both[0].dtype) @ both[0][sample] / len(both[0][sample])
    factors, centred = both, bool(centre @ centre > sizes[0][0] / 2)
    if centred:  # the rows lie far from the origin, where most pairs would count as near
        factors = [
            rows * own.astype(rows.dtype)[:, np.newaxis] - centre for rows, own in zip(both, scales, strict=True)
        ]
        sizes = [squared_lengths(rows, rows.dtype.type) for rows in factors]
    return factors, list(map(Factors, both, scales, sizes)), centred or not cosine


def product_distances(both: Sequence[Array], lengths: Sequence[Array], cosine: bool) -> Array:
    """Give the distances from the probes to at least LANES references. The squared `lengths` need not be finite."""
    (n, bins), m, dtype = both[0].shape, len(both[1]), both[0].dtype
    out, threads = np.empty((n, m)), get_num_threads() if n * m * product_ns(bins, dtype) > _WORTH_THREADS_NS else 1
    height = min(-(-n // threads), max(_PRODUCTS_AT_A_TIME // m, 256))
    height = -(-n // round_up(-(-n // height), threads))

    def fill(top: int) -> None:
        part = slice(top, top + height)
        with np.errstate(all="ignore"):
            products = left[part] @ right.T
        some = Factors(*(array[part] for array in own))
        _finish.run(len(products), m, cosine, scaled, _NEAR[dtype], products, some, others, out[part], most_workers=1)

    with blas_threads(1), np.errstate(all="ignore"):
        (left, right), (own, others), scaled = _factors(both, lengths, cosine)
        thread_map(fill, range(0, n, height), threads)
    if cosine and not (own.scales.all() and others.scales.all()):
        out[own.scales == 0] = out[:, others.scales == 0] = 1
    return out
