"""The two PolyU contact scanners, whose pegs hold every hand in nearly one place, with the fingers to the left."""

import cmath
import math
from itertools import permutations
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.palm.edges import on_tangent
from fastlbp.captures.palm.evidence import unlikeness
from fastlbp.captures.palm.search import GOOD_FIT, Fit, search
from fastlbp.captures.palm.silhouette import above
from fastlbp.captures.palm.square import Square
from fastlbp.captures.palm.valleys import Fingers, concave_places
from fastlbp.captures.palm.view import View, eight_bit


class Scanner(NamedTuple):
    """Where the outer finger valleys are, in pixels."""

    spacing: float
    midpoint: complex


SCANNERS = {(284, 384): Scanner(142, 106 + 148j), (288, 352): Scanner(167, 68 + 140j)}  # by height and width
SIDE, BEHIND = 160, 110  # the hand is always at one distance, so the square has one size

_DEVIATIONS = (12, 18, 9, math.radians(8))  # of the spacing, the midpoint's x and y, and the tangent's tilt
_INWARD_DEVIATION = 0.22
_GAP_ROWS = 3  # the fingers are stubs
_BRIGHTEST_GROUND = 0.4  # of the palm
_FEW_PLACES, _CLUTTER_COST = 6, 2.0
_LEVELS = (0.25, 0.5, 0.12)  # from the ground to the palm
_ARM, _WIDEST_DEGREES = 20, 127
_SURE_FIT, _WORST_FIT = 9.0, 25.0
_NARROWEST_NOTCH = 45  # the peg between the middle fingers is wider than this


def search_scan(picture: NDArray) -> Fit | None:
    """As `search`, for a picture of a scanner's size, which may also come from some other camera."""
    scan = _fit(picture, SCANNERS[picture.shape[:2]])
    free = search(picture, 1 if scan and scan.fingers.cost <= _SURE_FIT else None)
    return free if scan is None or (free and _has_no_peg(free)) else scan


def _fit(picture: NDArray, scanner: Scanner) -> Fit | None:
    grey = cv2.GaussianBlur(eight_bit(picture if picture.ndim == 2 else cv2.extractChannel(picture, 0)), (9, 9), 1.5)
    ground = _quantile(grey, 0.005)  # the hand and the housing can fill nearly all of the frame
    palm = _quantile(_patch(grey, scanner.midpoint + BEHIND, SIDE // 2, SIDE // 2), 0.5)
    if ground > _BRIGHTEST_GROUND * palm:
        return None
    best, lowest = None, _WORST_FIT
    for share in _LEVELS:
        mask = above(grey, ground + share * (palm - ground))
        places = [place for place in concave_places(mask, _ARM, _WIDEST_DEGREES).tolist() if place[1].real < -0.2]
        clutter = max(len(places) - _FEW_PLACES, 0) * _CLUTTER_COST
        for (left, left_way, _), (right, right_way, _) in permutations(places, 2):
            cost = _cost(left, right, scanner) + _inwards(-left_way.imag) + _inwards(right_way.imag) + clutter
            if cost < lowest and _is_palm(mask, left, right):
                fingers, contrast = on_tangent(grey, Fingers(cost, [left, right], [left_way, right_way]))
                cost += unlikeness(grey, fingers, contrast, _GAP_ROWS)
                if cost < lowest:
                    best, lowest = (mask, fingers._replace(cost=cost)), cost
        if lowest <= _SURE_FIT:
            break
    if best is None:
        return None
    mask, fingers = best
    left, right = fingers.floors
    across = (right - left) / abs(right - left)
    return Fit(View(grey, 0j, 1), mask, fingers, Square((left + right) / 2 + BEHIND * 1j * across, SIDE * across))


def _cost(left: complex, right: complex, scanner: Scanner) -> float:
    shift = (left + right) / 2 - scanner.midpoint
    errors = (abs(right - left) - scanner.spacing, shift.real, shift.imag, cmath.phase((right - left) * 1j))
    return sum((error / deviation) ** 2 for error, deviation in zip(errors, _DEVIATIONS, strict=True))


def _inwards(sine: float) -> float:
    """The cost of opening towards the middle of the hand, as the corners of the peg's notch do."""
    return (max(sine, 0) / _INWARD_DEVIATION) ** 2


def _is_palm(mask: NDArray, left: complex, right: complex) -> bool:
    """Whether skin lies behind both valleys, and between them."""
    patch = _patch(mask, (left + right) / 2 + 70, round(abs(right - left) / 2), 35)
    return patch.size > 0 and cv2.countNonZero(patch) >= 0.9 * patch.size


def _has_no_peg(free: Fit) -> bool:
    """Whether the hand has a true valley between its middle fingers, where a scanner has a wide notch."""
    if free.fingers.cost > GOOD_FIT:
        return False
    left, middle, right = free.fingers.floors
    spacing, pitch = abs(right - left), free.view.pitch
    across = (right - left) / spacing
    ahead = ((middle - left) / across).imag - 10 / pitch
    line = left + across * (np.arange(0, spacing, 1 / pitch) + 1j * ahead)
    height, width = free.mask.shape
    skin = free.mask[line.imag.astype(int).clip(0, height - 1), line.real.astype(int).clip(0, width - 1)]
    return bool(np.diff(np.flatnonzero([1, *skin, 1])).max() < _NARROWEST_NOTCH)


def _patch(image: NDArray, centre: complex, half_height: int, half_width: int) -> NDArray:
    x, y = round(centre.real), round(centre.imag)
    return image[max(y - half_height, 0) : y + half_height, max(x - half_width, 0) : x + half_width]


def _quantile(grey: NDArray, share: float) -> int:
    return int(cv2.calcHist([grey], [0], None, [256], [0, 256]).cumsum().searchsorted(share * grey.size))
