"""Flaws that two captures can share, and the ways in which good captures differ on other sensors.

Each takes a 128×128 ROI as float32. A flaw lies at the same place in every image, as a sensor's own would; only its
noise is drawn anew.
"""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Spoil = Callable[[NDArray, Generator], NDArray]

SIDE = 128
_Y, _X = np.mgrid[:SIDE, :SIDE].astype(np.float32)
_RADIUS = np.hypot(_X - 63.5, _Y - 63.5)


def spoiled(images: NDArray, spoil: Spoil, seed: int = 0) -> NDArray[np.uint8]:
    rng = np.random.default_rng(seed)
    return np.stack([_bytes(spoil(image.astype(np.float32), rng)) for image in images])


def _bytes(image: NDArray) -> NDArray[np.uint8]:
    return np.rint(image).clip(0, 255).astype(np.uint8)


def _blur(image: NDArray, sigma: float) -> NDArray:
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma)


def _noise(rng: Generator, sigma: float) -> NDArray:
    return sigma * rng.standard_normal((SIDE, SIDE), np.float32)


def _jpeg(image: NDArray, quality: int) -> NDArray:
    return cv2.imdecode(cv2.imencode(".jpg", _bytes(image), (cv2.IMWRITE_JPEG_QUALITY, quality))[1], 0)


def _moved(image: NDArray, degrees: float, scale: float = 1, shift: NDArray | int = 0, border: int = 0) -> NDArray:
    matrix = cv2.getRotationMatrix2D((63.5, 63.5), degrees, scale)
    matrix[:, 2] += shift
    return cv2.warpAffine(image, matrix, (SIDE, SIDE), borderMode=border)


