"""Times `elastic` on several sensors, beside the first: python -m bench.sensors FOLDER[:ROI]..."""

from collections.abc import Callable
from timeit import timeit

import click
import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

import fastlbp

IMAGES, PROBES, ROUNDS = 2000, 40, 5

Job = tuple[Callable[[], object], float]


def jobs(rois: NDArray) -> list[Job]:
    """Give the three jobs, each with the factor from its seconds to its unit. A small set is repeated to fill them."""
    method, rois = fastlbp.Elastic(), rois[np.arange(IMAGES) % len(rois)]
    templates = method.transform(rois)
    gallery, probes = fastlbp.Gallery(templates, method=method), templates[:: IMAGES // PROBES]
    return [
        (lambda: method.transform(rois), 1e6 / IMAGES),
        (lambda: [fastlbp.search(probes[k : k + 1], gallery) for k in range(PROBES)], 1e3 / PROBES),
        (lambda: fastlbp.pdist(templates, method=method), 2e9 / IMAGES / (IMAGES - 1)),
    ]


def beside(job: Job, first: Job) -> str:
    """Run the two jobs by turns, since a shared machine changes its speed. Give the medians."""
    times = np.array([[timeit(run, number=1) * factor for run, factor in (job, first)] for _ in range(ROUNDS)])
    return f"{np.median(times[:, 0]):.3g} ({np.median(times[:, 0] / times[:, 1]):.2f})"


@click.command()
@click.argument("sources", metavar="FOLDER[:ROI]...", nargs=-1, required=True)
def main(sources: tuple[str, ...]) -> None:
    """Time the extraction of palm ROIs, one probe's search among 2,000 of them, and all their pairs.

    In brackets is the ratio to the first sensor.
    """
    sensors = []
    for source in sources:
        folder, _, roi = source.partition(":")
        data = fastlbp.load_dataset(folder, roi=roi or None)
        rois = data.subset(range(min(IMAGES, len(data)))).images()
        sensors.append(jobs(rois[rois.any(axis=(1, 2))]))
    rows = [[source, *map(beside, own, sensors[0])] for source, own in zip(sources, sensors, strict=True)]
    click.echo(tabulate(rows, ["Data", "Extraction, µs", "One probe, ms", "All pairs, ns"], "github"))


if __name__ == "__main__":
    main()
