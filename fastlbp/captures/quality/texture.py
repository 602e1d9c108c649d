"""Flaws of the whole image: whether its texture is that of a hand in focus.

The limits leave room for infrared sensors, whose good captures are faint and smooth, and for grainy or compressed ones.
"""

from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.quality.covers import typical
from fastlbp.kernels.images.survey import FREQUENCIES, LAGS, Survey

_DOWN, _ACROSS = np.meshgrid(*FREQUENCIES, indexing="ij")
_RADII = np.hypot(_DOWN, _ACROSS)
# The spectrum holds half of the plane, and its first row both halves.
_RINGS = np.where(_DOWN == 0, 1, 2)[..., np.newaxis] * (np.rint(_RADII)[..., np.newaxis] == np.arange(16))
_RINGS = _RINGS.reshape(-1, 16).astype(np.float32)
_PAST_SHADING = (2 * (_RADII[1:, 1:] > 3.5)).astype(np.float32)
_TO_EQUAL_LAGS = np.array([(2 / np.hypot(*lag)) ** 0.7 for lag in LAGS], np.float32)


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
    slope: Array  # the power of long waves over that of short ones: 0.1 for white noise, and over 0.2 for skin
    grain: Array
    whiteness: Array  # the grain over that of the half-size image: 1 for white noise
    roughness: Array

    @classmethod
    def of(cls, survey: Survey) -> "Texture":
        level, crossings = typical(survey.level).ravel(), survey.crossings[:, 0] * _TO_EQUAL_LAGS
        power = survey.spectrum
        rings = (power.reshape(len(power), 1, _RADII.size) @ _RINGS)[:, 0]
        pairs = power[:, 1:] + power[:, :-1]
        grain = survey.grain.mean(axis=(1, 2))
        return cls(
            level,
            typical(survey.detail).ravel() / np.maximum(level, 1),
            crossings.mean(axis=1),
            crossings.min(axis=1) / np.maximum(crossings.max(axis=1), 1e-3),
            survey.crossings[:, 1, ::4].mean(axis=1),
            survey.flatness,
            ((pairs[..., 1:] + pairs[..., :-1]) * _PAST_SHADING).max(axis=(1, 2)),
            (rings[:, 4:-1] + rings[:, 5:]).max(axis=1),
            rings[:, 3:7].sum(axis=1) / np.maximum(rings[:, 10:].sum(axis=1), 1e-6),
            grain,
            grain / np.maximum(survey.coarse_grain, 1e-3),
            survey.roughness.max(axis=1),
        )

    def like_veins(self) -> Array:
        """Smooth yet strong. A palm out of focus is smooth and faint."""
        return (self.sharpness < np.where(self.evenness < 0.64, 0.42, 0.395)) & (self.contrast > 0.006)

    def too_dark(self) -> Array:
        return self.level < 24

    def empty(self) -> Array:
        """Flat, shaded or noise alone."""
        return (self.contrast < 0.001) | (self.slope < np.where(self.contrast < 0.004, 0.27, 0.14))

    def patterned(self) -> Array:
        """Stripes, a mesh or rings. A smooth image has few waves, so its strongest may hold more."""
        peak = np.interp(self.sharpness, (0.2, 0.3, 0.4), (0.36, 0.27, 0.115))
        ring = np.interp(self.sharpness, (0.3, 0.4), (0.45, 0.29))
        flatness = np.interp(self.sharpness, (0.3, 0.4), (0.89, 0.83))
        return (self.peak > peak) | (self.ring > ring) | (self.flatness > flatness) | (self.sharpness > 0.53)

    def noisy(self) -> Array:
        return (self.grain > 7) & (self.whiteness > np.where(self.grain > 13, 0.65, 0.77))

    def blurred(self, veins: Array) -> Array:
        """Out of focus, smeared along one direction, or smoother than the noise of any sensor allows."""
        smooth = np.where(veins, self.focus < 0.14, (self.focus < 0.225) | (self.evenness < 0.58))
        return smooth | ((self.roughness < 0.0022) & (self.sharpness < 0.39))

    def weight(self, veins: Array) -> Array:
        """From 0 to 1: how much agreement with another image is worth. Fewer independent bits agree more by chance."""
        least = self.focus * np.minimum(self.evenness / 0.65, 1) ** 0.5
        return np.where(
            veins, np.interp(self.focus, (0.08, 0.15), (0.3, 1)), np.interp(least, (0.12, 0.27), (0.25, 1))
        ).astype(np.float32)
