"""The value that the skin has in a map of cells."""

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import inline
from fastlbp.kernels.images.survey import CELLS
from fastlbp.kernels.vectors.simd import (
    keep_rolled,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    peek,
    poke,
    reinterpret,
    splat,
    store,
    where,
)

TYPICAL = 0.6  # this quantile of a map is the skin's, even with much of the image covered
EVERY_FOURTH = np.arange(CELLS**2).reshape(CELLS, CELLS)[1::2, 1::2].ravel()

_LANES = 16
_INFINITY = 0x7F800000
WORK_SIZE = CELLS**2 + _LANES


@inline
def quantile(values: Array, cells: Array, share: float, work: Array) -> float:
    """np.sort(values.flat[cells])[int(share · len(cells))], by halving the range of values that it can lie in.

    values : (32, 32) float32, none negative, so that they compare as their bits do
    cells : (·,) int64, at least one
    work : scratch of (WORK_SIZE,) float32
    """
    for k in range(len(cells)):
        keep_rolled()
        poke(work, k, peek(values, peek(cells, k)))
    store(work, len(cells), splat(np.float32(np.inf), _LANES))
    least, most = splat(np.int32(_INFINITY), _LANES), splat(np.int32(0), _LANES)
    for at in range(0, len(cells), _LANES):
        bits = reinterpret(load(work, at, _LANES), np.int32)
        least, most = minimum(least, bits), maximum(most, where(bits < _INFINITY, bits, 0))
    low, high, rank = -lane_max(-least), np.int64(lane_max(most)), int(share * len(cells))
    while low < high:
        middle = (low + high) // 2
        count = below = splat(np.int32(0), _LANES)
        above = count + _INFINITY
        for at in range(0, len(cells), _LANES):
            keep_rolled()
            bits = reinterpret(load(work, at, _LANES), np.int32)
            count, below = where(bits > middle, count, count + 1), maximum(below, where(bits > middle, 0, bits))
            above = minimum(above, where(bits > middle, bits, _INFINITY))
        if lane_sum(count) > rank:
            high = np.int64(lane_max(below))
        else:
            low = -np.int64(lane_max(-above))
    return lane_max(reinterpret(splat(np.int32(low), 1), np.float32))
