"""Identification finds the rank of each probe's own identity among the enrolled identities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Unpack, overload

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, real_number, whole_number
from fastlbp.evaluation.diagnosis import NEAREST_ANOTHER
from fastlbp.evaluation.experiment import GIVEN_GALLERY, Experiment, Setting, log_warnings, refuse_seed
from fastlbp.evaluation.intervals import Interval, Resampled, resampled_misses
from fastlbp.evaluation.rates import RULE_OF_THREE
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.matchers import Matcher
from fastlbp.matching.pairs import mated_pairs
from fastlbp.matching.passes import Measurement, Pass, measured
from fastlbp.matching.reducers import Ranks, Roles, SharedRanks
from fastlbp.matching.tiles import Rows
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions

FPIR_LEVELS = (1e-1, 1e-2, 1e-3)
_USUAL_REPEATS = 5
_MOST_SPLITS = 1000
_CMC_IN_SUMMARY = 20


class OpenSet(NamedTuple):
    """FNIR against FPIR. With no strangers among the probes, each probe is also searched without its own identity.

    Examples
    --------
    >>> fastlbp.identify([[4, 0], [3, 1], [0, 4], [1, 3]], ["a", "a", "b", "b"]).open_set.fnir[-1].item()
    0.0
    """

    thresholds: Array
    fpir: Array  # the share of the searches with no enrolled mate that return someone
    fnir: Array  # the share of the other searches that do not return the mate first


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
    strangers : int
        How many usable probes show a hand that is not enrolled. If there are any, they give the FPIR.
    ranks : ndarray, shaped (rows of the features, splits)
        It is 0 for a reference or a stranger, and `identities` + 1 if the probe or all of its mates could not be used.
    rank1_interval : (low, high) or None
    without_probes, not_enrolled : list
        The identities that are only enrolled, and those that are only strangers.

    Examples
    --------
    >>> fastlbp.identify([[4, 0], [3, 1], [0, 4], [1, 3]], ["a", "a", "b", "b"]).rank1
    1.0
    """

    train: int | None
    folds: int | None
    identities: int
    strangers: int
    ranks: Array
    without_probes: list[Any]
    not_enrolled: list[Any]
    rank1_interval: Interval | None
    resampled: Resampled | None  # the misses at rank 1
    _hits: Array  # the distance to the mate in each search that ranks it first
    _non_mated: Array  # the nearest distance of each search that counts for the FPIR

    def __repr__(self) -> str:
        return f"Identification(rank1={self.rank1:.6g}, protocol={self.protocol!r})"

    @property
    def _searches(self) -> int:
        return int(np.count_nonzero(self.ranks))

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
        """The rank-1 of the searches in which the probe and a mate could be used, or NaN if there are none."""
        acquired = np.count_nonzero((self.ranks > 0) & (self.ranks <= self.identities))
        if acquired == self._searches:
            return self.rank1
        return len(self._hits) / acquired if acquired else np.nan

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
        hits, wrong = np.sort(self._hits), np.sort(self._non_mated)
        thresholds = np.unique(np.concatenate([[-np.inf], hits, wrong]))
        returned, right = (np.searchsorted(scores, thresholds, "right") for scores in (wrong, hits))
        return OpenSet(thresholds, returned / max(len(wrong), 1), 1 - right / self._searches)

    def _last_within(self, fpir: float) -> int:
        return int(np.searchsorted(self.open_set.fpir, real_number("fpir", fpir, 0, 1), "right")) - 1

    def fnir_at(self, fpir: float) -> float:
        """Give the lowest FNIR whose FPIR is at most `fpir`."""
        return float(self.open_set.fnir[self._last_within(fpir)])

    def resolves(self, fpir: float) -> bool:
        """Say whether there are enough probes to say anything at this FPIR."""
        probes = self.strangers or self.ranks.any(axis=1).sum() * len(self._non_mated) / self._searches
        return bool(probes * fpir >= RULE_OF_THREE)

    def threshold_at(self, fpir: float) -> float:
        """Give a threshold that yields `fnir_at(fpir)` in a gallery of this size, if the probes resolve that rate."""
        if real_number("fpir", fpir, 0, 1) and not self.resolves(fpir):
            probes = "probes of strangers" if self.strangers else "probes"
            raise InputError(f"an FPIR of {100 * fpir:g}% takes {round(RULE_OF_THREE / fpir):,} {probes} to resolve")
        return float(self.open_set.thresholds[self._last_within(fpir)])

    def summary(self) -> dict[str, Any]:
        """Give the figures as plain numbers."""
        figures = {
            **self.setting(),
            "train": self.train,
            "folds": self.folds,
            "identities": self.identities,
            "searches": self._searches,
            "strangers": self.strangers,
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


@checked  # type: ignore[misc]
def identify(
    features: Any,
    labels: Any,
    *,
    gallery: Any = None,
    gallery_labels: Any = None,
    train: int | Sequence[int] | None = None,
    repeats: int | None = None,
    folds: int | None = None,
    sessions: Any = None,
    method: Method | Callable[..., Any] | None = None,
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
    """Measure rank-1, the CMC and the open-set rates, by the nearest training image.

    Parameters
    ----------
    features, labels, gallery, gallery_labels
        As in `verify`. A probe whose label the gallery lacks is a stranger, for the open-set rates.
    train : int or sequence of int, optional
        Random training images for each identity. It is 1 if there are no `folds` and no `sessions`.
    repeats : int, optional
        How often they are drawn, from `seed`. The default is 5.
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
    if gallery is not None:
        refuse_given("does not go with gallery=, which gives the training images", train=train, folds=folds)
    first_visits = train is None and folds is None and (sessions is not None or gallery is not None)
    training = Training(train, repeats, folds, across_sessions=first_visits)
    if training.across_sessions and not intervals:
        refuse_seed(seed)
    run, comparison = Run(**options), Comparison.of(method, metric, p, normalize, cohort)
    fields = {"sessions": sessions, "subset": subset, "run": run, "pca": pca, "intervals": intervals, "seed": seed}
    experiment = Experiment.of_arrays(comparison, features, labels, gallery, gallery_labels, **fields)
    (results,) = measured([identification(experiment, training)], run)
    if gallery is not None:
        results = [replace(results[0], ranks=results[0].ranks[: np.size(labels)])]
    log_warnings(results)
    return results if np.ndim(train) else results[0]  # type: ignore[arg-type]


class _Splits(NamedTuple):
    """The divisions into training images and probes that give one result."""

    protocol: str
    enrolled: Array  # (images, splits)
    train: int | None = None
    folds: int | None = None


@dataclass(frozen=True)
class Training:
    """How an identification picks its training images: at random, by folds, or as each hand's first visit."""

    train: Any = None
    repeats: int | None = None
    folds: int | None = None
    across_sessions: bool = False

    def __post_init__(self) -> None:
        if (self.train is not None) + (self.folds is not None) + self.across_sessions > 1:
            raise InputError(advice("give train= or folds=, or enrol the first capture session, but only one of these"))
        if self.folds is not None or self.across_sessions:
            refuse_given("counts the random draws of train=, and this protocol makes none", repeats=self.repeats)
        is_list = isinstance(self.train, Sequence | np.ndarray)
        if is_list and not 0 < len(self.train[: _MOST_SPLITS + 1]) <= _MOST_SPLITS:
            raise InputError(advice(f"train= is empty, or has over {_MOST_SPLITS:,} values"))

    def splits(self, experiment: Experiment) -> list[_Splits]:
        if self.across_sessions:
            protocol = GIVEN_GALLERY if experiment.has_gallery else "cross-session"
            return [_Splits(protocol, experiment.enrolled()[:, np.newaxis])]
        ids, seed, mixed = experiment.ids, experiment.seed, ", sessions mixed" * (experiment.session_count > 1)
        if self.folds is not None:
            return [_Splits(f"{self.folds} folds{mixed}", _fold_splits(ids, self.folds, seed), folds=self.folds)]
        repeats = _USUAL_REPEATS if self.repeats is None else self.repeats
        return [
            _Splits(f"train {count}{mixed}", _random_splits(ids, count, repeats, seed), count)
            for count in np.atleast_1d(1 if self.train is None else self.train).tolist()
        ]


def places_by_identity(ids: Array, keys: Array) -> Array:
    """Give each image's place among those of its identity, when they are sorted by `keys`."""
    order = np.lexsort((keys, ids))
    places = np.empty(len(ids), np.int64)
    places[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return places


def _random_places(ids: Array, *seed: int) -> Array:
    return places_by_identity(ids, np.random.default_rng(seed).random(len(ids)))


def _random_splits(ids: Array, train: int, repeats: int, seed: int) -> Array:
    """Mark, for each repeat, `train` training images for each identity, or all that it has."""
    most = np.bincount(ids).max()
    if whole_number("train", train, 1) >= most:
        raise InputError(f"{train} training images leave no probe: no identity has more than {most}")
    repeats = whole_number("repeats", repeats, 1, _MOST_SPLITS)
    return np.stack([_random_places(ids, seed, train, repeat) < train for repeat in range(repeats)], axis=1)


def _fold_splits(ids: Array, folds: int, seed: int) -> Array:
    """Mark the training images of each fold. An identity's only image is never a probe."""
    sizes = np.bincount(ids)
    if whole_number("folds", folds, 2, _MOST_SPLITS) > sizes.max():
        raise InputError(f"{folds} folds need as many images of an identity, and none has more than {sizes.max()}")
    return (_random_places(ids, seed)[:, np.newaxis] % folds != np.arange(folds)) | (sizes[ids] == 1)[:, np.newaxis]


def identification(
    experiment: Experiment, training: Training, shared: bool = False
) -> Measurement[list[Identification]]:
    """Give one result for each number of training images. If `shared`, a verification's walk gives the scores."""
    all_splits = training.splits(experiment)
    outcome = yield from _search_splits(experiment, np.hstack([splits.enrolled for splits in all_splits]), shared)
    parts = np.split(outcome, len(all_splits), axis=2)
    return [_result(experiment, splits, *part) for splits, part in zip(all_splits, parts, strict=True)]


def _result(
    experiment: Experiment, splits: _Splits, mates: Array, outranking: Array, nearest_wrong: Array
) -> Identification:
    ids, is_probe = experiment.ids, ~splits.enrolled
    in_gallery = np.bincount(ids, splits.enrolled.any(axis=1)) > 0
    searched, acquired = is_probe & in_gallery[ids, np.newaxis], mates < np.inf
    is_hit, usable = acquired & (outranking == 0), is_probe & (nearest_wrong < np.inf)
    strangers = usable & ~searched
    ranks = np.zeros((len(experiment.scores.rows), is_probe.shape[1]), np.int64)
    ranks[experiment.images.index] = searched * (1 + np.where(acquired, outranking, in_gallery.sum()))
    trials, hits = np.bincount(ids, searched.sum(axis=1)), np.bincount(ids, is_hit.sum(axis=1))
    misses = resampled_misses(hits, trials, experiment.seed) if experiment.intervals else None
    return Identification(
        **experiment.setting(splits.protocol, [NEAREST_ANOTHER] if hits.sum() < acquired.sum() / 2 else []),
        train=splits.train,
        folds=splits.folds,
        identities=int(in_gallery.sum()),
        strangers=int(strangers.any(axis=1).sum()),
        ranks=ranks,
        without_probes=experiment.identities[in_gallery & (trials == 0)].tolist(),
        not_enrolled=experiment.identities[~in_gallery].tolist(),
        rank1_interval=misses and misses.interval_of_success(),
        resampled=misses,
        _hits=mates[is_hit],
        _non_mated=nearest_wrong[strangers if strangers.any() else usable],
    )


def _search_splits(experiment: Experiment, enrolled: Array, shared: bool) -> Measurement[Array]:
    """Search every probe of every split, in one pass over the pairs unless something is fitted on each split.

    For each image and split, the three layers of the result hold the distance to the nearest enrolled mate (NaN for a
    reference), the number of wrong identities that are at least as near, and the distance to the nearest wrong one.
    """
    experiment.run.require(64 * enrolled.size, f"the ranks of {enrolled.shape[1]:,} splits")
    order = np.argsort(experiment.ids, kind="stable")
    matcher, images, enrolled = experiment.scores.matcher, experiment.images.by_identity(), enrolled[order]
    roles = Roles(experiment.ids[order], enrolled, np.where(enrolled, np.nan, np.inf))
    outcome = np.full((3, *enrolled.shape), np.nan)
    is_reference, is_probe = np.asarray(enrolled.any(axis=1)), np.asarray(~enrolled.all(axis=1))

    if experiment.pca is not None or experiment.scores.comparison.normalize:
        for split, columns in enumerate(enrolled.T):
            alone = Roles(roles.ids, enrolled[:, [split]], roles.mates[:, [split]])
            fitted = yield from experiment.fitted(images.take(~columns), images.take(columns))
            ranks = Ranks(alone.take(~columns), alone.take(columns))
            outcome[:, ~columns, split : split + 1] = yield from _search(*fitted, ranks)
        return outcome[:, np.argsort(order)]

    gallery, references = images.take(is_reference), roles.take(is_reference)
    if not shared and enrolled.shape[1] > 1:
        # Images that are enrolled in some split are scored against each other once, and not in both orders.
        outcome[:, is_reference] = yield from _search(matcher, gallery, None, Ranks(references, references))
        is_probe = ~is_reference
    ranks = (SharedRanks if shared else Ranks)(roles.take(is_probe), references)
    outcome[:, is_probe] = yield from _search(matcher, images.take(is_probe), gallery, ranks)
    return outcome[:, np.argsort(order)]


def _search(matcher: Matcher, probes: Rows, gallery: Rows | None, ranks: Ranks) -> Measurement[tuple[Array, ...]]:
    """Find each probe's nearest mate in each split, and then count the wrong identities that come before it."""
    rows, columns, scores = mated_pairs(matcher, probes, gallery)
    if gallery is None:
        rows, columns, scores = np.append(rows, columns), np.append(columns, rows), np.tile(scores, 2)
    for mates, enrolled in zip(ranks.probes.mates.T, ranks.gallery.enrolled.T, strict=True):
        wanted = enrolled[columns] & ~np.isnan(mates[rows])
        np.minimum.at(mates, rows[wanted], scores[wanted])
    yield Pass(matcher, probes, gallery, ranks)
    return ranks.probes.mates, ranks.outranking, ranks.nearest
