"""The search over poses, for a few probes against a panel of the gallery."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.compiling.target import VECTOR_BYTES
from fastlbp.kernels.distances.hamming.packing import NARROW_PANEL, unpack
from fastlbp.kernels.distances.hamming.plan import STEP, Plan
from fastlbp.kernels.vectors.lookup import gather_offsets, look_up
from fastlbp.kernels.vectors.simd import (
    convert,
    keep_rolled,
    lane_count,
    load,
    load_like,
    minimum,
    peek,
    poke,
    reinterpret,
    splat,
    store,
    zero_bytes,
    zeros_like,
)

_REGISTERS = 8  # for sums. With 16, LLVM spills even on AVX-512.
_PROBES_TOGETHER, _TEAMS_BYTES = 32, 200_000  # at most, so that their sums stay in L2
_PROBES_A_TASK = 96


@inline
def _costs(plan: Plan, entry: int, pose: Any, probes: Array, starts: Any, at: int, symbols: Array, panel: Any) -> Any:
    """One look-up: for each of `starts`, costs[the probe's symbol, the gallery's symbol] across the panel."""
    offset = np.int64(peek(plan.offsets, entry))
    rows = gather_offsets(probes, starts, at + pose[0] + offset)
    return look_up(plan.costs, rows, load_like(symbols, (pose[1] + offset) * lane_count(panel), panel))


@inline
def _widen(octets: Any, weight: int, sums: Array, at: int, replace: bool) -> None:
    """sums[at:] += weight × the even bytes, and then the odd bytes."""
    both = reinterpret(octets, sums)
    for half, values in enumerate(((both & 255) * weight, (both >> 8) * weight)):
        place = at + half * lane_count(both)
        store(sums, place, values if replace else values + load_like(sums, place, both))


@inline
def _sum_patches(
    plan: Plan,
    pose_class: Any,
    number: int,
    probes: Array,
    starts: Any,
    teams: int,
    paired: Any,
    symbols: Array,
    panel: Any,
    sums: Array,
) -> None:
    """sums[team, patch] = Σ costs over the patch's look-ups, in one pose. A segment's symbols stay in L1 for all teams.

    Paired costs are a + 16 b. Bytes of their plain sum, and of their sum shifted by a nibble in 16-bit lanes, hold
    Σa + 16 Σb and Σb + 16 Σa′, where a′ is of the odd byte beside an even one. That gives both sums, modulo 256.
    """
    pose = peek(plan.poses, number).probe_at, peek(plan.poses, number).gallery_at
    zeros = zeros_like(_costs(plan, 0, (0, 0), probes, starts, 0, symbols, panel))
    lanes, team_size = lane_count(zeros) * (1 if paired is None else 2), len(starts) * probes[0].size
    for index in range(pose_class.first_segment, pose_class.end_segment):
        segment = peek(plan.segments, index)
        first, end, patch = segment.first_lookup, segment.end_lookup, segment.target
        for team in range(teams):
            total, shifted, entry, at = zeros, zeros, first, team * team_size
            while entry < end:
                keep_rolled()
                if paired is None:
                    total += _costs(plan, entry, pose, probes, starts, at, symbols, panel)
                    entry += 1
                else:
                    step = _costs(plan, entry, pose, probes, starts, at, symbols, panel)
                    for k in range(1, STEP):
                        step += _costs(plan, entry + k, pose, probes, starts, at, symbols, panel)
                    total += step
                    shifted += reinterpret(reinterpret(step, np.uint16) >> 4, np.uint8)
                    entry += STEP
            at = (team * plan.patches + (~patch if patch < 0 else patch)) * lanes
            if paired is not None:
                total -= reinterpret(reinterpret(shifted, np.uint16) << 4 & 0xF0F0, np.uint8)
                shifted -= reinterpret(reinterpret(total, np.uint16) >> 4 & 0x00F0, np.uint8)
                _widen(shifted, segment.weight, sums, at + lane_count(zeros), patch < 0)
            _widen(total, segment.weight, sums, at, patch < 0)


@inline
def _block_sum(plan: Plan, block: int, sums: Array, at: int, lanes: int, panel: Any, like: Array) -> Any:
    """Σ sums[patch] over the block's members, for a panel's worth of lanes from `at`, in the type of `like`."""
    size = plan.members.shape[1]
    total = convert(load_like(sums, at + peek(plan.members, block * size) * lanes, panel), like)
    for member in range(1, size):
        keep_rolled()
        total += convert(load_like(sums, at + peek(plan.members, block * size + member) * lanes, panel), like)
    return total


@inline
def _keep_least(best: Array, at: int, distances: Any) -> None:
    """best = min(best, distances), for 32 lanes from `at`."""
    # As integers, since LLVM makes a slow masked store of a minimum of floats.
    least = minimum(reinterpret(distances, np.int32), reinterpret(load(best, at, 32), np.int32))
    store(best, at, reinterpret(least, best))


@inline
def _free_blocks(
    plan: Plan, number: int, pose: int, lanes: int, panel: Any, sums: Array, at: int, lowest: Array, best: Array
) -> None:
    """best[block] = min(best[block], (Σ sums[patch] over its members) / total + penalty), once class `number` ends."""
    blocks, pose_class = len(plan.members), peek(plan.classes, number)
    for block in range(blocks):
        for lane in range(block * lanes, (block + 1) * lanes, lane_count(panel)):
            total = _block_sum(plan, block, sums, at + lane - block * lanes, lanes, panel, lowest)
            if pose > pose_class.first_pose:
                total = minimum(total, load_like(lowest, lane, panel))
            store(lowest, lane, total)
        whole = peek(plan.totals, number * blocks + block)
        if pose == pose_class.end_pose - 1 and whole > 0:
            for lane in range(block * lanes, (block + 1) * lanes, 32):
                _keep_least(
                    best, lane, convert(load(lowest, lane, 32), np.float32) / whole + peek(plan.penalties, number)
                )


@inline
def _least_of_three(costs: Any, earlier: Array, older: int, newer: int) -> Any:
    """The least of `costs` and the two before it, which lie at `older` and `newer`. It takes the older one's place."""
    least = minimum(minimum(costs, load_like(earlier, older, costs)), load_like(earlier, newer, costs))
    store(earlier, older, costs)
    return least


