"""The probes or the references of a score matrix: chosen rows of features, loaded when their block is due."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_128

from fastlbp.arrays import Array, Features, digest_of
from fastlbp.matching.matchers.base import Packed

_BLOCK_BYTES = 1 << 24


@dataclass(frozen=True, eq=False)
class Rows:
    """Each array has one entry for each chosen row."""

    source: Features | None  # None where the rows are `packed` already
    index: Array  # the rows of the source
    failed: Array  # the captures that match nothing
    ids: Array | None = None  # identities, as numbers from 0
    grouped: bool = False  # the rows are sorted by identity, and no block may split one
    standard: Array | None = None  # (rows, 2): the centre and spread that normalise each row's scores
    packed: Packed | None = None

    @classmethod
    def whole(cls, source: Features, is_blank: Callable[[Array], Array] | None = None) -> "Rows":
        """Every row. Those whose features `is_blank` picks are marked as failed."""
        failed = np.zeros(count := len(source), bool)
        if is_blank:
            step = 1 + _BLOCK_BYTES * count // max(source.nbytes, 1)
            for first in range(0, count, step):
                failed[first : first + step] = is_blank(source[first : first + step])
        return cls(source, np.arange(count), failed)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: slice | Array) -> "Rows":
        ids, standard = (None if array is None else array[rows] for array in (self.ids, self.standard))
        return Rows(self.source, self.index[rows], self.failed[rows], ids, self.grouped, standard, self.packed)

    def plain(self) -> "Rows":
        """With scores that are the matcher's own."""
        return replace(self, failed=np.zeros_like(self.failed), standard=None)

    def by_identity(self) -> "Rows":
        assert self.ids is not None
        return replace(self.take(np.argsort(self.ids, kind="stable")), grouped=True)

    def load(self) -> Array:
        assert self.source is not None
        index = self.index
        in_sequence = len(index) == 1 or (len(index) > 1 and (index[1:] - index[:-1] == 1).all())
        return self.source[slice(index[0], index[-1] + 1) if in_sequence else index]

    def detached(self) -> "Rows":
        """The same rows on their own, small enough to send to a worker."""
        return replace(self, source=self.load(), index=np.arange(len(self)))

    @property
    def row_bytes(self) -> int:
        return 0 if self.source is None else self.source.dtype.itemsize * math.prod(self.source.shape[1:])

    def blocks(self, size: int) -> list[slice]:
        """Consecutive ranges of `size` rows, or of as many whole identities as fit."""
        stop, edges = len(self), [0]
        while (end := edges[-1] + size) < stop:
            if self.grouped and self.ids is not None:
                first, beyond = np.searchsorted(self.ids, [self.ids[end], self.ids[end] + 1])
                end = int(first if first > edges[-1] else beyond)
                if end >= stop:
                    break
            edges.append(end)
        return [slice(low, high) for low, high in zip(edges, [*edges[1:], stop], strict=True) if low < high]

    def digest(self) -> str:
        assert self.source is not None
        digest = xxh3_128(repr((digest_of(self.source), self.source.dtype, self.grouped)).encode())
        for array in (self.index, self.failed, self.ids, self.standard):
            digest.update(b"-" if array is None else array.tobytes())
        return digest.hexdigest()
