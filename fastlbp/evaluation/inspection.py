"""Finds labels that are likely wrong, from the scores of every pair, and tells them from loosely cut ROIs."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.alignment import Aligner, aligner_of
from fastlbp.matching.comparison import Scores
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.mated import Pairs, mated_pairs, sample_scores
from fastlbp.matching.reducers.nearest import NearestNonMated
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.walk import walk
from fastlbp.resources import Run

# Places on the way from the median genuine distance (0) to the median impostor distance (1).
_SAME_HAND = 0.45
_OTHER_HAND = 0.8
_FMR = 0.01  # the sample of strangers resolves no lower one
_CHECKED = 200  # the most doubts of each kind that are checked by aligning their images
_MATES_TRIED = 3


class Findings(NamedTuple):
    doubtful_labels: list[dict[str, Any]]
    alignment: dict[str, Any] | None


class _Scored(NamedTuple):
    """The usable images, every genuine pair of them, and the scores of a few strangers."""

    matcher: Matcher
    images: Rows
    genuine: Pairs
    strangers: Array

    @classmethod
    def of(cls, scores: Scores, ids: Array, usable: Array) -> "_Scored":
        images = replace(scores.rows, ids=ids).take(usable)
        sample, ids = sample_scores(scores.matcher, images, images), ids[usable]
        strangers = sample.scores[ids[sample.rows] != ids[sample.columns]]
        genuine = mated_pairs(scores.matcher, images, None)
        return cls(scores.matcher, images, genuine, strangers if len(strangers) else sample.scores)

    def between(self, place: float) -> float:
        own, other = np.median(self.genuine.scores), np.median(self.strangers)
        return float(own + place * (other - own))


def findings(scores: Scores, elastic: Scores | None, names: Array, labels: Array, run: Run) -> Findings:
    """The labels are judged by `scores`. The alignment is measured on `elastic`, which may be the same."""
    ids, usable = np.unique(labels, return_inverse=True)[1], ~scores.rows.failed
    if not 2 <= len(np.unique(ids[usable])) < usable.sum():
        return Findings([], None)
    scored, aligner, alignment, loose = _Scored.of(scores, ids, usable), None, None, False
    if elastic is not None:
        coded = scored if elastic is scores else _Scored.of(elastic, ids, usable)
        if aligner := aligner_of(coded.matcher.method, coded.images, coded.images):
            loose = aligner.wants_reach(coded.genuine, float(np.quantile(coded.strangers, _FMR)))
            alignment = aligner.summary(coded.genuine) | {"loose": loose}
    names, labels = names[usable], labels[usable]
    shared: dict[tuple[str, ...], list[str]] = {}
    for row, other in _shared_hands(scored, aligner if loose else None, run):
        shared.setdefault(tuple(sorted(labels[[row, other]].tolist())), []).append(str(names[row]))
    found = [
        {"identities": list(pair), "images": files, "reason": "the same hand appears under both labels"}
        for pair, files in shared.items()
    ]
    alone, far = _unmatched(scored, aligner)
    for label in np.unique(labels[alone & ~far]).tolist():
        files = names[alone & ~far & (labels == label)].tolist()
        found.append({"identities": [label], "images": files, "reason": "matches no other image of its label"})
    return Findings(found, alignment and alignment | {"badly_cut": names[far].tolist()})


def _shared_hands(scored: _Scored, aligner: Aligner | None, run: Run) -> list[tuple[int, int]]:
    """Images, each with one of another label that is as near as a mate.

    On loose ROIs many strangers are that near, so an `aligner` must confirm each.
    """
    assert scored.images.ids is not None
    nearest = NearestNonMated(scored.images.ids, scored.images.ids)
    walk(scored.matcher, scored.images, None, nearest, run)
    rows = np.flatnonzero(nearest.distances <= scored.between(_SAME_HAND))
    if aligner:
        rows = np.sort(rows[np.argsort(nearest.distances[rows], kind="stable")[:_CHECKED]])
    pairs = list(zip(rows.tolist(), nearest.rows[rows].tolist(), strict=True))
    return [pair for pair in pairs if not aligner or aligner.is_beyond_doubt(aligner.offset(*pair))]


def _unmatched(scored: _Scored, aligner: Aligner | None) -> tuple[Array, Array]:
    """Which images match no mate, and which of those merely lie out of reach of one."""
    genuine, mate = scored.genuine, np.full(len(scored.images), np.nan)
    for rows in (genuine.rows, genuine.columns):
        np.fmin.at(mate, rows, genuine.scores)
    alone, far = mate > scored.between(_OTHER_HAND), np.zeros(len(mate), bool)
    if aligner:
        for row in np.flatnonzero(alone)[:_CHECKED]:
            own = genuine.take((genuine.rows == row) | (genuine.columns == row)).lowest(_MATES_TRIED)
            far[row] = any(map(aligner.is_sure, aligner.offsets(own)))
        if far.sum() > _CHECKED / 2:  # the rest are likelier to be badly cut than wrongly labelled
            alone[np.flatnonzero(alone)[_CHECKED:]] = False
    return alone, far
