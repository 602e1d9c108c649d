"""95% intervals that resample identities, since the pairs of one hand are not independent.

Percentiles of the resampled rate are too narrow when errors are few. So the resampling's variance also gives
the number of independent trials that the data are worth, and the Clopper–Pearson interval of that many
(Korn and Graubard, 1998). The interval reported covers both.

A few hard hands cause most errors, and a sample that lacks them shows neither their errors nor their variance.
So the limit on the side of more errors also allows for two unseen hands, each worse than the mean by
√(rate × (1 − rate)), the most that hands can deviate on average. Two was chosen by simulation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlbp.evaluation.rates import FMR_LEVELS, Rates, crossings
from fastlbp.kernels.jit import Array

_RESAMPLES = 1000
_AT_A_TIME = 100
_TAIL = 0.025
_UNSEEN_HANDS = 2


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
    """How often each identity is drawn, for a few resamples at a time."""
    random = np.random.default_rng(seed)
    for _ in range(_RESAMPLES // _AT_A_TIME):
        drawn = random.integers(identities, size=(_AT_A_TIME, identities))
        drawn += identities * np.arange(_AT_A_TIME)[:, np.newaxis]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def _ratio(weights: Array, errors: Array, trials: Array) -> Array:
    return weights @ errors / np.maximum(weights @ trials, 1)[:, np.newaxis]


def _interval(rate: float, resampled: Array, trials: Array) -> Interval:
    """For a rate of errors."""
    from scipy.special import betaincinv, stdtrit

    identities = np.count_nonzero(trials)
    if identities < 2:
        return Interval(0.0, 1.0)
    # With no error seen, nothing shows that an identity's trials are independent: each counts as one.
    bound = 1 - (2 * _TAIL) ** (1 / identities)
    if rate in (0, 1):
        low, high = (0.0, bound) if rate == 0 else (1 - bound, 1.0)
    else:
        worth = rate * (1 - rate) / max(resampled.var() * identities / (identities - 1), 1e-300)
        worth = min(worth, trials.sum()) * (stdtrit(np.inf, _TAIL) / stdtrit(identities - 1, _TAIL)) ** 2
        low = betaincinv(rate * worth, (1 - rate) * worth + 1, _TAIL)
        high = betaincinv(rate * worth + 1, (1 - rate) * worth, 1 - _TAIL)
    lowest, highest = np.quantile(resampled, [_TAIL, 1 - _TAIL])
    unseen = _UNSEEN_HANDS * (rate * (1 - rate)) ** 0.5 / identities
    return Interval(float(min(low, lowest, rate)), float(min(max(high, highest, rate) + unseen, 1)))


def rate_interval(hits: Array, trials: Array, seed: int, repeats: float = 1) -> Interval:
    """For the rate of success, Σ hits / Σ trials over the identities. `repeats` is how often each image was tried."""
    misses, trials = (trials - hits)[trials > 0], trials[trials > 0]
    resampled = [_ratio(weights, misses[:, np.newaxis], trials) for weights in _weights(len(trials), seed)]
    fewest, most = _interval(misses.sum() / trials.sum(), np.concatenate(resampled), trials / repeats)
    return Interval(1 - most, 1 - fewest)


def verification_intervals(rates: Rates, errors: Errors, seed: int) -> tuple[Interval, dict[float, Interval]]:
    """For the EER, and for the FNMR at each of `FMR_LEVELS` and at no false match."""
    overall = errors.accepted.sum(axis=0) / errors.impostor.sum()
    eers, fnmrs = [], []
    for weights in _weights(len(errors.genuine), seed):
        fnmr = _ratio(weights, errors.rejected, errors.genuine)
        # A pair is drawn as often as the product of its identities' weights. To first order, that squares
        # the change which the weights of one identity make.
        fmr = np.maximum.accumulate(
            _ratio(weights, errors.accepted, errors.impostor) ** 2 / np.maximum(overall, 1e-300), axis=1
        )
        eers.append(crossings(fmr, fnmr))
        fnmrs.append([_fnmr_within(fmr, fnmr, level) for level in (*FMR_LEVELS, 0)])
    by_level = zip((*FMR_LEVELS, 0), np.concatenate(fnmrs, axis=1), strict=True)
    return _interval(rates.eer, np.concatenate(eers), errors.genuine), {
        level: _interval(rates.fnmr_at(level), resampled, errors.genuine) for level, resampled in by_level
    }


def _fnmr_within(fmr: Array, fnmr: Array, level: float) -> Array:
    return np.where(fmr <= level, fnmr, 1).min(axis=1)
