"""Local binary patterns, over the 3×3 neighbourhood or on a circle, and the classes that they are sorted into."""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.kernels.copies import copy
from fastlbp.kernels.cpu import VECTOR_BYTES, look_up
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import (
    convert,
    count_ones,
    keep_rolled,
    load,
    maximum,
    minimum,
    peek,
    poke,
    splat,
    store,
    where,
    zeros_like,
)

LANES = VECTOR_BYTES


def padded_layout(height: int, width: int, margin: int) -> tuple[int, int]:
    """Give the row stride and the size of a padded map, with room for whole vectors past the last pixel."""
    stride = round_up(width + 2 * margin, 16)
    return stride, (height + 2 * margin) * stride + 2 * LANES


@inline
def replicate_edges(padded: Array, height: int, width: int, margin: int, stride: int) -> None:
    """Fill the margin around a map whose first pixel is at (margin, margin)."""
    for y in range(margin, margin + height):
        left, right = y * stride + margin, y * stride + margin + width - 1
        for x in range(1, margin + 1):
            poke(padded, left - x, peek(padded, left))
            poke(padded, right + x, peek(padded, right))
    top, bottom = margin * stride, (margin + height - 1) * stride
    for y in range(1, margin + 1):
        copy(padded, top, padded, top - y * stride, stride)
        copy(padded, bottom, padded, bottom + y * stride, stride)


@inline
def pad(images: Array, index: int, padded: Array, margin: int, stride: int) -> None:
    """Copy one image of a stack into `padded`, with its edges replicated."""
    _, height, width = images.shape
    for y in range(height):
        copy(images, (index * height + y) * width, padded, (y + margin) * stride + margin, width)
    replicate_edges(padded, height, width, margin, stride)


@inline
def neighbours(at: int, stride: int) -> tuple[int, ...]:
    """Give the offsets of the 8 pixels around `at`, clockwise from the top left, which gives the highest bit."""
    above, below = at - stride, at + stride
    return above - 1, above, above + 1, at + 1, below + 1, below, below - 1, at - 1


@inline
def pattern(padded: Array, at: int, stride: int, equal: bool) -> Any:
    """Give the codes of LANES pixels. A bit is set where the neighbour is greater or, with `equal`, equal."""
    centre = load(padded, at, LANES)
    code = splat(np.uint8(0), LANES)
    bit = 128
    for offset in neighbours(at, stride):
        neighbour = load(padded, offset, LANES)
        code = where(neighbour == centre if equal else neighbour > centre, code | bit, code)
        bit >>= 1
    return code


@inline
def encode(padded: Array, height: int, width: int, stride: int, equal: bool, codes: Array) -> None:
    """Store the codes of a map that has a margin of 1, in rows that are `stride` apart."""
    for y in range(height):
        for x in range(0, width, LANES):
            store(codes, y * stride + x, pattern(padded, (y + 1) * stride + x + 1, stride, equal))


@Kernel
def _code_maps(
    start: int, stop: int, worker: int, maps: Array, equal: bool, stride: int, padded: Array, codes: Array, out: Array
) -> None:
    """out = Σₚ 2⁷⁻ᵖ · [neighbourₚ > centre], over the 8 `neighbours`, with edges replicated. A task is a map.

    maps    (n, h, w) of any real type
    equal   test neighbourₚ = centre instead
    stride  the row stride of `padded` and `codes`
    padded  (workers, size of `padded_layout`) of the maps' type, scratch: one map
    codes   the same in uint8: its codes
    out     (n, h, w) uint8
    """
    _, height, width = maps.shape
    for index in range(start, stop):
        pad(maps, index, padded[worker], 1, stride)
        encode(padded[worker], height, width, stride, equal, codes[worker])
        for y in range(height):
            copy(codes[worker], y * stride, out, (index * height + y) * width, width)


def code_maps(maps: Array, equal: bool) -> Array:
    """Give the 3×3 pattern of every pixel of maps shaped (n, h, w), of any real type."""
    count, height, width = maps.shape
    stride, size = padded_layout(height, width, 1)
    out = np.empty(maps.shape, np.uint8)
    scratch = Scratch(size, maps.dtype), Scratch(size, np.uint8)
    _code_maps.run(count, 0.3 * size, maps, equal, stride, *scratch, out)
    return out


# Patterns on a circle. The arithmetic is float64 and follows scikit-image step by step, to give exactly its codes.

_DOUBLES = VECTOR_BYTES // 4  # the float64 lanes of two registers


class Circle(NamedTuple):
    """The points around a pixel, as places in a padded image."""

    corners: Array  # (points,) offset of the pixel above and left of each point
    between: Array  # (points,) whether it lies between pixels
    down: Array  # (points, h) how far below that pixel, for each row
    right: Array  # (points, whole vectors of w)
    margin: int  # around the padded image
    stride: int  # between its rows
    least_excess: float
    replicate: bool  # whether the margin repeats the edges, or is 0


