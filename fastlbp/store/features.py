"""A set of features with their labels, and the file that stores it.

docs/files.md describes the format, which every later release must open.
"""

import json
import math
import tempfile
import weakref
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import chain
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
from fastlbp.methods.custom import (
    FunctionCoding,
    FunctionMethod,
    StoredMethod,
    description,
    signature_of,
    stored_method,
)
from fastlbp.resources import require_disk
from fastlbp.store.files import (
    HDF5_ERRORS,
    PartialFile,
    atomic_file,
    create_hdf5,
    nameless_file,
    open_hdf5,
    remove_partials,
)
from fastlbp.threads import thread_map

_CHUNK_BYTES = 1 << 16
_CHUNKS_A_TASK = 32
_DAMAGE: tuple[Any, ...] = (*HDF5_ERRORS, isal_zlib.error)
_BEST_COMPRESSION = 0.15  # the share of their size to which sparse histograms shrink

FORMAT = "fastlbp features"
FORMAT_VERSION = 2

Batch = dict[Method, Array]  # each method's features of the same images


class _ByMethod(dict[Any, Any]):
    """Features by their method. They can also be looked up by the user's own function or method that made them."""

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
        The features of each method. Other people's features have the key None. Those of a file stay on disk, and `[:]`
        loads them.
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
    label_parts: Array | None = field(default=None, repr=False)  # as in `Labelled`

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
                rows.file.close()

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
        columns = {name: getattr(self, name) for name in ("labels", "sessions", "sides", "digests", "label_parts")}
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


def _map_chunks(function: Callable[[int], Any], count: int) -> list[Any]:
    """Call `function` for each of `count` chunks, on all threads. One chunk is too little work for a task."""
    tasks = [range(count)[first : first + _CHUNKS_A_TASK] for first in range(0, count, _CHUNKS_A_TASK)]
    return list(chain.from_iterable(thread_map(lambda task: list(map(function, task)), tasks)))


