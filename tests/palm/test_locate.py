import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

from docs.studies.spoiling import SPOILS, errors, is_wrong
from fastlbp.captures.palm.location import locate
from fastlbp.captures.palm.square import cut
from fastlbp.datasets.synthetic import synthetic_hands, synthetic_palms, synthetic_veins
from fastlbp.errors import InputError
from fastlbp.report.stages import palm_stages
from tests.palm.hands import coloured, corner_error, hand_to_spoil, posed, true_corners


def test_either_hand_gives_its_true_square():
    for index, image in enumerate(posed().hands.images):
        located = locate(image)
        assert located.reason is None and located.doubt < 5
        assert corner_error(located.corners, true_corners(index)) < 0.05


@pytest.mark.parametrize("name", SPOILS)
def test_a_spoiled_hand_keeps_its_square(name):
    for index in range(0, 8, 2):
        hand = SPOILS[name](hand_to_spoil(index), np.random.default_rng(index))
        located = locate(hand.picture)
        assert located.reason is None
        assert not is_wrong(*errors(located.corners, hand.corners))


def test_a_quarter_turn_gives_the_same_roi_and_a_mirror_its_mirror():
    image = posed().hands.images[0]
    roi, turned, mirrored = (
        cut(each, locate(each).corners, 128).astype(int) for each in (image, np.rot90(image), image[:, ::-1])
    )
    assert np.abs(turned - roi).mean() < 1
    assert np.abs(mirrored[:, ::-1] - roi).mean() < 1 < np.abs(mirrored - roi).mean() / 3


def test_deep_pictures_are_found_whatever_their_range():
    image = posed().hands.images[0].astype(np.float32)
    for picture in (image / 40, image * 30, image - 100, coloured(posed().hands.images[0]) / np.float32(7)):
        assert corner_error(locate(picture).corners, true_corners(0)) < 0.05


def on_white(grey):
    return np.where(grey[..., None] > 50, coloured(grey), np.uint8(250))


