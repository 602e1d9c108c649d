"""Times the methods on several sensors: python -m bench.sensors FOLDER[:ROI]..."""

from collections.abc import Callable, Sequence
from functools import partial
from timeit import timeit

import click
import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

import fastlbp
from bench.case import seconds
from bench.page import duration
from fastlbp.methods import METHODS, method_class

IMAGES, PROBES, ROUNDS = 2000, 40, 5
_IMAGES_FOR_EVERY_METHOD = 380  # a small database has as many, so that no image is repeated
_BUDGET_SECONDS = 0.1

Job = tuple[Callable[[], object], float]


def usable_rois(source: str, most: int) -> NDArray:
    folder, _, roi = source.partition(":")
    data = fastlbp.load_dataset(folder, roi=roi or None)
    rois = data.subset(range(min(most, len(data)))).images()
    return rois[rois.any(axis=(1, 2))]


def slowest_sensors(sensors: dict[str, NDArray]) -> str:
    """Give a table of each method's extraction and matching on its slowest sensor, and the ratio to its fastest."""
    count, rows = min(_IMAGES_FOR_EVERY_METHOD, *map(len, sensors.values())), []
    for name in METHODS:
        method, times = method_class(name)(), {}
        for sensor, rois in sensors.items():
            extract = partial(method.transform, rois[:count])
            match = partial(fastlbp.pdist, extract(), method=method)
            pairs = count * (count - 1) / 2
            times[sensor] = seconds(extract, _BUDGET_SECONDS) / count, seconds(match, _BUDGET_SECONDS) / pairs
        rows.append([f"`{name}`"])
        for column in np.transpose(list(times.values())):
            rows[-1] += duration(column.max()), f"{list(times)[column.argmax()]}, {column.max() / column.min():.2f}×"
    headers = ["Method", "An image", "Slowest, over fastest", "A pair", "Slowest, over fastest"]
    return f"Each is timed on {count} images of {', '.join(sensors)}.\n\n{tabulate(rows, headers, 'github')}"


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
def main(sources: Sequence[str]) -> None:
    """Time `elastic`: the extraction of palm ROIs, one probe's search among 2,000 of them, and all their pairs.

    In brackets is the ratio to the first sensor.
    """
    sensors = [jobs(usable_rois(source, IMAGES)) for source in sources]
    rows = [[source, *map(beside, own, sensors[0])] for source, own in zip(sources, sensors, strict=True)]
    click.echo(tabulate(rows, ["Data", "Extraction, µs", "One probe, ms", "All pairs, ns"], "github"))


if __name__ == "__main__":
    main()
