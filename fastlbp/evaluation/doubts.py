"""Signs in a result that the labels or the ROIs are wrong, rather than the method weak."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlbp.datasets.listing import some
from fastlbp.evaluation.alignment import aligner_of
from fastlbp.evaluation.rates import Rates
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.mated import Pairs
from fastlbp.matching.reducers.nearest import NearestNonMated
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.walk import walk
from fastlbp.resources import Run

_NEAR_CHANCE = 0.3  # an EER
_MANY_FAILED = 0.1
_PROBES = 64
_CAUSES = (
    "Likely causes: folders or a column that name bands, capture sessions or people instead of hands; one hand under "
    "several labels, or several under one; whole hands scored without roi=; rows and labels in different orders. "
    "`inspect` looks for these."
)
NEAREST_ANOTHER = f"Most images lie nearest to an image of another label. {_CAUSES}"
OUT_OF_REACH = (
    "Many rejected mates lie farther apart in shift, rotation or scale than `elastic` reaches: the ROIs are loosely "
    'cut. Use method="elastic-wide".'
)


def warnings_of(results: Sequence[Any]) -> list[str]:
    """Each doubt once, with the methods that raise it."""
    doubts: dict[str, dict[str, None]] = {}
    for result in results:
        for doubt in result.doubts:
            doubts.setdefault(doubt, {})[result.name or "features"] = None
    return [f"Warning ({some(names)}): {doubt}" for doubt, names in doubts.items()]


def failure_doubts(fta: float) -> list[str]:
    """Of a share of failed captures."""
    advice = "If they are sound, check roi= and preset=."
    return [f"{fta:.0%} of the captures could not be used, and count as rejections. {advice}"] * (fta >= _MANY_FAILED)


def verification_doubts(
    rates: Rates, mated: Pairs, matcher: Matcher, probes: Rows, gallery: Rows | None, run: Run
) -> list[str]:
    aligner = aligner_of(matcher.method, probes, gallery or probes)
    if aligner and aligner.wants_reach(mated, rates.eer_threshold):
        return [OUT_OF_REACH]
    if rates.eer_acquired >= _NEAR_CHANCE:
        return [f"The result is near chance. {_CAUSES}"]
    nearest_mate = np.full(len(probes), np.inf)
    for rows in (mated.rows, mated.columns)[: 1 + (gallery is None)]:
        np.minimum.at(nearest_mate, rows, mated.scores)
    if len(rows := np.flatnonzero(nearest_mate < np.inf)) == 0 or not matcher.complete:
        return []
    # Few impostors under the typical mate rule it out at no cost. A few images can own them all, so look.
    nearer = rates.fmr_at(float(np.median(nearest_mate[rows]))) * rates.impostor_pairs * (1 + (gallery is None))
    if nearer < len(rows) / 4:
        return []
    rows, references = rows[:: 1 + len(rows) // _PROBES], gallery or probes
    assert probes.ids is not None and references.ids is not None
    found = NearestNonMated(probes.ids[rows], references.ids)
    walk(matcher, probes.take(rows), references, found, Run(run.memory))
    return [NEAREST_ANOTHER] * bool((found.distances < nearest_mate[rows]).mean() > 0.5)
