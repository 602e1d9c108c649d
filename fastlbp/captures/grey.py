"""Turns pixels of any type into levels from 0 to 255, and colour pictures into grey images."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.errors import InputError

_LARGEST_LEVEL = 1e12  # keeps sums of squared levels finite in float32
_FLOAT32_ROUNDING = 4 * float(np.finfo(np.float32).eps)


def as_grey(images: ArrayLike) -> NDArray:
    """Turn one image (h, w) or a stack (n, h, w) into C-contiguous grey levels on the 0–255 scale.

    Each image is scaled by itself, so the other images of a stack never change its levels. The result is uint8 if
    every image has 8-bit levels, and float32 otherwise. Applying this function twice changes nothing more.
    """
    try:
        array = np.asarray(images)
    except ValueError:
        raise InputError("images must all have the same shape, with rows of equal length") from None
    if array.dtype.kind not in "iuf":
        raise InputError(f"images must hold integers or floats, not {array.dtype}")
    if array.ndim not in (2, 3):
        raise InputError(f"expected one grey image (h, w) or a stack (n, h, w), not shape {array.shape}")
    if 0 in array.shape[-2:]:
        raise InputError(f"images of shape {array.shape} are empty: a side has no pixels")
    if array.ndim == 3 and array.shape[2] in (1, 3, 4) and min(array.shape[:2]) >= 8:
        raise InputError(
            f"shape {array.shape} looks like one image with colour channels: "
            "convert it to grey (h, w), or pass a stack (n, h, w)"
        )
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    convert = _from_floats if array.dtype.kind == "f" else _from_integers
    stack = array[None] if array.ndim == 2 else array
    result = np.empty(stack.shape, np.uint8)
    for index, image in enumerate(stack):
        levels = convert(image)
        if levels.dtype.itemsize > result.dtype.itemsize:
            result = result.astype(levels.dtype)
        result[index] = levels
    return result.reshape(array.shape)


def _from_integers(image: NDArray) -> NDArray:
    """Keep 8-bit levels, and divide 16-bit levels by 257 without rounding."""
    low, high = int(image.min()), int(image.max())
    if low < 0:
        raise InputError(f"integer images cannot hold negative values, found {low}")
    if high > 65535:
        raise InputError(f"integer images hold at most 16 bits (65,535), found {high}; pass floats instead")
    if high <= 255:
        return image.astype(np.uint8)
    for scale in (257, 256):  # an 8-bit picture that was scaled to 16 bits gets its exact levels back
        if high % scale == 0 and not (image % scale).any():
            return (image // scale).astype(np.uint8)
    levels = image.astype(np.float32) / np.float32(257)
    return levels if high > 257 else _from_floats(levels)


def _from_floats(image: NDArray) -> NDArray:
    """Multiply by 255 as long as all levels lie within 0–1. This is only a gain, which the methods ignore."""
    low, high = float(image.min()), float(image.max())
    if not (np.isfinite(low) and np.isfinite(high)):
        raise InputError("images hold NaN or infinite values")
    if max(-low, high) > _LARGEST_LEVEL:
        raise InputError(f"grey levels must lie within ±{_LARGEST_LEVEL:g}, found {max(low, high, key=abs):g}")
    levels = image.astype(np.float32)
    if np.float32(low) < 0:  # a negative value that float32 rounds to zero counts as zero
        return levels
    while 0 < levels.max() <= 1 + _FLOAT32_ROUNDING:
        levels *= np.float32(255)
        if _is_8_bit(levels):
            break
    return np.rint(levels).astype(np.uint8) if _is_8_bit(levels) else levels


def _is_8_bit(levels: NDArray) -> bool:
    whole = np.rint(levels)
    return bool(whole.max() <= 255 and (np.abs(levels - whole) <= _FLOAT32_ROUNDING * whole).all())


def picture_levels(samples: NDArray) -> NDArray:
    """Scale a picture (h, w) or (h, w, channels) as `as_grey` does, and drop its alpha channel.

    The three colours are scaled together before they are mixed, so that a 16-bit copy rounds as the 8-bit picture does.
    """
    if samples.ndim == 2 or samples.shape[2] < 3:
        return as_grey(samples if samples.ndim == 2 else samples[..., 0])
    if samples.dtype == np.uint8 and samples.shape[2] <= 4:
        return samples if samples.shape[2] == 3 else cv2.cvtColor(samples, cv2.COLOR_RGBA2RGB)
    return as_grey(samples[..., :3].reshape(len(samples), -1)).reshape(*samples.shape[:2], 3)


def to_grey(picture: NDArray) -> NDArray:
    """Turn a grey or RGB picture into a grey image (h, w), as 0.299 R + 0.587 G + 0.114 B."""
    if picture.ndim == 2:
        return np.ascontiguousarray(picture)
    if picture.dtype != np.uint8 and (picture == picture[..., :1]).all():  # mixing would change the last digit
        return np.ascontiguousarray(picture[..., 0])
    if picture.strides[2] < 0:  # it lies in memory as BGR, as OpenCV has read it
        return cv2.cvtColor(picture[..., ::-1], cv2.COLOR_BGR2GRAY)
    if picture.dtype == np.uint8:
        return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    # Floats are always summed in the order of BGR, so that a picture has the same levels in every format.
    return cv2.cvtColor(cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), cv2.COLOR_BGR2GRAY)
