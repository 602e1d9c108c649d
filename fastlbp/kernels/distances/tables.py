"""Distances between histograms of counts, computed by adding rows of a table.

For any sum over bins, d(p, q) = d(0, q) + Σ [term(p, q) − term(0, q)], over the bins in which p is not 0. The bracket
depends on the probe only through its count in that bin, and counts take few values. So, for a panel of gallery images,
each (bin, count) that occurs becomes one row of a table, with a lane for each image. A probe is then a list of the rows
to add.

Thousands of probes share the divisions of each row. What is left is one load and one integer addition for a whole
vector of pairs. The bins are taken in chunks, so that the table stays in the cache.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, aligned_empty
from fastlbp.kernels.copying import copy, transpose_square
from fastlbp.kernels.distances.terms import empty_term, fold, share_of_int32
from fastlbp.kernels.jit import Kernel, Scratch, inline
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

PANEL = 32  # gallery images scored together
RECORD = 8  # table rows that are added together
GROUP = 64  # rows are a whole number of these groups of bins
CHUNK_ROWS = 1024  # a table of 128 KB, whose commonest rows stay in L1
_COLUMNS_A_TASK = 2048
_PROBES_AHEAD = 6
_ROWS_AHEAD = 16
_SMALL_COUNT = 1024  # its cube fits int32
_USED = np.dtype([("rows", np.int32), ("records", np.int32)], align=True)


class ProbeLists(NamedTuple):
    """For each chunk of bins, its table rows in order of first use, and each probe's list of them.

    Lists are cut into records of one length, padded with row 0, which is all zeros. A loop over a list
    of any length would end in a mispredicted branch, which costs as much as a record.
    """

    row_starts: Array  # (chunks + 1,) into `row_bins` and `row_counts`
    row_bins: Array  # (rows,) the bin that each table row stands for
    row_counts: Array  # (rows,) and the probes' count in it
    record_starts: Array  # (chunks + 1,)
    records: Array  # (·, RECORD + 1): rows, then the probe
    used: Array  # (chunks, probes) _USED: the rows and records that the probes up to this one need
    masses: Array  # (chunks,) the most that one probe counts in the chunk
    peaks: Array  # (chunks,) its highest count


class Panels(NamedTuple):
    """The gallery, in panels that have one image in each lane."""

    counts: Array  # (panels, bins, PANEL), with zeros past the last image
    peaks: Array  # (panels,) the highest count in each
    bases: Array  # (panels, PANEL): d(0, q)


@Kernel
def _measure_bins(start: int, stop: int, worker: int, probes: Array, peaks: Array, filled: Array) -> None:
    """peaks[k] = maxᵢ probes[i, k], and filled[k] = Σᵢ [probes[i, k] > 0]. A task is _COLUMNS_A_TASK bins.

    probes         (n, bins) uint16, in whole GROUPs of bins
    peaks, filled  (bins,) uint16, zeros: the results
    """
    n, bins = probes.shape
    for task in range(start, stop):
        for probe in range(n):
            for at in range(task * _COLUMNS_A_TASK, min((task + 1) * _COLUMNS_A_TASK, bins), GROUP):
                counts = load(probes, probe * bins + at, GROUP)
                store(peaks, at, maximum(load(peaks, at, GROUP), counts))
                store(filled, at, load(filled, at, GROUP) + minimum(counts, 1))


@Kernel
def _list_rows(
    start: int,
    stop: int,
    worker: int,
    probes: Array,
    edges: Array,
    slots: Array,
    scratch: Array,
    pending: Array,
    lists: ProbeLists,
) -> None:
    """Give each (bin, count > 0) that occurs a table row, and list each probe's rows. A task is a chunk of bins.

    probes   (n, bins) uint16, in whole GROUPs of bins
    edges    (chunks + 1,) int64: the first bin of each chunk
    slots    (bins + 1,) int64: the running sum of the bins' peaks, so slots[bin] + count − 1 numbers a (bin, count)
    scratch  (workers, the most slots of a chunk) uint16: the row of each slot
    pending  (workers, CHUNK_ROWS + 2 · RECORD) uint16, scratch: one probe's list, before it is cut into records
    lists    the result, whose `row_starts`, `record_starts` and `peaks` are given
    """
    n, bins = probes.shape
    row_of, entries = (scratch[worker], pending[worker])  # the row of each (bin, count), or 0 if it has none yet
    for chunk in range(start, stop):
        low, high = peek(edges, chunk), peek(edges, chunk + 1)
        before = peek(slots, low) + 1
        for slot in range(peek(slots, high) - peek(slots, low)):
            poke(row_of, slot, 0)
        first_row, first_record = peek(lists.row_starts, chunk), peek(lists.record_starts, chunk)
        poke(lists.row_bins, first_row, 0)
        poke(lists.row_counts, first_row, 0)
        rows, records, heaviest = 1, 0, np.int64(0)
        for probe in range(n):
            length, mass = 0, np.int64(0)
            for group in range(low // 64 * 64, high, 64):
                prefetch(probes, (probe + _PROBES_AHEAD) * bins + group)
                prefetch(probes, (probe + _PROBES_AHEAD) * bins + group + 32)
                filled = bitmask(load(probes, probe * bins + group, GROUP) != 0) & (-1 << max(low - group, 0))
                if high - group < 64:
                    filled &= (1 << (high - group)) - 1
                while filled:
                    index = group + lowest_bit(filled)
                    filled &= filled - 1
                    count = np.int64(peek(probes, probe * bins + index))
                    slot = peek(slots, index) + count - before
                    if peek(row_of, slot) == 0:
                        poke(lists.row_bins, first_row + rows, index)
                        poke(lists.row_counts, first_row + rows, count)
                        poke(row_of, slot, rows)
                        rows += 1
                    poke(entries, length, peek(row_of, slot))
                    length += 1
                    mass += count
            store(entries, length, splat(np.uint16(0), RECORD))
            for first in range(0, length, RECORD):
                at = (first_record + records) * (RECORD + 1)
                store(lists.records, at, load(entries, first, RECORD))
                poke(lists.records, at + RECORD, probe)
                records += 1
            used = peek(lists.used, chunk * n + probe)
            used.rows, used.records = rows, records
            heaviest = max(heaviest, mass)
        poke(lists.masses, chunk, heaviest)


def probe_lists(probes: Array) -> ProbeLists:
    """List the table rows of up to 65,535 probes. They are uint16, and their bins fill whole GROUPs."""
    n, bins = probes.shape
    peaks, filled = np.zeros((2, bins), np.uint16)
    _measure_bins.run(-(-bins // _COLUMNS_A_TASK), n * _COLUMNS_A_TASK * 0.2, probes, peaks, filled)
    slots, entries, rows = np.zeros((3, bins + 1), np.int64)
    for totals, counts in ((slots, peaks), (entries, filled), (rows, np.minimum(peaks, filled))):
        np.cumsum(counts, out=totals[1:])
    # A bin of more than CHUNK_ROWS values gets a chunk to itself, so that row numbers fit 16 bits.
    cuts = np.flatnonzero(np.diff(slots // CHUNK_ROWS))
    edges = np.unique(np.concatenate([[0, bins], cuts + 1, np.flatnonzero(peaks > CHUNK_ROWS)]))
    chunks = len(edges) - 1
    row_starts = rows[edges] + np.arange(chunks + 1)
    most_records = np.minimum(np.diff(entries[edges]), (np.diff(entries[edges]) + n * (RECORD - 1)) // RECORD)
    record_starts = np.concatenate([[0], np.cumsum(most_records)])
    lists = ProbeLists(
        row_starts=row_starts,
        row_bins=np.zeros(row_starts[-1] + _ROWS_AHEAD, np.int32),
        row_counts=np.empty(row_starts[-1], np.uint16),
        record_starts=record_starts,
        records=np.empty((record_starts[-1], RECORD + 1), np.uint16),
        used=np.empty((chunks, n), _USED),
        masses=np.empty(chunks, np.int64),
        peaks=np.maximum.reduceat(peaks, edges[:-1]),
    )
    scratch = (Scratch(int(np.diff(slots[edges]).max()), np.uint16), Scratch(CHUNK_ROWS + 2 * RECORD, np.uint16))
    _list_rows.run(chunks, (3 * entries[-1] + n * bins / 8) / chunks, probes, edges, slots, *scratch, lists)
    return lists


@Kernel
def _transpose(start: int, stop: int, worker: int, metric: Any, rows: Array, panels: Panels) -> None:
    """Lay the gallery across the lanes. A task is a panel. For image g = panel · PANEL + lane:

        counts[panel, k, lane] = rows[g, k]        bases[panel, lane] = Σₖ term(0, rows[g, k])

    metric  a tuple from terms.py, whose type chooses the term
    rows    (m, bins) uint16, in whole GROUPs of bins
    panels  the result: see `Panels`
    """
    m, bins = rows.shape
    for panel in range(start, stop):
        images = min(PANEL, m - panel * PANEL)
        peak, base = splat(np.uint16(0), PANEL), splat(0.0, PANEL)
        for low in range(0, bins, 256):
            high = min(low + 256, bins)
            for lane in range(0, PANEL, 8):
                for index in range(low, high, 8):
                    source, target = ((panel * PANEL + lane) * bins + index, (panel * bins + index) * PANEL + lane)
                    if lane + 8 <= images:
                        prefetch(rows, source + index % 64 // 8 * bins + 256)
                        transpose_square(8, rows, source, bins, panels.counts, target, PANEL)
                        continue
                    for k in range(8):
                        store(panels.counts, target + k * PANEL, splat(np.uint16(0), 8))
                        for image in range(images - lane):
                            poke(panels.counts, target + k * PANEL + image, peek(rows, source + image * bins + k))
            for index in range(low, high):
                peak = maximum(peak, load(panels.counts, (panel * bins + index) * PANEL, PANEL))
            narrow = lane_max(peak) <= _SMALL_COUNT
            for index in range(low, high):
                counts = load(panels.counts, (panel * bins + index) * PANEL, PANEL)
                if narrow:
                    base += convert(empty_term(metric, convert(counts, np.int32)), base)
                else:
                    base += empty_term(metric, convert(counts, base))
        poke(panels.peaks, panel, lane_max(peak))
        store(panels.bases, panel * PANEL, base)


def gallery_panels(metric: Any, rows: Array) -> Panels:
    count, bins = -(-len(rows) // PANEL), rows.shape[1]
    panels = Panels(
        aligned_empty((count, bins, PANEL), np.uint16), np.empty(count, np.uint16), np.empty((count, PANEL))
    )
    _transpose.run(count, 0.3 * PANEL * bins, metric, rows, panels)
    return panels


@inline
def _row(metric: Any, lists: ProbeLists, row: int, counts: Array, panel_at: int, zeros: Any) -> Any:
    """Give term(p, q) − term(0, q) across a panel, in the type of `zeros`."""
    q = convert(load(counts, panel_at + peek(lists.row_bins, row) * PANEL, PANEL), zeros)
    return fold(metric, -empty_term(metric, q), zeros + peek(lists.row_counts, row), q)


@inline
def _add_records(records: Array, first: int, count: int, table: Array, sums: Array) -> None:
    """sums[probe] += Σ table[row] over a record's rows, for `count` records from `first`. This is the hot loop."""
    for at in range(first * (RECORD + 1), (first + count) * (RECORD + 1), RECORD + 1):
        total = load(table, peek(records, at) * PANEL, PANEL)
        for k in range(1, RECORD):
            total += load(table, peek(records, at + k) * PANEL, PANEL)
        own = peek(records, at + RECORD) * PANEL
        store(sums, own, load(sums, own, PANEL) + total)


