"""The one judgement of a capture: whether it can be used, why not, and which part of it is not skin."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.arrays import Array
from fastlbp.captures import PRESETS
from fastlbp.captures.grey import as_grey
from fastlbp.captures.quality.covers import find_cover
from fastlbp.captures.quality.filling import filled
from fastlbp.captures.quality.outline import shows_whole_hand
from fastlbp.captures.quality.texture import Texture
from fastlbp.errors import InputError
from fastlbp.kernels.images.signs import signs_of_cover
from fastlbp.kernels.images.survey import SIDE, Survey, survey
from fastlbp.threads import thread_map

MOST_COVERED = 0.55

_LEAST_SPOILED = 3  # cells; a speck makes nobody match
_IMAGES_A_TASK = 128
_LEAST_JUDGED_SIDE = 24  # a smaller image has too little texture to tell anything by


class Flaw(StrEnum):
    """Why a capture cannot be used, in words for the person at the sensor."""

    WHOLE_HAND = "it shows a whole hand, not a region of its skin"
    EMPTY = "no hand is seen: hold your hand in front of the sensor"
    DARK = "it is too dark: move closer, or add light"
    GLARE = "too much of it is overexposed: move back, or away from the light"
    COVERED = "too much of the hand is covered: uncover it, and hold it in the middle of the frame"
    UNEVEN = "the light falls off steeply across it: hold the hand flat, in the middle of the light"
    COARSE = "it is pixelated or too heavily compressed: capture it at a higher resolution or quality"
    PATTERN = "stripes or another pattern lie over it: shield the sensor from flickering light, and clean it"
    NOISE = "it is too noisy: add light"
    BLUR = "it is blurred: hold still, at the distance where the sensor is in focus"


_OF_THE_WHOLE = (Flaw.EMPTY, Flaw.UNEVEN, Flaw.COARSE)


class Judgement(NamedTuple):
    """Of one image."""

    flaw: Flaw | None = None
    weight: float = 1.0  # see `Texture.weight`
    covered: float = 0.0
    spoiled: Array | None = None  # (32, 32): the cells that must not count
    neutral: Array | None = None  # the image with those filled

    @property
    def cover(self) -> Array | None:
        return self.spoiled

    def reason(self, tolerated: frozenset[str]) -> str | None:
        return self.flaw.value if self.flaw and self.flaw.name not in tolerated else None


@dataclass(frozen=True, eq=False)
class Assessment:
    """What `assess` found, with one entry for each capture.

    Attributes
    ----------
    usable : ndarray of bool
        Whether the capture may be matched.
    reasons : list of str or None
        Why it may not, in words that a person at the sensor can act on.
    covered : ndarray of float
        The share of the ROI that shows no skin, from 0 to 1.
    """

    usable: NDArray[np.bool_]
    reasons: list[str | None]
    covered: NDArray[np.float64] = field(repr=False)

    def __len__(self) -> int:
        return len(self.usable)


def assess(rois: ArrayLike, *, preset: str = "palm") -> Assessment:
    """Judge captures: whether each can be used, why not, and how much of it is covered.

    Datasets, `extract` and every command apply this judgement themselves.

    Parameters
    ----------
    rois : array_like
        Grey regions of interest, shaped (n, h, w) or (h, w).
    preset : {"palm", "vein"}
        "vein" allows for the smoothness of dorsal veins and the dark ground beside them. Veins of ordinary contrast
        are recognised without it.

    Returns
    -------
    Assessment

    Examples
    --------
    >>> rois = fastlbp.synthetic_palms(1, 1).images
    >>> rois[1] = 0
    >>> fastlbp.assess(rois).usable.tolist()
    [True, False]
    """
    if preset not in PRESETS:
        raise InputError(f"preset must be {' or '.join(PRESETS)}, not {preset!r}")
    grey = as_grey(rois)
    stack = grey.reshape(-1, *grey.shape[-2:])
    reasons: list[str | None] = [None] * len(stack)
    covered = np.zeros(len(stack))

    def judge_some(first: int) -> None:
        for row, found in enumerate(judge(stack[first : first + _IMAGES_A_TASK], preset), first):
            reasons[row], covered[row] = found.flaw and found.flaw.value, found.covered

    thread_map(judge_some, range(0, len(stack), _IMAGES_A_TASK))
    return Assessment(np.array([reason is None for reason in reasons], bool), reasons, covered)


def featureless(images: ArrayLike) -> NDArray[np.bool_]:
    """Which images show no hand at all. `assess` also finds every other flaw.

    Parameters
    ----------
    images : array_like
        Grey images, shaped (n, h, w) or (h, w).

    Returns
    -------
    ndarray of bool, shaped (n,)
        True where an image is blank, saturated, smooth shading, or sensor noise alone.

    Examples
    --------
    >>> fastlbp.featureless(np.zeros((2, 128, 128))).tolist()
    [True, True]
    """
    grey = as_grey(images)
    stack, reasons = grey.reshape(-1, *grey.shape[-2:]), assess(grey).reasons
    found = np.array([reason in (Flaw.EMPTY, Flaw.GLARE) for reason in reasons], bool)
    for row in np.flatnonzero(~found & np.array(reasons, bool)):  # noise or steep shading may be named first
        found[row] = Texture.of(survey(_as_surveyed(stack[row : row + 1]))).empty()[0]
    return found


class Screened(NamedTuple):
    """Refused images are black, which matches nothing."""

    covered: Array  # (n, h, w) with covers as they are, for a method that masks them itself
    filled: Array  # with covers filled, for every other method
    flaws: list[Flaw | None]


def shows_whole_hands(images: Array) -> Array:
    return np.array([one.flaw is Flaw.WHOLE_HAND for one in judge(images, "palm")])


def screened(images: Array, preset: str) -> Screened:
    """A checked stack (n, h, w) as it may be scored. It is not copied unless an image changes."""
    covered = neutral = images
    judgements = judge(images, preset)
    for row, found in enumerate(judgements):
        if found.flaw or found.neutral is not None:
            if covered is images:
                covered, neutral = images.copy(), images.copy()
            if found.flaw:
                covered[row] = 0
            neutral[row] = 0 if found.flaw else found.neutral
    return Screened(covered, neutral, [found.flaw for found in judgements])


def judge(images: Array, preset: str) -> list[Judgement]:
    """`images` are a checked stack (n, h, w), few enough to stay in cache."""
    if min(images.shape[1:]) < _LEAST_JUDGED_SIDE:
        return [Judgement() if np.ptp(image) else Judgement(Flaw.EMPTY, covered=1.0) for image in images]
    found = survey(_as_surveyed(images))
    texture = _texture(found, images)
    judgements, like_veins, dorsal = _by_texture(texture, preset), texture.like_veins(), texture.dorsal()
    # Veins are allowed more than a palm is. A palm's cover can look like them, so only the rest of it may tell.
    for row in np.flatnonzero(signs_of_cover(found, preset == "vein").any()).tolist():
        one = found.take(slice(row, row + 1))
        with_cover, rest_is_veins = _by_cover(images[row], one, preset, preset == "vein")
        refused = with_cover and with_cover.flaw
        if preset != "vein" and rest_is_veins and (like_veins if refused else dorsal)[row]:
            with_cover, _ = _by_cover(images[row], one, preset, True)
        if with_cover:  # masking the worst parts of these flaws would hide them, and leave the rest
            whole = judgements[row].flaw if judgements[row].flaw in _OF_THE_WHOLE else None
            judgements[row] = with_cover._replace(flaw=with_cover.flaw or whole)
    return judgements


def _texture(found: Survey, images: Array) -> Texture:
    texture = Texture.of(found)
    if min(images.shape[-2:]) < SIDE:  # enlarging smooths it
        texture = texture._replace(roughness=np.ones_like(texture.roughness))
    return texture


def _by_texture(texture: Texture, preset: str) -> list[Judgement]:
    veins = texture.like_veins() | (preset == "vein")
    blurred, patterned = texture.blurred(veins), texture.patterned()
    causes = {  # the first that holds is named
        Flaw.EMPTY: texture.empty() & (texture.contrast < 0.004),
        Flaw.UNEVEN: texture.unevenly_lit(),
        Flaw.COARSE: texture.coarse(),
        Flaw.NOISE: texture.noisy(),
        Flaw.PATTERN: (patterned & ~(blurred & (texture.sharpness < 0.37))) | texture.empty(),
        Flaw.BLUR: blurred,
        Flaw.DARK: texture.too_dark(),
    }
    flaws = [*causes, None]
    firsts = np.argmax([*causes.values(), np.ones(len(veins), bool)], axis=0).tolist()
    weights = texture.weight(texture.dorsal() | (preset == "vein")).tolist()
    return [Judgement(flaws[k], weight) for k, weight in zip(firsts, weights, strict=True)]


def _by_cover(image: Array, found: Survey, preset: str, veins: bool) -> tuple[Judgement | None, bool]:
    """None if nothing covers the image. Also gives whether what is left may be dorsal veins."""
    hidden, spoiled = find_cover(found, veins)
    covered = float(hidden.mean())
    if spoiled.sum() < _LEAST_SPOILED:
        return None, False
    if shows_whole_hand(found.level[0], found.detail[0], covered):
        return Judgement(Flaw.WHOLE_HAND, covered=covered), False
    if covered > MOST_COVERED or spoiled.mean() > 0.85:
        glare = (found.level > 250).sum() > hidden.sum() / 2
        return Judgement(Flaw.GLARE if glare else Flaw.EMPTY if covered > 0.95 else Flaw.COVERED, covered=covered), True
    # The cover's edges would hide the other flaws, so those are judged without it.
    neutral = filled(image, spoiled)
    texture = _texture(survey(_as_surveyed(neutral[np.newaxis])), image)
    (rest,) = _by_texture(texture, preset)
    return rest._replace(covered=covered, spoiled=spoiled, neutral=neutral), bool(rest.flaw or texture.like_veins()[0])


def _as_surveyed(images: Array) -> Array:
    """8 bits at 128×128. A deeper image uses an unknown part of its range, so it is given an ordinary exposure."""
    if images.dtype == np.uint8 and images.shape[1:] == (SIDE, SIDE):
        return images
    out = np.empty((len(images), SIDE, SIDE), np.uint8)
    for target, image in zip(out, images, strict=True):
        reduced = min(image.shape) >= SIDE
        image = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA if reduced else cv2.INTER_LINEAR)
        if image.dtype != np.uint8:
            image = image - 2 * min(image.min(), 0)
            high = image.max()
            image = np.rint(image if 64 <= high <= 255 else image * (240 / (high or 1)))
        target[:] = image
    return out
