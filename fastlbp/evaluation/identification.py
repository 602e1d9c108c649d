"""Identification: where each probe's own identity ranks among the enrolled ones."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Unpack, overload

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, real_number, whole_number
from fastlbp.evaluation.doubts import NEAREST_ANOTHER, failure_doubts, warnings_of
from fastlbp.evaluation.experiment import Experiment, Setting
from fastlbp.evaluation.intervals import Interval, Resampled, resampled_misses
from fastlbp.evaluation.ranking import search_splits
from fastlbp.evaluation.rates import RULE_OF_THREE
from fastlbp.evaluation.splits import fold_splits, random_splits
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.passes import Measurement, measured
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions

FPIR_LEVELS = (1e-1, 1e-2, 1e-3)
_CMC_IN_SUMMARY = 20

log = logging.getLogger("fastlbp")


class OpenSet(NamedTuple):
    """FNIR against FPIR. Each probe is also searched with its own identity taken out of the gallery."""

    thresholds: Array
    fpir: Array  # the share of those searches that return someone
    fnir: Array  # the share of ordinary searches that do not return the mate first


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Identification(Setting):
    """The ranks of one method and protocol, from `identify` or `evaluate`.

    Ranks count identities, and a tie with a wrong identity counts against the probe.

    Attributes
    ----------
    name, method, metric, protocol, pca, normalize, side, fta, doubts
        As in `Verification`.
    identities : int
        How many are enrolled.
    ranks : ndarray, shaped (rows of the features, splits)
        0 where the image is no probe, and `identities` + 1 where it, or every mate, could not be used.
    rank1_interval : (low, high) or None
    without_probes, not_enrolled : list
        The identities that are only enrolled, and those that are left out for want of a reference.

    Examples
    --------
    >>> fastlbp.identify([[4, 0], [3, 1], [0, 4], [1, 3]], ["a", "a", "b", "b"]).rank1
    1.0
    """

    train: int | None
    folds: int | None
    identities: int  # enrolled
    ranks: Array  # (rows of the features, splits); 0 where the image is no probe
    without_probes: list[Any]  # identities with too few images: they are only enrolled
    not_enrolled: list[Any]  # identities absent from the first session: they are left out
    rank1_interval: Interval | None
    resampled: Resampled | None  # the misses at rank 1
    _mates: Array  # for each search
    _nearest_wrong: Array

    def __repr__(self) -> str:
        return f"Identification(rank1={self.rank1:.6g}, protocol={self.protocol!r})"

    @cached_property
    def rank1_by_split(self) -> Array:
        """The rank-1 of each repeat or fold."""
        return (self.ranks == 1).sum(axis=0) / np.count_nonzero(self.ranks, axis=0)

    @property
    def rank1(self) -> float:
        """The mean over the repeats or folds."""
        return float(self.rank1_by_split.mean())

    @property
    def rank1_acquired(self) -> float:
        """Of the searches in which the probe and a mate could be used; NaN if there are none."""
        acquired = np.count_nonzero(self._mates < np.inf)
        return (
            self.rank1 if acquired == len(self._mates) else (self.ranks == 1).sum() / acquired if acquired else np.nan
        )

    @property
    def rank1_std(self) -> float:
        """The sample deviation over the repeats or folds; 0 for a single split."""
        return float(self.rank1_by_split.std(ddof=1)) if self.ranks.shape[1] > 1 else 0.0

    @cached_property
    def cmc(self) -> Array:
        """`cmc[r - 1]` is the mean share of probes whose identity is among the first r."""
        counts = np.array([np.bincount(ranks, minlength=self.identities + 2)[1:] for ranks in self.ranks.T])
        return (counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True)).mean(axis=0)[:-1]

    @cached_property
    def open_set(self) -> OpenSet:
        """The thresholds, FPIR and FNIR. A failed probe is a miss, and no part of the FPIR."""
        found = np.sort(self._mates[self._mates < self._nearest_wrong])
        wrong = np.sort(self._nearest_wrong[self._nearest_wrong < np.inf])
        thresholds = np.unique(np.concatenate([[-np.inf], found, wrong]))
        returned, right = (np.searchsorted(scores, thresholds, "right") for scores in (wrong, found))
        return OpenSet(thresholds, returned / max(len(wrong), 1), 1 - right / len(self._mates))

    def _last_within(self, fpir: float) -> int:
        return int(np.searchsorted(self.open_set.fpir, real_number("fpir", fpir, 0, 1), "right")) - 1

    def fnir_at(self, fpir: float) -> float:
        """The lowest FNIR whose FPIR is at most `fpir`."""
        return float(self.open_set.fnir[self._last_within(fpir)])

    def resolves(self, fpir: float) -> bool:
        """Whether there are enough probes to say anything at this FPIR."""
        return bool(self.ranks.any(axis=1).sum() * (self._nearest_wrong < np.inf).mean() * fpir >= RULE_OF_THREE)

    def threshold_at(self, fpir: float) -> float:
        """A threshold that gives `fnir_at(fpir)` in a gallery of this size, if the probes resolve that rate."""
        if real_number("fpir", fpir, 0, 1) and not self.resolves(fpir):
            raise InputError(f"an FPIR of {100 * fpir:g}% takes {round(RULE_OF_THREE / fpir):,} probes to resolve")
        return float(self.open_set.thresholds[self._last_within(fpir)])

    def summary(self) -> dict[str, Any]:
        """The figures as plain numbers."""
        figures = {
            **self.setting(),
            "train": self.train,
            "folds": self.folds,
            "identities": self.identities,
            "searches": len(self._mates),
            "rank1": self.rank1,
            "rank1_acquired": self.rank1_acquired,
            "rank1_std": self.rank1_std,
            "rank1_by_split": self.rank1_by_split.tolist(),
            "cmc": self.cmc[:_CMC_IN_SUMMARY].tolist(),
            "fnir_at_fpir": [
                {
                    "fpir": fpir,
                    "fnir": self.fnir_at(fpir),
                    "threshold": self.threshold_at(fpir) if self.resolves(fpir) else None,
                    "enough_searches": self.resolves(fpir),
                }
                for fpir in FPIR_LEVELS
            ],
            "without_probes": self.without_probes,
            "not_enrolled": self.not_enrolled,
        }
        return figures | ({"rank1_interval": list(self.rank1_interval)} if self.rank1_interval else {})


@overload
def identify(features: Any, labels: Any, *, train: Sequence[int], **keywords: Any) -> list[Identification]: ...


@overload
def identify(features: Any, labels: Any, *, train: int | None = None, **keywords: Any) -> Identification: ...


def identify(  # type: ignore[misc]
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
) -> Identification | list[Identification]:
    """Rank-1, the CMC and open-set rates, by the nearest training image.

    Parameters
    ----------
    features, labels
        As in `verify`.
    train : int or sequence of int, optional
        Random training images for each identity. It is 1 if there are no `folds` and no `sessions`.
    repeats : int
        How often they are drawn, from `seed`.
    folds : int, optional
        Train on all but one fold of each identity's images.
    sessions : array_like, optional
        With neither `train` nor `folds`, train on each hand's first visit.
    method, metric, p, subset, pca, normalize, cohort, intervals, seed, **options
        As in `verify`. PCA and normalisation are fitted on each split's training images.

    Returns
    -------
    Identification
        Or a list of them, from one pass over the pairs, if `train` is a sequence.

    Examples
    --------
    >>> palms = fastlbp.synthetic_palms(10, 2)
    >>> fastlbp.identify(fastlbp.LOBP().transform(palms.images), palms.labels, train=2).identities
    10
    """
    run, scores = Run(**options), Comparison.of(method, metric, p, normalize, cohort).scores(features)
    experiment = Experiment(scores, labels, sessions, subset, pca, run)
    across = train is None and folds is None and sessions is not None
    splits = chosen_splits(experiment, train, repeats, folds, across, seed)
    (results,) = measured([identification(experiment, splits, intervals, seed)], run)
    for warning in warnings_of(results):
        log.warning("%s", warning)
    return results if np.ndim(train) else results[0]  # type: ignore[arg-type]


class Splits(NamedTuple):
    protocol: str
    enrolled: Array  # (images, splits)
    train: int | None = None
    folds: int | None = None


def chosen_splits(
    experiment: Experiment, train: Any, repeats: int, folds: int | None, across_sessions: bool, seed: int
) -> list[Splits]:
    ids, seed = experiment.ids, whole_number("seed", seed, 0)
    if (train is not None) + (folds is not None) + across_sessions > 1:
        raise InputError("give train= or folds=, or enrol the first capture session, but only one of these")
    mixed = ", sessions mixed" if experiment.session_count > 1 else ""
    if across_sessions:
        return [Splits("cross-session", experiment.enrolled()[:, np.newaxis])]
    if folds is not None:
        return [Splits(f"{folds} folds{mixed}", fold_splits(ids, folds, seed), folds=folds)]
    if not (counts := np.atleast_1d(1 if train is None else train).tolist()):
        raise InputError("train is empty")
    return [Splits(f"train {count}{mixed}", random_splits(ids, count, repeats, seed), count) for count in counts]


def identification(
    experiment: Experiment, plans: list[Splits], intervals: bool, seed: int
) -> Measurement[list[Identification]]:
    ids, enrolled = experiment.ids, np.hstack([plan.enrolled for plan in plans])
    has_mate = np.stack([np.bincount(ids, mask)[ids] > 0 for mask in enrolled.T], axis=1)
    if not (has_mate & ~enrolled).any():
        raise InputError(
            "no identity has both a reference and a probe, as in the first capture session and a later one"
        )
    outcome = yield from search_splits(experiment, enrolled, has_mate & ~enrolled)

    results, start = [], 0
    for protocol, mask, train, folds in plans:
        mates, outranking, nearest_wrong = (array[:, start : start + mask.shape[1]] for array in outcome)
        start += mask.shape[1]
        searched, acquired, in_gallery = ~np.isnan(mates), mates < np.inf, np.bincount(ids, mask.any(axis=1)) > 0
        ranks = np.zeros((len(experiment.scores.rows), mask.shape[1]), np.int64)
        ranks[experiment.images.index] = searched * (1 + np.where(acquired, outranking, in_gallery.sum()))
        trials, hits = (np.bincount(ids, outcomes.sum(axis=1)) for outcomes in (searched, acquired & (outranking == 0)))
        misses = resampled_misses(hits, trials, seed) if intervals else None
        setting = experiment.setting(protocol)
        results.append(
            Identification(
                **setting,
                doubts=failure_doubts(setting["fta"]) + [NEAREST_ANOTHER] * bool(2 * hits.sum() < acquired.sum()),
                train=train,
                folds=folds,
                identities=int(in_gallery.sum()),
                ranks=ranks,
                without_probes=experiment.identities[in_gallery & (trials == 0)].tolist(),
                not_enrolled=experiment.identities[~in_gallery].tolist(),
                rank1_interval=misses and misses.interval_of_success(),
                resampled=misses,
                _mates=mates[searched],
                _nearest_wrong=nearest_wrong[searched],
            )
        )
    return results
