"""Signs in a result that its labels or its ROIs are wrong, rather than its method weak.

To tell loosely cut ROIs from wrong labels, two captures are aligned in shift, rotation and scale from their elastic
templates alone.
"""

from collections.abc import Iterator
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
from fastlbp.methods.base import Method
from fastlbp.methods.elastic import Elastic
from fastlbp.methods.elastic_wide import ElasticWide
from fastlbp.resources import Run

_TURN, _ZOOM = 6.0, 1.12  # between the poses that are tried
_POSES = np.array(list(product(range(-5, 6), range(-5, 6))))  # up to 30° and a scale of 1.76
_MOST_CELLS = 40  # a side; finer grids are thinned
_STRANGERS, _REJECTED, _MATED = 9, 24, 120  # the most pairs that are aligned
_FEW, _RARE = 3, 0.002  # a number and a share of mates that are not worth a wider search
# Multiples of the strength of typical strangers. In measurements, few strangers reached the first, and even the most
# alike of many did not reach the second.
_SURE, _CERTAIN = 1.4, 2.0
_STRETCH = 1.12  # measured: the scale that free blocks make up for
_NEAR_CHANCE = 0.3  # an EER
_MANY_FAILED = 0.1  # a share of the captures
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
    """The move that takes one capture to the other, about the middle of the ROI."""

    dy: float  # pixels
    dx: float
    degrees: float
    scale: float
    strength: float  # the correlation there, over the whole ROI

    @property
    def sizes(self) -> tuple[float, float, float]:
        """The sizes of the shift, the rotation and the scale, whichever way they go."""
        return float(np.hypot(self.dy, self.dx)), abs(self.degrees), max(self.scale, 1 / self.scale)


def _peak(line: Array, at: int) -> float:
    """Find where a parabola through the greatest value and its neighbours is highest."""
    if at in (0, len(line) - 1) or (bend := line[at - 1] - 2 * line[at] + line[at + 1]) == 0:
        return at
    return at + float((line[at - 1] - line[at + 1]) / (2 * bend))


def offset_of(first: Array, second: Array, step: int) -> Offset:
    """Align two maps of the signs of evenly turned filters, shaped (orientations, rows, columns). 0 is unknown."""
    from scipy import fft  # slow to import, and seldom needed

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


def _sampled(pairs: Pairs, most: int) -> Pairs:
    return pairs.take(_spread(len(pairs.rows), most))


