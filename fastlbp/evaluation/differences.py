"""Whether one method is better than another: differences whose intervals resample the same identities for both."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from fastlbp.evaluation.identification import Identification
from fastlbp.evaluation.intervals import Interval
from fastlbp.evaluation.verification import Verification

Result = Verification | Identification


class Difference(NamedTuple):
    """The first result's EER or rank-1 less the second's."""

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


def titles(results: Sequence[Result]) -> list[str]:
    """Each result's name, with its metric and PCA where one method has several."""
    kinds: dict[str | None, set[tuple[str, Any]]] = {}
    for result in results:
        kinds.setdefault(result.name, set()).add((result.metric, result.pca))
    return [
        (result.name or "features") + f", {result.metric}{', PCA' * bool(result.pca)}" * (len(kinds[result.name]) > 1)
        for result in results
    ]


def differences(results: Sequence[Result]) -> list[Difference]:
    """For each two results with intervals that share a protocol and a side."""
    found = []
    for (first, one), (second, other) in combinations(zip(titles(results), results, strict=True), 2):
        if one.resampled and other.resampled and (one.protocol, one.side) == (other.protocol, other.side):
            low, high = one.resampled.difference(other.resampled)
            if isinstance(one, Identification) and isinstance(other, Identification):
                gap = one.rank1 - other.rank1
                figures = gap, Interval(min(-high, gap), max(-low, gap)), "rank1"
            else:
                figures = float(one.resampled.rate - other.resampled.rate), Interval(low, high), "eer"
            found.append(Difference(first, second, *figures, one.protocol, one.side))
    return found
