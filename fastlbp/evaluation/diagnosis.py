"""Warnings that a poor result comes from wrong labels or loosely cut ROIs, and not from a weak method.

To tell those two causes apart, pairs of elastic templates are aligned in shift, rotation and scale. Captures of one
hand then correlate strongly, and captures of different hands do not.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.rates import Rates
from fastlbp.kernels.images.rotation import rotated
from fastlbp.keywords import advice
from fastlbp.matching.matchers import Matcher
from fastlbp.matching.pairs import Pairs
from fastlbp.matching.reducers import NearestNonMated
from fastlbp.matching.tiles import Rows
from fastlbp.matching.walk import walk
from fastlbp.methods.elastic import Elastic
from fastlbp.methods.elastic_wide import ElasticWide
from fastlbp.resources import Run

_TURN, _ZOOM = 6.0, 1.12  # the steps in degrees and in scale between the poses that are tried
_POSES = np.array(list(product(range(-5, 6), range(-5, 6))))  # up to 30° and a scale of 1.76
_MOST_CELLS = 40  # a template with more cells on a side is subsampled
_STRANGERS, _REJECTED, _MATED = 9, 24, 120  # the most pairs of each kind that are aligned
_FEW, _RARE = 3, 0.002  # under this number or this share, rejected mates do not justify a wider search
# These are multiples of the typical correlation of strangers. In measurements, few strangers reached the first, and
# even the most alike of many did not reach the second.
_MARGIN, _STRICT_MARGIN = 1.4, 2.0
_STRETCH = 1.12  # the difference in scale that the moving blocks of `elastic` were measured to absorb
_NEAR_CHANCE = 0.3  # an EER
_PROBES_SEARCHED = 64

_CAUSES = advice(
    "Likely causes: folders or a column that name bands, capture sessions or people instead of hands; one hand under "
    "several labels, or several under one; whole hands scored without roi=; rows and labels in different orders. "
    "`inspect` looks for these."
)
NEAREST_ANOTHER = f"Most images lie nearest to an image of another label. {_CAUSES}"
OUT_OF_REACH = advice(
    "Many rejected mates lie farther apart in shift, rotation or scale than `elastic` reaches: the ROIs are loosely "
    'cut. Use method="elastic-wide".'
)


class Offset(NamedTuple):
    """The shift, rotation and scale that take one capture to another, about the middle of the ROI."""

    dy: float  # pixels
    dx: float
    degrees: float
    scale: float
    strength: float  # the correlation of the aligned captures

    @property
    def sizes(self) -> tuple[float, float, float]:
        """The sizes of the shift, the rotation and the scale, whichever way they go."""
        return float(np.hypot(self.dy, self.dx)), abs(self.degrees), max(self.scale, 1 / self.scale)


def _peak(line: Array, at: int) -> float:
    """Find where a parabola through the greatest value and its neighbours is highest."""
    if at in (0, len(line) - 1) or (bend := line[at - 1] - 2 * line[at] + line[at + 1]) == 0:
        return at
    return at + float((line[at - 1] - line[at + 1]) / (2 * bend))


def _best_offset(first: Array, second: Array, step: int) -> Offset:
    """Align two maps of the signs of oriented filters, shaped (orientations, rows, columns). Masked cells are 0."""
    from scipy import fft  # slow to import, and seldom needed

    count, rows, columns = first.shape
    margins = (0, 0), (rows // 4 + 1,) * 2, (columns // 4 + 1,) * 2
    first, second = (np.pad(signs, margins) for signs in (first, second))
    degrees, shape = _TURN * _POSES[:, 0], [fft.next_fast_len(side - 2, True) for side in first.shape[1:]]
    posed = rotated(first, tuple(degrees), tuple(_ZOOM ** _POSES[:, 1]))
    # A rotated line excites the filters of other orientations, so the maps are also interpolated between those.
    apart = np.subtract.outer(np.arange(count), np.arange(count)) + degrees[:, None, None] * count / 180
    shares = np.maximum(1 - abs((apart + count / 2) % count - count / 2), 0).astype(np.float32)
    posed = (shares @ posed.swapaxes(0, 1).reshape(len(shares), count, -1)).reshape(-1, *first.shape)
    products = fft.irfft2((fft.rfft2(posed, shape).conj() * fft.rfft2(second, shape)).sum(axis=1), shape)
    energies = np.einsum("pkyx,pkyx->p", posed, posed) * np.square(second).sum()
    correlations = fft.fftshift(products, (1, 2)) / np.sqrt(np.maximum(energies, 1))[:, None, None]
    correlations = correlations.reshape(len(np.unique(degrees)), -1, *shape)
    best = np.unravel_index(correlations.argmax(), correlations.shape)
    turn, zoom, dy, dx = (
        _peak(correlations[(*best[:axis], slice(None), *best[axis + 1 :])], int(best[axis]))
        - correlations.shape[axis] // 2
        for axis in range(4)
    )
    return Offset(dy * step, dx * step, turn * _TURN, _ZOOM**zoom, float(correlations[best]))


def _spread(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


@dataclass(frozen=True)
class Aligner:
    """Aligns the captures of `rows` with those of `columns`. Both hold templates of `method`, and identities."""

    method: Elastic
    rows: Rows
    columns: Rows

    def _signs(self, images: Rows, row: int) -> tuple[Array, int]:
        """Give the signs of the upright view, minus their means, and the spacing of their cells in pixels."""
        template = images.take(slice(row, row + 1)).load()
        bits, masks = self.method.bits(template)[0], self.method.mask(template)[0]
        thin = -(-max(bits.shape[2:]) // _MOST_CELLS)
        signs, masked = bits[len(bits) // 2, :, ::thin, ::thin], masks[len(bits) // 2, ::thin, ::thin]
        centred = signs - signs.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
        return centred * ~masked, thin * self.method.step

    def offset(self, row: int, column: int) -> Offset:
        (first, step), (second, _) = self._signs(self.rows, row), self._signs(self.columns, column)
        return _best_offset(first, second, step)

    def offsets(self, pairs: Pairs, most: int) -> list[Offset]:
        """Align an even sample of the pairs."""
        return [self.offset(pairs.rows[k], pairs.columns[k]) for k in _spread(len(pairs.rows), most)]

    @cached_property
    def chance(self) -> float:
        """The strength at which typical strangers align."""
        assert self.rows.ids is not None and self.columns.ids is not None
        rows, columns = (np.flatnonzero(~images.failed) for images in (self.rows, self.columns))
        strengths = []
        for row in rows[_spread(len(rows), _STRANGERS)]:
            if len(others := columns[self.columns.ids[columns] != self.rows.ids[row]]):
                strengths.append(self.offset(row, others[(row + len(others) // 2) % len(others)]).strength)
        return float(np.median(strengths)) if strengths else np.inf

    def is_one_hand(self, offset: Offset, strict: bool = False) -> bool:
        """Say whether two captures align more strongly than strangers do. Be `strict` with a pair picked as alike."""
        return offset.strength > (_STRICT_MARGIN if strict else _MARGIN) * self.chance

    def is_out_of_reach(self, offset: Offset) -> bool:
        """Say whether two captures show one hand, but lie farther apart than the method searches."""
        method = self.method
        shift, degrees, scale = offset.sizes
        most_scale = _STRETCH * (method.zoom ** (method.scales - 1) if isinstance(method, ElasticWide) else 1)
        most_degrees = method.turn * (method.views - 0.5)
        beyond = shift > method.step * (method.shift + 0.5) or degrees > most_degrees or scale > most_scale
        return beyond and self.is_one_hand(offset)

    def needs_wider_search(self, mated: Pairs, threshold: float) -> bool:
        """Say whether `elastic` rejects many mates at this threshold that `elastic-wide` would reach."""
        mated = mated.take(~self.rows.failed[mated.rows] & ~self.columns.failed[mated.columns])
        rejected = mated.take(mated.scores > threshold)
        if isinstance(self.method, ElasticWide) or len(rejected.rows) < max(_FEW, _RARE * len(mated.rows)):
            return False
        offsets = self.offsets(rejected, _REJECTED)
        return sum(map(self.is_out_of_reach, offsets)) >= max(_FEW, len(offsets) / 4)

    def summary(self, mated: Pairs) -> dict[str, Any]:
        """Measure how far apart a sample of the mates lie."""
        offsets = self.offsets(mated, _MATED)
        sizes = np.array([offset.sizes for offset in offsets if self.is_one_hand(offset)]).reshape(-1, 3)
        summary: dict[str, Any] = {"pairs": len(offsets), "aligned": len(sizes)}
        summary["out_of_reach"] = sum(map(self.is_out_of_reach, offsets))
        for name, values in zip(("shift", "rotation", "scale"), sizes.T, strict=True):
            quantiles = np.quantile(values, (0.5, 0.95)).round(2).tolist() if len(values) else (None, None)
            summary[name] = dict(zip(("median", "p95"), quantiles, strict=True))
        return summary


def verification_warnings(
    rates: Rates, mated: Pairs, matcher: Matcher, probes: Rows, gallery: Rows | None, run: Run
) -> list[str]:
    """Warn of loosely cut ROIs, of a result near chance, or of images that lie nearest to another label."""
    references = gallery or probes
    aligner = Aligner(matcher.method, probes, references) if isinstance(matcher.method, Elastic) else None
    if aligner and aligner.needs_wider_search(mated, rates.eer_threshold):
        return [OUT_OF_REACH]
    if rates.eer_acquired >= _NEAR_CHANCE:
        return [f"The result is near chance. {_CAUSES}"]
    nearest_mate = np.full(len(probes), np.inf)
    ends = [mated.rows, mated.columns] if gallery is None else [mated.rows]  # the ends of a pair that are probes
    for rows in ends:
        np.minimum.at(nearest_mate, rows, mated.scores)
    if len(rows := np.flatnonzero(nearest_mate < np.inf)) == 0 or not matcher.complete:
        return []
    # If few impostor pairs are nearer than the typical mate, most images are nearest to a mate. If many are, they may
    # all belong to a few images, so some probes are searched.
    nearer = rates.fmr_at(float(np.median(nearest_mate[rows]))) * rates.impostor_pairs * len(ends)
    if nearer < len(rows) / 4:
        return []
    rows = rows[:: 1 + len(rows) // _PROBES_SEARCHED]
    assert probes.ids is not None and references.ids is not None
    strangers = NearestNonMated(probes.ids[rows], references.ids)
    walk(matcher, probes.take(rows), references, strangers, Run(run.memory))
    return [NEAREST_ANOTHER] if (strangers.distances < nearest_mate[rows]).mean() > 0.5 else []
