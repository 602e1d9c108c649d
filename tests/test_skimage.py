import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage import feature

from fastlbp import InputError
from fastlbp.skimage import local_binary_pattern
from tests.samples import textures

IMAGE = textures(1, 45, 70)[0]
IMAGE[10:25, 10:30] = 77  # exact ties


@pytest.mark.parametrize("method", ["default", "ror", "uniform", "nri_uniform"])
@pytest.mark.parametrize(("P", "R"), [(8, 1), (2, 1), (3, 0.5), (4, 0), (12, 1.5), (16, 2), (24, 3), (31, 60)])
def test_equals_scikit_image(P, R, method):
    for image in (IMAGE, IMAGE[:1, :1], IMAGE[::-1, ::30]):
        actual = local_binary_pattern(image, P, R, method)
        assert actual.dtype == np.float64
        assert_array_equal(actual, feature.local_binary_pattern(image, P, R, method))


@pytest.mark.filterwarnings("ignore:Applying `local_binary_pattern` to floating-point")
def test_pixels_are_taken_as_they_are():
    for image in (IMAGE / 255 - 0.5, IMAGE > 128, (IMAGE.astype(int) * 999).tolist()):
        assert_array_equal(local_binary_pattern(image, 8, 1), feature.local_binary_pattern(np.array(image), 8, 1))


def test_at_32_points_only_the_sign_of_the_top_bit_differs():
    # scikit-image's weights are int32, so its bit 31 weighs −2³¹.
    codes = local_binary_pattern(IMAGE, 32, 4).astype(np.uint32)
    assert codes.max() >= 2**31
    assert_array_equal(codes.view(np.int32), feature.local_binary_pattern(IMAGE, 32, 4))
    wide = codes.astype(np.uint64)
    least = np.min([(wide >> k | wide << 32 - k) % 2**32 for k in range(32)], axis=0)
    assert_array_equal(local_binary_pattern(IMAGE, 32, 4, "ror"), least)
    for method in ("uniform", "nri_uniform"):
        assert_array_equal(
            local_binary_pattern(IMAGE, 32, 4, method), feature.local_binary_pattern(IMAGE, 32, 4, method)
        )


@pytest.mark.parametrize("arguments", [(33, 1), (0, 1), (8, -1), (8, np.nan), (8, 1e9), (8, 1, "var")])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        local_binary_pattern(IMAGE, *arguments)


@pytest.mark.parametrize("shape", [(45, 70, 3), (45, 70, 4), (45, 70, 2), (45, 70, 1), (5, 5, 3), (2, 45, 70, 3)])
def test_colour_is_refused(shape):
    with pytest.raises(InputError, match="colour"):
        local_binary_pattern(np.zeros(shape, np.uint8), 8, 1)


def test_three_images_are_still_a_stack():
    stack = textures(3, 45, 70)
    assert_array_equal(local_binary_pattern(stack, 8, 1), [feature.local_binary_pattern(one, 8, 1) for one in stack])
