"""The strongest Gabor response at every pixel, and LOBP's histograms of it.

With a round envelope, cos(ax + by) splits into cos·cos − sin·sin, and the angles θ and π − θ share both terms. So a
bank of n orientations takes n separable filters with mirrored taps, and one box sum for the filters' means. The image
is filtered in vertical strips, first along the rows and then down the columns, while a strip is in the cache. Every
pixel goes through the same vector code, so equal neighbourhoods give equal responses.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.kernels.copies import copy
from fastlbp.kernels.cpu import VECTOR_BYTES
from fastlbp.kernels.features.histograms import Blocks, count_blocks
from fastlbp.kernels.features.patterns import encode, padded_layout, replicate_edges
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import convert, fma, keep_rolled, load, peek, peek_row, splat, store, where

STRIP = VECTOR_BYTES // 2  # two registers of float32
ROW_LANES = STRIP if VECTOR_BYTES == 64 else STRIP // 2  # seven sums must fit the registers
ROWS = 4
GROUP, EVEN = 6, 4  # terms that share each load of a row, and how many of them have even taps
PATCH = ROWS * STRIP
# A response under this share of the local grey level is rounding noise, and counts as 0.
NOISE = 4e-7


def gabor_waves(
    frequency: float, sigma: float, size: int, orientations: int, spread: float = 0.5
) -> tuple[Array, Array]:
    """Give complex factors along x and y, (orientations, size) each. A filter is the real part of their product.

    The envelope is exp(−spread · (x² + y²) / σ²).
    """
    offsets = np.arange(size) - size // 2
    envelope = np.exp(-spread * (offsets / sigma) ** 2) / (np.sqrt(2 * np.pi) * sigma)
    theta = np.arange(orientations)[:, np.newaxis] * np.pi / orientations
    phase = 2j * np.pi * frequency * offsets
    return envelope * np.exp(phase * np.cos(theta)), envelope * np.exp(phase * np.sin(theta))


def gabor_filters(across: Array, down: Array, zero_mean: bool = True) -> Array:
    """Multiply the factors from `gabor_waves` into filters shaped (orientations, size, size)."""
    filters = (down[:, :, np.newaxis] * across[:, np.newaxis, :]).real
    return filters - filters.mean(axis=(1, 2), keepdims=True) if zero_mean else filters


class Bank(NamedTuple):
    """Separable filters. Response j is `terms[even[j]] + sign[j] * terms[odd[j]] + mean[j] * box + offset[j]`.

    Taps run from the centre outwards.
    """

    across: Array  # (groups, radius + 1, GROUP)
    down: Array  # (terms, radius + 1)
    parts: Array  # (orientations, 2): even, odd
    weights: Array  # (orientations, 3): sign, mean, offset


@inline
def _filter_row(work: Array, centre: int, across: Array, tap: int, at: int, plane: int) -> Any:
    """Filter part of a row with one group of terms, store the results, and give the box sum."""
    box = load(work, centre, ROW_LANES)
    even0, even1 = box * peek(across, tap), box * peek(across, tap + 1)
    even2, even3 = box * peek(across, tap + 2), box * peek(across, tap + 3)
    odd0 = odd1 = splat(np.float32(0), ROW_LANES)
    for k in range(1, across.shape[1]):
        keep_rolled()
        tap += GROUP
        right, left = load(work, centre + k, ROW_LANES), load(work, centre - k, ROW_LANES)
        both = right - left
        odd0, odd1 = fma(both, peek(across, tap + 4), odd0), fma(both, peek(across, tap + 5), odd1)
        both = right + left
        even0, even1 = fma(both, peek(across, tap), even0), fma(both, peek(across, tap + 1), even1)
        even2, even3 = fma(both, peek(across, tap + 2), even2), fma(both, peek(across, tap + 3), even3)
        box += both
    for term in (even0, even1, even2, even3, odd0, odd1):
        store(work, at, term)
        at += plane
    return box


@inline
def _filter_columns(work: Array, centre: int, down: Array, term: int, odd: bool, at: int) -> None:
    """Store one term of four rows of a strip. The rows below slide through registers, which saves loads."""
    taps = down.shape[1]
    below0, below1 = load(work, centre, STRIP), load(work, centre + STRIP, STRIP)
    below2, below3 = load(work, centre + 2 * STRIP, STRIP), load(work, centre + 3 * STRIP, STRIP)
    tap = peek(down, term * taps)
    total0, total1, total2, total3 = below0 * tap, below1 * tap, below2 * tap, below3 * tap
    for k in range(1, taps):
        keep_rolled()
        tap, above = peek(down, term * taps + k), centre - k * STRIP
        total0 = fma(_folded(below1, load(work, above, STRIP), odd), tap, total0)
        total1 = fma(_folded(below2, load(work, above + STRIP, STRIP), odd), tap, total1)
        total2 = fma(_folded(below3, load(work, above + 2 * STRIP, STRIP), odd), tap, total2)
        keep_rolled()
        below1, below2, below3 = below2, below3, load(work, centre + (k + 3) * STRIP, STRIP)
        total3 = fma(_folded(below3, load(work, above + 3 * STRIP, STRIP), odd), tap, total3)
    for total in (total0, total1, total2, total3):
        store(work, at, total)
        at += STRIP


@inline
def _folded(below: Any, above: Any, odd: bool) -> Any:
    return below - above if odd else below + above


@inline
def _box_columns(planes: Array, first: int, rows: int, radius: int) -> None:
    """Replace each row of a strip by the sum of the 2 * radius + 1 rows from it. Float64 keeps it exact."""
    total = splat(np.float64(0), STRIP)
    for y in range(2 * radius):
        total += convert(load(planes, first + y * STRIP, STRIP), np.float64)
    for y in range(rows):
        total += convert(load(planes, first + (y + 2 * radius) * STRIP, STRIP), np.float64)
        leaving = convert(load(planes, first + y * STRIP, STRIP), np.float64)
        store(planes, first + y * STRIP, convert(total, np.float32))
        total -= leaving


@inline
def _strongest(
    images: Array, index: int, bank: Bank, work: Array, stride: int, orientation: Array, confidence: Array
) -> None:
    """Find the argmax and the maximum over j of one image's responses: see `Bank`.

    They fill maps whose first pixel is at (1, 1), and whose rows have room for whole strips. `work` holds in turn: a
    strip of each term filtered along the rows; the same of the box sum; ROWS finished rows of each term; the image.
    """
    _, height, width = images.shape
    terms, radius = bank.down.shape[0], bank.down.shape[1] - 1
    rows = (height + ROWS - 1) // ROWS * ROWS
    plane = (rows + 2 * radius) * STRIP
    boxes = terms * plane
    sums = boxes + plane
    lines = sums + terms * PATCH
    line = (width + STRIP - 1) // STRIP * STRIP + 2 * radius
    noise = np.float32(NOISE / ((2 * radius + 1) * (2 * radius + 1)))

    for y in range(height):
        source, target = (index * height + y) * width, lines + y * line
        first, last = peek(images, source), peek(images, source + width - 1)
        for x in range(0, radius, 8):
            store(work, target + x, splat(np.float32(first), 8))
        copy(images, source, work, target + radius, width)
        for x in range(radius + width, line, 8):
            store(work, target + x, splat(np.float32(last), 8))

    for left in range(0, width, STRIP):
        for y in range(height):
            for x in range(0, STRIP, ROW_LANES):
                centre, at = lines + y * line + left + x + radius, (y + radius) * STRIP + x
                for term in range(0, terms, GROUP):
                    box = _filter_row(work, centre, bank.across, term * (radius + 1), term * plane + at, plane)
                    store(work, boxes + at, box)
        for base in range(0, sums, plane):
            for y in range(radius):
                store(work, base + y * STRIP, load(work, base + radius * STRIP, STRIP))
            for y in range(radius + height, rows + 2 * radius):
                store(work, base + y * STRIP, load(work, base + (radius + height - 1) * STRIP, STRIP))
        _box_columns(work, boxes, rows, radius)

        for top in range(0, height, ROWS):
            for term in range(terms):
                centre = term * plane + (top + radius) * STRIP
                if term % GROUP < EVEN:
                    _filter_columns(work, centre, bank.down, term, False, sums + term * PATCH)
                else:
                    _filter_columns(work, centre, bank.down, term, True, sums + term * PATCH)
            for y in range(top, min(top + ROWS, height)):
                row = sums + (y - top) * STRIP
                box = load(work, boxes + y * STRIP, STRIP)
                floor = abs(box) * noise
                best, winner = splat(np.float32(-np.inf), STRIP), splat(np.int32(0), STRIP)
                for j in range(len(bank.parts)):
                    even, odd = peek_row(bank.parts, j, 2)
                    sign, mean, offset = peek_row(bank.weights, j, 3)
                    response = fma(load(work, row + odd * PATCH, STRIP), sign, load(work, row + even * PATCH, STRIP))
                    response = fma(box, mean, response) + offset
                    response = where(abs(response) > floor, response, 0)
                    winner = where(response > best, j, winner)
                    best = where(response > best, response, best)
                store(orientation, (y + 1) * stride + left + 1, convert(winner, np.uint8))
                store(confidence, (y + 1) * stride + left + 1, best)


def _workspace(images: Array, bank: Bank) -> tuple[float, int, Scratch, Scratch, Scratch]:
    """Give the time for an image, the stride of the two maps, and the scratch for the filters and those maps."""
    _, height, width = images.shape
    terms, taps = bank.down.shape
    strips = (terms + 1) * (height + ROWS + 2 * taps) * STRIP + terms * PATCH
    lines = height * (round_up(width, STRIP) + 2 * taps) + 8
    stride, size = padded_layout(height, round_up(width, STRIP), 1)
    scratch = Scratch(strips + lines, np.float32), Scratch(size, np.uint8), Scratch(size, np.float32)
    return 0.08 * size * terms * taps, stride, *scratch


@Kernel
def _orientation_maps(
    start: int,
    stop: int,
    worker: int,
    images: Array,
    bank: Bank,
    stride: int,
    work: Array,
    winners: Array,
    bests: Array,
    orientation: Array,
    confidence: Array,
) -> None:
    """orientation = argmaxⱼ Rⱼ, the lowest on a tie, and confidence = maxⱼ Rⱼ at every pixel. A task is an image.

    Rⱼ is the response to filter j, with the image's edges replicated.

    images       (n, h, w)
    bank         the filters: see `Bank`
    stride       the row stride of `winners` and `bests`
    work         (workers, ·) float32, scratch: see `_strongest`
    winners      (workers, size of `padded_layout`) uint8, scratch: one image's orientation
    bests        the same in float32: its confidence
    orientation  (n, h, w) uint8
    confidence   (n, h, w) float32
    """
    _, height, width = images.shape
    for index in range(start, stop):
        _strongest(images, index, bank, work[worker], stride, winners[worker], bests[worker])
        for y in range(height):
            copy(winners[worker], (y + 1) * stride + 1, orientation, (index * height + y) * width, width)
            copy(bests[worker], (y + 1) * stride + 1, confidence, (index * height + y) * width, width)


def orientation_maps(images: Array, bank: Bank) -> tuple[Array, Array]:
    """Give the argmax and the maximum of the responses to images shaped (n, h, w)."""
    cost, *workspace = _workspace(images, bank)
    maps = np.empty(images.shape, np.uint8), np.empty(images.shape, np.float32)
    _orientation_maps.run(len(images), cost, images, bank, *workspace, *maps)
    return maps


@Kernel
def _lobp_counts(
    start: int,
    stop: int,
    worker: int,
    images: Array,
    bank: Bank,
    stride: int,
    work: Array,
    winners: Array,
    bests: Array,
    codes: Array,
    tallies: Array,
    blocks: Blocks,
    with_obp: bool,
    with_cbp: bool,
    counts: Array,
) -> None:
    """LOBP's block histograms, from the maps of `_orientation_maps`. A task is an image. Over 8 neighbours p:

        OBP = Σₚ 2ᵖ · [orientationₚ = orientation]        CBP = Σₚ 2ᵖ · [confidenceₚ > confidence]

    images              (n, h, w)
    bank                the filters: see `Bank`
    stride              the row stride of `winners`, `bests` and `codes`
    work                (workers, ·) float32, scratch: see `_strongest`
    winners             (workers, size of `padded_layout`) uint8, scratch: one image's orientation
    bests               the same in float32: its confidence
    codes               the same in uint8: its OBP, and then its CBP
    tallies             (workers, ·) uint32, scratch: see `Blocks.tallies`
    blocks              see `Blocks`; 256 bins
    with_obp, with_cbp  which of the two are counted
    counts              (n, (with_obp + with_cbp) · blocks · 256) uint16 or uint32
    """
    _, height, width = images.shape
    orientation, confidence, code_map = winners[worker], bests[worker], codes[worker]
    for index in range(start, stop):
        _strongest(images, index, bank, work[worker], stride, orientation, confidence)
        at = index * counts.shape[1]
        for part in range(0 if with_obp else 1, 2 if with_cbp else 1):
            if part == 0:
                replicate_edges(orientation, height, width, 1, stride)
                encode(orientation, height, width, stride, True, code_map)
            else:
                replicate_edges(confidence, height, width, 1, stride)
                encode(confidence, height, width, stride, False, code_map)
            at = count_blocks(code_map, None, 0, stride, blocks, tallies[worker], counts, at)


def lobp_counts(images: Array, bank: Bank, blocks: Blocks, with_obp: bool, with_cbp: bool) -> Array:
    """Give the block histograms of OBP and then those of CBP. The maps never leave the cache."""
    cost, stride, work, winners, bests = _workspace(images, bank)
    counts = blocks.empty_counts(len(images), with_obp + with_cbp)
    scratch = work, winners, bests, winners, blocks.tallies()
    _lobp_counts.run(len(images), cost, images, bank, stride, *scratch, blocks, with_obp, with_cbp, counts)
    return counts
