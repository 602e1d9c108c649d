"""This checkout against another, through the public interface: python -m bench.release OTHER PALMS VEINS"""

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

_HERE = Path(__file__).parent.parent
# Runs in either checkout. Its images come from the other one, which does not judge them.
_PROGRAM = """
import json, sys, timeit
import numpy as np
import fastlbp

folder, times = sys.argv[1], {}
methods = [getattr(fastlbp, name)() for name in ("CompCode", "OrdinalCode", "BOCV", "EBOCV", "HOC", "DRCC", "Elastic")]
for name, method in [(one.name, one) for one in methods] + [("elastic, veins", fastlbp.Elastic(preset="vein"))]:
    templates = method.transform(np.load(f"{folder}/{'veins' if 'vein' in name else 'palms'}.npy"))
    a, b = templates[: len(templates) // 2], templates[len(templates) // 2 :]
    np.save(f"{folder}/{name}-{sys.argv[2]}.npy", fastlbp.cdist(a[:50], b, method=method))
    many = min(timeit.repeat(lambda: fastlbp.cdist(a, b, method=method), number=1, repeat=3)) / len(a) / len(b)
    times[name] = many, min(timeit.repeat(lambda: fastlbp.cdist(a[:1], b[:1], method=method), number=1, repeat=200))
print(json.dumps(times))
"""
_IMAGES = """
import sys, numpy as np, fastlbp
for kind, source, count in zip(("palms", "veins"), sys.argv[2:], (2048, 512)):
    data = fastlbp.load_dataset(source)
    np.save(f"{sys.argv[1]}/{kind}.npy", data.subset(range(min(count, len(data)))).images())
"""


def _python(checkout: Path, *arguments: object) -> str:
    command, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": str(checkout)}
    return subprocess.run(command, cwd=checkout, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def _verify_seconds(checkout: Path, palms: Path) -> float:
    arguments, times = ["-m", "fastlbp", "verify", palms, "--method", "elastic", "--no-cache"], []
    for _ in range(2):  # the first may compile
        start = time.perf_counter()
        _python(checkout, *arguments)
        times.append(time.perf_counter() - start)
    return min(times)


@click.command()
@click.argument("folders", metavar="OTHER PALMS VEINS", nargs=3, type=click.Path(exists=True, path_type=Path))
def main(folders: tuple[Path, ...]) -> None:
    """Time the bit templates of both, and give the share of their distances that are the same to the last bit."""
    other, palms, veins = (folder.resolve() for folder in folders)
    with tempfile.TemporaryDirectory() as scratch:
        _python(other, "-c", _IMAGES, scratch, palms, veins)
        theirs, ours = (json.loads(_python(one, "-c", _PROGRAM, scratch, k)) for k, one in enumerate((other, _HERE)))
        rows = []
        for name, (many, one) in ours.items():
            same = np.equal(*(np.load(f"{scratch}/{name}-{k}.npy") for k in (0, 1))).mean()
            rows.append([name, 1e9 * many, theirs[name][0] / many, 1e6 * one, theirs[name][1] / one, 100 * same])
    headers = ["Method", "ns a pair", "Times as fast", "µs for one pair", "Times as fast", "Same (%)"]
    click.echo(tabulate(rows, headers, floatfmt=("", ".0f", ".2f", ".0f", ".1f", ".1f")))
    before, now = _verify_seconds(other, palms), _verify_seconds(_HERE, palms)
    click.echo(f"verify --method elastic: {now:.1f} s against {before:.1f} s, {before / now:.2f} times as fast")


if __name__ == "__main__":
    main()
