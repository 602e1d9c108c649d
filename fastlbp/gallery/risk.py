"""The risk of a threshold: how often a stranger would come within it of some hand in a gallery.

A gallery measures that on itself. Each template is searched as a stranger, with its own identity left out. Rates that
are too small to measure are extrapolated along a tail that is heavier than that of real hands.

A gallery of a few hands shows no tail, so its templates are compared with decoys. A decoy is a hand turned upside down
and rolled. It has the sensor's texture, but none of the hand's lines in their places. So its distance depends on the
sensor and the method as a stranger's does, and no second hand is needed.

The constants were chosen on the first half of the identities of each database in `docs/studies/gallery_risk.py`.
"""

import math
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, real_number
from fastlbp.matching.matchers import Matcher
from fastlbp.methods.base import Method
from fastlbp.methods.coding import CodingMethod, packed_cells

FEWEST_IDENTITIES = 20  # from which a tail can be measured
MODELLED_IDENTITIES = 100  # a gallery with fewer also uses decoys

_DECOYS_ALONE = 50  # with fewer identities, decoys tell more than the tail does
_FEWEST_ERRORS = 12  # identities within a threshold, for its rate to count as measured
_CONFIDENCE = 2.0  # standard errors that are added to a measured rate
_TAIL = 1.25  # how much heavier the extrapolated tail is than the measured one
_TAIL_ERROR = 40  # and heavier again by this over the identities, for the error of that measurement
_DECOY_OFFSET, _DECOY_TAIL = 1.5, 2.0  # in the decoys' deviations: how much nearer and wider strangers may lie
_CHANCE, _LEAST_DEVIATION = 0.5, 0.07
_MOST_SOUND_GAP = 1.4  # times the modelled gap between decoys and threshold; sound sensors have up to 1.2
_ROLLS = 8  # along each axis
_MOST_FPIR_FOR_A_CLAIM = 0.1


def checked_rate(name: str, rate: float) -> float:
    if not 0 < real_number(name, rate, 0, 1) < 1:
        raise InputError(f"{name} must be a rate between 0 and 1, such as 0.01, not {rate!r}")
    return float(rate)


def evenly(count: int, most: int) -> Array:
    """Pick up to `most` of `count` rows, at even steps."""
    return np.linspace(0, count - 1, min(most, count)).astype(np.int64)


