"""Scores made from other scores: fused, or normalised by a cohort."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastlbp.arrays import Array, ZippedRows
from fastlbp.errors import InputError
from fastlbp.matching.comparison import Comparison, Scores
from fastlbp.matching.matchers import FusedMatcher, Matcher
from fastlbp.matching.pairs import listed_pairs
from fastlbp.matching.passes import Measurement, Pass
from fastlbp.matching.tiles import Job, Part, Reducer, Rows, Tile
from fastlbp.resources import Run
from fastlbp.threads import thread_map

FUSION = "fusion"

_SAMPLED_PAIRS = 1 << 14
_FEWEST_IN_COHORT = 5
_ROWS_A_TASK = 64


def fused(
    parts: Sequence[Scores], weights: Sequence[float], probes: Array, references: Array, run: Run, paired: bool = False
) -> Scores:
    """Add up the weighted parts, each minus its median and divided by its median absolute deviation (MAD).

    These statistics use no label. They come from a sample of the rows `probes` against the rows `references` or, if
    `paired`, from a sample of just those pairs.
    """
    failed = np.any([part.rows.failed for part in parts], axis=0)
    if not paired:
        sample = [_evenly_spaced(rows[~failed[rows]], int(_SAMPLED_PAIRS**0.5)) for rows in (probes, references)]
        probes, references = (grid.ravel() for grid in np.meshgrid(*sample))
    chosen = _evenly_spaced(np.flatnonzero(probes != references), _SAMPLED_PAIRS)
    standards = np.array([_median_and_mad(part, probes[chosen], references[chosen], run) for part in parts])
    standards[:, 1] /= weights
    cohorts = [part.cohort for part in parts if part.cohort]
    matcher = FusedMatcher([part.matcher for part in parts], standards)
    rows = _zipped([part.rows for part in parts])
    comparison = Comparison(normalize=parts[0].comparison.normalize)
    return Scores(comparison, matcher, rows, _zipped(cohorts) if cohorts else None, FUSION)


def _evenly_spaced(rows: Array, most: int) -> Array:
    return rows[np.unique(np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int))]


def _median_and_mad(part: Scores, firsts: Array, seconds: Array, run: Run) -> tuple[float, float]:
    scores = listed_pairs(part.matcher, part.rows, firsts, seconds, run).scores
    scores = scores[np.isfinite(scores)]
    if len(scores) == 0 or (spread := np.median(abs(scores - (centre := np.median(scores))))) == 0:
        raise InputError(f"{part.name} cannot be fused: over half of its scores are equal")
    return float(centre), float(spread)


def _zipped(parts: Sequence[Rows]) -> Rows:
    source = ZippedRows([rows.source for rows in parts if rows.source is not None])
    return replace(Rows.whole(source), failed=np.any([rows.failed for rows in parts], axis=0))


# Cohort normalisation standardises each score by the probe's scores and by the template's, and adds the two. The centre
# and spread are the median and the MAD. With the mean and deviation, a probe's own mates would shrink its impostor
# scores, and probes that are not enrolled would pass far more often than promised.


def _finite_median(scores: Array, counts: Array) -> Array:
    """Give the median of the finite values in each row, of which there are `counts`. The rows are sorted in place."""
    scores.sort(axis=1)
    middle = np.stack([np.maximum(counts - 1, 0) // 2, counts // 2], axis=1)
    return np.take_along_axis(scores, middle, axis=1).mean(axis=1)


class _CohortStatistics(Reducer):
    """Finds each probe's centre, its spread, and the number of scores used. With `ids`, its mates are left out."""

    whole_rows = True

    def __init__(self, count: int, ids: Array | None) -> None:
        self.ids, self.table = ids, np.zeros((count, 3))

    def empty(self, job: Job) -> Array:
        return np.empty((job.rows.stop - job.rows.start, job.columns.stop))

    def add(self, job: Job, part: Array, tile: Tile) -> Array:
        part[:, tile.columns] = tile.scores
        return part

    def finished(self, job: Job, scores: Array) -> Part:
        def summarise(first: int) -> Array:
            rows = scores[first : first + _ROWS_A_TASK]
            left_out = rows == np.inf
            if self.ids is not None:
                left_out |= self.ids[job.rows][first : first + _ROWS_A_TASK, np.newaxis] == self.ids
            rows[left_out] = np.inf
            used = rows.shape[1] - left_out.sum(axis=1)
            centre = np.where(used > 0, _finite_median(rows, used), 0)
            spread = np.where(used > 0, _finite_median(abs(rows - centre[:, np.newaxis]), used), 1)
            return np.stack([centre, spread, used], axis=1)

        return (np.concatenate(thread_map(summarise, range(0, len(scores), _ROWS_A_TASK))),)

    def merge(self, job: Job, part: Part) -> None:
        self.table[job.rows] = part[0]


def standardised(matcher: Matcher, rows: Rows, cohort: Rows | None) -> Measurement[Rows]:
    """Give each row the statistics of its scores against a cohort or, with none, against the other identities."""
    if cohort is None and rows.ids is None:
        raise InputError("cohort normalisation needs the gallery's labels, or a separate cohort")
    statistics = _CohortStatistics(len(rows), rows.ids if cohort is None else None)
    others = rows if cohort is None else replace(cohort, standard=None)
    yield Pass(matcher, rows, others, statistics)
    _, spread, used = statistics.table.T
    if ((used < _FEWEST_IN_COHORT) & ~rows.failed).any():
        raise InputError(f"cohort normalisation needs at least {_FEWEST_IN_COHORT} images of other identities")
    if (spread == 0).any():
        raise InputError("cohort normalisation is undefined here: over half of an image's cohort scores are equal")
    return replace(rows, standard=statistics.table[:, :2])


def normalised(matcher: Matcher, probes: Rows, gallery: Rows, cohort: Rows | None) -> Measurement[tuple[Rows, Rows]]:
    """Give the probes and the gallery their statistics, which use no probe's label and no other probe."""
    against = gallery if cohort is None else cohort
    return (yield from standardised(matcher, probes, against)), (yield from standardised(matcher, gallery, cohort))
