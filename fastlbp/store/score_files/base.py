"""What every score file gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError

DIRECTIONS = ("distance", "similarity")


class Image(NamedTuple):
    """Either part is empty where the file does not give it."""

    identity: str
    name: str


class Block(NamedTuple):
    scores: Array  # (pairs,) float64
    genuine: Array | None  # (pairs,) bool, if the file says
    images: Array | None  # (2, pairs): places in `ScoreFile.images`, if the file has identities or names


class ScoreFile(ABC):
    path: Path
    format: str
    direction: str  # the format's own, until another is set
    identified: bool  # whether both images of a pair have an identity
    named: bool  # and a name
    labelled: bool  # whether it says which pairs are genuine
    images: list[Image]  # those met so far

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Every pair, with its score as it is written."""

    def survey(self) -> Iterator[Block]:
        """Every genuine pair and every image, with as few of the other pairs as it can."""
        return self.blocks()

    def distances(self, scores: Array) -> Array:
        """Changes `scores` in place. A pair that has none is infinitely far."""
        if self.direction == "similarity":
            np.subtract(0.0, scores, out=scores)
        if not scores.min(initial=0) > -np.inf:
            scores[np.isnan(scores)] = np.inf
            if scores.min() == -np.inf:
                raise self.backwards("an infinite score would be a perfect match")
        return scores

    def backwards(self, sign: str) -> InputError:
        other = DIRECTIONS[self.direction == "distance"]
        return self.error(
            f"each score was read as a {self.direction}, but then {sign}. "
            f'If it is a {other}, give direction="{other}", or :{other} after the name of this file alone'
        )

    def error(self, message: object) -> InputError:
        return InputError(f"{printable(str(self.path))}: {message}")
