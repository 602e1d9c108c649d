"""The folder from which the relative paths of a manifest start."""

import os
from contextlib import suppress
from pathlib import Path

from fastlbp.datasets.listing import some
from fastlbp.errors import InputError

_SAMPLE = 200  # paths that are looked for in each folder


def find_root(manifest: Path, names: list[str]) -> Path:
    """The manifest's own folder, or else the one that has its files: above it, just below it, or the current one."""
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
            places = some(sorted(map(str, rivals.values())))
            raise InputError(
                f"{some([str(manifest)])}: its paths could be relative to any of {places}. "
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
    # Unlike Path.is_file, this raises nothing in a folder that may not be read.
    return frozenset(os.path.realpath(folder / name) for name in names if os.path.isfile(folder / name))  # noqa: PTH113
