"""The three valleys between the four fingers, among the concave places of a silhouette."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.kernels import outline
from fastlbp.palm.silhouette import Silhouette

# Deviations are about twice those among the hands that were measured, to leave room for other poses and sensors.
SHAPE = outline.Shape(
    middle_aside=(0.0, 0.055),
    middle_ahead=(0.13, 0.05),
    splay=(0.15, 0.33),
    palm=(0.68, 0.06),
    side=(0.93, 0.11),
    finger=(0.8, 0.12),
    palm_behind=0.7,
    side_behind=0.3,
    side_cost=4.0,
    unseen_cost=12.0,
    bridged_cost=6.0,
)

_ARM = 0.3  # in radii of the silhouette's largest circle
_LEAST_SPACING = 0.35  # the same
_LEAST_PIXELS = 14.0
_WIDEST_DEGREES = 120
_MOST_VALLEYS = 40  # the fit tries every three


class Fingers(NamedTuple):
    """The valleys from left to right with the fingers up, as x + iy."""

    cost: float
    floors: list[complex]
    ways: list[complex]  # the unit direction in which each opens, or 0 if it was placed by the other two


def concave_places(mask: NDArray, arm: int, widest: float) -> NDArray[np.complex128]:
    """Rows of floor, direction and bend. Holes count, as a ring or a peg can close a valley."""
    contours = [line for line in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0] if len(line) > arm]
    if not contours:
        return np.empty((0, 3), np.complex128)
    found = outline.valleys(contours, mask.shape, arm, widest)
    return found if len(found) <= _MOST_VALLEYS else found[np.argsort(-found[:, 2].real)[:_MOST_VALLEYS]]


def find_fingers(silhouette: Silhouette) -> Fingers | None:
    """The best fit, however poor, or None without two valleys."""
    mask, depth, _, radius = silhouette
    found = concave_places(mask, max(round(_ARM * radius), 5), _WIDEST_DEGREES)
    if len(found) < 2:
        return None
    fingers = Fingers(*outline.best_hand(found, mask, depth, SHAPE, max(_LEAST_SPACING * radius, _LEAST_PIXELS)))
    return fingers if fingers.cost < np.inf else None
