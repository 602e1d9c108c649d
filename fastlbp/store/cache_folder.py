"""The folder that holds the cache and a run's finished tiles: its place, its size limit, and clearing it."""

import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from fastlbp.resources import parse_size
from fastlbp.store.atomic import PARTIAL_SUFFIX, PartialFile, atomic_file

DEFAULT_LIMIT = "10GB"

_OWN_NAME = re.compile(r"(features|tiles)-[0-9a-f]{32}-[0-9a-f]{32}\.(h5|npz)(\.\w+\.partial)?")
_ABANDONED_SECONDS = 3600

log = logging.getLogger("fastlbp")


def _default_path() -> Path:
    try:
        return platformdirs.user_cache_path("fastlbp", appauthor=False) / "features"
    except RuntimeError:  # a user with no home has no cache
        return Path(os.devnull)


class CacheFolder:
    """Only files with the package's own kind of name are ever counted or removed."""

    def __init__(self, path: str | Path | None = None) -> None:
        self.path = Path(path or os.environ.get("FASTLBP_CACHE") or _default_path()).expanduser()
        self.limit = parse_size(os.environ.get("FASTLBP_CACHE_LIMIT") or DEFAULT_LIMIT)
        self._writable = True

    def files(self, pattern: str = "*") -> list[Path]:
        try:
            return [path for path in self.path.glob(pattern) if _OWN_NAME.fullmatch(path.name)]
        except OSError:
            return []

    def contents(self) -> dict[Path, os.stat_result]:
        found = {}
        for path in self.files():
            with suppress(OSError):  # another process may have removed it
                found[path] = path.stat()
        return found

    def create(self) -> None:
        self.path.mkdir(0o700, parents=True, exist_ok=True)

    def save(self, name: str, write: Callable[[PartialFile], None]) -> None:
        """Write a file if that can be done. A run never fails for the sake of its cache."""
        if not self._writable:
            return
        try:
            self.create()
            with atomic_file(self.path / name) as file:
                write(file)
        except OSError as error:
            self._writable = False
            log.warning("Nothing more is cached: %s: %s", self.path, error.strerror or error)
        self._trim()

    def discard(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink()

    def clear(self) -> None:
        for path in self.files():
            path.unlink(missing_ok=True)

    def _trim(self) -> None:
        kept = 0
        for path, status in sorted(self.contents().items(), key=lambda item: -item[1].st_mtime_ns):
            if path.suffix == PARTIAL_SUFFIX:
                expired = time.time() - status.st_mtime > _ABANDONED_SECONDS
            else:
                kept += status.st_size
                expired = kept > self.limit
            if expired:
                self.discard(path)
