"""After `fastlbp compile`, nothing compiles."""

import json
from pathlib import Path

import pytest

import fastlbp
from tests.cli.running import refusal
from tests.faults.processes import python

# Larger jobs than `compile` itself runs, on all threads, from files, arrays and a gallery.
SERVICE = """
import os, sys, numpy as np, fastlbp
from fastlbp.cli import main
from fastlbp.datasets.synthetic import write_database

name, folder = sys.argv[1], str(write_database("palms", "palms", 40, 3))
for command in (["verify", "--out", "report", "--assess"], ["verify"], ["identify"], ["extract", "-o", "features.h5"]):
    main([command[0], folder, "--method", name, *command[1:]], standalone_mode=False)
hands = fastlbp.synthetic_hands(23, 1).images.reshape(23, 2, 480, 640)
with fastlbp.Gallery.create("door.db", method=name, roi="palm") as gallery:
    for number, frames in enumerate(hands[:22]):
        gallery.enrol(f"hand {number}", frames)
    gallery.enrol("three frames", [*hands[22], hands[22, 0] // 2])
    gallery.identify(hands[22], 0.01)
    gallery.verify("hand 1", hands[3, 0].astype(np.uint16) * 200, 0.01)
    gallery.remove("hand 2")
    gallery.summary()
    palms = fastlbp.load_dataset(folder).images()
    palms[:2, :, :40] = 0
    fastlbp.compare(palms[0], palms[1], method=name)
    features = np.concatenate([gallery.method.transform(palms)] * 22)
    large = fastlbp.Gallery(features, np.arange(len(features)), method=gallery.method)
    for probes in (1, 3, 40):
        fastlbp.search(features[:probes], large, exhaustive=False)
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", ["lobp", "elastic"])
def test_nothing_compiles_afterwards(method, tmp_path):
    places = {"NUMBA_CACHE_DIR": tmp_path / "code", "FASTLBP_CACHE": tmp_path / "features"}
    done = python("-m", "fastlbp", "compile", "--method", method, "--preset", "palm", "--json", **places)
    folder = Path(json.loads(done.stdout)["path"])
    before = set(folder.iterdir())
    python("-c", SERVICE, method, cwd=tmp_path, **places)
    assert before and [path.name for path in set(folder.iterdir()) - before] == []


def test_a_folder_that_cannot_keep_the_code_is_refused(monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", "/dev/null/code")
    with pytest.raises(fastlbp.InputError, match="NUMBA_CACHE_DIR"):
        fastlbp.compile("lobp")


def test_unknown_methods_and_parameters_are_refused():
    assert "nonsense" in refusal("compile", "--method", "nonsense")
    assert "shift" in refusal("compile", "--method", "lobp", "--set", "shift=2")