def _motion(length: int, degrees: float) -> Spoil:
    line = np.zeros((length, length), np.float32)
    line[length // 2] = 1
    line = cv2.warpAffine(line, cv2.getRotationMatrix2D((length // 2, length // 2), degrees, 1), line.shape)
    return lambda x, rng: cv2.filter2D(x, -1, line / line.sum()) + _noise(rng, 1.5)


def _pixelated(size: int) -> Spoil:
    side = SIDE // size

    def spoil(x: NDArray, rng: Generator) -> NDArray:
        small = cv2.resize(x, (side, side), interpolation=cv2.INTER_AREA)
        return cv2.resize(small, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST)

    return spoil


def _fixed_texture(sigma: float) -> NDArray:
    texture = _blur(_noise(np.random.default_rng(7), 1), sigma)
    return texture / texture.std()


def _text() -> NDArray:
    page = np.zeros((SIDE, SIDE), np.uint8)
    cv2.putText(page, "CAM 01", (8, 70), cv2.FONT_HERSHEY_SIMPLEX, 0.9, (1,), 2)
    return page > 0


def _cover(shape: NDArray, shade: Spoil, softness: float = 0) -> Spoil:
    share = _blur(shape, softness) if softness else shape.astype(np.float32)
    return lambda x, rng: x + share * (shade(x, rng) - x)


def _added(pattern: NDArray) -> Spoil:
    return lambda x, rng: x + pattern


def _defocus(sigma: float, noise: float) -> Spoil:
    return lambda x, rng: _blur(x, sigma) + _noise(rng, noise)


_CLOTH, _DIRT = _fixed_texture(1.5), _fixed_texture(2.5)

# None is more than a quarter of the image.
SHAPES = {
    "left strip": _X < 32,
    "bottom strip": _Y >= 96,
    "thin strip": _Y < 12,
    "quadrant": (_X < 64) & (_Y < 64),
    "far quadrant": (_X >= 64) & (_Y >= 64),
    "corner": _X + (127 - _Y) < 89,
    "disc": _RADIUS < 36,
    "small disc": np.hypot(_X - 80, _Y - 50) < 18,
    "middle bar": abs(_X - 63.5) < 16,
    "slanted bar": abs(_X - 0.6 * _Y - 25) < 12,
    "frame of 8": np.maximum(abs(_X - 63.5), abs(_Y - 63.5)) > 56,
}
SHADES: dict[str, Spoil] = {
    "black": lambda x, rng: 0 * x,
    "white": lambda x, rng: 0 * x + 255,
    "grey": lambda x, rng: 0 * x + 128,
    "dark noisy": lambda x, rng: 12 + _noise(rng, 2),
    "skin-grey noisy": lambda x, rng: np.median(x) + _noise(rng, 2),
}
# Each shape in black, and in two of the other shades by turns.
COVERS = {
    f"{shade} {shape}": _cover(SHAPES[shape], SHADES[shade])
    for k, shape in enumerate(SHAPES)
    for shade in ("black", *list(SHADES)[1 + k % 2 :: 2])
}

_BARS = (abs(_X - 40) < 2) | (abs(_Y - 0.4 * _X - 50) < 2)
_SPOT = np.exp(-((_X - 70) ** 2 + (_Y - 55) ** 2) / (2 * 20**2))
_FINGER = np.hypot(np.maximum(_X - 60, 0), _Y - 0.2 * _X - 60) / 20
_LIGHTS = (30, 40), (90, 35), (70, 95)
_LAMP = 160 * np.exp(-(_RADIUS**2) / 9000)

FAMILIES: dict[str, dict[str, Spoil]] = {
    "Plain covers": COVERS,
    "Frames and corners": {
        **{f"black frame of {k}": lambda x, rng, k=k: np.pad(x[k:-k, k:-k], k) for k in (1, 2, 4)},
        "white frame of 1": lambda x, rng: np.pad(x[1:-1, 1:-1], 1, constant_values=255),
        **{f"corners of a {k}° turn": lambda x, rng, k=k: _moved(x, k) for k in (3, 10, 25)},
        "turned strip": _cover(_X + 0.2 * _Y < 36, SHADES["black"]),
        "round window": _cover(_RADIUS > 64, SHADES["black"]),
    },
    "Large covers": {
        "black half": _cover(_X < 64, SHADES["black"]),
        "grey lower half": _cover(_Y >= 64, SHADES["grey"]),
        "black frame of 16": lambda x, rng: np.pad(x[16:-16, 16:-16], 16),
        "black three quarters": _cover(_X < 96, SHADES["black"]),
    },
    "Soft or patterned covers": {
        "soft black strip": _cover(SHAPES["left strip"], SHADES["black"], 3),
        "nearly sharp strip": _cover(_X < 30, SHADES["black"], 1),
        "black strip as JPEG": lambda x, rng: _jpeg(np.where(_X < 30, 0, x), 60),
        "soft black disc": _cover(_RADIUS < 28, SHADES["dark noisy"], 3),
        "soft grey quadrant": _cover(SHAPES["quadrant"], lambda x, rng: 128 + _noise(rng, 2), 3),
        "cloth strip": _cover(SHAPES["left strip"], lambda x, rng: 110 + 30 * _CLOTH),
        "chequered quadrant": _cover(SHAPES["quadrant"], lambda x, rng: 60 + 120 * ((_X // 8 + _Y // 8) % 2)),
        "striped strip": _cover(SHAPES["bottom strip"], lambda x, rng: np.median(x) + 25 * np.sin(_X / 2)),
        "ramp strip": _cover(SHAPES["bottom strip"], lambda x, rng: 60 + _X + _noise(rng, 2)),
        "finger": _cover(_FINGER < 1, lambda x, rng: 150 - 60 * _FINGER**2 + _noise(rng, 2), 1.5),
        "sticker": _cover(np.maximum(abs(_X - 50), abs(_Y - 70)) < 26, lambda x, rng: 190 + 25 * _DIRT),
        "static strip": _cover(SHAPES["left strip"], lambda x, rng: rng.uniform(0, 255, x.shape)),
    },
    "Thin marks": {
        "black bars": _cover(_BARS, SHADES["black"]),
        "skin-grey bars": _cover(_BARS, SHADES["skin-grey noisy"]),
        "white text": _cover(_text(), SHADES["white"]),
        "skin-grey text": _cover(_text(), SHADES["skin-grey noisy"]),
        "white scratches": _cover((_X + 0.7 * _Y) % 45 < 1.5, SHADES["white"]),
        "black grid": _cover((_X % 32 == 16) | (_Y % 32 == 16), SHADES["black"]),
        "dark hair": _cover(abs(_Y - 60 - 25 * np.sin(_X / 20)) < 1.2, lambda x, rng: 0.4 * x, 0.7),
        "dust": _cover(_DIRT > 2, lambda x, rng: 0.4 * x, 1),
    },
    "Shadows": {
        "hard shadow": _cover(_X + 0.3 * _Y < 55, lambda x, rng: 0.5 * x),
        "soft shadow": _cover(_X + 0.3 * _Y < 55, lambda x, rng: 0.5 * x, 4),
        "soft shadow bar": _cover(abs(_X - 0.3 * _Y - 45) < 4, lambda x, rng: 0.65 * x, 2),
        "shadows of a grille": _cover((_X + 0.3 * _Y) % 40 < 8, lambda x, rng: 0.75 * x, 2),
    },
    "Glare and overexposure": {
        "glare spot": _added(220 * _SPOT),
        "faint glare spot": _added(70 * _SPOT),
        "glare streak": _added(200 * np.exp(-((_X + 0.5 * _Y - 90) ** 2) / (2 * 7**2))),
        "three highlights": _added(sum(180 * np.exp(-((_X - a) ** 2 + (_Y - b) ** 2) / 98) for a, b in _LIGHTS)),
        "veiling glare": lambda x, rng: 0.3 * x + 170,
        **{f"{k}% saturated": lambda x, rng, k=k: x * (255 / np.percentile(x, 100 - k)) for k in (30, 50, 80)},
    },
    "Darkness and vignettes": {
        **{f"gain {k}": lambda x, rng, k=k: k * x for k in (0.1, 0.25)},
        "gain 0.25, noisy": lambda x, rng: 0.25 * x + _noise(rng, 2),
        **{f"vignette of σ {k}": lambda x, rng, k=k: x * np.exp(-(_RADIUS**2) / (2 * k**2)) for k in (35, 60)},
    },
    "Defocus": {
        **{f"defocus σ {k}": _defocus(k, 0) for k in (1.5, 2, 3, 6)},
        **{f"defocus σ {k}, noisy": _defocus(k, 1.5) for k in (1.5, 2, 3, 4, 6)},
        "defocus σ 2, faintly noisy": _defocus(2, 0.7),
        "half out of focus": _cover(_X < 64, _defocus(4, 1), 4),
    },
    "Motion": {f"motion of {k} at {angle}°": _motion(k, angle) for k in (5, 9, 15, 25) for angle in (0, 60)},
    "Stripes, rings and mesh": {
        **{f"stripes of {k}": _added(k * np.sin(_X / 2)) for k in (1, 2, 4, 10, 40)},
        **{f"slanted stripes of {k}": _added(k * np.sin((_X + 2 * _Y) / 6)) for k in (2, 6)},
        "flicker": lambda x, rng: x * (1 + 0.1 * np.sin(_Y / 3 + rng.uniform(0, 7))),
        **{f"rings of {k}": _added(k * np.sin(_RADIUS / 2)) for k in (2, 4, 15)},
        **{f"mesh of {k}": _added(k * (np.sin(_X / 2) + np.sin(_Y / 2))) for k in (2, 8)},
        "chequers of 10": _added(20 * ((_X // 12 + _Y // 12) % 2 - 0.5)),
        "wide bands of 20": _added(20 * np.sin(_Y / 6)),
        "chirp of 12": _added(12 * np.sin(_RADIUS**2 / 160)),
        "scan lines": _added(6 * (_Y % 2)),
        "column noise": _added(4 * _noise(np.random.default_rng(3), 1)[0]),
    },
    "A fixed texture": {f"overlay of {k}": _added(k * _DIRT) for k in (2, 5, 12)},
    "Noise": {
        **{f"noise of {k}": lambda x, rng, k=k: x + _noise(rng, k) for k in (4, 8, 16, 40)},
        "salt and pepper": lambda x, rng: np.where(rng.random(x.shape) < 0.03, 255 * rng.integers(2, size=x.shape), x),
    },
    "Pixelation and JPEG": {
        **{f"pixels of {k}": _pixelated(k) for k in (2, 3, 4, 8)},
        **{f"JPEG quality {k}": lambda x, rng, k=k: _jpeg(x, k) for k in (3, 10, 20)},
        "16 grey levels": lambda x, rng: x // 16 * 16,
    },
    "Empty frames": {
        **{f"lamp, JPEG {k}": lambda x, rng, k=k: _jpeg(_LAMP + _noise(rng, 2), k) for k in (30, 75, 95)},
        "wall, JPEG 75": lambda x, rng: _jpeg(90 + 0.4 * _X + _noise(rng, 4), 75),
        "night, JPEG 75": lambda x, rng: _jpeg(8 + _noise(rng, 3), 75),
    },
}
FLAWS = {name: spoil for family in FAMILIES.values() for name, spoil in family.items()}


def _infrared(x: NDArray, rng: Generator) -> NDArray:
    """Faint and smooth: the median of |G₂ − G₄| is 0.35 to 0.6 grey levels."""
    soft = _blur(x, 1.2)
    gain = rng.uniform(0.35, 0.6) / np.median(abs(_blur(soft, 2) - _blur(soft, 4)))
    return rng.uniform(90, 180) + gain * (soft - np.median(soft)) + _noise(rng, rng.uniform(0.5, 1))


def _dark_corners(x: NDArray, rng: Generator) -> NDArray:
    corners = np.minimum(_X, 127 - _X) + _Y < rng.uniform(15, 49)
    return _cover(corners, SHADES["dark noisy"], rng.uniform(0.7, 3))(x, rng)


def _loosely_cut(x: NDArray, rng: Generator) -> NDArray:
    scale = np.exp(rng.uniform(-0.13, 0.13))
    return _moved(x, rng.uniform(-6, 6), scale, rng.uniform(-12, 12, 2), cv2.BORDER_REFLECT)


def _ground_at_the_edge(x: NDArray, rng: Generator) -> NDArray:
    ground = np.rot90(rng.uniform(0, 8) + rng.uniform(0, 0.003) * (_Y - rng.uniform(30, 98)) ** 2 > _X, rng.integers(4))
    return _cover(ground, SHADES["dark noisy"], rng.uniform(0.7, 3))(x, rng)


# Applied to palms. These are good captures, and must not be refused.
SENSORS: dict[str, Spoil] = {
    "infrared": _infrared,
    "infrared as JPEG": lambda x, rng: _jpeg(_infrared(x, rng), int(rng.integers(75, 96))),
    "JPEG blocking": lambda x, rng: _jpeg(x, int(rng.integers(40, 80))),
    "dark corners": _dark_corners,
    "up to 40% saturated": lambda x, rng: x * (255 / np.percentile(x, rng.uniform(60, 99))),
    "dim": lambda x, rng: x * (75 / np.median(x)),
    "bright": lambda x, rng: x + (rng.uniform(200, 246) - np.median(x)),
    "grainy": lambda x, rng: x + _noise(rng, rng.uniform(1, 4)),
    "loosely cut": _loosely_cut,
    "ground at the edge": _ground_at_the_edge,
}
