"""The distance of a coding method's bit templates."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.distances.hamming.packing import NARROW_PANEL, PANEL, bit_panels, table_rows
from fastlbp.kernels.distances.hamming.plan import lookups
from fastlbp.kernels.distances.hamming.search import code_distances, team_rows
from fastlbp.matching.matchers.base import Matcher, Packed
from fastlbp.matching.matchers.planning import planned
from fastlbp.methods.coding import CodingMethod, Symbol, template_type


class Prepared(NamedTuple):
    rows: Array  # from `table_rows`, in whole teams
    paired: bool
    team: int  # its rows


class BitMatcher(Matcher):
    name = "hamming"
    lanes = PANEL
    worst = 1.0

    def __init__(self, method: CodingMethod, grid: tuple[int, int], symbols: list[Symbol] | None = None) -> None:
        self.method = method
        self.plan = planned(method, symbols or method.symbols(), *grid)
        self.pairs_probes = self.plan.costs.shape[1] > 16
        self.pair_ns = lookups(self.plan) / 250
        self.packed_bytes = template_type(method, grid).itemsize
        self.probe_bytes = (
            method.search().views * len(self.plan.sources) * self.plan.layer_size * (2 - self.pairs_probes)
        )

    def sized(self, probes: int, gallery: int) -> Matcher:
        return self.with_lanes(NARROW_PANEL if probes == 1 and gallery <= NARROW_PANEL else PANEL)

    def with_lanes(self, lanes: int) -> "BitMatcher":
        if lanes == self.lanes:
            return self
        (other := copy(self)).lanes = lanes
        return other

    def probes(self, rows: Array) -> Any:
        return self.prepared(CodingMethod.packed_bits(rows))

    def prepared(self, bits: Array) -> Prepared:
        paired = len(bits) > 1 and self.pairs_probes
        team = team_rows(len(bits), paired, self.lanes)
        if spare := -len(bits) % (team * (1 + paired)):
            bits = np.concatenate([bits, bits[-1:].repeat(spare, axis=0)])
        return Prepared(table_rows(bits, self.plan, paired), paired, team)

    def gallery(self, rows: Array) -> Packed:
        return Packed(self.lanes, (bit_panels(CodingMethod.packed_bits(rows), self.lanes),))

    def score(self, probes: Any, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        rows, paired, team = probes
        return code_distances(self.plan, rows, paired, team, gallery.by_panel[0], shape, diagonal_offset, self.pair_ns)
