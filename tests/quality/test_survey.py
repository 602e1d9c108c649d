"""The survey's kernel against its naive twin. `check_survey` needs no fixture, so other CPU targets can run it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastlbp.kernels.images.survey import survey
from tests.naive import survey as naive
from tests.samples import textures


def samples():
    y, x = np.indices((128, 128))
    texture = textures(1, 128, 128)[0]
    extremes = [0 * x, 0 * x + 255, 255 * ((x + y) % 2), 255 * (x // 5 % 2), 255 * (y > 126)]
    noise = np.random.default_rng(0).integers(256, size=x.shape)
    return np.array([texture, texture // 16, np.where((x < 37) | (y > 90), 0, texture), noise, *extremes], np.uint8)


def check_survey():
    images = samples()
    found = survey(images)
    for row, image in enumerate(images):
        expected = naive.survey(image)
        assert set(expected) == set(found._fields)
        for name, values in found._asdict().items():
            # A band value within rounding of the limit may take either sign.
            tolerance = 1e-3 if name in ("spectrum", "crossings") else 1e-4
            assert_allclose(values[row], expected[name], rtol=1e-4, atol=tolerance, err_msg=f"{name} of image {row}")


def test_survey_equals_its_reference():
    check_survey()


def test_an_image_is_surveyed_alike_in_any_batch():
    images = samples()
    for together, alone in zip(survey(images).take(slice(2, 3)), survey(images[2:3]), strict=True):
        assert_array_equal(together, alone)


@pytest.mark.parametrize("images", [np.zeros((1, 64, 128), np.uint8), np.zeros((1, 128, 128), np.float32)])
def test_other_images_do_not_reach_the_kernel(images):
    with pytest.raises(ValueError, match="uint8 images of 128×128"):
        survey(images)
