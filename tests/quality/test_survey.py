"""The survey's kernels against their naive twins. The checks need no fixture, so other CPU targets can run them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.fft import dctn

from fastlbp.captures.quality.skin import Spectrum
from fastlbp.kernels.images.survey import redundancy, survey
from tests.naive import survey as naive
from tests.samples import textures


def samples():
    y, x = np.indices((128, 128))
    texture = textures(1, 128, 128)[0]
    extremes = [0 * x, 0 * x + 255, 255 * ((x + y) % 2), 255 * (x // 5 % 2), 255 * (y > 126), 255 * (x > 126)]
    noise = np.random.default_rng(0).integers(256, size=x.shape)
    return np.array([texture, texture // 16, np.where((x < 37) | (y > 90), 0, texture), noise, *extremes], np.uint8)


def check_survey():
    images = samples()
    for name, values in survey(images)._asdict().items():
        assert_allclose(values, [naive.survey(image)[name] for image in images], rtol=1e-6, err_msg=name)


def check_redundancy():
    random = np.random.default_rng(0)
    responses = random.normal(size=(5, 6, 32, 32)).cumsum(axis=3).astype(np.float32)
    responses[0] = 0
    masks = random.random((5, 32, 32)) < np.reshape([0, 0, 0.3, 0.99, 1], (-1, 1, 1))
    assert_allclose(redundancy(responses, masks), list(map(naive.redundancy, responses, masks)), rtol=1e-6)


def test_survey_equals_its_reference():
    check_survey()


def test_redundancy_equals_its_reference():
    check_redundancy()


def test_the_spectrum_is_scipys_cosine_transform():
    levels = survey(samples()[:4]).level
    y, x = np.indices((32, 32))
    band = (np.hypot(y, x) >= 20) & (np.minimum(y, x) >= 2)
    expected = np.sqrt((dctn(levels.astype(float), axes=(1, 2), norm="ortho")[:, band] ** 2).mean(axis=1))
    assert_allclose(Spectrum.of(levels).short, expected, rtol=1e-3)


@pytest.mark.parametrize("images", [np.zeros((1, 64, 128), np.uint8), np.zeros((1, 128, 128), np.float32)])
def test_other_images_do_not_reach_the_kernel(images):
    with pytest.raises(ValueError, match="uint8 images of 128×128"):
        survey(images)
