"""What each part of `elastic` contributes. `python -m docs.studies.elastic_parts DATA` prints the tables."""

from dataclasses import replace

import click
import numpy as np
from tabulate import tabulate

import fastlbp
from fastlbp.report.text import percent


@click.command()
@click.argument("source", metavar="DATA", type=click.Path(exists=True))
def main(source: str) -> None:
    """Print the cross-session EER and d' of a database with capture sessions."""
    data = fastlbp.load_dataset(source)
    images, full, plain = data.images(), fastlbp.Elastic(preset=data.preset), fastlbp.BOCV()

    def figures(method: fastlbp.Method, **options: object) -> str:
        result = fastlbp.verify(method.transform(images), data.labels, sessions=data.sessions, method=method, **options)
        return f"{percent(result.eer)} ({result.d_prime:.2f})"

    first_half = np.isin(data.labels, np.array_split(np.unique(data.labels), 2)[0])
    subsets = first_half, ~first_half, None
    rows = [[str(way), *(figures(full, subset=rows, normalize=way) for rows in subsets)] for way in (None, "cohort")]
    click.echo(tabulate(rows, ["Normalisation", "First half", "Second half", "Whole"], "github"))
    parts = {
        "BOCV": plain,
        "One block, no turns": replace(full, blocks=1, views=1),
        "Turns alone": replace(full, blocks=1),
        "Blocks alone": replace(full, views=1),
        "All but the filter": replace(
            full, frequency=plain.frequency, sigma=plain.sigma, kernel_size=plain.kernel_size
        ),
        "All but the penalty": replace(full, penalty=0),
        "All": full,
    }
    click.echo(tabulate([[name, figures(method)] for name, method in parts.items()], ["Parts", "Whole"], "github"))


if __name__ == "__main__":
    main()
