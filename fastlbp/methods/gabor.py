"""The bank of real Gabor filters that LOBP and the coding methods share."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.features.gabor import EVEN, GROUP, Bank, gabor_filters, gabor_waves
from fastlbp.methods.base import Method


def rotated_axes(size: int, orientations: int) -> tuple[Array, Array]:
    """Give each pixel's place across and along the line of each orientation, shaped (orientations, size, size)."""
    offsets = np.arange(size) - size // 2
    turns = np.exp(-1j * np.pi * np.arange(orientations) / orientations)
    places = np.multiply.outer(turns, offsets + 1j * offsets[:, np.newaxis])
    return places.real, places.imag


@dataclass(frozen=True, kw_only=True)
class GaborMethod(Method):
    """Filter j is exp(−(x² + y²) / 2σ²) · cos(2πμ(x cos θ + y sin θ)) / 2πσ² minus its mean, with θ = jπ/n.

    `envelope="printed"` is the form in Fei et al.'s eq. 1: exp(−π(x² + y²) / σ²), with the mean kept.
    """

    frequency: float = 0.0916
    sigma: float = 5.6179
    kernel_size: int = 35
    orientations: int = 6
    envelope: str = "gaussian"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._real("frequency", 0.001, 0.5)
        self._real("sigma", 0.1, 100)
        self._odd("kernel_size", 3, 255)
        self._whole("orientations", 2, 64)
        self._choice("envelope", ("gaussian", "printed"))

    def waves(self) -> tuple[Array, Array]:
        """Give the complex factors of the filters along x and y: see `gabor_waves`."""
        spread = np.pi if self.envelope == "printed" else 0.5
        return gabor_waves(self.frequency, self.sigma, self.kernel_size, self.orientations, spread)

    def raw_filters(self) -> Array:
        return gabor_filters(*self.waves(), zero_mean=False)

    def filters(self) -> Array:
        """Give the bank, shaped (orientations, size, size). It is applied to 255 − image."""
        return gabor_filters(*self.waves(), zero_mean=self.envelope != "printed")


@lru_cache(maxsize=32)
def separable_bank(method: GaborMethod) -> Bank:
    """Give the method's filters as separable terms, which apply to the image itself and not to 255 − image."""
    count, radius = method.orientations, method.kernel_size // 2
    across, down = method.waves()
    odds = GROUP - EVEN
    terms = GROUP * max(count // 2 // EVEN + 1, -(-((count - 1) // 2) // odds))
    taps = np.zeros((2, terms, radius + 1), np.float32)
    parts = np.zeros((count, 2), np.int64)
    weights = np.zeros((count, 3), np.float32)
    for j in range(count):
        mirror = min(j, count - j)  # two mirrored orientations share their terms, and differ in the odd one's sign
        parts[j, 0] = even = mirror // EVEN * GROUP + mirror % EVEN
        taps[:, even] = -across[mirror, radius:].real, down[mirror, radius:].real
        if 0 < 2 * mirror < count:
            parts[j, 1] = odd = (mirror - 1) // odds * GROUP + EVEN + (mirror - 1) % odds
            taps[:, odd] = across[mirror, radius:].imag, down[mirror, radius:].imag
            weights[j, 0] = 1 if j == mirror else -1
        total = across[mirror].real.sum() * down[mirror].real.sum()
        weights[j, 1:] = (0, 255 * total) if method.envelope == "printed" else (total / method.kernel_size**2, 0)
    return Bank(taps[0].reshape(-1, GROUP, radius + 1).transpose(0, 2, 1).copy(), taps[1], parts, weights)
