"""Features together with what they are features of."""

from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_128

from fastlbp.arrays import Array
from fastlbp.captures.roi import Roi
from fastlbp.methods.base import Method
from fastlbp.store.stored_rows import StoredRows


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """One row of each array for each image. Other people's features are under the method None."""

    features: dict[Method | None, Array | StoredRows] = field(repr=False)
    names: list[str] = field(repr=False)
    labels: Array = field(repr=False)
    sessions: Array | None = field(repr=False)
    sides: Array | None = field(repr=False)
    digests: Array = field(repr=False)  # uint64, of each ROI's pixels, so equal ones are duplicates
    layout: str
    roi: Roi | None = None
    preset: str = "palm"
    skipped: list[str] = field(default_factory=list, repr=False)  # unreadable files, each with its cause
    computed: int = 0  # images that were decoded, as opposed to found in the cache

    def __len__(self) -> int:
        return len(self.labels)

    def duplicates(self) -> list[list[int]]:
        """The groups of rows whose pixels are the same."""
        _, groups, sizes = np.unique(self.digests, return_inverse=True, return_counts=True)
        found: dict[int, list[int]] = {}
        for row in np.flatnonzero(sizes[groups] > 1).tolist():
            found.setdefault(groups[row], []).append(row)
        return list(found.values())

    def digest(self) -> str:
        """A digest of the images, their labels and their capture sessions."""
        digest = xxh3_128(self.digests.astype("<u8").tobytes())
        for column in (self.labels, self.sessions):
            digest.update(repr(None if column is None else column.tolist()).encode())
        return digest.hexdigest()
