"""Distances between histograms of counts, by adding rows of a table.

For any sum over bins, d(p, q) = d(0, q) + Σ [term(p, q) − term(0, q)] over the bins that p fills. The
bracket depends on the probe only through its count in that bin, and counts take few values. So, for a
panel of gallery images, each (bin, count) that occurs becomes one row of a table, a lane for each image,
and a probe is the list of rows to add. Thousands of probes share each row's divisions: what is left is
one load and one integer addition for a whole vector of pairs. Bins go in chunks whose table stays in cache.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.kernels.copying import copy, transpose_8_by_8
from fastlbp.kernels.jit import Array, Kernel, Scratch, aligned_empty, inline
from fastlbp.kernels.metrics import empty_term, fold, sums_fit_int32
from fastlbp.kernels.simd import (
    bitmask,
    convert,
    lane_max,
    load,
    lowest_bit,
    maximum,
    minimum,
    peek,
    poke,
    prefetch,
    splat,
    store,
)
from fastlbp.kernels.target import VECTOR_BYTES

import os
PANEL = int(os.environ.get("W", VECTOR_BYTES))  # gallery images scored together: four registers of int32
GROUP = 32  # rows are a whole number of these groups of bins
CHUNK_ROWS = int(os.environ.get("R", 4096))
_COLUMNS_A_TASK = 2048
_PROBES_AHEAD = 6


class ProbeLists(NamedTuple):
    """For each chunk of bins, its table rows in order of first use, and each probe's list of them."""

    row_starts: Array  # (chunks + 1,) into `row_bins` and `row_counts`
    row_bins: Array
    row_counts: Array
    entry_starts: Array  # (chunks + 1,) into `entries`
    entries: Array
    lengths: Array  # (chunks, probes)
    rows_used: Array  # (chunks, probes): rows needed by the probes up to this one
    masses: Array  # (chunks,) the most that one probe counts in the chunk
    peaks: Array  # (chunks,) its highest count


class Panels(NamedTuple):
    counts: Array  # (panels, bins, PANEL), with zeros past the last image
    peaks: Array  # (panels,) the highest count in each


@Kernel
def _survey(start: int, stop: int, worker: int, probes: Array, peaks: Array, filled: Array) -> None:
    n, bins = probes.shape
    for task in range(start, stop):
        for probe in range(n):
            for at in range(task * _COLUMNS_A_TASK, min((task + 1) * _COLUMNS_A_TASK, bins), GROUP):
                counts = load(probes, probe * bins + at, GROUP)
                store(peaks, at, maximum(load(peaks, at, GROUP), counts))
                store(filled, at, load(filled, at, GROUP) + minimum(counts, 1))


