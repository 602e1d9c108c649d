import os
import stat
import sys
from dataclasses import replace

import numpy as np
import pytest

import fastlbp
from fastlbp import BOCV, LOBP, extract, load_dataset
from fastlbp.captures.roi import Roi
from fastlbp.datasets.synthetic import write_database
from fastlbp.store.cache import CacheFolder
from tests.cli.running import document


def computed(dataset, method=None):
    """How many images were not in the cache. The features must be right either way."""
    method = method or LOBP()
    found = extract(dataset, method)
    np.testing.assert_array_equal(found.features[method], method.transform(dataset.images()))
    return found.computed


@pytest.fixture
def data(palm_copy):
    return load_dataset(palm_copy)


@pytest.mark.parametrize("method", [LOBP(), BOCV(), fastlbp.HOG()], ids=lambda method: method.name)
def test_a_second_run_computes_nothing(data, method):
    assert [computed(data, method), computed(data, method)] == [60, 0]


def test_cached_digests_are_those_of_a_fresh_run(data):
    assert extract(data, LOBP()).digest() == extract(data, LOBP()).digest()


def test_ten_new_images_compute_ten(data):
    computed(data)
    write_database(data.root, "palms", 1, 5, first=10)
    assert computed(load_dataset(data.root)) == 10


def test_a_moved_database_is_still_cached(data, tmp_path):
    computed(data)
    assert computed(load_dataset(data.root.rename(tmp_path / "moved"))) == 0


def test_an_image_replaced_under_the_same_name_size_and_date(data):
    computed(data)
    path, before = data.paths[7], data.paths[7].stat()
    content = path.read_bytes()
    path.write_bytes(content[:-4000] + content[-4000:][::-1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (path.stat().st_size, path.stat().st_mtime_ns) == (before.st_size, before.st_mtime_ns)
    assert computed(data) == 1


def test_every_parameter_is_in_the_key(data):
    few = data.subset([0, 1])
    computed(few)
    for name, value in LOBP().parameters().items():
        other = "printed" if name == "envelope" else value / 2 if name == "frequency" else value + 2
        assert computed(few, LOBP(**{name: other})) == 2, name
    for roi in (Roi("none", 64), Roi("centroid", 128, 100), Roi("centroid", 128, 110)):
        assert computed(replace(few, roi=roi)) == 2, roi


def test_the_methods_version_is_in_the_key(data, monkeypatch):
    computed(data)
    monkeypatch.setattr(LOBP, "version", LOBP.version + 1)
    assert computed(data) == 60


def test_a_matching_parameter_is_not_in_the_key(data):
    computed(data, BOCV())
    assert computed(data, BOCV(shift=1)) == 0


def test_one_of_two_methods_cached(data):
    computed(data.subset(range(0, 60, 2)), BOCV())
    for method, rows in extract(data, [LOBP(), BOCV()]).features.items():
        np.testing.assert_array_equal(rows, method.transform(data.images()))


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_only_the_owner_can_read_it(data, private_cache):
    before = os.umask(0)
    try:
        computed(data)
    finally:
        os.umask(before)
    assert stat.S_IMODE(private_cache.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in private_cache.iterdir()} == {0o600}


def test_it_is_small_and_outside_the_database(data):
    before = set(data.root.rglob("*"))
    computed(data)
    assert 0 < document("cache", "info")["bytes"] <= 20_000 * len(data)
    assert set(data.root.rglob("*")) == before


def test_no_cache_writes_nothing(data, private_cache):
    document("verify", data.root, "--no-cache")
    assert not private_cache.exists()


def test_the_limit_drops_the_least_recently_used(data, monkeypatch):
    parts = [data.subset(range(first, first + 20)) for first in (0, 20, 40)]
    computed(parts[0])
    computed(parts[1])
    for path in CacheFolder().files():
        os.utime(path, (1, 1))
    limit = int(1.25 * document("cache", "info")["bytes"])
    monkeypatch.setenv("FASTLBP_CACHE_LIMIT", str(limit))
    assert [computed(parts[0]), computed(parts[2])] == [0, 20]
    assert document("cache", "info")["bytes"] <= limit
    assert [computed(parts[0]), computed(parts[2]), computed(parts[1])] == [0, 0, 20]


def test_clearing_and_trimming_remove_only_its_own_files(data, private_cache, monkeypatch):
    computed(data)
    others = {private_cache / name for name in ("features.h5", "features-mine.h5", "tiles-1.npz", "notes.partial")}
    for path in others:
        path.write_text("mine")
        os.utime(path, (1, 1))
    assert document("cache", "clear")["files"] == 1
    assert set(private_cache.iterdir()) == others
    monkeypatch.setenv("FASTLBP_CACHE_LIMIT", "1")
    assert computed(data) == 60
    assert set(private_cache.iterdir()) == others


def test_a_cache_that_cannot_be_made_costs_only_a_warning(data, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FASTLBP_CACHE", str(tmp_path / "file" / "cache"))
    assert computed(data) == 60
    assert "Nothing more is cached" in caplog.text
