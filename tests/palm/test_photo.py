"""Hands in any photograph. Tests that run the networks need FASTLBP_MODELS."""

import cv2
import numpy as np
import pytest
from skimage import data

import fastlbp
from fastlbp import InputError, hand_landmarks, palm_roi
from fastlbp.captures.palm import location, networks
from fastlbp.captures.palm.square import FINGERTIPS, JOINTS, KNUCKLES, PLACES, distortion
from fastlbp.keywords import in_options
from tests.cli.running import document
from tests.palm.hands import coloured, corner_error, posed, true_corners


def hand(index=0):
    return coloured(posed().hands.images[index])


def in_photo(images, **options):
    return palm_roi(images, channels="rgb", roi="photo", **options)


def usual_landmarks(thumb=1):
    points = np.zeros(21, complex)
    points[JOINTS] = thumb * PLACES.real + 1j * PLACES.imag
    points[FINGERTIPS] = points[KNUCKLES] - 1.4j
    return 100 * np.column_stack([points.real, points.imag])


@pytest.mark.parametrize("thumb", [1, -1])
@pytest.mark.parametrize("axis", [0, 0.7, 2])
def test_the_square_follows_a_tilted_palm(monkeypatch, thumb, axis):
    direction = np.array([np.cos(axis), np.sin(axis)])
    squeeze = np.eye(2) - (1 - np.cos(np.radians(48))) * np.outer(direction, direction)

    def corners(matrix):
        monkeypatch.setattr(location, "find_points", lambda *_: usual_landmarks(thumb) @ matrix + 200)
        return in_photo(hand()).corners[0] - 200

    def shape(corners):
        across, down = (corners[[1, 3]] - corners[0]) @ (1, 1j)
        return down / across

    assert abs(distortion(usual_landmarks(thumb) @ squeeze)) == pytest.approx(np.tan(np.radians(24)) ** 2)
    assert shape(upright := corners(np.eye(2))) == pytest.approx(1j)
    assert abs(shape(corners(squeeze)) - shape(upright @ squeeze)) < 0.4 * abs(1j - shape(upright @ squeeze))


def fist():
    points = usual_landmarks()
    points[FINGERTIPS] = points[KNUCKLES] + (0, 60)
    return points


@pytest.mark.parametrize(
    ("points", "words"),
    [
        (fist(), "closed"),
        (usual_landmarks() * (0.5, 1), "tilted"),
        (usual_landmarks() * (1, 0.5), "tilted"),
        (usual_landmarks() * 0.2, "nearer"),
        (usual_landmarks() - 250, "out of the picture"),
    ],
)
def test_a_pose_that_cannot_be_read_has_its_reason(monkeypatch, points, words):
    monkeypatch.setattr(location, "find_points", lambda *_: points + 200)
    palms = in_photo(hand())
    assert words in palms.reasons[0] and not palms.found[0] and not palms.rois.any()


def test_the_outline_finder_names_this_mode():
    assert in_options(palm_roi(data.astronaut(), channels="rgb").reasons[0]).endswith("--roi photo")


@pytest.mark.parametrize(
    "options", [{"roi": "centroid"}, {"burst": True}, {"roi": "photo", "landmarks": usual_landmarks()}]
)
def test_options_that_cannot_be_obeyed_are_refused(options):
    with pytest.raises(InputError, match="roi"):
        palm_roi(hand(), channels="rgb", **options)