@Kernel
def _list(
    start: int, stop: int, worker: int, probes: Array, edges: Array, slots: Array, scratch: Array, lists: ProbeLists
) -> None:
    n, bins = probes.shape
    row_of = scratch[worker]  # one more than the row of each (bin, count), or 0 if it has none yet
    for chunk in range(start, stop):
        low, high = peek(edges, chunk), peek(edges, chunk + 1)
        before = peek(slots, low) + 1
        for slot in range(peek(slots, high) - peek(slots, low)):
            poke(row_of, slot, 0)
        first_row, entry, rows, heaviest = peek(lists.row_starts, chunk), peek(lists.entry_starts, chunk), 0, 0
        for probe in range(n):
            first_entry, mass = entry, 0
            for group in range(low // GROUP * GROUP, high, GROUP):
                prefetch(probes, (probe + _PROBES_AHEAD) * bins + group)
                wanted = (-1 << max(low - group, 0)) & ((1 << min(high - group, GROUP)) - 1)
                filled = bitmask(load(probes, probe * bins + group, GROUP) != 0) & wanted
                while filled:
                    index = group + lowest_bit(filled)
                    filled &= filled - 1
                    count = np.int64(peek(probes, probe * bins + index))
                    slot = peek(slots, index) + count - before
                    if peek(row_of, slot) == 0:
                        poke(lists.row_bins, first_row + rows, index)
                        poke(lists.row_counts, first_row + rows, count)
                        rows += 1
                        poke(row_of, slot, rows)
                    poke(lists.entries, entry, peek(row_of, slot) - 1)
                    entry += 1
                    mass += count
            poke(lists.lengths, chunk * n + probe, entry - first_entry)
            poke(lists.rows_used, chunk * n + probe, rows)
            heaviest = max(heaviest, mass)
        poke(lists.masses, chunk, heaviest)


def probe_lists(probes: Array) -> ProbeLists:
    """The lists of up to 65,535 probes: uint16 rows of whole groups of bins."""
    n, bins = probes.shape
    peaks, filled = np.zeros((2, bins), np.uint16)
    _survey.run(-(-bins // _COLUMNS_A_TASK), n * _COLUMNS_A_TASK * 0.2, probes, peaks, filled)
    slots, entries, rows = np.zeros((3, bins + 1), np.int64)
    for totals, counts in ((slots, peaks), (entries, filled), (rows, np.minimum(peaks, filled))):
        np.cumsum(counts, out=totals[1:])
    # A bin of more than CHUNK_ROWS values gets a chunk to itself, so that row numbers fit 16 bits.
    cuts = np.flatnonzero(np.diff(slots // CHUNK_ROWS))
    edges = np.unique(np.concatenate([[0, bins], cuts + 1, np.flatnonzero(peaks > CHUNK_ROWS)]))
    chunks = len(edges) - 1
    lists = ProbeLists(
        rows[edges],
        np.empty(rows[-1], np.int32),
        np.empty(rows[-1], np.uint16),
        entries[edges],
        np.empty(entries[-1], np.uint16),
        np.empty((chunks, n), np.uint16),
        np.empty((chunks, n), np.uint16),
        np.empty(chunks, np.int64),
        np.maximum.reduceat(peaks, edges[:-1]),
    )
    scratch = Scratch(int(np.diff(slots[edges]).max()), np.uint16)
    _list.run(chunks, (2 * entries[-1] + n * bins / 8) / chunks, probes, edges, slots, scratch, lists)
    return lists


@Kernel
def _transpose(start: int, stop: int, worker: int, rows: Array, panels: Panels) -> None:
    m, bins = rows.shape
    for panel in range(start, stop):
        images = min(PANEL, m - panel * PANEL)
        peak = splat(np.uint16(0), PANEL)
        for low in range(0, bins, 8 * GROUP):
            high = min(low + 8 * GROUP, bins)
            for lane in range(0, PANEL, 8):
                for index in range(low, high, 8):
                    source, target = (panel * PANEL + lane) * bins + index, (panel * bins + index) * PANEL + lane
                    if lane + 8 <= images:
                        prefetch(rows, source + index % 64 // 8 * bins + 8 * GROUP)
                        transpose_8_by_8(rows, source, bins, panels.counts, target, PANEL)
                        continue
                    for k in range(8):
                        store(panels.counts, target + k * PANEL, splat(np.uint16(0), 8))
                        for image in range(images - lane):
                            poke(panels.counts, target + k * PANEL + image, peek(rows, source + image * bins + k))
            for index in range(low, high):
                peak = maximum(peak, load(panels.counts, (panel * bins + index) * PANEL, PANEL))
        poke(panels.peaks, panel, lane_max(peak))


def gallery_panels(rows: Array) -> Panels:
    count, bins = -(-len(rows) // PANEL), rows.shape[1]
    panels = Panels(aligned_empty((count, bins, PANEL), np.uint16), np.empty(count, np.uint16))
    _transpose.run(count, 0.2 * PANEL * bins, rows, panels)
    return panels


@inline
def _row(metric: Any, lists: ProbeLists, row: int, counts: Array, panel_at: int, zeros: Any) -> Any:
    """term(p, q) − term(0, q) across a panel, in the type of `zeros`."""
    q = convert(load(counts, panel_at + peek(lists.row_bins, row) * PANEL, PANEL), zeros)
    return fold(metric, -empty_term(metric, q), zeros + peek(lists.row_counts, row), q)


@Kernel
def _add_rows(
    start: int,
    stop: int,
    worker: int,
    metric: Any,
    lists: ProbeLists,
    counts: Array,
    fits: Array,
    bases: Array,
    lead: int,
    tables: Array,
    totals: Array,
    out: Array,
) -> None:
    n, m = out.shape
    chunks, listed = lists.lengths.shape
    table, sums = tables[worker], totals[worker]
    narrow, wide = splat(np.int32(0), PANEL), splat(np.float64(0), PANEL)
    for task in range(start, stop):
        panel = len(counts) - 1 - task  # the longest first, on a triangle
        left, panel_at = panel * PANEL, panel * counts.shape[1] * PANEL
        probes = max(1, min(n, left + PANEL + lead))
        for probe in range(n):
            store(sums, probe * PANEL, load(bases, left, PANEL))
        for chunk in range(chunks):
            first_row, entry = peek(lists.row_starts, chunk), peek(lists.entry_starts, chunk)
            if peek(fits, panel * chunks + chunk):
                for row in range(peek(lists.rows_used, chunk * listed + probes - 1)):
                    prefetch(counts, panel_at + peek(lists.row_bins, min(first_row + row + 16, len(lists.row_bins) - 1)) * PANEL)
                    store(table, row * PANEL, _row(metric, lists, first_row + row, counts, panel_at, narrow))
                for probe in range(probes):
                    end, total = entry + peek(lists.lengths, chunk * listed + probe), narrow
                    while entry < end:
                        total += load(table, peek(lists.entries, entry) * PANEL, PANEL)
                        entry += 1
                    store(sums, probe * PANEL, load(sums, probe * PANEL, PANEL) + convert(total, np.float64))
            else:
                for probe in range(probes):
                    for _ in range(peek(lists.lengths, chunk * listed + probe)):
                        terms = _row(metric, lists, first_row + peek(lists.entries, entry), counts, panel_at, wide)
                        store(sums, probe * PANEL, load(sums, probe * PANEL, PANEL) + terms)
                        entry += 1
        for probe in range(n):
            copy(sums, probe * PANEL, out, probe * m + left, min(PANEL, m - left))


def table_sums(metric: Any, lists: ProbeLists, panels: Panels, bases: Array, n: int, lead: int) -> Array:
    """As `dense_sums`, for the first `n` probes. `bases` holds d(0, q) of each gallery image."""
    out = np.empty((n, len(bases)))
    peaks = np.maximum(panels.peaks[:, np.newaxis], lists.peaks)
    fits = sums_fit_int32(metric, lists.masses, peaks).view(np.uint8)
    scratch = Scratch(int(lists.rows_used[:, -1].max()) * PANEL, np.int32), Scratch(n * PANEL, np.float64)
    padded = np.concatenate([bases, np.zeros(-len(bases) % PANEL)])
    cost = len(lists.entries) * n / lists.lengths.shape[1] + 4 * len(lists.row_bins)
    _add_rows.run(len(panels.counts), cost, metric, lists, panels.counts, fits, padded, lead, *scratch, out)
    return out
