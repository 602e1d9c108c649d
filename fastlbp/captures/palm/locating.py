"""Where the palm's ROI is in one picture, or why it cannot be found."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures.palm.landmarks import WORST_FIT, as_landmarks, fit_landmarks
from fastlbp.captures.palm.scanners import SCANNERS, search_scan
from fastlbp.captures.palm.search import Fit, search
from fastlbp.captures.palm.silhouette import silhouettes
from fastlbp.captures.palm.square import Square
from fastlbp.captures.palm.view import brightness

_LEAST_PICTURE = 48  # pixels on the shorter side
_LEAST_SIDE = 24
_MOST_OUTSIDE = 0.3  # of the square
_OUTSIDE_DOUBT = 50.0
_LEAST_RANGE = 8  # grey levels between the ground and a hand


class Located(NamedTuple):
    """The ROI's place in a picture.

    corners  (4, 2) x and y of the ROI's top left, top right, bottom right and bottom left, fingers up; or None
    reason   why there are no corners, or None
    doubt    near 0 for a hand of the usual shape, over 10 for one worth a look, and infinite for a failure
    """

    corners: NDArray[np.float64] | None
    reason: str | None
    doubt: float


def locate(picture: NDArray, landmarks: ArrayLike | None = None) -> Located:
    """Find the ROI in a grey (h, w) or RGB (h, w, 3) picture, uint8 or float32 on the 0–255 scale.

    With `landmarks`, (21, 2) pixels in MediaPipe's order, the picture gives only its size. NaN there is a failure.
    """
    return locate_fit(picture)[0] if landmarks is None else _by_landmarks(as_landmarks(landmarks), *picture.shape[:2])


def locate_fit(picture: NDArray) -> tuple[Located, Fit | None]:
    """`locate` without landmarks, and what it saw."""
    height, width = picture.shape[:2]
    if min(height, width) < _LEAST_PICTURE:
        return _failure(f"{width}×{height} is too small for a picture of a whole hand"), None
    fit = ((height, width) in SCANNERS and search_scan(picture)) or search(picture)
    if fit is None:
        return _failure(_why_no_hand(picture)), None
    outside = "too much of the palm is out of the picture: move the hand to the middle, or farther from the camera"
    return _checked(fit.square, fit.fingers.cost, height, width, outside), fit


def _by_landmarks(points: NDArray, height: int, width: int) -> Located:
    if np.isnan(points).all():
        return _failure("there are no landmarks for this picture: show the whole open hand, in good light")
    square, cost = fit_landmarks(points)
    if cost > WORST_FIT:
        return _failure("the landmarks are not those of a palm that faces the camera, in MediaPipe's order")
    outside = f"the landmarks put the palm outside the {width}×{height} picture: they must be its pixels, when upright"
    return _checked(square, cost, height, width, outside)


def _checked(square: Square, cost: float, height: int, width: int, if_outside: str) -> Located:
    if abs(square.top) < _LEAST_SIDE:
        return _failure(f"the palm is only {abs(square.top):.0f} pixels wide: hold the hand nearer to the camera")
    if (outside := square.share_outside(height, width)) > _MOST_OUTSIDE:
        return _failure(if_outside)
    return Located(square.corners(), None, cost + _OUTSIDE_DOUBT * outside)


def _why_no_hand(picture: NDArray) -> str:
    grey = brightness(picture).grey
    darkest, brightest = np.quantile(grey[::4, ::4], (0.01, 0.99))
    first = next(silhouettes(grey), None)
    if first is None or brightest - darkest < _LEAST_RANGE:
        return "the picture is blank: hold a hand in front of the camera, and check the light"
    if darkest > 0.5 * brightest or first.mask.mean() > 0.9 * 255:
        return "no hand stands out from a darker ground: show the whole hand against one (is this an ROI already?)"
    return "no open hand is seen: show the whole palm with the fingers apart, against a plain, darker ground"


def _failure(reason: str) -> Located:
    return Located(None, reason, math.inf)