def decoys_of(grids: Array, rolls: int = _ROLLS) -> Array:
    """Turn an image, or planes of bits, upside down, and roll it to each of `rolls` × `rolls` places."""
    decoys = grids[..., ::-1, ::-1]
    for axis in (-1, -2):
        side = grids.shape[axis]
        places = (np.arange(side) - side * np.arange(rolls)[:, np.newaxis] // rolls) % side
        decoys = np.moveaxis(decoys.take(places, axis), axis - 1, 0)
    return decoys.reshape(-1, *grids.shape)


def has_decoys(method: Method | None) -> bool:
    """Say whether decoys can be made of a method's templates, with no image. A user's method has not been checked."""
    return isinstance(method, CodingMethod) and method.built_in and _same_upside_down(method)


@lru_cache(maxsize=16)
def _same_upside_down(method: CodingMethod) -> bool:
    """A turned template is that of the turned image only if the filters are symmetric. Those of HOC are not."""
    return bool(np.allclose(filters := method.filters(), filters[:, ::-1, ::-1], atol=1e-6))


def decoy_distances(matcher: Matcher, templates: Array) -> Array:
    """Score each template against its own decoys. The shape is (templates, decoys)."""
    method = matcher.method
    assert isinstance(method, CodingMethod)
    rows, columns = method.grid_of(templates.dtype)
    distances = []
    for row, bits in enumerate(np.unpackbits(method.packed_bits(templates), -1, rows * columns, "little")):
        planes = packed_cells(decoys_of(bits.reshape(*bits.shape[:-1], rows, columns)))
        one, decoys = templates[row : row + 1], np.repeat(templates[row : row + 1], len(planes))
        method.packed_bits(decoys)[:] = planes
        distances.append(matcher.at_once(one, decoys)[0])
    return np.array(distances)


def at_full_weight(templates: Array) -> Array:
    """Give templates that are scored as if their captures had no flaw."""
    templates = templates.copy()
    if "weight" in (templates.dtype.names or ()):
        templates["weight"] = 1
    return templates


class Decoys(NamedTuple):
    """How far a gallery's templates lie from their own decoys."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, matcher: Matcher, templates: Array) -> "Decoys":
        distances = decoy_distances(matcher, at_full_weight(templates))  # or else a blur would count twice
        mean, deviation = float(distances.mean()), float(np.sqrt(distances.var(axis=1).mean()))
        # A wide search finds the same pose in several decoys, which hides their spread. So the distance of their
        # mean from chance sets a lower bound on it.
        return cls(mean, max(deviation, _LEAST_DEVIATION * (_CHANCE - mean)))

    def threshold(self, fpir: float, templates: int) -> float:
        """Count each template as a separate try, although those of one hand are alike."""
        z = -NormalDist().inv_cdf(min(max(fpir / templates, 1e-300), 0.5))
        return self.mean - self.deviation * (_DECOY_OFFSET + _DECOY_TAIL * z)

    def lowest_sound_threshold(self, fpir: float, templates: int, method: Method | None) -> float:
        """Give the threshold under which something is wrong. Under `elastic`, only a flaw spreads the decoys."""
        sound = self._replace(deviation=_LEAST_DEVIATION * (_CHANCE - self.mean)) if method and method.masks else self
        return self.mean - _MOST_SOUND_GAP * (self.mean - sound.threshold(fpir, templates))


class Risk(NamedTuple):
    """All that a gallery's thresholds depend on."""

    templates: int
    identities: int
    distances: Array  # sorted: from some of the templates to the nearest of another identity
    errors: Array  # for each of those, how many identities have a template that near
    decoys: Decoys | None

    @classmethod
    def of(cls, templates: int, identities: int, distances: Array, ids: Array, decoys: Decoys | None) -> "Risk":
        """`ids` are the identities of the templates whose nearest strangers lie at `distances`."""
        order = np.argsort(distances, kind="stable")[: np.count_nonzero(distances < np.inf)]
        first = np.zeros(len(order), np.int64)
        first[np.unique(ids[order], return_index=True)[1]] = 1
        return cls(templates, identities, distances[order], first.cumsum(), decoys)

    @property
    def has_tail(self) -> bool:
        return len(self.errors) > 0 and self.errors[-1] >= (_DECOYS_ALONE if self.decoys else FEWEST_IDENTITIES)

    @property
    def known(self) -> bool:
        return self.decoys is not None or self.has_tail

    def threshold(self, fpir: float) -> float:
        """Give the largest distance at which at most `fpir` of strangers are taken for someone."""
        if not self.has_tail:
            return self._modelled(fpir)
        measured, beyond = self._measured(fpir)
        if self.decoys is None or not beyond:
            return measured - beyond
        # A short tail is extrapolated so cautiously that many mates fail. Decoys may undo half of the extrapolation.
        return float(np.clip(self._modelled(fpir), measured - beyond, measured - beyond / 2))

    def claim_threshold(self, fmr: float, templates: int) -> float:
        """Give the threshold for strangers who claim one identity, which has this many templates."""
        if not self.has_tail:
            return self._modelled(fmr * self.templates / templates)
        # It gets twice its share of the gallery's errors, because those overlap and some hands attract more strangers.
        share = max(2 * max(templates / self.templates, 1 / self.identities), fmr / _MOST_FPIR_FOR_A_CLAIM)
        return self.threshold(fmr / min(share, 1))

    def _modelled(self, fpir: float) -> float:
        if self.decoys is None:
            raise InputError(
                f"the gallery is too small to find a threshold in: that takes {FEWEST_IDENTITIES} identities, and it "
                f'has {self.identities}. With method="elastic", not normalised, one is enough'
            )
        return self.decoys.threshold(fpir, self.templates) - self.shared

    @property
    def shared(self) -> float:
        """How much nearer strangers lie than decoys predict, as they share something such as a mark on the sensor."""
        if self.decoys is None or not len(self.distances):
            return 0
        usual = self.decoys.mean + self.decoys.deviation * NormalDist().inv_cdf(1 - 0.5 ** (1 / self.templates))
        return max(usual - float(np.median(self.distances)), 0)

    def _measured(self, fpir: float) -> tuple[float, float]:
        """Give the distance of the nearest rate that can be measured, and how far beyond it `fpir` lies."""
        distances, count, seen = self.distances, len(self.distances), int(self.errors[-1])
        # The images of a hand err together, and two near hands count twice.
        rates = np.arange(1, count + 1) / count * (1 + _CONFIDENCE / np.sqrt(self.errors / 2))
        first = int(np.searchsorted(self.errors, min(_FEWEST_ERRORS, seen // 2)))
        if len(safe := np.flatnonzero(rates[first:] <= fpir)):
            return float(np.nextafter(distances[first + safe[-1]], -np.inf)), 0
        # The tail is exponential. The distance over which it halves is taken from the nearest few identities and from
        # the nearer half. Ranks are used, so that one hand under two names does not lock everybody out.
        few = distances[np.searchsorted(self.errors, self.errors[first] // 2)]
        halving = (distances[first] - few + distances[count // 2] - distances[count // 4]) / 2
        beyond = halving * (_TAIL + _TAIL_ERROR / seen) * math.log2(rates[first] / fpir)
        return float(np.nextafter(distances[first], -np.inf)), float(beyond)
