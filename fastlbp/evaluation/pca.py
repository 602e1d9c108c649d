"""Principal component analysis, for many features and few images as well as the reverse."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.matching.comparison import as_features
from fastlbp.matching.tiles import Rows
from fastlbp.resources import Run
from fastlbp.threads import blas_threads, get_num_threads

_BLOCK_VALUES = 1 << 21
_NEGLIGIBLE = 1e-11  # of the largest variance: rounding, not a direction of the data


@contextmanager
def _own_threads() -> Iterator[None]:
    """BLAS keeps to the package's number of threads."""
    import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be limited)

    with blas_threads(get_num_threads()):
        yield


@dataclass(frozen=True, eq=False)
class PCA:
    """A fitted projection. Make one with `PCA.fit`.

    Attributes
    ----------
    mean, components : ndarray
        Shaped (features,) and (k, features).
    explained : ndarray
        Each component's share of the variance.

    Examples
    --------
    >>> fastlbp.PCA.fit([[0, 0], [1, 1], [2, 2]], keep=1).transform([[1, 1]]).tolist()
    [[0.0]]
    """

    mean: Array = field(repr=False)
    components: Array = field(repr=False)  # (k, features), orthonormal
    explained: Array  # each component's share of the variance

    @classmethod
    def fit(cls, features: Any, keep: int | float = 0.95) -> "PCA":
        """Fit on training rows alone. `keep` is a number of components, or a share of the variance under 1."""
        return fit_pca(Rows.whole(_plain(features)), keep, Run())

    @_own_threads()
    def transform(self, features: Any) -> Array:
        """Signed float64 coordinates, shaped (n, k)."""
        rows = _plain(features)
        if rows.shape[1] != len(self.mean):
            raise InputError(f"the PCA was fitted on {len(self.mean):,} features, not {rows.shape[1]:,}")
        coordinates = np.empty((len(rows), len(self.components)))
        step = 1 + _BLOCK_VALUES // rows.shape[1]
        for start in range(0, len(rows), step):
            coordinates[start : start + step] = (rows[start : start + step] - self.mean) @ self.components.T
        return coordinates


@_own_threads()
def fit_pca(training: Rows, keep: int | float, run: Run) -> PCA:
    from scipy.linalg import eigh

    assert training.source is not None
    count, width = len(training), training.source.shape[1]
    by_share = isinstance(keep, Real) and not isinstance(keep, Integral) and 0 < keep < 1
    if not by_share:
        if not isinstance(keep, Integral):
            raise InputError(f"PCA keeps a whole number of components or a share between 0 and 1, not {keep!r}")
        if whole_number("the number of PCA components", keep, 1) > min(count - 1, width):
            raise InputError(
                f"{count:,} training images of {width:,} features give at most {max(min(count - 1, width), 0):,} "
                f"PCA components, not {keep:,}"
            )
    # The rows twice as they are and once centred, the Gram matrix with LAPACK's room, and the components twice.
    side = min(count, width)
    size = count * (2 * training.row_bytes + 8 * width) + 32 * side**2 + 16 * (side if by_share else int(keep)) * width
    run.require(size, f"PCA of {count:,} images")
    rows = training.load()
    varying = np.flatnonzero((rows != rows[:1]).any(axis=0))
    if len(varying) == 0:
        raise InputError("PCA needs at least two training images that differ")
    mean = rows.mean(axis=0, dtype=float)
    if not np.isfinite(mean).all():
        raise InputError("the features hold NaN or infinity")
    centred = rows.take(varying, axis=1) - mean[varying]
    # The smaller of the two Gram matrices has the same nonzero eigenvalues.
    few_images = count <= len(varying)
    with np.errstate(over="ignore", invalid="ignore"):
        gram = centred @ centred.T if few_images else centred.T @ centred
        if not np.isfinite(gram.trace()):
            raise InputError("the features are too large for PCA: their squares overflow")
    variances, vectors = eigh(gram, driver="evd")
    variances, vectors = variances[::-1], vectors[:, ::-1]
    shares, rank = variances / variances.sum(), np.count_nonzero(variances > _NEGLIGIBLE * variances[0])
    kept = min(np.searchsorted(np.cumsum(shares), keep) + 1, rank) if by_share else int(keep)
    if kept > rank:
        raise InputError(f"the training images span only {rank:,} PCA components, not {kept:,}")
    vectors = np.ascontiguousarray(vectors[:, :kept].T)
    directions = (vectors / np.sqrt(variances[:kept, np.newaxis])) @ centred if few_images else vectors
    directions *= np.sign(np.take_along_axis(directions, abs(directions).argmax(axis=1, keepdims=True), 1))
    components = np.zeros((kept, width))
    components[:, varying] = directions
    return PCA(mean, components, shares[:kept])


def _plain(features: Any) -> Any:
    if (rows := as_features(features)).dtype.names:
        raise InputError("PCA does not apply to bit templates")
    return rows
