"""The judgement of real hands. `python -m docs.studies.shared_flaws` measures far more."""

import cv2
import numpy as np
import pytest

import fastlbp
from docs.studies.flaws import FLAWS, SENSORS, spoiled
from docs.studies.shared_flaws import Hands
from fastlbp.captures.palm.frames import palm_roi
from fastlbp.captures.quality.assessment import Flaw, judge

THRESHOLDS = {"tongji": 0.3688, "dorsal": 0.3365}  # elastic's, for an FMR of 0.01% on the clean hands that are tested


@pytest.fixture(scope="module")
def databases(real_data):
    found = {name: fastlbp.load_dataset(real_data / name) for name in THRESHOLDS}
    return {name: (data.images(), data.labels, data.sessions, data.preset) for name, data in found.items()}


@pytest.fixture(scope="module")
def whole_hands(real_data):
    return [cv2.imread(str(path)) for path in sorted(real_data.glob("hands/[ct]*/*/*.jpg"))[::10]]


@pytest.mark.parametrize("preset", ["palm", "vein"])
@pytest.mark.parametrize("name", THRESHOLDS)
def test_no_published_image_is_refused(databases, name, preset):
    images = databases[name][0]
    assert images.any(axis=(1, 2)).all()  # a dataset blacks out what has no skin
    assert fastlbp.assess(images, preset=preset).usable.mean() >= (1 if preset == databases[name][3] else 0.98)


def test_a_decision_gives_lobp_its_published_distance(real_data):
    """The first palm has very deep lines, which must not be filled."""
    first, second = (real_data / f"tongji/session1/0000{number}.bmp" for number in (1, 2))
    assert fastlbp.compare(first, second).distance == pytest.approx(9368.05, rel=1e-3)


def test_other_sensors_are_seldom_refused(databases):
    images = np.concatenate([spoiled(databases["tongji"][0][::60], sensor) for sensor in SENSORS.values()])
    assert np.mean([one.reason(fastlbp.Elastic.tolerates) is None for one in judge(images, "palm")]) >= 0.997


def test_cut_palms_are_usable(whole_hands):
    palms = palm_roi(whole_hands, channels="bgr")
    assert fastlbp.assess(palms.rois[palms.found]).usable.all()


@pytest.mark.parametrize("side", [227, 320])
def test_small_whole_hands_are_told(whole_hands, side):
    small = [cv2.cvtColor(cv2.resize(hand, (side, side)), cv2.COLOR_BGR2GRAY) for hand in whole_hands]
    assert set(fastlbp.assess(np.stack(small)).reasons) == {Flaw.WHOLE_HAND}


@pytest.mark.parametrize("kind", ["black left strip", "grey quadrant", "black frame of 1", "white disc"])
@pytest.mark.parametrize("name", THRESHOLDS)
def test_elastic_refuses_covered_strangers_and_accepts_mates(databases, name, kind):
    hands = Hands.of(*databases[name])
    method = fastlbp.Elastic(preset=hands.preset)
    first, second = (method.transform(spoiled(images, FLAWS[kind])) for images in hands.pairs(40))
    accepted = fastlbp.cdist(first, second, method=method) <= THRESHOLDS[name]
    assert accepted[~np.eye(40, dtype=bool)].mean() <= 0.01
    assert accepted.diagonal().mean() >= 0.95


@pytest.mark.parametrize("kind", ["noise of 8", "defocus σ 2", "gain 0.25"])
def test_elastic_accepts_a_mildly_flawed_mate(databases, kind):
    for first, second in zip(*Hands.of(*databases["tongji"]).pairs(10), strict=True):
        assert fastlbp.compare(first, spoiled(second[None], FLAWS[kind])[0], "elastic", threshold=0.3688).match
