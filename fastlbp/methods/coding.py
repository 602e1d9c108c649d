"""The base of the methods that keep a few bits at each point of a grid, and match them over shifts."""

import json
import math
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh32_hexdigest

from fastlbp.arrays import Array
from fastlbp.captures.quality.assessment import Flaw
from fastlbp.errors import InputError
from fastlbp.kernels.features.grid import FoldedBank, fold_bank, grid_responses
from fastlbp.methods.base import Method, image_stack, in_chunks

MOST_SHIFT = 32


class Symbol(NamedTuple):
    """Up to four bit planes, the lowest bit first, and the cost of each pair of their values."""

    planes: tuple[int, ...]
    costs: Array  # symmetric, of small whole numbers


class Search(NamedTuple):
    """The poses in which two templates are compared. A pose is a pair of views and a shift.

    The grid is cut into `patches` × `patches` parts. Each 2×2 of them is a block, which finds its own best pose. If the
    blocks are `tethered`, the whole hand takes one pose, and each block shifts by at most a cell from it. A cell that
    then leaves the other template costs as much as random bits do, and no block costs more than that.
    """

    shifts: list[tuple[int, int]]  # in cells, (0, 0) first
    views: int = 1
    patches: int = 1
    checkerboard: bool = False  # compare every second cell only
    penalty: float = 0.0  # for each squared cell of shift
    view_pairs: Sequence[tuple[int, int]] = ()  # each must also occur reversed, so that the distance is symmetric
    tethered: bool = False

    def meetings(self) -> Sequence[tuple[int, int]]:
        """Give the pairs of views. By default, view i of one template is paired with `views − 1 − i` of the other."""
        return self.view_pairs or [(view, self.views - 1 - view) for view in range(self.views)]


def hamming_costs(bits: int) -> Array:
    return np.bitwise_count(np.bitwise_xor.outer(np.arange(2**bits), np.arange(2**bits)))


def binary_planes(values: Array, bits: int) -> Array:
    """Split maps (n, h, w) into their bits (n, bits, h, w), the lowest first."""
    return values[:, np.newaxis] & (1 << np.arange(bits, dtype=np.uint8))[:, np.newaxis, np.newaxis] != 0


def packed_cells(bits: Array) -> Array:
    """Pack maps of bits (..., rows, columns) into bytes (..., ⌈cells / 8⌉), with the first cell in the lowest bit."""
    return np.packbits(bits.reshape(*bits.shape[:-2], bits.shape[-2] * bits.shape[-1]), axis=-1, bitorder="little")


def square_shifts(reach: int) -> list[tuple[int, int]]:
    steps = sorted(range(-reach, reach + 1), key=abs)
    return list(product(steps, steps))


@lru_cache(maxsize=32)
def _folded(method: "CodingMethod") -> FoldedBank:
    return fold_bank(method.filters())


