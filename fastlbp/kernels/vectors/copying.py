"""Moving elements between arrays."""

from typing import Any

import numpy as np
from numba import types

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, inline
from fastlbp.kernels.vectors.simd import (
    address,
    bitmask,
    convert,
    keep_rolled,
    load,
    maximum,
    minimum,
    peek,
    poke,
    primitive,
    shuffle,
    store,
)


@inline
def copy(source: Array, source_at: int, target: Array, target_at: int, count: int) -> None:
    """Copy `count` elements, and no more, converting them to the target's type."""
    if count < 16:
        for at in range(count):
            keep_rolled()
            store(target, target_at + at, convert(load(source, source_at + at, 1), target))
        return
    for at in range(0, count - 16, 16):
        store(target, target_at + at, convert(load(source, source_at + at, 16), target))
    store(target, target_at + count - 16, convert(load(source, source_at + count - 16, 16), target))  # it may overlap


@primitive
def transpose_square(
    typing: Any, side: Any, source: Any, source_at: Any, source_stride: Any, target: Any, target_at: Any, stride: Any
) -> Any:
    """`target[target_at + j · stride + i] = source[source_at + i · source_stride + j]`, for i and j under `side`."""
    size, half = side.literal_value, side.literal_value // 2

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(kind: Any, array: Any, at: Any, step: Any) -> list[Any]:
            offsets = [builder.add(at, builder.mul(step, step.type(row))) for row in range(size)]
            return [address(context, builder, kind, array, offset, size) for offset in offsets]

        vectors = [builder.load(row, align=1) for row in rows(source, *values[1:4])]
        zipped = [[first + lane // 2 + lane % 2 * size for lane in range(size)] for first in (0, half)]
        for _ in range(half.bit_length()):
            vectors = [shuffle(builder, vectors[i], vectors[i + half], lanes) for i in range(half) for lanes in zipped]
        for vector, row in zip(vectors, rows(target, *values[4:]), strict=True):
            builder.store(vector, row, align=1)

    return types.none(side, source, types.intp, types.intp, target, types.intp, types.intp), generate


@Kernel
def _narrow(start: int, stop: int, worker: int, rows: Array, counts: Array, wrong: Array) -> None:
    """counts = rows, as uint16, until a value is found that is not a whole number from 0 to 65,535. A task is a row.

    rows    (n, bins ≥ 16): 32- or 64-bit numbers
    counts  (n, bins) uint16: the result
    wrong   (1,) uint8, zero: set to 1 at such a value, which stops every worker
    """
    bins = rows.shape[1]
    for row in range(start, stop):
        if peek(wrong, 0):
            return
        differing = 0
        for first in range(0, bins, 16):
            at = row * bins + min(first, bins - 16)
            values = load(rows, at, 16)
            whole = convert(minimum(maximum(values, 0), 65535), np.int32)
            differing |= bitmask(convert(whole, values) == values) ^ 0xFFFF
            store(counts, at, convert(whole, np.uint16))
        if differing:
            poke(wrong, 0, True)


def as_uint16(rows: Array) -> Array | None:
    """Rows of 16 or more 32- or 64-bit numbers as uint16, or None unless all are whole and fit."""
    counts, wrong = np.empty(rows.shape, np.uint16), np.zeros(1, np.uint8)
    _narrow.run(len(rows), rows.shape[1], rows, counts, wrong)
    return None if wrong[0] else counts