@inline
def _encode_row(padded: Array, y: int, width: int, circle: Circle, codes: Array) -> None:
    """Store the codes of row `y` of a padded image, in whole vectors."""
    for x in range(0, width, _DOUBLES):
        at = (y + circle.margin) * circle.stride + circle.margin + x
        centre = load(padded, at, _DOUBLES)
        least = maximum(abs(centre) * (1 / 256), 1) * circle.least_excess  # rounding grows with the level
        code, bit = splat(0.0, _DOUBLES), 1.0
        for point in range(len(circle.corners)):
            keep_rolled()
            above = at + peek(circle.corners, point)
            value = load(padded, above, _DOUBLES)
            if peek(circle.between, point):
                below = above + circle.stride
                right = load(circle.right, point * circle.right.shape[1] + x, _DOUBLES)
                down = peek(circle.down, point * circle.down.shape[1] + y)
                top = (1 - right) * value + right * load(padded, above + 1, _DOUBLES)
                bottom = (1 - right) * load(padded, below, _DOUBLES) + right * load(padded, below + 1, _DOUBLES)
                value = (1 - down) * top + down * bottom
            code += where(value - centre > least, splat(bit, _DOUBLES), 0)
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
    rows, columns = np.arange(height), np.arange(round_up(width, _DOUBLES))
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


# The classes of patterns, which histograms count.

_CODE_LANES = 64
_TASK_CODES = 64 * _CODE_LANES


def _map_codes(kernel: Kernel, codes: Array, dtype: Any, *arguments: Any) -> Array:
    """Apply a kernel to codes of any shape. They are padded if they do not fill one vector."""
    flat = codes.reshape(-1)
    if flat.size < _CODE_LANES:
        flat = np.concatenate([flat, np.zeros(_CODE_LANES, flat.dtype)])
    out = np.empty(flat.size, dtype)
    kernel.run(-(-flat.size // _TASK_CODES), 0.4 * _TASK_CODES, flat, *arguments, out)
    return out[: codes.size].reshape(codes.shape)


@inline
def labels_of(codes: Any, table: Array) -> Any:
    """Give table[codes] for bytes, by 16 byte shuffles."""
    low, high, labels = codes & 15, codes >> 4, zeros_like(codes)
    for row in range(16):
        labels = where(high == row, look_up(table, (16 * row,), low), labels)
    return labels


@Kernel
def _relabel_bytes(start: int, stop: int, worker: int, codes: Array, table: Array, out: Array) -> None:
    """out = table[codes]. A task has _TASK_CODES codes.

    codes  (n ≥ _CODE_LANES,) uint8
    table  (256,) uint8
    out    (n,) uint8
    """
    for first in range(start * _TASK_CODES, min(stop * _TASK_CODES, len(codes)), _CODE_LANES):
        at = min(first, len(codes) - _CODE_LANES)
        store(out, at, labels_of(load(codes, at, _CODE_LANES), table))


@Kernel
def _relabel(start: int, stop: int, worker: int, codes: Array, table: Array, out: Array) -> None:
    """out = table[codes], one at a time. A task has _TASK_CODES codes.

    codes  (n,) unsigned integers, each under len(table), which is not checked
    table  (·,) integers
    out    (n,) of the table's type
    """
    for at in range(start * _TASK_CODES, min(stop * _TASK_CODES, len(codes))):
        poke(out, at, peek(table, peek(codes, at)))


def relabel(codes: Array, table: Array) -> Array:
    """Give `table[codes]`."""
    all_bytes = codes.dtype == table.dtype == np.uint8 and len(table) == 256
    return _map_codes(_relabel_bytes if all_bytes else _relabel, codes, table.dtype, table)


@inline
def _rotated(code: Any, points: int) -> Any:
    """Rotate a pattern of `points` bits to the right by one."""
    return (code >> 1) | ((code & 1) << (points - 1))


@Kernel
def _least_rotations(start: int, stop: int, worker: int, codes: Array, points: int, out: Array) -> None:
    """out = minₖ ROR(code, k), the rotation-invariant pattern. A task has _TASK_CODES codes.

    codes   (n ≥ 32,) uint32
    points  the bits of a pattern
    out     (n,) uint32
    """
    for first in range(start * _TASK_CODES, min(stop * _TASK_CODES, len(codes)), 32):
        at = min(first, len(codes) - 32)
        least = code = load(codes, at, 32)
        for _ in range(points - 1):
            code = _rotated(code, points)
            least = minimum(least, code)
        store(out, at, least)


def least_rotations(codes: Array, points: int) -> Array:
    """Give the smallest value among the rotations of each pattern."""
    return _map_codes(_least_rotations, codes.astype(np.uint32, copy=False), np.uint32, points)


@Kernel
def _runs(start: int, stop: int, worker: int, codes: Array, points: int, out: Array) -> None:
    """out = ones · points + top where a pattern has at most one circular run of ones, and else points² + 1.

    top is the highest bit of that run, or 0 where all bits are equal. A task has _TASK_CODES codes.

    codes   (n ≥ 16,) uint32
    points  the bits of a pattern
    out     (n,) uint32
    """
    for first in range(start * _TASK_CODES, min(stop * _TASK_CODES, len(codes)), 16):
        at = min(first, len(codes) - 16)
        code = load(codes, at, 16)
        tops = code & (code ^ _rotated(code, points))  # the highest bit of each run of ones
        key = count_ones(code) * points + where(tops == 0, 0, count_ones(tops - 1))
        store(out, at, where((tops & (tops - 1)) == 0, key, points * points + 1))


def run_keys(codes: Array, points: int) -> Array:
    """Give each uniform pattern a key of its own, and all other patterns the key points² + 1. See `_runs`."""
    return _map_codes(_runs, codes.astype(np.uint32, copy=False), np.uint32, points)
