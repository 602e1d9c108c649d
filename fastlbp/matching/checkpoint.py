"""Keeps the finished jobs of a walk on disk, under names that depend on everything that went into them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
from xxhash import xxh3_128, xxh3_128_hexdigest

from fastlbp import __version__
from fastlbp.kernels.code_cache import source_digest
from fastlbp.matching.matchers import Matcher
from fastlbp.matching.tiles import Job, Part, Reducer, Rows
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
    def __init__(self, folder: str | Path, matcher: Matcher, probes: Rows, gallery: Rows, reducer: Reducer) -> None:
        inputs = [rows.digest() for rows in dict.fromkeys([probes, gallery])]
        about = __version__, source_digest(), matcher.identity(), type(reducer).__name__, inputs
        digest = xxh3_128(repr(about).encode())
        for setting in reducer.settings():
            array = np.asarray(setting)
            digest.update(repr(array.shape).encode() + array.tobytes())
        self._folder, self._prefix = CacheFolder(folder), f"tiles-{digest.hexdigest()}"

    def _name(self, job: Job) -> str:
        return f"{self._prefix}-{xxh3_128_hexdigest(repr(job).encode())}.npz"

    def save(self, job: Job, part: Part) -> None:
        self._folder.save(self._name(job), lambda file: np.savez(file, *part, arrays=len(part)))

    def restore(self, job: Job, reducer: Reducer) -> bool:
        """Merge the job's part into the reducer if it is stored and undamaged, and say whether it was."""
        try:
            with np.load(self._folder.path / self._name(job)) as stored:
                if stored.zip.testzip():  # NumPy stops short of the checksum if a shape is damaged
                    return False
                part = tuple(stored[f"arr_{k}"] for k in range(stored["arrays"]))
        except Exception:  # absent, or damaged in one of the many ways that a zip file can be
            return False
        reducer.merge(job, part)
        return True

    def finish(self) -> None:
        """Remove the tiles of a walk that is done, or leave that to `keeping_tiles`."""
        if (finished := _finished.get()) is not None:
            finished.append(self)
            return
        for path in self._folder.files(f"{self._prefix}-*"):
            self._folder.discard(path)
