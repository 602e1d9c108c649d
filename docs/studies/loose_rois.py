"""Accuracy on loosely cut ROIs: python -m docs.studies.loose_rois DATA"""

from collections.abc import Callable

import click
import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from tabulate import tabulate

import fastlbp
from fastlbp.report.text import percent


def _turned(degrees: float) -> NDArray:
    return cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]


def jittered(image: NDArray, random: Generator) -> NDArray:
    """Move the ROI at random by up to 12 pixels an axis, 6° and a scale of e^±0.13, with a reflected border."""
    middle = (np.array(image.shape[::-1]) - 1) / 2
    matrix = cv2.getRotationMatrix2D(middle, random.uniform(-6, 6), np.exp(random.uniform(-0.13, 0.13)))
    matrix[:, 2] += random.uniform(-12, 12, 2)
    return cv2.warpAffine(image, matrix, image.shape[::-1], borderMode=cv2.BORDER_REFLECT)


def recut(image: NDArray, random: Generator) -> NDArray:
    """Also stretch, shear and tilt the ROI, with heavy tails. The crop is smaller, so little border is made up."""
    size = np.array(image.shape[::-1])
    x, y, turn, scale, stretch, shear, *tilt = random.standard_t(5, 8)
    to_source = np.eye(3)
    strain = np.eye(2) + 0.02 * np.array([[stretch, shear], [shear, -stretch]])
    to_source[:2, :2] = 0.85 * np.exp(0.06 * scale) * _turned(3 * turn) @ strain
    to_source[:2, 2], to_source[2, :2] = (5 * x, 5 * y), 0.05 * np.array(tilt) / size
    centred = np.eye(3)
    centred[:2, 2] = (1 - size) / 2
    matrix, flags = np.linalg.inv(centred) @ to_source @ centred, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(image, matrix, image.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


CUTS: dict[str, Callable[[NDArray, Generator], NDArray]] = {
    "As they are": lambda image, random: image,
    "Jittered": jittered,
    "Recut": recut,
}


def loosened(images: NDArray, cut: str, seed: int = 0) -> NDArray:
    random = np.random.default_rng(seed)
    return np.array([CUTS[cut](image, random) for image in images])


@click.command()
@click.argument("source", metavar="DATA", type=click.Path(exists=True))
@click.option("--every", default=1, type=click.IntRange(1), help="Take only every nth image.")
@click.option("--roi", help="As in `fastlbp verify`.")
@click.option("--cut", "cuts", multiple=True, type=click.Choice(list(CUTS)), help="By default, all.")
@click.option("--seed", default=0)
def main(source: str, every: int, roi: str | None, cuts: tuple[str, ...], seed: int) -> None:
    """Print the all-pairs EER and d' of `elastic` and `elastic-wide`, with each ROI moved on its own."""
    data = fastlbp.load_dataset(source, roi=roi)
    images, labels = data.images()[::every], data.labels[::every]
    second_half = np.isin(labels, np.array_split(np.unique(labels), 2)[1])
    rows = []
    for cut in cuts or CUTS:
        moved, figures = loosened(images, cut, seed), []
        for method in fastlbp.Elastic(preset=data.preset), fastlbp.ElasticWide(preset=data.preset):
            features = method.transform(moved)
            for subset in second_half, None:
                result = fastlbp.verify(features, labels, method=method, subset=subset)
                figures.append(f"{percent(result.eer)} ({result.d_prime:.2f})")
        rows.append([cut, *figures])
    click.echo(
        tabulate(rows, ["ROIs", "`elastic`, second half", "Whole", "`elastic-wide`, second half", "Whole"], "github")
    )


if __name__ == "__main__":
    main()
