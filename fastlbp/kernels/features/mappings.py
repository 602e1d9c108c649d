"""From binary patterns to the classes that histograms count."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, inline
from fastlbp.kernels.vectors.lookup import look_up
from fastlbp.kernels.vectors.simd import count_ones, load, minimum, peek, poke, store, where, zeros_like

LANES = 64
_TASK = 64 * LANES


def _run(kernel: Kernel, codes: Array, dtype: Any, *arguments: Any) -> Array:
    """Apply a kernel to codes of any shape. Its last vector overlaps the one before, so it needs one whole."""
    flat = codes.reshape(-1)
    if flat.size < LANES:
        flat = np.concatenate([flat, np.zeros(LANES, flat.dtype)])
    out = np.empty(flat.size, dtype)
    kernel.run(-(-flat.size // _TASK), 0.4 * _TASK, flat, *arguments, out)
    return out[: codes.size].reshape(codes.shape)


@inline
def labels_of(codes: Any, table: Array) -> Any:
    """table[codes], for bytes, by 16 byte shuffles."""
    low, high, labels = codes & 15, codes >> 4, zeros_like(codes)
    for row in range(16):
        labels = where(high == row, look_up(table, (16 * row,), low), labels)
    return labels


@Kernel
def _relabel_bytes(start: int, stop: int, worker: int, codes: Array, table: Array, out: Array) -> None:
    """out = table[codes]. A task is _TASK codes.

    codes  (n ≥ LANES,) uint8
    table  (256,) uint8
    out    (n,) uint8
    """
    for first in range(start * _TASK, min(stop * _TASK, len(codes)), LANES):
        at = min(first, len(codes) - LANES)
        store(out, at, labels_of(load(codes, at, LANES), table))


@Kernel
def _relabel(start: int, stop: int, worker: int, codes: Array, table: Array, out: Array) -> None:
    """out = table[codes], one at a time. A task is _TASK codes.

    codes  (n,) unsigned integers, each under len(table), which is not checked
    table  (·,) integers
    out    (n,) of the table's type
    """
    for at in range(start * _TASK, min(stop * _TASK, len(codes))):
        poke(out, at, peek(table, peek(codes, at)))


def relabel(codes: Array, table: Array) -> Array:
    """`table[codes]`."""
    all_bytes = codes.dtype == table.dtype == np.uint8 and len(table) == 256
    return _run(_relabel_bytes if all_bytes else _relabel, codes, table.dtype, table)


@inline
def _rotated(code: Any, points: int) -> Any:
    """A pattern of `points` bits, rotated right by one."""
    return (code >> 1) | ((code & 1) << (points - 1))


@Kernel
def _least_rotations(start: int, stop: int, worker: int, codes: Array, points: int, out: Array) -> None:
    """out = minₖ ROR(code, k), the rotation-invariant pattern. A task is _TASK codes.

    codes   (n ≥ 32,) uint32
    points  the bits of a pattern
    out     (n,) uint32
    """
    for first in range(start * _TASK, min(stop * _TASK, len(codes)), 32):
        at = min(first, len(codes) - 32)
        least = code = load(codes, at, 32)
        for _ in range(points - 1):
            code = _rotated(code, points)
            least = minimum(least, code)
        store(out, at, least)


def least_rotations(codes: Array, points: int) -> Array:
    """The smallest value among the rotations of each pattern."""
    return _run(_least_rotations, codes.astype(np.uint32, copy=False), np.uint32, points)


@Kernel
def _runs(start: int, stop: int, worker: int, codes: Array, points: int, out: Array) -> None:
    """out = ones · points + top where a pattern has at most one circular run of ones, and else points² + 1.

    top is the highest bit of that run, or 0 where all bits are equal. A task is _TASK codes.

    codes   (n ≥ 16,) uint32
    points  the bits of a pattern
    out     (n,) uint32
    """
    for first in range(start * _TASK, min(stop * _TASK, len(codes)), 16):
        at = min(first, len(codes) - 16)
        code = load(codes, at, 16)
        tops = code & (code ^ _rotated(code, points))  # the highest bit of each run of ones
        key = count_ones(code) * points + where(tops == 0, 0, count_ones(tops - 1))
        store(out, at, where((tops & (tops - 1)) == 0, key, points * points + 1))


def run_keys(codes: Array, points: int) -> Array:
    """Ones × points + the highest bit of their run for uniform patterns, and points² + 1 for the rest."""
    return _run(_runs, codes.astype(np.uint32, copy=False), np.uint32, points)
