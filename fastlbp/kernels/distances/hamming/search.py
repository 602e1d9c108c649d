"""The search over views and poses, for a panel of probes against a panel of the gallery."""

from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.distances.hamming.packing import PANEL, PROBE_PANEL, unpack
from fastlbp.kernels.distances.hamming.plan import Plan
from fastlbp.kernels.distances.hamming.sums import (
    STAGED,
    TEAM,
    Sums,
    Symbols,
    free_blocks,
    lane_of,
    place_of,
    sum_for_one,
    sum_for_teams,
    tethered_blocks,
)
from fastlbp.kernels.vectors.simd import convert, lane_count, load_like, peek, poke, store, zero_bytes

_MEETINGS_TOGETHER = 3
_TASK_BYTES, _TASK_NS = 1 << 24, 3e8  # past these a task takes fewer probes, for the memory limit and for Ctrl-C
_FEWEST_LANES = 16  # of the sums: a register


@inline
def _symbols(plan: Plan, unpacked: Array, staged: Array, meeting: int, shape: Any, probe: int) -> Symbols:
    """The symbols of one of the meetings that are unpacked together, from the given probe of a panel on."""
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

    The sum is over the block's look-ups. Tethered blocks come summed: see `tethered_blocks`. A task is some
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
    sums             (workers, probes · most_segments · lanes) uint8, scratch: see `sum_for_teams`
    lowest           (workers, ·) of `plan.block_type`, scratch: see `free_blocks` and `tethered_blocks`
    best             (workers, probes · blocks · lanes) float32, scratch: the least distances so far
    means            (workers, lanes) float64, scratch: one probe's distances
    out              (n, m) float64
    """
    (n, m), blocks, cells = out.shape, 1 if plan.side else plan.blocks.shape[1], 8 * gallery.shape[3]
    probe_panel, panel, zeros = zero_bytes(lanes[0]), zero_bytes(lanes[1]), zero_bytes(lanes[2])
    height, width, vector = lane_count(probe_panel), lane_count(panel), lane_count(zeros)
    shape, octets, stride = (cells, height, width), sums[worker], vector if in_teams is None else TEAM * vector
    share = share if height > 1 else 1  # as a constant, it leaves one probe's loops a register more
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
                            store(octets, line * vector, sum_for_one(plan, segment, pose, symbols, width, zeros))
                        else:
                            sum_for_teams(plan, segment, pose, symbols, teams, octets, line)
                    ends = index == 0, index == meetings * poses - 1
                    for probe in range(count):
                        own = Sums(octets, place_of(plan, probe) * vector, stride)
                        if tethered is None:
                            free_blocks(plan, number, ends, own, zeros, probe, lowest[worker], least)
                        else:
                            tethered_blocks(plan, number, own, zeros, probe, count, lowest[worker], least)
        for probe in range(count):
            total = convert(zeros, out)
            for block in range(blocks):
                total += convert(load_like(least, (probe * blocks + block) * vector, zeros), out)
            store(means[worker], 0, total / blocks)
            for image in range(min(width, m - left)):
                poke(out, (top + probe) * m + left + image, peek(means[worker], lane_of(image, vector)))


def code_distances(
    plan: Plan, probes: Array, gallery: Array, shape: tuple[int, int], diagonal_offset: int, pair_ns: float
) -> Array:
    """The mean over the blocks of their lowest costs. Pairs with row ≥ column + diagonal_offset may be left 0."""
    height, width, blocks = probes.shape[-1], gallery.shape[-1], plan.blocks.shape[1]
    vector, cells = max(width, _FEWEST_LANES), 8 * gallery.shape[3]
    kept = max(2 * (plan.side - 1), 1) * blocks
    pair_bytes, share = plan.most_segments + kept * plan.block_type.itemsize + 4 * blocks, height
    while share > TEAM and share * width * max(pair_bytes / _TASK_BYTES, pair_ns / _TASK_NS) > 1:
        share //= 2
    line = vector * min(share, shape[0] + TEAM)
    # Ending a class takes divisions, which more views share. One probe, though, needs its view to stay in L2.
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
