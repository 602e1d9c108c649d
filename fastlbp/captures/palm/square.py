"""The square on the palm: where it lies, how its pixels are cut, and how MediaPipe's 21 landmarks place it.

A point is x + iy, and the middle of the picture's first pixel is 0. A spacing is the distance between the two outer
finger valleys.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.errors import InputError

SIDE = 1.4  # in spacings
BEHIND = 0.7  # spacings from the line through the outer valleys to the centre, so that the top lies on that line

_CORNERS = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
_WIDEST_PITCH = 1.4  # pixels between two bilinear samples; with more, some pixels would hardly count
_FARTHEST = 4  # the greatest coordinate of a point of a palm, in lengths of the picture's longer side


class Square(NamedTuple):
    centre: complex
    top: complex  # from the top left corner to the top right

    @classmethod
    def behind(cls, midpoint: complex, span: complex) -> "Square":
        """Place the square of a hand whose outer valleys are `span` apart, from left to right with the fingers up."""
        return cls(midpoint + BEHIND * 1j * span, SIDE * span)

    def corners(self) -> NDArray[np.float64]:
        return as_pairs(self.centre + self.top * _CORNERS)

    def share_outside(self, height: int, width: int) -> float:
        reach = (abs(self.top.real) + abs(self.top.imag)) / 2
        if reach <= self.centre.real <= width - reach and reach <= self.centre.imag <= height - reach:
            return 0.0
        frame = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32) - np.float32(0.5)
        return 1 - cv2.intersectConvexConvex(self.corners().astype(np.float32), frame)[0] / abs(self.top) ** 2


def as_pairs(points: NDArray[np.complex128]) -> NDArray[np.float64]:
    """Turn n points into rows of x and y. The way back is `pairs @ (1, 1j)`."""
    return points.view(np.float64).reshape(-1, 2)


def is_near(points: NDArray, picture: NDArray) -> bool:
    """Say whether all points are finite, and near enough to the picture to belong to a palm in it."""
    return bool(np.abs(points).max() <= _FARTHEST * max(picture.shape[:2]))


def cut(picture: NDArray, corners: NDArray, size: int) -> NDArray:
    """Cut the grey (size, size) ROI with these corners out of a grey or RGB picture, in the picture's type.

    A part beyond the frame is filled by reflection, because a blank or a streak would look the same in every hand.
    """
    if not is_near(corners, picture):
        raise InputError("the corners of the ROI must be finite, and must lie in or near the picture")
    first, second, _, last = (complex(*point) for point in corners.tolist())
    left, right = _extent(corners[:, 0].tolist(), picture.shape[1])
    top, bottom = _extent(corners[:, 1].tolist(), picture.shape[0])
    grey = picture[top:bottom, left:right]
    if grey.ndim == 3:
        grey = cv2.cvtColor(grey, cv2.COLOR_RGB2GRAY)
    samples = size * max(math.ceil(abs(second - first) / size / _WIDEST_PITCH), 1)
    across, down = (second - first) / samples, (last - first) / samples
    origin = first + (across + down) / 2 - complex(left, top)
    region = sampled(grey, origin, across, down, samples, cv2.BORDER_REFLECT)
    return region if samples == size else cv2.resize(region, (size, size), interpolation=cv2.INTER_AREA)


def sampled(grey: NDArray, origin: complex, across: complex, down: complex, count: int, border: int) -> NDArray:
    """Sample bilinearly at origin + column · across + row · down, for `count` rows and columns."""
    matrix = np.array([(across.real, down.real, origin.real), (across.imag, down.imag, origin.imag)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(grey, matrix, (count, count), flags=flags, borderMode=border)


def _extent(values: list[float], length: int) -> tuple[int, int]:
    """Give the range of pixels along one axis that the samples or their reflections can touch."""
    low, high = math.floor(min(values)) - 1, math.ceil(max(values)) + 2
    return max(min(low, 2 * length - high), 0), min(max(high, -low), length)


# Landmarks

POINTS = 21
WRIST, KNUCKLES, FINGERTIPS = 0, [5, 9, 13, 17], [8, 12, 16, 20]  # from the index finger to the little finger

# These joints do not move with the fingers: the wrist, the thumb's root and the four knuckles. Their usual places are
# measured in spacings from the midpoint of the outer valleys, with the fingers up and the thumb on the right.
JOINTS = [WRIST, 1, *KNUCKLES]
PLACES = np.array([-0.36 + 2.05j, 0.38 + 1.88j, 0.65 + 0.32j, 0.22 + 0.14j, -0.22 + 0.15j, -0.68 + 0.29j])
_DEVIATION = 0.05  # of a joint from its usual place
_ACROSS = np.array([0, 0, 1, 1, -1, -1])  # these weights give a line across the palm
_UPRIGHT_DISTORTION = 0.06  # most hands that face the camera have less
_KNUCKLES_TO_CENTRE = 0.35  # in sides of the square
_LEAST_REACH = 0.1  # in lengths of the palm; a straight finger usually reaches over 0.5 beyond its knuckle
_SMALLEST_SPAN = 1e-3  # pixels; under this the joints are all at one point
_NORMALISED_UNDER = 2.0  # normalised coordinates exceed 1 where a finger leaves the frame


def as_landmarks(points: ArrayLike) -> NDArray[np.float64]:
    """Check one hand's points, and give them as (21, 2) pixels, or as NaN for no hand. Depths are dropped."""
    try:
        array = np.asarray(points, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"landmarks must be numbers: x and y of {POINTS} points") from None
    if array.shape not in ((POINTS, 2), (POINTS, 3)):
        raise InputError(f"a hand's landmarks have the shape ({POINTS}, 2), not {array.shape}")
    array = array[:, :2]
    if np.isinf(array).any():
        raise InputError("landmarks hold infinite values")
    if np.isnan(array[JOINTS]).any() or (array == array[0, 0]).all():  # zeros or −1 also stand for no hand
        return np.full((POINTS, 2), np.nan)
    if np.nanmax(np.abs(array)) < _NORMALISED_UNDER:
        raise InputError("landmarks are normalised to 0–1: multiply x by the image's width and y by its height")
    return array


