"""Runs the cases on each target and number of threads, and prints or writes the tables."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

import fastlbp
from bench import limits, page, sensors
from bench.inputs import Inputs
from fastlbp.kernels.cpu import SHUFFLE_BYTES

_AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.1,+sse4.2,+ssse3"}
_FOLDER = click.Path(exists=True, path_type=Path)


def _run(arguments: list[str], environment: dict[str, str], scratch: Path) -> list[dict]:
    results = scratch / "results.json"
    command = [sys.executable, "-m", "pytest", str(Path(__file__).parent), "-q", "--benchmark-quiet", *arguments]
    command += [f"--scratch={scratch}", f"--benchmark-json={results}"]
    if subprocess.run(command, env=os.environ | environment, stdout=sys.stderr).returncode:
        raise click.ClickException("a case failed, or none was chosen")
    measurements = json.loads(results.read_text())["benchmarks"]
    return [{"seconds": row["stats"]["min"], **row["extra_info"]} for row in measurements]


@click.command()
@click.option("--palms", type=_FOLDER, help="A database of palm ROIs.  [default: synthetic]")
@click.option("--veins", type=_FOLDER, help="A database of whole dorsal hands.  [default: synthetic]")
@click.option("--sensor", "others", multiple=True, metavar="FOLDER[:ROI]", help="More palms.  [default: synthetic]")
@click.option("-k", "chosen", help="Only the cases whose names match, as in pytest: 'chi2 and LOBP'.")
@click.option("--scale", is_flag=True, help="Add the large cases: ten more minutes, 15 GB of memory.")
@click.option("--targets", is_flag=True, help="Repeat on one thread and, on AVX-512, for AVX2.")
@click.option("--tiny", is_flag=True, help="Run each case once on tiny input, to see that it works.")
@click.option("--page", "target", type=click.Path(path_type=Path), help="Write the performance page here.")
def main(
    palms: Path | None,
    veins: Path | None,
    others: tuple[str, ...],
    chosen: str | None,
    scale: bool,
    targets: bool,
    tiny: bool,
    target: Path | None,
) -> None:
    """Time fastlbp against its peers, and give each ratio and the error against float64."""
    threads, native = (
        fastlbp.get_num_threads(),
        {64: "AVX-512", 32: "AVX2"}.get(SHUFFLE_BYTES, "native"),
    )
    settings = {f"{threads} threads": {}}
    if targets:
        settings |= {"1 thread": {"NUMBA_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}} if threads > 1 else {}
        settings |= {f"AVX2, {threads} threads": _AVX2} if native == "AVX-512" else {}
    arguments = [f"--{name}={path}" for name, path in (("palms", palms), ("veins", veins)) if path] + ["--tiny"] * tiny
    with tempfile.TemporaryDirectory(prefix="fastlbp-bench-") as scratch:
        runs = {}
        for name, environment in settings.items():
            filters = [f"({chosen})"] * bool(chosen) + ["not Scale"] * (bool(runs) or not scale)
            runs[name] = _run([*arguments, "-k", " and ".join(filters)], environment, Path(scratch))
        click.echo(page.tables(runs))
        if target is not None:
            inputs = Inputs(palms, veins, Path(scratch), tiny)
            sources = [str(inputs.folder(kind)) for kind in ("palms", "veins")]
            sources += others or [f"{inputs.synthetic('hands', 40, 5)}:palm"]
            by_sensor = {Path(source.partition(":")[0]).name: sensors.usable_rois(source, 400) for source in sources}
            measured = limits.measure(inputs.images(100)), sensors.slowest_sensors(by_sensor)
            target.write_text(page.render(runs, inputs, native, *measured), "utf-8")


main()
