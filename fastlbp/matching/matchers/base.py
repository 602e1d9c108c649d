"""What the walk over tiles needs from a distance."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, aligned_empty
from fastlbp.methods.base import Method


class Packed(NamedTuple):
    """Gallery rows as a kernel wants them: arrays with an entry for each panel of `lanes` rows, or each row."""

    lanes: int
    by_panel: tuple[Array, ...]
    by_row: tuple[Array, ...] = ()

    def cut(self, start: int, stop: int) -> "Packed":
        """Views of the rows from `start`, a multiple of the lanes, to `stop`."""
        panels = slice(start // self.lanes, -(-stop // self.lanes))
        by_panel = tuple(array[panels] for array in self.by_panel)
        return Packed(self.lanes, by_panel, tuple(array[start:stop] for array in self.by_row))

    def room_for(self, rows: int) -> "Packed":
        panels = -(-rows // self.lanes)
        by_panel = tuple(aligned_empty((panels, *array.shape[1:]), array.dtype) for array in self.by_panel)
        return Packed(self.lanes, by_panel, tuple(np.empty(rows, array.dtype) for array in self.by_row))

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.by_panel + self.by_row


class Matcher(ABC):
    """A symmetric distance. A pair's score never depends on the rows that it is scored with."""

    name: str
    pair_ns: float  # a rough cost
    packed_bytes: int  # the most that one prepared row takes
    lanes = 1
    may_overflow = False
    scores_in_place = False  # it keeps no prepared copy of the rows, so one tile can be of any size
    portable = True  # it may be sent to a worker, and `identity` says all that its scores depend on
    complete = True  # it has a score for any pair
    method: Method | None = None
    worst = math.inf  # the largest distance, which a matrix gives for a failed capture

    @abstractmethod
    def probes(self, rows: Array) -> Any:
        """Prepare rows to be scored against many galleries."""

    @abstractmethod
    def gallery(self, rows: Array) -> Packed: ...

    @abstractmethod
    def score(self, probes: Any, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        """Float64 distances of the first `shape[0]` probes. It may skip pairs with row ≥ column + diagonal_offset."""

    def sized(self, probes: int, gallery: int) -> "Matcher":
        """A matcher with the same results that is quickest for so many rows."""
        return self

    def identity(self) -> str:
        """Differs between matchers that give the same rows different scores."""
        return repr((self.name, self.method, self.method and self.method.parameters()))
