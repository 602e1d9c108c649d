"""The term that each bin adds to a distance. A metric is a tuple, whose type chooses the code at compile time."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from fastlbp.arrays import Array
from fastlbp.kernels.jit import INLINE_OPTIONS, inline
from fastlbp.kernels.simd import convert, fma, maximum, minimum, reinterpret, rint, where, zeros_like

FIXED_POINT = 2**18


class ChiSquare(NamedTuple):
    """The term (a − b)² / (|a| + |b|). `floor` is the least normal float, and makes 0 / 0 give 0."""

    floor: float


class FixedChiSquare(NamedTuple):
    """Chi-square for counts. Each term is rounded to a multiple of 1 / `scale`, so sums in any order are equal."""

    scale: float = float(FIXED_POINT)


class WholePower(NamedTuple):
    """The term |a − b| to the power of len(factors). That length is in the type, so the product is unrolled."""

    factors: tuple[int, ...]


class RealPower(NamedTuple):
    """The term |a − b| to any positive power, in float64."""

    power: float


class Largest(NamedTuple):
    """The maximum of |a − b| in place of a sum, for floats. NaN becomes `ceiling`, so it is not lost."""

    ceiling: float = math.inf


class LargestCount(NamedTuple):
    """The maximum of |a − b| in place of a sum, for unsigned integers."""


class Product(NamedTuple):
    """The term a · b."""


def _chi_square(metric: Any, total: Any, a: Any, b: Any) -> Any:
    difference = a - b
    return fma(difference, difference / maximum(abs(a) + abs(b), metric.floor), total)


def _fixed_chi_square(metric: Any, total: Any, a: Any, b: Any) -> Any:
    p, q = convert(a, np.float32), convert(b, np.float32)
    return total + convert(rint((p - q) * (p - q) * metric.scale / maximum(p + q, 1)), total)


def _whole_power(metric: Any, total: Any, a: Any, b: Any) -> Any:
    difference = abs(a - b) if len(metric.factors) % 2 else a - b
    if len(metric.factors) == 1:
        return total + difference
    product = difference
    for _ in range(len(metric.factors) - 2):
        product *= difference
    return fma(product, difference, total)


_LOG_SERIES = tuple(2 / (2 * k + 1) / math.log(2) for k in reversed(range(9)))
_EXP_SERIES = tuple(math.log(2) ** k / math.factorial(k) for k in reversed(range(12)))
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@inline
def _polynomial(x: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial by Horner's rule. The coefficient of the highest power comes first."""
    value = zeros_like(x)
    for coefficient in coefficients:
        value = fma(value, x, coefficient)
    return value


def _real_power(metric: Any, total: Any, a: Any, b: Any) -> Any:
    # Series give 2 ** (power * log2(x)) to within 1e-12. The C library's pow would take one number at a time.
    size = abs(a - b)
    bits = reinterpret(size, np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = reinterpret(bits - (exponent << 52), np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    logarithm = fma(ratio, _polynomial(ratio * ratio, _LOG_SERIES), convert(convert(exponent, np.int32), size))
    scaled = maximum(logarithm * metric.power, -1022)
    whole = rint(scaled)
    two_to_whole = reinterpret((convert(convert(whole, np.int32), np.int64) + 1023) << 52, np.float64)
    power = where(maximum(scaled, logarithm) < 1023, _polynomial(scaled - whole, _EXP_SERIES) * two_to_whole, np.inf)
    return total + where(size > 0, power, size)


def _largest(metric: Any, total: Any, a: Any, b: Any) -> Any:
    return maximum(total, minimum(abs(a - b), metric.ceiling))


def _largest_count(metric: Any, total: Any, a: Any, b: Any) -> Any:
    return maximum(total, maximum(a, b) - minimum(a, b))


def _product(metric: Any, total: Any, a: Any, b: Any) -> Any:
    return fma(a, b, total)


_FOLDS = {
    ChiSquare: _chi_square,
    FixedChiSquare: _fixed_chi_square,
    WholePower: _whole_power,
    RealPower: _real_power,
    Largest: _largest,
    LargestCount: _largest_count,
    Product: _product,
}


def fold(metric: Any, total: Any, a: Any, b: Any) -> Any:
    """Add the terms of the vectors `a` and `b` to `total`, lane by lane."""
    raise TypeError("fold works in compiled code only")


@overload(fold, jit_options=INLINE_OPTIONS)
def _choose_fold(metric: Any, total: Any, a: Any, b: Any) -> Any:
    return _FOLDS[metric.instance_class]


def empty_term(metric: Any, counts: Any) -> Any:
    """Give the terms of `counts` against empty bins, in the type of the counts."""
    raise TypeError("empty_term works in compiled code only")


@overload(empty_term, jit_options=INLINE_OPTIONS, strict=False)
def _choose_empty_term(metric: Any, counts: Any) -> Any:
    if metric.instance_class is FixedChiSquare and counts.dtype.name == "int32":
        return lambda metric, counts: counts * FIXED_POINT  # q² / q, exact wherever sums fit int32
    return lambda metric, counts: fold(metric, zeros_like(counts), zeros_like(counts), counts)


def share_of_int32(metric: Any, masses: Array, peaks: Array) -> Array:
    """Bound Σ term(p, q) − term(0, q) as a share of 2³¹, for probes with sums `masses` and no count over `peaks`."""
    if isinstance(metric, FixedChiSquare):  # the difference is p − 4pq / (p + q), give or take rounding
        return np.where(peaks <= 4096, 3.01 * masses * FIXED_POINT / 2**31, np.inf)
    power = 2 if isinstance(metric, Product) else len(metric.factors)
    return masses * power * peaks.astype(np.float64) ** (power - 1) / 2**31
