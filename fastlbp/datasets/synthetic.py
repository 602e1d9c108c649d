"""Seeded synthetic palms, dorsal hands and whole hands, for demonstrations, tests and benchmarks."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fastlbp.captures.palm.square import PLACES, POINTS
from fastlbp.captures.roi import MAX_SIZE, Roi
from fastlbp.errors import InputError, one_of, whole_number
from fastlbp.threads import thread_map

KINDS = ("palms", "veins", "hands")
FRAME = (480, 640)  # of dorsal hands and whole hands

_PALM_CANVAS = 176  # the 128 pixels of an ROI, and a margin for the pose to move into
_VEIN_CANVAS = 320  # at half the frame's resolution, as veins are smooth
_GRID = 5  # points along a side of the smooth fields that stretch and light the skin

# Heart, head and life line: control points (x, y) as shares of the canvas.
_PRINCIPAL_LINES = np.array(
    [
        [(0.05, 0.38), (0.35, 0.36), (0.55, 0.30), (0.70, 0.10)],
        [(0.95, 0.36), (0.65, 0.42), (0.40, 0.50), (0.18, 0.66)],
        [(0.95, 0.42), (0.62, 0.50), (0.52, 0.70), (0.54, 0.98)],
    ]
)


# A whole hand is drawn as an upright right hand. Its points are x + iy, measured from the midpoint of its outer finger
# valleys. The unit is the distance between those valleys.
_CANVAS, _ORIGIN, _SPACING = 480, 210 + 190j, 96
_BODY = np.array([-0.88 + 0.12j, -0.5, -0.13j, 0.5, 0.9 + 0.02j, 0.93 + 0.8j, 1.1 + 1.4j, 0.55 + 2.1j, 0.5 + 3.1j])
_BODY = np.append(_BODY, [-0.75 + 3.1j, -0.7 + 2.1j, -0.95 + 1.4j, -0.97 + 0.6j])
_ROOTS = np.array([-0.72 + 0.25j, -0.25 + 0.1j, 0.25 + 0.1j, 0.72 + 0.2j, 0.75 + 1.5j])  # little finger to thumb
_LEANS = np.array([-0.3, -0.08, 0.05, 0.22, 0.8])  # radians from straight up
_LENGTHS = np.array([1.15, 1.5, 1.6, 1.5, 1.35])
_WIDTHS = np.array([0.33, 0.37, 0.38, 0.37, 0.42])


class Synthetic(NamedTuple):
    """Synthetic images with their labels, ordered by identity and then by capture session.

    Attributes
    ----------
    images : ndarray of uint8, shaped (n, h, w)
    labels, sessions : ndarray of str
        Each image's identity and capture session.

    Examples
    --------
    >>> images, labels, sessions = fastlbp.synthetic_palms(2, 1)
    >>> sessions.tolist()
    ['1', '2', '1', '2']
    """

    images: NDArray[np.uint8]
    labels: NDArray[np.str_]
    sessions: NDArray[np.str_]


class _Camera(NamedTuple):
    """Standard deviations between the samples of one capture session. Lengths are in pixels of the canvas."""

    shift: float
    turn: float
    zoom: float
    stretch: float
    light: float


_PALM_CAMERA, _VEIN_CAMERA = _Camera(1.7, 0.022, 0.015, 1.0, 0.03), _Camera(3.0, 0.04, 0.02, 1.8, 0.02)
_NOISE = 3.0  # grey levels
_BETWEEN_SESSIONS = 1.6  # pose and light change this many times more between sessions than within one


def synthetic_palms(
    identities: int, samples: int, *, sessions: int = 2, size: int = 128, seed: int = 0, first: int = 0
) -> Synthetic:
    """Make synthetic palm ROIs.

    Parameters
    ----------
    identities, samples, sessions : int
        The number of hands, of each hand's images in a capture session, and of capture sessions.
    size : int
        The side of an ROI, in pixels.
    seed, first : int
        A hand depends only on `seed` and on its number, which is counted from `first`. So a large database can be
        made in pieces.

    Returns
    -------
    Synthetic

    Examples
    --------
    >>> fastlbp.synthetic_palms(3, 2).images.shape
    (12, 128, 128)
    """
    size = whole_number("size", size, 8, MAX_SIZE)
    visit = partial(_visit, _PALM_CAMERA, (size, size), 128 / size)
    return _collect(_palm, visit, _palm_label, (size, size), identities, samples, sessions, seed, first)[0]


def synthetic_veins(
    identities: int, samples: int, *, sessions: int = 2, size: int = 128, seed: int = 0, first: int = 0
) -> Synthetic:
    """Make synthetic dorsal hands on a dark background, in frames of 480 × 640 that need the centroid ROI.

    Parameters
    ----------
    identities, samples, sessions, seed, first
        As in `synthetic_palms`. The identities are in turn the left and the right hand of a person.
    size : int
        Only the default is taken, since the frames have one size. Give any other to `centroid_roi` or `load_dataset`.

    Returns
    -------
    Synthetic

    Examples
    --------
    >>> fastlbp.synthetic_veins(1, 1).images.shape
    (2, 480, 640)
    """
    _refuse_size(size)
    visit = partial(_visit, _VEIN_CAMERA, FRAME, 0.5)
    return _collect(_dorsal_hand, visit, _hand_label, FRAME, identities, samples, sessions, seed, first)[0]


def synthetic_hands(identities: int, samples: int, *, sessions: int = 2, seed: int = 0, first: int = 0) -> Synthetic:
    """Make synthetic whole hands on a dark background, in frames of 480 × 640 that need the palm's ROI.

    Parameters
    ----------
    identities, samples, sessions, seed, first
        As in `synthetic_palms`. The identities are in turn the left and the right hand of a person.

    Returns
    -------
    Synthetic

    Examples
    --------
    >>> fastlbp.synthetic_hands(1, 1).images.shape
    (2, 480, 640)
    """
    return posed_hands(identities, samples, sessions=sessions, seed=seed, first=first).hands


def write_database(
    folder: str | os.PathLike[str], kind: str, identities: int, samples: int, *, size: int = 128, **options: int
) -> Path:
    """Write synthetic "palms", "veins" or whole "hands" under `folder`, with their `options`. No file is replaced."""
    one_of("kind", kind, KINDS)
    if kind != "palms":
        _refuse_size(size)
    make: Any = {"palms": partial(synthetic_palms, size=size), "veins": synthetic_veins, "hands": synthetic_hands}[kind]
    label, extension = (_palm_label, ".bmp") if kind == "palms" else (_hand_label, ".png")
    root, sessions = Path(folder), options.get("sessions", 2)
    numbers = _numbers(identities, options.pop("first", 0))

    def paths(number: int) -> list[Path]:
        return [
            root / f"session{session}" / f"synthetic-{kind[:-1]}_{label(number)}_s{session}_{sample:02d}{extension}"
            for session in range(1, sessions + 1)
            for sample in range(1, samples + 1)
        ]

    def write(number: int) -> None:
        images = make(1, samples, first=number, **options).images
        for path, image in zip(paths(number), images, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(cv2.imencode(extension, image)[1].tobytes())

    try:
        if taken := next((path for number in numbers for path in paths(number) if path.exists()), None):
            raise InputError(f"{taken} exists already; choose an empty folder")
        thread_map(write, numbers)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or root}: {error.strerror}") from None
    return root


def _refuse_size(size: int) -> None:
    if size != Roi.size:
        raise InputError("size does not apply to whole hands, whose frames are 480 × 640: give it when ROIs are cut")


def _palm_label(number: int) -> str:
    return f"{number + 1:05d}"


def _hand_label(number: int) -> str:
    return f"{number // 2 + 1:05d}_{('left', 'right')[number % 2]}"


def _numbers(identities: int, first: int) -> range:
    return range(first := whole_number("first", first, 0), first + whole_number("identities", identities, 1))


def _collect(
    draw: Callable[[Generator], Any],
    visit: Callable[[Any, int, Generator], Iterator[tuple[NDArray, Any]]],
    label: Callable[[int], str],
    shape: tuple[int, int],
    identities: int,
    samples: int,
    sessions: int,
    seed: int,
    first: int,
) -> tuple[Synthetic, NDArray]:
    """Draw each hand, and capture it in each session. A `visit` yields images, each with the true places of points."""
    samples, sessions = whole_number("samples", samples, 1), whole_number("sessions", sessions, 1)
    numbers, seed = _numbers(identities, first), whole_number("seed", seed, 0)
    images = np.empty((len(numbers), sessions * samples, *shape), np.uint8)

    def fill(number: int) -> list[Any]:
        own, *streams = (np.random.default_rng([seed, number, stream]) for stream in range(sessions + 1))
        hand = draw(own)
        captures = [capture for rng in streams for capture in islice(visit(hand, number, rng), samples)]
        images[number - numbers.start], points = zip(*captures, strict=True)
        return list(points)

    points = np.array(thread_map(fill, numbers))
    names = np.repeat([str(session + 1) for session in range(sessions)], samples)
    labels = np.repeat(list(map(label, numbers)), len(names))
    return Synthetic(images.reshape(-1, *shape), labels, np.tile(names, len(numbers))), points


def _visit(
    camera: _Camera, shape: tuple[int, int], pitch: float, canvas: NDArray, number: int, rng: Generator
) -> Iterator[tuple[NDArray, None]]:
    """Take images of `canvas`. `pitch` is the number of its pixels for each pixel of an image."""

    def smooth(grid: NDArray) -> NDArray:
        return cv2.resize(grid.astype(np.float32), shape[::-1], interpolation=cv2.INTER_CUBIC)

    session_pose = _BETWEEN_SESSIONS * rng.standard_normal((4, _GRID, _GRID))
    focused, centre = cv2.GaussianBlur(canvas, (0, 0), rng.uniform(0.5, 1.1)), len(canvas) / 2
    # Points of the plane are complex numbers, so a turn and a zoom are one product.
    rows, columns = (np.arange(side) - side / 2 for side in shape)
    pixels = (columns + 1j * rows[:, None]).astype(np.complex64)
    while True:
        pose = session_pose + rng.standard_normal(session_pose.shape)
        shift_x, shift_y, turn, zoom, gain = pose[3].flat[:5]
        points = pixels * np.complex64(pitch * np.exp(camera.zoom * zoom + 1j * camera.turn * turn))
        x = points.real + smooth(centre + camera.shift * shift_x + camera.stretch * pose[0])
        y = points.imag + smooth(centre + camera.shift * shift_y + camera.stretch * pose[1])
        image = cv2.remap(focused, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        image *= smooth(np.exp(camera.light * (pose[2] + gain)))
        image += (rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(_NOISE * 12**0.5)
        yield np.rint(image.clip(0, 255)).astype(np.uint8), None


def _texture(rng: Generator, side: int, grain: float) -> NDArray:
    """Make noise of unit deviation, with blobs that are about `grain` pixels wide."""
    cells = round(side / grain)
    return cv2.resize(rng.standard_normal((cells, cells), np.float32), (side, side), interpolation=cv2.INTER_CUBIC)


def _strokes(curves: NDArray, depths: NDArray, side: int, thickness: int, blur: float) -> NDArray:
    """Draw cubic Bézier `curves` (n, 4, 2), whose points are shares of the canvas, with `depths` from 0 to 1."""
    t = np.linspace(0, 1, 16)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    layer = np.zeros((side, side), np.uint8)
    for points, depth in zip((weights @ curves * side * 16).astype(np.int32), depths, strict=True):
        cv2.polylines(layer, [points], False, (255 * float(depth),), thickness, cv2.LINE_AA, shift=4)
    return cv2.GaussianBlur(layer.astype(np.float32) / 255, (0, 0), blur)


def _random_curves(rng: Generator, angles: NDArray, lengths: tuple[float, float], bend: float) -> NDArray:
    count = len(angles)
    reach = np.stack([np.cos(angles), np.sin(angles)], axis=1) * rng.uniform(*lengths, (count, 1))
    straight = rng.uniform(0.1, 0.9, (count, 1, 2)) + np.linspace(-0.5, 0.5, 4)[:, None] * reach[:, None]
    return straight + rng.normal(0, bend, (count, 4, 2))


def _palm(rng: Generator) -> NDArray:
    side = _PALM_CANVAS
    lines = _PRINCIPAL_LINES + rng.normal(0, 0.035, _PRINCIPAL_LINES.shape)
    angles = rng.choice([0.15, 1.5, 2.4], 70) + rng.normal(0, 0.3, 70)
    creases = _random_curves(rng, angles, (0.08, 0.4), 0.012)
    depth = 0.30 * _strokes(lines, rng.uniform(0.6, 1, 3), side, 2, 1.2)
    depth += 0.16 * _strokes(creases, rng.uniform(0.2, 1, 70), side, 1, 0.8)
    skin = 1 + 0.05 * _texture(rng, side, 44) + 0.012 * _texture(rng, side, 7) + 0.015 * _texture(rng, side, 2.5)
    return np.float32(rng.uniform(110, 170)) * skin * (1 - depth)


def _dorsal_hand(rng: Generator) -> NDArray:
    side = _VEIN_CANVAS
    outline = np.zeros((side, side), np.uint8)
    middle = side // 2
    half_width, half_height = int(rng.integers(92, 104)), int(rng.integers(84, 92))
    cv2.ellipse(outline, (middle, middle - 8), (half_width, half_height), 0, 0, 360, (1,), cv2.FILLED)
    wrist = int(rng.integers(52, 64))
    cv2.rectangle(outline, (middle - wrist, middle), (middle + wrist, side), (1,), cv2.FILLED)
    for knuckle in np.linspace(-0.63, 0.63, 4):
        centre = (middle + int(knuckle * half_width), middle - 78 + int(38 * knuckle**2))
        cv2.circle(outline, centre, int(rng.integers(20, 25)), (1,), cv2.FILLED)
    hand = cv2.GaussianBlur(outline.astype(np.float32), (0, 0), 3)
    rounded = 0.55 + 0.45 * cv2.blur(hand, (61, 61))

    spread = np.linspace(-1, 1, 5)[:, None] * [0.1, 0.14, 0.2, 0.24]  # trunks fan out from the wrist
    trunks = np.stack([0.5 + spread, np.broadcast_to([0.95, 0.7, 0.45, 0.22], spread.shape)], axis=2)
    trunks += rng.normal(0, 0.05, trunks.shape)
    branches = _random_curves(rng, rng.uniform(0, np.pi, 22), (0.12, 0.35), 0.03)
    depth = 0.2 * _strokes(trunks, rng.uniform(0.6, 1, 5), side, 4, 2.0)
    depth += 0.15 * _strokes(branches, rng.uniform(0.4, 1, 22), side, 3, 1.8)
    skin = 1 + 0.03 * _texture(rng, side, 40) + 0.012 * _texture(rng, side, 8)
    return 6 + np.float32(rng.uniform(140, 190)) * hand * rounded * skin * (1 - depth)


class PosedHands(NamedTuple):
    """Synthetic hands, with the true x and y of their points in each image."""

    hands: Synthetic
    valleys: NDArray[np.float64]  # (n, 2, 2): the outer finger valleys, left and right with the fingers up
    landmarks: NDArray[np.float64]  # (n, 21, 2), in MediaPipe's order


def posed_hands(identities: int, samples: int, *, sessions: int = 2, seed: int = 0, first: int = 0) -> PosedHands:
    """Make the hands of `synthetic_hands`, together with the true places of their valleys and joints."""
    hands, points = _collect(_whole_hand, _hand_visit, _hand_label, FRAME, identities, samples, sessions, seed, first)
    truth = points.view(np.float64).reshape(-1, 2 + POINTS, 2)
    return PosedHands(hands, truth[:, :2], truth[:, 2:])


def _whole_hand(rng: Generator) -> tuple[NDArray, NDArray]:
    """Give the skin, which is a palm's lines reflected over the rest of the canvas, and the lengths of the fingers."""
    palm = _palm(rng)
    top, left = round(_ORIGIN.imag) - 16, round(_ORIGIN.real) - len(palm) // 2
    bottom, right = _CANVAS - len(palm) - top, _CANVAS - len(palm) - left
    return cv2.copyMakeBorder(palm, top, bottom, left, right, cv2.BORDER_REFLECT), _LENGTHS * rng.uniform(0.92, 1.06, 5)


