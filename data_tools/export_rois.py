"""Export the regions of interest that fastlbp scores, with a manifest and a contact sheet."""

import csv
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fastlbp.captures.roi import MODES
from fastlbp.datasets.dataset import Dataset
from fastlbp.datasets.layouts import LAYOUT_NAMES
from fastlbp.datasets.loading import load_dataset
from fastlbp.errors import InputError

TILE, CAPTION, COLUMNS = 128, 14, 12


@click.command(context_settings={"show_default": True})
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--layout", type=click.Choice(LAYOUT_NAMES))
@click.option("--pattern", help="Regular expression with the groups identity, session and side.")
@click.option("--roi", type=click.Choice(MODES))
@click.option("--size", default=128)
@click.option("--window", default=360)
@click.option("--sheet", default=120, type=click.IntRange(1, 2400), help="Images on the contact sheet.")
def main(data: Path, out: Path, sheet: int, **options: Any) -> None:
    """Write the ROIs of DATA, manifest.csv and contact-sheet.png to OUT, a new or empty folder."""
    try:
        if out.exists() and any(out.iterdir()):
            raise InputError(f"{out} is not empty")
        if data.resolve() in out.resolve().parents:
            raise InputError(f"{out} lies inside the database, where its images would be read as part of it")
        dataset = load_dataset(data, **options)
        images = dataset.images()
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_rois(dataset, images, out)
        contact_sheet(dataset, images, sheet).save(out / "contact-sheet.png")
    except (InputError, OSError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Wrote {len(dataset):,} ROIs to {click.format_filename(out)}")


def write_rois(dataset: Dataset, images: NDArray, out: Path) -> None:
    """8-bit ROIs go to PNG, and deeper ones to float TIFF, so that none is rounded."""
    extension = "png" if images.dtype == np.uint8 else "tif"
    (out / "rois").mkdir()
    with (out / "manifest.csv").open("w", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "identity", "session", "side"])
        for row, image in enumerate(images):
            name = f"rois/{row + 1:06d}_{Path(dataset.names[row]).stem}.{extension}".replace("\\", "_")
            Image.fromarray(image).save(out / name)
            session = "" if dataset.sessions is None else dataset.sessions[row]
            side = "" if dataset.sides is None else dataset.sides[row]
            identity = dataset.labels[row].removesuffix(f"_{side}") if side else dataset.labels[row]
            table.writerow([name, as_text(identity), as_text(session), side])


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a label as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def contact_sheet(dataset: Dataset, images: NDArray, limit: int) -> Image.Image:
    """Up to `limit` ROIs, spread evenly over the database, each above its label."""
    rows = np.linspace(0, len(images) - 1, min(limit, len(images))).round().astype(int)
    sheet = Image.new("L", (TILE * min(COLUMNS, len(rows)), (TILE + CAPTION) * -(-len(rows) // COLUMNS)), 255)
    for place, row in enumerate(rows):
        tile = Image.new("L", (TILE, TILE + CAPTION), 255)
        tile.paste(Image.fromarray(images[row].clip(0, 255).astype(np.uint8)).resize((TILE, TILE)))
        ImageDraw.Draw(tile).text((2, TILE), str(dataset.labels[row]), fill=0)
        sheet.paste(tile, (place % COLUMNS * tile.width, place // COLUMNS * tile.height))
    return sheet


if __name__ == "__main__":
    main()
