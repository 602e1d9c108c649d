"""Finds a hand of any size, at any angle, by its outline.

The picture is reduced to a small grey view in which the skin is bright. Several silhouettes of that view are tried in
turn. Among the concave places of each, the three are chosen that best fit the valleys between four fingers. Their
floors, which are their deepest points, are then measured on the grey levels, so that no threshold moves the square.
Finally, the view must also look like a hand in other ways.

A point is x + iy. A spacing is the distance between the two outer valleys. A cost is a sum of squared deviations from
the usual hand.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import islice
from statistics import median
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.palm.square import Square, sampled
from fastlbp.kernels.images import outline as kernels


class View(NamedTuple):
    """A small 8-bit copy of a picture, or of a part of it."""

    grey: NDArray
    origin: complex  # where its first pixel lies in the picture
    pitch: float  # the size of one of its pixels, in pixels of the picture

    def in_picture(self, point: complex) -> complex:
        return self.origin + self.pitch * point


class Silhouette(NamedTuple):
    """One way to tell the hand from the background."""

    mask: NDArray
    body: NDArray  # the mask without its dark lines
    depth: NDArray[np.float32]  # the distance from the body to the background, in a smaller copy
    centre: complex  # of the largest circle on the mask
    radius: float


class Fit(NamedTuple):
    """A hand in a view. The valleys are listed from left to right, with the fingers up."""

    view: View
    mask: NDArray
    floors: list[complex]  # in the view
    ways: list[complex]  # the direction in which each opens, or 0 if it was not seen and was placed by the other two
    square: Square  # in the picture
    cost: float


# Views

_LONGEST_VIEW = 420
_ENLARGED_UNDER = 280  # the gap between two fingers must be wider than a pixel
_SHORTEST_VIEW = 8
_SPARSE = 4  # levels and depths need only every fourth pixel
_REDNESS = np.array([[2.0, -1.675, -0.325]], np.float32)  # 4 (Cr − 128) from RGB
_FULL_REDNESS = 0.9  # as a share of the skin's median


def brightness_view(picture: NDArray) -> View:
    """Reduce the grey picture, or its red channel, in which skin is brightest and its lines are faintest."""
    small, origin, pitch = _resized(picture if picture.ndim == 2 else cv2.extractChannel(picture, 0))
    return View(eight_bit(small), origin, pitch)


def colour_view(picture: NDArray) -> View:
    """Dim the red channel wherever the picture is less red than skin, so that a white background turns black.

    Redness alone is not enough, because the dark line between two fingers is as red as they are.
    """
    small, origin, pitch = _resized(picture)
    small = eight_bit(small)
    redness = cv2.transform(small, _REDNESS)
    sparse = redness[::_SPARSE, ::_SPARSE]
    skin = float(np.median(sparse[sparse >= _otsu(sparse)]))
    weights = cv2.convertScaleAbs(redness, alpha=255 / max(_FULL_REDNESS * skin, 1))
    return View(cv2.multiply(cv2.extractChannel(small, 0), weights, scale=1 / 255), origin, pitch)


def eight_bit(image: NDArray) -> NDArray:
    """Convert an image to 8 bits. A deeper one is stretched first, since it often uses little of its range."""
    if image.dtype == np.uint8:
        return image
    low, high = min(float(image.min()), 0), float(np.quantile(image[::_SPARSE, ::_SPARSE], 0.99))
    gain = 240 / (high - low) if high > low else 0
    return cv2.convertScaleAbs(image, alpha=gain, beta=-low * gain)


def quantile(grey: NDArray, share: float) -> int:
    """Find a quantile of 8-bit levels, many times faster than NumPy does."""
    return int(cv2.calcHist([grey], [0], None, [256], [0, 256]).cumsum().searchsorted(share * grey.size))


def _resized(image: NDArray) -> tuple[NDArray, complex, float]:
    height, width = image.shape[:2]
    pitch: float
    if max(height, width) < _ENLARGED_UNDER:
        pitch, image = 0.5, cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_CUBIC)
    else:  # reducing is only fast by a whole factor
        pitch = step = max(min(math.ceil(max(height, width) / _LONGEST_VIEW), min(height, width) // _SHORTEST_VIEW), 1)
        rows, columns = height // step, width // step
        image = cv2.resize(image[: rows * step, : columns * step], (columns, rows), interpolation=cv2.INTER_AREA)
    return image, (pitch - 1) / 2 * (1 + 1j), pitch


# Silhouettes

_ROOTS = np.rint(255 * np.sqrt(np.arange(256) / 255)).astype(np.uint8)
# Thresholds, as shares of the way from the background's level to Otsu's. A low one keeps fingers in shadow.
_USUAL_LEVEL, _OTHER_LEVELS, _FILLED_LEVEL, _DIMMEST_LEVEL = 0.5, (1.0, 0.25, 1.5, 0.1, 2.0), 0.75, 0.2
_LINE_WIDTH, _LINE_LEVELS = np.ones((7, 7), np.uint8), (0.6, 0.8)  # shares of the skin on both sides of a dark line
_LIGHT_WIDTH, _LIGHT_LEVELS = np.ones((9, 9), np.uint8), (0.45, 0.7)  # shares of the brightest level nearby


def silhouettes(grey: NDArray) -> Iterator[Silhouette]:
    """Yield the silhouettes of a view, with the likeliest first. A blank view has none."""
    height, width = grey.shape
    if min(height, width) < _SHORTEST_VIEW:
        return
    sparse = cv2.resize(grey, (width // _SPARSE, height // _SPARSE), interpolation=cv2.INTER_NEAREST)
    # On square roots, Otsu's threshold falls between background and skin, and not between shadow and highlight.
    otsu = (_otsu(cv2.LUT(sparse, _ROOTS)) + 0.5) ** 2 / 255
    darker = np.count_nonzero(sparse <= int(otsu)) / sparse.size
    if not 0 < darker < 1:
        return
    background = quantile(sparse, darker / 4)
    rise = max(otsu - background, 2)

    yield (usual := _silhouette(_above(grey, background + _USUAL_LEVEL * rise)))
    smooth = cv2.blur(grey, (3, 3))
    for share in _OTHER_LEVELS:
        yield _silhouette(_above(smooth if share < _USUAL_LEVEL else grey, background + share * rise))
    # Fingers that touch leave only a dark line.
    closed = cv2.morphologyEx(grey, cv2.MORPH_CLOSE, _LINE_WIDTH)
    for share in _LINE_LEVELS:
        yield usual._replace(mask=usual.mask & above_light(grey, closed, 0, share))
    # Deep lines or henna make holes in the palm, and a woven background makes specks.
    plain, level = cv2.medianBlur(grey, 5), background + _FILLED_LEVEL * rise
    filled = _silhouette(_above(cv2.morphologyEx(plain, cv2.MORPH_CLOSE, _LINE_WIDTH), level))
    yield filled._replace(mask=_above(plain, level))
    # Where the light is uneven, the background in one place is brighter than the skin in another.
    light = cv2.resize(cv2.blur(cv2.dilate(cv2.medianBlur(sparse, 3), _LIGHT_WIDTH), (7, 7)), (width, height))
    for share in _LIGHT_LEVELS:
        mask = above_light(smooth, light, background, share)
        yield _silhouette(mask & _above(smooth, background + _DIMMEST_LEVEL * rise))


def above_light(grey: NDArray, light: NDArray, dark: float, share: float) -> NDArray:
    """Mark the pixels that are more than `share` of the way from `dark` to their own level in `light`."""
    return cv2.compare(grey, cv2.convertScaleAbs(light, alpha=share, beta=dark * (1 - share)), cv2.CMP_GT)


def _above(grey: NDArray, level: float) -> NDArray:
    return cv2.threshold(grey, level, 255, cv2.THRESH_BINARY)[1]


def _otsu(grey: NDArray) -> float:
    return cv2.threshold(grey, 0, 255, cv2.THRESH_OTSU)[0]


def _silhouette(mask: NDArray) -> Silhouette:
    height, width = mask.shape
    coarse = _above(cv2.resize(mask, (width // _SPARSE, height // _SPARSE)), 100)
    depth: NDArray = cv2.distanceTransform(coarse, cv2.DIST_L2, 5)
    _, radius, _, (x, y) = cv2.minMaxLoc(cv2.min(depth, _distances_to_frame(*depth.shape)))
    return Silhouette(mask, mask, depth, complex(x + 0.5, y + 0.5) * _SPARSE, radius * _SPARSE)


@lru_cache(maxsize=8)
def _distances_to_frame(height: int, width: int) -> NDArray:
    rows, columns = (np.minimum(np.arange(side), np.arange(side)[::-1]) + 1 for side in (height, width))
    return np.minimum.outer(rows, columns).astype(np.float32)


# Valleys

# The deviations are about twice those among the hands that were measured, to leave room for other poses and sensors.
SHAPE = kernels.Shape(
    middle_aside=(0.0, 0.055),
    middle_ahead=(0.13, 0.05),
    splay=(0.15, 0.33),
    palm=(0.74, 0.06),
    heel=(1.2, 0.12),
    side=(0.93, 0.11),
    finger=(0.8, 0.5),
    stub=(0.35, 0.08),
    bend=(0.8, 0.22),
    spacing=(0.8, 0.1),
    palm_behind=0.7,
    heel_behind=1.5,
    side_behind=0.3,
    hidden_cost=4.0,
    unseen_cost=12.0,
    left_over_cost=7.0,
    bridged_cost=6.0,
    outside_cost=6.0,
)
_SHORTEST_ARM, _WIDEST_DEGREES = 5, 120  # the length of a valley's two sides in pixels, and the angle between them
_MOST_VALLEYS = 32  # every combination of three is tried
_FEW_VALLEYS, _CLUTTER_COST = 10, 0.3  # each further valley costs this, since more of them fit better by chance

# An edge lies this far from the background's level to the skin's, since skin darkens where it curves away.
_RISE = 0.3
# Each search for a floor has its reach before, beyond and beside the floor in spacings, and its rise. The first one
# reaches far, in case the gap goes on behind a ring.
_FLOOR_SEARCHES = ((0.1, 0.45, 0.1, 0.35), (0.12, 0.18, 0.08, _RISE))
_SIDE_DEPTHS = (0.3, 0.4, 0.5)  # spacings behind the valleys: past the fingers' roots, and short of the thumb
_OUTSIDE, _INSIDE, _BESIDE = 1.3, 0.6, 0.03  # the search for a side, in spacings from the hand's axis, and its width
_TRUSTED, _IGNORED = 0.2, 0.32  # a side counts less and less as its offset from the usual place grows between these
_LEAST_SIDE_CONTRAST = 0.3
_WIDTH_WEIGHT = 0.9  # the valleys move as the fingers spread, and the palm's width varies less than half as much


def _valleys(silhouette: Silhouette, arm: float, most: float) -> tuple[float, list[complex], list[complex]] | None:
    """Give the cost, floors and directions of the three valleys that fit best, if they cost less than `most`."""
    mask, body, depth, _, radius = silhouette
    reach = max(round(arm * radius), _SHORTEST_ARM)
    # Holes count too, since a ring can close a valley.
    contours = [line for line in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0] if len(line) > reach]
    if not contours or len(places := kernels.valleys(contours, mask.shape, reach, _WIDEST_DEGREES)) < 2:
        return None
    if len(places) > _MOST_VALLEYS:
        places = places[np.argsort(-places["bend"])[:_MOST_VALLEYS]]
    clutter = _CLUTTER_COST * max(len(places) - _FEW_VALLEYS, 0)
    cost, floors, ways = kernels.best_hand(places, body, depth, SHAPE, max(radius, 1.0), most - clutter)
    return (cost + clutter, floors, ways) if cost < most - clutter else None


def _refined(grey: NDArray, floors: list[complex], ways: list[complex]) -> tuple[list[complex], float]:
    """Place the floors by the grey levels. Also give the contrast of the second clearest valley, from 0 to 1."""
    span = floors[-1] - floors[0]
    axes = [way * abs(span) - 1j * span for way in ways]  # half-way from the valley's direction to the hand's
    axes = [axis * abs(span) / (abs(axis) or 1) for axis in axes]
    floors, contrasts = list(floors), [0.0] * len(axes)
    for before, beyond, beside, rise in _FLOOR_SEARCHES:
        searches = [
            (floor + before * axis, floor - beyond * axis, beside * 1j * axis, rise)
            for floor, axis in zip(floors, axes, strict=True)
        ]
        for valley, (share, background, skin) in enumerate(kernels.edges(grey, searches)):
            if ways[valley] and not math.isnan(share):
                floors[valley] += (before - share * (before + beyond)) * axes[valley]
                contrasts[valley] = 1 - background / skin
    return floors, sorted(contrasts)[-2]


def _width_ratio(grey: NDArray, midpoint: complex, span: complex) -> tuple[float, int]:
    """Give the factor by which the palm's width corrects the spacing, and the number of its sides that are seen.

    A side that is out of the frame, or hidden by the thumb or by something bright, counts as being in its usual place.
    """
    rows = [midpoint + depth * 1j * span for depth in _SIDE_DEPTHS]
    searches = [
        (row + sign * _OUTSIDE * span, row + sign * _INSIDE * span, _BESIDE * 1j * span, _RISE)
        for sign in (-1, 1)
        for row in rows
    ]
    edges, usual, excess, sides = kernels.edges(grey, searches), SHAPE.side[0], 0.0, 0
    for side in (edges[: len(rows)], edges[len(rows) :]):
        shares = [share for share, dark, skin in side if share >= 0 and dark < (1 - _LEAST_SIDE_CONTRAST) * skin]
        if shares:
            offset = _OUTSIDE + median(shares) * (_INSIDE - _OUTSIDE) - usual
            excess += offset * min(max((_IGNORED - abs(offset)) / (_IGNORED - _TRUSTED), 0), 1)
            sides += abs(offset) < _IGNORED
    return 1 + _WIDTH_WEIGHT * excess / (2 * usual), sides


# The appearance of the hand

# Each is a limit that nearly every real hand keeps, and the deviation beyond it, which is negative for a lower limit.
_CONTRAST = (0.65, -0.1)  # of a valley's floor
_BLACKNESS = (0.82, -0.05)  # the same, with the darkest part of the view as black
_ROUGHNESS = (0.05, 0.012)  # the mean difference of the palm's cells from their surroundings, divided by its level
_DARKEST_SPOT = (0.65, -0.06)  # the level of the palm's darkest cell, divided by that of its surroundings
_GAP_ROWS, _PLAIN_GAP_ROWS = (6, -1.3), (7, -1.3)  # the length of the second longest gap between fingers

_ROW = 0.04  # the height of a gap's row, in spacings
_GAP_LEVEL, _PLAIN_GAP_LEVEL = 0.8, 0.6  # shares of the level of the fingers beside the gap
_DIMMEST_FINGER = 0.15  # as a share of the palm's level
_LEAST_ROWS, _LEAST_SHARE = 2, 0.6  # a gap that shows in this many of its rows is taken to go on beyond the frame
_LEAST_CONTRAST = 0.25  # the lines of a palm are only a little darker than the skin
_MOST_MARK_COST = 10.0  # a clear outline counts even with henna on the palm, or on a pale background
_SHORTEST_FINGER, _FINGER_SAMPLES, _FINGER_LEANS = 0.7, 14, (0, -0.25, 0.25)  # a length in spacings, and slopes
_LEAST_FINGER_SKIN = 0.75  # of that length; a ring may cover the rest
_PALM_SIDE, _PALM_BEHIND, _PALM_CELLS = 0.95, 0.15, 16
_PALM_LIFT = 4  # grey levels that are added, since the ratio of two dark cells would be only noise


def _appearance_cost(grey: NDArray, floors: list[complex], ways: list[complex], contrast: float) -> float:
    """Add up the costs of a rough palm, of pale valleys, and of gaps that do not go on between fingers.

    Among the many concave places of a face or a room, some three always fit, so the outline alone is not enough.
    """
    if contrast < _LEAST_CONTRAST:
        return math.inf
    span = floors[-1] - floors[0]
    palm = _palm_cells(grey, floors[0] + span / 2, span)
    level = cv2.mean(palm)[0]
    roughness = cv2.norm(palm, cv2.blur(palm, (5, 5)), cv2.NORM_L1) / palm.size / level
    darkest_spot = cv2.minMaxLoc(palm / cv2.blur(palm, (7, 7)))[0]
    cost = min(_beyond(roughness, _ROUGHNESS) + _beyond(darkest_spot, _DARKEST_SPOT), _MOST_MARK_COST)
    cost += min(_beyond(contrast, _CONTRAST), _MOST_MARK_COST)

    gap_level, gap_rows = _GAP_LEVEL, _GAP_ROWS
    if not all(ways):  # the two valleys that are seen must show the background itself, and not a shadow on a face
        gap_level, gap_rows = _PLAIN_GAP_LEVEL, _PLAIN_GAP_ROWS
        on_black = cv2.addWeighted(grey, 1, grey, 0, -quantile(grey, 0.02))
        cost += _beyond(_refined(on_black, floors, ways)[1], _BLACKNESS)
    gaps = [(floor, _ROW * abs(span) * way) for floor, way in zip(floors, ways, strict=True) if way]
    lengths = [
        dark + (kernels.GAP_ROWS - in_frame) * (dark >= max(_LEAST_SHARE * in_frame, _LEAST_ROWS))
        for dark, in_frame in kernels.gap_rows(grey, gaps, gap_level, _DIMMEST_FINGER * level)
    ]
    return cost + _beyond(sorted(lengths)[-2], gap_rows)


def _shows_fingers(fit: Fit) -> bool:
    """Say whether the two middle fingers have some length in the frame. The beads of a bracelet do not."""
    ahead = -1j * (fit.floors[-1] - fit.floors[0]) * _SHORTEST_FINGER / _FINGER_SAMPLES
    for root in np.convolve(fit.floors, (0.5, 0.5), "valid"):
        steps = [ahead * complex(1, lean) for lean in _FINGER_LEANS]
        rays = (sampled(fit.mask, root, step, 0j, _FINGER_SAMPLES, cv2.BORDER_CONSTANT) for step in steps)
        if max(cv2.mean(ray)[0] for ray in rays) < _LEAST_FINGER_SKIN * 255:
            return False
    return True


def _palm_cells(grey: NDArray, midpoint: complex, span: complex) -> NDArray:
    samples = 2 * _PALM_CELLS
    step, origin = _PALM_SIDE * span / samples, midpoint + span * complex(-_PALM_SIDE / 2, _PALM_BEHIND)
    palm = sampled(grey, origin, step, 1j * step, samples, cv2.BORDER_REPLICATE)
    return cv2.resize(palm, (_PALM_CELLS, _PALM_CELLS), interpolation=cv2.INTER_AREA) + np.float32(_PALM_LIFT)


def _beyond(value: float, limit: tuple[float, float]) -> float:
    return max((value - limit[0]) / limit[1], 0) ** 2


# The search

_GOOD_FIT = 10.0  # an unseen valley costs more, so that the other silhouettes are searched for it
_WORST_FIT, _WORST_WITH_THREE_VALLEYS, _WORST_IN_COLOUR = 21.0, 18.0, 12.0
_NO_SIDE_COST = 7.0
_UNSEEN_FACTOR = 3  # with one valley unseen, the rest of the hand must be very clear
_SMALL_RADIUS, _SMALLEST_RADIUS = 30, 3  # pixels of the view
_HAND_REACH = 4.5  # radii from the palm's centre


def _is_trusted(fit: Fit) -> bool:
    return fit.cost < _WORST_WITH_THREE_VALLEYS or not all(fit.ways)


def _is_trusted_in_colour(fit: Fit) -> bool:
    """Shadows, sleeves and bracelets can be as red as skin, so only a very clear hand counts."""
    return fit.cost < _WORST_IN_COLOUR and all(fit.ways) and _shows_fingers(fit)


class _Pass(NamedTuple):
    """One search through the silhouettes of one kind of view."""

    make_view: Callable[[NDArray], View]
    is_trusted: Callable[[Fit], bool]
    arm: float  # the length of a valley's two sides, in radii of the silhouette
    extra_cost: float
    most_silhouettes: int | None = None


_PASSES = (
    _Pass(brightness_view, _is_trusted, arm=0.3, extra_cost=0.0),
    _Pass(colour_view, _is_trusted_in_colour, arm=0.3, extra_cost=5.0),
    # Short arms find the valleys beside a finger that a ring cuts off, but also many false ones.
    _Pass(brightness_view, _is_trusted, arm=0.14, extra_cost=8.0, most_silhouettes=3),
)


def find_hand(picture: NDArray) -> Fit | None:
    """Give the first good fit in a grey or RGB picture, or else the best fit that can be trusted."""
    best, lowest = None, _WORST_FIT
    whole_view = cache(lambda make_view: make_view(picture))
    for make_view, is_trusted, arm, extra_cost, most_silhouettes in _PASSES:
        good_enough = _GOOD_FIT + extra_cost / 2
        if lowest <= good_enough or (make_view is colour_view and picture.ndim == 2):
            continue
        attempts = _views_and_silhouettes(picture, whole_view(make_view), make_view)
        for view, silhouette in islice(attempts, most_silhouettes):
            if (fit := _fit(view, silhouette, arm, lowest - extra_cost)) and is_trusted(fit):
                lowest = fit.cost + extra_cost
                best = fit._replace(cost=lowest)
                if lowest <= good_enough:
                    break
    return best


def _views_and_silhouettes(
    picture: NDArray, view: View, make_view: Callable[[NDArray], View]
) -> Iterator[tuple[View, Silhouette]]:
    """Yield the silhouettes of the whole picture. If the hand is small in it, those of a closer view come first."""
    magnified = False
    for silhouette in silhouettes(view.grey):
        if not magnified and view.pitch >= 1 and _SMALLEST_RADIUS <= silhouette.radius < _SMALL_RADIUS:
            centre, reach = view.in_picture(silhouette.centre), math.ceil(_HAND_REACH * silhouette.radius * view.pitch)
            x, y = round(centre.real), round(centre.imag)
            left, top = max(x - reach, 0), max(y - reach, 0)
            near, magnified = make_view(picture[top : y + reach, left : x + reach]), True
            near = near._replace(origin=near.origin + complex(left, top))
            yield from ((near, each) for each in silhouettes(near.grey))
        yield view, silhouette


def _fit(view: View, silhouette: Silhouette, arm: float, most: float) -> Fit | None:
    """Find the hand in one silhouette, if it costs less than `most`."""
    if (valleys := _valleys(silhouette, arm, most)) is None:
        return None
    cost, floors, ways = valleys
    floors, contrast = _refined(view.grey, floors, ways)
    midpoint, span = (floors[0] + floors[-1]) / 2, floors[-1] - floors[0]
    ratio, sides = _width_ratio(view.grey, midpoint, span)
    appearance = _appearance_cost(view.grey, floors, ways, contrast) + _NO_SIDE_COST * (not sides)
    cost += appearance if all(ways) else _UNSEEN_FACTOR * appearance
    square = Square.behind(view.in_picture(midpoint), span * ratio * view.pitch)
    return Fit(view, silhouette.mask, floors, ways, square, cost) if cost < most else None
