"""A small 8-bit copy of a picture, in which the hand is looked for."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

_LONG_SIDE = 420
_ENLARGED_UNDER = 280  # the gap between two fingers must be wider than a pixel
_REDNESS = np.array([[2.0, -1.675, -0.325]], np.float32)  # 4 (Cr − 128): skin is red, and most grounds are not

Box = tuple[slice, slice]


class View(NamedTuple):
    grey: NDArray
    origin: complex  # where its first pixel lies in the picture
    pitch: float  # pixels of the picture for each of its own

    def in_picture(self, point: complex) -> complex:
        return self.origin + self.pitch * point

    def box(self, centre: complex, reach: float) -> Box:
        """The part of the picture within `reach` of a point of this view."""
        middle, half = self.in_picture(centre), math.ceil(reach * self.pitch)
        rows, columns = (slice(max(round(at) - half, 0), round(at) + half) for at in (middle.imag, middle.real))
        return rows, columns


def brightness(picture: NDArray, box: Box | None = None) -> View:
    """The view of a grey picture, or of the red channel, where skin is brightest and its lines are faintest."""
    part = picture if box is None else picture[box]
    small, origin, pitch = _resized(part if part.ndim == 2 else cv2.extractChannel(part, 0), box)
    return View(eight_bit(small), origin, pitch)


def redness(picture: NDArray, box: Box | None = None) -> View:
    small, origin, pitch = _resized(picture if box is None else picture[box], box)
    return View(eight_bit(np.maximum(cv2.transform(small, _REDNESS), 0)), origin, pitch)


def eight_bit(image: NDArray) -> NDArray:
    """Deeper images are stretched first, as they often use little of their range."""
    if image.dtype == np.uint8:
        return image
    low, high = min(float(image.min()), 0), float(np.quantile(image[::4, ::4], 0.99))
    gain = 240 / (high - low) if high > low else 0
    return cv2.convertScaleAbs(image, alpha=gain, beta=-low * gain)


def _resized(image: NDArray, box: Box | None) -> tuple[NDArray, complex, float]:
    height, width = image.shape[:2]
    pitch: float
    if max(height, width) < _ENLARGED_UNDER:
        pitch, image = 0.5, cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_CUBIC)
    else:
        # Only a whole factor is quick. A sliver of a picture keeps at least 8 pixels.
        pitch = step = max(min(math.ceil(max(height, width) / _LONG_SIDE), min(height, width) // 8), 1)
        rows, columns = height // step, width // step
        image = cv2.resize(image[: rows * step, : columns * step], (columns, rows), interpolation=cv2.INTER_AREA)
    corner = 0j if box is None else complex(box[1].start, box[0].start)
    return image, corner + (pitch - 1) / 2 * (1 + 1j), pitch
