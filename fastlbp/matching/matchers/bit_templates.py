"""Turns a coding method's description of its distance into a plan for the Hamming kernel."""

from itertools import pairwise, product
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.kernels.distances import hamming
from fastlbp.matching.matchers.base import Matcher, Packed
from fastlbp.methods.coding import CodingMethod, Search, Symbol, hamming_costs

MOST_LOOKUPS = 200_000_000

_Bits = list[tuple[int, int]]  # the plane and cell offset of each bit of a symbol


class _Layers:
    """The symbols that stand at each cell, and those that stand for the spare bits of a few cells together."""

    def __init__(self, symbols: list[Symbol], stride: int) -> None:
        self.bits: list[_Bits] = [[(plane, 0) for plane in symbol.planes] for symbol in symbols]
        self.costs = [symbol.costs for symbol in symbols]
        self.last, self.group = len(symbols) - 1, 1
        spare = symbols[-1].planes
        if len(spare) < 4 and np.array_equal(symbols[-1].costs, hamming_costs(len(spare))):
            self.group = 2 if len(spare) == 2 else 4
            run = [(plane, cell * stride) for cell in range(self.group) for plane in spare]
            self.bits += [run[first : first + 4] for first in range(0, len(run), 4)]
            self.costs += [hamming_costs(4)] * (len(run) // 4)

    def along_row(self, count: int) -> Array:
        """The (layer, step along the row) of each look-up that covers `count` cells."""
        grouped = count - count % self.group if self.group > 1 else 0
        found = [(layer, step) for layer in range(self.last) for step in range(count)]
        found += product(range(self.last + 1, len(self.bits)), range(0, grouped, self.group))
        found += [(self.last, step) for step in range(grouped, count)]
        return np.array(found, np.int64).reshape(-1, 2)

    def arrays(self) -> tuple[Array, Array]:
        sources = np.array([bits + [(-1, 0)] * (4 - len(bits)) for bits in self.bits], np.int64)
        return sources, np.array([np.pad(costs, (0, 16 - len(costs))) for costs in self.costs], np.uint8)


def _overlaps(length: int, patches: int, shift: int) -> list[range]:
    """For each patch along an axis, its midway cells that lie on both templates at this shift, either way."""
    edges = np.searchsorted((2 * np.arange(length) + 1) * patches // (2 * length), np.arange(patches + 1))
    return [range(max(low, shift // 2), min(high, length - (shift + 1) // 2)) for low, high in pairwise(edges)]


def _plan(method: CodingMethod, symbols: list[Symbol], height: int, width: int) -> hamming.Plan:
    search = method.search()
    stride, cells = 2 if search.checkerboard else 1, height * width
    layers = _Layers(symbols, stride)
    if search.views * len(search.shifts) * cells * len(layers.costs) > MOST_LOOKUPS:
        raise InputError(f"{method.name} would compare over {MOST_LOOKUPS:,} cells a pair: use a smaller shift or grid")
    row_offsets = [layers.along_row(count) @ (cells, stride) for count in range(width + 1)]
    longest = 255 // max(int(costs.max()) for costs in layers.costs)
    members, cell_cost = _blocks(search), method.cell_cost(symbols)
    # A patch whose costs could pass 16 bits is summed in parts.
    side = [-(-length // search.patches) for length in (height, width)]
    parts = -(-side[0] * max(map(len, row_offsets[: side[1] + 1])) // (longest * 256)) or 1
    shifts: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for dy, dx in search.shifts:
        shifts.setdefault((abs(dy), abs(dx)), []).append((dy, dx))

    offsets: list[Array] = []
    segments: list[tuple[int, int, int]] = []
    kinds, entries = [], 0
    for (reach_y, reach_x), moves in shifts.items():
        first, compared = len(segments), []
        areas = product(_overlaps(height, search.patches, reach_y), _overlaps(width, search.patches, reach_x))
        for patch, (ys, xs) in enumerate(areas):
            runs = [(y, xs[(xs.start + y) % stride :: stride]) for y in ys]
            compared.append(sum(len(run) for _, run in runs))
            rows = [row_offsets[len(run)] + (y * width + run.start) for y, run in runs]
            end = entries + sum(map(len, rows))
            for k in range(max(parts, -(-(end - entries) // longest))):
                start, part = min(entries + k * longest, end), patch * parts + k % parts
                segments.append((start, min(start + longest, end), ~part if k < parts else part))
            offsets += rows
            entries = end
        totals = np.array(compared)[members].sum(axis=1) * cell_cost
        kinds.append((moves, first, len(segments), totals, search.penalty * (reach_y**2 + reach_x**2)))
    if not kinds[0][3].all() or max(search.shifts)[0] >= min(height, width):
        raise InputError(f"a grid of {height}×{width} cells is too small for the shifts and blocks of {method.name}")

    poses: list[tuple[int, int]] = []
    classes, view_size = [], len(layers.costs) * cells
    for view, (moves, first, last, *_) in product(range(search.views), kinds):
        classes.append((len(poses), len(poses) + len(moves), first, last))
        # Each template moves half of the way, the odd cell always the same way round: that is symmetric.
        poses += [
            (
                view * view_size - (-dy // 2) * width - (-dx // 2),
                (search.views - 1 - view) * view_size - dy // 2 * width - dx // 2,
            )
            for dy, dx in moves
        ]
    return hamming.Plan(
        *layers.arrays(),
        np.concatenate(offsets).astype(np.uint32),
        np.array(segments, np.int64),
        np.array(poses, np.int64),
        np.array(classes, np.int64),
        np.add.outer(members * parts, np.arange(parts)).reshape(len(members), -1),
        np.array([totals for *_, totals, _ in kinds] * search.views, np.float32),
        np.array([penalty for *_, penalty in kinds] * search.views, np.float32),
    )


def _blocks(search: Search) -> Array:
    patches = np.arange(search.patches**2).reshape(search.patches, search.patches)
    side = min(2, search.patches)
    return np.lib.stride_tricks.sliding_window_view(patches, (side, side)).reshape(-1, side * side)


class BitMatcher(Matcher):
    name = "hamming"
    lanes = hamming.PANEL
    worst = 1.0

    def __init__(self, method: CodingMethod, grid: tuple[int, int], symbols: list[Symbol] | None = None) -> None:
        self.method, self.cells = method, grid[0] * grid[1]
        self.plan = _plan(method, symbols or method.symbols(), *grid)
        self.pair_ns = hamming.lookups(self.plan) / 150
        self.packed_bytes = 2 * method.search().views * len(self.plan.costs) * self.cells

    def probes(self, rows: Array) -> Any:
        return self.prepared(CodingMethod.packed_bits(rows))

    def prepared(self, bits: Array) -> Array:
        return hamming.table_offsets(bits, self.plan, self.cells)

    def gallery(self, rows: Array) -> Packed:
        return Packed(self.lanes, (hamming.bit_panels(CodingMethod.packed_bits(rows)),))

    def score(self, probes: Any, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        return hamming.code_distances(self.plan, probes, gallery.by_panel[0], shape, diagonal_offset, self.pair_ns)