class _RowWriter:
    """Appends rows to the dataset `features` of a group, and writes the checksum of each chunk beside it.

    The chunks are ordinary gzip chunks, which any HDF5 reader opens. They are compressed here, and decompressed in
    `StoredRows`, because HDF5 would do that on one thread and several times more slowly.
    """

    def __init__(self, group: Any, like: Array) -> None:
        shape = like.shape[1:]
        self.group, self._pending = group, np.empty((0, *shape), like.dtype)
        self._chunk = max(1, _CHUNK_BYTES // (like.itemsize * math.prod(shape)))
        self._checksums: list[int] = []
        storage = {"maxshape": (None, *shape), "chunks": (self._chunk, *shape), "compression": "gzip"}
        self._dataset = group.create_dataset("features", (0, *shape), like.dtype, **storage)

    def append(self, rows: Array) -> None:
        self._dataset.resize(len(self._dataset) + len(rows), axis=0)
        self._write(rows)

    def close(self) -> None:
        """Fill the last chunk with zeros, and write the checksums."""
        self._write(np.zeros((-len(self._pending) % self._chunk, *self._pending.shape[1:]), self._pending.dtype))
        self.group.create_dataset("checksums", data=np.array(self._checksums, "<u8"), fletcher32=True)

    def _write(self, rows: Array) -> None:
        """Write whole chunks, and keep the remaining rows for the next call."""
        rows = np.concatenate([self._pending, rows]) if len(self._pending) else rows
        count = len(rows) // self._chunk

        def compress(number: int) -> tuple[bytes, int]:
            data = rows[number * self._chunk : (number + 1) * self._chunk].tobytes()
            return isal_zlib.compress(data, 1), xxh3_64_intdigest(data)

        for data, checksum in _map_chunks(compress, count):
            self._dataset.id.write_direct_chunk((len(self._checksums) * self._chunk, *[0] * (rows.ndim - 1)), data)
            self._checksums.append(checksum)
        self._pending = rows[count * self._chunk :].copy()


class StoredRows(LazyRows):
    """Features that stay on disk. `verify`, `identify` and `search` read them in blocks.

    `upgrade` converts rows that an earlier release stored to the present form.
    """

    def __init__(self, file: Any, group: Any, path: Path, upgrade: Callable[[Array], Array]) -> None:
        self.file, self._path, self._upgrade = file, path, upgrade
        self._dataset, self._checksums = group["features"], group["checksums"][:]
        self.shape, self._stored_type, self._chunk = self._dataset.shape, self._dataset.dtype, self._dataset.chunks[0]
        self.dtype = upgrade(np.empty((0, *self.shape[1:]), self._stored_type)).dtype
        if len(self._checksums) != math.ceil(len(self) / self._chunk):
            raise ValueError("the checksums do not cover the features")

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

        def read(k: int) -> None:
            wanted, chunk = order[starts[k] : ends[k]], self._read_chunk(numbers[k])
            out[wanted] = chunk if self._chunk == 1 else chunk[within[wanted]]

        _map_chunks(read, len(numbers))
        return self._upgrade(out).reshape(*rows.shape, *self.shape[1:])

    def _read_chunk(self, number: int) -> Array:
        size = self._chunk * self._stored_type.itemsize * math.prod(self.shape[1:])
        with suppress(*_DAMAGE):
            _, compressed = self._dataset.id.read_direct_chunk((number * self._chunk, *[0] * (len(self.shape) - 1)))
            data = isal_zlib.decompress(compressed, bufsize=size)
            if xxh3_64_intdigest(data) == self._checksums[number]:
                return np.frombuffer(data, self._stored_type).reshape(self._chunk, *self.shape[1:])
        raise InputError(f"{self._path}: the feature file is damaged at row {number * self._chunk}; extract it again")


def write_features(
    path: Path | None, size: int, batches: Iterable[Batch], describe: Callable[[], FeatureSet]
) -> FeatureSet:
    """Write features that would take `size` bytes in memory to a file, and give them as they are stored there.

    `describe` is called after the last batch, and gives all but the features. With no `path` the file has no name, so
    that not even a killed run leaves templates behind.
    """
    if path and path.exists() and not _is_feature_file(path):
        raise InputError(f"{path} exists and is not a feature file; remove it or choose another name")
    folder = path.parent if path else Path(tempfile.gettempdir())
    try:
        require_disk(folder, size * _BEST_COMPRESSION, "the feature file")
        with atomic_file(path, durable=True) if path else nullcontext(nameless_file()) as target:
            methods, data = _write(target, batches, describe)
    except OSError as error:
        problem = f"{path} cannot be written" if path else f"features cannot be kept in {folder} (set TMPDIR)"
        raise InputError(f"{problem}: {error.strerror or error}") from None
    if path:
        remove_partials(path)
        stored = open_features(path)
    else:
        stored = _read(file := open_hdf5(target), folder)
        # HDF5 crashes if it still holds a Python file after the interpreter has ended. So a second handle closes both
        # when the last rows are gone, or else at exit.
        weakref.finalize(file, _close, file.file, target)
    return replace(data, features={method: stored.features[method] for method in methods})


def _close(file: Any, target: PartialFile) -> None:
    file.close()
    target.close()


def _write(
    target: PartialFile, batches: Iterable[Batch], describe: Callable[[], FeatureSet]
) -> tuple[list[Method], FeatureSet]:
    writers: dict[Method, _RowWriter] = {}
    with create_hdf5(target) as file:
        for batch in batches:
            with target.holding_interrupts():
                for number, method in enumerate(batch):
                    if method not in writers:
                        group = file.create_group(f"more/{number}") if number else file
                        writers[method] = _RowWriter(group, batch[method])
                    writers[method].append(batch[method])
            del batch  # before the next one is computed
        data = describe()
        assert data.roi is not None
        with target.holding_interrupts():
            for method, writer in writers.items():
                writer.close()
                _write_method(writer.group, method, data.roi.size)
            _write_description(file, data, data.roi)
    return list(writers), data


def _write_method(group: Any, method: Method, size: int) -> None:
    parameters = json.dumps(method.parameters(), default=repr)
    _write_attributes(group, method=method.name, parameters=parameters, method_version=method.version)
    if not method.built_in:
        about = json.loads(description(method))
        with suppress(Exception):  # a method that fails on made-up images must not lose its real features
            about["signature"] = signature_of(method, size)
        _write_texts(group, custom=[json.dumps(about)])


def _write_description(file: Any, data: FeatureSet, roi: Roi) -> None:
    _write_attributes(file, format=FORMAT, format_version=FORMAT_VERSION, written_by=f"fastlbp {__version__}")
    _write_attributes(file, layout=data.layout, roi=json.dumps(asdict(roi)), preset=data.preset)
    _write_attributes(file, assessed=int(data.assessed), by_landmarks=int(bool(data.by_landmarks)))
    file.create_dataset("digests", data=data.digests, fletcher32=True)
    failed = [data.reasons.get(row, "") for row in range(len(data))] if data.reasons else None
    _write_texts(file, paths=data.names, labels=data.labels, sessions=data.sessions, sides=data.sides)
    _write_texts(file, skipped=data.skipped or None, failed=failed, label_parts=data.label_parts)


# All text is stored with a fixed length, because text of variable length lies in a heap that has no checksum.


def _write_attributes(group: Any, **values: str | int) -> None:
    for name, value in values.items():
        group.attrs[name] = np.bytes_(value.encode()) if isinstance(value, str) else value


def _write_texts(group: Any, **columns: Iterable[str] | None) -> None:
    import h5py

    for name, texts in columns.items():
        if texts is not None:
            encoded = np.array([text.encode() for text in texts], np.bytes_)
            utf8 = h5py.string_dtype("utf-8", max(encoded.itemsize, 1))
            group.create_dataset(name, data=encoded.astype(utf8), fletcher32=True)


def _read_attributes(group: Any) -> dict[str, Any]:
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in group.attrs.items()}


