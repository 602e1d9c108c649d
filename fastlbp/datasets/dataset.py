"""A labelled set of image files: loading it from a folder or a manifest, and reading its regions of interest."""

import logging
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.arrays import Array
from fastlbp.captures import usual_preset
from fastlbp.captures.acquisition import Acquisition, Capture
from fastlbp.captures.degradation import Degradation
from fastlbp.captures.image_files import EXTENSIONS, FORMATS, decode
from fastlbp.captures.quality.assessment import shows_whole_hands
from fastlbp.captures.roi import Roi, is_camera_frame
from fastlbp.datasets.folders import compile_pattern, label_by_folders, label_by_pattern, mixture, pick
from fastlbp.datasets.labels import Labelled
from fastlbp.datasets.layouts import LAYOUT_NAMES, Layout, recognise
from fastlbp.datasets.listing import NOT_LISTED, as_on_disk, find_root, flatten, list_images, places, printable, some
from fastlbp.datasets.manifest import read_landmarks, read_manifest
from fastlbp.datasets.tables import errors_in
from fastlbp.errors import InputError
from fastlbp.keywords import checked, refuse_given
from fastlbp.threads import get_num_threads, thread_map

MAX_FILE_BYTES = 512 * 2**20

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)  # a pipe must not hang
_FILES_PER_TASK = 128
_ROI_EXAMPLES = 5
_IMAGES_TO_LOOK_AT = 5
_SMALLEST_WHOLE_HAND = 160  # pixels