@inline
def _tethered_blocks(
    plan: Plan, number: int, lanes: int, panel: Any, sums: Array, at: int, lowest: Array, best: Array
) -> None:
    """best[0] = min(best[0], Σ (each block's least cost in the 3×3 shifts that end at `number`) / Σ totals + penalty).

    The least of 3×3 is taken across and then down, as the shifts go by. `lowest` holds a line of lanes for the hand's
    cost, and then slots of a line for each block: two for the last shifts, and two for each column's last rows.
    """
    blocks, side = len(plan.members), plan.side
    slot, y, x, whole = blocks * lanes, number // side % side, number % side, np.float32(0)
    compared = peek(plan.classes, number).first_segment < peek(plan.classes, number).end_segment
    for lane in range(0, lanes, lane_count(panel)):
        hand = convert(panel, lowest)
        for block in range(blocks):
            cost = convert(panel, lowest) + peek(plan.unseen, number * blocks + block)
            if compared:
                cost += _block_sum(plan, block, sums, at + lane, lanes, panel, lowest)
            own = (1 + block) * lanes + lane
            across = _least_of_three(cost, lowest, own + x % 2 * slot, own + (1 - x % 2) * slot)
            own += 2 * (1 + x) * slot
            hand += _least_of_three(across, lowest, own + y % 2 * slot, own + (1 - y % 2) * slot)
        store(lowest, lane, hand)
    if y >= 2 and x >= 2:  # this shift completes the 3×3 around the one above and left of it
        for block in range(blocks):
            whole += peek(plan.totals, block)
        for lane in range(0, lanes, 32):
            _keep_least(
                best,
                lane,
                convert(load(lowest, lane, 32), np.float32) / whole + peek(plan.penalties, number - side - 1),
            )


