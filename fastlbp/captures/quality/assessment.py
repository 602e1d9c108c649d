"""Judges a capture: which flaws it has, and which of its cells are not skin. `limits` explains the terms."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from itertools import compress
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.arrays import Array
from fastlbp.captures.grey import as_grey
from fastlbp.captures.quality import skin
from fastlbp.captures.quality.limits import LIMITS, Limits
from fastlbp.captures.quality.skin import Spectrum
from fastlbp.errors import one_of
from fastlbp.kernels.features.gabor import gabor_filters, gabor_waves
from fastlbp.kernels.features.grid import FoldedBank, fold_bank, grid_responses
from fastlbp.kernels.images.survey import CELLS, SIDE, Survey, redundancy, survey
from fastlbp.threads import thread_map

_IMAGES_A_TASK = 64
_LEAST_JUDGED_SIDE = 24  # a smaller image has too little texture to be judged
_NOISE_GRAIN = 3.2  # the grain of white noise, divided by the amplitude of its waves among the cells

Verdict = TypeVar("Verdict")


class Flaw(StrEnum):
    """Why a capture cannot be used, in words for the person at the sensor."""

    WHOLE_HAND = "it shows a whole hand, not a region of its skin"
    EMPTY = "no hand is seen: hold your hand in front of the sensor"
    GLARE = "too much of it is overexposed: move back, or away from the light"
    COVERED = "too much of the hand is covered: uncover it, and hold it in the middle of the frame"
    UNEVEN = "the light falls off steeply across it: hold the hand flat, in the middle of the light"
    PIXELATED = "it is made of large flat blocks: capture it at a higher resolution or quality"
    NOISE = "it is too noisy: add light"
    PATTERN = "stripes or another pattern lie over it: shield the sensor from flickering light, and clean it"
    BLUR = "it is blurred: hold still, at the distance where the sensor is in focus"
    DARK = "it is too dark: move closer, or add light"
    COARSE = "it has too few grey levels or too little detail: raise the contrast, the resolution or the quality"


class Judgement(NamedTuple):
    """What was found in one image."""

    preset: str
    flaws: tuple[Flaw, ...] = ()  # with the most serious first
    weight: float = 1.0  # from 0 to 1; it is low where the bits repeat each other, so that they agree more by chance
    mask: Array | None = None  # (32, 32): the cells that say nothing of the hand
    flawed: Array | None = None  # (32, 32): those of them that are certainly not skin, and so may be filled
    cover: Array | None = None  # (32, 32): a large plain cover, which was smoothed over before the rest was judged
    signs: Array | None = None  # (6, 32, 32): the signs of the filters' responses, if the image was judged as it is

    def reason(self, tolerated: Collection[str] = ()) -> str | None:
        return next((flaw.value for flaw in self.flaws if flaw not in tolerated), None)

    @property
    def covered(self) -> float:
        cells = self.flawed if self.cover is None else self.cover
        return 1.0 if Flaw.EMPTY in self.flaws else 0.0 if cells is None else float(cells.mean())


@dataclass(frozen=True, eq=False)
class Assessment:
    """The result of `assess`, with one entry for each capture.

    Attributes
    ----------
    usable : ndarray of bool
        Whether every method may match the capture. `elastic` also accepts blurred, dark and noisy ones.
    reasons : list of str or None
        Why the capture is not usable, in words that a person at the sensor can act on.
    covered : ndarray of float
        The share of the ROI that shows no skin, from 0 to 1.

    Examples
    --------
    >>> fastlbp.assess(fastlbp.synthetic_palms(1, 1).images).reasons
    [None, None]
    """

    usable: NDArray[np.bool_]
    reasons: list[str | None]
    covered: NDArray[np.float64] = field(repr=False)

    def __len__(self) -> int:
        return len(self.usable)

    def __bool__(self) -> bool:
        """Say whether there are captures, and all can be used."""
        return bool(len(self) and self.usable.all())


def assess(rois: ArrayLike, *, preset: str = "palm") -> Assessment:
    """Judge captures: whether each can be used, why not, and how much of it is covered.

    `compare`, `recognise` and galleries apply this judgement themselves.

    Parameters
    ----------
    rois : array_like
        Grey regions of interest, shaped (n, h, w) or (h, w).
    preset : {"palm", "vein"}
        "vein" allows for the smoothness of dorsal veins. Veins of ordinary contrast are recognised without it.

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
    one_of("preset", preset, LIMITS)
    judgements = _in_batches(lambda images: judge(images, preset), rois)
    reasons = [judgement.reason() for judgement in judgements]
    usable = np.array([reason is None for reason in reasons], bool)
    return Assessment(usable, reasons, np.array([judgement.covered for judgement in judgements]))


