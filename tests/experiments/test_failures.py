"""A capture that cannot be used is a result on every route, and a threshold stays where it is safe."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import fastlbp
from fastlbp import InputError, compare, evaluate, extract, load_dataset, recognise, verify
from fastlbp.datasets.synthetic import write_database
from tests.cli.running import document, refusal, text


@pytest.fixture(scope="module")
def clean(palm_folder):
    return load_dataset(palm_folder)


@pytest.fixture(scope="module")
def flawed(palm_folder, tmp_path_factory):
    """Three strangers' captures show only a wall."""
    data = load_dataset(shutil.copytree(palm_folder, tmp_path_factory.mktemp("flawed") / "palms"))
    for path in data.paths[:9:3]:
        cv2.imwrite(str(path), np.random.default_rng(0).normal(120, 2, (128, 128)).astype(np.uint8))
    return data


def thumbnail(image):
    return image[::16, ::16] + 1.0


@pytest.mark.parametrize(
    "method", [fastlbp.LOBP(), fastlbp.HOG(), fastlbp.Elastic(), fastlbp.FunctionMethod(thumbnail)], ids=repr
)
def test_every_route_counts_the_same_failures(clean, flawed, tmp_path, method):
    (right,) = evaluate(flawed, method).results
    assert list(flawed.failed) == flawed.names[:9:3] and right.fta == 3 / 60 and right.eer >= 15 / 150
    usable = np.setdiff1d(np.arange(60), [0, 3, 6])
    assert right.eer_acquired == pytest.approx(evaluate(clean.subset(usable), method).results[0].eer)
    rows = method.transform(flawed.images())
    with extract(flawed, method, out=tmp_path / "f.h5") as stored:  # from the cache
        assert stored.failed == flawed.failed
        routes = [
            verify(stored.features[method], flawed.labels, method=method),
            verify(rows, flawed.labels, method=method),
        ]
    routes += [] if rows.dtype.names else [verify(rows, flawed.labels, metric=right.metric)]
    routes += evaluate(tmp_path / "f.h5").results
    assert {(found.eer, found.fta) for found in routes} == {(right.eer, right.fta)}


def test_commands_give_the_failures_and_their_reasons(flawed, tmp_path):
    failed = [{"image": name, "reason": reason} for name, reason in flawed.failed.items()]
    for command in ("verify", "identify"):
        found = document(command, flawed.root)
        assert found["dataset"]["failed"] == failed and found["results"][0]["fta"] == 0.05
        assert all(words in text(command, flawed.root) for words in ("FTA", "of acquired", failed[0]["reason"]))
    assert document("inspect", flawed.root)["failed"] == failed
    assert failed[0]["reason"] in text("compare", flawed.paths[0], flawed.paths[1])
    assert failed[0]["reason"] in text("search", flawed.paths[0], "--gallery", flawed.root)
    page = evaluate(flawed).save(tmp_path).read_text("utf-8")
    assert "FTA (%)" in page and failed[0]["image"] in page


def test_an_experiment_measures_the_method_and_assess_measures_its_gate(palm_copy):
    data = load_dataset(palm_copy)
    for path in data.paths[:9:3]:
        cv2.imwrite(str(path), cv2.GaussianBlur(cv2.imread(str(path), 0), (0, 0), 3))
    cv2.imwrite(str(data.paths[20]), cv2.imread(str(data.paths[20]), 0) * (np.arange(128) >= 24).astype(np.uint8))
    pixels = np.stack([cv2.imread(str(path), 0) for path in data.paths])
    assert np.array_equal(data.images(), pixels) and not data.failed
    (result,) = evaluate(data, "lobp").results
    assert (result.fta, result.d_prime) == (0, verify(fastlbp.LOBP().transform(pixels), data.labels).d_prime)
    for _ in ("computed", "cached"):
        gated = document("verify", palm_copy, "--method", "lobp,elastic", "--assess")
        assert [result["fta"] for result in gated["results"]] == [0.05, 0] and len(gated["dataset"]["failed"]) == 3
    assert [one["image"] for one in document("inspect", palm_copy)["failed"]] == data.names[:9:3]
    assert compare(data.paths[0], data.paths[1], "elastic").reasons == [None, None]
    assert "blurred" in compare(data.paths[0], data.paths[1], "lobp").reasons[0]


def test_a_flawed_enrolment_lets_nobody_in(flawed):
    (found,) = recognise(flawed.paths[1], flawed, "bocv", k=60, threshold=0.3)
    assert not {candidate.image for candidate in found.candidates} & flawed.failed.keys()
    assert compare(*flawed.paths[:4:3], "bocv", threshold=0.3).match is False


@pytest.mark.parametrize(("method", "threshold"), [("elastic", 0.35), ("bocv", 0.35), ("lobp", 13_500)])
def test_strangers_with_the_same_cover_do_not_match(clean, method, threshold):
    images = clean.images()[:12:3].copy()
    images[:, :, :32] = 0
    assert [compare(images[0], other, method, threshold=threshold).match for other in images[1:]] == [False] * 3


def test_a_file_of_the_first_release_is_searched_with_a_new_image():
    with fastlbp.open_features(Path(__file__).parent.parent / "store/format1.h5") as stored:
        (found, *_) = recognise(fastlbp.synthetic_palms(1, 1, first=900).images[0], stored)
    assert found.reason is None and found.candidates[0].distance < np.inf


@pytest.mark.parametrize("side", [227, 320])
def test_small_whole_hands_are_no_rois(hand_folder, tmp_path, side):
    data = load_dataset(hand_folder)
    for row, (path, label) in enumerate(zip(data.paths, data.labels, strict=True)):
        (tmp_path / label).mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / label / f"{row}.png"), cv2.resize(cv2.imread(str(path), 0), (side, side)))
    assert "--roi palm" in refusal("verify", tmp_path)
    assert document("verify", tmp_path, "--roi", "none")["results"][0]["fta"] == 0
    pair = list(tmp_path.glob("*/*.png"))[::8]
    assert compare(*pair, "elastic", threshold=0.35, roi="none").match is False


def test_a_threshold_is_refused_where_it_admits_strangers(clean):
    strangers = clean.paths[0], clean.paths[3]
    assert compare(*strangers, "elastic", threshold=0.35, size=64).match is False
    with pytest.raises(InputError, match="would admit strangers: under lobp at size=64"):
        compare(*strangers, threshold=13_500, size=64)
    assert "lie around 0" in refusal(
        "search", strangers[0], "--gallery", clean.root, "--normalize", "cohort", "--threshold", 0.35
    )


def test_thresholds_hold_for_their_cohort(clean, tmp_path):
    cohort = write_database(tmp_path / "others", "palms", 6, 1, first=100)
    (found,) = document("verify", clean.root, "--normalize", "cohort", "--cohort", cohort)["results"]
    assert found["options"].endswith("--normalize cohort --cohort others")
    assert [level["threshold"] is None for level in found["fnmr_at_fmr"]] == [False, True, True, True, True]


def test_a_search_finds_its_threshold_and_refuses_that_of_one_pair(tmp_path):
    gallery = extract(load_dataset(write_database(tmp_path, "palms", 120, 1)), "bocv")
    strangers = list(fastlbp.synthetic_palms(100, 1, first=1000).images)
    found = recognise(strangers, gallery, fpir=0.1)
    assert 0 < np.mean([one.identity is not None for one in found]) <= 0.15
    with pytest.raises(InputError, match=r"admit about \d+% of strangers .* fpir="):
        recognise(strangers, gallery, threshold=evaluate(gallery).results[0].threshold_at(0.01))
