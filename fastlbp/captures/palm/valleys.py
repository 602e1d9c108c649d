"""The three valleys between the four fingers, among the concave places of a silhouette."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.palm.silhouette import Silhouette
from fastlbp.kernels.images import outline

# Deviations are about twice those among the hands that were measured, to leave room for other poses and sensors.
SHAPE = outline.Shape(
    middle_aside=(0.0, 0.055),
    middle_ahead=(0.13, 0.05),
    splay=(0.15, 0.33),
    palm=(0.74, 0.06),
    heel=(1.2, 0.12),
    side=(0.93, 0.11),
    finger=(0.8, 0.5),
    stub=(0.35, 0.08),
    bend=(0.8, 0.22),
    spacing=(0.8, 0.1),
    palm_behind=0.7,
    heel_behind=1.5,
    side_behind=0.3,
    hidden_cost=4.0,
    unseen_cost=12.0,
    left_over_cost=7.0,
    bridged_cost=6.0,
    outside_cost=6.0,
)

_WIDEST_DEGREES = 120
_MOST_VALLEYS = 32  # the fit tries every three
_FEW_VALLEYS, _CLUTTER_COST = 10, 0.3  # for each one more, as chance then fits better


class Fingers(NamedTuple):
    """The valleys from left to right with the fingers up, as x + iy."""

    cost: float
    floors: list[complex]
    ways: list[complex]  # the unit direction in which each opens, or 0 if it was placed by the other two


def concave_places(mask: NDArray, arm: int, widest: float) -> NDArray:
    """Records of floor, direction and bend. Holes count, as a ring or a peg can close a valley."""
    contours = [line for line in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0] if len(line) > arm]
    if not contours:
        return np.empty(0, outline.PLACE)
    found = outline.valleys(contours, mask.shape, arm, widest)
    return found if len(found) <= _MOST_VALLEYS else found[np.argsort(-found["bend"])[:_MOST_VALLEYS]]


def find_fingers(silhouette: Silhouette, arm: float, most: float) -> Fingers | None:
    """The best fit, if one costs under `most`. `arm` is in radii of the silhouette."""
    mask, body, depth, _, radius = silhouette
    found = concave_places(mask, max(round(arm * radius), 5), _WIDEST_DEGREES)
    if len(found) < 2:
        return None
    clutter = _CLUTTER_COST * max(len(found) - _FEW_VALLEYS, 0)
    cost, floors, ways = outline.best_hand(found, body, depth, SHAPE, max(radius, 1.0), most - clutter)
    return Fingers(cost + clutter, floors, ways) if cost < most - clutter else None
