import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fastlbp import featureless
from fastlbp.captures.grey import as_grey
from fastlbp.datasets.dataset import load_dataset
from fastlbp.datasets.synthetic import synthetic_palms
from fastlbp.errors import InputError

PICTURE = np.random.default_rng(0).integers(0, 256, (20, 24), np.uint8)
WIDE = PICTURE.astype(np.uint16)


@pytest.mark.parametrize(
    "form",
    [
        PICTURE.tolist(),
        np.asfortranarray(PICTURE),
        WIDE,
        WIDE * 257,
        WIDE * 256,
        (WIDE * 257).astype(">u2"),
        (WIDE * 257).tolist(),
        PICTURE / 255,
        PICTURE.astype(np.float32) * np.float32(1 / 255),
        PICTURE.astype(">f8"),
        PICTURE.astype(np.float16),
    ],
)
def test_every_form_of_a_picture_gives_its_levels(form):
    grey = as_grey(form)
    assert grey.dtype == np.uint8 and grey.flags.c_contiguous
    np.testing.assert_array_equal(grey, PICTURE)


def test_bytes_are_not_copied():
    assert as_grey(PICTURE) is PICTURE


def test_twelve_bits_keep_every_level():
    deep = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    np.testing.assert_array_equal(as_grey(deep), deep.astype(np.float32) / 257)


def test_a_batch_does_not_change_an_image():
    stack = np.stack([WIDE * 256, WIDE * 4 + 1, WIDE, WIDE + 1])
    for together, image in zip(as_grey(stack), stack, strict=True):
        np.testing.assert_array_equal(together, as_grey(image))


@settings(derandomize=True, deadline=None)
@example(np.array([[1, -1e-60]]))
@given(
    arrays(np.uint16, (3, 5), elements=st.integers(0, 300))
    | arrays(np.uint16, (3, 5))
    | arrays(np.float32, (3, 5), elements=st.floats(0, 1, width=32))
    | arrays(np.float64, (3, 5), elements=st.floats(-1e6, 1e6))
)
def test_the_rule_is_safe_to_apply_twice(image):
    once = as_grey(image)
    np.testing.assert_array_equal(as_grey(once), once)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([[1.0, np.nan]], "NaN"),
        ([[1.0, np.inf]], "infinite"),
        ([[1e300, 0.0]], "within"),
        ([[-1, 2]], "negative"),
        ([[70000, 2]], "16 bits"),
        ([[1, 2], [3]], "same shape"),
        ([1, 2], "shape"),
        (np.zeros((2, 0, 5)), "empty"),
        (np.zeros((32, 32, 3), np.uint8), "colour"),
        ([["a"]], "integers or floats"),
    ],
)
def test_bad_images_name_the_cause(images, cause):
    with pytest.raises(InputError, match=cause):
        as_grey(images)


def test_frames_without_a_hand_are_featureless():
    y, x = np.mgrid[:128, :128]
    noise = np.random.default_rng(0).normal(size=x.shape)
    ramps = [2 * x, x + 0.7 * y, 100 + 0.03 * x, 100 + 0.02 * x + 0.05 * y]
    ramps += [220 * np.exp(-((x - 64) ** 2 + (y - 60) ** 2) / 5000) + grain * noise for grain in (0, 2)]
    frames = np.stack([0 * x, 258 + 3 * noise, *ramps, 100 + 5 * noise, 2 * noise, x + 2 * noise]).clip(0, 255)
    assert featureless(frames).all()
    assert featureless(np.rint(frames)).all()
    assert featureless(np.rint(frames) * 0.013).all()


def test_dim_palms_are_not_featureless():
    palms = synthetic_palms(5, 2).images
    assert not featureless(palms).any()
    assert not featureless(palms // 8).any()


@pytest.mark.parametrize("name", ["tongji", "dorsal"])
def test_real_hands_are_not_featureless(real_data, name):
    data = load_dataset(real_data / name)
    images = data.subset(range(0, len(data), 11)).images()
    assert not featureless(images).any()
    assert not featureless(images // 10).any()
