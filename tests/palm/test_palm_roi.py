import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import fastlbp
from fastlbp.captures.palm.frames import palm_roi
from fastlbp.threads import single_threaded
from tests.palm.hands import coloured, corner_error, posed, true_corners


def test_rois_tell_the_hands_apart():
    images, labels, _ = posed().hands
    palms, method = palm_roi(images), fastlbp.Elastic()
    assert palms.found.all() and palms.reasons == [None] * 8
    assert palms.rois.shape == (8, 128, 128) and palms.rois.dtype == np.uint8
    templates = method.transform(palms.rois)
    distances, same = fastlbp.cdist(templates, templates, method=method), labels[:, None] == labels
    assert distances[same].max() < 0.6 * distances[~same].min()


def test_neither_threads_nor_the_batch_change_an_roi():
    images = posed().hands.images
    together = palm_roi(images)
    with single_threaded():
        assert_array_equal(palm_roi(iter(images)).corners, together.corners)
    assert_array_equal(palm_roi(images[3]).rois, together.rois[3:4])
    assert_array_equal(palm_roi(images[3].tolist()).rois, together.rois[3:4])


def test_frames_of_any_size_and_a_hand_that_is_not_found():
    image = posed().hands.images[0]
    palms = palm_roi([image, np.zeros((200, 300), np.uint8), cv2.resize(image, None, fx=2, fy=2)], size=64)
    assert palms.found.tolist() == [True, False, True]
    assert not palms.rois[1].any() and np.isnan(palms.corners[1]).all() and "blank" in palms.reasons[1]
    assert corner_error(palms.corners[2], 2 * palms.corners[0] + 0.5) < 0.01
    assert palm_roi([]).rois.shape == (0, 128, 128)


def test_colour_in_either_order_with_alpha_or_deeper():
    rgb = coloured(posed().hands.images[0])
    expected, alpha = palm_roi(rgb, channels="rgb").rois, np.full_like(rgb[..., :1], 255)
    for frames, channels in [
        (rgb[..., ::-1], "bgr"),
        (np.dstack([rgb[..., ::-1], alpha]), "BGR"),
        (np.dstack([rgb, alpha])[None], "rgb"),
        (rgb / 255, "rgb"),
        (rgb.astype(np.uint16) * 257, "rgb"),
        (Image.fromarray(rgb), "rgb"),
        ([Image.fromarray(rgb)], "bgr"),
        (Image.fromarray(rgb), None),
    ]:
        assert_array_equal(palm_roi(frames, channels=channels).rois, expected)
    buffer = np.empty_like(rgb)
    burst = palm_roi((np.multiply(rgb, gain, out=buffer) for gain in (1, 0)), channels="rgb")
    assert burst.found.tolist() == [True, False]
    deep = palm_roi(rgb.astype(np.uint16) * 100, channels="rgb").rois
    assert deep.dtype == np.float32
    assert np.abs(deep * 2.57 - expected).mean() < 1


def test_landmarks_need_no_silhouette():
    clutter = np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8)
    for index in (0, 2):
        points = posed().landmarks[index]
        for given in (points, points.tolist(), points[None], np.c_[points, np.zeros(21)]):
            assert_allclose(palm_roi(clutter, given).corners[0], true_corners(index), atol=0.5)


def test_landmarks_that_give_no_square_say_why():
    points = posed().landmarks[0]
    hands = [points, None, np.zeros((21, 2)), points * 3, np.random.default_rng(0).permutation(points), points / 20]
    reasons = palm_roi([posed().hands.images[0]] * 6, hands).reasons
    assert reasons[0] is None
    for reason, words in zip(
        reasons[1:], ["no landmarks"] * 2 + ["outside the 640×480", "order", "nearer"], strict=True
    ):
        assert words in reason


@pytest.mark.filterwarnings("error")
def test_landmarks_of_any_size_give_a_square_or_a_reason():
    image, points = posed().hands.images[0], posed().landmarks[0]
    for scale in (1e4, 1e19, 1e160, -1e160, 1e305):
        wrist_astray, fingertip_astray = points.copy(), points.copy()
        wrist_astray[0], fingertip_astray[8] = scale, scale
        palms = palm_roi(
            [image] * 4, [points * scale, np.add(points, (scale, 2 * scale)), wrist_astray, fingertip_astray]
        )
        assert ["outside the 640×480" in reason for reason in palms.reasons[:3]] == [True] * 3
        assert_allclose(palms.corners[3], true_corners(0), atol=0.5)
    for scale in (0, 1e-320, 1e-160, 1e-12, 1e-3):
        huddled = points * scale
        huddled[8] = 100
        on_a_line = points * (1, scale)
        assert not palm_roi([image] * 3, [huddled, huddled + 200, on_a_line]).found.any()


GREY, POINTS = np.zeros((64, 64), np.uint8), np.random.default_rng(0).random((21, 2))


@pytest.mark.parametrize(
    ("images", "options", "words"),
    [
        (np.zeros((64, 64, 3), np.uint8), {}, 'channels="bgr"'),
        ([GREY, np.zeros((64, 64, 4))], {}, "image 1: .* colour"),
        (GREY, {"channels": "hsv"}, "channels must be"),
        (GREY, {"size": 0}, "size must be"),
        (np.zeros((2, 64, 64, 5)), {}, "not shape"),
        (np.zeros(64), {}, "not shape"),
        (np.zeros((0, 64, 3)), {"channels": "rgb"}, "not shape"),
        (np.full((64, 64), np.nan), {}, "NaN"),
        ("hand.jpg", {}, "arrays of pixels"),
        (["hand.jpg"], {}, "array of pixels"),
        ([GREY, None], {}, "image 1: .* not None"),
        (None, {}, "arrays of pixels"),
        (GREY, {"landmarks": POINTS}, "normalised"),
        (GREY, {"landmarks": 1e-160 * POINTS}, "normalised"),
        (GREY, {"landmarks": np.inf * POINTS}, "infinite"),
        (GREY, {"landmarks": [(10**400, 1)] * 21}, "must be numbers"),
        (GREY, {"landmarks": 50 * POINTS[:20]}, r"\(21, 2\)"),
        (GREY, {"landmarks": "landmarks.csv"}, "landmarks must be"),
        ([GREY, GREY], {"landmarks": 50 * POINTS}, "1 hands, and 2 images"),
    ],
)
def test_bad_input_is_named(images, options, words):
    with pytest.raises(fastlbp.InputError, match=words):
        palm_roi(images, **options)
