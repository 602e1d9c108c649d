"""Where the palm's ROI is in one picture, or why it cannot be found.

The square comes from landmarks, which are given or found by the networks, from the geometry of a known scanner, or from
the hand's outline.
"""

import cmath
import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures.palm import outline
from fastlbp.captures.palm.outline import Fit, View, brightness_view, quantile
from fastlbp.captures.palm.photo import find_points
from fastlbp.captures.palm.square import (
    JOINTS,
    Square,
    as_landmarks,
    corners_on_tilted_palm,
    curled_fingers,
    cut,
    distortion,
    is_near,
    sampled,
    square_of_landmarks,
)
from fastlbp.keywords import advice

_SMALLEST_PICTURE, _SMALLEST_SQUARE = 48, 24  # pixels on the shorter side
_MOST_OUTSIDE = 0.3  # the share of the square that may lie beyond the frame
_OUTSIDE_COST = 50.0  # for the whole square
_WORST_LANDMARKS = 50.0
_BRIGHTEST_GROUND = 0.6  # as a share of the skin's level
_LEAST_RANGE = 8  # grey levels between the ground and a hand
_GLANCE = 300  # pixels on the shorter side, which are enough to say why no hand was found
_LEAST_GROUND = 0.1  # the share of a picture that lies beside a whole hand
_SMALLEST_PHOTO_SQUARE = 32  # pixels; the networks find hands that are far too small to show their lines
_MOST_CURLED = 1  # fingers; the networks can only guess at one that is out of the frame
_MOST_DISTORTION = 0.25  # that of a tilt of 53°; slim hands that face the camera reach 0.16

_BLANK = "the picture is blank: hold a hand in front of the camera, and check the light"
_OUT_OF_FRAME = "too much of the palm is out of the picture: move the hand to the middle, or farther from the camera"
_TRY_PHOTO = advice('For closed fingers, or a pale or busy ground, use roi="photo"')


class Located(NamedTuple):
    """The ROI's place in a picture."""

    corners: NDArray[np.float64] | None  # (4, 2): x and y, clockwise from the ROI's top left, with the fingers up
    reason: str | None  # why there are no corners
    doubt: float  # near 0 for a hand of the usual shape, over 10 for one that is worth a look, infinite for a failure


def locate(picture: NDArray, landmarks: ArrayLike | None = None) -> Located:
    """Find the ROI in a grey (h, w) or RGB (h, w, 3) picture, which is uint8, or float32 on the 0–255 scale.

    `landmarks` are (21, 2) pixels in MediaPipe's order, or NaN for no hand. With them, only the picture's size is used.
    """
    if landmarks is None:
        return locate_with_fit(picture)[0]
    points, (height, width) = as_landmarks(landmarks), picture.shape[:2]
    outside = f"the landmarks put the palm outside the {width}×{height} picture: they must be its pixels, when upright"
    if np.isnan(points).all():
        return _failure("there are no landmarks for this picture: show the whole open hand, in good light")
    if not is_near(points[JOINTS], picture):
        return _failure(outside)
    square, cost = square_of_landmarks(points)
    if cost > _WORST_LANDMARKS:
        return _failure("the landmarks are not those of a palm that faces the camera, in MediaPipe's order")
    return _checked(square, cost, height, width, outside)


def locate_with_fit(picture: NDArray) -> tuple[Located, Fit | None]:
    """What `locate` gives without landmarks, and the hand that it saw."""
    height, width = picture.shape[:2]
    if min(height, width) < _SMALLEST_PICTURE:
        return _failure(f"{width}×{height} is too small for a picture of a whole hand"), None
    fit = ((height, width) in _SCANNERS and _find_in_scan(picture)) or outline.find_hand(picture)
    if fit is None:
        return _failure(_why_no_hand(picture)), None
    return _checked(fit.square, fit.cost, height, width, _OUT_OF_FRAME), fit


def locate_in_photo(picture: NDArray, before: NDArray | None = None) -> tuple[Located, NDArray[np.float64]]:
    """The ROI by the networks, and the hand's landmarks, which are NaN if there is no hand.

    In a burst, `before` are the landmarks of the frame before.
    """
    points = find_points(picture, before)
    if np.isnan(points).any():
        no_hand = "no open hand is seen: hold the palm towards the camera, with straight fingers, in good light"
        return _failure(_BLANK if _is_blank(_glance(picture)) else no_hand), points
    square, cost = square_of_landmarks(points)
    if curled_fingers(points) > _MOST_CURLED:
        return _failure("the hand is closed: open it, and hold the fingers straight"), points
    if abs(squeeze := distortion(points)) > _MOST_DISTORTION or cost > _WORST_LANDMARKS:
        return _failure("the palm is tilted too far: turn it to face the camera"), points
    located = _checked(square, cost, picture.shape[0], picture.shape[1], _OUT_OF_FRAME, _SMALLEST_PHOTO_SQUARE)
    return located if located.reason else located._replace(corners=corners_on_tilted_palm(square, squeeze)), points


