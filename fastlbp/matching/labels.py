"""Turns labels of any type into numbers."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.labels import plain_name
from fastlbp.errors import InputError


def number_labels(labels: Any, count: int, what: str = "labels") -> tuple[Array, Array]:
    """Give the distinct labels, and each row's place among them. Two ways to type one name are one label."""
    try:
        array = np.asarray(labels)
    except ValueError:
        raise InputError(f"{what} must be one value for each row of features") from None
    if array.shape != (count,):
        raise InputError(f"there are {count:,} rows of features, but {what} shaped {array.shape}")
    if array.dtype.kind in "fO" and any(label is None or label != label for label in array.tolist()):
        raise InputError(f"some {what} are missing: None or NaN")
    names, ids = np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)
    if names.dtype.kind == "U" and (plain := list(map(plain_name, names.tolist()))) != names.tolist():
        names, merged = np.unique(plain, return_inverse=True)
        ids = merged[ids]
    return names, ids.astype(np.int64)
