"""Writers that are killed, run out of disk, or meet each other."""

import os
import signal
import tempfile
import time
from contextlib import ExitStack

import numpy as np
import pytest

from fastlbp import LOBP, InputError, extract, load_dataset, open_features
from fastlbp.store import cache
from fastlbp.store.cache import CacheFolder
from fastlbp.store.files import PartialFile
from tests.cli.running import document, refusal
from tests.faults.processes import die, exit_code, forked, needs_fork, python
from tests.faults.test_damage import everything

pytestmark = needs_fork

METHOD = LOBP()


@pytest.fixture
def data(palm_folder, monkeypatch):
    monkeypatch.setattr(cache, "_SHARD_BYTES", 1)  # many shards, as a large database has
    data = load_dataset(palm_folder, size=64)
    for _ in range(2):  # so that children have the kernels that write and read the cache
        extract(data, METHOD)
    CacheFolder().clear()
    return data


def check(data, **options):
    found = extract(data, METHOD, **options)
    np.testing.assert_array_equal(found.features[METHOD][:], METHOD.transform(data.images()))
    return found.computed


def limit_files_to(size):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def killed_at_random_moments(write):
    """Yields after each of 50 children has been killed while it repeated `write`."""
    start = time.monotonic()
    write()
    span = 1.5 * (time.monotonic() - start)

    def repeat(ready):
        os.write(ready, b".")
        while True:
            write()

    for share in np.random.default_rng(0).random(50):
        waiting, ready = os.pipe()
        with forked(repeat, ready) as child:
            os.close(ready)
            os.read(waiting, 1)
            os.close(waiting)
            time.sleep(share * span)
            child.kill()
            assert exit_code(child) == -signal.SIGKILL
        yield


def test_kill_9_while_writing_the_cache(data):
    def write():
        CacheFolder().clear()
        extract(data, METHOD)

    left_to_do = set()
    for _ in killed_at_random_moments(write):
        left_to_do.add(check(data))
    assert len(left_to_do) > 1


def test_kill_9_while_writing_a_feature_file(data, tmp_path):
    out = tmp_path / "palms.h5"
    extract(data, METHOD, out=out, cache=False)
    right, partials = everything(out), set()
    for _ in killed_at_random_moments(lambda: extract(data, METHOD, out=out, cache=False)):
        assert everything(out) == right
        partials |= set(tmp_path.glob("*.partial"))
    assert partials
    check(data, out=out)
    assert list(tmp_path.iterdir()) == [out]


def test_ctrl_c_inside_hdf5s_write(data, tmp_path, monkeypatch):
    write, calls = PartialFile.write, []

    def interrupted(at):
        def counted(self, content):
            calls.append(None)
            if len(calls) == at:
                signal.raise_signal(signal.SIGINT)
            return write(self, content)

        monkeypatch.setattr(PartialFile, "write", counted)
        extract(data.subset(range(9)), METHOD, out=tmp_path / "palms.h5", cache=False)

    def child(at):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        calls.clear()
        with pytest.raises(KeyboardInterrupt):
            interrupted(at)
        assert list(tmp_path.iterdir()) == []
        check(data.subset([0]))

    interrupted(0)
    (tmp_path / "palms.h5").unlink()
    for at in range(1, len(calls) + 1, 2):
        with forked(child, at) as process:
            assert exit_code(process) == 0, at


def test_a_killed_writers_part_of_the_cache_is_removed_later(data, private_cache, monkeypatch):
    def write():
        monkeypatch.setattr(PartialFile, "write", die)
        extract(data, METHOD)

    with forked(write) as child:
        assert exit_code(child) == -signal.SIGKILL
    partials = list(private_cache.iterdir())
    assert partials
    for path in partials:
        os.utime(path, (1, 1))
    check(data)
    assert not any(path.exists() for path in partials)


@pytest.mark.parametrize("room", [0, 3000, 60_000])
def test_a_full_disk(data, tmp_path, private_cache, monkeypatch, room):
    monkeypatch.setattr(cache, "_SHARD_BYTES", 1 << 25)
    out = tmp_path / "palms.h5"
    extract(data.subset([0, 1]), METHOD, out=out, cache=False)
    earlier, right = out.read_bytes(), document("verify", data.root, "--no-cache")["results"]

    def run():
        limit_files_to(room)
        assert document("verify", data.root)["results"] == right
        assert "palms.h5 cannot be written" in refusal("extract", data.root, "-o", out)
        with pytest.raises(InputError, match="TMPDIR"):
            extract(data, METHOD, memory="1MB")

    with forked(run) as child:
        assert exit_code(child) == 0
    assert out.read_bytes() == earlier
    assert [*tmp_path.iterdir(), *private_cache.iterdir()] == [out]


def test_processes_share_a_cache_while_one_clears_it(data):
    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(12):
            check(data.subset(rng.choice(60, 20)))
            if seed == 0:
                CacheFolder().clear()

    with ExitStack() as stack:
        children = [stack.enter_context(forked(work, seed)) for seed in range(3)]
        assert [exit_code(child) for child in children] == [0, 0, 0]
    check(data)
    assert check(data) == 0


@pytest.mark.parametrize("moment", ["writing", "reading"])
def test_a_killed_out_of_core_run_leaves_no_templates(data, tmp_path, monkeypatch, moment):
    def run():
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        if moment == "writing":
            monkeypatch.setattr(PartialFile, "check", die)
        found = extract(data, METHOD, memory="1MB", cache=False)
        assert not isinstance(found.features[METHOD], np.ndarray)
        die()

    with forked(run) as child:
        assert exit_code(child) == -signal.SIGKILL
    assert list(tmp_path.iterdir()) == []


def test_python_ends_cleanly_with_out_of_core_features_still_alive(data):
    script = (
        "import ctypes, sys, fastlbp\n"
        "found = fastlbp.extract(fastlbp.load_dataset(sys.argv[1]), fastlbp.LOBP(), memory='1MB')\n"
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object(found))\n"
        "print(type(found.features[fastlbp.LOBP()]).__name__)"
    )
    assert python("-c", script, data.root).stdout.strip() == "StoredRows"


def test_a_file_can_be_replaced_while_it_is_being_read(data, tmp_path):
    extract(data, METHOD, out=tmp_path / "palms.h5")
    reading = open_features(tmp_path / "palms.h5").features[METHOD]
    check(data.subset([5, 3]), out=tmp_path / "palms.h5")
    np.testing.assert_array_equal(reading[:], METHOD.transform(data.images()))