def _checked(
    square: Square, cost: float, height: int, width: int, if_outside: str, smallest: int = _SMALLEST_SQUARE
) -> Located:
    if abs(square.top) < smallest:
        return _failure(f"the palm is only {abs(square.top):.0f} pixels wide: hold the hand nearer to the camera")
    if (outside := square.share_outside(height, width)) > _MOST_OUTSIDE:
        return _failure(if_outside)
    return Located(square.corners(), None, cost + _OUTSIDE_COST * outside)


def _why_no_hand(picture: NDArray) -> str:
    small = _glance(picture)
    if _stands_out(brightness_view(small).grey) or (small.ndim == 3 and _stands_out(outline.colour_view(small).grey)):
        return f"no open hand is seen: show the palm with the fingers apart, on a plain, darker ground. {_TRY_PHOTO}"
    if _is_blank(small):
        return _BLANK
    return f"no hand stands out from a darker ground: show the whole hand (is this an ROI already?). {_TRY_PHOTO}"


def _glance(picture: NDArray) -> NDArray:
    step = max(min(picture.shape[:2]) // _GLANCE, 1)
    return cv2.resize(picture, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_NEAREST)


def _is_blank(picture: NDArray) -> bool:
    grey = brightness_view(picture).grey
    return quantile(grey, 0.99) - quantile(grey, 0.01) < _LEAST_RANGE


def _stands_out(grey: NDArray) -> bool:
    """Whether there is something bright with a darker ground around it."""
    ground, skin, first = quantile(grey, 0.01), quantile(grey, 0.99), next(outline.silhouettes(grey), None)
    if first is None or skin - ground < _LEAST_RANGE:
        return False
    return ground < _BRIGHTEST_GROUND * skin and bool(np.mean(first.mask == 0) >= _LEAST_GROUND)


def _failure(reason: str) -> Located:
    return Located(None, reason, math.inf)


# The two PolyU contact scanners. Their pegs hold every hand in nearly one place, with the fingers to the left. A peg
# hides the middle valley, and the other two are often wide and round, with no sharpest point. So the square is placed
# by the common tangent of those two, as the scanners' makers place theirs.


class _Scanner(NamedTuple):
    """Where the two outer finger valleys usually are, in pixels."""

    spacing: float
    midpoint: complex


_SCANNERS = {(284, 384): _Scanner(144, 106 + 150j), (288, 352): _Scanner(169, 68 + 141j)}  # by height and width
_SCAN_SIDE, _SCAN_BEHIND = 160, 110  # the hand is always at one distance, so the square has one size

# Of the spacing, the midpoint's x and y, and the tangent's tilt: about 1.5 times those among real scans.
_SCAN_DEVIATIONS = (13, 28, 8, math.radians(9))
_GOOD_SCAN, _WORST_SCAN = 10.0, 25.0  # sums of squared deviations
# Thresholds, as shares of the way from the ground to the skin nearby. The second is for a narrow gap, which is paler.
_SCAN_LEVELS = (0.22, 0.45)
_NEARBY, _SCAN_BLUR = 15, 1.5  # pixels
_DIMMEST_SKIN = 0.3  # as a share of the way from the ground to the palm
_BRIGHTEST_FITTING = 0.8  # the peg or the housing, as a share of the way from the ground to the palm
_LARGEST_MOLE = 60  # the area in pixels of a dark spot that is no gap
_SKIN_BEHIND = 30  # pixels of unbroken skin that lie behind the floor of a valley
_DEEPEST_FLOOR = 65  # pixels behind the usual midpoint
_TIP = 6  # the last pixels of a gap, whose middle is its floor
_PEG_ROWS, _HOUSING_COLUMNS = 40, 16  # less than either covers in any scan
_ROOT_OFFSET, _ROOT_SIDE = 5, 24  # a patch on the root of an outer finger, in pixels from the valley's floor
_ROOT_RISE = 0.1  # the least from the gap to that patch, as a share of the way from the ground to the palm
_MOST_GROUND = 0.15  # the share of the square that may lie beside the palm


def _find_in_scan(picture: NDArray) -> Fit | None:
    """The hand in a picture of a scanner's size. A picture from some other camera gives None."""
    scanner = _SCANNERS[picture.shape[:2]]
    red = picture if picture.ndim == 2 else cv2.extractChannel(picture, 0)
    grey = cv2.GaussianBlur(outline.eight_bit(red), (0, 0), _SCAN_BLUR)
    x, y = round(scanner.midpoint.real), round(scanner.midpoint.imag)
    middle = grey[y - _PEG_ROWS // 2 : y + _PEG_ROWS // 2]
    ground, skin = quantile(grey[:, :x], 0.02), quantile(middle[:, x + _SCAN_BEHIND // 2 : x + _SCAN_SIDE], 0.5)
    # From another camera, the middle fingers would lie where the peg is, and the wrist where the housing is.
    fittings = min(quantile(middle[:, : x // 2], 0.5), quantile(middle[:, -_HOUSING_COLUMNS:], 0.5))
    if ground >= _BRIGHTEST_GROUND * skin or fittings > ground + _BRIGHTEST_FITTING * (skin - ground):
        return None

    best, lowest = None, _WORST_SCAN
    for mask in _scan_masks(grey[:, : x + _DEEPEST_FLOOR + _SKIN_BEHIND], ground, skin):
        for upper, lower in combinations(_gap_tips(mask), 2):
            if (cost := _scan_cost(lower.mean(), upper.mean(), scanner)) < lowest:
                left, right = _common_tangent(lower, upper)
                across = (right - left) / abs(right - left)
                square = Square((left + right) / 2 + _SCAN_BEHIND * 1j * across, _SCAN_SIDE * across)
                fit = Fit(View(grey, 0j, 1), mask, [left, right], [-1j * across] * 2, square, cost)
                if _is_on_skin(fit, ground, skin):
                    best, lowest = fit, cost
        if lowest <= _GOOD_SCAN:
            break
    return best


def _is_on_skin(fit: Fit, ground: int, skin: int) -> bool:
    """Whether the square and the roots of both outer fingers are skin. The sides of a small hand can pass for gaps."""
    grey, across, least_rise = fit.view.grey, fit.square.top / _SCAN_SIDE, _ROOT_RISE * (skin - ground)
    for floor, outwards in zip(fit.floors, (-across, across), strict=True):
        corner = floor + _ROOT_OFFSET * (outwards + 1j * across)
        root = sampled(grey, corner, outwards, 1j * across, _ROOT_SIDE, cv2.BORDER_CONSTANT)
        gap = floor - _TIP / 2 * 1j * across
        if quantile(root, 0.5) < cv2.getRectSubPix(grey, (1, 1), (gap.real, gap.imag)).item() + least_rise:
            return False
    palm = cut(grey, fit.square.corners(), _SCAN_SIDE)
    return quantile(palm, _MOST_GROUND) >= ground + _DIMMEST_SKIN * (skin - ground)


def _scan_masks(grey: NDArray, ground: int, skin: int) -> Iterator[NDArray]:
    """The skin at each threshold. These follow the light, since the roots of the fingers can lie in shadow."""
    light = cv2.blur(cv2.dilate(grey, np.ones((_NEARBY, _NEARBY), np.uint8)), (_NEARBY, _NEARBY))
    light = light.clip(round(ground + _DIMMEST_SKIN * (skin - ground)), skin)
    for share in _SCAN_LEVELS:
        mask = outline.above_light(grey, light, ground, share)
        spots = cv2.findContours(~mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        moles = [spot for spot in spots if cv2.contourArea(spot) < _LARGEST_MOLE]
        yield cv2.drawContours(mask, moles, -1, (255,), cv2.FILLED)


def _gap_tips(mask: NDArray) -> list[NDArray]:
    """From top to bottom, the outline of each place where the ground reaches into the hand from the left."""
    skin_behind = cv2.erode(mask, np.ones((1, _SKIN_BEHIND), np.uint8), anchor=(0, 0))
    edges = skin_behind[:, 1 : 1 - _SKIN_BEHIND] > mask[:, :-_SKIN_BEHIND]
    reach = (edges * np.arange(edges.shape[1], dtype=np.int16)).max(axis=1)  # of the ground, in each row
    tips = []
    for peak in np.flatnonzero((reach[1:-1] > reach[:-2]) & (reach[1:-1] >= reach[2:])) + 1:
        shorter = np.flatnonzero(reach <= reach[peak] - _TIP)
        if 0 < (after := shorter.searchsorted(peak)) < len(shorter):
            rows = np.arange(shorter[after - 1] + 1, shorter[after])
            if rows[reach[rows].argmax()] == peak:
                tips.append(reach[rows] + 1j * rows)
    return tips


def _scan_cost(left: complex, right: complex, scanner: _Scanner) -> float:
    shift = (left + right) / 2 - scanner.midpoint
    errors = (abs(right - left) - scanner.spacing, shift.real, shift.imag, cmath.phase((right - left) * 1j))
    return sum((error / deviation) ** 2 for error, deviation in zip(errors, _SCAN_DEVIATIONS, strict=True))


def _common_tangent(*tips: NDArray) -> list[complex]:
    """The floors of two gaps: the middle of each tip, on the line that touches both from the palm's side."""
    floors = [complex(tip.mean()) for tip in tips]
    for _ in range(3):  # the line hardly moves after the second round
        across = (floors[1] - floors[0]) / abs(floors[1] - floors[0])
        for side, tip in enumerate(tips):
            turned = tip / across
            deepest = turned.imag.max()
            weights = np.maximum(turned.imag - deepest + _TIP, 0)
            floors[side] = across * complex(weights @ turned.real / weights.sum(), deepest)
    return floors