def featureless(images: ArrayLike) -> NDArray[np.bool_]:
    """Find the images that show no hand at all. `assess` also finds every other flaw.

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
    return np.array([flaw is Flaw.EMPTY for flaw in _in_batches(lack_of_skin, images)], bool)


def _in_batches(examine: Callable[[Array], list[Verdict]], images: ArrayLike) -> list[Verdict]:
    grey = as_grey(images)
    stack = grey.reshape(-1, *grey.shape[-2:])
    batches = thread_map(lambda at: examine(stack[at : at + _IMAGES_A_TASK]), range(0, len(stack), _IMAGES_A_TASK))
    return [verdict for batch in batches for verdict in batch]


def flat_images(images: Array) -> list[Flaw | None]:
    return [None if np.ptp(image) else Flaw.EMPTY for image in images]


def lack_of_skin(images: Array) -> list[Flaw | None]:
    """Say which images of a stack (n, h, w) have no region of skin. An experiment looks for nothing else."""
    if min(images.shape[1:]) < _LEAST_JUDGED_SIDE:
        return flat_images(images)
    cells = survey(_as_surveyed(images))
    return _lack_of_skin(cells, Spectrum.of(cells.level))


def shows_whole_hands(images: Array) -> Array:
    """Mark the images of a stack (n, h, w) that show a whole hand."""
    return np.array([flaw is Flaw.WHOLE_HAND for flaw in lack_of_skin(images)])


def _lack_of_skin(cells: Survey, spectrum: Spectrum) -> list[Flaw | None]:
    marks = zip(skin.empty_frames(cells, spectrum, Limits()), skin.whole_hands(cells.level, Limits()), strict=True)
    return [Flaw.EMPTY if empty else Flaw.WHOLE_HAND if whole else None for empty, whole in marks]


def judge(images: Array, preset: str) -> list[Judgement]:
    """Judge a stack (n, h, w) that is small enough to stay in the CPU's cache."""
    if min(images.shape[1:]) < _LEAST_JUDGED_SIDE:
        return [Judgement(preset, (flaw,) if flaw else ()) for flaw in flat_images(images)]
    limits, surveyed = LIMITS[preset], _as_surveyed(images)
    pixels = surveyed.copy()
    cells = survey(pixels)
    spectrum, level = Spectrum.of(cells.level), skin.skin_value(cells.level)

    # Large plain covers are smoothed away first, because their edges would disturb the filters.
    covers = skin.plain_covers(cells, limits)
    covered, clipped = covers.mean(axis=(1, 2)), (cells.level > limits.clipped).mean(axis=(1, 2))
    smoothed = (covered >= limits.least_smoothed) & (covered <= limits.most_masked)
    for index in np.flatnonzero(smoothed):
        pixels[index] = skin.smoothed_over(pixels[index], covers[index])

    responses = _responses(pixels, preset)
    energy = np.sqrt(np.einsum("npyx,npyx->nyx", responses, responses) / responses.shape[1])
    masks = flawed = skin.masks_of(energy, level, covers, smoothed, limits)
    masked = masks.mean(axis=(1, 2))
    if (rows := masked > 0).any():
        flawed = masks.copy()
        flawed[rows] = skin.masks_of(energy[rows], level[rows], covers[rows], smoothed[rows], limits, limits.certain)

    repeats = _relative_redundancy(responses, masks, limits)
    weights, repetitive = 1 / np.maximum(repeats, 1), repeats > limits.most_redundancy
    strong = energy.mean(axis=(1, 2)) > limits.vein_contrast * level
    if preset != "vein" and (rows := repetitive & strong & (spectrum.slope > limits.blurred_slope)).any():
        # Dorsal veins are repetitive under a palm's filters, but not under their own.
        repeats = _relative_redundancy(_responses(pixels[rows], "vein"), masks[rows], LIMITS["vein"])
        repetitive[rows] = repeats > LIMITS["vein"].most_redundancy

    hidden = masked > limits.most_masked
    tests = {Flaw.GLARE: hidden & (clipped > covered / 2), Flaw.COVERED: hidden}
    tests |= _flaws_of_texture(cells, spectrum, energy * ~masks, repetitive, covered, limits)
    no_skin, signs = _lack_of_skin(cells, spectrum), responses > 0 if surveyed is images else [None] * len(images)
    return [
        Judgement(
            preset,
            flaws=tuple(filter(None, [no_skin[row], *compress(tests, failed)])),
            weight=float(weights[row]),
            mask=masks[row] if masked[row] else None,
            flawed=flawed[row] if masked[row] and flawed[row].any() else None,
            cover=covers[row] if smoothed[row] else None,
            signs=signs[row],
        )
        for row, failed in enumerate(np.transpose(list(tests.values())).tolist())
    ]


