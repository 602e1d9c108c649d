"""BOCV (Guo, Zhang, Zhang and Zuo, 2009)."""

from dataclasses import dataclass
from typing import ClassVar

from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.gabor import GaborMethod


@dataclass(frozen=True, kw_only=True)
class BOCV(GaborMethod, CodingMethod):
    """The signs of the Gabor responses, compared by Hamming distance."""

    name: ClassVar[str] = "bocv"

    @property
    def planes(self) -> int:
        return self.orientations
