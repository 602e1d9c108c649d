"""From a folder or a manifest to a labelled dataset."""

import logging
import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures import usual_preset
from fastlbp.captures.acquiring import Acquisition
from fastlbp.captures.decoding.files import EXTENSIONS, FORMATS, decode
from fastlbp.captures.quality.assessment import shows_whole_hands
from fastlbp.captures.roi import Roi, is_camera_frame
from fastlbp.datasets.dataset import Dataset, read_bytes
from fastlbp.datasets.folders import compile_pattern, label_by_folders, label_by_pattern, mixture, pick
from fastlbp.datasets.joining import MISSING, as_on_disk, find_root, places
from fastlbp.datasets.labels import Labelled
from fastlbp.datasets.layouts import LAYOUT_NAMES, Layout, recognise
from fastlbp.datasets.listing import Listing, flatten, list_images, printable, some
from fastlbp.datasets.manifest import read_landmarks, read_manifest
from fastlbp.errors import InputError
from fastlbp.keywords import checked, refuse_given

_IMAGES_TO_LOOK_AT = 5
_SMALLEST_WHOLE_HAND = 160  # pixels

log = logging.getLogger("fastlbp")


@checked
def load_dataset(
    source: str | os.PathLike[str],
    *,
    layout: str | None = None,
    pattern: str | None = None,
    roi: str | None = None,
    size: int | None = None,
    window: int | None = None,
    preset: str | None = None,
    landmarks: str | os.PathLike[str] | None = None,
    assess: bool | None = None,
) -> Dataset:
    """List and label the images in a folder or a manifest. Anything ambiguous is an `InputError`.

    Parameters
    ----------
    source : path
        A folder, or a manifest: a table of paths and identities.
    layout : str, optional
        The known database that the names follow. By default it is recognised.
    pattern : str, optional
        A regular expression with the groups identity, session, side, finger and aspect. Without groups it only
        picks the files to read.
    roi : {"none", "palm", "centroid"}, optional
        How the region of interest is images. The default is the layout's own.
    size, window : int, optional
        The side of an ROI, and of the centroid's window, in pixels. The defaults are 128 and 360.
    preset : {"palm", "vein"}, optional
        The kind of image. The default comes from the layout or the ROI.
    landmarks : path, optional
        A table of each hand's 21 points, from which the palm's ROI is cut.
    assess : bool, optional
        By default, every image that shows skin is scored as it is. True judges each capture as a decision does: it
        refuses flawed ones, and fills covers. False does not even look for skin, so only a flat image fails.

    Returns
    -------
    Dataset

    Examples
    --------
    >>> data = fastlbp.load_dataset("palms/")
    >>> len(data.labels) == len(data.paths)
    True
    """
    roi = with_landmarks(roi, landmarks)
    region = Roi(roi, Roi.size if size is None else size, Roi.window if window is None else window)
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
            known, images = _label_folder(path, listing, layout, expression)
        except InputError as error:
            raise InputError(f"{printable(str(source))}: {error}") from None
        kept = set(images.names or ())
        ignored = [printable(file) for file in flatten(listing) if file not in kept]
    else:
        images = read_manifest(path)
        root = find_root(path, images.names or [])
        images = images._replace(names=as_on_disk(root, images.names or []))
    if name:
        _warn_of_mixtures(images)
    files = images.names or []
    region = replace(region, mode=roi or default_roi(known, [root / file for file in files[:: len(files) // 50 + 1]]))
    if region.mode != "centroid":
        refuse_given('belongs to roi="centroid"', window=window)
    return Dataset(
        root=root,
        files=files,
        labels=images.labels,
        sessions=images.sessions,
        sides=images.sides,
        layout=known.name if known else name or "folders",
        roi=region,
        preset=Acquisition(region, preset or default_preset(known, region.mode)).preset,
        ignored=ignored,
        assess=assess,
        landmarks=None if landmarks is None else landmarks_of([root / file for file in files], landmarks),
    )


def default_roi(layout: Layout | None, paths: Sequence[Path]) -> str | None:
    """The ROI mode where the user has chosen none.

    A palm database names its ROIs and its whole hands alike, so a few of the images are looked at.
    """
    if layout is None or layout.generic or layout.roi:
        return layout.roi if layout else None
    votes = []
    for path in paths[:: len(paths) // _IMAGES_TO_LOOK_AT + 1]:
        with suppress(InputError):  # it is reported when all are read
            image = decode(read_bytes(path), path.name)
            large = max(image.shape) > _SMALLEST_WHOLE_HAND
            votes.append(is_camera_frame(*image.shape) or (large and bool(shows_whole_hands(image[None])[0])))
    return "palm" if 2 * sum(votes) > len(votes) else None


def default_preset(layout: Layout | None, roi: str | None) -> str:
    return layout.preset if layout and not layout.generic else usual_preset(roi)


def with_landmarks(roi: str | None, landmarks: object) -> str | None:
    """The ROI mode, which landmarks imply."""
    if landmarks is not None and roi not in (None, "palm"):
        raise InputError(f'landmarks= give the palm\'s ROI, and do not go with roi="{roi}"')
    return roi if landmarks is None else "palm"


def landmarks_of(paths: list[Path], table: str | os.PathLike[str]) -> Array:
    """Each image's points from a landmarks file. One that the file lacks has NaN, and so fails to be acquired."""
    hands, names = read_landmarks(table), [os.path.abspath(path) for path in paths]  # noqa: PTH100
    beside = [os.path.abspath(Path(table).parent / name) for name in hands]  # noqa: PTH100
    rows = np.where((rows := places(names, beside)) == MISSING, places(names, list(hands)), rows)
    lacking = [name for name, row in zip(names, rows, strict=True) if row == MISSING]
    if len(lacking) == len(names):
        raise InputError(
            f"{some([str(table)])} lists none of the images, such as {some(names[:1])}, but {some(hands, 2)}"
        )
    if lacking:
        log.warning("%s has no row for %s", some([str(table)]), some(lacking, 3))
    points = list(hands.values())
    return np.array([*points, np.full_like(points[0], np.nan)])[rows]


def _label_folder(
    root: Path, listing: Listing, layout: str | None, expression: re.Pattern[str] | None
) -> tuple[Layout | None, Labelled]:
    if not listing:
        raise InputError(f"no images ({FORMATS}) in this folder or below it")
    if expression:
        listing = pick(listing, expression)
        if expression.groups:
            return None, label_by_pattern(flatten(listing), expression)
    if layout != "folders" and (recognised := recognise(root, listing, layout)):
        return recognised
    return None, label_by_folders(listing, chosen=layout == "folders")


def _warn_of_mixtures(images: Labelled) -> None:
    """The user's own labels stand, even where the files' names speak against them."""
    files: dict[str, list[str]] = {}
    for label, name in zip(images.labels.tolist(), images.names or (), strict=True):
        files.setdefault(label, []).append(name)
    for label, names in files.items():
        if mixed := mixture(names):
            log.warning("The identity %s seems to hold %s, which should not be pooled", some([label]), mixed)
            return
