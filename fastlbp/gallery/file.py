"""Gallery files. docs/files.md describes the format, which every later release must open.

Each transaction has a connection of its own. One that stayed open would answer from its cached pages after the file
had been copied over, and would write them into the new file.
"""

import json
import os
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.errors import GalleryError, InputError
from fastlbp.gallery.members import BLOCK_ROWS, DIGESTS, NEAREST, Labels, Members
from fastlbp.gallery.settings import Settings, decoded
from fastlbp.store.probes import is_path
from fastlbp.store.reader import Reader

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"fLBP")

_CHECKSUMS = np.dtype([("labels", "<u8"), ("digests", "<u8"), ("templates", "<u8")])  # of the parts of a block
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
# Changes wait in memory until the commit, so that only the commit holds readers up.
_BEGIN_WRITING = "PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA; PRAGMA cache_spill = OFF; BEGIN IMMEDIATE"

_locks: "WeakKeyDictionary[object, threading.RLock]" = WeakKeyDictionary()
_no_fork = threading.RLock()
_held_for_fork: list[Any] = []


def lock_of(gallery: object) -> "threading.RLock":
    """Give the lock by which threads take turns at a gallery. A fork waits for it too."""
    if gallery not in _locks:
        with _no_fork:
            _locks.setdefault(gallery, threading.RLock())
    return _locks[gallery]


def _before_fork() -> None:
    """A child that inherited a transaction would wait for ever for the thread that was to end it."""
    _no_fork.acquire()
    for lock in list(_locks.values()):
        lock.acquire()
        _held_for_fork.append(lock)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


def is_gallery_file(path: Any) -> bool:
    """Tell a gallery by its name, so that a damaged file is reported as one, or else by its signature."""
    if not is_path(path) or not Path(path).is_file():
        return False
    if Path(path).suffix.lower() in (".db", ".sqlite"):
        return True
    # Not by `open`: closing any descriptor of a file drops the locks that this process holds on it.
    try:
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?immutable=1", uri=True)) as db:
            return bool(db.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID)
    except sqlite3.Error:
        return False


def open_file(path: Path, method: Any, metric: Any, p: float | None, reader: Reader) -> "GalleryFile":
    """Open a gallery, whose settings must agree with whatever is stated."""
    file = GalleryFile(path)
    try:
        file.settings = Settings.read(json.loads(file.stored_settings)).agreed(method, metric, p, reader)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return file


def create_file(path: Path, settings: Settings) -> "GalleryFile":
    """Make an empty gallery, and open it."""
    text = json.dumps(settings.stored()).encode()
    with _new_file(path) as partial, _no_fork, closing(sqlite3.connect(partial)) as db:
        db.executescript(_SCHEMA)
        db.execute("INSERT INTO settings VALUES (?, ?)", (text, _checksum(text)))
        _write_state(db, b"", b"")
        db.commit()
    file = GalleryFile(path)
    file.settings = settings
    return file


@contextmanager
def _new_file(path: Path) -> Iterator[Path]:
    """Give a file to fill, which only its owner can read. It appears at `path` whole, and never replaces a file."""
    if path.name.endswith(("-journal", "-wal", "-shm")):
        raise InputError(f"{path} is named as SQLite's working files are, which it deletes; choose another name")
    for journal in (Path(f"{path}-journal"), Path(f"{path}-wal")):
        if journal.exists() and not path.exists():  # SQLite would play it into the new file
            raise GalleryError(f"{journal} is left from an earlier gallery; remove it or choose another name")
    try:
        if path.exists():
            raise FileExistsError
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
        os.close(descriptor)
        try:
            yield Path(partial)
            try:
                os.link(partial, path)
            except OSError:  # the file system has no links, or the name has just been taken
                path.touch(0o600, exist_ok=False)
                Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except FileExistsError:
        raise InputError(f"{path} exists: open it, remove it or choose another name") from None
    except (OSError, sqlite3.Error) as error:
        raise GalleryError(f"{path} cannot be written: {getattr(error, 'strerror', None) or error}") from None


def _checksum(*parts: bytes) -> bytes:
    return b"".join(xxh3_64_intdigest(part).to_bytes(8, "little") for part in parts)


def _write_state(db: sqlite3.Connection, blocks: bytes, nearest: bytes) -> bytes:
    checksum = _checksum(blocks, nearest)
    db.execute(f"REPLACE INTO state VALUES (0, {_PADDING}, ?, ?, ?)", (blocks, nearest, checksum))
    return checksum


