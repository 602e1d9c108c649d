"""Finding and cutting the palm's ROI, against decoding the picture: python -m bench.palm_speed [FOLDER]"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from bench.spoiled_hands import images_under
from fastlbp.captures.palm.frames import palm_roi
from fastlbp.captures.palm.locating import locate
from fastlbp.captures.palm.square import cut
from fastlbp.datasets.synthetic import synthetic_hands
from fastlbp.threads import get_num_threads

FRAME = (800, 600)
ROUNDS = 5


def jpegs(folder: Path | None, count: int) -> list[NDArray]:
    """Colour JPEG files of 800×600: as they are stored, or else made so at quality 95."""
    if folder is None:
        files = [cv2.imencode(".bmp", image)[1] for image in synthetic_hands(count, 1, sessions=1).images]
    else:
        paths = images_under(folder)
        files = [np.fromfile(path, np.uint8) for path in paths[:: max(len(paths) // count, 1)][:count]]
    return [
        data
        if data[:2].tobytes() == b"\xff\xd8" and picture.shape[1::-1] == FRAME
        else cv2.imencode(".jpg", cv2.resize(picture, FRAME, interpolation=cv2.INTER_AREA))[1]
        for data in files
        if (picture := cv2.imdecode(data, cv2.IMREAD_COLOR)) is not None
    ]


def milliseconds(function: Callable[[Any], object], items: Sequence[Any]) -> NDArray:
    """The best time for each item."""
    times = np.empty((ROUNDS, len(items)))
    for row in times:
        for index, item in enumerate(items):
            start = time.perf_counter()
            function(item)
            row[index] = time.perf_counter() - start
    return 1000 * times.min(axis=0)


def find_and_cut(picture: NDArray) -> NDArray | None:
    corners = locate(picture).corners
    return None if corners is None else cut(picture, corners, 128)


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--images", default=100, type=click.IntRange(1), show_default=True)
@click.option("--mediapipe", type=float, help="Its milliseconds a call, from `find_landmarks.py --time`.")
def main(folder: Path | None, images: int, mediapipe: float | None) -> None:
    """Time the whole hands under FOLDER, or synthetic ones."""
    if not (files := jpegs(folder, images)):
        raise click.ClickException(f"{folder} holds no images")
    pictures = [cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) for data in files]
    cv2.setNumThreads(1)
    times = {
        "Decode": milliseconds(lambda data: cv2.imdecode(data, cv2.IMREAD_COLOR), files),
        "Find": milliseconds(locate, pictures),
        "Find and cut": milliseconds(find_and_cut, pictures),
    }
    together = milliseconds(lambda batch: palm_roi(batch, channels="rgb"), [pictures])[0] / len(pictures)
    rows = [[name, each.mean(), np.median(each), each.max()] for name, each in times.items()]
    rows.append([f"palm_roi on {get_num_threads()} threads", together])
    click.echo(tabulate(rows, [f"ms an image, of {len(files)}", "Mean", "Median", "Most"], floatfmt=".2f"))
    ours = times["Find and cut"].mean()
    click.echo(f"Finding and cutting takes {ours / times['Decode'].mean():.2f} of the time to decode")
    if mediapipe:
        click.echo(f"and is {mediapipe / ours:.0f} times as fast as MediaPipe")


if __name__ == "__main__":
    main()
