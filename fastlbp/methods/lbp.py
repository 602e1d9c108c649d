"""Local binary patterns: the 3×3 form of both papers, and Ojala et al.'s circular LBP(P, R)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.kernels.features.patterns import circular_codes, code_maps, least_rotations, relabel, run_keys
from fastlbp.methods.histogram import BlockMethod

MOST_TABLE_POINTS = 16

Labeller = Callable[[Array, int], Array]


def uniform_patterns(points: int) -> Array:
    """The patterns with at most one circular run of ones, in rising order."""
    full = 2**points - 1
    runs = (2**ones - 1 << start for ones in range(points + 1) for start in range(points))
    return np.array(sorted({run & full | run >> points for run in runs}), np.uint32)


def label_uniform(codes: Array, points: int, labels: Array, other: int) -> Array:
    """`labels` for the `uniform_patterns`, and `other` for the rest."""
    table = np.full(points * points + 2, other, np.min_scalar_type(other))
    table[run_keys(uniform_patterns(points), points)] = labels
    return relabel(run_keys(codes, points), table)


def u2(codes: Array, points: int) -> Array:
    count = points * (points - 1) + 2
    return label_uniform(codes, points, np.arange(count), count)


def riu2(codes: Array, points: int) -> Array:
    return label_uniform(codes, points, np.bitwise_count(uniform_patterns(points)), points + 1)


def ri(codes: Array, points: int) -> Array:
    classes = np.unique(least_rotations(np.arange(2**points), points))
    return np.searchsorted(classes, least_rotations(codes, points)).astype(np.min_scalar_type(len(classes)))


MAPPINGS: dict[str, Labeller] = {"u2": u2, "ri": ri, "riu2": riu2}


@cache
def label_table(labeller: Labeller, points: int) -> Array:
    return labeller(np.arange(2**points), points)


def apply_mapping(labeller: Labeller, codes: Array, points: int) -> Array:
    """The labeller's result, through a table of all patterns where that is small."""
    return relabel(codes, label_table(labeller, points)) if points <= MOST_TABLE_POINTS else labeller(codes, points)


@cache
def class_count(mapping: str, points: int) -> int:
    if mapping == "none":
        return 2**points
    # The last class holds all ones, or else the patterns that are not uniform, such as 0101.
    return int(MAPPINGS[mapping](np.array([2**points - 1, 0b0101]), points).max()) + 1


# An interpolated neighbour this close to the centre is a tie, so rounding sets no bit in a flat region.
_TIE = 1e-9


@dataclass(frozen=True, kw_only=True)
class LBP(BlockMethod):
    """Block histograms of `lbp`. The vein preset is that paper's: `mapping="u2"` on a 4×4 grid.

    Parameters
    ----------
    block, grid : int, optional
        The side of a histogram's square in pixels, or else the number of squares a side.
    points, radius, mapping
        As in `lbp`.

    Examples
    --------
    >>> fastlbp.LBP().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 16384)
    """

    name: ClassVar[str] = "lbp"
    _default_division: ClassVar[tuple[str, int]] = ("block", 16)

    points: int | None = None
    radius: float | None = None
    mapping: str = "none"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice("mapping", ("none", *MAPPINGS))
        if self.points is None and self.radius is None:
            return
        object.__setattr__(self, "points", 8 if self.points is None else self.points)
        object.__setattr__(self, "radius", 1 if self.radius is None else self.radius)
        self._whole("points", 4, 24)
        self._real("radius", 0.1, 100)
        if self.mapping == "ri" and self._bits > MOST_TABLE_POINTS:
            raise InputError(f"mapping ri has too many classes past {MOST_TABLE_POINTS} points: use riu2 or u2")

    @classmethod
    def for_preset(cls, preset: str, /, **parameters: Any) -> Self:
        if preset == "vein":
            parameters = {"mapping": "u2", "grid": None if "block" in parameters else 4, **parameters}
        return cls(**parameters)

    @property
    def _bits(self) -> int:
        return self.points or 8

    @property
    def bins(self) -> int:
        return class_count(self.mapping, self._bits)

    def _codes(self, images: Array) -> Array:
        if self.radius is None:
            codes = code_maps(images, equal=False)
        else:
            point = (self.radius * np.exp(-2j * np.pi * np.arange(self._bits) / self._bits)).round(13)
            codes = circular_codes(images, point.imag, point.real, _TIE, replicate=True)
        return codes if self.mapping == "none" else apply_mapping(MAPPINGS[self.mapping], codes, self._bits)

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        return {"LBP": self.codes(image)}


def lbp(images: ArrayLike, points: int | None = None, radius: float | None = None, mapping: str = "none") -> Array:
    """Local binary pattern of each pixel of (n, h, w) or (h, w) images. Edges are replicated.

    A bit is set where the neighbour is strictly greater, so a flat region gives 0. By default the
    neighbours are the 3×3 ones, clockwise from the top left, which is the highest bit. With `points` or
    `radius`, bit p is interpolated at the angle 2πp / points, anticlockwise from the right.

    `mapping` is "none", "u2" (uniform patterns in rising order, then one class for the rest), "ri"
    (classes of rotations, by their least pattern) or "riu2" (the ones of a uniform pattern, else P + 1).

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    points : int, optional
    radius : float, optional
    mapping : str

    Returns
    -------
    ndarray of int
        Shaped like `images`.

    Examples
    --------
    >>> fastlbp.lbp([[9, 0, 0], [0, 5, 0], [0, 0, 0]])[1, 1].item()
    128
    """
    return LBP(points=points, radius=radius, mapping=mapping).codes(images)
