import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors

import fastlbp
from fastlbp import Gallery, InputError, cdist, search
from tests.samples import population, textures

ROWS, LABELS, _ = population(120, bins=6, level=1)


@pytest.mark.parametrize("k", [1, 7, 10_000])
@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("memory", [None, "2MB"])
def test_equals_sorting_the_matrix(k, distinct, memory):
    probes, matrix = ROWS[:150], cdist(ROWS[:150], ROWS, "cityblock")
    order = np.argsort(matrix, kind="stable")
    if distinct:
        order = np.array([row[np.sort(np.unique(LABELS[row], return_index=True)[1])] for row in order])
    plain = search(probes, ROWS, k, metric="cityblock", labels=LABELS, distinct=distinct, memory=memory)
    packed = search(probes, Gallery(ROWS, LABELS, metric="cityblock"), k, distinct=distinct, memory=memory)
    for found in (plain, packed):
        assert_array_equal(found.indices, order[:, :k])
        assert_array_equal(found.distances, np.take_along_axis(matrix, order[:, :k], 1))


@pytest.mark.parametrize("distinct", [False, True])
def test_jobs_that_share_a_probe_merge(distinct, monkeypatch):
    expected = search(ROWS, ROWS, 50, labels=LABELS, distinct=distinct)
    monkeypatch.setattr("fastlbp.matching.walk._JOB_NS", 1e4)
    assert_array_equal(search(ROWS, ROWS, 50, labels=LABELS, distinct=distinct), expected)


def test_templates_in_small_tiles():
    method = fastlbp.BOCV()
    templates = method.transform(textures(700, 24, 24))
    expected = np.sort(cdist(templates[:301], templates, method=method))[:, :5]
    for gallery in (templates, Gallery(templates, method=method)):
        assert_array_equal(search(templates[:301], gallery, method=method, memory="400kB").distances, expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_equals_scikit_learn(metric):
    probes, gallery = np.random.default_rng(0).normal(size=(2, 200, 30))
    distances, indices = NearestNeighbors(metric=metric).fit(gallery).kneighbors(probes)
    found = search(probes, gallery, metric=metric)
    assert_array_equal(found.indices, indices)
    assert_allclose(found.distances, distances)


def test_a_gallery_holds_its_own_copy():
    rows = np.random.default_rng(0).normal(size=(30, 8))
    gallery, probe = Gallery(rows, metric="minkowski", p=1.5), rows[4].copy()
    rows[:] = 0
    assert search(probe, gallery, 1, metric="minkowski", p=1.5).indices.tolist() == [[4]]
    assert search(rows[:0], gallery).indices.shape == (0, 5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: search(ROWS, ROWS[:0]), "empty"),
        (lambda: search(ROWS, ROWS, 0), "k must"),
        (lambda: search(ROWS, ROWS, distinct=True), "labels"),
        (lambda: search(ROWS, ROWS, labels=LABELS[1:]), "labels"),
        (lambda: search(ROWS[:2], ROWS[:2], labels=[[1], [1, 2]]), "labels"),
        (lambda: search(ROWS[:, 1:], Gallery(ROWS)), "differ in length"),
        (lambda: search(ROWS, Gallery(ROWS), metric="cosine"), "keeps the distance"),
        (lambda: search(ROWS + 0.5, Gallery(ROWS, metric="chi2")), "whole numbers"),
        (lambda: Gallery([[np.nan, 1]], metric="cosine"), "NaN"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
