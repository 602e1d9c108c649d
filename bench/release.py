"""This checkout against another, through the public interface: python -m bench.release OTHER PALMS"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from tabulate import tabulate

import fastlbp
from bench.page import duration

_HERE = Path(__file__).parent.parent
_ROUNDS = 3  # the checkouts take turns, since a shared machine changes its speed
# Runs in either checkout, and prints the best time of each call.
_PROGRAM = """
import json, sys, timeit
from functools import partial
import numpy as np
import fastlbp

images, calls = np.load(sys.argv[1]), {}
half, lobp, elastic = len(images) // 2, fastlbp.LOBP(), fastlbp.Elastic()
for name, method, metrics in (
    ("LOBP", lobp, ("chi2", "cityblock", "euclidean", "cosine", "minkowski")),
    ("WDOLBP", fastlbp.WDOLBP(), ("chi2", "cityblock")),
    ("uniform LBP of large blocks", fastlbp.LBP(mapping="u2", grid=2), ("chi2", "cityblock")),
):
    rows = method.transform(images)
    for metric in metrics:
        calls[f"{metric}, {name}"] = partial(fastlbp.cdist, rows[:half], rows[half:], metric)
templates = elastic.transform(images[:2048])
calls["elastic"] = partial(fastlbp.pdist, templates, method=elastic)
calls["elastic, one pair"] = partial(fastlbp.cdist, templates[:1], templates[1:2], method=elastic)
for method in (lobp, elastic):
    calls[f"extracting {method.name}"] = partial(method.transform, images[:half])
    calls[f"extracting {method.name}, one image"] = partial(method.transform, images[0])
repeats = lambda name: 300 if "one" in name else 2
print(json.dumps({name: min(timeit.repeat(call, number=1, repeat=repeats(name))) for name, call in calls.items()}))
"""
_COMMANDS = "verify", "identify", "verify --method elastic"
_FIRST_RUNS = "demo", "demo --method elastic"


def _python(checkout: Path, *arguments: object, **settings: str) -> str:
    command, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": str(checkout)} | settings
    return subprocess.run(command, cwd=checkout, env=environment, check=True, capture_output=True, text=True).stdout


def _process_seconds(checkout: Path, *arguments: object, **settings: str) -> float:
    start = time.perf_counter()
    _python(checkout, "-m", "fastlbp", *arguments, **settings)
    return time.perf_counter() - start


def _times(checkout: Path, palms: Path, images: Path) -> dict[str, float]:
    times = json.loads(_python(checkout, "-c", _PROGRAM, images))
    for command in _COMMANDS:
        times[f"`{command}`"] = _process_seconds(checkout, *command.split(), palms, "--no-cache")
    for command in _FIRST_RUNS:
        with tempfile.TemporaryDirectory() as empty:
            times[f"`{command}`, the first time"] = _process_seconds(checkout, *command.split(), NUMBA_CACHE_DIR=empty)
    return times


@click.command()
@click.argument("folders", metavar="OTHER PALMS", nargs=2, type=click.Path(exists=True, path_type=Path))
def main(folders: tuple[Path, Path]) -> None:
    """Time both on a database of palm ROIs. A metric scores one half of it against the other."""
    other, palms = (folder.resolve() for folder in folders)
    with tempfile.TemporaryDirectory() as scratch:
        np.save(images := Path(scratch, "images.npy"), fastlbp.load_dataset(palms).images())
        rounds = [[_times(checkout, palms, images) for checkout in (_HERE, other)] for _ in range(_ROUNDS)]
    rows = []
    for name in rounds[0][0]:
        ours, theirs = (min(both[side][name] for both in rounds) for side in (0, 1))
        rows.append([name, duration(ours), duration(theirs), f"{theirs / ours:.2f}×"])
    click.echo(tabulate(rows, ["Case", "This checkout", "The other", "Ratio"], "github"))


if __name__ == "__main__":
    main()
