"""Responses of any filters at the points of a grid, for the methods that keep bits there.

A filter is the sum of four parts, even or odd along each axis, and a part needs only a quarter of the
taps once the image is folded about the point. A bank's parts span few dimensions, since mirror images
share them, so only a basis is filtered. Columns are stored by phase, which puts a grid row side by side.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.kernels.copying import copy
from fastlbp.kernels.jit import Array, Kernel, Scratch, inline, round_up
from fastlbp.kernels.simd import convert, fma, load, peek, poke, splat, store, where

LANES = 32
GROUP = 3  # basis filters computed from one load
# A response under this share of the grey level times the filter's weight is rounding noise, and counts as 0.
NOISE = 1e-6


class FoldedBank(NamedTuple):
    taps: Array  # (groups, radius + 1, radius + 1, GROUP)
    signs: Array  # (groups, 2): 1 or −1 for even or odd, down and across
    mix: Array  # (filters, groups × GROUP)
    offsets: Array  # (filters,) the response to a black image
    floors: Array  # (filters,)


def fold_bank(filters: Array) -> FoldedBank:
    """Filters shaped (k, size, size), to be correlated with 255 − image."""
    count, radius = len(filters), filters.shape[1] // 2
    once = np.where(np.arange(radius + 1) == 0, 0.5, 1)  # folding counts the middle row and column twice
    taps, signs, mix = [], [], []
    for down, across in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
        part = filters + down * filters[:, ::-1]
        part = (part + across * part[:, :, ::-1])[:, radius:, radius:] * np.outer(once, once) / -4
        weights, sizes, basis = np.linalg.svd(part.reshape(count, -1), full_matrices=False)
        rank = int((sizes > 1e-10 * abs(filters).max()).sum())
        spare = -rank % GROUP
        taps.append(np.pad(basis[:rank], ((0, spare), (0, 0))))
        mix.append(np.pad((weights * sizes)[:, :rank], ((0, 0), (0, spare))))
        signs += [(down, across)] * ((rank + spare) // GROUP)
    grouped = np.concatenate(taps).reshape(-1, GROUP, radius + 1, radius + 1).transpose(0, 2, 3, 1)
    weight = abs(filters).sum(axis=(1, 2))
    totals = filters.sum(axis=(1, 2))
    offsets = np.where(abs(totals) > 1e-10 * weight, 255 * totals, 0)
    arrays = grouped, np.reshape(signs, (-1, 2)), np.hstack(mix), offsets, NOISE * weight
    return FoldedBank(*(np.ascontiguousarray(array, np.float32) for array in arrays))


def grid_points(length: int, step: int) -> Array:
    return np.arange(step // 2, length, step)


@inline
def _filter_group(folded: Array, at: int, line: int, places: Array, taps: Array, tap: int, sign: float) -> Any:
    radius = len(places) // 2
    first = second = third = splat(np.float32(0), LANES)
    for row in range(at, at + (radius + 1) * line, line):
        for k in range(radius + 1):
            right = load(folded, row + peek(places, radius + k), LANES)
            left = load(folded, row + peek(places, radius - k), LANES)
            both = right + left if sign > 0 else right - left
            first = fma(both, peek(taps, tap), first)
            second = fma(both, peek(taps, tap + 1), second)
            third = fma(both, peek(taps, tap + 2), third)
            tap += GROUP
    return first, second, third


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
    _, height, width = images.shape
    _, filters, grid_height, grid_width = out.shape
    groups, taps = bank.taps.shape[0], bank.taps.shape[1]
    work, line, strip = scratch[worker], len(sources), (grid_width + LANES - 1) // LANES * LANES
    folded = height * line
    basis = folded + taps * line
    result = basis + groups * GROUP * strip
    for index in range(start, stop):
        for y in range(height):
            for x in range(line):
                poke(work, y * line + x, peek(images, (index * height + y) * width + peek(sources, x)))
        for row in range(grid_height):
            y = peek(rows, row)
            for group in range(groups):
                down = peek(bank.signs, 2 * group)
                if group == 0 or down != peek(bank.signs, 2 * group - 2):
                    for k in range(taps):
                        below, above = min(y + k, height - 1) * line, max(y - k, 0) * line
                        for x in range(0, line, 16):
                            both = fma(load(work, above + x, 16), down, load(work, below + x, 16))
                            store(work, folded + k * line + x, both)
                for x in range(0, strip, LANES):
                    tap, across = group * taps * taps * GROUP, peek(bank.signs, 2 * group + 1)
                    first, second, third = _filter_group(work, folded + x, line, places, bank.taps, tap, across)
                    store(work, basis + group * GROUP * strip + x, first)
                    store(work, basis + (group * GROUP + 1) * strip + x, second)
                    store(work, basis + (group * GROUP + 2) * strip + x, third)
            for j in range(filters):
                for x in range(0, strip, LANES):
                    response = splat(peek(bank.offsets, j), LANES)
                    for k in range(groups * GROUP):
                        weight = peek(bank.mix, j * groups * GROUP + k)
                        response = fma(load(work, basis + k * strip + x, LANES), weight, response)
                    floor = abs(load(work, y * line + peek(places, taps - 1) + x, LANES)) * peek(bank.floors, j)
                    store(work, result + x, where(abs(response) > floor, response, 0))
                copy(work, result, out, ((index * filters + j) * grid_height + row) * grid_width, grid_width)


def grid_responses(images: Array, bank: FoldedBank, step: int) -> Array:
    """Float32 (n, filters, rows, columns) at every `step`-th pixel from `step // 2`. Edges are replicated."""
    count, height, width = images.shape
    groups, taps = bank.taps.shape[:2]
    rows, columns = grid_points(height, step), grid_points(width, step)
    strip = round_up(len(columns), LANES)
    run = strip + (2 * taps - 2) // step  # the columns of one phase
    phases, positions = np.divmod(np.arange(round_up(step * run, 16)), run)
    sources = np.clip(step // 2 - (taps - 1) + phases + step * positions, 0, width - 1)
    positions, phases = np.divmod(np.arange(2 * taps - 1), step)
    scratch = Scratch((height + taps) * len(sources) + (groups * GROUP + 1) * strip, np.float32)
    out = np.empty((count, len(bank.mix), len(rows), len(columns)), np.float32)
    cost = 0.03 * bank.taps.size * len(rows) * strip
    _grid_responses.run(count, cost, images, bank, rows, sources, phases * run + positions, scratch, out)
    return out


@Kernel
def _winners(start: int, stop: int, worker: int, responses: Array, out: Array) -> None:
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
    """The argmax over the filters of (n, filters, rows, columns), the lowest on a tie, as uint8."""
    count, _, height, width = responses.shape
    if height * width < LANES:
        return responses.argmax(axis=1).astype(np.uint8)
    out = np.empty((count, height, width), np.uint8)
    _winners.run(count, 0.2 * responses[:1].size, responses, out)
    return out