def _read_texts(group: Any, name: str) -> list[str]:
    return group[name].asstr("utf-8")[:].tolist() if name in group else []


def is_hdf5(path: Path) -> bool:
    """Tell an HDF5 file by its name, so that a damaged one is reported as such, or else by its first bytes."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in (".h5", ".hdf5") or file.read(4) == b"\x89HDF"


def _is_feature_file(path: Path) -> bool:
    with suppress(*HDF5_ERRORS), open_hdf5(path) as file:
        return _read_attributes(file)["format"] == FORMAT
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


def _read(file: Any, path: Path) -> FeatureSet:
    about = _read_attributes(file)
    if about.get("format") != FORMAT:
        raise InputError("it is not a feature file of fastlbp; save other features as .npz")
    if (version := about["format_version"]) > FORMAT_VERSION:
        raise InputError(f"format version {version} is newer than this release's {FORMAT_VERSION}; upgrade fastlbp")
    features = {}
    for group in [file, *(file[f"more/{k + 1}"] for k in range(len(file["more"]) if "more" in file else 0))]:
        method, method_version = _read_method(group, version)
        features[method] = StoredRows(file, group, path, partial(method.upgraded, version=method_version))

    def optional(name: str) -> Array | None:
        return np.array(_read_texts(file, name), str) if name in file else None

    data = FeatureSet(
        features=features,
        names=_read_texts(file, "paths"),
        labels=np.array(_read_texts(file, "labels"), str),
        sessions=optional("sessions"),
        sides=optional("sides"),
        label_parts=optional("label_parts"),
        digests=file["digests"][:],
        layout=about["layout"],
        roi=Roi(**json.loads(about["roi"])),
        preset=about["preset"],
        skipped=_read_texts(file, "skipped"),
        reasons={row: reason for row, reason in enumerate(_read_texts(file, "failed")) if reason},
        assessed=bool(about.get("assessed")),
        by_landmarks=bool(about["by_landmarks"]) if "by_landmarks" in about else None,
    )
    columns = data.names, data.sessions, data.sides, data.label_parts, data.digests, *features.values()
    if any(column is not None and len(column) != len(data) for column in columns):
        raise ValueError("its arrays differ in length")
    return data


def _read_method(group: Any, format_version: int) -> tuple[Method, int]:
    """Give the method of a group, and the version of it that computed the features."""
    about = _read_attributes(group)
    name, parameters, version = about["method"], about["parameters"], int(about["method_version"])
    if "custom" in group:
        return stored_method(name, version, parameters, _read_texts(group, "custom")[0]), version
    if name not in METHODS and format_version == 1:  # format 1 did not describe a user's method
        return stored_method(name, version, parameters, json.dumps({"metric": "chi2", "matching": []})), version
    if version > (kind := method_class(name)).version:
        raise InputError(f"version {version} of {name} is newer than this release's; upgrade fastlbp")
    return kind(**json.loads(parameters)), version
