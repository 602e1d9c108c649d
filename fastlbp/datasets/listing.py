"""Finds image files: all those under a folder, in a stable order, or those that a table names."""

import os
import posixpath
import re
import sys
import unicodedata
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.image_files import EXTENSIONS
from fastlbp.errors import InputError

Listing = dict[str, list[str]]
"""File names by folder. A folder is relative to the root and ends in "/"; the root itself is ""."""

_NUMBER = re.compile(r"([0-9]{1,100})")
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_SAMPLE = 200  # of a manifest's paths, which are looked for in each folder that they may start from

NOT_LISTED = -1


def natural_key(text: str) -> tuple[list, str]:
    """Give a sort key under which "2" comes before "10", and letter case only breaks ties."""
    parts: list = _NUMBER.split(text.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, text


def printable(name: str) -> str:
    """Give `name` as valid Unicode. The bytes of a file name that are not UTF-8 are written in hexadecimal."""
    if name.isascii():
        return name
    return name.encode("utf-8", sys.getfilesystemencodeerrors()).decode("utf-8", "backslashreplace")


def some(items: Iterable[str], limit: int = 6) -> str:
    """List the first few of `items`, for a message."""
    names = [printable(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def flatten(listing: Listing) -> list[str]:
    """List every file of `listing`, relative to the root."""
    return [folder + name for folder, names in listing.items() for name in names]


def list_images(root: Path) -> Listing:
    """List the images under `root`. Links are followed, but no folder is read twice, and none above `root` is read."""
    listing: Listing = {}
    pending = deque([""])
    try:
        seen = {_inode(parent) for parent in root.resolve().parents}
        while pending:
            folder = pending.popleft()
            path = root / folder
            if (inode := _inode(path)) in seen:
                continue
            seen.add(inode)
            names, children = _scan(path)
            if names:
                listing[folder] = sorted(names, key=natural_key)
            for child in sorted(children, key=lambda entry: entry.name):
                # Links are read last, so that a folder keeps its own name if a link also leads to it.
                (pending.append if child.is_symlink() else pending.appendleft)(f"{folder}{child.name}/")
    except OSError as error:
        raise InputError(f"{printable(str(error.filename))}: {error.strerror}") from None
    return {folder: listing[folder] for folder in sorted(listing, key=natural_key)}


def _inode(path: Path) -> tuple[int, int] | Path:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()  # some network drives have no inodes


def _scan(path: Path) -> tuple[list[str], list[os.DirEntry]]:
    names, children = [], []
    with os.scandir(path) as entries:
        for entry in entries:
            name = entry.name
            if name.startswith(".") or name in _SYSTEM_FOLDERS:
                continue
            # A broken link stays in the list, to be reported with the other unreadable files.
            if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                children.append(entry)
            elif "." in name and name.rpartition(".")[2].lower() in EXTENSIONS:
                names.append(name)
    return names, children


def _parts(path: str, loosely: bool) -> tuple[str, ...]:
    """Split a path into its folders and its name. With `loosely`, letter case and an image's ending are dropped."""
    text = posixpath.normpath(unicodedata.normalize("NFC", path.strip()).replace("\\", "/"))
    if loosely:
        stem, _, ending = text.casefold().rpartition(".")
        text = stem if ending in EXTENSIONS else text.casefold()
    return tuple(text.split("/"))


def places(names: Sequence[str], listed: Sequence[str]) -> NDArray[np.int64]:
    """Find where each of `names` stands in `listed`. One that is not there gets NOT_LISTED.

    The two paths may start from different folders. If that finds no match, they may also differ in letter case and in
    the image's ending. Such a match counts only if it is the only one in both directions.
    """
    rows = np.full(len(names), NOT_LISTED)
    for loosely in (False, True):
        whole: dict[tuple[str, ...], list[int]] = {}
        tails: dict[tuple[str, ...], list[int]] = {}  # the listed paths without their first folders
        for place, parts in enumerate(_parts(path, loosely) for path in listed):
            whole.setdefault(parts, []).append(place)
            for start in range(1, len(parts)):
                tails.setdefault(parts[start:], []).append(place)
        certain = rows != NOT_LISTED
        for row in np.flatnonzero(~certain).tolist():
            parts = _parts(names[row], loosely)
            shorter = next((whole[parts[k:]] for k in range(1, len(parts)) if parts[k:] in whole), [])
            if len(matches := whole.get(parts) or tails.get(parts) or shorter) == 1:
                rows[row], certain[row] = matches[0], parts in whole and not loosely
        shared = np.bincount(rows + 1, minlength=1)[rows + 1] > 1
        rows[shared & ~certain] = NOT_LISTED
        if NOT_LISTED not in rows:
            break
    return rows


def as_on_disk(root: Path, names: list[str]) -> list[str]:
    """Spell `names` as the files under `root` do. An accent can be joined to its letter or, as on macOS, separate."""

    def respelled(name: str) -> str:
        path = Path()
        for part in Path(name).parts:
            forms = part, unicodedata.normalize("NFC", part), unicodedata.normalize("NFD", part)
            path /= next((form for form in forms if os.path.lexists(root / path / form)), part)
        return path.as_posix()

    return [name if name.isascii() or os.path.lexists(root / name) else respelled(name) for name in names]


def find_root(manifest: Path, names: list[str]) -> Path:
    """Find the folder from which a manifest's relative paths start.

    It is the manifest's own folder if that has the files. Otherwise it is a folder above it, the current folder, or a
    folder just below it.
    """
    own = manifest.parent
    relative = [name for name in names if not Path(name).is_absolute()]
    sample = relative[:: len(relative) // _SAMPLE + 1]
    if len(_files(own, sample)) == len(sample):
        return own
    above, below = [own, *own.parents, manifest.resolve().parent], []
    with suppress(OSError):
        above.append(Path.cwd())
        below = sorted(own.iterdir())
    for folders in (above, below):
        held = {folder: _files(folder, sample) for folder in folders}
        most = max(map(len, held.values()), default=0)
        if not most:
            continue
        if len(held.get(own, ())) == most:
            return own  # the files that are missing are reported when they are read
        # Links can lead to the same files from several folders.
        candidates = {files: folder for folder, files in reversed(held.items()) if 2 * len(files) >= most}
        if len(candidates) > 1:
            choices = some(sorted(map(str, candidates.values())))
            raise InputError(
                f"{some([str(manifest)])}: its paths could be relative to any of {choices}. "
                "Move it into the right one, or make its paths absolute"
            )
        return candidates.popitem()[1]
    if len(relative) < len(names):
        return own
    raise InputError(
        f"{some([str(manifest)])}: no such files as {some(sample[:3])}. Paths must be absolute, or relative to the "
        "manifest's folder, to a folder above it or in it, or to the current folder"
    )


def _files(folder: Path, names: list[str]) -> frozenset[str]:
    names = as_on_disk(folder, names)
    # Unlike Path.is_file, this raises nothing in a folder that may not be read.
    return frozenset(os.path.realpath(folder / name) for name in names if os.path.isfile(folder / name))  # noqa: PTH113
