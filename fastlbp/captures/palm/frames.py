"""`palm_roi`, which cuts ROIs from camera frames in the forms in which Python programs hold them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures.grey import as_grey
from fastlbp.captures.palm.landmarks import POINTS
from fastlbp.captures.palm.locating import locate
from fastlbp.captures.palm.square import cut
from fastlbp.captures.roi import MAX_SIZE
from fastlbp.errors import InputError, whole_number
from fastlbp.threads import thread_map

CHANNELS = ("rgb", "bgr", "rgba", "bgra")


class PalmRois(NamedTuple):
    """What `palm_roi` gives, with one entry for each image."""

    rois: NDArray
    corners: NDArray[np.float64]
    found: NDArray[np.bool_]
    reasons: list[str | None]


def palm_roi(
    images: ArrayLike | Iterable[ArrayLike],
    landmarks: ArrayLike | Sequence[ArrayLike | None] | None = None,
    *,
    size: int = 128,
    channels: str | None = None,
) -> PalmRois:
    """Find and cut the palm's region of interest in pictures of whole hands, on all cores.

    Either hand may lie at any angle, with its fingers apart, on a ground that is darker or less red than the skin.
    Fingers point up in the ROI, and no hand is mirrored.

    Parameters
    ----------
    images : array or list of arrays
        One image (h, w) or (h, w, 3 or 4), a stack of them, or a list of images of any sizes.
    landmarks : array, optional
        (21, 2) for one image, or one such for each: x and y in pixels, in MediaPipe's order. They replace the search
        for a silhouette. None or NaN in place of an image's points means that it has no hand.
    size : int
        The side of an ROI in pixels.
    channels : {"rgb", "bgr"}, optional
        The order of colour channels, which colour images must state: OpenCV's is "bgr". Alpha is ignored.

    Returns
    -------
    rois : (n, size, size) array
        Grey: uint8 if every image is 8-bit, and otherwise float32. Zeros where not found. For one image, n is 1.
    corners : (n, 4, 2) array
        x and y in the image of each ROI's top left, top right, bottom right and bottom left. NaN where not found.
    found : (n,) bool array
    reasons : list of str or None
        Why each hand was not found, or None if it was.

    Examples
    --------
    >>> palms = fastlbp.palm_roi(fastlbp.synthetic_hands(2, 1).images)
    >>> palms.rois[palms.found].shape
    (4, 128, 128)
    """
    size = whole_number("size", size, 1, MAX_SIZE)
    if channels is not None and (not isinstance(channels, str) or channels.lower() not in CHANNELS):
        raise InputError(f'channels must be "rgb" or "bgr", not {channels!r}')
    frames = as_frames(images)
    points = landmarks_by_frame(landmarks, len(frames))

    def find(index: int) -> tuple[NDArray, str | None, NDArray]:
        try:
            picture = as_picture(frames[index], channels)
            corners, reason, _ = locate(picture, points[index])
        except InputError as error:
            raise InputError(f"image {index}: {error}" if len(frames) > 1 else str(error)) from None
        if corners is None:
            return np.full((4, 2), np.nan), reason, np.zeros((size, size), picture.dtype)
        return corners, None, cut(picture, corners, size)

    results = thread_map(find, range(len(frames)))
    rois = np.stack([roi for _, _, roi in results]) if results else np.empty((0, size, size), np.uint8)
    corners = np.array([corners for corners, _, _ in results]).reshape(-1, 4, 2)
    return PalmRois(rois, corners, ~np.isnan(corners[:, 0, 0]), [reason for _, reason, _ in results])


def as_picture(frame: ArrayLike, channels: str | None) -> NDArray:
    """One image as `locate` takes it: grey or RGB, with the levels of `as_grey`."""
    if frame is None or isinstance(frame, str | os.PathLike):
        raise InputError(f"expected an array of pixels, not {frame!r}")
    image = _array(frame)
    if image.ndim == 2 or (image.ndim == 3 and image.shape[2] == 1):
        return as_grey(image.reshape(image.shape[:2]))
    if image.ndim != 3 or image.shape[2] not in (3, 4) or not image.size:
        raise InputError(f"expected a grey image (h, w) or a colour image (h, w, 3 or 4), not shape {image.shape}")
    if channels is None:
        raise InputError(
            f'shape {image.shape} is a colour image: state its order, channels="bgr" (OpenCV) or channels="rgb"'
        )
    if image.dtype != np.uint8:
        image = as_grey(image[..., :3].reshape(len(image), -1)).reshape(*image.shape[:2], 3)
    if channels.lower().startswith("bgr"):
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)  # which also drops alpha
    return np.ascontiguousarray(image) if image.shape[2] == 3 else cv2.cvtColor(image, cv2.COLOR_RGBA2RGB)


def _array(values: Any) -> NDArray:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError("an image's rows must all have the same length") from None


def as_frames(images: Any) -> Sequence[Any]:
    """One image, a stack of images or any other collection of them, as a list of images."""
    if isinstance(images, str | bytes | os.PathLike | Mapping) or images is None:
        raise InputError(f"images must be arrays of pixels, not {type(images).__name__}")
    if isinstance(images, Iterable) and not hasattr(images, "shape"):
        images = list(images)
        if not images or not isinstance(images[0], list | tuple):
            return images
    stack = _array(images)
    is_colour = stack.ndim == 3 and stack.shape[2] in (1, 3, 4)
    return [stack] if stack.ndim < 3 or is_colour else list(stack)


def landmarks_by_frame(landmarks: Any, count: int) -> list[Any]:
    """The points of each of `count` images: NaN where it has no hand, or None if no landmarks were given at all."""
    if landmarks is None:
        return [None] * count
    if isinstance(landmarks, str | os.PathLike | Mapping) or not isinstance(landmarks, Iterable):
        raise InputError(f"landmarks must be an array ({POINTS}, 2) for each image, not {type(landmarks).__name__}")
    hands = list(landmarks)
    if hands and all(np.ndim(point) == 1 and len(point) == len(hands[0]) for point in hands):  # one hand's points
        hands = [hands]
    if len(hands) != count:
        raise InputError(f"there are landmarks for {len(hands):,} hands, and {count:,} images")
    return [np.full((POINTS, 2), np.nan) if hand is None else hand for hand in hands]
