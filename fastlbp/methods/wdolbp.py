"""WDOLBP (Premavathi and Thangaraj, 2017): the Weber descriptor's orientation jointly with uniform LBP."""

from dataclasses import dataclass
from typing import ClassVar

from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.kernels.features.gradients import JointCode, weber_codes
from fastlbp.kernels.features.histograms import Blocks
from fastlbp.methods.histogram import BlockMethod
from fastlbp.methods.lbp import LBP, label_table, u2
from fastlbp.methods.wld import even_sectors, wld_orientation

_UNIFORM = LBP(mapping="u2")
_CLASSES = 59


@dataclass(frozen=True, kw_only=True)
class WDOLBP(BlockMethod):
    """Histograms of sector × 59 + u2 code in each cell of a 4×4 grid: 7,552 bins.

    Parameters
    ----------
    block, grid : int, optional
        The side of a histogram's square in pixels, or else the number of squares a side.
    sectors : int
        Of the gradient's orientation.

    Examples
    --------
    >>> fastlbp.WDOLBP().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 7552)
    """

    name: ClassVar[str] = "wdolbp"

    sectors: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "sectors", even_sectors(self.sectors))

    @property
    def bins(self) -> int:
        return self.sectors * _CLASSES

    def _codes(self, images: Array, blocks: Blocks | None = None) -> Array:
        return weber_codes(images, JointCode.of(self.sectors, _CLASSES), label_table(u2, 8), blocks)

    def _histograms(self, images: Array, blocks: Blocks) -> Array:
        return self._codes(images, blocks) if self.built_in else super()._histograms(images, blocks)

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        orientation = wld_orientation(image, self.sectors)
        return {"Orientation": orientation, **_UNIFORM.stages(image), "WDOLBP": self.codes(image)}


def wdolbp(images: ArrayLike, sectors: int = 8) -> Array:
    """The joint code that `WDOLBP` counts, at each pixel.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    sectors : int

    Returns
    -------
    ndarray of int
        Shaped like `images`.

    Examples
    --------
    >>> fastlbp.wdolbp(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 128, 128)
    """
    return WDOLBP(sectors=sectors).codes(images)
