"""Kernels for the outline of a hand: its valleys, their fit to four fingers on a palm, and its sub-pixel edges.

A point or a direction is the complex number x + iy, with y downwards, so that a rotation is one product.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.jit import Kernel, Scratch, inline

PROFILE = 32  # samples along the search for an edge
ABREAST = 9  # samples across it
GAP_ROWS, GAP_REACH = 16, 20  # the rows of samples along a gap, and the samples on each side in a row
UNSEEN = -1  # in place of the number of a valley

_LEAST_RADII, _LEAST_PIXELS = 0.35, 14.0  # between the outer valleys

# These lengths are in spacings of the outer valleys, and an alignment is the cosine between two directions.
_BRIDGE_LENGTHS, _BRIDGE_ASIDE, _BRIDGE_ALIGNMENT = (0.05, 0.8), 0.12, 0.8  # where a gap goes on behind a ring
_NEIGHBOUR_ASIDE, _NEIGHBOUR_BEHIND = (0.7, 1.15), (0.05, 0.62)  # where a fourth valley would be, from the midpoint
_NEIGHBOUR_ALIGNMENT, _NEIGHBOUR_BEND = 0.4, 0.75
_PALM_CORNERS = (-0.35 + 0.3j, 0.35 + 0.3j, -0.35 + 1.1j, 0.35 + 1.1j)  # of the middle of the palm
_FARTHEST_SIDE = 1.5
_FINGER_LEANS = (0.0, -0.25, 0.25, -0.53, 0.53)  # slopes
_OUTER_FINGER, _FINGER_ROOT = 0.35, 0.2  # beyond an outer valley, in widths of a finger; and ahead of it

# A place on a contour: where it is, the unit direction in which it opens, and how sharply it bends, from 0 to 1.
PLACE = np.dtype([("floor", np.complex128), ("way", np.complex128), ("bend", np.float64)], align=True)
# The left, middle and right valley, with the fingers up. An unseen one has no direction: 0.
_HAND = np.dtype([("cost", np.float64), ("floors", np.complex128, 3), ("ways", np.complex128, 3)], align=True)
# A strip from `begin` to `end`, which reaches `side` to either side.
_SEARCH = np.dtype(
    [("begin", np.complex128), ("end", np.complex128), ("side", np.complex128), ("rise", np.float64)], align=True
)


class Shape(NamedTuple):
    """The usual measures of a hand, as (mean, deviation), in radians or in spacings of the outer finger valleys."""

    middle_aside: tuple[float, float]  # the middle valley, from the midpoint of the outer ones
    middle_ahead: tuple[float, float]
    splay: tuple[float, float]  # how far an outer valley opens outwards from the hand's axis
    palm: tuple[float, float]  # the distance to the background from the point `palm_behind` the midpoint
    heel: tuple[float, float]  # the same from `heel_behind`, which is large if the valleys are too close together
    side: tuple[float, float]  # the distance to either side from the point `side_behind` it
    finger: tuple[float, float]  # the length of a finger
    stub: tuple[float, float]  # the length of a finger that is cut short by a shadow or by an earlier crop
    bend: tuple[float, float]  # of a valley: see `_bend`
    spacing: tuple[float, float]  # in radii of the largest circle on the mask
    palm_behind: float
    heel_behind: float
    side_behind: float
    hidden_cost: float  # the highest cost of one side, an outer finger or the radius, which a sleeve can hide
    unseen_cost: float  # of a valley that is not seen
    left_over_cost: float  # of a fourth valley beside the three
    bridged_cost: float  # of a valley whose gap goes on behind its floor
    outside_cost: float  # of each quarter of the palm that is out of the frame


@inline
def _point(points: Array, first: int, count: int, index: int) -> complex:
    """Give point `index` of the closed contour that has `count` points from `first` on."""
    at = first + index % count
    return complex(points[at, 0], points[at, 1])


@inline
def _length(step: complex) -> float:
    return math.sqrt(step.real * step.real + step.imag * step.imag)


@inline
def _inside(point: complex, height: int, width: int, margin: float) -> bool:
    return margin <= point.real <= width - 1 - margin and margin <= point.imag <= height - 1 - margin


@Kernel
def _bend(
    start: int, stop: int, worker: int, points: Array, starts: Array, frame: tuple[int, int], reach: int, out: Array
) -> None:
    """The bend of closed contours at each point p, between the unit arms u behind and v ahead of it.

    An arm ends `reach` points away, or a quarter of the way round, or on the frame. The bend is (1 + u·v) / 2 where
    the contour is concave and each arm is at least 2 pixels and a fifth of `reach` long, and 0 elsewhere.

    A task is a contour.

    points  (n, 2) int32: x and y along all contours, with the hand on the left
    starts  (contours + 1,) int64: where each contour begins
    frame   the height and width of the image
    reach   the length of an arm, in points
    out     (n,) PLACE: each point with its bend, which opens along u + v
    """
    for contour in range(start, stop):
        first, count = starts[contour], starts[contour + 1] - starts[contour]
        steps = min(reach, count // 4)
        behind, ahead = -steps, 0
        for index in range(-steps, count):
            here = _point(points, first, count, index)
            behind = max(behind, index - steps) if _inside(here, *frame, 1) else index
            ahead = max(ahead, index)
            while ahead < index + steps and _inside(_point(points, first, count, ahead), *frame, 1):
                ahead += 1
            if index < 0:
                continue
            u, v = _point(points, first, count, behind) - here, _point(points, first, count, ahead) - here
            place = out[first + index]
            place.floor, place.way, place.bend = here, 0j, 0.0
            if min(_length(u), _length(v)) >= max(2, reach / 5) and (u.conjugate() * v).imag < 0:
                opening = u * (1 / _length(u)) + v * (1 / _length(v))
                size = _length(opening)
                place.way, place.bend = complex(opening.real / size, opening.imag / size), size * size / 4


@Kernel
def _pick(start: int, stop: int, worker: int, places: Array, starts: Array, least: float, out: Array) -> None:
    """One valley for each run of points whose bend is over `least`. A task is a contour.

    It opens along the sum of the run's directions, weighted by bend − `least`. Its floor is the mean of the run's
    points that lie within a pixel of the deepest, against that direction.

    places  (n,) PLACE: from `_bend`
    starts  (contours + 1,) int64: where each contour begins
    least   a bend
    out     (n,) PLACE, zeros: at the first point of each run, its floor, its direction and its greatest bend
    """
    for contour in range(start, stop):
        first, count = starts[contour], starts[contour + 1] - starts[contour]
        for index in range(count):
            if places[first + index].bend <= least or places[first + (index - 1) % count].bend > least:
                continue
            end, opening, sharpest = index, 0j, 0.0
            while places[first + end % count].bend > least:
                place = places[first + end % count]
                opening += (place.bend - least) * place.way
                sharpest = max(sharpest, place.bend)
                end += 1
            opening *= 1 / max(_length(opening), 1e-9)
            deepest, floor, shared = np.inf, 0j, 0
            for k in range(index, end):
                deepest = min(deepest, (places[first + k % count].floor * opening.conjugate()).real)
            for k in range(index, end):
                point = places[first + k % count].floor
                if (point * opening.conjugate()).real < deepest + 1:
                    floor += point
                    shared += 1
            valley = out[first + index]
            valley.floor, valley.way, valley.bend = floor * (1 / shared), opening, sharpest


def valleys(contours: list[Array], frame: tuple[int, int], reach: int, widest: float) -> Array:
    """Find the concave places that are sharper than `widest` degrees, as an array of PLACE."""
    points = np.concatenate(contours).reshape(-1, 2)
    starts = np.array([0, *map(len, contours)], np.int64).cumsum()
    places, out = np.empty(len(points), PLACE), np.zeros(len(points), PLACE)
    least = (1 + math.cos(math.radians(widest))) / 2
    _bend.run(len(contours), 1, points, starts, frame, reach, places)
    _pick.run(len(contours), 1, places, starts, least, out)
    return out[out["bend"] > 0]


@inline
def _steps_to_ground(mask: Array, origin: complex, way: complex, most: float) -> tuple[float, bool]:
    """Count the steps from `origin` to the background, up to `most`, and say whether the frame came first."""
    steps = 0.0
    while steps < most:
        point = origin + steps * way
        if not _inside(point, *mask.shape, 0):
            return steps, True
        if not mask[int(point.imag + 0.5), int(point.real + 0.5)]:
            break
        steps += 1
    return steps, False


@inline
def _squared(value: float, usual: tuple[float, float]) -> float:
    """Give ((value − mean) / deviation)²."""
    return ((value - usual[0]) / usual[1]) ** 2


@inline
def _is_bridged(places: Array, valley: int, spacing: float) -> bool:
    """Say whether the gap goes on behind this floor. The floor is then a ring, a peg, or two touching fingers."""
    for other in range(len(places)):
        back = places[valley].way.conjugate() * (1 / spacing)
        offset = (places[other].floor - places[valley].floor) * back
        turn = places[other].way * places[valley].way.conjugate()
        behind = _BRIDGE_LENGTHS[0] < -offset.real < _BRIDGE_LENGTHS[1] and abs(offset.imag) < _BRIDGE_ASIDE
        if behind and turn.real > _BRIDGE_ALIGNMENT:
            return True
    return False


@inline
def _is_left_over(places: Array, used: tuple[int, int, int], centre: complex, span: complex) -> bool:
    """Say whether another valley opens forwards, where a neighbour of the used ones would be."""
    for other in range(len(places)):
        offset, turn = (places[other].floor - centre) * (1 / span), places[other].way * 1j * span.conjugate()
        beside = _NEIGHBOUR_ASIDE[0] < abs(offset.real) < _NEIGHBOUR_ASIDE[1]
        behind = _NEIGHBOUR_BEHIND[0] < offset.imag < _NEIGHBOUR_BEHIND[1]
        opens = turn.real > _NEIGHBOUR_ALIGNMENT * _length(span) and places[other].bend > _NEIGHBOUR_BEND
        if beside and behind and opens and other not in used:
            return True
    return False


@inline
def _depth_at(mask: Array, depth: Array, point: complex) -> float:
    """Give the distance from a point to the background, in the mask's pixels."""
    shrink = depth.shape[1] / mask.shape[1]
    row, column = int((point.imag + 0.5) * shrink), int((point.real + 0.5) * shrink)
    return depth[min(max(row, 0), depth.shape[0] - 1), min(max(column, 0), depth.shape[1] - 1)] / shrink