@pytest.mark.usefixtures("models")
class TestWithTheNetworks:
    def test_the_square_is_the_palm_s_in_any_form_of_picture(self):
        grey = posed().hands.images[1]
        for picture in (hand(1), grey, grey // 4, grey.astype(np.uint16) * 13, np.dstack([grey] * 3)):
            assert corner_error(in_photo(picture).corners[0], true_corners(1)) < 0.2
        turned = in_photo(hand(1)[::-1, ::-1]).corners[0]
        assert corner_error(np.array(grey.shape[::-1]) - 1 - turned, true_corners(1)) < 0.2

    def test_landmarks_are_pixels_or_nan_and_need_the_order_of_colours(self):
        points = hand_landmarks([hand()[..., ::-1], np.zeros((1, 1), np.uint8)], channels="bgr")
        assert points.shape == (2, 21, 2) and np.isnan(points[1]).all() and hand_landmarks([]).shape == (0, 21, 2)
        assert np.abs(points[0] - posed().landmarks[0])[KNUCKLES].max() < 25
        np.testing.assert_array_equal(points[:1], hand_landmarks(hand(), channels="rgb"))
        with pytest.raises(InputError, match="channels="):
            hand_landmarks(hand())

    def test_a_face_a_page_and_a_blank_are_no_hands(self):
        *others, blank = in_photo([data.astronaut()[:260, 100:350], data.page(), np.full((99, 99), 7, "u1")]).reasons
        assert all("no open hand" in reason for reason in others) and "blank" in blank

    def test_the_larger_of_two_hands_is_taken(self):
        large = hand(1)
        small = np.zeros_like(large)
        small[:336, :448] = cv2.resize(large, (448, 336), interpolation=cv2.INTER_AREA)
        assert in_photo(np.hstack([small, 0 * large])).found[0]
        left, right = in_photo([np.hstack([large, small]), np.hstack([small, large])]).corners[..., 0]
        assert left.max() < large.shape[1] < right.min()

    def test_only_a_burst_depends_on_its_order(self, monkeypatch):
        frames = [np.roll(hand(1), 3 * step, axis=1) for step in range(3)] + [hand(1)[::-1, ::-1], 0 * hand()]
        alone = hand_landmarks(frames, channels="rgb")
        np.testing.assert_array_equal(hand_landmarks(frames[::-1], channels="rgb")[::-1], alone)
        np.testing.assert_allclose(hand_landmarks(frames, "rgb", burst=True)[:, KNUCKLES], alone[:, KNUCKLES], atol=10)
        used, run = [], networks.run
        monkeypatch.setattr(networks, "run", lambda network, image: used.append(network) or run(network, image))
        assert in_photo(frames[:3], burst=True).found.all() and used.count(networks.DETECTOR) == 1

    def test_the_cache_files_galleries_and_pictures_carry_the_mode(self, hand_folder, tmp_path):
        paths = fastlbp.load_dataset(hand_folder).paths
        runs = [document("verify", hand_folder, "--roi", mode)["dataset"] for mode in ("palm", "photo", "photo")]
        assert [run["computed"] for run in runs] == [16, 16, 0] and runs[1]["roi"] == "photo"
        document("extract", hand_folder, "--roi", "photo", "-o", tmp_path / "f.h5")
        (found,) = document("search", paths[3], "--gallery", tmp_path / "f.h5")["results"]
        assert found["candidates"][0]["distance"] == 0
        with fastlbp.Gallery.create(tmp_path / "door.db", roi="photo") as gallery:
            gallery.enrol("ann", [paths[3]])
        with fastlbp.Gallery.open(tmp_path / "door.db") as gallery:
            assert gallery.verify("ann", paths[3]).distance == 0
        stages = document("show", paths[3], "--roi", "photo", "-o", tmp_path)["stages"]
        assert stages["palm"] == ["Hand", "Landmarks", "Square"]
        assert document("roi", paths[3], "--roi", "photo", "--out", tmp_path / "rois")["failed"] == []

    def test_a_cluster_gives_the_same_result(self, hand_folder):
        from tests.matching.test_cluster import distributed, local_cluster

        here = fastlbp.evaluate(hand_folder, roi="photo", cache=False).results[0]
        with local_cluster(1) as cluster, distributed.Client(cluster, set_as_default=False) as client:
            there = fastlbp.evaluate(hand_folder, roi="photo", cache=False, client=client).results[0]
        assert there.d_prime == pytest.approx(here.d_prime)

    def test_real_hands_on_a_white_ground(self, real_data):
        if not (real_data / "hands/white").is_dir():
            pytest.skip("FASTLBP_DATA holds no hands on a white ground")
        found = document("verify", real_data / "hands/white", "--roi", "photo", "--method", "elastic")
        assert found["dataset"]["failed"] == [] and found["results"][0]["eer"] <= 0.001
