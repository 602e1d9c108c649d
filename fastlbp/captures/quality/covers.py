"""The parts of an ROI that are not skin, on the survey's grid of 32×32 cells.

Every limit is a ratio to the image's own skin, so that it holds on any sensor.
"""

from typing import NamedTuple

import cv2
import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.images.survey import CELLS, RUN, SIDE, WINDOW, Survey

TYPICAL = 0.6  # this quantile of a map is the skin's, even with much of the image covered
_BLACK, _DARK, _BRIGHT, _CLIPPED = 0.12, 0.3, 1.9, 253
_HIGHLIGHT = 1.5  # times the median level
_FAINT, _FLAT = 0.1, 0.04  # detail: a share of the skin's, and grey levels
_WHITE, _WHITER_THAN_SKIN = 0.11, 0.15  # detail over grain; white noise has 0.06
_GRAINY, _SMEARED = 0.9, 0.11  # grain: grey levels, and a share of the skin's
_NARROW = 0.25  # as _WHITER_THAN_SKIN
_STATIC, _STATIC_GRAIN = 2.5, 10  # a step, times the skin's; grain in grey levels
_LOUD, _LOUD_VEINS = 3, 4.2
_STEEP, _STEEP_VEINS, _LEAST_STEEP = 8, 5, 20  # a step: times the skin's, and grey levels
_CLIFF, _LEAST_CLIFF = 3.5, 0.37
_STRAIGHT_RUNS, _STRAIGHT_SHARE = 4, 0.88
_MOST_OUTLINED, _LEAST_PART = 0.36, 24  # a share, and cells
_FEWEST = 20  # cells that are loud or steep, away from a plain cover: a deep line has a few
_MOST_GROUND = 0.2  # beside the back of a hand
_SHADE = 1.15  # the ratio of levels across an edge, past which the lesser side is not the same skin
_BORDER = np.pad(np.zeros((CELLS - 2,) * 2, bool), 1, constant_values=True)


class Signs(NamedTuple):
    """Cells that are unlike skin, each shaped (n, 32, 32)."""

    dark: Array
    bright: Array
    constant: Array
    flat: Array  # the WINDOW around the cell holds no more than noise, or lacks the sensor's grain
    narrow: Array  # the same of its 3×3 cells, where enough are so
    loud: Array  # it holds far more than the lines of a hand
    edge: Array
    steep: Array  # a lesser edge, which counts only in infrared, where skin is smooth
    cliff: Array  # a soft edge, such as a shadow's

    def any(self) -> Array:
        """Shaped (n,)."""
        return np.logical_or.reduce([cells.any(axis=(1, 2)) for cells in self])


def quantiles(maps: Array, shares: tuple[float, ...], skin: Array | None = None) -> Array:
    """Of maps (n, 32, 32), as (n, shares). `skin` is a mask for all of them; without it, every fourth cell counts."""
    values = np.sort(maps[:, 1::2, 1::2].reshape(len(maps), CELLS**2 // 4) if skin is None else maps[:, skin])
    return values[:, [int(share * values.shape[1]) for share in shares]]


def typical(maps: Array, skin: Array | None = None) -> Array:
    """The skin's value, as (n, 1, 1)."""
    return quantiles(maps, (TYPICAL,), skin)[..., np.newaxis]


def _at_least(count: int, cells: Array) -> Array:
    """The cells of the images that have so many. Skin has a few of every kind."""
    some = np.flatnonzero(cells.any(axis=(1, 2)))
    cells[some[cells[some].sum(axis=(1, 2)) < count]] = False
    return cells


def signs_of_cover(survey: Survey, veins: Array, skin: Array | None = None) -> Signs:
    """`veins` says for each image whether it may hold dorsal veins, which are far stronger than palm lines."""
    veins = veins[:, np.newaxis, np.newaxis]
    structure = survey.detail / (survey.grain + 0.02)
    maps = survey.level, survey.detail, survey.grain, survey.step, survey.cliff, structure
    level, detail, grain, step, cliff, usual_structure = (typical(values, skin) for values in maps)
    grainy = grain > _GRAINY  # compression leaves flat blocks in good skin, but takes the grain too
    white = structure < np.minimum(_WHITER_THAN_SKIN * usual_structure, _WHITE)
    flat = _at_least(4, white | (survey.detail < np.maximum(_FAINT * detail, _FLAT)))
    flat |= _at_least(48, survey.grain < _SMEARED * grain * grainy)
    narrow = survey.local_detail < survey.grain * np.minimum(_NARROW * usual_structure, _WHITE)
    edge = survey.step > np.maximum(_STEEP * step, _LEAST_STEEP)
    steep = survey.step > np.maximum(_STEEP_VEINS * step, _LEAST_STEEP) if veins.any() else np.zeros_like(edge)
    _mark_straight(survey.upright_edges, edge)
    _mark_straight(survey.level_edges.swapaxes(1, 2), edge.swapaxes(1, 2))
    return Signs(
        survey.level < _DARK * level,
        _at_least(30, survey.level > np.minimum(_BRIGHT * level, _CLIPPED)),
        _at_least(16, survey.step < np.float32(0.5) * grainy),
        flat,
        _at_least(24, narrow),
        _at_least(40, survey.detail > np.where(veins, _LOUD_VEINS, _LOUD).astype(np.float32) * detail),
        edge,
        _at_least(_FEWEST, steep),
        _at_least(4, survey.cliff > np.maximum(_CLIFF * cliff, _LEAST_CLIFF) + veins),
    )


def _mark_straight(steps: Array, edge: Array) -> None:
    """No line of a hand keeps to one column for half of the image, so such an edge counts however faint it is."""
    least = _STRAIGHT_SHARE * _STRAIGHT_RUNS * RUN
    # Any four runs in a row hold one of the middle two.
    for image, column in np.argwhere(np.maximum(abs(steps[:, 3]), abs(steps[:, 4])) > 0.75 * RUN).tolist():
        runs = abs(steps[image, :, column])
        if np.convolve(runs, np.ones(_STRAIGHT_RUNS), "valid").max() >= least:
            along = np.repeat(runs > RUN // 4, RUN * CELLS // SIDE)
            edge[image, :, column // 4] |= along
            edge[image, :, (column + 1) // 4] |= along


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
    signs = signs_of_cover(survey, np.array([veins]))
    rest = ~_grown(signs.edge[0], WINDOW // 2 + 1)
    if 0.15 < rest.mean() < 0.7:  # beside so much edge, smooth skin looks flat
        signs = signs_of_cover(survey, np.array([veins]), rest)
    else:
        rest[:] = True
    rest &= ~_grown(signs.flat[0] | signs.loud[0] | (survey.level[0] > _CLIPPED), WINDOW // 2)
    if rest.any():  # a large cover misleads the first look
        signs = signs_of_cover(survey, np.array([veins]), rest)
    dark, bright, constant, flat, narrow, loud, edge, steep, cliff = (cells[0] for cells in signs)
    level = survey.level[0]
    if (steep & ~_grown(dark | bright | constant | _grown(flat, 3), 2)).sum() >= _FEWEST:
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
    loud &= loud.sum() >= _FEWEST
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
    return _patches(survey.step[0] > _STATIC * typical(survey.step, skin)[0]) & _grown(noisy, 4)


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
            strength = np.median(survey.detail[0][part]) / (np.median(survey.detail[0][main]) + _FLAT)
            steepness = np.median(survey.step[0][part]) / (np.median(survey.step[0][main]) + 1)
            found |= part & (not (1 / _SHADE < shade < _SHADE and max(strength, steepness) < 2))
    return found & ~main
