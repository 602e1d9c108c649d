"""Coverage by simulation. Hands differ in how much their images vary and how typical they are."""

import numpy as np
import pytest

from fastlbp import identify, rates, verify
from fastlbp.evaluation.intervals import resampled_misses

DIMENSIONS = 16
TRIALS = 200


def hands(random, identities, samples, noise, hard=0):
    centres = random.normal(size=(identities, 1, DIMENSIONS))
    spreads = noise * random.lognormal(0, 0.25, (identities, 1, 1))
    if hard:  # this share of the hands nearly always fails
        spreads[random.random(identities) < hard] = 3
    return centres + spreads * random.normal(size=(identities, samples, DIMENSIONS))


def coverage(identities, samples, noise, hard, trials=TRIALS):
    """The true EER, FNMR at 1% and rank-1; how often their intervals hold them; and the widths over the ideal."""
    random = np.random.default_rng(1)
    many = hands(random, 300_000, 2, noise, hard)
    truth = rates(*(np.linalg.norm(many[:, 0] - np.roll(many[:, 1], step, 0), axis=1) for step in (0, 1)))
    labels, found = np.repeat(np.arange(identities), samples), []
    for _ in range(trials):
        rows = hands(random, identities, samples, noise, hard).reshape(-1, DIMENSIONS)
        pairs = verify(rows, labels, metric="euclidean", intervals=True)
        ranks = identify(rows, labels, train=1, repeats=3, metric="euclidean", intervals=True)
        estimates = pairs.eer, pairs.fnmr_at(0.01), ranks.rank1
        found.append(
            np.column_stack([estimates, [pairs.eer_interval, pairs.fnmr_intervals[0.01], ranks.rank1_interval]])
        )
    estimates, low, high = np.transpose(found, (2, 0, 1))
    assert ((low <= estimates) & (estimates <= high)).all()
    true = np.array([truth.eer, truth.fnmr_at(0.01), estimates[:, 2].mean()])
    return (
        true,
        ((low <= true) & (true <= high)).mean(axis=0),
        (high - low).mean(axis=0) / (3.92 * estimates.std(axis=0)),
    )


@pytest.mark.parametrize(
    ("noise", "hard", "widest"),
    [(0.3, 0, 6), (0.8, 0, 1.6), (0.25, 0.05, 1.6)],  # few errors look the same as hard hands that were not drawn
    ids=["few errors", "many errors", "a few hard hands"],
)
@pytest.mark.slow
def test_coverage(noise, hard, widest):
    _, covered, widths = coverage(40, 10, noise, hard)
    assert (covered >= 0.92).all()  # 95% less two standard errors of so few trials
    assert (widths < widest).all()


def test_no_errors_give_an_upper_bound():
    rows, labels = hands(np.random.default_rng(0), 100, 3, 0.01).reshape(300, -1), np.arange(300) // 3
    found = verify(rows, labels, metric="euclidean", intervals=True)
    assert found.eer_interval == found.fnmr_intervals[0] == pytest.approx((0, 3 / 100), 0.02)
    assert identify(rows, labels, metric="euclidean", intervals=True).rank1_interval == pytest.approx((0.97, 1), 1e-3)


def rate_interval(hits, trials, seed):
    return resampled_misses(hits, trials, seed).interval_of_success()


def test_errors_of_one_hand_say_less_than_as_many_apart():
    trials = np.full(40, 20)
    together = rate_interval(trials * (np.arange(40) >= 2), trials, seed=0)
    apart = rate_interval(trials - 1, trials, seed=0)
    assert together.low < apart.low < 0.95 < apart.high < together.high


@pytest.mark.parametrize("order", ["C", "F"], ids=["hand by hand", "spread evenly"])
def test_each_miss_lowers_both_limits_a_little(order):
    trials = np.full(20, 10)
    hits = [(np.arange(200).reshape(20, 10, order=order) >= misses).sum(axis=1) for misses in range(201)]
    steps = np.diff([rate_interval(found, trials, seed=0) for found in hits], axis=0)
    assert (steps < 0).all() and (steps > -4 / 200).all()


def test_upper_limits_rise_smoothly_from_no_error():
    labels = np.arange(400) // 10
    rows = np.random.default_rng(0).normal(size=(400, 40)) * 0.02 + np.eye(40)[labels]
    limits = []
    for spoiled in range(0, 400, 25):
        found = verify(rows, labels, metric="euclidean", intervals=True)
        limits.append([found.eer_interval.high, *(interval.high for interval in found.fnmr_intervals.values())])
        rows[spoiled] += 1.4 * np.eye(40)[labels[spoiled] + 1] - 0.5 * np.eye(40)[labels[spoiled]]
    steps = np.diff(limits, axis=0)
    assert (steps >= 0).all() and (steps[:, 0] < 0.01).all()
