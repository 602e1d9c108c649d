"""The screen before `elastic`, which gives a probe a short list of the templates that are worth scoring in full.

The screen keeps 900 bits of a template's upright view: four of the six signs, at every second cell of every second row.
The probe is laid on those at each of the method's shifts, and each of 16 overlapping blocks takes its own best. Blocks
that are free in this way lose far fewer mates than one shift for the whole hand does, or one for each quarter.

The short list is scored as any pair is. So a screen can only make the nearest distance larger, never smaller.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from fastlbp.arrays import Array, aligned_empty
from fastlbp.kernels.distances.hamming_layout import PANEL, bit_panels
from fastlbp.kernels.distances.screening import PATCHES, SYMBOL_BITS, SYMBOLS, pick_symbols, rough_distances
from fastlbp.matching.masked import LARGE_MASK, MaskedMatcher
from fastlbp.matching.matchers import Matcher, Packed
from fastlbp.matching.tiles import Rows
from fastlbp.methods.coding import hamming_costs
from fastlbp.methods.elastic import Elastic
from fastlbp.threads import get_num_threads

MOST_UNSCREENED = 5000  # templates; a smaller gallery is scored in full
SEARCH_SHARE = 0.01  # of the gallery is on a short list
ENROLMENT_SHARE = 0.005  # an enrolment has several images, and one that finds the hand is enough
SHORTEST_LIST = 256

_SIDES = range(32, 43)  # in cells; the symbols are too few for a larger grid, and gain little on a smaller one
_SIDE = math.isqrt(SYMBOLS)
_BORDER = 2  # cells
_VIEW_DEGREES = 10  # the blocks' own shifts make up for a smaller rotation
_MASKED = 2**SYMBOL_BITS  # a probe's symbol in a masked cell, which costs as much as chance does
_COSTS = np.vstack([hamming_costs(SYMBOL_BITS), [SYMBOL_BITS // 2] * _MASKED]).astype(np.uint8)
_BARRED = np.iinfo(np.uint16).max
_LOOKUPS_A_NS = 400
_PANELS_A_THREAD = 8  # are packed at a time, so that they are still in the cache when they are scored
_ROWS_A_BLOCK = 16 * PANEL
_SCORES_A_BATCH, _MOST_PROBES = 1 << 22, 8


def screen_for(matcher: Matcher, like: Array, count: int) -> "Screen | None":
    """Give the screen for a gallery of `count` templates of this type, or None if it is to be scored in full."""
    if count <= MOST_UNSCREENED or type(matcher.method) is not Elastic:
        return None
    if isinstance(matcher, Screen):
        return matcher
    fits = all(side in _SIDES for side in matcher.method.grid_of(like.dtype))
    return _screen(matcher.sized(count, count), like.dtype) if fits else None


def _points(height: int, width: int) -> tuple[Array, Array, Array]:
    """Give each symbol's row and column, and a number that chooses its planes. The symbols go patch by patch."""
    within = _SIDE // PATCHES
    down, across = np.indices((_SIDE, _SIDE)).reshape(2, PATCHES, within, PATCHES, within).swapaxes(2, 3).reshape(2, -1)
    rows = _BORDER + down * (height - 1 - 2 * _BORDER) // (_SIDE - 1)
    columns = _BORDER + (2 * across + down % 2) * (width - 1 - 2 * _BORDER) // (2 * _SIDE - 2)
    return rows, columns, 2 * down + across


