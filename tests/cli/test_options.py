import pytest

from tests.cli.running import document, refusal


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
