"""Pictures of the steps from a hand to its ROI."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures.palm.landmarks import as_landmarks
from fastlbp.captures.palm.locating import locate, locate_fit
from fastlbp.captures.palm.silhouette import silhouettes
from fastlbp.captures.palm.square import cut
from fastlbp.captures.palm.view import brightness, eight_bit

_SQUARE, _TOP, _SEEN, _PLACED = (0, 200, 255), (255, 220, 0), (255, 60, 60), (150, 90, 255)


def stages(picture: NDArray, landmarks: ArrayLike | None = None, size: int = 128) -> dict[str, NDArray]:
    """Grey or RGB images by their titles, as far as the search came. The arguments are those of `locate` and `cut`."""
    shown = {"Hand": eight_bit(picture)}
    if landmarks is not None:
        located, points = locate(picture, landmarks), as_landmarks(landmarks)
        shown["Landmarks"] = marked = _canvas(picture)
        for x, y in points[np.abs(points).max(axis=1) < 2 * max(picture.shape)]:
            cv2.circle(marked, (round(x), round(y)), 2 * _pen(marked), _SEEN, cv2.FILLED, cv2.LINE_AA)
    else:
        located, fit = locate_fit(picture)
        if fit:
            shown["Silhouette"], shown["Valleys"] = fit.mask, _canvas(fit.view.grey)
            floors = [(round(floor.real), round(floor.imag)) for floor in fit.fingers.floors]
            cv2.line(shown["Valleys"], floors[0], floors[-1], _TOP, 2, cv2.LINE_AA)
            for floor, way in zip(floors, fit.fingers.ways, strict=True):
                cv2.circle(shown["Valleys"], floor, 5, _SEEN if way else _PLACED, cv2.FILLED, cv2.LINE_AA)
        elif min(picture.shape[:2]) >= 8 and (first := next(silhouettes(brightness(picture).grey), None)):
            shown["Silhouette"] = first.mask
    if located.corners is not None:
        shown["Square"], shown["ROI"] = with_square(picture, located.corners), cut(picture, located.corners, size)
    return shown


def with_square(picture: NDArray, corners: NDArray) -> NDArray[np.uint8]:
    """An RGB copy with the square drawn on it. The side towards the fingers is yellow."""
    canvas, points = _canvas(picture), np.rint(corners * 16).astype(np.int32)
    cv2.polylines(canvas, [points], True, _SQUARE, _pen(canvas), cv2.LINE_AA, shift=4)
    cv2.polylines(canvas, [points[:2]], False, _TOP, _pen(canvas), cv2.LINE_AA, shift=4)
    return canvas


def _canvas(picture: NDArray) -> NDArray:
    levels = eight_bit(picture)
    return levels.copy() if levels.ndim == 3 else cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB)


def _pen(canvas: NDArray) -> int:
    return max(round(max(canvas.shape) / 160), 1)
