"""Feature files. docs/files.md describes the format; every later release must open this one."""

import json
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp import __version__
from fastlbp.arrays import Array, Features
from fastlbp.captures.roi import Roi
from fastlbp.errors import InputError
from fastlbp.methods.base import Method
from fastlbp.methods.custom import description, stored_method
from fastlbp.methods.table import METHODS, method_class
from fastlbp.store import hdf5
from fastlbp.store.atomic import PartialFile, atomic_file, nameless_file, remove_partials
from fastlbp.store.feature_set import FeatureSet
from fastlbp.store.stored_rows import RowWriter, StoredRows

FORMAT = "fastlbp features"
FORMAT_VERSION = 2


class FeatureWriter:
    def __init__(self, target: PartialFile, file: Any, methods: Sequence[Method], prototypes: list[Array]) -> None:
        self._target, self._file, self._methods = target, file, methods
        self._rows = []
        self.features: dict[Method | None, Features] = {}  # to read back, once the file is complete
        with target.holding_interrupts():
            for number, (method, prototype) in enumerate(zip(methods, prototypes, strict=True)):
                group = file.create_group(f"more/{number}") if number else file
                _set_texts(group, method=method.name, parameters=json.dumps(method.parameters(), default=repr))
                group.attrs["method_version"] = method.version
                if not method.built_in:
                    group.create_dataset("custom", data=hdf5.fixed_text([description(method)]), fletcher32=True)
                self._rows.append(RowWriter(group, prototype))

    def append(self, features: list[Array]) -> None:
        with self._target.holding_interrupts():
            for writer, rows in zip(self._rows, features, strict=True):
                writer.append(rows)

    def finish(self, about: FeatureSet) -> None:
        assert about.roi is not None
        columns: dict[str, Any] = {
            "paths": about.names,
            "labels": about.labels,
            "sessions": about.sessions,
            "sides": about.sides,
            "skipped": about.skipped or None,
            "failed": [about.reasons.get(row, "") for row in range(len(about))] if about.reasons else None,
        }
        with self._target.holding_interrupts():
            for writer in self._rows:
                writer.close()
            self._file.attrs.update(format_version=FORMAT_VERSION, assessed=int(about.assessed))
            _set_texts(self._file, format=FORMAT, written_by=f"fastlbp {__version__}", layout=about.layout)
            _set_texts(self._file, roi=json.dumps(asdict(about.roi)), preset=about.preset)
            self._file.create_dataset("digests", data=about.digests, fletcher32=True)
            for name, texts in columns.items():
                if texts is not None:
                    self._file.create_dataset(name, data=hdf5.fixed_text(texts), fletcher32=True)

    def read_back(self, found: FeatureSet) -> None:
        self.features = {method: found.features[method] for method in self._methods}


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
    writer.read_back(open_features(path))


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
    writer.read_back(_read(file, folder))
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
    """Open a feature file of this or any earlier release.

    Parameters
    ----------
    path : path
        A file that `extract` wrote.

    Returns
    -------
    FeatureSet
        Its features stay on disk until they are used.

    Examples
    --------
    >>> fastlbp.extract(fastlbp.load_dataset("palms/"), fastlbp.LOBP(), out="lobp.h5").close()
    >>> with fastlbp.open_features("lobp.h5") as stored:
    ...     [method.name for method in stored.features]
    ['lobp']
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        return _read(hdf5.open_to_read(path), path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except hdf5.DAMAGE as error:
        raise InputError(f"{path}: the feature file is damaged or cut short ({error})") from None


def _method(group: Any) -> Method:
    name, parameters = (hdf5.read_text(group.attrs[key]) for key in ("method", "parameters"))
    version = int(group.attrs["method_version"])
    if "custom" in group:
        return stored_method(name, version, parameters, hdf5.read_text(group["custom"][0]))
    if name not in METHODS and group.file.attrs["format_version"] == 1:  # which did not describe a user's method
        return stored_method(name, version, parameters, json.dumps({"metric": "chi2", "matching": []}))
    if version > (kind := method_class(name)).version:
        raise InputError(f"version {version} of {name} is newer than this release's; upgrade fastlbp")
    return kind(**json.loads(parameters))


def _read(file: Any, path: Path) -> FeatureSet:
    if "format" not in file.attrs or hdf5.read_text(file.attrs["format"]) != FORMAT:
        raise InputError("not a feature file of fastlbp; save other features as .npz")
    if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
        raise InputError(f"format version {version} is newer than this release's {FORMAT_VERSION}; upgrade fastlbp")

    def texts(name: str) -> Any:
        return np.array([hdf5.read_text(text) for text in file[name][:]], np.str_) if name in file else None

    features: dict[Method | None, Features] = {}
    for group in [file, *(file[f"more/{k + 1}"] for k in range(len(file["more"]) if "more" in file else 0))]:
        method, version = _method(group), int(group.attrs["method_version"])
        features[method] = StoredRows(group, path, partial(method.upgraded, version=version))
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
        reasons={row: text for row, text in enumerate(texts("failed").tolist() if "failed" in file else ()) if text},
        assessed=bool(file.attrs.get("assessed", False)),
    )
    columns = found.names, found.sessions, found.sides, found.digests, *features.values()
    if any(column is not None and len(column) != len(found) for column in columns):
        raise ValueError("its arrays differ in length")
    return found
