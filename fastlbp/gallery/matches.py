"""From one capture's scores to a name."""

import math
from dataclasses import dataclass, field

import numpy as np

from fastlbp.arrays import Array
from fastlbp.gallery.contents import Contents
from fastlbp.workflows.deciding import Candidate

NOBODY = "nobody is enrolled"
STRANGER = "it matches no enrolled hand"


@dataclass(frozen=True)
class Match:
    """What `Gallery.identify` and `Gallery.verify` give. It is true only if the hand is accepted.

    Attributes
    ----------
    identity : str or None
    distance : float
        To the nearest template that was compared, or infinity if none was.
    reason : str or None
        Why there is no identity.
    threshold : float or None
        The largest distance that is a match, if there was a comparison.
    usable : bool
        False if the capture was refused. `reason` then says what to do.
    candidates : list of Candidate
        The nearest identities, if they were asked for.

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

    def __bool__(self) -> bool:
        return self.identity is not None


def nearest_match(contents: Contents, scores: Array, threshold: float, k: int) -> Match:
    """`scores` are against every row. The lower row wins a tie."""
    row = int(scores.argmin())
    candidates: list[Candidate] = []
    identity, distance = contents.label(row)[0], float(scores[row])
    while len(candidates) < k and (value := float(scores[row])) < math.inf:
        name, image = contents.label(row)
        candidates.append(Candidate(name, value, image, value <= threshold))
        scores = np.where(contents.ids == contents.ids[row], np.inf, scores)
        row = int(scores.argmin())
    if distance <= threshold:
        return Match(identity, distance, None, threshold, True, candidates)
    return Match(None, distance, STRANGER, threshold, True, candidates)
