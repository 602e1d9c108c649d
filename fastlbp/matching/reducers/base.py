"""What is kept of the tiles, apart from how they are computed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from fastlbp.arrays import Array
from fastlbp.matching.tiling.tiles import Job, Tile

Part = tuple[Array, ...]


class Reducer(ABC):
    """A job's part starts `empty`, and each of its tiles is added wherever it is computed. Parts are then merged."""

    # Whether `add` leaves the reducer as it is, so that its part can come from a worker or a checkpoint.
    portable = True
    # Whether a job must span the whole gallery.
    whole_rows = False
    # Whether a tile's `rows` and `columns` may be arrays of positions, so that it can be cut from another walk's.
    takes_any_tile = False

    def empty(self, job: Job) -> Any:
        return ()

    @abstractmethod
    def add(self, job: Job, part: Any, tile: Tile) -> Any:
        """The part with one more tile in it."""

    def finished(self, job: Job, part: Any) -> Part:
        return part

    def collect(self, job: Job, tiles: Iterable[Tile]) -> Part:
        part = self.empty(job)
        for tile in tiles:
            part = self.add(job, part, tile)
        return self.finished(job, part)

    def merge(self, job: Job, part: Part) -> None:  # noqa: B027
        """Add a part to the result. The order of the parts must not matter."""

    def settings(self) -> tuple[Any, ...]:
        """All that a part depends on besides the rows: arrays and numbers."""
        return ()
