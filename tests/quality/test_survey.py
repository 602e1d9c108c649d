"""The survey's kernels against their naive twins. The checks need no fixture, so other CPU targets can run them."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlbp
from fastlbp.kernels.images.signs import Signs, signs_of_cover
from fastlbp.kernels.images.summary import summary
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


def flawed_palms():
    """Between them they show every sign."""
    rng, (y, x) = np.random.default_rng(1), np.indices((128, 128))
    palm = fastlbp.synthetic_palms(1, 1).images[0].astype(float)
    noise, grainy = rng.normal(128, 30, x.shape), palm + rng.normal(0, 2, x.shape)
    covers = [np.where(x < 40, cover, grainy) for cover in (0, 255, 120, noise, 255 * (y // 6 % 2))]
    edges = [palm + 12 * (x > 62), palm - 12 * (y > 63) * (x > 30), palm * np.where(y < 30, 0.4, 1)]
    return np.clip([palm, *covers, *edges], 0, 255).astype(np.uint8)


def check_signs_and_summary():
    rng, found = np.random.default_rng(0), survey(np.concatenate([samples(), flawed_palms()]))
    images = [{name: values[row] for name, values in found._asdict().items()} for row in range(len(found.level))]
    seen = set()
    skins = None, rng.random((32, 32)) < 0.4, np.arange(1024).reshape(32, 32) == 700, np.ones((32, 32), bool)
    for veins, skin in product((False, True), skins):
        signs = signs_of_cover(found, veins, skin)
        for row, maps in enumerate(images):
            expected = naive.signs(maps, veins, skin)
            for name, cells in signs.cells(row)._asdict().items():
                assert_array_equal(cells, expected[name], f"{name} of image {row}")
            assert signs.any()[row] == np.any(list(expected.values()))
            seen |= {name for name, cells in expected.items() if cells.any()}
    assert seen == set(Signs._fields)
    bands, peaks = rng.random((5, 512), np.float32), np.pad(rng.random((15, 31), np.float32), ((1, 0), (1, 0)))
    for name, values in summary(found, bands, peaks)._asdict().items():
        assert_allclose(values, [naive.summary(maps, bands, peaks)[name] for maps in images], 1e-5, 1e-12, err_msg=name)


def test_survey_equals_its_reference():
    check_survey()


def test_signs_and_summary_equal_their_references():
    check_signs_and_summary()


def test_an_image_is_surveyed_alike_in_any_batch():
    images = samples()
    for together, alone in zip(survey(images).take(slice(2, 3)), survey(images[2:3]), strict=True):
        assert_array_equal(together, alone)


@pytest.mark.parametrize("images", [np.zeros((1, 64, 128), np.uint8), np.zeros((1, 128, 128), np.float32)])
def test_other_images_do_not_reach_the_kernel(images):
    with pytest.raises(ValueError, match="uint8 images of 128×128"):
        survey(images)
