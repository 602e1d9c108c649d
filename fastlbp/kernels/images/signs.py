"""The cells of a surveyed image that are unlike skin.

Every limit is a ratio to the image's own skin, so that it holds on any sensor.
"""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import Kernel, Scratch, inline
from fastlbp.kernels.images.quantiles import EVERY_FOURTH, TYPICAL, WORK_SIZE, quantile
from fastlbp.kernels.images.survey import CELLS, RUN, SIDE, Survey
from fastlbp.kernels.vectors.simd import bitmask, count_ones, lane_sum, load, peek, peek_row, poke, splat, store

CLIPPED, FLAT = 253, 0.04  # in grey levels: a cell's mean, and its detail
FEWEST = 20  # cells that are loud or steep, away from a plain cover: a deep line has a few

_DARK, _BRIGHT = 0.3, 1.9
_FAINT = 0.1  # detail, as a share of the skin's
_WHITE, _WHITER_THAN_SKIN = 0.11, 0.15  # detail over grain; white noise has 0.06
_GRAINY, _SMEARED = 0.9, 0.11  # grain: grey levels, and a share of the skin's
_NARROW = 0.25  # as _WHITER_THAN_SKIN
_LOUD, _LOUD_VEINS = 3, 4.2
_STEEP, _STEEP_VEINS, _LEAST_STEEP = 8, 5, 20  # a step: times the skin's, and grey levels
_CLIFF, _LEAST_CLIFF = 3.5, 0.37
_STRAIGHT_RUNS, _STRAIGHT_SHARE = 4, 0.88
_RUNS, _RUN_CELLS = SIDE // RUN, RUN * CELLS // SIDE


class Signs(NamedTuple):
    """Each is shaped (n, 32) uint32: a row of cells as bits, the first lowest."""

    dark: Array
    bright: Array
    constant: Array
    flat: Array  # the WINDOW around the cell holds no more than noise
    smeared: Array  # it lacks the sensor's grain
    narrow: Array  # as `flat`, of its 3×3 cells
    loud: Array  # it holds far more than the lines of a hand
    edge: Array
    steep: Array  # a lesser edge, which counts only in infrared, where skin is smooth
    cliff: Array  # a soft edge, such as a shadow's

    def any(self) -> Array:
        """Shaped (n,)."""
        return np.asarray(np.array(self).any(axis=(0, 2)))

    def cells(self, image: int) -> "Signs":
        """One image's, each as a mask shaped (32, 32)."""
        return Signs(*np.array(self)[:, image, :, np.newaxis] >> np.arange(CELLS, dtype=np.uint32) & 1 > 0)


@inline
def _at_least(count: int, rows: Array, first: int) -> None:
    """Clear an image's cells unless it has so many. Skin has a few of every kind."""
    if lane_sum(count_ones(load(rows, first, CELLS))) < count:
        store(rows, first, splat(np.uint32(0), CELLS))


