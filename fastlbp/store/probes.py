"""Single captures, given as paths, bytes, open files or arrays. They are acquired as those of a database are."""

import io
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.acquisition import Acquired, Acquisition, Capture
from fastlbp.captures.palm.frames import as_frames, as_picture, checked_channels, landmarks_by_frame
from fastlbp.captures.quality.assessment import Flaw
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import (
    MAX_FILE_BYTES,
    default_preset,
    default_roi,
    landmarks_of,
    read_bytes,
    unreadable_error,
)
from fastlbp.datasets.layouts import layout_of
from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError
from fastlbp.keywords import advice, refuse_given
from fastlbp.methods.base import Method
from fastlbp.store.extraction import features_of
from fastlbp.store.reader import Reader
from fastlbp.threads import thread_map

Image = Any  # a path, the bytes of an image file, such a file opened in binary mode, or an array of pixels


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_upload(image: Image) -> bool:
    return isinstance(image, bytes | bytearray | memoryview) or hasattr(image, "read")


def each_image(images: Any) -> list[Image]:
    """Give one image, a stack or a list of them as a list."""
    return [images] if is_path(images) or _is_upload(images) else list(as_frames(images))


def captures_of(images: Sequence[Image], channels: str | None, landmarks: Any) -> list[Capture]:
    """Read the files. `landmarks` is a table that lists them, or the points of each image."""
    checked_channels(channels)
    if not is_path(landmarks):
        points = landmarks_by_frame(landmarks, len(images))
    elif all(map(is_path, images)):
        points = list(landmarks_of(list(map(Path, images)), landmarks))
    else:
        raise InputError(advice("a table of landmarks= lists paths; for any other image, give its points as an array"))
    return [
        _capture(image, f"image {number}", channels)._replace(landmarks=hand)
        for number, (image, hand) in enumerate(zip(images, points, strict=True))
    ]


def _capture(image: Image, name: str, channels: str | None) -> Capture:
    if is_path(image):
        return Capture(printable(os.fspath(image)), read_bytes(image))
    if not _is_upload(image):
        return Capture(name, as_picture(image, channels))
    file, content = image if hasattr(image, "read") else io.BytesIO(image), b""
    try:
        if hasattr(file, "seekable") and file.seekable():  # it may just have been written, or read by another call
            file.seek(0)
        while len(content) <= MAX_FILE_BYTES and (more := file.read(MAX_FILE_BYTES + 1 - len(content))):
            content += more
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"{name}: the file must be open for reading, in binary mode ({error})") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{name}: past the limit of {MAX_FILE_BYTES // 2**20} MiB for an image file")
    return Capture(name, content)


def usual_roi(images: Sequence[Image], reader: Reader) -> tuple[Roi, str]:
    """Give the ROI and preset that were asked for, or else those of the known database that the names come from."""
    paths = [Path(image) for image in images if is_path(image)]
    layout = next(filter(None, map(layout_of, paths)), None)
    roi = reader.region(Roi(reader.roi or default_roi(layout, paths)))
    return roi, reader.preset or default_preset(layout, roi.mode)


def refuse_folder_options(reader: Reader, source: str, *others: str) -> None:
    """Refuse the keywords that say how a folder of images is read, and any `others`, where `source` is no folder."""
    given = {name: getattr(reader, name) for name in ("layout", "pattern", "skip_bad", *others)}
    refuse_given(f"applies to a folder of images, and not to {source}", **given)


def faults_of(method: Method, templates: Array) -> list[str | None]:
    """Say why each template cannot be used, as far as its values show that."""
    faults: list[str | None] = [Flaw.EMPTY.value if blank else None for blank in method.blank(templates)]
    if templates.dtype.kind == "f":
        for row in np.flatnonzero(~np.isfinite(templates).all(axis=1)):
            faults[row] = "its features hold NaN or infinity"
    return faults


class Probes(NamedTuple):
    """Captures, and the way in which their ROIs are to be cut and judged."""

    captures: list[Capture]
    acquisition: Acquisition

    @classmethod
    def of(
        cls, images: Sequence[Image], reader: Reader, channels: str | None, like: tuple[Roi, str] | None = None
    ) -> "Probes":
        """Take the ROI and preset from `like`, if it is given. Probes are judged unless the reader says otherwise."""
        captures = captures_of(images, channels, reader.landmarks)
        roi, preset = like or usual_roi(images, reader)
        roi = replace(roi, mode=roi.mode or reader.roi)
        return cls(captures, Acquisition(roi, preset, reader.assess is not False, roi.mode == "none"))

    def acquired(self, deciding: bool = False, burst: bool = False) -> "AcquiredProbes":
        """Cut the ROIs. When `deciding`, a whole hand that is given in place of an ROI fails, as no threshold suits it.

        A capture that cannot be read is an error. In a `burst` it only fails, unless none can be read.
        """
        acquisition = replace(self.acquisition, whole_hands=False) if deciding else self.acquisition
        parts = thread_map(lambda capture: acquisition.acquire([capture]), self.captures)
        problems = {row: part.unreadable[0] for row, part in enumerate(parts) if part.unreadable}
        if problems and not (burst and len(problems) < len(parts)):
            raise unreadable_error(list(problems.values()))
        names, acquired = [capture.name for capture in self.captures], Acquired.joined(parts)
        for row, problem in problems.items():
            acquired.reasons[row] = problem.removeprefix(f"{names[row]}: ")
        if not (burst and None in acquired.reasons):
            acquisition.refuse_whole_hands(names, acquired.reasons)
        return AcquiredProbes(names, acquired)


class ProbeTemplates(NamedTuple):
    """What one method makes of some captures."""

    names: list[str]
    rows: Array
    reasons: list[str | None]  # why the method cannot use a capture, whose row is then blank


class AcquiredProbes(NamedTuple):
    """The ROIs of some captures, which serve any method."""

    names: list[str]
    regions: Acquired

    def templates(self, method: Method, prototype: Array) -> ProbeTemplates:
        rows = features_of(method, self.regions, prototype)
        faults = zip(self.regions.refusals(method), faults_of(method, rows), strict=True)
        reasons = [refusal or fault for refusal, fault in faults]
        rows[[reason is not None for reason in reasons]] = 0
        return ProbeTemplates(self.names, rows, reasons)
