"""Measures what judging costs on real sensors: python -m docs.studies.sensors FOLDER[:ROI]..."""

from dataclasses import replace

import click
import numpy as np
from tabulate import tabulate

import fastlbp
from fastlbp.captures.quality.assessment import Judgement


def row(source: str, elastic: list[type[fastlbp.Elastic]]) -> list[str]:
    folder, _, roi = source.partition(":")
    data = fastlbp.load_dataset(folder, roi=roi or None)
    images, judged = data.images(), replace(data, assess=True)
    lobp = fastlbp.verify(fastlbp.LOBP().transform(images), data.labels, method=fastlbp.LOBP())
    cells = [source, f"{len(data):,}", str(len(data.failed)), f"{lobp.eer_acquired:.3%}"]
    for method in (kind(preset=data.preset) for kind in elastic):
        unjudged = method.transform_judged(images, [Judgement(data.preset)] * len(images))
        eers = (
            fastlbp.verify(one, data.labels, method=method).eer_acquired for one in (method.transform(images), unjudged)
        )
        cells.append("{:.3%} ({:.3%})".format(*eers))
    for method in (fastlbp.Elastic(preset=data.preset), None):
        cells.append(str(np.count_nonzero(~judged.images(method).any(axis=(1, 2))) - len(data.failed)))
    return cells


@click.command()
@click.argument("sources", metavar="FOLDER[:ROI]...", nargs=-1, required=True)
def main(sources: tuple[str, ...]) -> None:
    """Print each database's EERs over all pairs of acquired captures, and how many captures a decision refuses.

    In brackets is the EER with no masks and no weights.
    """
    rows = [row(source, [fastlbp.Elastic, fastlbp.ElasticWide]) for source in sources]
    headers = ["Data", "Images", "No skin", "LOBP", "elastic", "elastic-wide", "Refused by elastic", "By any method"]
    click.echo(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
