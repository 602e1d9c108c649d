"""Failures and wrong squares of the palm's ROI on spoiled hands: python -m docs.studies.spoiled_hands FOLDER..."""

from pathlib import Path

import click
import cv2
import numpy as np
from numpy.typing import NDArray
from tabulate import tabulate

from docs.studies.spoiling import SPOILS, errors, is_wrong, measured
from fastlbp.captures.image_files import EXTENSIONS
from fastlbp.captures.palm.location import locate
from fastlbp.threads import thread_map


def images_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix[1:].lower() in EXTENSIONS)


def trial(path: Path, seed: int, names: list[str]) -> NDArray | None:
    """(spoils, 3): the errors against the square of the unspoiled hand, or NaN for a failure."""
    picture = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    if picture is None or (hand := measured(picture)) is None:
        return None
    rows = np.full((len(names), 3), np.nan)
    for row, name in zip(rows, names, strict=True):
        spoiled = SPOILS[name](hand, np.random.default_rng([seed, list(SPOILS).index(name)]))
        if (corners := locate(spoiled.picture).corners) is not None:
            row[:] = errors(corners, spoiled.corners)
    return rows


def report(paths: list[Path], names: list[str]) -> str:
    trials = thread_map(lambda index: trial(paths[index], index, names), range(len(paths)))
    found = [rows for rows in trials if rows is not None]
    table = []
    for name, rows in zip(names, np.stack(found, axis=1) if found else [], strict=False):
        cut = rows[~np.isnan(rows[:, 0])]
        usual = np.quantile(cut, 0.9, axis=0) * (100, 1, 100) if len(cut) else ()
        table.append([name, len(rows) - len(cut), sum(is_wrong(*row) for row in cut), *usual])
    headers = ["", "Failed", "Wrong", "90%: shift %", "turn °", "zoom %"]
    return f"{len(found)} of {len(paths)} found unspoiled\n{tabulate(table, headers, floatfmt='.1f')}"


@click.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--every", default=1, type=click.IntRange(1), help="Take only every so many images.")
@click.option("--only", default="", help="Take only the ways to spoil whose names hold this.")
def main(folders: tuple[Path, ...], every: int, only: str) -> None:
    """Spoil the whole hands under each FOLDER. A square is wrong if it moves by 10% of its side, 8° or 12% in size."""
    if not (names := [name for name in SPOILS if only in name]):
        raise click.BadParameter(f"choose among: {'; '.join(SPOILS)}", param_hint="--only")
    for folder in folders:
        click.echo(f"{folder}: {report(images_under(folder)[::every], names)}\n")


if __name__ == "__main__":
    main()
