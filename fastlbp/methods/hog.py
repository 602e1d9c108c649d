"""Histograms of oriented gradients (Dalal and Triggs, 2005), a baseline of the WDOLBP paper."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.kernels.features.gradients import gradient_maps
from fastlbp.kernels.features.histograms import Blocks, histograms
from fastlbp.methods.base import image_stack
from fastlbp.methods.histogram import BlockMethod

_EPSILON = 1e-5
_CLIP = 0.2


def _unit(vectors: Array) -> Array:
    return vectors / np.sqrt(np.einsum("...k,...k", vectors, vectors) + _EPSILON**2)[..., np.newaxis]


@dataclass(frozen=True, kw_only=True)
class HOG(BlockMethod):
    """HOG sums the gradient's magnitude by unsigned orientation in each cell, and normalises 2×2 cells by L2-Hys.

    The features are float32, in the order of scikit-image's `hog`.

    Parameters
    ----------
    block, grid : int, optional
        They set the cells, as they set the blocks of `LBP`.
    orientations : int

    Examples
    --------
    >>> fastlbp.HOG().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 324)
    """

    orientations: int = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole("orientations", 2, 180)

    @property
    def bins(self) -> int:
        return self.orientations

    def pixel_codes(self, images: Array) -> Array:
        return gradient_maps(images, self.orientations)[0]

    def _count(self, images: Array, blocks: Blocks) -> Array:
        if min(blocks.rows, blocks.columns) < 2:
            raise InputError(f"HOG needs at least 2×2 cells, and these images have {blocks.rows}×{blocks.columns}")
        codes, magnitudes = gradient_maps(images, self.orientations)
        cells = histograms(codes, blocks, magnitudes).reshape(-1, blocks.rows, blocks.columns, self.bins)
        cells /= blocks.height * blocks.width
        squares = np.concatenate([cells[:, :-1, :-1], cells[:, :-1, 1:], cells[:, 1:, :-1], cells[:, 1:, 1:]], 3)
        normalised = _unit(np.minimum(_unit(squares), _CLIP)).astype(np.float32)
        return normalised.reshape(len(images), np.prod(squares.shape[1:]))

    def blank(self, features: Array) -> Array:
        return np.logical_not(features.any(axis=1))

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        codes, magnitudes = gradient_maps(image_stack(image), self.orientations)
        return {"Orientation": codes[0], "Magnitude": magnitudes[0]}


def hog_orientation(images: ArrayLike, orientations: int = 9) -> Array:
    """Give the bin of the gradient's angle at each pixel, among equal parts of 0 to π, shaped like `images`.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    orientations : int

    Examples
    --------
    >>> fastlbp.hog_orientation(fastlbp.synthetic_palms(1, 1).images).max().item()
    8
    """
    return HOG(orientations=orientations).codes(images)
