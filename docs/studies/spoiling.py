"""Ways to spoil a picture of a hand as other sensors do. Each gives the new picture, and where the old one went in it.

Points are x + iy. A hand's own coordinates run from the midpoint of its outer valleys, in spacings of those, with the
fingers towards −i and the little finger towards −1.
"""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fastlbp.captures.palm.outline import find_hand
from fastlbp.captures.palm.square import BEHIND, SIDE


class Hand(NamedTuple):
    picture: NDArray
    corners: NDArray  # (4,) complex: the square that should be found
    floors: NDArray  # (3,) complex, from the little finger's valley to the index finger's
    ways: NDArray  # (3,) complex: the direction in which each opens

    def at(self, point: complex | NDArray) -> NDArray:
        first, _, last = self.floors
        up = (self.corners[0] - self.corners[3]) / SIDE
        across = 1j * up * np.sign(((last - first) / (1j * up)).real)
        return self.corners.mean() + BEHIND * up + np.real(point) * across - np.imag(point) * up

    @property
    def spacing(self) -> float:
        return abs(self.corners[1] - self.corners[0]) / SIDE

    def skin(self) -> NDArray:
        x, y = _pixel(self.corners.mean())
        return np.median(self.picture[y - 20 : y + 20, x - 20 : x + 20], axis=(0, 1))


def measured(picture: NDArray) -> Hand | None:
    if (fit := find_hand(picture)) is None:
        return None
    floors = np.array([fit.view.in_picture(floor) for floor in fit.floors])
    up = -1j * fit.square.top / abs(fit.square.top)
    ways = np.array([way or up for way in fit.ways])
    rows, columns = np.nonzero(fit.mask)
    skin = (fit.view.in_picture(columns + 1j * rows) - fit.square.centre) / fit.square.top
    order = 1 if skin.real[abs(skin.imag - 0.2) < 0.4].mean() > 0 else -1  # the thumb is on the side with more skin
    return Hand(picture, fit.square.corners() @ (1, 1j), floors[::order], ways[::order])


def _pixel(point: complex) -> tuple[int, int]:
    return round(point.real), round(point.imag)


def _bytes(levels: NDArray) -> NDArray:
    return np.rint(levels.clip(0, 255)).astype(np.uint8)


def _moved(hand: Hand, factor: complex, shift: complex, size: tuple[int, int]) -> Hand:
    """Each point p goes to factor · p + shift, in a frame of `size` that is filled with the ground's level."""
    picture = hand.picture
    ground = np.atleast_1d(np.quantile(picture[::8, ::8], 0.2, axis=(0, 1))).tolist()
    if abs(factor) < 0.8:
        picture = cv2.GaussianBlur(picture, (0, 0), 0.35 / abs(factor))
    matrix = np.array([(factor.real, -factor.imag, shift.real), (factor.imag, factor.real, shift.imag)])
    picture = cv2.warpAffine(picture, matrix, size, borderValue=ground)
    return Hand(picture, hand.corners * factor + shift, hand.floors * factor + shift, hand.ways * factor / abs(factor))


def _upright(hand: Hand) -> complex:
    top = hand.corners[1] - hand.corners[0]
    return abs(top) / top


def turned(hand: Hand, rng: Generator) -> Hand:
    height, width = hand.picture.shape[:2]
    turn, side = np.exp(2j * np.pi * rng.random()), max(height, width)
    return _moved(hand, turn, (side * (1 + 1j) - turn * complex(width, height)) / 2, (side, side))


def mirrored(hand: Hand, rng: Generator) -> Hand:
    last = hand.picture.shape[1] - 1
    corners = last - hand.corners[[1, 0, 3, 2]].conj()
    return Hand(cv2.flip(hand.picture, 1), corners, last - hand.floors.conj(), -hand.ways.conj())


