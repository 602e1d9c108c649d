"""Finds the cells of an ROI that are not skin, and takes them out of an image."""

import cv2
import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.captures.quality.limits import Limits
from fastlbp.kernels.images.survey import CELLS, Survey

BORDER = np.pad(np.zeros((CELLS - 2,) * 2, bool), 1, constant_values=True)

_SQUARE = np.ones((3, 3), np.uint8)
_FILTER_REACH = 2  # in cells; near the border, responses come from replicated pixels
_SHADING_SIGMA = 2.5  # in cells: slower changes are shading, and quicker ones are texture
_MOST_POSES = 12


def percentiles(maps: Array, *shares: float) -> list[Array]:
    """Give the values that these shares of every fourth cell lie under, for each map of a stack (n, 32, 32)."""
    cells = np.sort(maps[:, 1::2, 1::2].reshape(len(maps), -1))
    return [cells[:, int(share * cells.shape[1])] for share in shares]


def skin_value(maps: Array) -> Array:
    """Give the value that the skin has in each map, even if a cover makes most of the map 0."""
    usual, high = percentiles(maps, 0.6, 0.8)
    return np.where(usual > 0, usual, high)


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
    """Drop whatever is thinner than three cells, as a deep line is."""
    return ~_closed(~cells)


def _count(cells: Array) -> Array:
    return cells.sum(axis=(1, 2), dtype=np.uint16)


def plain_covers(survey: Survey, limits: Limits) -> Array:
    """Mark the patches that are dark, overexposed or flat, and the sharp edges. The result is shaped (n, 32, 32)."""
    level, step = (skin_value(maps)[:, np.newaxis, np.newaxis] for maps in (survey.level, survey.step))
    dark, clipped = survey.level < limits.dark * level, survey.level > limits.clipped
    plain = dark | clipped | (survey.step + 0.5 < limits.flat * step)
    edges = survey.step > np.maximum(limits.edge * step, limits.least_edge)
    edges[_count(edges) < limits.fewest_edge_cells] = False
    covers, rows = np.zeros_like(plain), _count(plain | edges) >= _SQUARE.size
    if rows.any():
        dark, clipped, edges, patches = dark[rows], clipped[rows], edges[rows], _patches(plain[rows]) | clipped[rows]
        count, labels = cv2.connectedComponents(_one_above_another(patches))
        parts, soft, outline = _as_stack(labels), np.ones(count, bool), np.zeros(count, bool)
        soft[parts[_grown(edges)]], outline[parts[BORDER & dark]] = False, True
        own = parts[patches]
        outline &= soft & (np.bincount(own, minlength=count) < limits.most_ground * CELLS**2)
        fading = np.zeros_like(patches)  # a soft edge reaches one cell farther
        fading[patches], patches[patches] = (soft & ~outline)[own], ~outline[own]
        covers[rows] = _closed(patches | edges) | _grown(fading & ~clipped)
    return covers


def masks_of(energy: Array, level: Array, covers: Array, smoothed: Array, limits: Limits, margin: float = 1) -> Array:
    """Mark the cells whose responses say nothing of the hand. `level` is that of each image's skin.

    They are the covers, the patches with next to no energy, and the marks that are far louder than any line. A cover
    is loud along its edge too, unless its image was `smoothed` before the filters were applied. A mark must pass
    its limit by the factor `margin`.
    """
    (median,) = percentiles(energy, 0.5)
    for row in np.flatnonzero(smoothed):
        median[row] = np.median(energy[row][~covers[row]])
    median, level = median.reshape(-1, 1, 1), np.maximum(level, 1).reshape(-1, 1, 1)
    loud, faint = np.zeros_like(covers), energy <= limits.faint * median
    inner = np.s_[:, _FILTER_REACH:-_FILTER_REACH, _FILTER_REACH:-_FILTER_REACH]
    stretch = np.sqrt(np.maximum(median / (limits.strong_skin * level), 1))
    least = np.clip(limits.loud_contrast * level, limits.loud * stretch * median, limits.very_loud * median)
    loud[inner] = energy[inner] > margin * least
    loud[_count(loud) < limits.fewest_loud_cells] = False
    masks, rows = np.zeros_like(covers), (_count(loud | covers) > 0) | (_count(faint) >= _SQUARE.size)
    if rows.any():
        covers, flanks = covers[rows], (energy > limits.loud_flank * median)[rows]
        marks = loud[rows] | (covers & ~smoothed[rows, np.newaxis, np.newaxis])
        for _ in range(_FILTER_REACH):
            marks |= _grown(marks) & flanks
        masks[rows] = _closed(_grown(marks | _patches(faint[rows] & ~covers))) | _grown(covers)
        masks[_count(masks) <= limits.least_masked * CELLS**2] = False
    return masks


def _in_pixels(cells: Array, shape: tuple[int, ...]) -> Array:
    """Make a map of pixels, half a cell wider, since lenses and compression spread even a sharp edge."""
    cover = cv2.resize(cells.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.dilate(cover, np.ones([2 * round(side / CELLS / 2) + 1 for side in shape], np.uint8))


def _shading(pixels: Array, skin: Array, scales: tuple[float, ...]) -> Array:
    """Carry the skin's local mean smoothly over the cover, by normalised convolution at ever larger scales."""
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

    A smooth fill would agree with any other smooth fill. This one has the texture of the hand, at a pose drawn from the
    image's digest. So two images agree there by chance alone, and the same image always gives the same result.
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
