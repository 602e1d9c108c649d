"""Counts of codes in equal, adjacent blocks."""

from typing import NamedTuple

import numpy as np

from fastlbp.kernels.jit import Array, Kernel, inline
from fastlbp.kernels.simd import peek, poke


class Blocks(NamedTuple):
    """`rows` by `columns` blocks of `height` by `width` pixels, from the top left corner."""

    rows: int
    columns: int
    height: int
    width: int
    bins: int

    def empty_counts(self, images: int, maps: int = 1) -> Array:
        """Room for the histograms, in the narrowest type that a block full of one code fits."""
        dtype = np.uint16 if self.height * self.width <= np.iinfo(np.uint16).max else np.uint32
        return np.empty((images, maps * self.rows * self.columns * self.bins), dtype)


@inline
def count_blocks(
    codes: Array, weights: Array | None, codes_at: int, stride: int, blocks: Blocks, counts: Array, at: int
) -> int:
    """Write one map's histograms at `at`, blocks row by row, and return where they end."""
    band = blocks.columns * blocks.bins
    for row in range(blocks.rows):
        for index in range(band):
            poke(counts, at + index, 0)
        for y in range(row * blocks.height, (row + 1) * blocks.height):
            # Neighbours often share a code, so each increment goes to another block than the last.
            for x in range(blocks.width):
                pixel, histogram = codes_at + y * stride + x, at
                while histogram < at + band:
                    index = histogram + peek(codes, pixel)
                    poke(counts, index, peek(counts, index) + (1 if weights is None else peek(weights, pixel)))
                    pixel += blocks.width
                    histogram += blocks.bins
        at += band
    return at


@Kernel
def _histograms(
    start: int, stop: int, worker: int, codes: Array, weights: Array | None, blocks: Blocks, counts: Array
) -> None:
    _, height, width = codes.shape
    for index in range(start, stop):
        count_blocks(codes, weights, index * height * width, width, blocks, counts, index * counts.shape[1])


def histograms(codes: Array, blocks: Blocks, weights: Array | None = None) -> Array:
    """The block histograms of code maps shaped (n, h, w). Every code is under `blocks.bins`.

    With `weights`, shaped like the codes, they are float64 sums.
    """
    counts = blocks.empty_counts(len(codes))
    if weights is not None:
        counts = np.empty(counts.shape)
    _histograms.run(len(codes), codes.shape[1] * codes.shape[2], codes, weights, blocks, counts)
    return counts
