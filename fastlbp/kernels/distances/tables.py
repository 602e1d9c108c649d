"""Distances between histograms of counts, computed by adding rows of a table.

For any sum over bins and any histogram c, d(p, q) = d(c, q) + Σ [term(p, q) − term(c, q)], over the bins in which the
probe p differs from c. The bracket depends on the probe only through its count in that bin, and counts take few values.
So, for a panel of gallery images, each (bin, count) that occurs becomes one row of a table, with a lane for each image.
A probe is then a list of the rows to add. The bins are taken in chunks, so that the table stays in the cache.

Thousands of probes share the divisions of each row, and what limits the speed is loading the rows. A bracket is small
where p is near c, so c is the centre of the probes, and most rows are narrow, with 16 bits for each image. The others
are wide, with 32. The centre itself is scored like a probe, against a histogram of zeros.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, aligned_empty
from fastlbp.kernels.copies import copy, transpose_square
from fastlbp.kernels.distances.terms import Bounds, bounds_of, bracket, empty_term
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import (
    bitmask,
    concatenate,
    convert,
    count_set,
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
GROUP = 64  # rows are a whole number of these groups of bins
CHUNK_ROWS = 1792  # the commonest of them stay in L1, and the rest in L2
_FEWEST_CENTRED, _SAMPLE = 256, 32  # fewer probes do not repay the work of finding a centre
_PENDING = 2 * CHUNK_ROWS + GROUP  # the room for one probe's lines of one kind
_COLUMNS_A_TASK = 2048
_PROBES_AHEAD = 6
_ROWS_AHEAD = 24
_LINES_AHEAD = 512
_AT_ONCE, _PAIRS_AT_ONCE = 16, 8  # the lines that one instruction copies. It may write past the end of a list.
_ROW_FIELDS = ("count", "below", "is_wide", "line", "centre_line")
_ROW = np.dtype([("bin", np.int32), *((name, np.uint16) for name in _ROW_FIELDS)], align=True)
_USED = np.dtype([("rows", np.int32), ("mass", np.int32), ("lift", np.int64)])


class ProbeLists(NamedTuple):
    """For each chunk of bins, its table rows in order of first use, and each probe's list of them.

    A list names its narrow rows first, in pairs, and then its wide rows. A narrow row is light if its count is within
    `bounds.light` of the centre, and heavy if not. A pair has at most one heavy row, so that its sum fits 16 bits.
    Line 0 is all zeros, and pads the narrow rows to whole fours. List 0 is the centre's, and list i + 1 is probe i's.
    """

    bounds: Bounds
    edges: Array  # (chunks + 1,) the first bin of each chunk
    peaks: Array  # (chunks,) its highest count
    masses: Array  # (chunks,) the greatest Σ |p − c| of a list in it
    starts: Array  # (2, chunks + 1) where its part of `rows` and of `lines` starts
    rows: Array  # (·,) _ROW: a row's bin and count, how far that is below c, its line, and the line of c
    lines: Array  # (·,) uint16: the lists, one after another
    lengths: Array  # (chunks, lists, 2) uint16: the narrow lines of each list, and its wide ones
    used: Array  # (chunks, lists) _USED: the rows up to this list, and its own mass and lift
    lifts: Array  # (lists,) what was added to each list's rows, so that none is negative


class Panels(NamedTuple):
    """The gallery, in panels that have one image in each lane."""

    counts: Array  # (panels, bins, PANEL), with zeros past the last image
    peaks: Array  # (panels,) the highest count in each
    bases: Array  # (panels, PANEL): d(0, q)


@Kernel
def _measure_bins(start: int, stop: int, worker: int, probes: Array, centre: Array, light: int, out: Array) -> None:
    """Find each bin's highest count, and how many probes differ from the centre. A task is _COLUMNS_A_TASK bins.

    probes  (n, bins) uint16, in whole GROUPs of bins
    centre  (bins,) uint16
    light   see `Bounds`
    out     (3, bins) uint16, zeros: the highest counts, the probes that differ, and those that differ by over `light`
    """
    n, bins = probes.shape
    for task in range(start, stop):
        for probe in range(n):
            for at in range(task * _COLUMNS_A_TASK, min((task + 1) * _COLUMNS_A_TASK, bins), GROUP):
                prefetch(probes, (probe + 1) * bins + at)
                prefetch(probes, (probe + 1) * bins + at + GROUP // 2)
                counts, usual = load(probes, probe * bins + at, GROUP), load(centre, at, GROUP)
                apart = maximum(counts, usual) - minimum(counts, usual)
                store(out, at, maximum(load(out, at, GROUP), counts))
                for limit in (0, light):
                    at += bins
                    store(out, at, load(out, at, GROUP) + convert(apart > limit, out))


@inline
def _copy_lines(source: Array, start: int, target: Array, at: int, count: int) -> None:
    for k in range(0, count, _AT_ONCE):
        keep_rolled()
        store(target, at + k, load(source, start + k, _AT_ONCE))


@inline
def _write_list(entries: Array, light: int, heavy: int, wide: int, lines: Array, at: int) -> int:
    """Write one list from `entries`, which has so many lines of each kind. Give its number of narrow lines.

    Each heavy line pairs with a light one, and the light lines that are left pair with each other.
    """
    pairs = (max(2 * heavy, light + heavy) + 3) // 4 * 2
    for k in range(light, 2 * pairs, _AT_ONCE):
        keep_rolled()
        store(entries, k, splat(np.uint16(0), _AT_ONCE))
    _copy_lines(entries, pairs, entries, _PENDING + heavy, pairs - heavy)
    for k in range(0, pairs, _PAIRS_AT_ONCE):
        keep_rolled()
        both = convert(load(entries, _PENDING + k, _PAIRS_AT_ONCE), np.uint32)
        both |= convert(load(entries, k, _PAIRS_AT_ONCE), both) << 16
        store(lines, at + 2 * k, reinterpret(both, np.uint16))
    _copy_lines(entries, 2 * _PENDING, lines, at + 2 * pairs, wide)
    return 2 * pairs


@Kernel
def _list_rows(
    start: int,
    stop: int,
    worker: int,
    probes: Array,
    origins: Array,
    slots: Array,
    lines: Array,
    pending: Array,
    lists: ProbeLists,
) -> None:
    """Give each (bin, count ≠ c) that occurs a table row, and list each probe's rows. A task is a chunk of bins.

    probes   (n, bins) uint16, in whole GROUPs of bins
    origins  (2, bins) uint16: zeros, and the centre c
    slots    (bins + 1,) int64: slots[bin] + count is a number for each (bin, count)
    lines    (workers, the most slots of a chunk) uint16, scratch: the line of each slot, or 0 if it has none yet
    pending  (workers, 3 · _PENDING) uint16, scratch: one list's light lines, its heavy ones, and its wide ones
    lists    the result, whose `bounds`, `edges` and `starts` are given
    """
    (chunks, listed), bins, bounds = lists.used.shape, probes.shape[1], lists.bounds
    line_of, entries = lines[worker], pending[worker]
    for chunk in range(start, stop):
        low, high = peek(lists.edges, chunk), peek(lists.edges, chunk + 1)
        before = peek(slots, low)
        for slot in range(peek(slots, high) - before):
            poke(line_of, slot, 0)
        rows, line, written = 0, 2, peek(lists.starts, chunks + 1 + chunk)
        for number in range(listed):
            counts, at, origin = (probes, (number - 1) * bins, bins) if number else (origins, bins, 0)
            most_light, most_narrow = (bounds.light, bounds.narrow) if number else (0, 0)
            light_end, heavy_end, wide_end, net, mass = 0, _PENDING, 2 * _PENDING, 0, 0
            for group in range(low // GROUP * GROUP, high, GROUP):
                prefetch(counts, at + _PROBES_AHEAD * bins + group)
                prefetch(counts, at + _PROBES_AHEAD * bins + group + GROUP // 2)
                own, usual = load(counts, at + group, GROUP), load(origins, origin + group, GROUP)
                apart = maximum(own, usual) - minimum(own, usual)
                differing = bitmask(apart != 0) & -1 << max(low - group, 0)
                if high - group < GROUP:
                    differing &= (1 << (high - group)) - 1
                light, wider = bitmask(apart <= most_light), bitmask(apart > most_narrow)
                kinds = (light, light_end, 0), (~light & ~wider, heavy_end, 0), (wider, wide_end, 1)
                for chosen, end, is_wide in kinds:
                    chosen &= differing
                    while chosen:
                        index = group + lowest_bit(chosen)
                        chosen &= chosen - 1
                        count: Any = np.int64(peek(counts, at + index))
                        centre: Any = np.int64(peek(origins, origin + index))
                        slot = peek(slots, index) - before
                        if peek(line_of, slot + count) == 0:
                            row = peek(lists.rows, peek(lists.starts, chunk) + rows)
                            row.bin, row.count, row.below, row.is_wide = index, count, max(centre - count, 0), is_wide
                            row.line, row.centre_line = line, peek(line_of, slot + centre)
                            poke(line_of, slot + count, line)
                            rows, line = rows + 1, line + 1 + is_wide
                        poke(entries, end, peek(line_of, slot + count))
                        end, net, mass = end + 1, net + count - centre, mass + abs(count - centre)
                light_end += count_set(differing & light)
                heavy_end += count_set(differing & ~light & ~wider)
                wide_end += count_set(differing & wider)
            wide = wide_end - 2 * _PENDING
            narrow = _write_list(entries, light_end, heavy_end - _PENDING, wide, lists.lines, written)
            written += narrow + wide
            poke(lists.lengths, 2 * (chunk * listed + number), narrow)
            poke(lists.lengths, 2 * (chunk * listed + number) + 1, wide)
            used = peek(lists.used, chunk * listed + number)
            used.rows, used.mass = rows, mass
            used.lift = (bounds.fall * (mass + net) + bounds.rise * (mass - net)) // 2


def _centre(probes: Array) -> Array:
    """Give the mean count, rounded down, of the bins that most probes fill. Any centre gives the same distances."""
    if len(probes) < _FEWEST_CENTRED:
        return np.zeros(probes.shape[1], np.uint16)
    sample = probes[:: len(probes) // _SAMPLE]
    is_dense = 2 * (sample > 0).sum(axis=0, dtype=np.uint8) > len(sample)
    return (sample.sum(axis=0, dtype=np.uint32) // len(sample) * is_dense).astype(np.uint16)


def probe_lists(metric: Any, probes: Array) -> ProbeLists:
    """List the table rows of up to 16,384 probes. They are uint16, and their bins fill whole GROUPs."""
    (n, bins), bounds, centre = probes.shape, bounds_of(metric, probes), _centre(probes)
    measures = np.zeros((3, bins), np.uint16)
    _measure_bins.run(-(-bins // _COLUMNS_A_TASK), n * _COLUMNS_A_TASK * 0.2, probes, centre, bounds.light, measures)
    measures[1:] += centre > 0  # the centre's own rows are wide
    peaks = measures[0]
    slots = np.concatenate([[0], np.cumsum(peaks + np.sign(peaks, dtype=np.int64))])
    # A bin of more than CHUNK_ROWS values gets a chunk to itself, so that the numbers of its lines fit 16 bits.
    cuts = np.flatnonzero(np.diff(slots // CHUNK_ROWS))
    edges = np.unique(np.concatenate([[0, bins], cuts + 1, np.flatnonzero(peaks > CHUNK_ROWS)]))
    chunks, rows = len(edges) - 1, np.add.reduceat(np.minimum(np.diff(slots), measures[1]), edges[:-1])
    entries, not_light = np.add.reduceat(measures[1:], edges[:-1], axis=1, dtype=np.int64)
    most_lines = entries + not_light + 3 * (n + 1) + _AT_ONCE  # a heavy line may need a line of zeros as its partner
    starts = np.pad(np.cumsum([rows, most_lines], axis=1), ((0, 0), (1, 0)))
    lists = ProbeLists(
        bounds=bounds,
        edges=edges,
        peaks=np.maximum.reduceat(peaks, edges[:-1]),
        masses=np.empty(chunks, np.int64),
        starts=starts,
        rows=np.zeros(starts[0, -1] + _ROWS_AHEAD, _ROW),
        lines=np.empty(starts[1, -1], np.uint16),
        lengths=np.empty((chunks, n + 1, 2), np.uint16),
        used=np.empty((chunks, n + 1), _USED),
        lifts=np.empty(n + 1, np.int64),
    )
    scratch = Scratch(int(np.diff(slots[edges]).max()), np.uint16), Scratch(3 * _PENDING, np.uint16)
    origins = np.stack([np.zeros_like(centre), centre])
    _list_rows.run(chunks, (3 * entries.sum() + n * bins / 8) / chunks, probes, origins, slots, *scratch, lists)
    lists.used["mass"].max(axis=1, out=lists.masses)
    lists.used["lift"].sum(axis=0, out=lists.lifts)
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
def _add_lists(lists: ProbeLists, chunk: int, count: int, table: Array, sums: Array) -> None:
    """sums[list] += Σ table[line] over the lines of each of a chunk's first `count` lists. This is the hot loop.

    Two images share each lane of a narrow row. The sum of whole lanes, less that of their upper halves, is that of the
    lower halves.
    """
    chunks, listed = lists.used.shape
    lines, at = lists.lines, peek(lists.starts, chunks + 1 + chunk)
    for number in range(count):
        narrow_end = at + peek(lists.lengths, 2 * (chunk * listed + number))
        end = narrow_end + peek(lists.lengths, 2 * (chunk * listed + number) + 1)
        prefetch(lines, at + _LINES_AHEAD)
        prefetch(lines, at + _LINES_AHEAD + 32)
        whole = upper = splat(np.uint32(0), LINE)
        while at < narrow_end:
            keep_rolled()
            four = lane_sum(reinterpret(load(lines, at, 4), np.int64))  # one load, since loads limit the speed
            for shift in (0, 32):
                first, second = four >> shift & 0xFFFF, four >> shift + 16 & 0xFFFF
                two = load(table, first * LINE, LINE) + load(table, second * LINE, LINE)
                whole, upper = whole + two, upper + (two >> 16)
            at += 4
        total = load(sums, number * PANEL, PANEL) + concatenate(whole - (upper << 16), upper)
        while at < end:
            keep_rolled()
            total += load(table, peek(lines, at) * LINE, PANEL)
            at += 1
        store(sums, number * PANEL, total)


@inline
def _half_row(metric: Any, bounds: Bounds, row: Any, counts: Array, panel_at: int, table: Array, lane: int) -> Any:
    """Give LINE lanes of a row: its bracket less that of the centre, which is in the table already, plus its lift."""
    references = load(counts, panel_at + row.bin * PANEL + lane, LINE)
    lift = bounds.fall * row.count + (bounds.fall + bounds.rise) * row.below
    lifted = bracket(metric, row.count, references, row.bin, splat(np.int32(0), LINE)) + lift
    return convert(lifted, table) - load(table, row.centre_line * LINE + lane, LINE)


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
    """out[i, j] = d(c, q) + Σ [term(pₖ, qₖ) − term(cₖ, qₖ)] over pₖ ≠ cₖ, for probe i = p and image j = q.

    A task is a panel. For each chunk of bins it fills the table with the brackets, and then adds each probe's rows.
    So that no narrow row is negative, each bracket is lifted by the most that it can fall. The sums start lower.

    metric           a tuple from terms.py, whose type chooses the term
    lists            of n probes or more: see `ProbeLists`
    probes           (n or more, bins) uint16: p
    panels           q: see `Panels`
    shares           (panels, chunks) float64: the most that a chunk adds to a sum, as a share of int32's range
    diagonal_offset  pairs with i ≥ j + diagonal_offset may be left 0
    tables           (workers, (the most rows of a chunk + 1) · PANEL) uint32, scratch
    recent_sums      (workers, (n + 1) · PANEL) uint32, scratch: the sums since the last carry
    earlier_sums     (workers, (n + 1) · PANEL) float64, scratch: the sums before it
    out              (n, m) float64, zeros
    """
    (n, m), (chunks, listed), bins, bounds = out.shape, lists.used.shape, probes.shape[1], lists.bounds
    counts, table, sums, totals = panels.counts, tables[worker], recent_sums[worker], earlier_sums[worker]
    whole, real = splat(np.int32(0), PANEL), splat(0.0, PANEL)
    store(table, 0, convert(whole, table))
    for task in range(start, stop):
        panel = len(counts) - 1 - task  # the longest first, on a triangle
        left, panel_at = panel * PANEL, panel * bins * PANEL
        height, filled = 1 + max(1, min(n, left + PANEL + diagonal_offset)), 0.0
        for number in range(height):
            store(sums, number * PANEL, convert(whole, sums))
            store(totals, number * PANEL, real - peek(lists.lifts, number))
        for chunk in range(chunks):
            share = peek(shares, panel * chunks + chunk)
            if share >= 1:  # the same terms in float64, with no table and no centre
                store(totals, 0, load(totals, 0, PANEL) + peek(lists.used, chunk * listed).lift)
                for number in range(1, height):
                    total = load(totals, number * PANEL, PANEL) + peek(lists.used, chunk * listed + number).lift
                    for index in range(peek(lists.edges, chunk), peek(lists.edges, chunk + 1)):
                        count = peek(probes, (number - 1) * bins + index)
                        if count:
                            total += bracket(metric, count, load(counts, panel_at + index * PANEL, PANEL), index, real)
                    store(totals, number * PANEL, total)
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
                lower = _half_row(metric, bounds, row, counts, panel_at, table, 0)
                keep_rolled()  # both halves at once would not fit the registers
                upper = _half_row(metric, bounds, row, counts, panel_at, table, LINE)
                # A narrow row also writes over the next line, which is still free. A branch would be mispredicted.
                store(table, row.line * LINE, lower | (upper << 16 & row.is_wide - 1))
                store(table, (row.line + 1) * LINE, upper)
            _add_lists(lists, chunk, height, table, sums)
        _carry(sums, totals, height)
        to_centre = load(totals, 0, PANEL) + load(panels.bases, left, PANEL)
        for number in range(1, height):
            store(totals, number * PANEL, load(totals, number * PANEL, PANEL) + to_centre)
            copy(totals, number * PANEL, out, (number - 1) * m + left, min(PANEL, m - left))


def table_sums(
    metric: Any, lists: ProbeLists, probes: Array, panels: Panels, shape: tuple[int, int], diagonal_offset: int
) -> Array:
    """Do as `dense_sums`, for the first `shape[0]` of the probes that were listed."""
    n, bounds, out = shape[0], lists.bounds, np.zeros(shape)
    peaks = np.maximum(panels.peaks[:, np.newaxis], lists.peaks).astype(float)
    shares = lists.masses * (bounds.fall + bounds.slope * peaks**bounds.power) / 2**31 + (peaks > bounds.highest)
    used = lists.used[:, n]
    table = Scratch((int(used["rows"].max()) + 1) * PANEL, np.uint32)
    scratch = table, Scratch((n + 1) * PANEL, np.uint32), Scratch((n + 1) * PANEL, np.float64)
    cost = float(lists.starts[1, -1] * n / len(probes) + 8 * used["rows"].sum() + PANEL * n)
    _add_rows.run(len(panels.counts), cost, metric, lists, probes, panels, shares, diagonal_offset, *scratch, out)
    return out
