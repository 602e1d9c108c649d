"""Comparisons of results: paired differences, the points of sweeps and degradations, and the claims of papers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

from fastlbp.evaluation.experiment import titles
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.intervals import Interval, Resampled
from fastlbp.evaluation.verification import Verification

Result = Verification | Identification


class Difference(NamedTuple):
    """The first result's EER or rank-1 minus the second's, with its 95% `interval`.

    Examples
    --------
    >>> fastlbp.evaluate("palms/", ["lobp", "bocv"]).differences[0].measure
    'eer'
    """

    first: str
    second: str
    difference: float
    interval: Interval
    measure: str  # "eer" or "rank1"
    protocol: str
    side: str | None

    @property
    def significant(self) -> bool:
        """Whether the interval leaves out 0."""
        return not self.interval.low <= 0 <= self.interval.high

    def summary(self) -> dict[str, Any]:
        return {**self._asdict(), "interval": list(self.interval), "significant": self.significant}


def differences(results: Sequence[Result]) -> list[Difference]:
    """Give the difference of each two results with intervals that share a task, a protocol and a side."""
    paired = []
    for (first, one), (second, other) in combinations(zip(titles(results), results, strict=True), 2):
        alike = (type(one), one.protocol, one.side) == (type(other), other.protocol, other.side)
        if not (alike and one.resampled and other.resampled):
            continue
        interval = one.resampled.difference(other.resampled)
        gap, measure = float(one.resampled.rate - other.resampled.rate), "eer"
        if isinstance(one, Identification) and isinstance(other, Identification):  # their misses were resampled
            gap, measure = one.rank1 - other.rank1, "rank1"
            interval = Interval(min(-interval.high, gap), max(-interval.low, gap))
        paired.append(Difference(first, second, gap, interval, measure, one.protocol, one.side))
    return paired


class Trial(NamedTuple):
    """One setting that a sweep tried. Its `error` is the EER, or 1 − rank-1, on the first part of the identities.

    Examples
    --------
    >>> [trial.parameters for trial in fastlbp.evaluate("palms/", sweep={"block": [16, 32]}).sweep]
    [{'block': 16}, {'block': 32}]
    """

    method: str
    parameters: dict[str, Any]
    error: float
    chosen: bool


class Degraded(NamedTuple):
    """One method's errors with the probes degraded. The `level` is None for the probes as they are.

    Examples
    --------
    >>> [point.level for point in fastlbp.evaluate("palms/", degrade="shift").degradation]
    [None, 2, 4, 8, 16, 24]
    """

    method: str
    kind: str
    unit: str
    level: float | None
    eer: float
    eer_acquired: float
    fta: float


class Contest(NamedTuple):
    """One error rate of a paper's own method (the `favourite`), against that of its best `rival`.

    Examples
    --------
    >>> fastlbp.Contest("EER", "lobp", 0.01, "bocv", 0.03, fastlbp.Interval(-0.03, -0.01)).rival
    'bocv'
    """

    measure: str
    favourite: str
    error: float
    rival: str
    rival_error: float
    interval: Interval  # the 95% interval of the favourite's error minus the rival's

    @classmethod
    def among(cls, measure: str, errors: Mapping[str, Any], favourite: str, others: Iterable[str]) -> "Contest":
        """Set the favourite against the best of the others. `errors` holds a `Resampled` for each name."""
        best = min((name for name in others if name != favourite), key=lambda name: errors[name].rate)
        own: Resampled = errors[favourite]
        return cls(measure, favourite, float(own.rate), best, float(errors[best].rate), own.difference(errors[best]))


class Claim(NamedTuple):
    """A `statement` of a paper, with the `contests` that test it.

    Examples
    --------
    >>> fastlbp.Claim("LOBP is the best", []).verdict
    'not tested'
    """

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
        """Whether the intervals confirm the verdict, because every win or any loss is beyond chance."""
        wins = bool(self.contests) and all(contest.interval.high < 0 for contest in self.contests)
        return wins or any(contest.interval.low > 0 for contest in self.contests)


@dataclass
class Study:
    """A paper's experiments on one database: its `verifications`, `identifications`, `claims` and `notes`.

    Examples
    --------
    >>> len(fastlbp.reproduce("wdolbp", "veins/").studies[0].claims)
    5
    """

    verifications: list[Verification] = field(default_factory=list)
    identifications: list[Identification] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
