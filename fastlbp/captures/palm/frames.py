"""`palm_roi` and `hand_landmarks`, which take camera frames in the forms in which Python programs hold them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures.grey import picture_levels
from fastlbp.captures.palm.networks import find_points
from fastlbp.captures.palm.square import POINTS
from fastlbp.captures.roi import Region, Roi
from fastlbp.errors import InputError, one_of
from fastlbp.threads import thread_map

_CHANNELS = ("rgb", "bgr", "rgba", "bgra")
_OTHER_PILLOW_MODES = ("P", "PA", "CMYK", "YCbCr", "LAB", "HSV")  # their arrays could be mistaken for grey or RGB
_BURST_RUN = 8  # after this many frames the whole picture is searched again, so each run can go to another core

Result = TypeVar("Result")


class PalmRois(NamedTuple):
    """The result of `palm_roi`, with one entry for each image. It is true only if every hand was found.

    Examples
    --------
    >>> fastlbp.palm_roi(fastlbp.synthetic_hands(1, 1).images).found.tolist()
    [True, True]
    """

    rois: NDArray
    corners: NDArray[np.float64]
    found: NDArray[np.bool_]
    reasons: list[str | None]

    def __bool__(self) -> bool:
        return bool(len(self.found) and self.found.all())


def palm_roi(
    images: ArrayLike | Iterable[ArrayLike],
    landmarks: ArrayLike | Sequence[ArrayLike | None] | None = None,
    *,
    size: int = 128,
    channels: str | None = None,
    roi: str = "palm",
    burst: bool = False,
) -> PalmRois:
    """Find and cut the palm's region of interest in pictures of whole hands, on all cores.

    Either hand may lie at any angle. The fingers point up in the ROI, and no hand is mirrored.

    Parameters
    ----------
    images : array or list of arrays
        One image (h, w) or (h, w, 3 or 4), a stack of them, or a list of images of any sizes.
    landmarks : array, optional
        Your own points, shaped (21, 2) for each image: x and y in pixels, in MediaPipe's order. The hand is then not
        searched for. None or NaN in place of an image's points means that it has no hand.
    size : int
        The side of an ROI in pixels.
    channels : {"rgb", "bgr"}, optional
        The order of the channels, which must be given for colour images. OpenCV's is "bgr". Alpha is ignored.
    roi : {"palm", "photo"}
        "palm" finds the outline of a hand with its fingers apart, on a background that is darker or less red than the
        skin. "photo" finds a hand in any photograph, as `hand_landmarks` does.
    burst : bool
        As in `hand_landmarks`. It needs roi="photo".

    Returns
    -------
    rois : (n, size, size) array
        They are uint8 if every image has 8 bits, and otherwise float32. For one image, n is 1.
    corners : (n, 4, 2) array
        The x and y in the image of each ROI's top left, top right, bottom right and bottom left corners.
    found : (n,) bool array
        Where it is false, the ROI is black and its corners are NaN.
    reasons : list of str or None
        Why each hand was not found, or None if it was.

    Examples
    --------
    >>> palms = fastlbp.palm_roi(fastlbp.synthetic_hands(2, 1).images)
    >>> palms.rois[palms.found].shape
    (4, 128, 128)
    """
    one_of("roi", roi, ("palm", "photo"))
    if roi == "photo" and landmarks is not None:
        raise InputError('landmarks= give the palm\'s ROI, and do not go with roi="photo"')
    if burst and roi != "photo":
        raise InputError('burst=True needs roi="photo"')
    chosen, frames = Roi(roi, size), as_frames(images)
    given = landmarks_by_frame(landmarks, len(frames))

    def find(index: int, picture: NDArray, before: Region | None) -> Region:
        region = chosen.palm(picture, given[index], before.points if before else None)
        if region.corners is None:
            return region._replace(image=region.image.astype(picture.dtype), corners=np.full((4, 2), np.nan))
        return region

    regions = _map_frames(find, frames, channels, burst)
    rois = np.stack([region.image for region in regions]) if regions else np.empty((0, size, size), np.uint8)
    corners = np.array([region.corners for region in regions]).reshape(-1, 4, 2)
    return PalmRois(rois, corners, ~np.isnan(corners[:, 0, 0]), [region.reason for region in regions])


def hand_landmarks(
    images: ArrayLike | Iterable[ArrayLike], channels: str | None = None, *, burst: bool = False
) -> NDArray[np.float64]:
    """Find the 21 points of the largest hand in each photograph, on all cores.

    This runs two networks of MediaPipe. They are downloaded on first use, or read from the folder that the environment
    variable FASTLBP_MODELS names. If that fails, an OSError says how to get them.

    Parameters
    ----------
    images, channels
        As in `palm_roi`.
    burst : bool
        Whether the images are one camera's frames, in order. A frame then starts from the points of the one before,
        which takes less than half the time. Otherwise each image is searched by itself.

    Returns
    -------
    ndarray
        Shaped (n, 21, 2): x and y in pixels, in MediaPipe's order. NaN where there is no hand. For one image, n is 1.

    Examples
    --------
    >>> fastlbp.hand_landmarks(fastlbp.synthetic_hands(2, 1).images).shape  # doctest: +SKIP
    (4, 21, 2)
    """
    frames = as_frames(images)
    points: list[NDArray] = _map_frames(lambda _, image, before: find_points(image, before), frames, channels, burst)
    return np.array(points, np.float64).reshape(-1, POINTS, 2)


def _map_frames(
    find: Callable[[int, NDArray, Result | None], Result], frames: Sequence[Any], channels: str | None, burst: bool
) -> list[Result]:
    """Call `find` with each frame's index and picture. In a burst, it also gets its result for the frame before."""
    checked_channels(channels)
    length = _BURST_RUN if burst else 1

    def run(start: int) -> list[Result]:
        results: list[Result] = []
        for index in range(start, min(start + length, len(frames))):
            try:
                results.append(find(index, as_picture(frames[index], channels), results[-1] if results else None))
            except InputError as error:
                raise InputError(f"image {index}: {error}" if len(frames) > 1 else str(error)) from None
        return results

    return [result for results in thread_map(run, range(0, len(frames), length)) for result in results]


