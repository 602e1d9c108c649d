"""Features together with what they are features of."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from xxhash import xxh3_128

from fastlbp.arrays import Array, Features, PickedRows
from fastlbp.captures.roi import Roi
from fastlbp.methods.base import Method
from fastlbp.methods.custom import FunctionMethod, StoredMethod
from fastlbp.store.stored_rows import StoredRows


class ByMethod(dict[Any, Any]):
    """Also finds features by a user's function, and in a file by the user's method that made them."""

    def __missing__(self, key: Any) -> Features:
        wanted = FunctionMethod(key) if callable(key) and not isinstance(key, type) else key
        for method, rows in self.items() if isinstance(wanted, Method) else ():
            if method == wanted or (isinstance(method, StoredMethod) and method.stands_for(wanted)):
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
        How many images were decoded, as opposed to found in the cache.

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

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", ByMethod(self.features))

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
        """The mask of those captures."""
        return np.isin(np.arange(len(self)), list(self.reasons))

    def failed_under(self, method: Method | None) -> Array | None:
        """Mark the captures that a method cannot use, or give None if its features show that themselves.

        A method that tolerates some flaws may use a capture that is listed because another method refused it.
        """
        return None if method and method.tolerates else self.failed_rows

    def subset(self, rows: Array) -> "FeatureSet":
        """The images in these rows, in that order. Their features are not copied."""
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