def _poses(method: Elastic) -> Array:
    """List the view and the shift of each of the probe's poses. Several views take every second shift, by turns."""
    step = math.ceil(_VIEW_DEGREES / method.turn) if method.turn else method.views
    views = range(method.views // 2 % step, method.views, step)
    shifts = method.search().shifts
    poses = [
        (view, *shift) for k, view in enumerate(views) for shift in shifts if len(views) == 1 or (k + sum(shift)) % 2
    ]
    return np.array(poses or [(method.views // 2, 0, 0)])


class Screen(Matcher):
    """Holds a large gallery for short lists, and scores it as the `full` matcher does.

    One template lies on thousands of cache lines of a panel, so that picking a hundredth of them from panels would read
    nearly all. Here the templates stay in their rows, and only the screen's symbols are in panels.
    """

    lanes = PANEL
    summary_bytes = SYMBOLS + 1
    method: Elastic

    def __init__(self, full: MaskedMatcher, dtype: np.dtype[Any]) -> None:
        method = full.method
        assert isinstance(method, Elastic)
        self.full, self.method, self._dtype = full, method, dtype
        self.name, self.pair_ns, self.worst = full.name, full.pair_ns, full.worst
        self.packed_bytes = full.packed_bytes + self.summary_bytes
        height, width = method.grid_of(dtype)
        rows, columns, turns = _points(height, width)
        self._planes = np.add.outer(np.arange(method.planes), np.arange(SYMBOL_BITS) * method.planes // SYMBOL_BITS)
        self._planes %= method.planes
        choice, plane_bits = turns % method.planes, 8 * dtype[0].shape[-1]
        self._places = self._planes[choice] * plane_bits + (rows * width + columns)[:, np.newaxis]
        view, down, across = _poses(method).T[..., np.newaxis]
        moved = (rows + down).clip(0, height - 1) * width + (columns + across).clip(0, width - 1)
        self._moved = (view * method.planes + choice) * height * width + moved
        self.rough_ns = self._moved.size / _LOOKUPS_A_NS

    def sized(self, probes: int, gallery: int) -> Matcher:
        return self.full.sized(probes, gallery)

    def probes(self, rows: Array) -> Any:
        return self.full.probes(rows)

    def gallery(self, rows: Array) -> Packed:
        lanes, symbols, by_row = self._summary(rows)
        return Packed(lanes, symbols, (*by_row, rows.view(f"V{rows.itemsize}")))  # NumPy copies records slowly

    def templates(self, gallery: Packed, rows: Array | slice) -> Array:
        return gallery.by_row[-1][rows].view(self._dtype)

    def score(self, probes: Any, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        scores, step = np.empty(shape), _PANELS_A_THREAD * PANEL * get_num_threads()
        for left in range(0, shape[1], step):
            part = scores[:, (columns := slice(left, min(left + step, shape[1])))]
            packed = self.full.gallery(self.templates(gallery, columns))
            part[:] = self.full.score(probes, packed, part.shape, diagonal_offset + left)
        return scores

    def _summary(self, templates: Array) -> Packed:
        """Give the symbols, and mark the templates whose masks are so large that the symbols say too little."""
        upright = self.method.views // 2
        panels = bit_panels(self.method.packed_bits(templates)[:, upright : upright + 1, :-1], PANEL)
        symbols = aligned_empty((len(panels), SYMBOLS, PANEL), np.uint8)
        pick_symbols.run(len(panels), SYMBOLS * SYMBOL_BITS, panels, self._places, symbols)
        return Packed(PANEL, (symbols,), (self.full.masked_shares(templates) > LARGE_MASK,))

    def _summary_of(self, gallery: Rows) -> Packed:
        """Give what `distances` needs of a gallery that was not packed by this screen, and which may be on disk."""
        parts = [self._summary(gallery.take(block).load()).arrays for block in gallery.blocks(_ROWS_A_BLOCK)]
        symbols, hidden = map(np.concatenate, zip(*parts, strict=True))
        return Packed(PANEL, (symbols,), (hidden,))

    def _symbols(self, templates: Array) -> Array:
        """Give the symbols of probes in each pose, shaped (n, poses, SYMBOLS)."""
        bits = self.method.bits(templates).view(np.uint8)
        symbols = sum(bits[:, :, planes] << bit for bit, planes in enumerate(self._planes.T))
        symbols = np.where(self.method.mask(templates)[:, :, np.newaxis], _MASKED, symbols)
        return symbols.reshape(len(templates), -1).take(self._moved, axis=1)

    def distances(self, probes: Rows, gallery: Rows) -> Iterator[Array]:
        """Give each probe's rough distances to a gallery. A template with a large mask is at 0 from every probe."""
        count = len(gallery)
        _, (panels,), (hidden, *_) = (gallery.packed or self._summary_of(gallery)).cut(0, count)
        for batch in probes.blocks(int(np.clip(_SCORES_A_BATCH // count, 1, _MOST_PROBES))):
            symbols = self._symbols(probes.take(batch).load())
            distances = rough_distances(_COSTS, symbols, panels, self.rough_ns)[:, :count]
            distances[:, np.flatnonzero(hidden)] = 0
            yield from distances


@lru_cache(maxsize=8)
def _screen(matcher: MaskedMatcher, dtype: np.dtype[Any]) -> Screen:
    return Screen(matcher, dtype)


def short_list(distances: Array, barred: Array, share: float) -> Array:
    """Pick the nearest `share` of the rows that are not `barred`, with any that tie, and with all at distance 0."""
    distances[barred] = _BARRED
    size = max(math.ceil(share * len(distances)), SHORTEST_LIST) + len(distances) - int(np.count_nonzero(distances))
    last = min(size, len(distances)) - 1
    return np.flatnonzero(distances <= min(np.partition(distances, last)[last], _BARRED - 1))
