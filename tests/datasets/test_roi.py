import cv2
import numpy as np
import pytest

from fastlbp.captures.roi import Roi, centroid_roi
from fastlbp.errors import InputError


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_centroid_window_against_the_definition(seed, dtype):
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:90, :120]
    glow = np.exp(-((x - rng.uniform(0, 120)) ** 2 + (y - rng.uniform(0, 90)) ** 2) / 600)
    image = (255 * glow * rng.random(x.shape)).astype(dtype)
    top, left = (
        int(np.clip(np.floor(np.average(axis, weights=image) + 0.5) - 25, 0, side - 50))
        for axis, side in ((y, 90), (x, 120))
    )
    expected = cv2.resize(image[top : top + 50, left : left + 50], (16, 16), interpolation=cv2.INTER_AREA)
    np.testing.assert_array_equal(centroid_roi(image, 50, 16), expected, strict=True)
    np.testing.assert_array_equal(centroid_roi([image, image], 50, 16)[1], expected)


def test_a_half_rounds_up():
    image = np.zeros((8, 8), np.uint8)
    image[2:4, 2:4] = 9
    assert centroid_roi(image, 2, 2).tolist() == [[9, 9], [9, 9]]


def test_a_black_image_stays_black():
    assert not centroid_roi(np.zeros((400, 400), np.uint8)).any()


def test_a_frame_smaller_than_the_window():
    with pytest.raises(InputError, match="500×300 is smaller than the 360×360 window"):
        centroid_roi(np.ones((300, 500), np.uint8))


@pytest.mark.parametrize("shape", [(401, 300), (284, 384), (288, 352)])
def test_whole_hands_need_a_choice(shape):
    hand = np.ones(shape, np.uint8)
    with pytest.raises(InputError, match=r"^a\.bmp: .*whole hand.*roi=.none."):
        Roi().cut(hand, "a.bmp")
    assert Roi("none").cut(hand, "a.bmp").image.shape == (128, 128)


def test_enlarging_makes_no_flat_steps():
    ramp = np.tile(np.arange(64, dtype=np.uint8) * 4, (150, 1))
    assert (np.diff(Roi().cut(ramp, "x").image.astype(int)) > 0).all()


@pytest.mark.parametrize("options", [{"mode": "center"}, {"size": 0}, {"size": 10**6}, {"window": 1.5}])
def test_bad_options(options):
    with pytest.raises(InputError, match="must be"):
        Roi(**options)