@dataclass(frozen=True)
class Aligner:
    """Aligns the captures of `rows` with those of `columns`. Both hold templates of `method`, and identities."""

    method: Elastic
    rows: Rows
    columns: Rows

    def _signs(self, images: Rows, row: int) -> tuple[Array, int]:
        """Give the upright view's signs less their means, and the pixels between them."""
        template = images.take(slice(row, row + 1)).load()
        bits, masks = self.method.bits(template)[0], self.method.mask(template)[0]
        thin = -(-max(bits.shape[2:]) // _MOST_CELLS)
        signs, masked = bits[len(bits) // 2, :, ::thin, ::thin], masks[len(bits) // 2, ::thin, ::thin]
        centred = signs - signs.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
        return centred * ~masked, thin * self.method.step

    def offset(self, row: int, column: int) -> Offset:
        (first, step), (second, _) = self._signs(self.rows, row), self._signs(self.columns, column)
        return offset_of(first, second, step)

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

    def is_sure(self, offset: Offset) -> bool:
        """Say whether two captures align more strongly than strangers do."""
        return offset.strength > _SURE * self.chance

    def is_certain(self, offset: Offset) -> bool:
        """Say the same by a stricter limit, for a pair that was picked from many because it is alike."""
        return offset.strength > _CERTAIN * self.chance

    def is_out_of_reach(self, offset: Offset) -> bool:
        """Say whether an offset is sure, and farther than the method searches."""
        method = self.method
        shift, degrees, scale = offset.sizes
        most_scale = _STRETCH * (method.zoom ** (method.scales - 1) if isinstance(method, ElasticWide) else 1)
        most_degrees = method.turn * (method.views - 0.5)
        beyond = shift > method.step * (method.shift + 0.5) or degrees > most_degrees or scale > most_scale
        return beyond and self.is_sure(offset)

    def offsets(self, pairs: Pairs) -> Iterator[Offset]:
        return map(self.offset, pairs.rows, pairs.columns)

    def wants_reach(self, mated: Pairs, threshold: float) -> bool:
        """Say whether `elastic` rejects many mates at this threshold that `elastic-wide` would reach."""
        mated = mated.take(~self.rows.failed[mated.rows] & ~self.columns.failed[mated.columns])
        rejected = mated.take(mated.scores > threshold)
        if isinstance(self.method, ElasticWide) or len(rejected.rows) < max(_FEW, _RARE * len(mated.rows)):
            return False
        offsets = list(self.offsets(_sampled(rejected, _REJECTED)))
        return sum(map(self.is_out_of_reach, offsets)) >= max(_FEW, len(offsets) / 4)

    def summary(self, mated: Pairs) -> dict[str, Any]:
        """Measure how far apart a sample of the mates lie."""
        offsets = list(self.offsets(_sampled(mated, _MATED)))
        sizes = np.array([offset.sizes for offset in offsets if self.is_sure(offset)]).reshape(-1, 3)
        summary: dict[str, Any] = {"pairs": len(offsets), "aligned": len(sizes)}
        summary["out_of_reach"] = sum(map(self.is_out_of_reach, offsets))
        for name, values in zip(("shift", "rotation", "scale"), sizes.T, strict=True):
            quantiles = np.quantile(values, (0.5, 0.95)).round(2).tolist() if len(values) else (None, None)
            summary[name] = dict(zip(("median", "p95"), quantiles, strict=True))
        return summary


def aligner_of(method: Method | None, rows: Rows, columns: Rows) -> Aligner | None:
    """Give an aligner if the rows are elastic templates, and otherwise None."""
    are_templates = all(one.source is not None and one.source.dtype.names for one in (rows, columns))
    return Aligner(method, rows, columns) if isinstance(method, Elastic) and are_templates else None


def failure_warnings(fta: float) -> list[str]:
    """Warn if a large share of the captures failed."""
    remedy = advice("If they are sound, check roi= and preset=.")
    return [f"{fta:.0%} of the captures could not be used, and count as rejections. {remedy}"] * (fta >= _MANY_FAILED)


def verification_warnings(
    rates: Rates, mated: Pairs, matcher: Matcher, probes: Rows, gallery: Rows | None, run: Run
) -> list[str]:
    """Warn of loosely cut ROIs, of a result near chance, or of images that lie nearest to another label."""
    aligner = aligner_of(matcher.method, probes, gallery or probes)
    if aligner and aligner.wants_reach(mated, rates.eer_threshold):
        return [OUT_OF_REACH]
    if rates.eer_acquired >= _NEAR_CHANCE:
        return [f"The result is near chance. {_CAUSES}"]
    nearest_mate = np.full(len(probes), np.inf)
    for rows in (mated.rows, mated.columns)[: 1 + (gallery is None)]:
        np.minimum.at(nearest_mate, rows, mated.scores)
    if len(rows := np.flatnonzero(nearest_mate < np.inf)) == 0 or not matcher.complete:
        return []
    # If few impostor pairs are nearer than the typical mate, most images are nearest to a mate. If many are, they may
    # all belong to a few images, so some probes are searched.
    nearer = rates.fmr_at(float(np.median(nearest_mate[rows]))) * rates.impostor_pairs * (1 + (gallery is None))
    if nearer < len(rows) / 4:
        return []
    rows, references = rows[:: 1 + len(rows) // _PROBES_SEARCHED], gallery or probes
    assert probes.ids is not None and references.ids is not None
    strangers = NearestNonMated(probes.ids[rows], references.ids)
    walk(matcher, probes.take(rows), references, strangers, Run(run.memory))
    return [NEAREST_ANOTHER] * bool((strangers.distances < nearest_mate[rows]).mean() > 0.5)
