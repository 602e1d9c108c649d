"""The distance of a coding method's bit templates."""

from copy import copy
from typing import Any

from fastlbp.arrays import Array
from fastlbp.kernels.distances.hamming.packing import PANEL, PROBE_PANEL, bit_panels
from fastlbp.kernels.distances.hamming.plan import lookups
from fastlbp.kernels.distances.hamming.search import code_distances
from fastlbp.matching.matchers.base import Matcher, Packed
from fastlbp.matching.matchers.planning import planned
from fastlbp.methods.coding import CodingMethod, Symbol, template_type

FEW_PAIRS = 3  # are scored sooner one by one than in a panel


class BitMatcher(Matcher):
    name = "hamming"
    lanes = PANEL
    worst = 1.0

    def __init__(self, method: CodingMethod, grid: tuple[int, int], symbols: list[Symbol] | None = None) -> None:
        self.method = method
        self.plan = planned(method, symbols or method.symbols(), *grid)
        self.pair_ns = lookups(self.plan) / 250
        self.packed_bytes = template_type(method, grid).itemsize
        self._by_lanes = {self.lanes: self}

    def sized(self, probes: int, gallery: int) -> Matcher:
        return self.with_lanes(1 if probes * gallery <= FEW_PAIRS else PANEL)

    def with_lanes(self, lanes: int) -> "BitMatcher":
        if lanes not in self._by_lanes:
            (other := copy(self)).lanes = lanes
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
