"""What a threshold risks: how often a stranger would come within it of some hand in a gallery."""

import math
from dataclasses import replace

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, real_number
from fastlbp.evaluation.rates import RULE_OF_THREE
from fastlbp.matching.reducers.nearest import NearestNonMated
from fastlbp.matching.search import References
from fastlbp.matching.tiling.walk import walk
from fastlbp.resources import Run

_EXPECTED_ERRORS = 30  # among the images that are searched: the measured rate is then within about a fifth


def nearest_strangers(references: References, most: int, run: Run) -> Array:
    """For up to `most` of the gallery's images, the distance to the nearest of another identity; sorted."""
    gallery = references.rows
    assert gallery.ids is not None
    usable = np.flatnonzero(~gallery.failed)
    rows = usable[np.unique(np.linspace(0, len(usable) - 1, min(most, len(usable))).astype(int))]
    found = NearestNonMated(gallery.ids[rows], gallery.ids)
    walk(references.matcher, replace(gallery.take(rows), packed=None), gallery, found, run)
    return np.sort(found.distances[found.distances < np.inf])


def threshold_for_fpir(references: References, fpir: float, run: Run) -> float:
    """Each image is searched as a stranger, with its own identity left out."""
    if not 0 < real_number("fpir", fpir, 0, 1) < 1:
        raise InputError(f"fpir must be a rate between 0 and 1, such as 0.01, not {fpir!r}")
    distances = nearest_strangers(references, math.ceil(_EXPECTED_ERRORS / fpir), run)
    if len(distances) * fpir < RULE_OF_THREE:
        raise InputError(
            f"a gallery of {len(references.rows):,} images is too small to measure fpir={fpir:g}, which takes "
            f"{math.ceil(RULE_OF_THREE / fpir):,} of at least two identities"
        )
    # Two near strangers give the same distance twice, so the limit is met from below.
    return float(np.nextafter(distances[int(fpir * len(distances)) - 1], -np.inf))
