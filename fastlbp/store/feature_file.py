"""Feature files. docs/files.md describes the format; every later release must open this one."""

import json
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp import __version__
from fastlbp.arrays import Array
from fastlbp.captures.roi import Roi
from fastlbp.errors import InputError
from fastlbp.methods.base import Method
from fastlbp.methods.table import method_class
from fastlbp.store import hdf5
from fastlbp.store.atomic import PartialFile, atomic_file, nameless_file, remove_partials
from fastlbp.store.feature_set import FeatureSet
from fastlbp.store.stored_rows import RowWriter, StoredRows

FORMAT = "fastlbp features"
FORMAT_VERSION = 1


class FeatureWriter:
    def __init__(self, target: PartialFile, file: Any, methods: Sequence[Method], prototypes: list[Array]) -> None:
        self._target, self._file = target, file
        self._rows = []
        self.features: dict[Method | None, Array | StoredRows] = {}  # to read back, once the file is complete
        for number, (method, like) in enumerate(zip(methods, prototypes, strict=True)):
            group = file.create_group(f"more/{number}") if number else file
            _set_texts(group, method=method.name, parameters=json.dumps(method.parameters()))
            group.attrs["method_version"] = method.version
            self._rows.append(RowWriter(group, like))

    def append(self, features: list[Array]) -> None:
        for writer, rows in zip(self._rows, features, strict=True):
            writer.append(rows)
        self._target.check()

    def finish(self, about: FeatureSet) -> None:
        assert about.roi is not None
        for writer in self._rows:
            writer.close()
        self._file.attrs["format_version"] = FORMAT_VERSION
        _set_texts(self._file, format=FORMAT, written_by=f"fastlbp {__version__}", layout=about.layout)
        _set_texts(self._file, roi=json.dumps(asdict(about.roi)), preset=about.preset)
        self._file.create_dataset("digests", data=about.digests, fletcher32=True)
        columns: dict[str, Any] = {"paths": about.names, "labels": about.labels, "sessions": about.sessions}
        for name, texts in {**columns, "sides": about.sides, "skipped": about.skipped or None}.items():
            if texts is not None:
                self._file.create_dataset(name, data=hdf5.fixed_text(texts), fletcher32=True)


def _set_texts(group: Any, **texts: str) -> None:
    for name, text in texts.items():
        group.attrs[name] = np.bytes_(text.encode())


@contextmanager
def writing_features(path: Path, methods: Sequence[Method], prototypes: list[Array]) -> Iterator[FeatureWriter]:
    """Replaces `path` at the end, and only if it is itself a feature file."""
    if path.exists() and not _is_feature_file(path):
        raise InputError(f"{path} exists and is not a feature file; remove it or choose another name")
    try:
        with atomic_file(path, durable=True) as target, hdf5.create(target) as file:
            yield (writer := FeatureWriter(target, file, methods, prototypes))
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from None
    remove_partials(path)
    writer.features = open_features(path).features


@contextmanager
def writing_scratch(methods: Sequence[Method], prototypes: list[Array]) -> Iterator[FeatureWriter]:
    """A feature file with no name, so that not even a killed run leaves templates behind."""
    folder = Path(tempfile.gettempdir())
    try:
        target = nameless_file()
        try:
            with hdf5.create(target) as file:
                yield (writer := FeatureWriter(target, file, methods, prototypes))
        finally:
            target.check()
    except OSError as error:
        raise InputError(f"features cannot be kept in {folder} (set TMPDIR): {error.strerror or error}") from None
    file = hdf5.open_to_read(target)
    writer.features = _read(file, folder).features
    in_use = list(map(id, writer.features.values()))

    def release() -> None:
        in_use.pop()
        if not in_use:
            file.close()
            target.close()

    # These also run at exit: HDF5 crashes if it still holds a Python file after the interpreter has ended.
    for rows in writer.features.values():
        weakref.finalize(rows, release)


def is_hdf5(path: Path) -> bool:
    """By its name, so that a damaged file is reported as one, or else by its signature."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in (".h5", ".hdf5") or file.read(4) == b"\x89HDF"


def _is_feature_file(path: Path) -> bool:
    try:
        with hdf5.open_to_read(path) as file:
            return hdf5.read_text(file.attrs["format"]) == FORMAT
    except hdf5.DAMAGE:
        return False


def open_features(path: str | Path) -> FeatureSet:
    """Open a feature file. Its features stay on disk until they are used."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return _read(hdf5.open_to_read(path), path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except hdf5.DAMAGE as error:
        raise InputError(f"{path}: the feature file is damaged or cut short ({error})") from None


def _read(file: Any, path: Path) -> FeatureSet:
    if "format" not in file.attrs or hdf5.read_text(file.attrs["format"]) != FORMAT:
        raise InputError("not a feature file of fastlbp; save other features as .npz")
    if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
        raise InputError(f"format version {version} is newer than this release's {FORMAT_VERSION}; upgrade fastlbp")

    def texts(name: str) -> Any:
        return np.array([hdf5.read_text(text) for text in file[name][:]], np.str_) if name in file else None

    features: dict[Method | None, Array | StoredRows] = {}
    for group in [file, *(file[f"more/{k + 1}"] for k in range(len(file["more"]) if "more" in file else 0))]:
        kind = method_class(hdf5.read_text(group.attrs["method"]))
        if (version := int(group.attrs["method_version"])) > kind.version:
            raise InputError(f"version {version} of {kind.name} is newer than this release's; upgrade fastlbp")
        features[kind(**json.loads(group.attrs["parameters"]))] = StoredRows(group, path)
    found = FeatureSet(
        features,
        texts("paths").tolist(),
        texts("labels"),
        texts("sessions"),
        texts("sides"),
        file["digests"][:],
        hdf5.read_text(file.attrs["layout"]),
        Roi(**json.loads(file.attrs["roi"])),
        hdf5.read_text(file.attrs["preset"]),
        texts("skipped").tolist() if "skipped" in file else [],
    )
    columns = found.names, found.sessions, found.sides, found.digests, *features.values()
    if any(column is not None and len(column) != len(found) for column in columns):
        raise ValueError("its arrays differ in length")
    return found
