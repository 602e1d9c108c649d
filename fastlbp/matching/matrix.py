"""Whole matrices of distances, shaped as in SciPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlbp.kernels.reducing import condense
from fastlbp.matching.comparison import choose_matcher
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Scorer, Tile
from fastlbp.matching.tiling.walk import walk
from fastlbp.methods.base import Method
from fastlbp.resources import Run

_ONE_TILE = 1 << 14


class _Matrix(Reducer):
    portable = False

    def __init__(self, shape: tuple[int, int]) -> None:
        self.scores = np.empty(shape)

    def collect(self, job: Job, tiles: Iterator[Tile]) -> Part:
        for tile in tiles:
            self.scores[tile.rows, tile.columns] = tile.scores
        return ()


class _Condensed(Reducer):
    portable = False

    def __init__(self, count: int) -> None:
        self.count, self.scores = count, np.empty(count * (count - 1) // 2)

    def collect(self, job: Job, tiles: Iterator[Tile]) -> Part:
        for tile in tiles:
            condense(tile.scores, tile.rows.start, tile.columns.start, self.count, self.scores)
        return ()


def cdist(
    a: Any, b: Any, metric: str | None = None, *, method: Method | None = None, p: float | None = None
) -> NDArray[np.float64]:
    """The distance from each row of `a` (n, d) to each row of `b` (m, d), shaped (n, m).

    `metric` is "chi2", "cityblock", "euclidean", "minkowski" (`p` = 3 unless given), "chebyshev" or
    "cosine". Counts get chi-square by default. Bit templates need the `method` that made them.
    """
    matcher, (probes, gallery) = choose_matcher([a, b], method, metric, p)
    run = Run()
    run.require(8 * len(probes) * len(gallery), f"a matrix of {len(probes):,} × {len(gallery):,} distances")
    # The gallery runs across the vector lanes, so it should be the longer side.
    if swapped := len(gallery) < min(len(probes), 128):
        probes, gallery = gallery, probes
    n, m = len(probes), len(gallery)
    matcher = matcher.sized(n, m)
    in_memory = isinstance(probes, np.ndarray) and isinstance(gallery, np.ndarray)
    if n and m and in_memory and (matcher.scores_in_place or n * m <= _ONE_TILE):
        scores = Scorer(matcher, Rows.whole(probes)).score(Rows.whole(gallery), n, n)
    else:
        matrix = _Matrix((n, m))
        walk(matcher, Rows.whole(probes), Rows.whole(gallery), matrix, run)
        scores = matrix.scores
    return np.ascontiguousarray(scores.T) if swapped else scores


def pdist(
    features: Any, metric: str | None = None, *, method: Method | None = None, p: float | None = None
) -> NDArray[np.float64]:
    """The distance of every pair of rows i < j, in the order of SciPy's `pdist`. See `cdist`."""
    matcher, (rows,) = choose_matcher([features], method, metric, p)
    run = Run()
    run.require(4 * len(rows) * (len(rows) - 1), f"a vector of every distance among {len(rows):,} rows")
    condensed = _Condensed(len(rows))
    walk(matcher, Rows.whole(rows), None, condensed, run)
    return condensed.scores
