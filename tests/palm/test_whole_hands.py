import csv
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

import fastlbp
from fastlbp import InputError, compare, evaluate, load_dataset
from tests.cli.running import document, refusal, text
from tests.palm.hands import posed


@pytest.fixture(scope="module")
def data(hand_folder):
    return load_dataset(hand_folder)


@pytest.fixture
def with_no_hand(hand_folder, tmp_path):
    data = load_dataset(shutil.copytree(hand_folder, tmp_path / "hands"))
    cv2.imwrite(str(data.paths[5]), np.full((480, 640), 20, np.uint8))
    return data


def test_a_known_layout_finds_its_palms(data):
    frames = [cv2.imread(str(path)) for path in data.paths]
    assert data.roi.mode == "palm"
    cut = load_dataset(data.root, assess=False).images()
    np.testing.assert_allclose(cut, fastlbp.palm_roi(frames, channels="bgr").rois, atol=1)
    assert evaluate(data, "elastic").results[0].eer == 0
    by_file = compare(data.paths[0], data.paths[1], "elastic", threshold=0.35)
    assert by_file.match and compare(*frames[:2], "elastic", roi="palm", channels="bgr").distance == pytest.approx(
        by_file.distance, abs=0.01
    )


def test_the_cache_and_a_feature_file_carry_the_mode(data, tmp_path):
    whole, cut = (document("verify", data.root, *options) for options in (["--roi", "none"], []))
    assert cut["dataset"]["computed"] == 16 and cut["results"][0]["d_prime"] != whole["results"][0]["d_prime"]
    document("extract", data.root, "-o", tmp_path / "f.h5")
    shutil.copy(data.paths[3], tmp_path / "frame.png")
    (found,) = document("search", tmp_path / "frame.png", "--gallery", tmp_path / "f.h5")["results"]
    assert (found["identity"], found["candidates"][0]["distance"]) == (data.labels[3], 0)
    assert "--roi palm" in refusal("compare", tmp_path / "frame.png", tmp_path / "frame.png")


def test_exported_rois_give_the_same_result_with_its_failures(with_no_hand, tmp_path):
    found, right = document("roi", with_no_hand.root, "--out", tmp_path / "out"), document("verify", with_no_hand.root)
    assert found["failed"] == right["dataset"]["failed"] and [one["image"] for one in found["failed"]] == [
        with_no_hand.names[5]
    ]
    again = document("verify", found["manifest"])
    assert again["results"][0] | {"options": ""} == right["results"][0] | {"options": ""}
    np.testing.assert_array_equal(load_dataset(found["manifest"]).labels, with_no_hand.labels)
    with Image.open(found["sheets"][0]) as sheet:
        assert (
            np.ptp(np.array(sheet)[60:170, 5:170]) == 0 < np.ptp(np.array(sheet)[60:170, 290:440])
        )  # the failure first
    assert "not an empty folder" in refusal("roi", with_no_hand.root, "--out", tmp_path / "out")


def test_a_refused_export_leaves_nothing(with_no_hand, tmp_path):
    with_no_hand.paths[2].write_bytes(b"")
    assert with_no_hand.paths[2].name in refusal("roi", with_no_hand.root, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    assert document("roi", with_no_hand.root, "--out", tmp_path / "out", "--skip-bad")["images"] == 15


@pytest.fixture
def loose(data, tmp_path):
    """Three hands whose names and folders say nothing of whose they are."""
    (folder := tmp_path / "loose/more").mkdir(parents=True)
    for path, name in zip(data.paths, ("../=a.png", "../b.png", "b.png"), strict=False):
        shutil.copy(path, folder / name)
    return folder.parent


def exported(source, out, **options):
    with fastlbp.export_rois(source, out, roi="palm", **options).manifest.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_rois_are_cut_without_labels_and_none_are_made_up(data, loose, tmp_path, caplog):
    rows = exported(loose, tmp_path / "out")
    assert [(row["source"], row["identity"]) for row in rows] == [("'=a.png", ""), ("b.png", ""), ("more/b.png", "")]
    assert "left empty" in caplog.text
    rois = [cv2.imread(str(tmp_path / "out" / row["path"]), cv2.IMREAD_GRAYSCALE) for row in rows]
    np.testing.assert_array_equal(rois, data.images()[:3])
    with pytest.raises(InputError, match="no identity"):
        load_dataset(tmp_path / "out/manifest.csv")


def test_one_image_or_a_picked_few_are_cut(data, loose, tmp_path):
    assert [row["source"] for row in exported(loose, tmp_path / "picked", pattern="b.png")] == ["b.png", "more/b.png"]
    assert document("roi", loose / "b.png", "--roi", "palm", "--size", 64, "--out", loose / "one")["images"] == 1
    assert cv2.imread(str(loose / "one/rois/000001_b.png")).shape[:2] == (64, 64)
    assert fastlbp.export_rois(data.paths[0], tmp_path / "known").failed == {}  # a known name brings its ROI mode


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, 'roi="palm"'),
        ({"roi": "palm", "layout": "polyu"}, "polyu"),
        ({"roi": "palm", "pattern": "(?P<identity>none)"}, "matches no image"),
        ({"roi": "palm", "window": 100}, "centroid"),
    ],
)
def test_without_labels_an_option_is_still_obeyed_or_refused(loose, tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        fastlbp.export_rois(loose, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("command", ["verify", "inspect"])
def test_a_command_names_the_other_finder_by_its_option(with_no_hand, command):
    cv2.imwrite(str(with_no_hand.paths[5]), cv2.circle(np.full((480, 640), 20, np.uint8), (320, 240), 150, 180, -1))
    assert "use --roi photo" in text(command, with_no_hand.root, "--roi", "palm")


def test_show_draws_the_search_as_far_as_it_came(with_no_hand, tmp_path):
    found, failed = (document("show", with_no_hand.paths[k], "--roi", "palm", "-o", tmp_path)["stages"] for k in (0, 5))
    assert found["palm"] == ["Hand", "Silhouette", "Valleys", "Square"] and "lobp" in found and list(failed) == ["palm"]


def test_landmarks_cut_the_palm_and_are_part_of_the_cache_s_key(data, tmp_path):
    def table(shift):
        points = posed().landmarks[0]
        header = ",".join(f"x{k},y{k}" for k in range(21))
        rows = [f"{path},{','.join(map(str, points.ravel() + shift))}" for path in data.paths[1:]]
        (tmp_path / "points.csv").write_text("\n".join([f"path,{header}", *rows]))
        return tmp_path / "points.csv"

    first, again, moved = (
        document("verify", data.root, "--landmarks", table(s), "--no-assess")["dataset"] for s in (0, 0, 5)
    )
    assert [found["computed"] for found in (first, again, moved)] == [16, 0, 15]
    assert [(one["image"], "no landmarks" in one["reason"]) for one in first["failed"]] == [(data.names[0], True)]
    with pytest.raises(InputError, match="landmarks="):
        evaluate(data, landmarks=table(0), roi="centroid")


def test_the_demo_starts_from_whole_hands():
    found = document("demo", "--roi", "palm")
    assert (found["dataset"]["roi"], found["dataset"]["failed"]) == ("palm", []) and found["results"][0]["eer"] < 0.1