def tilted(hand: Hand, rng: Generator) -> Hand:
    """Grey, and leaning 15° to 35° from the camera about any axis."""
    hand, centre = grey(hand, rng), hand.corners.mean()
    axis, lean = np.exp(2j * np.pi * rng.random()), np.radians(rng.uniform(15, 35))

    def seen(points: NDArray) -> NDArray:
        flat = (points - centre) / axis
        depth = 1 + flat.imag * np.sin(lean) / (5 * hand.spacing)  # a camera about 20 cm away
        return centre + axis * (flat.real + 1j * np.cos(lean) * flat.imag) / depth

    before, after = (np.c_[each.real, each.imag].astype(np.float32) for each in (hand.corners, seen(hand.corners)))
    matrix, ground = cv2.getPerspectiveTransform(before, after), np.quantile(hand.picture[::8, ::8], 0.2)
    picture = cv2.warpPerspective(hand.picture, matrix, hand.picture.shape[::-1], borderValue=ground)
    # A square cannot follow the lean, so it is the tangent to the valleys that is expected to keep its place.
    first, last = seen(hand.corners[:2])
    corners = np.array([first, last, last + 1j * (last - first), first + 1j * (last - first)])
    return Hand(picture, corners, seen(hand.floors), hand.ways)


def resized(factor: float, *, in_frame: bool = False) -> Callable[[Hand, Generator], Hand]:
    def spoil(hand: Hand, rng: Generator) -> Hand:
        height, width = hand.picture.shape[:2]
        if in_frame:
            return _moved(hand, complex(factor), complex(width, height) * (1 - factor) / 2, (width, height))
        return _moved(hand, complex(factor), 0j, (round(width * factor), round(height * factor)))

    return spoil


def grey(hand: Hand, rng: Generator) -> Hand:
    return hand._replace(picture=cv2.cvtColor(hand.picture, cv2.COLOR_RGB2GRAY)) if hand.picture.ndim == 3 else hand


def dim(hand: Hand, rng: Generator) -> Hand:
    """Grey, with the palm 30 levels over a ground of 10, and noise of 2."""
    hand = grey(hand, rng)
    noise = 2 * rng.standard_normal(hand.picture.shape, np.float32)
    return hand._replace(picture=_bytes(hand.picture * np.float32(30 / hand.skin()) + 10 + noise))


def vignetted(hand: Hand, rng: Generator) -> Hand:
    """Grey, with a fifth of the light in the corners."""
    hand = grey(hand, rng)
    rows, columns = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in hand.picture.shape)
    return hand._replace(picture=_bytes(hand.picture * np.exp(-0.8 * np.add.outer(rows, columns))))


def lit_from_one_side(hand: Hand, rng: Generator) -> Hand:
    """Grey, with the light halved across each two spacings, in any direction."""
    hand = grey(hand, rng)
    light = np.exp2(_ramp(hand, rng).clip(-4, 2) / 2)
    return hand._replace(picture=_bytes(hand.picture * light * np.float32(130 / hand.skin())))


def overexposed(hand: Hand, rng: Generator) -> Hand:
    """Grey, with most of the palm saturated, and a glow around it."""
    hand = grey(hand, rng)
    levels = hand.picture * np.float32(rng.uniform(260, 330) / hand.skin())
    return hand._replace(picture=_bytes(levels + 0.15 * cv2.blur(levels, (round(hand.spacing / 2),) * 2)))


def pale_ground(hand: Hand, rng: Generator) -> Hand:
    """Grey, on an uneven ground that has 0.3 to 0.5 of the palm's level."""
    hand = grey(hand, rng)
    skin = hand.skin()
    ground = np.float32(rng.uniform(0.3, 0.5) * skin) * (1 + 0.1 * _ramp(hand, rng).clip(-3, 3))
    cover = (hand.picture / np.float32(_ground_limit(hand)) - 0.75).clip(0, 0.5) * 2
    return hand._replace(picture=_bytes(cover * hand.picture + (1 - cover) * ground))


def blurred(hand: Hand, rng: Generator) -> Hand:
    """Grey, out of focus by a fortieth of a spacing, noisy, and saved as a JPEG of quality 30."""
    hand = grey(hand, rng)
    noise = 4 * rng.standard_normal(hand.picture.shape, np.float32)
    picture = _bytes(cv2.GaussianBlur(hand.picture, (0, 0), hand.spacing / 40) + noise)
    file = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 30])[1]
    return hand._replace(picture=cv2.imdecode(file, cv2.IMREAD_GRAYSCALE))


