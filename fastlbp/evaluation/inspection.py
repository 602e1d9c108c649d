"""Finds labels that are likely wrong, from the scores of every pair."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.matching.comparison import Scores
from fastlbp.matching.mated import mated_pairs, sample_scores
from fastlbp.matching.reducers.nearest import NearestNonMated
from fastlbp.matching.tiling.walk import walk
from fastlbp.resources import Run

# Places on the way from the median genuine distance (0) to the median impostor distance (1).
_SAME_HAND = 0.45
_OTHER_HAND = 0.8


def doubtful_labels(scores: Scores, names: Array, labels: Array, run: Run) -> list[dict[str, Any]]:
    """Pairs of labels that share a hand, and images that match no other image of their own label."""
    matcher, usable = scores.matcher, ~scores.rows.failed
    images = replace(scores.rows, ids=np.unique(labels, return_inverse=True)[1]).take(usable)
    assert images.ids is not None
    genuine = mated_pairs(matcher, images, None)
    if len(genuine.scores) == 0 or len(np.unique(images.ids)) < 2:
        return []
    sample = sample_scores(matcher, images, images)
    strangers = sample.scores[images.ids[sample.rows] != images.ids[sample.columns]]
    own, other = np.median(genuine.scores), np.median(strangers if len(strangers) else sample.scores)
    nearest = NearestNonMated(images.ids, images.ids)
    walk(matcher, images, None, nearest, run)

    names, labels = names[usable], labels[usable]
    shared: dict[tuple[str, ...], list[str]] = {}
    for row in np.flatnonzero(nearest.distances <= own + _SAME_HAND * (other - own)):
        shared.setdefault(tuple(sorted(labels[[row, nearest.rows[row]]].tolist())), []).append(str(names[row]))
    found = [
        {"identities": list(pair), "images": files, "reason": "the same hand appears under both labels"}
        for pair, files in shared.items()
    ]
    mate = np.full(len(images), np.nan)
    for rows in (genuine.rows, genuine.columns):
        np.fmin.at(mate, rows, genuine.scores)
    for label in np.unique(labels[alone := mate > own + _OTHER_HAND * (other - own)]).tolist():
        files = names[alone & (labels == label)].tolist()
        found.append({"identities": [label], "images": files, "reason": "matches no other image of its label"})
    return found
