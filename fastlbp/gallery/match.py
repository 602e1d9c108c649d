"""The result of a decision, the search among a gallery's members that gives it, and whom its threshold locks out."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from statistics import mode
from typing import Any, NamedTuple

import numpy as np

from fastlbp.errors import InputError
from fastlbp.gallery.members import Members
from fastlbp.gallery.risk import evenly, is_patterned
from fastlbp.keywords import advice
from fastlbp.resources import Run
from fastlbp.store.probes import ProbeTemplates

_SAMPLED_MEMBERS, _SAMPLED_MATES = 100, 16
_MOST_LOCKED_OUT = 0.2  # loosely cut ROIs lose up to a tenth
_MOST_NAMED = 20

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
    """The list that `recognise` gives. Unlike other lists, it is true only if every `Match` in it is. So is a slice.

    Examples
    --------
    >>> bool(fastlbp.Matches([fastlbp.Match(None)]))
    False
    """

    def __bool__(self) -> bool:
        return len(self) > 0 and all(self)

    def __getitem__(self, index: Any) -> Any:
        return Matches(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def __add__(self, other: list[Any]) -> "Matches":  # type: ignore[override]
        return Matches([*self, *other])

    def __radd__(self, other: list[Any]) -> "Matches":
        return Matches([*other, *self])

    def copy(self) -> "Matches":
        return Matches(self)


def best_of(frames: Matches) -> Match:
    """Make one decision of those on the frames of a burst."""
    best = min(frames, key=lambda frame: (not frame, not frame.usable, frame.distance))
    best = replace(best, reasons=[frame.reason for frame in frames])
    if not best.usable:
        return replace(best, reason=mode(best.reasons), threshold=None)
    if len({frame.identity for frame in frames if frame}) > 1:
        return replace(best, identity=None, reason="the frames show the hands of several people", threshold=None)
    return best


def matches_in(
    members: Members,
    probes: ProbeTemplates,
    k: int,
    method_name: str,
    *,
    rate: float | None = None,
    threshold: float | None = None,
    claim: str | None = None,
    exhaustive: bool = False,
    run: Run | None = None,
) -> Matches:
    """Search everyone, or the identity that is claimed. Decide at a `rate` of errors, at a `threshold`, or not."""
    decided, among = rate is not None or threshold is not None, None if claim is None else members.rows_of(claim)
    nearest = [(np.empty(0), np.empty(0, np.int64))] * len(probes.rows)
    if len(members if among is None else among):
        if rate is not None:
            threshold = members.threshold(rate, None if among is None else len(among))
        limit = None if rate is None else threshold
        nearest = members.search(probes.rows, max(k, 1), among, run or members.run, exhaustive, limit)
    matches, metric = Matches(), members.matcher.name
    for probe, (distances, rows) in enumerate(nearest):
        limit, reason = threshold, probes.reasons[probe]
        if rate is not None and limit is not None and len(accepted := distances[distances <= limit]):
            # A threshold that was measured on the gallery does not hold for two hands of an unusual texture.
            template = probes.rows[probe : probe + 1]
            lowered = limit - members.margin(template, rows[0])
            if not members.normalised and is_patterned(members.matcher.method, members.templates(rows[:1]), template):
                lowered = 0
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


def health(members: Members, fpir: float) -> dict[str, Any]:
    """Say whether the threshold for this risk locks members out. `Gallery.summary` describes the keys."""
    threshold, ids, usable, missed = members.threshold(fpir), members.ids, members.usable, []
    with_mates = usable[np.bincount(ids[usable])[ids[usable]] > 1]
    for row in with_mates[evenly(len(with_mates), _SAMPLED_MEMBERS)]:
        mates = np.setdiff1d(np.flatnonzero(ids == ids[row]), row)[:_SAMPLED_MATES]
        missed.append(members.scores(np.array([row]), mates).min() > threshold)
    locked_out, warning = float(np.mean(missed)) if missed else None, None
    decoys, nearest = members.measured_risk(modelled=math.inf).decoys, np.sort(members.nearest, order="distance")
    lowest = decoys.lowest_sound_threshold(fpir, len(usable), members.matcher.method) if decoys else -math.inf
    suspects = []
    if threshold < lowest:
        suspects = list(dict.fromkeys(members.identities(nearest["row"])))[:_MOST_NAMED]
        warning = (
            f"Members may be locked out: strangers lie so near that the threshold is down to {threshold:.4g}. A flaw "
            "of the sensor does this, and so do hands under two names. Clean the sensor, and enrol those people again."
        )
    elif locked_out and locked_out > _MOST_LOCKED_OUT:
        warning = (
            f"Members may be locked out: at the threshold of {threshold:.4g}, {locked_out:.0%} of the enrolled images "
            "miss their own hand. The sensor may have a flaw, or the method may not suit it."
        )
    return {"threshold": threshold, "locked_out": locked_out, "warning": warning, "suspects": suspects}
