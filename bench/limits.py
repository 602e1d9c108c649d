"""What one core can do at best, measured, and what the headline kernels must do at least."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit

import fastlbp
from bench.case import seconds
from fastlbp.arrays import aligned_empty
from fastlbp.kernels.cpu import VECTOR_BYTES, look_up
from fastlbp.kernels.simd import fma, keep_rolled, lane_sum, load, splat

_LANES = 2 * VECTOR_BYTES  # eight registers of 32-bit numbers
_BYTES = 8 * VECTOR_BYTES
_IN_L1 = 4096
_ROUNDS = 20_000
# Six separable filters of 18 folded taps, along rows and then down columns.
_MULTIPLY_ADDS_A_PIXEL = 6 * 18 * 2


class Limits(NamedTuple):
    pair_seconds: float  # a 2-byte load from L1, and an addition, for each bin that the probe fills
    image_seconds: float  # the Gabor bank's multiply-adds
    lookup_seconds: float  # one lane of a byte shuffle, and its addition, with all in registers


@njit
def _loads(table):
    total = splat(np.int32(0), _LANES)
    for _ in range(_ROUNDS):
        for at in range(0, _IN_L1, _LANES):
            keep_rolled()
            total += load(table, at, _LANES)
    return lane_sum(total)


@njit
def _multiply_adds(factor):
    total = load(factor, 0, _LANES)
    for _ in range(_ROUNDS * _IN_L1 // _LANES):
        total = fma(total, factor[0], factor[1])
    return lane_sum(total)


@njit
def _shuffles(table):
    total = load(table, 0, _BYTES)
    for _ in range(_ROUNDS * _IN_L1 // _BYTES):
        total += look_up(table, (0,), total)
    return lane_sum(total)


def measure(images) -> Limits:
    table, factor = aligned_empty((_IN_L1,), np.int32), np.linspace(0.5, 0.9, _LANES, dtype=np.float32)
    table[:] = 1
    a_load, a_multiply_add = (
        seconds(run, 0.3) / (_ROUNDS * _IN_L1) for run in (lambda: _loads(table), lambda: _multiply_adds(factor))
    )
    a_lookup = seconds(partial(_shuffles, np.zeros(_BYTES, np.uint8)), 0.3) / (_ROUNDS * _IN_L1)
    filled = np.count_nonzero(fastlbp.LOBP().transform(images)) / len(images)
    return Limits(filled * a_load / 2, images[0].size * _MULTIPLY_ADDS_A_PIXEL * a_multiply_add, a_lookup)
