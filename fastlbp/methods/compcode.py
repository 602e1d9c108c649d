"""Competitive code (Kong and Zhang, 2004)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.kernels.features.grid import winners
from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.gabor import GaborMethod


@dataclass(frozen=True, kw_only=True)
class CompCode(GaborMethod, CodingMethod):
    """The winning orientation o as the bits [(o − k) mod 6 < 3], whose Hamming distance is the angle between two.

    Parameters
    ----------
    frequency, sigma, kernel_size, orientations
        The Gabor bank: cycles a pixel, the envelope's deviation, a filter's side, and how many there are.
    envelope : {"gaussian", "printed"}
        The second is the LOBP paper's formula as it is printed.
    step, shift : int
        Pixels between cells, and the cells by which two templates may be moved on each axis.

    Examples
    --------
    >>> method = fastlbp.CompCode()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 1, 3, 32, 32)
    """

    name: ClassVar[str] = "compcode"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.orientations % 2:
            raise InputError(f"compcode needs an even number of orientations, not {self.orientations}")

    @property
    def planes(self) -> int:
        return self.orientations // 2

    def _bits(self, responses: Array) -> Array:
        orientation = winners(responses)[:, np.newaxis]
        k = np.arange(self.planes, dtype=np.uint8)[:, np.newaxis, np.newaxis]
        return (orientation >= k) & (orientation < k + self.planes)
