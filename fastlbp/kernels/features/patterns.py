"""Binary patterns over the 3×3 neighbourhood. Bits run clockwise from the top left, the highest."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.compiling.target import VECTOR_BYTES
from fastlbp.kernels.vectors.copying import copy
from fastlbp.kernels.vectors.simd import load, peek, poke, splat, store, where

LANES = VECTOR_BYTES


def padded_layout(height: int, width: int, margin: int) -> tuple[int, int]:
    """The row stride and size of a padded map, with room for whole vectors past the last pixel."""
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
    """The offsets of the 8 pixels around `at`, clockwise from the top left."""
    above, below = at - stride, at + stride
    return above - 1, above, above + 1, at + 1, below + 1, below, below - 1, at - 1


@inline
def pattern(padded: Array, at: int, stride: int, equal: bool) -> Any:
    """The codes of LANES pixels, as bytes: a bit is set where the neighbour is equal, or else greater."""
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
    """The codes of a map padded by 1, in rows of `stride`."""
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
    stride  of the rows of `padded` and `codes`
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
    """The pattern of every pixel of maps shaped (n, h, w), of any real type."""
    count, height, width = maps.shape
    stride, size = padded_layout(height, width, 1)
    out = np.empty(maps.shape, np.uint8)
    scratch = Scratch(size, maps.dtype), Scratch(size, np.uint8)
    _code_maps.run(count, 0.3 * size, maps, equal, stride, *scratch, out)
    return out
