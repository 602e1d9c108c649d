"""Makes a covered part of an ROI say nothing of who it is."""

import cv2
import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array

_SHADING = 10 / 128  # σ as a share of the side: slower changes are shading, and quicker ones texture
_COARSE = 32  # shading is worked out on a grid of this side
_MOST_POSES = 12


def _shading(image: Array, skin: Array, scales: tuple[float, ...] = (1, 2, 4)) -> Array:
    """The skin's local mean, carried smoothly over the cover by normalised convolution at ever larger scales."""
    both = cv2.resize(np.dstack([image * skin, skin]), (_COARSE, _COARSE), interpolation=cv2.INTER_AREA)
    sums = 1e-6 * both.mean(axis=(0, 1)) + sum(
        cv2.GaussianBlur(both, (0, 0), _SHADING * _COARSE * scale, borderType=cv2.BORDER_REFLECT) / scale**6
        for scale in scales
    )
    return cv2.resize(sums[..., 0] / sums[..., 1], image.shape[::-1], interpolation=cv2.INTER_CUBIC)


def _in_pixels(spoiled: Array, shape: tuple[int, ...]) -> Array:
    """Half a cell wider, as lenses and compression spread even a sharp edge."""
    cover = cv2.resize(spoiled.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.dilate(cover, np.ones([2 * round(side / len(spoiled) / 2) + 1 for side in shape], np.uint8))


def _like(image: Array, values: Array) -> Array:
    return np.rint(values).clip(0, 255).astype(np.uint8) if image.dtype == np.uint8 else values


def smoothed(image: Array, spoiled: Array) -> Array:
    """One image with the `spoiled` cells replaced by shading, which least disturbs the skin around them.

    It is for a method that masks those cells.
    """
    cover, pixels = _in_pixels(spoiled, image.shape), image.astype(np.float32)
    return _like(image, np.where(cover, _shading(pixels, (1 - cover).astype(np.float32), (0.4, 1, 2, 4)), pixels))


def filled(image: Array, spoiled: Array) -> Array:
    """One image with the `spoiled` cells of a square grid replaced by its own skin from elsewhere.

    A smooth fill would agree with any other smooth fill. This one has the texture of the hand, but at a pose drawn
    from the image's digest, so two images agree there by chance alone, and the same image always gives the same.
    """
    height, width = image.shape
    cover = _in_pixels(spoiled, image.shape)
    pixels, skin = image.astype(np.float32), (1 - cover).astype(np.float32)
    shading = _shading(pixels, skin)
    source = np.dstack([(pixels - shading) * skin, skin])
    random = np.random.default_rng(xxh3_64_intdigest(image.tobytes()))
    texture, lacking = np.zeros_like(pixels), cover.astype(np.float32)
    for _ in range(_MOST_POSES):
        moved = np.roll(source, random.integers((height, width)), (0, 1))
        moved = moved[:: random.choice((1, -1)), :: random.choice((1, -1))]
        if height == width and random.random() < 0.5:
            moved = moved.swapaxes(0, 1)
        texture += lacking * moved[..., 0]
        lacking *= 1 - moved[..., 1]
        if not lacking.any():
            break
    return _like(image, np.where(cover, shading + texture, pixels))
