"""The cache of features. It consists of HDF5 shards that never change, and is looked up by an image file's content."""

import json
import logging
import math
import os
import re
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from fastlbp.arrays import Array
from fastlbp.captures.acquisition import Acquisition
from fastlbp.kernels.copies import expand, shrink
from fastlbp.methods.base import Method
from fastlbp.resources import parse_size
from fastlbp.store.files import HDF5_ERRORS, PARTIAL_SUFFIX, PartialFile, atomic_file, create_hdf5, open_hdf5

_VERSION = 3  # raise it when decoding, the ROI, the judgement of captures or the shards change
_OWN_NAME = re.compile(r"(features|tiles)-[0-9a-f]{32}-[0-9a-f]{32}\.(h5|npz)(\.\w+\.partial)?")
_ABANDONED_SECONDS = 3600  # a partial file of this age belongs to a writer that was killed
_SHARD_BYTES = 1 << 25

# A shard's index has an entry for each image: the digests of its file and of its ROI, a checksum, and its range in the
# shard's data. That range holds the reason why the capture failed, if it did, then a zero byte, and then the features.
_INDEX = np.dtype([("key", "V16"), ("pixels", "<u8"), ("checksum", "<u8"), ("start", "<i8"), ("stop", "<i8")])

log = logging.getLogger("fastlbp")


def _default_path() -> Path:
    try:
        return platformdirs.user_cache_path("fastlbp", appauthor=False) / "features"
    except RuntimeError:  # a user with no home has no cache
        return Path(os.devnull)


