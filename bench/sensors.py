"""Times `elastic` on several sensors, beside the first: python -m bench.sensors FOLDER[:ROI]..."""

import time
from collections.abc import Callable

import click
import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

import fastlbp

IMAGES, PROBES, ROUNDS = 2000, 40, 7


def jobs(rois: NDArray) -> list[tuple[Callable[[], object], float]]:
    """Give the three jobs, each with the factor from its seconds to its unit. A small set is repeated to fill them."""
    method, rois = fastlbp.Elastic(), rois[np.arange(IMAGES) % len(rois)]
    templates = method.transform(rois)
    gallery, probes = fastlbp.Gallery(templates, method=method), templates[:: IMAGES // PROBES]
    return [
        (lambda: method.transform(rois), 1e6 / IMAGES),
        (lambda: [fastlbp.search(probes[k : k + 1], gallery) for k in range(PROBES)], 1e3 / PROBES),
        (lambda: fastlbp.pdist(templates, method=method), 2e9 / IMAGES / (IMAGES - 1)),
    ]


@click.command()
@click.argument("sources", metavar="FOLDER[:ROI]...", nargs=-1, required=True)
def main(sources: tuple[str, ...]) -> None:
    """Time the extraction of palm ROIs, one probe's search among 2,000 of them, and all their pairs.

    The sensors take turns, and each job's best round counts. In brackets is the ratio to the first sensor.
    """
    sensors = []
    for source in sources:
        folder, _, roi = source.partition(":")
        data = fastlbp.load_dataset(folder, roi=roi or None)
        rois = data.subset(range(min(IMAGES, len(data)))).images()
        sensors.append(jobs(rois[rois.any(axis=(1, 2))]))
    best = np.full((len(sources), 3), np.inf)
    for _, row, column in np.ndindex(ROUNDS, *best.shape):
        run, factor = sensors[row][column]
        start = time.perf_counter()
        run()
        best[row, column] = min(best[row, column], factor * (time.perf_counter() - start))
    rows = [
        [source, *(f"{own:.3g} ({own / first:.2f})" for own, first in zip(times, best[0], strict=True))]
        for source, times in zip(sources, best, strict=True)
    ]
    click.echo(tabulate(rows, ["Data", "Extraction, µs", "One probe, ms", "All pairs, ns"], "github"))


if __name__ == "__main__":
    main()
