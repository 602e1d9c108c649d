"""The Hamming distance of plain rows of packed bits."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import (
    convert,
    count_ones,
    keep_rolled,
    lane_sum,
    load,
    peek,
    poke,
    reinterpret,
    splat,
    store,
)

WORDS = 4  # a row is a whole number of groups of this many 64-bit words
_BLOCK_BYTES = 1 << 14  # this much of the gallery stays in the L1 cache while the probes go by
BLOCK_PROBES = 256
_PANEL, _PROBES_FOR_PANELS = 16, 8
_TWO_TO_52_BITS = 0x4330000000000000


@inline
def _against_four(probes: Array, a: int, gallery: Array, b: int, step: int) -> Any:
    """Count the bits in which the row at `a` differs from each of four rows, which are `step` apart from `b` on."""
    t0 = t1 = t2 = t3 = splat(np.uint64(0), WORDS)
    for k in range(0, probes.shape[1], WORDS):
        keep_rolled()
        probe = load(probes, a + k, WORDS)
        t0 += count_ones(probe ^ load(gallery, b + k, WORDS))
        t1 += count_ones(probe ^ load(gallery, b + step + k, WORDS))
        t2 += count_ones(probe ^ load(gallery, b + 2 * step + k, WORDS))
        t3 += count_ones(probe ^ load(gallery, b + 3 * step + k, WORDS))
    return convert(convert(lane_sum((t0, t1, t2, t3)), np.int32), np.float64)


@inline
def _across_lanes(probes: Array, a: int, panels: Array, b: int) -> Any:
    """Count the bits in which the row at `a` differs from each row of the panel at `b`, shaped (words, _PANEL)."""
    total = splat(np.uint64(0), _PANEL)
    for first in range(0, probes.shape[1], WORDS):
        keep_rolled()
        for k in range(WORDS):
            total += count_ones(load(panels, b + (first + k) * _PANEL, _PANEL) ^ peek(probes, a + first + k))
    return reinterpret(total | _TWO_TO_52_BITS, np.float64) - 2.0**52  # AVX2 has no conversion


@Kernel
def shares(
    start: int,
    stop: int,
    worker: int,
    probes: Array,
    gallery: Array,
    bits: int,
    block: int,
    diagonal_offset: int,
    scratch: Array,
    out: Array,
) -> None:
    """out[i, j] = popcount(probes[i] xor gallery[j]) / bits. A task is BLOCK_PROBES × `block` pairs.

    probes           (n, words) uint64, padded with zeros to whole groups of WORDS
    gallery          (m, words) likewise
    bits             the length of a row before it was padded
    block            the gallery rows of a task
    diagonal_offset  pairs with i ≥ j + diagonal_offset may be left as they are
    scratch          (workers, block · words) uint64: the task's gallery rows, in panels
    out              (n, m) float64
    """
    (n, m), words, panels = out.shape, probes.shape[1], scratch[worker]
    # The tasks go down the matrix first, so that no two threads wait for the same new page of `out`.
    down = (n + BLOCK_PROBES - 1) // BLOCK_PROBES
    for task in range(start, stop):
        top, left = task % down * BLOCK_PROBES, task // down * block
        right = min(left + block, m)
        bottom = min(top + BLOCK_PROBES, n, right + diagonal_offset)
        # Summing across lanes is much of a short row's work, and panels need none. Many probes repay making them.
        in_panels = (right - left) // _PANEL * _PANEL if bottom - top >= _PROBES_FOR_PANELS else 0
        for column in range(in_panels):
            for k in range(words):
                at = (column // _PANEL * words + k) * _PANEL + column % _PANEL
                poke(panels, at, peek(gallery, (left + column) * words + k))
        for row in range(top, bottom):
            for column in range(0, in_panels, _PANEL):
                store(out, row * m + left + column, _across_lanes(probes, row * words, panels, column * words) / bits)
            for column in range(left + in_panels, right - 3, 4):
                store(out, row * m + column, _against_four(probes, row * words, gallery, column * words, words) / bits)
            for column in range(right - (right - left) % 4, right):
                poke(
                    out,
                    row * m + column,
                    lane_sum(_against_four(probes, row * words, gallery, column * words, 0)) / 4 / bits,
                )


def as_words(rows: Array) -> Array:
    """Convert rows of packed integers, or of truth values, to the words that the kernel takes."""
    if rows.dtype == bool:
        rows = np.packbits(rows, axis=1)
    octets = np.ascontiguousarray(rows, None if rows.dtype.isnative else rows.dtype.newbyteorder()).view(np.uint8)
    spare = -octets.shape[1] % (8 * WORDS)
    return (np.pad(octets, ((0, 0), (0, spare))) if spare else octets).view(np.uint64)


def differing_shares(probes: Array, gallery: Array, bits: int, diagonal_offset: int) -> Array:
    """Give the distances of rows from `as_words`. Pairs with row ≥ column + diagonal_offset may be left 0."""
    (n, words), m = probes.shape, len(gallery)
    out, block = np.zeros((n, m)), max(_BLOCK_BYTES // (8 * words) // _PANEL, 1) * _PANEL
    tasks = -(-n // BLOCK_PROBES) * -(-m // block)
    task_ns, scratch = n * m * (1 + words / 5) / max(tasks, 1), Scratch(block * words, np.uint64)
    shares.run(tasks, task_ns, probes, gallery, bits, block, diagonal_offset, scratch, out)
    return out
