"""Exact error rates. Scores are distances: a pair is accepted when distance ≤ threshold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.errors import InputError, real_number
from fastlbp.kernels.reductions import Thresholds
from fastlbp.keywords import checked
from fastlbp.matching.reducers import NonMatedCounts, place_thresholds
from fastlbp.matching.tiles import Job, Tile

FMR_LEVELS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
# With no error in n trials, the rate is under 3 / n with 95% confidence. Fewer trials say nothing of a rate.
RULE_OF_THREE = 3
_ROWS, _ROW = 256, 4096  # the height and width of a tile of plain scores
_MOST_COLUMNS = 5  # an array of up to this many columns is taken for a table, and not for a matrix of scores


class Roc(NamedTuple):
    """The exact operating points in the order of rising FMR. They include every corner of the curve.

    Examples
    --------
    >>> fastlbp.rates([0.1, 0.2], [0.3, 0.4]).roc.fnmr[0].item()
    1.0
    """

    thresholds: Array
    fmr: Array
    fnmr: Array


class Distributions(NamedTuple):
    """Histograms of the scores: the `edges` of the bins, and the share of each kind of score in each bin.

    Examples
    --------
    >>> fastlbp.rates([0.1, 0.2], [0.3, 0.4]).distributions()._fields
    ('edges', 'genuine', 'impostor')
    """

    edges: Array
    genuine: Array
    impostor: Array


class ThresholdRates(NamedTuple):
    """The error rates at one `threshold`, as ISO/IEC 19795-1 names them.

    `fmr` and `fnmr` are of the pairs whose captures could both be used. `far` and `frr` are of all pairs.

    Examples
    --------
    >>> fastlbp.rates([0.1, 0.2, 0.5, np.inf], [0.3, 0.4]).at_threshold(0.2).frr
    0.5
    """

    threshold: float
    fmr: float
    fnmr: float
    far: float
    frr: float


def crossings(fmr: Array, fnmr: Array) -> Array:
    """Find, for each row of points, where the polyline from (0, 1) through them to (1, 0) crosses FMR = FNMR."""
    count, past = fmr.shape[1], (fmr >= fnmr)
    around = np.where(past.any(axis=1), past.argmax(axis=1), count)[:, np.newaxis] + (-1, 0)
    x, y = (np.take_along_axis(array, around.clip(0, count - 1), axis=1) for array in (fmr, fnmr))
    x[around < 0], y[around < 0], x[around == count], y[around == count] = 0, 1, 1, 0
    (before, after), (short, beyond) = x.T, (x - y).T
    return before + (after - before) * short / (short - beyond)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Rates:
    """Error rates, as fractions. FMR is the share of impostor pairs accepted; FNMR, of genuine pairs rejected.

    A pair with a capture that could not be used is always rejected. Where there are such pairs, `roc` and `fnmr_at`
    count them, and so give what ISO/IEC 19795-1 calls the FAR and the FRR. `acquired` leaves them out.

    Attributes
    ----------
    genuine_pairs, impostor_pairs : int
    d_prime : float
        The separation of the two distributions of finite scores.

    Examples
    --------
    >>> fastlbp.rates([0.1, 0.2], [0.3, 0.4]).fnmr_at(0)
    0.0
    """

    genuine_pairs: int
    impostor_pairs: int
    d_prime: float
    _thresholds: Array
    _genuine: Array  # how many are accepted at each threshold
    _impostors: Array  # how many are accepted just under each threshold, and at it
    _sign: int = 1  # −1 where the scores given were similarities

    def __repr__(self) -> str:
        pairs = f"genuine_pairs={self.genuine_pairs}, impostor_pairs={self.impostor_pairs}"
        return f"{type(self).__name__}(eer={self.eer:.6g}, {pairs})"

    @cached_property
    def roc(self) -> Roc:
        """The thresholds, FMR and FNMR of every corner of the curve. With failed captures they are the FAR and FRR."""
        wanted = np.ones(2 * len(self._thresholds), bool)
        wanted[2::2] = self._genuine[1:] > self._genuine[:-1]  # just under a threshold is a corner at a genuine score
        fnmr = (self.genuine_pairs - np.append(0, self._genuine.repeat(2)[:-1])[wanted]) / self.genuine_pairs
        thresholds = self._thresholds.repeat(2)
        with np.errstate(over="ignore"):  # under the lowest float lies −∞
            np.nextafter(self._thresholds, -np.inf, out=thresholds[::2])
        thresholds = thresholds[wanted]
        thresholds *= self._sign
        fmr = self._impostors[wanted] / self.impostor_pairs
        if fmr[0] > 0:  # an impostor lies under every threshold
            return Roc(np.append(-self._sign * np.inf, thresholds), np.append(0, fmr), np.append(1, fnmr))
        return Roc(thresholds, fmr, fnmr)

    @cached_property
    def eer(self) -> float:
        """The equal error rate of all pairs. Refusing hard captures cannot lower it."""
        crossing = float(crossings(self.roc.fmr[np.newaxis], self.roc.fnmr[np.newaxis])[0])
        return max(crossing, 1 - self._acquired[0] / self.genuine_pairs)  # no threshold accepts a failed capture

    @property
    def acquired(self) -> "Rates | None":
        """The rates of the pairs whose captures could both be used, or None if genuine or impostor ones are lacking."""
        genuine, impostor = self._acquired
        if (genuine, impostor) == (self.genuine_pairs, self.impostor_pairs):
            return self
        if not (genuine and impostor):
            return None
        return Rates(
            genuine_pairs=genuine,
            impostor_pairs=impostor,
            d_prime=self.d_prime,
            _thresholds=self._thresholds,
            _genuine=np.minimum(self._genuine, genuine),
            _impostors=np.minimum(self._impostors, impostor),
            _sign=self._sign,
        )

    @property
    def eer_acquired(self) -> float:
        """The equal error rate of the pairs whose captures could both be used; NaN if there are none."""
        return self.acquired.eer if self.acquired else np.nan

    @property
    def _acquired(self) -> tuple[int, int]:
        """The genuine and impostor pairs with a finite score."""
        return int(self._genuine[-2]), int(self._impostors[-2])

    @cached_property
    def eer_threshold(self) -> float:
        """The threshold of the point nearest to the EER; the middle one, where there are several."""
        gap = abs(self.roc.fmr - self.roc.fnmr)
        nearest = np.flatnonzero(gap == gap.min())
        return float(self.roc.thresholds[nearest[len(nearest) // 2]])

    def _last_within(self, fmr: float) -> int:
        # The FMR is that of the acquired pairs. If failed pairs counted, the threshold would be too lenient.
        limit = real_number("fmr", fmr, 0, 1) * (self._acquired[1] / self.impostor_pairs)
        return min(int(np.searchsorted(self.roc.fmr, limit, side="right")), len(self.roc.fmr) - 1) - 1

    def frr_at(self, fmr: float) -> float:
        """Give the lowest FRR whose FMR is at most `fmr`. A genuine pair with a failed capture counts as rejected."""
        return float(self.roc.fnmr[self._last_within(fmr)])

    def fnmr_at(self, fmr: float) -> float:
        """Give the lowest FNMR whose FMR is at most `fmr`. It takes a rate; `at_threshold` takes a threshold.

        Failed captures count as in `frr_at`, and `acquired.fnmr_at` leaves them out.
        """
        return self.frr_at(fmr)

    def threshold_at(self, fmr: float) -> float:
        """Give a threshold that yields `fnmr_at(fmr)`. A rate that the pairs do not resolve is an `InputError`."""
        if real_number("fmr", fmr, 0, 1) and not self.resolves(fmr):
            raise InputError(
                f"{self._acquired[1]:,} impostor pairs cannot resolve an FMR of {100 * fmr:g}%, "
                f"which takes {round(RULE_OF_THREE / fmr):,}: a threshold from so few would admit more strangers"
            )
        return float(self.roc.thresholds[self._last_within(fmr)])

    def resolves(self, fmr: float) -> bool:
        """Say whether there are enough impostor pairs to say anything at this FMR."""
        return self._acquired[1] * fmr >= RULE_OF_THREE

    def at_threshold(self, threshold: float) -> ThresholdRates:
        """Give the `fmr`, `fnmr`, `far` and `frr` of a threshold.

        The FNMR and FRR are exact. The FMR and FAR are exact for the `threshold` of the result, which is the given
        one or the nearest stricter one at which impostor scores were counted.
        """
        distance = self._sign * real_number("threshold", threshold, -np.inf, np.inf)
        finite = self._thresholds[:-1]
        reached = int(np.searchsorted(finite, distance, side="right"))
        genuine, impostor = (self._genuine[reached - 1], self._impostors[2 * reached - 1]) if reached else (0, 0)
        counted = finite[reached - 1] if reached else -np.inf
        following = self._impostors[2 * reached]  # accepted just under the next threshold
        if following == impostor or np.nextafter(distance, np.inf) == self._thresholds[reached]:
            counted, impostor = distance, following
        mates, others = (count or np.nan for count in self._acquired)
        of_acquired = impostor / others, (mates - genuine) / mates
        of_all = impostor / self.impostor_pairs, (self.genuine_pairs - genuine) / self.genuine_pairs
        return ThresholdRates(*map(float, (self._sign * counted, *of_acquired, *of_all)))

    def fmr_at(self, threshold: float) -> float:
        """Give the `far` of `at_threshold`, which is the FMR if no capture failed."""
        return self.at_threshold(threshold).far

    def distributions(self, bins: int = 100) -> Distributions:
        """Give histograms of the finite scores, with edges about evenly spaced."""
        fmr, fnmr = self.roc.fmr, self.roc.fnmr
        finite = abs(self.roc.thresholds) < np.finfo(float).max
        values, fmr, fnmr = self._sign * self.roc.thresholds[finite], fmr[finite], fnmr[finite]
        moving = np.flatnonzero(np.diff(fmr - fnmr))
        low, high = (values[moving[0]], values[moving[-1] + 1]) if len(moving) else (values[0], values[-1])
        margin = (high - low) / bins + (values[-1] - values[0]) / 1000
        points = np.searchsorted(values, np.linspace(low - margin, high + margin, bins + 1))
        points = np.unique(points.clip(0, len(values) - 1))
        parts = self._sign * values[points], -np.diff(fnmr[points]), np.diff(fmr[points])
        return Distributions(*(part[:: self._sign] for part in parts))

    def summary(self) -> dict[str, Any]:
        """Give the figures as plain numbers."""
        acquired = self.acquired
        levels = [
            {
                "fmr": fmr,
                "fnmr": self.fnmr_at(fmr),
                "frr": self.frr_at(fmr),
                "fnmr_acquired": acquired.fnmr_at(fmr) if acquired else np.nan,
                "threshold": self.threshold_at(fmr) if self.resolves(fmr) else None,
                "enough_pairs": self.resolves(fmr),
            }
            for fmr in FMR_LEVELS
        ]
        return {
            "genuine_pairs": self.genuine_pairs,
            "impostor_pairs": self.impostor_pairs,
            "eer": self.eer,
            "eer_acquired": self.eer_acquired,
            "eer_threshold": self.eer_threshold,
            "fnmr_at_fmr": levels,
            "fnmr_at_zero_fmr": self.fnmr_at(0),
            "zero_fmr_threshold": self.threshold_at(0),
            "d_prime": self.d_prime,
        }


def rate_fields(genuine: Array, impostors: NonMatedCounts) -> dict[str, Any]:
    """Give the fields of a `Rates`. `genuine` is sorted."""
    finite = genuine[np.isfinite(genuine)]
    mean, deviation = impostors.mean_and_deviation()
    d_prime = np.nan
    if len(finite):
        with np.errstate(all="ignore"):
            spread = np.sqrt((deviation * deviation + finite.var()) / 2)
            d_prime = abs(mean - finite.mean()) / spread if spread < np.inf else np.nan
    accepted = np.cumsum(impostors.counts)
    return {
        "genuine_pairs": len(genuine),
        "impostor_pairs": int(accepted[-1]),
        "d_prime": float(d_prime),
        "_thresholds": impostors.thresholds.values,
        "_genuine": np.searchsorted(genuine, impostors.thresholds.values, side="right"),
        "_impostors": accepted,
    }


def counted(thresholds: Thresholds, blocks: Iterable[Array]) -> NonMatedCounts:
    """Count a stream of impostor distances between the thresholds, by laying it out as tiles."""

    def tiles() -> Iterator[Tile]:
        for block in blocks:
            for part in np.split(block, range(_ROWS * _ROW, len(block), _ROWS * _ROW)):
                whole = len(part) - len(part) % _ROW
                for scores in (part[:whole].reshape(-1, _ROW), part[np.newaxis, whole:]):
                    yield Tile(scores, slice(0, len(scores)), slice(0, scores.shape[1]), len(scores))

    counts = NonMatedCounts(thresholds, 0, np.zeros(_ROWS, np.int64), np.ones(_ROW, np.int64))
    job = Job(slice(0, _ROWS), slice(0, _ROW), False)
    counts.merge(job, counts.collect(job, tiles()))
    return counts


def _scores(values: ArrayLike, what: str) -> Array:
    try:
        scores = np.asarray(values)
    except ValueError:
        scores = np.empty(0, object)
    if scores.dtype.kind not in "buif":
        raise InputError(f"the {what} scores must be an array of numbers")
    if scores.size == 0:
        raise InputError(f"there are no {what} scores")
    if scores.ndim == 2 and (2 <= scores.shape[1] <= _MOST_COLUMNS or (len(scores) == 2 and scores.shape[1] > 1)):
        raise InputError(
            f"the {what} scores must be one list of numbers, not shaped {scores.shape}: pick the column of scores "
            "from rows such as (label, score), or flatten a matrix of them"
        )
    return scores.reshape(-1)


def runs_backwards(rates: Rates) -> bool:
    """Say whether the genuine pairs lie on the wrong side of the impostors, further than chance can put them."""
    fmr, fnmr = np.append(rates.roc.fmr, 1), np.append(rates.roc.fnmr, 0)
    genuine, impostor = rates._acquired
    if min(genuine, impostor) == 0:
        return False
    accepted = np.minimum((1 - fnmr) * rates.genuine_pairs / genuine, 1)
    area = np.trapezoid(accepted, np.minimum(fmr * rates.impostor_pairs / impostor, 1))
    deviation = (
        (genuine + impostor + 1) / (12 * genuine * impostor)
    ) ** 0.5  # of that area, by the Mann-Whitney U test
    return bool(area < min(0.5 - 3 * deviation, 0.4))


@checked
def rates(genuine: ArrayLike, impostor: ArrayLike, *, similarity: bool = False) -> Rates:
    """Measure the rates of `verify` on plain arrays of scores.

    Parameters
    ----------
    genuine, impostor : array_like
        One number for each pair.
    similarity : bool
        Whether a higher score is a better match. Scores that clearly have the other direction are an `InputError`.

    Returns
    -------
    Rates

    Examples
    --------
    >>> fastlbp.rates([0.9, 0.8], [0.5, 0.3, 0.1], similarity=True).eer
    0.0
    """

    def distances(scores: Array) -> Array:
        result = np.multiply(scores, -1.0, dtype=float) if similarity else np.ascontiguousarray(scores, float)
        if not result.min() > -np.inf:
            raise InputError("the scores hold NaN, or an infinity on the side of a match")
        return result

    mates, others = np.sort(distances(_scores(genuine, "genuine"))), _scores(impostor, "impostor")
    thresholds, _ = place_thresholds(mates, distances(others[:: 1 + len(others) // 1000]), by_identity=False)

    blocks = (distances(others[start : start + _ROWS * _ROW]) for start in range(0, len(others), _ROWS * _ROW))
    result = Rates(**rate_fields(mates, counted(thresholds, blocks)), _sign=-1 if similarity else 1)
    if runs_backwards(result):
        side, remedy = ("lower", "distances: drop") if similarity else ("higher", "similarities: give")
        raise InputError(
            f"the genuine scores are {side} than the impostor scores, so they are {remedy} similarity=True"
        )
    return result
