"""Finds where the palm's ROI is in one picture, or says why it cannot be found.

The square is placed by the hand's outline, by the geometry of a known scanner, or by landmarks, which the user gives or
the networks find.
"""

import cmath
import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures.palm import outline, square
from fastlbp.captures.palm.networks import find_points
from fastlbp.captures.palm.outline import Fit, View, brightness_view, quantile
from fastlbp.captures.palm.square import Square
from fastlbp.keywords import advice

_SMALLEST_PICTURE, _SMALLEST_SQUARE = 48, 24  # pixels on the shorter side
_MOST_OUTSIDE = 0.3  # the share of the square that may lie beyond the frame
_OUTSIDE_COST = 50.0  # if the whole square lay beyond it
_WORST_LANDMARKS = 50.0  # the highest cost of their fit to the usual hand
_BRIGHTEST_BACKGROUND = 0.6  # as a share of the skin's level
_LEAST_RANGE = 8  # grey levels between the background and a hand
_THUMBNAIL_SIDE = 300  # pixels on the shorter side, which are enough to say why no hand was found
_LEAST_BACKGROUND = 0.1  # the share of a picture that lies beside a whole hand
_SMALLEST_PHOTO_SQUARE = 32  # pixels; the networks also find hands that are far too small to show their lines
_MOST_CURLED = 1  # fingers; the networks can only guess where a finger is if it leaves the frame
_MOST_DISTORTION = 0.25  # this is a tilt of 53°; slim hands that face the camera reach 0.16

_BLANK = "the picture is blank: hold a hand in front of the camera, and check the light"
_OUT_OF_FRAME = "too much of the palm is out of the picture: move the hand to the middle, or farther from the camera"
_TRY_PHOTO = advice('For closed fingers, or a pale or busy background, use roi="photo"')


class Located(NamedTuple):
    """The ROI's place in a picture."""

    corners: NDArray[np.float64] | None = None  # (4, 2): x and y, clockwise from the top left, with the fingers up
    reason: str | None = None  # why there are no corners
    doubt: float = math.inf  # near 0 for a hand of the usual shape, and over 10 for one that a person should check


def locate(picture: NDArray, landmarks: ArrayLike | None = None) -> Located:
    """Find the ROI in a grey (h, w) or RGB (h, w, 3) picture, which is uint8, or float32 on the 0–255 scale.

    `landmarks` are (21, 2) pixels in MediaPipe's order, or NaN for no hand. With them, only the picture's size is used.
    """
    if landmarks is None:
        return locate_with_fit(picture)[0]
    points, (height, width) = square.as_landmarks(landmarks), picture.shape[:2]
    outside = f"the landmarks put the palm outside the {width}×{height} picture: give them in its pixels, when upright"
    if np.isnan(points).all():
        return Located(reason="there are no landmarks for this picture: show the whole open hand, in good light")
    if not square.is_near(points[square.JOINTS], picture):
        return Located(reason=outside)
    palm, cost = square.square_of_landmarks(points)
    if cost > _WORST_LANDMARKS:
        return Located(reason="the landmarks are not those of a palm that faces the camera, in MediaPipe's order")
    return _checked(palm, cost, picture, if_outside=outside)


def locate_with_fit(picture: NDArray) -> tuple[Located, Fit | None]:
    """Find the ROI by the outline, and also give the hand that was seen."""
    height, width = picture.shape[:2]
    if min(height, width) < _SMALLEST_PICTURE:
        return Located(reason=f"{width}×{height} is too small for a picture of a whole hand"), None
    fit = ((height, width) in _SCANNERS and _find_in_scan(picture)) or outline.find_hand(picture)
    return _checked(fit.square, fit.cost, picture) if fit else Located(reason=_why_no_hand(picture)), fit


def locate_in_photo(picture: NDArray, before: NDArray | None = None) -> tuple[Located, NDArray[np.float64]]:
    """Find the ROI with the networks, and also give the landmarks. In a burst, `before` are those of the last frame."""
    points = find_points(picture, before)
    if np.isnan(points).any():
        no_hand = "no open hand is seen: hold the palm towards the camera, with straight fingers, in good light"
        return Located(reason=_BLANK if _is_blank(_thumbnail(picture)) else no_hand), points
    palm, cost = square.square_of_landmarks(points)
    if square.curled_fingers(points) > _MOST_CURLED:
        return Located(reason="the hand is closed: open it, and hold the fingers straight"), points
    if abs(squeeze := square.distortion(points)) > _MOST_DISTORTION or cost > _WORST_LANDMARKS:
        return Located(reason="the palm is tilted too far: turn it to face the camera"), points
    if (located := _checked(palm, cost, picture, smallest=_SMALLEST_PHOTO_SQUARE)).reason:
        return located, points
    return located._replace(corners=square.corners_on_tilted_palm(palm, squeeze)), points


