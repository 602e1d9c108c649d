"""Exact error rates. Scores are distances: a pair is accepted when distance ≤ threshold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.matching.reducers.non_mated import NonMatedCounts, place_thresholds
from fastlbp.matching.tiling.tiles import Job, Tile
from fastlbp.methods.base import real_number

FMR_LEVELS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
# With no error in n trials, the rate is under 3 / n with 95% confidence. Fewer trials say nothing of a rate.
RULE_OF_THREE = 3
_ROW = 4096


class Roc(NamedTuple):
    """Exact operating points by rising FMR, among them every corner of the curve."""

    thresholds: Array
    fmr: Array
    fnmr: Array


class Distributions(NamedTuple):
    edges: Array
    genuine: Array  # the share of the scores in each bin
    impostor: Array


def crossings(fmr: Array, fnmr: Array) -> Array:
    """For each row of points, where the polyline from (0, 1) through them to (1, 0) crosses FMR = FNMR."""
    fmr = np.pad(fmr, ((0, 0), (1, 1)), constant_values=(0, 1))
    gap = fmr - np.pad(fnmr, ((0, 0), (1, 1)), constant_values=(1, 0))
    around = np.argmax(gap >= 0, axis=1)[:, np.newaxis] + (-1, 0)
    (before, after), (short, past) = (np.take_along_axis(array, around, axis=1).T for array in (fmr, gap))
    return before + (after - before) * short / (short - past)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Rates:
    """Rates are fractions. FMR is the share of impostor pairs accepted; FNMR, of genuine pairs rejected."""

    genuine_pairs: int
    impostor_pairs: int
    d_prime: float  # of the finite scores
    _marks: Array
    _genuine: Array  # how many are accepted at each mark
    _impostors: Array  # how many are accepted just under each mark, and at it
    _sign: int = 1  # −1 where the scores given were similarities

    def __repr__(self) -> str:
        pairs = f"genuine_pairs={self.genuine_pairs}, impostor_pairs={self.impostor_pairs}"
        return f"{type(self).__name__}(eer={self.eer:.6g}, {pairs})"

    @cached_property
    def roc(self) -> Roc:
        before = np.concatenate([[0], self._genuine[:-1]])
        with np.errstate(over="ignore"):  # under the lowest float lies −∞
            thresholds = np.stack([np.nextafter(self._marks, -np.inf), self._marks], axis=1).ravel()
        rejected = self.genuine_pairs - np.stack([before, self._genuine], axis=1).ravel()
        wanted = np.ones(len(thresholds), bool)
        wanted[2::2] = self._genuine[1:] > before[1:]  # just under a mark is a corner only at a genuine score
        thresholds, fmr = self._sign * thresholds[wanted], self._impostors[wanted] / self.impostor_pairs
        fnmr = rejected[wanted] / self.genuine_pairs
        if fmr[0] > 0:  # an impostor lies under every mark
            return Roc(np.append(-self._sign * np.inf, thresholds), np.append(0, fmr), np.append(1, fnmr))
        return Roc(thresholds, fmr, fnmr)

    @cached_property
    def eer(self) -> float:
        return float(crossings(self.roc.fmr[np.newaxis], self.roc.fnmr[np.newaxis])[0])

    @cached_property
    def eer_threshold(self) -> float:
        """The threshold of the point nearest to the EER; the middle one, where there are several."""
        gap = abs(self.roc.fmr - self.roc.fnmr)
        nearest = np.flatnonzero(gap == gap.min())
        return float(self.roc.thresholds[nearest[len(nearest) // 2]])

    def _last_within(self, fmr: float) -> int:
        return int(np.searchsorted(self.roc.fmr, real_number("fmr", fmr, 0, 1), side="right")) - 1

    def fnmr_at(self, fmr: float) -> float:
        """The lowest FNMR whose FMR is at most `fmr`. 0 gives the FNMR with no false match."""
        return float(self.roc.fnmr[self._last_within(fmr)])

    def threshold_at(self, fmr: float) -> float:
        """A threshold that gives `fnmr_at(fmr)`, as lenient as is known to keep the FMR within `fmr`."""
        return float(self.roc.thresholds[self._last_within(fmr)])

    def resolves(self, fmr: float) -> bool:
        """Whether there are enough impostor pairs to say anything at this FMR."""
        return self.impostor_pairs * fmr >= RULE_OF_THREE

    def distributions(self, bins: int = 100) -> Distributions:
        """Histograms of the finite scores, with edges about evenly spaced."""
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
        """The figures as plain numbers."""
        levels = [
            {
                "fmr": fmr,
                "fnmr": self.fnmr_at(fmr),
                "threshold": self.threshold_at(fmr),
                "enough_pairs": self.resolves(fmr),
            }
            for fmr in FMR_LEVELS
        ]
        return {
            "genuine_pairs": self.genuine_pairs,
            "impostor_pairs": self.impostor_pairs,
            "eer": self.eer,
            "eer_threshold": self.eer_threshold,
            "fnmr_at_fmr": levels,
            "fnmr_at_zero_fmr": self.fnmr_at(0),
            "zero_fmr_threshold": self.threshold_at(0),
            "d_prime": self.d_prime,
        }


def rate_fields(genuine: Array, impostors: NonMatedCounts) -> dict[str, Any]:
    """What `Rates` is made from. `genuine` is sorted."""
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
        "_marks": impostors.marks.values,
        "_genuine": np.searchsorted(genuine, impostors.marks.values, side="right"),
        "_impostors": accepted,
    }


def _scores(values: ArrayLike, what: str) -> Array:
    try:
        scores = np.asarray(values).reshape(-1)
    except ValueError:
        scores = np.empty(0, object)
    if scores.dtype.kind not in "buif":
        raise InputError(f"the {what} scores must be an array of numbers")
    if len(scores) == 0:
        raise InputError(f"there are no {what} scores")
    return scores


def rates(genuine: ArrayLike, impostor: ArrayLike, *, similarity: bool = False) -> Rates:
    """The rates of `verify` for plain arrays of scores: distances, or with `similarity`, higher for a match."""
    sign = -1 if similarity else 1

    def distances(scores: Array) -> Array:
        result = np.multiply(scores, -1.0, dtype=float) if similarity else np.ascontiguousarray(scores, float)
        if not result.min() > -np.inf:
            raise InputError("the scores hold NaN, or an infinity on the side of a match")
        return result

    mates, others = np.sort(distances(_scores(genuine, "genuine"))), _scores(impostor, "impostor")
    marks, _ = place_thresholds(mates, distances(others[:: 1 + len(others) // 1000]), by_identity=False)

    def tiles() -> Any:
        for start in range(0, len(others), _ROW * 256):
            block = distances(others[start : start + _ROW * 256])
            whole = len(block) - len(block) % _ROW
            for scores in (block[:whole].reshape(-1, _ROW), block[np.newaxis, whole:]):
                yield Tile(scores, slice(0, len(scores)), slice(0, scores.shape[1]), len(scores))

    impostors = NonMatedCounts(marks, 0, np.zeros(256, np.int64), np.ones(_ROW, np.int64))
    job = Job(slice(0, 256), slice(0, _ROW), False)
    impostors.merge(job, impostors.collect(job, tiles()))
    return Rates(**rate_fields(mates, impostors), _sign=sign)
