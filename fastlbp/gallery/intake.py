"""From captures, a database or a feature file to templates, as a gallery's settings make them."""

import logging
import os
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from fastlbp.arrays import Array
from fastlbp.captures.acquiring import Acquisition, Capture
from fastlbp.captures.palm.frames import as_frames
from fastlbp.captures.quality.assessment import Flaw
from fastlbp.datasets.dataset import Dataset, read_bytes
from fastlbp.datasets.loading import with_landmarks
from fastlbp.errors import InputError
from fastlbp.gallery.entries import Entries
from fastlbp.gallery.settings import Settings
from fastlbp.store.extraction import features_of
from fastlbp.store.feature_set import FeatureSet
from fastlbp.store.gallery_file import DIGESTS
from fastlbp.workflows.choosing import same_features
from fastlbp.workflows.probes import Image, Probes, captures_of
from fastlbp.workflows.reading import Reader, holds_features, title_of

_LONGEST_NAME = 256

log = logging.getLogger("fastlbp")


class Taken(NamedTuple):
    """With one entry for each capture."""

    captures: list[Capture]
    templates: Array
    reasons: list[str | None]  # why it cannot be used
    digests: list[int]


def checked_name(identity: object) -> str:
    if not (isinstance(identity, str) and identity.strip() and identity.isprintable()):
        raise InputError(f"an identity is a name of printable text, not {identity!r}")
    if len(identity) > _LONGEST_NAME:
        raise InputError(f"an identity has at most {_LONGEST_NAME} characters, not {len(identity):,}")
    return str(identity)


def each_image(images: Any) -> list[Image]:
    """One image, a stack or a list of them, as a list."""
    return [images] if isinstance(images, str | os.PathLike) else list(as_frames(images))


def taken(settings: Settings, images: list[Image], channels: str | None, landmarks: Any) -> Taken:
    with_landmarks(settings.roi.mode or "none", landmarks)
    captures, method = captures_of(images, channels, landmarks), settings.method
    found = Probes(captures, settings.acquisition).acquired().found
    templates = features_of(method, found, settings.prototype)
    reasons = [one or other for one, other in zip(found.refusals(method), _faults(settings, templates), strict=True)]
    return Taken(captures, templates, reasons, found.digests)


def one_hand(settings: Settings, identity: str, images: Any, channels: str | None, landmarks: Any) -> Entries:
    """Any capture that cannot be used is an error."""
    identity = checked_name(identity)
    if not (images := each_image(images)):
        raise InputError(f"{identity} is not enrolled: there are no images")
    captures, templates, reasons, digests = taken(settings, images, channels, landmarks)
    names = [capture.name for capture in captures]
    if unusable := [f"{name} cannot be used: {reason}" for name, reason in zip(names, reasons, strict=True) if reason]:
        raise InputError(f"{identity} is not enrolled: " + "\n  ".join(unusable))
    files = [xxh3_128_digest(one.content) if isinstance(one.content, bytes) else b"" for one in captures]
    return _entries([identity] * len(names), names, digests, files, templates)


def database(settings: Settings, data: Any, reader: Reader) -> tuple[Entries, list[tuple[str, str, str]]]:
    """The captures that can be used, by identity; and the identity, name and reason of each other."""
    if holds_features(data):
        found, files = data if isinstance(data, FeatureSet) else reader.features(data), {}
        try:
            templates = _stored_templates(settings, found, title_of(data))
        finally:
            if found is not data:
                found.close()
    else:
        dataset = _dataset(settings, data, reader)
        found = reader.extract(dataset, [settings.method])
        templates, paths = found.features[settings.method][:], dict(zip(dataset.names, dataset.paths, strict=True))
        files = {name: xxh3_128_digest(read_bytes(paths[name])) for name in found.names}
    reader.announce(found)
    identities = [checked_name(label) for label in found.labels.astype(str).tolist()]
    reasons = [found.reasons.get(row, fault) for row, fault in enumerate(_faults(settings, templates))]
    entries = _entries(identities, found.names, found.digests, [files.get(n, b"") for n in found.names], templates)
    order = np.argsort(identities, kind="stable")
    unusable = [(identities[row], found.names[row], reason) for row, reason in enumerate(reasons) if reason]
    return entries.take(order[np.array([reasons[row] is None for row in order], bool)]), unusable


def _dataset(settings: Settings, data: Any, reader: Reader) -> Dataset:
    with_landmarks(settings.roi.mode or "none", reader.landmarks)
    dataset = reader.dataset(data)
    if settings.roi.mode is None and dataset.roi.mode not in (None, "none"):
        raise InputError(f'{title_of(data)} needs roi="{dataset.roi.mode}", and the gallery was made for ROIs')
    given = {field.name: getattr(dataset, field.name) for field in fields(dataset)}
    return replace(_ForDecisions(**given), roi=settings.roi, preset=settings.preset, assess=True)


class _ForDecisions(Dataset):
    """No threshold holds for a whole hand that stands for an ROI, so here it fails."""

    @property
    def acquisition(self) -> Acquisition:
        return replace(super().acquisition, whole_hands=False)


def _stored_templates(settings: Settings, data: FeatureSet, title: str) -> Array:
    method = settings.method
    held = [rows for one, rows in data.features.items() if one and same_features(one, method)]
    if data.roi is None or not held:
        raise InputError(f"{title} does not hold {method.name} with the gallery's parameters")
    theirs, ours = (replace(roi, mode=roi.mode or "none") for roi in (data.roi, settings.roi))
    templates, like = held[0][:], settings.prototype
    if (theirs, data.preset, templates.dtype, templates.shape[1:]) != (
        ours,
        settings.preset,
        like.dtype,
        like.shape[1:],
    ):
        raise InputError(
            f'{title} was not made as the gallery is, with roi="{ours.mode}", size={ours.size}, window={ours.window} '
            f'and preset="{settings.preset}"; extract it again'
        )
    if not data.assessed:
        log.warning("The captures in %s were not judged, so flawed ones are enrolled too.", title)
    return np.asarray(templates)


def _faults(settings: Settings, templates: Array) -> list[str | None]:
    """What the features show, where the captures seemed usable."""
    faults: list[str | None] = [Flaw.EMPTY.value if blank else None for blank in settings.method.blank(templates)]
    for row in np.flatnonzero(~np.isfinite(templates).all(axis=1)) if templates.dtype.kind == "f" else ():
        faults[row] = "its features hold NaN or infinity"
    return faults


def _entries(identities: list[str], images: list[str], rois: Any, files: list[bytes], templates: Array) -> Entries:
    digests = np.zeros(len(images), DIGESTS)
    digests["roi"], digests["file"] = np.array(rois, np.uint64), np.array(files, "S16").view("V16")
    return Entries(np.array(identities, object), np.array(images, object), digests, templates)
