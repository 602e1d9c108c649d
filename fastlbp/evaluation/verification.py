"""Verification: exact error rates of every pair, without holding their scores."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.experiment import Experiment, Setting
from fastlbp.evaluation.intervals import Errors, Interval, verification_intervals
from fastlbp.evaluation.rates import Rates, rate_fields
from fastlbp.matching.mated import Pairs, mated_pairs, sample_scores
from fastlbp.matching.reducers.export import ScoreSink, Streamed
from fastlbp.matching.reducers.non_mated import HARDEST, NonMatedCounts, place_thresholds
from fastlbp.matching.tiling.walk import walk
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions

PROTOCOLS = ("all", "cross-session", "best-template")

_BYTES_A_GENUINE_PAIR = 120


class Pair(NamedTuple):
    first: int  # rows of the features; across sessions, the probe comes first
    second: int
    distance: float


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Verification(Rates, Setting):
    hardest_genuine: list[Pair]  # the farthest first
    hardest_impostors: list[Pair]  # the nearest first
    eer_interval: Interval | None = None
    fnmr_intervals: dict[float, Interval] | None = None  # by FMR

    def summary(self) -> dict[str, Any]:
        figures = {**self.setting(), **super().summary()}
        if self.eer_interval and self.fnmr_intervals:
            figures["eer_interval"] = list(self.eer_interval)
            figures["fnmr_at_zero_fmr_interval"] = list(self.fnmr_intervals[0])
            for level in figures["fnmr_at_fmr"]:
                level["interval"] = list(self.fnmr_intervals[level["fmr"]])
        return figures


def verify(
    features: Any,
    labels: Any,
    *,
    method: Method | None = None,
    metric: str | None = None,
    p: float | None = None,
    sessions: Any = None,
    pairs: str | None = None,
    subset: Any = None,
    pca: int | float | None = None,
    normalize: str | None = None,
    cohort: Any = None,
    intervals: bool = False,
    seed: int = 0,
    export: ScoreSink | None = None,
    **options: Unpack[RunOptions],
) -> Verification:
    """The EER, FNMR at any FMR, d′ and ROC of labelled features. Equal labels mean the same hand.

    `pairs` is "all" (every unordered pair; the default), "cross-session" (each later image against each
    image of the first capture session; the default with `sessions`), or "best-template" (each later image
    against the nearest of each identity's first-session images).

    `subset` picks rows. `pca` keeps a number of components or a share of the variance, fitted on the first
    session. `normalize="cohort"` standardises scores by the first session, or by the features of a separate
    `cohort`. `intervals` adds 95% intervals, and `export` takes every score as a stream.
    """
    protocol = pairs or ("all" if sessions is None else "cross-session")
    if protocol not in PROTOCOLS:
        raise InputError(f"pairs must be one of {', '.join(PROTOCOLS)}, not {pairs!r}")
    run, seed, best = Run(**options), whole_number("seed", seed, 0), protocol == "best-template"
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
        run=run,
    )
    if protocol == "all":
        probes = gallery = experiment.images
    else:
        first = experiment.first_session()
        probes, gallery = experiment.images.take(~first), experiment.images.take(first)
        gallery = gallery.by_identity() if best else gallery
    assert probes.ids is not None and gallery.ids is not None
    probe_ids, gallery_ids, probe_rows, gallery_rows = probes.ids, gallery.ids, probes.index, gallery.index
    genuine_by_identity, impostor_by_identity = _pair_counts(probe_ids, gallery_ids, protocol)
    genuine_count, impostor_count = int(genuine_by_identity.sum()), int(impostor_by_identity.sum()) // 2
    if genuine_count == 0:
        where = "two images" if protocol == "all" else "images in both the first capture session and a later one"
        raise InputError(f"there is no genuine pair: no identity has {where}")
    run.require(_BYTES_A_GENUINE_PAIR * genuine_count, f"the list of {genuine_count:,} genuine scores")
    if export is not None:
        export.begin(genuine_count, impostor_count)

    if protocol == "all":
        matcher, probes, other = experiment.matcher, experiment.all_pairs(), None
        gallery = probes
    else:
        matcher, probes, gallery = experiment.fitted(probes, gallery)
        other = gallery
    genuine = mated_pairs(matcher, probes, other)
    if best:
        genuine = genuine.lowest(len(genuine.scores))
        genuine = genuine.take(np.unique(genuine.rows, return_index=True)[1])
    ordered = np.sort(genuine.scores)
    marks, thresholds = place_thresholds(ordered, sample_scores(matcher, probes, gallery).scores, intervals)
    impostors = NonMatedCounts(marks, len(thresholds), probe_ids, gallery_ids, best)
    walk(
        matcher,
        probes,
        other,
        impostors if export is None else Streamed(impostors, export, probe_rows, gallery_rows),
        run,
    )

    fields = rate_fields(ordered, impostors)
    if intervals:
        rejected = np.zeros((len(genuine_by_identity), len(thresholds) + 1), np.int64)
        np.add.at(rejected, (probe_ids[genuine.rows], np.searchsorted(thresholds, genuine.scores)), 1)
        rejected = genuine_by_identity[:, np.newaxis] - rejected.cumsum(axis=1)[:, :-1]
        errors = Errors(genuine_by_identity, impostor_by_identity, rejected, impostors.by_identity.cumsum(axis=1))
        fields["eer_interval"], fields["fnmr_intervals"] = verification_intervals(Rates(**fields), errors, seed)

    def named(found: Pairs) -> list[Pair]:
        columns = probe_rows[found.rows], gallery_rows[found.columns], found.scores
        return [Pair(*pair) for pair in zip(*(column.tolist() for column in columns), strict=True)]

    farthest = genuine.take(np.flatnonzero(genuine.scores >= ordered[-HARDEST:][0]))
    farthest = farthest.take(np.lexsort((farthest.columns, farthest.rows, -farthest.scores))[:HARDEST])
    return Verification(
        **fields,
        **experiment.setting(protocol),
        hardest_genuine=named(farthest),
        hardest_impostors=named(impostors.hardest),
    )


def _pair_counts(probe_ids: Array, gallery_ids: Array, protocol: str) -> tuple[Array, Array]:
    """For each identity, its genuine pairs and the impostor pairs that it is part of."""
    identities = max(probe_ids.max(), gallery_ids.max()) + 1
    probes, gallery = (np.bincount(ids, minlength=identities) for ids in (probe_ids, gallery_ids))
    if protocol == "all":
        return probes * (probes - 1) // 2, probes * (probes.sum() - probes)
    if protocol == "best-template":
        gallery = np.minimum(gallery, 1)
    return probes * gallery, probes * (gallery.sum() - gallery) + gallery * (probes.sum() - probes)
