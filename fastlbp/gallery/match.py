"""The result of a decision. It is true only if a hand was accepted."""

import math
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from fastlbp.errors import InputError
from fastlbp.keywords import advice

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
