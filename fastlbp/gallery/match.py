"""The result of a decision, and the search among the members of a gallery that gives it."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from statistics import mode
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.gallery.members import Members
from fastlbp.keywords import advice
from fastlbp.methods.coding import CodingMethod
from fastlbp.resources import Run
from fastlbp.store.probes import ProbeTemplates

_MOST_PATTERN = 2.0  # on six sensors, 99% of mates differ by less than 1.2 to 1.7 times

_UNDECIDED = advice(
    "this result is neither true nor false, since nothing was decided: give threshold= or, in a search, fpir="
)


class Candidate(NamedTuple):
    """One of the nearest identities, with its `distance` and the name of its nearest `image`.

    `match` says whether that distance is within the threshold, and so does `bool(candidate)`. With no threshold,
    `match` is None, and `bool(candidate)` is an `InputError`.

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

    If no threshold or risk was given, nothing was decided, and `bool(match)` is an `InputError`.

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
    >>> bool(fastlbp.Match("ann", 0.2)), bool(fastlbp.Match(None, reason="nobody is enrolled"))
    (True, False)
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
        is_accepted = self.identity is not None if self.threshold is None else self.distance <= self.threshold
        return bool(self.usable and is_accepted)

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
    """Search all members, or the identity that is claimed.

    The matches are decided at a `rate` of errors or at a `threshold`. With neither, nothing is decided.
    """
    decided, among = rate is not None or threshold is not None, None if claim is None else members.rows_of(claim)
    screened, run = not exhaustive and among is None and members.screen is not None, run or members.run
    distances = indices = np.empty((len(probes.rows), 0), np.int64)
    if len(members if among is None else among):
        if rate is not None:
            threshold = members.threshold(rate, None if among is None else len(among))
        distances, indices = members.references.nearest(probes.rows, max(k, 1), True, run, not screened, among)
    if screened and rate is not None and threshold is not None:
        # The margin depends on the nearest row, which a screen may miss. So a probe that would be accepted with one
        # margin and not with another is searched again in full.
        accepted = np.flatnonzero(distances[:, 0] <= threshold)
        margins = np.array([members.largest_margin(probes.rows[[probe]]) for probe in accepted])
        if len(again := accepted[distances[accepted, 0] > threshold - margins]):
            distances[again], indices[again] = members.references.nearest(probes.rows[again], max(k, 1), True, run)
    matches = Matches()
    for probe, (name, reason) in enumerate(zip(probes.names, probes.reasons, strict=True)):
        compared, limit = distances[probe] < np.inf, threshold
        nearest, rows = distances[probe, compared], indices[probe, compared]
        if rate is not None and limit is not None and len(accepted := nearest[nearest <= limit]):
            lowered = _lowered(limit, members, probes.rows[[probe]], rows[0])
            limit = lowered if accepted[-1] > lowered else limit
        listed = zip(members.identities(rows), nearest.tolist(), map(str, members.labels.images[rows]), strict=True)
        candidates = [Candidate(*one, None if limit is None else one[1] <= limit) for one in listed]
        match = Match(
            identity=candidates[0].identity if candidates and candidates[0].match is not False else None,
            distance=candidates[0].distance if candidates else math.inf,
            reason=reason,
            threshold=limit,
            usable=reason is None,
            candidates=candidates[:k],
            reasons=[reason],
            image=name,
            method=method_name,
            metric=members.matcher.name,
            decided=decided,
        )
        matches.append(match)
    return matches


def best_of(frames: Matches, claim: str | None, normalised: bool) -> Match:
    """Make one decision of those on the frames of a burst. If it is a rejection, give it a reason."""
    best = min(frames, key=lambda frame: (not frame, not frame.usable, frame.distance))
    best = replace(best, reasons=[frame.reason for frame in frames])
    if not best.usable:
        return replace(best, reason=mode(best.reasons), threshold=None)
    if len({frame.identity for frame in frames if frame}) > 1:
        return replace(best, identity=None, reason="the frames show the hands of several people", threshold=None)
    if best:
        return best
    if best.threshold is None:
        reason = f"nobody is enrolled as {claim}" if claim is not None else "nobody is enrolled"
    elif best.threshold < 0 and not normalised:
        reason = "this gallery can accept nobody at so low a risk: enrol more people, or allow a higher risk"
    else:
        reason = f"it does not match the hand of {claim}" if claim is not None else "it matches no enrolled hand"
    return replace(best, reason=reason)


def _lowered(threshold: float, members: Members, probe: Array, row: int) -> float:
    """Lower a threshold that was measured on the gallery, where it does not hold for the texture of this pair.

    A template that shows a pattern, such as a mesh, far more strongly than the probe does was made without judgement.
    It attracts every probe that has a trace of the pattern, so it must match none. A method that `masks` has judged
    its own templates.
    """
    method = members.matcher.method
    if isinstance(method, CodingMethod) and not method.masks and not members.normalised:
        pair = np.concatenate([members.templates([row]), probe])
        bits = method.bits(pair)[:, method.search().views // 2].astype(np.float32)
        power = np.square(abs(np.fft.fft2(bits - bits.mean(axis=(2, 3), keepdims=True)))).sum(axis=1)
        # This is 1 where all waves have the same power, and grows as a few take it all.
        enrolled, own = np.square(power).mean(axis=(1, 2)) / np.square(power.mean(axis=(1, 2)) + 1e-9)
        if enrolled > _MOST_PATTERN * own:
            return 0
    return threshold - members.margin(probe, row)
