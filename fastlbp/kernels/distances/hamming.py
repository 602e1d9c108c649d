"""Counts differing bits between templates, over a search of shifts and views.

The gallery lies across the lanes, a byte for each image, and a byte holds a symbol of up to four bits. For a
probe's symbol, popcount(probe ^ gallery) is then one 16-entry shuffle for a whole register of images, on any
CPU, and a shift is only an offset. Other costs, such as masks, are other tables at no extra work.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, aligned_empty
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.vectors.copying import copy, transpose_8_by_8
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
    where,
    zeros_like,
)

PANEL = 128
_PROBES_A_TASK = 96

# The records of a `Plan`. A range runs from `first_…` up to, but not including, `end_…`.

# Where one bit of a symbol comes from: a bit plane, or NO_PLANE, at so many cells past the symbol's own.
SOURCE = np.dtype([("plane", np.int64), ("cells_on", np.int64)], align=True)
NO_PLANE = -1
# A range of `Plan.offsets` whose costs fit a byte. They go to patch `target`, or replace those of patch `~target`.
SEGMENT = np.dtype([("first_lookup", np.int64), ("end_lookup", np.int64), ("target", np.int64)], align=True)
# A pair of views and a shift, as what is added to an offset in each of the two templates.
POSE = np.dtype([("probe_at", np.int64), ("gallery_at", np.int64)], align=True)
# Poses that compare the same cells, so that their sums compare as integers.
POSE_CLASS = np.dtype(
    [("first_pose", np.int64), ("end_pose", np.int64), ("first_segment", np.int64), ("end_segment", np.int64)],
    align=True,
)


class Plan(NamedTuple):
    """Every look-up of one comparison. A template is seen as symbols shaped (views, layers, cells)."""

    sources: Array  # (layers, 4) SOURCE: the bits of a layer's symbols, the lowest first
    costs: Array  # (layers, 16, 16) uint8: of a probe's symbol against the gallery's
    offsets: Array  # (look-ups,) uint32: layer × cells + cell
    segments: Array  # (·,) SEGMENT
    poses: Array  # (·,) POSE
    classes: Array  # (classes,) POSE_CLASS
    members: Array  # (blocks, ·) int64: the patches of each block; a patch's costs fit 16 bits
    totals: Array  # (classes, blocks) float32: the cost if every compared bit differed; 0 if none is compared
    penalties: Array  # (classes,) float32: added to the distance
    # Where blocks are tethered to the hand, each class is one pose, and each pair of views has a square of shifts.
    side: int  # of that square, which is listed row by row; 0 where the blocks are free
    unseen: Array  # (classes, blocks) uint32: the cost of a tethered block's cells that are not compared


@inline
def _unpack(panels: Array, panel: int, sources: Array, cells: int, symbols: Array, at: int) -> None:
    """From bits shaped (views, planes, bytes, PANEL) to symbols shaped (views, layers, cells, PANEL)."""
    _, views, planes, size, _ = panels.shape
    for view in range(views):
        for layer in range(len(sources)):
            for cell in range(cells):
                symbol = splat(np.uint8(0), PANEL)
                for bit in range(4):
                    source = peek(sources, 4 * layer + bit)
                    plane, place = source.plane, min(cell + source.cells_on, cells - 1)
                    if plane > NO_PLANE:
                        byte = ((panel * views + view) * planes + plane) * size + (place >> 3)
                        bits = load(panels, byte * PANEL, PANEL) & (1 << (place & 7))
                        symbol = where(bits != 0, symbol | (1 << bit), symbol)
                store(symbols, at, symbol)
                at += PANEL


@Kernel
def _symbols(start: int, stop: int, worker: int, panels: Array, sources: Array, out: Array) -> None:
    """out[panel, view, layer, cell] = Σ 2ᵇ · bit(view, plane, cell + cells_on) over the layer's sources b.

    A task is a panel.

    panels   (panels, views, planes, bytes, PANEL) uint8: from `bit_panels`; cell c is bit c % 8 of byte c // 8
    sources  (layers, 4) SOURCE
    out      (panels, views, layers, cells, PANEL) uint8
    """
    _, views, layers, cells, _ = out.shape
    for panel in range(start, stop):
        _unpack(panels, panel, sources, cells, out, panel * views * layers * cells * PANEL)


@Kernel
def _transpose(start: int, stop: int, worker: int, rows: Array, panels: Array) -> None:
    """panels[panel, byte, lane] = rows[panel · PANEL + lane, byte], and 0 past the last row. A task is a panel.

    rows    (n, size) uint8: templates, flattened
    panels  (⌈n / PANEL⌉, views, planes, bytes, PANEL) uint8, with views · planes · bytes = size
    """
    count, size = rows.shape
    for panel in range(start, stop):
        images = min(PANEL, count - panel * PANEL)
        in_eights = images - images % 8 if size >= 8 else 0
        for byte in range(size if images < PANEL else 0):
            store(panels, (panel * size + byte) * PANEL, splat(np.uint8(0), PANEL))
        for lane in range(0, in_eights, 8):
            for first in range(0, size, 8):
                byte = min(first, size - 8)
                source, target = (panel * PANEL + lane) * size + byte, (panel * size + byte) * PANEL + lane
                transpose_8_by_8(rows, source, size, panels, target, PANEL)
        for lane in range(in_eights, images):
            for byte in range(size):
                poke(panels, (panel * size + byte) * PANEL + lane, peek(rows, (panel * PANEL + lane) * size + byte))


def bit_panels(bits: Array) -> Array:
    """Templates shaped (n, views, planes, bytes), with each panel's images across the last axis."""
    panels = aligned_empty((-(-len(bits) // PANEL), *bits.shape[1:], PANEL), np.uint8)
    rows = np.ascontiguousarray(bits).reshape(len(bits), math.prod(bits.shape[1:]))
    _transpose.run(len(panels), 0.25 * PANEL * rows.shape[1], rows, panels)
    return panels


def table_offsets(bits: Array, plan: Plan, cells: int) -> Array:
    """For each symbol of each probe, where its row of `plan.costs` starts."""
    layers = len(plan.sources)
    rows = np.empty((len(bits), bits.shape[1], layers, cells), np.uint16)
    symbols = aligned_empty((1, *rows.shape[1:], PANEL), np.uint8)
    for first in range(0, len(bits), PANEL):
        _symbols.run(1, 0, bit_panels(bits[first : first + PANEL]), plan.sources, symbols)
        rows[first : first + PANEL] = np.moveaxis(symbols[0], -1, 0)[: len(bits) - first]
    rows += 16 * np.arange(layers, dtype=np.uint16)[:, np.newaxis]
    rows *= 16
    return rows


@inline
def _sum_patches(
    plan: Plan, pose_class: Any, pose: Any, probes: Array, starts: Any, symbols: Array, zeros: Any, sums: Array
) -> None:
    """sums[patch] = Σ costs[layer, probe's symbol, gallery's symbol] over the patch's look-ups, in one pose."""
    probe_at, gallery_at = pose.probe_at, pose.gallery_at
    for index in range(pose_class.first_segment, pose_class.end_segment):
        segment = peek(plan.segments, index)
        total, entry, end = zeros, segment.first_lookup, segment.end_lookup
        while entry < end:
            keep_rolled()
            offset = np.int64(peek(plan.offsets, entry))
            rows = gather_offsets(probes, starts, probe_at + offset)
            total += look_up(plan.costs, rows, load(symbols, (gallery_at + offset) * PANEL, PANEL))
            entry += 1
        patch = segment.target
        wide = convert(total, sums)
        if patch < 0:
            store(sums, ~patch * lane_count(zeros), wide)
        else:
            store(sums, patch * lane_count(zeros), wide + load_like(sums, patch * lane_count(zeros), zeros))


@inline
def _block_sum(plan: Plan, block: int, sums: Array, lanes: int, lane: int, like: Array) -> Any:
    """Σ sums[patch] over the block's members, for PANEL lanes from `lane`, in the type of `like`."""
    size = plan.members.shape[1]
    total = convert(load(sums, peek(plan.members, block * size) * lanes + lane, PANEL), like)
    for member in range(1, size):
        keep_rolled()
        total += convert(load(sums, peek(plan.members, block * size + member) * lanes + lane, PANEL), like)
    return total


@inline
def _keep_least(best: Array, at: int, distances: Any) -> None:
    """best = min(best, distances), for 32 lanes from `at`."""
    # As integers, since LLVM makes a slow masked store of a minimum of floats.
    least = minimum(reinterpret(distances, np.int32), reinterpret(load(best, at, 32), np.int32))
    store(best, at, reinterpret(least, best))


@inline
def _search(
    plan: Plan, probes: Array, starts: Any, symbols: Array, zeros: Any, sums: Array, lowest: Array, best: Array
) -> None:
    """best[block] = min over the poses of (Σ sums[patch] over its members) / total + penalty, and at most 1."""
    blocks, lanes = len(plan.members), lane_count(zeros)
    for at in range(0, blocks * lanes, PANEL):
        store(best, at, splat(np.float32(1), PANEL))
    for number in range(len(plan.classes)):
        pose_class = peek(plan.classes, number)
        first = pose_class.first_pose
        for pose in range(first, pose_class.end_pose):
            _sum_patches(plan, pose_class, peek(plan.poses, pose), probes, starts, symbols, zeros, sums)
            for block in range(blocks):
                for lane in range(0, lanes, PANEL):
                    total, at = _block_sum(plan, block, sums, lanes, lane, lowest), block * lanes + lane
                    store(lowest, at, total if pose == first else minimum(total, load(lowest, at, PANEL)))
        for block in range(blocks):
            whole = peek(plan.totals, number * blocks + block)
            if whole:
                for at in range(block * lanes, (block + 1) * lanes, 32):
                    cost = convert(load(lowest, at, 32), np.float32) / whole + peek(plan.penalties, number)
                    _keep_least(best, at, cost)


@inline
def _least_of_three(costs: Any, earlier: Array, older: int, newer: int) -> Any:
    """The least of `costs` and the two before it, which lie at `older` and `newer`. It takes the older one's place."""
    least = minimum(minimum(costs, load(earlier, older, PANEL)), load(earlier, newer, PANEL))
    store(earlier, older, costs)
    return least


@inline
def _search_tethered(
    plan: Plan, probes: Array, starts: Any, symbols: Array, zeros: Any, sums: Array, lowest: Array, best: Array
) -> None:
    """best[0] = min over the hand's poses of Σ (each block's least cost in the 3×3 shifts around) / Σ totals + penalty.

    The least of 3×3 is taken across and then down, as the shifts go by. `lowest` holds a line of lanes for the hand's
    cost, and then slots of a line for each block: two for the last shifts, and two for each column's last rows.
    """
    blocks, lanes, side = len(plan.members), lane_count(zeros), plan.side
    slot, whole = blocks * lanes, np.float32(0)
    for block in range(blocks):
        whole += peek(plan.totals, block)
    for at in range(0, lanes, PANEL):
        store(best, at, splat(np.float32(1), PANEL))
    for number in range(len(plan.classes)):
        y, x = number // side % side, number % side
        _sum_patches(plan, peek(plan.classes, number), peek(plan.poses, number), probes, starts, symbols, zeros, sums)
        for lane in range(0, lanes, PANEL):
            hand = convert(splat(np.uint8(0), PANEL), lowest)
            for block in range(blocks):
                cost = _block_sum(plan, block, sums, lanes, lane, lowest) + peek(plan.unseen, number * blocks + block)
                at = (1 + block) * lanes + lane
                across = _least_of_three(cost, lowest, at + x % 2 * slot, at + (1 - x % 2) * slot)
                at += 2 * (1 + x) * slot
                hand += _least_of_three(across, lowest, at + y % 2 * slot, at + (1 - y % 2) * slot)
            store(lowest, lane, hand)
        if y >= 2 and x >= 2:  # this shift completes the 3×3 around the one above and left of it
            penalty = peek(plan.penalties, number - side - 1)
            for at in range(0, lanes, 32):
                _keep_least(best, at, convert(load(lowest, at, 32), np.float32) / whole + penalty)


@Kernel
def _distances(
    start: int,
    stop: int,
    worker: int,
    plan: Plan,
    probes: Array,
    panels: Array,
    starts: Any,
    diagonal_offset: int,
    share: int,
    symbols: Array,
    sums: Array,
    lowest: Array,
    best: Array,
    means: Array,
    out: Array,
) -> None:
    """The distance of templates p and g: each block's Hamming distance in its own best pose, averaged.

        out[p, g] = mean over blocks of min(1, min over poses of Σ cost(p's symbol, g's symbol) / total + penalty)

    The sum is over the block's look-ups. For tethered blocks, out[p, g] is what `_search_tethered` gives. A task is
    `share` probes against one panel. They go `together` at a time, so that a vector has lanes = together · PANEL pairs.

    plan             see `Plan`
    probes           (≥ n, views, layers, cells) uint16: from `table_offsets`
    panels           (⌈m / PANEL⌉, views, planes, bytes, PANEL) uint8: from `bit_panels`
    starts           a tuple of `together` offsets into `probes`, one probe apart
    diagonal_offset  pairs with p ≥ g + diagonal_offset may be left as they are
    share            the probes of a task, a multiple of `together`
    symbols          (workers, views · layers · cells · PANEL) uint8, scratch: the panel, unpacked
    sums             (workers, patches · lanes) uint16, scratch: each patch's cost in this pose
    lowest           (workers, ·) uint16 or uint32, scratch: each block's least cost in this class of poses, or nearby
    best             (workers, blocks · lanes) float32, scratch: each block's least distance in any class
    means            (workers, PANEL) float64, scratch: one probe's distances
    out              (n, m) float64
    """
    (n, m), cells = out.shape, probes.shape[3]
    blocks, together = 1 if plan.side else len(plan.members), len(starts)  # tethered ones come summed
    zeros = zeros_like(look_up(plan.costs, gather_offsets(probes, starts, 0), splat(np.uint8(0), PANEL)))
    for task in range(start, stop):
        panel, top = task % len(panels), task // len(panels) * share
        left, bottom = panel * PANEL, min(top + share, n)
        if top >= left + PANEL + diagonal_offset:
            continue
        _unpack(panels, panel, plan.sources, cells, symbols[worker], 0)
        for first in range(top, min(bottom, left + PANEL + diagonal_offset), together):
            probe = min(first, n - together)  # the last few overlap those before
            some, panel_symbols = probes[probe:], symbols[worker]
            if plan.side:
                _search_tethered(plan, some, starts, panel_symbols, zeros, sums[worker], lowest[worker], best[worker])
            else:
                _search(plan, some, starts, panel_symbols, zeros, sums[worker], lowest[worker], best[worker])
            for k in range(first - probe, together):
                for lane in range(0, PANEL, 16):
                    total = splat(0.0, 16)
                    for block in range(blocks):
                        total += convert(load(best[worker], (block * together + k) * PANEL + lane, 16), total)
                    store(means[worker], lane, total / blocks)
                copy(means[worker], 0, out, (probe + k) * m + left, min(PANEL, m - left))


def lookups(plan: Plan) -> int:
    """For one pair."""
    before = np.concatenate([[0], np.cumsum(plan.segments["end_lookup"] - plan.segments["first_lookup"])])
    in_a_pose = before[plan.classes["end_segment"]] - before[plan.classes["first_segment"]]
    return int(in_a_pose @ (plan.classes["end_pose"] - plan.classes["first_pose"]))


def code_distances(
    plan: Plan, probes: Array, panels: Array, shape: tuple[int, int], diagonal_offset: int, pair_ns: float
) -> Array:
    """The mean over the blocks of their lowest costs. Pairs with row ≥ column + diagonal_offset may be left 0."""
    n, size = shape[0], probes[0].size
    # Two probes share each load of the gallery.
    together = min(n, 2)
    starts = tuple(range(0, together * size, size))
    share = 2 * max(1, min(_PROBES_A_TASK // 2, int(1.5e7 / (PANEL * pair_ns)), n // 8))
    patches, blocks, lanes = int(plan.members.max()) + 1, len(plan.members), together * PANEL
    lines = 1 + 2 * (1 + plan.side) * blocks if plan.side else blocks
    most = plan.totals[0].sum() if plan.side else plan.totals.max()
    scratch = (
        Scratch(size * PANEL, np.uint8),
        Scratch(patches * lanes, np.uint16),
        Scratch(lines * lanes, np.uint16 if most < 2**16 else np.uint32),
        Scratch(blocks * lanes, np.float32),
        Scratch(PANEL, np.float64),
    )
    out = np.zeros(shape)
    tasks = len(panels) * -(-n // share)
    _distances.run(tasks, share * PANEL * pair_ns, plan, probes, panels, starts, diagonal_offset, share, *scratch, out)
    return out
