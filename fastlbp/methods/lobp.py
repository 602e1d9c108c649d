"""LOBP and its two halves (Fei et al., "Local Orientation Binary Pattern with Use for Palmprint Recognition")."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.arrays import Array
from fastlbp.captures.grey import as_grey
from fastlbp.captures.quality.assessment import Flaw
from fastlbp.kernels.features.gabor import lobp_counts, orientation_maps
from fastlbp.kernels.features.patterns import code_maps
from fastlbp.methods.base import map_stack
from fastlbp.methods.gabor import GaborMethod, separable_bank
from fastlbp.methods.histogram import HistogramMethod, lay_blocks


def gabor_orientation(images: ArrayLike, **bank: Any) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Give the principal orientation and its confidence (eqs. 3 and 4), as two arrays shaped like `images`.

    Orientation j is a dark line whose normal is at jπ/6; the lowest j wins a tie. Edges are replicated.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    **bank
        `frequency`, `sigma`, `kernel_size`, `orientations` and `envelope`, as in `LOBP`.

    Examples
    --------
    >>> fastlbp.gabor_orientation(fastlbp.synthetic_palms(1, 1).images)[0].max().item()
    5
    """
    return LOBP(**bank).orientation(images)


def obp(orientation: ArrayLike) -> NDArray[np.uint8]:
    """Give the orientation binary pattern (eq. 5) of maps shaped (..., h, w), as uint8 in the same shape.

    A bit is set where the neighbour's orientation equals the centre's, so a flat map gives 255.

    Parameters
    ----------
    orientation : array_like

    Examples
    --------
    >>> fastlbp.obp([[3, 3], [3, 3]]).tolist()
    [[255, 255], [255, 255]]
    """
    stack, shape = map_stack(orientation, "orientation maps")
    return code_maps(stack, equal=True).reshape(shape)


def cbp(confidence: ArrayLike) -> NDArray[np.uint8]:
    """Give the confidence binary pattern (eq. 6) of maps shaped (..., h, w), as uint8 in the same shape.

    A bit is set where the neighbour is strictly greater, so a flat map gives 0.

    Parameters
    ----------
    confidence : array_like

    Examples
    --------
    >>> fastlbp.cbp([[0, 0, 0], [0, 1, 2], [0, 0, 0]])[1, 1].item()
    16
    """
    stack, shape = map_stack(confidence, "confidence maps")
    return code_maps(stack, equal=False).reshape(shape)


@dataclass(frozen=True, kw_only=True)
class LOBP(GaborMethod, HistogramMethod):
    """LOBP gives the histograms of OBP in every block, and then those of CBP: 32,768 bins for 128×128 pixels.

    Parameters
    ----------
    frequency, sigma : float
        The Gabor filters' frequency in cycles per pixel, and the standard deviation of their envelope in pixels.
    kernel_size, orientations : int
        The side of a filter, and the number of filters.
    envelope : {"gaussian", "printed"}
        "printed" follows the formula of the LOBP paper exactly as it is printed.
    block : int
        The side of a block, in pixels.

    Examples
    --------
    >>> fastlbp.LOBP().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 32768)
    """

    # Its codes compare the responses of large filters, which are seldom equal even where the pixels are.
    tolerates: ClassVar[frozenset[str]] = frozenset({Flaw.DARK, Flaw.COARSE})
    bins: ClassVar[int] = 256
    _with_obp: ClassVar[bool] = True
    _with_cbp: ClassVar[bool] = True

    block: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole("block", 1, 4096)

    def _encode(self, images: Array) -> Array:
        blocks = lay_blocks(images.shape, self.bins, self.block)
        return lobp_counts(images, separable_bank(self), blocks, self._with_obp, self._with_cbp)

    def orientation(self, images: ArrayLike) -> tuple[Array, Array]:
        """Compute `gabor_orientation` with this method's filters."""
        grey = as_grey(images)
        orientation, confidence = orientation_maps(grey.reshape(-1, *grey.shape[-2:]), separable_bank(self))
        return orientation.reshape(grey.shape), confidence.reshape(grey.shape)

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        orientation, confidence = self.orientation(image)
        maps: dict[str, Array] = {"Orientation": orientation, "Confidence": confidence}
        if self._with_obp:
            maps["OBP"] = obp(orientation)
        if self._with_cbp:
            maps["CBP"] = cbp(confidence)
        return maps


@dataclass(frozen=True, kw_only=True)
class OBP(LOBP):
    """OBP is the half of LOBP that counts the orientation patterns.

    Parameters
    ----------
    frequency, sigma, kernel_size, orientations, envelope, block
        As in `LOBP`.

    Examples
    --------
    >>> fastlbp.OBP().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 16384)
    """

    _with_cbp = False


@dataclass(frozen=True, kw_only=True)
class CBP(LOBP):
    """CBP is the half of LOBP that counts the confidence patterns.

    Parameters
    ----------
    frequency, sigma, kernel_size, orientations, envelope, block
        As in `LOBP`.

    Examples
    --------
    >>> fastlbp.CBP().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 16384)
    """

    _with_obp = False
