import numpy as np
import pytest
from scipy.special import ndtr

from fastlbp import identify, verify
from fastlbp.evaluation.findings import differences
from fastlbp.evaluation.intervals import resampled_misses


def two_methods(random, identities, noises, samples=4):
    """Features of the same hands, some of which are hard for both methods."""
    labels = np.repeat(np.arange(identities), samples)
    hardness = np.exp(random.normal(0, 0.3, identities))[labels, np.newaxis]
    centres, shared = random.normal(size=(identities, 12))[labels], random.normal(size=(len(labels), 12))
    return [centres + hardness * s * (0.8 * shared + 0.6 * random.normal(size=shared.shape)) for s in noises], labels


@pytest.mark.parametrize("noises", [(0.5, 0.5), (0.4, 0.6)], ids=["equal", "apart"])
@pytest.mark.slow
def test_the_interval_of_a_difference_in_eer_covers_the_truth(noises):
    random = np.random.default_rng(0)
    features, labels = two_methods(random, 800, noises)
    first, second = (verify(rows, labels, metric="euclidean").eer for rows in features)
    truth, found = (first - second) * (noises[0] != noises[1]), []
    for seed in range(25):
        features, labels = two_methods(random, 40, noises)
        results = [verify(rows, labels, metric="euclidean", intervals=True, seed=seed) for rows in features]
        (difference,) = differences(results)
        assert difference.difference == pytest.approx(results[0].eer - results[1].eer)
        assert np.ptp(difference.interval) < sum(np.ptp(result.eer_interval) for result in results)
        found.append(difference)
    assert np.mean([one.interval.low <= truth <= one.interval.high for one in found]) >= 0.92
    assert truth == 0 or np.mean([one.significant for one in found]) > 0.5


@pytest.mark.parametrize(("levels", "identities"), [((-2, -2), 30), ((-3, -2), 30), ((-3.5, -2.5), 100), ((-1, 0), 15)])
def test_the_interval_of_a_difference_in_rank_1_covers_the_truth(levels, identities):
    random, trials, covered = np.random.default_rng(1), np.full(identities, 8), []
    truth = np.subtract(*ndtr(np.array(levels) / 2**0.5))
    for _ in range(200):
        hardness = 0.8 * random.normal(size=identities) + 0.6 * random.normal(size=(2, identities))
        misses = random.binomial(8, ndtr(np.array(levels)[:, np.newaxis] + hardness))
        first, second = (resampled_misses(trials - own, trials, seed=0) for own in misses)
        low, high = first.difference(second)
        covered.append(low <= truth <= high)
    assert np.mean(covered) >= 0.92


def test_rank_1_differences_have_the_sign_of_rank_1():
    features, labels = two_methods(np.random.default_rng(0), 100, (0.3, 0.9))
    results = [identify(rows, labels, metric="euclidean", intervals=True) for rows in features]
    (one,), (other,) = differences(results), differences(results[::-1])
    assert 0 < one.interval.low < one.difference == results[0].rank1 - results[1].rank1 < one.interval.high
    assert other.interval == pytest.approx((-one.interval.high, -one.interval.low), abs=0.005)
