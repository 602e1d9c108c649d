"""The distance of a coding method's bit templates, and the plan by which the Hamming kernel computes it."""

import math
from functools import cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastlbp.arrays import Array, round_up
from fastlbp.errors import InputError
from fastlbp.kernels.distances import hamming_layout as hamming
from fastlbp.kernels.distances.hamming import code_distances
from fastlbp.kernels.distances.hamming_layout import PANEL, PROBE_PANEL, bit_panels, lookups
from fastlbp.matching.matchers import Matcher, Packed
from fastlbp.methods.coding import CodingMethod, Search, Symbol, hamming_costs, square_shifts, template_type

FEW_PAIRS = 3  # up to this many pairs are scored more quickly one by one than in a panel

_FEW_PROBES = 2  # these go against a panel one by one, which is quicker than a team that is half empty
_MOST_LOOKUPS = 200_000_000
_LOOKUPS_A_NS = 250
_MOST_PAIRED_TABLES = 15  # a 16-bit offset can reach the rows of this many tables
_MOST_MEMBERS = 256  # the sums of this many segments fit in 16 bits


class BitMatcher(Matcher):
    """Scores bit templates by the distance that their method describes. `symbols` replaces the method's own."""

    name = "hamming"
    lanes = PANEL
    worst = 1.0

    def __init__(self, method: CodingMethod, grid: tuple[int, int], symbols: list[Symbol] | None = None) -> None:
        self.method = method
        self.plan = _plan(method, symbols or method.symbols(), *grid)
        self.pair_ns = lookups(self.plan) / _LOOKUPS_A_NS
        self.packed_bytes = template_type(method, grid).itemsize
        self._by_lanes = {self.lanes: self}

    def sized(self, probes: int, gallery: int) -> Matcher:
        return self.with_lanes(1 if probes * gallery <= FEW_PAIRS else PANEL)

    def with_lanes(self, lanes: int) -> "BitMatcher":
        if lanes not in self._by_lanes:  # `copy.copy` would not do, because it goes through `__getstate__`
            vars(other := object.__new__(type(self))).update(vars(self), lanes=lanes)
            self._by_lanes[lanes] = other
        return self._by_lanes[lanes]

    def probes(self, rows: Array) -> Any:
        return self.prepared(CodingMethod.packed_bits(rows))

    def prepared(self, bits: Array) -> Array:
        return bit_panels(bits, 1 if len(bits) <= _FEW_PROBES or self.lanes == 1 else PROBE_PANEL)

    def gallery(self, rows: Array) -> Packed:
        return Packed(self.lanes, (bit_panels(CodingMethod.packed_bits(rows), self.lanes),))

    def score(self, probes: Any, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        return code_distances(self.plan, probes, gallery.by_panel[0], shape, diagonal_offset, self.pair_ns)


class _Layers:
    """The layers of symbols to look up. A layer lists the plane and the cell offset of each bit of its symbol.

    If a cell's last symbol has under four plain bits, further layers join those of neighbouring cells into one look-up.
    """

    def __init__(self, symbols: list[Symbol], stride: int) -> None:
        self.stride, self.last, self.cells_joined = stride, len(symbols) - 1, 1
        self.bits = [[(plane, 0) for plane in symbol.planes] for symbol in symbols]
        # With a common factor taken out, more costs fit a nibble.
        self.weights = [int(np.gcd.reduce(symbol.costs.astype(int), None)) or 1 for symbol in symbols]
        costs = [symbol.costs // weight for symbol, weight in zip(symbols, self.weights, strict=True)]
        spare = symbols[-1].planes
        if len(spare) < 4 and np.array_equal(costs[-1], hamming_costs(len(spare))):
            self.cells_joined = 2 if len(spare) == 2 else 4
            joined = [(plane, cell * stride) for cell in range(self.cells_joined) for plane in spare]
            for first in range(0, len(joined), 4):
                self.bits.append(joined[first : first + 4])
                self.weights.append(self.weights[-1])
                costs.append(hamming_costs(4))
        self.tables, self.table_numbers, self.paired = _cost_tables(costs)

    def along_row(self, count: int) -> Array:
        """List the layer, and the step along the row, of each look-up that is needed to cover `count` cells."""
        joined = count - count % self.cells_joined if self.cells_joined > 1 else 0
        lookups = [(layer, step) for layer in range(self.last) for step in range(count)]
        lookups += product(range(self.last + 1, len(self.bits)), range(0, joined, self.cells_joined))
        lookups += [(self.last, step) for step in range(joined, count)]
        return np.array(lookups, np.int64).reshape(-1, 2)


def _cost_tables(costs: list[Array]) -> tuple[Array, Array, bool]:
    """Give the distinct tables of costs, the number of each layer's table, and whether a row serves two probes."""
    plain = hamming_costs(4)
    whole = [plain if np.array_equal(own, plain[: len(own), : len(own)]) else own for own in costs]
    padded = np.array([np.pad(own, (0, 16 - len(own))) for own in whole], np.uint8)
    tables, numbers = np.unique(padded, axis=0, return_inverse=True)
    if paired := bool(tables.max() <= hamming.MOST_PAIRED_COST and len(tables) <= _MOST_PAIRED_TABLES):
        of_two = tables[:, np.newaxis] + 16 * tables[:, :, np.newaxis]
        tables = np.concatenate([tables, of_two.reshape(len(tables), 256, 16)], axis=1)
    return np.pad(tables, ((0, 0), (0, 1), (0, 0))), numbers.reshape(-1), paired


class _Overlap(NamedTuple):
    """The cells that lie on both templates under a shift. They are the same for all of the shifts (±dy, ±dx)."""

    segments: range
    terms: list[tuple[int, int]]  # for each block, the first of its terms and the end
    cells: Array  # how many are compared in each block


class _Sums:
    """Gathers the look-ups of a plan into segments, which sum in a byte, and those into terms, which sum in 16 bits."""

    def __init__(self, layers: _Layers, patches: int, height: int, width: int) -> None:
        self.layers, self.patches, self.height, self.width = layers, patches, height, width
        self.layer_cells = round_up(height * width, 8)
        self.row_offsets = [layers.along_row(count) @ (self.layer_cells, layers.stride) for count in range(width + 1)]
        # A segment holds look-ups of one kind, which means the same table, weight and highest cost.
        highest_costs = layers.tables[layers.table_numbers, :16].max(axis=(1, 2))
        self.kinds = np.column_stack([layers.table_numbers, layers.weights, highest_costs])
        # A block is 2×2 neighbouring patches, or the only patch.
        numbers, side = np.arange(patches**2).reshape(patches, patches), min(2, patches)
        self.blocks = sliding_window_view(numbers, (side, side)).reshape(-1, side**2)
        self.offsets: list[Array] = []  # of each segment
        self.segments: list[tuple[int, int, int, int]] = []
        self.members: list[int] = []
        self.terms: list[tuple[int, int, int]] = []

    def add_overlap(self, dy: int, dx: int) -> _Overlap:
        start, stride, cells, patches = len(self.segments), self.layers.stride, [], []
        for ys, xs in product(self._patch_ranges(self.height, dy), self._patch_ranges(self.width, dx)):
            runs = [(y, xs[(xs.start + y) % stride :: stride]) for y in ys]
            offsets = [self.row_offsets[len(run)] + (y * self.width + run.start) for y, run in runs]
            cells.append(sum(len(run) for _, run in runs))
            patches.append(self._add_segments(np.concatenate(offsets), start) if offsets else [])
        terms = [self._add_terms([member for patch in block for member in patches[patch]]) for block in self.blocks]
        return _Overlap(range(start, len(self.segments)), terms, np.array(cells)[self.blocks].sum(axis=1))

    def _patch_ranges(self, length: int, shift: int) -> list[range]:
        """List each patch's cells along an axis that lie on both templates when each moves half of the shift."""
        edges = np.searchsorted(patch_numbers(length, self.patches), np.arange(self.patches + 1))
        return [range(max(low, shift // 2), min(high, length - (shift + 1) // 2)) for low, high in pairwise(edges)]

    def _add_segments(self, offsets: Array, start: int) -> list[tuple[int, int]]:
        """Add a patch's look-ups. Give the number of each new segment, counted from `start`, and its weight."""
        kinds, members = self.kinds[offsets // self.layer_cells], []
        for table, weight, highest_cost in sorted(set(map(tuple, self.kinds.tolist()))):
            alike = offsets[(kinds == (table, weight, highest_cost)).all(axis=1)]
            longest = min(255 // max(highest_cost, 1), hamming.LONGEST_SEGMENT) // hamming.STEP * hamming.STEP or 1
            for first in range(0, len(alike), longest):
                members.append((len(self.segments) - start, weight))
                self.offsets.append(piece := alike[first : first + longest])
                at = self.segments[-1][1] if self.segments else 0
                self.segments.append((at, at + len(piece), table * self.layers.tables[0].size, highest_cost))
        return members

    def _add_terms(self, members: list[tuple[int, int]]) -> tuple[int, int]:
        """Add a block's segments, in terms that have one weight each. Even an empty block has a term."""
        terms = []
        for weight in {weight for _, weight in members} or {1}:
            alike = [segment for segment, own in members if own == weight]
            for first in range(0, len(alike) or 1, _MOST_MEMBERS):
                terms.append((*_extend(self.members, alike[first : first + _MOST_MEMBERS]), weight))
        return _extend(self.terms, terms)


def patch_numbers(length: int, patches: int) -> Array:
    """Give the patch in which the centre of each cell along an axis lies."""
    return (2 * np.arange(length) + 1) * patches // (2 * length)


def _extend(records: list[Any], more: list[Any]) -> tuple[int, int]:
    """Append to a list, and give the start and the end of what was added."""
    records.extend(more)
    return len(records) - len(more), len(records)


def _pose_classes(search: Search, height: int, width: int) -> list[tuple[tuple[int, int], list[tuple[int, int]]]]:
    """List the classes of poses. Each has its shifts, and before those the (|dy|, |dx|) that they share."""
    if search.tethered:
        # This search needs a whole square of single shifts. Those that the method leaves out have no overlap.
        square = sorted(square_shifts(int(np.abs(search.shifts).max())))
        return [((abs(dy), abs(dx)) if (dy, dx) in search.shifts else (height, width), [(dy, dx)]) for dy, dx in square]
    classes: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for dy, dx in search.shifts:
        classes.setdefault((abs(dy), abs(dx)), []).append((dy, dx))
    return list(classes.items())


def _plan(method: CodingMethod, symbols: list[Symbol], height: int, width: int) -> hamming.Plan:
    """Turn a method's description of its distance into the look-ups, sums and poses that the kernel works through."""
    search, cell_cost = method.search(), method.cell_cost(symbols)
    layers = _Layers(symbols, stride=2 if search.checkerboard else 1)
    lookups_a_pose = height * len(layers.along_row(width // layers.stride))
    if len(search.meetings()) * len(search.shifts) * lookups_a_pose > _MOST_LOOKUPS:
        raise InputError(
            f"{method.name} would compare over {_MOST_LOOKUPS:,} cells a pair: use a smaller shift or grid"
        )
    if search.tethered and cell_cost % 2:  # chance costs half of a cell, which must be a whole number
        layers.weights, cell_cost = [2 * weight for weight in layers.weights], 2 * cell_cost
    sums = _Sums(layers, search.patches, height, width)
    overlap_of = cache(sums.add_overlap)
    unshifted = overlap_of(*map(abs, search.shifts[0])).cells * cell_cost
    if not unshifted.all() or max(search.shifts)[0] >= min(height, width):
        raise InputError(f"a grid of {height}×{width} cells is too small for the shifts and blocks of {method.name}")

    poses: list[tuple[int, int]] = []
    classes, blocks, penalties = [], [], []
    for (reach_y, reach_x), shifts in _pose_classes(search, height, width):
        segments, terms, cells = overlap_of(reach_y, reach_x)
        # Each template moves half of the way. An odd cell is always rounded the same way, so the distance is symmetric.
        moves = [(-(-dy // 2) * width - (-dx // 2), -(dy // 2) * width - dx // 2) for dy, dx in shifts]
        classes.append((*_extend(poses, moves), segments.start, segments.stop))
        totals = unshifted if search.tethered else cells * cell_cost
        unseen = (totals - cells * cell_cost) // 2  # by chance, half of the bits differ
        blocks.append([(*span, *costs) for span, *costs in zip(terms, totals, unseen, strict=True)])
        penalties.append(search.penalty * (reach_y**2 + reach_x**2))

    hand_type = np.uint16 if (unshifted.sum() if search.tethered else unshifted.max()) < 2**16 else np.uint32
    in_bytes = search.tethered and unshifted.max() // 2 < 2**8 and set(layers.weights) == {1}
    return hamming.Plan(
        sources=np.array([bits + [(hamming.NO_PLANE, 0)] * (4 - len(bits)) for bits in layers.bits], hamming.SOURCE),
        costs=layers.tables,
        paired=layers.paired,
        offsets=np.concatenate(sums.offsets).astype(np.uint32),
        segments=np.array(sums.segments, hamming.SEGMENT),
        members=np.array(sums.members, np.uint32),
        terms=np.array(sums.terms, hamming.TERM),
        blocks=np.array(blocks, hamming.BLOCK),
        poses=np.array(poses, hamming.POSE),
        classes=np.array(classes, hamming.POSE_CLASS),
        penalties=np.array(penalties, np.float32),
        meetings=np.array(search.meetings(), np.int64),
        most_segments=max(end - first for _, _, first, end in classes),
        block_type=np.empty(0, np.uint8 if in_bytes else hand_type),
        hand_type=np.empty(0, hand_type),
        side=math.isqrt(len(classes)) if search.tethered else 0,
    )
