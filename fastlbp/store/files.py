"""Writes a file so that it is either whole or absent, whatever kills the writer, and opens HDF5 files."""

import glob
import io
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"
_MARK = "fastlbp_"

# What h5py raises for a damaged file.
HDF5_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError, IndexError, AttributeError)


class PartialFile(io.FileIO):
    """A file that is being written. It holds back an error until `check`, because HDF5 can crash if it sees one."""

    error: OSError | KeyboardInterrupt | None = None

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
    def holding_interrupts(self) -> Iterator[None]:
        """Delay Ctrl-C during a call of HDF5, which would lose both the interrupt and the data of a write."""

        def interrupt(number: int, frame: Any) -> None:
            self.error = KeyboardInterrupt()

        usual = signal.default_int_handler  # a program's own handler is left alone
        can_delay = threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is usual
        if can_delay:
            signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            if can_delay:
                signal.signal(signal.SIGINT, usual)
            self.check()  # a failed write is also the cause of any error that HDF5 has raised since


@contextmanager
def atomic_file(path: Path, durable: bool = False) -> Iterator[PartialFile]:
    """Give a file that only its owner can read, and that takes the name `path` once it is complete.

    A `durable` file also survives a power cut. That takes time, and is needless for a file that can be made again.
    """
    descriptor, partial = tempfile.mkstemp(PARTIAL_SUFFIX, f"{path.name}.{_MARK}", path.parent)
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


def remove_partials(path: Path) -> None:
    """Remove what killed writers of `path` have left."""
    with suppress(OSError):
        for partial in path.parent.glob(f"{glob.escape(path.name)}.{_MARK}*{PARTIAL_SUFFIX}"):
            partial.unlink()


def nameless_file() -> PartialFile:
    """Create a file in the temporary folder that is removed when the process ends, however it ends."""
    with tempfile.TemporaryFile(buffering=0) as file:
        return PartialFile(os.dup(file.fileno()), "r+")


@contextmanager
def create_hdf5(target: PartialFile, checksums: bool = True) -> Iterator[Any]:
    """Create an HDF5 file in `target`. Every write to it must be made under `target.holding_interrupts()`."""
    import h5py

    file = None
    try:
        with target.holding_interrupts():
            # From this version on, HDF5 has a checksum on each of its own structures.
            file = h5py.File(target, "w", libver=("v110", "v110") if checksums else None)
        yield file
    finally:
        with target.holding_interrupts():
            if file is not None:
                file.close()


def open_hdf5(source: Path | PartialFile) -> Any:
    import h5py

    try:
        return h5py.File(source, "r")  # with the usual lock, in case the user's own h5py has the file open too
    except OSError:
        return h5py.File(source, "r", locking=False)  # some network file systems refuse locks
