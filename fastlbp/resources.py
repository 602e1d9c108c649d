"""The memory, disk space, cores and cluster that a run may use, and sizes as people write them."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from fastlbp.errors import InputError

_PREFIXES = "kmgt"
_ALWAYS_FITS = 1 << 27  # bytes, for which the free memory is not looked up
_PROGRAM_BYTES = 400_000_000  # Python, the libraries and the compiler, before any feature is loaded
_QUIET_SECONDS = 0.3  # a shorter job shows no progress bar
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def parse_size(size: int | float | str) -> int:
    """Read bytes from a number or from text such as "2GB" (powers of 1,000) or "512 MiB" (of 1,024)."""
    parts = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d{1,2})?)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not parts or float(parts[1]) == 0:
        raise InputError(f"{size!r} is not a size: write it like 2GB or 500MB")
    power = _PREFIXES.index(parts[2]) + 1 if parts[2] else 0
    return int(float(parts[1]) * (1024 if parts[3] else 1000) ** power)


def format_size(size: float) -> str:
    power = min(max(len(str(int(size))) - 1, 0) // 3, len(_PREFIXES))
    return f"{size / 1000**power:,.1f} {_PREFIXES[power - 1].upper()}B" if power else f"{int(size)} bytes"


def _cgroup_settings(controller: str, version_1: list[str], version_2: list[str]) -> Iterator[list[int]]:
    """Read the numbers in the named files, for each Linux control group that sets this limit on the process."""
    if not _OWN_CGROUPS.exists():
        return
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_CGROUP_ROOT / controller, version_1) if controllers else (_CGROUP_ROOT, version_2)
        innermost = Path(group.lstrip("/"))
        for folder in (innermost, *innermost.parents):
            with suppress(OSError):  # a container sees only some of the groups
                words = [word for name in names for word in (root / folder / name).read_text().split()]
                if all(word.isdigit() for word in words):  # "max" and −1 mean that there is no limit
                    yield [int(word) for word in words]


def cgroup_cores() -> float | None:
    """Give the number of cores whose time a container or a Slurm job allows, or None if there is no such limit."""
    settings = _cgroup_settings("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], ["cpu.max"])
    return min((quota / period for quota, period in settings), default=None)


def free_memory() -> int:
    """Give the bytes that are free, within the limit of a container or a Slurm job."""
    import psutil

    free = psutil.virtual_memory().available
    for (limit,) in _cgroup_settings("memory", ["memory.limit_in_bytes"], ["memory.max"]):
        # The pages of mapped files are not counted as used, because Linux drops them when it needs the room.
        usage = psutil.Process().memory_info()
        free = min(free, max(limit - (usage.rss - usage.shared), 0))
    return free


def working_memory(whole_process: int | str) -> int:
    """Give the bytes that a limit on the whole process leaves for a run."""
    if (total := parse_size(whole_process)) <= _PROGRAM_BYTES:
        raise InputError(f"memory= covers the whole process, which needs over {format_size(_PROGRAM_BYTES)}")
    return total - _PROGRAM_BYTES


def require_disk(path: Path, size: float, what: str) -> None:
    """Refuse at once to write more to the folder `path` than it has room for."""
    if size > (free := shutil.disk_usage(path).free):
        raise InputError(f"{what} needs about {format_size(size)}, and {path} has {format_size(free)} free")


class RunOptions(TypedDict, total=False):
    """The keywords of `Run`, which every function that scores many pairs takes. They never change a result."""

    memory: int | str | None
    client: Any
    checkpoint: str | Path | None
    progress: bool


@dataclass(frozen=True)
class Run:
    """Where and with what resources a long computation runs."""

    memory: int | str | None = None  # working memory; by default half of what is free
    client: Any = None  # a dask.distributed.Client
    checkpoint: str | Path | None = None  # a folder for finished tiles, from which a killed run goes on
    progress: bool = False

    def __post_init__(self) -> None:
        if self.memory is not None:
            object.__setattr__(self, "memory", parse_size(self.memory))
        if self.client is not None and not hasattr(self.client, "nthreads"):
            raise InputError(f"client= must be a dask.distributed.Client, not {self.client!r}")

    def less(self, held: int) -> "Run":
        """Give the run with the memory that is left once `held` bytes are in use."""
        return self if self.memory is None else replace(self, memory=max(int(self.memory) - held, 1))

    @contextmanager
    def progress_bar(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
        """Give a function that counts finished work. The bar is shown only on a terminal."""
        if not (self.progress and sys.stderr.isatty()):
            yield lambda count: None
            return
        from tqdm import tqdm

        with tqdm(desc=title, total=total, unit=f" {unit}", unit_scale=True, leave=False, delay=_QUIET_SECONDS) as bar:
            yield bar.update

    def allowance(self, wanted: int) -> int:
        """Say how many of the `wanted` bytes the run may use."""
        if self.memory is not None:
            return min(wanted, int(self.memory))
        return wanted if wanted <= _ALWAYS_FITS else min(wanted, max(free_memory() // 2, _ALWAYS_FITS))

    def require(self, size: int, what: str) -> None:
        """Refuse at once to do `what`, if its `size` bytes do not fit in the memory."""
        if self.memory is None and size <= _ALWAYS_FITS:
            return
        limit = free_memory() if self.memory is None else int(self.memory)
        if size > limit:
            state = "free" if self.memory is None else "allowed"
            raise InputError(f"{what} needs {format_size(size)} of memory, and {format_size(limit)} is {state}")
