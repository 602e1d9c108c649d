"""The responses of any filters at the points of a grid, for the methods that keep bits there.

A filter is the sum of four parts, each of which is even or odd along each axis. Once the image is folded about the
point, a part needs only a quarter of the taps. Mirrored filters share their parts, so the parts of a bank span few
dimensions, and only a basis of them is computed. The columns of the image are sorted by their phase in the grid, which
puts the points of a grid row side by side.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.kernels.copies import copy
from fastlbp.kernels.cpu import VECTOR_BYTES
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import convert, fma, keep_rolled, load, peek, peek_row, poke, splat, store, where

LANES = VECTOR_BYTES // 2
GROUP = 4  # basis filters computed from one load
# A response under this share of the grey level times the filter's weight is rounding noise, and counts as 0.
NOISE = 1e-6
_NEGLIGIBLE = 1e-10
_MOST_MIXED_LINES = 8


class FoldedBank(NamedTuple):
    """A basis of filters, in groups. A group filters either the folded rows or a few weighted sums of them."""

    groups: Array  # (groups, 3): the signs down and across, 1 for even and −1 for odd; the number of mixtures
    down: Array  # (groups, mixtures, radius + 1)
    across: Array  # (groups, radius + 1 rows or fewer mixtures, radius + 1, GROUP)
    mix: Array  # (filters, groups × GROUP)
    offsets: Array  # (filters,) the response to a black image
    floors: Array  # (filters,) the greatest response that is noise, for each grey level


def _factors(matrix: Array, scale: float) -> tuple[Array, Array]:
    """Give the two thinnest matrices whose product is `matrix`. The second has orthonormal rows."""
    left, sizes, right = np.linalg.svd(matrix, full_matrices=False)
    rank = (sizes > _NEGLIGIBLE * scale).sum()
    return (left * sizes)[:, :rank], right[:rank]


def fold_bank(filters: Array) -> FoldedBank:
    """Prepare filters shaped (k, size, size), which are to be correlated with 255 − image."""
    count, taps = len(filters), filters.shape[1] // 2 + 1
    once = np.where(np.arange(taps) == 0, 0.5, 1)  # folding counts the middle row and column twice
    groups, downs, acrosses, mixes = [], [], [], [np.empty((count, 0))]
    for down, across in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        part = filters + down * filters[:, ::-1]
        part = (part + across * part[:, :, ::-1])[:, taps - 1 :, taps - 1 :] * np.outer(once, once) / -4
        mix, basis = _factors(part.reshape(count, -1), abs(filters).max())
        spare = -len(basis) % GROUP
        mixes.append(np.pad(mix, ((0, 0), (0, spare))))
        for group in np.pad(basis, ((0, spare), (0, 0))).reshape(-1, GROUP, taps, taps):
            by_row = group.transpose(1, 2, 0).reshape(taps, -1)
            weights, mixtures = _factors(by_row.T, 1e2)
            if len(mixtures) > _MOST_MIXED_LINES:
                weights, mixtures = by_row.T, mixtures[:0]
            groups.append((down, across, len(mixtures)))
            downs.append(np.pad(mixtures, ((0, _MOST_MIXED_LINES - len(mixtures)), (0, 0))))
            acrosses.append(np.pad(weights.T, ((0, taps - len(weights.T)), (0, 0))))
    weight, totals = abs(filters).sum(axis=(1, 2)), filters.sum(axis=(1, 2))
    arrays = (
        np.reshape(downs, (-1, _MOST_MIXED_LINES, taps)),
        np.reshape(acrosses, (-1, taps, taps, GROUP)),
        np.hstack(mixes),
        np.where(abs(totals) > _NEGLIGIBLE * weight, 255 * totals, 0),
        NOISE * weight,
    )
    return FoldedBank(np.array(groups, np.int64).reshape(-1, 3), *(np.ascontiguousarray(a, np.float32) for a in arrays))


def grid_points(length: int, step: int) -> Array:
    return np.arange(step // 2, length, step)


@inline
def _filter_across(work: Array, at: int, line: int, lines: int, places: Array, taps: Array, tap: int, sign: int) -> Any:
    """Give GROUP responses at LANES points: Σ tap · (right + sign · left), over some lines and a radius of columns."""
    radius = len(places) // 2
    total0 = total1 = total2 = total3 = splat(np.float32(0), LANES)
    for row in range(at, at + lines * line, line):
        for k in range(radius + 1):
            keep_rolled()
            right = load(work, row + peek(places, radius + k), LANES)
            left = load(work, row + peek(places, radius - k), LANES)
            both = right + left if sign > 0 else right - left
            total0, total1 = fma(both, peek(taps, tap), total0), fma(both, peek(taps, tap + 1), total1)
            total2, total3 = fma(both, peek(taps, tap + 2), total2), fma(both, peek(taps, tap + 3), total3)
            tap += GROUP
    return total0, total1, total2, total3


@inline
def _mix_lines(work: Array, source: int, line: int, lines: int, weights: Array, weight: int, target: int) -> None:
    """Store one weighted sum of consecutive lines. This may write up to a vector past the end of the line."""
    for x in range(0, line, 64):
        total = splat(np.float32(0), 64)
        for k in range(lines):
            keep_rolled()
            total = fma(load(work, source + k * line + x, 64), peek(weights, weight + k), total)
        store(work, target + x, total)


@Kernel
def _grid_responses(
    start: int,
    stop: int,
    worker: int,
    images: Array,
    bank: FoldedBank,
    rows: Array,
    sources: Array,
    places: Array,
    scratch: Array,
    out: Array,
) -> None:
    """out[i, j, r, c] = Σ filterⱼ[v, u] · (255 − imageᵢ[y + v, x + u]) at grid point (r, c) = pixel (y, x).

    u and v run from −radius to radius, and edges are replicated. A task is an image.

    images   (n, h, w)
    bank     the filters: see `FoldedBank`
    rows     (grid rows,) int64: y of each
    sources  (line,) int64: the image column at each place of a line, in which columns are sorted by phase
    places   (2 · radius + 1,) int64: where in a line each u lies, for the first point of a grid row
    scratch  (workers, ·) float32: the image as lines; those folded about y; their mixtures; the basis; one response
    out      (n, filters, grid rows, grid columns) float32
    """
    _, height, width = images.shape
    _, filters, grid_height, grid_width = out.shape
    groups, taps = len(bank.groups), bank.across.shape[1]
    work, line, strip = scratch[worker], len(sources), (grid_width + LANES - 1) // LANES * LANES
    folded = height * line
    mixed = folded + taps * line
    basis = mixed + _MOST_MIXED_LINES * line + 64
    result = basis + groups * GROUP * strip
    for index in range(start, stop):
        for y in range(height):
            copy(images, (index * height + y) * width, work, folded, width)
            for x in range(line):
                poke(work, y * line + x, peek(work, folded + peek(sources, x)))
        for row in range(grid_height):
            y, folded_for = peek(rows, row), 0
            for group in range(groups):
                down, across, mixtures = peek_row(bank.groups, group, 3)
                if down != folded_for:
                    folded_for = down
                    for k in range(taps):
                        below, above = min(y + k, height - 1) * line, max(y - k, 0) * line
                        for x in range(0, line, 16):
                            both = fma(load(work, above + x, 16), down, load(work, below + x, 16))
                            store(work, folded + k * line + x, both)
                for k in range(mixtures):
                    weight = (group * _MOST_MIXED_LINES + k) * taps
                    _mix_lines(work, folded, line, taps, bank.down, weight, mixed + k * line)
                source, lines, tap = (mixed if mixtures else folded, mixtures or taps, group * taps * taps * GROUP)
                for x in range(0, strip, LANES):
                    at = basis + group * GROUP * strip + x
                    for total in _filter_across(work, source + x, line, lines, places, bank.across, tap, across):
                        store(work, at, total)
                        at += strip
            for j in range(filters):
                _mix_lines(work, basis, strip, groups * GROUP, bank.mix, j * groups * GROUP, result)
                for x in range(0, strip, LANES):
                    response = load(work, result + x, LANES) + peek(bank.offsets, j)
                    floor = abs(load(work, y * line + peek(places, taps - 1) + x, LANES)) * peek(bank.floors, j)
                    store(work, result + x, where(abs(response) > floor, response, 0))
                copy(work, result, out, ((index * filters + j) * grid_height + row) * grid_width, grid_width)


@lru_cache(maxsize=16)
def _lines(width: int, step: int, taps: int) -> tuple[int, Array, Array]:
    """Give the length of a row of responses in whole vectors, and the kernel's `sources` and `places`."""
    strip = round_up(len(grid_points(width, step)), LANES)
    run = strip + (2 * taps - 2) // step  # the columns of one phase
    phases, positions = np.divmod(np.arange(round_up(step * run, 16)), run)
    sources = np.clip(step // 2 - (taps - 1) + phases + step * positions, 0, width - 1)
    positions, phases = np.divmod(np.arange(2 * taps - 1), step)
    return strip, sources, phases * run + positions


def grid_responses(images: Array, bank: FoldedBank, step: int) -> Array:
    """Give float32 responses shaped (n, filters, rows, columns), at every `step`-th pixel from `step // 2` on."""
    count, height, width = images.shape
    groups, taps = bank.across.shape[:2]
    rows, columns = grid_points(height, step), grid_points(width, step)
    strip, sources, places = _lines(width, step, taps)
    scratch = Scratch(
        (height + taps + _MOST_MIXED_LINES) * len(sources) + (groups * GROUP + 1) * strip + width + 128, np.float32
    )
    out = np.empty((count, len(bank.mix), len(rows), len(columns)), np.float32)
    cost = 0.02 * bank.across.size * len(rows) * strip + height * width
    _grid_responses.run(count, cost, images, bank, rows, sources, places, scratch, out)
    return out


@Kernel
def _winners(start: int, stop: int, worker: int, responses: Array, out: Array) -> None:
    """out = argmaxⱼ responses[:, j], the lowest on a tie. A task is an image.

    responses  (n, filters, rows, columns) float32, with rows · columns ≥ LANES
    out        (n, rows, columns) uint8
    """
    _, filters, height, width = responses.shape
    cells = height * width
    for index in range(start, stop):
        for first in range(0, cells, LANES):
            cell = min(first, cells - LANES)
            best, winner = splat(np.float32(-np.inf), LANES), splat(np.int32(0), LANES)
            for j in range(filters):
                response = load(responses, (index * filters + j) * cells + cell, LANES)
                winner = where(response > best, j, winner)
                best = where(response > best, response, best)
            store(out, index * cells + cell, convert(winner, out))


def winners(responses: Array) -> Array:
    """Give the uint8 argmax over the filters of (n, filters, rows, columns). The lowest wins a tie."""
    count, _, height, width = responses.shape
    if height * width < LANES:
        return responses.argmax(axis=1).astype(np.uint8)
    out = np.empty((count, height, width), np.uint8)
    _winners.run(count, 0.2 * responses[:1].size, responses, out)
    return out
