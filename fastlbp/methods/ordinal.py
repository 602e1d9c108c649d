"""Ordinal code (Sun, Tan, Wang and Li, 2005)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.gabor import rotated_axes


@dataclass(frozen=True, kw_only=True)
class OrdinalCode(CodingMethod):
    """Ordinal code keeps the sign of the difference between two elongated Gaussian filters at right angles.

    Parameters
    ----------
    sigma_along, sigma_across : float
        The standard deviations of the Gaussian, in pixels.
    kernel_size, orientations : int
        The side of a filter, and the number of filters. Three filters lie at 0°, 30° and 60°.
    step, shift : int
        As in `BOCV`.

    Examples
    --------
    >>> method = fastlbp.OrdinalCode()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 1, 3, 32, 32)
    """

    name: ClassVar[str] = "ordinal"

    sigma_along: float = 4.0
    sigma_across: float = 3.0
    kernel_size: int = 35
    orientations: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._real("sigma_along", 0.3, 100)
        self._real("sigma_across", 0.3, 100)
        self._odd("kernel_size", 3, 255)
        self._whole("orientations", 1, 32)
        if self.sigma_along < 1.01 * self.sigma_across:
            raise InputError("sigma_along must be greater than sigma_across")

    @property
    def planes(self) -> int:
        return self.orientations

    def filters(self) -> Array:
        across, along = rotated_axes(self.kernel_size, 2 * self.orientations)
        lobes = np.exp(-((along / self.sigma_along) ** 2 + (across / self.sigma_across) ** 2) / 2)
        lobes /= lobes.sum(axis=(1, 2), keepdims=True)
        return lobes[: self.orientations] - lobes[self.orientations :]
