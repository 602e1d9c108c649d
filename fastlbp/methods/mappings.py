"""Classes of binary patterns (Ojala, Pietikäinen and Mäenpää, 2002)."""

from collections.abc import Callable
from functools import cache

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.features.mappings import least_rotations, relabel, run_keys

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