def _ramp(hand: Hand, rng: Generator) -> NDArray:
    """At each pixel, the spacings from the palm's centre along a random direction."""
    way, (height, width) = np.exp(2j * np.pi * rng.random()) / hand.spacing, hand.picture.shape[:2]
    x, y = _pixel(hand.corners.mean())
    return np.add.outer((np.arange(height) - y) * way.imag, (np.arange(width) - x) * way.real).astype(np.float32)


def _framed(hand: Hand, first: complex, second: complex) -> Hand:
    """Upright, in the frame between two points of the hand's own coordinates."""
    turn = _upright(hand)
    points = hand.at(np.array([first, second])) * turn
    corner = complex(points.real.min(), points.imag.min())
    return _moved(hand, turn, -corner, (round(np.ptp(points.real)), round(np.ptp(points.imag))))


def little_finger_out(hand: Hand, rng: Generator) -> Hand:
    """The frame passes within a tenth of a spacing of the little finger's valley, on either side."""
    return _framed(hand, rng.uniform(-0.7, -0.45) - 2j, 2.5 + 2.5j)


def wrist_out(hand: Hand, rng: Generator) -> Hand:
    return _framed(hand, -2.2 - 2j, 2.2 + 1j * rng.uniform(1.2, 1.7))


def fingers_cut(hand: Hand, rng: Generator) -> Hand:
    return _framed(hand, -2.2 - 1j * rng.uniform(0.3, 0.7), 2.2 + 2.5j)


def filling_the_frame(hand: Hand, rng: Generator) -> Hand:
    """The frame cuts the fingers short, and passes near both sides of the palm and above the wrist."""
    left, right = rng.uniform(0.85, 1.2, 2)
    return _framed(hand, -left - 1j * rng.uniform(0.25, 0.6), right + 1j * rng.uniform(1.4, 1.9))


def fingers_together(darkness: float) -> Callable[[Hand, Generator], Hand]:
    """One gap is filled with skin, but for a line that is darker by `darkness`."""

    def spoil(hand: Hand, rng: Generator) -> Hand:
        valley, spacing = rng.integers(3), hand.spacing
        floor, way = hand.floors[valley], hand.ways[valley] * spacing
        wedge = floor + way * np.array([-0.06 - 0.2j, 1.4 - 0.45j, 1.4 + 0.45j, -0.06 + 0.2j])
        region = cv2.fillPoly(np.zeros(hand.picture.shape[:2], np.uint8), [np.array([*map(_pixel, wedge)])], 1) > 0
        x, y = _pixel(floor - 0.15 * way)
        skin = np.median(hand.picture[y - 4 : y + 5, x - 4 : x + 5], axis=(0, 1))
        picture = hand.picture.copy()
        picture[region] = 0.9 * skin
        if darkness:
            line = np.atleast_1d((1 - darkness) * skin).tolist()
            cv2.line(picture, _pixel(floor), _pixel(floor + 1.4 * way), line, max(round(spacing / 50), 2), cv2.LINE_AA)
        return hand._replace(picture=picture)

    return spoil


def ring(hand: Hand, rng: Generator) -> Hand:
    """A dark or a bright band across the ring or the middle finger, a little wider than it."""
    finger, spacing = rng.integers(2), hand.spacing
    way = hand.ways[finger : finger + 2].sum()
    way *= spacing / abs(way)
    middle = hand.floors[finger : finger + 2].mean() + rng.uniform(0.12, 0.3) * way
    band = middle + way * np.array([-0.05 - 0.27j, 0.05 - 0.27j, 0.05 + 0.27j, -0.05 + 0.27j])
    level = int(rng.choice([15, 240]))
    return hand._replace(picture=cv2.fillPoly(hand.picture.copy(), [np.array([*map(_pixel, band)])], (level,) * 3))


def sleeve(hand: Hand, rng: Generator) -> Hand:
    """Grey, with a sleeve that is wider and brighter than the hand."""
    hand = grey(hand, rng)
    outline = hand.at(np.array([-1.4 + 1.9j, 1.2 + 1.9j, 1.8 + 6j, -2 + 6j]))
    level = int(rng.uniform(min(hand.skin(), 250), 255))
    return hand._replace(picture=cv2.fillPoly(hand.picture.copy(), [np.array([*map(_pixel, outline)])], level))


