"""`rates` against PyEER on two lists of scores, reading included: python -m bench.score_files [--tiny]"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
from tabulate import tabulate

import fastlbp
from fastlbp.scores.writer import decimal_lines

GOAL = 10  # times the speed of PyEER
_CHUNK = 1 << 20
# What PyEER's command does with no plots, less its report.
_PYEER = """
from pyeer import eer_info

def eer(*paths):
    read, lists = getattr(eer_info, "__get_score"), []
    for path in paths:
        with open(path) as file:
            lists.append([read(line) for line in file])
    return eer_info.get_eer_stats(*lists).eer
"""


def write_list(path: Path, count: int, mean: float, seed: int) -> Path:
    """Write the scores with 17 digits, as an export does."""
    random = np.random.default_rng(seed)
    with path.open("wb") as file:
        for start in range(0, count, _CHUNK):
            scores = random.normal(mean, 0.02, min(_CHUNK, count - start))
            file.write(decimal_lines(scores).tobytes().replace(b"\0", b""))
    return path


def timed(run: Callable[[], float], rounds: int) -> tuple[float, float]:
    """Give the best time and the EER."""
    times = []
    for _ in range(rounds):
        start, eer = time.perf_counter(), run()
        times.append(time.perf_counter() - start)
    return min(times), eer


def python(*arguments: Any) -> str:
    return subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


@click.command()
@click.option(
    "--impostors",
    default=17_940_000,
    type=click.IntRange(1000),
    show_default=True,
    help="The default is all pairs of 6,000 images. PyEER holds about 200 bytes for each.",
)
@click.option("--tiny", is_flag=True, help="Only check that it runs.")
def main(impostors: int, tiny: bool) -> None:
    """Time both from Python and as a process. Ours is the best of three runs; PyEER runs once."""
    impostors, rounds = (20_000, 1) if tiny else (impostors, 3)
    peer: dict[str, Any] = {}
    exec(_PYEER, peer)
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            write_list(Path(folder, "s-genuine.txt"), impostors // 315, 0.6, 0),
            write_list(Path(folder, "s-impostor.txt"), impostors, 0.5, 1),
        ]
        interfaces: dict[str, tuple[Callable[[], float], Callable[[], float]]] = {
            "Python": (lambda: fastlbp.rate_files(list(paths)).results[0].eer, lambda: peer["eer"](*paths)),
            "Command": (
                lambda: json.loads(python("-m", "fastlbp", "rates", *paths, "--json"))["results"][0]["eer"],
                lambda: float(python("-c", f"{_PYEER}\nimport sys; print(eer(*sys.argv[1:]))", *paths)),
            ),
        }
        fastlbp.rate_files(list(paths))  # compiles
        rows = []
        for name, (ours, theirs) in interfaces.items():
            (own, eer), (other, other_eer) = timed(ours, rounds), timed(theirs, 1)
            rows.append([name, own, other, other / own, GOAL, 100 * eer, 100 * other_eer])
    click.echo(f"{impostors:,} impostor scores, {fastlbp.get_num_threads()} threads")
    headers = ["Interface", "fastlbp (s)", "PyEER (s)", "Ratio", "Goal", "EER (%)", "PyEER's (%)"]
    click.echo(tabulate(rows, headers, floatfmt=".4g"))


if __name__ == "__main__":
    main()
