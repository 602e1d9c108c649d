"""Cuts the square region of interest (ROI) that the methods score out of a picture."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures import ROI_MODES
from fastlbp.captures.grey import as_grey, to_grey
from fastlbp.errors import InputError, one_of, whole_number
from fastlbp.keywords import advice

MAX_SIZE = 2048
CHOOSE_ROI = advice(
    'these methods need an ROI. Use roi="palm" for palms on a dark background, roi="photo" for any photograph, '
    'roi="centroid" for dorsal veins, or roi="none" to score the whole image, for which no usual threshold holds'
)

_LARGEST_OBLONG_ROI = 400
_SQUARE = 1.1  # the ratio of the sides; no camera has a frame that is so nearly square
_DARK_BACKGROUND = 0.4  # as a share of the median level; the lines of a palm are brighter than this
_SMALL_CAMERA_FRAMES = {(284, 384), (288, 352)}  # PolyU and PolyU multispectral


class Region(NamedTuple):
    """An ROI, and where it lies. It is black if there is a `reason` why none was found."""

    image: NDArray
    corners: NDArray | None = None  # (4, 2): x and y in the picture, clockwise from the ROI's top left
    doubt: float = 0.0  # see `Located`
    reason: str | None = None
    points: NDArray | None = None  # the landmarks that the networks found


@dataclass(frozen=True)
class Roi:
    """How a picture becomes a region of `size` × `size` pixels.

    The mode "none" takes the whole image, "palm" finds the palm by the hand's outline, "photo" finds it with two
    networks, and "centroid" takes the `window` around the intensity centroid. If no mode was chosen, the whole image is
    taken, but a camera's whole frame is refused.
    """

    mode: str | None = None
    size: int = 128
    window: int = 360

    def __post_init__(self) -> None:
        if self.mode is not None:
            one_of("roi", self.mode, ROI_MODES)
        object.__setattr__(self, "size", whole_number("size", self.size, 1, MAX_SIZE))
        object.__setattr__(self, "window", whole_number("window", self.window, 1))

    def cut(self, picture: NDArray, name: str, landmarks: NDArray | None = None) -> Region:
        """Cut the grey region out of a picture from `decode_colour`. Errors start with `name`."""
        height, width = picture.shape[:2]
        try:
            if self.mode in ("palm", "photo"):
                return self.palm(picture, landmarks)
            if self.mode == "centroid":
                return self._around_centroid(to_grey(picture))
            if self.mode is None and is_camera_frame(height, width):
                raise InputError(f"{width}×{height} is likely a whole hand, and {CHOOSE_ROI}")
            return Region(_resized(to_grey(picture), self.size))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    def palm(self, picture: NDArray, landmarks: NDArray | None = None, before: NDArray | None = None) -> Region:
        """Find and cut the palm. In a burst, the networks start from the landmarks of the frame `before`."""
        from fastlbp.captures.palm.location import locate, locate_in_photo
        from fastlbp.captures.palm.square import cut

        picture = np.ascontiguousarray(picture)
        if self.mode == "photo":
            (corners, reason, doubt), points = locate_in_photo(picture, before)
        else:
            (corners, reason, doubt), points = locate(picture, landmarks), None
        image = np.zeros((self.size, self.size), np.uint8) if corners is None else cut(picture, corners, self.size)
        return Region(image, corners, doubt, reason, points)

    def _around_centroid(self, image: NDArray) -> Region:
        window = self.window
        if min(image.shape) < window:
            raise InputError(
                f"{image.shape[1]}×{image.shape[0]} is smaller than the {window}×{window} window; "
                'give a smaller window=, or roi="none" if it is an ROI already'
            )
        weights = image - image.min() if image.dtype != np.uint8 and image.min() < 0 else image
        top, left = _window_start(weights, 1, window), _window_start(weights, 0, window)
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * window + (left - 0.5, top - 0.5)
        return Region(_resized(image[top : top + window, left : left + window], self.size), corners)


def is_camera_frame(height: int, width: int) -> bool:
    """Say whether the size alone shows that a picture is not an ROI."""
    oblong = max(height, width) > max(_LARGEST_OBLONG_ROI, _SQUARE * min(height, width))
    return oblong or (height, width) in _SMALL_CAMERA_FRAMES


def is_photograph(picture: NDArray) -> bool:
    """Say whether a picture shows a whole hand: it is large and has a dark background, or a palm is found in it."""
    darkest, usual = np.percentile(to_grey(picture), (5, 50))
    if max(picture.shape) > _LARGEST_OBLONG_ROI and darkest < _DARK_BACKGROUND * usual:
        return True
    return Roi("palm").palm(picture).reason is None


def centroid_roi(images: ArrayLike, window: int = 360, size: int = 128) -> NDArray:
    """Cut a square window around each image's intensity centroid, and reduce it by averaging.

    The window moves inwards where it would leave the frame. Only 8-bit images are rounded.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    window, size : int
        The sides of the window and of the result, in pixels.

    Returns
    -------
    ndarray
        Shaped (n, size, size) or (size, size).

    Examples
    --------
    >>> fastlbp.centroid_roi(fastlbp.synthetic_veins(1, 1).images).shape
    (2, 128, 128)
    """
    roi, grey = Roi("centroid", size, window), as_grey(images)
    # An 8-bit image is rounded even if it stands in a stack with deeper ones, so `as_grey` is applied to each again.
    regions = [roi.cut(as_grey(image), "the image").image for image in grey.reshape(-1, *grey.shape[-2:])]
    return np.array(regions, grey.dtype).reshape(*grey.shape[:-2], roi.size, roi.size)


def _window_start(weights: NDArray, summed_axis: int, window: int) -> int:
    # 32-bit sums are much quicker, and they are exact as long as a full row or column of 255 fits.
    depth = cv2.CV_32S if weights.dtype == np.uint8 and max(weights.shape) < 2**23 else cv2.CV_64F
    profile = cv2.reduce(weights, summed_axis, cv2.REDUCE_SUM, dtype=depth).ravel()
    length, total = len(profile), profile.sum().item()
    moment = (profile * np.arange(length)).sum().item()
    centre = int((2 * moment + total) // (2 * total)) if total else length // 2  # rounded half up
    return min(max(centre - window // 2, 0), length - window)


def _resized(image: NDArray, size: int) -> NDArray:
    height, width = image.shape
    if height == width == size:
        return np.ascontiguousarray(image)
    if min(height, width) >= size:
        return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    # INTER_AREA repeats pixels when it enlarges, and the flat steps would give false codes.
    reduced = cv2.resize(image, (min(width, size), min(height, size)), interpolation=cv2.INTER_AREA)
    return cv2.resize(reduced, (size, size), interpolation=cv2.INTER_LINEAR)
