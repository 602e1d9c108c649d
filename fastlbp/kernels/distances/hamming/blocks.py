"""From the segments' costs in each pose to each block's least distance, for one probe against a panel.

Sums are made wider by `widen`, which changes the order of the images: see `lane_of`.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import inline
from fastlbp.kernels.distances.hamming.plan import Plan
from fastlbp.kernels.vectors.simd import (
    concatenate,
    convert,
    keep_rolled,
    lane_count,
    load_like,
    minimum,
    peek,
    reinterpret,
    saturating_add,
    store,
    widen,
)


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
