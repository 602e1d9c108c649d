"""The square on the palm: where it lies, its pixels, and how the 21 points of MediaPipe's hand model place it."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.errors import InputError

SIDE = 1.4  # in spacings of the outer finger valleys
BEHIND = 0.7  # from their tangent to the square's centre, so that its top lies on the tangent

_CORNERS = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
_WIDEST_PITCH = 1.4  # pixels between bilinear samples, beyond which some pixels would hardly count
_FARTHEST = 4  # the greatest coordinate of a point of a palm, in lengths of the picture's longer side


class Square(NamedTuple):
    """A square in a picture. Points are x + iy, where the middle of the picture's first pixel is 0."""

    centre: complex
    top: complex  # from the top left corner to the top right

    @classmethod
    def behind(cls, midpoint: complex, span: complex) -> "Square":
        """The square of a hand whose outer valleys are `span` apart, from left to right with the fingers up."""
        return cls(midpoint + BEHIND * 1j * span, SIDE * span)

    def corners(self) -> NDArray[np.float64]:
        return (self.centre + self.top * _CORNERS).view(np.float64).reshape(4, 2)

    def share_outside(self, height: int, width: int) -> float:
        reach = (abs(self.top.real) + abs(self.top.imag)) / 2
        if reach <= self.centre.real <= width - reach and reach <= self.centre.imag <= height - reach:
            return 0.0
        frame = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32) - np.float32(0.5)
        return 1 - cv2.intersectConvexConvex(self.corners().astype(np.float32), frame)[0] / abs(self.top) ** 2


def is_near(points: NDArray, picture: NDArray) -> bool:
    """Whether all points are finite, and near enough to the picture to belong to a palm in it."""
    return bool(np.abs(points).max() <= _FARTHEST * max(picture.shape[:2]))


def cut(picture: NDArray, corners: NDArray, size: int) -> NDArray:
    """The grey (size, size) ROI of a grey or RGB picture, area-averaged, in the picture's type.

    `corners` are those of `locate`. A part beyond the frame is filled by reflection, since a blank or a streak
    would look the same in every hand.
    """
    if not is_near(corners, picture):
        raise InputError("the corners of the ROI must be finite, and must lie in or near the picture")
    points = corners.tolist()
    first, second, _, last = (complex(*point) for point in points)
    (left, right), (top, bottom) = (
        _extent(values, length) for values, length in zip(zip(*points, strict=True), picture.shape[1::-1], strict=True)
    )
    grey = picture[top:bottom, left:right]
    if grey.ndim == 3:
        grey = cv2.cvtColor(grey, cv2.COLOR_RGB2GRAY)
    samples = size * max(math.ceil(abs(second - first) / size / _WIDEST_PITCH), 1)
    across, down = (second - first) / samples, (last - first) / samples
    origin = first + (across + down) / 2 - complex(left, top)
    region = sampled(grey, origin, across, down, samples, cv2.BORDER_REFLECT)
    return region if samples == size else cv2.resize(region, (size, size), interpolation=cv2.INTER_AREA)