@inline
def _palm_cost(mask: Array, depth: Array, centre: complex, span: complex, shape: Shape) -> float:
    """Measure how unlike a palm the skin behind two valleys is, in its depth, its heel and its two sides."""
    spacing = _length(span)
    palm = _depth_at(mask, depth, centre + shape.palm_behind * 1j * span) / spacing
    heel = _depth_at(mask, depth, centre + shape.heel_behind * 1j * span) / spacing
    cost = _squared(min(palm, shape.palm[0]), shape.palm) + _squared(max(heel, shape.heel[0]), shape.heel)
    for corner in _PALM_CORNERS:
        cost += shape.outside_cost * (not _inside(centre + corner * span, *mask.shape, 0))
    excess = 0.0
    for sign in (-1, 1):
        origin = centre + shape.side_behind * 1j * span
        steps, cut = _steps_to_ground(mask, origin, span * (sign / spacing), _FARTHEST_SIDE * spacing)
        if steps > shape.side[0] * spacing:
            excess = max(excess, _squared(steps / spacing, shape.side) - shape.hidden_cost)
        if steps > shape.side[0] * spacing or not cut:
            cost += _squared(steps / spacing, shape.side)
    return cost - excess


@inline
def _finger_cost(mask: Array, root: complex, way: complex, spacing: float, shape: Shape) -> float:
    """A finger is as long as the most skin on a ray within 28° of `way`, so that a dark ring does not end it.

    Everything beyond the frame counts as skin.
    """
    most, steps = 0, int(shape.finger[0] * spacing)
    for lean in _FINGER_LEANS:
        ray, skin = way * complex(1, lean), 0
        ray *= 1 / max(_length(ray), 1e-9)
        for step in range(steps):
            point = root + step * ray
            if not _inside(point, *mask.shape, 0) or mask[int(point.imag + 0.5), int(point.real + 0.5)]:
                skin += 1
        most = max(most, skin)
        if most == steps:
            return 0.0
    return _squared(most / spacing, shape.finger) + _squared(min(most / spacing, shape.stub[0]), shape.stub)


