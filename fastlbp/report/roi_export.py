"""The ROIs of a database as files, with a manifest, and with contact sheets that show each hand beside its ROI."""

import csv
import io
import logging
import shutil
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Unpack

import cv2
import numpy as np
from PIL import Image, ImageDraw

from fastlbp.arrays import Array
from fastlbp.captures.acquisition import Capture
from fastlbp.captures.image_files import EXTENSIONS
from fastlbp.captures.palm.outline import eight_bit
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import Dataset, default_preset, default_roi, unreadable_error
from fastlbp.datasets.folders import compile_pattern, pick
from fastlbp.datasets.layouts import layout_of
from fastlbp.datasets.listing import flatten, list_images
from fastlbp.errors import InputError
from fastlbp.keywords import checked, refuse_given
from fastlbp.report.document import refuse_inside
from fastlbp.report.tables import spreadsheet_text
from fastlbp.resources import require_disk
from fastlbp.store.files import atomic_file
from fastlbp.store.reader import FilePath, Reader, ReadOptions, paths_of
from fastlbp.threads import thread_map

SQUARE_COLOUR, TOP_COLOUR = (0, 200, 255), (255, 220, 0)

_HAND, _ROI = 176, 96  # their sides on a contact sheet, in pixels
_WIDTH, _HEIGHT = _HAND + _ROI + 6, _HAND + 40  # of a cell, with a gap and a caption
_COLUMNS, _ON_A_SHEET, _MOST_ON_SHEETS = 6, 48, 2400
_UNLABELLED = "unlabelled"  # stands in place of a layout's name


class RoiExport(NamedTuple):
    """The files that `export_rois` wrote.

    Examples
    --------
    >>> fastlbp.export_rois("veins/", "checked-rois/").failed
    {}
    """

    manifest: Path
    written: int
    failed: dict[str, str]  # the reason for each capture that cannot be used
    sheets: list[Path]


class _Written(NamedTuple):
    file: str | None  # None if the image could not be read
    reason: str | None
    doubt: float


@checked
def export_rois(data: FilePath | Dataset, out: FilePath, **options: Unpack[ReadOptions]) -> RoiExport:
    """Write the ROIs of some images, their manifest, and contact sheets that show the most doubtful ROIs first.

    A hand that is not found gets a black ROI, so that it still counts as a failure when the manifest is evaluated.

    Parameters
    ----------
    data : path or Dataset
        A database, any other folder of images, or one image. Where the names do not say whose hands they are, the
        manifest's identities are left empty.
    out : path
        A new or empty folder.
    **options
        As in `evaluate`.

    Returns
    -------
    RoiExport
        With the `manifest`, the number `written`, the captures that `failed`, and the `sheets`.

    Examples
    --------
    >>> fastlbp.export_rois("veins/", "vein-rois/").manifest.name
    'manifest.csv'
    """
    reader, folder = Reader(**options), Path(out)
    refuse_inside(folder, paths_of(data))
    refuse_given("sets a method's parameters, and no method is run here", parameters=dict(reader.parameters))
    reader.refuse_cache_folder("here, since no features are made")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder")
    dataset = _dataset(data, reader)
    written = _write_rois(dataset, reader, folder)
    failed = {name: roi.reason for name, roi in zip(dataset.names, written, strict=True) if roi.reason}
    if failed:
        with atomic_file(folder / "failed.txt") as file:
            file.write("".join(f"{name}: {reason}\n" for name, reason in failed.items()).encode())
    with atomic_file(manifest := folder / "manifest.csv") as file:
        file.write(_manifest_text(dataset, written).encode("utf-8-sig"))
    rows = sorted((row for row, roi in enumerate(written) if roi.file), key=lambda row: -written[row].doubt)
    starts = range(0, min(len(rows), _MOST_ON_SHEETS), _ON_A_SHEET)

    def write_sheet(start: int) -> Path:
        cells = [_cell(dataset, row, written[row].reason) for row in rows[start : start + _ON_A_SHEET]]
        with atomic_file(path := folder / f"contact-sheet-{start // _ON_A_SHEET + 1:02d}.png") as file:
            _sheet(cells).save(file, "png", compress_level=1)
        return path

    return RoiExport(manifest, len(rows), failed, thread_map(write_sheet, starts))


def _dataset(data: FilePath | Dataset, reader: Reader) -> Dataset:
    """List the images, with labels if they have any. A layout, or a pattern with groups, must fit the images."""
    expression = None if reader.pattern is None else compile_pattern(reader.pattern)
    if isinstance(data, Dataset) or reader.layout or (expression and expression.groups):
        return reader.dataset(data)
    path = Path(data).expanduser().absolute()
    if path.is_file() and path.suffix[1:].lower() in EXTENSIONS:
        refuse_given("selects among the images of a folder, and this is one image", pattern=reader.pattern)
        return _unlabelled(path.parent, [path.name], reader)
    try:
        return reader.dataset(data)
    except InputError as error:
        if not path.is_dir() or not (listing := list_images(path)):
            raise
        why = error
    # If the error was about an option and not about the labels, it is raised again here.
    dataset = _unlabelled(path, flatten(pick(listing, expression) if expression else listing), reader)
    logging.getLogger("fastlbp").warning("The identities are left empty, since the images have no labels. %s", why)
    return dataset


