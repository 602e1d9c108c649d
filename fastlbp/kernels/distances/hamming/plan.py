"""What the kernels are told of a comparison: every look-up, worked out once."""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array

STEP = 3  # look-ups that are summed before two probes' nibbles are parted; a segment is a whole number of steps
MOST_PAIRED_COST = 15 // STEP

# The records of a `Plan`. A range runs from `first_…` up to, but not including, `end_…`.

# Where one bit of a symbol comes from: a bit plane, or NO_PLANE, at so many cells past the symbol's own.
SOURCE = np.dtype([("plane", np.int64), ("cells_on", np.int64)], align=True)
NO_PLANE = -1
# A range of `Plan.offsets` whose costs fit a byte. Times `weight`, they add to patch `target` or set patch `~target`.
SEGMENT = np.dtype(
    [("first_lookup", np.int64), ("end_lookup", np.int64), ("weight", np.int64), ("target", np.int64)], align=True
)
# A pair of views and a shift, as what is added to an offset in each of the two templates.
POSE = np.dtype([("probe_at", np.int64), ("gallery_at", np.int64)], align=True)
# Poses that compare the same cells, so that their sums compare as integers.
POSE_CLASS = np.dtype(
    [("first_pose", np.int64), ("end_pose", np.int64), ("first_segment", np.int64), ("end_segment", np.int64)],
    align=True,
)


class Plan(NamedTuple):
    """A template is seen as symbols shaped (views, layers, layer_size). The last layer costs nothing."""

    sources: Array  # (layers, 4) SOURCE: the bits of a layer's symbols, the lowest first
    places: Array  # (cells,) int64: where each cell stands in a layer, whose rows have gaps to spread them over L1
    width: int  # cells in a row
    layer_size: int  # at least 16 more than the last place
    # Rows of 16 costs, one for each symbol of the gallery. A table has a row for each symbol of a probe and, if costs
    # are at most MOST_PAIRED_COST, then one for each symbols (a, b) of two probes, with b's in the high nibbles.
    costs: Array  # (tables, 16 or 16 + 256, 16) uint8
    tables: Array  # (layers,) int64: the table of each
    offsets: Array  # (look-ups,) uint32: layer × layer_size + place
    segments: Array  # (·,) SEGMENT
    poses: Array  # (·,) POSE
    classes: Array  # (classes,) POSE_CLASS
    members: Array  # (blocks, ·) int64: the patches of each block; a patch's costs fit 16 bits
    patches: int
    wide: bool  # whether a block's or the hand's cost can pass 16 bits
    totals: Array  # (classes, blocks) float32: the cost if every compared bit differed; 0 if none is compared
    penalties: Array  # (classes,) float32: added to the distance
    # Where blocks are tethered to the hand, each class is one pose, and each pair of views has a square of shifts.
    side: int  # of that square, which is listed row by row; 0 where the blocks are free
    unseen: Array  # (classes, blocks) uint32: the cost of a tethered block's cells that are not compared


def lookups(plan: Plan) -> int:
    """For one pair, without those that fill a segment up."""
    before = np.concatenate([[0], np.cumsum(plan.offsets < (len(plan.sources) - 1) * plan.layer_size)])
    in_segments = np.concatenate(
        [[0], np.cumsum(before[plan.segments["end_lookup"]] - before[plan.segments["first_lookup"]])]
    )
    in_a_pose = in_segments[plan.classes["end_segment"]] - in_segments[plan.classes["first_segment"]]
    return int(in_a_pose @ (plan.classes["end_pose"] - plan.classes["first_pose"]))
