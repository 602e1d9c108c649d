"""Single captures, given as files or as arrays, acquired as a database's are."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastlbp.captures.acquiring import Acquired, Acquisition, Capture
from fastlbp.captures.palm.frames import as_picture
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import read_bytes, unreadable_error
from fastlbp.datasets.defaults import default_preset, default_roi
from fastlbp.datasets.layouts import layout_of
from fastlbp.datasets.listing import printable
from fastlbp.datasets.loading import landmarks_of
from fastlbp.methods.base import Method
from fastlbp.store.extraction import features_of, prototype_of
from fastlbp.store.feature_set import FeatureSet
from fastlbp.threads import thread_map
from fastlbp.workflows.reading import Reader

Image = Any  # a path, or an array of pixels


class Probes(NamedTuple):
    captures: list[Capture]
    acquisition: Acquisition

    @classmethod
    def of(
        cls, images: Sequence[Image], reader: Reader, channels: str | None, like: FeatureSet | None = None
    ) -> "Probes":
        """With the ROI and preset of `like`, or else those that a name from a known database brings."""
        paths = {k: Path(image) for k, image in enumerate(images) if isinstance(image, str | os.PathLike)}
        points = dict.fromkeys(paths)
        if reader.landmarks is not None and paths:
            points = dict(zip(paths, landmarks_of(list(paths.values()), reader.landmarks), strict=True))
        captures = [
            Capture(printable(os.fspath(image)), read_bytes(image), points[k])
            if k in paths
            else Capture(f"image {k}", as_picture(image, channels))
            for k, image in enumerate(images)
        ]
        if like is not None and like.roi is not None:
            roi, preset = replace(like.roi, mode=like.roi.mode or reader.roi), like.preset
        else:
            known = next(filter(None, map(layout_of, paths.values())), None)
            roi = reader.region(Roi(reader.roi or default_roi(known, list(paths.values()))))
            preset = reader.preset or default_preset(known, roi.mode)
        return cls(captures, Acquisition(roi, preset, reader.assess, roi.mode == "none"))

    def acquired(self, deciding: bool = False) -> "AcquiredProbes":
        """No threshold holds for a whole hand that stands for an ROI, so in a decision it fails."""
        acquisition = replace(self.acquisition, whole_hands=False) if deciding else self.acquisition
        found = thread_map(lambda capture: acquisition.acquire([capture]), self.captures)
        if problems := [problem for one in found for problem in one.unreadable.values()]:
            raise unreadable_error(problems)
        names, reasons = [capture.name for capture in self.captures], [one.reasons[0] for one in found]
        acquisition.refuse_whole_hands(names, reasons)
        covered, filled = (np.concatenate([one.images(masks) for one in found]) for masks in (True, False))
        return AcquiredProbes(
            names, Acquired(covered, filled, reasons, [one.digests[0] for one in found], {}), acquisition
        )


class AcquiredProbes(NamedTuple):
    names: list[str]
    found: Acquired
    acquisition: Acquisition

    def features(self, methods: Sequence[Method]) -> FeatureSet:
        roi, failed = self.acquisition.roi, np.array([bool(reason) for reason in self.found.reasons])
        features = {
            method: features_of(method, self.found.images(method.masks), failed, prototype_of(method, roi.size))
            for method in methods
        }
        digests = np.array(self.found.digests, np.uint64)
        reasons = {row: reason for row, reason in enumerate(self.found.reasons) if reason}
        about = self.names, np.array(self.names), None, None, digests, "images", roi, self.acquisition.preset
        return FeatureSet(features, *about, reasons=reasons)
