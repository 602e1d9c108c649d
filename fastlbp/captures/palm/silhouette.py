"""Ways to tell the hand from a darker ground, the likeliest first."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

_SPARSE = 4  # levels and depths need only every fourth pixel
_ROOTS = np.rint(255 * np.sqrt(np.arange(256) / 255)).astype(np.uint8)

# Thresholds, as shares of the way from the ground's level to Otsu's. A low one keeps fingers that are in shadow.
_USUAL = 0.5
_OTHERS = (1.0, 0.25, 1.5, 0.1, 2.0)
_GAP_WIDTH = np.ones((7, 7), np.uint8)
_GAP_LEVELS = (0.6, 0.8)  # of the skin on both sides
_LIGHT_WIDTH = np.ones((9, 9), np.uint8)


class Silhouette(NamedTuple):
    mask: NDArray
    body: NDArray  # the mask without its dark lines
    depth: NDArray[np.float32]  # the distance from the body to the ground, in a smaller copy
    centre: complex  # of the largest circle on the mask
    radius: float


def silhouettes(grey: NDArray) -> Iterator[Silhouette]:
    """Each is made only when it is asked for. A blank image has none."""
    height, width = grey.shape
    sparse = cv2.resize(grey, (width // _SPARSE, height // _SPARSE), interpolation=cv2.INTER_NEAREST)
    # On square roots, so that the split is between ground and skin, and not between shadow and highlight.
    otsu = (cv2.threshold(cv2.LUT(sparse, _ROOTS), 0, 255, cv2.THRESH_OTSU)[0] + 0.5) ** 2 / 255
    counts = cv2.calcHist([sparse], [0], None, [256], [0, 256]).cumsum()
    darker = counts[min(int(otsu), 255)]
    if not 0 < darker < sparse.size:
        return
    ground = int(counts.searchsorted(darker / 4))
    rise = max(otsu - ground, 2)

    yield (usual := _measured(above(grey, ground + _USUAL * rise)))
    smooth = cv2.blur(grey, (3, 3))
    for share in _OTHERS:
        yield _measured(above(smooth if share < _USUAL else grey, ground + share * rise))
    # Fingers that touch leave only a dark line.
    closed = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, _GAP_WIDTH)
    for level in _GAP_LEVELS:
        yield usual._replace(mask=usual.mask & cv2.compare(grey, cv2.convertScaleAbs(closed, alpha=level), cv2.CMP_GT))
    # Deep lines or henna make holes in the palm, and a woven ground makes specks.
    plain = cv2.medianBlur(grey, 5)
    filled = above(cv2.morphologyEx(plain, cv2.MORPH_CLOSE, _GAP_WIDTH), ground + 0.75 * rise)
    yield _measured(filled)._replace(mask=above(plain, ground + 0.75 * rise))
    # Where the light is uneven, the ground in one place is brighter than the skin in another.
    light = cv2.resize(cv2.blur(cv2.dilate(cv2.medianBlur(sparse, 3), _LIGHT_WIDTH), (7, 7)), (width, height))
    for share in (0.45, 0.7):
        local = cv2.convertScaleAbs(light, alpha=share, beta=ground * (1 - share))
        yield _measured(above(smooth, ground + 0.2 * rise) & cv2.compare(smooth, local, cv2.CMP_GT))


def above(grey: NDArray, level: float) -> NDArray:
    return cv2.threshold(grey, level, 255, cv2.THRESH_BINARY)[1]


def _measured(mask: NDArray) -> Silhouette:
    height, width = mask.shape
    coarse = above(cv2.resize(mask, (width // _SPARSE, height // _SPARSE)), 100)
    depth: NDArray = cv2.distanceTransform(coarse, cv2.DIST_L2, 5)
    _, radius, _, (x, y) = cv2.minMaxLoc(cv2.min(depth, _to_frame(*depth.shape)))
    return Silhouette(mask, mask, depth, complex(x + 0.5, y + 0.5) * _SPARSE, radius * _SPARSE)


@lru_cache(maxsize=8)
def _to_frame(height: int, width: int) -> NDArray:
    rows, columns = (np.minimum(np.arange(side), np.arange(side)[::-1]) + 1 for side in (height, width))
    return np.minimum.outer(rows, columns).astype(np.float32)
