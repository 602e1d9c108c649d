"""Distances between histograms of counts, computed by adding rows of a table.

For any sum over bins, d(p, q) = d(0, q) + Σ [term(p, q) − term(0, q)], over the bins in which p is not 0. The bracket
depends on the probe only through its count in that bin, and counts take few values. So, for a panel of gallery images,
each (bin, count) that occurs becomes one row of a table, with a lane for each image. A probe is then a list of the rows
to add. The bins are taken in chunks, so that the table stays in the cache.

Thousands of probes share the divisions of each row, and what limits the speed is loading the rows. So the row of a
small count is narrow, with 16 bits for each image, and only that of a large count is wide, with 32.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, aligned_empty
from fastlbp.kernels.copying import copy, transpose_square
from fastlbp.kernels.distances.terms import Bounds, bounds_of, bracket, empty_term
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import (
    bitmask,
    concatenate,
    convert,
    halves,
    keep_rolled,
    lane_max,
    lane_sum,
    load,
    lowest_bit,
    maximum,
    minimum,
    peek,
    poke,
    prefetch,
    reinterpret,
    splat,
    store,
)

PANEL = 64  # gallery images scored together
LINE = PANEL // 2  # the uint32 lanes of a narrow row; a wide row takes two lines
NARROW, WIDE = 12, 8  # the rows of each kind in a record
GROUP = 64  # rows are a whole number of these groups of bins
CHUNK_ROWS = 1024  # the commonest of them stay in L1, and the rest in L2
_COLUMNS_A_TASK = 2048
_PROBES_AHEAD = 6
_ROWS_AHEAD = 24
_RECORDS_AHEAD = 512  # in numbers of lines
_ROW = np.dtype([("bin", np.int32), ("count", np.uint16), ("line", np.uint16)], align=True)
_USED = np.dtype([(name, np.int32) for name in ("rows", "narrow", "wide", "mass")], align=True)


class ProbeLists(NamedTuple):
    """For each chunk of bins, its table rows in order of first use, and each probe's list of them.

    Lists are cut into records of one length, padded with line 0, which is all zeros. A loop over a list
    of any length would end in a mispredicted branch, which costs as much as a record.
    """

    bounds: Bounds
    edges: Array  # (chunks + 1,) the first bin of each chunk
    peaks: Array  # (chunks,) its highest count
    masses: Array  # (chunks,) the most that one probe counts in it
    starts: Array  # (3, chunks + 1) where its part of `rows`, `narrow` and `wide` starts
    rows: Array  # (·,) _ROW: the bin and the count that a row stands for, and its line in the table
    narrow: Array  # (·, NARROW + 1) records: lines, then the probe
    wide: Array  # (·, WIDE + 1)
    used: Array  # (chunks, probes) _USED: the rows and records of the probes up to this one, and its own sum of counts
    totals: Array  # (probes,) each probe's sum of counts


class Panels(NamedTuple):
    """The gallery, in panels that have one image in each lane."""

    counts: Array  # (panels, bins, PANEL), with zeros past the last image
    peaks: Array  # (panels,) the highest count in each
    bases: Array  # (panels, PANEL): d(0, q)


@Kernel
def _measure_bins(start: int, stop: int, worker: int, probes: Array, narrowest: int, out: Array) -> None:
    """Find each bin's highest count, and how many probes fill it, and fill it widely. A task is _COLUMNS_A_TASK bins.

    probes     (n, bins) uint16, in whole GROUPs of bins
    narrowest  the highest count that has a narrow row
    out        (3, bins) uint16, zeros: the three results
    """
    n, bins = probes.shape
    for task in range(start, stop):
        for probe in range(n):
            for at in range(task * _COLUMNS_A_TASK, min((task + 1) * _COLUMNS_A_TASK, bins), GROUP):
                prefetch(probes, (probe + 1) * bins + at)
                prefetch(probes, (probe + 1) * bins + at + GROUP // 2)
                counts = load(probes, probe * bins + at, GROUP)
                store(out, at, maximum(load(out, at, GROUP), counts))
                store(out, bins + at, load(out, bins + at, GROUP) + minimum(counts, 1))
                store(out, 2 * bins + at, load(out, 2 * bins + at, GROUP) + convert(counts > narrowest, out))


@Kernel
def _list_rows(
    start: int, stop: int, worker: int, probes: Array, slots: Array, lines: Array, pending: Array, lists: ProbeLists
) -> None:
    """Give each (bin, count > 0) that occurs a table row, and list each probe's rows. A task is a chunk of bins.

    probes   (n, bins) uint16, in whole GROUPs of bins
    slots    (bins + 1,) int64: the running sum of the bins' peaks, so slots[bin] + count − 1 numbers a (bin, count)
    lines    (workers, the most slots of a chunk) uint16, scratch: the line of each slot, or 0 if it has none yet
    pending  (workers, 2 · (CHUNK_ROWS + GROUP)) uint16, scratch: one probe's narrow lines, and its wide ones
    lists    the result, whose `bounds`, `edges` and `starts` are given
    """
    (n, bins), chunks, second = probes.shape, len(lists.used), CHUNK_ROWS + GROUP
    line_of, entries = lines[worker], pending[worker]
    for chunk in range(start, stop):
        low, high = peek(lists.edges, chunk), peek(lists.edges, chunk + 1)
        before = peek(slots, low) + 1
        for slot in range(peek(slots, high) - peek(slots, low)):
            poke(line_of, slot, 0)
        rows, narrow, wide, line = 0, 0, 0, 2
        for probe in range(n):
            narrow_end, wide_end, mass = 0, second, 0
            for group in range(low // 64 * 64, high, 64):
                prefetch(probes, (probe + _PROBES_AHEAD) * bins + group)
                prefetch(probes, (probe + _PROBES_AHEAD) * bins + group + 32)
                filled = bitmask(load(probes, probe * bins + group, GROUP) != 0) & (-1 << max(low - group, 0))
                if high - group < 64:
                    filled &= (1 << (high - group)) - 1
                while filled:
                    index = group + lowest_bit(filled)
                    filled &= filled - 1
                    count: Any = np.int64(peek(probes, probe * bins + index))
                    slot, is_wide = peek(slots, index) + count - before, int(count > lists.bounds.narrowest)
                    if peek(line_of, slot) == 0:
                        row = peek(lists.rows, peek(lists.starts, chunk) + rows)
                        row.bin, row.count, row.line = index, count, line
                        poke(line_of, slot, line)
                        rows, line = rows + 1, line + 1 + is_wide
                    # It is written to both lists and kept in one, since a branch would be mispredicted.
                    own = peek(line_of, slot)
                    poke(entries, narrow_end, own)
                    poke(entries, wide_end, own)
                    narrow_end, wide_end, mass = narrow_end + 1 - is_wide, wide_end + is_wide, mass + count
            store(entries, narrow_end, splat(np.uint16(0), 16))
            store(entries, wide_end, splat(np.uint16(0), WIDE))
            for first in range(0, narrow_end, NARROW):
                at = (peek(lists.starts, chunks + 1 + chunk) + narrow) * (NARROW + 1)
                store(lists.narrow, at, load(entries, first, NARROW))
                poke(lists.narrow, at + NARROW, probe)
                narrow += 1
            for first in range(second, wide_end, WIDE):
                at = (peek(lists.starts, 2 * (chunks + 1) + chunk) + wide) * (WIDE + 1)
                store(lists.wide, at, load(entries, first, WIDE))
                poke(lists.wide, at + WIDE, probe)
                wide += 1
            used = peek(lists.used, chunk * n + probe)
            used.rows, used.narrow, used.wide, used.mass = rows, narrow, wide, mass


def probe_lists(metric: Any, probes: Array) -> ProbeLists:
    """List the table rows of up to 16,384 probes. They are uint16, and their bins fill whole GROUPs."""
    n, bins = probes.shape
    bounds = bounds_of(metric, probes)
    peaks, filled, wide = measures = np.zeros((3, bins), np.uint16)
    _measure_bins.run(-(-bins // _COLUMNS_A_TASK), n * _COLUMNS_A_TASK * 0.2, probes, bounds.narrowest, measures)
    slots = np.concatenate([[0], np.cumsum(peaks, dtype=np.int64)])
    # A bin of more than CHUNK_ROWS values gets a chunk to itself, so that the numbers of its lines fit 16 bits.
    cuts = np.flatnonzero(np.diff(slots // CHUNK_ROWS))
    edges = np.unique(np.concatenate([[0, bins], cuts + 1, np.flatnonzero(peaks > CHUNK_ROWS)]))
    chunks = len(edges) - 1
    entries = np.add.reduceat([np.minimum(peaks, filled), filled - wide, wide], edges[:-1], axis=1, dtype=np.int64)
    length, starts = np.array([[1], [NARROW], [WIDE]]), np.zeros((3, chunks + 1), np.int64)
    np.cumsum(np.minimum(entries, (entries + n * (length - 1)) // length), axis=1, out=starts[:, 1:])
    lists = ProbeLists(
        bounds=bounds,
        edges=edges,
        peaks=np.maximum.reduceat(peaks, edges[:-1]),
        masses=np.empty(chunks, np.int32),
        starts=starts,
        rows=np.zeros(starts[0, -1] + _ROWS_AHEAD, _ROW),
        narrow=np.empty((starts[1, -1], NARROW + 1), np.uint16),
        wide=np.empty((starts[2, -1], WIDE + 1), np.uint16),
        used=np.empty((chunks, n), _USED),
        totals=np.empty(n, np.int64),
    )
    scratch = Scratch(int(np.diff(slots[edges]).max()), np.uint16), Scratch(2 * (CHUNK_ROWS + GROUP), np.uint16)
    _list_rows.run(chunks, (3 * entries[1:].sum() + n * bins / 8) / chunks, probes, slots, *scratch, lists)
    lists.used["mass"].max(axis=1, out=lists.masses)
    lists.used["mass"].sum(axis=0, out=lists.totals)
    return lists


@Kernel
def _transpose(start: int, stop: int, worker: int, metric: Any, rows: Array, panels: Panels) -> None:
    """Lay the gallery across the lanes. A task is a panel. For image g = panel · PANEL + lane:

        counts[panel, k, lane] = rows[g, k]        bases[panel, lane] = Σₖ term(0, rows[g, k])

    metric  a tuple from terms.py, whose type chooses the term
    rows    (m, bins) uint16, in whole GROUPs of bins and whole eights of rows
    panels  the result: see `Panels`
    """
    m, bins = rows.shape
    for panel in range(start, stop):
        peak, zeros = splat(np.uint16(0), PANEL), splat(0.0, PANEL)
        base = zeros
        for low in range(0, bins, GROUP):
            for lane in range(0, PANEL, 8):
                for index in range(low, low + GROUP, 8):
                    source, target = (panel * PANEL + lane) * bins + index, (panel * bins + index) * PANEL + lane
                    if panel * PANEL + lane < m:
                        prefetch(rows, source + index % 64 // 8 * bins + 128)
                        prefetch(rows, source + index % 64 // 8 * bins + 160)
                        transpose_square(8, rows, source, bins, panels.counts, target, PANEL)
                    else:
                        for k in range(8):
                            store(panels.counts, target + k * PANEL, splat(np.uint16(0), 8))
            for index in range(low, low + GROUP):
                counts = load(panels.counts, (panel * bins + index) * PANEL, PANEL)
                peak, base = maximum(peak, counts), base + empty_term(metric, counts, zeros)
        poke(panels.peaks, panel, lane_max(peak))
        store(panels.bases, panel * PANEL, base)


def gallery_panels(metric: Any, rows: Array) -> Panels:
    count, bins, whole = -(-len(rows) // PANEL), rows.shape[1], len(rows) // PANEL
    panels = Panels(
        aligned_empty((count, bins, PANEL), np.uint16), np.empty(count, np.uint16), np.empty((count, PANEL))
    )
    if len(rows) % 8 == 0:
        whole = count
    _transpose.run(whole, 0.3 * PANEL * bins, metric, rows, panels)
    if whole < count:  # only the last panel is copied to be padded
        rest = np.pad(rows[whole * PANEL :], ((0, -len(rows) % 8), (0, 0)))
        _transpose.run(1, 0.3 * PANEL * bins, metric, rest, Panels(*(array[whole:] for array in panels)))
    return panels


@inline
def _four_lines(records: Array, at: int) -> tuple[int, ...]:
    """Give where four lines start in the table. Their numbers take one load, since loads are what limits the speed."""
    four = lane_sum(reinterpret(load(records, at, 4), np.int64))
    return (
        (four & 0xFFFF) * LINE,
        (four >> 16 & 0xFFFF) * LINE,
        (four >> 32 & 0xFFFF) * LINE,
        (four >> 48 & 0xFFFF) * LINE,
    )


@inline
def _add_narrow(records: Array, first: int, count: int, table: Array, sums: Array) -> None:
    """sums[probe] += Σ table[line] over a record's lines, for `count` records from `first`. This is the hot loop.

    Two images share each lane. The sum of whole lanes, less that of their upper halves, is that of the lower halves.
    """
    for at in range(first * (NARROW + 1), (first + count) * (NARROW + 1), NARROW + 1):
        keep_rolled()
        prefetch(records, at + _RECORDS_AHEAD)
        whole = upper = splat(np.uint32(0), LINE)
        for k in range(0, NARROW, 4):
            lines = _four_lines(records, at + k)
            for line in range(4):
                row = load(table, lines[line], LINE)
                whole, upper = whole + row, upper + (row >> 16)
        own = peek(records, at + NARROW) * PANEL
        store(sums, own, load(sums, own, PANEL) + concatenate(whole - (upper << 16), upper))


@inline
def _add_wide(records: Array, first: int, count: int, table: Array, sums: Array) -> None:
    """Do as `_add_narrow`, for rows that have a lane for each image."""
    for at in range(first * (WIDE + 1), (first + count) * (WIDE + 1), WIDE + 1):
        keep_rolled()
        prefetch(records, at + _RECORDS_AHEAD)
        total = splat(np.uint32(0), PANEL)
        for k in range(0, WIDE, 4):
            lines = _four_lines(records, at + k)
            for line in range(4):
                total += load(table, lines[line], PANEL)
        own = peek(records, at + WIDE) * PANEL
        store(sums, own, load(sums, own, PANEL) + total)


@inline
def _carry(sums: Array, totals: Array, probes: int) -> None:
    """Move the 32-bit sums into the float64 totals, before they can overflow."""
    for at in range(0, probes * PANEL, 16):
        store(totals, at, load(totals, at, 16) + convert(convert(load(sums, at, 16), np.int32), np.float64))
        store(sums, at, splat(np.uint32(0), 16))


@Kernel
def _add_rows(
    start: int,
    stop: int,
    worker: int,
    metric: Any,
    lists: ProbeLists,
    probes: Array,
    panels: Panels,
    shares: Array,
    diagonal_offset: int,
    tables: Array,
    recent_sums: Array,
    earlier_sums: Array,
    out: Array,
) -> None:
    """out[i, j] = d(0, q) + Σ [term(pₖ, qₖ) − term(0, qₖ)] over pₖ > 0, for probe i = p and image j = q.

    A task is a panel. For each chunk of bins it fills the table with the brackets, and then adds each probe's rows.
    So that no narrow row is negative, each bracket is raised by `bounds.fall` · pₖ, which is taken off at the start.

    metric           a tuple from terms.py, whose type chooses the term
    lists            of n probes or more: see `ProbeLists`
    probes           (n or more, bins) uint16: p
    panels           q: see `Panels`
    shares           (panels, chunks) float64: the most that a chunk adds to a sum, as a share of int32's range
    diagonal_offset  pairs with i ≥ j + diagonal_offset may be left 0
    tables           (workers, (the most rows of a chunk + 1) · PANEL) uint32, scratch
    recent_sums      (workers, n · PANEL) uint32, scratch: the sums since the last carry
    earlier_sums     (workers, n · PANEL) float64, scratch: the sums before it
    out              (n, m) float64, zeros
    """
    (n, m), (chunks, listed), bins, fall = out.shape, lists.used.shape, probes.shape[1], lists.bounds.fall
    counts, table, sums, totals = panels.counts, tables[worker], recent_sums[worker], earlier_sums[worker]
    whole, real = splat(np.int32(0), PANEL), splat(0.0, PANEL)
    store(table, 0, convert(whole, table))
    for task in range(start, stop):
        panel = len(counts) - 1 - task  # the longest first, on a triangle
        left, panel_at = panel * PANEL, panel * bins * PANEL
        height, filled = max(1, min(n, left + PANEL + diagonal_offset)), 0.0
        for probe in range(height):
            store(sums, probe * PANEL, convert(whole, sums))
            store(totals, probe * PANEL, load(panels.bases, left, PANEL) - fall * peek(lists.totals, probe))
        for chunk in range(chunks):
            share = peek(shares, panel * chunks + chunk)
            if share >= 1:  # the same terms in float64, with no table
                for probe in range(height):
                    for index in range(peek(lists.edges, chunk), peek(lists.edges, chunk + 1)):
                        count = peek(probes, probe * bins + index)
                        if count:
                            terms = bracket(metric, count, load(counts, panel_at + index * PANEL, PANEL), index, real)
                            store(totals, probe * PANEL, load(totals, probe * PANEL, PANEL) + terms + fall * count)
                continue
            if filled + share >= 1:
                _carry(sums, totals, height)
                filled = 0.0
            filled += share
            first_row, used = peek(lists.starts, chunk), peek(lists.used, chunk * listed + height - 1)
            for number in range(first_row, first_row + used.rows):
                row, ahead = peek(lists.rows, number), panel_at + peek(lists.rows, number + _ROWS_AHEAD).bin * PANEL
                prefetch(counts, ahead)
                prefetch(counts, ahead + PANEL // 2)
                line = load(counts, panel_at + row.bin * PANEL, PANEL)
                raised = convert(bracket(metric, row.count, line, row.bin, whole) + fall * row.count, table)
                if row.count > lists.bounds.narrowest:
                    store(table, row.line * LINE, raised)
                else:
                    lower, upper = halves(raised)
                    store(table, row.line * LINE, lower | (upper << 16))
            _add_narrow(lists.narrow, peek(lists.starts, chunks + 1 + chunk), used.narrow, table, sums)
            _add_wide(lists.wide, peek(lists.starts, 2 * (chunks + 1) + chunk), used.wide, table, sums)
        _carry(sums, totals, height)
        for probe in range(height):
            copy(totals, probe * PANEL, out, probe * m + left, min(PANEL, m - left))


def table_sums(
    metric: Any, lists: ProbeLists, probes: Array, panels: Panels, shape: tuple[int, int], diagonal_offset: int
) -> Array:
    """Do as `dense_sums`, for the first `shape[0]` of the probes that were listed."""
    n, bounds, out = shape[0], lists.bounds, np.zeros(shape)
    peaks = np.maximum(panels.peaks[:, np.newaxis], lists.peaks).astype(float)
    shares = lists.masses * (bounds.fall + bounds.slope * peaks**bounds.power) / 2**31 + (peaks > bounds.highest)
    used = lists.used[:, n - 1]
    table = Scratch((int(used["rows"].max()) + 1) * PANEL, np.uint32)
    scratch = table, Scratch(n * PANEL, np.uint32), Scratch(n * PANEL, np.float64)
    cost = float(8 * (used["narrow"].sum() + used["wide"].sum() + used["rows"].sum()) + PANEL * n)
    _add_rows.run(len(panels.counts), cost, metric, lists, probes, panels, shares, diagonal_offset, *scratch, out)
    return out
