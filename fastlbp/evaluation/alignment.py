"""How far two captures of a hand lie apart in shift, rotation and scale, from their elastic templates alone."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from fastlbp.arrays import Array
from fastlbp.kernels.images.rotation import rotated
from fastlbp.matching.mated import Pairs
from fastlbp.matching.tiling.rows import Rows
from fastlbp.methods.elastic import Elastic
from fastlbp.methods.elastic_wide import ElasticWide

_TURN, _ZOOM = 6.0, 1.12  # between the poses that are tried
_POSES = np.array(list(product(range(-5, 6), range(-5, 6))))  # up to 30° and a scale of 1.76
_MOST_CELLS = 40  # a side; finer grids are thinned
_STRANGERS = 12
_SURE = 1.35  # measured: times the strength of typical strangers, which few reach
_STRETCH = 1.12  # measured: the scale that free blocks make up for


class Offset(NamedTuple):
    """What takes one capture to the other, about the middle of the ROI."""

    dy: float  # pixels
    dx: float
    degrees: float
    scale: float
    strength: float  # the correlation there, over the whole ROI

    @property
    def sizes(self) -> tuple[float, float, float]:
        """Of the shift, the rotation and the scale, whichever way they go."""
        return float(np.hypot(self.dy, self.dx)), abs(self.degrees), max(self.scale, 1 / self.scale)


def _peak(line: Array, at: int) -> float:
    """Where a parabola through the greatest value and its neighbours is highest."""
    if at in (0, len(line) - 1) or (bend := line[at - 1] - 2 * line[at] + line[at + 1]) == 0:
        return at
    return at + float((line[at - 1] - line[at + 1]) / (2 * bend))


def offset_of(first: Array, second: Array, step: int) -> Offset:
    """From the signs of filters of evenly spaced orientations, shaped (orientations, rows, columns); 0 is unknown."""
    count, rows, columns = first.shape
    margins = (0, 0), (rows // 4 + 1,) * 2, (columns // 4 + 1,) * 2
    first, second = (np.pad(signs, margins) for signs in (first, second))
    degrees, shape = _TURN * _POSES[:, 0], [fft.next_fast_len(side - 2, True) for side in first.shape[1:]]
    posed = rotated(first, tuple(degrees), tuple(_ZOOM ** _POSES[:, 1]))
    # A line that turns is seen by the next filter.
    apart = np.subtract.outer(np.arange(count), np.arange(count)) + degrees[:, None, None] * count / 180
    shares = np.maximum(1 - abs((apart + count / 2) % count - count / 2), 0).astype(np.float32)
    posed = (shares @ posed.swapaxes(0, 1).reshape(len(shares), count, -1)).reshape(-1, *first.shape)
    products = fft.irfft2((fft.rfft2(posed, shape).conj() * fft.rfft2(second, shape)).sum(axis=1), shape)
    energies = np.einsum("pkyx,pkyx->p", posed, posed) * np.square(second).sum()
    found = fft.fftshift(products, (1, 2)) / np.sqrt(np.maximum(energies, 1))[:, None, None]
    found = found.reshape(len(np.unique(degrees)), -1, *shape)
    best = np.unravel_index(found.argmax(), found.shape)
    turn, zoom, dy, dx = (
        _peak(found[(*best[:axis], slice(None), *best[axis + 1 :])], int(best[axis])) - found.shape[axis] // 2
        for axis in range(4)
    )
    return Offset(dy * step, dx * step, turn * _TURN, _ZOOM**zoom, float(found[best]))
