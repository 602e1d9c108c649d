import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from skimage.feature import hog

import fastlbp
from tests.naive import descriptors as naive
from tests.samples import textures

IMAGE = textures(1, 37, 70)[0]
LEVELS = st.sampled_from([0, 1, 2, 3, 128, 255])


@settings(deadline=None, derandomize=True, database=None)
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=40), elements=LEVELS))
def test_ties_and_black_centres(image):
    assert_array_equal(fastlbp.lbp(image), naive.pattern(image))
    assert_array_equal(fastlbp.lbp(image, radius=1), naive.circular_lbp(image, 8, 1))
    assert_array_equal(fastlbp.wld(image), naive.wld(image))
    assert_array_equal(fastlbp.wdolbp(image), naive.wdolbp(image))


@pytest.mark.parametrize(
    ("points", "radius", "mapping"),
    [
        *((8, 1, mapping) for mapping in ("none", "u2", "ri", "riu2")),
        (4, 0.1, "u2"),
        (5, 100, "riu2"),
        (11, 1.5, "ri"),
        (16, 2, "u2"),
        (17, 2, "riu2"),
        (24, 3, "u2"),
    ],
)
def test_circular_lbp(points, radius, mapping):
    method = fastlbp.LBP(points=points, radius=radius, mapping=mapping)
    expected = naive.mapped(naive.circular_lbp(IMAGE, points, radius), points, mapping)
    assert_array_equal(method.codes(IMAGE), expected)
    assert_array_equal(method.transform(IMAGE)[0], naive.histograms(expected, method.bins, block=16))


def test_numbers_of_classes():
    assert [fastlbp.LBP(mapping=mapping).bins for mapping in ("none", "u2", "ri", "riu2")] == [256, 59, 36, 10]
    assert fastlbp.WDOLBP().transform(IMAGE).shape == (1, 7552)


@pytest.mark.parametrize("level", [0, 77, 255, 100.37, *np.geomspace(1e7, 9e11, 5)])
def test_a_flat_region_has_code_0(level):
    flat = np.full((9, 40), level)
    assert not fastlbp.lbp(flat, points=23, radius=2.3).any()
    assert not fastlbp.wdolbp(flat).any()


@pytest.mark.parametrize("sizes", [(6, 4, 8), (1, 1, 2), (3, 5, 6), (2, 2, 4), (32, 32, 64)])
def test_wld(sizes):
    method = fastlbp.WLD(segments=sizes[0], segment_bins=sizes[1], sectors=sizes[2], grid=3)
    expected = naive.wld(IMAGE, *sizes)
    assert_array_equal(method.transform(IMAGE)[0], naive.histograms(expected, method.bins, grid=3))
    assert_array_equal(fastlbp.wld_orientation(IMAGE, sizes[2]), naive.sectors(IMAGE, sizes[2]))
    assert_array_equal(fastlbp.wld_excitation(IMAGE, sizes[0]), naive.excitation(IMAGE, sizes[0]))


@pytest.mark.parametrize("shape", [(128, 128), (129, 150), (32, 33)])
@pytest.mark.parametrize("orientations", [9, 2, 12])
def test_hog_equals_scikit_image(shape, orientations):
    image = textures(1, *shape)[0]
    expected = hog(image, orientations, pixels_per_cell=(16, 16), cells_per_block=(2, 2), block_norm="L2-Hys")
    assert_allclose(fastlbp.HOG(block=16, orientations=orientations).transform(image)[0], expected, atol=1e-5)


def test_block_histograms():
    codes = np.random.default_rng(0).integers(300, size=(2, 3, 21, 34))
    assert_array_equal(fastlbp.block_histograms(codes, 5, bins=300)[1, 2], naive.histograms(codes[1, 2], 300, 5))
    assert_array_equal(
        fastlbp.block_histograms(codes[0, 0], bins=300, grid=4), naive.histograms(codes[0, 0], 300, grid=4)
    )
    assert fastlbp.block_histograms(codes[:0], bins=300).shape == (0, 3, 600)


@pytest.mark.parametrize(
    ("codes", "options", "cause"),
    [
        ([[256]], {"block": 1}, "outside"),
        ([[-1]], {"block": 1}, "outside"),
        (np.uint8([[59]]), {"block": 1, "bins": 59}, "outside"),
        ([[0.5]], {"block": 1}, "integers"),
        ([[1]], {}, "too small"),
        ([[1]], {"block": 10**30}, "too small"),
        ([[1]], {"block": 0}, "block"),
        ([[1]], {"block": 1, "bins": 2**40}, "exceed"),
    ],
)
def test_block_histograms_refuses(codes, options, cause):
    with pytest.raises(fastlbp.InputError, match=cause):
        fastlbp.block_histograms(codes, **options)