def test_a_hand_is_found_on_a_white_ground_at_any_exposure():
    picture = on_white(posed().hands.images[0])
    for each in (picture, picture // 3, picture / np.float32(20)):
        assert corner_error(locate(each).corners, true_corners(0)) < 0.05


def test_the_dark_line_between_closed_fingers_is_seen_on_a_white_ground():
    for index in range(0, 8, 2):
        hand = SPOILS["two fingers together"](hand_to_spoil(index), np.random.default_rng(index))
        picture = np.where(hand.picture[..., :1] > 40, hand.picture, np.uint8(250))
        assert not is_wrong(*errors(locate(picture).corners, hand.corners))


def test_on_a_white_ground_no_valley_is_guessed():
    for index in range(0, 8, 2):
        hand = SPOILS["two fingers together, no line between"](hand_to_spoil(index), np.random.default_rng(index))
        picture = np.where(hand.picture[..., :1] > 40, hand.picture, np.uint8(250))
        assert "fingers apart" in locate(picture).reason


def test_on_a_white_ground_stubs_at_the_frame_are_no_fingers():
    """The beads of a bracelet look like this, and the square would then lie on the wrist."""
    image, top = posed().hands.images[0], int(posed().valleys[0, :, 1].mean()) - 45
    assert locate(image[top:]).reason is None and locate(on_white(image)).reason is None
    assert "no open hand" in locate(on_white(image[top:])).reason


def test_a_valley_that_was_not_seen_raises_the_doubt():
    hand = hand_to_spoil(0)
    closed = SPOILS["two fingers together, no line between"](hand, np.random.default_rng(0))
    assert locate(hand.picture).doubt < 10 < locate(closed.picture).doubt < np.inf


NO_HANDS = {
    "black": (lambda: np.zeros((480, 640), np.uint8), "blank"),
    "white": (lambda: np.full((480, 640, 3), 255, np.uint8), "blank"),
    "black floats": (lambda: np.zeros((284, 384), np.float32), "blank"),
    "dark noise": (lambda: np.random.default_rng(0).integers(8, 14, (288, 352), np.uint8), "blank"),
    "noise": (lambda: np.random.default_rng(0).integers(0, 256, (480, 640), np.uint8), "no open hand"),
    "fist": (lambda: synthetic_veins(1, 1).images[0], "fingers apart"),
    "face": (lambda: data.astronaut()[:260, 100:350].copy(), "no open hand"),
    "portrait": (data.astronaut, "no open hand"),
    "roi": (lambda: synthetic_palms(1, 1).images[0], "ROI already"),
    "thumbnail": (lambda: np.zeros((20, 4000), np.uint8), "too small"),
    "sliver": (lambda: np.random.default_rng(0).integers(0, 256, (48, 9000), np.uint8), "show the whole"),
    "fingers alone": (lambda: posed().hands.images[0][: int(posed().valleys[0, :, 1].max()) + 25], "palm"),
}


@pytest.mark.parametrize("name", NO_HANDS)
def test_what_is_no_open_hand_is_refused_with_a_reason(name):
    make, words = NO_HANDS[name]
    located = locate(make())
    assert located.corners is None and located.doubt == np.inf
    assert words in located.reason
    assert "Square" not in palm_stages(make())


@pytest.mark.slow
def test_few_blurred_faces_pass_for_a_hand():
    """Faces of 25 × 25 pixels, enlarged, are as smooth as a palm. 5 of these 400 pass."""
    faces = [
        cv2.resize(face * 255, size, interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)
        for face in data.lfw_subset()[:100]
        for size in ((250, 250), (320, 320), (300, 380), (480, 480))
    ]
    assert sum(locate(face).corners is not None for face in faces) < 10


def test_cut_averages_the_grey_levels_of_the_square():
    picture = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    corners = np.array([(10, 20), (74, 20), (74, 84), (10, 84)]) - 0.5
    expected = (picture[20:84, 10:74] @ (0.299, 0.587, 0.114)).reshape(32, 2, 32, 2).mean(axis=(1, 3))
    for dtype, tolerance in ((np.uint8, 1.01), (np.float32, 1e-3)):
        roi = cut(picture.astype(dtype), corners, 32)
        assert roi.dtype == dtype
        assert_allclose(roi, expected, atol=tolerance)
        assert_allclose(
            cut(picture.astype(dtype), np.roll(corners, -1, axis=0), 32), np.rot90(expected), atol=tolerance
        )


def test_cut_reflects_at_the_frame():
    picture = np.random.default_rng(0).integers(0, 256, (50, 60), np.uint8)
    for x, y in ((-20, -5), (45, 38)):
        corners = np.array([(0, 0), (32, 0), (32, 32), (0, 32)]) + np.array([x, y]) - 0.5
        assert_array_equal(cut(picture, corners, 32), np.pad(picture, 32, "symmetric")[y + 32 :, x + 32 :][:32, :32])


@pytest.mark.parametrize("factor", [1e160, 1e6, np.nan, np.inf])
def test_cut_refuses_corners_that_are_far_from_the_picture(factor):
    with pytest.raises(InputError, match="corners"):
        cut(posed().hands.images[0], factor * true_corners(0), 128)


def test_stages_end_with_the_square():
    image = posed().hands.images[0]
    assert list(palm_stages(image)) == ["Hand", "Silhouette", "Valleys", "Square"]
    assert list(palm_stages(image, posed().landmarks[0])) == ["Hand", "Landmarks", "Square"]
    assert list(palm_stages(image, np.full((21, 2), np.nan))) == ["Hand", "Landmarks"]


def test_synthetic_hands_can_be_made_in_pieces():
    whole, piece = posed().hands, synthetic_hands(1, 1, first=3)
    assert_array_equal(piece.images, whole.images[6:])
    assert piece.labels.tolist() == whole.labels[6:].tolist() == ["00002_right"] * 2
    assert piece.sessions.tolist() == ["1", "2"]
    assert not np.array_equal(synthetic_hands(1, 1, first=3, seed=1).images, piece.images)
