"""Distances that are looked up in a matrix or asked of a function. Each image's only feature is its number."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.matching.matchers.base import Matcher, Packed

BlockScorer = Callable[[Array, Array], ArrayLike]  # from row numbers (n,) and (m,) to distances (n, m)


def image_numbers(count: int) -> Array:
    return np.arange(count)[:, np.newaxis]


def lookup(matrix: Array) -> BlockScorer:
    flat, width = matrix.reshape(-1), matrix.shape[1]
    return lambda rows, columns: flat.take(rows[:, np.newaxis] * width + columns)


class PrecomputedMatcher(Matcher):
    """With `names`, the scores are someone else's: they are checked, and NaN is a pair that is missing."""

    pair_ns = 5.0
    packed_bytes = 8
    portable = False

    def __init__(self, name: str, block: BlockScorer, names: Sequence[str] | None = None, owner: str = "") -> None:
        self.name, self._block, self._names, self._owner = name, block, names, owner
        self.complete = names is None

    def probes(self, rows: Array) -> Array:
        return rows[:, 0]

    def gallery(self, rows: Array) -> Packed:
        return Packed(1, (rows[:, 0],))

    def score(self, probes: Array, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        rows, columns = probes[: shape[0]], gallery.by_panel[0]
        if self._names is None:
            return np.asarray(self._block(rows, columns))
        scores = np.array(self._block(rows.copy(), columns.copy()), float, order="C")
        if scores.shape != shape:
            raise InputError(f"{self._owner} must give scores shaped {shape}, one for each pair, not {scores.shape}")
        if not scores.min() > -np.inf:
            unused = np.equal.outer(rows, columns) | np.tri(*shape, -diagonal_offset, bool)
            scores[unused & ~(scores > -np.inf)] = np.inf
            for row, column in np.argwhere(~(scores > -np.inf))[:1]:
                raise InputError(
                    f"{self._owner} has no score for {self._names[rows[row]]} against {self._names[columns[column]]}, "
                    "which this protocol needs: choose the pairs= or pair_list= that it was made with"
                )
        return scores