@Kernel
def _fit(
    start: int,
    stop: int,
    worker: int,
    places: Array,
    mask: Array,
    depth: Array,
    shape: Shape,
    radius: float,
    most: float,
    out: Array,
) -> None:
    """For each valley, the best hand that has it on the left, fingers up: the least Σ ((x − mean) / deviation)².

    The sum is over the measures in `Shape`. One of the three valleys may be unseen, and is then placed by the others.
    There is no cost for a deeper palm, a shallower heel, a longer finger, a sharper bend or a wider spacing, nor for
    a side or a finger that the frame cuts short.

    A task is a left valley, and the last one is for a hand whose left valley is unseen.

    places  (valleys,) PLACE: from `valleys`
    mask    (h, w) uint8: not 0 on the hand
    depth   (h', w') float32: the distance to the background, in pixels of a smaller copy of `mask`
    shape   the means and deviations: see `Shape`
    radius  of the largest circle on the mask
    most    the cost from which a hand is of no interest, and that of a task without one
    out     (valleys + 1,) _HAND
    """
    count = len(places)
    usual = complex(0.5 + shape.middle_aside[0], -shape.middle_ahead[0])  # the middle floor, between 0 and 1
    for task in range(start, stop):
        i, best, hand = (task if task < count else UNSEEN), most, out[task]
        for j in range(UNSEEN, count):
            for k in range(UNSEEN, count):
                if i in (j, k) or j == k:
                    continue
                left, middle, right = places[i].floor, places[j].floor, places[k].floor
                if i == UNSEEN:
                    left = right + (middle - right) * (1 / (1 - usual))
                elif k == UNSEEN:
                    right = left + (middle - left) * (1 / usual)
                elif j == UNSEEN:
                    middle = left + (right - left) * usual
                centre, span, spacing = (left + right) * 0.5, right - left, _length(right - left)
                if spacing < max(_LEAST_RADII * radius, _LEAST_PIXELS):
                    continue
                offset = (middle - centre) * (1 / span)
                cost = _squared(offset.real, shape.middle_aside) + _squared(-offset.imag, shape.middle_ahead)
                if cost >= best:
                    continue
                ways = 0j
                for place, valley in enumerate((i, j, k)):
                    if valley != UNSEEN:
                        turn, splay = places[valley].way * 1j * span.conjugate(), (place - 1) * shape.splay[0]
                        cost += _squared(math.atan2(turn.imag, turn.real), (splay, shape.splay[1]))
                        cost += _squared(min(places[valley].bend, shape.bend[0]), shape.bend)
                        cost += shape.bridged_cost * _is_bridged(places, valley, spacing)
                        ways += places[valley].way
                if cost >= best:
                    continue
                cost += min(_squared(min(spacing / radius, shape.spacing[0]), shape.spacing), 2 * shape.hidden_cost)
                cost += _palm_cost(mask, depth, centre, span, shape)
                cost += shape.left_over_cost * _is_left_over(places, (i, j, k), centre, span)
                if j == UNSEEN:
                    cost += shape.unseen_cost
                if cost >= best:
                    continue
                for outer, valley in ((left, i), (right, k)):
                    way = ways * 0.5 if j == UNSEEN else places[j].way
                    way += 0j if valley == UNSEEN else places[valley].way
                    cost += _finger_cost(mask, (middle + outer) * 0.5, way, spacing, shape)
                    way = way if valley == UNSEEN else places[valley].way
                    beyond = _finger_cost(mask, outer + (outer - middle) * _OUTER_FINGER, way, spacing, shape)
                    if valley == UNSEEN:
                        # The finger beyond it must have its whole width, or this is the hand's side.
                        ahead = way * (_FINGER_ROOT * spacing / max(_length(way), 1e-9))
                        finger = outer + (outer - middle) * 0.5 + ahead
                        steps, cut = _steps_to_ground(mask, finger, 0j, 1)
                        cost += beyond + shape.unseen_cost * (1 if steps or cut else 1.5)
                    else:
                        cost += min(beyond, shape.hidden_cost)
                if cost < best:
                    best = cost
                    hand.floors[0], hand.floors[1], hand.floors[2] = left, middle, right
                    for place, valley in enumerate((i, j, k)):
                        hand.ways[place] = 0j if valley == UNSEEN else places[valley].way
        hand.cost = best


