import pickle

import numpy as np
import pytest

pytest.importorskip("sklearn")

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import Normalizer

import fastlbp
import fastlbp.sklearn as estimators
from fastlbp.methods import METHODS, method_class
from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.histogram import HistogramMethod

KINDS = [kind for kind in map(method_class, METHODS) if issubclass(kind, HistogramMethod)]


@pytest.fixture(scope="module")
def palms():
    return fastlbp.synthetic_palms(5, 2, size=64)


@pytest.mark.parametrize("kind", KINDS)
def test_every_histogram_method_is_a_transformer(palms, kind):
    transformer = pickle.loads(pickle.dumps(clone(getattr(estimators, kind.__name__)(block=8))))
    expected = kind(block=8).transform(palms.images)
    assert np.array_equal(transformer.fit_transform(palms.images), expected)
    assert np.array_equal(transformer.transform(palms.images.reshape(20, -1)), expected)


@pytest.mark.parametrize("kind", [kind for kind in map(method_class, METHODS) if issubclass(kind, CodingMethod)])
def test_every_coding_method_is_a_transformer(palms, kind):
    transformer = pickle.loads(pickle.dumps(clone(getattr(estimators, kind.__name__)(shift=2))))
    assert transformer.get_params().keys() == {*kind().parameters(), "image_shape"}
    assert np.array_equal(transformer.fit_transform(palms.images), kind(shift=2).transform(palms.images))


def test_templates_are_compared_by_their_method(palms):
    method = fastlbp.BOCV(shift=1)
    expected = fastlbp.search(
        method.transform(palms.images[1::2]), method.transform(palms.images[::2]), 3, method=method
    )
    model = estimators.NearestNeighbor(method=estimators.BOCV()).set_params(method__shift=1)
    actual = clone(model).fit(palms.images[::2], palms.labels[::2]).kneighbors(palms.images[1::2], 3)
    assert np.array_equal(actual, expected)
    pipeline = make_pipeline(estimators.BOCV(), estimators.NearestNeighbor(method="bocv"))
    assert cross_val_score(pipeline, palms.images, palms.labels, cv=2, error_score="raise").mean() > 0.6
    with pytest.raises(fastlbp.InputError, match="method="):
        make_pipeline(estimators.BOCV(), estimators.NearestNeighbor()).fit(palms.images, palms.labels)


def test_rows_that_are_not_square_need_their_shape(palms):
    images = palms.images[:, :32]
    with pytest.raises(fastlbp.InputError, match="image_shape"):
        estimators.LBP().transform(images.reshape(20, -1))
    actual = estimators.LBP(image_shape=(32, 64)).transform(images.reshape(20, -1))
    assert np.array_equal(actual, fastlbp.LBP().transform(images))
    with pytest.raises(TypeError):
        estimators.LBP(blocks=4)


def test_pipelines_are_searched_validated_and_pickled(palms):
    pipeline = make_pipeline(estimators.LOBP(), estimators.NearestNeighbor())
    grid = {"lobp__block": [8, 16], "nearestneighbor__metric": ["chi2", "cityblock"]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(palms.images, palms.labels)
    assert pickle.loads(pickle.dumps(search)).predict(palms.images).tolist() == palms.labels.tolist()
    assert cross_val_score(pipeline, palms.images, palms.labels, cv=4).mean() > 0.6


def test_the_classifier_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    rows, labels, probes = random.normal(size=(60, 9)), random.integers(0, 7, 60), random.normal(size=(40, 9))
    ours, theirs = (
        model.fit(rows, labels) for model in (estimators.NearestNeighbor("euclidean"), KNeighborsClassifier(1))
    )
    assert np.array_equal(ours.predict(probes), theirs.predict(probes))
    for queries in (probes, None):
        np.testing.assert_allclose(ours.kneighbors(queries, 4), theirs.kneighbors(queries, 4))


@pytest.mark.parametrize("kind", KINDS)
def test_features_are_counted_and_named(palms, kind):
    transformer = getattr(estimators, kind.__name__)()
    with pytest.raises(NotFittedError):
        transformer.get_feature_names_out()
    for images in (palms.images, list(palms.images), palms.images.reshape(20, -1)):
        width = transformer.fit_transform(images).shape[1]
        assert transformer.n_features_in_ == 64 * 64
        assert transformer.get_feature_names_out().tolist() == [f"{kind.__name__.lower()}{k}" for k in range(width)]
    with pytest.raises(ValueError, match="expecting 4096 features"):
        transformer.transform(palms.images[:, :32])


def test_a_pipeline_names_its_columns(palms):
    pandas = pytest.importorskip("pandas")
    pipeline = make_pipeline(make_union(estimators.LBP(), estimators.HOG()), Normalizer())
    pipeline.set_output(transform="pandas")
    for images in (palms.images, pandas.DataFrame(palms.images.reshape(20, -1)).add_prefix("pixel")):
        table = pipeline.fit_transform(images)
        assert table.columns.tolist() == pipeline.get_feature_names_out().tolist()
        assert (table.columns[0], pipeline.n_features_in_) == ("lbp__lbp0", 64 * 64)


class Centred(fastlbp.Method):
    metric, mean = "cosine", 0

    def fit(self, images, labels):
        self.mean = images.mean(axis=0)

    def describe(self, image):
        return image - np.float64(self.mean)


def test_nearest_neighbours_fit_a_copy_of_a_method_and_take_a_function():
    palms, method = fastlbp.synthetic_palms(4, 2), Centred()
    rows = (palms.images - palms.images.mean(axis=0)).reshape(len(palms.images), -1)
    model = estimators.NearestNeighbor(method=method).fit(palms.images, palms.labels)
    expected = np.sort(fastlbp.cdist(rows, rows, "cosine"))[:, :3]
    assert model.kneighbors(palms.images, 3)[0] == pytest.approx(expected, abs=1e-6) and method.mean == 0
    for function in (lambda image: image[::4, ::4] / 2, lambda image: np.stack(np.gradient(image[::4, ::4] / 2)) > 0):
        assert (
            estimators.NearestNeighbor(method=function)
            .fit(palms.images, palms.labels)
            .score(palms.images, palms.labels)
            == 1
        )
