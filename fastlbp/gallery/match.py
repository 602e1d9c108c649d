"""The result of a decision, and the search among a gallery's members that gives it."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import numpy as np

from fastlbp.errors import InputError
from fastlbp.gallery.members import Members
from fastlbp.keywords import advice
from fastlbp.resources import Run
from fastlbp.store.probes import ProbeTemplates

_UNDECIDED = advice(
    "this result is neither true nor false, since nothing was decided: give threshold= or, in a search, fpir="
)


class Candidate(NamedTuple):
    """One of the nearest identities, with its `distance` and the name of its nearest `image`.

    `match` says whether that distance is within the threshold, and is the candidate's truth. With no threshold it is
    None, and asking for the truth is an `InputError`.

    Examples
    --------
    >>> bool(fastlbp.Candidate("ann", 0.41, "ann/1.bmp", match=False))
    False
    """

    identity: str
    distance: float
    image: str
    match: bool | None

    def __bool__(self) -> bool:
        if self.match is None:
            raise InputError(_UNDECIDED)
        return bool(self.match)


@dataclass(frozen=True)
class Match:
    """What `compare`, `recognise` and a `Gallery` give. It is true only if the hand is accepted.

    If no threshold or risk was given, nothing was decided, and asking for its truth is an `InputError`.

    Attributes
    ----------
    identity : str or None
        Whose hand it is. If nothing was decided, this is simply the nearest identity. `compare` has none.
    distance : float
        The distance to the nearest template, or infinity if none was compared.
    reason : str or None
        Why a capture could not be used. A `Gallery` also says why it rejected a usable one.
    threshold : float or None
        The largest distance that is a match.
    usable : bool
        False if a capture was refused.
    candidates : list of Candidate
        The nearest identities.
    reasons : list of str or None
        For each capture, why it could not be used.
    image, method, metric : str
        The names of the capture that was looked for, and of what gave the distance.
    decided : bool
        Whether a threshold or a risk applied.

    Examples
    --------
    >>> bool(fastlbp.Match(None, reason="nobody is enrolled"))
    False
    """

    identity: str | None
    distance: float = math.inf
    reason: str | None = None
    threshold: float | None = None
    usable: bool = True
    candidates: list[Candidate] = field(default_factory=list, repr=False)
    _: KW_ONLY
    reasons: list[str | None] = field(default_factory=list, repr=False)
    image: str = field(default="", repr=False)
    method: str = field(default="", repr=False)
    metric: str = field(default="", repr=False)
    decided: bool = field(default=True, repr=False)

    @property
    def match(self) -> bool | None:
        """Whether the hand is accepted, or None if nothing was decided about a usable capture."""
        if self.usable and not self.decided:
            return None
        return bool(self.usable and self.threshold is not None and self.distance <= self.threshold)

    def __bool__(self) -> bool:
        if not self.decided:
            raise InputError(_UNDECIDED)
        return bool(self.match)


class Matches(list[Match]):
    """The list that `recognise` gives. Unlike other lists, it is true only if every `Match` in it is.

    Examples
    --------
    >>> bool(fastlbp.Matches([fastlbp.Match(None)]))
    False
    """

    def __bool__(self) -> bool:
        return len(self) > 0 and all(self)


def matches_in(
    members: Members,
    probes: ProbeTemplates,
    k: int,
    method_name: str,
    *,
    rate: float | None = None,
    threshold: float | None = None,
    claim: str | None = None,
    run: Run | None = None,
) -> Matches:
    """Search everyone, or the identity that is claimed. Decide at a `rate` of errors, at a `threshold`, or not."""
    decided, among = rate is not None or threshold is not None, None if claim is None else members.rows_of(claim)
    nearest = [(np.empty(0), np.empty(0, np.int64))] * len(probes.rows)
    if len(members if among is None else among):
        nearest = members.search(probes.rows, max(k, 1), among, run or members.run)
        if rate is not None:
            threshold = members.threshold(rate, None if among is None else len(among))
    matches, metric = Matches(), members.matcher.name
    for probe, (distances, rows) in enumerate(nearest):
        limit, reason = threshold, probes.reasons[probe]
        if rate is not None and limit is not None and len(accepted := distances[distances <= limit]):
            # A threshold that was measured on the gallery does not hold for two hands of an unusual texture.
            lowered = limit - members.margin(probes.rows[probe : probe + 1], rows[0])
            limit = lowered if accepted[-1] > lowered else limit
        listed = zip(members.identities(rows), distances.tolist(), map(str, members.labels.images[rows]), strict=True)
        candidates = [Candidate(*one, None if limit is None else one[1] <= limit) for one in listed]
        match = Match(
            identity=candidates[0].identity if candidates and candidates[0].match is not False else None,
            distance=candidates[0].distance if candidates else math.inf,
            reason=reason,
            threshold=limit,
            usable=reason is None,
            candidates=candidates[:k],
            reasons=[reason],
            image=probes.names[probe],
            method=method_name,
            metric=metric,
            decided=decided,
        )
        matches.append(match)
    return matches
