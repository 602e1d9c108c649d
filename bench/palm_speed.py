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

from docs.studies.spoiled_hands import images_under
from fastlbp.captures.image_files import decode_colour
from fastlbp.captures.palm.frames import palm_roi
from fastlbp.captures.palm.location import locate
from fastlbp.captures.palm.square import cut
from fastlbp.datasets.synthetic import synthetic_hands
from fastlbp.threads import get_num_threads, single_threaded

FRAME = (800, 600)
LARGE_FRAME, LARGE_IMAGES = (4000, 3000), 3
BURST = 8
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


def photo_times(pictures: list[NDArray]) -> list[tuple[str, float]]:
    """Milliseconds an image. All but the last are for one core."""

    def find(frames: Any, burst: bool = False) -> object:
        return palm_roi(frames, channels="rgb", roi="photo", burst=burst)

    large = [cv2.resize(picture[..., ::-1], LARGE_FRAME) for picture in pictures[:LARGE_IMAGES]]
    files = [cv2.imencode(".jpg", picture)[1].tobytes() for picture in large]
    bursts = [[np.roll(picture, 2 * step, axis=1) for step in range(BURST)] for picture in pictures[::BURST]]
    with single_threaded():
        times = {
            "Find and cut": milliseconds(find, pictures),
            f"In a burst of {BURST}": milliseconds(lambda frames: find(frames, burst=True), bursts) / BURST,
            "A frame with no hand": milliseconds(find, [np.zeros_like(pictures[0])]),
            "12 megapixels: decode": milliseconds(lambda data: decode_colour(data, "large"), files),
            "12 megapixels: decode, find and cut": milliseconds(lambda data: find(decode_colour(data, "large")), files),
        }
    times[f"palm_roi on {get_num_threads()} threads"] = milliseconds(find, [pictures]) / len(pictures)
    return [(name, float(each.mean())) for name, each in times.items()]


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--images", default=100, type=click.IntRange(1), show_default=True)
@click.option("--photo", is_flag=True, help="Time the networks of `--roi photo`, in place of the outline finder.")
def main(folder: Path | None, images: int, photo: bool) -> None:
    """Time the whole hands under FOLDER, or synthetic ones."""
    if not (files := jpegs(folder, images)):
        raise click.ClickException(f"{folder} holds no images")
    pictures = [cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) for data in files]
    cv2.setNumThreads(1)
    if photo:
        click.echo(tabulate(photo_times(pictures), ["ms an image", "Mean"], floatfmt=".1f"))
        return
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


if __name__ == "__main__":
    main()
