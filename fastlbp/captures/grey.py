"""The one rule that turns pixels of any type into grey levels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.errors import InputError

_LARGEST_LEVEL = 1e12  # keeps sums of squared levels finite in float32
_FLOAT32_ROUNDING = 4 * float(np.finfo(np.float32).eps)


def as_grey(images: ArrayLike) -> NDArray:
    """Turn one image (h, w) or a stack (n, h, w) into C-contiguous grey levels on the 0-255 scale.

    Each image is judged on its own, so its batch never changes its levels:

    - Integers up to 255 are 8-bit levels. Integers up to 65,535 are divided by 257 with no
      rounding, but an 8-bit picture scaled by 257 or 256 gives its 8-bit levels back.
    - Floats are levels as they are. Whole 8-bit levels up to float32 rounding become exact.
    - Levels that all lie within 0-1 are multiplied by 255 until they no longer do. That is only
      a gain, which the methods ignore, and it makes the rule safe to apply twice.

    The result is uint8 when every image is 8-bit, and float32 otherwise.
    """
    array = _checked(images)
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


def _checked(images: ArrayLike) -> NDArray:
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
    return array


def _from_integers(image: NDArray) -> NDArray:
    low, high = int(image.min()), int(image.max())
    if low < 0:
        raise InputError(f"integer images cannot hold negative values, found {low}")
    if high > 65535:
        raise InputError(f"integer images hold at most 16 bits (65,535), found {high}; pass floats instead")
    if high <= 255:
        return image.astype(np.uint8)
    for scale in (257, 256):
        if high % scale == 0 and not (image % scale).any():
            return (image // scale).astype(np.uint8)
    levels = image.astype(np.float32) / np.float32(257)
    return levels if high > 257 else _from_floats(levels)


def _from_floats(image: NDArray) -> NDArray:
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
