"""The distance of bit templates that have a mask and a weight.

A flaw in one image cannot make strangers match, so most pairs are scored as they are. The masks are used only where
they overlap, or where one of them is large. A masked cell is then no evidence either way. While poses are searched, a
masked bit costs ⅓, which lies between a mate's cost and a stranger's, so that neither gains by a pose in which the
masks coincide. Afterwards it is raised to what chance costs, and the distance d becomes

    ½ − (½ − d − (½ − ⅓) · (1 − shared)) / shared^power

where `shared` is the share of the cells that neither image masks, each counted by its part in the distance. Strangers
then come no nearer than they do in whole images. Last, the margin to chance, ½ − d, is multiplied by the larger of the
two templates' weights.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.distances.hamming_layout import bit_panels
from fastlbp.matching.bit_templates import BitMatcher, patch_numbers
from fastlbp.matching.matchers import Packed, from_panels
from fastlbp.methods.coding import CodingMethod, Symbol, hamming_costs
from fastlbp.threads import blas_threads

# These two are shares of the cells.
LEAST_OVERLAP = 0.07  # a smaller shared flaw makes no strangers match, and the creases of real hands overlap this much
LARGE_MASK = 0.27  # so large a flaw may be in both images, even if it was found in only one

_BAND = 512  # rows
_CHANCE = 0.5
_MASKED_BIT, _DIFFERING_BIT = 1, 3  # costs, which must be whole numbers
_POWERS = {"palm": 0.5, "vein": 0.74}  # the wider the search, the more strangers lose by a mask
_TETHERED = 0.15  # is taken off the power, since a far shift can hide more behind two masks than the upright views do
_TAPER = -0.2  # the border counts a little more, because strangers differ most there
_LEAST_SHARED = 0.2  # if less skin is shared, the distance is scaled only as for this much


def _cell_weights(length: int, patches: int) -> Array:
    """Weigh the cells along an axis. The weights are whole numbers, so that their sums do not depend on the order."""
    patch = patch_numbers(length, patches)
    blocks = np.maximum(2 - (patch == 0) - (patch == patches - 1), 1)  # an inner patch lies in two blocks
    return np.rint(32 * blocks * np.sin(np.pi * (np.arange(length) + 0.5) / length) ** _TAPER)


@lru_cache(maxsize=16)
def _masking_matcher(method: CodingMethod, grid: tuple[int, int]) -> BitMatcher:
    """Give the matcher that reads the masks. Each of its symbols has three planes of signs, and then the mask."""
    symbols = []
    for first in range(0, method.planes, 3):
        signs = range(first, min(first + 3, method.planes))
        unmasked = 2 ** len(signs)
        costs = np.full((2 * unmasked, 2 * unmasked), _MASKED_BIT * len(signs))
        costs[:unmasked, :unmasked] = _DIFFERING_BIT * hamming_costs(len(signs))
        symbols.append(Symbol((*signs, method.planes), costs))
    return BitMatcher(method, grid, symbols)


def _products(first: Array, second: Array) -> Array:
    """Multiply rows of whole numbers, whose sums are exact in float32."""
    with blas_threads(1):  # idle BLAS threads would spin, and take the cores from the next kernel
        return first.astype(np.float32, copy=False) @ second.T


def _small_masks(shares: Array) -> Array:
    return np.flatnonzero((shares > LEAST_OVERLAP) & (shares <= LARGE_MASK))


class _Probes(NamedTuple):
    panels: Array
    bits: Array  # (n, views, planes, bytes)
    weights: Array
    masked: Array  # the share of each template's cells


class MaskedMatcher(BitMatcher):
    """Scores every pair as if it had no masks, and then scores again the few pairs whose masks count."""

    method: CodingMethod

    def __init__(self, method: CodingMethod, grid: tuple[int, int]) -> None:
        super().__init__(method, grid)
        search = method.search()
        self._grid, self._upright = grid, search.views // 2
        self._cell_weights = np.outer(*(_cell_weights(side, search.patches) for side in grid)).ravel()
        self._power = _POWERS[getattr(method, "preset", "palm")] - _TETHERED * search.tethered

    def masked_shares(self, templates: Array) -> Array:
        """Give the share of each template's cells that are masked."""
        masks = CodingMethod.packed_bits(templates)[:, self._upright, -1]
        return np.bitwise_count(masks).sum(axis=1, dtype=np.uint32) / len(self._cell_weights)

    def probes(self, rows: Array) -> _Probes:
        return _Probes(super().probes(rows), CodingMethod.packed_bits(rows), rows["weight"], self.masked_shares(rows))

    def gallery(self, rows: Array) -> Packed:
        return super().gallery(rows)._replace(by_row=(rows["weight"].copy(), self.masked_shares(rows)))

    def score(self, probes: _Probes, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        scores = super().score(probes.panels, gallery, shape, diagonal_offset)
        (panels,), (weights, masked_columns) = gallery.by_panel, gallery.by_row
        for top in range(0, shape[0], _BAND):  # each band of rows starts at the diagonal
            rows, panel = slice(top, min(top + _BAND, shape[0])), max(top - diagonal_offset, 0) // self.lanes
            columns = slice(panel * self.lanes, None)
            shares = probes.masked[rows], masked_columns[columns]
            self._use_masks(scores[rows, columns], probes.bits[rows], panels[panel:], shares)
        weak = np.flatnonzero(probes.weights[: shape[0]] < 1)
        scores[weak] += (_CHANCE - scores[weak]) * (1 - np.maximum.outer(probes.weights[weak], weights))
        return scores

    def _use_masks(self, scores: Array, bits: Array, panels: Array, shares: tuple[Array, Array]) -> None:
        """Score again the pairs whose masks count. `shares` are the masked shares of the rows and of the columns."""
        rows, columns = (np.flatnonzero(share > LARGE_MASK) for share in shares)
        if len(rows) and len(panels):
            scores[rows] = self._against_panels(bits[rows], panels, scores.shape[1])
        if len(columns):
            scores[:, columns] = self._with_masks(bits, from_panels(panels, columns))
        # Smaller masks count only where they overlap.
        if not len(rows := _small_masks(shares[0])) or not len(columns := _small_masks(shares[1])):
            return
        masks = bits[rows, self._upright, -1], from_panels(panels[:, self._upright, -1], columns)
        overlap = _products(*map(self._unpacked, masks)) > LEAST_OVERLAP * len(self._cell_weights)
        if overlap.any():
            some_rows, some_columns = overlap.any(axis=1), overlap.any(axis=0)
            rows, columns, overlap = rows[some_rows], columns[some_columns], overlap[np.ix_(some_rows, some_columns)]
            again, block = self._with_masks(bits[rows], from_panels(panels, columns)), np.ix_(rows, columns)
            scores[block] = np.where(overlap, again, scores[block])

    def _unpacked(self, masks: Array) -> Array:
        return np.unpackbits(masks, 1, len(self._cell_weights), "little").astype(np.float32)

    def _with_masks(self, first: Array, second: Array) -> Array:
        """Score two sets of packed templates. The larger set fills the lanes."""
        if len(first) > len(second):
            return self._with_masks(second, first).T
        return self._against_panels(first, bit_panels(second, self.sized(len(first), len(second)).lanes), len(second))

    def _against_panels(self, bits: Array, panels: Array, count: int) -> Array:
        """Score packed templates against the first `count` images of `panels`, using the masks."""
        matcher = _masking_matcher(self.method, self._grid).with_lanes(panels.shape[-1])
        raw = matcher.score(matcher.prepared(bits), Packed(matcher.lanes, (panels,)), (len(bits), count), len(bits))
        masks = panels[:, self._upright, -1].transpose(0, 2, 1).reshape(-1, panels.shape[3])[:count]
        columns = np.flatnonzero(masks.any(axis=1))
        weights = self._cell_weights
        first, second = self._unpacked(bits[:, self._upright, -1]) * weights, self._unpacked(masks[columns])
        hidden = np.repeat(first.sum(axis=1, keepdims=True), count, axis=1)  # becomes 1 − shared
        hidden[:, columns] += _products(weights - first, second)
        hidden /= weights.sum()
        margin = _CHANCE - raw - (_CHANCE - _MASKED_BIT / _DIFFERING_BIT) * hidden
        return np.clip(_CHANCE - margin / np.maximum(1 - hidden, _LEAST_SHARED) ** self._power, 0, 0.99)
