"""Writing a file so that it is whole or absent, whatever kills the writer."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"


class PartialFile(io.FileIO):
    """Holds back a failed write until `check`: HDF5 can crash if it sees one, as on a full disk."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = memoryview(data).cast("B")
        size = len(left)
        try:
            while left and not self.error:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0

    def check(self) -> None:
        if self.error:
            raise self.error


@contextmanager
def atomic_file(path: Path, durable: bool = False) -> Iterator[PartialFile]:
    """A file that only its owner can read, which takes the name `path` once it is complete.

    `durable` also survives a power cut. Files with checksums that can be made again need not wait for that.
    """
    descriptor, partial = tempfile.mkstemp(PARTIAL_SUFFIX, f"{path.name}.", path.parent)
    try:
        with PartialFile(descriptor, "r+") as file:
            try:
                yield file
            finally:
                file.check()
            if durable:
                os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
