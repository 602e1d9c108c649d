"""Refuses a threshold that has been carried to where it accepts strangers."""

import math

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.evaluation.risk import nearest_strangers
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.search import References
from fastlbp.matching.tiling.tiles import Scorer
from fastlbp.resources import Run

_MOST_LENIENT_NORMALISED = -2.0  # a quarter of all strangers lie under it
_MOST_FPIR = 0.15
_FEWEST_IDENTITIES = 100  # with fewer, a threshold for one pair admits few more
_SAMPLED_PAIRS = 2_000_000
_SOURCE = "take it from `verify` with the same options"


def check_range(threshold: float, comparison: Comparison, matcher: Matcher, features: Array) -> None:
    """`features` are those of the captures that could be used."""
    assert comparison.method is not None
    name, counts = comparison.method.name, features.dtype.kind == "u" and comparison.method.built_in
    if comparison.normalize:
        if not -math.inf < threshold <= _MOST_LENIENT_NORMALISED:
            raise InputError(
                f"threshold={threshold:g} would admit strangers, whose normalised scores lie around 0, where a raw "
                f'distance means nothing; {_SOURCE}, normalize="cohort" among them'
            )
        return
    high = min(matcher.worst, 2 if matcher.name == "cosine" else math.inf)
    if counts and len(features):  # they sum to the same for every image
        high = min(high, 2.0 * int(features[0].sum()))
    if not (math.isfinite(threshold) and 0 <= threshold <= high):
        raise InputError(f"threshold={threshold:g} is outside the range of {name}, 0 to {high:g}; {_SOURCE}")
    if counts and 0 < threshold < 1 and high > 2:
        raise InputError(
            f"threshold={threshold:g} would match only copies under {name}, whose distances run into the thousands; "
            'a threshold from 0 to 1 belongs to a coding method, such as method="elastic"'
        )


def check_decoys(threshold: float, comparison: Comparison, roi: Array) -> None:
    """An ROI turned over, or with its halves swapped, is a stranger from the same sensor. Most must not match it."""
    if comparison.normalize or comparison.method is None:
        return
    half = len(roi) // 2
    decoys = [roi[::-1, ::-1], *(np.roll(roi, shift, (0, 1)) for shift in ((half, 0), (0, half), (half, half)))]
    _, matcher, rows, *_ = comparison.scores(comparison.method.transform(np.array([roi, *decoys])))
    distances = Scorer(matcher, rows.take(slice(1))).score(rows.take(slice(1, None)), 1, 1)
    if np.count_nonzero(distances <= threshold) > len(decoys) / 2:
        raise InputError(
            f"threshold={threshold:g} would admit strangers: under {comparison.method.name} at size={len(roi)} they "
            f"lie at about {np.median(distances):.4g}; {_SOURCE}"
        )


def check_gallery(threshold: float, references: References, run: Run) -> None:
    """A stranger gets a try at every hand of a gallery."""
    assert references.rows.ids is not None
    if (identities := int(references.rows.ids.max()) + 1) < _FEWEST_IDENTITIES:
        return
    _, distances = nearest_strangers(references, int(np.clip(_SAMPLED_PAIRS / len(references.rows), 32, 256)), run)
    if len(distances) and (fpir := float((distances <= threshold).mean())) > _MOST_FPIR:
        raise InputError(
            f"threshold={threshold:g} would admit about {fpir:.0%} of strangers to these {identities:,} identities, "
            "as one for a single pair does: give fpir=0.01, or take the threshold for an FPIR from `identify`"
        )
