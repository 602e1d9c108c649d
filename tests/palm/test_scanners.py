"""Drawn frames of the two PolyU scanners, with what real ones have: round valleys, a peg, a housing and shadows."""

import cv2
import numpy as np
import pytest

from fastlbp.captures.palm.location import locate
from tests.palm.hands import corner_error

# The shape, the valleys' usual midpoint and spacing, and the levels of the ground, the skin and the fittings.
SCANNERS = {
    "PolyU": ((284, 384), 106 + 150j, 144, (0, 190, 0)),
    "multispectral": ((288, 352), 68 + 141j, 169, (15, 146, 60)),
}


def pixel(point):
    return round(point.real), round(point.imag)


def scan(name, seed):
    """A frame, and its true corners. Each gap ends in a half circle, from narrow to wider than a finger."""
    (shape, midpoint, spacing, (ground, skin, fitting)), rng = SCANNERS[name], np.random.default_rng(seed)
    frame = np.full(shape, skin, np.uint8)
    x, y = pixel(midpoint)
    frame[y - 34 : y + 34, : x - 12], frame[:, -40:] = fitting, fitting
    midpoint += complex(rng.uniform(-5, 25), rng.uniform(-6, 6))
    across = -1j * np.exp(1j * np.radians(rng.uniform(-8, 8)))
    for side in (-1, 1):
        radius = rng.integers(4, 22)
        centre = midpoint + across * (side * spacing / 2 - 1j * radius)
        cv2.line(frame, pixel(centre), pixel(centre + 150 * across * (0.4 * side - 1j)), ground, 2 * radius)
    cv2.circle(frame, pixel(midpoint + across * (spacing / 2 + 25j)), 4, ground, cv2.FILLED)  # a mole
    corners = midpoint + across * (110j + 80 * np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]))
    return cv2.GaussianBlur(frame, (0, 0), 1), np.c_[corners.real, corners.imag]


CHANGES = {
    "as it is": lambda frame: frame,
    "dim": lambda frame: frame // 4,
    "saturated": lambda frame: cv2.convertScaleAbs(frame, alpha=1.8),
    "gamma 0.5": lambda frame: np.uint8(255 * (frame / 255) ** 0.5),
    "gamma 2": lambda frame: np.uint8(255 * (frame / 255) ** 2),
    "fingers in shadow": lambda frame: np.uint8(frame * np.interp(np.arange(frame.shape[1]), [0, 200], [0.3, 1])),
    "JPEG": lambda frame: cv2.imdecode(cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, 25])[1], 0),
    "colour": lambda frame: cv2.merge([frame] * 3),
    "deep": lambda frame: frame / np.float32(9),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", SCANNERS)
def test_the_square_lies_behind_the_tangent_to_the_gaps(name, change):
    for seed in range(10):
        frame, corners = scan(name, seed)
        located = locate(CHANGES[change](frame))
        assert np.linalg.norm(located.corners[1] - located.corners[0]) == pytest.approx(160)
        assert corner_error(located.corners, corners) < 0.04


@pytest.mark.parametrize("name", SCANNERS)
def test_a_scan_with_one_gap_closed_is_refused(name):
    frame, _ = scan(name, 0)
    frame[:110, :-40] = frame.max()
    assert locate(frame).corners is None


@pytest.mark.parametrize("name", SCANNERS)
def test_the_two_sides_of_a_small_hand_are_no_gaps(name):
    """The hand lies on an uneven ground, so that its sides have dark notches where a scanner has its gaps."""
    shape, midpoint, spacing, _ = SCANNERS[name]
    frame, (x, y), half = np.full(shape, 24, np.uint8), pixel(midpoint), spacing // 2
    frame[y - half + 12 : y + half - 12, x - 20 : -40] = 180
    for side in (-1, 1):
        cv2.line(frame, (0, y + side * half), (x, y + side * half), 10, 12)
    assert locate(frame).corners is None


@pytest.mark.parametrize("name", SCANNERS)
def test_a_frame_with_no_peg_and_no_housing_is_from_another_camera(name):
    frame, _ = scan(name, 0)
    x, y = pixel(SCANNERS[name][1])
    frame[y - 40 : y + 40, :x] = frame[:, -50:] = frame.max()
    corners = locate(frame).corners
    assert corners is None or np.linalg.norm(corners[1] - corners[0]) > 180
