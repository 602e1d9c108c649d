"""Verification gives the exact error rates of every pair, without holding the impostor scores in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.diagnosis import failure_warnings, verification_warnings
from fastlbp.evaluation.experiment import (
    Experiment,
    LabelledRows,
    Setting,
    chosen_pairs,
    log_warnings,
    refuse_seed,
    with_given_gallery,
)
from fastlbp.evaluation.intervals import Errors, Interval, Resampled, resampled_rates
from fastlbp.evaluation.rates import Rates, rate_fields
from fastlbp.keywords import checked
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.pairs import Pairs, mated_pairs, measuring_pairs, sample_scores
from fastlbp.matching.passes import Measurement, Pass, measured
from fastlbp.matching.reducers import HARDEST, NonMatedCounts, ScoreSink, Streamed, place_thresholds
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions

_BYTES_A_GENUINE_PAIR = 160  # most of it is the exact ROC, which has two points for each genuine score
_NEGLIGIBLE_BYTES = 1 << 24
_BYTES_AN_IDENTITY = 4500  # with intervals: its errors at about 256 thresholds, in all and in one job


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
        What it was measured with. Its thresholds hold for these alone.
    fta : float
        The share of the captures that could not be used.
    eer_interval, fnmr_intervals
        95% intervals if they were asked for, the second by FMR.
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
        Every pair; each later image against each image of a first visit; or against the nearest of each identity's.
        The default is "all", or with `sessions` "cross-session". An array (k, 2) lists pairs of rows.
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
    run, comparison = Run(**options), Comparison.of(method, metric, p, normalize, cohort)
    rows = LabelledRows(features, labels, sessions, subset).with_gallery(gallery, gallery_labels)
    pairs = pairs if pairs is not None else "all" if sessions is None else "cross-session"
    if gallery is not None:
        if not isinstance(pairs, str) or pairs == "cross-session":
            raise InputError('with gallery=, pairs= must be "all" or "best-template"')
        pairs, protocol = with_given_gallery(pairs)
    (result,) = measured([verification(rows.experiment(comparison, pca, run), pairs, intervals, seed, export)], run)
    if gallery is not None:
        genuine, impostors = (
            [pair._replace(second=pair.second - np.size(labels)) for pair in hardest]
            for hardest in (result.hardest_genuine, result.hardest_impostors)
        )
        result = replace(result, protocol=protocol, hardest_genuine=genuine, hardest_impostors=impostors)
    log_warnings([result])
    return result


def verification(
    experiment: Experiment, pairs: Any, intervals: bool, seed: int, export: ScoreSink | None = None
) -> Measurement[Verification]:
    """Score the mated pairs, place thresholds at their scores, and count the impostor scores between those."""
    seed, protocol, run = whole_number("seed", seed, 0), chosen_pairs(experiment, pairs), experiment.run
    genuine_count = int(protocol.genuine.sum())
    _require_memory(run, genuine_count, len(protocol.genuine) if intervals else 0)
    if export is not None:
        export.begin(genuine_count, int(protocol.impostor.sum()) // 2)
    probe_ids, gallery_ids = protocol.probes.ids, protocol.references.ids
    assert probe_ids is not None and gallery_ids is not None
    matcher, probes, gallery = experiment.matcher, protocol.probes, protocol.gallery
    if gallery is None:
        probes = yield from experiment.all_pairs()
    else:
        matcher, probes, gallery = yield from experiment.fitted(probes, gallery)

    if protocol.listed is not None:
        listed = yield from measuring_pairs(matcher, probes, *protocol.listed, run)
        is_mated = probe_ids[listed.rows] == probe_ids[listed.columns]
        mated, non_mated = listed.take(is_mated), listed.take(~is_mated)
    else:
        mated, non_mated = mated_pairs(matcher, probes, gallery), sample_scores(matcher, probes, gallery or probes)
    if protocol.best_template:
        mated = mated.lowest(len(mated.scores))
        mated = mated.take(np.unique(mated.rows, return_index=True)[1])
    thresholds, few = place_thresholds(np.sort(mated.scores), non_mated.scores, intervals)
    counts = NonMatedCounts(thresholds, len(few), probe_ids, gallery_ids, protocol.best_template)
    rows = protocol.probes.index, protocol.references.index
    if protocol.listed is None:
        yield Pass(matcher, probes, gallery, counts if export is None else Streamed(counts, export, *rows))
    else:
        counts.add_pairs(non_mated)
        if export is not None:
            export.write(rows[0][listed.rows], rows[1][listed.columns], listed.scores, is_mated)

    fields, hardest, false_matches = rate_fields(np.sort(mated.scores), counts), counts.hardest, counts.by_identity
    del counts, thresholds  # they are large, and so is the ROC that is made next
    rates = Rates(**fields)
    if intervals:
        by_identity = protocol.genuine, protocol.impostor
        fields |= interval_fields(rates, by_identity, probe_ids[mated.rows], mated.scores, few, false_matches, seed)
    setting = experiment.setting(protocol.name)
    if protocol.name == "all":  # a shared walk may have met the images in another order
        hardest = Pairs(np.minimum(*hardest[:2]), np.maximum(*hardest[:2]), hardest.scores).lowest(HARDEST)
    probed, enrolled = (np.bincount(ids, minlength=len(protocol.genuine)) > 0 for ids in (probe_ids, gallery_ids))
    return Verification(
        **fields,
        **setting,
        doubts=failure_warnings(setting["fta"]) + verification_warnings(rates, mated, matcher, probes, gallery, run),
        hardest_genuine=_named(_farthest(mated), *rows),
        hardest_impostors=_named(hardest, *rows),
        without_probes=experiment.identities[enrolled & (protocol.genuine == 0)].tolist(),
        not_enrolled=experiment.identities[probed & ~enrolled].tolist(),
    )


def _require_memory(run: Run, genuine_pairs: int, resampled_identities: int) -> None:
    size, what = _BYTES_A_GENUINE_PAIR * genuine_pairs, f"the list of {genuine_pairs:,} genuine scores"
    if resampled_identities:
        what += f", with intervals over {resampled_identities:,} identities,"
    if (size := size + _BYTES_AN_IDENTITY * resampled_identities) > _NEGLIGIBLE_BYTES:
        run.require(size, what)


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
    eer, fnmrs = resampled_rates(rates, Errors(*pairs, between, false_matches), seed)
    by_fmr = {fmr: fnmr.interval() for fmr, fnmr in fnmrs.items()}
    return {"resampled": eer, "resampled_fnmr": fnmrs, "eer_interval": eer.interval(), "fnmr_intervals": by_fmr}


def _farthest(mated: Pairs) -> Pairs:
    """Give the mated pairs with the largest finite distances. Failed captures are listed elsewhere."""
    mated = mated.take(mated.scores < np.inf)
    mated = mated.take(mated.scores >= np.sort(mated.scores)[-HARDEST:].min(initial=np.inf))
    return mated.take(np.lexsort((mated.columns, mated.rows, -mated.scores))[:HARDEST])


def _named(pairs: Pairs, probe_rows: Array, gallery_rows: Array) -> list[Pair]:
    columns = probe_rows[pairs.rows], gallery_rows[pairs.columns], pairs.scores
    return [Pair(*pair) for pair in zip(*(column.tolist() for column in columns), strict=True)]
