"""Flaws of the whole image: whether its texture is that of a hand in focus.

The limits leave room for infrared sensors, whose good captures are faint and smooth, and for grainy or compressed ones.
"""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.images.summary import summary
from fastlbp.kernels.images.survey import FREQUENCIES, LAGS, SPAN, Survey

_DOWN, _ACROSS = np.meshgrid(*FREQUENCIES, indexing="ij")
_RADII = np.hypot(_DOWN, _ACROSS)
_PAST_SHADING = (2 * (_RADII > 3.5) * (_DOWN > 0) * (_ACROSS.min() < _ACROSS)).astype(np.float32)
_DORSAL = (0.006, 0.012), (0.33, 0.39)  # the most sharpness at each contrast
_TO_EQUAL_LAGS = np.array([(2 / np.hypot(*lag)) ** 0.7 for lag in LAGS], np.float32)


def _passbands(frequency: float = 0.085, sigma: float = 6) -> Array:
    """(512, 6): the power that six Gabor filters take from each wave of the spectrum, over what the band takes."""
    angles = np.arange(6) * np.pi / 6
    down, across = (waves.reshape(-1, 1) / SPAN for waves in (_DOWN, _ACROSS))
    blur, squares = -2 * np.pi**2, down**2 + across**2
    gabor = sum(
        np.exp(blur * sigma**2 * ((down - f * np.sin(angles)) ** 2 + (across - f * np.cos(angles)) ** 2))
        for f in (frequency, -frequency)
    )
    band = np.exp(blur * 2.3 * squares) * (1 - np.exp(blur * 6 * squares))
    return (gabor**2 / (band**2 + 0.003) * np.where(down == 0, 0.5, 1)).astype(np.float32)


# The spectrum holds half of the plane, and its first row both halves.
_RINGS = np.where(_DOWN == 0, 1, 2) * (np.rint(_RADII) == np.arange(16)[:, np.newaxis, np.newaxis])
_BANDS = np.ascontiguousarray(np.concatenate([_RINGS.reshape(len(_RINGS), -1), _passbands().T]), np.float32)


