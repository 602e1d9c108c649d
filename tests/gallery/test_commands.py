import json

import pytest

import fastlbp
from fastlbp.datasets.synthetic import write_database
from tests.cli.running import document, refusal, run, text


@pytest.fixture
def images(palm_folder):
    data = fastlbp.load_dataset(palm_folder)
    return [data.subset(data.labels == label).paths for label in sorted(set(data.labels))]


def test_a_door(tmp_path, images):
    door = tmp_path / "door"
    assert "2 new images of ann" in text("gallery", "enrol", door, "ann", *images[0][:2])
    assert document("gallery", "enrol", door, "bo", images[1][0], "--method", "elastic")["enrolled"] == {"bo": 1}
    assert document("gallery", "list", door)["identities"] == {"ann": 2, "bo": 1}
    assert "2 identities; elastic" in text("gallery", "list", door)
    found = document("search", images[0][4], images[2][0], "--gallery", door, "--fpir", 0.01)
    assert [one["identity"] for one in found["results"]] == ["ann", "unknown"] and 0.2 < found["threshold"] < 0.4
    assert text("gallery", "identify", door, images[1][4]).endswith(": bo\n")
    assert document("gallery", "verify", door, "ann", images[0][4], "--fmr", 0.001)["match"]
    rejected = run("gallery", "verify", door, "bo", images[0][4])
    assert rejected.exit_code == 3 and "no match" in rejected.stdout
    assert "under another name" in refusal("gallery", "enrol", door, "eve", images[0][3])
    assert "made with --roi none" in refusal("gallery", "enrol", door, "cy", images[2][0], "--roi", "palm")
    assert "--fpir" in refusal("search", images[0][4], "--gallery", door, "--threshold", 0.9)
    assert "--no-assess" in refusal("search", images[0][4], "--gallery", door, "--no-assess")
    assert "1 new image of bo" in text("gallery", "enrol", door, "bo", images[3][0], "--replace", "--exhaustive")
    assert "Renamed" in text("gallery", "rename", door, "bo", "cy") and text("gallery", "backup", door, f"{door}2")
    assert text("gallery", "identify", f"{door}2", images[3][4], "--exhaustive").endswith(": cy\n")
    assert document("gallery", "verify", door, "cy", images[1][4], images[3][4])["match"]
    assert "Removed ann" in text("gallery", "remove", door, "ann")
    assert "nobody is enrolled as ann" in refusal("gallery", "remove", door, "ann")
    assert not document("search", images[0][4], "--gallery", door)["results"][0]["known"]


def test_a_feature_file_brings_its_method(tmp_path, palm_folder, images):
    text("extract", palm_folder, "-o", tmp_path / "palms.h5", "--method", "bocv,elastic")
    door = tmp_path / "door.db"
    assert "choose one" in refusal("gallery", "enrol", door, tmp_path / "palms.h5")
    assert "60 new images of 10 identities" in text(
        "gallery", "enrol", door, tmp_path / "palms.h5", "--method", "elastic"
    )
    assert document("gallery", "enrol", door, palm_folder) == {"enrolled": {}, "refused": []}
    assert document("search", images[3][0], "--gallery", door)["results"][0]["identity"] == "00004"


def test_a_wrong_roi_leaves_no_file(tmp_path):
    hands = fastlbp.load_dataset(write_database(tmp_path / "hands", "hands", 1, 1)).paths
    frame = hands[0].rename(tmp_path / "frame.png")
    door = tmp_path / "door.db"
    assert "--roi palm" in refusal("gallery", "enrol", door, "ann", frame)
    assert not door.exists()
    text("gallery", "enrol", door, "ann", frame, "--roi", "palm")
    assert document("search", hands[1], "--gallery", door)["results"][0]["identity"] == "ann"


def test_a_refused_first_enrolment_leaves_no_file(tmp_path, images):
    door = tmp_path / "door.db"
    assert "not of one hand" in refusal("gallery", "enrol", door, "ann", images[0][0], images[1][0], "--method", "bocv")
    assert "give a NAME" in run("gallery", "enrol", door, *images[0][:2]).stderr
    assert not door.exists()


def test_options_that_would_do_nothing_are_refused(tmp_path, images):
    text("gallery", "enrol", door := tmp_path / "door.db", "ann", images[0][0])
    assert "--exhaustive" in refusal("gallery", "enrol", door, "bo", images[1][0], "--no-check", "--exhaustive")
    assert "--cache" in refusal("search", images[0][1], "--gallery", door, "--cache", tmp_path)
    assert "no such folder" in run("gallery", "remove", door, "ann", "--cache", tmp_path / "typo").stderr
    assert document("gallery", "list", door)["identities"] == {"ann": 1}


def test_every_change_answers_in_json(tmp_path, images):
    door = tmp_path / "door"
    text("gallery", "enrol", door, "ann", images[0][0])
    (refused,) = json.loads(run("gallery", "enrol", door, "eve", images[0][1], "--json").stdout)["refused"]
    assert (refused["code"], refused["enrolled_as"]) == ("duplicate", "ann")
    assert document("gallery", "rename", door, "ann", "Anna") == {"renamed": {"ann": "Anna"}}
    assert document("gallery", "backup", door, f"{door}2") == {"file": f"{door}2"}
    assert document("gallery", "identify", door, images[0][1])["fpir"] == 0.001
    assert "SQLite" in refusal("gallery", "backup", door, f"{door}-journal")
    assert "letter case" in refusal("gallery", "remove", door, "annA")
