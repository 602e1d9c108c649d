"""Local binary patterns on a circle, with bilinear interpolation.

The arithmetic is float64 and follows scikit-image step by step, so that its codes can be matched exactly.
"""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.compiling.target import VECTOR_BYTES
from fastlbp.kernels.features.patterns import padded_layout, replicate_edges
from fastlbp.kernels.vectors.copying import copy
from fastlbp.kernels.vectors.simd import convert, keep_rolled, load, maximum, peek, splat, store, where

LANES = VECTOR_BYTES // 4


class Circle(NamedTuple):
    corners: Array  # (points,) offset of the pixel above and left of each point
    between: Array  # (points,) whether it lies between pixels
    down: Array  # (points, h) how far below that pixel, for each row
    right: Array  # (points, whole vectors of w)
    margin: int  # around the padded image
    stride: int  # of its rows
    least_excess: float
    replicate: bool  # whether the margin repeats the edges, or is 0


@inline
def _encode_row(padded: Array, y: int, width: int, circle: Circle, codes: Array) -> None:
    """The codes of row `y` of a padded image, in whole vectors."""
    for x in range(0, width, LANES):
        at = (y + circle.margin) * circle.stride + circle.margin + x
        centre = load(padded, at, LANES)
        least = maximum(abs(centre) * (1 / 256), 1) * circle.least_excess  # rounding grows with the level
        code, bit = splat(0.0, LANES), 1.0
        for point in range(len(circle.corners)):
            keep_rolled()
            above = at + peek(circle.corners, point)
            value = load(padded, above, LANES)
            if peek(circle.between, point):
                below = above + circle.stride
                right = load(circle.right, point * circle.right.shape[1] + x, LANES)
                down = peek(circle.down, point * circle.down.shape[1] + y)
                top = (1 - right) * value + right * load(padded, above + 1, LANES)
                bottom = (1 - right) * load(padded, below, LANES) + right * load(padded, below + 1, LANES)
                value = (1 - down) * top + down * bottom
            code += where(value - centre > least, splat(bit, LANES), 0)
            bit *= 2
        store(codes, x, convert(code, np.uint32))


@Kernel
def _circular_codes(
    start: int, stop: int, worker: int, images: Array, circle: Circle, buffers: Array, rows: Array, out: Array
) -> None:
    """out = Σₚ 2ᵖ · [gₚ − c > least_excess · max(|c| / 256, 1)], for a pixel c and its bilinear samples gₚ.

    A task is an image.

    images   (n, h, w)
    circle   where the samples lie: see `Circle`
    buffers  (workers, size of `padded_layout`) float64, scratch: the padded image
    rows     (workers, w in whole vectors) uint32, scratch: one row of codes
    out      (n, h, w) unsigned integers
    """
    _, height, width = images.shape
    padded, codes, margin = buffers[worker], rows[worker], circle.margin
    for at in range(0, len(padded), 8):
        store(padded, at, splat(0.0, 8))
    for index in range(start, stop):
        for y in range(height):
            copy(images, (index * height + y) * width, padded, (y + margin) * circle.stride + margin, width)
        if circle.replicate:
            replicate_edges(padded, height, width, margin, circle.stride)
        for y in range(height):
            _encode_row(padded, y, width, circle, codes)
            copy(codes, 0, out, (index * height + y) * width, width)


def circular_codes(images: Array, dy: Array, dx: Array, least_excess: float, replicate: bool) -> Array:
    """Bit p is set where the image at (dy[p], dx[p]) from a pixel exceeds it by more than `least_excess`.

    That bound grows in step with levels past 256. Edges are replicated, or else zero. There are at most 32 points.
    """
    count, height, width = images.shape
    margin = int(max(abs(dy).max(), abs(dx).max())) + 1
    stride, size = padded_layout(height, width, margin)
    rows, columns = np.arange(height), np.arange(round_up(width, LANES))
    top, left = np.floor(dy), np.floor(dx)
    circle = Circle(
        (top * stride + left).astype(np.int64),
        ((dy != top) | (dx != left)).view(np.uint8),
        np.add.outer(dy, rows) - np.add.outer(top, rows),
        np.add.outer(dx, columns) - np.add.outer(left, columns),
        margin,
        stride,
        least_excess,
        replicate,
    )
    out = np.empty(images.shape, np.min_scalar_type(2 ** len(dy) - 1))
    scratch = Scratch(size, np.float64), Scratch(len(columns), np.uint32)
    _circular_codes.run(count, 0.3 * size * len(dy), images, circle, *scratch, out)
    return out
