"""Finding the 21 points of a hand in any photograph, with MediaPipe's networks.

The detector sees the whole picture, and says roughly where the palms are. The landmarker then looks at one hand, turned
upright. A point is x + iy.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.palm.networks import DETECTOR, LANDMARKER, run
from fastlbp.captures.palm.outline import eight_bit
from fastlbp.captures.palm.square import Square, sampled

# The detector's anchors are the centres of the cells of two grids, with several anchors in each cell.
_ANCHORS = np.concatenate(
    [
        np.repeat([complex(x + 0.5, y + 0.5) / cells for y in range(cells) for x in range(cells)], repeats)
        for cells, repeats in ((24, 2), (12, 6))
    ]
)
# The detector's views: the side in lengths of the picture, and the turn. It misses a hand that fills its view.
_VIEWS = (1.5, 2.2, 1.0, 1.5j, -1.5, -1.5j)
_LEAST_LOGIT = -1.0
_HAND_IN_PALMS, _HAND_AHEAD = 2.6, 0.5  # the landmarker's first view, in sides of the detector's box
_VIEW_IN_HANDS = 1.6  # its later views, in extents of the points
_LEAST_PRESENCE = 0.9
_MOST_SAMPLES = 2  # along each side of a network's pixel


class Hand(NamedTuple):
    """What the landmarker saw."""

    points: NDArray[np.complex128]  # 21, in the picture
    depths: NDArray[np.float64]  # in pixels
    presence: float  # from 0 to 1
    side: float

    def landmarks(self) -> NDArray[np.float64]:
        return np.column_stack([self.points.real, self.points.imag])


def find_hand(picture: NDArray, before: Hand | None = None) -> Hand | None:
    """The largest hand in a grey or RGB picture. In a burst, `before` is the hand in the frame before."""
    if before and (hand := _look(picture, _around(before))).presence >= _LEAST_PRESENCE:
        return hand
    height, width = picture.shape[:2]
    for view in _VIEWS:
        for square in _detect(picture, Square(complex(width - 1, height - 1) / 2, view * max(height, width))):
            hand = _look(picture, _around(_look(picture, square)))
            if hand.presence >= _LEAST_PRESENCE:
                return hand
    return None


def _detect(picture: NDArray, view: Square) -> Iterator[Square]:
    """The square around each hand in a view, the largest first."""
    boxes, logits = run(DETECTOR, _pixels(picture, view, DETECTOR.side))
    pairs = boxes.view(np.complex64).astype(complex) / DETECTOR.side  # the centre, the size, and 7 points
    centres, sizes, logits = _ANCHORS + pairs[:, 0], pairs[:, 1].real, logits[:, 0]
    left, squares = logits > _LEAST_LOGIT, []
    while left.any():
        best = np.flatnonzero(left)[logits[left].argmax()]
        same = left & (np.abs(centres - centres[best]) <= abs(sizes[best]) / 2)
        left &= ~same
        weights = 1 / (1 + np.exp(-logits[same]))
        centre, size, up = (
            np.average(each[same], weights=weights) for each in (centres, sizes, pairs[:, 4] - pairs[:, 2])
        )
        up *= size / abs(up)
        middle = view.centre + view.top * (centre + _HAND_AHEAD * up - (0.5 + 0.5j))
        squares.append(Square(middle, view.top * _HAND_IN_PALMS * 1j * up))
    yield from sorted(squares, key=lambda square: -abs(square.top))


def _look(picture: NDArray, view: Square) -> Hand:
    values, presence, side, _ = run(LANDMARKER, _pixels(picture, view, LANDMARKER.side))
    x, y, depths = values.astype(float).reshape(-1, 3).T / LANDMARKER.side
    points = view.centre + view.top * (x + 1j * y - (0.5 + 0.5j))
    return Hand(points, depths * abs(view.top), presence.item(), side.item())


def _around(hand: Hand) -> Square:
    """The view in which a hand is upright and in the middle."""
    across = 1j * (hand.points[9] - hand.points[0])
    across /= abs(across)
    upright = hand.points / across
    low, high = complex(upright.real.min(), upright.imag.min()), complex(upright.real.max(), upright.imag.max())
    return Square((low + high) / 2 * across, _VIEW_IN_HANDS * max((high - low).real, (high - low).imag) * across)


def _pixels(picture: NDArray, view: Square, side: int) -> NDArray[np.uint8]:
    """A view of the picture as an 8-bit image, which is black beyond the frame."""
    count = side * _MOST_SAMPLES
    step = view.top / count
    origin = view.centre - (view.top - step) * (0.5 + 0.5j)
    fine = sampled(picture, origin, step, 1j * step, count, cv2.BORDER_CONSTANT)
    return eight_bit(cv2.resize(fine, (side, side), interpolation=cv2.INTER_AREA))
