"""The screen before `elastic`, which gives a probe a short list of the templates that are worth scoring in full.

The screen keeps 900 bits of a template's upright view: the signs of two crossed filters, at every second cell. The
probe is laid on those at each of the method's shifts, and each of 16 overlapping blocks takes its own best. That loses
far fewer mates than one shift for the whole hand does, or one for each quarter.

The short list is scored as any pair is. So a screen can only make the nearest distance larger, never smaller.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from fastlbp.arrays import Array, aligned_empty
from fastlbp.kernels.distances.hamming_layout import PANEL, bit_panels
from fastlbp.kernels.distances.screen import PATCHES, SYMBOL_BITS, SYMBOLS, pick_symbols, rough_distances
from fastlbp.matching.masked import LARGE_MASK, LEAST_OVERLAP, MaskedMatcher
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
_VIEW_DEGREES = 10  # the blocks' own shifts make up for a smaller rotation
_COSTS = hamming_costs(SYMBOL_BITS).astype(np.uint8)
_BARRED = np.iinfo(np.uint16).max
_LOOKUPS_A_NS = 400
_PANELS_A_THREAD = 8  # are packed at a time, so that they are still in the cache when they are scored
_ROWS_A_BLOCK = 16 * PANEL
_SCORES_A_BATCH, _MOST_PROBES = 1 << 22, 8


def screen_for(matcher: Matcher, like: Array, count: int, normalised: bool = False) -> "Screen | None":
    """Give the screen for a gallery of `count` templates of this type, or None if it is to be scored in full.

    Normalised scores have no screen, since they rank the templates in another order.
    """
    if count <= MOST_UNSCREENED or type(matcher.method) is not Elastic or normalised:
        return None
    if isinstance(matcher, Screen):
        return matcher
    fits = all(side in _SIDES for side in matcher.method.grid_of(like.dtype))
    return _cached_screen(matcher.sized(count, count), like.dtype) if fits else None


def _places(method: Elastic, dtype: np.dtype[Any], poses: Array) -> Array:
    """Say where in a template's bits the symbols lie in each pose, shaped (SYMBOL_BITS, poses, SYMBOLS).

    A symbol holds the two cells on one diagonal of a square of 2×2.
    """
    (height, width), (_, planes, plane_bytes) = method.grid_of(dtype), dtype[0].shape
    by_patch = np.indices((_SIDE, _SIDE)).reshape(2, PATCHES, _SIDE // PATCHES, PATCHES, -1).swapaxes(2, 3)
    (top, left), (view, down, across) = 2 * by_patch.reshape(2, SYMBOLS), poses.T[..., np.newaxis]
    places = []
    for y, x in (top, left + 1), (top + 1, left):
        row, column = 1 + y * (height - 2) // (2 * _SIDE), 1 + x * (width - 2) // (2 * _SIDE)
        cell = (row + down).clip(0, height - 1) * width + (column + across).clip(0, width - 1)
        first = view * planes * 8 * plane_bytes + cell
        places += [first + (y + turn) % method.planes * 8 * plane_bytes for turn in (0, method.planes // 2)]
    return np.array(places)


def _poses(method: Elastic) -> Array:
    """List the view and the shift of each of the probe's poses. Several views take every second shift, by turns."""
    step = math.ceil(_VIEW_DEGREES / method.turn) if method.turn else method.views
    views = range(method.views // 2 % step, method.views, step)
    shifts = method.search().shifts
    poses = [
        (view, *shift) for k, view in enumerate(views) for shift in shifts if len(views) == 1 or (k + sum(shift)) % 2
    ]
    return np.array(poses)


class Screen(Matcher):
    """Holds a large gallery for short lists, and scores it as the `full` matcher does.

    In a panel, one template is spread over thousands of cache lines, so reading a short list from panels would touch
    nearly all of the memory. The templates therefore stay in their rows, and only the screen's symbols are in panels.
    """

    lanes = PANEL
    summary_bytes = SYMBOLS + 8
    method: Elastic

    def __init__(self, full: MaskedMatcher, dtype: np.dtype[Any]) -> None:
        method = full.method
        assert isinstance(method, Elastic)
        self.full, self.method, self._dtype = full, method, dtype
        self.name, self.pair_ns, self.worst = full.name, full.pair_ns, full.worst
        self.packed_bytes = full.packed_bytes + self.summary_bytes
        self._kept = _places(method, dtype, np.zeros((1, 3), int))[:, 0]  # within the upright view
        self._moved = _places(method, dtype, _poses(method))
        self.rough_ns = self._moved[0].size / _LOOKUPS_A_NS

    def sized(self, probes: int, gallery: int) -> Matcher:
        return self.full.sized(probes, gallery)

    def probes(self, rows: Array) -> Any:
        return self.full.probes(rows)

    def gallery(self, rows: Array) -> Packed:
        symbols, masked = self._summary(rows)
        return Packed(PANEL, (symbols,), (masked, rows.view(f"V{rows.itemsize}")))  # NumPy copies records slowly

    def templates(self, gallery: Packed, rows: Array | slice) -> Array:
        return gallery.by_row[-1][rows].view(self._dtype)

    def score(self, probes: Any, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        scores, step = np.empty(shape), _PANELS_A_THREAD * PANEL * get_num_threads()
        for left in range(0, shape[1], step):
            part = scores[:, (columns := slice(left, min(left + step, shape[1])))]
            packed = self.full.gallery(self.templates(gallery, columns))
            part[:] = self.full.score(probes, packed, part.shape, diagonal_offset + left)
        return scores

    def _summary(self, templates: Array) -> tuple[Array, Array]:
        """Give the symbols in panels, and the masked share of each template."""
        upright = self.method.views // 2
        panels = bit_panels(self.method.packed_bits(templates)[:, upright : upright + 1, :-1], PANEL)
        symbols = aligned_empty((len(panels), SYMBOLS, PANEL), np.uint8)
        pick_symbols.run(len(panels), SYMBOLS * SYMBOL_BITS, panels, self._kept, symbols)
        return symbols, self.full.masked_shares(templates)

    def distances(self, probes: Array, panels: Array) -> Array:
        """Give the rough distances of some templates to every lane of the panels."""
        bits = np.unpackbits(self.method.packed_bits(probes).reshape(len(probes), -1), 1, bitorder="little")
        symbols: Any = sum(bits.take(places, axis=1) * 2**bit for bit, places in enumerate(self._moved))
        return rough_distances(_COSTS, symbols, panels, self.rough_ns)

    def short_lists(self, probes: Rows, gallery: Rows, share: float, barred: Callable[[int], Array]) -> Iterator[Array]:
        """Give each probe's list: the nearest `share` of the gallery, without the rows that `barred(probe)` marks.

        The screen reads no masks, so a pair with a large mask is always listed. Templates whose masks may overlap the
        probe's do not count towards the length of the list, since a flaw that they share brings them all near.
        """
        count = len(gallery)
        if gallery.packed:
            panels, masked, _ = gallery.packed.cut(0, count).arrays
        else:  # the templates may be on disk
            parts = [self._summary(gallery.take(block).load()) for block in gallery.blocks(_ROWS_A_BLOCK)]
            panels, masked = map(np.concatenate, zip(*parts, strict=True))
        last = min(max(math.ceil(share * count), SHORTEST_LIST), count) - 1
        large_masks = np.flatnonzero(masked > LARGE_MASK)
        for batch in probes.blocks(int(np.clip(_SCORES_A_BATCH // count, 1, _MOST_PROBES))):
            templates = probes.take(batch).load()
            rough = self.distances(templates, panels)[:, :count]
            for probe, (distances, own) in enumerate(zip(rough, self.full.masked_shares(templates), strict=True)):
                distances[slice(None) if own > LARGE_MASK else large_masks] = 0
                distances[barred(batch.start + probe)] = _BARRED
                ranked = distances.copy()
                ranked[masked > LEAST_OVERLAP if own > LEAST_OVERLAP else large_masks] = _BARRED
                ranked.partition(last)
                yield np.flatnonzero(distances <= min(ranked[last], _BARRED - 1))


_cached_screen = lru_cache(maxsize=8)(Screen)
