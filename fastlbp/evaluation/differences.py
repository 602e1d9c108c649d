"""Whether one method is better than another: differences whose intervals resample the same identities for both."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from fastlbp.evaluation.experiment import titles
from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.intervals import Interval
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
    interval: Interval  # 95%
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
    """Give the difference of each two results with intervals that share a protocol and a side."""
    paired = []
    for (first, one), (second, other) in combinations(zip(titles(results), results, strict=True), 2):
        if one.resampled and other.resampled and (one.protocol, one.side) == (other.protocol, other.side):
            low, high = one.resampled.difference(other.resampled)
            if isinstance(one, Identification) and isinstance(other, Identification):
                gap = one.rank1 - other.rank1
                figures = gap, Interval(min(-high, gap), max(-low, gap)), "rank1"
            else:
                figures = float(one.resampled.rate - other.resampled.rate), Interval(low, high), "eer"
            paired.append(Difference(first, second, *figures, one.protocol, one.side))
    return paired
