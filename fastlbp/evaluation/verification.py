"""Verification gives the exact error rates of every pair, without holding the impostor scores in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Unpack

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, one_of
from fastlbp.evaluation.diagnosis import verification_warnings
from fastlbp.evaluation.experiment import (
    GIVEN_GALLERY,
    PAIR_LIST,
    Experiment,
    Setting,
    log_warnings,
    refuse_seed,
)
from fastlbp.evaluation.intervals import Interval, Resampled, resampled_rates
from fastlbp.evaluation.rates import Rates, rate_fields
from fastlbp.keywords import checked
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.pairs import Pairs, mated_pairs, measuring_pairs, sample_scores
from fastlbp.matching.passes import Measurement, Pass, measured
from fastlbp.matching.reducers import HARDEST, NonMatedCounts, ScoreSink, Streamed, place_thresholds
from fastlbp.matching.tiles import Rows
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions

PROTOCOLS = ("all", "cross-session", "best-template")

_BYTES_A_GENUINE_PAIR = 160  # most of it is the exact ROC, which has two points for each genuine score
_NEGLIGIBLE_BYTES = 1 << 24
_BYTES_AN_IDENTITY = 4500  # intervals need two tables of each identity's errors, at about 256 thresholds


class Pair(NamedTuple):
    """Two rows of the features, and their distance. A probe comes first, and its reference second.

    Examples
    --------
    >>> fastlbp.verify([[4, 0], [3, 1], [0, 4]], ["a", "a", "b"]).hardest_genuine[0][:2]
    (0, 1)
    """

    first: int
    second: int
    distance: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Verification(Rates, Setting):
    """The `Rates` of one method and protocol, from `verify` or `evaluate`.

    Attributes
    ----------
    name, method, metric, protocol, pca, normalize, side
        What it was measured with. Its thresholds hold only for this setting.
    fta : float
        The share of the captures that could not be used.
    eer_interval, fnmr_intervals
        The 95% intervals, if they were asked for. `fnmr_intervals` is a dict by FMR.
    hardest_genuine, hardest_impostors : list of (first, second, distance)
        The 20 farthest and the 20 nearest pairs, as rows of the features.
    without_probes, not_enrolled : list
        The identities that give no genuine pair, as they have no probe or no reference.
    doubts : list of str
        Signs that the labels or the ROIs are wrong.

    Examples
    --------
    >>> fastlbp.verify([[4, 0], [3, 1], [0, 4]], ["a", "a", "b"]).without_probes
    ['b']
    """

    hardest_genuine: list[Pair]
    hardest_impostors: list[Pair]
    without_probes: list[Any] = field(default_factory=list)
    not_enrolled: list[Any] = field(default_factory=list)
    eer_interval: Interval | None = None
    fnmr_intervals: dict[float, Interval] | None = None
    resampled: Resampled | None = None  # the EER
    resampled_fnmr: dict[float, Resampled] | None = None

    def summary(self) -> dict[str, Any]:
        """Give the figures as plain numbers."""
        figures = {**self.setting(), **super().summary()}
        figures |= {"without_probes": self.without_probes, "not_enrolled": self.not_enrolled}
        if self.eer_interval and self.fnmr_intervals:
            figures["eer_interval"] = list(self.eer_interval)
            figures["fnmr_at_zero_fmr_interval"] = list(self.fnmr_intervals[0])
            for level in figures["fnmr_at_fmr"]:
                level["interval"] = list(self.fnmr_intervals[level["fmr"]])
        return figures


@checked
def verify(
    features: Any,
    labels: Any,
    *,
    gallery: Any = None,
    gallery_labels: Any = None,
    method: Method | Callable[..., Any] | None = None,
    metric: str | None = None,
    p: float | None = None,
    sessions: Any = None,
    pairs: Any = None,
    subset: Any = None,
    pca: int | float | None = None,
    normalize: str | None = None,
    cohort: Any = None,
    intervals: bool = False,
    seed: int = 0,
    export: ScoreSink | None = None,
    **options: Unpack[RunOptions],
) -> Verification:
    """Measure the EER, the FNMR at any FMR, d′ and the ROC of labelled features.

    Parameters
    ----------
    features : array_like
        One row for each image.
    labels : array_like
        Equal labels mean the same hand.
    gallery, gallery_labels : array_like, optional
        The features and labels of the references, which makes `features` the probes.
    method, metric, p
        As in `cdist`.
    sessions : array_like, optional
        Each image's capture session.
    pairs : {"all", "cross-session", "best-template"} or array_like, optional
        "cross-session" scores each later image against every image of a first visit, and "best-template" keeps the
        nearest of each identity. The default is "cross-session" if there are `sessions`, and otherwise "all".
        An array shaped (k, 2) lists pairs of rows.
    subset : array_like, optional
        The rows to use.
    pca : int or float, optional
        The components, or the share of the variance, to keep. It is fitted on the first visits.
    normalize : {"cohort"}, optional
        Standardise the scores by the first visits, or by `cohort`.
    cohort : array_like, optional
        The features of other hands.
    intervals : bool
        Add 95% intervals, resampled from `seed`.
    seed : int
    export : ScoreSink, optional
        It takes every score as a stream; see `export_scores`. It numbers a gallery's rows after the probes.
    **options
        `memory`, `client`, `checkpoint` and `progress`.

    Returns
    -------
    Verification

    Examples
    --------
    >>> palms = fastlbp.synthetic_palms(10, 2)
    >>> result = fastlbp.verify(fastlbp.LOBP().transform(palms.images), palms.labels)
    >>> result.genuine_pairs, result.impostor_pairs
    (60, 720)
    """
    if not intervals:
        refuse_seed(seed)
    if pairs is None:
        pairs = "all" if sessions is None else "cross-session"
    elif gallery is not None and (not isinstance(pairs, str) or pairs == "cross-session"):
        raise InputError('with gallery=, pairs= must be "all" or "best-template"')
    run, comparison = Run(**options), Comparison.of(method, metric, p, normalize, cohort)
    fields = {"sessions": sessions, "subset": subset, "run": run, "pca": pca, "intervals": intervals, "seed": seed}
    experiment = Experiment.of_arrays(comparison, features, labels, gallery, gallery_labels, **fields)
    (result,) = measured([verification(experiment, pairs, export)], run)
    if gallery is not None:  # the caller numbers the gallery's rows from 0
        for hardest in (result.hardest_genuine, result.hardest_impostors):
            hardest[:] = [pair._replace(second=pair.second - np.size(labels)) for pair in hardest]
    log_warnings([result])
    return result


class _Protocol(NamedTuple):
    """The pairs that a verification scores."""

    name: str
    probes: Rows
    gallery: Rows | None  # None if the probes are scored against each other
    genuine: Array  # the number of genuine pairs of each identity
    impostor: Array  # the number of impostor pairs that each identity is part of
    listed: Array | None = None  # (2, pairs): the only pairs that are scored, as places among the probes


def _named_protocol(experiment: Experiment, name: str) -> _Protocol:
    one_of("pairs", name, PROTOCOLS)
    images, ids = experiment.images, experiment.ids
    if name == "all" and not experiment.has_gallery:
        if (sizes := np.bincount(ids)).max() < 2:
            raise InputError("there is no genuine pair: no identity has two images")
        return _Protocol(name, images, None, sizes * (sizes - 1) // 2, sizes * (len(ids) - sizes))
    enrolled = experiment.enrolled()
    probes, references = (np.bincount(ids[rows], minlength=ids.max() + 1) for rows in (~enrolled, enrolled))
    gallery = images.take(enrolled)
    if name == "best-template":
        gallery, references = gallery.by_identity(), np.minimum(references, 1)
    if experiment.has_gallery:
        name = GIVEN_GALLERY if name == "all" else f"{name}, {GIVEN_GALLERY}"
    impostor = probes * (references.sum() - references) + references * (probes.sum() - probes)
    return _Protocol(name, images.take(~enrolled), gallery, probes * references, impostor)


def _listed_protocol(experiment: Experiment, pairs: Array) -> _Protocol:
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise InputError(f"pairs must be one of {', '.join(PROTOCOLS)}, or row numbers shaped (k, 2)")
    if not ((pairs >= 0) & (pairs < len(experiment.scores.rows))).all() or (pairs[:, 0] == pairs[:, 1]).any():
        raise InputError("each listed pair must be of two different rows of the features")
    rows = experiment.images.index
    listed = np.searchsorted(rows, pairs[np.isin(pairs, rows).all(axis=1)]).T
    ids = experiment.ids[listed]
    if not (mated := ids[0] == ids[1]).any() or mated.all():
        raise InputError(f"there is no {'impostor' if mated.any() else 'genuine'} pair among the listed pairs")
    genuine = np.bincount(ids[0, mated], minlength=len(experiment.identities))
    impostor = np.bincount(ids[:, ~mated].ravel(), minlength=len(experiment.identities))
    return _Protocol(PAIR_LIST, experiment.images, None, genuine, impostor, listed)


def verification(experiment: Experiment, pairs: Any, export: ScoreSink | None = None) -> Measurement[Verification]:
    """Measure the pairs of one of `PROTOCOLS`, or an array of pairs of rows."""
    if isinstance(pairs, str):
        protocol, best_template = _named_protocol(experiment, pairs), pairs == "best-template"
    else:
        protocol, best_template = _listed_protocol(experiment, np.asarray(pairs)), False
    _require_memory(experiment, genuine_pairs := int(protocol.genuine.sum()))
    if export is not None:
        export.begin(genuine_pairs, int(protocol.impostor.sum()) // 2)
    rows = protocol.probes.index, (protocol.gallery or protocol.probes).index
    matcher, probes, gallery = yield from experiment.fitted(protocol.probes, protocol.gallery)
    probe_ids, gallery_ids = probes.ids, (gallery or probes).ids
    assert probe_ids is not None and gallery_ids is not None

    # Score the mated pairs first, since their scores become the thresholds.
    if protocol.listed is None:
        mated, non_mated = mated_pairs(matcher, probes, gallery), sample_scores(matcher, probes, gallery or probes)
    else:
        listed = yield from measuring_pairs(matcher, probes, protocol.listed[0], protocol.listed[1], experiment.run)
        is_mated = probe_ids[listed.rows] == probe_ids[listed.columns]
        mated, non_mated = listed.take(is_mated), listed.take(~is_mated)
        if export is not None:
            export.write(rows[0][listed.rows], rows[1][listed.columns], listed.scores, is_mated)
    if best_template:
        mated = mated.lowest(len(mated.scores))
        mated = mated.take(np.unique(mated.rows, return_index=True)[1])

    # Count the impostor scores between those thresholds.
    thresholds, few = place_thresholds(np.sort(mated.scores), non_mated.scores, experiment.intervals)
    counts = NonMatedCounts(thresholds, len(few), probe_ids, gallery_ids, best_template)
    if protocol.listed is None:
        yield Pass(matcher, probes, gallery, counts if export is None else Streamed(counts, export, *rows))
    else:
        counts.add_pairs(non_mated)
    fields, hardest, false_matches = rate_fields(np.sort(mated.scores), counts), counts.hardest, counts.by_identity
    del counts, thresholds  # they are large, and so is the ROC that is made next

    rates = Rates(**fields)
    if experiment.intervals:
        sizes, mated_ids = (protocol.genuine, protocol.impostor), probe_ids[mated.rows]
        fields |= interval_fields(rates, sizes, mated_ids, mated.scores, few, false_matches, experiment.seed)
    if protocol.name == "all":  # a shared walk may have met the images in another order
        hardest = Pairs(np.minimum(*hardest[:2]), np.maximum(*hardest[:2]), hardest.scores).lowest(HARDEST)
    warnings = verification_warnings(rates, mated, matcher, probes, gallery, experiment.run)
    return Verification(
        **fields,
        **experiment.setting(protocol.name, warnings),
        hardest_genuine=_as_rows(_farthest(mated), *rows),
        hardest_impostors=_as_rows(hardest, *rows),
        without_probes=experiment.identities[np.setdiff1d(gallery_ids, np.flatnonzero(protocol.genuine))].tolist(),
        not_enrolled=experiment.identities[np.setdiff1d(probe_ids, gallery_ids)].tolist(),
    )


def _require_memory(experiment: Experiment, genuine_pairs: int) -> None:
    size, what = _BYTES_A_GENUINE_PAIR * genuine_pairs, f"the list of {genuine_pairs:,} genuine scores"
    if experiment.intervals:
        size += _BYTES_AN_IDENTITY * len(experiment.identities)
        what += f", with intervals over {len(experiment.identities):,} identities,"
    if size > _NEGLIGIBLE_BYTES:
        experiment.run.require(size, what)


def interval_fields(
    rates: Rates,
    pairs: tuple[Array, Array],
    ids: Array,
    scores: Array,
    thresholds: Array,
    false_matches: Array,
    seed: int,
) -> dict[str, Any]:
    """Give the fields of a `Verification` that hold its intervals.

    `pairs` has the numbers of each identity's genuine and impostor pairs, and `ids` and `scores` are those of the mated
    pairs. `false_matches` counts each identity's impostor scores between the `thresholds`.
    """
    between = np.zeros((len(pairs[0]), len(thresholds) + 1), np.min_scalar_type(pairs[0].max()))
    np.add.at(between, (ids, np.searchsorted(thresholds, scores)), between.dtype.type(1))
    eer, fnmrs = resampled_rates(rates, *pairs, between, false_matches, seed)
    by_fmr = {fmr: fnmr.interval() for fmr, fnmr in fnmrs.items()}
    return {"resampled": eer, "resampled_fnmr": fnmrs, "eer_interval": eer.interval(), "fnmr_intervals": by_fmr}


def _farthest(mated: Pairs) -> Pairs:
    """Give the mated pairs with the largest finite distances. Failed captures are listed elsewhere."""
    mated = mated.take(mated.scores < np.inf)
    mated = mated.take(mated.scores >= np.sort(mated.scores)[-HARDEST:].min(initial=np.inf))
    return mated.take(np.lexsort((mated.columns, mated.rows, -mated.scores))[:HARDEST])


def _as_rows(pairs: Pairs, probe_rows: Array, gallery_rows: Array) -> list[Pair]:
    columns = probe_rows[pairs.rows], gallery_rows[pairs.columns], pairs.scores
    return [Pair(*pair) for pair in zip(*(column.tolist() for column in columns), strict=True)]
