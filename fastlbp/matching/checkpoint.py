"""Keeps the finished jobs of a walk on disk, so that an interrupted run can go on from them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from fastlbp import __version__
from fastlbp.arrays import Array, digest_of
from fastlbp.kernels.code_cache import source_digest
from fastlbp.store.cache import CacheFolder

_finished: ContextVar["list[Checkpoint] | None"] = ContextVar("finished", default=None)


@contextmanager
def keeping_tiles() -> Iterator[None]:
    """Keep the tiles of finished walks until the whole block has succeeded."""
    finished: list[Checkpoint] = []
    token = _finished.set(finished)
    try:
        yield
    finally:
        _finished.reset(token)
    for checkpoint in finished:
        checkpoint.finish()


class Checkpoint:
    """The files of one walk. Their names hold a digest of its `inputs`, so a walk of other inputs never uses them."""

    def __init__(self, folder: str | Path, *inputs: object) -> None:
        self._folder, self._prefix = CacheFolder(folder), f"tiles-{digest_of([__version__, source_digest(), inputs])}"

    def _name(self, job: object) -> str:
        return f"{self._prefix}-{digest_of(job)}.npz"

    def save(self, job: object, part: tuple[Array, ...]) -> None:
        self._folder.save(self._name(job), lambda file: np.savez(file, *part, arrays=len(part)))

    def load(self, job: object) -> tuple[Array, ...] | None:
        """Give the part that was saved for a job, or None if it is absent or damaged."""
        try:
            with np.load(self._folder.path / self._name(job)) as stored:
                if stored.zip.testzip():  # NumPy does not reach the checksum if a shape is damaged
                    return None
                return tuple(stored[f"arr_{k}"] for k in range(stored["arrays"]))
        except Exception:  # a damaged zip file can raise errors of many types
            return None

    def finish(self) -> None:
        """Remove the files of a walk that is done, or leave that to `keeping_tiles`."""
        if (finished := _finished.get()) is not None:
            finished.append(self)
            return
        for path in self._folder.files(f"{self._prefix}-*"):
            self._folder.discard(path)
