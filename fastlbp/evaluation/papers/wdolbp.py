"""The experiments and claims of the WDOLBP paper (Premavathi and Thangaraj)."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.experiment import Experiment, SharedPCA
from fastlbp.evaluation.papers.study import Claim, Contest, Study, identified, spans_sessions, usual_samples, verified
from fastlbp.matching.comparison import Comparison
from fastlbp.resources import Run
from fastlbp.store.feature_set import FeatureSet

_ELASTIC = ("elastic", "elastic-wide")
METHODS = ("lbp", "hog", "wdolbp", *_ELASTIC)
PRESET = "vein"
DISTANCES = ("chi2", "cityblock", "euclidean", "minkowski", "chebyshev")
FOLDS = 5
VARIANCE = 0.95
_REDUCED = "wdolbp with PCA"


def reproduce(data: FeatureSet, seed: int, run: Run) -> Study:
    """`data` holds the features of `METHODS`."""
    study = Study()
    sides: dict[str | None, Array] = {side: np.asarray(data.sides == side) for side in ("left", "right")}
    if data.sides is None or any(len(np.unique(data.labels[rows])) < 2 for rows in sides.values()):
        sides = {None: np.ones(len(data), bool)}
        study.notes.append("The data do not tell enough left from right hands, so all hands are scored together.")
    for side, rows in sides.items():
        _measure(study, data, side, rows, seed, run)
    study.notes = list(dict.fromkeys(study.notes))
    study.claims = _claims(study, list(sides))
    return study


def _measure(study: Study, data: FeatureSet, side: str | None, rows: Array, seed: int, run: Run) -> None:
    folds = min(FOLDS, usual_samples(data.labels[rows]))
    if folds < FOLDS:
        study.notes.append(f"A typical identity has {folds} images, so there are {folds} folds, not {FOLDS}.")
    across = spans_sessions(data.labels[rows], None if data.sessions is None else data.sessions[rows])
    if not across:
        study.notes.append("EER with PCA is left out: it needs a first capture session to fit on.")
    methods, shared = {method.name: method for method in data.features if method}, SharedPCA(VARIANCE)
    descriptors = [
        ("lbp", None),
        ("hog", None),
        ("wdolbp", None),
        ("wdolbp", shared),
        *((name, None) for name in _ELASTIC),
    ]
    for name, pca in descriptors:
        features = data.features[methods[name]]
        protocols = ["all"] * (pca is None) + ["cross-session"] * across
        for metric in [None] if name in _ELASTIC else DISTANCES:
            scores = Comparison.of(methods[name], metric).scores(features, failed=data.failed_rows)
            experiment = Experiment(scores, data.labels, data.sessions, rows, pca, run, side)
            study.identifications += identified(experiment, None, 1, folds, seed)
            if name in ("wdolbp", *_ELASTIC):
                study.verifications += [verified(experiment, pairs, seed) for pairs in protocols]


def _claims(study: Study, sides: list[str | None]) -> list[Claim]:
    contests: dict[str, list[Contest]] = {}
    for side in sides:
        where = f", {side} hands" if side else ""
        misses: dict[str, dict[str, Any]] = {}
        for result in study.identifications:
            if result.side == side:
                misses.setdefault(_REDUCED if result.pca else str(result.name), {})[result.metric] = result.resampled
        chi2 = {name: errors["chi2"] for name, errors in misses.items() if "chi2" in errors}
        eer = {r.metric: r.resampled for r in study.verifications if r.side == side and r.protocol == "all"}
        rank1 = f"Rank-1 error{where}"
        for statement, contest in {
            "With PCA, chi-square has the highest rank-1 of the five distances": (
                Contest.among(rank1, misses[_REDUCED], "chi2", DISTANCES)
            ),
            "Without PCA, chi-square has the highest rank-1 of the five distances": (
                Contest.among(rank1, misses["wdolbp"], "chi2", DISTANCES)
            ),
            "By chi-square, WDOLBP with PCA has a higher rank-1 than LBP, HOG and WDOLBP": (
                Contest.among(rank1, chi2, _REDUCED, chi2)
            ),
            "By chi-square, WDOLBP has a higher rank-1 than LBP": Contest.among(rank1, chi2, "wdolbp", ["lbp"]),
            "Chi-square has the lowest EER of the five distances": (
                Contest.among(f"All-pairs EER{where}", eer, "chi2", DISTANCES)
            ),
        }.items():
            contests.setdefault(statement, []).append(contest)
    return [Claim(*claim) for claim in contests.items()]