def _flaws_of_texture(
    cells: Survey, spectrum: Spectrum, energy: Array, repetitive: Array, covered: Array, limits: Limits
) -> dict[Flaw, Array]:
    """Mark the images that have each flaw. Cells that are masked have no energy here."""
    unmasked = np.maximum(np.count_nonzero(energy, axis=(1, 2)), 1)
    mean, square = energy.sum(axis=(1, 2)) / unmasked, np.square(energy).sum(axis=(1, 2)) / unmasked
    low, level, high = np.maximum(skin.quantiles(cells.level, 0.3, 0.6, 0.9), 1)
    ties = (cells.ties - covered) / np.maximum(1 - covered, 1e-3)
    noisy = cells.grain**2 / (_NOISE_GRAIN * np.maximum(spectrum.short, 1e-3)) > limits.most_noise * level
    smooth = np.minimum(spectrum.slope, spectrum.whole_slope) > limits.blurred_slope
    even = square < (1 + limits.least_variation**2) * mean**2
    waves = (unmasked == CELLS**2) & ~noisy & (even | (spectrum.whole_slope < limits.least_slope))
    repetitive = repetitive | ((covered == 0) & (spectrum.tone() > limits.most_tone))  # a cover's edge has one too
    return {
        Flaw.PIXELATED: (ties > limits.pixelated_ties) & (cells.step.max(axis=(1, 2)) > limits.pixelated_step),
        Flaw.UNEVEN: (np.minimum(high / level, level / low) > limits.most_falloff) & (covered < limits.least_smoothed),
        Flaw.NOISE: noisy,
        Flaw.PATTERN: (waves | repetitive) & ~(repetitive & smooth),
        Flaw.BLUR: repetitive & smooth,
        Flaw.DARK: (ties > limits.most_ties) & (level < limits.dim_level),
        Flaw.COARSE: ties > limits.most_ties,
    }


def _relative_redundancy(responses: Array, masks: Array, limits: Limits) -> Array:
    """Measure how much the responses repeat each other. By Bartlett's formula, chance agreement then varies more.

    Fewer cells give noisier correlations, so the result is corrected for the cells that are masked.
    """
    return redundancy(responses, masks) * np.sqrt(1 - masks.mean(axis=(1, 2))) / limits.usual_redundancy


def _responses(pixels: Array, preset: str) -> Array:
    return grid_responses(pixels, _bank(preset), SIDE // CELLS)


def judging_filters(preset: str) -> Array:
    """Give six Gabor filters, which extend to three standard deviations."""
    limits = LIMITS[preset]
    return gabor_filters(*gabor_waves(limits.frequency, limits.sigma, 2 * round(3 * limits.sigma) + 1, 6))


@cache
def _bank(preset: str) -> FoldedBank:
    return fold_bank(judging_filters(preset))


def _as_surveyed(images: Array) -> Array:
    """Bring images to 8 bits at 128×128. A deeper one may use any part of its range, so it gets a usual exposure."""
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
