import cv2
import numpy as np
import pytest

import fastlbp
from docs.studies.gallery_risk import DATABASES, measured, read
from fastlbp import InputError
from fastlbp.gallery.match import matches_in
from fastlbp.gallery.risk import Decoys, Risk, has_decoys
from fastlbp.methods import METHODS, method_class
from fastlbp.methods.coding import CodingMethod
from fastlbp.store.probes import ProbeTemplates
from tests.gallery.hands import door, palm_features, palms

RATES = [1e-9, 1e-4, 0.001, 0.01, 0.05, 0.1, 0.3, 0.9]


def gumbel_risk(identities, rng, decoys=None):
    """Nearest strangers whose rate at t is exactly 1 − exp(−eᵗ), in pairs as symmetry makes them."""
    distances = np.repeat(-rng.gumbel(size=identities // 2), 2)
    return Risk.of(identities, identities, distances, np.arange(identities), decoys)


@pytest.mark.parametrize("identities", [100, 2000])
@pytest.mark.parametrize("fpir", [0.001, 0.01, 0.1])
def test_the_true_rate_is_seldom_above_the_chosen(identities, fpir):
    rng = np.random.default_rng(0)
    rates = -np.expm1(-np.exp([gumbel_risk(identities, rng).threshold(fpir) for _ in range(200)]))
    assert (rates > 1.5 * fpir).mean() < 0.1
    if identities * fpir >= 100:
        assert rates.mean() > 0.7 * fpir


@pytest.mark.parametrize("identities", [2, 20, 60, 2000])
def test_more_risk_never_means_a_lower_threshold(identities):
    risk = gumbel_risk(identities, np.random.default_rng(0), Decoys(3, 1) if identities < 100 else None)
    assert (np.diff([risk.threshold(rate) for rate in RATES]) >= 0).all()
    assert (np.diff([risk.claim_threshold(rate, 1) for rate in RATES[:-1]]) >= 0).all()


def test_strangers_who_lie_nearer_than_decoys_lower_the_threshold():
    thresholds = [Risk.of(4, 4, np.full(4, at), np.arange(4), Decoys(0.4, 0.01)).threshold(0.01) for at in (0.39, 0.3)]
    assert thresholds[1] < 0.3 < thresholds[0]


def test_one_hand_under_two_names_does_not_lock_everybody_out():
    distances = np.random.default_rng(0).normal(0.38, 0.005, 300)
    clean = Risk.of(300, 300, distances, np.arange(300), None).threshold(0.001)
    distances[:2] = 0.2
    assert Risk.of(300, 300, distances, np.arange(300), None).threshold(0.001) == pytest.approx(clean, abs=0.01)


@pytest.mark.parametrize("people", [1, 5, 24])
def test_recognise_finds_the_threshold_that_a_gallery_does(tmp_path, people):
    with door(tmp_path / "door.db", people) as gallery:
        (found,) = fastlbp.recognise(palms()[0, 2], palm_features(range(people)), fpir=0.01)
        assert found.threshold == gallery.threshold(0.01) and found.identity == gallery.identify(palms()[0, 2]).identity
        assert not any(gallery.identify(image) for image in palms()[people:, 0])


def test_which_methods_have_decoys():
    methods = [method_class(name)() for name in METHODS]
    assert [one.name for one in methods if isinstance(one, CodingMethod) and not has_decoys(one)] == ["hoc"]


def test_a_small_gallery_with_no_model_is_refused():
    with pytest.raises(InputError, match="too small"):
        fastlbp.recognise(palms()[0, 2], palm_features(range(8)), fpir=0.1, normalize="cohort")


@pytest.mark.parametrize("people", [1, 10, 100])
def test_tongji(real_data, people):
    """On the half of the palms that chose no constant."""
    found = measured(read(real_data, DATABASES["tongji"], "elastic", half=1, each=3), people, images=3, trials=1)
    assert all(rate.strangers <= 1.5 * chosen for chosen, rate in found.items())
    assert found[0.01].mates >= 0.995


def coarse_textures(count):
    """Stripes of one direction with few independent parts, as another kind of sensor might give."""
    noise = np.random.default_rng(0).normal(size=(count, 128, 128))
    images = np.array([cv2.GaussianBlur(image, (0, 0), sigmaX=5, sigmaY=25) for image in noise])
    return np.clip(128 + 30 * images / images.std(), 0, 255).astype(np.uint8)


def test_one_enrolment_of_another_texture_does_not_let_its_like_in():
    method, data = fastlbp.BOCV(), palm_features(range(24), fastlbp.BOCV())
    odd = method.transform(coarse_textures(200))
    gallery = fastlbp.Gallery(np.concatenate([data.features[method], odd[:1]]), [*data.labels, "odd"], method=method)
    found = matches_in(gallery._members, ProbeTemplates([""] * 200, odd, [None] * 200), 1, "bocv", rate=0.01)
    assert sum(one.distance <= gallery.threshold(0.01) for one in found) > 5
    assert [one.identity for one in found if one] == ["odd"]


def test_veins_among_palms(real_data):
    data = read(real_data, DATABASES["tongji"], "elastic", half=1, each=3)
    ((method, rows),), first = data.features.items(), data.sessions == min(data.sessions)
    gallery, veins = (
        fastlbp.Gallery(rows[first], data.labels[first], method=method),
        fastlbp.load_dataset(real_data / "dorsal"),
    )
    images = veins.subset(np.unique(veins.labels, return_index=True)[1]).images()
    gallery.enrol("odd", images[0])
    assert gallery.identify(images[0]) and not any(fastlbp.recognise(images[1:], gallery))
