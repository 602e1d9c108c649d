"""The measurements by which a capture is judged. They are taken on 32×32 cells of 4×4 pixels."""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.features.patterns import pad
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import (
    bitmask,
    convert,
    count_ones,
    deinterleave,
    keep_rolled,
    lane_sum,
    load,
    maximum,
    poke,
    reinterpret,
    splat,
    store,
)

SIDE, CELLS = 128, 32
LONGEST_LAG = 4  # in cells; a filter's signs hardly correlate over a longer distance

_STRIDE = SIDE + 16
_STRIP, _SQUARES = 64, 32  # the pixels of a row that are measured together, and their squares of 2×2
_ROWS = CELLS + LONGEST_LAG  # of a plane of bits, with the zeros that follow it


class Survey(NamedTuple):
    """The measurements of n images. Edges are replicated."""

    level: Array  # (n, 32, 32): the mean of each cell
    step: Array  # (n, 32, 32): the largest difference in the cell from a pixel to the next, rightwards or down
    grain: Array  # (n,): the mean of |a − b − c + d| / 2 over squares of 2×2 pixels, which is 0.8 σ for white noise
    ties: Array  # (n,): the share of the pixels that equal the next one on their right


@inline
def _strip(padded: Array, at: int) -> Any:
    return convert(load(padded, at, _STRIP), np.int16)


@inline
def _pair_sums(vector: Any) -> Any:
    even, odd = deinterleave(vector)
    return even + odd


@inline
def _pair_maxima(vector: Any) -> Any:
    even, odd = deinterleave(vector)
    return maximum(even, odd)


@Kernel
def _survey(start: int, stop: int, worker: int, images: Array, buffers: Array, out: Survey) -> None:
    """Fill rows `start` to `stop` of `out`, whose fields give the formulas and shapes. A task is an image.

    images   (n, 128, 128) uint8
    buffers  (workers, 130 · 144) uint8, scratch for the image with a margin of one pixel
    """
    padded = buffers[worker]
    for index in range(start, stop):
        pad(images, index, padded, 1, _STRIDE)
        ties, grain = splat(np.int16(0), _STRIP), splat(np.int32(0), _SQUARES)
        for part in range(SIDE // _STRIP * CELLS):
            left, cell_row = part // CELLS * _STRIP, part % CELLS
            total = largest = splat(np.int16(0), _STRIP)
            for y in range(4 * cell_row, 4 * cell_row + 4, 2):
                keep_rolled()
                at = (y + 1) * _STRIDE + 1 + left
                upper, lower = _strip(padded, at), _strip(padded, at + _STRIDE)
                for across in (abs(_strip(padded, at + 1) - upper), abs(_strip(padded, at + _STRIDE + 1) - lower)):
                    largest, ties = maximum(largest, across), ties + convert(across < 1, np.int16)
                down = maximum(abs(lower - upper), abs(_strip(padded, at + 2 * _STRIDE) - lower))
                largest, total = maximum(largest, down), total + upper + lower
                even, odd = deinterleave(upper - lower)
                grain += convert(abs(even - odd), np.int32)
            at = (index * CELLS + cell_row) * CELLS + left // 4
            store(out.level, at, convert(_pair_sums(_pair_sums(total)), out.level) * (1 / 16))
            store(out.step, at, convert(_pair_maxima(_pair_maxima(largest)), out.step))
        poke(out.grain, index, lane_sum(grain) * 2 / SIDE**2)
        poke(out.ties, index, lane_sum(ties) / SIDE**2)


def survey(images: Array) -> Survey:
    """Measure uint8 images shaped (n, 128, 128)."""
    if images.dtype != np.uint8 or images.shape[1:] != (SIDE, SIDE):  # the kernel checks no bounds
        raise ValueError(f"the survey takes uint8 images of {SIDE}×{SIDE}, not {images.dtype} shaped {images.shape}")
    out = Survey(*np.empty((2, len(images), CELLS, CELLS), np.float32), *np.empty((2, len(images)), np.float32))
    _survey.run(len(images), 2e3, images, Scratch((SIDE + 2) * _STRIDE, np.uint8), out)
    return out


@inline
def _ones(rows: Any) -> Any:
    return np.int64(lane_sum(count_ones(reinterpret(rows, np.uint64))))


@Kernel
def _redundancy(start: int, stop: int, worker: int, responses: Array, masks: Array, bits: Array, out: Array) -> None:
    """out = Σ ρ² / planes, over every ordered pair of planes and every lag of up to LONGEST_LAG cells on each axis.

    ρ is the mean product of the responses' signs (+1 if positive, or else −1), over the pairs of cells at that lag
    of which neither is masked. A task is an image.

    responses  (n, planes, 32, 32) float32
    masks      (n, 32, 32) uint8
    bits       (workers, (planes + 1) · 36) uint32, scratch: a word for each row of the unmasked cells and of each plane
    out        (n,) float32
    """
    planes, words = responses.shape[1], bits[worker]
    for index in range(start, stop):
        for at in range((planes + 1) * _ROWS):
            poke(words, at, 0)
        for y in range(CELLS):
            poke(words, y, bitmask(load(masks, (index * CELLS + y) * CELLS, CELLS) < 1))
            for plane in range(planes):
                row = load(responses, ((index * planes + plane) * CELLS + y) * CELLS, CELLS)
                poke(words, (plane + 1) * _ROWS + y, bitmask(row > 0))
        total = 0.0
        for down in range(LONGEST_LAG + 1):
            for right in range(-LONGEST_LAG if down else 0, LONGEST_LAG + 1):
                here, there = max(-right, 0), max(right, 0)
                both = load(words, 0, CELLS) >> here & load(words, down, CELLS) >> there
                pairs, squares = _ones(both), 0
                for first in range(_ROWS, (planes + 1) * _ROWS, _ROWS):
                    signs = load(words, first, CELLS) >> here
                    for second in range(_ROWS + down, (planes + 1) * _ROWS, _ROWS):
                        squares += (pairs - 2 * _ones((signs ^ load(words, second, CELLS) >> there) & both)) ** 2
                total += squares / max(pairs, 1) ** 2 * (2 if down or right else 1)  # the opposite lag is the same
        poke(out, index, total / planes)


def redundancy(responses: Array, masks: Array) -> Array:
    """Measure how much the signs of each image's responses repeat each other, outside its mask."""
    count, planes, *grid = responses.shape
    if grid != [CELLS, CELLS] or masks.shape != (count, CELLS, CELLS):
        raise ValueError(f"responses and masks must have {CELLS}×{CELLS} cells")
    out = np.empty(count, np.float32)
    _redundancy.run(count, 5e3, responses, masks.view(np.uint8), Scratch((planes + 1) * _ROWS, np.uint32), out)
    return out
