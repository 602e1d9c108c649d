"""Competitive code (Kong and Zhang, 2004)."""

from dataclasses import dataclass

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.kernels.features.grid import winners
from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.gabor import GaborMethod


@dataclass(frozen=True, kw_only=True)
class CompCode(GaborMethod, CodingMethod):
    """Competitive code keeps the orientation with the strongest response in each cell.

    Orientation o is stored as the bits [(o − k) mod 6 < 3], so the Hamming distance measures the angle between two.

    Parameters
    ----------
    frequency, sigma, kernel_size, orientations, envelope, step, shift
        As in `BOCV`.

    Examples
    --------
    >>> method = fastlbp.CompCode()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 1, 3, 32, 32)
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.orientations % 2:
            raise InputError(f"compcode needs an even number of orientations, not {self.orientations}")

    @property
    def planes(self) -> int:
        return self.orientations // 2

    def binarise(self, responses: Array) -> Array:
        orientation = winners(responses)[:, np.newaxis]
        k = np.arange(self.planes, dtype=np.uint8)[:, np.newaxis, np.newaxis]
        return (orientation >= k) & (orientation < k + self.planes)
