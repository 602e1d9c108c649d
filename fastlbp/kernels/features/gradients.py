"""The gradient's angle and magnitude. Angles are binned by comparison, never computed."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.compiling.target import VECTOR_BYTES
from fastlbp.kernels.features.patterns import pad, padded_layout
from fastlbp.kernels.vectors.copying import copy
from fastlbp.kernels.vectors.simd import keep_rolled, load, peek, poke, splat, sqrt, store, where

LANES = VECTOR_BYTES


def boundaries_at(angles: Array) -> Array:
    """−cot of angles between 0 and π, which rises with them. It is rounded so that 45° and 90° give exact ties."""
    return (-1 / np.tan(angles)).round(12).astype(np.float32)


@inline
def reached(values: Any, edges: Array) -> Any:
    """How many of the `edges` each value is at or past."""
    count = splat(np.int32(0), LANES)
    for k in range(len(edges)):
        keep_rolled()
        count = where(values >= peek(edges, k), count + 1, count)
    return count


@inline
def half_turn_bin(dy: Any, dx: Any, boundaries: Array) -> tuple[Any, Any]:
    """How many boundaries the gradient's angle modulo π has reached, and whether π was taken off."""
    level = dy == 0
    return reached(where(level, -np.inf, -dx / dy), boundaries), where(level, dx, dy) < 0


@Kernel
def _gradient_maps(
    start: int,
    stop: int,
    worker: int,
    images: Array,
    boundaries: Array,
    stride: int,
    buffers: Array,
    bin_rows: Array,
    magnitude_rows: Array,
    bins: Array,
    magnitudes: Array,
) -> None:
    """The gradient dy = below − above, dx = right − left, each 0 across the image's edge. A task is an image.

    images          (n, h, w)
    boundaries      (orientations − 1,) float32: −cot(kπ / orientations), from k = 1
    stride          of the rows of `buffers`
    buffers         (workers, size of `padded_layout`) float32, scratch: the padded image
    bin_rows        (workers, stride + LANES) int32, scratch: one row of bins
    magnitude_rows  the same in float32: one row of magnitudes
    bins            (n, h, w) uint8: ⌊(atan2(dy, dx) mod π) · orientations / π⌋
    magnitudes      (n, h, w) float32: √(dy² + dx²)
    """
    _, height, width = images.shape
    padded, bin_row, magnitude_row = buffers[worker], bin_rows[worker], magnitude_rows[worker]
    for index in range(start, stop):
        pad(images, index, padded, 1, stride)
        for y in range(height):
            # Mirrored neighbours make the difference across each edge 0.
            row = (y + 1) * stride + 1
            poke(padded, row - 1, peek(padded, row + 1))
            poke(padded, row + width, peek(padded, row + width - 2))
            reach = stride if 0 < y < height - 1 else 0
            for x in range(0, width, LANES):
                dy = load(padded, row + x + reach, LANES) - load(padded, row + x - reach, LANES)
                dx = load(padded, row + x + 1, LANES) - load(padded, row + x - 1, LANES)
                store(bin_row, x, half_turn_bin(dy, dx, boundaries)[0])
                store(magnitude_row, x, sqrt(dy * dy + dx * dx))
            copy(bin_row, 0, bins, (index * height + y) * width, width)
            copy(magnitude_row, 0, magnitudes, (index * height + y) * width, width)


def gradient_maps(images: Array, orientations: int) -> tuple[Array, Array]:
    """The bin of the gradient's angle among equal parts of 0 to π, and its magnitude."""
    count, height, width = images.shape
    stride, size = padded_layout(height, width, 1)
    boundaries = boundaries_at(np.arange(1, orientations) * np.pi / orientations)
    scratch = (Scratch(size, np.float32), Scratch(stride + LANES, np.int32), Scratch(stride + LANES, np.float32))
    maps = np.empty(images.shape, np.uint8), np.empty(images.shape, np.float32)
    _gradient_maps.run(count, size, images, boundaries, stride, *scratch, *maps)
    return maps
