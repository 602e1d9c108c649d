"""E-BOCV (Zhang, Li and Niu, 2012)."""

from dataclasses import dataclass

import numpy as np

from fastlbp.arrays import Array
from fastlbp.methods.coding import CodingMethod, Symbol, hamming_costs
from fastlbp.methods.gabor import GaborMethod

_UNEQUAL_BITS, _UNEQUAL_MASKS = 9, 11  # the costs 0.45 and 0.55, in twentieths


@dataclass(frozen=True, kw_only=True)
class EBOCV(GaborMethod, CodingMethod):
    """E-BOCV is BOCV with a mask of the fragile bits. Its planes alternate between signs and masks.

    Two bits cost 0.45 if both are stable and they differ, and 0.55 if only one of them is fragile.

    Parameters
    ----------
    frequency, sigma, kernel_size, orientations, envelope, step, shift
        As in `BOCV`.
    fragile : float
        The share of each plane's bits that is fragile. They are those of the weakest responses.

    Examples
    --------
    >>> method = fastlbp.EBOCV()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 1, 12, 32, 32)
    """

    fragile: float = 0.08

    def __post_init__(self) -> None:
        super().__post_init__()
        self._real("fragile", 0, 0.9)

    @property
    def planes(self) -> int:
        return 2 * self.orientations

    def binarise(self, responses: Array) -> Array:
        count, filters, rows, columns = responses.shape
        strength = abs(responses).reshape(count, filters, rows * columns)
        weakest = round(self.fragile * rows * columns)
        limit = np.partition(strength, weakest - 1)[..., weakest - 1, np.newaxis] if weakest else -1
        masks = (strength <= limit).reshape(responses.shape)
        return np.stack([responses > 0, masks], axis=2).reshape(count, self.planes, rows, columns)

    def symbols(self) -> list[Symbol]:
        # The costs of one orientation's sign and mask, and then the sums for two orientations, which fill a symbol.
        one = np.zeros((4, 4), int)
        one[0, 1] = one[1, 0] = _UNEQUAL_BITS
        two = (one[:, np.newaxis, :, np.newaxis] + one[:, np.newaxis]).reshape(16, 16)
        bits = [Symbol(planes, two if len(planes) == 4 else one) for planes, _ in super().symbols()]
        masks = [tuple(range(first, self.planes, 2))[:4] for first in range(1, self.planes, 8)]
        return bits + [Symbol(planes, _UNEQUAL_MASKS * hamming_costs(len(planes))) for planes in masks]

    def cell_cost(self, symbols: list[Symbol]) -> int:
        return (_UNEQUAL_BITS + _UNEQUAL_MASKS) * self.orientations