def _on_canvas(points: NDArray) -> NDArray:
    """Give the points in sixteenths of a pixel, as OpenCV takes them."""
    return np.rint(16 * (_ORIGIN + _SPACING * points)).view(np.float64).reshape(-1, 2).astype(np.int32)


def _outline(tips: NDArray) -> NDArray:
    mask = np.zeros((_CANVAS, _CANVAS), np.uint8)
    cv2.fillPoly(mask, [_on_canvas(_BODY)], (255,), cv2.LINE_AA, shift=4)
    for root, tip, width in zip(_on_canvas(_ROOTS).tolist(), _on_canvas(tips).tolist(), _WIDTHS, strict=True):
        cv2.line(mask, root, tip, (255,), round(width * _SPACING), cv2.LINE_AA, shift=4)
    return cv2.GaussianBlur(mask, (5, 5), 1.0)


def _hand_visit(hand: tuple[NDArray, NDArray], number: int, rng: Generator) -> Iterator[tuple[NDArray, NDArray]]:
    """Take frames of a whole hand, each with the places of the two valleys and the 21 landmarks in it."""
    (skin, lengths), mirrored, session_pose = hand, number % 2 == 0, rng.uniform(-1, 1, 5)
    wrist, thumb, *knuckles = PLACES
    while True:
        leans = _LEANS * rng.uniform(0.9, 1.25) + rng.uniform(-0.02, 0.02, 5)
        tips = _ROOTS - 1j * lengths * np.exp(1j * leans)
        shift_x, shift_y, turn, zoom, gain = session_pose + rng.uniform(-0.6, 0.6, 5)
        span = _SPACING * np.exp(0.06 * zoom + 0.2j * turn)
        midpoint = complex(FRAME[1] / 2 + 30 * shift_x, 0.48 * FRAME[0] + 12 * shift_y)
        across, down = (-span if mirrored else span) / _SPACING, 1j * span / _SPACING
        corner = midpoint - _ORIGIN.real * across - _ORIGIN.imag * down
        matrix = np.array([(across.real, down.real, corner.real), (across.imag, down.imag, corner.imag)])
        canvas = cv2.convertScaleAbs(skin * _outline(tips), alpha=np.exp(0.08 * gain) / 255)
        image = cv2.warpAffine(canvas, matrix, FRAME[::-1], borderMode=cv2.BORDER_REPLICATE)
        image = cv2.add(image, rng.integers(8, 16, FRAME, np.uint8))  # the background, and the sensor's noise
        digits = np.linspace([thumb, *knuckles], tips[::-1], 4, axis=1)
        points = np.array([*((0.5, -0.5) if mirrored else (-0.5, 0.5)), wrist, *digits.flat])
        yield image, midpoint + _SPACING * (points.real * across + points.imag * down)
