"""The measurements by which a capture is judged, in one pass over a 128×128 image of bytes.

A vector holds a whole row: 128 pixels, 64 of the half-size image, or 32 cells of 4×4 pixels. Edges are replicated.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.features.patterns import pad
from fastlbp.kernels.vectors.simd import (
    bitmask,
    convert,
    count_ones,
    deinterleave,
    fma,
    keep_rolled,
    lane_sum,
    load,
    maximum,
    minimum,
    peek,
    poke,
    splat,
    store,
    where,
)

SIDE, HALF, CELLS = 128, 64, 32
RUN = 16  # pixels of a row or column whose sharp steps are counted together
SHARP_STEP = 6  # grey levels
WINDOW = 5  # cells
# (down, right) in pixels of the half-size image: eight directions, each about four pixels of the ROI away.
LAGS = ((0, 2), (1, 2), (1, 1), (2, 1), (2, 0), (2, -1), (1, -1), (1, -2))
ROUNDING_REACH = 6  # rounding to whole levels seldom gives a larger fourth difference
SPAN = 112  # the middle pixels, whose spectrum is taken
FREQUENCIES = np.arange(16), np.arange(-16, 16)  # down and across, in cycles over the SPAN

_MARGIN, _INNER = 4, SPAN // 2  # of the half-size image: the filters' replicated edges stay out of the spectrum
_PHASES = 2 * np.pi * np.outer(np.arange(_INNER), FREQUENCIES[1]) / _INNER
_WAVES = (np.stack([np.cos(_PHASES), np.sin(_PHASES)], axis=1) / _INNER).astype(np.float32)  # (56, 2, 32)
_STRIDE = SIDE + 16
_STRIP, _STRIP_CELLS = 64, 16  # the pixels of a row that are measured together, in registers
_NO_SIGN = 2e-3  # rounding, which differs between CPUs, is less
_PLANE = HALF * HALF
_NARROW = tuple(np.float32(tap / 4) for tap in (1, 2, 1))
_WIDE = tuple(np.float32(tap / 64) for tap in (1, 6, 15, 20, 15, 6, 1))
_BOX = (np.float32(1 / WINDOW),) * WINDOW
_SMALL_BOX = (np.float32(1 / 3),) * 3


class Survey(NamedTuple):
    """Of n images.

    `band` holds the wavelengths that the Gabor filters see: S − S ∗ B₇, where S is the half-size image ∗ B₃ and Bₖ
    is the k×k binomial filter.
    """

    level: Array  # (n, 32, 32): each cell's mean
    step: Array  # (n, 32, 32): its largest difference from a pixel to the next, rightwards or down
    detail: Array  # (n, 32, 32): the mean of |band| in the WINDOW around it
    local_detail: Array  # (n, 32, 32): the same in the 3×3 cells around it
    grain: Array  # (n, 32, 32): the mean in the WINDOW of |a − b − c + d| over squares of 2×2 pixels
    cliff: Array  # (n, 32, 32): (most − least) / (most + 1) of the 3×3 levels there, with thin dark lines closed
    spectrum: Array  # (n, 16, 32): |DFT|² / 56⁴ of the sign (±1) of `band` in the middle 56×56, at the FREQUENCIES
    upright_edges: Array  # (n, 8, 128): in each RUN of a column, the sharp rises rightwards less the sharp falls
    level_edges: Array  # (n, 128, 8): the same downwards, in each RUN of a row
    crossings: Array  # (n, 2, 8): the share of the pairs at each of the LAGS that differ in sign, in band and band ∗ B₇
    flatness: Array  # (n,): the mean of |band| over its root mean square, in the middle 56×56
    roughness: Array  # (n, 2): across and down, the share of fourth differences past ROUNDING_REACH, on every 4th row
    small_steps: Array  # (n, 2): the shares of rightward steps of 0, and of 1 or 2, on the same rows
    coarse_grain: Array  # (n,): the mean of `grain` for the half-size image, doubled so that white noise gives as much

    def take(self, rows: Any) -> "Survey":
        return Survey(*(array[rows] for array in self))


@inline
def _pair_sums(vector: Any) -> Any:
    """out[k] = vector[2k] + vector[2k + 1], from (lanes,) to (lanes / 2,)."""
    even, odd = deinterleave(vector)
    return even + odd


@inline
def _pair_maxima(vector: Any) -> Any:
    """out[k] = max(vector[2k], vector[2k + 1]), from (lanes,) to (lanes / 2,)."""
    even, odd = deinterleave(vector)
    return maximum(even, odd)


@inline
def _diagonal(upper: Any, lower: Any) -> Any:
    """|a − b − c + d| for each square of 2×2 in two rows (lanes,), as (lanes / 2,)."""
    even, odd = deinterleave(upper - lower)
    return abs(even - odd)


@inline
def _row(padded: Array, at: int) -> Any:
    """padded[at : at + _STRIP] as int16. `padded` is (132 · 144,) uint8: the image with a margin of 2, row by row."""
    return convert(load(padded, at, _STRIP), np.int16)


@inline
def _step(padded: Array, at: int, stride: int) -> Any:
    """The size of each pixel's step to the next, and ±1 where it passes the steps on both sides by SHARP_STEP.

    padded : (132 · 144,) uint8, in which a row of the image starts `at`
    stride : 1 for steps rightwards, 144 for steps down
    Both results are (_STRIP,).
    """
    here, there = _row(padded, at), _row(padded, at + stride)
    before, step, after = here - _row(padded, at - stride), there - here, _row(padded, at + 2 * stride) - there
    rises, falls = step - maximum(before, after) >= SHARP_STEP, minimum(before, after) - step >= SHARP_STEP
    return abs(step), convert(rises, np.int8) - convert(falls, np.int8)


@inline
def _rough(padded: Array, at: int, stride: int) -> Any:
    """(_STRIP,): 1 where |p₋₂ − 4p₋₁ + 6p₀ − 4p₁ + p₂| > ROUNDING_REACH, for pixels p that lie `stride` apart.

    The arguments are those of `_step`.
    """
    near = _row(padded, at - stride) + _row(padded, at + stride)
    far = _row(padded, at - 2 * stride) + _row(padded, at + 2 * stride)
    return convert(abs(far - near * 4 + _row(padded, at) * 6) > ROUNDING_REACH, np.int16)


@inline
def _measure_pixels(padded: Array, index: int, survey: Survey, half: Array, grain: Array) -> None:
    """Fill the maps that need every pixel, the half-size image, and the grain of single cells.

    padded : (132 · 144,) uint8, the image with a margin of 2
    index : its row in `survey`, whose fields give the formulas and shapes
    half : (64 · 64,) takes the mean of each square of 2×2 pixels
    grain : (32 · 32,) takes the mean of |a − b − c + d| over each cell's four squares
    """
    rough_across = rough_down = ties = small = splat(np.int16(0), _STRIP)
    upright, coarse = splat(np.int8(0), _STRIP), splat(np.int32(0), _STRIP_CELLS)
    for part in range(SIDE // _STRIP * CELLS):
        left, cell_row = part // CELLS * _STRIP, part % CELLS
        first, largest = (4 * cell_row + 2) * _STRIDE + 2 + left, splat(np.int16(0), _STRIP)
        for k in range(4):
            keep_rolled()
            size, sharp = _step(padded, first + k * _STRIDE, 1)
            largest, upright = maximum(largest, size), upright + sharp
            size, sharp = _step(padded, first + k * _STRIDE, _STRIDE)
            largest = maximum(largest, size)
            runs = _pair_sums(_pair_sums(_pair_sums(_pair_sums(sharp))))
            store(survey.level_edges, (index * SIDE + 4 * cell_row + k) * (SIDE // RUN) + left // RUN, runs)
        if cell_row % 4 == 3:
            store(survey.upright_edges, (index * (SIDE // RUN) + cell_row // 4) * SIDE + left, upright)
            upright = splat(np.int8(0), _STRIP)
        rough_across += _rough(padded, first + _STRIDE, 1)
        rough_down += _rough(padded, first + _STRIDE, _STRIDE)

        a, b = _row(padded, first), _row(padded, first + _STRIDE)
        c, d = _row(padded, first + 2 * _STRIDE), _row(padded, first + 3 * _STRIDE)
        size = abs(_row(padded, first + _STRIDE + 1) - b)
        ties, small = ties + convert(size < 1, np.int16), small + convert(size < 3, np.int16)
        upper, lower = _pair_sums(a + b), _pair_sums(c + d)
        store(half, 2 * cell_row * HALF + left // 2, convert(upper, half) * 0.25)
        store(half, (2 * cell_row + 1) * HALF + left // 2, convert(lower, half) * 0.25)
        store(grain, cell_row * CELLS + left // 4, convert(_pair_sums(_diagonal(a, b) + _diagonal(c, d)), grain) * 0.25)
        coarse += convert(_diagonal(upper, lower), coarse)
        at = (index * CELLS + cell_row) * CELLS + left // 4
        store(survey.level, at, convert(_pair_sums(upper + lower), survey.level) * (1 / 16))
        store(survey.step, at, convert(_pair_maxima(_pair_maxima(largest)), survey.step))
    poke(survey.roughness, 2 * index, lane_sum(rough_across) / (CELLS * SIDE))
    poke(survey.roughness, 2 * index + 1, lane_sum(rough_down) / (CELLS * SIDE))
    poke(survey.small_steps, 2 * index, lane_sum(ties) / (CELLS * SIDE))
    poke(survey.small_steps, 2 * index + 1, lane_sum(small - ties) / (CELLS * SIDE))
    poke(survey.coarse_grain, index, lane_sum(coarse) / (2 * CELLS * CELLS))


@inline
def _smooth(source: Array, side: int, taps: Any, lines: Array, target: Array) -> None:
    """target[y, x] = Σᵢⱼ taps[i] · taps[j] · source[y + i − r, x + j − r], where r = len(taps) // 2.

    source, target : (side · side,), which may be the same; `side` is 32 or 64
    taps : a tuple of up to 17
    lines : scratch of (side · (side + 16),), for the map between the two passes
    """
    reach, stride = len(taps) // 2, side + 16
    for y in range(side):
        for x in range(0, side, CELLS):
            total = splat(np.float32(0), CELLS)
            for k in range(len(taps)):
                total += load(source, min(max(y + k - reach, 0), side - 1) * side + x, CELLS) * taps[k]
            store(lines, y * stride + 8 + x, total)
        store(lines, y * stride, splat(peek(lines, y * stride + 8), 8))
        store(lines, y * stride + 8 + side, splat(peek(lines, y * stride + 7 + side), 8))
    for y in range(side):
        for x in range(0, side, CELLS):
            total = splat(np.float32(0), CELLS)
            for k in range(len(taps)):
                total += load(lines, y * stride + 8 + x + k - reach, CELLS) * taps[k]
            store(target, y * side + x, total)


@inline
def _extremes(source: Array, sign: int, lines: Array, target: Array) -> None:
    """The most (`sign` 1) or the least (−1) of each 3×3 of a map of cells.

    source, target : (32 · 32,), which may be the same
    lines : scratch of (32 · 64,)
    """
    for y in range(CELLS):
        above, below = max(y - 1, 0) * CELLS, min(y + 1, CELLS - 1) * CELLS
        most = maximum(load(source, above, CELLS) * sign, load(source, below, CELLS) * sign)
        most = maximum(most, load(source, y * CELLS, CELLS) * sign)
        for x in (0, 2, 1):  # the first two leave the ends replicated
            store(lines, y * HALF + x, most)
    for y in range(CELLS):
        most = maximum(load(lines, y * HALF, CELLS), load(lines, y * HALF + 2, CELLS))
        store(target, y * CELLS, maximum(most, load(lines, y * HALF + 1, CELLS)) * sign)


@inline
def _find_cliffs(level: Array, closed: Array, lines: Array, cliff: Array) -> None:
    """cliff = (max₃ C − min₃ C) / (max₃ C + 1), where C = min₃ max₃ level, and each is over 3×3 cells.

    level, cliff : (32, 32)
    closed, lines : scratch of (32 · 32,) and (32 · 64,)
    """
    _extremes(level, 1, lines, closed)
    _extremes(closed, -1, lines, closed)
    _extremes(closed, 1, lines, cliff)
    _extremes(closed, -1, lines, closed)
    for at in range(0, CELLS * CELLS, CELLS):
        most = load(cliff, at, CELLS)
        store(cliff, at, (most - load(closed, at, CELLS)) / (most + 1))


@inline
def _count_crossings(band: Array, signs: Array, crossings: Array) -> None:
    """crossings[k] = the mean of s[y, x] ≠ s[y + down, x + right] at LAGS[k], where s = band > 0.002.

    band : (64 · 64,)
    signs : scratch of (130,) uint64: a word for each row of s, two to spare, and a count for each row
    crossings : (8,)
    """
    for y in range(HALF):
        poke(signs, y, bitmask(load(band, y * HALF, HALF) > _NO_SIGN))
    for k in range(len(LAGS)):
        down, right = LAGS[k]
        here, there = load(signs, 0, HALF), load(signs, down, HALF)
        differing = (here >> max(-right, 0)) ^ (there >> max(right, 0))
        store(signs, HALF + 2, count_ones(differing << abs(right)))
        total = lane_sum(load(signs, HALF + 2, HALF))
        for y in range(HALF - down, HALF):
            total -= peek(signs, HALF + 2 + y)
        poke(crossings, k, total / ((HALF - down) * (HALF - abs(right))))


@inline
def _flatness(band: Array) -> float:
    """Σ|b| / (56 · √Σb² + 1) over the middle 56×56 of `band`, which is (64 · 64,)."""
    sizes = squares = splat(np.float32(0), 8)
    for y in range(_MARGIN, _MARGIN + _INNER):
        row_sizes = row_squares = splat(np.float32(0), 8)
        for x in range(_MARGIN, _MARGIN + _INNER, 8):
            values = load(band, y * HALF + x, 8)
            row_sizes, row_squares = row_sizes + abs(values), fma(values, values, row_squares)
        sizes, squares = sizes + row_sizes, squares + row_squares
    return lane_sum(sizes) / (_INNER * np.sqrt(lane_sum(squares)) + 1)


@inline
def _power_spectrum(signs: Array, waves: Array, line: Array, spectrum: Array) -> None:
    """spectrum[u, v] = |Σ signs[y, x] · exp(−2πi · (uy + (v − 16)x) / 56)|² / 56⁴, over the middle 56×56.

    A plain DFT, down and then across: so few frequencies are wanted that an FFT would be slower.

    signs : (64 · 64,) of ±1
    waves : (56, 2, 32) the cosine and sine, over 56, of each frequency at each place
    line : scratch of (128,)
    spectrum : (16, 32)
    """
    for down in range(16):
        for left in range(0, HALF, 32):  # eight registers of sums at a time
            real = imaginary = splat(np.float32(0), 32)
            for y in range(_INNER):
                keep_rolled()
                row = load(signs, (_MARGIN + y) * HALF + left, 32)
                real = fma(row, peek(waves, 64 * y + 16 + down), real)
                imaginary = fma(row, peek(waves, 64 * y + 48 + down), imaginary)
            store(line, left, real)
            store(line, HALF + left, imaginary)
        for across in range(0, 32, 16):
            real_cos = real_sin = imaginary_cos = imaginary_sin = splat(np.float32(0), 16)
            for x in range(_INNER):
                keep_rolled()
                a, b = peek(line, _MARGIN + x), peek(line, HALF + _MARGIN + x)
                cos, sin = load(waves, 64 * x + across, 16), load(waves, 64 * x + 32 + across, 16)
                real_cos, real_sin = fma(cos, a, real_cos), fma(sin, a, real_sin)
                imaginary_cos, imaginary_sin = fma(cos, b, imaginary_cos), fma(sin, b, imaginary_sin)
            first, second = real_cos - imaginary_sin, real_sin + imaginary_cos
            store(spectrum, 32 * down + across, first * first + second * second)


@Kernel
def _survey(
    start: int,
    stop: int,
    worker: int,
    images: Array,
    waves: Array,
    buffers: Array,
    planes: Array,
    words: Array,
    survey: Survey,
) -> None:
    """Fill rows `start` to `stop` of `survey`, whose fields give the formulas and shapes.

    images : (n, 128, 128) uint8
    waves : (56, 2, 32) the cosine and sine of each frequency at each place
    buffers : (workers, 132 · 144) uint8, scratch for the padded image
    planes : (workers, 2 · 64² + 32² + 64 · 80) float32, scratch for the maps
    words : (workers, 130) uint64, scratch for the band's signs as bits
    """
    padded, work, signs = buffers[worker], planes[worker], words[worker]
    narrow, wide, cells, lines = work, work[_PLANE:], work[2 * _PLANE :], work[2 * _PLANE + CELLS * CELLS :]
    for index in range(start, stop):
        pad(images, index, padded, 2, _STRIDE)
        _measure_pixels(padded, index, survey, narrow, cells)
        _smooth(cells, CELLS, _BOX, lines, survey.grain[index])
        _smooth(narrow, HALF, _NARROW, lines, narrow)
        _find_cliffs(survey.level[index], cells, lines, survey.cliff[index])
        _smooth(narrow, HALF, _WIDE, lines, wide)
        band, band_signs = narrow, wide
        for cell_row in range(CELLS):
            sizes = splat(np.float32(0), HALF)
            for at in range(2 * cell_row * HALF, (2 * cell_row + 2) * HALF, HALF):
                row = load(narrow, at, HALF) - load(wide, at, HALF)
                store(band, at, row)
                store(band_signs, at, where(row > _NO_SIGN, splat(np.float32(1), HALF), -1))
                sizes += abs(row)
            store(cells, cell_row * CELLS, _pair_sums(sizes) * 0.25)
        _smooth(cells, CELLS, _BOX, lines, survey.detail[index])
        _smooth(cells, CELLS, _SMALL_BOX, lines, survey.local_detail[index])
        _power_spectrum(band_signs, waves, lines, survey.spectrum[index])
        poke(survey.flatness, index, _flatness(band))
        _count_crossings(band, signs, survey.crossings[index, 0])
        _smooth(band, HALF, _WIDE, lines, band)
        _count_crossings(band, signs, survey.crossings[index, 1])


def survey(images: Array) -> Survey:
    """The survey of uint8 images shaped (n, 128, 128)."""
    if images.dtype != np.uint8 or images.shape[1:] != (SIDE, SIDE):  # the kernel checks no bounds
        raise ValueError(f"the survey takes uint8 images of {SIDE}×{SIDE}, not {images.dtype} shaped {images.shape}")
    n = len(images)
    maps = dict(zip(Survey._fields, np.empty((6, n, CELLS, CELLS), np.float32), strict=False))
    found = Survey(
        **maps,
        spectrum=np.empty((n, 16, 32), np.float32),
        upright_edges=np.empty((n, SIDE // RUN, SIDE), np.int8),
        level_edges=np.empty((n, SIDE, SIDE // RUN), np.int8),
        crossings=np.empty((n, 2, len(LAGS)), np.float32),
        flatness=np.empty(n, np.float32),
        roughness=np.empty((n, 2), np.float32),
        small_steps=np.empty((n, 2), np.float32),
        coarse_grain=np.empty(n, np.float32),
    )
    scratch = (
        Scratch((SIDE + 4) * _STRIDE, np.uint8),
        Scratch(2 * _PLANE + CELLS * CELLS + HALF * (HALF + 16), np.float32),
        Scratch(2 * HALF + 2, np.uint64),
    )
    _survey.run(n, 1e4, images, _WAVES, *scratch, found)
    return found
