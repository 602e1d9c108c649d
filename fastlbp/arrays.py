"""The arrays of features that the package passes around, whether they are in memory or loaded on demand."""

import ctypes
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from xxhash import xxh3_128

Array = NDArray[Any]

CACHE_LINE = 64
_ROWS_HASHED = 256  # at a time, so that a large array is never copied whole


class LazyRows(ABC):
    """Rows of features that are loaded when they are indexed, by a slice or an array. `[:]` loads them all."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @abstractmethod
    def __getitem__(self, index: slice | Array) -> Array: ...

    def digest(self) -> str:
        """Give a hash that changes with any value. By default, it is that of the attributes."""
        return digest_of(list(vars(self).values()))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Features = Array | LazyRows


def digest_of(value: Any) -> str:
    """Give a hash of a value. It covers all of an array, the items of a collection and the attributes of an object."""
    if isinstance(value, np.ndarray):
        digest = xxh3_128(repr((value.dtype, value.shape)).encode())
        for start in range(0, len(value), _ROWS_HASHED):
            digest.update(value[start : start + _ROWS_HASHED].tobytes())
        return digest.hexdigest()
    if isinstance(value, LazyRows):
        return digest_of([value.dtype, value.shape, value.digest()])
    if hasattr(value, "__dict__"):
        value = type(value).__name__, *vars(value).values()
    text = " ".join(map(digest_of, value)) if isinstance(value, list | tuple) else repr(value)
    return xxh3_128(text.encode()).hexdigest()


class PickedRows(LazyRows):
    """The chosen `rows` of one array of features, or of several arrays that follow each other."""

    def __init__(self, sources: Sequence[Features], rows: Array | None = None) -> None:
        self._sources, self._starts = sources, np.cumsum([0, *map(len, sources)])
        self._rows = np.arange(self._starts[-1]) if rows is None else rows
        self.shape = len(self._rows), *sources[0].shape[1:]
        self.dtype = np.result_type(*(source.dtype for source in sources))

    def __getitem__(self, index: slice | Array) -> Array:
        rows = self._rows[index]
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for source, start in zip(self._sources, self._starts, strict=False):
            inside = (start <= rows) & (rows < start + len(source))
            if inside.all() and source.dtype == self.dtype:
                return source[rows - start]
            out[inside] = source[rows[inside] - start]
        return out


class ZippedRows(LazyRows):
    """Several features of the same images, as records with a field for each."""

    def __init__(self, sources: Sequence[Features]) -> None:
        self.sources, self.shape = sources, (len(sources[0]),)
        self.dtype = np.dtype([(str(k), source.dtype, source.shape[1:]) for k, source in enumerate(sources)])

    def __getitem__(self, index: slice | Array) -> Array:
        fields = [source[index] for source in self.sources]
        out = np.empty(len(fields[0]), self.dtype)
        for k, field in enumerate(fields):
            out[str(k)] = field
        return out


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Do as `np.empty`, but start the array on a cache line, so that no vector load spans two lines."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))  # `memory.ctypes` takes five times as long
    return np.ndarray(shape, dtype, memory, -address % CACHE_LINE)


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
