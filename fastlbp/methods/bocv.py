"""BOCV (Guo, Zhang, Zhang and Zuo, 2009)."""

from dataclasses import dataclass
from typing import ClassVar

from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.gabor import GaborMethod


@dataclass(frozen=True, kw_only=True)
class BOCV(GaborMethod, CodingMethod):
    """The signs of the Gabor responses, compared by Hamming distance.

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
    >>> method = fastlbp.BOCV()
    >>> method.bits(method.transform(fastlbp.synthetic_palms(1, 1).images)).shape
    (2, 1, 6, 32, 32)
    """

    name: ClassVar[str] = "bocv"

    @property
    def planes(self) -> int:
        return self.orientations