def best_hand(
    places: Array, mask: Array, depth: Array, shape: Shape, radius: float, most: float
) -> tuple[float, list[complex], list[complex]]:
    """Give the cost, the floors and the directions of the best hand among two or more valleys. See `_fit`."""
    out = np.zeros(len(places) + 1, _HAND)
    _fit.run(len(out), 1, places, mask, depth, shape, radius, most, out)
    cost, floors, ways = out[out["cost"].argmin()].item()
    return cost, floors.tolist(), ways.tolist()


@inline
def _level(grey: Array, point: complex) -> float:
    """Give the bilinear sample at a point. Beyond the frame, the edges are repeated."""
    height, width = grey.shape
    x, y = min(max(point.real, 0.0), width - 1.0), min(max(point.imag, 0.0), height - 1.0)
    column, row = min(int(x), width - 2), min(int(y), height - 2)
    dx, dy = x - column, y - row
    top = (1 - dx) * grey[row, column] + dx * grey[row, column + 1]
    bottom = (1 - dx) * grey[row + 1, column] + dx * grey[row + 1, column + 1]
    return (1 - dy) * top + dy * bottom


@Kernel
def _edge(start: int, stop: int, worker: int, grey: Array, searches: Array, profiles: Array, out: Array) -> None:
    """Find where the background ends, along straight searches from the background into the hand.

    The profile m(t) is the least of `ABREAST` bilinear samples across the search, so it rises at the tangent to a
    valley's floor. With low = min m, and high = the mean of its last quarter, the edge is the last t at which m rises
    through low + rise · (high − low). A task is a search.

    grey      (h, w) uint8
    searches  (n,) _SEARCH
    profiles  (workers, PROFILE) float64: scratch
    out       (n, 3) float64: t from 0 to 1, or NaN where there is no rise; low; high
    """
    for index in range(start, stop):
        begin, end, side = searches[index].begin, searches[index].end, searches[index].side
        low, high = np.inf, 0.0
        for t in range(PROFILE):
            least = np.inf
            for k in range(ABREAST):
                point = begin + (end - begin) * (t / (PROFILE - 1)) + side * (2 * k / (ABREAST - 1) - 1)
                least = min(least, _level(grey, point))
            profiles[worker, t] = least
            low = min(low, least)
            if t >= PROFILE - PROFILE // 4:
                high += least / (PROFILE // 4)
        level = low + searches[index].rise * (high - low)
        edge = np.nan
        for t in range(PROFILE - 1):
            before, after = profiles[worker, t], profiles[worker, t + 1]
            if before < level <= after:
                edge = (t + (level - before) / (after - before)) / (PROFILE - 1)
        out[index, 0], out[index, 1], out[index, 2] = edge, low, high


def edges(grey: Array, searches: list[tuple[complex, complex, complex, float]]) -> list[list[float]]:
    """Give the edge's place along each search, and the grey levels of the background and the skin. See `_edge`."""
    out = np.empty((len(searches), 3))
    _edge.run(len(out), 1, grey, np.array(searches, _SEARCH), Scratch(PROFILE, np.float64), out)
    return out.tolist()


@Kernel
def _gap(
    start: int, stop: int, worker: int, grey: Array, gaps: Array, darker: float, dimmest: float, out: Array
) -> None:
    """How far a valley goes on as a dark gap between two fingers.

    Row r of `GAP_ROWS` crosses the gap at floor + r · step, and reaches 10 steps to either side. It shows a gap if
    its darkest sample within (2 + r / 4) steps of the middle is under `darker` times the finger, and the finger is over
    `dimmest`. The finger is the lesser of the brightest samples on the two sides of that darkest one.

    grey     (h, w) uint8
    gaps     (n, 2) complex128: the floor, and the step along the gap. A task is a gap
    darker   a share of the finger's grey level
    dimmest  a grey level
    out      (n, 2) int64: the rows that show a gap, and the rows whose middle is in the frame
    """
    for index in range(start, stop):
        floor, step = gaps[index, 0], gaps[index, 1]
        aside = step * (10j / GAP_REACH)
        shown = framed = 0
        for row in range(1, GAP_ROWS + 1):
            middle, near = floor + row * step, (8 + row) * GAP_REACH // 40
            if not _inside(middle, *grey.shape, 0):
                break
            ground, darkest, left, right = np.inf, 0, 0.0, 0.0
            for k in range(-near, near + 1):
                level = _level(grey, middle + k * aside)
                if level < ground:
                    ground, darkest = level, k
            for k in range(-GAP_REACH, darkest):
                left = max(left, _level(grey, middle + k * aside))
            for k in range(darkest + 1, GAP_REACH + 1):
                right = max(right, _level(grey, middle + k * aside))
            finger = min(left, right)
            shown += ground < darker * finger and finger > dimmest
            framed += 1
        out[index, 0], out[index, 1] = shown, framed


def gap_rows(grey: Array, gaps: list[tuple[complex, complex]], darker: float, dimmest: float) -> list[list[int]]:
    """For each floor and step, count the rows that show a gap and the rows that are in the frame. See `_gap`."""
    out = np.empty((len(gaps), 2), np.int64)
    _gap.run(len(out), 1, grey, np.array(gaps, np.complex128), darker, dimmest, out)
    return out.tolist()
