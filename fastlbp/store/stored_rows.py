"""Rows of features in an HDF5 dataset, compressed and read a block at a time.

The chunks are ordinary gzip ones, which any HDF5 reader opens. They are packed and unpacked here, because
HDF5 would do so on one thread and several times slower.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from fastlbp.arrays import Array, LazyRows
from fastlbp.errors import InputError
from fastlbp.store import hdf5
from fastlbp.threads import thread_map

_CHUNK_BYTES = 1 << 16
_CHUNKS_A_TASK = 32
_DAMAGE: tuple[Any, ...] = (*hdf5.DAMAGE, isal_zlib.error)


class RowWriter:
    """Appends to `features` in a group, and on closing writes each chunk's checksum beside it."""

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

    def __init__(self, group: Any, path: Path, upgrade: Callable[[Array], Array] = lambda rows: rows) -> None:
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
                if self._chunk == 1:
                    out[wanted] = chunk
                else:
                    out[wanted] = chunk[within[wanted]]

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
