import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from fastlbp import PCA, InputError, identify, verify
from fastlbp.evaluation import experiment
from tests.naive import scores as naive
from tests.samples import population, sparse_counts

ROWS, LABELS, SESSIONS = population(40, bins=30, level=1)


@pytest.mark.parametrize("shape", [(200, 30), (30, 32768), (30, 30)])
@pytest.mark.parametrize("keep", [1, 12, 0.5, 0.95])
def test_equals_scikit_learn(shape, keep):
    training, others = sparse_counts(*shape), sparse_counts(5, shape[1], seed=1)
    training[:, 3] = 7
    found, expected = PCA.fit(training, keep), decomposition.PCA(keep, svd_solver="full").fit(training.astype(float))
    assert_allclose(found.explained, expected.explained_variance_ratio_)
    assert_allclose(found.transform(others), expected.transform(others.astype(float)), atol=1e-7)


def test_identification_equals_a_scikit_learn_pipeline():
    for ranks in identify(ROWS, LABELS, folds=3, pca=8, metric="euclidean").ranks.T:
        probes = ranks > 0
        model = make_pipeline(decomposition.PCA(8, svd_solver="full"), KNeighborsClassifier(1))
        model.fit(ROWS[~probes].astype(float), LABELS[~probes])
        assert_array_equal(ranks[probes] == 1, model.predict(ROWS[probes].astype(float)) == LABELS[probes])


def test_verification_fits_on_the_first_session():
    first = naive.enrolled(LABELS, SESSIONS)
    coordinates = decomposition.PCA(8, svd_solver="full").fit(ROWS[first].astype(float)).transform(ROWS.astype(float))
    scores, same = naive.distances(coordinates[~first], coordinates[first]), LABELS[~first, None] == LABELS[first]
    assert verify(ROWS, LABELS, sessions=SESSIONS, pca=8).eer == pytest.approx(naive.eer(scores[same], scores[~same]))


def test_changing_the_probes_cannot_change_what_is_fitted(monkeypatch):
    fitted, fit = [], experiment.fit_pca

    def recorded(*arguments):
        fitted.append(fit(*arguments))
        return fitted[-1]

    monkeypatch.setattr(experiment, "fit_pca", recorded)
    probes = identify(ROWS, LABELS, train=2, repeats=1, pca=0.9).ranks > 0
    identify(np.where(probes, ROWS[::-1] * 9, ROWS), LABELS, train=2, repeats=1, pca=0.9)
    before, after = fitted
    assert_array_equal(before.mean, after.mean)
    assert_array_equal(before.components, after.components)


@pytest.mark.parametrize(
    ("rows", "keep", "cause"),
    [
        (ROWS[:5], 5, "at most 4"),
        (ROWS[[0, 1, 0, 1]], 2, "span only 1"),
        (ROWS[[0, 0]], 0.9, "differ"),
        (ROWS[:0], 0.9, "differ"),
        (ROWS, 0, "components"),
        (ROWS, 1.5, "share"),
        (ROWS * np.nan, 2, "NaN"),
        (ROWS * 1e200, 2, "too large"),
    ],
)
def test_bad_input_is_refused(rows, keep, cause):
    with pytest.raises(InputError, match=cause):
        PCA.fit(rows, keep)


def test_pca_keeps_to_the_memory_allowed():
    rows, labels = np.random.default_rng(0).poisson(1, (400, 4000)).astype(np.uint16), np.arange(400) // 4
    with pytest.raises(InputError, match="PCA of 200 images needs"):
        identify(rows, labels, train=2, repeats=1, pca=0.9, memory="10MB")
    identify(rows, labels, train=2, repeats=1, pca=0.9)  # loading and compiling are not counted
    tracemalloc.start()
    try:
        identify(rows, labels, train=2, repeats=1, pca=0.9, memory="24MB")
        assert tracemalloc.get_traced_memory()[1] < 24e6
    finally:
        tracemalloc.stop()
