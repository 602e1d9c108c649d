"""Binary orientation co-occurrence vector (Guo, Zhang, Zhang and Zuo, 2009)."""

from dataclasses import dataclass

from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.gabor import GaborMethod


@dataclass(frozen=True, kw_only=True)
class BOCV(GaborMethod, CodingMethod):
    """BOCV keeps the signs of the Gabor responses on a grid of cells, and compares them by Hamming distance.

    Parameters
    ----------
    frequency, sigma, kernel_size, orientations, envelope
        The Gabor filters, as in `LOBP`.
    step : int
        The distance between two cells, in pixels.
    shift : int
        The number of cells by which one template may be moved against the other, on each axis.

    Examples
    --------
    >>> method = fastlbp.BOCV()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 1, 6, 32, 32)
    """

    @property
    def planes(self) -> int:
        return self.orientations
