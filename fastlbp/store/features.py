"""A set of features with their labels, and the file that stores it.

docs/files.md describes the format, which every later release must open.
"""

import json
import math
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from isal import isal_zlib
from xxhash import xxh3_64_intdigest, xxh3_128, xxh3_128_hexdigest

from fastlbp import __version__
from fastlbp.arrays import Array, Features, LazyRows, PickedRows
from fastlbp.captures.roi import Roi
from fastlbp.errors import InputError
from fastlbp.methods import METHODS, method_class
from fastlbp.methods.base import Method
from fastlbp.methods.custom import FunctionCoding, FunctionMethod, StoredMethod, description, stored_method
from fastlbp.store.files import (
    HDF5_ERRORS,
    PartialFile,
    atomic_file,
    create_hdf5,
    nameless_file,
    open_hdf5,
    remove_partials,
)
from fastlbp.store.signatures import signature_of
from fastlbp.threads import thread_map

_CHUNK_BYTES = 1 << 16
_CHUNKS_A_TASK = 32
_DAMAGE: tuple[Any, ...] = (*HDF5_ERRORS, isal_zlib.error)

FORMAT = "fastlbp features"
FORMAT_VERSION = 2

Batch = dict[Method, Array]  # each method's features of the same images


class _ByMethod(dict[Any, Any]):
    """Features by their method. A user's function, or the user's method that made a file, serves as a key too."""

    def __missing__(self, key: Any) -> Features:
        wanted = FunctionMethod(key) if callable(key) and not isinstance(key, type) else key
        for method, rows in self.items() if isinstance(wanted, Method) else ():
            source = method.source if isinstance(method, FunctionCoding) else method
            if source == wanted or (isinstance(method, StoredMethod) and method.stands_for(wanted)):
                return rows
        raise KeyError(key)


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """Features with their labels, from `extract` or `open_features`. Every array has one row for each image.

    It is a context manager that closes its file.

    Attributes
    ----------
    features : dict
        By method; other people's features are under None. Those of a file stay on disk, and `[:]` loads them.
    names, labels, sessions, sides
        As in `Dataset`.
    skipped : list of str
        The unreadable files that were left out, each with its cause.
    computed : int
        How many images were decoded because the cache did not have their features.

    Examples
    --------
    >>> with fastlbp.extract(fastlbp.load_dataset("palms/"), fastlbp.BOCV(), out="bocv.h5") as stored:
    ...     templates = stored.features[fastlbp.BOCV()][:]
    """

    features: dict[Any, Any] = field(repr=False)
    names: list[str] = field(repr=False)
    labels: Array = field(repr=False)
    sessions: Array | None = field(repr=False)
    sides: Array | None = field(repr=False)
    digests: Array = field(repr=False)  # uint64, of each ROI's pixels, so equal ones are duplicates
    layout: str
    roi: Roi | None = None
    preset: str = "palm"
    skipped: list[str] = field(default_factory=list, repr=False)
    computed: int = 0
    reasons: dict[int, str] = field(default_factory=dict, repr=False)  # by row, why a capture failed
    assessed: bool = True
    by_landmarks: bool | None = None  # whether given landmarks placed the ROIs; older files do not say

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", _ByMethod(self.features))

    def __len__(self) -> int:
        return len(self.labels)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file, if there is one. Features that were loaded stay valid."""
        for rows in self.features.values():
            if isinstance(rows, StoredRows):
                rows.close()

    @property
    def failed(self) -> dict[str, str]:
        """The name of each capture that could not be used, with the reason."""
        return {self.names[row]: reason for row, reason in sorted(self.reasons.items())}

    @property
    def failed_rows(self) -> Array:
        """The mask of the captures that could not be used."""
        return np.isin(np.arange(len(self)), list(self.reasons))

    def failed_under(self, method: Method | None) -> Array | None:
        """Mark the captures that a method cannot use, or give None if its features show that themselves.

        A method that tolerates some flaws may use a capture that is listed because another method refused it.
        """
        return None if method and method.tolerates else self.failed_rows

    def subset(self, rows: Array) -> "FeatureSet":
        """Give the images in these rows, in that order. Their features are not copied."""
        places = {row: place for place, row in enumerate(rows.tolist())}
        columns = {name: getattr(self, name) for name in ("labels", "sessions", "sides", "digests")}
        return replace(
            self,
            features={method: PickedRows([features], rows) for method, features in self.features.items()},
            names=[self.names[row] for row in rows],
            reasons={places[row]: reason for row, reason in self.reasons.items() if row in places},
            **{name: column[rows] for name, column in columns.items() if column is not None},
        )

    def duplicates(self) -> list[list[int]]:
        """List the groups of rows whose pixels are the same."""
        _, groups, sizes = np.unique(self.digests, return_inverse=True, return_counts=True)
        members: dict[int, list[int]] = {}
        for row in np.flatnonzero(sizes[groups] > 1).tolist():
            members.setdefault(groups[row], []).append(row)
        return list(members.values())

    def digest(self) -> str:
        """Give a digest of the images, their labels and their capture sessions."""
        digest = xxh3_128(self.digests.astype("<u8").tobytes())
        for column in (self.labels, self.sessions):
            digest.update(repr(None if column is None else column.tolist()).encode())
        return digest.hexdigest()


class _RowWriter:
    """Appends rows to the dataset `features` of a group, and writes the checksum of each chunk beside it.

    The chunks are ordinary gzip chunks, which any HDF5 reader opens. They are compressed here, and decompressed in
    `StoredRows`, because HDF5 would do that on one thread and several times more slowly.
    """

    def __init__(self, group: Any, prototype: Array) -> None:
        shape = prototype.shape[1:]
        self._chunk = max(1, _CHUNK_BYTES // (prototype.itemsize * math.prod(shape)))
        self._group, self._pending = group, prototype[:0]
        self._checksums: list[int] = []
        self._dataset = group.create_dataset(
            "features",
            (0, *shape),
            prototype.dtype,
            maxshape=(None, *shape),
            chunks=(self._chunk, *shape),
            compression="gzip",
        )

    def append(self, rows: Array) -> None:
        self._dataset.resize(len(self._dataset) + len(rows), axis=0)
        rows = np.concatenate([self._pending, rows]) if len(self._pending) else rows
        whole = len(rows) - len(rows) % self._chunk
        self._write(rows[:whole])
        self._pending = rows[whole:].copy()

    def close(self) -> None:
        filling = np.zeros((-len(self._pending) % self._chunk, *self._pending.shape[1:]), self._pending.dtype)
        self._write(np.concatenate([self._pending, filling]))
        self._group.create_dataset("checksums", data=np.array(self._checksums, "<u8"), fletcher32=True)

    def _write(self, rows: Array) -> None:
        def pack(first: int) -> list[tuple[bytes, int]]:
            starts = range(first, min(first + task, len(rows)), self._chunk)
            chunks = [rows[start : start + self._chunk].tobytes() for start in starts]
            return [(isal_zlib.compress(chunk, 1), xxh3_64_intdigest(chunk)) for chunk in chunks]

        task = _CHUNKS_A_TASK * self._chunk
        for packed in thread_map(pack, range(0, len(rows), task)):
            for data, checksum in packed:
                corner = len(self._checksums) * self._chunk, *[0] * (rows.ndim - 1)
                self._dataset.id.write_direct_chunk(corner, data)
                self._checksums.append(checksum)


class StoredRows(LazyRows):
    """Features that stay on disk. `verify`, `identify` and `search` read them in blocks.

    `upgrade` converts rows that an earlier release stored to the present form.
    """

    def __init__(self, group: Any, path: Path, upgrade: Callable[[Array], Array]) -> None:
        self._dataset, self._checksums, self._path = group["features"], group["checksums"][:], path
        self.shape, self._stored_type, self._upgrade = self._dataset.shape, self._dataset.dtype, upgrade
        self.dtype = upgrade(np.empty((0, *self.shape[1:]), self._stored_type)).dtype
        self._chunk = self._dataset.chunks[0]
        if len(self._checksums) != -(-len(self) // self._chunk):
            raise ValueError("the checksums do not cover the features")

    def close(self) -> None:
        if self._dataset:
            self._dataset.file.close()

    def digest(self) -> str:
        return xxh3_128_hexdigest(self._checksums.tobytes())

    def __getitem__(self, index: slice | Array) -> Array:
        if not self._dataset:
            raise InputError(f"{self._path}: the feature file has been closed")
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.arange(len(self))[index]
        out = np.empty((rows.size, *self.shape[1:]), self._stored_type)
        chunks, within = np.divmod(rows.reshape(-1), self._chunk)
        order = np.argsort(chunks, kind="stable")
        numbers, starts = np.unique(chunks[order], return_index=True)
        ends = [*starts[1:], rows.size]

        def read(first: int) -> None:
            for k in range(first, min(first + _CHUNKS_A_TASK, len(numbers))):
                wanted = order[starts[k] : ends[k]]
                chunk = self._read_chunk(numbers[k])
                out[wanted] = chunk if self._chunk == 1 else chunk[within[wanted]]

        thread_map(read, range(0, len(numbers), _CHUNKS_A_TASK))
        return self._upgrade(out).reshape(*rows.shape, *self.shape[1:])

    def _read_chunk(self, number: int) -> Array:
        size = self._chunk * self._stored_type.itemsize * math.prod(self.shape[1:])
        try:
            _, packed = self._dataset.id.read_direct_chunk((number * self._chunk, *[0] * (len(self.shape) - 1)))
            data = isal_zlib.decompress(packed, bufsize=size)
            if xxh3_64_intdigest(data) == self._checksums[number]:
                return np.frombuffer(data, self._stored_type).reshape(self._chunk, *self.shape[1:])
        except _DAMAGE:
            pass
        raise InputError(f"{self._path}: the feature file is damaged at row {number * self._chunk}; extract it again")


def write_features(
    path: Path | None, prototypes: dict[Method, Array], batches: Iterable[Batch], describe: Callable[[], FeatureSet]
) -> FeatureSet:
    """Write a feature file, and give its features, which stay on disk. Only a feature file is ever replaced.

    `prototypes` has an empty array of each method's rows. `describe` is called after the last batch, and gives all but
    the features. With no `path` the file has no name, so that not even a killed run leaves templates behind.
    """
    if path is None:
        folder = Path(tempfile.gettempdir())
        try:
            described = _write(target := nameless_file(), prototypes, batches, describe)
        except OSError as error:
            raise InputError(f"features cannot be kept in {folder} (set TMPDIR): {error.strerror or error}") from None
        stored = _read(file := open_hdf5(target), folder)
        _close_after_use(list(stored.features.values()), file, target)
    else:
        if path.exists() and not _is_feature_file(path):
            raise InputError(f"{path} exists and is not a feature file; remove it or choose another name")
        try:
            with atomic_file(path, durable=True) as target:
                described = _write(target, prototypes, batches, describe)
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror or error}") from None
        remove_partials(path)
        stored = open_features(path)
    return replace(described, features={method: stored.features[method] for method in prototypes})


def _write(
    target: PartialFile, prototypes: dict[Method, Array], batches: Iterable[Batch], describe: Callable[[], FeatureSet]
) -> FeatureSet:
    with create_hdf5(target) as file:
        writers, groups = {}, {}
        with target.holding_interrupts():
            for number, (method, prototype) in enumerate(prototypes.items()):
                groups[method] = file.create_group(f"more/{number}") if number else file
                writers[method] = _RowWriter(groups[method], prototype)
        for batch in batches:
            with target.holding_interrupts():
                for method, writer in writers.items():
                    writer.append(batch[method])
            del batch  # before the next one is computed
        described = describe()
        with target.holding_interrupts():
            for method, writer in writers.items():
                writer.close()
                _write_method(groups[method], method, described)
            _write_description(file, described)
    return described


def _write_method(group: Any, method: Method, data: FeatureSet) -> None:
    assert data.roi is not None
    _set_texts(group, method=method.name, parameters=json.dumps(method.parameters(), default=repr))
    group.attrs["method_version"] = method.version
    if not method.built_in:
        about = json.loads(description(method))
        with suppress(Exception):  # a method that fails on made-up images must not lose its real features
            about["signature"] = signature_of(method, data.roi.size)
        _write_texts(group, "custom", [json.dumps(about)])


def _write_description(file: Any, data: FeatureSet) -> None:
    assert data.roi is not None
    file.attrs.update(format_version=FORMAT_VERSION, assessed=int(data.assessed))
    file.attrs["by_landmarks"] = int(bool(data.by_landmarks))
    _set_texts(file, format=FORMAT, written_by=f"fastlbp {__version__}", layout=data.layout)
    _set_texts(file, roi=json.dumps(asdict(data.roi)), preset=data.preset)
    file.create_dataset("digests", data=data.digests, fletcher32=True)
    columns: dict[str, Any] = {
        "paths": data.names,
        "labels": data.labels,
        "sessions": data.sessions,
        "sides": data.sides,
        "skipped": data.skipped or None,
        "failed": [data.reasons.get(row, "") for row in range(len(data))] if data.reasons else None,
    }
    for name, texts in columns.items():
        if texts is not None:
            _write_texts(file, name, texts)


def _write_texts(group: Any, name: str, texts: Iterable[str]) -> None:
    """Store UTF-8 of fixed length, because strings of variable length lie in a heap that has no checksum."""
    import h5py

    encoded = np.array([text.encode() for text in texts], np.bytes_)
    group.create_dataset(
        name, data=encoded.astype(h5py.string_dtype("utf-8", max(encoded.itemsize, 1))), fletcher32=True
    )


def _set_texts(group: Any, **texts: str) -> None:
    for name, text in texts.items():
        group.attrs[name] = np.bytes_(text.encode())


def _read_text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _close_after_use(users: list[StoredRows], file: Any, target: PartialFile) -> None:
    """Close a nameless file when the last of its users is gone, or else at exit.

    HDF5 crashes if it still holds a Python file after the interpreter has ended.
    """
    remaining = len(users)

    def release() -> None:
        nonlocal remaining
        remaining -= 1
        if not remaining:
            file.close()
            target.close()

    for rows in users:
        weakref.finalize(rows, release)


def is_hdf5(path: Path) -> bool:
    """Tell an HDF5 file by its name, so that a damaged one is reported as such, or else by its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in (".h5", ".hdf5") or file.read(4) == b"\x89HDF"


