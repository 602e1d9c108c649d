"""What is kept of the tiles, apart from how they are computed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from fastlbp.arrays import Array
from fastlbp.matching.tiling.tiles import Job, Tile

Part = tuple[Array, ...]


class Reducer(ABC):
    # Whether `collect` leaves the reducer as it is, so that its part can come from a worker or a checkpoint.
    portable: ClassVar[bool] = True
    # Whether a job must span the whole gallery.
    whole_rows: ClassVar[bool] = False

    @abstractmethod
    def collect(self, job: Job, tiles: Iterator[Tile]) -> Part:
        """Boil a job's tiles down, wherever they are computed."""

    def merge(self, job: Job, part: Part) -> None:  # noqa: B027
        """Add a part to the result. The order of the parts must not matter."""

    def settings(self) -> tuple[Any, ...]:
        """All that `collect` depends on besides the two sides: arrays and numbers."""
        return ()
