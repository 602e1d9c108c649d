"""A labelled set of image files, and reading its regions of interest."""

import os
import stat
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures.decoding.files import decode
from fastlbp.captures.roi import Roi
from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError
from fastlbp.threads import thread_map

MAX_FILE_BYTES = 512 * 2**20

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)  # a pipe must not hang
_FILES_PER_TASK = 16
_ROI_EXAMPLES = 5


@dataclass(frozen=True, eq=False)
class Dataset:
    """Image files with their identities. Every array has one entry for each file."""

    root: Path
    files: list[str] = field(repr=False)  # relative to root, as the system spells them
    labels: NDArray[np.str_] = field(repr=False)
    sessions: NDArray[np.str_] | None = field(repr=False)
    sides: NDArray[np.str_] | None = field(repr=False)
    layout: str
    roi: Roi
    preset: str
    ignored: list[str] = field(default_factory=list, repr=False)  # images that a layout or pattern left out

    def __len__(self) -> int:
        return len(self.files)

    @cached_property
    def names(self) -> list[str]:
        """Each file's path from `root`, with forward slashes, as valid Unicode."""
        return [printable(file) for file in self.files]

    @cached_property
    def paths(self) -> list[Path]:
        """Each file's full path."""
        return [self.root / file for file in self.files]

    def subset(self, indices: ArrayLike) -> "Dataset":
        """The images at `indices`, or under a boolean mask."""
        chosen = np.asarray(indices)
        try:
            rows = np.arange(len(self))[chosen if chosen.size else []].reshape(-1)
        except IndexError as error:
            raise InputError(f"cannot take that subset of {len(self)} images: {error}") from None
        return replace(
            self,
            files=[self.files[row] for row in rows],
            labels=self.labels[rows],
            sessions=None if self.sessions is None else self.sessions[rows],
            sides=None if self.sides is None else self.sides[rows],
        )

    def images(self) -> NDArray:
        """Every region of interest, (n, size, size): uint8, or float32 if any file is deeper than 8 bits."""
        regions = np.empty((len(self), self.roi.size, self.roi.size), np.uint8)
        deep: dict[int, NDArray] = {}
        problems: dict[int, str] = {}
        paths = self.paths

        def read(start: int) -> None:
            for row, path in enumerate(paths[start : start + _FILES_PER_TASK], start):
                try:
                    region = read_image(path, self.roi)
                except InputError as error:
                    problems[row] = str(error)
                else:
                    (regions if region.dtype == np.uint8 else deep)[row] = region

        thread_map(read, range(0, len(self), _FILES_PER_TASK))
        if problems:
            raise unreadable_error([problems[row] for row in sorted(problems)])
        if deep:
            regions = regions.astype(np.float32)
            for row, region in deep.items():
                regions[row] = region
        return regions


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """The content of an image file, or an InputError that names it."""
    try:
        descriptor = os.open(path, _READ_FLAGS)
        try:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode):
                problem = "not a file"
            elif status.st_size > MAX_FILE_BYTES:
                problem = f"past the limit of {MAX_FILE_BYTES // 2**20} MiB for an image file"
            else:
                data = os.read(descriptor, status.st_size)
                while len(data) < status.st_size and (more := os.read(descriptor, status.st_size)):
                    data += more
                return data
        finally:
            os.close(descriptor)
    except OSError as error:
        problem = error.strerror or str(error)
    except UnicodeEncodeError:
        problem = "this system's locale cannot spell the name; set PYTHONUTF8=1"
    raise InputError(f"{printable(os.fspath(path))}: {problem}")


def read_image(path: str | os.PathLike[str], roi: Roi) -> NDArray:
    """The region of interest of one image file."""
    name = printable(os.fspath(path))
    return roi.apply(decode(read_bytes(path), name), name)


def unreadable_error(problems: list[str]) -> InputError:
    """One error that lists `problems`, each of which names its file."""
    if len(problems) == 1:
        return InputError(problems[0])
    lines = [problem for problem in problems if "--roi" not in problem]
    # A wrong --roi fails every file alike, and thousands of names would bury the damaged ones.
    wrong_roi = [problem for problem in problems if "--roi" in problem]
    lines += wrong_roi[:_ROI_EXAMPLES]
    if len(wrong_roi) > _ROI_EXAMPLES:
        lines.append(f"and {len(wrong_roi) - _ROI_EXAMPLES:,} more that need another --roi")
    return InputError("\n  ".join([f"{len(problems):,} images cannot be used:", *lines]))
