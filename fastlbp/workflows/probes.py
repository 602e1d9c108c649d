"""Single captures, given as files or as arrays, acquired as a database's are."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastlbp.captures.acquiring import Acquired, Acquisition, Capture
from fastlbp.captures.palm.frames import CHANNELS, as_picture, landmarks_by_frame
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import read_bytes, unreadable_error
from fastlbp.datasets.defaults import default_preset, default_roi
from fastlbp.datasets.layouts import layout_of
from fastlbp.datasets.listing import printable
from fastlbp.datasets.loading import landmarks_of
from fastlbp.errors import InputError
from fastlbp.methods.base import Method
from fastlbp.store.extraction import features_of, prototype_of
from fastlbp.store.feature_set import FeatureSet
from fastlbp.threads import thread_map
from fastlbp.workflows.reading import Reader

Image = Any  # a path, or an array of pixels


def _paths(images: Sequence[Image]) -> dict[int, Path]:
    return {k: Path(image) for k, image in enumerate(images) if isinstance(image, str | os.PathLike)}


def checked_channels(channels: str | None) -> str | None:
    if channels is not None and (not isinstance(channels, str) or channels.lower() not in CHANNELS):
        raise InputError(f'channels must be "rgb" or "bgr", not {channels!r}')
    return channels


def captures_of(images: Sequence[Image], channels: str | None, landmarks: Any = None) -> list[Capture]:
    """`landmarks` are a table that lists the files, or the points of each image."""
    paths, channels = _paths(images), checked_channels(channels)
    points: dict[int, Any] = {}
    if not isinstance(landmarks, str | os.PathLike):
        points = dict(enumerate(landmarks_by_frame(landmarks, len(images))))
    elif paths:
        points = dict(zip(paths, landmarks_of(list(paths.values()), landmarks), strict=True))
    return [
        Capture(printable(os.fspath(image)), read_bytes(image), points.get(k))
        if k in paths
        else Capture(f"image {k}", as_picture(image, channels), points.get(k))
        for k, image in enumerate(images)
    ]


class Probes(NamedTuple):
    captures: list[Capture]
    acquisition: Acquisition

    @classmethod
    def of(
        cls, images: Sequence[Image], reader: Reader, channels: str | None, like: FeatureSet | None = None
    ) -> "Probes":
        """With the ROI and preset of `like`, or else those that a name from a known database brings."""
        captures = captures_of(images, channels, reader.landmarks)
        if like is not None and like.roi is not None:
            roi, preset = replace(like.roi, mode=like.roi.mode or reader.roi), like.preset
        else:
            paths = list(_paths(images).values())
            known = next(filter(None, map(layout_of, paths)), None)
            roi = reader.region(Roi(reader.roi or default_roi(known, paths)))
            preset = reader.preset or default_preset(known, roi.mode)
        return cls(captures, Acquisition(roi, preset, reader.assess is not False, roi.mode == "none"))

    def acquired(self, deciding: bool = False) -> "AcquiredProbes":
        """No threshold holds for a whole hand that stands for an ROI, so in a decision it fails."""
        acquisition = replace(self.acquisition, whole_hands=False) if deciding else self.acquisition
        found = thread_map(lambda capture: acquisition.acquire([capture]), self.captures)
        if problems := [problem for one in found for problem in one.unreadable.values()]:
            raise unreadable_error(problems)
        names, reasons = [capture.name for capture in self.captures], [one.reasons[0] for one in found]
        acquisition.refuse_whole_hands(names, reasons)
        return AcquiredProbes(names, Acquired.joined(found), acquisition)


class AcquiredProbes(NamedTuple):
    names: list[str]
    found: Acquired
    acquisition: Acquisition

    def features(self, methods: Sequence[Method]) -> FeatureSet:
        roi = self.acquisition.roi
        features = {method: features_of(method, self.found, prototype_of(method, roi.size)) for method in methods}
        digests = np.array(self.found.digests, np.uint64)
        reasons = {
            row: reason for method in methods for row, reason in enumerate(self.found.refusals(method)) if reason
        }
        about = self.names, np.array(self.names), None, None, digests, "images", roi, self.acquisition.preset
        return FeatureSet(features, *about, reasons=reasons, assessed=self.acquisition.assess)
