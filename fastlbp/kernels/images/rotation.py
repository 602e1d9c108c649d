"""Rotates and magnifies images about their middle."""

from functools import lru_cache
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.jit import Kernel, inline
from fastlbp.kernels.simd import convert, deinterleave, gather_pairs, load, store

_LANES = 8


@inline
def _between(images: Array, at: int, corners: Array, first: int, shares: Any) -> Any:
    left, right = deinterleave(convert(gather_pairs(images, at, corners, first, _LANES), shares))
    return left + shares * (right - left)


@Kernel
def _sample(start: int, stop: int, worker: int, images: Array, corners: Array, shares: Array, out: Array) -> None:
    """Bilinear samples at the same places in every image I. A task is an image.

        out = (1 − dy) · ((1 − dx) · I[y, x] + dx · I[y, x + 1]) + dy · ((1 − dx) · I[y + 1, x] + dx · I[y + 1, x + 1])

    images   (n, h ≥ 2, w ≥ 2)
    corners  (samples,) int32, in whole groups of _LANES: y · w + x, the pixel above and left of each sample
    shares   (2, samples) float32: dy and dx, from 0 to 1
    out      (n, samples) float32
    """
    (_, height, width), samples = images.shape, len(corners)
    for index in range(start, stop):
        for k in range(0, samples, _LANES):
            dy, dx = load(shares, k, _LANES), load(shares, samples + k, _LANES)
            top = _between(images, index * height * width, corners, k, dx)
            bottom = _between(images, (index * height + 1) * width, corners, k, dx)
            store(out, index * samples + k, top + dy * (bottom - top))


@lru_cache(maxsize=4)
def _sources(
    height: int, width: int, degrees: tuple[float, ...], zooms: tuple[float, ...] | None
) -> tuple[Array, Array]:
    """Give the `corners` and `shares` for `_sample`: the places from which the rotated pixels come."""
    middle = complex(width - 1, height - 1) / 2
    pixels = np.arange(width) + 1j * np.arange(height)[:, np.newaxis] - middle
    sources = np.multiply.outer(np.exp(1j * np.radians(degrees)) / (zooms or 1), pixels) + middle
    places = np.stack([sources.imag, sources.real], axis=-1).clip(0, (height - 1, width - 1))
    places = np.pad(places.reshape(-1, 2), ((0, -sources.size % _LANES), (0, 0)))
    corners = np.minimum(places.astype(np.int32), np.maximum((height - 2, width - 2), 0))
    return (corners @ (max(width, 2), 1)).astype(np.int32), np.ascontiguousarray((places - corners).T, np.float32)


def rotated(images: Array, degrees: tuple[float, ...], zooms: tuple[float, ...] | None = None) -> Array:
    """Rotate each image anticlockwise by each angle, and give float32 shaped (n, rotations, h, w).

    The interpolation is bilinear, and the edges are replicated. `zooms` has a magnification for each rotation.
    """
    count, height, width = images.shape
    corners, shares = _sources(height, width, degrees, zooms)
    if min(height, width) == 1:
        images = np.pad(images, ((0, 0), (0, int(height == 1)), (0, int(width == 1))), "edge")
    out = np.empty((count, len(corners)), np.float32)
    _sample.run(count, len(corners), images, corners, shares, out)
    return np.ascontiguousarray(out[:, : len(degrees) * height * width]).reshape(count, len(degrees), height, width)