class CacheFolder:
    """The folder of cached features and finished tiles. Other files in it are never counted or removed."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or os.environ.get("FASTLBP_CACHE") or _default_path()).expanduser()
        self.limit = parse_size(os.environ.get("FASTLBP_CACHE_LIMIT") or "10GB")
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

    def save(self, name: str, write: Callable[[PartialFile], None]) -> None:
        """Write a file, and remove the least recently used ones if the cache is full. A failure is only a warning."""
        if not self._writable:
            return
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            with atomic_file(self.path / name) as file:
                write(file)
        except OSError as error:
            self._writable = False
            log.warning("Nothing more is cached: %s: %s", self.path, error.strerror or error)
        total = 0
        for path, status in sorted(self.contents().items(), key=lambda item: -item[1].st_mtime_ns):
            if path.suffix == PARTIAL_SUFFIX:
                expired = time.time() - status.st_mtime > _ABANDONED_SECONDS
            else:
                total += status.st_size
                expired = total > self.limit
            if expired:
                self.discard(path)

    def discard(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink()

    def clear(self) -> None:
        for path in self.files():
            path.unlink(missing_ok=True)


class ImageRecord(NamedTuple):
    """What is known of an image besides its features."""

    digest: int  # of its ROI's pixels
    reason: str | None  # why it cannot be used


Records = dict[int, ImageRecord]  # by the image's row in its dataset


class MethodCache:
    """The cached features of one method and acquisition. An entry that is damaged or gone counts as absent.

    `code` is a digest that changes with the code of a user's method. `keys` gives the digest of each row's image file.
    """

    def __init__(self, folder: CacheFolder, method: Method, code: str, acquisition: Acquisition) -> None:
        settings = [_VERSION, method.name, method.version, code, method.feature_parameters(), asdict(acquisition)]
        self._folder, self._lock = folder, threading.Lock()
        self._prefix = "features-" + xxh3_128_hexdigest(json.dumps(settings, sort_keys=True, default=repr).encode())
        self._new_index: list[tuple[Any, ...]] = []
        self._new_data = bytearray()
        self._entries: dict[bytes, tuple[Path, Any]] = {}
        for shard in folder.files(f"{self._prefix}-*.h5"):
            if not (index := _read_index(shard).tolist()):
                folder.discard(shard)
            self._entries.update((entry[0], (shard, entry)) for entry in index)

    def read(self, keys: dict[int, bytes], prototype: Array) -> tuple[Records, Array]:
        """Give the records and the features of those images that are in the cache."""
        by_shard: dict[Path, dict[int, Any]] = defaultdict(dict)
        for row, key in keys.items():
            if key in self._entries:
                shard, entry = self._entries[key]
                by_shard[shard][row] = entry
        records, packed = {}, []
        for shard, entries in by_shard.items():
            try:
                for row, (pixels, data) in zip(entries, _read_entries(shard, list(entries.values())), strict=True):
                    reason, _, features = data.partition(b"\0")
                    records[row] = ImageRecord(pixels, reason.decode() or None)
                    packed.append(features)
            except HDF5_ERRORS:
                self._folder.discard(shard)
        if not packed:
            return {}, prototype
        rows = expand(packed, prototype.itemsize * math.prod(prototype.shape[1:]))
        return records, rows.view(prototype.dtype).reshape(-1, *prototype.shape[1:])

    def add(self, keys: dict[int, bytes], records: Records, features: Array) -> None:
        packed = shrink(np.ascontiguousarray(features).view(np.uint8).reshape(len(records), -1))
        with self._lock:
            for (row, (pixels, reason)), values in zip(records.items(), packed, strict=True):
                key, start, data = keys[row], len(self._new_data), (reason or "").encode() + b"\0" + values
                self._new_index.append((key, pixels, _checksum(key, pixels, data), start, start + len(data)))
                self._new_data += data
        if len(self._new_data) >= _SHARD_BYTES:
            self.flush()

    def flush(self) -> None:
        """Write the entries that were added as a new shard."""
        with self._lock:
            index, self._new_index = self._new_index, []
            data, self._new_data = self._new_data, bytearray()

        def write(target: PartialFile) -> None:
            with create_hdf5(target) as file, target.holding_interrupts():
                file["index"] = np.array(index, _INDEX)
                file["data"] = np.frombuffer(data, np.uint8)

        if index:
            self._folder.save(f"{self._prefix}-{uuid.uuid4().hex}.h5", write)


def _checksum(key: bytes, pixels: int, data: bytes) -> int:
    return xxh3_64_intdigest(data, xxh3_64_intdigest(key, pixels))


def _read_index(shard: Path) -> Array:
    """Give the index of a shard. That of a damaged shard is empty."""
    with suppress(*HDF5_ERRORS), open_hdf5(shard) as file:
        return file["index"][:].astype(_INDEX)
    return np.empty(0, _INDEX)


def _read_entries(shard: Path, entries: list[Any]) -> list[tuple[int, bytes]]:
    """Give the digest of the ROI and the data of each entry. It is an error if any of them is damaged."""
    keys, pixels, checksums, starts, stops = zip(*entries, strict=True)
    with open_hdf5(shard) as file:
        data, low, high = file["data"], min(starts), max(stops)
        if high - low <= 4 * (sum(stops) - sum(starts)):  # entries that lie close together are read at once
            data = data[low:high]
        else:
            low = 0
        contents = [data[start - low : stop - low].tobytes() for start, stop in zip(starts, stops, strict=True)]
    if tuple(map(_checksum, keys, pixels, contents)) != checksums:
        raise ValueError("wrong checksum")
    with suppress(OSError):
        os.utime(shard)  # the least recently used shards are removed first
    return list(zip(pixels, contents, strict=True))


def forget(folder: CacheFolder, files: set[bytes], rois: set[int]) -> None:
    """Remove every shard that holds features of these image files or ROIs, by any method and under any ROI.

    Finished tiles, and shards that are damaged or half written, do not say whom they hold. So all of them are removed.
    """
    indexes = {shard: _read_index(shard) for shard in folder.files("features-*.h5")}
    pixels = np.array(list(rois), np.uint64)
    files = files.union(*(index["key"][np.isin(index["pixels"], pixels)].tolist() for index in indexes.values()))
    others = {shard for shard, index in indexes.items() if len(index) and files.isdisjoint(index["key"].tolist())}
    for path in set(folder.files()) - others:
        path.unlink(missing_ok=True)
