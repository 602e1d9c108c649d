import shutil

import cv2
import numpy as np
import pytest

import fastlbp
from fastlbp import load_dataset
from fastlbp.datasets.synthetic import write_database
from tests.cli.running import document, refusal, text

FEATURELESS = {
    "black": np.zeros((128, 128)),
    "white": np.full((128, 128), 255),
    "shading": np.add.outer(np.arange(128), np.arange(128)) / 2,
    "noise": np.random.default_rng(0).normal(30, 2, (128, 128)),
}


@pytest.fixture(scope="module")
def data(palm_folder):
    return load_dataset(palm_folder)


@pytest.fixture(scope="module")
def strangers(tmp_path_factory):
    return load_dataset(write_database(tmp_path_factory.mktemp("strangers"), "palms", 6, 1, first=100))


@pytest.mark.parametrize(
    "options",
    ["", "--method bocv --set shift=2 --size 96", "--method elastic", "--method bocv --normalize cohort"],
)
def test_a_threshold_from_verify_holds_in_compare_and_search(data, strangers, tmp_path, options):
    cohort = ["--cohort", strangers.root] * ("cohort" in options)
    (result,) = document("verify", data.root, "--assess", *options.split(), *cohort)["results"]
    level = result["fnmr_at_fmr"][0]
    same = *result["options"].partition(" --cohort")[0].split(), *cohort, "--threshold", level["threshold"]

    # With every identity in a class of its own, a search lists every pair.
    manifest = tmp_path / "singles.csv"
    manifest.write_text("path,identity\n" + "".join(f"{path},{row}\n" for row, path in enumerate(data.paths)))
    accepted, distances = np.zeros((60, 60), bool), np.zeros((60, 60))
    for row, found in enumerate(document("search", *data.paths, "--gallery", manifest, "-k", 60, *same)["results"]):
        for other in found["candidates"]:
            pair = row, int(other["identity"])
            accepted[pair], distances[pair] = other["match"], other["distance"]
    pairs, mates = ~np.tri(60, dtype=bool), np.equal.outer(data.labels, data.labels)
    assert 1 - accepted[pairs & mates].mean() == pytest.approx(level["fnmr"])
    assert accepted[pairs & ~mates].mean() <= level["fmr"]

    nearest_the_line = np.argsort(np.where(pairs, abs(distances - level["threshold"]), np.inf), axis=None)[:3]
    for row, column in zip(*np.divmod(nearest_the_line, 60), strict=True):
        found = document("compare", data.paths[row], data.paths[column], *same)
        assert (found["distance"], found["match"]) == (distances[row, column], accepted[row, column])


def test_options_of_another_method_or_roi_are_refused(data):
    assert "--method elastic" in refusal("compare", *data.paths[:2], "--threshold", 0.35)
    assert "--roi centroid" in refusal("compare", *data.paths[:2], "--window", 64)
    assert "--roi centroid" in refusal("verify", data.root, "--window", 64)


def test_compare_decides_only_with_a_threshold(data):
    found = document("compare", *data.paths[:2])
    assert found["distance"] == fastlbp.pdist(fastlbp.LOBP().transform(data.images()[:2]))[0]
    assert found["match"] is None
    assert text("compare", *data.paths[:2], "--threshold", found["distance"]).endswith(": match\n")
    assert text("compare", *data.paths[:2], "--threshold", found["distance"] - 1).endswith(": no match\n")


@pytest.mark.parametrize(
    "options", ["bocv --threshold 9000", "bocv --threshold -0.1", "lobp --threshold 1e9", "lobp --threshold nan"]
)
def test_a_threshold_outside_the_range_is_an_error(data, options):
    for command in (["compare", *data.paths[:2]], ["search", data.paths[0], "--gallery", data.root]):
        assert "outside the range" in refusal(*command, "--method", *options.split())


def test_an_extreme_threshold_prints_in_a_few_digits(data):
    options = "--gallery", data.root, "--method", "tests.gallery.hands:thumbnail", "--threshold", 1e-300
    assert "threshold 1e-300)" in text("search", data.paths[0], *options)


def test_other_refusals(data, tmp_path):
    pair = data.paths[:2]
    assert "choose one" in refusal("compare", *pair, "--method", "lobp,bocv", "--threshold", 0.3)
    assert "absent.png" in refusal("compare", pair[0], tmp_path / "absent.png")
    assert "--cohort" in refusal("compare", *pair, "--normalize", "cohort")
    assert "--normalize cohort" in refusal("compare", *pair, "--cohort", data.root)
    assert "other hands" in refusal("compare", *pair, "--normalize", "cohort", "--cohort", data.root)


def test_a_stranger_is_unknown_and_a_feature_file_brings_its_settings(data, strangers, tmp_path):
    settings = "--method", "elastic", "--size", 96
    document("extract", data.root, *settings, "-o", tmp_path / "f.h5")
    threshold = document("verify", tmp_path / "f.h5")["results"][0]["eer_threshold"]
    search = "search", data.paths[-1], strangers.paths[0], "--threshold", threshold * 0.9, "--gallery"
    found = document(*search, tmp_path / "f.h5")["results"]
    assert found == document(*search, data.root, *settings)["results"]
    assert [result["identity"] for result in found] == [data.labels[-1], "unknown"]
    assert len({candidate["identity"] for candidate in found[0]["candidates"]}) == 5
    assert "unknown" in text(*search, tmp_path / "f.h5")


