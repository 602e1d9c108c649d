"""From a decoded picture to the square region of interest that the methods score."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures import ROI_MODES
from fastlbp.captures.decoding import to_grey
from fastlbp.captures.grey import as_grey
from fastlbp.errors import InputError, whole_number
from fastlbp.keywords import advice

MAX_SIZE = 2048
CHOOSE_ROI = advice(
    'these methods need an ROI. Use roi="palm" for palms on a dark ground, roi="photo" for palms in any photograph, '
    'roi="centroid" for dorsal veins, or roi="none" to score the image as it is, where no threshold for ROIs holds'
)

_LARGEST_OBLONG_ROI = 400
_SQUARE = 1.1  # the ratio of the sides; no camera has so square a frame
_DARK_GROUND = 0.4  # of the median level; the lines of a palm are brighter
_SMALL_CAMERA_FRAMES = {(284, 384), (288, 352)}  # PolyU and PolyU multispectral


class Region(NamedTuple):
    """An ROI, and where it lies. It is black if there is a `reason` why none was found."""

    image: NDArray
    corners: NDArray | None = None  # (4, 2): x and y in the picture, clockwise from the ROI's top left
    doubt: float = 0.0
    reason: str | None = None


@dataclass(frozen=True)
class Roi:
    """How a picture becomes a `size` × `size` region.

    `mode` "none" takes the whole image, "palm" finds the palm by the hand's outline, "photo" finds it with two
    networks, and "centroid" takes the `window` around the intensity centroid. None means not chosen: as "none", but a
    camera's whole frame is refused.
    """

    mode: str | None = None
    size: int = 128
    window: int = 360

    def __post_init__(self) -> None:
        if self.mode is not None and self.mode not in ROI_MODES:
            raise InputError(f"roi must be one of {', '.join(ROI_MODES)}, not {self.mode!r}")
        object.__setattr__(self, "size", whole_number("size", self.size, 1, MAX_SIZE))
        object.__setattr__(self, "window", whole_number("window", self.window, 1))

    def cut(self, picture: NDArray, name: str, landmarks: NDArray | None = None) -> Region:
        """The region of a picture from `decode_colour`, grey, in the same type. Errors start with `name`."""
        try:
            if self.mode in ("palm", "photo"):
                return _palm(self, picture, landmarks)
            return _around_centroid(self, picture) if self.mode == "centroid" else _as_it_is(self, picture)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None


def is_camera_frame(height: int, width: int) -> bool:
    """Whether the size alone shows that a picture is no ROI."""
    oblong = max(height, width) > max(_LARGEST_OBLONG_ROI, _SQUARE * min(height, width))
    return oblong or (height, width) in _SMALL_CAMERA_FRAMES


def is_photograph(picture: NDArray) -> bool:
    """Say whether a picture shows a whole hand: a palm is found in it, or it is large and has a dark ground."""
    darkest, usual = np.percentile(to_grey(picture), (5, 50))
    if max(picture.shape) > _LARGEST_OBLONG_ROI and darkest < _DARK_GROUND * usual:
        return True
    return _palm(Roi("palm"), picture, None).reason is None


def _as_it_is(roi: Roi, picture: NDArray) -> Region:
    height, width = picture.shape[:2]
    if roi.mode is None and is_camera_frame(height, width):
        raise InputError(f"{width}×{height} is likely a whole hand, and {CHOOSE_ROI}")
    return Region(_resized(to_grey(picture), roi.size))


def _around_centroid(roi: Roi, picture: NDArray) -> Region:
    image, window = to_grey(picture), roi.window
    if min(image.shape) < window:
        raise InputError(
            f"{image.shape[1]}×{image.shape[0]} is smaller than the {window}×{window} window; "
            'give a smaller window=, or roi="none" if it is an ROI already'
        )
    top, left = _centroid_corner(image, window)
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * window + (left - 0.5, top - 0.5)
    return Region(_resized(image[top : top + window, left : left + window], roi.size), corners)


def _palm(roi: Roi, picture: NDArray, landmarks: NDArray | None) -> Region:
    from fastlbp.captures.palm.locating import locate, locate_in_photo
    from fastlbp.captures.palm.square import cut

    picture = np.ascontiguousarray(picture)
    corners, reason, doubt = locate_in_photo(picture)[0] if roi.mode == "photo" else locate(picture, landmarks)
    image = np.zeros((roi.size, roi.size), np.uint8) if corners is None else cut(picture, corners, roi.size)
    return Region(image, corners, doubt, reason)


def centroid_roi(images: ArrayLike, window: int = 360, size: int = 128) -> NDArray:
    """The `window` around each image's intensity centroid, area-averaged to `size` × `size`.

    Takes (h, w) or (n, h, w). The window moves inwards where it would leave the frame, and a black
    image gives the middle of the frame. Only 8-bit images are rounded.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).
    window, size : int
        In pixels.

    Returns
    -------
    ndarray
        Shaped (n, size, size) or (size, size).

    Examples
    --------
    >>> fastlbp.centroid_roi(fastlbp.synthetic_veins(1, 1).images).shape
    (2, 128, 128)
    """
    roi = Roi("centroid", size, window)
    grey = as_grey(images)
    if grey.ndim == 2:
        return roi.cut(grey, "image").image
    regions = np.empty((len(grey), roi.size, roi.size), grey.dtype)
    for index, image in enumerate(grey):
        regions[index] = roi.cut(as_grey(image), f"image {index}").image  # 8-bit again, if its batch is deeper
    return regions


def _centroid_corner(image: NDArray, window: int) -> tuple[int, int]:
    weights = image - image.min() if image.dtype != np.uint8 and image.min() < 0 else image
    # 32-bit sums are much quicker, and exact while a full row or column of 255 fits.
    depth = cv2.CV_32S if image.dtype == np.uint8 and max(image.shape) < 2**23 else cv2.CV_64F
    top, left = (
        _window_start(cv2.reduce(weights, axis, cv2.REDUCE_SUM, dtype=depth).ravel(), window) for axis in (1, 0)
    )
    return top, left


def _window_start(profile: NDArray, window: int) -> int:
    length = len(profile)
    total = profile.sum().item()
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
