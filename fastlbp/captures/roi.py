"""From a decoded image to the square region of interest that the methods score."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures.grey import as_grey
from fastlbp.errors import InputError, whole_number

MODES = ("none", "centroid")
MAX_SIZE = 2048
LARGEST_LIKELY_ROI = 400

_SMALL_WHOLE_HAND_FRAMES = {(284, 384), (288, 352)}  # the PolyU and PolyU multispectral cameras


@dataclass(frozen=True)
class Roi:
    """How an image becomes a `size` × `size` region.

    `mode` "none" takes the whole image, and "centroid" the `window` around its intensity centroid.
    None means not chosen: as "none", but an image that is likely a whole hand is refused.
    """

    mode: str | None = None
    size: int = 128
    window: int = 360

    def __post_init__(self) -> None:
        if self.mode is not None and self.mode not in MODES:
            raise InputError(f"roi must be {' or '.join(MODES)}, not {self.mode!r}")
        object.__setattr__(self, "size", whole_number("size", self.size, 1, MAX_SIZE))
        object.__setattr__(self, "window", whole_number("window", self.window, 1))

    def apply(self, image: NDArray, name: str) -> NDArray:
        """The region of one image from `decode` or `as_grey`, in the same type. Errors start with `name`."""
        height, width = image.shape
        if self.mode == "centroid":
            if min(height, width) < self.window:
                raise InputError(
                    f"{name}: {width}×{height} is smaller than the {self.window}×{self.window} window; "
                    "give a smaller --window, or --roi none if it is an ROI already"
                )
            image = _centroid_window(image, self.window)
        elif self.mode is None and (max(height, width) > LARGEST_LIKELY_ROI or image.shape in _SMALL_WHOLE_HAND_FRAMES):
            raise InputError(
                f"{name}: {width}×{height} is likely a whole hand, and these methods need an ROI. Use the "
                "database's ROI images, --roi centroid for dorsal veins, or --roi none to score it as it is, "
                "where no threshold for ROIs holds"
            )
        return _resized(image, self.size)


def centroid_roi(images: ArrayLike, window: int = 360, size: int = 128) -> NDArray:
    """The `window` around each image's intensity centroid, area-averaged to `size` × `size`.

    Takes (h, w) or (n, h, w). The window moves inwards where it would leave the frame, and a black
    image gives the middle of the frame. Only 8-bit images are rounded.
    """
    roi = Roi("centroid", size, window)
    grey = as_grey(images)
    if grey.ndim == 2:
        return roi.apply(grey, "image")
    regions = np.empty((len(grey), roi.size, roi.size), grey.dtype)
    for index, image in enumerate(grey):
        regions[index] = roi.apply(as_grey(image), f"image {index}")  # 8-bit again, if its batch is deeper
    return regions


def _centroid_window(image: NDArray, window: int) -> NDArray:
    weights = image - image.min() if image.dtype != np.uint8 and image.min() < 0 else image
    # 32-bit sums are much quicker, and exact while a full row or column of 255 fits.
    depth = cv2.CV_32S if image.dtype == np.uint8 and max(image.shape) < 2**23 else cv2.CV_64F
    top, left = (
        _window_start(cv2.reduce(weights, axis, cv2.REDUCE_SUM, dtype=depth).ravel(), window) for axis in (1, 0)
    )
    return image[top : top + window, left : left + window]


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