log = logging.getLogger("fastlbp")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Image files with their identities, from `load_dataset`. Every array has one entry for each file.

    Attributes
    ----------
    labels, sessions, sides : ndarray of str
        Each image's identity, capture session and side ("left" or "right"). The last two are None if they are unknown.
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
    label_parts: NDArray[np.str_] | None = field(default=None, repr=False)  # as in `Labelled`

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
        """Give the images at `indices`, or those that a boolean mask marks."""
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
            label_parts=None if self.label_parts is None else self.label_parts[rows],
        )

    @property
    def acquisition(self) -> Acquisition:
        return Acquisition(self.roi, self.preset, self.assess, self.roi.mode == "none", self.degradation)

    def capture(self, row: int) -> Capture:
        """Read one file. An InputError names the file if that fails."""
        path = os.path.join(self.root, self.files[row])  # noqa: PTH118 (quicker)
        return Capture(printable(path), read_bytes(path), None if self.landmarks is None else self.landmarks[row])

    @cached_property
    def failed(self) -> dict[str, str]:
        """The name of each capture that cannot be used, with the reason. It reads the images if `images` has not."""
        self.images()
        return vars(self)["failed"]

    def images(self, method: Any = None) -> NDArray:
        """Read every ROI, shaped (n, size, size). They are uint8, or float32 if any file is deeper than 8 bits.

        A capture that shows no skin is black, so it matches nothing. The others are as they were cut. If the dataset
        was loaded with `assess=True`, they are as a decision would give them to `method`: a capture that it refuses
        is black too, and covers are filled unless the method masks them itself.
        """
        regions = np.empty((len(self), self.roi.size, self.roi.size), np.uint8)
        deep: dict[range, NDArray] = {}
        problems: dict[int, str] = {}
        reasons: list[str | None] = [None] * len(self)
        acquisition, step = self.acquisition, min(_FILES_PER_TASK, 1 + len(self) // (4 * get_num_threads()))

        def captures(rows: range) -> Iterator[Capture]:
            for row in rows:
                try:
                    yield self.capture(row)
                except InputError as error:
                    problems[row] = str(error)
                    yield Capture(self.names[row], b"")  # this keeps the later captures in their places

        def read(start: int) -> None:
            rows = range(len(self))[start : start + step]
            acquired = acquisition.acquire(captures(rows))
            for place, problem in acquired.unreadable.items():
                problems.setdefault(start + place, problem)
            reasons[start : rows.stop] = acquired.refusals(method)
            if (images := acquired.images(method)).dtype == np.uint8:
                regions[start : rows.stop] = images
            else:
                deep[rows] = images

        thread_map(read, range(0, len(self), step))
        if problems:
            raise unreadable_error([problems[row] for row in sorted(problems)])
        acquisition.refuse_whole_hands(self.names, reasons)
        vars(self)["failed"] = {name: reason for name, reason in zip(self.names, reasons, strict=True) if reason}
        for rows, images in deep.items():
            regions = regions.astype(np.float32, copy=False)
            regions[rows] = images
        return regions


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    """Read an image file. An InputError names the file if that fails."""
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
    except ValueError:
        problem = "no file can have this name"
    raise InputError(f"{printable(os.fspath(path))}: {problem}")


def unreadable_error(problems: list[str]) -> InputError:
    """Make one error that lists all the `problems`, each of which names its file."""
    if len(problems) == 1:
        return InputError(problems[0])
    lines = [problem for problem in problems if 'roi="' not in problem]
    # A wrong ROI mode fails every file in the same way, and so many names would hide the damaged files.
    wrong_roi = [problem for problem in problems if 'roi="' in problem]
    lines += wrong_roi[:_ROI_EXAMPLES]
    if len(wrong_roi) > _ROI_EXAMPLES:
        lines.append(f"and {len(wrong_roi) - _ROI_EXAMPLES:,} more that need another roi=")
    return InputError("\n  ".join([f"{len(problems):,} images cannot be used:", *lines]))


@checked
def load_dataset(
    source: str | os.PathLike[str],
    *,
    layout: str | None = None,
    pattern: str | None = None,
    roi: str | None = None,
    size: int | None = None,
    window: int | None = None,
    preset: str | None = None,
    landmarks: str | os.PathLike[str] | None = None,
    assess: bool | None = None,
) -> Dataset:
    """List and label the images in a folder or a manifest. Anything ambiguous is an `InputError`.

    Parameters
    ----------
    source : path
        A folder, or a manifest: a table of paths and identities.
    layout : str, optional
        The known database that the names follow. By default it is recognised.
    pattern : str, optional
        A regular expression with the group identity, and optionally session, side, finger and aspect. Without groups
        it only picks the files to read.
    roi : {"none", "palm", "photo", "centroid"}, optional
        How the region of interest is found. The default is the layout's own.
    size, window : int, optional
        The side of an ROI, and of the centroid's window, in pixels. The defaults are 128 and 360.
    preset : {"palm", "vein"}, optional
        The kind of image. The default comes from the layout or the ROI.
    landmarks : path, optional
        A table of each hand's 21 points, from which the palm's ROI is cut.
    assess : bool, optional
        By default, every image that shows skin is scored as it is. True judges each capture as a decision does: it
        refuses flawed ones, and fills covers. False does not even look for skin, so only a flat image fails.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> data = fastlbp.load_dataset("palms/")
    >>> len(data.labels) == len(data.paths)
    True
    """
    roi = with_landmarks(roi, landmarks)
    region = Roi(roi, Roi.size if size is None else size, Roi.window if window is None else window)
    path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 (a link's own name can be a label)
    try:
        is_folder = stat.S_ISDIR(path.stat().st_mode)
    except OSError as error:
        raise InputError(f"{printable(str(source))}: {error.strerror}") from None
    expression = None if pattern is None else compile_pattern(pattern)
    if not is_folder and path.suffix[1:].lower() in EXTENSIONS:
        raise InputError(f"{printable(str(source))} is one image; give a folder of images or a manifest")
    if not is_folder and expression:
        raise InputError("a pattern applies to a folder; a manifest brings its own labels")
    labelled_by = "manifest" if not is_folder else "pattern" if expression and expression.groups else None
    if labelled_by and layout not in (None, labelled_by):
        raise InputError(f"give either a layout or a {labelled_by}, not both")
    if layout not in (None, labelled_by, *LAYOUT_NAMES):
        raise InputError(f"layout must be one of {', '.join(LAYOUT_NAMES)}, not {layout!r}")

    if is_folder:
        root, listing = path, list_images(path)
        with errors_in(source):
            known, images = _label_folder(path, listing, layout, expression)
        files = images.names or []
        kept = set(files)
        ignored = [printable(file) for file in flatten(listing) if file not in kept]
    else:
        known, images, ignored = None, read_manifest(path), []
        root = find_root(path, images.names or [])
        files = as_on_disk(root, images.names or [])
    if labelled_by:
        _warn_of_mixtures(files, images.labels.tolist())
    region = replace(region, mode=roi or default_roi(known, [root / file for file in files[:: len(files) // 50 + 1]]))
    if region.mode != "centroid":
        refuse_given('belongs to roi="centroid"', window=window)
    return Dataset(
        root=root,
        files=files,
        labels=images.labels,
        sessions=images.sessions,
        sides=images.sides,
        label_parts=images.label_parts,
        layout=known.name if known else labelled_by or "folders",
        roi=region,
        preset=Acquisition(region, preset or default_preset(known, region.mode)).preset,
        ignored=ignored,
        assess=assess,
        landmarks=None if landmarks is None else landmarks_of([root / file for file in files], landmarks),
    )


def default_roi(layout: Layout | None, paths: Sequence[Path]) -> str | None:
    """Choose the ROI mode when the user has not.

    A palm database gives the same names to its ROIs and to its whole hands, so a few of the images are looked at.
    """
    if layout is None or layout.generic or layout.roi:
        return layout.roi if layout else None
    votes = []
    for path in paths[:: len(paths) // _IMAGES_TO_LOOK_AT + 1]:
        with suppress(InputError):  # it is reported when all are read
            image = decode(read_bytes(path), path.name)
            large = max(image.shape) > _SMALLEST_WHOLE_HAND
            votes.append(is_camera_frame(*image.shape) or (large and bool(shows_whole_hands(image[None])[0])))
    return "palm" if 2 * sum(votes) > len(votes) else None


def default_preset(layout: Layout | None, roi: str | None) -> str:
    return layout.preset if layout and not layout.generic else usual_preset(roi)


def with_landmarks(roi: str | None, landmarks: object) -> str | None:
    """Give the ROI mode. Landmarks imply the palm's ROI, and any other is refused."""
    if landmarks is not None and roi not in (None, "palm"):
        raise InputError(f'landmarks= give the palm\'s ROI, and do not go with roi="{roi}"')
    return roi if landmarks is None else "palm"


def landmarks_of(paths: list[Path], table: str | os.PathLike[str]) -> Array:
    """Read each image's points from a landmarks file. An image that the file lacks gets NaN, and so fails."""
    hands, names = read_landmarks(table), [os.path.abspath(path) for path in paths]  # noqa: PTH100
    beside = [os.path.abspath(Path(table).parent / name) for name in hands]  # noqa: PTH100
    rows = np.where((rows := places(names, beside)) == NOT_LISTED, places(names, list(hands)), rows)
    shown = printable(str(table))
    lacking = [name for name, row in zip(names, rows, strict=True) if row == NOT_LISTED]
    if len(lacking) == len(names):
        raise InputError(f"{shown} lists none of the images, such as {some(names[:1])}, but {some(hands, 2)}")
    if lacking:
        log.warning("%s has no row for %s", shown, some(lacking, 3))
    points = list(hands.values())
    return np.array([*points, np.full_like(points[0], np.nan)])[rows]


def _label_folder(
    root: Path, listing: dict[str, list[str]], layout: str | None, expression: re.Pattern[str] | None
) -> tuple[Layout | None, Labelled]:
    if not listing:
        raise InputError(f"no images ({FORMATS}) in this folder or below it")
    if expression:
        listing = pick(listing, expression)
        if expression.groups:
            return None, label_by_pattern(flatten(listing), expression)
    if layout != "folders" and (recognised := recognise(root, listing, layout)):
        return recognised
    return None, label_by_folders(listing, chosen=layout == "folders")


def _warn_of_mixtures(files: list[str], labels: list[str]) -> None:
    """Warn if the file names show several hands under one label. The user's own labels are still used."""
    by_label: dict[str, list[str]] = {}
    for label, file in zip(labels, files, strict=True):
        by_label.setdefault(label, []).append(file)
    for label, names in by_label.items():
        if mixed := mixture(names):
            log.warning("The identity %s seems to hold %s, which should not be pooled", some([label]), mixed)
            return
