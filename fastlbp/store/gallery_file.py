"""Gallery files. docs/gallery-format.md describes the format; every later release must open this one."""

import json
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.errors import InputError

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"fLBP")
BLOCK_ROWS = 128
# The checksums of a block's parts.
BLOCK = np.dtype([("labels", "<u8"), ("digests", "<u8"), ("templates", "<u8")])
# Of a template's ROI and of its image file, by which the feature cache is cleared of them.
DIGESTS = np.dtype([("roi", "<u8"), ("file", "V16")])
# A template, its distance to the nearest of another identity, and the row of that one.
NEAREST = np.dtype([("row", "<i8"), ("distance", "<f8"), ("other", "<i8")])

_PAGE_BYTES = 1 << 14
_WAIT_SECONDS = 60.0
# `secure_delete` wipes freed pages, but not the copies that SQLite leaves as it moves records about its tree.
# A page of padding pushes all that is personal out of the tree, into pages of its own.
_PADDING = f"zeroblob({_PAGE_BYTES})"
_SCHEMA = f"""
PRAGMA page_size = {_PAGE_BYTES};
PRAGMA journal_mode = OFF;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE settings (json BLOB, checksum BLOB);
CREATE TABLE state (id INTEGER PRIMARY KEY, padding BLOB, blocks BLOB, nearest BLOB, checksum BLOB);
CREATE TABLE blocks (id INTEGER PRIMARY KEY, padding BLOB, labels BLOB, digests BLOB, templates BLOB);
"""
# The journal is deleted at each commit; a write-ahead log would keep removed people. Changes wait in memory until
# then, so that readers are held up by the commit alone.
_PRAGMAS = "secure_delete = ON", "synchronous = EXTRA", "cache_spill = OFF", "trusted_schema = OFF"


class State(NamedTuple):
    blocks: Array  # BLOCK
    nearest: Array  # NEAREST


def _checksum(*parts: bytes) -> bytes:
    return b"".join(xxh3_64_intdigest(part).to_bytes(8, "little") for part in parts)


def _write_state(db: sqlite3.Connection, state: State) -> None:
    parts = state.blocks.tobytes(), state.nearest.tobytes()
    db.execute(f"REPLACE INTO state VALUES (0, {_PADDING}, ?, ?, ?)", (*parts, _checksum(*parts)))


def is_gallery(path: Any) -> bool:
    """By its name, so that a damaged file is reported as one, or else by its signature."""
    if not isinstance(path, str | os.PathLike) or not Path(path).is_file():
        return False
    if Path(path).suffix.lower() in (".db", ".sqlite"):
        return True
    # Not by `open`: closing any descriptor of a file drops the locks that this process holds on it.
    try:
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?immutable=1", uri=True)) as db:
            return bool(db.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID)
    except sqlite3.Error:
        return False


def create_gallery(path: Path, settings: dict[str, Any]) -> None:
    """An empty gallery that only its owner can read. It is whole or absent, and never replaces a file."""
    text = json.dumps(settings).encode()
    if (journal := Path(f"{path}-journal")).exists() and not path.exists():  # SQLite would play it into the new file
        raise InputError(f"{journal} is left from an earlier gallery; remove it or choose another name")
    try:
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
        os.close(descriptor)
        try:
            with closing(sqlite3.connect(partial)) as db:
                db.executescript(_SCHEMA)
                db.execute("INSERT INTO settings VALUES (?, ?)", (text, _checksum(text)))
                _write_state(db, State(np.empty(0, BLOCK), np.empty(0, NEAREST)))
                db.commit()
            _name(Path(partial), path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except FileExistsError:
        raise InputError(f"{path} exists: open it, remove it or choose another name") from None
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"{path} cannot be written: {getattr(error, 'strerror', None) or error}") from None


def _name(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)
    except FileExistsError:
        raise
    except OSError:  # a file system without links
        path.touch(0o600, exist_ok=False)
        partial.replace(path)


