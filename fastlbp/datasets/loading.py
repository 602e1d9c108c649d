"""From a folder or a manifest to a labelled dataset."""

import logging
import os
import re
import stat
from dataclasses import replace
from pathlib import Path

from fastlbp.captures.decoding.files import EXTENSIONS
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import Dataset
from fastlbp.datasets.doubts import mixture
from fastlbp.datasets.folders import label_by_folders
from fastlbp.datasets.labels import Labelled
from fastlbp.datasets.layouts import LAYOUT_NAMES, Layout, recognise
from fastlbp.datasets.listing import Listing, flatten, list_images, printable, some
from fastlbp.datasets.manifest import read_manifest
from fastlbp.datasets.pattern import compile_pattern, label_by_pattern, pick
from fastlbp.datasets.roots import find_root
from fastlbp.errors import InputError

log = logging.getLogger("fastlbp")


def load_dataset(
    source: str | os.PathLike[str],
    *,
    layout: str | None = None,
    pattern: str | None = None,
    roi: str | None = None,
    size: int = 128,
    window: int = 360,
) -> Dataset:
    """List and label the images in a folder or a manifest file. No image is read yet.

    A folder is read by `pattern`, by the `layout` named, or else by the layout that its names follow.
    A `pattern` without groups only picks the files to read.
    `roi` is "none" or "centroid", and defaults to the layout's own. Anything ambiguous is an InputError.
    """
    region = Roi(roi, size, window)
    path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 (a link's own name can be a label)
    try:
        is_folder = stat.S_ISDIR(path.stat().st_mode)
    except OSError as error:
        raise InputError(f"{printable(str(source))}: {error.strerror}") from None
    expression = None if pattern is None else compile_pattern(pattern)
    if is_folder:
        name = "pattern" if expression and expression.groups else None
    elif path.suffix[1:].lower() in EXTENSIONS:
        raise InputError(f"{printable(str(source))} is one image; give a folder of images or a manifest")
    elif pattern is not None:
        raise InputError("a pattern applies to a folder; a manifest brings its own labels")
    else:
        name = "manifest"
    if layout not in ((None, name) if name else (None, *LAYOUT_NAMES)):
        raise InputError(
            f"give either a layout or a {name}, not both"
            if name
            else f"layout must be one of {', '.join(LAYOUT_NAMES)}, not {layout!r}"
        )

    root, known, ignored = path, None, []
    if is_folder:
        listing = list_images(path)
        try:
            known, found = _label_folder(path, listing, layout, expression)
        except InputError as error:
            raise InputError(f"{printable(str(source))}: {error}") from None
        kept = set(found.names or ())
        ignored = [printable(file) for file in flatten(listing) if file not in kept]
    else:
        found = read_manifest(path)
        root = find_root(path, found.names or [])
    if name:
        _warn_of_mixtures(found)
    if known:
        region = replace(region, mode=roi or known.roi)
    return Dataset(
        root=root,
        files=found.names or [],
        labels=found.labels,
        sessions=found.sessions,
        sides=found.sides,
        layout=known.name if known else name or "folders",
        roi=region,
        preset=known.preset if known and not known.generic else "vein" if roi == "centroid" else "palm",
        ignored=ignored,
    )


def _label_folder(
    root: Path, listing: Listing, layout: str | None, expression: re.Pattern[str] | None
) -> tuple[Layout | None, Labelled]:
    if not listing:
        raise InputError(f"no images ({', '.join(sorted(EXTENSIONS))}) in this folder or below it")
    if expression:
        listing = pick(listing, expression)
        if expression.groups:
            return None, label_by_pattern(flatten(listing), expression)
    if layout != "folders" and (recognised := recognise(root, listing, layout)):
        return recognised
    return None, label_by_folders(listing, chosen=layout == "folders")


def _warn_of_mixtures(found: Labelled) -> None:
    """The user's own labels stand, even where the files' names speak against them."""
    files: dict[str, list[str]] = {}
    for label, name in zip(found.labels.tolist(), found.names or (), strict=True):
        files.setdefault(label, []).append(name)
    for label, names in files.items():
        if mixed := mixture(names):
            log.warning("The identity %s seems to hold %s, which should not be pooled", some([label]), mixed)
            return