def checked_channels(channels: str | None) -> str | None:
    if channels is not None and (not isinstance(channels, str) or channels.lower() not in _CHANNELS):
        raise InputError(f'channels must be "rgb" or "bgr", not {channels!r}')
    return channels


def as_picture(frame: ArrayLike, channels: str | None) -> NDArray:
    """Turn one image into a contiguous grey or RGB picture, with the levels of `as_grey`."""
    if frame is None or isinstance(frame, str | os.PathLike):
        raise InputError(f"expected an array of pixels, not {frame!r}")
    image = _array(frame)
    if image.ndim == 2 or (image.ndim == 3 and image.shape[2] == 1):
        return picture_levels(image)
    if image.ndim != 3 or image.shape[2] not in (3, 4) or not image.size:
        raise InputError(f"expected a grey image (h, w) or a colour image (h, w, 3 or 4), not shape {image.shape}")
    if _is_pillow_rgb(frame):
        channels = "rgb"
    if channels is None:
        raise InputError(
            f'shape {image.shape} is a colour image: state its order, channels="bgr" (OpenCV) or channels="rgb"'
        )
    picture = picture_levels(image)
    is_bgr = channels.lower().startswith("bgr")
    return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) if is_bgr else np.ascontiguousarray(picture)


def _is_pillow_rgb(image: Any) -> bool:
    return getattr(image, "mode", None) in ("RGB", "RGBA")


def _array(values: Any) -> NDArray:
    if getattr(values, "mode", None) in _OTHER_PILLOW_MODES:
        raise InputError(f'a Pillow image of mode {values.mode} holds no grey or RGB levels: use its convert("RGB")')
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError("an image's rows must all have the same length") from None
    except OSError as error:  # Pillow decodes a file only when its pixels are asked for
        raise InputError(f"the image cannot be read: {error}") from None


def as_frames(images: Any) -> Sequence[Any]:
    """Turn one image, a stack of images or any other collection of them into a list of images."""
    if isinstance(images, str | bytes | os.PathLike | Mapping) or images is None:
        raise InputError(f"images must be arrays of pixels, not {type(images).__name__}")
    if _is_pillow_rgb(images):
        return [images]
    if isinstance(images, Iterator):  # a camera may fill the same buffer for each frame
        images = [frame.copy() if isinstance(frame, np.ndarray | bytearray) else frame for frame in images]
    if isinstance(images, Iterable) and not hasattr(images, "shape"):
        images = list(images)
        if not images or not isinstance(images[0], list | tuple):
            return images
    stack = _array(images)
    if stack.ndim == 1 and stack.dtype.kind in "OU":  # a column of paths, or of images of several sizes
        return list(stack)
    is_colour = stack.ndim == 3 and stack.shape[2] in (1, 3, 4)
    return [stack] if stack.ndim < 3 or is_colour else list(stack)


def landmarks_by_frame(landmarks: Any, count: int) -> list[Any]:
    """List the points of each of `count` images. They are NaN for no hand, or None if no landmarks were given."""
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
