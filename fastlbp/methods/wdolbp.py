"""WDOLBP (Premavathi and Thangaraj, 2017): the Weber descriptor's orientation jointly with uniform LBP."""

from dataclasses import dataclass

from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.kernels.features.gradients import JointCode, weber_codes
from fastlbp.kernels.features.histograms import Blocks
from fastlbp.methods.lbp import label_table, lbp, u2
from fastlbp.methods.wld import WeberMethod, even_sectors, wld_orientation

_CLASSES = 59  # of uniform LBP with 8 points


@dataclass(frozen=True, kw_only=True)
class WDOLBP(WeberMethod):
    """WDOLBP gives histograms of sector × 59 + the u2 code of LBP. The default grid of 4×4 gives 7,552 bins.

    Parameters
    ----------
    block, grid : int, optional
        As in `LBP`.
    sectors : int
        The number of sectors of the gradient's orientation.

    Examples
    --------
    >>> fastlbp.WDOLBP().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 7552)
    """

    sectors: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "sectors", even_sectors(self.sectors))

    @property
    def bins(self) -> int:
        return self.sectors * _CLASSES

    def pixel_codes(self, images: Array, blocks: Blocks | None = None) -> Array:
        return weber_codes(images, JointCode.of(self.sectors, _CLASSES), label_table(u2, 8), blocks)

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        orientation = wld_orientation(image, self.sectors)
        return {"Orientation": orientation, "LBP": lbp(image, mapping="u2"), "WDOLBP": self.codes(image)}


def wdolbp(images: ArrayLike, sectors: int = 8) -> Array:
    """Give the joint code that `WDOLBP` counts at each pixel, shaped like `images`.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    sectors : int

    Examples
    --------
    >>> fastlbp.wdolbp(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 128, 128)
    """
    return WDOLBP(sectors=sectors).codes(images)
