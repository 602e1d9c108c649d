import shutil
import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import fastlbp
from fastlbp import BOCV, LOBP, InputError, extract, load_dataset
from fastlbp.datasets.synthetic import write_database
from fastlbp.evaluation import intervals
from fastlbp.store.features import StoredRows
from tests.cli.running import document, refusal


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return load_dataset(write_database(tmp_path_factory.mktemp("many"), "palms", 50, 3, size=64), size=64)


@pytest.fixture(autouse=True)
def one_thread():
    fastlbp.set_num_threads(1)  # the smallest tile grows with the threads


def results(features, data, method, **run):
    """Every kind of walk, as plain values."""
    common, labels = {"method": method, **run}, data.labels
    by_session = {"sessions": data.sessions, **common}
    verified = [
        fastlbp.verify(features, labels, intervals=True, **common),
        fastlbp.verify(features, labels, normalize="cohort", **by_session),
        fastlbp.verify(features, labels, pairs="best-template", **by_session),
    ]
    identified = [*fastlbp.identify(features, labels, train=[1, 2], repeats=2, **common)]
    identified.append(fastlbp.identify(features, labels, **by_session))
    nearest = fastlbp.search(features[::3], features, 4, labels=labels, distinct=True, **common)
    return (
        [(result.summary(), result.hardest_impostors, np.array(result.roc).tolist()) for result in verified],
        [(result.summary(), result.ranks.tolist()) for result in identified],
        [array.tolist() for array in nearest],
    )


@pytest.mark.parametrize(("method", "memory"), [(LOBP(), "19MB"), (BOCV(), "2MB")], ids=["lobp", "bocv"])
def test_out_of_core_gives_the_same_results(data, method, memory):
    stored = extract(data, method, memory="100kB", cache=False).features[method]
    assert isinstance(stored, StoredRows)
    assert results(stored, data, method, memory=memory) == results(method.transform(data.images()), data, method)


def test_features_larger_than_the_memory_stay_within_it(data, tmp_path):
    method, memory = LOBP(), 24_000_000
    many = data.subset(np.tile(np.arange(300), 7))
    labels = np.arange(len(many)) // 3
    fastlbp.verify(extract(data, method).features[method], data.labels)  # compiling is not counted
    tracemalloc.start()
    try:
        stored = extract(many, method, memory=memory, cache=False).features[method]
        fastlbp.verify(stored, labels, memory=memory)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < memory < stored.nbytes


def peak_of(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_images_of_one_hand_stay_within_the_memory_or_are_refused():
    rows, labels = np.random.default_rng(0).random((1010, 8)), np.maximum(np.arange(1010) - 999, 0)
    verify = partial(fastlbp.verify, rows, labels, metric="euclidean")
    verify()  # compiling is not counted
    assert peak_of(lambda: verify(memory="110MB").summary()) < 110_000_000
    with pytest.raises(InputError, match="499,500 genuine scores"):
        verify(memory="70MB")


def test_intervals_over_many_identities_stay_within_the_memory_or_are_refused(monkeypatch):
    monkeypatch.setattr(intervals, "_RESAMPLES", 20)
    rows = np.random.default_rng(0).random((10_000, 8))
    verify = partial(fastlbp.verify, metric="euclidean", intervals=True)
    verify(rows[:100], np.arange(100) // 2)
    assert peak_of(lambda: verify(rows, np.arange(10_000) // 2, memory="24MB")) < 2 * 24_000_000  # with the tiles
    with pytest.raises(InputError, match="intervals over 5,000 identities"):
        verify(rows, np.arange(10_000) // 2, memory="20MB")


@pytest.mark.parametrize("command", ["verify", "identify"])
def test_the_command_line_gives_the_same_results(data, tmp_path, command):
    options = "--threads", 1, "--set", "block=32", "--size", 128, "--method", "lobp,obp,bocv"
    right = document(command, data.root, *options)["results"]
    document("extract", data.root, *options, "-o", tmp_path / "f.h5", "--memory", "401MB")
    for source in (data.root, tmp_path / "f.h5"):
        assert document(command, source, *options, "--memory", "418MB")["results"] == right


def test_what_cannot_fit_is_refused_with_its_size(data):
    many = np.ones((3_000_000, 1), np.uint16)
    with pytest.raises(InputError, match=r"needs 72\.0 TB of memory"):
        fastlbp.cdist(many, many)
    with pytest.raises(InputError, match=r"needs 36\.0 TB of memory"):
        fastlbp.pdist(many)
    with pytest.raises(InputError, match=r"needs 1\.6 GB of memory, and 1\.0 GB is allowed"):
        fastlbp.search(many[:10_000], many[:10_000], 10_000, memory="1GB")
    with pytest.raises(InputError, match=r"genuine scores needs .* GB"):
        fastlbp.verify(many[:10_000], np.arange(10_000) % 2, memory="1GB")
    assert "400.0 MB" in refusal("verify", data.root, "--memory", "100MB")
    assert "the smallest tile needs" in refusal("verify", data.root, "--memory", "401MB")


def test_a_feature_file_too_large_for_the_disk_is_refused(data, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    assert "has 1.0 KB free" in refusal("extract", data.root, "-o", tmp_path / "f.h5")
    assert list(tmp_path.iterdir()) == []
