"""The judgement of synthetic captures."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastlbp
from docs.studies.flaws import COVERS, FLAWS, SENSORS, SHAPES, spoiled
from fastlbp.captures.acquisition import Acquisition
from fastlbp.captures.quality.assessment import Flaw, judge
from fastlbp.captures.roi import Roi
from fastlbp.datasets.synthetic import synthetic_hands


def judged(images):
    return Acquisition(Roi()).examine(images)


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
    assert judged(spoiled(palms, SENSORS[sensor])).refusals(fastlbp.LOBP()).count(None) >= len(palms) - 1


@pytest.mark.parametrize(
    ("kind", "flaw"),
    [
        ("black three quarters", Flaw.COVERED),
        ("80% saturated", Flaw.GLARE),
        ("gain 0.1", Flaw.DARK),
        ("vignette of σ 35", Flaw.UNEVEN),
        ("defocus σ 3", Flaw.BLUR),
        ("stripes of 40", Flaw.PATTERN),
        ("mesh of 8", Flaw.PATTERN),
        ("noise of 40", Flaw.NOISE),
        ("pixels of 8", Flaw.PIXELATED),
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
        assert not found.flaws and found.mask[cells].all()
        assert found.covered == pytest.approx(shape.mean(), abs=0.12)


@pytest.mark.parametrize("kind", ["black left strip", "white disc", "black frame of 1", "static strip"])
@pytest.mark.parametrize("method", [fastlbp.Elastic(), fastlbp.BOCV(), fastlbp.LOBP()], ids=lambda method: method.name)
def test_a_shared_cover_brings_strangers_no_nearer(palms, kind, method):
    first, second = np.triu_indices(len(palms), 1)
    mated, found = first // 2 == second // 2, judged(spoiled(palms, FLAWS[kind]))
    clean, covered = (
        fastlbp.pdist(method.transform(images), method=method) for images in (palms, found.images(method))
    )
    assert covered[~mated].min() > 0.97 * clean[~mated].min()
    if method.masks:
        assert covered[mated].max() < clean[~mated].min()


def test_a_large_cover_is_refused(palms):
    images = palms.copy()
    images[:, :92] = 0
    found = fastlbp.assess(images)
    assert set(found.reasons) == {Flaw.COVERED}
    assert found.covered.min() >= 92 / 128


def test_a_method_is_given_only_what_it_can_use(palms):
    kinds = "black disc", "stripes of 40", "defocus σ 3", "noise of 16"
    images = np.concatenate([palms[:1], *(spoiled(palms[:1], FLAWS[kind]) for kind in kinds)])
    before, captures = images.copy(), judged(images)
    assert captures.refusals(fastlbp.Elastic()) == [None, None, Flaw.PATTERN, None, None]
    assert captures.refusals(fastlbp.BOCV()) == [None, None, Flaw.PATTERN, Flaw.BLUR, None]
    assert captures.refusals() == [None, None, Flaw.PATTERN, Flaw.BLUR, Flaw.NOISE]
    assert_array_equal(np.delete(captures.images(fastlbp.Elastic()), 2, 0), np.delete(images, 2, 0))
    filled = captures.images()
    assert_array_equal(filled[0], images[0])
    assert filled[1].min() > 0 and not filled[2:].any()
    assert_array_equal(judged(images[1:2]).images()[0], filled[1])
    assert_array_equal(images, before)


@pytest.mark.parametrize(
    "kind", ["stripes of 40", "black three quarters", "50% saturated", "noise of 16", "pixels of 8"]
)
def test_an_experiment_takes_any_capture_with_skin_as_it_is(palms, kind):
    images, method = spoiled(palms, FLAWS[kind]), fastlbp.Elastic()
    assert Acquisition(Roi(), assess=None).examine(images).images() is images
    assert not method.blank(method.transform(images)).any()


def test_a_judged_capture_is_not_judged_again(palms, monkeypatch):
    images, method = spoiled(palms[:4], FLAWS["black disc"]), fastlbp.Elastic()
    expected, judgements = method.transform(images), judge(images, "palm")
    monkeypatch.setattr("fastlbp.methods.elastic.judge", None)
    assert_array_equal(method.transform_judged(images, judgements), expected)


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
    assert fastlbp.assess(palms[:2]) and not fastlbp.assess([palms[0], 0 * palms[0]])
    with pytest.raises(ValueError, match="preset"):
        fastlbp.assess(palms, preset="finger")