def patch(hand: Hand, rng: Generator) -> Hand:
    """Grey, with a window behind the hand, from half to twice as bright, that touches a side or the fingers."""
    hand = grey(hand, rng)
    centre = hand.at(rng.choice([-1.4 + 0.7j, 1.4 + 0.2j, -1.2 - 0.6j, 1.2 - 0.8j, -1.4j]))
    half = hand.spacing * complex(*rng.uniform(0.55, 0.9, 2))
    window = cv2.rectangle(np.zeros_like(hand.picture), _pixel(centre - half), _pixel(centre + half), 1, cv2.FILLED)
    behind = (window > 0) & (hand.picture < _ground_limit(hand))
    level = min(hand.skin() * 2 ** rng.uniform(-1, 1), 255)
    return hand._replace(picture=np.where(behind, np.uint8(level), hand.picture))


def _ground_limit(hand: Hand) -> float:
    ground = np.quantile(hand.picture[::8, ::8], 0.25)
    return 1.5 * ground + 0.12 * (hand.skin() - ground)


def _in_turn(*spoils: Callable[[Hand, Generator], Hand]) -> Callable[[Hand, Generator], Hand]:
    def spoil(hand: Hand, rng: Generator) -> Hand:
        for each in spoils:
            hand = each(hand, rng)
        return hand

    return spoil


def three_at_once(hand: Hand, rng: Generator) -> Hand:
    """Something on or by the hand, poor light, and a tight frame."""
    for choices in (
        (ring, sleeve, patch, fingers_together(0.5)),
        (dim, vignetted, lit_from_one_side, overexposed, blurred),
        (fingers_cut, wrist_out),
    ):
        hand = choices[rng.integers(len(choices))](hand, rng)
    return hand


def _in_frame_of(shape: tuple[int, int]) -> Callable[[Hand, Generator], Hand]:
    def spoil(hand: Hand, rng: Generator) -> Hand:
        turn = complex(rng.choice([1, 1j, -1, -1j])) * shape[0] / max(hand.picture.shape[0], 4 * hand.spacing)
        return _moved(hand, turn, complex(*shape[::-1]) / 2 - turn * hand.at(0.3j), shape[::-1])

    return spoil


SPOILS: dict[str, Callable[[Hand, Generator], Hand]] = {
    "turned": turned,
    "mirrored": mirrored,
    "a third the size": resized(1 / 3),
    "a third the size, in the same frame": resized(1 / 3, in_frame=True),
    "three times the size": resized(3),
    "grey": grey,
    "dim": dim,
    "vignetted": vignetted,
    "fingers cut by the frame": _in_turn(grey, fingers_cut),
    "little finger out of frame": little_finger_out,
    "wrist out of frame": wrist_out,
    "two fingers together": fingers_together(0.5),
    "two fingers together, no line between": fingers_together(0),
    "ring": ring,
    "bright sleeve": sleeve,
    "bright patch": patch,
    "no scanner, 384×284": _in_frame_of((284, 384)),
    "no scanner, 352×288": _in_frame_of((288, 352)),
    "lit from one side": lit_from_one_side,
    "overexposed": overexposed,
    "pale ground": pale_ground,
    "blurred": blurred,
    "tilted": tilted,
    "filling the frame": _in_turn(grey, filling_the_frame),
    "three at once": three_at_once,
}


def errors(found: NDArray, expected: NDArray) -> tuple[float, float, float]:
    """From (4,) complex corners to (4, 2) found ones: the shift in sides, the turn in degrees, the log of the zoom."""
    corners, top = found @ (1, 1j), expected[1] - expected[0]
    change = np.log((corners[1] - corners[0]) / top)
    return abs((corners.mean() - expected.mean()) / top), abs(np.degrees(change.imag)), abs(change.real)


def is_wrong(shift: float, turn: float, zoom: float) -> bool:
    """About where `elastic` stops making up for it."""
    return shift > 0.1 or turn > 8 or zoom > 0.12
