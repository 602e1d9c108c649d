"""Turns packed bits into the symbols that the search reads, with a panel of images across the lanes."""

import math
from typing import Any

import numpy as np

from fastlbp.arrays import CACHE_LINE, Array, aligned_empty
from fastlbp.kernels.compiling.jit import Kernel, inline
from fastlbp.kernels.distances.hamming.plan import NO_PLANE, Plan
from fastlbp.kernels.vectors.copying import transpose_square
from fastlbp.kernels.vectors.simd import lane_count, load_like, peek, poke, splat, store

PANEL = 128  # gallery images scored together
PROBE_PANEL = 64  # probes that share a panel's symbols while they are in L1

_SQUARE = 16


@Kernel
def _transpose(start: int, stop: int, worker: int, rows: Array, panels: Array) -> None:
    """panels[panel, byte, lane] = rows[panel · lanes + lane, byte], and 0 past the last row. A task is a panel.

    rows    (n, size) uint8: templates, flattened
    panels  (⌈n / lanes⌉, views, planes, bytes, lanes) uint8, with views · planes · bytes = size
    """
    (count, size), lanes = rows.shape, panels.shape[4]
    for panel in range(start, stop):
        images = min(lanes, count - panel * lanes)
        in_squares = images - images % _SQUARE if size >= _SQUARE else 0
        for at in range(0, size * lanes if images < lanes else 0, PROBE_PANEL):
            store(panels, panel * size * lanes + at, splat(np.uint8(0), PROBE_PANEL))
        for line in range(0, size, CACHE_LINE):
            for lane in range(0, in_squares, _SQUARE):
                for first in range(line, min(line + CACHE_LINE, size), _SQUARE):
                    byte = min(first, size - _SQUARE)
                    source, target = (panel * lanes + lane) * size + byte, (panel * size + byte) * lanes + lane
                    transpose_square(_SQUARE, rows, source, size, panels, target, lanes)
        for lane in range(in_squares, images):
            for byte in range(size):
                poke(panels, (panel * size + byte) * lanes + lane, peek(rows, (panel * lanes + lane) * size + byte))


def bit_panels(bits: Array, lanes: int) -> Array:
    """Templates shaped (n, views, planes, bytes), with each panel's images across the last axis."""
    if lanes == 1:
        return np.ascontiguousarray(bits)[..., np.newaxis]
    panels = aligned_empty((-(-len(bits) // lanes), *bits.shape[1:], lanes), np.uint8)
    rows = np.ascontiguousarray(bits).reshape(len(bits), math.prod(bits.shape[1:]))
    _transpose.run(len(panels), 0.25 * lanes * rows.shape[1], rows, panels)
    return panels


@inline
def _eight_cells(panels: Array, view_at: int, source: Any, byte: int, zeros: Any) -> Any:
    """One bit of the symbols of the eight cells of a `byte`, for each image of a panel."""
    size = panels.shape[3]
    if source.plane == NO_PLANE:
        return zeros
    plane_at = view_at + source.plane * size
    bits = load_like(panels, (plane_at + byte) * lane_count(zeros), zeros)
    if source.cells_on == 0:
        return bits
    after = load_like(panels, (plane_at + min(byte + 1, size - 1)) * lane_count(zeros), zeros)
    return bits >> (source.cells_on & 7) | after << (-source.cells_on & 7)


@inline
def _zipped(low: Any, high: Any, size: int, mask: int) -> Any:
    """Fields of `size` bits from `low` and `high` side by side: the even fields, which `mask` picks, and the odd."""
    return low & mask | (high & mask) << size, low >> size & mask | high & mask << size


@inline
def unpack(panels: Array, panel: int, view: int, plan: Plan, zeros: Any, symbols: Array) -> None:
    """Turn one view of a panel from bits into symbols, shaped (layers, cells, lanes). `zeros` has those lanes."""
    (_, views, planes, size, _), lanes = panels.shape, lane_count(zeros)
    view_at = (panel * views + view) * planes * size
    for layer in range(len(plan.sources)):
        first, second = peek(plan.sources, 4 * layer), peek(plan.sources, 4 * layer + 1)
        third, fourth = peek(plan.sources, 4 * layer + 2), peek(plan.sources, 4 * layer + 3)
        for byte in range(size):
            a, b = _eight_cells(panels, view_at, first, byte, zeros), _eight_cells(panels, view_at, second, byte, zeros)
            c, d = _eight_cells(panels, view_at, third, byte, zeros), _eight_cells(panels, view_at, fourth, byte, zeros)
            (low_even, low_odd), (high_even, high_odd) = _zipped(a, b, 1, 0x55), _zipped(c, d, 1, 0x55)
            cells_0_4, cells_2_6 = _zipped(low_even, high_even, 2, 0x33)
            cells_1_5, cells_3_7 = _zipped(low_odd, high_odd, 2, 0x33)
            at = 8 * (layer * size + byte) * lanes
            for two in (cells_0_4, cells_1_5, cells_2_6, cells_3_7):
                store(symbols, at, two & 15)
                store(symbols, at + 4 * lanes, two >> 4)
                at += lanes
