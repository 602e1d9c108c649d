"""A rough elastic distance from a few of the gallery's symbols, which picks the templates to score in full.

It uses the panels and byte shuffles of `hamming`, but has a loop of its own. Here only the probe moves, so one load of
the gallery serves several poses. Every sum fits a byte and every patch has the same size, so no plan is needed.
"""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.cpu import look_up
from fastlbp.kernels.distances.hamming import TEAM
from fastlbp.kernels.distances.hamming_layout import PANEL
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import convert, gather_offsets, keep_rolled, load, minimum, peek, prefetch, splat, store

PATCHES = 5  # along each side; a block is 2×2 of them
PATCH_SYMBOLS = 9
SYMBOLS = PATCHES**2 * PATCH_SYMBOLS
SYMBOL_BITS = 4

_BLOCKS = (PATCHES - 1) ** 2
_POSES = tuple(range(TEAM))  # that are summed together
_SUMS = TEAM * PANEL


@Kernel
def pick_symbols(start: int, stop: int, worker: int, panels: Array, places: Array, symbols: Array) -> None:
    """Bit b of symbols[panel, s, lane] = bit number places[b, s] of that lane's template. A task is a panel.

    panels   (·, 1, planes, bytes, PANEL) uint8: from `bit_panels`
    places   (SYMBOL_BITS, SYMBOLS) int64
    symbols  (·, SYMBOLS, PANEL) uint8
    """
    size = panels.shape[2] * panels.shape[3]
    for panel in range(start, stop):
        for index in range(SYMBOLS):
            symbol = splat(np.uint8(0), PANEL)
            for bit in range(SYMBOL_BITS):
                place = peek(places, bit * SYMBOLS + index)
                symbol |= (load(panels, (panel * size + place // 8) * PANEL, PANEL) >> (place & 7) & 1) << bit
            store(symbols, (panel * SYMBOLS + index) * PANEL, symbol)


@inline
def _patch_costs(costs: Array, probes: Array, probe_at: int, panels: Array, panel_at: int) -> Any:
    """Give one patch's costs for a panel, in each pose of a team."""
    total = splat(np.uint8(0), _SUMS)
    for index in range(PATCH_SYMBOLS):
        keep_rolled()
        rows = gather_offsets(probes, _POSES, probe_at + index * TEAM)
        total += look_up(costs, rows, load(panels, panel_at + index * PANEL, PANEL))
    return total


@inline
def _keep_least(
    costs: Array, probes: Array, probe_at: int, panels: Array, panel_at: int, ahead: int, above: Array, least: Array
) -> None:
    """least[block] = min(least[block], its cost), for a team of poses. `above` keeps the sums of two patches."""
    for y in range(PATCHES):
        left = splat(np.uint8(0), _SUMS)
        for x in range(PATCHES):
            keep_rolled()
            first = (y * PATCHES + x) * PATCH_SYMBOLS
            for line in range(2):
                prefetch(panels, ahead + (y * PATCHES + x) * PANEL + line * PANEL // 2)
            patch = _patch_costs(costs, probes, probe_at + first * TEAM, panels, panel_at + first * PANEL)
            if x > 0:
                two, at = left + patch, (x - 1) * _SUMS
                if y > 0:
                    block_at = at + (y - 1) * (PATCHES - 1) * _SUMS
                    store(least, block_at, minimum(load(least, block_at, _SUMS), two + load(above, at, _SUMS)))
                store(above, at, two)
            left = patch


@Kernel
def _rough_distances(
    start: int,
    stop: int,
    worker: int,
    costs: Array,
    probes: Array,
    panels: Array,
    above: Array,
    least: Array,
    out: Array,
) -> None:
    """out[p, g] = Σ over blocks of min over poses of Σ costs[p's symbol, g's symbol]. A task is a panel.

    costs   (16, 16) uint8: at most SYMBOL_BITS
    probes  (n, teams, SYMBOLS, TEAM) uint8: where in `costs` the row starts, for each symbol in each pose
    panels  (·, SYMBOLS, PANEL) uint8: patch by patch
    above   (workers, (PATCHES − 1) · TEAM · PANEL) uint8, scratch
    least   (workers, blocks · TEAM · PANEL) uint8, scratch
    out     (n, panels · PANEL) uint16
    """
    (count, teams, _, _), lowest, size = probes.shape, least[worker], SYMBOLS * PANEL
    for panel in range(start, stop):
        for probe in range(count):
            for block in range(_BLOCKS):
                store(lowest, block * _SUMS, splat(np.uint8(255), _SUMS))
            for team in range(teams):
                # The last teams each fetch a part of the next panel.
                ahead = (panel + 1) * size + (team - teams + PATCH_SYMBOLS) * PATCHES**2 * PANEL
                probe_at = (probe * teams + team) * SYMBOLS * TEAM
                _keep_least(costs, probes, probe_at, panels, panel * size, ahead, above[worker], lowest)
            total = splat(np.uint16(0), PANEL)
            for block in range(_BLOCKS):
                cost = load(lowest, block * _SUMS, PANEL)
                for pose in range(1, TEAM):
                    cost = minimum(cost, load(lowest, block * _SUMS + pose * PANEL, PANEL))
                total += convert(cost, np.uint16)
            store(out, (probe * len(panels) + panel) * PANEL, total)


def rough_distances(costs: Array, probes: Array, panels: Array, pair_ns: float) -> Array:
    """Score probes whose symbols are shaped (n, poses, SYMBOLS) against every lane of the panels."""
    count, poses = probes.shape[:2]
    teams = np.arange(-(-poses // TEAM) * TEAM).reshape(-1, TEAM) % poses  # the first poses fill the last team
    rows = np.ascontiguousarray(probes[:, teams].swapaxes(2, 3)) * costs.shape[1]
    scratch = Scratch((PATCHES - 1) * _SUMS, np.uint8), Scratch(_BLOCKS * _SUMS, np.uint8)
    out = np.empty((count, len(panels) * PANEL), np.uint16)
    _rough_distances.run(len(panels), count * PANEL * pair_ns, costs, rows, panels, *scratch, out)
    return out
