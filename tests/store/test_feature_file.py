import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastlbp
from fastlbp import BOCV, LOBP, InputError, extract, load_dataset, open_features
from tests.cli.running import document, refusal

# Written by release 0.1.0 from `format1_images()`. Never write it again: users have files like it.
FORMAT_1 = Path(__file__).with_name("format1.h5")


def format1_images():
    hands = fastlbp.synthetic_palms(3, 1, size=64, seed=1)
    return hands._make(array[np.argsort(hands.sessions, kind="stable")] for array in hands)


@pytest.fixture(scope="module")
def stored(palm_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "palms.h5"
    extract(load_dataset(palm_folder), [LOBP(), BOCV(shift=2)], out=path, cache=False)
    return path


def test_it_reads_back_as_written(stored, palm_folder):
    data, found = load_dataset(palm_folder), open_features(stored)
    assert (found.names, found.roi, found.layout, found.preset) == (data.names, data.roi, data.layout, data.preset)
    assert (found.labels.tolist(), found.sessions.tolist()) == (data.labels.tolist(), data.sessions.tolist())
    assert list(found.features) == [LOBP(), BOCV(shift=2)]
    for method, rows in found.features.items():
        np.testing.assert_array_equal(rows[:], method.transform(data.images()))


def test_plain_h5py_reads_it(stored, palm_folder):
    data = load_dataset(palm_folder)
    ours = open_features(stored)
    with h5py.File(stored) as file:
        assert len(ours) == len(open_features(stored)) == len(file["paths"])
        assert (file.attrs["format_version"], file.attrs["method"]) == (2, b"lobp")
        assert json.loads(file.attrs["parameters"]) == LOBP().parameters()
        assert file["labels"].asstr()[:].tolist() == data.labels.tolist()
        np.testing.assert_array_equal(file["features"][:], LOBP().transform(data.images()))
        np.testing.assert_array_equal(file["more/1/features"][:], BOCV().transform(data.images()))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(index=st.slices(60) | st.lists(st.integers(-60, 59)).map(lambda rows: np.array(rows, int)))
def test_stored_rows_index_as_an_array_does(stored, index):
    for rows in open_features(stored).features.values():
        np.testing.assert_array_equal(rows[index], rows[:][index])


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX locks")
def test_it_opens_where_a_lock_is_refused(tmp_path):
    import fcntl

    (path := tmp_path / "f.h5").write_bytes(FORMAT_1.read_bytes())
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert len(open_features(path)) == 6


def test_labels_stay_text(palm_copy, tmp_path):
    names = load_dataset(palm_copy).names[:4]
    labels = ["001", "1", "Zoë", "掌纹"]
    manifest = palm_copy / "list.csv"
    rows = [f"{name},{label}\n" for name, label in zip(names, labels, strict=True)]
    manifest.write_text("".join(["path,identity\n", *rows]), encoding="utf-8")
    document("extract", manifest, "-o", tmp_path / "größe [1].h5")
    assert open_features(tmp_path / "größe [1].h5").labels.tolist() == labels


def test_format_1_stays_comparable_with_fresh_features():
    found, hands = open_features(FORMAT_1), format1_images()
    assert [method.name for method in found.features] == ["lobp", "bocv"]
    assert (found.labels.tolist(), found.sessions.tolist()) == (hands.labels.tolist(), hands.sessions.tolist())
    assert found.roi.size == 64
    for method, rows in found.features.items():
        distances = fastlbp.cdist(method.transform(hands.images), rows, method=method)
        # Not exactly 0, as another OpenCV or processor may round a few pixels of the hands otherwise.
        assert distances.diagonal().max() < 0.1 * distances[~np.eye(len(rows), dtype=bool)].min()
    assert [result["genuine_pairs"] for result in document("verify", FORMAT_1)["results"]] == [3, 3]


@pytest.mark.parametrize("attribute", ["format_version", "method_version"])
def test_a_newer_file_asks_for_an_upgrade(tmp_path, attribute):
    (path := tmp_path / "newer.h5").write_bytes(FORMAT_1.read_bytes())
    with h5py.File(path, "r+") as file:
        file.attrs[attribute] = 99
    message = refusal("verify", path)
    assert "newer.h5" in message and "99" in message and "upgrade" in message


def test_another_programs_file_is_neither_read_nor_replaced(palm_folder, tmp_path):
    with h5py.File(path := tmp_path / "theirs.h5", "w") as file:
        file["features"] = np.eye(3)
    before = path.read_bytes()
    assert "not a feature file" in refusal("verify", path)
    assert "not a feature file" in refusal("extract", palm_folder, "-o", path)
    assert path.read_bytes() == before


def test_a_failed_extraction_keeps_the_earlier_file(palm_copy, tmp_path):
    (path := tmp_path / "old.h5").write_bytes(FORMAT_1.read_bytes())
    data = load_dataset(palm_copy)
    data.paths[-1].write_bytes(b"")
    with pytest.raises(InputError, match=data.paths[-1].name):
        extract(data, LOBP(), out=path)
    assert path.read_bytes() == FORMAT_1.read_bytes()
    assert set(tmp_path.iterdir()) == {palm_copy, path}


def test_it_stands_in_for_the_images(stored, palm_folder):
    for command in ("verify", "identify"):
        direct = document(command, palm_folder, "--method", "lobp,bocv", "--set", "shift=2")
        assert document(command, stored)["results"] == direct["results"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--size 64", "--size 128"), ("--method hog", "not hog"), ("--set lobp.block=8", "other parameters")],
)
def test_options_that_contradict_it_are_refused(stored, options, cause):
    assert cause in refusal("verify", stored, *options.split())


def test_a_matching_parameter_can_change(stored):
    (result,) = document("verify", stored, "--method", "bocv", "--set", "shift=1")["results"]
    assert result["parameters"]["shift"] == 1
