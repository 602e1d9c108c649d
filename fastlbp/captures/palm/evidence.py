"""Whether what fits as an outline also looks like a hand: smooth skin, and dark gaps that go on between fingers.

Among the many concave places of a face or a room, some three always fit. The costs are squared deviations, as the
fit's are, and are 0 for nearly every real hand.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.palm.edges import on_tangent
from fastlbp.captures.palm.valleys import Fingers
from fastlbp.kernels.images import outline

# A limit, and the deviation beyond it.
_CONTRAST = (0.65, 0.1)  # of a valley's floor
_ROUGHNESS = (0.05, 0.012)  # the palm's mean difference from its surroundings, over its level
_DARKEST = (0.65, 0.06)  # the darkest spot of the palm, over its surroundings
_DEPTH = (0.82, 0.05)  # the contrast of a floor, with the darkest of the picture as black
_GAP_DEVIATION = 1.3  # rows
_MOST_COST = 10.0  # a clear outline is a hand's even with henna on the palm, or on a pale ground

_LEAST_CONTRAST = 0.25  # the lines of a palm are only a little darker than the skin
_PALM_SIDE, _PALM_BEHIND = 0.95, 0.15  # in spacings of the outer valleys
_ROW = 0.04
_GAP_LEVEL, _FINGER_LEVEL = 0.8, 0.15  # of the fingers, and of the palm
_PLAIN_GAP_LEVEL, _PLAIN_GAP_ROWS = 0.6, 7


def unlikeness(
    grey: NDArray, fingers: Fingers, contrast: float, least_rows: int, gap_level: float = _GAP_LEVEL
) -> float:
    """`contrast` is from `on_tangent`. Two gaps should go on for `least_rows` steps of 0.04 spacings."""
    if contrast < _LEAST_CONTRAST:
        return math.inf
    left, right = fingers.floors[0], fingers.floors[-1]
    palm = _palm(grey, (left + right) / 2, right - left)
    level, around = cv2.mean(palm)[0], cv2.blur(palm, (5, 5))
    roughness = cv2.norm(palm, around, cv2.NORM_L1) / palm.size / level
    darkest = cv2.minMaxLoc(palm / cv2.blur(palm, (7, 7)))[0]

    step = _ROW * abs(right - left)
    gaps = [(floor, step * way) for floor, way in zip(fingers.floors, fingers.ways, strict=True) if way]
    rows = sorted(
        seen + (outline.GAP_ROWS - framed) * (seen >= max(0.6 * framed, 2))  # a gap may go on beyond the frame
        for seen, framed in outline.gap_rows(grey, gaps, gap_level, _FINGER_LEVEL * level)
    )
    marks = _squared(roughness - _ROUGHNESS[0], _ROUGHNESS[1]) + _squared(_DARKEST[0] - darkest, _DARKEST[1])
    haze = _squared(_CONTRAST[0] - contrast, _CONTRAST[1])
    return min(marks, _MOST_COST) + min(haze, _MOST_COST) + _squared(least_rows - rows[-2], _GAP_DEVIATION)


def unlikeness_of_two(grey: NDArray, fingers: Fingers, contrast: float) -> float:
    """The same where one valley is unseen. The other two must show the ground itself, and not a shadow on a face."""
    darkest = float(np.quantile(grey[::4, ::4], 0.02))
    _, depth = on_tangent(cv2.addWeighted(grey, 1, grey, 0, -darkest), fingers)
    shallow = _squared(_DEPTH[0] - depth, _DEPTH[1])
    return shallow + unlikeness(grey, fingers, contrast, _PLAIN_GAP_ROWS, _PLAIN_GAP_LEVEL)


def _palm(grey: NDArray, midpoint: complex, span: complex) -> NDArray:
    """The middle of the palm in 16 × 16 cells, lifted a little so that ratios of dark cells mean something."""
    step, origin = _PALM_SIDE * span / 32, midpoint + span * complex(-_PALM_SIDE / 2, _PALM_BEHIND)
    matrix = np.array([(step.real, -step.imag, origin.real), (step.imag, step.real, origin.imag)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    samples = cv2.warpAffine(grey, matrix, (32, 32), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(samples, (16, 16), interpolation=cv2.INTER_AREA) + np.float32(4)


def _squared(excess: float, deviation: float) -> float:
    return (max(excess, 0) / deviation) ** 2
