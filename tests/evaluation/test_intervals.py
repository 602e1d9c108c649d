"""Coverage by simulation. Hands differ in how much their images vary and how typical they are."""

import numpy as np
import pytest

from fastlbp import identify, rates, verify
from fastlbp.evaluation.intervals import rate_interval

DIMENSIONS = 16
TRIALS = 200


def hands(random, identities, samples, noise):
    centres = random.normal(size=(identities, 1, DIMENSIONS))
    spreads = noise * random.lognormal(0, 0.25, (identities, 1, 1))
    return centres + spreads * random.normal(size=(identities, samples, DIMENSIONS))


def coverage(identities, samples, noise, trials=TRIALS):
    """The true EER, FNMR at 1% and rank-1; how often their intervals hold them; and the widths over the ideal."""
    random = np.random.default_rng(1)
    many = hands(random, 300_000, 2, noise)
    truth = rates(*(np.linalg.norm(many[:, 0] - np.roll(many[:, 1], step, 0), axis=1) for step in (0, 1)))
    labels, found = np.repeat(np.arange(identities), samples), []
    for _ in range(trials):
        rows = hands(random, identities, samples, noise).reshape(-1, DIMENSIONS)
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


@pytest.mark.parametrize(("noise", "widest"), [(0.3, 2.5), (0.8, 1.6)], ids=["few errors", "many errors"])
def test_coverage(noise, widest):
    _, covered, widths = coverage(40, 10, noise)
    assert (covered >= 0.92).all()  # 95% less two standard errors of so few trials
    assert (widths < widest).all()


def test_no_errors_give_an_upper_bound():
    rows, labels = hands(np.random.default_rng(0), 100, 3, 0.01).reshape(300, -1), np.arange(300) // 3
    found = verify(rows, labels, metric="euclidean", intervals=True)
    assert found.eer_interval == found.fnmr_intervals[0] == pytest.approx((0, 3 / 100), 0.02)
    assert identify(rows, labels, metric="euclidean", intervals=True).rank1_interval == pytest.approx((0.97, 1), 1e-3)


def test_errors_of_one_hand_say_less_than_as_many_apart():
    trials = np.full(40, 20)
    together = rate_interval(trials * (np.arange(40) >= 2), trials, seed=0)
    apart = rate_interval(trials - 1, trials, seed=0)
    assert together.low < apart.low < 0.95 < apart.high < together.high
