"""Seeded synthetic whole hands, palm towards the camera, for demonstrations and for tests of the palm's ROI."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from fastlbp.captures.palm.landmarks import PLACES
from fastlbp.datasets.synthetic import Synthetic, _hand_label, _numbers, _palm
from fastlbp.errors import whole_number
from fastlbp.threads import thread_map

FRAME = (480, 640)

# A hand is drawn as a right one, upright. Points are x + iy from the midpoint of its outer finger valleys,
# in spacings of those.
_CANVAS, _ORIGIN, _SPACING = 480, 210 + 190j, 96
_BODY = np.array([-0.88 + 0.12j, -0.5, -0.13j, 0.5, 0.9 + 0.02j, 0.93 + 0.8j, 1.1 + 1.4j, 0.55 + 2.1j, 0.5 + 3.1j])
_BODY = np.append(_BODY, [-0.75 + 3.1j, -0.7 + 2.1j, -0.95 + 1.4j, -0.97 + 0.6j])
_ROOTS = np.array([-0.72 + 0.25j, -0.25 + 0.1j, 0.25 + 0.1j, 0.72 + 0.2j, 0.75 + 1.5j])  # little finger to thumb
_LEANS = np.array([-0.3, -0.08, 0.05, 0.22, 0.8])  # radians from straight up
_LENGTHS = np.array([1.15, 1.5, 1.6, 1.5, 1.35])
_WIDTHS = np.array([0.33, 0.37, 0.38, 0.37, 0.42])


class PosedHands(NamedTuple):
    """Synthetic hands with their truth: x and y in each image."""

    hands: Synthetic
    valleys: NDArray[np.float64]  # (n, 2, 2): the outer finger valleys, left and right with the fingers up
    landmarks: NDArray[np.float64]  # (n, 21, 2), in MediaPipe's order


def synthetic_hands(identities: int, samples: int, *, sessions: int = 2, seed: int = 0, first: int = 0) -> Synthetic:
    """Synthetic whole hands on a dark ground, in grey frames of 480 × 640, which need the palm's ROI.

    The arguments are those of `synthetic_palms`. Identities are in turn the left and the right hand of a person.

    Parameters
    ----------
    identities, samples : int
        How many hands, and how many images of each in each capture session.
    sessions, seed, first : int
        A hand depends only on `seed` and its number, counted from `first`.

    Returns
    -------
    images, labels, sessions : ndarray

    Examples
    --------
    >>> fastlbp.synthetic_hands(1, 1).images.shape
    (2, 480, 640)
    """
    return posed_hands(identities, samples, sessions=sessions, seed=seed, first=first).hands


def posed_hands(identities: int, samples: int, *, sessions: int = 2, seed: int = 0, first: int = 0) -> PosedHands:
    """`synthetic_hands`, with where their valleys and joints truly are."""
    numbers = _numbers(identities, samples, sessions, first)
    seed = whole_number("seed", seed, 0)
    images = np.empty((identities, sessions, samples, *FRAME), np.uint8)
    points = np.empty((identities, sessions, samples, 23), np.complex128)

    def fill(number: int) -> None:
        rng = np.random.default_rng([seed, number, 0])
        skin, lengths = _skin(rng), _LENGTHS * rng.uniform(0.92, 1.06, 5)
        for session in range(sessions):
            rng = np.random.default_rng([seed, number, session + 1])
            habit = rng.uniform(-1, 1, 5)
            for sample in range(samples):
                tips = _ROOTS - 1j * lengths * np.exp(
                    1j * (_LEANS * rng.uniform(0.9, 1.25) + rng.uniform(-0.02, 0.02, 5))
                )
                pose, at = habit + rng.uniform(-0.6, 0.6, 5), (number - first, session, sample)
                images[at], points[at] = _capture(skin, tips, pose, number % 2 == 0, rng)

    thread_map(fill, numbers)
    hands = Synthetic(
        images.reshape(-1, *FRAME),
        np.repeat([_hand_label(number) for number in numbers], sessions * samples),
        np.tile(np.repeat([str(session + 1) for session in range(sessions)], samples), identities),
    )
    truth = points.view(np.float64).reshape(-1, 23, 2)
    return PosedHands(hands, truth[:, :2], truth[:, 2:])


def _skin(rng: Generator) -> NDArray:
    """A palm's lines between the valleys and the wrist, and their reflections over the rest of the canvas."""
    palm = _palm(rng)
    top, left = round(_ORIGIN.imag) - 16, round(_ORIGIN.real) - len(palm) // 2
    bottom, right = _CANVAS - len(palm) - top, _CANVAS - len(palm) - left
    return cv2.copyMakeBorder(palm, top, bottom, left, right, cv2.BORDER_REFLECT)


def _on_canvas(points: NDArray) -> NDArray:
    """In sixteenths of a pixel, as OpenCV draws."""
    return np.rint(16 * (_ORIGIN + _SPACING * points)).view(np.float64).reshape(-1, 2).astype(np.int32)


def _outline(tips: NDArray) -> NDArray:
    mask = np.zeros((_CANVAS, _CANVAS), np.uint8)
    cv2.fillPoly(mask, [_on_canvas(_BODY)], (255,), cv2.LINE_AA, shift=4)
    for root, tip, width in zip(_on_canvas(_ROOTS).tolist(), _on_canvas(tips).tolist(), _WIDTHS, strict=True):
        cv2.line(mask, root, tip, (255,), round(width * _SPACING), cv2.LINE_AA, shift=4)
    return cv2.GaussianBlur(mask, (5, 5), 1.0)


def _capture(skin: NDArray, tips: NDArray, pose: NDArray, mirrored: bool, rng: Generator) -> tuple[NDArray, NDArray]:
    """The frame, and in it the two valleys and the 21 landmarks."""
    shift_x, shift_y, turn, zoom, gain = pose
    span = _SPACING * np.exp(0.06 * zoom + 0.2j * turn)
    midpoint = complex(FRAME[1] / 2 + 30 * shift_x, 0.48 * FRAME[0] + 12 * shift_y)
    across, down = (-span if mirrored else span) / _SPACING, 1j * span / _SPACING
    corner = midpoint - _ORIGIN.real * across - _ORIGIN.imag * down
    matrix = np.array([(across.real, down.real, corner.real), (across.imag, down.imag, corner.imag)])
    canvas = cv2.convertScaleAbs(skin * _outline(tips), alpha=np.exp(0.08 * gain) / 255)
    image = cv2.warpAffine(canvas, matrix, FRAME[::-1], borderMode=cv2.BORDER_REPLICATE)
    image = cv2.add(image, rng.integers(8, 16, FRAME, np.uint8))  # the ground, and the sensor's noise

    wrist, thumb, *knuckles = PLACES
    digits = np.linspace([thumb, *knuckles], tips[::-1], 4, axis=1)
    points = np.array([*((0.5, -0.5) if mirrored else (-0.5, 0.5)), wrist, *digits.flat])
    return image, midpoint + _SPACING * (points.real * across + points.imag * down)