def test_a_cohort_can_be_a_feature_file(data, strangers, tmp_path):
    document("extract", strangers.root, "-o", tmp_path / "cohort.h5")
    compare = "compare", *data.paths[:2], "--normalize", "cohort", "--cohort"
    assert document(*compare, tmp_path / "cohort.h5") == document(*compare, strangers.root)
    assert "same parameters" in refusal(*compare, tmp_path / "cohort.h5", "--size", 64)


def test_a_large_probe_can_be_declared_an_roi(data, tmp_path):
    (tmp_path / "list.csv").write_text(f"path,identity\n{data.paths[0]},ann\n{data.paths[-1]},bob\n")
    document("extract", tmp_path / "list.csv", "-o", tmp_path / "f.h5")
    cv2.imwrite(str(tmp_path / "large.png"), np.kron(data.images()[0], np.ones((4, 5), np.uint8)))
    search = "search", tmp_path / "large.png", "--gallery", tmp_path / "f.h5"
    assert "--roi none" in refusal(*search)
    assert document(*search, "--roi", "none")["results"][0]["identity"] == "ann"


@pytest.mark.parametrize(("method", "lenient"), [("lobp", 30_000), ("elastic", 1)])
@pytest.mark.parametrize("kind", FEATURELESS)
def test_a_featureless_image_matches_nobody_not_even_itself(palm_copy, method, lenient, kind):
    blank, hand = load_dataset(palm_copy).paths[:2]
    cv2.imwrite(str(blank), FEATURELESS[kind].astype(np.uint8))
    options = "--method", method, "--threshold", lenient
    for other in (blank, hand):
        assert document("compare", blank, other, *options)["match"] is False
    (found,) = document("search", blank, "--gallery", palm_copy, *options)["results"]
    assert (found["identity"], found["known"], found["candidates"]) == ("unknown", False, [])
    assert found["reason"] and "blank" not in found


def test_inspect_finds_nothing_in_a_clean_database(data):
    found = document("inspect", data.root)
    assert [name for name, value in found.items() if value] == ["dataset", "usual_size", "alignment"]


def test_inspect_finds_each_fault(palm_copy, strangers, tmp_path):
    data = load_dataset(palm_copy)
    rows = {label: np.flatnonzero(data.labels == label) for label in data.labels}
    (copy, original), unreadable, blank, small, misplaced, lone = (
        rows["00001"][:2],
        *(rows[f"0000{palm}"][0] for palm in (2, 3, 4, 5, 6)),
    )
    shutil.copy(data.paths[original], data.paths[copy])
    data.paths[unreadable].write_bytes(b"")
    cv2.imwrite(str(data.paths[blank]), FEATURELESS["noise"].astype(np.uint8))
    cv2.imwrite(str(data.paths[small]), cv2.resize(cv2.imread(str(data.paths[small]), 0), (120, 120)))
    shutil.move(data.paths[rows["00009"][0]], data.paths[misplaced])
    for row in set(rows["00006"]) - {lone}:
        data.paths[row].unlink()

    found = document("inspect", palm_copy)
    assert found["duplicates"] == [[data.names[copy], data.names[original]]]
    assert [data.names[unreadable] in line for line in found["unreadable"]] == [True]
    assert [one["image"] for one in found["failed"]] == [data.names[blank]]
    assert found["odd_sizes"] == {data.names[small]: "120x120"}
    assert found["single_image_identities"] == ["00006"]
    assert [doubt["identities"] for doubt in found["doubtful_labels"]] == [["00005", "00009"], ["00005"]]
    assert data.names[misplaced] in text("inspect", palm_copy)
    assert "duplicate" in text("verify", palm_copy, "--skip-bad").lower()

    document("extract", palm_copy, "--method", "elastic", "--skip-bad", "-o", tmp_path / "f.h5")
    assert document("inspect", tmp_path / "f.h5")["duplicates"] == found["duplicates"]


@pytest.mark.slow
def test_inspect_names_the_person_whose_hands_are_swapped(real_data, tmp_path):
    for path in [*(real_data / "dorsal").rglob("*.png"), *(real_data / "odd/swapped-hands").rglob("*.png")]:
        (tmp_path / path.name).symlink_to(path)
    doubts = document("inspect", tmp_path)["doubtful_labels"]
    people = {label[:3] for doubt in doubts for label in doubt["identities"]}
    assert "004" in people and len(people) <= 3


def test_a_changed_parameter_shows_in_a_decision(palm_folder):
    first, second, *_ = load_dataset(palm_folder).paths
    assert document("compare", first, second, "--set", "block=32")["method"] == "lobp block=32"
    (match,) = document("search", first, "--gallery", palm_folder, "--set", "block=32")["results"]
    assert match["method"] == "lobp block=32"
