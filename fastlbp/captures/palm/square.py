"""The square on the palm: where it lies, and its pixels."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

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
