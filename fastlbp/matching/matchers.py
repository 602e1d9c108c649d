"""A matcher scores a block of probes against a block of references.

This module has the interface, and the matchers that run no kernel themselves.
"""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array, Features, aligned_empty
from fastlbp.errors import InputError
from fastlbp.keywords import advice
from fastlbp.methods.base import OWN_DISTANCE, Method, call_alone
from fastlbp.methods.custom import StoredMethod, WithCode, fingerprint

BlockScorer = Callable[[Array, Array], ArrayLike]  # from row numbers (n,) and (m,) to distances (n, m)

_VALUES_A_CALL = 1 << 22  # a user's distance may broadcast its two blocks to (n, m, d)
_TRIAL_ROWS = 8
_ROUNDING = 1e-3  # the error that a user's distance may have, as a share of its largest value


class Packed(NamedTuple):
    """References in a kernel's layout. An array has an entry for each panel of `lanes` rows, or for each row."""

    lanes: int
    by_panel: tuple[Array, ...]
    by_row: tuple[Array, ...] = ()
    plain: Array | None = None  # the rows as they were given, which `cut` and `room_for` do not keep

    def cut(self, start: int, stop: int) -> "Packed":
        """Give views of the rows from `start` to `stop`. `start` must be a multiple of the lanes."""
        panels = slice(start // self.lanes, -(-stop // self.lanes))
        by_panel = tuple(array[panels] for array in self.by_panel)
        return Packed(self.lanes, by_panel, tuple(array[start:stop] for array in self.by_row))

    def room_for(self, rows: int) -> "Packed":
        """Allocate empty arrays of the same layout for this number of rows."""
        panels = -(-rows // self.lanes)
        by_panel = tuple(aligned_empty((panels, *array.shape[1:]), array.dtype) for array in self.by_panel)
        return Packed(self.lanes, by_panel, tuple(np.empty(rows, array.dtype) for array in self.by_row))

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.by_panel + self.by_row


def from_panels(panels: Array, images: Array) -> Array:
    """Take some images out of panels, whose first axis counts the panels and whose last axis counts the lanes."""
    panel, lane = np.divmod(images, panels.shape[-1])
    return panels[panel, ..., lane]


class Matcher(ABC):
    """A symmetric distance. A pair's score never depends on the rows that it is scored with."""

    name: str
    pair_ns: float  # roughly how many nanoseconds one pair takes
    packed_bytes: int  # the most that one prepared row takes
    lanes = 1  # how many references the kernel scores at once
    may_overflow = False  # whether its scores must be checked for NaN and infinity
    scores_in_place = False  # whether it needs no prepared copy of the rows, so that a tile can be of any size
    portable = True  # whether it can be sent to a worker, and `identity` says all that its scores depend on
    complete = True  # whether it has a score for every pair
    method: Method | None = None
    worst = math.inf  # the largest distance, which a matrix gives for a failed capture

    def probes(self, rows: Array) -> Any:
        """Prepare rows to be scored against many galleries."""
        return rows

    def gallery(self, rows: Array) -> Packed:
        """Prepare rows as references. By default, they are prepared as probes are."""
        return Packed(1, (self.probes(rows),))

    @abstractmethod
    def score(self, probes: Any, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        """Score the first `shape[0]` probes, in float64. Pairs with row ≥ column + diagonal_offset may be skipped."""

    def at_once(self, probes: Array, gallery: Array) -> Array:
        """Score every pair of two arrays of rows as one tile."""
        return self.score(self.probes(probes), self.gallery(gallery), (len(probes), len(gallery)), len(probes))

    def sized(self, probes: int, gallery: int) -> "Matcher":
        """Give the matcher with the same results that is quickest for these numbers of rows."""
        return self

    def identity(self) -> str:
        """Give a text that differs between any two matchers that score the same rows differently."""
        return repr((self.name, self.method, self.method and self.method.parameters()))

    def __getstate__(self) -> dict[str, Any]:
        """Send a user's method with its code, which a worker may be unable to import."""
        if self.method is None or self.method.built_in:
            return vars(self)
        return vars(self) | {"method": WithCode(self.method, [self.method])}


class OwnMatcher(Matcher):
    """Scores rows by the `distance` of a user's method."""

    name = OWN_DISTANCE
    method: Method

    def __init__(self, method: Method, sets: Sequence[Features]) -> None:
        self.method, self.dtype, width = method, np.result_type(*(rows.dtype for rows in sets)), sets[0].shape[1]
        self.pair_ns, self.packed_bytes = 50 + width, width * self.dtype.itemsize
        self._side = max(math.isqrt(_VALUES_A_CALL // width), 1)
        # A stored method has no code. It is refused only when a pair is to be scored, so that its gallery opens.
        tried = [] if isinstance(method, StoredMethod) else [self._trial_scores(rows[:_TRIAL_ROWS]) for rows in sets]
        self._trial = np.concatenate([np.empty(0), *tried])

    def _trial_scores(self, rows: Array) -> Array:
        """Try the distance on a few rows. It must be symmetric, since each pair is scored in only one order."""
        if len(rows := rows[~self.method.blank(rows)].astype(self.dtype)) < 2:
            return np.empty(0)
        scores = self._distances(rows, rows)
        rounding = _ROUNDING * abs(scores).max()
        if abs(scores - scores.T).max() > rounding:
            raise InputError(f"the distance of {self.method.name} must be symmetric: take the mean of its two orders")
        if scores.diagonal().mean() > scores.mean() + rounding:
            raise InputError(f"the distance of {self.method.name} is highest for equal rows: negate a similarity")
        return scores.ravel()

    def _distances(self, probes: Array, references: Array) -> Array:
        distance, name, shape = self.method.own_distance, self.method.name, (len(probes), len(references))
        assert distance is not None
        blocks = probes.copy(), references.copy()
        scores = np.asarray(distance(*blocks) if self.method.thread_safe else call_alone(distance, *blocks))
        if scores.shape != shape or scores.dtype.kind not in "buif":
            raise InputError(f"the distance of {name} must give numbers shaped {shape}, not {scores.shape}")
        if not np.isfinite(scores).all():
            raise InputError(f"the distance of {name} gave NaN or infinity")
        return scores.astype(float)

    def identity(self) -> str:
        return repr((super().identity(), fingerprint(self.method, self._trial) or uuid.uuid4()))

    def probes(self, rows: Array) -> Array:
        return np.asarray(rows, self.dtype)

    def score(self, probes: Array, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        references, scores, side, blank = gallery.by_panel[0], np.zeros(shape), self._side, self.method.blank
        # A failed capture never reaches the user's code. The caller makes it infinitely far.
        usable_rows, usable_columns = (np.flatnonzero(~blank(one)) for one in (probes[: shape[0]], references))
        for top, left in product(range(0, len(usable_rows), side), range(0, len(usable_columns), side)):
            rows, columns = usable_rows[top : top + side], usable_columns[left : left + side]
            if rows[0] < columns[-1] + diagonal_offset:
                scores[np.ix_(rows, columns)] = self._distances(probes[rows], references[columns])
        return scores


class FusedMatcher(Matcher):
    """The sum of several distances, each standardised by its own centre and spread.

    Its rows are records with a field for each part. If it is `layered`, it gives a stack of scores: those of each part,
    and then their sum.
    """

    name = "standardised sum"

    def __init__(self, parts: Sequence[Matcher], standards: Array, layered: bool = False) -> None:
        self.parts, self.standards, self.layered = list(parts), standards, layered
        self.pair_ns = sum(part.pair_ns + 2 for part in parts)
        self.packed_bytes = 2 * sum(part.packed_bytes for part in parts)
        self.lanes = max(part.lanes for part in parts)
        self.portable = all(part.portable for part in parts)
        self.complete = all(part.complete for part in parts)

    def sized(self, probes: int, gallery: int) -> Matcher:
        return FusedMatcher([part.sized(probes, gallery) for part in self.parts], self.standards, self.layered)

    def identity(self) -> str:
        return repr(([part.identity() for part in self.parts], self.standards.tolist(), self.layered))

    def _fields(self, rows: Array) -> Any:
        return zip(self.parts, (np.ascontiguousarray(rows[name]) for name in rows.dtype.names or ()), strict=True)

    def probes(self, rows: Array) -> list[Any]:
        return [part.probes(field) for part, field in self._fields(rows)]

    def gallery(self, rows: Array) -> Packed:
        return Packed(self.lanes, tuple(part.gallery(field) for part, field in self._fields(rows)))

    def score(self, probes: list[Any], gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        layers = np.zeros((1 + self.layered * len(self.parts), *shape))
        packed: Any = gallery.by_panel
        for k, (part, (centre, spread)) in enumerate(zip(self.parts, self.standards, strict=True)):
            scores = part.score(probes[k], packed[k], shape, diagonal_offset)
            if part.may_overflow and not np.isfinite(scores.max()):
                raise InputError("a distance is not finite: the features hold NaN or infinity")
            if self.layered:
                layers[k] = scores
            scores -= centre
            scores /= spread
            layers[-1] += scores
        return layers if self.layered else layers[0]


def image_numbers(count: int) -> Array:
    return np.arange(count)[:, np.newaxis]


def lookup(matrix: Array) -> BlockScorer:
    flat, width = matrix.reshape(-1), matrix.shape[1]
    return lambda rows, columns: flat.take(rows[:, np.newaxis] * width + columns)


_SIDE_CHECKED = 256
_NOT_SYMMETRIC = advice(
    "a pair has different scores in its two orders, and this protocol takes only one. If the rows are probes and the "
    "columns are other images, give gallery_labels= too. Otherwise, take the mean of the matrix and its transpose"
)


class PrecomputedMatcher(Matcher):
    """A user's scores, from a matrix or a function. Each image's only feature is its number. NaN is a missing score."""

    pair_ns = 5.0
    packed_bytes = 8
    portable = complete = False

    def __init__(self, name: str, block: BlockScorer, names: Sequence[str], owner: str) -> None:
        self.name, self._block, self._names, self._owner = name, block, names, owner

    def score(self, probes: Array, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        rows, columns = probes[: shape[0], 0], gallery.by_panel[0][:, 0]
        scores = np.array(self._block(rows.copy(), columns.copy()), float, order="C")
        if scores.shape != shape:
            raise InputError(f"{self._owner} must give scores shaped {shape}, one for each pair, not {scores.shape}")
        if diagonal_offset < len(rows):  # this protocol scores each pair in one order only
            self._check_symmetry(scores[max(diagonal_offset, 0) :, max(-diagonal_offset, 0) :])
        if not scores.min() > -np.inf:
            missing = ~(scores > -np.inf)
            unused = np.equal.outer(rows, columns) | np.tri(*shape, -diagonal_offset, bool)
            for row, column in np.argwhere(missing & ~unused)[:1]:
                raise InputError(
                    f"{self._owner} has no score for {self._names[rows[row]]} against {self._names[columns[column]]}, "
                    "which this protocol needs: choose the pairs= or pair_list= that it was made with"
                )
            scores[missing] = np.inf
        return scores

    def _check_symmetry(self, from_diagonal: Array) -> None:
        """Rounding can move a few scores, such as those near 0, but not a tenth of them."""
        square = from_diagonal[(side := slice(min(*from_diagonal.shape, _SIDE_CHECKED))), side]
        differs = ~np.isclose(square, square.T, 1e-3) & ~np.isnan(square) & ~np.isnan(square.T)
        if differs.sum() > differs.size / 10:
            raise InputError(f"{self._owner}: {_NOT_SYMMETRIC}")
