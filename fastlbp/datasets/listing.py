"""Finding the image files under a folder, in a stable order."""

import os
import re
import sys
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from fastlbp.captures.decoding.files import EXTENSIONS
from fastlbp.errors import InputError

Listing = dict[str, list[str]]
"""File names by folder. A folder is relative to the root and ends in "/"; the root itself is ""."""

_NUMBER = re.compile(r"([0-9]{1,100})")
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}


def natural_key(text: str) -> tuple[list, str]:
    """A sort key under which "2" comes before "10", and case only breaks ties."""
    parts: list = _NUMBER.split(text.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts, text


def printable(name: str) -> str:
    """`name` as valid Unicode: bytes of a file name that are not UTF-8 become \\xNN."""
    if name.isascii():
        return name
    return name.encode("utf-8", sys.getfilesystemencodeerrors()).decode("utf-8", "backslashreplace")


def some(items: Iterable[str], limit: int = 6) -> str:
    """The first few of `items`, for a message."""
    names = [printable(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def flatten(listing: Listing) -> list[str]:
    """Every file of `listing`, relative to the root."""
    return [folder + name for folder, names in listing.items() for name in names]


def list_images(root: Path) -> Listing:
    """The images under `root`. Links are followed, but no folder is read twice and none above `root`."""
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
                # Links wait, so that a folder which is also here for real keeps its own name.
                (pending.append if child.is_symlink() else pending.appendleft)(f"{folder}{child.name}/")
    except OSError as error:
        raise InputError(f"{printable(str(error.filename))}: {error.strerror}") from None
    return {folder: listing[folder] for folder in sorted(listing, key=natural_key)}


def _inode(path: Path) -> tuple[int, int] | Path:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()  # some shares have none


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
