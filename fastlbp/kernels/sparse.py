"""Rows of bytes without their zeros: a bitmap of the other bytes, then those. Histograms shrink fourfold."""

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.kernels.compiling.jit import Kernel
from fastlbp.kernels.vectors.simd import bitmask, lane_sum, load, lowest_bit, peek, poke, reinterpret, splat, store

WORD = 64


@Kernel
def _shrink(start: int, stop: int, worker: int, rows: Array, out: Array, sizes: Array) -> None:
    """Each row becomes width / 8 bytes whose bit k says that byte k is not 0, and then those bytes. A task is a row.

    rows   (n, width) uint8, where width is a multiple of WORD
    out    (n, 9 · width / 8) uint8: the shrunk rows, each from the start of its own
    sizes  (n,) int64: their lengths, width / 8 + count_nonzero(row)
    """
    width = rows.shape[1]
    for row in range(start, stop):
        first = row * out.shape[1]
        at = first + width // 8
        for word in range(0, width, WORD):
            filled = bitmask(load(rows, row * width + word, WORD) != 0)
            store(out, first + word // 8, reinterpret(splat(filled, 1), np.uint8))
            while filled:
                poke(out, at, peek(rows, row * width + word + lowest_bit(filled)))
                filled &= filled - 1
                at += 1
        poke(sizes, row, at - first)


@Kernel
def _expand(start: int, stop: int, worker: int, data: Array, starts: Array, out: Array) -> None:
    """The inverse of `_shrink`. A task is a row.

    data    (·,) uint8: shrunk rows end to end, then width / 8 spare bytes, so that a damaged row is read within bounds
    starts  (n + 1,) int64: where each row begins
    out     (n, width) uint8: the rows
    """
    width = out.shape[1]
    for row in range(start, stop):
        first = peek(starts, row)
        at = first + width // 8
        for word in range(0, width, WORD):
            filled = lane_sum(reinterpret(load(data, first + word // 8, 8), np.int64))
            store(out, row * width + word, splat(np.uint8(0), WORD))
            while filled:
                poke(out, row * width + word + lowest_bit(filled), peek(data, min(at, len(data) - 1)))
                filled &= filled - 1
                at += 1


def shrink(rows: Array) -> list[bytes]:
    """Each row of a uint8 matrix."""
    if rows.shape[1] % WORD:
        rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % WORD)))
    out, sizes = np.empty((len(rows), rows.shape[1] * 9 // 8), np.uint8), np.empty(len(rows), np.int64)
    _shrink.run(len(rows), rows.shape[1] / 4, rows, out, sizes)
    return [row[:size].tobytes() for row, size in zip(out, sizes, strict=True)]


def expand(rows: list[bytes], width: int) -> Array:
    """The uint8 matrix that `shrink` took."""
    out = np.empty((len(rows), round_up(width, WORD)), np.uint8)
    data = np.frombuffer(b"".join([*rows, bytes(out.shape[1] // 8)]), np.uint8)
    _expand.run(len(rows), width / 4, data, np.cumsum([0, *map(len, rows)]), out)
    return np.ascontiguousarray(out[:, :width])
