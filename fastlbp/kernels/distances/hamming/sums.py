"""The sums of the search: each segment's cost in one pose, and from those each block's least distance.

The first part has the hot loops. They give a byte for every pair of a probe and a gallery image.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import inline
from fastlbp.kernels.compiling.target import VECTOR_BYTES
from fastlbp.kernels.distances.hamming.packing import PANEL, PROBE_PANEL
from fastlbp.kernels.distances.hamming.plan import LONGEST_SEGMENT, STEP, Plan
from fastlbp.kernels.vectors.lookup import gather_offsets, look_up
from fastlbp.kernels.vectors.simd import (
    concatenate,
    convert,
    keep_rolled,
    lane_count,
    load,
    load_like,
    minimum,
    peek,
    reinterpret,
    saturating_add,
    splat,
    store,
    widen,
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


# From here on, one probe meets a panel. `widen` makes the sums wider and reorders the images: see `lane_of`.


class Sums(NamedTuple):
    """Each segment's cost in one pose."""

    octets: Array
    at: int  # the first segment's
    stride: int


@inline
def lane_of(image: int, lanes: int) -> int:
    """Where an image's byte lies once it has been widened to 32 bits."""
    return image % 4 * (lanes // 4) + image // 4


@inline
def _member(plan: Plan, index: int, sums: Sums, zeros: Any) -> Any:
    return load_like(sums.octets, sums.at + np.int64(peek(plan.members, index)) * sums.stride, zeros)


@inline
def _with_member(plan: Plan, index: int, sums: Sums, zeros: Any, both: Any, odd: Any) -> tuple[Any, Any]:
    """Add its bytes two at a time, as even + 256 · odd, and its odd bytes alone."""
    two = reinterpret(_member(plan, index, sums, zeros), np.uint16)
    return both + two, odd + (two >> 8)


@inline
def _term_sum(plan: Plan, term: Any, sums: Sums, zeros: Any, like: Array) -> Any:
    """weight · Σ members, in the type of `like`."""
    both = odd = reinterpret(zeros, np.uint16)
    first, end = term.first_member, term.end_member
    if end - first == 4:  # as in most blocks, which are spared the loop's own steps
        for k in range(4):
            both, odd = _with_member(plan, first + k, sums, zeros, both, odd)
    else:
        for index in range(first, end):
            keep_rolled()
            both, odd = _with_member(plan, index, sums, zeros, both, odd)
    total = widen(concatenate(both - (odd << 8), odd), like)
    if term.weight != 1:
        keep_rolled()  # or the product is taken every time
        total *= term.weight
    return total


@inline
def _block_sum(plan: Plan, block: Any, sums: Sums, zeros: Any, like: Array) -> Any:
    total = _term_sum(plan, peek(plan.terms, block.first_term), sums, zeros, like)
    for index in range(block.first_term + 1, block.end_term):
        total += _term_sum(plan, peek(plan.terms, index), sums, zeros, like)
    return total


@inline
def _keep_least(best: Array, at: int, costs: Any, total: int, penalty: float) -> None:
    """best = min(best, costs / total + penalty)."""
    distances = convert(widen(costs, np.int32), best) / total + penalty
    # As integers, since LLVM makes a slow masked store of a minimum of floats.
    least = minimum(reinterpret(distances, np.int32), reinterpret(load_like(best, at, costs), np.int32))
    store(best, at, reinterpret(least, best))


@inline
def free_blocks(
    plan: Plan, number: int, ends: Any, sums: Sums, zeros: Any, probe: int, lowest: Array, best: Array
) -> None:
    """best[block] = min(best[block], its least cost in class `number` / total + penalty), once the class ends.

    ends : whether this pose is the first of the class, and whether it is the last
    lowest, best : (probes, blocks, lanes)
    """
    (first, last), blocks, penalty = ends, plan.blocks.shape[1], peek(plan.penalties, number)
    for index in range(blocks):
        block, at = peek(plan.blocks, number * blocks + index), (probe * blocks + index) * lane_count(zeros)
        cost = _block_sum(plan, block, sums, zeros, lowest)
        if not first:
            cost = minimum(cost, load_like(lowest, at, zeros))
        if not last:
            store(lowest, at, cost)
        elif block.total:
            _keep_least(best, at, cost, block.total, penalty)


@inline
def _at_most_chance(plan: Plan, block: Any, sums: Sums, zeros: Any, like: Array) -> Any:
    """min(a tethered block's cost, total / 2). Where that fits a byte, so can all the arithmetic."""
    if lane_count(reinterpret(zeros, like)) < lane_count(zeros):
        return minimum(_block_sum(plan, block, sums, zeros, like) + block.unseen, block.total // 2)
    cost, term = zeros + block.unseen, peek(plan.terms, block.first_term)
    for index in range(term.first_member, term.end_member):
        keep_rolled()
        cost = saturating_add(cost, _member(plan, index, sums, zeros))
    return convert(minimum(cost, block.total // 2), like)


@inline
def _least_of_three(costs: Any, earlier: Array, older: int, newer: int) -> Any:
    """The least of `costs` and the two before it, which lie at `older` and `newer`. It takes the older one's place."""
    least = minimum(minimum(costs, load_like(earlier, older, costs)), load_like(earlier, newer, costs))
    store(earlier, older, costs)
    return least


@inline
def tethered_blocks(
    plan: Plan, number: int, sums: Sums, zeros: Any, probe: int, probes: int, earlier: Array, best: Array
) -> None:
    """best = min(best, Σ (each block's least cost in the 3×3 shifts that end at `number`) / Σ totals + penalty).

    The least of 3×3 is taken across and then down, as the shifts go by.

    earlier : (side − 1, 2, probes, blocks, lanes): the costs at the last two shifts, then at each column's last rows
    best : (probes, lanes)
    """
    blocks, (y, x), lanes = plan.blocks.shape[1], divmod(number, plan.side), lane_count(zeros)
    slot, hand, total = probes * blocks * lanes, convert(zeros, plan.hand_type), 0
    for index in range(blocks):
        block, at = peek(plan.blocks, number * blocks + index), (probe * blocks + index) * lanes
        cost = _at_most_chance(plan, block, sums, zeros, earlier)
        cost = _least_of_three(cost, earlier, at + x % 2 * slot, at + (1 - x % 2) * slot)
        if x >= 2:
            at += 2 * (x - 1) * slot
            hand += widen(_least_of_three(cost, earlier, at + y % 2 * slot, at + (1 - y % 2) * slot), hand)
            total += block.total
    if y >= 2 and x >= 2:  # this shift completes the 3×3 around the one above and left of it
        _keep_least(best, probe * lanes, hand, total, peek(plan.penalties, number - plan.side - 1))
