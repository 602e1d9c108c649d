"""Discriminative and robust competitive code (Xu, Fei, Wen and Zhang, 2016)."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.features.grid import winners
from fastlbp.methods.coding import CodingMethod, Symbol, binary_planes
from fastlbp.methods.gabor import GaborMethod


@dataclass(frozen=True, kw_only=True)
class DRCC(GaborMethod, CodingMethod):
    """DRCC keeps the strongest orientation in each cell of the blurred image, and one side bit.

    That bit is set if the next orientation responds at least as much as the previous one. A cell costs 1 if the
    orientations differ, and ½ if only the side bits do.

    Parameters
    ----------
    frequency, sigma, kernel_size, orientations, envelope, step, shift
        As in `BOCV`.
    blur : float
        The standard deviation of the Gaussian blur, in pixels.

    Examples
    --------
    >>> method = fastlbp.DRCC()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 1, 4, 32, 32)
    """

    planes: ClassVar[int] = 4

    blur: float = 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole("orientations", 3, 8)
        self._real("blur", 0, 10)

    def filters(self) -> Array:
        # Blurring the filters has the same effect as blurring the image, and needs no pass over all the pixels.
        reach = math.ceil(3 * self.blur)
        taps = np.exp(-((np.arange(-reach, reach + 1) / max(self.blur, 0.01)) ** 2) / 2)
        blur = np.array([np.convolve(row, taps / taps.sum()) for row in np.eye(self.kernel_size)])
        return blur.T @ super().filters() @ blur

    def binarise(self, responses: Array) -> Array:
        orientation = winners(responses)
        codes = orientation.copy()
        for j in range(self.orientations):
            side = responses[:, (j + 1) % self.orientations] >= responses[:, j - 1]
            codes += ((orientation == j) & side) * np.uint8(8)
        return binary_planes(codes, self.planes)

    def symbols(self) -> list[Symbol]:
        codes = np.arange(16)
        return [Symbol((0, 1, 2, 3), 2 - np.eye(16) - np.equal.outer(codes % 8, codes % 8))]