@inline
def _mark_straight(steps: Array, strides: Any, upright: bool, edge: Array) -> None:
    """No line of a hand keeps to one column for half of the image, so such an edge counts however faint it is.

    steps : an image's sharp steps in each RUN of each line of pixels, with `strides` between lines and between runs
    edge : (32,) uint32
    """
    for line in range(SIDE):
        at, stride = line * strides[0], strides[1]
        # Any four runs in a row hold one of the middle two.
        if max(abs(peek(steps, at + 3 * stride)), abs(peek(steps, at + 4 * stride))) <= 0.75 * RUN:
            continue
        most = 0
        for first in range(_RUNS - _STRAIGHT_RUNS + 1):
            total = 0
            for run in range(first, first + _STRAIGHT_RUNS):
                total += abs(peek(steps, at + run * stride))
            most = max(most, total)
        for along in range(CELLS if most >= _STRAIGHT_SHARE * _STRAIGHT_RUNS * RUN else 0):
            if abs(peek(steps, at + along // _RUN_CELLS * stride)) > RUN // 4:
                for beside in (line // 4, min(line + 1, SIDE - 1) // 4):
                    row, column = (along, beside) if upright else (beside, along)
                    poke(edge, row, peek(edge, row) | 1 << column)


@Kernel
def _signs(
    start: int, stop: int, worker: int, survey: Survey, veins: bool, skin: Array, scratch: Array, signs: Signs
) -> None:
    """Compare each cell with the TYPICAL value of its image. A task is an image.

    survey   of n images
    veins    whether they may hold dorsal veins, which are far stronger than palm lines
    skin     (·,) int64: the cells from which the typical values are taken
    scratch  (workers, WORK_SIZE + 32² + 5) float32: for `quantile`; one image's detail over grain; its typical values
    signs    the result
    """
    work, structure = scratch[worker], scratch[worker, WORK_SIZE:]
    for image in range(start, stop):
        first = image * CELLS
        for y in range(CELLS):
            at = (first + y) * CELLS
            store(structure, y * CELLS, load(survey.detail, at, CELLS) / (load(survey.grain, at, CELLS) + 0.02))
        maps = survey.level[image], survey.detail[image], survey.grain[image], survey.step[image], survey.cliff[image]
        for k in range(len(maps)):
            poke(structure, CELLS * CELLS + k, quantile(maps[k], skin, TYPICAL, work))
        level, detail, grain, step, cliff = peek_row(structure[CELLS * CELLS :], 0, 5)
        usual_structure = quantile(structure, skin, TYPICAL, work)
        grainy = grain > _GRAINY  # compression leaves flat blocks in good skin, but takes the grain too
        for row in range(first, first + CELLS):
            at = row * CELLS
            levels, details = load(survey.level, at, CELLS), load(survey.detail, at, CELLS)
            grains, steps = load(survey.grain, at, CELLS), load(survey.step, at, CELLS)
            white = load(structure, at - first * CELLS, CELLS) < min(_WHITER_THAN_SKIN * usual_structure, _WHITE)
            narrow = load(survey.local_detail, at, CELLS) < grains * min(_NARROW * usual_structure, _WHITE)
            poke(signs.dark, row, bitmask(levels < _DARK * level))
            poke(signs.bright, row, bitmask(levels > min(_BRIGHT * level, CLIPPED)))
            poke(signs.constant, row, bitmask(steps < 0.5 * grainy))
            poke(signs.flat, row, bitmask(white | (details < max(_FAINT * detail, FLAT))))
            poke(signs.smeared, row, bitmask(grains < _SMEARED * grain * grainy))
            poke(signs.narrow, row, bitmask(narrow))
            poke(signs.loud, row, bitmask(details > (_LOUD_VEINS if veins else _LOUD) * detail))
            poke(signs.edge, row, bitmask(steps > max(_STEEP * step, _LEAST_STEEP)))
            poke(signs.steep, row, bitmask(steps > max(_STEEP_VEINS * step, _LEAST_STEEP)) * veins)
            poke(signs.cliff, row, bitmask(load(survey.cliff, at, CELLS) > max(_CLIFF * cliff, _LEAST_CLIFF) + veins))
        _mark_straight(survey.upright_edges[image], (1, SIDE), True, signs.edge[image])
        _mark_straight(survey.level_edges[image], (_RUNS, 1), False, signs.edge[image])
        _at_least(30, signs.bright, first)
        _at_least(16, signs.constant, first)
        _at_least(4, signs.flat, first)
        _at_least(48, signs.smeared, first)
        _at_least(24, signs.narrow, first)
        _at_least(40, signs.loud, first)
        _at_least(FEWEST, signs.steep, first)
        _at_least(4, signs.cliff, first)


def signs_of_cover(survey: Survey, veins: bool, skin: Array | None = None) -> Signs:
    """`skin` is a mask (32, 32) of the cells that tell what skin is like. Without it, every fourth cell does."""
    signs = Signs(*np.empty((len(Signs._fields), len(survey.level), CELLS), np.uint32))
    cells, scratch = (
        EVERY_FOURTH if skin is None else np.flatnonzero(skin),
        Scratch(WORK_SIZE + CELLS**2 + 5, np.float32),
    )
    _signs.run(len(survey.level), 4e3, survey, veins, cells, scratch, signs)
    return signs
