"""Codes from the gradient and the Weber excitation. Angles are binned by comparison, never computed."""

from typing import Any

import numpy as np

from fastlbp.kernels.copying import copy
from fastlbp.kernels.jit import Array, Kernel, Scratch, inline
from fastlbp.kernels.patterns import neighbours, pad, padded_layout
from fastlbp.kernels.simd import load, peek, poke, splat, sqrt, store, where, zeros_like
from fastlbp.kernels.target import VECTOR_BYTES

LANES = VECTOR_BYTES // 2


def directions(angles: Array) -> Array:
    """Cosine and sine side by side, rounded so that 45° and 90° give exact ties."""
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).round(12).astype(np.float32)


@inline
def _half_turn_bin(dy: Any, dx: Any, boundaries: Array) -> Any:
    """How many boundaries the gradient's angle modulo π has reached, and whether π was taken off."""
    flipped = where(dy == 0, dx, dy) < 0
    dy, dx = abs(dy), where(flipped, -dx, dx)
    reached = splat(np.int32(0), LANES)
    for k in range(len(boundaries)):
        reached = where(dy * peek(boundaries, 2 * k) >= dx * peek(boundaries, 2 * k + 1), reached + 1, reached)
    return where(dy + abs(dx) > 0, reached, 0), flipped


@inline
def _excitation(padded: Array, at: int, stride: int, thresholds: Array, steps: Array) -> Any:
    centre = load(padded, at, LANES)
    excess = zeros_like(centre)
    for offset in neighbours(at, stride):
        excess += load(padded, offset, LANES) - centre
    ratio = where(excess == 0, 0, excess / abs(centre))  # infinite at a black centre: the outermost bin
    code = splat(np.int32(0), LANES)
    for k in range(len(thresholds)):
        code += where(ratio >= peek(thresholds, k), splat(peek(steps, k), LANES), 0)
    return code


@Kernel
def _weber_codes(
    start: int,
    stop: int,
    worker: int,
    images: Array,
    boundaries: Array,
    sector_step: int,
    thresholds: Array,
    steps: Array,
    stride: int,
    buffers: Array,
    rows: Array,
    out: Array,
) -> None:
    _, height, width = images.shape
    padded, codes, half = buffers[worker], rows[worker], len(boundaries)
    for index in range(start, stop):
        pad(images, index, padded, 1, stride)
        for y in range(height):
            for x in range(0, width, LANES):
                at = (y + 1) * stride + x + 1
                dy = load(padded, at + stride, LANES) - load(padded, at - stride, LANES)
                dx = load(padded, at + 1, LANES) - load(padded, at - 1, LANES)
                sector, flipped = _half_turn_bin(dy, dx, boundaries)
                sector = where(flipped, sector + half, sector)
                code = where(sector == 2 * half, 0, sector * sector_step)
                if len(thresholds):
                    code += _excitation(padded, at, stride, thresholds, steps)
                store(codes, x, code)
            copy(codes, 0, out, (index * height + y) * width, width)


def weber_codes(images: Array, sectors: int, sector_step: int, thresholds: Array, steps: Array) -> Array:
    """Sector × `sector_step`, plus `steps[k]` for each of the `thresholds` that Σ(neighbour − centre) / centre
    reaches, as uint16. The even number of sectors are centred on multiples of 2π / sectors.
    """
    count, height, width = images.shape
    stride, size = padded_layout(height, width, 1)
    boundaries = directions((np.arange(sectors // 2) + 0.5) * 2 * np.pi / max(sectors, 1))
    excitation = thresholds.astype(np.float32), steps.astype(np.int32)
    scratch = Scratch(size, np.float32), Scratch(stride + LANES, np.int32)
    out = np.empty(images.shape, np.uint16)
    _weber_codes.run(count, size, images, boundaries, sector_step, *excitation, stride, *scratch, out)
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
    boundaries = directions(np.arange(1, orientations) * np.pi / orientations)
    scratch = (Scratch(size, np.float32), Scratch(stride + LANES, np.int32), Scratch(stride + LANES, np.float32))
    maps = np.empty(images.shape, np.uint8), np.empty(images.shape, np.float32)
    _gradient_maps.run(count, size, images, boundaries, stride, *scratch, *maps)
    return maps
