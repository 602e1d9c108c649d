"""Block histograms, and the base of the methods whose features they are."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.kernels.features.histograms import Blocks, histograms
from fastlbp.methods.base import Method, image_stack, in_chunks, map_stack

MOST_BINS = 1 << 26
_MOST_MAPS = 2  # LOBP counts OBP and CBP


def lay_blocks(shape: tuple[int, ...], bins: int, block: int | None = None, grid: int | None = None) -> Blocks:
    """Squares of `block` pixels, or a `grid` × `grid` division. Pixels left over are dropped."""
    height, width = shape[-2:]
    if grid is None:
        side = whole_number("block", block, 1)
        blocks = Blocks(height // side, width // side, side, side, bins)
    else:
        grid = whole_number("grid", grid, 1)
        blocks = Blocks(grid, grid, height // grid, width // grid, bins)
    if 0 in blocks:
        division = f"a block of {block} pixels" if grid is None else f"a grid of {grid}×{grid}"
        raise InputError(f"an image of {height}×{width} pixels is too small for {division}")
    if blocks.rows * blocks.columns * bins > MOST_BINS:
        raise InputError(f"{blocks.rows}×{blocks.columns} histograms of {bins:,} bins exceed {MOST_BINS:,} bins")
    return blocks


def block_histograms(codes: ArrayLike, block: int = 16, *, bins: int = 256, grid: int | None = None) -> Array:
    """Counts of the codes in each block of maps shaped (..., h, w), as (..., blocks × bins).

    Blocks run row by row; incomplete ones at the right and bottom are dropped. `grid` divides the map into
    that many blocks a side instead. Counts are uint16, or uint32 for blocks of over 65,535 pixels.
    """
    stack, shape = map_stack(codes, "codes")
    bins = whole_number("bins", bins, 1)
    blocks = lay_blocks(shape, bins, block, grid)
    if stack.dtype.kind == "f":
        raise InputError(f"codes must be integers, not {stack.dtype}")
    if stack.dtype != np.uint8 or bins < 256:
        if stack.size and (stack.min() < 0 or stack.max() >= bins):
            raise InputError(f"codes run from {stack.min()} to {stack.max()}, outside the {bins} bins")
        stack = stack.astype(np.min_scalar_type(bins - 1), copy=False)
    counts = histograms(stack, blocks)
    return counts.reshape(*shape[:-2], counts.shape[1])


@dataclass(frozen=True, kw_only=True)
class HistogramMethod(Method):
    """A method whose features are rows of histograms, compared by a plain metric: chi-square by default."""

    @property
    @abstractmethod
    def bins(self) -> int:
        """The length of one histogram."""

    def blank(self, features: Array) -> Array:
        if features.shape[1] % self.bins:  # no longer histograms, as after PCA
            return np.zeros(len(features), bool)
        # A flat image fills at most one bin of each histogram. The first one rules out nearly every row.
        flat = np.count_nonzero(features[:, : self.bins], axis=1) <= 1
        # So does any image in blocks of one pixel, but not with the same bin throughout each of its maps.
        filled = features[flat].reshape(-1, features.shape[1] // self.bins, self.bins) != 0
        flat[flat] = (filled.sum(axis=2) <= 1).all(axis=1) & (filled.any(axis=1).sum(axis=1) <= _MOST_MAPS)
        return flat


@dataclass(frozen=True, kw_only=True)
class BlockMethod(HistogramMethod):
    """Histograms in squares of `block` pixels, or in a `grid` × `grid` division of the image."""

    _default_division: ClassVar[tuple[str, int]] = ("grid", 4)

    block: int | None = None
    grid: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.block is not None and self.grid is not None:
            raise InputError("give block or grid, not both")
        if self.block is None and self.grid is None:
            object.__setattr__(self, *self._default_division)
        self._whole("grid" if self.block is None else "block", 1, 4096)

    @abstractmethod
    def _codes(self, images: Array) -> Array:
        """The bin of each pixel of a checked stack."""

    def codes(self, images: ArrayLike) -> Array:
        """The code of each pixel, shaped like `images`: (n, h, w) or (h, w)."""
        return self._codes(image_stack(images)).reshape(np.shape(images))

    def _encode(self, images: Array) -> Array:
        blocks = lay_blocks(images.shape, self.bins, self.block, self.grid)
        return in_chunks(lambda chunk: self._count(chunk, blocks), images)

    def _count(self, images: Array, blocks: Blocks) -> Array:
        return histograms(self._codes(images), blocks)
