"""From packed bits to what the search reads: the gallery's symbols across the lanes, and the probes' table rows."""

import math
from typing import Any

import numpy as np

from fastlbp.arrays import Array, aligned_empty
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.distances.hamming.plan import NO_PLANE, Plan
from fastlbp.kernels.vectors.copying import transpose_8_by_8
from fastlbp.kernels.vectors.simd import convert, lane_count, load, load_like, peek, poke, splat, store, where

PANEL = 128  # gallery images scored together
NARROW_PANEL = 32  # the same, for one probe and a few images

_BITS_OF_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, np.newaxis], axis=1, bitorder="little")


@Kernel
def _transpose(start: int, stop: int, worker: int, rows: Array, panels: Array) -> None:
    """panels[panel, byte, lane] = rows[panel · lanes + lane, byte], and 0 past the last row. A task is a panel.

    rows    (n, size) uint8: templates, flattened
    panels  (⌈n / lanes⌉, views, planes, bytes, lanes) uint8, with views · planes · bytes = size
    """
    (count, size), lanes = rows.shape, panels.shape[4]
    for panel in range(start, stop):
        images = min(lanes, count - panel * lanes)
        in_eights = images - images % 8 if size >= 8 else 0
        for at in range(0, size * lanes if images < lanes else 0, NARROW_PANEL):
            store(panels, panel * size * lanes + at, splat(np.uint8(0), NARROW_PANEL))
        for lane in range(0, in_eights, 8):
            for first in range(0, size, 8):
                byte = min(first, size - 8)
                source, target = (panel * lanes + lane) * size + byte, (panel * size + byte) * lanes + lane
                transpose_8_by_8(rows, source, size, panels, target, lanes)
        for lane in range(in_eights, images):
            for byte in range(size):
                poke(panels, (panel * size + byte) * lanes + lane, peek(rows, (panel * lanes + lane) * size + byte))


def bit_panels(bits: Array, lanes: int) -> Array:
    """Templates shaped (n, views, planes, bytes), with each panel's images across the last axis."""
    panels = aligned_empty((-(-len(bits) // lanes), *bits.shape[1:], lanes), np.uint8)
    rows = np.ascontiguousarray(bits).reshape(len(bits), math.prod(bits.shape[1:]))
    _transpose.run(len(panels), 0.25 * lanes * rows.shape[1], rows, panels)
    return panels


@inline
def _source(plan: Plan, layer: int, bit: int, view_at: int, size: int) -> tuple[int, int, int]:
    """Where the plane of a symbol's bit starts, the cells on from the symbol's own, and the bit's value."""
    source = peek(plan.sources, 4 * layer + bit)
    return view_at + max(source.plane, 0) * size, source.cells_on, (source.plane > NO_PLANE) << bit


@inline
def _with_bit(symbol: Any, source: tuple[int, int, int], panels: Array, cell: int, cells: int) -> Any:
    plane_at, cells_on, value = source
    place = min(cell + cells_on, cells - 1)
    chosen = load_like(panels, (plane_at + (place >> 3)) * lane_count(symbol), symbol) & (1 << (place & 7))
    return where(chosen != 0, symbol | value, symbol)


@inline
def unpack(panels: Array, panel: int, plan: Plan, zeros: Any, symbols: Array) -> None:
    """From a panel's bits to its symbols, shaped (views, layers, layer_size, lanes). It skips the last layer."""
    (_, views, planes, size, _), layers, cells = panels.shape, len(plan.sources), len(plan.places)
    for view in range(views):
        view_at = (panel * views + view) * planes * size
        for layer in range(layers - 1):
            a, b = _source(plan, layer, 0, view_at, size), _source(plan, layer, 1, view_at, size)
            c, d = _source(plan, layer, 2, view_at, size), _source(plan, layer, 3, view_at, size)
            for cell in range(cells):
                symbol = _with_bit(_with_bit(zeros, a, panels, cell, cells), b, panels, cell, cells)
                if c[2]:
                    symbol = _with_bit(_with_bit(symbol, c, panels, cell, cells), d, panels, cell, cells)
                at = (view * layers + layer) * plan.layer_size + peek(plan.places, cell)
                store(symbols, at * lane_count(zeros), symbol)


@Kernel
def _rows(
    start: int,
    stop: int,
    worker: int,
    bits: Array,
    plan: Plan,
    paired: bool,
    of_bytes: Array,
    scratch: Array,
    out: Array,
) -> None:
    """out[k, view, layer, place] = where the costs of probe k's symbol start in `plan.costs`. A task is a row of out.

    bits      (n, views, planes, bytes) uint8
    plan      see `Plan`
    paired    row k stands for probes 2k and 2k + 1; n is even
    of_bytes  (256, 8) uint8: the bits of each byte, the lowest first
    scratch   (workers, 2 · planes · (8 · bytes + 64)) uint8: one view's bits, a byte each
    out       (·, views, layers, layer_size) uint16
    """
    (_, views, planes, size), layers, cells = bits.shape, len(plan.sources), len(plan.places)
    unpacked, pitch = scratch[worker], 8 * size + 64
    for row in range(start, stop):
        for view in range(views):
            for nibble in range(1 + paired):
                view_at = ((2 * row + nibble if paired else row) * views + view) * planes * size
                for plane in range(planes):
                    for byte in range(size):
                        octet = load(of_bytes, 8 * np.int64(peek(bits, view_at + plane * size + byte)), 8)
                        store(unpacked, (nibble * planes + plane) * pitch + 8 * byte, octet)
            for layer in range(layers):
                table = (peek(plan.tables, layer) * plan.costs.shape[1] + 16 * paired) * 16
                at, cell = ((row * views + view) * layers + layer) * plan.layer_size, 0
                while cell < cells:  # a run may pass a row's end, into the gap or the next row, which is written later
                    found = splat(np.uint16(table), 16)
                    for bit in range(4 + 4 * paired):
                        source = peek(plan.sources, 4 * layer + bit % 4)
                        if source.plane > NO_PLANE:
                            plane_at = (bit // 4 * planes + source.plane) * pitch + cell + source.cells_on
                            found += (convert(load(unpacked, plane_at, 16), found) & 1) << (4 + bit)
                    store(out, at + peek(plan.places, cell), found)
                    cell = min(cell + 16, (cell // plan.width + 1) * plan.width)


def table_rows(bits: Array, plan: Plan, paired: bool) -> Array:
    """For each symbol of each probe, or of each two, where its row of `plan.costs` starts."""
    count, views, planes, size = bits.shape
    out = np.empty((count // (1 + paired), views, len(plan.sources), plan.layer_size), np.uint16)
    scratch = Scratch(2 * planes * (8 * size + 64), np.uint8)
    _rows.run(len(out), out[:1].size / 3, np.ascontiguousarray(bits), plan, paired, _BITS_OF_BYTES, scratch, out)
    return out
