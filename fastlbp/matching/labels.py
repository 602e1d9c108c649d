"""Labels of any type as numbers."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError


def number_labels(labels: Any, count: int, what: str = "labels") -> tuple[Array, Array]:
    """The distinct labels, and each row's place among them."""
    try:
        array = np.asarray(labels)
    except ValueError:
        raise InputError(f"{what} must be one value for each row of features") from None
    if array.shape != (count,):
        raise InputError(f"there are {count:,} rows of features, but {what} shaped {array.shape}")
    if array.dtype.kind in "fO" and any(label is None or label != label for label in array.tolist()):
        raise InputError(f"some {what} are missing: None or NaN")
    names, ids = np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)
    return names, ids.astype(np.int64)
