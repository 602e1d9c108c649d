import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from fastlbp import InputError, resources, verify
from fastlbp.resources import Run, format_size, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("2GB", 2 * 10**9), (" 2 g ", 2 * 10**9), ("512 MiB", 2**29), ("1.5kb", 1500), (100, 100), (2e9, 2 * 10**9)],
)
def test_sizes_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "lots", "0", "-1GB", "1,5GB", "2PB", "nan", float("inf")])
def test_what_is_not_a_size(text):
    with pytest.raises(InputError, match="not a size"):
        parse_size(text)


def test_sizes_as_text():
    assert [format_size(size) for size in (999, 1000, 2.5e9, 7e15)] == ["999 bytes", "1.0 KB", "2.5 GB", "7,000.0 TB"]


def test_by_default_a_run_takes_half_of_what_is_free(monkeypatch):
    monkeypatch.setattr(resources, "free_memory", lambda: 10**9)
    assert Run().allowance(10**10) == 10**9 // 2
    assert Run(memory="2GB").allowance(10**10) == 2 * 10**9
    with pytest.raises(InputError, match=r"it needs 2\.0 GB of memory, and 1\.0 GB is free"):
        Run().require(2 * 10**9, "it")


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def lay_out(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(resources, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    return lay_out


VERSION_1 = {"memory/memory.limit_in_bytes": 10**9, "cpu/cpu.cfs_quota_us": 150_000, "cpu/cpu.cfs_period_us": 100_000}
CGROUPS = {
    "a container": ("0::/", {"memory.max": 10**9, "cpu.max": "150000 100000"}),
    "a step of a Slurm job": (
        "0::/job/step",
        {"job/memory.max": 10**9, "job/step/memory.max": "max", "job/cpu.max": "3 2", "job/step/cpu.max": "max 2"},
    ),
    "version 1, in a container": ("4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n1:pids:/\n0::/", VERSION_1),
}


@pytest.mark.parametrize("place", CGROUPS)
def test_the_limits_of_a_control_group_count(place, cgroups, monkeypatch):
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=10**9 - 1000, shared=0))
    assert resources.free_memory() > 1000 and resources.cgroup_cores() is None
    cgroups(*CGROUPS[place])
    assert resources.free_memory() == 1000 and resources.cgroup_cores() == 1.5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups")
def test_mapped_pages_do_not_count_as_used(cgroups, tmp_path):
    np.save(tmp_path / "large.npy", np.ones(100_000_000, np.uint8))
    cgroups("0::/", {"memory.max": psutil.Process().memory_info().rss + 50_000_000})
    before, mapped = resources.free_memory(), np.load(tmp_path / "large.npy", mmap_mode="r")
    assert mapped.all() and resources.free_memory() > before - 20_000_000


def test_a_run_goes_on_in_small_tiles_when_little_is_free(monkeypatch):
    rows, labels = np.random.default_rng(0).integers(9, size=(300, 40)), np.arange(300) // 3
    expected = verify(rows, labels).summary()
    monkeypatch.setattr(resources, "free_memory", lambda: 0)
    assert Run().allowance(10**10) > 10**8
    assert verify(rows, labels).summary() == expected


@pytest.mark.parametrize(("wanted", "terminal"), [(True, True), (True, False), (False, True)])
def test_only_a_terminal_is_shown_the_rate_and_the_time_left(monkeypatch, capsys, wanted, terminal):
    monkeypatch.setattr(resources, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    with Run(progress=wanted).progress_bar("Matching", 3000, "pairs") as done:
        done(1000)
    out, err = capsys.readouterr()
    assert out == "" and ("pairs/s" in err) == bool(err) == (wanted and terminal)
