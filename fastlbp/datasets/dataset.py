"""A labelled set of image files, and reading its regions of interest."""

import os
import stat
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.datasets.decode import EXTENSIONS, decode
from fastlbp.datasets.folders import label_by_folders
from fastlbp.datasets.labels import Labelled
from fastlbp.datasets.layouts import LAYOUT_NAMES, Layout, recognise
from fastlbp.datasets.listing import Listing, flatten, list_images, natural_key, printable
from fastlbp.datasets.manifest import read_manifest
from fastlbp.datasets.pattern import label_by_pattern
from fastlbp.datasets.roi import Roi
from fastlbp.errors import InputError
from fastlbp.threads import thread_map

__all__ = ["Dataset", "load_dataset", "natural_key", "read_bytes", "read_image", "unreadable_error"]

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


def load_dataset(
    source: str | os.PathLike[str],
    *,
    layout: str | None = None,
    pattern: str | None = None,
    roi: str | None = None,
    size: int = 128,
    window: int = 360,
) -> Dataset:
    """List and label the images in a folder or a manifest file. No image is read yet.

    A folder is read by `pattern`, by the `layout` named, or else by the layout that its names follow.
    `roi` is "none" or "centroid", and defaults to the layout's own. Anything ambiguous is an InputError.
    """
    region = Roi(roi, size, window)
    path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 (a link's own name can be a label)
    try:
        is_folder = stat.S_ISDIR(path.stat().st_mode)
    except OSError as error:
        raise InputError(f"{printable(str(source))}: {error.strerror}") from None
    if is_folder:
        name = "pattern" if pattern is not None else None
    elif path.suffix[1:].lower() in EXTENSIONS:
        raise InputError(f"{printable(str(source))} is one image; give a folder of images or a manifest")
    elif pattern is not None:
        raise InputError("a pattern applies to a folder; a manifest brings its own labels")
    else:
        name = "manifest"
    if layout not in ((None, name) if name else (None, *LAYOUT_NAMES)):
        raise InputError(
            f"give either a layout or a {name}, not both"
            if name
            else f"layout must be one of {', '.join(LAYOUT_NAMES)}, not {layout!r}"
        )

    known, ignored = None, []
    if is_folder:
        listing = list_images(path)
        try:
            known, found = _label_folder(path, listing, layout, pattern)
        except InputError as error:
            raise InputError(f"{printable(str(source))}: {error}") from None
        kept = set(found.names or ())
        ignored = [printable(file) for file in flatten(listing) if file not in kept]
    else:
        found = read_manifest(path)
    if known:
        region = replace(region, mode=roi or known.roi)
    return Dataset(
        root=path if is_folder else path.parent,
        files=found.names or [],
        labels=found.labels,
        sessions=found.sessions,
        sides=found.sides,
        layout=known.name if known else name or "folders",
        roi=region,
        preset=known.preset if known else "vein" if roi == "centroid" else "palm",
        ignored=ignored,
    )


def _label_folder(
    root: Path, listing: Listing, layout: str | None, pattern: str | None
) -> tuple[Layout | None, Labelled]:
    if not listing:
        raise InputError("no images (BMP, PNG, TIFF, PGM or JPEG) in this folder or below it")
    if pattern is not None:
        return None, label_by_pattern(flatten(listing), pattern)
    if layout != "folders" and (recognised := recognise(root, listing, layout)):
        return recognised
    return None, label_by_folders(listing, chosen=layout == "folders")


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
