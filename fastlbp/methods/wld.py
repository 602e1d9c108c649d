"""The Weber local descriptor (Chen et al., 2010)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.kernels.features.gradients import JointCode, weber_codes
from fastlbp.kernels.features.histograms import Blocks
from fastlbp.methods.base import image_stack
from fastlbp.methods.histogram import BlockMethod


def even_sectors(sectors: int) -> int:
    if (count := whole_number("sectors", sectors, 2, 64)) % 2:
        raise InputError(f"sectors must be even, not {count}")
    return count


def wld_orientation(images: ArrayLike, sectors: int = 8) -> Array:
    """The sector of atan2(below − above, right − left) at each pixel, 0 on a flat patch.

    Sectors are centred on multiples of 2π / sectors. Edges are replicated.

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
    >>> fastlbp.wld_orientation([[0, 0], [9, 9]]).tolist()
    [[2, 2], [2, 2]]
    """
    return weber_codes(image_stack(images), JointCode.of(even_sectors(sectors), 1)).reshape(np.shape(images))


def wld_excitation(images: ArrayLike, bins: int = 24) -> Array:
    """The bin of arctan(Σ(neighbour − centre) / centre) at each pixel, among equal parts of ±π/2.

    At a black centre the excitation is π/2, or 0 if the neighbours are black too.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    bins : int

    Returns
    -------
    ndarray of int
        Shaped like `images`.

    Examples
    --------
    >>> fastlbp.wld_excitation([[9, 9], [9, 9]]).tolist()
    [[12, 12], [12, 12]]
    """
    joint = JointCode.of(0, 1, whole_number("bins", bins, 1, 1024))
    return weber_codes(image_stack(images), joint).reshape(np.shape(images))


@dataclass(frozen=True, kw_only=True)
class WLD(BlockMethod):
    """Joint histograms of excitation, in M `segments` of S `segment_bins`, and T `sectors` of orientation.

    The code is (segment × T + sector) × S + the bin within the segment.

    Parameters
    ----------
    block, grid : int, optional
        The side of a histogram's square in pixels, or else the number of squares a side.
    segments, segment_bins, sectors : int

    Examples
    --------
    >>> fastlbp.WLD().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 3072)
    """

    name: ClassVar[str] = "wld"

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

    def _codes(self, images: Array, blocks: Blocks | None = None) -> Array:
        joint = JointCode.of(self.sectors, self.segment_bins, self.segments * self.segment_bins)
        return weber_codes(images, joint, None, blocks)

    def _histograms(self, images: Array, blocks: Blocks) -> Array:
        return self._codes(images, blocks) if self.built_in else super()._histograms(images, blocks)

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        return {
            "Excitation": wld_excitation(image, self.segments * self.segment_bins),
            "Orientation": wld_orientation(image, self.sectors),
            "WLD": self.codes(image),
        }


def wld(images: ArrayLike, segments: int = 6, segment_bins: int = 4, sectors: int = 8) -> Array:
    """The joint code that `WLD` counts, at each pixel.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    segments, segment_bins, sectors : int

    Returns
    -------
    ndarray of int
        Shaped like `images`.

    Examples
    --------
    >>> fastlbp.wld(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 128, 128)
    """
    return WLD(segments=segments, segment_bins=segment_bins, sectors=sectors).codes(images)
