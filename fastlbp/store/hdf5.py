"""Creates and opens the package's HDF5 files. h5py is imported only when a file is opened."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.store.atomic import PartialFile

# What h5py raises for a damaged file.
DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError, IndexError, AttributeError)


@contextmanager
def create(target: PartialFile) -> Iterator[Any]:
    """Create an HDF5 file in `target`. Every write to it must be made under `target.holding_interrupts()`."""
    import h5py

    # From this version on, HDF5 has a checksum on each of its own structures.
    file = None
    try:
        with target.holding_interrupts():
            file = h5py.File(target, "w", libver=("v110", "v110"))
        yield file
    finally:
        with target.holding_interrupts():
            if file is not None:
                file.close()


def open_to_read(source: Path | PartialFile) -> Any:
    import h5py

    try:
        return h5py.File(source, "r")  # as the user's own h5py would: HDF5 refuses to mix ways of locking
    except OSError:
        return h5py.File(source, "r", locking=False)  # some network file systems refuse locks


def fixed_text(texts: Iterable[str]) -> Array:
    """Encode texts as UTF-8 of fixed length, because strings of variable length lie in a heap with no checksum."""
    import h5py

    encoded = np.array([text.encode() for text in texts], np.bytes_)
    return encoded.astype(h5py.string_dtype("utf-8", max(encoded.itemsize, 1)))


def read_text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