@Kernel
def _distances(
    start: int,
    stop: int,
    worker: int,
    plan: Plan,
    probes: Array,
    panels: Array,
    units: Any,
    starts: Any,
    paired: Any,
    most_teams: int,
    diagonal_offset: int,
    share: int,
    symbols: Array,
    sums: Array,
    lowest: Array,
    best: Array,
    out: Array,
) -> None:
    """The distance of templates p and g: each block's Hamming distance in its own best pose, averaged.

        out[p, g] = mean over blocks of min(1, min over poses of Σ cost(p's symbol, g's symbol) / total + penalty)

    The sum is over the block's look-ups. Tethered blocks come summed: see `_tethered_blocks`. A task is `share` probes
    against one panel. A team is the probes that are in registers together, and has a line of lanes, one for each pair:
    by nibble, even or odd image, row of `probes`, and image.

    plan             see `Plan`
    probes           (rows, views, layers, layer_size) uint16, from `table_rows`, for n probes or more, in whole teams
    panels           (⌈m / width⌉, views, planes, bytes, width) uint8: from `bit_panels`
    units            a tuple of width / 32 items, whose length gives the vectors theirs
    starts           a tuple with an offset into `probes` for each row of a team
    paired           True if each row is of two probes, or else None
    most_teams       that go through the poses together
    diagonal_offset  pairs with p ≥ g + diagonal_offset may be left as they are
    share            the probes of a task, in whole teams
    symbols          (workers, views · layers · layer_size · width) uint8, scratch: the panel, unpacked
    sums             (workers, most_teams · patches lines) uint16, scratch: each patch's cost in this pose
    lowest           (workers, ·) uint16 or uint32, scratch: each block's least cost in this class of poses, or nearby
    best             (workers, most_teams · blocks lines) float32, scratch: each block's least distance in any class
    out              (n, m) float64
    """
    (n, m), panel, nibbles = out.shape, zero_bytes(units, 32), 1 if paired is None else 2
    width, size, blocks = lane_count(panel), len(starts) * nibbles, 1 if plan.side else len(plan.members)
    lanes, unpacked, own_sums = width * size, symbols[worker], sums[worker]
    lowest_size, best_size = lowest.shape[1] // most_teams // 64 * 64, blocks * lanes
    for task in range(start, stop):
        left, top = task % len(panels) * width, task // len(panels) * share
        bottom = min(top + share, n, left + width + diagonal_offset)
        if top < bottom:
            unpack(panels, left // width, plan, panel, unpacked)
        for first in range(top, bottom, most_teams * size):
            teams, some = min(most_teams, (bottom - first + size - 1) // size), probes[first // nibbles :]
            for at in range(0, teams * best_size, 32):
                store(best[worker], at, splat(np.float32(1), 32))
            for number in range(len(plan.classes)):
                pose_class = peek(plan.classes, number)
                for pose in range(pose_class.first_pose, pose_class.end_pose):
                    _sum_patches(plan, pose_class, pose, some, starts, teams, paired, unpacked, panel, own_sums)
                    for team in range(teams):
                        at, least = team * plan.patches * lanes, lowest[worker, team * lowest_size :]
                        if plan.side:
                            _tethered_blocks(
                                plan, number, lanes, panel, own_sums, at, least, best[worker, team * best_size :]
                            )
                        else:
                            _free_blocks(
                                plan, number, pose, lanes, panel, own_sums, at, least, best[worker, team * best_size :]
                            )
            for probe in range(first, min(first + teams * size, bottom)):
                team, member = divmod(probe - first, size)
                for image in range(min(width, m - left)):
                    lane = ((member % nibbles * 2 + image % 2) * len(starts) + member // nibbles) * (
                        width // 2
                    ) + image // 2
                    total = 0.0
                    for block in range(blocks):
                        total += peek(best[worker], team * best_size + block * lanes + lane)
                    poke(out, probe * m + left + image, total / blocks)


def team_rows(probes: int, paired: bool, width: int) -> int:
    """The rows of `table_rows` that a team has. Paired ones need two sums each."""
    return 1 if probes == 1 else max(_REGISTERS * VECTOR_BYTES // width // (1 + paired), 1)


def code_distances(
    plan: Plan,
    probes: Array,
    paired: bool,
    rows: int,
    panels: Array,
    shape: tuple[int, int],
    diagonal_offset: int,
    pair_ns: float,
) -> Array:
    """The mean over the blocks of their lowest costs. Pairs with row ≥ column + diagonal_offset may be left 0.

    `probes` come in whole teams of `rows`.
    """
    n, row_size, width, size = shape[0], probes[0].size, panels.shape[-1], rows * (1 + paired)
    blocks, lanes = len(plan.members), size * width
    lines = 1 + 2 * (1 + plan.side) * blocks if plan.side else blocks
    team_bytes = lanes * (2 * plan.patches + 6 * blocks)
    teams = max(1, min(-(-min(n, _PROBES_TOGETHER) // size), _TEAMS_BYTES // team_bytes))
    share = teams * size * max(1, min(_PROBES_A_TASK, int(3e7 / (width * pair_ns)), n // 2) // (teams * size))
    scratch = (
        Scratch(row_size * width, np.uint8),
        Scratch(teams * plan.patches * lanes, np.uint16),
        Scratch(teams * (lines * lanes + 64), np.uint32 if plan.wide else np.uint16),
        Scratch(teams * blocks * lanes, np.float32),
    )
    out, units, starts = np.zeros(shape), (0,) * (width // NARROW_PANEL), tuple(range(0, rows * row_size, row_size))
    layout = units, starts, paired or None, teams
    tasks = len(panels) * -(-n // share)
    _distances.run(tasks, share * width * pair_ns, plan, probes, panels, *layout, diagonal_offset, share, *scratch, out)
    return out
