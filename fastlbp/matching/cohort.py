"""Cohort normalisation: each score is standardised by the probe's scores and by the template's, and summed.

The centre and spread are the median and the MAD. With the mean and deviation, a probe's own mates would
shrink its impostor scores, and probes that are not enrolled would pass far more often than promised.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.passes import Measurement, Pass
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Tile
from fastlbp.threads import thread_map

FEWEST_IN_COHORT = 5
_ROWS_A_TASK = 64


def _finite_median(scores: Array, counts: Array) -> Array:
    """Sorts the rows, in which `counts` values are finite."""
    scores.sort(axis=1)
    middle = np.stack([np.maximum(counts - 1, 0) // 2, counts // 2], axis=1)
    return np.take_along_axis(scores, middle, axis=1).mean(axis=1)


class _Statistics(Reducer):
    whole_rows = True

    def __init__(self, count: int, ids: Array | None) -> None:
        self.ids = ids
        self.standard, self.used = np.empty((count, 2)), np.zeros(count, np.int64)

    def settings(self) -> tuple[Any, ...]:
        return (self.ids is None,)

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
        self.standard[job.rows], self.used[job.rows] = part[0][:, :2], part[0][:, 2]


def standardised(matcher: Matcher, rows: Rows, cohort: Rows | None) -> Measurement[Rows]:
    """`rows` with the statistics of each against a cohort or, with none, against their own other identities."""
    if cohort is None and rows.ids is None:
        raise InputError("cohort normalisation needs the gallery's labels, or a separate cohort")
    statistics = _Statistics(len(rows), rows.ids if cohort is None else None)
    others = rows if cohort is None else replace(cohort, standard=None)
    yield Pass(matcher, rows, others, statistics)
    if ((statistics.used < FEWEST_IN_COHORT) & ~rows.failed).any():
        raise InputError(f"cohort normalisation needs at least {FEWEST_IN_COHORT} images of other identities")
    if (statistics.standard[:, 1] == 0).any():
        raise InputError("cohort normalisation is undefined here: over half of an image's cohort scores are equal")
    return replace(rows, standard=statistics.standard)


def normalised(matcher: Matcher, probes: Rows, gallery: Rows, cohort: Rows | None) -> Measurement[tuple[Rows, Rows]]:
    """Both with their statistics. No probe's label, and no other probe, has any part in them."""
    against = gallery if cohort is None else cohort
    return (yield from standardised(matcher, probes, against)), (yield from standardised(matcher, gallery, cohort))
