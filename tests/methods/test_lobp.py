import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlbp
from tests.naive import descriptors as naive
from tests.samples import textures

BANKS = [
    *({"orientations": count} for count in (2, 3, 5, 7, 8, 12, 64)),
    {"envelope": "printed"},
    {"kernel_size": 3},
    {"kernel_size": 255, "sigma": 100, "frequency": 0.001},
    {"sigma": 0.1, "frequency": 0.5},
]


@pytest.mark.parametrize("shape", [(128, 128), (150, 150), (129, 128), (16, 17), (16, 2100), (1100, 19)])
def test_counts_equal_the_reference(shape):
    image = textures(1, *shape)[0]
    responses = naive.responses(image, naive.gabor_bank())
    expected = naive.lobp_of_maps(responses.argmax(axis=0), responses.max(axis=0))
    counts = fastlbp.LOBP().transform(image)[0]
    assert abs(counts - expected).sum() <= 1e-3 * expected.sum()  # float32 may flip a near-tie
    orientation, confidence = fastlbp.gabor_orientation(image)
    halves = [fastlbp.block_histograms(codes) for codes in (fastlbp.obp(orientation), fastlbp.cbp(confidence))]
    assert_array_equal(counts, np.concatenate(halves))
    assert_array_equal([method.transform(image)[0] for method in (fastlbp.OBP(), fastlbp.CBP())], halves)


@pytest.mark.parametrize("bank", BANKS, ids=str)
def test_other_banks(bank):
    image, filters = textures(1, 41, 53)[0], naive.gabor_bank(**bank)
    responses, rounding = naive.responses(image, filters), 1e-3 * max(abs(filters).sum(axis=(1, 2)).max(), 1)
    orientation, confidence = fastlbp.gabor_orientation(image, **bank)
    assert_allclose(confidence, responses.max(axis=0), atol=rounding)
    assert_allclose(np.take_along_axis(responses, orientation[None], 0)[0], confidence, atol=rounding)


def test_responses_equal_opencv():
    image = textures(1, 64, 64)[0]
    bank = [cv2.getGaborKernel((35, 35), 5.6179, j * np.pi / 6, 1 / 0.0916, 1, 0) for j in range(6)]
    responses = [cv2.filter2D(255.0 - image, -1, k - k.mean(), borderType=cv2.BORDER_REPLICATE) for k in bank]
    orientation, confidence = fastlbp.gabor_orientation(image)
    assert_allclose(confidence, np.max(responses, axis=0) / (2 * np.pi * 5.6179**2), atol=2e-4)
    assert np.mean(orientation != np.argmax(responses, axis=0)) < 1e-3


@pytest.mark.parametrize("j", range(6))
def test_a_dark_line_gives_the_orientation_of_its_normal(j):
    line = 200 - 100 * np.exp(-(naive.across_and_along(69, j * np.pi / 6)[0] ** 2) / 8)
    assert fastlbp.gabor_orientation(line)[0][34, 34] == j
    method = fastlbp.CompCode()
    assert method.bits(method.transform(line))[0, 0, :, 8, 8].tolist() == [(j - k) % 6 < 3 for k in range(3)]


@pytest.mark.parametrize("level", [0, 1, 77, 255, 100.37, 4e9, -3.5])
def test_a_flat_image_gives_obp_255_and_cbp_0(level):
    counts = fastlbp.LOBP().transform(np.full((32, 50), level)).reshape(2, 6, 256)
    assert (counts[0, :, 255] == 256).all()
    assert (counts[1, :, 0] == 256).all()


def test_a_count_of_65536_does_not_wrap():
    flat = np.zeros((256, 256), np.uint8)
    assert fastlbp.CBP(block=256).transform(flat)[0, 0] == fastlbp.block_histograms(flat, 256)[0] == 65536


def test_bits_run_clockwise_from_the_top_left():
    assert fastlbp.cbp([[9.0, 0, 5], [0, 5, 6], [0, 0, 0]])[1, 1] == 0b10010000
    assert fastlbp.obp(np.uint8([[9, 0, 5], [5, 5, 6], [0, 0, 0]]))[1, 1] == 0b00100001


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("?", 0, 1), ("i1", -100, 100), (">u8", 2**63 - 1, 2**63), ("f2", -1, 0.5), ("f8", 1, 1 + 1e-12)],
)
def test_maps_are_compared_in_their_own_type(dtype, low, high):
    maps = np.array([low, high], dtype)[np.random.default_rng(0).integers(2, size=(2, 1, 9, 80))][..., ::-2]
    assert_array_equal(fastlbp.cbp(maps)[1, 0], naive.pattern(maps[1, 0]))
    assert_array_equal(fastlbp.obp(maps)[1, 0], naive.pattern(maps[1, 0], np.equal))


@pytest.mark.parametrize("maps", [[1, 2], [[np.nan]], [[1], [1, 2]], [["a"]], np.zeros((3, 0)), [[1j]]], ids=str)
def test_bad_maps_are_refused(maps):
    with pytest.raises(fastlbp.InputError):
        fastlbp.cbp(maps)