class GalleryFile:
    """Everything is read and written inside `transaction`, and checked as it is read."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path}: no such file")
        self.path, self._place = path, os.fspath(path.absolute())
        self._file = self._which_file()
        with self._errors():
            uri = f"{path.absolute().as_uri()}?mode=rw"
            self._db = sqlite3.connect(uri, _WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        try:
            with self._errors():
                for pragma in _PRAGMAS:
                    self._db.execute(f"PRAGMA {pragma}")
                self.settings = self._read_settings()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def damaged(self, what: object) -> InputError:
        return InputError(f"{self.path}: the gallery is damaged ({what}); restore it from a backup")

    def version(self) -> int:
        """Changes when another connection has changed the file."""
        with self._errors():
            version = self._one("PRAGMA data_version")[0]
        if self._which_file() != self._file:
            raise InputError(f"{self.path} has been removed or replaced; open the gallery again")
        return int(version)

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[None]:
        """One writer at a time. What it wrote is on the disk when this ends, or else none of it is."""
        with self._errors():
            try:
                self._db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                yield
                self._db.execute("COMMIT")
            except BaseException:
                with suppress(sqlite3.Error):  # SQLite may have rolled back itself
                    self._db.execute("ROLLBACK")
                raise

    def state(self) -> State:
        *parts, checksum = self._one("SELECT blocks, nearest, checksum FROM state")
        if not all(isinstance(part, bytes) for part in parts) or _checksum(*parts) != checksum:
            raise self.damaged("its list of blocks has a wrong checksum")
        return State(np.frombuffer(parts[0], BLOCK), np.frombuffer(parts[1], NEAREST))

    def write_state(self, state: State) -> None:
        _write_state(self._db, state)
        self._db.execute("DELETE FROM blocks WHERE id >= ?", (len(state.blocks),))

    def write_block(self, number: int, labels: bytes, digests: bytes, templates: bytes) -> tuple[int, ...]:
        """Returns its entry for `State.blocks`."""
        self._db.execute(f"REPLACE INTO blocks VALUES (?, {_PADDING}, ?, ?, ?)", (number, labels, digests, templates))
        return tuple(map(xxh3_64_intdigest, (labels, digests, templates)))

    def check(self) -> None:
        """The settings again, and what no checksum covers: SQLite's own structure."""
        self._read_settings()
        if (found := self._one("PRAGMA quick_check(1)")[0]) != "ok":
            raise self.damaged(" ".join(str(found).split()))

    def part(self, column: str, number: int, blocks: Array) -> bytes:
        with self._db.blobopen("blocks", column, number, readonly=True) as blob:
            data = blob.read()
        if xxh3_64_intdigest(data) != blocks[column][number]:
            raise self.damaged(f"the {column} of block {number} have a wrong checksum")
        return data

    def _read_settings(self) -> dict[str, Any]:
        if self._one("PRAGMA application_id")[0] != APPLICATION_ID:
            raise InputError(f"{self.path} is not a gallery of fastlbp, or is damaged")
        if (version := self._one("PRAGMA user_version")[0]) > FORMAT_VERSION:
            raise InputError(
                f"{self.path}: format version {version} is newer than this release's {FORMAT_VERSION}; upgrade fastlbp"
            )
        text, checksum = self._one("SELECT json, checksum FROM settings")
        if not isinstance(text, bytes) or _checksum(text) != checksum:
            raise self.damaged("its settings have a wrong checksum")
        return dict(json.loads(text))

    def _one(self, query: str) -> Any:
        if len(rows := self._db.execute(query).fetchall()) != 1:
            raise self.damaged("a record is missing")
        return rows[0]

    def _which_file(self) -> tuple[int, int] | None:
        try:
            status = os.stat(self._place)  # noqa: PTH116 (quicker)
        except OSError:
            return None
        return status.st_dev, status.st_ino

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.ProgrammingError:
            raise InputError(f"{self.path}: the gallery has been closed") from None
        except UnicodeDecodeError:  # SQLite's message quotes a damaged schema
            raise self.damaged("its schema cannot be read") from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise InputError(f"{self.path}: another process has held it for {_WAIT_SECONDS:g} seconds") from None
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise InputError(f"{self.path}: the disk is full or failing ({error})") from None
            if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
                raise InputError(f"{self.path}: {error}; check the permissions of the file and its folder") from None
            raise self.damaged(error) from None
