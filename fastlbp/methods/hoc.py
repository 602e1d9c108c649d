"""Half-orientation code (Fei, Xu and Zhang, 2016)."""

from dataclasses import dataclass

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.features.grid import winners
from fastlbp.methods.coding import CodingMethod, Symbol, binary_planes
from fastlbp.methods.gabor import GaborMethod, rotated_axes


@dataclass(frozen=True, kw_only=True)
class HOC(GaborMethod, CodingMethod):
    """HOC cuts each filter in two, and keeps the strongest orientation of each half in each cell.

    The distance is the share of the codes that differ.

    Parameters
    ----------
    frequency, sigma, kernel_size, orientations, envelope, step, shift
        As in `BOCV`.

    Examples
    --------
    >>> method = fastlbp.HOC()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 1, 6, 32, 32)
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole("orientations", 2, 16)

    @property
    def planes(self) -> int:
        return 2 * (self.orientations - 1).bit_length()

    def filters(self) -> Array:
        _, along = rotated_axes(self.kernel_size, self.orientations)
        inside = np.concatenate([along > 1e-6, along < -1e-6])
        halves = np.tile(self.raw_filters(), (2, 1, 1)) * inside
        if self.envelope == "printed":
            return halves
        return halves - inside * halves.sum(axis=(1, 2), keepdims=True) / inside.sum(axis=(1, 2), keepdims=True)

    def binarise(self, responses: Array) -> Array:
        count, _, rows, columns = responses.shape
        codes = winners(responses.reshape(2 * count, self.orientations, rows, columns))
        return binary_planes(codes, self.planes // 2).reshape(count, self.planes, rows, columns)

    def symbols(self) -> list[Symbol]:
        bits = self.planes // 2
        return [Symbol(tuple(range(first, first + bits)), 1 - np.eye(2**bits)) for first in (0, bits)]
