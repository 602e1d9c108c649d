"""Bit templates with masks. A masked cell costs what chance costs, so it is no evidence either way.

A distance d then lies nearer to chance, ½, the less skin the two images share. It is given as

    ½ − (½ − d) · √(weight₁ · weight₂) / shared^0.6

which spreads strangers as widely as whole images do, and no wider: one threshold holds with any cover.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.distances.hamming import bit_panels
from fastlbp.matching.matchers.base import Packed
from fastlbp.matching.matchers.bit_templates import BitMatcher
from fastlbp.methods.coding import CodingMethod, Symbol, hamming_costs

_CHANCE = 0.5
_POWER = 0.6
_LEAST_SHARED = 0.2  # less skin than this is not made up for


def _masked_symbols(planes: int) -> list[Symbol]:
    """Three signs and the mask in each. Costs are doubled, so that half of an odd number of bits is whole."""
    symbols = []
    for first in range(0, planes, 3):
        signs = range(first, min(first + 3, planes))
        costs = np.full((2 * 2 ** len(signs),) * 2, len(signs))
        costs[: len(costs) // 2, : len(costs) // 2] = 2 * hamming_costs(len(signs))
        symbols.append(Symbol((*signs, planes), costs))
    return symbols


class _Probes(NamedTuple):
    plain: Array
    templates: Array
    masked: Array


class MaskedMatcher(BitMatcher):
    """Scores every pair as if it had no mask, and the few that have one again."""

    method: CodingMethod

    def __init__(self, method: CodingMethod, grid: tuple[int, int]) -> None:
        super().__init__(method, grid)
        self._grid = grid

    @cached_property
    def _with_masks(self) -> BitMatcher:
        return BitMatcher(self.method, self._grid, _masked_symbols(self.method.planes))

    def probes(self, rows: Array) -> _Probes:
        return _Probes(super().probes(rows), rows, _has_mask(rows))

    def gallery(self, rows: Array) -> Packed:
        return super().gallery(rows)._replace(by_row=(rows["weight"].copy(), _has_mask(rows)))

    def score(self, probes: _Probes, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        (panels,), (weights, masked_columns) = gallery.by_panel, gallery.by_row
        templates, masked_rows = probes.templates[: shape[0]], probes.masked[: shape[0]]
        nothing_plain = masked_rows.all() or masked_columns.all()
        scores = np.empty(shape) if nothing_plain else super().score(probes.plain, gallery, shape, diagonal_offset)
        bits = CodingMethod.packed_bits(templates)
        if masked_rows.any():
            scores[masked_rows] = self._rescored(bits[masked_rows], panels, shape[1])
        if masked_columns.any() and not masked_rows.all():
            columns, rows = np.flatnonzero(masked_columns), np.flatnonzero(~masked_rows)
            others = panels[columns // self.lanes, ..., columns % self.lanes]
            scores[np.ix_(rows, columns)] = self._rescored(others, bit_panels(bits[rows]), len(rows)).T
        light_rows, light_columns = templates["weight"] < 1, weights < 1
        if light_rows.any():
            scores[light_rows] = _weighed(scores[light_rows], templates["weight"][light_rows], weights)
        if light_columns.any():
            rest = np.ix_(~light_rows, light_columns)
            scores[rest] = _weighed(scores[rest], templates["weight"][~light_rows], weights[light_columns])
        return scores

    def _rescored(self, bits: Array, panels: Array, count: int) -> Array:
        """Templates (n, views, planes, bytes) against the first `count` images of `panels`."""
        matcher, shape = self._with_masks, (len(bits), count)
        scores = matcher.score(matcher.prepared(bits), Packed(self.lanes, (panels,)), shape, len(bits))
        upright = bits.shape[1] // 2
        masks = bits[:, upright, -1], panels[:, upright, -1].swapaxes(1, 2).reshape(-1, bits.shape[-1])[:count]
        first, second = (np.unpackbits(~mask, 1, self.cells, "little").astype(np.float32) for mask in masks)
        shared = np.maximum(first @ second.T, _LEAST_SHARED * self.cells, dtype=float) / self.cells
        return np.clip(_CHANCE - (_CHANCE - scores) / shared**_POWER, 0, 0.99)


def _has_mask(templates: Array) -> Array:
    return np.asarray(CodingMethod.packed_bits(templates)[:, :, -1].any(axis=(1, 2)))


def _weighed(scores: Array, row_weights: Array, column_weights: Array) -> Array:
    return _CHANCE - (_CHANCE - scores) * np.sqrt(np.multiply.outer(row_weights, column_weights, dtype=float))
