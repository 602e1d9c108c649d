"""Bit templates with masks. A masked cell is no evidence either way.

While poses are searched, a masked bit costs ⅓: between what a mate's and a stranger's cost, so that neither gains by a
pose in which the masks coincide. Afterwards it is raised to what chance costs, ½, and the distance d becomes

    ½ − (½ − d − (½ − ⅓) · (1 − shared)) · √(weight₁ · weight₂) / shared^power

which lets strangers come as near as whole images do, and no nearer: one threshold holds with any cover. `shared` is
the part of the cells that neither image masks, each counted by its worth.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.distances.hamming.packing import PANEL, bit_panels
from fastlbp.matching.matchers.base import Packed
from fastlbp.matching.matchers.bit_templates import BitMatcher
from fastlbp.methods.coding import CodingMethod, Symbol, hamming_costs

_CHANCE = 0.5
_MASKED_BIT, _DIFFERING_BIT = 1, 3  # costs, which must be whole
_POWERS = {"palm": 0.5, "vein": 0.8}  # measured: the wider the search, the more strangers lose by a mask
_TETHERED = 0.15  # measured: less power, since a far shift can hide more behind two masks than the upright views do
_TAPER = -0.2  # measured: strangers differ most at the border
_LEAST_SHARED = 0.2  # less skin than this is not made up for


def cell_worth(grid: tuple[int, int], patches: int) -> Array:
    """Each cell's part in the distance, row by row: inner patches lie in four blocks, and corner ones in one.

    The values are whole, so that sums of them do not depend on the order.
    """

    def along(length: int) -> Array:
        patch = (2 * np.arange(length) + 1) * patches // (2 * length)
        blocks = np.maximum(2 - (patch == 0) - (patch == patches - 1), 1)
        return np.rint(32 * blocks * np.sin(np.pi * (np.arange(length) + 0.5) / length) ** _TAPER)

    return np.outer(*map(along, grid)).ravel()


def corrected(
    raw: Array, masks: tuple[Array, Array], weights: tuple[Array, Array], worth: Array, power: float
) -> Array:
    """The final distances, from `raw` (n, m), in which a masked bit costs ⅓.

    For the n images and for the m, `masks` holds the packed upright masks and `weights` the weights.
    """
    rows, columns = (mask.any(axis=1) for mask in masks)
    first, second = (np.unpackbits(mask[mask.any(axis=1)], 1, len(worth), "little").astype(float) for mask in masks)
    lost = np.zeros(raw.shape)
    lost[rows] += (first @ worth)[:, np.newaxis]
    lost[:, columns] += second @ worth
    lost[np.ix_(rows, columns)] -= (first * worth) @ second.T
    lost /= worth.sum()
    shared = np.maximum(1 - lost, _LEAST_SHARED)
    gain = np.sqrt(np.multiply.outer(*weights, dtype=float)) / shared**power
    as_chance = raw + (_CHANCE - _MASKED_BIT / _DIFFERING_BIT) * lost
    return np.clip(_CHANCE - (_CHANCE - as_chance) * gain, 0, 0.99)


def _masked_symbols(planes: int) -> list[Symbol]:
    """Three signs and the mask in each."""
    symbols = []
    for first in range(0, planes, 3):
        signs = range(first, min(first + 3, planes))
        costs = np.full((2 * 2 ** len(signs),) * 2, _MASKED_BIT * len(signs))
        costs[: len(costs) // 2, : len(costs) // 2] = _DIFFERING_BIT * hamming_costs(len(signs))
        symbols.append(Symbol((*signs, planes), costs))
    return symbols


@lru_cache(maxsize=16)
def _with_masks(method: CodingMethod, grid: tuple[int, int]) -> BitMatcher:
    return BitMatcher(method, grid, _masked_symbols(method.planes))


class _Probes(NamedTuple):
    plain: Array
    templates: Array
    masked: Array


class MaskedMatcher(BitMatcher):
    """Scores every pair as if it had no mask, and the few that have one again."""

    method: CodingMethod

    def __init__(self, method: CodingMethod, grid: tuple[int, int]) -> None:
        super().__init__(method, grid)
        self._grid, self._worth = grid, cell_worth(grid, method.search().patches)
        self._power = _POWERS[getattr(method, "preset", "palm")] - _TETHERED * method.search().tethered

    def probes(self, rows: Array) -> _Probes:
        return _Probes(super().probes(rows), rows, _has_mask(rows))

    def gallery(self, rows: Array) -> Packed:
        return super().gallery(rows)._replace(by_row=(rows["weight"].copy(), _has_mask(rows)))

    def score(self, probes: _Probes, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        (panels,), (weights, masked_columns) = gallery.by_panel, gallery.by_row
        templates, masked_rows = probes.templates[: shape[0]], probes.masked[: shape[0]]
        rows, columns = masked_rows | (templates["weight"] < 1), masked_columns | (weights < 1)
        if not (np.count_nonzero(rows) or np.count_nonzero(columns)):
            return super().score(probes.plain, gallery, shape, diagonal_offset)
        nothing_plain = masked_rows.all() or masked_columns.all()
        scores = np.empty(shape) if nothing_plain else super().score(probes.plain, gallery, shape, diagonal_offset)
        bits = CodingMethod.packed_bits(templates)
        if masked_rows.any():
            scores[masked_rows] = self._rescored(bits[masked_rows], panels, shape[1])
        if masked_columns.any() and not masked_rows.all():
            masked, plain = np.flatnonzero(masked_columns), np.flatnonzero(~masked_rows)
            unpacked = panels[masked // self.lanes, ..., masked % self.lanes]
            scores[np.ix_(plain, masked)] = self._rescored(unpacked, bit_panels(bits[plain], PANEL), len(plain)).T
        for some, others in ((rows, np.ones_like(columns)), (~rows, columns)):
            if some.any() and others.any():
                pairs, (panel, lane) = np.ix_(some, others), np.divmod(np.flatnonzero(others), self.lanes)
                upright = bits.shape[1] // 2
                masks = bits[some, upright, -1], panels[panel, upright, -1, :, lane]
                scores[pairs] = corrected(
                    scores[pairs], masks, (templates["weight"][some], weights[others]), self._worth, self._power
                )
        return scores

    def _rescored(self, bits: Array, panels: Array, count: int) -> Array:
        """Templates (n, views, planes, bytes) against the first `count` images of `panels`."""
        matcher = _with_masks(self.method, self._grid).with_lanes(panels.shape[-1])
        return matcher.score(matcher.prepared(bits), Packed(matcher.lanes, (panels,)), (len(bits), count), len(bits))


def _has_mask(templates: Array) -> Array:
    return np.asarray(CodingMethod.packed_bits(templates)[:, :, -1].any(axis=(1, 2)))
