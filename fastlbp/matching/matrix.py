"""Whole matrices of distances, shaped as in SciPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlbp.kernels.reducing import condense
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.direct import ONE_TILE, direct_distances
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Scorer, Tile
from fastlbp.matching.tiling.walk import walk
from fastlbp.methods.base import Method
from fastlbp.resources import Run


class _Matrix(Reducer):
    portable = False

    def __init__(self, shape: tuple[int, int]) -> None:
        self.scores = np.empty(shape)

    def add(self, job: Job, part: Part, tile: Tile) -> Part:
        self.scores[tile.rows, tile.columns] = tile.scores
        return part


class _Condensed(Reducer):
    portable = False

    def __init__(self, count: int) -> None:
        self.count, self.scores = count, np.empty(count * (count - 1) // 2)

    def add(self, job: Job, part: Part, tile: Tile) -> Part:
        condense(tile.scores, tile.rows.start, tile.columns.start, self.count, self.scores)
        return part


def cdist(
    a: Any, b: Any, metric: str | None = None, *, method: Method | None = None, p: float | None = None
) -> NDArray[np.float64]:
    """The distance from each row of `a` to each row of `b`.

    Parameters
    ----------
    a, b : array_like
        Features, shaped (n, d) and (m, d).
    metric : {"chi2", "cityblock", "euclidean", "minkowski", "chebyshev", "cosine", "hamming"}, optional
        Counts get chi-square by default. "hamming" is the share of differing bits in rows from `np.packbits`.
    method : Method, optional
        What made the features. Bit templates need it, and with it a failed capture matches nothing.
    p : float, optional
        Minkowski's power, 3 unless given.

    Returns
    -------
    ndarray of float64, shaped (n, m)

    Examples
    --------
    >>> fastlbp.cdist([[4, 0], [1, 3]], [[4, 0]], "cityblock").tolist()
    [[0.0], [6.0]]
    """
    plain = p is None and type(a) is type(b) is np.ndarray and (metric is None or type(metric) is str)
    if plain and (scores := direct_distances(a, b, metric, method)) is not None:
        return scores
    matcher, (probes, gallery) = _rows(Comparison.of(method, metric, p), a, b)
    run = Run()
    run.require(8 * len(probes) * len(gallery), f"a matrix of {len(probes):,} × {len(gallery):,} distances")
    # The gallery runs across the vector lanes, so it should be the longer of the two.
    if swapped := len(gallery) < min(len(probes), 128):
        probes, gallery = gallery, probes
    n, m = len(probes), len(gallery)
    matcher = matcher.sized(n, m)
    in_memory = isinstance(probes.source, np.ndarray) and isinstance(gallery.source, np.ndarray)
    if n and m and in_memory and (matcher.scores_in_place or n * m <= ONE_TILE):
        scores = Scorer(matcher, probes).score(gallery, n, n)
    else:
        matrix = _Matrix((n, m))
        walk(matcher, probes, gallery, matrix, run)
        scores = matrix.scores
    return _bounded(np.ascontiguousarray(scores.T) if swapped else scores, matcher, probes, gallery)


def pdist(
    features: Any, metric: str | None = None, *, method: Method | None = None, p: float | None = None
) -> NDArray[np.float64]:
    """The distance of every pair of rows i < j, in the order of SciPy's `pdist`.

    Parameters
    ----------
    features : array_like
        Shaped (n, d).
    metric, method, p
        As in `cdist`.

    Returns
    -------
    ndarray of float64, shaped (n (n − 1) / 2,)

    Examples
    --------
    >>> fastlbp.pdist([[4, 0], [1, 3], [4, 1]], "cityblock").tolist()
    [6.0, 1.0, 5.0]
    """
    matcher, (rows,) = _rows(Comparison.of(method, metric, p), features)
    run = Run()
    run.require(4 * len(rows) * (len(rows) - 1), f"a vector of every distance among {len(rows):,} rows")
    condensed = _Condensed(len(rows))
    walk(matcher, rows, None, condensed, run)
    return _bounded(condensed.scores, matcher, rows)


def _rows(comparison: Comparison, *features: Any) -> tuple[Matcher, list[Rows]]:
    """With no method, a metric is its formula on any rows."""
    matcher, sets = comparison.matcher(*features)
    return matcher, list(map(comparison.rows if comparison.method else Rows.whole, sets))


def _bounded(scores: NDArray[np.float64], matcher: Matcher, *scored: Rows) -> NDArray[np.float64]:
    failed = any(np.count_nonzero(rows.failed) for rows in scored)
    return np.minimum(scores, matcher.worst, out=scores) if failed else scores
