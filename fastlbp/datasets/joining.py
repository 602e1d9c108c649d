"""Finding the images that a table names: among the images of a dataset, or as files on the disk."""

import os
import posixpath
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.decoding.files import EXTENSIONS
from fastlbp.datasets.listing import some
from fastlbp.errors import InputError

MISSING = -1

_SAMPLE = 200  # paths that are looked for in each folder


def _parts(path: str, loosely: bool) -> tuple[str, ...]:
    text = posixpath.normpath(unicodedata.normalize("NFC", path.strip()).replace("\\", "/"))
    if loosely:
        stem, _, ending = text.casefold().rpartition(".")
        text = stem if ending in EXTENSIONS else text.casefold()
    return tuple(text.split("/"))


def places(names: Sequence[str], listed: Sequence[str]) -> NDArray[np.int64]:
    """Where each of `names` stands in `listed`, or MISSING.

    Paths may start from different folders, and failing that may differ in letter case and in the image's ending.
    A match must be the only one, both ways.
    """
    rows = np.full(len(names), MISSING)
    for loosely in (False, True):
        wanted, others = ([_parts(path, loosely) for path in paths] for paths in (names, listed))
        whole: dict[tuple[str, ...], list[int]] = {}
        tails: dict[tuple[str, ...], list[int]] = {}
        for place, parts in enumerate(others):
            whole.setdefault(parts, []).append(place)
            for start in range(1, len(parts)):
                tails.setdefault(parts[start:], []).append(place)
        exact, guessed = rows.copy(), rows.copy()
        for row in np.flatnonzero(rows == MISSING).tolist():
            parts = wanted[row]
            shorter = next((whole[parts[k:]] for k in range(1, len(parts)) if parts[k:] in whole), [])
            if len(matches := whole.get(parts) or tails.get(parts) or shorter) == 1:
                guessed[row] = matches[0]
                if parts in whole and not loosely:
                    exact[row] = matches[0]
        shared = np.bincount(guessed + 1, minlength=1)[guessed + 1] > 1
        rows = np.where(shared, exact, guessed)
        if (rows != MISSING).all():
            break
    return rows


def as_on_disk(root: Path, names: list[str]) -> list[str]:
    """`names` as the files under `root` spell them. An accent can be joined to its letter or, as on macOS, apart."""

    @cache
    def spellings(folder: Path) -> dict[str, str]:
        with suppress(OSError, ValueError):
            return {unicodedata.normalize("NFC", entry.name): entry.name for entry in folder.iterdir()}
        return {}

    def respelled(name: str) -> str:
        path = Path()
        for part in Path(name).parts:
            path /= part if part.isascii() else spellings(root / path).get(unicodedata.normalize("NFC", part), part)
        return path.as_posix()

    return [name if name.isascii() or os.path.lexists(root / name) else respelled(name) for name in names]


def find_root(manifest: Path, names: list[str]) -> Path:
    """The folder from which a manifest's relative paths start.

    It is the manifest's own folder, or else the one that has the files: above it, just below it, or the current one.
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
        rivals = {files: folder for folder, files in reversed(held.items()) if 2 * len(files) >= most}
        if len(rivals) > 1:
            choices = some(sorted(map(str, rivals.values())))
            raise InputError(
                f"{some([str(manifest)])}: its paths could be relative to any of {choices}. "
                "Move it into the right one, or make its paths absolute"
            )
        return rivals.popitem()[1]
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
