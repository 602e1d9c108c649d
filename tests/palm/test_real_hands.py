"""The reference figures, on the whole hands of COEP and Tongji."""

from functools import cache

import cv2
import numpy as np
import pytest

import fastlbp
from docs.studies.spoiled_hands import images_under, trial
from docs.studies.spoiling import SPOILS, is_wrong
from fastlbp.captures.palm.frames import palm_roi

# Each of these COEP folders holds the same hand as another. Their 116 pairs are 0.12% of the non-mated ones.
REPEATED = {
    "163": "076",
    "153": "077",
    "155": "080",
    "156": "081",
    "154": "085",
    "165": "088",
    "146": "099",
    "144": "100",
}


@pytest.fixture
def hands(real_data):
    if not (real_data / "hands").is_dir():
        pytest.skip("FASTLBP_DATA holds no whole hands")
    return real_data / "hands"


@cache
def rois(folder):
    paths = images_under(folder)
    palms = [palm_roi(cv2.imread(str(path)), channels="bgr") for path in paths]
    assert [path for path, palm in zip(paths, palms, strict=True) if not palm.found[0]] == []
    return paths, np.concatenate([palm.rois for palm in palms])


def scored(images, labels, method):
    templates, labels = method.transform(images), np.array(labels)
    distances, (first, second) = fastlbp.pdist(templates, method=method), np.triu_indices(len(labels), 1)
    same = labels[first] == labels[second]
    return fastlbp.rates(distances[same], distances[~same])


def test_coep(hands):
    paths, images = rois(hands / "coep")
    labels = [path.parent.name for path in paths]
    assert scored(images, labels, fastlbp.Elastic()).eer < 0.0012
    assert scored(images, [REPEATED.get(label, label) for label in labels], fastlbp.Elastic()).eer == 0


def test_tongji(hands):
    paths, images = rois(hands / "tongji")
    labels = [(int(path.stem) - 1) // 10 for path in paths]
    assert scored(images, labels, fastlbp.Elastic()).d_prime > 6.8
    assert scored(images, labels, fastlbp.LOBP()).d_prime > 6.8


def test_a_hand_on_a_white_ground_gets_a_right_square_or_none(hands):
    if not (paths := images_under(hands / "white")):
        pytest.skip("FASTLBP_DATA holds no hands on a white ground")
    palms = palm_roi((cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_2) for path in paths), channels="bgr")
    labels = np.array([path.parent.name for path in paths])
    assert palms.found.mean() > 0.55
    assert scored(palms.rois[palms.found], labels[palms.found], fastlbp.Elastic()).eer < 0.01


def test_spoiled_hands(hands):
    paths = (images_under(hands / "coep") + images_under(hands / "tongji"))[::75]
    names = [name for name in SPOILS if name != "pale ground"]  # which can be brighter than the fingers
    errors = np.concatenate([trial(path, seed, names) for seed, path in enumerate(paths)])
    assert np.isnan(errors[:, 0]).mean() < 0.01
    assert np.mean([is_wrong(*row) for row in errors]) < 0.03


def test_fists_and_rois_are_refused(real_data):
    paths = images_under(real_data / "dorsal")[::14] + images_under(real_data / "tongji")[::150]
    assert len(paths) > 40
    assert not palm_roi([cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]).found.any()
