"""95% intervals that resample identities, since the pairs of one hand are not independent.

Each resample weighs the identities at random (the Bayesian bootstrap). A few hard hands cause most errors, and a
sample that lacks them shows neither their errors nor their variance. So the upper limit also gives a random share to
an unseen hand that always fails, and the lower limit to one that never does. No weight depends on the errors, so
the limits rise smoothly with the number of errors, also when there are none.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.rates import FMR_LEVELS, Rates, crossings
from fastlbp.threads import blas_threads

_RESAMPLES = 1000
_WEIGHTS_AT_A_TIME = 1 << 22
_IDENTITIES_AT_A_TIME = 4096
_TAIL = 0.025
# A hand of the sample has the weight 1. With this weight, the limit at no error is 3 / identities (the rule of three).
_UNSEEN_WEIGHT = 0.7


class Interval(NamedTuple):
    """The limits of a 95% interval.

    Examples
    --------
    >>> fastlbp.evaluate("palms/").results[0].eer_interval.low >= 0
    True
    """

    low: float
    high: float


def _weights(identities: int, seed: int) -> Iterator[Array]:
    """Yield the weight of each identity, for a few resamples at a time."""
    random, step = np.random.default_rng(seed), int(np.clip(_WEIGHTS_AT_A_TIME // identities, 1, 100))
    for done in range(0, _RESAMPLES, step):
        yield random.standard_exponential((min(step, _RESAMPLES - done), identities))


def _ratio(weights: Array, errors: Array, trials: Array) -> Array:
    """Divide the weighted errors by the weighted trials. It goes in blocks, as the product needs a float copy."""
    blocks = (slice(first, first + _IDENTITIES_AT_A_TIME) for first in range(0, len(errors), _IDENTITIES_AT_A_TIME))
    total = sum(weights[:, block] @ errors[block].astype(float) for block in blocks)
    return total / np.maximum(weights @ trials, 1e-300)[:, np.newaxis]


class Resampled(NamedTuple):
    """A resampled error rate. Rates of one seed and the same identities share weights, so they can be paired."""

    rate: float
    resamples: Array
    errors: Array  # by identity
    trials: Array

    def _limits(self, least: float, most: float) -> Interval:
        """Give the interval, if the unseen hand's own rate may be anything from `least` to `most`."""
        from scipy.special import betaincinv

        # The unseen hand's share in each resample. Even quantiles make the limit at no error independent of the seed.
        unseen = betaincinv(_UNSEEN_WEIGHT, np.count_nonzero(self.trials), np.arange(_RESAMPLES) / _RESAMPLES)
        low = np.quantile((1 - unseen) * self.resamples + unseen * least, _TAIL)
        high = np.quantile((1 - unseen) * self.resamples + unseen * most, 1 - _TAIL)
        return Interval(float(min(low, self.rate)), float(min(max(high, self.rate), 1)))

    def interval(self) -> Interval:
        return self._limits(0, 1) if np.count_nonzero(self.trials) > 1 else Interval(0.0, 1.0)

    def interval_of_success(self) -> Interval:
        fewest, most = self.interval()
        return Interval(1 - most, 1 - fewest)

    def difference(self, other: "Resampled") -> Interval:
        """Give the interval of this rate minus the other.

        On the unseen hand, the two methods may differ by one more error than they do on any hand of the sample.
        """
        if np.count_nonzero(tried := self.trials > 0) < 2:
            return Interval(-1.0, 1.0)
        apart, trials = (self.errors - other.errors)[tried], self.trials[tried]
        least, most = min(((apart - 1) / trials).min(), 0), max(((apart + 1) / trials).max(), 0)
        paired = self._replace(rate=self.rate - other.rate, resamples=self.resamples - other.resamples)
        return paired._limits(max(least, -1), min(most, 1))


def resampled_misses(hits: Array, trials: Array, seed: int) -> Resampled:
    """Resample the rate of misses, 1 − Σ hits / Σ trials, where the sums are over the identities."""
    misses, trials = (trials - hits)[trials > 0], trials[trials > 0]
    resamples = [_ratio(weights, misses[:, np.newaxis], trials) for weights in _weights(len(trials), seed)]
    return Resampled(misses.sum() / trials.sum(), np.concatenate(resamples)[:, 0], misses, trials)


def resampled_rates(
    rates: Rates, genuine: Array, impostor: Array, genuine_between: Array, impostor_between: Array, seed: int
) -> tuple[Resampled, dict[float, Resampled]]:
    """Resample the EER, and the FNMR at each of `FMR_LEVELS` and at no false match.

    Each array has a row for each identity, and an impostor pair counts for both of its identities. `genuine` and
    `impostor` are the numbers of pairs. The other two count their scores in the steps between some thresholds.
    """
    levels, identities = (*FMR_LEVELS, 0), len(genuine)
    overall_fmr = np.maximum(impostor_between.sum(axis=0).cumsum() / impostor.sum(), 1e-300)

    def weighted_rates(weights: Array) -> Array:
        fnmr = _ratio(weights, genuine_between, genuine)[:, :0:-1].cumsum(axis=1)[:, ::-1]
        accepted = _ratio(weights, impostor_between, impostor).cumsum(axis=1)
        # A pair's weight is the product of its identities' weights. To first order, that squares the change which
        # the weight of one identity makes.
        fmr = np.maximum.accumulate(accepted**2 / overall_fmr, axis=1)
        at_levels = [np.where(fmr <= level, fnmr, 1).min(axis=1) for level in levels]
        return np.column_stack([crossings(fmr, fnmr), *at_levels])

    exact = np.array([rates.eer, *map(rates.fnmr_at, levels)])
    with blas_threads(1):  # the products are too small to gain from more threads
        resamples = np.concatenate([weighted_rates(weights) for weights in _weights(identities, seed)])
    # Errors are counted by identity at only a few thresholds. That moves each rate a little, which is undone here.
    resamples += exact - weighted_rates(np.ones((1, identities)))
    rejected = genuine.sum() - genuine_between.sum(axis=0, dtype=np.int64).cumsum()[:-1]
    nearest = abs(rejected / genuine.sum() - exact[:, np.newaxis]).argmin(axis=1)
    eer, *fnmrs = (
        Resampled(rate, column.clip(0, 1), genuine_between[:, place + 1 :].sum(1, np.int64), genuine)
        for rate, column, place in zip(exact, resamples.T, nearest, strict=True)
    )
    return eer, dict(zip(levels, fnmrs, strict=True))
