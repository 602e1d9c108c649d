"""Keeps compiled kernels on disk.

Numba's own cache checks only the file that holds the function, and leaves the compiler's flags out of its key. So it
can run stale code after an upgrade. Two processes that save at the same time can also swap its entries. Here each
compiled signature is one file with a checksum, and its name depends on everything that can change the machine code.
"""

import logging
import os
import pickle
import shutil
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numba
import platformdirs
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from fastlbp.errors import InputError
from fastlbp.kernels import numba_private

_CHECKSUM_BYTES = 16
_KEPT_RELEASES = 8  # several may be installed side by side


@cache
def _announce_compiling() -> None:
    logging.getLogger("fastlbp").info("Compiling the kernels that this run needs; later runs reuse them.")


@cache
def source_digest() -> str:
    """Give a digest that changes with the source of any kernel."""
    return xxh3_128_hexdigest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


def _folder() -> Path:
    root = Path(numba.config.CACHE_DIR or platformdirs.user_cache_path("fastlbp", appauthor=False))
    return root / "compiled" / source_digest()


def writable_folder() -> Path:
    """Give the folder that keeps compiled code, or refuse if nothing can be kept there."""
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=_folder()).close()
    except (OSError, RuntimeError) as error:
        raise InputError(f"compiled code cannot be kept ({error}): set NUMBA_CACHE_DIR to a writable folder") from None
    return _folder()


def _forget_old_releases(root: Path) -> None:
    folders = sorted(root.glob("[0-9a-f]" * len(source_digest())), key=os.path.getmtime)
    for folder in folders[:-_KEPT_RELEASES]:
        shutil.rmtree(folder, ignore_errors=True)


class CodeCache(numba_private.NullCache):
    """The cache of one function. If no folder can be written, every process compiles the function again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        source_digest()  # read the sources now, before an upgrade can replace them
        self._name = f"{function.__module__}.{function.__name__}"

    def _path(self, signature: Any, context: Any) -> Path:
        config = numba.config
        flags = (config.BOUNDSCHECK, config.OPT, config.LOOP_VECTORIZE, config.SLP_VECTORIZE)
        key = repr((signature, numba_private.target_of(context), flags, numba.__version__, sys.version))
        return _folder() / f"{self._name}-{xxh3_128_hexdigest(key.encode())}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        stored = b""
        with suppress(OSError, RuntimeError):  # a RuntimeError means that the user has no home folder
            path = self._path(sig, target_context)
            stored = path.read_bytes()
            os.utime(path.parent)  # this release is still in use
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != xxh3_128_digest(payload):
            _announce_compiling()
            return None
        # Numba would first load its whole compiler. That takes 0.3 s, and finished code does not need it.
        return numba_private.rebuild_code(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if (payload := numba_private.pickled_code(cres)) is None:
            return
        with suppress(OSError, RuntimeError):
            path = self._path(sig, numba_private.context_of(cres))
            partial = path.with_name(f"{uuid.uuid4().hex}.partial")
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                partial.write_bytes(xxh3_128_digest(payload) + payload)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)
            _forget_old_releases(path.parent.parent)