def square_of_landmarks(points: NDArray) -> tuple[Square, float]:
    """Fit a left and a right hand. Give the better one's square, and its joints' mean squared error in deviations."""
    joints = points[JOINTS] @ (1, 1j)
    return min(_fit(joints, PLACES), _fit(joints, -PLACES.conj()), key=lambda fit: fit[1])


def _fit(joints: NDArray, places: NDArray) -> tuple[Square, float]:
    centred, middle = places - places.mean(), joints.mean()
    span = complex(np.vdot(centred, joints) / np.vdot(centred, centred))  # the least-squares rotation and scale
    if abs(span) < _SMALLEST_SPAN:
        return Square(middle, 0j), math.inf
    cost = float(np.mean(np.abs((joints - middle) / span - centred) ** 2)) / _DEVIATION**2
    # That scale is mostly the palm's length, which a bent wrist shortens. The knuckles give its width.
    span *= math.sqrt(abs(joints @ _ACROSS / (places @ _ACROSS) / span))
    knuckles = joints[2:].mean() - places[2:].mean() * span
    return Square.behind(complex(knuckles), span), cost


def distortion(landmarks: NDArray) -> complex:
    """Measure how a tilt has squeezed the palm, as the m for which the joints best fit z + m z̄, rotated and scaled.

    Here z are their usual places. A flat palm that is tilted by an angle t has |m| = tan²(t / 2).
    """
    joints, centred = landmarks[JOINTS] @ (1, 1j), PLACES - PLACES.mean()
    plain, mirrored = np.linalg.lstsq(np.column_stack([centred, centred.conj()]), joints - joints.mean())[0]
    return complex(mirrored / plain if abs(plain) > abs(mirrored) else plain / mirrored)


def corners_on_tilted_palm(square: Square, squeeze: complex) -> NDArray[np.float64]:
    """Squeeze the square's corners as the palm is squeezed, about the line of the knuckles.

    Hands differ in shape and the points are noisy, so only the `distortion` beyond that of an upright hand is followed.
    """
    squeeze *= 1 - _UPRIGHT_DISTORTION / max(abs(squeeze), _UPRIGHT_DISTORTION)
    corners = square.corners() @ (1, 1j)
    from_knuckles = (corners - square.centre) / square.top + 1j * _KNUCKLES_TO_CENTRE
    return as_pairs(corners + square.top * squeeze * from_knuckles.conj())


def upwards(points: NDArray[np.complex128]) -> complex:
    """Give the vector from the wrist to the knuckle of the middle finger."""
    return complex(points[KNUCKLES[1]] - points[WRIST])


def curled_fingers(landmarks: NDArray) -> int:
    """Count the fingertips that are bent back as far as their knuckles."""
    points = landmarks @ (1, 1j)
    return int(np.sum(((points[FINGERTIPS] - points[KNUCKLES]) / upwards(points)).real < _LEAST_REACH))
