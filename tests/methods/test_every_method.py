import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastlbp
from fastlbp.methods import METHODS, method_class
from fastlbp.threads import single_threaded
from tests.samples import textures

IMAGES = textures(3, 48, 52)


@pytest.fixture(params=METHODS)
def method(request):
    return method_class(request.param)()


def test_every_form_of_an_image_gives_the_same_features(method):
    expected, frozen = method.transform(IMAGES), IMAGES.copy()
    frozen.flags.writeable = False
    forms = [IMAGES.astype(dtype) for dtype in ("i2", ">u2", "i4", "u8", "f2", "f4", ">f8", "g")]
    forms += [frozen, IMAGES.tolist(), np.asfortranarray(IMAGES), IMAGES.repeat(2, axis=2)[..., ::2]]
    for images in [*forms, IMAGES / 255, IMAGES.astype(np.uint16) * 257]:
        assert_array_equal(method.transform(images), expected)
    assert_array_equal(pickle.loads(pickle.dumps(method)).transform(IMAGES[1]), expected[1:2])
    assert all(stage.ndim == 2 for stage in method.stages(IMAGES[0]).values())


def test_an_empty_stack_gives_no_rows(method):
    none, some = method.transform(IMAGES[:0]), method.transform(IMAGES)
    assert (none.dtype, none.shape) == (some.dtype, some[:0].shape)
    assert fastlbp.cdist(none, some, method=method).shape == (0, 3)
    assert fastlbp.cdist(some, none, method=method).shape == (3, 0)
    assert fastlbp.pdist(some[:1], method=method).shape == fastlbp.pdist(none, method=method).shape == (0,)


@pytest.mark.usefixtures("all_skin")
def test_a_large_image(method):
    image = np.tile(IMAGES[0], (22, 21))
    features = method.transform([image, image, image.T.reshape(image.shape)])
    same, other, _ = fastlbp.pdist(features, method=method)
    assert same == 0 < other


@pytest.mark.parametrize("name", ["lobp", "wdolbp", "hog", "elastic"])
def test_threads_and_batches_change_nothing(name):
    method, images = method_class(name)(), textures(150, 128, 128)
    features = method.transform(images)
    with single_threaded():
        assert_array_equal(method.transform(images[::-1])[::-1], features)
    assert_array_equal(method.transform(images[77]), features[77:78])


def test_a_blank_image_matches_nothing(method):
    blanks = [np.full(IMAGES.shape[1:], level) for level in (0, 0, 255, 77, 100.37)]
    features = method.transform([*blanks, *IMAGES])
    assert method.blank(features).tolist() == [True] * 5 + [False] * 3
    matrix = fastlbp.cdist(features, features, method=method)
    for i, j in np.ndindex(matrix.shape):  # one pair takes a route of its own
        assert fastlbp.cdist(features[i : i + 1], features[j : j + 1], method=method) == matrix[i, j]
    worst = 1 if features.dtype.names else np.inf
    assert (matrix[:5] == worst).all()
    assert (matrix[:, :5] == worst).all()
    assert (matrix[5:, 5:] < worst).all()
    assert (fastlbp.search(features[:1], fastlbp.Gallery(features, method=method)).distances == worst).all()


@pytest.mark.parametrize("name", ["lobp", "lbp", "wld"])
def test_blocks_of_one_pixel_do_not_look_blank(name):
    method = method_class(name)(block=1)
    assert method.blank(method.transform([IMAGES[0], IMAGES[0] * 0])).tolist() == [False, True]


def test_bad_images_are_refused(method):
    bad = [np.zeros((1, 1)), np.zeros((0, 40)), np.zeros(40), np.zeros((2, 2, 40, 40)), np.zeros((40, 40, 3)), None]
    for images in [*bad, np.full((40, 40), np.nan), np.full((40, 40), 1e30), np.full((40, 40), -1), [[1], [1, 2]]]:
        with pytest.raises(fastlbp.InputError):
            method.transform(images)


def test_bad_parameters_are_refused_by_name(method):
    for name in method.parameters():
        for value in (-1, 10**30, np.nan, np.inf, "x", True, [1]):
            with pytest.raises(fastlbp.InputError, match=name):
                type(method)(**{name: value})
