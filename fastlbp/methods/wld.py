"""The Weber local descriptor (Chen et al., 2010)."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.kernels.features.gradients import JointCode, weber_codes
from fastlbp.kernels.features.histograms import Blocks
from fastlbp.methods.base import image_stack
from fastlbp.methods.histogram import BlockMethod, lay_blocks


def even_sectors(sectors: int) -> int:
    if (count := whole_number("sectors", sectors, 2, 64)) % 2:
        raise InputError(f"sectors must be even, not {count}")
    return count


def wld_orientation(images: ArrayLike, sectors: int = 8) -> Array:
    """Give the sector of atan2(below − above, right − left) at each pixel, shaped like `images`.

    The sectors are centred on multiples of 2π / sectors, and a flat patch gives 0. Edges are replicated.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    sectors : int

    Examples
    --------
    >>> fastlbp.wld_orientation([[0, 0], [9, 9]]).tolist()
    [[2, 2], [2, 2]]
    """
    return weber_codes(image_stack(images), JointCode.of(even_sectors(sectors), 1)).reshape(np.shape(images))


def wld_excitation(images: ArrayLike, bins: int = 24) -> Array:
    """Give the bin of arctan(Σ(neighbour − centre) / centre) at each pixel, shaped like `images`.

    The bins are equal parts of ±π/2. At a black centre the excitation is π/2, or 0 if all neighbours are black.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    bins : int

    Examples
    --------
    >>> fastlbp.wld_excitation([[9, 9], [9, 9]]).tolist()
    [[12, 12], [12, 12]]
    """
    joint = JointCode.of(0, 1, whole_number("bins", bins, 1, 1024))
    return weber_codes(image_stack(images), joint).reshape(np.shape(images))


class WeberMethod(BlockMethod):
    """The base of WLD and WDOLBP, whose kernel counts the codes while the image is in the cache."""

    @abstractmethod
    def pixel_codes(self, images: Array, blocks: Blocks | None = None) -> Array:
        """Give the code of each pixel or, with `blocks`, the histograms."""

    def _encode(self, images: Array) -> Array:
        if not self.built_in:  # a user's subclass may make its codes in another way, so they are checked first
            return super()._encode(images)
        return self.pixel_codes(images, lay_blocks(images.shape, self.bins, self.block, self.grid))


@dataclass(frozen=True, kw_only=True)
class WLD(WeberMethod):
    """WLD gives joint histograms of the excitation and of the gradient's orientation in each block.

    The code of a pixel is (segment × T + sector) × S + the bin within the segment.

    Parameters
    ----------
    block, grid : int, optional
        As in `LBP`.
    segments, segment_bins, sectors : int
        The excitation has M segments of S bins each, and the orientation has T sectors.

    Examples
    --------
    >>> fastlbp.WLD().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 3072)
    """

    segments: int = 6
    segment_bins: int = 4
    sectors: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole("segments", 1, 32)
        self._whole("segment_bins", 1, 32)
        object.__setattr__(self, "sectors", even_sectors(self.sectors))

    @property
    def bins(self) -> int:
        return self.segments * self.sectors * self.segment_bins

    def pixel_codes(self, images: Array, blocks: Blocks | None = None) -> Array:
        joint = JointCode.of(self.sectors, self.segment_bins, self.segments * self.segment_bins)
        return weber_codes(images, joint, None, blocks)

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        return {
            "Excitation": wld_excitation(image, self.segments * self.segment_bins),
            "Orientation": wld_orientation(image, self.sectors),
            "WLD": self.codes(image),
        }


def wld(images: ArrayLike, segments: int = 6, segment_bins: int = 4, sectors: int = 8) -> Array:
    """Give the joint code that `WLD` counts at each pixel, shaped like `images`.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    segments, segment_bins, sectors : int

    Examples
    --------
    >>> fastlbp.wld(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 128, 128)
    """
    return WLD(segments=segments, segment_bins=segment_bins, sectors=sectors).codes(images)
