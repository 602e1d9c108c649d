"""The hot loops: each segment's cost in one pose, as a byte for every pair of a probe and a gallery image."""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import inline
from fastlbp.kernels.compiling.target import VECTOR_BYTES
from fastlbp.kernels.distances.hamming.packing import PANEL, PROBE_PANEL
from fastlbp.kernels.distances.hamming.plan import LONGEST_SEGMENT, STEP, Plan
from fastlbp.kernels.vectors.lookup import gather_offsets, look_up
from fastlbp.kernels.vectors.simd import (
    convert,
    keep_rolled,
    lane_count,
    load,
    load_like,
    peek,
    reinterpret,
    splat,
    store,
    zeros_like,
)

# A team is the probes whose sums are in registers together. They fill eight: with 16, LLVM spills even on AVX-512.
TEAM = 8 * VECTOR_BYTES // PANEL
STAGED = LONGEST_SEGMENT + STEP
_PAIRS = PROBE_PANEL // 2
_MEMBERS, _MEMBER_PAIRS = tuple(range(TEAM)), tuple(range(TEAM // 2))


class Symbols(NamedTuple):
    """One view of a panel of probes and one of a panel of the gallery, from `unpack`."""

    probes: Array
    gallery: Array
    # One segment of them, in the order of its look-ups. The teams then need no offsets, and find it all in L1.
    staged_rows: Array  # (STAGED, PROBE_PANEL) uint16: where the costs of each probe, or of each two, start
    staged_gallery: Array  # (STAGED, PANEL)


@inline
def _cost_for_one(plan: Plan, entry: int, starts: Any, symbols: Symbols, lanes: int, zeros: Any) -> tuple[Any, Any]:
    """One look-up: across a panel, or for one image as a number."""
    (table_at, probe_at, gallery_at), offset = starts, np.int64(peek(plan.offsets, entry))
    row = table_at + 16 * np.int64(peek(symbols.probes, probe_at + offset))
    if lanes == 1:
        return zeros, np.int64(peek(plan.costs, row + peek(symbols.gallery, gallery_at + offset)))
    return look_up(plan.costs, (row,), load_like(symbols.gallery, (gallery_at + offset) * lanes, zeros)), 0


@inline
def sum_for_one(plan: Plan, segment: Any, pose: Any, symbols: Symbols, lanes: int, zeros: Any) -> Any:
    """One probe against a panel of `lanes` images. If that is one, every lane of the result is its."""
    total, alone, entry, end = zeros, 0, segment.first_lookup, segment.end_lookup
    starts = segment.table_at, pose.probe_at, pose.gallery_at
    for step in (4, 1):
        while entry + step <= end:
            keep_rolled()
            for k in range(step):
                costs, cost = _cost_for_one(plan, entry + k, starts, symbols, lanes, zeros)
                total, alone = total + costs, alone + cost
            entry += step
    return total + alone


@inline
def _stage(plan: Plan, segment: Any, pose: Any, symbols: Symbols, paired: bool) -> int:
    """Copy a segment's symbols, and fill up its last step with rows of zeros. It gives the number of look-ups."""
    first, count = segment.first_lookup, segment.end_lookup - segment.first_lookup
    probe_at, gallery_at, table_at = pose.probe_at, pose.gallery_at, segment.table_at
    for entry in range(count):
        offset = np.int64(peek(plan.offsets, first + entry))
        store(symbols.staged_gallery, entry * PANEL, load(symbols.gallery, (gallery_at + offset) * PANEL, PANEL))
        own = load(symbols.probes, (probe_at + offset) * PROBE_PANEL, PROBE_PANEL)
        if paired:
            two = reinterpret(own, np.uint16)
            store(symbols.staged_rows, entry * _PAIRS, ((two << 4 | two) & 0xFF0) + (table_at + 256))
        else:
            store(symbols.staged_rows, entry * PROBE_PANEL, (convert(own, np.uint16) << 4) + table_at)
    for entry in range(count, count + (STEP - 1) * paired):
        store(symbols.staged_rows, entry * _PAIRS, splat(np.uint16(plan.costs.size - 16), _PAIRS))
    return count


@inline
def _costs(plan: Plan, symbols: Symbols, entry: int, members: Any, rows_at: int) -> Any:
    """One staged look-up: for each of `members`, costs[the probe's symbol, the gallery's symbol] across the panel."""
    rows = gather_offsets(symbols.staged_rows, members, rows_at)
    return look_up(plan.costs, rows, load(symbols.staged_gallery, entry * PANEL, PANEL))


@inline
def _add_steps(plan: Plan, symbols: Symbols, pair: int, first: int, end: int, step: int, sums: Any) -> Any:
    """Add paired costs to their plain sum, and to their sum shifted by a nibble, `step` look-ups at a time."""
    (total, shifted), entry = sums, first
    while entry < end:
        keep_rolled()
        some = _costs(plan, symbols, entry, _MEMBER_PAIRS, entry * _PAIRS + pair)
        for k in range(1, step):
            some += _costs(plan, symbols, entry + k, _MEMBER_PAIRS, (entry + k) * _PAIRS + pair)
        total += some
        shifted += reinterpret(reinterpret(some, np.uint16) >> 4, np.uint8)
        entry += step
    return total, shifted


@inline
def sum_for_teams(plan: Plan, segment: Any, pose: Any, symbols: Symbols, teams: int, sums: Array, line: int) -> None:
    """sums[:, line] = the segment's costs. `sums` is (teams, most_segments, TEAM, PANEL): see `place_of`.

    Paired costs are a + 16 b. Bytes of their plain sum, and of their sum shifted by a nibble in 16-bit lanes, hold
    Σa + 16 Σb and Σb + 16 Σa′, where a′ is of the odd byte beside an even one. That gives both sums, modulo 256.
    """
    at, stride = line * TEAM * PANEL, plan.most_segments * PANEL
    if not plan.paired:
        count = _stage(plan, segment, pose, symbols, False)
        for probe in range(0, teams * TEAM, TEAM):
            team = zeros_like(_costs(plan, symbols, 0, _MEMBERS, 0))
            for entry in range(count):
                keep_rolled()
                team += _costs(plan, symbols, entry, _MEMBERS, entry * PROBE_PANEL + probe)
            store(sums, at + probe * stride, team)
        return
    count = _stage(plan, segment, pose, symbols, True)
    in_long_steps = count - count % (2 * STEP) if 2 * STEP * segment.dearest <= 15 else 0
    for probe in range(0, teams * TEAM, TEAM):
        zeros = zeros_like(_costs(plan, symbols, 0, _MEMBER_PAIRS, 0))
        both = _add_steps(plan, symbols, probe // 2, 0, in_long_steps, 2 * STEP, (zeros, zeros))
        total, shifted = _add_steps(plan, symbols, probe // 2, in_long_steps, count, STEP, both)
        total -= reinterpret(reinterpret(shifted, np.uint16) << 4 & 0xF0F0, np.uint8)
        shifted -= reinterpret(reinterpret(total, np.uint16) >> 4 & 0x00F0, np.uint8)
        store(sums, at + probe * stride, total)
        store(sums, at + probe * stride + lane_count(total), shifted)


@inline
def place_of(plan: Plan, probe: int) -> int:
    """Where a probe's first segment lies in the sums, in panels. Within a paired team, the even probes come first."""
    member = probe % TEAM
    return (probe - member) * plan.most_segments + (member % 2 * (TEAM // 2) + member // 2 if plan.paired else member)
