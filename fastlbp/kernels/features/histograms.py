"""Counts codes in equal, adjacent blocks."""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.copies import copy
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import keep_rolled, peek, poke

_TOGETHER = 4  # blocks that are counted at the same time


class Blocks(NamedTuple):
    """`rows` by `columns` blocks of `height` by `width` pixels, from the top left corner."""

    rows: int
    columns: int
    height: int
    width: int
    bins: int

    def empty_counts(self, images: int, maps: int = 1) -> Array:
        """Allocate the histograms, in the narrowest type that can count all the pixels of a block."""
        dtype = np.uint16 if self.height * self.width <= np.iinfo(np.uint16).max else np.uint32
        return np.empty((images, maps * self.rows * self.columns * self.bins), dtype)

    def tallies(self, weighted: bool = False) -> Scratch:
        """Ask for scratch to count in. It has 32 bits, because adding to 16 bits in memory takes twice as long."""
        return Scratch(min(self.rows * self.columns, _TOGETHER) * self.bins, np.float64 if weighted else np.uint32)


@inline
def _corner(block: int, stride: int, blocks: Blocks) -> int:
    """Give the offset of a block's first pixel, in a map whose rows are `stride` apart."""
    return block // blocks.columns * blocks.height * stride + block % blocks.columns * blocks.width


@inline
def _count(
    codes: Array,
    weights: Array | None,
    codes_at: int,
    stride: int,
    blocks: Blocks,
    corners: Any,
    tallies: Array,
    counts: Array,
    at: int,
) -> None:
    """Count the pixels of the blocks at a tuple of `corners`, in step, into consecutive histograms from `at`."""
    for index in range(len(corners) * blocks.bins):
        poke(tallies, index, 0)
    for row in range(codes_at, codes_at + blocks.height * stride, stride):
        for pixel in range(row, row + blocks.width):
            keep_rolled()
            histogram = 0
            for corner in corners:
                index = histogram + peek(codes, pixel + corner)
                poke(tallies, index, peek(tallies, index) + (1 if weights is None else peek(weights, pixel + corner)))
                histogram += blocks.bins
    copy(tallies, 0, counts, at, len(corners) * blocks.bins)


@inline
def count_blocks(
    codes: Array,
    weights: Array | None,
    codes_at: int,
    stride: int,
    blocks: Blocks,
    tallies: Array,
    counts: Array,
    at: int,
) -> int:
    """Write one map's histograms at `at`, blocks row by row, and return where they end."""
    count = blocks.rows * blocks.columns
    # Neighbours often share a code, and each increment would wait for the last: so four blocks go together.
    for first in range(0, count - count % _TOGETHER, _TOGETHER):
        two = _corner(first, stride, blocks), _corner(first + 1, stride, blocks)
        four = (*two, _corner(first + 2, stride, blocks), _corner(first + 3, stride, blocks))
        _count(codes, weights, codes_at, stride, blocks, four, tallies, counts, at + first * blocks.bins)
    for block in range(count - count % _TOGETHER, count):
        one = (_corner(block, stride, blocks),)
        _count(codes, weights, codes_at, stride, blocks, one, tallies, counts, at + block * blocks.bins)
    return at + count * blocks.bins


@Kernel
def _histograms(
    start: int,
    stop: int,
    worker: int,
    codes: Array,
    weights: Array | None,
    blocks: Blocks,
    tallies: Array,
    counts: Array,
) -> None:
    """counts[image, block · bins + c] = Σ weight · [code = c] over the block's pixels. A task is an image.

    codes    (n, h, w) integers, each under `blocks.bins`, which is not checked
    weights  (n, h, w) floats, or None for 1
    blocks   see `Blocks`; they are numbered row by row
    tallies  (workers, ·), scratch: see `Blocks.tallies`
    counts   (n, blocks · bins): unsigned integers, or float64 with weights
    """
    _, height, width = codes.shape
    for index in range(start, stop):
        count_blocks(
            codes, weights, index * height * width, width, blocks, tallies[worker], counts, index * counts.shape[1]
        )


def histograms(codes: Array, blocks: Blocks, weights: Array | None = None) -> Array:
    """Give the block histograms of code maps shaped (n, h, w). Every code must be under `blocks.bins`.

    With `weights`, shaped like the codes, they are float64 sums.
    """
    counts = blocks.empty_counts(len(codes))
    if weights is not None:
        counts = np.empty(counts.shape)
    _histograms.run(
        len(codes), codes.shape[1] * codes.shape[2], codes, weights, blocks, blocks.tallies(weights is not None), counts
    )
    return counts
