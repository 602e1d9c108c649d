"""What reproducing a paper gives: results, and whether each of its claims held."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.listing import natural_key
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.verification import Verification


class Contest(NamedTuple):
    """One error rate of the paper's favourite, against the lowest among its rivals."""

    measure: str
    favourite: str
    error: float
    rival: str
    rival_error: float

    @classmethod
    def among(cls, measure: str, errors: dict[str, float], favourite: str, rivals: Iterable[str]) -> "Contest":
        best = min((name for name in rivals if name != favourite), key=errors.__getitem__)
        return cls(measure, favourite, errors[favourite], best, errors[best])


class Claim(NamedTuple):
    statement: str
    contests: Sequence[Contest]

    @property
    def verdict(self) -> str:
        """A claim holds if the favourite wins every contest, and is tied if it loses none."""
        if not self.contests:
            return "not tested"
        # Means over splits can differ by rounding alone.
        margin = min(round(contest.rival_error - contest.error, 12) for contest in self.contests)
        return "held" if margin > 0 else "tied" if margin == 0 else "did not hold"


@dataclass
class Study:
    """Each result comes with the side of the hands that it is of, or None for all."""

    verifications: list[tuple[str | None, Verification]] = field(default_factory=list)
    identifications: list[tuple[str | None, Identification]] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def usual_samples(labels: Array) -> int:
    """The median number of images of the identities that can give a probe."""
    sizes = np.unique(labels, return_counts=True)[1]
    return int(np.median(sizes[sizes > 1])) if (sizes > 1).any() else 2


def spans_sessions(labels: Array, sessions: Array | None) -> bool:
    """Whether an identity of the first capture session comes back in a later one."""
    if sessions is None:
        return False
    first = sessions == min(np.unique(sessions).tolist(), key=natural_key)
    return bool(np.isin(labels[first], labels[~first]).any())
