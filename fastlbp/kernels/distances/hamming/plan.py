"""What the kernels are told of a comparison: every look-up, worked out once."""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array

STEP = 3  # look-ups that are summed before two probes' nibbles are parted; twice as many if their costs allow
MOST_PAIRED_COST = 15 // STEP
LONGEST_SEGMENT = 126  # whose symbols stay in L1

# The records of a `Plan`. A range runs from `first_…` up to, but not including, `end_…`.


def _record(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names], align=True)


# Where one bit of a symbol comes from: a bit plane, or NO_PLANE, at up to 7 cells past the symbol's own.
SOURCE = _record("plane", "cells_on")
NO_PLANE = -1
# A range of `Plan.offsets` whose costs fit a byte. They are in the table from `table_at`, and none passes `dearest`.
SEGMENT = _record("first_lookup", "end_lookup", "table_at", "dearest")
# A range of `Plan.members` whose costs fit 16 bits, and what their sum is multiplied by.
TERM = _record("first_member", "end_member", "weight")
# A range of `Plan.terms`, never empty. Their cost is `total` if every bit differs. A tethered block adds `unseen` for
# the cells that are not compared.
BLOCK = _record("first_term", "end_term", "total", "unseen")
# A shift, as what is added to an offset in each of the two templates.
POSE = _record("probe_at", "gallery_at")
# Poses that compare the same cells, so that their sums compare as integers.
POSE_CLASS = _record("first_pose", "end_pose", "first_segment", "end_segment")


class Plan(NamedTuple):
    """A view of a template is seen as symbols shaped (layers, cells), with its cells rounded up to whole bytes."""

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
    meetings: Array  # (·, 2) int64: the views of probe and gallery that go through all the poses together
    most_segments: int  # of a class
    block_type: Array  # (0,) of the narrowest unsigned type that holds a block's cost
    hand_type: Array  # the same for the sum of the tethered blocks
    # Where blocks are tethered to the hand, each class is one pose, and they make a square of shifts.
    side: int  # of that square, which is listed row by row; 0 where the blocks are free


def lookups(plan: Plan) -> int:
    """The number of look-ups that one pair takes."""
    before = np.concatenate([[0], np.cumsum(plan.segments["end_lookup"] - plan.segments["first_lookup"])])
    in_a_pose = before[plan.classes["end_segment"]] - before[plan.classes["first_segment"]]
    return len(plan.meetings) * int(in_a_pose @ (plan.classes["end_pose"] - plan.classes["first_pose"]))
