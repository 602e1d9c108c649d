"""The valleys' floors and the palm's width, measured on grey levels, so that no threshold moves the square."""

import math
from statistics import median

from numpy.typing import NDArray

from fastlbp.captures.palm.valleys import SHAPE, Fingers
from fastlbp.kernels.images import outline

# Lengths are in spacings of the outer valleys.
_RISE = 0.3  # an edge lies this far from the ground's level to the skin's, as skin darkens where it curves away
# Before, beyond and beside a floor, and the rise. The first looks for more of the gap, behind a ring or a peg.
_FLOOR_SEARCHES = ((0.1, 0.45, 0.1, 0.35), (0.12, 0.18, 0.08, _RISE))
_SIDE_DEPTHS = (0.3, 0.4, 0.5)  # behind the tangent: past the fingers' roots, and short of the thumb
_OUTSIDE, _INSIDE = 1.3, 0.6
_TRUSTED, _IGNORED = 0.2, 0.32  # how far a side may be from its usual place
_LEAST_SIDE_CONTRAST = 0.3
_WIDTH_WEIGHT = 0.9  # the valleys move as the fingers spread: the width varies less than half as much


def on_tangent(grey: NDArray, fingers: Fingers) -> tuple[Fingers, float]:
    """The floors where the grey levels put them, and the contrast of the second clearest valley, from 0 to 1."""
    span = fingers.floors[-1] - fingers.floors[0]
    axes = [way * abs(span) - 1j * span for way in fingers.ways]  # half-way from the valley's direction to the hand's
    axes = [axis * abs(span) / (abs(axis) or 1) for axis in axes]
    floors, contrasts = list(fingers.floors), [0.0] * len(axes)
    for before, beyond, beside, rise in _FLOOR_SEARCHES:
        searches = [
            (floor + before * axis, floor - beyond * axis, beside * 1j * axis, rise)
            for floor, axis in zip(floors, axes, strict=True)
        ]
        for place, (share, ground, skin) in enumerate(outline.edges(grey, searches)):
            if fingers.ways[place] and not math.isnan(share):
                floors[place] += (before - share * (before + beyond)) * axes[place]
                contrasts[place] = 1 - ground / skin
    return fingers._replace(floors=floors), sorted(contrasts)[-2]


def width_ratio(grey: NDArray, midpoint: complex, span: complex) -> tuple[float, int]:
    """The hand's size by the width of its palm, over its size by the spacing of its valleys; and the sides seen.

    A side that is out of the frame, or hidden by the thumb or by something bright, counts as being in its usual place.
    """
    rows = [midpoint + depth * 1j * span for depth in _SIDE_DEPTHS]
    searches = [
        (row + sign * _OUTSIDE * span, row + sign * _INSIDE * span, 0.03j * span, _RISE)
        for sign in (-1, 1)
        for row in rows
    ]
    found, usual, excess, seen = outline.edges(grey, searches), SHAPE.side[0], 0.0, 0
    for side in (found[: len(rows)], found[len(rows) :]):
        shares = [share for share, ground, skin in side if share >= 0 and ground < (1 - _LEAST_SIDE_CONTRAST) * skin]
        if shares:
            offset = _OUTSIDE + median(shares) * (_INSIDE - _OUTSIDE) - usual
            excess += offset * min(max((_IGNORED - abs(offset)) / (_IGNORED - _TRUSTED), 0), 1)
            seen += abs(offset) < _IGNORED
    return 1 + _WIDTH_WEIGHT * excess / (2 * usual), seen