def _unlabelled(root: Path, files: list[str], reader: Reader) -> Dataset:
    paths = [root / file for file in files]
    layout = layout_of(paths[0])
    roi = Roi(reader.roi or default_roi(layout, paths))
    dataset = Dataset(
        root=root,
        files=files,
        labels=np.full(len(files), ""),
        sessions=None,
        sides=None,
        layout=_UNLABELLED,
        roi=roi,
        preset=default_preset(layout, roi.mode),
    )
    return replace(reader, pattern=None).dataset(dataset)


def _write_rois(dataset: Dataset, reader: Reader, folder: Path) -> list[_Written]:
    """Write every ROI. If that is refused or interrupted, nothing is left behind."""
    existed = folder.exists()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "rois").mkdir(mode=0o700)
    try:
        require_disk(folder, len(dataset) * dataset.roi.size**2, "the ROIs")
        with reader.run.progress_bar("Cutting", len(dataset), "images") as advance:

            def write(row: int) -> _Written:
                roi = _write_roi(dataset, row, folder)
                advance(1)
                return roi

            written = thread_map(write, range(len(dataset)))
        unreadable = [str(roi.reason) for roi in written if roi.file is None]
        if unreadable and (not reader.skip_bad or len(unreadable) == len(written)):
            raise unreadable_error(unreadable)
        dataset.acquisition.refuse_whole_hands(dataset.names, [roi.reason for roi in written])
    except BaseException:
        shutil.rmtree(folder / "rois")
        if not existed:
            folder.rmdir()
        raise
    return written


def _write_roi(dataset: Dataset, row: int, folder: Path) -> _Written:
    """An 8-bit ROI goes to a PNG file, and a deeper one to a TIFF file of floats, so that none is rounded."""
    try:
        capture = dataset.capture(row)
        region = dataset.roi.cut(capture.picture(), capture.name, capture.landmarks)
    except InputError as error:
        return _Written(None, str(error), np.inf)
    stem = Path(dataset.names[row]).stem.replace("\\", "_")[:100]
    file = f"rois/{row + 1:06d}_{stem}.{'png' if region.image.dtype == np.uint8 else 'tif'}"
    Image.fromarray(region.image).save(folder / file, compress_level=1)
    already_cut = replace(dataset.acquisition, roi=Roi("none", dataset.roi.size))
    reason = region.reason or already_cut.acquire([Capture(capture.name, region.image)]).refusals()[0]
    return _Written(file, reason, np.inf if reason else region.doubt)


def _manifest_text(dataset: Dataset, written: list[_Written]) -> str:
    """Without labels, a last column names each ROI's image, so that a person can fill in the identities."""
    unlabelled = dataset.layout == _UNLABELLED
    table = csv.writer(text := io.StringIO())
    table.writerow(["path", "identity", "session", "side", *(["source"] if unlabelled else [])])
    for row, roi in enumerate(written):
        session, side = ("" if column is None else str(column[row]) for column in (dataset.sessions, dataset.sides))
        identity = str(dataset.labels[row]).replace(f"_{side}", "", 1) if side else str(dataset.labels[row])
        cells = [identity, session, side, *([dataset.names[row]] if unlabelled else [])]
        if roi.file:
            table.writerow([roi.file, *map(spreadsheet_text, cells)])
    return text.getvalue()


def rgb_copy(picture: Array) -> Array:
    levels = eight_bit(picture)
    return levels.copy() if levels.ndim == 3 else cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB)


def pen_width(picture: Array) -> int:
    return max(round(max(picture.shape) / 160), 1)


def with_square(picture: Array, corners: Array) -> Array:
    """Give an RGB copy with the square drawn on it. The side towards the fingers is yellow."""
    canvas, points = rgb_copy(picture), np.rint(corners * 2**4).astype(np.int32)  # with 4 bits for fractions
    cv2.polylines(canvas, [points], True, SQUARE_COLOUR, pen_width(canvas), cv2.LINE_AA, shift=4)
    cv2.polylines(canvas, [points[:2]], False, TOP_COLOUR, pen_width(canvas), cv2.LINE_AA, shift=4)
    return canvas


def _cell(dataset: Dataset, row: int, reason: str | None) -> Image.Image:
    """Draw the hand, its ROI, its name, and the reason if it cannot be used."""
    capture = dataset.capture(row)
    region = dataset.roi.cut(picture := capture.picture(), capture.name, capture.landmarks)
    scale = _HAND / max(picture.shape[:2])
    size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
    hand = cv2.resize(eight_bit(picture), size, interpolation=cv2.INTER_AREA)
    if region.corners is not None:
        hand = with_square(hand, (region.corners + 0.5) * scale - 0.5)
    cell = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    cell.paste(Image.fromarray(hand), (0, _HAND - len(hand)))
    cell.paste(Image.fromarray(eight_bit(region.image)).resize((_ROI, _ROI)), (size[0], _HAND - _ROI))
    pen = ImageDraw.Draw(cell)
    pen.text((0, _HAND + 1), dataset.names[row][-48:].replace("\n", " "), fill="black")
    pen.text((0, _HAND + 13), textwrap.fill(reason or "", 56, max_lines=2), fill="firebrick", spacing=1)
    return cell


def _sheet(cells: Sequence[Image.Image]) -> Image.Image:
    rows = 1 + (len(cells) - 1) // _COLUMNS
    sheet = Image.new("RGB", (_WIDTH * min(len(cells), _COLUMNS), _HEIGHT * rows), "white")
    for place, cell in enumerate(cells):
        sheet.paste(cell, (place % _COLUMNS * _WIDTH, place // _COLUMNS * _HEIGHT))
    return sheet
