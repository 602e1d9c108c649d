"""The outline of a hand, from the definitions. Points are x + iy."""

import itertools

import numpy as np
from scipy.ndimage import map_coordinates


def inside(points, shape, margin=0):
    x, y = np.real(points), np.imag(points)
    return (margin <= x) & (x <= shape[1] - 1 - margin) & (margin <= y) & (y <= shape[0] - 1 - margin)


def levels(grey, points):
    return map_coordinates(grey.astype(float), [np.imag(points), np.real(points)], order=1, mode="nearest")


def bend(ring, index, shape, reach):
    arms = []
    for sign in (-1, 1):
        path = ring[(index + sign * np.arange(min(reach, len(ring) // 4) + 1)) % len(ring)]
        arms.append(next((point for point in path if not inside(point, shape, 1)), path[-1]) - ring[index])
    u, v = arms
    if min(abs(u), abs(v)) < max(2, reach / 5) or u.real * v.imag - u.imag * v.real >= 0:
        return 0, 0
    return (1 + np.cos(np.angle(v / u))) / 2, np.exp(1j * np.angle(u / abs(u) + v / abs(v)))


def valleys(contours, shape, reach, widest):
    least, dips = (1 + np.cos(np.radians(widest))) / 2, []
    for contour in contours:
        ring = contour.reshape(-1, 2) @ (1, 1j)
        bends, ways = map(np.array, zip(*(bend(ring, index, shape, reach) for index in range(len(ring))), strict=True))
        sharp = bends > least
        for first in np.flatnonzero(sharp & ~np.roll(sharp, 1)):
            run = (first + np.arange(np.roll(sharp, -first).argmin())) % len(ring)
            way = np.exp(1j * np.angle((bends[run] - least) @ ways[run]))
            heights = (ring[run] / way).real
            dips.append((ring[run][heights < heights.min() + 1].mean(), way, bends[run].max()))
    return np.array(dips, complex).reshape(-1, 3)


def edge(grey, start, end, side, share):
    profile = levels(grey, np.linspace(start, end, 32)[:, None] + np.linspace(-side, side, 9)).min(axis=1)
    low, high = profile.min(), profile[-8:].mean()
    level = low + share * (high - low)
    rises = np.flatnonzero((profile[:-1] < level) & (level <= profile[1:]))
    if not len(rises):
        return np.nan, low, high
    last = rises[-1]
    return np.interp(level, profile[last : last + 2], [last, last + 1]) / 31, low, high


def gap_rows(grey, floor, step, darker, dimmest):
    seen, rows = 0, list(itertools.takewhile(lambda row: inside(floor + row * step, grey.shape), range(1, 17)))
    for row in rows:
        aside = np.linspace(-10, 10, 41)
        across = levels(grey, floor + (row + 1j * aside) * step)
        darkest = np.where(abs(aside) <= 2 + row / 4, across, np.inf).argmin()
        finger = min(across[:darkest].max(), across[darkest + 1 :].max())
        seen += across[darkest] < darker * finger and finger > dimmest
    return [seen, len(rows)]


def squared(value, usual):
    return ((value - usual[0]) / usual[1]) ** 2


def ray(mask, origin, way, steps):
    """For each step: 1 on the hand, 0 on the ground, and 2 beyond the frame."""
    points = origin + np.arange(steps) * way / abs(way)
    return [int(mask[int(p.imag + 0.5), int(p.real + 0.5)] > 0) if inside(p, mask.shape) else 2 for p in points]


def finger_cost(mask, root, way, spacing, shape):
    steps = int(shape.finger[0] * spacing)
    skin = max(
        np.count_nonzero(ray(mask, root, way * (1 + 1j * lean), steps)) for lean in (0, -0.25, 0.25, -0.53, 0.53)
    )
    if skin == steps:
        return 0
    return squared(skin / spacing, shape.finger) + squared(min(skin / spacing, shape.stub[0]), shape.stub)


def palm_cost(mask, depth, centre, span, shape):
    spacing, shrink = abs(span), depth.shape[1] / mask.shape[1]

    def deep(behind):
        point = (centre + behind * 1j * span + 0.5 + 0.5j) * shrink
        row, column = np.clip([int(point.imag), int(point.real)], 0, np.subtract(depth.shape, 1))
        return float(depth[row, column]) / shrink / spacing

    cost = squared(min(deep(shape.palm_behind), shape.palm[0]), shape.palm)
    cost += squared(max(deep(shape.heel_behind), shape.heel[0]), shape.heel)
    corners = centre + span * np.add.outer([-0.35, 0.35], [0.3j, 1.1j])
    cost += shape.outside_cost * np.sum(~inside(corners, mask.shape))
    too_far = []
    for sign in (-1, 1):
        kinds = [*ray(mask, centre + shape.side_behind * 1j * span, sign * span, np.ceil(1.5 * spacing)), 0]
        steps = next(step for step, kind in enumerate(kinds) if kind != 1)
        if steps / spacing > shape.side[0]:
            too_far.append(squared(steps / spacing, shape.side))
        elif kinds[steps] == 0:
            cost += squared(steps / spacing, shape.side)
    return cost + sum(sorted(too_far)[:-1]) + min(max(too_far, default=0), shape.hidden_cost)


def hand_cost(dips, used, mask, depth, shape, radius):
    """`used` has the numbers of the left, middle and right valley, or None for one that is unseen."""
    places = np.array([0, 0.5 + shape.middle_aside[0] - 1j * shape.middle_ahead[0], 1])
    seen = [place for place in range(3) if used[place] is not None]
    (a, first), (b, last) = ((places[place], dips[used[place], 0]) for place in (seen[0], seen[-1]))
    floors, ways = first + (places - a) * (last - first) / (b - a), np.zeros(3, complex)
    floors[seen], ways[seen] = dips[[used[place] for place in seen], :2].T
    centre, span = floors[::2].mean(), floors[2] - floors[0]
    spacing, up = abs(span), -1j * span
    if spacing < max(0.35 * radius, 14):
        return np.inf, floors
    offset = (floors[1] - centre) / span
    cost = squared(offset.real, shape.middle_aside) + squared(-offset.imag, shape.middle_ahead)
    cost += shape.unseen_cost * (3 - len(seen)) + palm_cost(mask, depth, centre, span, shape)
    cost += min(squared(min(spacing / radius, shape.spacing[0]), shape.spacing), 2 * shape.hidden_cost)
    for place in seen:
        cost += squared(np.angle(ways[place] / up), ((place - 1) * shape.splay[0], shape.splay[1]))
        cost += squared(min(dips[used[place], 2].real, shape.bend[0]), shape.bend)
        others = (dips[:, 0] - floors[place]) / ways[place] / spacing
        behind = (others.real > -0.8) & (others.real < -0.05) & (abs(others.imag) < 0.12)
        cost += shape.bridged_cost * np.any(behind & ((dips[:, 1] / ways[place]).real > 0.8))
    cost += shape.left_over_cost * any(
        0.7 < abs(at.real) < 1.15 and 0.05 < at.imag < 0.62 and np.cos(np.angle(way / up)) > 0.4 and sharp.real > 0.75
        for number, (at, (_, way, sharp)) in enumerate(zip((dips[:, 0] - centre) / span, dips, strict=True))
        if number not in used
    )
    for place in (0, 2):
        way = ways[place] + (ways[1] or ways.sum() / 2)
        cost += finger_cost(mask, (floors[1] + floors[place]) / 2, way, spacing, shape)
        beyond = finger_cost(
            mask, floors[place] + 0.35 * (floors[place] - floors[1]), ways[place] or way, spacing, shape
        )
        cost += min(beyond, shape.hidden_cost) if place in seen else beyond
        if place not in seen:
            finger = floors[place] + 0.5 * (floors[place] - floors[1]) + 0.2 * spacing * way / abs(way)
            cost += shape.unseen_cost / 2 * (ray(mask, finger, 1, 1) == [0])
    return cost, floors


def best_hand(dips, mask, depth, shape, radius):
    choices = itertools.permutations([None, *range(len(dips))], 3)
    return min((hand_cost(dips, used, mask, depth, shape, radius) for used in choices), key=lambda hand: hand[0])