class GalleryFile:
    """Keeps `Members` and a file the same. Only the blocks that differ are read or written."""

    settings: Settings  # with the code of a user's method, if that was given

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"{path} is a folder, not a gallery file" if path.is_dir() else f"{path}: no such file")
        self.path, self.closed = path, False
        self._place, self._uri = path.absolute(), f"{path.absolute().as_uri()}?mode=rw"
        self._seen = self._place.stat()  # when memory last agreed with the file
        self._state: bytes | None = None  # the checksum of the state that memory has
        self._loaded = np.empty(0, _CHECKSUMS)  # the checksums of the blocks that memory has, or 0 for a missing part
        self._forms: dict[int, dict[str, Any]] = {}  # of the templates of each block
        with _no_fork, self._connection() as db:
            self.stored_settings = self._read_settings(db)

    def refresh(self, members: Members, templates: bool) -> None:
        """Bring `members` up to date. Without `templates`, only their labels are. The file is never changed."""
        with self._connection() as db:
            self._load(db, members, templates)

    @contextmanager
    def writing(self, members: Members) -> Iterator[None]:
        """Keep other writers out while the block changes `members`. Then store all of its changes, or none."""
        with self._connection(_BEGIN_WRITING) as db:
            self._load(db, members, templates=True)
            count, state, self._state = len(members), self._state, None  # memory differs until the commit
            try:
                yield
                if len(members.changed):
                    self._require_untouched()
                    blocks = self._write_blocks(db, members)
                    state = _write_state(db, blocks.tobytes(), members.nearest.tobytes())
                    self._require_untouched()
                    db.execute("COMMIT")
                    self._loaded, self._seen, members.changed = blocks, self._status(), members.changed[:0]
                self._state = state
            finally:
                unsaved, members.changed = members.changed // BLOCK_ROWS, members.changed[:0]
                self._loaded[unsaved[unsaved < len(self._loaded)]] = 0
            db.rollback()
            # Another tool may have chosen a write-ahead log, which keeps old pages. In other modes this does nothing.
            log_is_kept, self._seen = self._one(db, "PRAGMA wal_checkpoint(TRUNCATE)")[0], self._status()
            if log_is_kept and len(members) < count:
                raise GalleryError(
                    f"{self.path}: the removal is made, but another program is reading the file, so its earlier "
                    "contents stay on the disk until that program closes it"
                )

    def check(self) -> None:
        """Read everything again, and also check SQLite's own structure, which no checksum covers."""
        with self._connection() as db:
            blocks = self._read_state(db)[0]
            if (outcome := self._one(db, "PRAGMA quick_check(1)")[0]) != "ok":
                raise self._damaged(" ".join(str(outcome).split()))
            for number in range(len(blocks)):
                for column in _CHECKSUMS.names or ():
                    self._read_part(db, column, number, blocks)

    def backup(self, path: Path) -> None:
        """Copy the file as it is between two writes. A copy with any damage is not kept."""
        with _new_file(path) as partial:
            # This is not the gallery's own lock, so that its other threads go on searching.
            with lock_of(self), self._connection() as db, closing(sqlite3.connect(partial)) as target:
                self._read_state(db)  # which waits for a commit, and holds off the next one
                target.execute("PRAGMA journal_mode = OFF")
                db.backup(target)
                target.execute("PRAGMA journal_mode = DELETE")  # the original may have been given a write-ahead log
            copy = GalleryFile(partial)
            copy.path = self.path  # any damage is that of the original
            with lock_of(copy):
                copy.check()

    def _load(self, db: sqlite3.Connection, members: Members, templates: bool) -> None:
        (blocks, nearest, state), status = self._read_state(db), self._status()
        if state == self._state and _stamp(status) != _stamp(self._seen):
            # Another program has written the file. If it was copied over, an old write-ahead log may hide the state
            # of the copy, so everything is read again.
            self._state, self._loaded = None, self._loaded[:0]
        self._seen = status
        if state != self._state:
            self._state = None
            self._load_labels(db, members, blocks)
            self._state, members.last_nearest = state, nearest
        for number in np.flatnonzero(self._loaded["templates"] != blocks["templates"]).tolist() if templates else ():
            data, self._loaded["templates"][number] = self._read_part(db, "templates", number, blocks), 0
            rows = decoded(self.settings.method, self._forms[number], data)
            members.write(number * BLOCK_ROWS + np.arange(len(rows)), rows)
            self._loaded["templates"][number] = blocks["templates"][number]

    def _load_labels(self, db: sqlite3.Connection, members: Members, blocks: Array) -> None:
        loaded, parts = _resized(self._loaded, len(blocks)), [Labels.of([], [])]
        same = (loaded["labels"] == blocks["labels"]) & (loaded["digests"] == blocks["digests"])
        for number, is_same in enumerate(same.tolist()):
            if is_same:
                parts.append(members.labels.take(slice(number * BLOCK_ROWS, (number + 1) * BLOCK_ROWS)))
                continue
            labels = json.loads(self._read_part(db, "labels", number, blocks))
            digests = np.frombuffer(self._read_part(db, "digests", number, blocks), DIGESTS)
            parts.append(Labels.of(labels["identities"], labels["images"])._replace(digests=digests))
            self._forms[number] = labels["form"]
            if number == 0:
                members.cut = labels.get("cut")
        loaded["labels"], loaded["digests"] = blocks["labels"], blocks["digests"]
        members.relabel(Labels.joined(parts))
        self._loaded = loaded

    def _write_blocks(self, db: sqlite3.Connection, members: Members) -> Array:
        """Write the blocks that have changed, and give the checksums of all."""
        blocks, changed = _resized(self._loaded, -(-len(members) // BLOCK_ROWS)), members.changed // BLOCK_ROWS
        for number in np.unique(changed[changed < len(blocks)]).tolist():
            rows = np.arange(number * BLOCK_ROWS, min((number + 1) * BLOCK_ROWS, len(members)))
            own, self._forms[number] = members.labels.take(rows), self.settings.form
            labels = {"identities": own.identities.tolist(), "images": own.images.tolist()}
            labels |= {"form": self.settings.form, "cut": members.cut}
            text = json.dumps(labels, ensure_ascii=False, separators=(",", ":")).encode()
            templates = members.templates(rows).astype(self.settings.prototype.dtype, copy=False)
            parts = text, own.digests.tobytes(), templates.tobytes()
            db.execute(f"REPLACE INTO blocks VALUES (?, {_PADDING}, ?, ?, ?)", (number, *parts))
            blocks[number] = tuple(map(xxh3_64_intdigest, parts))
        db.execute("DELETE FROM blocks WHERE id >= ?", (len(blocks),))
        return blocks

    def _read_settings(self, db: sqlite3.Connection) -> bytes:
        if self._one(db, "PRAGMA application_id")[0] != APPLICATION_ID:
            raise self._foreign()
        if (version := self._one(db, "PRAGMA user_version")[0]) > FORMAT_VERSION:
            raise GalleryError(
                f"{self.path}: format version {version} is newer than this release's {FORMAT_VERSION}; upgrade fastlbp"
            )
        text, checksum = self._one(db, "SELECT json, checksum FROM settings")
        if not isinstance(text, bytes) or _checksum(text) != checksum:
            raise self._damaged("its settings have a wrong checksum")
        return text

    def _read_state(self, db: sqlite3.Connection) -> tuple[Array, Array, bytes]:
        """Give the checksums of the blocks, the nearest strangers, and the checksum of both."""
        if self._read_settings(db) != self.stored_settings:
            raise self._replaced()
        blocks, nearest, checksum = self._one(db, "SELECT blocks, nearest, checksum FROM state")
        if not (isinstance(blocks, bytes) and isinstance(nearest, bytes)) or _checksum(blocks, nearest) != checksum:
            raise self._damaged("its list of blocks has a wrong checksum")
        return np.frombuffer(blocks, _CHECKSUMS), np.frombuffer(nearest, NEAREST), checksum

    def _read_part(self, db: sqlite3.Connection, column: str, number: int, blocks: Array) -> bytes:
        with db.blobopen("blocks", column, number, readonly=True) as blob:
            data = blob.read()
        if xxh3_64_intdigest(data) != blocks[column][number]:
            raise self._damaged(f"the {column} of block {number} have a wrong checksum")
        return data

    def _one(self, db: sqlite3.Connection, query: str) -> Any:
        if len(records := db.execute(query).fetchall()) != 1:
            raise self._damaged("a record is missing")
        return records[0]

    def _status(self) -> os.stat_result:
        """Give the status of the file, if its name still leads to the one that was opened."""
        try:
            status = self._place.stat()
        except OSError:
            raise self._replaced() from None
        if not os.path.samestat(status, self._seen):
            raise self._replaced()
        return status

    def _require_untouched(self) -> None:
        """A program such as `cp` does not wait for the lock that a writer holds."""
        if _stamp(self._status()) != _stamp(self._seen):
            raise self._replaced()

    def _replaced(self) -> GalleryError:
        return GalleryError(f"{self.path} has been removed or replaced; open the gallery again")

    def _foreign(self) -> GalleryError:
        return GalleryError(f"{self.path} is not a gallery of fastlbp, or is damaged")

    def _damaged(self, what: object) -> GalleryError:
        return GalleryError(f"{self.path}: the gallery is damaged ({what}); restore it from a backup")

    @contextmanager
    def _connection(self, begin: str = "BEGIN") -> Iterator[sqlite3.Connection]:
        """Start a transaction. Whatever the block does not commit is rolled back."""
        if self.closed:
            raise InputError(f"{self.path}: the gallery has been closed")
        self._status()
        try:
            with closing(sqlite3.connect(self._uri, timeout=_WAIT_SECONDS, isolation_level=None, uri=True)) as db:
                db.executescript(f"PRAGMA trusted_schema = OFF; {begin}")
                yield db
        except UnicodeDecodeError:  # SQLite's message quotes a damaged schema
            raise self._damaged("its schema cannot be read") from None
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def _explained(self, error: sqlite3.Error) -> GalleryError:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return GalleryError(f"{self.path}: another process has locked it for {_WAIT_SECONDS:g} seconds")
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return GalleryError(f"{self.path}: the disk is full or failing ({error})")
        if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM):
            return GalleryError(f"{self.path}: {error}; check the permissions of the file and its folder")
        return self._foreign() if code == sqlite3.SQLITE_NOTADB else self._damaged(error)


def _resized(blocks: Array, count: int) -> Array:
    return np.append(blocks, np.zeros(count, _CHECKSUMS))[:count]


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
