"""Searches every probe of many splits, in one pass over the pairs unless something is fitted on each split."""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.experiment import Experiment
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.mated import mated_pairs
from fastlbp.matching.passes import Measurement, Pass
from fastlbp.matching.reducers.ranks import Ranks, Roles
from fastlbp.matching.tiling.rows import Rows


class Outcome(NamedTuple):
    """Each is shaped (images, splits)."""

    mates: Array  # the distance to the nearest enrolled mate; NaN where the image is no probe
    outranking: Array  # how many wrong identities are at least as near
    nearest_wrong: Array


def search_splits(experiment: Experiment, enrolled: Array, probing: Array) -> Measurement[Outcome]:
    """`enrolled` and `probing` are masks shaped (images, splits)."""
    images, run = experiment.images, experiment.run
    assert images.ids is not None
    run.require(64 * enrolled.size, f"the ranks of {enrolled.shape[1]:,} splits")
    order = np.argsort(images.ids, kind="stable")
    images, enrolled, probing = images.by_identity(), enrolled[order], probing[order]
    assert images.ids is not None
    roles = Roles(images.ids, enrolled, np.where(probing, np.inf, np.nan))
    outcome = Outcome(roles.mates.copy(), np.zeros(enrolled.shape, np.int64), np.empty(enrolled.shape))

    def keep(rows: Array, splits: slice, found: Outcome) -> None:
        for target, values in zip(outcome, found, strict=True):
            target[rows, splits] = values

    if not experiment.fits_on_gallery and enrolled.shape[1] > 1:
        # Images that are ever enrolled meet each other once, and the remaining probes meet them.
        ever = np.asarray(enrolled.any(axis=1))
        rest, gallery = probing.any(axis=1) & ~ever, images.take(ever)
        both = roles.take(ever)
        keep(ever, slice(None), (yield from _search(experiment.matcher, gallery, None, both, both)))
        found = yield from _search(experiment.matcher, images.take(rest), gallery, roles.take(rest), roles.take(ever))
        keep(rest, slice(None), found)
    else:
        for split in range(enrolled.shape[1]):
            one, rows, columns = slice(split, split + 1), probing[:, split], enrolled[:, split]
            alone = Roles(roles.ids, enrolled[:, one], roles.mates[:, one])
            matcher, probes, gallery = yield from experiment.fitted(images.take(rows), images.take(columns))
            keep(rows, one, (yield from _search(matcher, probes, gallery, alone.take(rows), alone.take(columns))))
    return Outcome(*(array[np.argsort(order)] for array in outcome))


def _search(
    matcher: Matcher, probes: Rows, gallery: Rows | None, probe_roles: Roles, gallery_roles: Roles
) -> Measurement[Outcome]:
    rows, columns, scores = mated_pairs(matcher, probes, gallery)
    if gallery is None:
        rows, columns, scores = np.append(rows, columns), np.append(columns, rows), np.tile(scores, 2)
    for mates, enrolled in zip(probe_roles.mates.T, gallery_roles.enrolled.T, strict=True):
        wanted = enrolled[columns] & ~np.isnan(mates[rows])
        np.minimum.at(mates, rows[wanted], scores[wanted])
    ranks = Ranks(probe_roles, gallery_roles)
    yield Pass(matcher, probes, gallery, ranks)
    return Outcome(probe_roles.mates, ranks.outranking, ranks.nearest)
