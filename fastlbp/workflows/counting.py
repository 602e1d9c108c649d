"""The rates of a score file, in two passes: one keeps the genuine scores, and one counts the rest between them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.protocols import PAIR_LIST
from fastlbp.evaluation.rates import Rates, counted, rate_fields, runs_backwards
from fastlbp.evaluation.verification import Verification, interval_fields
from fastlbp.matching.reducers.non_mated import NonMatedCounts, place_thresholds
from fastlbp.store.score_files.base import ScoreFile

_MOST_OFF_THE_GRID = 0.01


class _Survey(NamedTuple):
    mated: Array  # distances
    mated_ids: Array
    extremes: Array  # of the impostors' distances that were seen
    identities: tuple[str, ...]
    ids: Array  # of each image
    fta: float | None


def _extremes(distances: Array) -> list[float]:
    finite = distances if distances.max(initial=0) < np.inf else distances[distances < np.inf]
    return [finite.min(), finite.max()] if len(finite) else []


def _survey(file: ScoreFile) -> _Survey:
    mated, mated_images, extremes = [np.empty(0)], [np.empty(0, np.int64)], []
    seen = scored = np.empty(0, bool)
    for scores, genuine, images in file.survey():
        assert genuine is not None
        distances = file.distances(scores)
        mated.append(distances[genuine])
        extremes += _extremes(distances)
        if images is not None:
            seen, scored = (np.append(mask, np.zeros(len(file.images) - len(mask), bool)) for mask in (seen, scored))
            seen[images], scored[images.compress(distances < np.inf, axis=1)] = True, True
            mated_images.append(images[0][genuine])
    ids = np.zeros(len(seen), np.int64)
    identities, ids[seen] = np.unique([file.images[k].identity for k in np.flatnonzero(seen)], return_inverse=True)
    fta = float(1 - scored[seen].mean()) if file.named and seen.any() else None
    known = tuple(identities.tolist()) if file.identified else ()
    return _Survey(np.concatenate(mated), ids[np.concatenate(mated_images)], np.array(extremes), known, ids, fta)


def _count(file: ScoreFile, survey: _Survey, extremes: Array, by_identity: bool) -> tuple[NonMatedCounts, Array, Array]:
    """The counts, the thresholds of those by identity, and the impostors' extremes."""
    thresholds, few = place_thresholds(np.sort(survey.mated), extremes, by_identity)
    levels, seen = np.zeros((len(survey.identities), len(few) + 1), np.int64), []

    def impostors() -> Iterator[Array]:
        for scores, genuine, images in file.blocks():
            assert genuine is not None
            distances = file.distances(scores[~genuine] if genuine.any() else scores)
            seen.extend(_extremes(distances))
            if by_identity and images is not None:
                level = np.searchsorted(few, distances)
                for end in images:
                    np.add.at(levels.reshape(-1), survey.ids[end[~genuine]] * levels.shape[1] + level, 1)
            yield distances

    counts = counted(thresholds, impostors())
    counts.by_identity = levels
    return counts, few, np.array(seen)


def file_rates(file: ScoreFile, name: str, intervals: bool, seed: int) -> tuple[Verification, tuple[str, ...]]:
    """The result, whose thresholds are in the file's own scale, and the file's identities."""
    survey = _survey(file)
    if not len(survey.mated):
        raise file.error("it has no genuine pair")
    intervals = intervals and file.identified
    counts, few, extremes = _count(file, survey, survey.extremes, intervals)
    if not (total := counts.counts.sum()):
        raise file.error("it has no impostor pair")
    if counts.counts[0] + counts.counts[-2] > _MOST_OFF_THE_GRID * total:  # a sorted list misleads the survey
        counts, few, _ = _count(file, survey, extremes, intervals)
    fields = rate_fields(np.sort(survey.mated), counts)
    fields["_sign"] = 1 if file.direction == "distance" else -1
    if runs_backwards(rates := Rates(**fields)):
        raise file.backwards("the genuine pairs match worse than the impostors")
    if intervals:
        genuine = np.bincount(survey.mated_ids, minlength=len(survey.identities))
        pairs, false_matches = (genuine, counts.by_identity.sum(axis=1)), counts.by_identity[:, :-1]
        fields |= interval_fields(rates, pairs, survey.mated_ids, survey.mated, few, false_matches, seed)
    failed = int(counts.counts[-1] + np.isinf(survey.mated).sum())
    result = Verification(
        **fields,
        name=name,
        method=None,
        metric=file.direction,
        protocol=PAIR_LIST,
        pca=None,
        normalize=None,
        side=None,
        fta=float(failed / (total + len(survey.mated))) if survey.fta is None else survey.fta,
        doubts=[f"Pairs with no finite score, which count as rejections: {failed:,}"] * bool(failed),
        hardest_genuine=[],
        hardest_impostors=[],
    )
    return result, survey.identities
