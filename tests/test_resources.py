from types import SimpleNamespace

import proclimits
import psutil
import pytest

from fastlbp import InputError, resources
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


def test_a_containers_own_limit_counts(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: SimpleNamespace(limit=10**9))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=10**9 - 1000))
    assert resources.free_memory() == 1000
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: None)
    assert resources.free_memory() > 1000


@pytest.mark.parametrize(("wanted", "terminal"), [(True, True), (True, False), (False, True)])
def test_only_a_terminal_is_shown_the_rate_and_the_time_left(monkeypatch, capsys, wanted, terminal):
    monkeypatch.setattr(resources, "_QUIET_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: terminal)
    with Run(progress=wanted).progress_bar("Matching", 3000, "pairs") as done:
        done(1000)
    out, err = capsys.readouterr()
    assert out == "" and ("pairs/s" in err) == bool(err) == (wanted and terminal)
