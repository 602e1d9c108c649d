"""`export_rois`: the ROIs as files, with a manifest and contact sheets."""

import csv
from pathlib import Path
from typing import NamedTuple, Unpack

import numpy as np
from PIL import Image

from fastlbp.datasets.dataset import Dataset, unreadable_error
from fastlbp.errors import InputError
from fastlbp.report.contact_sheets import thumbnail, write_contact_sheets
from fastlbp.report.tables import spreadsheet_text
from fastlbp.resources import require_disk
from fastlbp.threads import thread_map
from fastlbp.workflows.reading import FilePath, Reader, ReadOptions, paths_of
from fastlbp.workflows.saving import outside

MOST_ON_SHEETS = 2400


class RoiExport(NamedTuple):
    """What `export_rois` wrote."""

    manifest: Path
    written: int
    failed: dict[str, str]  # the reason for each capture that cannot be used
    sheets: list[Path]


class _Cut(NamedTuple):
    file: str | None
    reason: str | None
    doubt: float
    unreadable: bool = False


def export_rois(data: FilePath | Dataset, out: FilePath, **options: Unpack[ReadOptions]) -> RoiExport:
    """Write a database's ROIs, their manifest, and contact sheets with the most doubtful first.

    A hand that is not found gets a black ROI, so that it still counts as a failure when the manifest is evaluated.

    Parameters
    ----------
    data : path or Dataset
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
    reader, folder = Reader(**options), outside(Path(out), paths_of(data))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder")
    dataset = reader.dataset(data)
    existed = folder.exists()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "rois").mkdir(mode=0o700)
    try:
        require_disk(folder, len(dataset) * dataset.roi.size**2, "the ROIs")
        with reader.run.progress_bar("Cutting", len(dataset), "images") as done:
            cuts = thread_map(lambda row: (_write(dataset, row, folder), done(1))[0], range(len(dataset)))
        problems = [str(cut.reason) for cut in cuts if cut.unreadable]
        if problems and (not reader.skip_bad or len(problems) == len(cuts)):
            raise unreadable_error(problems)
        dataset.acquisition.refuse_whole_hands(dataset.names, [cut.reason for cut in cuts])
    except BaseException:
        for path in [*(folder / "rois").iterdir(), folder / "rois", *[folder] * (not existed)]:
            path.rmdir() if path.is_dir() else path.unlink()
        raise
    failed = {name: cut.reason for name, cut in zip(dataset.names, cuts, strict=True) if cut.reason}
    if failed:
        (folder / "failed.txt").write_text("".join(f"{name}: {reason}\n" for name, reason in failed.items()), "utf-8")
    manifest = _write_manifest(dataset, cuts, folder / "manifest.csv")
    rows = sorted((row for row, cut in enumerate(cuts) if cut.file), key=lambda row: -cuts[row].doubt)
    sheets = write_contact_sheets(lambda row: _thumbnail(dataset, row, cuts[row].reason), rows[:MOST_ON_SHEETS], folder)
    return RoiExport(manifest, len(rows), failed, sheets)


def _write(dataset: Dataset, row: int, folder: Path) -> _Cut:
    """8-bit ROIs go to PNG, and deeper ones to float TIFF, so that none is rounded."""
    try:
        capture = dataset.capture(row)
        region = dataset.roi.cut(capture.picture(), capture.name, capture.landmarks)
    except InputError as error:
        return _Cut(None, str(error), np.inf, True)
    (flaw,) = dataset.acquisition.screened([region.image])[2]
    stem = Path(dataset.names[row]).stem.replace("\\", "_")[:100]
    name = f"rois/{row + 1:06d}_{stem}.{'png' if region.image.dtype == np.uint8 else 'tif'}"
    Image.fromarray(region.image).save(folder / name, compress_level=1)
    reason = region.reason or (flaw and flaw.value)
    return _Cut(name, reason, np.inf if reason else region.doubt)


def _thumbnail(dataset: Dataset, row: int, reason: str | None) -> Image.Image:
    capture = dataset.capture(row)
    region = dataset.roi.cut(picture := capture.picture(), capture.name, capture.landmarks)
    return thumbnail(picture, region, dataset.names[row], reason)


def _write_manifest(dataset: Dataset, cuts: list[_Cut], path: Path) -> Path:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "identity", "session", "side"])
        for row, cut in enumerate(cuts):
            session, side = ("" if column is None else str(column[row]) for column in (dataset.sessions, dataset.sides))
            identity = str(dataset.labels[row]).replace(f"_{side}", "", 1) if side else str(dataset.labels[row])
            if cut.file:
                table.writerow([cut.file, spreadsheet_text(identity), spreadsheet_text(session), side])
    return path
