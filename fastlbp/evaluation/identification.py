"""Identification: where each probe's own identity ranks among the enrolled ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Unpack

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.experiment import Experiment, Setting
from fastlbp.evaluation.intervals import Interval, rate_interval
from fastlbp.evaluation.ranking import search_splits
from fastlbp.evaluation.rates import RULE_OF_THREE
from fastlbp.evaluation.splits import fold_splits, random_splits
from fastlbp.methods.base import Method, real_number
from fastlbp.resources import Run, RunOptions

FPIR_LEVELS = (1e-1, 1e-2, 1e-3)
_CMC_IN_SUMMARY = 20


class OpenSet(NamedTuple):
    """FNIR against FPIR. Each probe is also searched with its own identity taken out of the gallery."""

    thresholds: Array
    fpir: Array  # the share of those searches that return someone
    fnir: Array  # the share of ordinary searches that do not return the mate first


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Identification(Setting):
    """Ranks count identities, and a tie with a wrong identity counts against the probe."""

    train: int | None
    folds: int | None
    identities: int  # enrolled
    ranks: Array  # (rows of the features, splits); 0 where the image is no probe
    without_probes: list[Any]  # identities with too few images: they are only enrolled
    not_enrolled: list[Any]  # identities absent from the first session: they are left out
    rank1_interval: Interval | None
    _mates: Array  # for each search
    _nearest_wrong: Array

    def __repr__(self) -> str:
        return f"Identification(rank1={self.rank1:.6g}, protocol={self.protocol!r})"

    @cached_property
    def rank1_by_split(self) -> Array:
        return (self.ranks == 1).sum(axis=0) / np.count_nonzero(self.ranks, axis=0)

    @property
    def rank1(self) -> float:
        """The mean over the repeats or folds."""
        return float(self.rank1_by_split.mean())

    @property
    def rank1_std(self) -> float:
        """The sample deviation over the repeats or folds; 0 for a single split."""
        return float(self.rank1_by_split.std(ddof=1)) if self.ranks.shape[1] > 1 else 0.0

    @cached_property
    def cmc(self) -> Array:
        """`cmc[r - 1]` is the mean share of probes whose identity is among the first r."""
        counts = np.array([np.bincount(ranks, minlength=self.identities + 1)[1:] for ranks in self.ranks.T])
        return (counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True)).mean(axis=0)

    @cached_property
    def open_set(self) -> OpenSet:
        found = np.sort(self._mates[self._mates < self._nearest_wrong])
        wrong = np.sort(self._nearest_wrong)
        thresholds = np.unique(np.concatenate([[-np.inf], found, wrong]))
        returned, right = (np.searchsorted(scores, thresholds, "right") / len(wrong) for scores in (wrong, found))
        return OpenSet(thresholds, returned, 1 - right)

    def fnir_at(self, fpir: float) -> float:
        """The lowest FNIR whose FPIR is at most `fpir`."""
        return float(self.open_set.fnir[self.open_set.fpir <= real_number("fpir", fpir, 0, 1)][-1])

    def summary(self) -> dict[str, Any]:
        """The figures as plain numbers."""
        probes = int(self.ranks.any(axis=1).sum())
        figures = {
            **self.setting(),
            "train": self.train,
            "folds": self.folds,
            "identities": self.identities,
            "searches": len(self._mates),
            "rank1": self.rank1,
            "rank1_std": self.rank1_std,
            "rank1_by_split": self.rank1_by_split.tolist(),
            "cmc": self.cmc[:_CMC_IN_SUMMARY].tolist(),
            "fnir_at_fpir": [
                {"fpir": fpir, "fnir": self.fnir_at(fpir), "enough_searches": probes * fpir >= RULE_OF_THREE}
                for fpir in FPIR_LEVELS
            ],
            "without_probes": self.without_probes,
            "not_enrolled": self.not_enrolled,
        }
        return figures | ({"rank1_interval": list(self.rank1_interval)} if self.rank1_interval else {})


def identify(
    features: Any,
    labels: Any,
    *,
    train: int | Sequence[int] | None = None,
    repeats: int = 5,
    folds: int | None = None,
    sessions: Any = None,
    method: Method | None = None,
    metric: str | None = None,
    p: float | None = None,
    subset: Any = None,
    pca: int | float | None = None,
    normalize: str | None = None,
    cohort: Any = None,
    intervals: bool = False,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> Any:
    """Rank-1, the CMC and open-set rates by the nearest training image, as an `Identification`.

    The training images are `train` random ones of each identity, drawn `repeats` times; or all but one of
    `folds`; or, with neither, the first of the `sessions`. With none of the three, `train` is 1. A sequence
    for `train` gives a list of results, from one pass over the pairs.

    PCA and normalisation are fitted on each split's training images. The rest is as in `verify`.
    """
    seed = whole_number("seed", seed, 0)
    experiment = Experiment(
        features,
        labels,
        sessions,
        subset,
        method=method,
        metric=metric,
        p=p,
        pca=pca,
        normalize=normalize,
        cohort=cohort,
        run=Run(**options),
    )
    ids = experiment.images.ids
    assert ids is not None and experiment.images.source is not None
    if train is not None and folds is not None:
        raise InputError("give train or folds, not both")
    mixed = ", sessions mixed" if experiment.session_count > 1 else ""
    plans: list[tuple[str, int | None, Array]]
    if folds is not None:
        plans = [(f"{folds} folds{mixed}", None, fold_splits(ids, folds, seed))]
    elif train is None and sessions is not None:
        plans = [("cross-session", None, experiment.first_session()[:, np.newaxis])]
    else:
        counts = np.atleast_1d(1 if train is None else train).tolist()
        plans = [(f"train {count}{mixed}", count, random_splits(ids, count, repeats, seed)) for count in counts]
    if not plans:
        raise InputError("train is empty")
    enrolled = np.hstack([mask for *_, mask in plans])
    has_mate = np.stack([np.bincount(ids, mask)[ids] > 0 for mask in enrolled.T], axis=1)
    if not (has_mate & ~enrolled).any():
        raise InputError("no identity has images in both the first capture session and a later one")
    outcome = search_splits(experiment, enrolled, has_mate & ~enrolled)

    results, start = [], 0
    for protocol, count, mask in plans:
        mates, rivals, nearest_wrong = (array[:, start : start + mask.shape[1]] for array in outcome)
        start += mask.shape[1]
        searched = ~np.isnan(mates)
        ranks = np.zeros((len(experiment.images.source), mask.shape[1]), np.int64)
        ranks[experiment.images.index] = np.where(searched, rivals + 1, 0)
        trials, hits = (np.bincount(ids, outcomes.sum(axis=1)) for outcomes in (searched, searched & (rivals == 0)))
        in_gallery = np.bincount(ids, mask.any(axis=1)) > 0
        tries = searched.sum() / searched.any(axis=1).sum()
        results.append(
            Identification(
                **experiment.setting(protocol),
                train=count,
                folds=folds,
                identities=int(in_gallery.sum()),
                ranks=ranks,
                without_probes=experiment.identities[in_gallery & (trials == 0)].tolist(),
                not_enrolled=experiment.identities[~in_gallery].tolist(),
                rank1_interval=rate_interval(hits, trials, seed, tries) if intervals else None,
                _mates=mates[searched],
                _nearest_wrong=nearest_wrong[searched],
            )
        )
    return results if np.ndim(train) else results[0]  # type: ignore[arg-type]
