"""The rates against PyEER and scikit-learn, with and without ties."""

import numpy as np
import pytest

import fastlbp


@pytest.fixture(params=[1, 12], ids=["ties", "distinct"])
def scores(request):
    random = np.random.default_rng(1)
    return random.normal(2, 1, 700).round(request.param), random.normal(0, 1, 5000).round(request.param)


def test_scikit_learn_gives_the_same_curve(scores):
    metrics = pytest.importorskip("sklearn.metrics")
    truth, rates = np.repeat([1, 0], list(map(len, scores))), fastlbp.rates(*scores, similarity=True)
    fmr, gar, _ = metrics.roc_curve(truth, np.concatenate(scores), drop_intermediate=False)
    assert rates.eer == pytest.approx(np.interp(0, fmr + gar - 1, fmr), abs=1e-12)
    for level in (0, 1e-3, 1e-2, 0.1):
        assert rates.fnmr_at(level) == pytest.approx(1 - gar[fmr <= level].max())
    area = np.trapezoid(np.append(1 - rates.roc.fnmr, 1), np.append(rates.roc.fmr, 1))
    assert area == pytest.approx(metrics.roc_auc_score(truth, np.concatenate(scores)))


def test_pyeer_brackets_the_eer_and_has_the_same_points(scores):
    pyeer = pytest.importorskip("pyeer.eer_info")
    stats = pyeer.get_eer_stats(*(list(-part) for part in scores), ds_scores=True)
    rates = fastlbp.rates(*(-part for part in scores))
    assert stats.eer_low - 1e-12 <= rates.eer <= stats.eer_high + 1e-12
    assert rates.d_prime == pytest.approx(stats.decidability)
    for level in (0, 1e-3, 1e-2, 0.1):
        assert rates.fnmr_at(level) == pytest.approx(stats.fnmr[stats.fmr <= level].min())
