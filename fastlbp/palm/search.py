"""The search for a hand of any size at any angle: silhouettes are tried until one fits."""

from collections.abc import Iterator
from typing import NamedTuple

from numpy.typing import NDArray

from fastlbp.palm.edges import on_tangent, width_ratio
from fastlbp.palm.silhouette import Silhouette, silhouettes
from fastlbp.palm.square import Square
from fastlbp.palm.valleys import Fingers, find_fingers
from fastlbp.palm.view import View, brightness, redness

GOOD_FIT = 10.0  # under the cost of an unseen valley, so that other silhouettes are searched for it
WORST_FIT = 26.0

_LEAST_CONTRAST = 0.3  # gaps show the ground, whereas the lines of a palm or a face are only a little darker
_SMALL_RADIUS = 30  # pixels of the view
_HAND_REACH = 4.5  # radii from the palm's centre


class Fit(NamedTuple):
    """A hand in a view of a picture. The square is in the picture's pixels."""

    view: View
    mask: NDArray
    fingers: Fingers
    square: Square


def search(picture: NDArray) -> Fit | None:
    """The first good fit, or else the best that is still a hand."""
    best, lowest = None, WORST_FIT
    for view, silhouette in _attempts(picture):
        fingers = find_fingers(silhouette)
        if fingers is None or fingers.cost >= lowest:
            continue
        fingers, contrast = on_tangent(view.grey, fingers)
        if contrast >= _LEAST_CONTRAST:
            best, lowest = (view, silhouette.mask, fingers), fingers.cost
            if lowest <= GOOD_FIT:
                break
    if best is None:
        return None
    view, mask, fingers = best
    left, _, right = fingers.floors
    midpoint, span = (left + right) / 2, right - left
    span *= view.pitch * width_ratio(view.grey, midpoint, span)
    return Fit(view, mask, fingers, Square.behind(view.in_picture(midpoint), span))


def _attempts(picture: NDArray) -> Iterator[tuple[View, Silhouette]]:
    for look in (brightness, redness) if picture.ndim == 3 else (brightness,):
        view, magnified = look(picture), False
        for silhouette in silhouettes(view.grey):
            if not magnified and view.pitch >= 1 and 3 <= silhouette.radius < _SMALL_RADIUS:
                near, magnified = look(picture, view.box(silhouette.centre, _HAND_REACH * silhouette.radius)), True
                yield from ((near, each) for each in silhouettes(near.grey))
            yield view, silhouette
