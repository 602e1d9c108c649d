"""Codes from the gradient and the Weber excitation. Angles are binned by comparison, never computed."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.compiling.target import VECTOR_BYTES
from fastlbp.kernels.features.patterns import neighbours, pad, padded_layout
from fastlbp.kernels.vectors.copying import copy
from fastlbp.kernels.vectors.simd import (
    convert,
    keep_rolled,
    load,
    peek,
    poke,
    reinterpret,
    splat,
    sqrt,
    store,
    where,
)

LANES = VECTOR_BYTES


def _boundaries(angles: Array) -> Array:
    """−cot of angles between 0 and π, which rises with them. It is rounded so that 45° and 90° give exact ties."""
    return (-1 / np.tan(angles)).round(12).astype(np.float32)


@inline
def _reached(values: Any, edges: Array) -> Any:
    """How many of the `edges` each value is at or past."""
    count = splat(np.int32(0), LANES)
    for k in range(len(edges)):
        keep_rolled()
        count = where(values >= peek(edges, k), count + 1, count)
    return count


@inline
def _half_turn_bin(dy: Any, dx: Any, boundaries: Array) -> Any:
    """How many boundaries the gradient's angle modulo π has reached, and whether π was taken off."""
    level = dy == 0
    return _reached(where(level, -np.inf, -dx / dy), boundaries), where(level, dx, dy) < 0


@inline
def _excitation_bin(padded: Array, at: int, stride: int, tangents: Array, bins: int) -> Any:
    """The bin of arctan(Σ(neighbour − centre) / centre), among equal parts of −π/2 to π/2.

    `tangents` are the edges above 0, which the edges below mirror.
    """
    centre, around = load(padded, at, LANES), neighbours(at, stride)
    # Summed in pairs, a flat patch gives exactly eight times its centre.
    first = (load(padded, around[0], LANES) + load(padded, around[1], LANES)) + (
        load(padded, around[2], LANES) + load(padded, around[3], LANES)
    )
    second = (load(padded, around[4], LANES) + load(padded, around[5], LANES)) + (
        load(padded, around[6], LANES) + load(padded, around[7], LANES)
    )
    excess = first + second - centre * 8
    size = where(excess == 0, 0, abs(excess / centre))  # infinite at a black centre: the outermost bin
    # An edge belongs to the bin above it, so below 0 a size must pass it. Floats compare as their bits do.
    passed = _reached(reinterpret(size, np.int32) - convert(excess < 0, np.int32), tangents)
    return where(excess < 0, (bins - 1) // 2 - passed, bins // 2 + passed)


@Kernel
def _weber_codes(
    start: int,
    stop: int,
    worker: int,
    images: Array,
    boundaries: Array,
    sector_step: int,
    tangents: Array,
    bins: int,
    segment_step: int,
    added: Array | None,
    stride: int,
    buffers: Array,
    rows: Array,
    out: Array,
) -> None:
    """out = sector · sector_step + e + ⌊e / sector_step⌋ · segment_step at every pixel. A task is an image.

    The sector is that of atan2(below − above, right − left), and e is from `_excitation_bin`. Edges are replicated.

    images        (n, h, w)
    boundaries    (sectors / 2,) float32: −cot of each boundary between sectors, from 0 to π
    sector_step   the excitation bins in a segment
    tangents      (⌊(bins − 1) / 2⌋,) int32: the float32 bits of the tangents of the bins' edges above 0
    bins          of the excitation; with 1, e is 0
    segment_step  (sectors − 1) · sector_step
    added         (n, h, w) uint8 that are added to the codes, or None
    stride        of the rows of `buffers`
    buffers       (workers, size of `padded_layout`) float32, scratch: the padded image
    rows          (workers, stride + LANES) uint16, scratch: one row of codes
    out           (n, h, w) uint16
    """
    _, height, width = images.shape
    padded, codes, half = buffers[worker], rows[worker], len(boundaries)
    for index in range(start, stop):
        pad(images, index, padded, 1, stride)
        for y in range(height):
            if added is not None:
                copy(added, (index * height + y) * width, codes, 0, width)
            for x in range(0, width, LANES):
                at = (y + 1) * stride + x + 1
                dy = load(padded, at + stride, LANES) - load(padded, at - stride, LANES)
                dx = load(padded, at + 1, LANES) - load(padded, at - 1, LANES)
                sector, flipped = _half_turn_bin(dy, dx, boundaries)
                sector = convert(where(flipped, sector + half, sector), codes)
                code = where(sector == 2 * half, 0, sector * sector_step)
                if bins > 1:
                    excitation = _excitation_bin(padded, at, stride, tangents, bins)
                    segment = convert((convert(excitation, np.float32) + 0.5) * (1 / sector_step), np.int32)
                    code += convert(excitation, code) + convert(segment, code) * segment_step
                store(codes, x, code if added is None else code + load(codes, x, LANES))
            copy(codes, 0, out, (index * height + y) * width, width)


def weber_codes(images: Array, sectors: int, sector_step: int, bins: int = 1, added: Array | None = None) -> Array:
    """The gradient's sector × `sector_step`, as uint16. Sectors, an even number, are centred on 2πk / sectors.

    With `bins` equal parts of arctan(Σ(neighbour − centre) / centre), which make segments of `sector_step`
    bins, it is (segment × sectors + sector) × sector_step + the bin within the segment. `added` are bytes to add.
    """
    count, height, width = images.shape
    stride, size = padded_layout(height, width, 1)
    boundaries = _boundaries((np.arange(sectors // 2) + 0.5) * 2 * np.pi / max(sectors, 1))
    tangents = np.tan(np.pi * (np.arange(bins // 2 + 1, bins) / bins - 0.5)).round(12).astype(np.float32)
    excitation = tangents.view(np.int32), bins, max(sectors - 1, 0) * sector_step
    scratch = Scratch(size, np.float32), Scratch(stride + LANES, np.uint16)
    out = np.empty(images.shape, np.uint16)
    _weber_codes.run(count, size, images, boundaries, sector_step, *excitation, added, stride, *scratch, out)
    return out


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
                store(bin_row, x, _half_turn_bin(dy, dx, boundaries)[0])
                store(magnitude_row, x, sqrt(dy * dy + dx * dx))
            copy(bin_row, 0, bins, (index * height + y) * width, width)
            copy(magnitude_row, 0, magnitudes, (index * height + y) * width, width)


def gradient_maps(images: Array, orientations: int) -> tuple[Array, Array]:
    """The bin of the gradient's angle among equal parts of 0 to π, and its magnitude."""
    count, height, width = images.shape
    stride, size = padded_layout(height, width, 1)
    boundaries = _boundaries(np.arange(1, orientations) * np.pi / orientations)
    scratch = (Scratch(size, np.float32), Scratch(stride + LANES, np.int32), Scratch(stride + LANES, np.float32))
    maps = np.empty(images.shape, np.uint8), np.empty(images.shape, np.float32)
    _gradient_maps.run(count, size, images, boundaries, stride, *scratch, *maps)
    return maps
