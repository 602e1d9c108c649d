"""Turns a coding method's description of its distance into a plan for the Hamming kernel."""

from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.kernels.distances import hamming
from fastlbp.matching.matchers.base import Matcher, Packed
from fastlbp.methods.coding import CodingMethod, Search, Symbol, hamming_costs, square_shifts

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

    def sources(self) -> Array:
        return np.array([bits + [(hamming.NO_PLANE, 0)] * (4 - len(bits)) for bits in self.bits], hamming.SOURCE)

    def cost_tables(self) -> Array:
        return np.array([np.pad(costs, (0, 16 - len(costs))) for costs in self.costs], np.uint8)


class _Reach(NamedTuple):
    """The shifts (±dy, ±dx), which compare the same cells. In each pair of views they are one class of poses."""

    shifts: list[tuple[int, int]]
    segments: range
    totals: Array  # (blocks,)
    penalty: float


def _overlaps(length: int, patches: int, shift: int) -> list[range]:
    """For each patch along an axis, its midway cells that lie on both templates at this shift, either way."""
    edges = np.searchsorted((2 * np.arange(length) + 1) * patches // (2 * length), np.arange(patches + 1))
    return [range(max(low, shift // 2), min(high, length - (shift + 1) // 2)) for low, high in pairwise(edges)]


def _plan(method: CodingMethod, symbols: list[Symbol], height: int, width: int) -> hamming.Plan:
    search = method.search()
    stride, cells = 2 if search.checkerboard else 1, height * width
    layers = _Layers(symbols, stride)
    if len(search.meetings()) * len(search.shifts) * height * len(layers.along_row(width // stride)) > MOST_LOOKUPS:
        raise InputError(f"{method.name} would compare over {MOST_LOOKUPS:,} cells a pair: use a smaller shift or grid")
    row_offsets = [layers.along_row(count) @ (cells, stride) for count in range(width + 1)]
    longest = 255 // max(int(costs.max()) for costs in layers.costs)
    members, cell_cost = _blocks(search), method.cell_cost(symbols)
    # A patch whose costs could pass 16 bits is summed in parts.
    patch_height, patch_width = (-(-length // search.patches) for length in (height, width))
    parts = -(-patch_height * max(map(len, row_offsets[: patch_width + 1])) // (longest * 256)) or 1
    shifts: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for dy, dx in search.shifts:
        shifts.setdefault((abs(dy), abs(dx)), []).append((dy, dx))
    farthest = max(map(max, shifts))
    if search.tethered:  # it takes a whole square of shifts. Those left out count as one that leaves no overlap.
        shifts[height, width] = [shift for shift in _square(farthest) if shift not in search.shifts]

    offsets: list[Array] = []
    segments: list[tuple[int, int, int]] = []
    reaches: list[_Reach] = []
    entries = 0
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
        reaches.append(_Reach(moves, range(first, len(segments)), totals, search.penalty * (reach_y**2 + reach_x**2)))
    if not reaches[0].totals.all() or max(search.shifts)[0] >= min(height, width):
        raise InputError(f"a grid of {height}×{width} cells is too small for the shifts and blocks of {method.name}")

    side = 2 * farthest + 1 if search.tethered else 0
    if search.tethered:
        alone = {shift: reach._replace(shifts=[shift]) for reach in reaches for shift in reach.shifts}
        reaches = [alone[shift] for shift in _square(farthest)]
    compared_totals = np.array([reach.totals for reach in reaches] * len(search.meetings()))
    totals = np.broadcast_to(compared_totals.max(axis=0), compared_totals.shape) if side else compared_totals
    poses, classes = _poses(reaches, search, len(layers.costs) * cells, width)
    return hamming.Plan(
        sources=layers.sources(),
        costs=layers.cost_tables(),
        offsets=np.concatenate(offsets).astype(np.uint32),
        segments=np.array(segments, hamming.SEGMENT),
        poses=poses,
        classes=classes,
        members=np.add.outer(members * parts, np.arange(parts)).reshape(len(members), -1),
        totals=np.ascontiguousarray(totals, np.float32),
        penalties=np.array([reach.penalty for reach in reaches] * len(search.meetings()), np.float32),
        side=side,
        unseen=((totals - compared_totals) // 2).astype(np.uint32),  # by chance, half of the bits differ
    )


def _square(reach: int) -> list[tuple[int, int]]:
    """Shifts, row by row."""
    return sorted(square_shifts(reach))


def _poses(reaches: list[_Reach], search: Search, view_size: int, width: int) -> tuple[Array, Array]:
    """The plan's poses and their classes: every shift in every pair of views."""
    poses: list[tuple[int, int]] = []
    classes = []
    for (probe_view, gallery_view), reach in product(search.meetings(), reaches):
        classes.append((len(poses), len(poses) + len(reach.shifts), reach.segments.start, reach.segments.stop))
        for dy, dx in reach.shifts:
            # Each template moves half of the way, the odd cell always the same way round: that is symmetric.
            probe_at = probe_view * view_size - (-dy // 2) * width - (-dx // 2)
            gallery_at = gallery_view * view_size - dy // 2 * width - dx // 2
            poses.append((probe_at, gallery_at))
    return np.array(poses, hamming.POSE), np.array(classes, hamming.POSE_CLASS)


def _blocks(search: Search) -> Array:
    """(blocks, patches of a block): every 2×2 of neighbouring patches, or the only one."""
    patches = np.arange(search.patches**2).reshape(search.patches, search.patches)
    across = min(2, search.patches)
    return np.lib.stride_tricks.sliding_window_view(patches, (across, across)).reshape(-1, across**2)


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
