"""What the Hamming kernel reads: the plan of a comparison, and templates in panels with one image in each lane."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fastlbp.arrays import CACHE_LINE, Array, aligned_empty
from fastlbp.kernels.copies import transpose_square
from fastlbp.kernels.jit import Kernel, inline
from fastlbp.kernels.simd import lane_count, load_like, peek, poke, prefetch, splat, store

# Two probes can share a byte, with a nibble each. This many look-ups are summed before the nibbles are separated,
# or twice as many if the costs are low enough.
STEP = 3
MOST_PAIRED_COST = 15 // STEP
LONGEST_SEGMENT = 126  # look-ups, whose symbols stay in the L1 cache

# The records of a `Plan`. A range runs from `first_…` up to, but not including, `end_…`.


def _record(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names], align=True)


# Where one bit of a symbol comes from: a bit plane, or NO_PLANE, at up to 7 cells past the symbol's own.
SOURCE = _record("plane", "cells_on")
NO_PLANE = -1
# A range of `Plan.offsets` whose costs sum to a byte at most. Their table starts at `table_at`.
SEGMENT = _record("first_lookup", "end_lookup", "table_at", "highest_cost")
# A range of `Plan.members` whose costs sum to 16 bits at most, and the weight of that sum.
TERM = _record("first_member", "end_member", "weight")
# A range of `Plan.terms`, never empty. Their cost is `total` if every bit differs. A tethered block adds `unseen` for
# the cells that are not compared.
BLOCK = _record("first_term", "end_term", "total", "unseen")
# A shift. It is given as the amount that is added to an offset in each of the two templates.
POSE = _record("probe_at", "gallery_at")
# Poses that compare the same cells, so that their sums compare as integers.
POSE_CLASS = _record("first_pose", "end_pose", "first_segment", "end_segment")


class Plan(NamedTuple):
    """Every look-up that the comparison of two templates needs, worked out once.

    A view of a template is read as symbols shaped (layers, cells), with the cells rounded up to whole bytes.
    """

    sources: Array  # (layers, 4) SOURCE: the bits of a layer's symbols, the lowest first
    # Rows of 16 costs, one for each symbol of the gallery. A table has a row for each symbol of a probe, or if `paired`
    # for each symbols a + 16 b of two probes, with a's costs in the low nibbles. Its last row is of zeros.
    costs: Array  # (tables, 16 + 256 · paired + 1, 16) uint8; the rows for one probe come first
    paired: bool
    offsets: Array  # (look-ups,) uint32: layer × cells + cell
    segments: Array  # (·,) SEGMENT
    members: Array  # (·,) uint32: segments, counted from the first of their class
    terms: Array  # (·,) TERM
    blocks: Array  # (classes, blocks) BLOCK
    poses: Array  # (·,) POSE
    classes: Array  # (classes,) POSE_CLASS
    penalties: Array  # (classes,) float32: added to the distance
    meetings: Array  # (·, 2) int64: each is a view of the probe and the view of the gallery that it is compared with
    most_segments: int  # that a class has
    block_type: Array  # (0,) of the narrowest unsigned type that holds a block's cost
    hand_type: Array  # the same for the sum of the tethered blocks
    # Where blocks are tethered to the hand, each class is one pose, and they make a square of shifts.
    side: int  # the side of that square, which is listed row by row, or 0 if the blocks are free


def lookups(plan: Plan) -> int:
    """Count the look-ups that one pair takes."""
    before = np.concatenate([[0], np.cumsum(plan.segments["end_lookup"] - plan.segments["first_lookup"])])
    in_a_pose = before[plan.classes["end_segment"]] - before[plan.classes["first_segment"]]
    return len(plan.meetings) * int(in_a_pose @ (plan.classes["end_pose"] - plan.classes["first_pose"]))


PANEL = 128  # gallery images scored together
PROBE_PANEL = 64  # probes that share a panel's symbols while they are in L1

_SQUARE = 16


@Kernel
def _transpose(start: int, stop: int, worker: int, rows: Array, count: int, stride: int, panels: Array) -> None:
    """panels[panel, byte, lane] = that byte of row panel · lanes + lane, and 0 past the last row. A task is a panel.

    rows    (·,) uint8: `count` templates, which start `stride` bytes apart
    panels  (⌈count / lanes⌉, views, planes, bytes, lanes) uint8
    """
    size, lanes = panels.shape[1] * panels.shape[2] * panels.shape[3], panels.shape[4]
    for panel in range(start, stop):
        images = min(lanes, count - panel * lanes)
        in_squares = images - images % _SQUARE if size >= _SQUARE else 0
        for at in range(0, size * lanes if images < lanes else 0, PROBE_PANEL):
            store(panels, panel * size * lanes + at, splat(np.uint8(0), PROBE_PANEL))
        for line in range(0, size, CACHE_LINE):
            for lane in range(0, in_squares, _SQUARE):
                for row in range(panel * lanes + lane, panel * lanes + lane + _SQUARE):
                    prefetch(rows, row * stride + line + CACHE_LINE)
                for first in range(line, min(line + CACHE_LINE, size), _SQUARE):
                    byte = min(first, size - _SQUARE)
                    source, target = (panel * lanes + lane) * stride + byte, (panel * size + byte) * lanes + lane
                    transpose_square(_SQUARE, rows, source, stride, panels, target, lanes)
        for lane in range(in_squares, images):
            for byte in range(size):
                poke(panels, (panel * size + byte) * lanes + lane, peek(rows, (panel * lanes + lane) * stride + byte))


def bit_panels(bits: Array, lanes: int) -> Array:
    """Arrange templates shaped (n, views, planes, bytes) in panels, whose images lie along the last axis."""
    if lanes == 1:
        return np.ascontiguousarray(bits)[..., np.newaxis]
    panels = aligned_empty((-(-len(bits) // lanes), *bits.shape[1:], lanes), np.uint8)
    if len(bits):
        # The bits are usually a field of records, and are read where they lie.
        bits = bits if bits.strides[0] > 0 and bits[0].flags.c_contiguous else bits.copy()
        size, stride = bits[0].size, bits.strides[0]
        rows = as_strided(bits, ((len(bits) - 1) * stride + size,), (1,))
        _transpose.run(len(panels), 0.25 * lanes * size, rows, len(bits), stride, panels)
    return panels


@inline
def _eight_cells(panels: Array, view_at: int, source: Any, byte: int, zeros: Any) -> Any:
    """Load one bit of the symbols of the eight cells in a `byte`, for each image of a panel."""
    size = panels.shape[3]
    if source.plane == NO_PLANE:
        return zeros
    plane_at = view_at + source.plane * size
    bits = load_like(panels, (plane_at + byte) * lane_count(zeros), zeros)
    if source.cells_on == 0:
        return bits
    after = load_like(panels, (plane_at + min(byte + 1, size - 1)) * lane_count(zeros), zeros)
    return bits >> (source.cells_on & 7) | after << (-source.cells_on & 7)


@inline
def _zipped(low: Any, high: Any, size: int, mask: int) -> Any:
    """Interleave the fields of `size` bits of `low` and `high`: first the even fields, in `mask`, and then the odd."""
    return low & mask | (high & mask) << size, low >> size & mask | high & mask << size


@inline
def unpack(panels: Array, panel: int, view: int, plan: Plan, zeros: Any, symbols: Array) -> None:
    """Turn one view of a panel from bits into symbols, shaped (layers, cells, lanes). `zeros` has those lanes."""
    (_, views, planes, size, _), lanes = panels.shape, lane_count(zeros)
    view_at = (panel * views + view) * planes * size
    for layer in range(len(plan.sources)):
        first, second = peek(plan.sources, 4 * layer), peek(plan.sources, 4 * layer + 1)
        third, fourth = peek(plan.sources, 4 * layer + 2), peek(plan.sources, 4 * layer + 3)
        for byte in range(size):
            a, b = _eight_cells(panels, view_at, first, byte, zeros), _eight_cells(panels, view_at, second, byte, zeros)
            c, d = _eight_cells(panels, view_at, third, byte, zeros), _eight_cells(panels, view_at, fourth, byte, zeros)
            (low_even, low_odd), (high_even, high_odd) = _zipped(a, b, 1, 0x55), _zipped(c, d, 1, 0x55)
            cells_0_4, cells_2_6 = _zipped(low_even, high_even, 2, 0x33)
            cells_1_5, cells_3_7 = _zipped(low_odd, high_odd, 2, 0x33)
            at = 8 * (layer * size + byte) * lanes
            for two in (cells_0_4, cells_1_5, cells_2_6, cells_3_7):
                store(symbols, at, two & 15)
                store(symbols, at + 4 * lanes, two >> 4)
                at += lanes