def sampled(grey: NDArray, origin: complex, across: complex, down: complex, count: int, border: int) -> NDArray:
    """The bilinear samples at origin + column · across + row · down, for `count` rows and columns."""
    matrix = np.array([(across.real, down.real, origin.real), (across.imag, down.imag, origin.imag)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(grey, matrix, (count, count), flags=flags, borderMode=border)


def _extent(values: tuple[float, ...], length: int) -> tuple[int, int]:
    """The pixels along one axis that the samples or their reflections can touch."""
    low, high = math.floor(min(values)) - 1, math.ceil(max(values)) + 2
    return max(min(low, 2 * length - high), 0), min(max(high, -low), length)


# Landmarks

POINTS = 21
WRIST, KNUCKLES, FINGERTIPS = 0, [5, 9, 13, 17], [8, 12, 16, 20]  # from the index finger to the little finger

# The joints that do not move with the fingers: the wrist, the thumb's root and the four knuckles. Their usual places
# are from the midpoint of the outer valleys, in spacings of those, with the fingers up and the thumb on the right.
JOINTS = [WRIST, 1, *KNUCKLES]
PLACES = np.array([-0.36 + 2.05j, 0.38 + 1.88j, 0.65 + 0.32j, 0.22 + 0.14j, -0.22 + 0.15j, -0.68 + 0.29j])
_DEVIATION = 0.05
_ACROSS = np.array([0, 0, 1, 1, -1, -1])  # these weights give a line across the palm
_UPRIGHT_DISTORTION = 0.06  # which most hands that face the camera stay under
_KNUCKLES_TO_CENTRE = 0.35  # in sides of the square
_LEAST_REACH = 0.1  # of a straight finger beyond its knuckle, in lengths of the palm; it is usually over 0.5
_SMALLEST_SPAN = 1e-3  # pixels; under this the joints are all at one point
_NORMALISED_UNDER = 2.0  # shares of the image pass 1 where a finger leaves the frame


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
    """The square, and the mean of the joints' squared errors in deviations, for the hand that fits: left or right."""
    joints = points[JOINTS] @ (1, 1j)
    return min(_fit(joints, PLACES), _fit(joints, -PLACES.conj()), key=lambda fit: fit[1])


def _fit(joints: NDArray, places: NDArray) -> tuple[Square, float]:
    centred, middle = places - places.mean(), joints.mean()
    span = complex(np.vdot(centred, joints) / np.vdot(centred, centred))  # the least-squares turn and zoom
    if abs(span) < _SMALLEST_SPAN:
        return Square(middle, 0j), math.inf
    cost = float(np.mean(np.abs((joints - middle) / span - centred) ** 2)) / _DEVIATION**2
    # That zoom is mostly the palm's length, which a bent wrist shortens. The knuckles give its width.
    span *= math.sqrt(abs(joints @ _ACROSS / (places @ _ACROSS) / span))
    knuckles = joints[2:].mean() - places[2:].mean() * span
    return Square.behind(complex(knuckles), span), cost


def distortion(landmarks: NDArray) -> complex:
    """How a tilt has squeezed the palm: the m for which the joints best fit z + m z̄, turned and zoomed.

    Here z are their usual places. A flat palm that is tilted by an angle t has |m| = tan²(t / 2).
    """
    joints, centred = landmarks[JOINTS] @ (1, 1j), PLACES - PLACES.mean()
    plain, mirrored = np.linalg.lstsq(np.column_stack([centred, centred.conj()]), joints - joints.mean())[0]
    return complex(mirrored / plain if abs(plain) > abs(mirrored) else plain / mirrored)


def corners_on_tilted_palm(square: Square, squeeze: complex) -> NDArray[np.float64]:
    """The square's corners, squeezed as the palm is, about the line of the knuckles.

    Hands differ in shape and the points wander, so only the `distortion` beyond that of an upright hand is followed.
    """
    squeeze *= 1 - _UPRIGHT_DISTORTION / max(abs(squeeze), _UPRIGHT_DISTORTION)
    corners = square.corners() @ (1, 1j)
    from_knuckles = (corners - square.centre) / square.top + 1j * _KNUCKLES_TO_CENTRE
    corners += square.top * squeeze * from_knuckles.conj()
    return np.column_stack([corners.real, corners.imag])


def upwards(points: NDArray[np.complex128]) -> complex:
    """From the wrist to the knuckle of the middle finger, for points that are x + iy."""
    return complex(points[KNUCKLES[1]] - points[WRIST])


def curled_fingers(landmarks: NDArray) -> int:
    """How many fingertips are bent back as far as their knuckles."""
    points = landmarks @ (1, 1j)
    return int(np.sum(((points[FINGERTIPS] - points[KNUCKLES]) / upwards(points)).real < _LEAST_REACH))
