"""The Hamming distance of bit templates, with a search over shifts and views.

Each lane of a vector holds one gallery image, and its byte holds a symbol of up to four bits. For one symbol of a
probe, popcount(probe ^ gallery) is then a look-up in a table of 16 entries. Any CPU does that for a whole register with
one byte shuffle, and a shift is only an offset. Other costs, such as those of masks, are other tables and take no more
work. If the costs are small, the two nibbles of an entry hold those of two probes, so one shuffle serves both.

The hot loops come first. They give the cost of one segment in one pose, as a byte for each pair of images. The next
part sums the segments of each block and keeps its best pose. The kernel at the end goes through the views and poses.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.cpu import VECTOR_BYTES, look_up
from fastlbp.kernels.distances.hamming_layout import LONGEST_SEGMENT, PANEL, PROBE_PANEL, STEP, Plan, unpack
from fastlbp.kernels.jit import Kernel, Scratch, inline
from fastlbp.kernels.simd import (
    concatenate,
    convert,
    gather_offsets,
    keep_rolled,
    lane_count,
    load,
    load_like,
    minimum,
    peek,
    poke,
    reinterpret,
    saturating_add,
    splat,
    store,
    widen,
    zero_bytes,
    zeros_like,
)

# A team is a group of probes whose sums fill eight registers. With 16 registers, LLVM spills even on AVX-512.
TEAM = 8 * VECTOR_BYTES // PANEL
STAGED = LONGEST_SEGMENT + STEP
_PAIRS = PROBE_PANEL // 2
_MEMBERS, _MEMBER_PAIRS = tuple(range(TEAM)), tuple(range(TEAM // 2))


class Symbols(NamedTuple):
    """One view of a panel of probes and one of a panel of the gallery, from `unpack`."""

    probes: Array
    gallery: Array
    # One segment is staged: it is copied in the order of its look-ups, so the teams need no offsets and find it in L1.
    staged_rows: Array  # (STAGED, PROBE_PANEL) uint16: where the costs of each probe, or of each two, start
    staged_gallery: Array  # (STAGED, PANEL)


@inline
def _cost_for_one(plan: Plan, entry: int, starts: Any, symbols: Symbols, lanes: int, zeros: Any) -> tuple[Any, Any]:
    """Do one look-up for one probe. The cost is a vector for a panel, and a number for a single image."""
    (table_at, probe_at, gallery_at), offset = starts, np.int64(peek(plan.offsets, entry))
    row = table_at + 16 * np.int64(peek(symbols.probes, probe_at + offset))
    if lanes == 1:
        return zeros, np.int64(peek(plan.costs, row + peek(symbols.gallery, gallery_at + offset)))
    return look_up(plan.costs, (row,), load_like(symbols.gallery, (gallery_at + offset) * lanes, zeros)), 0


@inline
def _sum_for_one(plan: Plan, segment: Any, pose: Any, symbols: Symbols, lanes: int, zeros: Any) -> Any:
    """Sum a segment's costs for one probe against `lanes` images. With one image, every lane holds its sum."""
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
    """Copy a segment's symbols, and give the number of look-ups. If `paired`, pad the last step with zero costs."""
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
    """Do one staged look-up for each of `members`: costs[probe's symbol, gallery's symbol] across the panel."""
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
def _sum_for_teams(plan: Plan, segment: Any, pose: Any, symbols: Symbols, teams: int, sums: Array, line: int) -> None:
    """sums[:, line] = the segment's costs. `sums` is (teams, most_segments, TEAM, PANEL): see `_place_of`.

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
    in_long_steps = count - count % (2 * STEP) if 2 * STEP * segment.highest_cost <= 15 else 0
    for probe in range(0, teams * TEAM, TEAM):
        zeros = zeros_like(_costs(plan, symbols, 0, _MEMBER_PAIRS, 0))
        both = _add_steps(plan, symbols, probe // 2, 0, in_long_steps, 2 * STEP, (zeros, zeros))
        total, shifted = _add_steps(plan, symbols, probe // 2, in_long_steps, count, STEP, both)
        total -= reinterpret(reinterpret(shifted, np.uint16) << 4 & 0xF0F0, np.uint8)
        shifted -= reinterpret(reinterpret(total, np.uint16) >> 4 & 0x00F0, np.uint8)
        store(sums, at + probe * stride, total)
        store(sums, at + probe * stride + lane_count(total), shifted)


@inline
def _place_of(plan: Plan, probe: int) -> int:
    """Give the place of a probe's first segment in the sums, in panels. A paired team has its even probes first."""
    member = probe % TEAM
    return (probe - member) * plan.most_segments + (member % 2 * (TEAM // 2) + member // 2 if plan.paired else member)


# From here on, one probe is compared with a panel. `widen` changes the order of the images: see `_lane_of`.


class Sums(NamedTuple):
    """Each segment's cost in one pose."""

    segment_costs: Array
    at: int  # where the first segment's costs start
    stride: int


@inline
def _lane_of(image: int, lanes: int) -> int:
    """Give the lane in which an image's byte lies after it has been widened to 32 bits."""
    return image % 4 * (lanes // 4) + image // 4


@inline
def _member(plan: Plan, index: int, sums: Sums, zeros: Any) -> Any:
    return load_like(sums.segment_costs, sums.at + np.int64(peek(plan.members, index)) * sums.stride, zeros)


@inline
def _with_member(plan: Plan, index: int, sums: Sums, zeros: Any, both: Any, odd: Any) -> tuple[Any, Any]:
    """Add a segment's bytes to `both` two at a time, as even + 256 · odd, and its odd bytes alone to `odd`."""
    two = reinterpret(_member(plan, index, sums, zeros), np.uint16)
    return both + two, odd + (two >> 8)


@inline
def _term_sum(plan: Plan, term: Any, sums: Sums, zeros: Any, like: Array) -> Any:
    """Give weight · Σ members, in the type of `like`."""
    both = odd = reinterpret(zeros, np.uint16)
    first, end = term.first_member, term.end_member
    if end - first == 4:  # most blocks have four members, and this loop is unrolled
        for k in range(4):
            both, odd = _with_member(plan, first + k, sums, zeros, both, odd)
    else:
        for index in range(first, end):
            keep_rolled()
            both, odd = _with_member(plan, index, sums, zeros, both, odd)
    total = widen(concatenate(both - (odd << 8), odd), like)
    if term.weight != 1:
        keep_rolled()  # otherwise LLVM would multiply whatever the weight is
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
    # They are compared as integers, because LLVM turns a minimum of floats into a slow masked store.
    least = minimum(reinterpret(distances, np.int32), reinterpret(load_like(best, at, costs), np.int32))
    store(best, at, reinterpret(least, best))


@inline
def _free_blocks(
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
    """Give min(a tethered block's cost, total / 2). If that fits a byte, all the arithmetic is done in bytes."""
    if lane_count(reinterpret(zeros, like)) < lane_count(zeros):
        return minimum(_block_sum(plan, block, sums, zeros, like) + block.unseen, block.total // 2)
    cost, term = zeros + block.unseen, peek(plan.terms, block.first_term)
    for index in range(term.first_member, term.end_member):
        keep_rolled()
        cost = saturating_add(cost, _member(plan, index, sums, zeros))
    return convert(minimum(cost, block.total // 2), like)


@inline
def _least_of_three(costs: Any, earlier: Array, older: int, newer: int) -> Any:
    """Give the least of `costs` and the two before it, at `older` and `newer`, and store `costs` over the older."""
    least = minimum(minimum(costs, load_like(earlier, older, costs)), load_like(earlier, newer, costs))
    store(earlier, older, costs)
    return least


@inline
def _tethered_blocks(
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


_MEETINGS_TOGETHER = 3
_TASK_BYTES, _TASK_NS = 1 << 24, 3e8  # a larger task takes fewer probes, to limit memory and the wait for Ctrl-C
_FEWEST_LANES = 16  # the sums fill at least one register


@inline
def _symbols(plan: Plan, unpacked: Array, staged: Array, meeting: int, shape: Any, probe: int) -> Symbols:
    """Give the symbols of one of the meetings that were unpacked together, starting at the given probe."""
    cells, height, width = shape
    size = len(plan.sources) * cells
    views = unpacked[STAGED * PANEL + meeting * size * (width + height) :]
    return Symbols(views[size * width + probe :], views, staged, unpacked)


@Kernel
def _distances(
    start: int,
    stop: int,
    worker: int,
    plan: Plan,
    probes: Array,
    gallery: Array,
    in_teams: Any,
    tethered: Any,
    lanes: Any,
    share: int,
    together: int,
    diagonal_offset: int,
    unpacked: Array,
    staged: Array,
    sums: Array,
    lowest: Array,
    best: Array,
    means: Array,
    out: Array,
) -> None:
    """The distance of templates p and g: each block's Hamming distance in its own best pose, averaged.

        out[p, g] = mean over blocks of min(1, min over poses of Σ cost(p's symbol, g's symbol) / total + penalty)

    The sum is over the block's look-ups. Tethered blocks come summed: see `_tethered_blocks`. A task is some
    probes of a panel against a panel of the gallery.

    plan             see `Plan`
    probes           (·, views, planes, bytes, 1 or PROBE_PANEL) uint8: from `bit_panels`, for n probes or more
    gallery          (·, views, planes, bytes, 1 or PANEL) uint8: the same, for m images
    in_teams         True for panels of PROBE_PANEL probes, or else None
    tethered         True if the plan's blocks are, or else None
    lanes            for `zero_bytes`: those of each kind of panel, and of the look-ups
    share            the probes of a task: whole teams that divide a panel
    together         the meetings that go through each class of poses together
    diagonal_offset  pairs with p ≥ g + diagonal_offset may be left as they are
    unpacked         (workers, ·) uint8, scratch: a staged segment, then `together` views of each kind of panel
    staged           (workers, STAGED · PROBE_PANEL) uint16, scratch: see `Symbols`
    sums             (workers, probes · most_segments · lanes) uint8, scratch: see `_sum_for_teams`
    lowest           (workers, ·) of `plan.block_type`, scratch: see `_free_blocks` and `_tethered_blocks`
    best             (workers, probes · blocks · lanes) float32, scratch: the least distances so far
    means            (workers, lanes) float64, scratch: one probe's distances
    out              (n, m) float64
    """
    (n, m), blocks, cells = out.shape, 1 if plan.side else plan.blocks.shape[1], 8 * gallery.shape[3]
    probe_panel, panel, zeros = zero_bytes(lanes[0]), zero_bytes(lanes[1]), zero_bytes(lanes[2])
    height, width, vector = lane_count(probe_panel), lane_count(panel), lane_count(zeros)
    shape, segment_costs, stride = (cells, height, width), sums[worker], vector if in_teams is None else TEAM * vector
    share = share if height > 1 else 1  # as a constant, it frees a register in the loops for one probe
    for task in range(start, stop):
        top, left = task // len(gallery) * share, task % len(gallery) * width
        count = min(share, n - top, left + width + diagonal_offset - top)
        if count <= 0:
            continue
        teams, least = (count + TEAM - 1) // TEAM, best[worker]
        for at in range(0, count * blocks * vector, vector):
            store(least, at, convert(zeros, least) + 1)
        for first in range(0, len(plan.meetings), together):
            meetings = min(together, len(plan.meetings) - first)
            for k in range(meetings):
                symbols = _symbols(plan, unpacked[worker], staged[worker], k, shape, 0)
                unpack(probes, top // height, peek(plan.meetings, 2 * (first + k)), plan, probe_panel, symbols.probes)
                unpack(gallery, left // width, peek(plan.meetings, 2 * (first + k) + 1), plan, panel, symbols.gallery)
            for number in range(len(plan.classes)):
                pose_class = peek(plan.classes, number)
                poses = pose_class.end_pose - pose_class.first_pose
                for index in range(meetings * poses):
                    symbols = _symbols(plan, unpacked[worker], staged[worker], index // poses, shape, top % height)
                    pose = peek(plan.poses, pose_class.first_pose + index % poses)
                    for line in range(pose_class.end_segment - pose_class.first_segment):
                        segment = peek(plan.segments, pose_class.first_segment + line)
                        if in_teams is None:
                            store(
                                segment_costs, line * vector, _sum_for_one(plan, segment, pose, symbols, width, zeros)
                            )
                        else:
                            _sum_for_teams(plan, segment, pose, symbols, teams, segment_costs, line)
                    ends = index == 0, index == meetings * poses - 1
                    for probe in range(count):
                        own = Sums(segment_costs, _place_of(plan, probe) * vector, stride)
                        if tethered is None:
                            _free_blocks(plan, number, ends, own, zeros, probe, lowest[worker], least)
                        else:
                            _tethered_blocks(plan, number, own, zeros, probe, count, lowest[worker], least)
        for probe in range(count):
            total = convert(zeros, out)
            for block in range(blocks):
                total += convert(load_like(least, (probe * blocks + block) * vector, zeros), out)
            store(means[worker], 0, total / blocks)
            for image in range(min(width, m - left)):
                poke(out, (top + probe) * m + left + image, peek(means[worker], _lane_of(image, vector)))


def code_distances(
    plan: Plan, probes: Array, gallery: Array, shape: tuple[int, int], diagonal_offset: int, pair_ns: float
) -> Array:
    """Give the mean of the blocks' lowest costs. Pairs with row ≥ column + diagonal_offset may be left 0."""
    height, width, blocks = probes.shape[-1], gallery.shape[-1], plan.blocks.shape[1]
    vector, cells = max(width, _FEWEST_LANES), 8 * gallery.shape[3]
    kept = max(2 * (plan.side - 1), 1) * blocks
    pair_bytes, share = plan.most_segments + kept * plan.block_type.itemsize + 4 * blocks, height
    while share > TEAM and share * width * max(pair_bytes / _TASK_BYTES, pair_ns / _TASK_NS) > 1:
        share //= 2
    line = vector * min(share, shape[0] + TEAM)
    # A class ends with divisions, which several views can share. But a single probe needs its view to stay in L2.
    together = 1 if plan.side or height == 1 < width else min(len(plan.meetings), _MEETINGS_TOGETHER)
    scratch = (
        Scratch(STAGED * PANEL + together * len(plan.sources) * cells * (height + width) + height, np.uint8),
        Scratch(STAGED * PROBE_PANEL, np.uint16),
        Scratch(plan.most_segments * line, np.uint8),
        Scratch(kept * line, plan.block_type.dtype),
        Scratch(blocks * line, np.float32),
        Scratch(vector, np.float64),
    )
    out, lanes = np.zeros(shape), tuple((0,) * (size.bit_length() - 1) for size in (height, width, vector))
    tasks, task_ns = len(gallery) * -(-shape[0] // share), max(min(share, shape[0]), 3) * max(width, 32) * pair_ns
    kinds = height > 1 or None, plan.side > 0 or None, lanes
    _distances.run(tasks, task_ns, plan, probes, gallery, *kinds, share, together, diagonal_offset, *scratch, out)
    return out
