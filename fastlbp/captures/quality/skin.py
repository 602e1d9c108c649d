"""Finds the captures that have no region of skin: empty frames, and whole hands that were given as ROIs."""

from typing import NamedTuple

import cv2
import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.quality.covers import BORDER, percentiles, skin_value
from fastlbp.captures.quality.limits import Limits
from fastlbp.kernels.images.survey import CELLS, SIDE, Survey

_WAVES = np.arange(CELLS)  # in half cycles over the side
_COSINES = cv2.dct(np.eye(CELLS, dtype=np.float32), flags=cv2.DCT_ROWS).T
_RADII, _FROM_AXES = np.hypot.outer(_WAVES, _WAVES), np.minimum.outer(_WAVES, _WAVES)
_LONG, _SHORT = (_RADII >= 6) & (_RADII < 14), _RADII >= 20
_BANDS = _LONG & (_FROM_AXES >= 4), _LONG & (_FROM_AXES >= 2), _SHORT & (_FROM_AXES >= 2), _LONG, _SHORT
_MEANS = np.array([band.ravel() / band.sum() for band in _BANDS], np.float32).T
_MIDDLE = np.s_[..., CELLS // 4 : -CELLS // 4, CELLS // 4 : -CELLS // 4]
# The power that four of a palm's Gabor filters take from each wave. The cosine transform cannot tell the others apart.
_CENTRES = 2 * SIDE * Limits().frequency * np.exp(1j * np.pi / 6 * np.arange(4))
_OFFSETS = abs(np.add.outer(1j * _WAVES, _WAVES).reshape(-1, 1) - _CENTRES) / (2 * SIDE)
_PASSBANDS = np.float32(np.exp(-((2 * np.pi * Limits().sigma * _OFFSETS) ** 2)) * (_RADII >= 8).reshape(-1, 1))


class Spectrum(NamedTuple):
    """The long and short waves of each image. Shading lies along the axes, so most figures leave those waves out."""

    long: Array  # root mean square amplitudes in grey levels; these waves lie too far from the axes for any shading
    short: Array
    slope: Array  # the power of the long waves over that of the short ones
    whole_slope: Array  # the same, with the waves along the axes
    power: Array  # (n, 1, 32²), of each wave

    @classmethod
    def of(cls, levels: Array) -> "Spectrum":
        """Take the cosine transform of the cells' levels, which are shaped (n, 32, 32)."""
        power = np.square(_COSINES @ levels @ _COSINES.T).reshape(len(levels), 1, -1)
        unshaded, long, short, all_long, all_short = np.maximum(power @ _MEANS, 1e-6)[:, 0].T
        return cls(np.sqrt(unshaded), np.sqrt(short), long / short, all_long / all_short, power)

    def tone(self) -> Array:
        """Measure how few waves hold the power that the filters see. It is 1 for a single wave."""
        squares, totals = np.square(self.power) @ np.square(_PASSBANDS), np.maximum(self.power @ _PASSBANDS, 1e-6)
        return np.sqrt((squares / np.square(totals)).mean(axis=(1, 2)))


def empty_frames(cells: Survey, spectrum: Spectrum, limits: Limits) -> Array:
    """Mark the images that hold only shading, noise, or the blocks that compression makes of those."""
    low, high = (step + 2 for step in percentiles(cells.step, 0.3, 0.9))  # compression leaves steps of 0 to 2
    noise = (spectrum.slope < limits.noise_slope) & (high < limits.noise_evenness * low)
    contrast, slope = spectrum.long / (skin_value(cells.level) + 1), np.square(spectrum.long / spectrum.short)
    compressed = cells.grain[:, np.newaxis] < limits.compressed_grain
    most_contrast, most_slope = np.where(compressed, limits.compressed_shade, limits.noisy_shade).T
    return noise | (contrast < limits.shade_contrast) | ((contrast < most_contrast) & (slope < most_slope))


def whole_hands(levels: Array, limits: Limits) -> Array:
    """Mark the images that show a hand's outline on a ground."""
    ground, middle = np.sort(levels[:, BORDER]), np.sort(levels[_MIDDLE].reshape(len(levels), -1))
    ground, least, most = ground[:, ground.shape[1] // 2], *middle[:, [middle.shape[1] // 4, -middle.shape[1] // 4]].T
    whole = (most + 1 > limits.hand_contrast * (ground + 1)) | (ground + 1 > limits.hand_contrast * (least + 1))
    for row in np.flatnonzero(whole):
        whole[row] = _shows_hand(levels[row], ground[row], limits)
    return whole


def _shows_hand(level: Array, ground: float, limits: Limits) -> bool:
    """Whether what stands out from a plain ground is a solid palm with fingers, or a fist in the dark."""
    threshold, _ = cv2.threshold(level.astype(np.uint8), 0, 1, cv2.THRESH_OTSU)
    divide = ground + 0.6 * (threshold - ground)  # fingers are lit less than the palm
    hand = level > divide if ground <= threshold else level < divide
    if not limits.hand_share[0] < hand.mean() < limits.hand_share[1] or hand[BORDER].mean() > limits.hand_border:
        return False
    skin, ground = np.median(level[hand]) + 1, np.median(level[~hand]) + 1
    contrast = skin / ground
    palm = cv2.distanceTransform(np.pad(hand, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    if max(contrast, 1 / contrast) < limits.hand_contrast or palm < max(3, limits.least_palm * hand.sum() ** 0.5):
        return False
    even = np.median(abs(level[~hand] + 1 - ground)) < limits.ground_spread * abs(skin - ground)
    detail = abs(cv2.Laplacian(level, -1))
    if not even or np.quantile(detail[~hand], 0.25) >= limits.ground_detail * np.quantile(detail[hand], 0.25):
        return False
    outline = max(cv2.findContours(hand.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    area, hull, (_, (width, height), _) = cv2.contourArea(outline), cv2.convexHull(outline), cv2.minAreaRect(outline)
    depths = np.array([cv2.pointPolygonTest(hull, point, True) for point in outline[:, 0].astype(float).tolist()])
    deep = depths > limits.finger_gap * area**0.5
    rounded = limits.fist_solidity * cv2.contourArea(hull) < area < limits.fist_squareness * width * height
    small = hand.mean() < limits.fist_share and hand[BORDER].mean() < limits.fist_border
    fist = contrast > limits.fist_contrast and rounded and small
    return bool(fist or (deep & ~np.roll(deep, 1)).sum() >= 2)
