"""The search for a hand of any size at any angle: silhouettes are tried until one fits."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from numpy.typing import NDArray

from fastlbp.captures.palm.edges import on_tangent, width_ratio
from fastlbp.captures.palm.evidence import unlikeness, unlikeness_of_two
from fastlbp.captures.palm.silhouette import Silhouette, silhouettes
from fastlbp.captures.palm.square import Square
from fastlbp.captures.palm.valleys import Fingers, find_fingers
from fastlbp.captures.palm.view import View, brightness, redness

GOOD_FIT = 10.0  # under the cost of an unseen valley, so that other silhouettes are searched for it
WORST_FIT = 21.0

_GAP_ROWS = 6
_NO_SIDE_COST = 7.0
_REDNESS_COST = 5.0  # a palm is unevenly red
_ARM = 0.3  # radii of the silhouette
_SHORT_ARM, _SHORT_ARM_COST = 0.14, 8.0  # finds the valleys beside a finger that a ring cuts off, and many false ones
_SMALL_RADIUS = 30  # pixels of the view
_HAND_REACH = 4.5  # radii from the palm's centre


class Fit(NamedTuple):
    """A hand in a view of a picture. The square is in the picture's pixels."""

    view: View
    mask: NDArray
    fingers: Fingers
    square: Square


def search(picture: NDArray, most_attempts: int | None = None) -> Fit | None:
    """The first good fit, or else the best that is still a hand."""
    best, lowest = None, WORST_FIT
    for view, silhouette, arm, handicap in islice(_attempts(picture), most_attempts):
        if lowest <= GOOD_FIT + handicap / 2:
            break
        fingers = find_fingers(silhouette, arm, lowest - handicap)
        if fingers is None:
            continue
        fingers, contrast = on_tangent(view.grey, fingers)
        midpoint, span = (fingers.floors[0] + fingers.floors[2]) / 2, fingers.floors[2] - fingers.floors[0]
        ratio, sides = width_ratio(view.grey, midpoint, span)
        cost = fingers.cost + handicap
        if all(fingers.ways):
            cost += unlikeness(view.grey, fingers, contrast, _GAP_ROWS) + _NO_SIDE_COST * (not sides)
        else:  # with a valley unseen, the rest must be plain to see
            cost += 3 * (unlikeness_of_two(view.grey, fingers, contrast) + _NO_SIDE_COST * (not sides))
        if cost < lowest:
            square = Square.behind(view.in_picture(midpoint), span * ratio * view.pitch)
            best, lowest = Fit(view, silhouette.mask, fingers._replace(cost=cost), square), cost
            if lowest <= GOOD_FIT:
                break
    return best


def _attempts(picture: NDArray) -> Iterator[tuple[View, Silhouette, float, float]]:
    """With the length of a valley's arms, and what is added to the cost of the fit."""
    tried = []
    for look, handicap in [(brightness, 0.0), (redness, _REDNESS_COST)][: picture.ndim - 1]:
        for view, silhouette in _silhouettes(picture, look):
            yield view, silhouette, _ARM, handicap
            tried.append((view, silhouette))
    for view, silhouette in tried[:3]:
        yield view, silhouette, _SHORT_ARM, _SHORT_ARM_COST


def _silhouettes(picture: NDArray, look: Callable[..., View]) -> Iterator[tuple[View, Silhouette]]:
    """Those of the whole picture, but first a closer look at a hand that is small in it."""
    view, magnified = look(picture), False
    for silhouette in silhouettes(view.grey):
        if not magnified and view.pitch >= 1 and 3 <= silhouette.radius < _SMALL_RADIUS:
            near, magnified = look(picture, view.box(silhouette.centre, _HAND_REACH * silhouette.radius)), True
            yield from ((near, each) for each in silhouettes(near.grey))
        yield view, silhouette
