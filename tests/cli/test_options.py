import pytest

import fastlbp
from tests.cli.running import document, refusal, text


def test_a_degradation_takes_levels(palm_folder):
    options = "--method hog --degrade blur=1,2.5,shift --degrade JPEG=20"
    levels = {}
    for point in document("verify", palm_folder, *options.split())["degradation"]:
        levels.setdefault(point["kind"], []).append(point["level"])
    assert levels == {"blur": [None, 1, 2.5], "shift": [None, 2, 4, 8, 16, 24], "jpeg": [None, 20]}


@pytest.mark.parametrize(
    ("levels", "message"),
    [("blur=0", "from 0.1"), ("jpeg=50.5", "whole number"), ("blur,1", "not '1'"), ("blur=1,blur=2", "twice")],
)
def test_bad_levels_are_refused(palm_folder, levels, message):
    assert message in refusal("verify", palm_folder, "--degrade", levels)


def test_a_preset_is_recorded_even_if_the_method_is_the_same_for_veins(palm_folder):
    assert document("verify", palm_folder, "--method", "hog", "--preset", "vein")["dataset"]["preset"] == "vein"


def test_a_cache_folder_is_refused_where_nothing_is_cached(palm_folder, tmp_path):
    image = fastlbp.load_dataset(palm_folder).paths[0]
    for command in (
        ("compare", image, image),
        ("show", image, "-o", tmp_path),
        ("roi", image, "-o", tmp_path / "rois"),
    ):
        assert "--cache does not apply" in refusal(*command, "--cache", tmp_path / "cache")


def test_rois_are_private_in_a_folder_that_is_not(palm_folder, tmp_path):
    (out := tmp_path / "rois").mkdir(0o755)
    text("roi", palm_folder, "--out", out)
    assert {path.stat().st_mode & 0o077 for path in out.iterdir()} == {0}


def test_compile_names_a_wrong_size():
    assert "size must be" in refusal("compile", "--method", "elastic", "--size", 0)
