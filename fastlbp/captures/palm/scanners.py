"""The two PolyU contact scanners, whose pegs hold every hand in nearly one place, with the fingers to the left.

A peg hides the middle valley, and the other two are often wide and round, with no sharpest point. So the square is
placed by their common tangent, as in Zhang, Kong, You and Wong, "Online palmprint identification" (2003).
"""

import cmath
import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.palm.search import Fit
from fastlbp.captures.palm.square import Square
from fastlbp.captures.palm.valleys import Fingers
from fastlbp.captures.palm.view import View, eight_bit


class Scanner(NamedTuple):
    """Where the two outer finger valleys usually are, in pixels."""

    spacing: float
    midpoint: complex


SCANNERS = {(284, 384): Scanner(144, 106 + 150j), (288, 352): Scanner(169, 68 + 141j)}  # by height and width
SCAN_SIDE, SCAN_BEHIND = 160, 110  # the hand is always at one distance, so the square has one size

# Of the spacing, the midpoint's x and y, and the tangent's tilt: about 1.5 times those among real scans.
_SCAN_DEVIATIONS = (13, 28, 8, math.radians(9))
_GOOD_SCAN, _WORST_SCAN = 10.0, 25.0  # sums of squared deviations
# Thresholds, as shares of the way from the ground to the skin nearby. The second is for a narrow gap, which is paler.
_SCAN_LEVELS = (0.22, 0.45)
_NEARBY = 15  # pixels
_DIMMEST_SKIN = 0.3  # as a share of the way from the ground to the palm
_BRIGHTEST_GROUND = 0.6  # as a share of the palm's level
_BRIGHTEST_FITTING = 0.8  # the peg and the housing, as a share of the way from the ground to the palm
_LARGEST_MOLE = 60  # the area in pixels of a dark spot that is no gap
_SKIN_BEHIND = 30  # pixels of unbroken skin that lie behind the floor of a valley
_DEEPEST_FLOOR = 65  # pixels behind the usual midpoint
_TIP = 6  # the last pixels of a gap, whose middle is its floor
_PEG_ROWS, _HOUSING_COLUMNS = 40, 16  # less than either covers in any scan
_LEAST_SKIN = 0.9  # of the middle of the palm


def search_scan(picture: NDArray) -> Fit | None:
    """The hand in a picture of a scanner's size. A picture from some other camera gives None."""
    scanner = SCANNERS[picture.shape[:2]]
    red = picture if picture.ndim == 2 else cv2.extractChannel(picture, 0)
    grey = cv2.GaussianBlur(eight_bit(red), (9, 9), 1.5)
    x, y = round(scanner.midpoint.real), round(scanner.midpoint.imag)
    palm = grey[y - SCAN_SIDE // 3 : y + SCAN_SIDE // 3, x + SCAN_BEHIND // 2 : x + SCAN_SIDE]
    ground, skin = _quantile(grey[:, :x], 0.02), _quantile(palm, 0.5)
    if ground >= _BRIGHTEST_GROUND * skin or _quantile(palm, 1 - _LEAST_SKIN) < (ground + skin) / 2:
        return None
    # From another camera, the middle fingers would lie where the peg is, and the wrist where the housing is.
    middle = grey[y - _PEG_ROWS // 2 : y + _PEG_ROWS // 2]
    peg, housing = middle[:, : x // 2].max(axis=0), middle[:, -_HOUSING_COLUMNS:]
    if max(np.median(peg), np.median(housing)) > ground + _BRIGHTEST_FITTING * (skin - ground):
        return None

    best, lowest = None, _WORST_SCAN
    for mask in _scan_masks(grey[:, : x + _DEEPEST_FLOOR + _SKIN_BEHIND], ground, skin):
        for upper, lower in combinations(_gap_tips(mask), 2):
            if (cost := _scan_cost(lower.mean(), upper.mean(), scanner)) < lowest:
                best, lowest = (mask, lower, upper), cost
        if lowest <= _GOOD_SCAN:
            break
    if best is None:
        return None
    mask, lower, upper = best
    left, right = _common_tangent(lower, upper)
    across = (right - left) / abs(right - left)
    square = Square((left + right) / 2 + SCAN_BEHIND * 1j * across, SCAN_SIDE * across)
    return Fit(View(grey, 0j, 1), mask, Fingers(lowest, [left, right], [-1j * across] * 2), square)


def _scan_masks(grey: NDArray, ground: int, skin: int) -> Iterator[NDArray]:
    """The skin at each threshold. These follow the light, since the roots of the fingers can lie in shadow."""
    light = cv2.blur(cv2.dilate(grey, np.ones((_NEARBY, _NEARBY), np.uint8)), (_NEARBY, _NEARBY))
    light = light.clip(round(ground + _DIMMEST_SKIN * (skin - ground)), skin)
    for share in _SCAN_LEVELS:
        mask = cv2.compare(grey, cv2.convertScaleAbs(light, alpha=share, beta=ground * (1 - share)), cv2.CMP_GT)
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


def _scan_cost(left: complex, right: complex, scanner: Scanner) -> float:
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


def _quantile(grey: NDArray, share: float) -> int:
    return int(cv2.calcHist([grey], [0], None, [256], [0, 256]).cumsum().searchsorted(share * grey.size))
