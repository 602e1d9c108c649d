"""A labelled set of image files, and reading its regions of interest."""

import os
import stat
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.captures.acquiring import Acquisition, Capture
from fastlbp.captures.degrading import Degradation
from fastlbp.captures.roi import Roi
from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError
from fastlbp.threads import get_num_threads, thread_map

MAX_FILE_BYTES = 512 * 2**20

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)  # a pipe must not hang
_FILES_PER_TASK = 128
_ROI_EXAMPLES = 5


@dataclass(frozen=True, eq=False)
class Dataset:
    """Image files with their identities, from `load_dataset`. Every array has one entry for each file.

    Attributes
    ----------
    labels, sessions, sides : ndarray of str
        Each image's identity, capture session and "left" or "right". The last two are None if unknown.
    preset : {"palm", "vein"}
        The kind of image, which chooses the settings of `elastic` and `lbp`.
    ignored : list of str
        Images that a layout or pattern left out.

    Examples
    --------
    >>> data = fastlbp.load_dataset("palms/")
    >>> data.images().shape[1:], data.failed
    ((128, 128), {})
    """

    root: Path
    files: list[str] = field(repr=False)  # relative to root, as the system spells them
    labels: NDArray[np.str_] = field(repr=False)
    sessions: NDArray[np.str_] | None = field(repr=False)
    sides: NDArray[np.str_] | None = field(repr=False)
    layout: str
    roi: Roi
    preset: str
    ignored: list[str] = field(default_factory=list, repr=False)
    assess: bool | None = None
    landmarks: NDArray[np.float64] | None = field(default=None, repr=False)  # (n, 21, 2)
    degradation: Degradation | None = None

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
            landmarks=None if self.landmarks is None else self.landmarks[rows],
        )

    @property
    def acquisition(self) -> Acquisition:
        return Acquisition(self.roi, self.preset, self.assess, self.roi.mode == "none", self.degradation)

    def capture(self, row: int) -> Capture:
        """One file's content, or an InputError that names it."""
        path = os.path.join(self.root, self.files[row])  # noqa: PTH118 (quicker)
        return Capture(printable(path), read_bytes(path), None if self.landmarks is None else self.landmarks[row])

    @cached_property
    def failed(self) -> dict[str, str]:
        """The name of each capture that cannot be used, with the reason. It reads the images unless `images` has."""
        self.images()
        return vars(self)["failed"]

    def images(self, method: Any = None) -> NDArray:
        """Read every ROI, shaped (n, size, size). They are uint8, or float32 if any file is deeper than 8 bits.

        A capture that shows no skin is black, so it matches nothing. The others are as they were cut. If the dataset
        was loaded with `assess=True`, they are as a decision would give them to `method`: a capture that it refuses
        is black too, and covers are filled unless the method masks them itself.
        """
        regions = np.empty((len(self), self.roi.size, self.roi.size), np.uint8)
        deep: list[tuple[list[int], NDArray]] = []
        problems: dict[int, str] = {}
        reasons: list[str | None] = [None] * len(self)
        acquisition, step = self.acquisition, min(_FILES_PER_TASK, 1 + len(self) // (4 * get_num_threads()))

        def read(start: int) -> None:
            rows: list[int] = []

            def captures() -> Any:
                for row in range(start, min(start + step, len(self))):
                    try:
                        yield self.capture(row)
                        rows.append(row)
                    except InputError as error:
                        problems[row] = str(error)

            found = acquisition.acquire(captures())
            problems.update({rows[place]: problem for place, problem in found.unreadable.items()})
            for row, reason in zip(rows, found.refusals(method), strict=True):
                reasons[row] = reason
            if (images := found.images(method)).dtype == np.uint8:
                regions[rows] = images
            else:
                deep.append((rows, images))

        thread_map(read, range(0, len(self), step))
        if problems:
            raise unreadable_error([problems[row] for row in sorted(problems)])
        acquisition.refuse_whole_hands(self.names, reasons)
        vars(self)["failed"] = {name: reason for name, reason in zip(self.names, reasons, strict=True) if reason}
        if any(len(rows) for rows, _ in deep):
            regions = regions.astype(np.float32)
            for rows, images in deep:
                regions[rows] = images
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


def unreadable_error(problems: list[str]) -> InputError:
    """One error that lists `problems`, each of which names its file."""
    if len(problems) == 1:
        return InputError(problems[0])
    lines = [problem for problem in problems if 'roi="' not in problem]
    # A wrong ROI mode fails every file alike, and thousands of names would bury the damaged ones.
    wrong_roi = [problem for problem in problems if 'roi="' in problem]
    lines += wrong_roi[:_ROI_EXAMPLES]
    if len(wrong_roi) > _ROI_EXAMPLES:
        lines.append(f"and {len(wrong_roi) - _ROI_EXAMPLES:,} more that need another roi=")
    return InputError("\n  ".join([f"{len(problems):,} images cannot be used:", *lines]))
