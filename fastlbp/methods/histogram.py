"""Block histograms, and the base of the methods whose features they are."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.kernels.features.histograms import Blocks, histograms
from fastlbp.methods import METHODS
from fastlbp.methods.base import Method, image_stack, in_chunks, is_users_code, map_stack, specimens

_MOST_BINS = 1 << 26
_MOST_MAPS = 2  # LOBP has histograms of two maps, OBP and CBP


def lay_blocks(shape: tuple[int, ...], bins: int, block: int | None = None, grid: int | None = None) -> Blocks:
    """Lay out squares of `block` pixels, or a `grid` × `grid` division. Pixels left over are dropped."""
    (height, width), bins = shape[-2:], whole_number("bins", bins, 1)
    if grid is None:
        side = whole_number("block", block, 1)
        blocks = Blocks(height // side, width // side, side, side, bins)
    else:
        grid = whole_number("grid", grid, 1)
        blocks = Blocks(grid, grid, height // grid, width // grid, bins)
    if 0 in blocks:
        division = f"a block of {block} pixels" if grid is None else f"a grid of {grid}×{grid}"
        raise InputError(f"an image of {height}×{width} pixels is too small for {division}")
    if blocks.rows * blocks.columns * bins > _MOST_BINS:
        raise InputError(f"{blocks.rows}×{blocks.columns} histograms of {bins:,} bins exceed {_MOST_BINS:,} bins")
    return blocks


def _checked_bins(codes: Array, bins: int, what: str) -> Array:
    """Check the codes, and give them in the kernel's type. A code outside the bins would overwrite other memory."""
    if codes.dtype.kind == "f":
        raise InputError(f"{what} must be integers, not {codes.dtype}")
    if codes.dtype == np.uint8 and bins >= 256:
        return codes
    if codes.size and (codes.min() < 0 or codes.max() >= bins):
        raise InputError(f"{what} run from {codes.min()} to {codes.max()}, outside the {bins} bins")
    return codes.astype(np.min_scalar_type(bins - 1), copy=False)


def block_histograms(codes: ArrayLike, block: int = 16, *, bins: int = 256, grid: int | None = None) -> Array:
    """Count the codes in each block of maps shaped (..., h, w), and give the counts as (..., blocks × bins).

    The blocks are taken row by row, and incomplete ones at the right and the bottom are dropped. The counts are
    uint16, or uint32 for blocks of over 65,535 pixels.

    Parameters
    ----------
    codes : array_like of int
    block : int
        The side of a block, in pixels.
    bins : int
        Every code must be from 0 to `bins` − 1.
    grid : int, optional
        The number of blocks along each side of the map. It is used in place of `block`.

    Examples
    --------
    >>> fastlbp.block_histograms([[0, 1], [1, 1]], 2, bins=2).tolist()
    [1, 3]
    """
    stack, shape = map_stack(codes, "codes")
    blocks = lay_blocks(shape, bins, block, grid)
    counts = histograms(_checked_bins(stack, bins, "codes"), blocks)
    return counts.reshape(*shape[:-2], counts.shape[1])


def flat_histograms(features: Array, bins: int) -> Array:
    """Mark the rows of histograms, of `bins` each, that are those of a flat image."""
    if features.shape[1] % bins:  # the rows are not histograms any more, as after PCA
        return np.zeros(len(features), bool)
    # A flat image fills at most one bin of each histogram. The first histogram rules out nearly every row.
    flat = np.count_nonzero(features[:, :bins], axis=1) <= 1
    if not np.count_nonzero(flat):
        return flat
    # In blocks of one pixel, every image does that. But only a flat one fills the same bin throughout each map.
    filled = features[flat].reshape(-1, features.shape[1] // bins, bins) != 0
    flat[flat] = (filled.sum(axis=2) <= 1).all(axis=1) & (filled.any(axis=1).sum(axis=1) <= _MOST_MAPS)
    return flat


@dataclass(frozen=True, kw_only=True)
class HistogramMethod(Method):
    """A method whose features are rows of histograms, compared by a plain metric: chi-square by default."""

    metric: ClassVar[str | None] = "chi2"

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A built-in kernel makes its own codes, and with fewer bins it would write outside the histograms.
        if "bins" in vars(cls) and "_encode" not in vars(cls) and is_users_code(cls):
            from_built_in = any(getattr(parent, "name", None) in METHODS for parent in cls.__mro__[1:])
            if from_built_in and getattr(cls, "_count", None) is not BlockMethod._count:
                raise InputError(f"{cls.__name__} cannot change the bins of its parent: subclass BlockMethod instead")

    @property
    @abstractmethod
    def bins(self) -> int:
        """The length of one histogram."""

    def blank(self, features: Array) -> Array:
        return flat_histograms(features, self.bins)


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

    def changed(self, **parameters: Any) -> Self:
        division = dict.fromkeys(("block", "grid")) if {"block", "grid"} & parameters.keys() else {}
        return super().changed(**division | parameters)

    def pixel_codes(self, images: Array) -> Array:
        """Give the bin of each pixel of a stack of grey images (n, h, w)."""
        raise InputError(f"{type(self).__name__} must define pixel_codes(self, images)")

    def codes(self, images: ArrayLike) -> Array:
        """Give the code of each pixel, shaped like `images`: (n, h, w) or (h, w)."""
        stack = image_stack(images)
        codes = self._checked_codes(stack) if len(stack) else self._checked_codes(specimens(*stack.shape[1:]))[:0]
        return codes.reshape(np.shape(images))

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        return {"Codes": self.codes(image)}

    def _checked_codes(self, images: Array) -> Array:
        if self.built_in:
            return self.pixel_codes(images)
        codes, shape = map_stack(self.pixel_codes(images.copy()), f"the codes of {self.name}")
        if shape != images.shape:
            raise InputError(f"{self.name} must give a code for each pixel: shape {images.shape}, not {shape}")
        return _checked_bins(codes, self.bins, f"the codes of {self.name}")

    def _encode(self, images: Array) -> Array:
        blocks = lay_blocks(images.shape, self.bins, self.block, self.grid)
        return in_chunks(lambda chunk: self._count(chunk, blocks), images)

    def _count(self, images: Array, blocks: Blocks) -> Array:
        return histograms(self._checked_codes(images), blocks)
