"""The judgement of synthetic captures."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastlbp
from bench.flaws import COVERS, FLAWS, SENSORS, SHAPES, spoiled
from fastlbp.captures.quality.assessment import Flaw, judge, screened
from fastlbp.datasets.synthetic_hands import synthetic_hands


@pytest.fixture(scope="module")
def palms():
    """Two of each identity, side by side."""
    found = fastlbp.synthetic_palms(12, 1)
    return found.images[np.argsort(found.labels, kind="stable")]


@pytest.fixture(scope="module")
def backs():
    return fastlbp.synthetic_veins(4, 1).images


@pytest.mark.parametrize("preset", ["palm", "vein"])
def test_synthetic_rois_are_usable(palms, backs, preset):
    assert fastlbp.assess(palms, preset=preset).usable.all()
    assert fastlbp.assess(fastlbp.centroid_roi(backs), preset=preset).usable.all()


@pytest.mark.parametrize("size", [16, 32, 64, 150, 256])
def test_rois_of_other_sizes_are_usable(size):
    assert fastlbp.assess(fastlbp.synthetic_palms(4, 1, size=size).images).usable.all()


@pytest.mark.parametrize("scale", [np.uint16(16), np.uint16(257), 1 / 255])
def test_deeper_images_are_judged_alike(palms, scale):
    images = np.concatenate([palms[:2], spoiled(palms[:2], FLAWS["black left strip"]), 0 * palms[:1]])
    found, expected = fastlbp.assess(images * scale), fastlbp.assess(images)
    assert found.reasons == expected.reasons
    assert found.covered == pytest.approx(expected.covered, abs=0.05)


@pytest.mark.parametrize("sensor", sorted(set(SENSORS) - {"grainy"}))  # synthetic palms are grainy already
def test_good_captures_of_other_sensors_are_usable(palms, sensor):
    assert fastlbp.assess(spoiled(palms, SENSORS[sensor])).usable.all()


@pytest.mark.parametrize(
    ("kind", "flaw"),
    [
        ("black three quarters", Flaw.EMPTY),
        ("80% saturated", Flaw.GLARE),
        ("gain 0.1", Flaw.DARK),
        ("vignette of σ 35", Flaw.UNEVEN),
        ("defocus σ 3", Flaw.BLUR),
        ("stripes of 40", Flaw.PATTERN),
        ("mesh of 8", Flaw.PATTERN),
        ("noise of 40", Flaw.NOISE),
        ("pixels of 8", Flaw.COARSE),
        ("lamp, JPEG 30", Flaw.EMPTY),
        ("lamp, JPEG 75", Flaw.EMPTY),
    ],
)
def test_a_flaw_is_refused_and_named(palms, kind, flaw):
    found = fastlbp.assess(spoiled(palms, FLAWS[kind]))
    assert not found.usable.any()
    assert found.reasons.count(flaw) >= 0.75 * len(palms)


@pytest.mark.parametrize("kind", [kind for kind in COVERS if kind.startswith(("black", "white", "dark"))])
def test_a_cover_is_found_where_it_lies(palms, kind):
    shape = SHAPES[max((name for name in SHAPES if kind.endswith(name)), key=len)]
    cells = shape.reshape(32, 4, 32, 4).all(axis=(1, 3))
    for found in judge(spoiled(palms[:6:2], COVERS[kind]), "palm"):
        assert found.flaw is None and found.spoiled[cells].all()
        assert found.covered == pytest.approx(shape.mean(), abs=0.12)


@pytest.mark.parametrize("kind", ["black left strip", "white disc", "black frame of 1", "static strip"])
@pytest.mark.parametrize("method", [fastlbp.Elastic(), fastlbp.BOCV(), fastlbp.LOBP()], ids=lambda method: method.name)
def test_a_shared_cover_brings_strangers_no_nearer(palms, kind, method):
    first, second = np.triu_indices(len(palms), 1)
    mated, found = first // 2 == second // 2, screened(spoiled(palms, FLAWS[kind]), "palm")
    clean, covered = (
        fastlbp.pdist(method.transform(images), method=method)
        for images in (palms, found.covered if method.masks else found.filled)
    )
    assert covered[~mated].min() > 0.97 * clean[~mated].min()
    if method.masks:
        assert covered[mated].max() < clean[~mated].min()


def test_a_large_cover_is_refused(palms):
    images = palms.copy()
    images[:, :72] = 0
    found = fastlbp.assess(images)
    assert set(found.reasons) == {Flaw.COVERED}
    assert np.median(found.covered) == pytest.approx(72 / 128, abs=0.06)


def test_screening_changes_only_what_is_flawed(palms):
    assert screened(palms, "palm").filled is palms
    images = np.concatenate([palms[:1], *(spoiled(palms[:1], FLAWS[kind]) for kind in ("black disc", "stripes of 40"))])
    before, found = images.copy(), screened(images, "palm")
    assert_array_equal(images, before)
    assert found.flaws == [None, None, Flaw.PATTERN]
    assert_array_equal(found.covered[:2], images[:2])
    assert_array_equal(found.filled[0], images[0])
    assert found.filled[1].min() > 0 and not found.filled[2].any() and not found.covered[2].any()
    assert_array_equal(screened(images[1:2], "palm").filled[0], found.filled[1])


@pytest.mark.parametrize("side", [227, 320])
def test_whole_hands_are_told_by_what_they_show(backs, side):
    hands = [*synthetic_hands(2, 1).images, *backs[:4]]
    small = np.stack([cv2.resize(hand, (side, side), interpolation=cv2.INTER_AREA) for hand in hands])
    assert set(fastlbp.assess(small).reasons) == {Flaw.WHOLE_HAND}


def test_featureless_images(palms):
    noise = np.random.default_rng(0).normal(100, 1, palms[0].shape)
    images = np.array([palms[0], 0 * noise, 0 * noise + 255, noise], np.uint8)
    assert fastlbp.featureless(images).tolist() == [False, True, True, True]


def test_one_image_no_image_and_a_wrong_preset(palms):
    assert fastlbp.assess(palms[0]).usable.tolist() == [True]
    assert len(fastlbp.assess(palms[:0])) == 0
    with pytest.raises(ValueError, match="preset"):
        fastlbp.assess(palms, preset="finger")