@lru_cache(maxsize=32)
def template_type(method: "CodingMethod", grid: tuple[int, int]) -> np.dtype[Any]:
    """Give the record type of a method's templates. Stored files hold it, so its form must not change."""
    digest = xxh32_hexdigest(
        json.dumps([method.version, method.feature_parameters()], sort_keys=True, default=repr).encode()
    )
    shape = method.search().views, method.planes + method.masks, -(-grid[0] * grid[1] // 8)
    bits = f"{method.name} {grid[0]}x{grid[1]} {digest}", np.uint8, shape
    return np.dtype([bits, ("weight", "<f4")] if method.masks else [bits])


def template_form(dtype: np.dtype[Any]) -> tuple[str, int, tuple[int, int]] | None:
    """Give the method's name, the stored planes and the grid of a type of templates, or None for any other type."""
    parts = re.fullmatch(r"(.+) (\d+)x(\d+) \w+", dtype.names[0]) if dtype.names else None
    return (parts[1], dtype[0].shape[1], (int(parts[2]), int(parts[3]))) if parts else None


@dataclass(frozen=True, kw_only=True)
class CodingMethod(Method):
    """A method that keeps bits at every `step`-th pixel, and takes the least distance, from 0 to 1, over shifts.

    A subclass gives its `filters`, or else its `describe` gives the bits of one image, shaped (planes, rows, columns).
    Templates have a record type of their own, which names the method, the grid and a digest of the parameters.
    If the method `masks`, a template also has a weight, and a last plane that marks the cells that show no skin.
    """

    metric: ClassVar[str | None] = "hamming"
    matching_parameters: ClassVar[tuple[str, ...]] = ("shift",)
    # These flaws make bits random, and random bits do not make strangers match.
    tolerates: ClassVar[frozenset[str]] = frozenset({Flaw.NOISE, Flaw.DARK, Flaw.COARSE})

    step: int = 4
    shift: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._whole("step", 1, 64)
        self._whole("shift", 0, MOST_SHIFT)
        if self.own_distance:
            raise InputError(
                f"{self.name} defines distance(), but a coding method is scored by its symbols() and search(). "
                "For a distance of your own, subclass fastlbp.Method"
            )

    @property
    @abstractmethod
    def planes(self) -> int:
        """The number of bits in a cell."""

    def filters(self) -> Array:
        """Give the filters, shaped (k, size, size). They are correlated with 255 − image."""
        raise InputError(f"{type(self).__name__} must define filters(self) or describe(self, image)")

    def binarise(self, responses: Array) -> Array:
        """Turn responses (n, k, rows, columns) into bits (n, planes, rows, columns). The default is their signs."""
        return responses > 0

    def symbols(self) -> list[Symbol]:
        """Say how the bits are scored. By default, each bit that differs costs one."""
        groups = [tuple(range(first, min(first + 4, self.planes))) for first in range(0, self.planes, 4)]
        return [Symbol(group, hamming_costs(len(group))) for group in groups]

    def cell_cost(self, symbols: list[Symbol]) -> int:
        """Give the cost of one cell that corresponds to a distance of 1."""
        return sum(int(symbol.costs.max()) for symbol in symbols)

    def search(self) -> Search:
        return Search(square_shifts(self.shift))

    @lru_cache(maxsize=32)  # noqa: B019  (a method is a small, frozen value)
    def grid_of(self, dtype: np.dtype[Any]) -> tuple[int, int]:
        """Give the rows and columns of cells in templates of this type. Those of another method are refused."""
        if not (form := template_form(dtype)):
            raise InputError(f"{self.name} compares the bit templates from its own transform, not {dtype} features")
        name, _, grid = form
        if dtype != template_type(self, grid):
            maker = f"{self.name} with other parameters" if name == self.name else name
            raise InputError(f"these templates were made by {maker}: pass the method that made them")
        return grid

    @staticmethod
    def packed_bits(templates: Array) -> Array:
        """Give the bytes, shaped (n, views, planes, bytes). The cells go row by row, from the lowest bit."""
        return templates[templates.dtype.names[0]]  # type: ignore[index]

    def bits(self, templates: Array) -> Array:
        """Unpack templates into bits shaped (n, views, planes, rows, columns)."""
        return self._unpacked(templates)[:, :, : self.planes]

    def _unpacked(self, templates: Array) -> Array:
        rows, columns = self.grid_of(templates.dtype)
        bits = np.unpackbits(self.packed_bits(templates), axis=-1, count=rows * columns, bitorder="little")
        return bits.reshape(*bits.shape[:-1], rows, columns).view(bool)

    def _encode(self, images: Array) -> Array:
        if type(self).filters is CodingMethod.filters:
            return self.templates_of(self._described(images))
        return in_chunks(self._templates, images)

    def templates_of(self, bits: Array) -> Array:
        """Check the bits that a user's code gave, shaped (n, planes, rows, columns), and pack them into templates."""
        if bits.dtype != bool or bits.ndim != 4 or bits.shape[1] != self.planes:
            raise InputError(
                f"{self.name} must give booleans shaped ({self.planes}, rows, columns), "
                f"not {bits.dtype} {bits.shape[1:]}"
            )
        return self._packed(bits)

    def _templates(self, images: Array) -> Array:
        return self._packed(self._filtered(images))

    def _filtered(self, images: Array) -> Array:
        _, height, width = images.shape
        if min(height, width) <= self.step // 2:  # this is where the grid starts
            raise InputError(f"an image of {height}×{width} is too small for a step of {self.step}")
        return self.binarise(grid_responses(images, _folded(self), self.step))

    def _packed(self, bits: Array) -> Array:
        """Make templates of bits that are shaped (n, ..., rows, columns), with the views and planes in between."""
        templates = np.zeros(len(bits), template_type(self, bits.shape[-2:]))
        planes = self.packed_bits(templates)[:, :, : self.planes]
        planes[:] = packed_cells(bits).reshape(planes.shape)
        return templates

    def blank(self, features: Array) -> Array:
        cells, bits = math.prod(self.grid_of(features.dtype)), self.packed_bits(features)
        # Each plane of a flat image is all 0 or all 1. Comparing two bytes first rules out nearly every row.
        flat = bits[:, 0, 0, 0] == bits[:, 0, 0, max(bits.shape[3] // 2 - 1, 0)]
        if np.count_nonzero(flat):
            likely, ones = bits[flat], np.packbits(np.ones(cells, bool), bitorder="little")
            flat[flat] = ((likely == 0).all(axis=-1) | (likely == ones).all(axis=-1)).all(axis=(1, 2))
        return flat

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        views = self.bits(self._encode(image_stack(image)))[0]
        return {f"Bit {plane}": bits for plane, bits in enumerate(views[len(views) // 2])}
