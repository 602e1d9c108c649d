"""Turns a coding method's description of its distance into a plan for the Hamming kernel."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.kernels.distances.hamming import plan as hamming
from fastlbp.methods.coding import CodingMethod, Search, Symbol, hamming_costs, square_shifts

MOST_LOOKUPS = 200_000_000

_LONGEST_SEGMENT = 128  # whose symbols stay in L1
_MOST_PAIRED_TABLES = 15  # whose rows a 16-bit offset can reach
_VIEWS_TOGETHER = 3
_NONE = np.empty(0, np.int64)

_Bits = list[tuple[int, int]]  # the plane and cell offset of each bit of a symbol


class _Layers:
    """The symbols that stand at each cell, and those that stand for the spare bits of a few cells together."""

    def __init__(self, symbols: list[Symbol], stride: int) -> None:
        self.bits: list[_Bits] = [[(plane, 0) for plane in symbol.planes] for symbol in symbols]
        # With a common factor taken out, more costs fit a nibble.
        self.weights = [int(np.gcd.reduce(symbol.costs.astype(int), None)) or 1 for symbol in symbols]
        self.costs = [symbol.costs // weight for symbol, weight in zip(symbols, self.weights, strict=True)]
        self.last, self.group = len(symbols) - 1, 1
        spare = symbols[-1].planes
        if len(spare) < 4 and np.array_equal(self.costs[-1], hamming_costs(len(spare))):
            self.group = 2 if len(spare) == 2 else 4
            run = [(plane, cell * stride) for cell in range(self.group) for plane in spare]
            self.bits += [run[first : first + 4] for first in range(0, len(run), 4)]
            self.costs += [hamming_costs(4)] * (len(run) // 4)
            self.weights += self.weights[-1:] * (len(run) // 4)

    def along_row(self, count: int) -> Array:
        """The (layer, step along the row) of each look-up that covers `count` cells."""
        grouped = count - count % self.group if self.group > 1 else 0
        found = [(layer, step) for layer in range(self.last) for step in range(count)]
        found += product(range(self.last + 1, len(self.bits)), range(0, grouped, self.group))
        found += [(self.last, step) for step in range(grouped, count)]
        return np.array(found, np.int64).reshape(-1, 2)

    def sources(self) -> Array:
        """With a last layer that has no bits."""
        rows = [bits + [(hamming.NO_PLANE, 0)] * (4 - len(bits)) for bits in [*self.bits, []]]
        return np.array(rows, hamming.SOURCE)

    def cost_tables(self) -> tuple[Array, Array]:
        """The distinct tables, since each takes room in L1, and that of each layer."""
        whole = [
            hamming_costs(4) if np.array_equal(own, hamming_costs(4)[: len(own), : len(own)]) else own
            for own in self.costs
        ]
        padded = np.array([*(np.pad(own, (0, 16 - len(own))) for own in whole), np.zeros((16, 16))], np.uint8)
        tables, numbers = np.unique(padded, axis=0, return_inverse=True)
        if tables.max() <= hamming.MOST_PAIRED_COST and len(tables) <= _MOST_PAIRED_TABLES:
            of_two = tables[:, np.newaxis] + 16 * tables[:, :, np.newaxis]
            tables = np.concatenate([tables, of_two.reshape(len(tables), 256, 16)], axis=1)
        return tables, numbers.reshape(-1)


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


def planned(method: CodingMethod, symbols: list[Symbol], height: int, width: int) -> hamming.Plan:
    search = method.search()
    stride = 2 if search.checkerboard else 1
    pitch = width + (7 - width) % 32  # so that the rows of a patch fall into different sets of the cache
    layer_size = height * pitch + 16
    layers = _Layers(symbols, stride)
    if len(search.meetings()) * len(search.shifts) * height * len(layers.along_row(width // stride)) > MOST_LOOKUPS:
        raise InputError(f"{method.name} would compare over {MOST_LOOKUPS:,} cells a pair: use a smaller shift or grid")
    row_offsets = [layers.along_row(count) @ (layer_size, stride) for count in range(width + 1)]
    costs, tables = layers.cost_tables()
    dearest, weights = int(costs[:, :16].max()), np.array(layers.weights)
    longest = min(255 // dearest, _LONGEST_SEGMENT) // hamming.STEP * hamming.STEP
    members, cell_cost = _blocks(search), method.cell_cost(symbols)
    # A patch whose costs could pass 16 bits is summed in parts.
    patch_height, patch_width = (-(-length // search.patches) for length in (height, width))
    most_segments = patch_height * max(map(len, row_offsets[: patch_width + 1])) // longest + len(set(layers.weights))
    parts = -(-most_segments // (0xFFFF // (longest * dearest * int(weights.max()))))
    shifts: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for dy, dx in search.shifts:
        shifts.setdefault((abs(dy), abs(dx)), []).append((dy, dx))
    farthest = max(map(max, shifts))
    if search.tethered:  # it takes a whole square of shifts. Those left out count as one that leaves no overlap.
        shifts[height, width] = [shift for shift in _square(farthest) if shift not in search.shifts]

    offsets: list[Array] = []
    segments: list[tuple[int, int, int, int]] = []
    reaches: list[_Reach] = []
    entries = 0
    for (reach_y, reach_x), moves in shifts.items():
        first, compared = len(segments), []
        areas = product(_overlaps(height, search.patches, reach_y), _overlaps(width, search.patches, reach_x))
        for patch, (ys, xs) in enumerate(areas):
            runs = [(y, xs[(xs.start + y) % stride :: stride]) for y in ys]
            compared.append(sum(len(run) for _, run in runs))
            cells = np.concatenate([_NONE, *(row_offsets[len(run)] + (y * pitch + run.start) for y, run in runs)])
            pieces = list(_pieces(cells, weights, layer_size, longest))
            for k, (piece, weight) in enumerate(pieces + [(_NONE, 1)] * (parts - len(pieces))):
                part = patch * parts + k % parts
                segments.append((entries, entries + len(piece), weight, ~part if k < parts else part))
                offsets.append(piece)
                entries += len(piece)
        if not any(compared):
            del segments[first:]
        totals = np.array(compared)[members].sum(axis=1) * cell_cost
        reaches.append(_Reach(moves, range(first, len(segments)), totals, search.penalty * (reach_y**2 + reach_x**2)))
    if not reaches[0].totals.all() or max(search.shifts)[0] >= min(height, width):
        raise InputError(f"a grid of {height}×{width} cells is too small for the shifts and blocks of {method.name}")

    side = 2 * farthest + 1 if search.tethered else 0
    if search.tethered:
        alone = {shift: reach._replace(shifts=[shift]) for reach in reaches for shift in reach.shifts}
        reaches = [alone[shift] for shift in _square(farthest)]
    compared_totals = np.array([reach.totals for reach in reaches] * len(_together(search)))
    totals = np.broadcast_to(compared_totals.max(axis=0), compared_totals.shape) if side else compared_totals
    poses, classes = _poses(reaches, search, len(tables) * layer_size, pitch)
    return hamming.Plan(
        sources=layers.sources(),
        places=np.add.outer(pitch * np.arange(height), np.arange(width)).ravel(),
        width=width,
        layer_size=layer_size,
        costs=costs,
        tables=tables,
        offsets=np.concatenate(offsets).astype(np.uint32),
        segments=np.array(segments, hamming.SEGMENT),
        poses=poses,
        classes=classes,
        members=np.add.outer(members * parts, np.arange(parts)).reshape(len(members), -1),
        patches=search.patches**2 * parts,
        wide=bool((totals[0].sum() if side else totals.max()) >= 2**16),
        totals=np.ascontiguousarray(totals, np.float32),
        penalties=np.array([reach.penalty for reach in reaches] * len(_together(search)), np.float32),
        side=side,
        unseen=((totals - compared_totals) // 2).astype(np.uint32),  # by chance, half of the bits differ
    )


def _pieces(offsets: Array, weights: Array, layer_size: int, longest: int) -> Iterator[tuple[Array, int]]:
    """A patch's look-ups as segments, each with its weight."""
    own_weights = weights[offsets // layer_size]
    for weight in set(own_weights.tolist()):
        alike = offsets[own_weights == weight]
        free = len(weights) * layer_size + alike[0] % layer_size  # in the last layer, at a cell that is compared
        alike = np.concatenate([alike, np.full(-len(alike) % hamming.STEP, free)])
        for first in range(0, len(alike), longest):
            yield alike[first : first + longest], weight


def _square(reach: int) -> list[tuple[int, int]]:
    """Shifts, row by row."""
    return sorted(square_shifts(reach))


def _together(search: Search) -> list[Sequence[tuple[int, int]]]:
    """The pairs of views, in the groups that share their classes of poses."""
    meetings, size = search.meetings(), 1 if search.tethered else _VIEWS_TOGETHER
    return [meetings[first : first + size] for first in range(0, len(meetings), size)]


def _poses(reaches: list[_Reach], search: Search, view_size: int, pitch: int) -> tuple[Array, Array]:
    """The plan's poses and their classes: every shift in every pair of views."""
    poses: list[tuple[int, int]] = []
    classes = []
    for meetings, reach in product(_together(search), reaches):
        end = len(poses) + len(meetings) * len(reach.shifts)
        classes.append((len(poses), end, reach.segments.start, reach.segments.stop))
        for (probe_view, gallery_view), (dy, dx) in product(meetings, reach.shifts):
            # Each template moves half of the way, the odd cell always the same way round: that is symmetric.
            probe_at = probe_view * view_size - (-dy // 2) * pitch - (-dx // 2)
            gallery_at = gallery_view * view_size - dy // 2 * pitch - dx // 2
            poses.append((probe_at, gallery_at))
    return np.array(poses, hamming.POSE), np.array(classes, hamming.POSE_CLASS)


def _blocks(search: Search) -> Array:
    """(blocks, patches of a block): every 2×2 of neighbouring patches, or the only one."""
    patches = np.arange(search.patches**2).reshape(search.patches, search.patches)
    across = min(2, search.patches)
    return np.lib.stride_tricks.sliding_window_view(patches, (across, across)).reshape(-1, across**2)
