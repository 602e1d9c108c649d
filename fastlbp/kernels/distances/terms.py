"""The term that each bin adds to a distance. A metric is a tuple, whose type chooses the code at compile time."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from fastlbp.arrays import Array
from fastlbp.kernels.jit import INLINE_OPTIONS, inline
from fastlbp.kernels.simd import convert, fma, load_like, maximum, minimum, peek, reinterpret, rint, where, zeros_like

_UINT16_MAX = 2**16 - 1
_HIGHEST_IN_FIXED_POINT = 4096
_FINE_SCALE = 2**18
_COARSE_SCALE = 2520  # every number up to 10 divides it, so the terms of small counts are exact
_DITHER = 0.99  # the range of the offsets: under 1, so that an exact term stays exact
_NEXT_TO_NOTHING = 1e-30  # makes 0 / 0 give 0, and changes no other sum of counts
_DEVIATIONS = 6
_TOLERANCE = 0.97e-5  # the relative error that rounding may cause. With that of float32, it is under 1e-5.


class ChiSquare(NamedTuple):
    """The term (a − b)² / (|a| + |b|). `floor` is the least normal float, and makes 0 / 0 give 0."""

    floor: float


class FixedChiSquare(NamedTuple):
    """Chi-square for counts. Each term is rounded to a whole number of steps, so that sums in any order are equal.

    A sum with k rounded terms is within the tolerance if it is at least `per_term` · k + `per_root` · √k steps.
    """

    scale: float  # the steps in 1
    dither: Array  # (bins and a spare vector,) float32: added to each bin's term before it is rounded
    exact: int  # no term is rounded while both counts are at most this
    per_term: float
    per_root: float

    @property
    def is_coarse(self) -> bool:
        return self.scale == _COARSE_SCALE


@lru_cache(maxsize=8)
def fixed_chi_square(bins: int, coarse: bool) -> FixedChiSquare:
    """Give the fine terms, each of which is off by at most half a step, or the coarse ones, which fit 16 bits.

    A coarse term is rounded up or down as a hash of its bin says, so that the errors of many terms cancel. Each then
    has a deviation of at most half a step. By Hoeffding's inequality, the chance that their sum passes six deviations
    is under 4e-8. That bound is far from tight: on real hands it lies at over 15 deviations of the error.
    """
    mixed = np.arange(1, bins + 129, dtype=np.uint32)
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        mixed *= np.uint32(factor)
        mixed ^= mixed >> 15
    dither = (coarse * _DITHER * (mixed / 2**32 - 0.5)).astype(np.float32)
    if not coarse:
        return FixedChiSquare(float(_FINE_SCALE), dither, 1, 0.5 / _TOLERANCE, 0.0)
    return FixedChiSquare(float(_COARSE_SCALE), dither, 5, (1 - _DITHER) / 2 / _TOLERANCE, _DEVIATIONS / 2 / _TOLERANCE)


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


def _chi_square(metric: Any, total: Any, a: Any, b: Any, at: int) -> Any:
    difference = a - b
    return fma(difference, difference / maximum(abs(a) + abs(b), metric.floor), total)


@inline
def _steps(p: Any, q: Any, scale: float, dither: Any) -> Any:
    """Give the rounded term. In this order of operations, that against an empty bin is float32(q · scale)."""
    return rint((p - q) * ((p - q) / (p + np.float32(_NEXT_TO_NOTHING) + q)) * scale + dither)


def _fixed_chi_square(metric: Any, total: Any, a: Any, b: Any, at: int) -> Any:
    return total + convert(_steps(a, b, metric.scale, load_like(metric.dither, at, a)), total)


def _whole_power(metric: Any, total: Any, a: Any, b: Any, at: int) -> Any:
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


def _real_power(metric: Any, total: Any, a: Any, b: Any, at: int) -> Any:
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


def _largest(metric: Any, total: Any, a: Any, b: Any, at: int) -> Any:
    return maximum(total, minimum(abs(a - b), metric.ceiling))


def _largest_count(metric: Any, total: Any, a: Any, b: Any, at: int) -> Any:
    return maximum(total, maximum(a, b) - minimum(a, b))


def _product(metric: Any, total: Any, a: Any, b: Any, at: int) -> Any:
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


def fold(metric: Any, total: Any, a: Any, b: Any, at: int) -> Any:
    """Add the terms of the vectors `a` and `b`, which hold the bins from `at` on, to `total`, lane by lane."""
    raise TypeError("fold works in compiled code only")


@overload(fold, jit_options=INLINE_OPTIONS)
def _choose_fold(metric: Any, total: Any, a: Any, b: Any, at: int) -> Any:
    return _FOLDS[metric.instance_class]


def empty_term(metric: Any, counts: Any, zeros: Any) -> Any:
    """Give the terms of a vector of counts against empty bins, in the type of `zeros`."""
    raise TypeError("empty_term works in compiled code only")


@overload(empty_term, jit_options=INLINE_OPTIONS, strict=False)
def _choose_empty_term(metric: Any, counts: Any, zeros: Any) -> Any:
    if metric.instance_class is FixedChiSquare:
        return lambda metric, counts, zeros: convert(convert(counts, np.float32) * metric.scale, zeros)
    return lambda metric, counts, zeros: fold(metric, zeros, zeros, convert(counts, zeros), 0)


def bracket(metric: Any, count: int, counts: Any, index: int, zeros: Any) -> Any:
    """Give term(count, q) − term(0, q) for a vector of counts q that are all of the bin `index`."""
    raise TypeError("bracket works in compiled code only")


def _chi_square_bracket(metric: Any, count: int, counts: Any, index: int, zeros: Any) -> Any:
    steps = _steps(np.float32(count), convert(counts, np.float32), metric.scale, peek(metric.dither, index))
    return convert(steps, zeros) - empty_term(metric, counts, zeros)


def _exact_bracket(metric: Any, count: int, counts: Any, index: int, zeros: Any) -> Any:
    return fold(metric, -empty_term(metric, counts, zeros), zeros + count, convert(counts, zeros), 0)


@overload(bracket, jit_options=INLINE_OPTIONS)
def _choose_bracket(metric: Any, count: int, counts: Any, index: int, zeros: Any) -> Any:
    return _chi_square_bracket if metric.instance_class is FixedChiSquare else _exact_bracket


class Bounds(NamedTuple):
    """How far a term can move when one of its counts changes by 1, while no count is over some peak."""

    slope: float  # it moves by at most slope · peak ** power
    power: int
    highest: int  # the peak up to which the following hold, and a term fits 32 bits
    fall: int  # it falls by at most this
    rise: int  # and rises by at most this
    narrow: int  # the range of a change by `narrow` and that of a change by `light` together fit 16 bits
    light: int


def bounds_of(metric: Any, probes: Array) -> Bounds:
    """Give the bounds for some probes. Where they depend on the peak, they allow for references with twice theirs."""
    if isinstance(metric, FixedChiSquare):  # the bracket is p − 4pq / (p + q), give or take rounding
        slope, power, highest = 3.01 * metric.scale, 0, _HIGHEST_IN_FIXED_POINT
        fall, rise = math.ceil(slope), math.ceil(1.01 * metric.scale)
    else:
        slope = 2 if isinstance(metric, Product) else len(metric.factors)
        power = slope - 1
        highest = max(2 * int(probes.max()), 1024) if power == 1 else _UINT16_MAX
        fall = rise = slope * highest**power
    if (steps := _UINT16_MAX // (fall + rise)) < 2:
        return Bounds(float(slope), power, highest, 0, 0, 0, 0)
    light = max(steps // 4, 1)
    return Bounds(float(slope), power, highest, fall, rise, steps - light, light)
