"""scikit-image's `local_binary_pattern`, with its signature and conventions, on fastlbp's kernels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.arrays import Array
from fastlbp.errors import InputError, real_number, whole_number
from fastlbp.kernels.features.patterns import circular_codes, least_rotations
from fastlbp.methods.base import map_stack
from fastlbp.methods.lbp import Labeller, apply_mapping, label_uniform, riu2, uniform_patterns

__all__ = ["local_binary_pattern"]

_TIES_COUNT = -np.finfo(np.float64).tiny  # a neighbour must exceed the centre by more than this, so a tie sets the bit
_MOST_CHANNELS = 4


def _nri_uniform(codes: Array, points: int) -> Array:
    """Number the patterns as scikit-image does: all zeros, each rotation of each run of ones, all ones, the rest."""
    patterns = uniform_patterns(points).astype(np.int64)
    ones = np.bitwise_count(patterns).astype(np.int64)
    run_start = patterns & ~(patterns << 1 | patterns >> points - 1)
    rotation = -np.bitwise_count(run_start - 1).astype(np.int64) % points
    labels = 1 + (ones - 1) * points + rotation
    labels[[0, -1]] = 0, len(patterns) - 1
    return label_uniform(codes, points, labels, len(patterns))


_METHODS: dict[str, Labeller | None] = {
    "default": None,
    "ror": least_rotations,
    "uniform": riu2,
    "nri_uniform": _nri_uniform,
}


def local_binary_pattern(image: ArrayLike, P: int, R: float, method: str = "default") -> NDArray[np.float64]:
    """Give the LBP of an (h, w) image, or of each image of a stack, from `P` points on a circle of radius `R`.

    As in scikit-image, pixels are taken as they are, the border is zero, and a tie sets the bit.
    `method` is "default", "ror", "uniform" or "nri_uniform". `P` is at most 32. A colour image is refused.
    """
    if not isinstance(method, str) or method.lower() not in _METHODS:
        raise InputError(f"method must be one of {', '.join(_METHODS)}, not {method!r}")
    points, radius = whole_number("P", P, 2, 32), real_number("R", R, 0, 1000)
    stack, shape = map_stack(image, "images")
    if len(shape) > 2 and shape[-1] <= _MOST_CHANNELS:
        raise InputError(
            f"shape {shape} looks like colour channels: the image must be a 2-dimensional array (h, w), "
            "or a stack (n, h, w)"
        )
    angles = 2 * np.pi * np.arange(points) / points
    dy, dx = np.round(-radius * np.sin(angles), 5), np.round(radius * np.cos(angles), 5)
    codes = circular_codes(stack, dy, dx, _TIES_COUNT, replicate=False)
    if labeller := _METHODS[method.lower()]:
        codes = apply_mapping(labeller, codes, points)
    return codes.reshape(shape).astype(np.float64)
