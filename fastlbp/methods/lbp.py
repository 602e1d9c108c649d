"""Local binary patterns: the 3×3 form, and the circular LBP(P, R) with its classes (Ojala et al., 2002)."""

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

_MOST_TABLE_POINTS = 16
# An interpolated neighbour this close to the centre is a tie, so rounding sets no bit in a flat region.
_TIE = 1e-9

Labeller = Callable[[Array, int], Array]  # it takes patterns and their number of points, and gives their classes


def uniform_patterns(points: int) -> Array:
    """List the patterns that have at most one circular run of ones, in rising order."""
    full = 2**points - 1
    runs = (2**ones - 1 << start for ones in range(points + 1) for start in range(points))
    return np.array(sorted({run & full | run >> points for run in runs}), np.uint32)


def label_uniform(codes: Array, points: int, labels: Array, other: int) -> Array:
    """Give the `uniform_patterns` among the codes their `labels`, and all other codes the label `other`."""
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


_MAPPINGS: dict[str, Labeller] = {"u2": u2, "ri": ri, "riu2": riu2}


@cache
def label_table(labeller: Labeller, points: int) -> Array:
    return labeller(np.arange(2**points), points)


def apply_mapping(labeller: Labeller, codes: Array, points: int) -> Array:
    """Label the codes. If there are few points, a table of all patterns is used."""
    return relabel(codes, label_table(labeller, points)) if points <= _MOST_TABLE_POINTS else labeller(codes, points)


@cache
def _class_count(mapping: str, points: int) -> int:
    if mapping == "none":
        return 2**points
    # The last class holds all ones, or else the patterns that are not uniform, such as 0101.
    return int(_MAPPINGS[mapping](np.array([2**points - 1, 0b0101]), points).max()) + 1


@dataclass(frozen=True, kw_only=True)
class LBP(BlockMethod):
    """LBP gives block histograms of `lbp`. For veins, it follows the WDOLBP paper: `mapping="u2"` on a 4×4 grid.

    Parameters
    ----------
    block, grid : int, optional
        Give either the side of a block in pixels, or the number of blocks along each side of the image.
    points, radius, mapping
        As in `lbp`.

    Examples
    --------
    >>> fastlbp.LBP().transform(fastlbp.synthetic_palms(1, 1).images).shape
    (2, 16384)
    """

    _default_division: ClassVar[tuple[str, int]] = ("block", 16)

    points: int | None = None
    radius: float | None = None
    mapping: str = "none"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._choice("mapping", ("none", *_MAPPINGS))
        if self.points is None and self.radius is None:
            return
        object.__setattr__(self, "points", 8 if self.points is None else self.points)
        object.__setattr__(self, "radius", 1 if self.radius is None else self.radius)
        self._whole("points", 4, 24)
        self._real("radius", 0.1, 100)
        if self.mapping == "ri" and self._point_count > _MOST_TABLE_POINTS:
            raise InputError(f"mapping ri has too many classes past {_MOST_TABLE_POINTS} points: use riu2 or u2")

    @classmethod
    def for_preset(cls, preset: str, /, **parameters: Any) -> Self:
        if preset == "vein":
            parameters = {"mapping": "u2", "grid": None if "block" in parameters else 4, **parameters}
        return cls(**parameters)

    @property
    def _point_count(self) -> int:
        return self.points or 8

    @property
    def bins(self) -> int:
        return _class_count(self.mapping, self._point_count)

    def pixel_codes(self, images: Array) -> Array:
        if self.radius is None:
            codes = code_maps(images, equal=False)
        else:
            point = (self.radius * np.exp(-2j * np.pi * np.arange(self._point_count) / self._point_count)).round(13)
            codes = circular_codes(images, point.imag, point.real, _TIE, replicate=True)
        return codes if self.mapping == "none" else apply_mapping(_MAPPINGS[self.mapping], codes, self._point_count)

    def stages(self, image: ArrayLike) -> dict[str, Array]:
        return {"LBP": self.codes(image)}


def lbp(images: ArrayLike, points: int | None = None, radius: float | None = None, mapping: str = "none") -> Array:
    """Give the local binary pattern of each pixel, as integers shaped like `images`. Edges are replicated.

    A bit is set where the neighbour is strictly greater, so a flat region gives 0. By default the
    neighbours are the 3×3 ones, clockwise from the top left, which is the highest bit. With `points` or
    `radius`, bit p is interpolated at the angle 2πp / points, anticlockwise from the right.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    points, radius : int and float, optional
    mapping : {"none", "u2", "ri", "riu2"}
        "u2" numbers the uniform patterns in rising order, and has one more class for the rest. "ri" has a class for
        each set of rotations, in the order of their least patterns. "riu2" counts the ones of a uniform pattern, and
        gives `points` + 1 for the rest.

    Examples
    --------
    >>> fastlbp.lbp([[9, 0, 0], [0, 5, 0], [0, 0, 0]])[1, 1].item()
    128
    """
    return LBP(points=points, radius=radius, mapping=mapping).codes(images)
