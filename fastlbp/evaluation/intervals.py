"""95% intervals that resample identities, since the pairs of one hand are not independent.

Each resample weighs the identities at random (the Bayesian bootstrap). A few hard hands cause most errors, and a
sample that lacks them shows neither their errors nor their variance. So the upper limit also gives a random share to
an unseen hand that always fails, and the lower limit to one that never does. No weight depends on the errors, so
the limits rise with them, smoothly from no error up.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.rates import FMR_LEVELS, Rates, crossings

_RESAMPLES = 1000
_AT_A_TIME = 100
_TAIL = 0.025
# The unseen hand's weight, where a seen one has 1. With no error, it gives the rule of three: 3 / identities.
_UNSEEN_WEIGHT = 0.7


class Interval(NamedTuple):
    low: float
    high: float


class Errors(NamedTuple):
    """By identity. An impostor pair counts for both of its identities."""

    genuine: Array  # (identities,) pairs
    impostor: Array
    rejected: Array  # (identities, thresholds)
    accepted: Array


def _weights(identities: int, seed: int) -> Iterator[Array]:
    """The weight of each identity, for a few resamples at a time."""
    random = np.random.default_rng(seed)
    for _ in range(_RESAMPLES // _AT_A_TIME):
        yield random.standard_exponential((_AT_A_TIME, identities))


def _ratio(weights: Array, errors: Array, trials: Array) -> Array:
    return weights @ errors / np.maximum(weights @ trials, 1e-300)[:, np.newaxis]


def _interval(rate: float, resampled: Array, trials: Array) -> Interval:
    """For a rate of errors."""
    from scipy.special import betaincinv

    identities = np.count_nonzero(trials)
    if identities < 2:
        return Interval(0.0, 1.0)
    # Evenly spaced quantiles instead of draws, so that the limit at no error does not depend on the seed.
    unseen = betaincinv(_UNSEEN_WEIGHT, identities, np.arange(_RESAMPLES) / _RESAMPLES)
    seen = (1 - unseen) * resampled.clip(0, 1)
    low, high = np.quantile(seen, _TAIL), np.quantile(seen + unseen, 1 - _TAIL)
    return Interval(float(min(low, rate)), float(min(max(high, rate), 1)))


def rate_interval(hits: Array, trials: Array, seed: int, repeats: float = 1) -> Interval:
    """For the rate of success, Σ hits / Σ trials over the identities.

    `repeats`, how often each image was tried, changes nothing: the evidence is counted in identities.
    """
    misses, trials = (trials - hits)[trials > 0], trials[trials > 0]
    resampled = [_ratio(weights, misses[:, np.newaxis], trials) for weights in _weights(len(trials), seed)]
    fewest, most = _interval(misses.sum() / trials.sum(), np.concatenate(resampled)[:, 0], trials)
    return Interval(1 - most, 1 - fewest)


def verification_intervals(rates: Rates, errors: Errors, seed: int) -> tuple[Interval, dict[float, Interval]]:
    """For the EER, and for the FNMR at each of `FMR_LEVELS` and at no false match."""
    levels, identities = (*FMR_LEVELS, 0), len(errors.genuine)
    exact = np.array([rates.eer, *map(rates.fnmr_at, levels)])
    resampled = np.concatenate([_weighted_rates(weights, errors, levels) for weights in _weights(identities, seed)])
    # Errors are counted by identity at a few thresholds only, which moves each rate a little.
    resampled += exact - _weighted_rates(np.ones((1, identities)), errors, levels)
    eer, *fnmrs = (_interval(rate, column, errors.genuine) for rate, column in zip(exact, resampled.T, strict=True))
    return eer, dict(zip(levels, fnmrs, strict=True))


def _weighted_rates(weights: Array, errors: Errors, levels: tuple[float, ...]) -> Array:
    """For each row of weights, the EER and then the FNMR at each level of FMR."""
    fnmr = _ratio(weights, errors.rejected, errors.genuine)
    # A pair weighs the product of its identities' weights. To first order, that squares the change which
    # the weights of one identity make.
    overall = np.maximum(errors.accepted.sum(axis=0) / errors.impostor.sum(), 1e-300)
    fmr = np.maximum.accumulate(_ratio(weights, errors.accepted, errors.impostor) ** 2 / overall, axis=1)
    return np.column_stack([crossings(fmr, fnmr), *(np.where(fmr <= level, fnmr, 1).min(axis=1) for level in levels)])