class Texture(NamedTuple):
    """Each is shaped (n,)."""

    level: Array
    contrast: Array  # detail over level: 0.009 for palm prints, and down to 0.002 in infrared
    sharpness: Array  # how often the band changes sign in four pixels: 0.43 for palm prints, 0.28 for dorsal veins
    evenness: Array  # the least of that in any direction, over the most
    focus: Array  # the same share for longer waves, which noise hardly raises: 0.31 and 0.22
    flatness: Array  # under 0.81 for skin, whose lines stand out; 0.9 for a wave
    peak: Array  # the share of the power in the strongest wave
    ring: Array  # the share at the strongest wavelength
    tone: Array  # 1 / √(the waves that share a Gabor filter's power): 0.15 to 0.24 for prints and for veins
    slope: Array  # the power of long waves over that of short ones: 0.1 for white noise, and over 0.2 for skin
    grain: Array
    whiteness: Array  # the grain over that of the half-size image: 1 for white noise
    roughness: Array
    ties: Array  # the share of pixels equal to the next: up to 0.65 in compressed infrared
    gentleness: Array  # the share of the other steps that are of 1 or 2 grey levels
    falloff: Array  # the lesser ratio of the level's 90th, 60th and 30th percentiles: 0 if the last is black

    @classmethod
    def of(cls, survey: Survey) -> "Texture":
        found = summary(survey, _BANDS, _PAST_SHADING)
        (low, level, high), grain = found.levels.T, found.grain
        crossings, (ties, gentle) = survey.crossings[:, 0] * _TO_EQUAL_LAGS, survey.small_steps.T
        rings, filters = found.powers[:, : len(_RINGS)], slice(len(_RINGS), None)
        tone = found.squares[:, filters] / np.maximum(found.powers[:, filters], 1e-9) ** 2
        return cls(
            level,
            found.detail / np.maximum(level, 1),
            crossings.mean(axis=1),
            crossings.min(axis=1) / np.maximum(crossings.max(axis=1), 1e-3),
            survey.crossings[:, 1, ::4].mean(axis=1),
            survey.flatness,
            found.peak,
            (rings[:, 4:-1] + rings[:, 5:]).max(axis=1),
            np.sqrt(tone.mean(axis=1)),
            rings[:, 3:7].sum(axis=1) / np.maximum(rings[:, 10:].sum(axis=1), 1e-6),
            grain,
            grain / np.maximum(survey.coarse_grain, 1e-3),
            survey.roughness.max(axis=1),
            ties,
            gentle / np.maximum(1 - ties, 1e-3),
            np.minimum(high / (level + 1), level / (low + 1)) * (low > 0.1 * level),
        )

    def like_veins(self) -> Array:
        """Smooth yet strong. A palm out of focus is smooth and faint."""
        return (self.sharpness < np.where(self.evenness < 0.64, 0.42, 0.395)) & (self.contrast > 0.006)

    def dorsal(self) -> Array:
        """Surely the back of a hand, whose veins run one way. `like_veins` also takes in some blurred palms."""
        return (self.evenness < 0.7) & (self.contrast > 0.006) & (self.sharpness < np.interp(self.contrast, *_DORSAL))

    def unevenly_lit(self) -> Array:
        return self.falloff > 1.5

    def coarse(self) -> Array:
        """Flat patches with steps between them: large pixels, few grey levels, or the blocks of a JPEG."""
        return (self.ties > 0.72) & (self.gentleness < 0.6)

    def too_dark(self) -> Array:
        return self.level < 24

    def empty(self) -> Array:
        """Flat, shaded or noise alone, or only the blocks that compression makes of those."""
        blocks = (self.whiteness > 1.5) & (self.grain < 1)
        return (self.contrast < 0.001) | (self.slope < np.where(self.contrast < 0.004, 0.27, 0.14)) | blocks

    def regularity(self) -> Array:
        """The strongest wave or wavelength, over its limit. A smooth image has few waves, so each may hold more."""
        peak = np.interp(self.sharpness, (0.2, 0.3, 0.385), (0.36, 0.27, 0.135))
        ring = np.interp(self.sharpness, (0.3, 0.4), (0.45, 0.29))
        one_way = (self.evenness < 0.56) & (self.contrast > 0.006)  # as dorsal veins run; `tone` tells stripes
        return np.maximum(self.peak / np.maximum(peak, 0.38 * one_way), (self.ring / ring) ** 2)

    def patterned(self) -> Array:
        """Stripes, a mesh or rings."""
        flatness = np.interp(self.sharpness, (0.3, 0.4), (0.89, 0.83))
        return (self.regularity() > 1) | (self.tone > 0.265) | (self.flatness > flatness) | (self.sharpness > 0.53)

    def noisy(self) -> Array:
        grain = self.grain / np.maximum(self.level / 140, 1)  # more gain adds no noise
        return (grain > 7) & (self.whiteness > np.where(grain > 13, 0.65, 0.77))

    def blurred(self, veins: Array) -> Array:
        """Out of focus, smeared along one direction, or smoother than the noise of any sensor allows."""
        smeared = (self.evenness < 0.58) & (self.sharpness < 0.42)
        smooth = np.where(veins, self.focus < 0.14, (self.focus < 0.225) | smeared)
        return smooth | ((self.roughness < 0.0022) & (self.sharpness < 0.39))

    def weight(self, veins: Array) -> Array:
        """From 0 to 1: how much agreement with another image is worth. Fewer independent bits agree more by chance."""
        palm = [
            np.interp(self.sharpness, (0.15, 0.34, 0.368), (0.45, 0.84, 1)),
            np.interp(self.sharpness * self.evenness**0.5, (0.15, 0.295, 0.312), (0.55, 0.88, 1)),
            np.interp(self.focus, (0.12, 0.232, 0.246), (0.25, 0.78, 1)),
        ]
        vein = [np.interp(self.slope, (5.6, 6.2), (1, 0.84)), np.interp(self.focus, (0.08, 0.15), (0.3, 1))]
        vein.append(np.interp(self.sharpness, (0.12, 0.183, 0.194), (0.5, 0.8, 1)))
        sharp = np.where(veins, np.min(vein, axis=0), np.min(palm, axis=0))
        tone, regular = np.interp(self.tone, (0.238, 0.25, 0.4), (1, 0.8, 0.4)), self.regularity()
        return np.min([sharp, tone, np.interp(regular, (0.8, 0.9, 2), (1, 0.8, 0.4))], axis=0).astype(np.float32)
