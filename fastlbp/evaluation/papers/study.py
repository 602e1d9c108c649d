"""What reproducing a paper gives: results, and whether each of its claims held."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.sessions import first_visits
from fastlbp.errors import InputError
from fastlbp.evaluation.experiment import Experiment
from fastlbp.evaluation.identification import Identification, chosen_splits, identification
from fastlbp.evaluation.intervals import Interval, Resampled
from fastlbp.evaluation.verification import Verification, verification
from fastlbp.matching.passes import measured


class Contest(NamedTuple):
    """One error rate of the paper's favourite, against the lowest among the others."""

    measure: str
    favourite: str
    error: float
    rival: str
    rival_error: float
    interval: Interval  # 95%, of the favourite's error less the rival's

    @classmethod
    def among(cls, measure: str, errors: Mapping[str, Any], favourite: str, others: Iterable[str]) -> "Contest":
        """`errors` holds a `Resampled` for each name."""
        best = min((name for name in others if name != favourite), key=lambda name: errors[name].rate)
        own: Resampled = errors[favourite]
        return cls(measure, favourite, float(own.rate), best, float(errors[best].rate), own.difference(errors[best]))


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

    @property
    def significant(self) -> bool:
        """Whether the intervals bear the verdict out: every win, or any loss, is beyond chance."""
        wins = bool(self.contests) and all(contest.interval.high < 0 for contest in self.contests)
        return wins or any(contest.interval.low > 0 for contest in self.contests)


@dataclass
class Study:
    verifications: list[Verification] = field(default_factory=list)
    identifications: list[Identification] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def usual_samples(labels: Array) -> int:
    """The median number of images of the identities that can give a probe."""
    sizes = np.unique(labels, return_counts=True)[1]
    return int(np.median(sizes[sizes > 1])) if (sizes > 1).any() else 2


def spans_sessions(labels: Array, sessions: Array | None) -> bool:
    """Whether some hand comes back after its first visit."""
    try:
        enrolled = np.ones(len(labels), bool) if sessions is None else first_visits(labels, sessions)
    except InputError:  # their order is unknown
        return False
    return bool(np.isin(labels[enrolled], labels[~enrolled]).any())


def verified(experiment: Experiment, pairs: str, seed: int) -> Verification:
    return measured([verification(experiment, pairs, True, seed)], experiment.run)[0]


def identified(experiment: Experiment, train: Any, repeats: int, folds: int | None, seed: int) -> list[Identification]:
    splits = chosen_splits(experiment, train, repeats, folds, False, seed)
    return measured([identification(experiment, splits, True, seed)], experiment.run)[0]
