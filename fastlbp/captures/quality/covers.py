"""The parts of an ROI that are not skin, on the survey's grid of 32×32 cells.

Every limit is a ratio to the image's own skin, so that it holds on any sensor.
"""

from typing import NamedTuple

import cv2
import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.images.quantiles import TYPICAL
from fastlbp.kernels.images.signs import CLIPPED, FEWEST, FLAT, signs_of_cover
from fastlbp.kernels.images.survey import CELLS, WINDOW, Survey

_BLACK, _HIGHLIGHT = 0.12, 1.5  # times the median level
_STATIC, _STATIC_GRAIN = 2.5, 10  # a step, times the skin's; grain in grey levels
_MOST_OUTLINED, _LEAST_PART = 0.36, 24  # a share, and cells
_MOST_GROUND = 0.2  # beside the back of a hand
_SHADE = 1.15  # the ratio of levels across an edge, past which the lesser side is not the same skin
_BORDER = np.pad(np.zeros((CELLS - 2,) * 2, bool), 1, constant_values=True)


def _grown(cells: Array, reach: int) -> Array:
    return cv2.dilate(cells.view(np.uint8), np.ones((2 * reach + 1,) * 2, np.uint8)).view(bool)


def _patches(cells: Array) -> Array:
    """Without what is thin, as a deep line is. The image's own border does not thin a patch."""
    return cells & _grown(~_grown(~cells, 1), 2)


class Cover(NamedTuple):
    """Of one image, each shaped (32, 32)."""

    hidden: Array  # cells that show no skin
    spoiled: Array  # those, and the skin that their edges disturb


def find_cover(survey: Survey, veins: bool) -> Cover:
    """`survey` is of one image. With `veins`, the dark ground beside the back of a hand is part of the capture."""
    signs = signs_of_cover(survey, veins).cells(0)
    rest = ~_grown(signs.edge, WINDOW // 2 + 1)
    if 0.15 < rest.mean() < 0.7:  # beside so much edge, smooth skin looks flat
        signs = signs_of_cover(survey, veins, rest).cells(0)
    else:
        rest[:] = True
    rest &= ~_grown(signs.flat | signs.smeared | signs.loud | (survey.level[0] > CLIPPED), WINDOW // 2)
    if rest.any():  # a large cover misleads the first look
        signs = signs_of_cover(survey, veins, rest).cells(0)
    dark, bright, constant, flat, smeared, narrow, loud, edge, steep, cliff = signs
    flat = flat | smeared
    level = survey.level[0]
    if (steep & ~_grown(dark | bright | constant | _grown(flat, 3), 2)).sum() >= FEWEST:
        edge = edge | steep
    if veins:
        ground = _ground(dark, edge)
        dark, constant = dark & ~ground, constant & ~ground
        flat, loud = flat & ~_grown(ground, 1), loud & ~_grown(ground, 3)
        narrow = narrow & ~_grown(ground, 2)
    dark = _patches(dark) | (dark & (level < _BLACK * np.median(level)) & (dark.sum() > CELLS))
    # Overexposure fades into good skin, so it needs no margin.
    constant = constant & ~bright
    plain = _patches(constant & ~dark)  # its extent is known to the cell, which that of a flat window is not
    static = _static(survey, flat | narrow, rest)  # and so is this one's
    flat = flat & ~dark & ~_grown(bright, 1) & ~_grown(plain, 1) & ~_grown(static, 2)
    narrow = narrow & ~_grown(static, 2)
    sharp = _grown(edge, 2)  # there, the cells of the edge itself are margin enough
    frame = edge & _BORDER & (np.count_nonzero(edge & _BORDER) >= CELLS)
    edge = edge | cliff & ~sharp
    solid = dark | bright | constant | static | _grown(flat, WINDOW // 2)
    loud = loud & ~_grown(solid | frame, 4)  # a plain cover's own edge is loud
    loud &= loud.sum() >= FEWEST
    narrow = narrow & ~_grown(solid, 1)
    solid |= _grown(narrow, 1)
    glare = bright & (level > _HIGHLIGHT * np.median(level))  # its flanks are as steep as a line's
    hidden = solid | loud | edge | _outlined((edge | loud) & ~_grown(solid, 2))
    inner = (hidden & ~solid | constant) & ~_BORDER  # nor does a thin frame
    margin = _grown(dark, 1 + veins) | _grown(inner, 1) | _grown(flat, WINDOW // 2 + 2)
    margin |= _grown((glare | narrow | plain) & ~sharp, 3)
    spoiled = hidden | _grown(plain, 1) | _grown(loud, 2) | _grown(flat, WINDOW // 2 + 1) | margin & ~sharp
    if edge.any():
        cut_off = _cut_off(spoiled, solid, survey)
        hidden, spoiled = hidden | cut_off, spoiled | cut_off
    return Cover(hidden, spoiled)


def _static(survey: Survey, flat: Array, skin: Array) -> Array:
    """Patches of strong noise, beside the cells that are `flat` in spite of it."""
    noisy = flat & (survey.grain[0] > _STATIC_GRAIN)
    if not (noisy.any() and skin.any()):
        return np.zeros_like(flat)
    usual = np.sort(survey.step[0][skin])[int(TYPICAL * skin.sum())]
    return _patches(survey.step[0] > _STATIC * usual) & _grown(noisy, 4)


def _outlined(cells: Array) -> Array:
    """What scattered edges enclose, unless that is most of the image. A patterned cover shows only here and there."""
    hull = np.zeros(cells.shape, np.uint8)
    if cells.sum() >= 8:
        cv2.fillConvexPoly(hull, cv2.convexHull(np.argwhere(cells)[:, ::-1].astype(np.int32)), (1,))
    return hull.view(bool) & (hull.mean() < _MOST_OUTLINED)


def _ground(dark: Array, edge: Array) -> Array:
    """Dark parts at the border into which the hand fades. A cover has a sharp edge, or reaches the middle."""
    _, parts = cv2.connectedComponents(dark.view(np.uint8))
    outer = np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]])
    covers = np.append(parts[_grown(edge, 1)], parts[12:-12, 12:-12])
    ground = dark & np.isin(parts, np.setdiff1d(outer, covers))
    return ground & (ground.mean() <= _MOST_GROUND)


def _cut_off(spoiled: Array, solid: Array, survey: Survey) -> Array:
    """Parts that a mere edge divides from the largest, and that are unlike it: a shadow or a cloth."""
    count, parts = cv2.connectedComponents((~spoiled).view(np.uint8), connectivity=4)
    found = np.zeros_like(spoiled)
    if count <= 2:
        return found
    main = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    beside_main, beside_solid = _grown(main, 7), _grown(solid, 4)
    for part in (parts == number for number in range(1, count)):
        here, there = part & beside_main & ~beside_solid, main & _grown(part, 7)
        if part.sum() < _LEAST_PART:
            found |= part
        elif 2 * here.sum() > (part & beside_main).sum():
            shade = (survey.level[0][here].mean() + 1) / (survey.level[0][there].mean() + 1)
            strength = np.median(survey.detail[0][part]) / (np.median(survey.detail[0][main]) + FLAT)
            steepness = np.median(survey.step[0][part]) / (np.median(survey.step[0][main]) + 1)
            found |= part & (not (1 / _SHADE < shade < _SHADE and max(strength, steepness) < 2))
    return found & ~main
