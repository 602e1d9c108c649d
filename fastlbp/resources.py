"""Sizes, and what a run may use: memory, disk, a cluster."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from fastlbp.errors import InputError

_PREFIXES = "kmgt"
_ALWAYS_FITS = 1 << 27
_PROGRAM_BYTES = 400_000_000  # Python, the libraries and the compiler, before any feature is loaded
_QUIET_SECONDS = 0.3


def parse_size(size: int | float | str) -> int:
    """Bytes, from a number or from text such as "2GB" (powers of 1,000) or "512 MiB" (of 1,024)."""
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d{1,2})?)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not found or float(found[1]) == 0:
        raise InputError(f"{size!r} is not a size: write it like 2GB or 500MB")
    power = _PREFIXES.index(found[2]) + 1 if found[2] else 0
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def format_size(size: float) -> str:
    power = min(max(len(str(int(size))) - 1, 0) // 3, len(_PREFIXES))
    return f"{size / 1000**power:,.1f} {_PREFIXES[power - 1].upper()}B" if power else f"{int(size)} bytes"


def free_memory() -> int:
    """Within the limit of a container or a Slurm job, which the machine's own figures ignore."""
    import proclimits
    import psutil

    free, budget = psutil.virtual_memory().available, proclimits.get_memory_budget()
    # Not `budget.available`, which counts files read twice as used, though the kernel would drop them.
    return free if budget is None else min(free, max(budget.limit - psutil.Process().memory_info().rss, 0))


def working_memory(whole_process: int | str) -> int:
    """What a limit on the whole process leaves for a run."""
    if (total := parse_size(whole_process)) <= _PROGRAM_BYTES:
        raise InputError(f"memory= covers the whole process, which needs over {format_size(_PROGRAM_BYTES)}")
    return total - _PROGRAM_BYTES


def require_disk(path: Path, size: float, what: str) -> None:
    """Refuse at once to write more to the folder `path` than it has room for."""
    if size > (free := shutil.disk_usage(path).free):
        raise InputError(f"{what} needs about {format_size(size)}, and {path} has {format_size(free)} free")


class RunOptions(TypedDict, total=False):
    """The keywords of `Run`, which the functions that score many pairs take. None changes a result."""

    memory: int | str | None
    client: Any
    checkpoint: str | Path | None
    progress: bool


@dataclass(frozen=True)
class Run:
    memory: int | str | None = None  # working memory; by default half of what is free
    client: Any = None  # a dask.distributed.Client
    checkpoint: str | Path | None = None  # a folder for finished tiles, from which a killed run goes on
    progress: bool = False

    def __post_init__(self) -> None:
        if self.memory is not None:
            object.__setattr__(self, "memory", parse_size(self.memory))

    def less(self, held: int) -> "Run":
        """The run with the memory that is left once `held` bytes are in use."""
        return self if self.memory is None else replace(self, memory=max(int(self.memory) - held, 1))

    @contextmanager
    def progress_bar(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
        """A function that counts finished work. Only a terminal is shown the bar."""
        if not (self.progress and sys.stderr.isatty()):
            yield lambda count: None
            return
        from tqdm import tqdm

        with tqdm(desc=title, total=total, unit=f" {unit}", unit_scale=True, leave=False, delay=_QUIET_SECONDS) as bar:
            yield bar.update

    def allowance(self, wanted: int) -> int:
        """As much of `wanted` bytes as the run may use."""
        if self.memory is not None:
            return min(wanted, int(self.memory))
        return wanted if wanted <= _ALWAYS_FITS else min(wanted, free_memory() // 2)

    def require(self, size: int, what: str) -> None:
        """Refuse at once what cannot fit."""
        if self.memory is None and size <= _ALWAYS_FITS:
            return
        limit = free_memory() if self.memory is None else int(self.memory)
        if size > limit:
            state = "free" if self.memory is None else "allowed"
            raise InputError(f"{what} needs {format_size(size)} of memory, and {format_size(limit)} is {state}")
