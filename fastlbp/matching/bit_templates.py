"""The distance of a coding method's bit templates, and the plan by which the Hamming kernel computes it."""

from collections.abc import Iterator
from itertools import pairwise, product, starmap
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.errors import InputError
from fastlbp.kernels.distances import hamming_layout as hamming
from fastlbp.kernels.distances.hamming import code_distances
from fastlbp.kernels.distances.hamming_layout import PANEL, PROBE_PANEL, bit_panels, lookups
from fastlbp.matching.matchers import Matcher, Packed
from fastlbp.methods.coding import CodingMethod, Search, Symbol, hamming_costs, square_shifts, template_type

FEW_PAIRS = 3  # up to this many pairs are scored more quickly one by one than in a panel

_MOST_LOOKUPS = 200_000_000

_MOST_PAIRED_TABLES = 15  # a 16-bit offset can reach the rows of this many tables
_NONE = np.empty(0, np.int64)

_Bits = list[tuple[int, int]]  # the plane and cell offset of each bit of a symbol


class BitMatcher(Matcher):
    """Scores bit templates by the distance that their method describes. `symbols` replaces the method's own."""

    name = "hamming"
    lanes = PANEL
    worst = 1.0

    def __init__(self, method: CodingMethod, grid: tuple[int, int], symbols: list[Symbol] | None = None) -> None:
        self.method = method
        self.plan = _plan(method, symbols or method.symbols(), *grid)
        self.pair_ns = lookups(self.plan) / 250
        self.packed_bytes = template_type(method, grid).itemsize
        self._by_lanes = {self.lanes: self}

    def sized(self, probes: int, gallery: int) -> Matcher:
        return self.with_lanes(1 if probes * gallery <= FEW_PAIRS else PANEL)

    def with_lanes(self, lanes: int) -> "BitMatcher":
        if lanes not in self._by_lanes:
            vars(other := object.__new__(type(self))).update(vars(self), lanes=lanes)
            self._by_lanes[lanes] = other
        return self._by_lanes[lanes]

    def probes(self, rows: Array) -> Any:
        return self.prepared(CodingMethod.packed_bits(rows))

    def prepared(self, bits: Array) -> Array:
        return bit_panels(bits, 1 if len(bits) == 1 or self.lanes == 1 else PROBE_PANEL)

    def gallery(self, rows: Array) -> Packed:
        return Packed(self.lanes, (bit_panels(CodingMethod.packed_bits(rows), self.lanes),))

    def score(self, probes: Any, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        return code_distances(self.plan, probes, gallery.by_panel[0], shape, diagonal_offset, self.pair_ns)


class _Layers:
    """The layers of symbols to look up: those of each cell, and those that join the spare bits of a few cells."""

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
        """List the layer, and the step along the row, of each look-up that is needed to cover `count` cells."""
        grouped = count - count % self.group if self.group > 1 else 0
        lookups = [(layer, step) for layer in range(self.last) for step in range(count)]
        lookups += product(range(self.last + 1, len(self.bits)), range(0, grouped, self.group))
        lookups += [(self.last, step) for step in range(grouped, count)]
        return np.array(lookups, np.int64).reshape(-1, 2)

    def sources(self) -> Array:
        return np.array([bits + [(hamming.NO_PLANE, 0)] * (4 - len(bits)) for bits in self.bits], hamming.SOURCE)

    def cost_tables(self) -> tuple[Array, Array, bool]:
        """Give the distinct tables of costs, the number of each layer's table, and whether one serves two probes."""
        whole = [
            hamming_costs(4) if np.array_equal(own, hamming_costs(4)[: len(own), : len(own)]) else own
            for own in self.costs
        ]
        padded = np.array([np.pad(own, (0, 16 - len(own))) for own in whole], np.uint8)
        tables, numbers = np.unique(padded, axis=0, return_inverse=True)
        if paired := bool(tables.max() <= hamming.MOST_PAIRED_COST and len(tables) <= _MOST_PAIRED_TABLES):
            of_two = tables[:, np.newaxis] + 16 * tables[:, :, np.newaxis]
            tables = np.concatenate([tables, of_two.reshape(len(tables), 256, 16)], axis=1)
        return np.pad(tables, ((0, 0), (0, 1), (0, 0))), numbers.reshape(-1), paired


class _ShiftClass(NamedTuple):
    """The shifts (±dy, ±dx). They compare the same cells, so they form one class of poses."""

    shifts: list[tuple[int, int]]
    segments: range
    terms: list[range]  # of each block
    totals: Array  # (blocks,)
    penalty: float


def _overlaps(length: int, patches: int, shift: int) -> list[range]:
    """List each patch's cells along an axis that lie on both templates when each moves half of the shift."""
    edges = np.searchsorted((2 * np.arange(length) + 1) * patches // (2 * length), np.arange(patches + 1))
    return [range(max(low, shift // 2), min(high, length - (shift + 1) // 2)) for low, high in pairwise(edges)]


def _plan(method: CodingMethod, symbols: list[Symbol], height: int, width: int) -> hamming.Plan:
    """Turn a method's description of its distance into the look-ups, sums and poses that the kernel works through."""
    search = method.search()
    stride, cells = 2 if search.checkerboard else 1, round_up(height * width, 8)
    layers = _Layers(symbols, stride)
    if len(search.meetings()) * len(search.shifts) * height * len(layers.along_row(width // stride)) > _MOST_LOOKUPS:
        raise InputError(
            f"{method.name} would compare over {_MOST_LOOKUPS:,} cells a pair: use a smaller shift or grid"
        )
    cell_cost = method.cell_cost(symbols)
    if search.tethered and cell_cost % 2:  # chance costs half of a cell, which must be a whole number
        layers.weights, cell_cost = [2 * weight for weight in layers.weights], 2 * cell_cost
    row_offsets = [layers.along_row(count) @ (cells, stride) for count in range(width + 1)]
    costs, tables, paired = layers.cost_tables()
    kinds = np.column_stack([tables, layers.weights, costs[tables, :16].max(axis=(1, 2))])
    blocks = _blocks(search)
    shifts: dict[tuple[int, int], list[tuple[int, int]]] = {}
    for dy, dx in search.shifts:
        shifts.setdefault((abs(dy), abs(dx)), []).append((dy, dx))
    farthest = max(map(max, shifts))
    if search.tethered:
        # This search needs a whole square of shifts. Those that the method leaves out count as having no overlap.
        shifts[height, width] = [shift for shift in _square(farthest) if shift not in search.shifts]

    offsets: list[Array] = []
    segments: list[tuple[int, int, int, int]] = []
    members: list[int] = []
    terms: list[tuple[int, int, int]] = []
    shift_classes: list[_ShiftClass] = []
    entries = 0
    for (reach_y, reach_x), moves in shifts.items():
        first, compared, patches = len(segments), [], []
        for ys, xs in product(_overlaps(height, search.patches, reach_y), _overlaps(width, search.patches, reach_x)):
            runs = [(y, xs[(xs.start + y) % stride :: stride]) for y in ys]
            compared.append(sum(len(run) for _, run in runs))
            own = np.concatenate([_NONE, *(row_offsets[len(run)] + (y * width + run.start) for y, run in runs)])
            patch = []
            for piece, (table, weight, highest_cost) in _pieces(own, kinds, cells):
                patch.append((len(segments) - first, weight))
                segments.append((entries, entries := entries + len(piece), table * costs[0].size, highest_cost))
                offsets.append(piece)
            patches.append(patch)
        edges = [len(terms)]
        for block in blocks:
            for some, weight in _terms([member for patch in block for member in patches[patch]]):
                terms.append((len(members), len(members) + len(some), weight))
                members += some
            edges.append(len(terms))
        totals = np.array(compared)[blocks].sum(axis=1) * cell_cost
        penalty = search.penalty * (reach_y**2 + reach_x**2)
        shift_classes.append(
            _ShiftClass(moves, range(first, len(segments)), [*starmap(range, pairwise(edges))], totals, penalty)
        )
    if not shift_classes[0].totals.all() or max(search.shifts)[0] >= min(height, width):
        raise InputError(f"a grid of {height}×{width} cells is too small for the shifts and blocks of {method.name}")

    whole = shift_classes[0].totals
    if search.tethered:
        alone = {shift: reach._replace(shifts=[shift]) for reach in shift_classes for shift in reach.shifts}
        shift_classes = [alone[shift] for shift in _square(farthest)]
    poses, classes = _poses(shift_classes, width)
    hand_type = np.uint16 if (whole.sum() if search.tethered else whole.max()) < 2**16 else np.uint32
    in_bytes = search.tethered and whole.max() // 2 < 2**8 and set(layers.weights) == {1}
    return hamming.Plan(
        sources=layers.sources(),
        costs=costs,
        paired=paired,
        offsets=np.concatenate(offsets).astype(np.uint32),
        segments=np.array(segments, hamming.SEGMENT),
        members=np.array(members, np.uint32),
        terms=np.array(terms, hamming.TERM),
        blocks=np.array([_block_records(reach, whole if search.tethered else reach.totals) for reach in shift_classes]),
        poses=poses,
        classes=classes,
        penalties=np.array([reach.penalty for reach in shift_classes], np.float32),
        meetings=np.array(search.meetings(), np.int64),
        most_segments=max(len(reach.segments) for reach in shift_classes),
        block_type=np.empty(0, np.uint8 if in_bytes else hand_type),
        hand_type=np.empty(0, hand_type),
        side=2 * farthest + 1 if search.tethered else 0,
    )


def _pieces(offsets: Array, kinds: Array, cells: int) -> Iterator[tuple[Array, tuple[int, int, int]]]:
    """Cut a patch's look-ups into segments of one kind. A layer's kind is its table, weight and highest cost."""
    own_kinds = kinds[offsets // cells]
    for kind in sorted(set(map(tuple, kinds.tolist()))):
        alike = offsets[(own_kinds == kind).all(axis=1)]
        longest = min(255 // max(kind[2], 1), hamming.LONGEST_SEGMENT) // hamming.STEP * hamming.STEP or 1
        for first in range(0, len(alike), longest):
            yield alike[first : first + longest], kind


def _terms(members: list[tuple[int, int]]) -> Iterator[tuple[list[int], int]]:
    """Group a block's segments, which come with their weights, so that a group has one weight and sums in 16 bits."""
    for weight in {weight for _, weight in members} or {1}:
        alike = [segment for segment, own in members if own == weight]
        for first in range(0, len(alike) or 1, 256):
            yield alike[first : first + 256], weight


def _square(reach: int) -> list[tuple[int, int]]:
    """List the shifts of up to `reach` cells, row by row."""
    return sorted(square_shifts(reach))


def _block_records(shift_class: _ShiftClass, totals: Array) -> Array:
    unseen = (totals - shift_class.totals) // 2  # by chance, half of the bits differ
    blocks = zip(shift_class.terms, totals, unseen, strict=True)
    return np.array([(terms.start, terms.stop, *costs) for terms, *costs in blocks], hamming.BLOCK)


def _poses(shift_classes: list[_ShiftClass], width: int) -> tuple[Array, Array]:
    """Give the plan's records of its poses and of their classes."""
    poses: list[tuple[int, int]] = []
    classes = []
    for shift_class in shift_classes:
        classes.append(
            (len(poses), len(poses) + len(shift_class.shifts), shift_class.segments.start, shift_class.segments.stop)
        )
        # Each template moves half of the way. An odd cell is always rounded the same way, so the distance is symmetric.
        poses += [(-(-dy // 2) * width - (-dx // 2), -(dy // 2) * width - dx // 2) for dy, dx in shift_class.shifts]
    return np.array(poses, hamming.POSE), np.array(classes, hamming.POSE_CLASS)


def _blocks(search: Search) -> Array:
    """List the patches of each block in a row. A block is 2×2 neighbouring patches, or the only patch."""
    patches = np.arange(search.patches**2).reshape(search.patches, search.patches)
    across = min(2, search.patches)
    return np.lib.stride_tricks.sliding_window_view(patches, (across, across)).reshape(-1, across**2)