def _checked(
    palm: Square, cost: float, picture: NDArray, if_outside: str = _OUT_OF_FRAME, smallest: int = _SMALLEST_SQUARE
) -> Located:
    if abs(palm.top) < smallest:
        return Located(reason=f"the palm is only {abs(palm.top):.0f} pixels wide: hold the hand nearer to the camera")
    if (outside := palm.share_outside(*picture.shape[:2])) > _MOST_OUTSIDE:
        return Located(reason=if_outside)
    return Located(palm.corners(), doubt=cost + _OUTSIDE_COST * outside)


def _why_no_hand(picture: NDArray) -> str:
    small = _thumbnail(picture)
    if _stands_out(brightness_view(small).grey) or (small.ndim == 3 and _stands_out(outline.colour_view(small).grey)):
        return f"no open hand is seen: show the palm with the fingers apart, on a plain, dark background. {_TRY_PHOTO}"
    if _is_blank(small):
        return _BLANK
    return f"no hand stands out from a darker background: show the whole hand (is this an ROI already?). {_TRY_PHOTO}"


def _thumbnail(picture: NDArray) -> NDArray:
    step = max(min(picture.shape[:2]) // _THUMBNAIL_SIDE, 1)
    return cv2.resize(picture, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_NEAREST)


def _is_blank(picture: NDArray) -> bool:
    grey = brightness_view(picture).grey
    return quantile(grey, 0.99) - quantile(grey, 0.01) < _LEAST_RANGE


def _stands_out(grey: NDArray) -> bool:
    """Say whether there is something bright with a darker background around it."""
    background, skin, first = quantile(grey, 0.01), quantile(grey, 0.99), next(outline.silhouettes(grey), None)
    if first is None or skin - background < _LEAST_RANGE:
        return False
    return background < _BRIGHTEST_BACKGROUND * skin and bool(np.mean(first.mask == 0) >= _LEAST_BACKGROUND)


# The two PolyU contact scanners. Their pegs hold every hand in nearly the same place, with the fingers to the left. A
# peg hides the middle valley, and the other two are often wide and round, with no sharpest point. So the square is
# placed by the common tangent of those two, as the scanners' makers place theirs.

# For each height and width, the usual spacing and midpoint of the two outer finger valleys.
_SCANNERS = {(284, 384): (144, 106 + 150j), (288, 352): (169, 68 + 141j)}
# The deviations of the spacing, the midpoint's x and y, and the tangent's tilt: about 1.5 times those of real scans.
_SCAN_DEVIATIONS = (13, 28, 8, math.radians(9))
_GOOD_SCAN, _WORST_SCAN = 10.0, 25.0  # sums of squared deviations
_MOST_BESIDE = 0.15  # the share of the square that may lie beside the palm

# These are in pixels.
_SCAN_SIDE, _SCAN_BEHIND = 160, 110  # the hand is always at the same distance, so the square has a fixed size
_NEARBY, _SCAN_BLUR = 15, 1.5
_LARGEST_MOLE = 60  # a dark spot with a smaller area is not a gap between fingers
_SKIN_BEHIND = 30  # this much unbroken skin lies behind the floor of a valley
_DEEPEST_FLOOR = 65  # behind the usual midpoint
_TIP = 6  # the floor of a gap is the middle of its last pixels
_PEG_ROWS, _HOUSING_COLUMNS = 40, 16  # the peg and the housing cover more than this in every scan
_ROOT_OFFSET, _ROOT_SIDE = 5, 24  # a patch on the root of an outer finger, measured from the valley's floor

# These are shares of the way from the background's level, `dark`, to that of the skin.
_SCAN_LEVELS = (0.22, 0.45)  # the second threshold is for a narrow gap, which is paler
_DIMMEST_SKIN = 0.3
_BRIGHTEST_FITTING = 0.8  # the peg or the housing
_ROOT_RISE = 0.1  # the root of a finger is at least this much brighter than the gap beside it


def _find_in_scan(picture: NDArray) -> Fit | None:
    """Find the hand in a picture of a scanner's size. A picture from some other camera gives None."""
    spacing, midpoint = _SCANNERS[picture.shape[:2]]
    red = picture if picture.ndim == 2 else cv2.extractChannel(picture, 0)
    grey = cv2.GaussianBlur(outline.eight_bit(red), (0, 0), _SCAN_BLUR)
    x, y = round(midpoint.real), round(midpoint.imag)
    middle = grey[y - _PEG_ROWS // 2 : y + _PEG_ROWS // 2]
    dark, skin = quantile(grey[:, :x], 0.02), quantile(middle[:, x + _SCAN_BEHIND // 2 : x + _SCAN_SIDE], 0.5)
    # From another camera, the middle fingers would lie where the peg is, and the wrist where the housing is.
    fittings = min(quantile(middle[:, : x // 2], 0.5), quantile(middle[:, -_HOUSING_COLUMNS:], 0.5))
    if dark >= _BRIGHTEST_BACKGROUND * skin or fittings > dark + _BRIGHTEST_FITTING * (skin - dark):
        return None

    best, lowest = None, _WORST_SCAN
    for mask in _scan_masks(grey[:, : x + _DEEPEST_FLOOR + _SKIN_BEHIND], dark, skin):
        for upper, lower in combinations(_gap_tips(mask), 2):
            if (cost := _scan_cost(lower.mean(), upper.mean(), spacing, midpoint)) < lowest:
                left, right = _common_tangent(lower, upper)
                across = (right - left) / abs(right - left)
                palm = Square((left + right) / 2 + _SCAN_BEHIND * 1j * across, _SCAN_SIDE * across)
                fit = Fit(View(grey, 0j, 1), mask, [left, right], [-1j * across] * 2, palm, cost)
                if _is_on_skin(fit, dark, skin):
                    best, lowest = fit, cost
        if lowest <= _GOOD_SCAN:
            break
    return best


def _is_on_skin(fit: Fit, dark: int, skin: int) -> bool:
    """Check that the square and the roots of both outer fingers are skin. A small hand's sides can look like gaps."""
    grey, across, least_rise = fit.view.grey, fit.square.top / _SCAN_SIDE, _ROOT_RISE * (skin - dark)
    for floor, outwards in zip(fit.floors, (-across, across), strict=True):
        corner = floor + _ROOT_OFFSET * (outwards + 1j * across)
        root = square.sampled(grey, corner, outwards, 1j * across, _ROOT_SIDE, cv2.BORDER_CONSTANT)
        gap = floor - _TIP / 2 * 1j * across
        if quantile(root, 0.5) < cv2.getRectSubPix(grey, (1, 1), (gap.real, gap.imag)).item() + least_rise:
            return False
    palm = square.cut(grey, fit.square.corners(), _SCAN_SIDE)
    return quantile(palm, _MOST_BESIDE) >= dark + _DIMMEST_SKIN * (skin - dark)


def _scan_masks(grey: NDArray, dark: int, skin: int) -> Iterator[NDArray]:
    """Yield the skin's mask at each threshold. They follow the light, since the fingers' roots can be in shadow."""
    light = cv2.blur(cv2.dilate(grey, np.ones((_NEARBY, _NEARBY), np.uint8)), (_NEARBY, _NEARBY))
    light = light.clip(round(dark + _DIMMEST_SKIN * (skin - dark)), skin)
    for share in _SCAN_LEVELS:
        mask = outline.above_light(grey, light, dark, share)
        spots = cv2.findContours(~mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        moles = [spot for spot in spots if cv2.contourArea(spot) < _LARGEST_MOLE]
        yield cv2.drawContours(mask, moles, -1, (255,), cv2.FILLED)


def _gap_tips(mask: NDArray) -> list[NDArray]:
    """From top to bottom, list the outline of each place where the background reaches into the hand from the left."""
    skin_behind = cv2.erode(mask, np.ones((1, _SKIN_BEHIND), np.uint8), anchor=(0, 0))
    edges = skin_behind[:, 1 : 1 - _SKIN_BEHIND] > mask[:, :-_SKIN_BEHIND]
    reach = (edges * np.arange(edges.shape[1], dtype=np.int16)).max(axis=1)  # of the background, in each row
    tips = []
    for peak in np.flatnonzero((reach[1:-1] > reach[:-2]) & (reach[1:-1] >= reach[2:])) + 1:
        shorter = np.flatnonzero(reach <= reach[peak] - _TIP)
        if 0 < (after := shorter.searchsorted(peak)) < len(shorter):
            rows = np.arange(shorter[after - 1] + 1, shorter[after])
            if rows[reach[rows].argmax()] == peak:
                tips.append(reach[rows] + 1j * rows)
    return tips


def _scan_cost(left: complex, right: complex, spacing: float, midpoint: complex) -> float:
    shift = (left + right) / 2 - midpoint
    errors = (abs(right - left) - spacing, shift.real, shift.imag, cmath.phase((right - left) * 1j))
    return sum((error / deviation) ** 2 for error, deviation in zip(errors, _SCAN_DEVIATIONS, strict=True))


def _common_tangent(*tips: NDArray) -> list[complex]:
    """Find the floors of two gaps: the middle of each tip, on the line that touches both from the palm's side."""
    floors = [complex(tip.mean()) for tip in tips]
    for _ in range(3):  # the line hardly moves after the second round
        across = (floors[1] - floors[0]) / abs(floors[1] - floors[0])
        for side, tip in enumerate(tips):
            turned = tip / across
            deepest = turned.imag.max()
            weights = np.maximum(turned.imag - deepest + _TIP, 0)
            floors[side] = across * complex(weights @ turned.real / weights.sum(), deepest)
    return floors