@inline
def _carry(sums: Array, totals: Array, probes: int) -> None:
    """Move the int32 sums into the float64 totals, before they can overflow."""
    for at in range(0, probes * PANEL, PANEL):
        store(totals, at, load(totals, at, PANEL) + convert(load(sums, at, PANEL), np.float64))
        store(sums, at, splat(np.int32(0), PANEL))


@Kernel
def _add_rows(
    start: int,
    stop: int,
    worker: int,
    metric: Any,
    lists: ProbeLists,
    counts: Array,
    shares: Array,
    bases: Array,
    diagonal_offset: int,
    tables: Array,
    narrow_sums: Array,
    wide_sums: Array,
    out: Array,
) -> None:
    """out[i, j] = d(0, q) + Σ [term(pₖ, qₖ) − term(0, qₖ)] over pₖ > 0, for probe i = p and image j = q.

    A task is a panel. For each chunk of bins it fills the table with the brackets, and then adds each probe's rows.

    metric           a tuple from terms.py, whose type chooses the term
    lists            of n probes or more: see `ProbeLists`
    counts           (panels, bins, PANEL) uint16: q
    shares           (panels, chunks) float64: the most that a chunk adds to a sum, as a share of int32's range
    bases            (panels, PANEL) float64: d(0, q)
    diagonal_offset  pairs with i ≥ j + diagonal_offset may be left at d(0, q)
    tables           (workers, the most rows of a chunk · PANEL) int32, scratch
    narrow_sums      (workers, n · PANEL) int32, scratch: the sums since the last carry
    wide_sums        (workers, n · PANEL) float64, scratch: the sums before it
    out              (n, m) float64
    """
    n, m = out.shape
    chunks, listed = lists.used.shape
    table, sums, totals = tables[worker], narrow_sums[worker], wide_sums[worker]
    narrow, wide = splat(np.int32(0), PANEL), splat(np.float64(0), PANEL)
    for task in range(start, stop):
        panel = len(counts) - 1 - task  # the longest first, on a triangle
        left, panel_at = panel * PANEL, panel * counts.shape[1] * PANEL
        probes, filled = max(1, min(n, left + PANEL + diagonal_offset)), 0.0
        for probe in range(n):
            store(sums, probe * PANEL, narrow)
            store(totals, probe * PANEL, load(bases, left, PANEL))
        for chunk in range(chunks):
            first_row, first_record = peek(lists.row_starts, chunk), peek(lists.record_starts, chunk)
            used, share = peek(lists.used, chunk * listed + probes - 1), peek(shares, panel * chunks + chunk)
            if share < 1:
                if filled + share >= 1:
                    _carry(sums, totals, probes)
                    filled = 0.0
                filled += share
                for row in range(used.rows):
                    prefetch(counts, panel_at + peek(lists.row_bins, first_row + row + _ROWS_AHEAD) * PANEL)
                    store(table, row * PANEL, _row(metric, lists, first_row + row, counts, panel_at, narrow))
                _add_records(lists.records, first_record, used.records, table, sums)
                continue
            # Counts too high for int32: the same terms in float64, with no table.
            for entry in range(used.records * RECORD):
                at = (first_record + entry // RECORD) * (RECORD + 1)
                row = first_row + peek(lists.records, at + entry % RECORD)
                own = peek(lists.records, at + RECORD) * PANEL
                store(totals, own, load(totals, own, PANEL) + _row(metric, lists, row, counts, panel_at, wide))
        _carry(sums, totals, probes)
        for probe in range(n):
            copy(totals, probe * PANEL, out, probe * m + left, min(PANEL, m - left))


def table_sums(metric: Any, lists: ProbeLists, panels: Panels, shape: tuple[int, int], diagonal_offset: int) -> Array:
    """Do as `dense_sums`, for the first `shape[0]` probes."""
    n, out = shape[0], np.empty(shape)
    shares = share_of_int32(metric, lists.masses, np.maximum(panels.peaks[:, np.newaxis], lists.peaks))
    rows, records = lists.used["rows"][:, n - 1], lists.used["records"][:, n - 1]
    scratch = (Scratch(int(rows.max()) * PANEL, np.int32), Scratch(n * PANEL, np.int32), Scratch(n * PANEL, np.float64))
    cost = float(RECORD * records.sum() + 5 * rows.sum() + PANEL * n)
    _add_rows.run(
        len(panels.counts), cost, metric, lists, panels.counts, shares, panels.bases, diagonal_offset, *scratch, out
    )
    return out
