"""Codes that are made from the gradient: those of HOG, WLD and WDOLBP. Angles are only compared, never computed."""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.copies import copy
from fastlbp.kernels.cpu import VECTOR_BYTES
from fastlbp.kernels.features.histograms import Blocks, count_blocks
from fastlbp.kernels.features.patterns import labels_of, neighbours, pad, padded_layout, pattern
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import convert, keep_rolled, load, peek, poke, reinterpret, splat, sqrt, store, where

LANES = VECTOR_BYTES


def _boundaries_at(angles: Array) -> Array:
    """Give −cot of angles from 0 to π, which rises with them. It is rounded so that 45° and 90° give exact ties."""
    return (-1 / np.tan(angles)).round(12).astype(np.float32)


@inline
def _reached(values: Any, edges: Array) -> Any:
    """Count, for each value, the `edges` that it equals or exceeds."""
    count = splat(np.int32(0), LANES)
    for k in range(len(edges)):
        keep_rolled()
        count = where(values >= peek(edges, k), count + 1, count)
    return count


@inline
def _half_turn_bin(dy: Any, dx: Any, boundaries: Array) -> tuple[Any, Any]:
    """Count the boundaries that the gradient's angle modulo π has reached, and say whether π was subtracted."""
    level = dy == 0
    return _reached(where(level, -np.inf, -dx / dy), boundaries), where(level, dx, dy) < 0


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
    stride          the row stride of `buffers`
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
    """Give the bin of the gradient's angle, among equal parts of 0 to π, and the gradient's magnitude."""
    count, height, width = images.shape
    stride, size = padded_layout(height, width, 1)
    boundaries = _boundaries_at(np.arange(1, orientations) * np.pi / orientations)
    scratch = (Scratch(size, np.float32), Scratch(stride + LANES, np.int32), Scratch(stride + LANES, np.float32))
    maps = np.empty(images.shape, np.uint8), np.empty(images.shape, np.float32)
    _gradient_maps.run(count, size, images, boundaries, stride, *scratch, *maps)
    return maps


class JointCode(NamedTuple):
    """A Weber code: sector · sector_step + e + ⌊e / sector_step⌋ · segment_step, where e is the excitation's bin."""

    boundaries: Array  # (sectors / 2,) float32: −cot of each boundary between sectors, from 0 to π
    sector_step: int  # the excitation bins in a segment
    tangents: Array  # (⌊(bins − 1) / 2⌋,) int32: the float32 bits of the tangents of the bins' edges above 0
    bins: int  # of the excitation; with 1, e is 0
    segment_step: int

    @classmethod
    def of(cls, sectors: int, sector_step: int, bins: int = 1) -> "JointCode":
        """The sectors, of which there is an even number, are centred on 2πk / sectors. The bins divide ±π/2 equally."""
        boundaries = _boundaries_at((np.arange(sectors // 2) + 0.5) * 2 * np.pi / max(sectors, 1))
        tangents = np.tan(np.pi * (np.arange(bins // 2 + 1, bins) / bins - 0.5)).round(12).astype(np.float32)
        return cls(boundaries, sector_step, tangents.view(np.int32), bins, max(sectors - 1, 0) * sector_step)


@inline
def _excitation_bin(padded: Array, at: int, stride: int, tangents: Array, bins: int) -> Any:
    """Give the bin of arctan(Σ(neighbour − centre) / centre), among equal parts of −π/2 to π/2.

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


@inline
def _codes(padded: Array, at: int, stride: int, joint: JointCode) -> Any:
    """Give the uint16 codes of LANES pixels. The sector is that of atan2(below − above, right − left)."""
    dy = load(padded, at + stride, LANES) - load(padded, at - stride, LANES)
    dx = load(padded, at + 1, LANES) - load(padded, at - 1, LANES)
    (sector, flipped), half = _half_turn_bin(dy, dx, joint.boundaries), len(joint.boundaries)
    sector = convert(where(flipped, sector + half, sector), np.uint16)
    code = where(sector == 2 * half, 0, sector * joint.sector_step)
    if joint.bins > 1:
        excitation = _excitation_bin(padded, at, stride, joint.tangents, joint.bins)
        segment = convert((convert(excitation, np.float32) + 0.5) * (1 / joint.sector_step), np.int32)
        code += convert(excitation, code) + convert(segment, code) * joint.segment_step
    return code


@Kernel
def _weber(
    start: int,
    stop: int,
    worker: int,
    images: Array,
    joint: JointCode,
    labels: Array | None,
    blocks: Blocks | None,
    stride: int,
    floats: Array,
    pixels: Array,
    maps: Array,
    tallies: Array,
    out: Array,
) -> None:
    """Each pixel's joint code + labels[its 3×3 LBP], with edges replicated. A task is an image.

    images   (n, h, w)
    joint    see `JointCode`
    labels   (256,) uint8, or None for 0
    blocks   the blocks in which the codes are counted, or None to give the map of codes
    stride   the row stride of the next three
    floats   (workers, size of `padded_layout`) float32, scratch: the padded image
    pixels   the same in the image's own type, in which patterns are faster to compute
    maps     the same in uint16: its codes
    tallies  (workers, ·) uint32, scratch: see `Blocks.tallies`
    out      (n, blocks · bins) unsigned integers, or with no blocks (n, h · w) uint16
    """
    (_, height, width), padded, raw, codes = images.shape, floats[worker], pixels[worker], maps[worker]
    for index in range(start, stop):
        pad(images, index, padded, 1, stride)
        if labels is not None:
            pad(images, index, raw, 1, stride)
        for y in range(height):
            for x in range(0, width, LANES):
                at = (y + 1) * stride + x + 1
                code = _codes(padded, at, stride, joint)
                if labels is not None:
                    code += convert(labels_of(pattern(raw, at, stride, False), labels), code)
                store(codes, y * stride + x, code)
        if blocks is None:
            for y in range(height):
                copy(codes, y * stride, out, (index * height + y) * width, width)
        else:
            count_blocks(codes, None, 0, stride, blocks, tallies[worker], out, index * out.shape[1])


def weber_codes(images: Array, joint: JointCode, labels: Array | None = None, blocks: Blocks | None = None) -> Array:
    """Give the code maps of images shaped (n, h, w) or, with `blocks`, their histograms."""
    count, height, width = images.shape
    stride, size = padded_layout(height, width, 1)
    out = np.empty((count, height * width), np.uint16) if blocks is None else blocks.empty_counts(count)
    maps = Scratch(size, np.float32), Scratch(size, images.dtype), Scratch(size, np.uint16)
    tallies = Scratch(0, np.uint32) if blocks is None else blocks.tallies()
    _weber.run(count, 1.5 * size, images, joint, labels, blocks, stride, *maps, tallies, out)
    return out.reshape(images.shape) if blocks is None else out
