"""Finds what is not skin: empty frames, whole hands that were given as ROIs, and the covered cells of an ROI.

Most functions take a stack of maps (n, 32, 32), with one value for each cell of 4×4 pixels.
"""

from typing import NamedTuple

import cv2
import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.captures.quality.limits import Limits
from fastlbp.kernels.images.survey import CELLS, SIDE, Survey

_BORDER = np.pad(np.zeros((CELLS - 2,) * 2, bool), 1, constant_values=True)


def quantiles(maps: Array, *shares: float) -> list[Array]:
    """Estimate the quantiles of each map from every fourth cell."""
    cells = np.sort(maps[:, 1::2, 1::2].reshape(len(maps), -1))
    return [cells[:, int(share * cells.shape[1])] for share in shares]


def skin_value(maps: Array) -> Array:
    """Give the value that the skin has in each map, even if a cover makes most of the map 0."""
    usual, high = quantiles(maps, 0.6, 0.8)
    return np.where(usual > 0, usual, high)


# Empty frames and whole hands

_WAVES = np.arange(CELLS)  # in half cycles over the side
_COSINES = cv2.dct(np.eye(CELLS, dtype=np.float32), flags=cv2.DCT_ROWS).T
_RADII, _FROM_AXES = np.hypot.outer(_WAVES, _WAVES), np.minimum.outer(_WAVES, _WAVES)
_LONG, _SHORT = (_RADII >= 6) & (_RADII < 14), _RADII >= 20
_BANDS = _LONG & (_FROM_AXES >= 4), _LONG & (_FROM_AXES >= 2), _SHORT & (_FROM_AXES >= 2), _LONG, _SHORT
_MEANS = np.array([band.ravel() / band.sum() for band in _BANDS], np.float32).T
_MIDDLE = np.s_[..., CELLS // 4 : -CELLS // 4, CELLS // 4 : -CELLS // 4]
# How much of each wave's power passes four of a palm's Gabor filters. To the cosine transform, the other two are alike.
_CENTRES = 2 * SIDE * Limits().frequency * np.exp(1j * np.pi / 6 * np.arange(4))
_OFFSETS = abs(np.add.outer(1j * _WAVES, _WAVES).reshape(-1, 1) - _CENTRES) / (2 * SIDE)
_PASSBANDS = np.float32(np.exp(-((2 * np.pi * Limits().sigma * _OFFSETS) ** 2)) * (_RADII >= 8).reshape(-1, 1))


class Spectrum(NamedTuple):
    """The long and short waves of each image. Shading lies along the axes, so most figures leave those waves out."""

    long: Array  # root mean square amplitudes in grey levels; these waves lie too far from the axes for any shading
    short: Array
    slope: Array  # the ratio of the power of the long waves to that of the short ones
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
    low, high = (step + 2 for step in quantiles(cells.step, 0.3, 0.9))  # compression leaves steps of 0 to 2
    noise = (spectrum.slope < limits.noise_slope) & (high < limits.noise_evenness * low)
    contrast, slope = spectrum.long / (skin_value(cells.level) + 1), np.square(spectrum.long / spectrum.short)
    compressed = cells.grain[:, np.newaxis] < limits.compressed_grain
    most_contrast, most_slope = np.where(compressed, limits.compressed_shade, limits.noisy_shade).T
    return noise | (contrast < limits.shade_contrast) | ((contrast < most_contrast) & (slope < most_slope))


def whole_hands(levels: Array, limits: Limits) -> Array:
    """Mark the images that show a hand's outline on a background."""
    border, middle = np.sort(levels[:, _BORDER]), np.sort(levels[_MIDDLE].reshape(len(levels), -1))
    background = border[:, border.shape[1] // 2]
    low, high = middle[:, middle.shape[1] // 4], middle[:, -middle.shape[1] // 4]
    whole = (high + 1 > limits.hand_contrast * (background + 1)) | (background + 1 > limits.hand_contrast * (low + 1))
    for row in np.flatnonzero(whole):
        whole[row] = _shows_hand(levels[row], background[row], limits)
    return whole


def _shows_hand(level: Array, background: float, limits: Limits) -> bool:
    """Say whether the shape that stands out from a plain background is an open hand, or a fist in the dark."""
    threshold, _ = cv2.threshold(level.astype(np.uint8), 0, 1, cv2.THRESH_OTSU)
    divide = background + 0.6 * (threshold - background)  # fingers are lit less than the palm
    hand = level > divide if background <= threshold else level < divide
    if not limits.hand_share[0] < hand.mean() < limits.hand_share[1] or hand[_BORDER].mean() > limits.hand_border:
        return False
    skin, background = np.median(level[hand]) + 1, np.median(level[~hand]) + 1
    contrast = skin / background
    palm = cv2.distanceTransform(np.pad(hand, 1).view(np.uint8), cv2.DIST_L2, 3).max()
    if max(contrast, 1 / contrast) < limits.hand_contrast or palm < max(3, limits.least_palm * hand.sum() ** 0.5):
        return False
    even = np.median(abs(level[~hand] + 1 - background)) < limits.background_spread * abs(skin - background)
    detail = abs(cv2.Laplacian(level, -1))
    if not even or np.quantile(detail[~hand], 0.25) >= limits.background_detail * np.quantile(detail[hand], 0.25):
        return False
    outline = max(cv2.findContours(hand.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    area, hull, (_, (width, height), _) = cv2.contourArea(outline), cv2.convexHull(outline), cv2.minAreaRect(outline)
    depths = np.array([cv2.pointPolygonTest(hull, point, True) for point in outline[:, 0].astype(float).tolist()])
    deep = depths > limits.finger_gap * area**0.5
    rounded = limits.fist_solidity * cv2.contourArea(hull) < area < limits.fist_squareness * width * height
    small = hand.mean() < limits.fist_share and hand[_BORDER].mean() < limits.fist_border
    fist = contrast > limits.fist_contrast and rounded and small
    gaps = (deep & ~np.roll(deep, 1)).sum()
    return bool(fist or gaps >= 2)


# Covers

_SQUARE = np.ones((3, 3), np.uint8)
_FILTER_REACH = 2  # in cells; this near to the border, the responses come from replicated pixels


def _one_above_another(cells: Array) -> Array:
    """Join a stack of maps into one tall map with an empty row after each, so that OpenCV takes them in one call."""
    tall = np.zeros((len(cells), CELLS + 1, CELLS), np.uint8)
    tall[:, :CELLS] = cells
    return tall.reshape(-1, CELLS)


def _as_stack(tall: Array) -> Array:
    return tall.reshape(-1, CELLS + 1, CELLS)[:, :CELLS]


def _grown(cells: Array) -> Array:
    return _as_stack(cv2.dilate(_one_above_another(cells), _SQUARE)).view(bool)


def _closed(cells: Array) -> Array:
    return ~_grown(~_grown(cells))


def _patches(cells: Array) -> Array:
    """Drop whatever is thinner than three cells, such as a deep line of the palm."""
    return ~_closed(~cells)


def _count(cells: Array) -> Array:
    return cells.sum(axis=(1, 2), dtype=np.uint16)


def plain_covers(survey: Survey, limits: Limits) -> Array:
    """Mark the patches that are dark, overexposed or flat, and the sharp edges."""
    level, step = (skin_value(maps)[:, np.newaxis, np.newaxis] for maps in (survey.level, survey.step))
    dark, clipped = survey.level < limits.dark * level, survey.level > limits.clipped
    plain = dark | clipped | (survey.step + 0.5 < limits.flat * step)
    edges = survey.step > np.maximum(limits.edge * step, limits.least_edge)
    edges[_count(edges) < limits.fewest_edge_cells] = False
    covers, rows = np.zeros_like(plain), _count(plain | edges) >= _SQUARE.size
    if rows.any():
        dark, clipped, edges, patches = dark[rows], clipped[rows], edges[rows], _patches(plain[rows]) | clipped[rows]
        # A small dark patch that touches the border and has no sharp edge is the background beside the hand.
        count, labels = cv2.connectedComponents(_one_above_another(patches))
        parts, soft, outline = _as_stack(labels), np.ones(count, bool), np.zeros(count, bool)
        soft[parts[_grown(edges)]], outline[parts[_BORDER & dark]] = False, True
        own = parts[patches]
        outline &= soft & (np.bincount(own, minlength=count) < limits.most_background * CELLS**2)
        fading = np.zeros_like(patches)  # a soft edge reaches one cell farther
        fading[patches], patches[patches] = (soft & ~outline)[own], ~outline[own]
        covers[rows] = _closed(patches | edges) | _grown(fading & ~clipped)
    return covers


def masks_of(energy: Array, level: Array, covers: Array, smoothed: Array, limits: Limits, margin: float = 1) -> Array:
    """Mark the cells whose responses say nothing of the hand. `level` is that of each image's skin.

    They are the covers, the patches with almost no energy, and the marks that respond far more than any line does. The
    edge of a cover also responds strongly, unless the cover was `smoothed` away before the filters were applied. A mark
    must pass its limit by the factor `margin`.
    """
    (median,) = quantiles(energy, 0.5)
    for row in np.flatnonzero(smoothed):
        median[row] = np.median(energy[row][~covers[row]])
    median, level = median.reshape(-1, 1, 1), np.maximum(level, 1).reshape(-1, 1, 1)
    strong, faint = np.zeros_like(covers), energy <= limits.faint * median
    inner = np.s_[:, _FILTER_REACH:-_FILTER_REACH, _FILTER_REACH:-_FILTER_REACH]
    stretch = np.sqrt(np.maximum(median / (limits.strong_skin * level), 1))
    least = np.clip(limits.mark_contrast * level, limits.mark * stretch * median, limits.strong_mark * median)
    strong[inner] = energy[inner] > margin * least
    strong[_count(strong) < limits.fewest_mark_cells] = False
    masks, rows = np.zeros_like(covers), (_count(strong | covers) > 0) | (_count(faint) >= _SQUARE.size)
    if rows.any():
        covers, flanks = covers[rows], (energy > limits.mark_flank * median)[rows]
        marks = strong[rows] | (covers & ~smoothed[rows, np.newaxis, np.newaxis])
        for _ in range(_FILTER_REACH):
            marks |= _grown(marks) & flanks
        masks[rows] = _closed(_grown(marks | _patches(faint[rows] & ~covers))) | _grown(covers)
        masks[_count(masks) <= limits.least_masked * CELLS**2] = False
    return masks


# Taking a cover out of an image

_SHADING_SIGMA = 2.5  # in cells: slower changes are shading, and quicker ones are texture
_MOST_POSES = 12


def _in_pixels(cells: Array, shape: tuple[int, ...]) -> Array:
    """Turn a map of cells into one of pixels that is half a cell wider, since lenses and compression blur an edge."""
    cover = cv2.resize(cells.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.dilate(cover, np.ones([2 * round(side / CELLS / 2) + 1 for side in shape], np.uint8))


def _shading(pixels: Array, skin: Array, scales: tuple[float, ...]) -> Array:
    """Extend the skin's local mean smoothly over the cover, by normalised convolution at ever larger scales."""
    both = cv2.resize(np.dstack([pixels * skin, skin]), (CELLS, CELLS), interpolation=cv2.INTER_AREA)
    sums = 1e-6 * both.mean(axis=(0, 1)) + sum(
        cv2.GaussianBlur(both, (0, 0), _SHADING_SIGMA * scale, borderType=cv2.BORDER_REFLECT) / scale**6
        for scale in scales
    )
    return cv2.resize(sums[..., 0] / sums[..., 1], pixels.shape[::-1], interpolation=cv2.INTER_CUBIC)


def _like(image: Array, values: Array) -> Array:
    return np.rint(values).clip(0, 255).astype(np.uint8) if image.dtype == np.uint8 else values


def smoothed_over(image: Array, cover: Array) -> Array:
    """Replace a cover by smooth shading, so that its edge does not reach the filters of the skin beside it."""
    hidden, pixels = _in_pixels(cover, image.shape), image.astype(np.float32)
    return _like(image, np.where(hidden, _shading(pixels, (1 - hidden).astype(np.float32), (0.4, 1, 2, 4)), pixels))


def filled(image: Array, mask: Array) -> Array:
    """Replace the masked cells by the image's own skin from elsewhere, for a method that has no masks.

    A smooth fill would agree with any other smooth fill. This one has the texture of the hand, moved at random with the
    image as the seed. So two images agree there only by chance, and one image always gives the same result.
    """
    height, width = image.shape
    hidden = _in_pixels(mask, image.shape)
    pixels, skin = image.astype(np.float32), (1 - hidden).astype(np.float32)
    shading = _shading(pixels, skin, (1, 2, 4))
    source = np.dstack([(pixels - shading) * skin, skin])
    random = np.random.default_rng(xxh3_64_intdigest(image.tobytes()))
    texture, lacking = np.zeros_like(pixels), hidden.astype(np.float32)
    for _ in range(_MOST_POSES):
        moved = np.roll(source, random.integers((height, width)), (0, 1))
        moved = moved[:: random.choice((1, -1)), :: random.choice((1, -1))]
        if height == width and random.random() < 0.5:
            moved = moved.swapaxes(0, 1)
        texture += lacking * moved[..., 0]
        lacking *= 1 - moved[..., 1]
        if not lacking.any():
            break
    return _like(image, np.where(hidden, shading + texture, pixels))
