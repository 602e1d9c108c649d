"""A survey's maps and spectrum, reduced to a few numbers for each image."""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, Scratch
from fastlbp.kernels.images.quantiles import EVERY_FOURTH, TYPICAL, WORK_SIZE, quantile
from fastlbp.kernels.images.survey import CELLS, Survey
from fastlbp.kernels.vectors.simd import fma, keep_rolled, lane_max, lane_sum, load, maximum, poke, splat

_SHARES = 0.3, TYPICAL, 0.9
_WAVES, _ACROSS = 512, 32  # of a spectrum, and of its rows


class Summary(NamedTuple):
    """Of n images. Quantiles are those of every fourth cell."""

    levels: Array  # (n, 3): the 30th, 60th and 90th percentiles
    detail: Array  # (n,): the 60th percentile
    grain: Array  # (n,): the mean
    powers: Array  # (n, bands): Σ weight · power, over the waves
    squares: Array  # (n, bands): Σ (weight · power)²
    peak: Array  # (n,): the most of weight · Σ power, over 2×2 neighbouring waves


@Kernel
def _summarise(
    start: int,
    stop: int,
    worker: int,
    survey: Survey,
    cells: Array,
    bands: Array,
    peaks: Array,
    work: Array,
    out: Summary,
) -> None:
    """Fill rows `start` to `stop` of `out`, whose fields give the formulas and shapes.

    survey  of n images
    cells   (·,) int64: those of which quantiles are taken
    bands   (bands, 512) float32: each band's weight for each wave
    peaks   (16, 32) float32: the weight of the 2×2 waves that end at each; 0 in the first row and column
    work    (workers, WORK_SIZE) float32, scratch
    """
    zeros = splat(np.float32(0), _ACROSS)
    for image in range(start, stop):
        for k in range(len(_SHARES)):
            poke(out.levels, len(_SHARES) * image + k, quantile(survey.level[image], cells, _SHARES[k], work[worker]))
        poke(out.detail, image, quantile(survey.detail[image], cells, TYPICAL, work[worker]))
        power, grain, peak = survey.spectrum[image], zeros, zeros
        for at in range(0, CELLS * CELLS, _ACROSS):
            grain += load(survey.grain[image], at, _ACROSS)
        poke(out.grain, image, lane_sum(grain) / CELLS**2)
        for band in range(len(bands)):
            powers = squares = zeros
            for at in range(0, _WAVES, _ACROSS):
                keep_rolled()
                taken = load(power, at, _ACROSS) * load(bands, band * _WAVES + at, _ACROSS)
                powers, squares = powers + taken, fma(taken, taken, squares)
            poke(out.powers, image * len(bands) + band, lane_sum(powers))
            poke(out.squares, image * len(bands) + band, lane_sum(squares))
        for first in range(_ACROSS + 1, _WAVES + 1, _ACROSS):
            at = min(first, _WAVES - _ACROSS)
            right = load(power, at, _ACROSS) + load(power, at - _ACROSS, _ACROSS)
            left = load(power, at - 1, _ACROSS) + load(power, at - 1 - _ACROSS, _ACROSS)
            peak = maximum(peak, (right + left) * load(peaks, at, _ACROSS))
        poke(out.peak, image, lane_max(peak))


def summary(survey: Survey, bands: Array, peaks: Array) -> Summary:
    n = len(survey.level)
    shapes = (n, len(_SHARES)), n, n, (n, len(bands)), (n, len(bands)), n
    out = Summary(*(np.empty(shape, np.float32) for shape in shapes))
    _summarise.run(n, 3e3, survey, EVERY_FOURTH, bands, peaks, Scratch(WORK_SIZE, np.float32), out)
    return out
