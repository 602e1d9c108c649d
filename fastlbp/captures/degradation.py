"""Degrades an ROI in a repeatable way, to measure how a method's errors grow with the damage."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.errors import InputError, real_number, whole_number
from fastlbp.keywords import advice

_MOST_LEVELS = 100


def _blurred(image: Array, sigma: float, random: Generator) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _noisy(image: Array, deviation: float, random: Generator) -> Array:
    return image + deviation * random.standard_normal(image.shape, np.float32)


def _compressed(image: Array, quality: float, random: Generator) -> Array:
    file = cv2.imencode(".jpg", cv2.convertScaleAbs(image), (cv2.IMWRITE_JPEG_QUALITY, int(quality)))[1]
    return np.asarray(cv2.imdecode(file, cv2.IMREAD_GRAYSCALE), np.float32)


def _moved(image: Array, degrees: float, shift: complex) -> Array:
    height, width = image.shape
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    matrix[:, 2] = matrix[:, 2] + np.array([shift.real, shift.imag])
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def _rotated(image: Array, degrees: float, random: Generator) -> Array:
    return _moved(image, degrees * random.choice((-1, 1)), 0)


def _shifted(image: Array, pixels: float, random: Generator) -> Array:
    return _moved(image, 0, pixels * np.exp(2j * np.pi * random.random()))


def _covered(image: Array, percent: float, random: Generator) -> Array:
    from_side = np.rot90(image, int(random.integers(4)))
    from_side[: round(len(from_side) * percent / 100)] = 0
    return image


class Kind(NamedTuple):
    unit: str
    levels: tuple[float, ...]  # the usual ones, with the mildest first
    limits: tuple[float, float]  # the lowest and the highest level that can be applied
    apply: Callable[[Array, float, Generator], Array]


KINDS = {
    "blur": Kind("σ in pixels", (0.5, 1, 1.5, 2, 3), (0.1, 100), _blurred),
    "noise": Kind("σ in grey levels", (2, 4, 8, 12, 16), (0, 255), _noisy),
    "jpeg": Kind("quality", (90, 70, 50, 30, 10), (1, 100), _compressed),
    "rotation": Kind("degrees", (2, 4, 8, 12, 16), (0, 180), _rotated),
    "shift": Kind("pixels", (2, 4, 8, 16, 24), (0, 2048), _shifted),
    "cover": Kind("% of the area", (5, 10, 20, 30, 40), (0, 100), _covered),
}


def levels_of(degrade: Any) -> dict[str, tuple[float, ...]]:
    """Check what a user asks for: a kind, a list of kinds, or their levels by kind. None means the usual levels."""
    if not isinstance(degrade, Mapping):
        degrade = dict.fromkeys([degrade] if isinstance(degrade, str) else degrade or ())
    chosen = {}
    for kind, given in degrade.items():
        if kind not in KINDS:
            raise InputError(f"{advice('degrade= takes')} {', '.join(KINDS)}, not {kind!r}")
        given = KINDS[kind].levels if given is None else given
        levels = given if isinstance(given, list | tuple | range) or np.ndim(given) else [given]
        if not 0 < len(levels) <= _MOST_LEVELS:
            raise InputError(f"{advice('degrade= takes')} 1 to {_MOST_LEVELS} levels of {kind}")
        check: Any = whole_number if kind == "jpeg" else real_number
        for level in levels:
            check(f"a level of {kind} ({KINDS[kind].unit})", level, *KINDS[kind].limits)
        chosen[kind] = tuple(dict.fromkeys(np.asarray(levels).tolist()))
    return chosen


class Degradation(NamedTuple):
    kind: str
    level: float
    seed: int

    def apply(self, image: Array) -> Array:
        """Degrade an image. The randomness depends only on the seed and the pixels, so any worker gives the same."""
        random = np.random.default_rng([self.seed, xxh3_64_intdigest(image.tobytes())])
        result = KINDS[self.kind].apply(image.astype(np.float32), self.level, random)
        return np.rint(result).clip(0, 255).astype(np.uint8) if image.dtype == np.uint8 else result
