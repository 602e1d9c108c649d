"""Rotates and magnifies images about their middle."""

from functools import lru_cache

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel
from fastlbp.kernels.vectors.simd import peek, peek_row, poke


@Kernel
def _sample(start: int, stop: int, worker: int, images: Array, corners: Array, shares: Array, out: Array) -> None:
    """Bilinear samples at the same places in every image I. A task is an image.

        out = (1 − dy) · ((1 − dx) · I[y, x] + dx · I[y, x + 1]) + dy · ((1 − dx) · I[y + 1, x] + dx · I[y + 1, x + 1])

    images   (n, h, w)
    corners  (rotations, h, w) int64: y · w + x, the pixel above and left of each sample
    shares   (rotations, h, w, 2) float32: dy and dx, from 0 to 1
    out      (n, rotations, h, w) float32
    """
    _, height, width = images.shape
    pixels, right, down = height * width, min(width - 1, 1), min(height - 1, 1) * width
    for index in range(start, stop):
        for k in range(corners.size):
            at = index * pixels + peek(corners, k)
            dy, dx = peek_row(shares, k, 2)
            top, bottom = np.float32(peek(images, at)), np.float32(peek(images, at + down))
            top += dx * (np.float32(peek(images, at + right)) - top)
            bottom += dx * (np.float32(peek(images, at + down + right)) - bottom)
            poke(out, index * corners.size + k, top + dy * (bottom - top))


@lru_cache(maxsize=4)
def _sources(
    height: int, width: int, degrees: tuple[float, ...], zooms: tuple[float, ...] | None
) -> tuple[Array, Array]:
    middle = complex(width - 1, height - 1) / 2
    pixels = np.arange(width) + 1j * np.arange(height)[:, np.newaxis] - middle
    sources = np.multiply.outer(np.exp(1j * np.radians(degrees)) / (zooms or 1), pixels) + middle
    places = np.stack([sources.imag, sources.real], axis=-1).clip(0, (height - 1, width - 1))
    corners = np.minimum(places.astype(np.int32), np.maximum((height - 2, width - 2), 0))
    return corners @ (width, 1), (places - corners).astype(np.float32)


def rotated(images: Array, degrees: tuple[float, ...], zooms: tuple[float, ...] | None = None) -> Array:
    """Float32 (n, rotations, h, w): each image rotated anticlockwise, bilinearly, with its edges replicated.

    `zooms` has a magnification for each rotation.
    """
    corners, shares = _sources(*images.shape[1:], degrees, zooms)
    out = np.empty((len(images), *corners.shape), np.float32)
    _sample.run(len(images), 2 * corners.size, images, corners, shares, out)
    return out