def _is_feature_file(path: Path) -> bool:
    try:
        with open_hdf5(path) as file:
            return _read_text(file.attrs["format"]) == FORMAT
    except HDF5_ERRORS:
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
        return _read(open_hdf5(path), path)
    except InputError as error:  # HDF5_ERRORS would catch it too
        raise InputError(f"{path}: {error}") from None
    except HDF5_ERRORS as error:
        raise InputError(f"{path}: the feature file is damaged or cut short ({error})") from None


def _read_method(group: Any) -> Method:
    name, parameters = (_read_text(group.attrs[key]) for key in ("method", "parameters"))
    version = int(group.attrs["method_version"])
    if "custom" in group:
        return stored_method(name, version, parameters, _read_text(group["custom"][0]))
    if name not in METHODS and group.file.attrs["format_version"] == 1:  # format 1 did not describe a user's method
        return stored_method(name, version, parameters, json.dumps({"metric": "chi2", "matching": []}))
    if version > (kind := method_class(name)).version:
        raise InputError(f"version {version} of {name} is newer than this release's; upgrade fastlbp")
    return kind(**json.loads(parameters))


def _read(file: Any, path: Path) -> FeatureSet:
    if "format" not in file.attrs or _read_text(file.attrs["format"]) != FORMAT:
        raise InputError("it is not a feature file of fastlbp; save other features as .npz")
    if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
        raise InputError(f"format version {version} is newer than this release's {FORMAT_VERSION}; upgrade fastlbp")

    def texts(name: str) -> Any:
        return np.array([_read_text(text) for text in file[name][:]], np.str_) if name in file else None

    features: dict[Method | None, Features] = {}
    for group in [file, *(file[f"more/{k + 1}"] for k in range(len(file["more"]) if "more" in file else 0))]:
        method, version = _read_method(group), int(group.attrs["method_version"])
        features[method] = StoredRows(group, path, partial(method.upgraded, version=version))
    data = FeatureSet(
        features,
        texts("paths").tolist(),
        texts("labels"),
        texts("sessions"),
        texts("sides"),
        file["digests"][:],
        _read_text(file.attrs["layout"]),
        Roi(**json.loads(file.attrs["roi"])),
        _read_text(file.attrs["preset"]),
        texts("skipped").tolist() if "skipped" in file else [],
        reasons={row: text for row, text in enumerate(texts("failed").tolist() if "failed" in file else ()) if text},
        assessed=bool(file.attrs.get("assessed", False)),
        by_landmarks=bool(file.attrs["by_landmarks"]) if "by_landmarks" in file.attrs else None,
    )
    columns = data.names, data.sessions, data.sides, data.digests, *features.values()
    if any(column is not None and len(column) != len(data) for column in columns):
        raise ValueError("its arrays differ in length")
    return data
