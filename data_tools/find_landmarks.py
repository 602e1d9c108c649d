# /// script
# requires-python = ">=3.10,<3.13"
# dependencies = ["click>=8.1", "mediapipe==0.10.21"]
# ///
"""Write the landmarks file for `--landmarks`, with MediaPipe's hand model.

    uv run data_tools/find_landmarks.py photos/ photos/landmarks.csv

This release of MediaPipe has its weights in the wheel but needs NumPy 1, so the script imports nothing from
fastlbp, and `uv run` or `pipx run` gives it an environment of its own.
"""

import csv
import os
import statistics
import time
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
from mediapipe.python.solutions.hands import Hands
from numpy.typing import NDArray

EXTENSIONS = {".bmp", ".png", ".tif", ".tiff", ".pgm", ".ppm", ".pnm", ".jpg", ".jpeg"}
HEADER = ["path", *(f"{axis}{point}" for point in range(21) for axis in "xy")]
LONG_SIDE = 640  # the model sees 224 pixels of the hand
BORDERS = (0.25, 0.6, 0.0)  # of the long side: a hand that fills the frame is found only inside a black border


def find(model: Any, picture: NDArray, seconds: list[float]) -> NDArray | None:
    """The (21, 2) points of a hand in a BGR picture, in pixels. The time of each call of the model joins `seconds`."""
    size = np.array(picture.shape[1::-1])
    reduced = np.maximum(np.rint(size * min(1, LONG_SIDE / size.max())), 1).astype(int)
    rgb = cv2.cvtColor(cv2.resize(picture, reduced.tolist(), interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2RGB)
    for share in BORDERS:
        border = round(share * reduced.max())
        framed = cv2.copyMakeBorder(rgb, border, border, border, border, cv2.BORDER_CONSTANT)
        start = time.perf_counter()
        hands = model.process(framed).multi_hand_landmarks
        seconds.append(time.perf_counter() - start)
        if hands:
            shares = np.array([(point.x, point.y) for point in hands[0].landmark])
            return (shares * framed.shape[1::-1] - border) * size / reduced - 0.5
    return None


def images_under(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in EXTENSIONS
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def name_in(table: Path, image: Path) -> str:
    """As in a manifest: relative to the table's folder where the image lies under it, and otherwise absolute."""
    folder, image = (Path(os.path.normpath(path.absolute())) for path in (table.parent, image))
    return (image.relative_to(folder) if image.is_relative_to(folder) else image).as_posix()


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("table", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--time", "timed", is_flag=True, help="Print the median time of one call of MediaPipe.")
def main(folder: Path, table: Path, timed: bool) -> None:
    """Write the landmarks of each image under FOLDER to TABLE, with empty cells where no hand is found."""
    if table.exists():
        raise click.ClickException(f"{table} exists already; move it, or choose another name")
    if not table.parent.is_dir():
        raise click.ClickException(f"{table.parent} is not a folder")
    if not (paths := images_under(folder)):
        raise click.ClickException(f"{folder} holds no images")
    rows, found = [], 0
    seconds: list[float] = []
    with Hands(static_image_mode=True, max_num_hands=1, min_detection_confidence=0.3) as model:
        for path in paths:
            data = np.fromfile(path, np.uint8)
            picture = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None  # upright, by its EXIF turn
            points = None if picture is None else find(model, picture, seconds)
            if points is None:
                click.echo(f"{path}: {'cannot be read' if picture is None else 'no hand found'}", err=True)
            cells = [""] * 42 if points is None else [f"{value:.2f}" for value in points.flat]
            rows.append([name_in(table, path), *cells])
            found += points is not None
    with table.open("x", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([HEADER, *rows])
    click.echo(f"Found {found:,} hands in {len(paths):,} images, and wrote {table}")
    if timed and seconds:
        click.echo(f"MediaPipe: {1000 * statistics.median(seconds):.1f} ms a call, the median of {len(seconds):,}")


if __name__ == "__main__":
    main()
