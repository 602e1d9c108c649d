"""The cache folder, and the features in it: HDF5 shards that never change, looked up by an image file's content."""

import json
import logging
import os
import re
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from fastlbp.arrays import Array
from fastlbp.captures.acquiring import Acquisition
from fastlbp.kernels.copying import expand, shrink
from fastlbp.methods.base import Method
from fastlbp.resources import parse_size
from fastlbp.store.files import HDF5_ERRORS, PARTIAL_SUFFIX, PartialFile, atomic_file, create_hdf5, open_hdf5

DEFAULT_LIMIT = "10GB"

_OWN_NAME = re.compile(r"(features|tiles)-[0-9a-f]{32}-[0-9a-f]{32}\.(h5|npz)(\.\w+\.partial)?")
_ABANDONED_SECONDS = 3600

log = logging.getLogger("fastlbp")

# Raise it when decoding, the ROI, the judgement of captures or the shards change.
_VERSION = 3
_SHARD_BYTES = 1 << 25
_INDEX = np.dtype([("key", "V16"), ("pixels", "<u8"), ("checksum", "<u8"), ("start", "<i8"), ("stop", "<i8")])


def _default_path() -> Path:
    try:
        return platformdirs.user_cache_path("fastlbp", appauthor=False) / "features"
    except RuntimeError:  # a user with no home has no cache
        return Path(os.devnull)


class CacheFolder:
    """The folder of cached features and finished tiles. It never counts or removes files that are not the package's."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or os.environ.get("FASTLBP_CACHE") or _default_path()).expanduser()
        self.limit = parse_size(os.environ.get("FASTLBP_CACHE_LIMIT") or DEFAULT_LIMIT)
        self._writable = True

    def files(self, pattern: str = "*") -> list[Path]:
        try:
            return [path for path in self.path.glob(pattern) if _OWN_NAME.fullmatch(path.name)]
        except OSError:
            return []

    def contents(self) -> dict[Path, os.stat_result]:
        statuses = {}
        for path in self.files():
            with suppress(OSError):  # another process may have removed it
                statuses[path] = path.stat()
        return statuses

    def create(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)

    def save(self, name: str, write: Callable[[PartialFile], None]) -> None:
        """Write a file if that can be done. A run never fails for the sake of its cache."""
        if not self._writable:
            return
        try:
            self.create()
            with atomic_file(self.path / name) as file:
                write(file)
        except OSError as error:
            self._writable = False
            log.warning("Nothing more is cached: %s: %s", self.path, error.strerror or error)
        self._trim()

    def discard(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink()

    def clear(self) -> None:
        for path in self.files():
            path.unlink(missing_ok=True)

    def _trim(self) -> None:
        kept = 0
        for path, status in sorted(self.contents().items(), key=lambda item: -item[1].st_mtime_ns):
            if path.suffix == PARTIAL_SUFFIX:
                expired = time.time() - status.st_mtime > _ABANDONED_SECONDS
            else:
                kept += status.st_size
                expired = kept > self.limit
            if expired:
                self.discard(path)


class _Entry(NamedTuple):
    key: bytes  # the digest of the image file
    pixels: int  # the digest of its ROI
    checksum: int
    start: int
    stop: int


def _checksum(key: bytes, pixels: int, data: bytes) -> int:
    return xxh3_64_intdigest(data, xxh3_64_intdigest(key, pixels))


class ImageRecord(NamedTuple):
    """What is known of an image besides its features."""

    digest: int  # of its ROI's pixels
    reason: str | None  # why it cannot be used


class MethodCache:
    """The cached features of one method and acquisition. An entry that is damaged or gone counts as absent."""

    def __init__(self, folder: CacheFolder, method: Method, code: str, acquisition: Acquisition) -> None:
        """`code` changes with the code of a method that is not built in."""
        settings = [_VERSION, method.name, method.version, code, method.feature_parameters(), asdict(acquisition)]
        self._folder = folder
        self._key = xxh3_128_hexdigest(json.dumps(settings, sort_keys=True, default=repr).encode())
        self._entries: dict[bytes, tuple[Path, _Entry]] = {}
        self._waiting: list[tuple[bytes, int, bytes]] = []
        self._waiting_bytes = 0
        self._lock = threading.Lock()
        for shard in folder.files(f"features-{self._key}-*.h5"):
            try:
                with open_hdf5(shard) as file:
                    self._entries.update((row[0], (shard, _Entry(*row))) for row in file["index"][:].tolist())
            except HDF5_ERRORS:
                folder.discard(shard)

    def read(self, keys: dict[int, bytes], features: Array) -> dict[int, ImageRecord]:
        """Copy the cached features into their rows of `features`, and give the records of those rows."""
        by_shard: dict[Path, dict[int, _Entry]] = {}
        for row, key in keys.items():
            if key in self._entries:
                shard, entry = self._entries[key]
                by_shard.setdefault(shard, {})[row] = entry
        stored: dict[int, bytes] = {}
        for shard, entries in by_shard.items():
            try:
                stored.update(zip(entries, _read_shard(shard, list(entries.values())), strict=True))
            except HDF5_ERRORS:
                self._folder.discard(shard)
        parts = {row: data.partition(b"\0") for row, data in stored.items()}
        if stored:
            rows = expand([packed for *_, packed in parts.values()], features[:1].nbytes)
            features[list(stored)] = rows.view(features.dtype).reshape(-1, *features.shape[1:])
        return {
            row: ImageRecord(self._entries[keys[row]][1].pixels, part[0].decode() or None)
            for row, part in parts.items()
        }

    def add(self, keys: list[bytes], features: Array, records: list[ImageRecord]) -> None:
        packed = shrink(np.ascontiguousarray(features).view(np.uint8).reshape(len(keys), -1))
        rows = [(record.reason or "").encode() + b"\0" + data for record, data in zip(records, packed, strict=True)]
        with self._lock:
            self._waiting += zip(keys, [record.digest for record in records], rows, strict=True)
            self._waiting_bytes += sum(map(len, rows))
        if self._waiting_bytes >= _SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if not waiting:
            return
        entries, start = [], 0
        for key, pixels, data in waiting:
            entries.append(_Entry(key, pixels, _checksum(key, pixels, data), start, start + len(data)))
            start += len(data)

        def write(target: PartialFile) -> None:
            with create_hdf5(target) as file, target.holding_interrupts():
                file["index"] = np.array(entries, _INDEX)
                file["data"] = np.frombuffer(b"".join(data for *_, data in waiting), np.uint8)

        self._folder.save(f"features-{self._key}-{uuid.uuid4().hex}.h5", write)


def forget(folder: CacheFolder, files: set[bytes], rois: set[int]) -> None:
    """Remove every shard that holds features of these image files or ROIs, by any method and under any ROI.

    Finished tiles and half-written shards do not say whom they hold, so all of them go.
    """
    indexes: dict[Path, Array] = {}
    for path in folder.files():
        if path.name.startswith("features-") and path.suffix != PARTIAL_SUFFIX:
            with suppress(*HDF5_ERRORS), open_hdf5(path) as file:
                indexes[path] = file["index"][:].astype(_INDEX)
        if path not in indexes:
            path.unlink(missing_ok=True)
    pixels = np.array(list(rois), np.uint64)
    files = files.union(*(index["key"][np.isin(index["pixels"], pixels)].tolist() for index in indexes.values()))
    for path, index in indexes.items():
        if not files.isdisjoint(index["key"].tolist()):
            path.unlink(missing_ok=True)


def _read_shard(shard: Path, entries: list[_Entry]) -> list[bytes]:
    low, high = min(entry.start for entry in entries), max(entry.stop for entry in entries)
    with open_hdf5(shard) as file:
        data = file["data"]
        if high - low <= 4 * sum(entry.stop - entry.start for entry in entries):
            span = data[low:high]  # entries written together are mostly read together
            rows = [span[entry.start - low : entry.stop - low].tobytes() for entry in entries]
        else:
            rows = [data[entry.start : entry.stop].tobytes() for entry in entries]
    if any(_checksum(e.key, e.pixels, row) != e.checksum for e, row in zip(entries, rows, strict=True)):
        raise ValueError("wrong checksum")
    with suppress(OSError):
        os.utime(shard)  # the least recently used shards go first
    return rows
