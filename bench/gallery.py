"""Times a gallery of synthetic templates: python -m bench.gallery [--tiny]"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
from tabulate import tabulate

import fastlbp
from fastlbp import FeatureSet, Gallery
from fastlbp.captures.palm.locating import locate
from fastlbp.captures.palm.square import cut
from fastlbp.captures.roi import Roi
from fastlbp.kernels.jit import Kernel


def seconds(work: Callable[[], object], repeats: int) -> float:
    """Give the median time, after one call that compiles."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@contextmanager
def kernel_clock() -> Iterator[list[float]]:
    """The time of each run of a Numba kernel."""
    times, run = [], Kernel.run

    def timed(*arguments: Any, **options: Any) -> None:
        start = time.perf_counter()
        run(*arguments, **options)
        times.append(time.perf_counter() - start)

    Kernel.run = timed  # type: ignore[method-assign]
    try:
        yield times
    finally:
        Kernel.run = run  # type: ignore[method-assign]


def crowd(count: int) -> FeatureSet:
    """`elastic` templates of random bits, one for each identity. The kernel's time does not depend on the bits."""
    method, rng = fastlbp.Elastic(), np.random.default_rng(0)
    rows = np.zeros(count, method.transform(fastlbp.synthetic_palms(1, 1).images).dtype)
    bits = method.packed_bits(rows)[:, :, :-1]
    bits[:], rows["weight"] = rng.integers(0, 256, bits.shape, np.uint8), 1
    names = [f"person-{row:06d}" for row in range(count)]
    digests = rng.integers(0, 2**63, count, np.uint64)
    return FeatureSet({method: rows}, names, np.array(names), None, None, digests, "made up", Roi("palm"))


def speed_table(folder: Path, few: int, many: int, repeats: int) -> str:
    frames, data, table = fastlbp.synthetic_hands(1, 1).images, crowd(many), []
    ((method, rows),) = data.features.items()

    def add(what: str, ours: float, against: str, theirs: float, target: str) -> None:
        table.append([what, f"{1e3 * ours:,.2f}", against, f"{1e3 * theirs:,.2f}", f"{ours / theirs:.2f}", target])

    def made(count: int) -> Gallery:
        gallery = Gallery.create(folder / f"{count}.db", roi="palm", cache=False)
        gallery.enrol_database(data.subset(np.arange(count - 1)), check=False)
        gallery.enrol("ann", frames[0])
        assert gallery.identify(frames[1]).identity == "ann"
        return gallery

    def leave_and_return(gallery: Gallery) -> None:
        gallery.remove("ann")
        gallery.enrol("ann", frames[0])

    def stages() -> None:
        fastlbp.search(method.transform(cut(frames[1], locate(frames[1]).corners, 128)), packed, 1)

    with made(few) as gallery:
        whole, packed = seconds(lambda: gallery.identify(frames[1]), 10 * repeats), Gallery(rows[:few], method=method)
        with kernel_clock() as times:
            seconds(lambda: gallery.identify(frames[1]), 10 * repeats - 1)
        what = f"Frame to name among {few:,}"
        add(what, whole, "its ROI, template and search alone", seconds(stages, 10 * repeats), "3")
        add(what, whole, "its Numba kernels alone, without OpenCV", sum(times) / (10 * repeats), "")
    with made(many) as gallery:
        some = rows[: min(many, 2048)]
        all_pairs = seconds(lambda: fastlbp.cdist(some, some.copy(), method=method), 2) * many / len(some) ** 2
        identifying = seconds(lambda: gallery.identify(frames[1]), repeats)
        add(f"Frame to name among {many:,}", identifying, "as many pairs at the all-pairs rate", all_pairs, "1.2")
        searching = seconds(lambda: fastlbp.search(rows[:1], gallery, 1), repeats)
        add("`search` of one template", searching, "as many pairs at the all-pairs rate", all_pairs, "1.2")
        packing = seconds(lambda: Gallery(rows, method=method), 2)
        changing = seconds(lambda: leave_and_return(gallery), repeats)
        add("Remove one and enrol one, with their searches", changing, "packing all", packing, "")

    def opened(ready: bool) -> None:
        with Gallery.open(path) as gallery:
            gallery.threshold() if ready else len(gallery)

    reading = seconds((path := folder / f"{many}.db").read_bytes, repeats)
    add(f"Open {many:,}", seconds(lambda: opened(False), repeats), "reading the file", reading, "2")
    add("Open, and load for the first search", seconds(lambda: opened(True), repeats), "reading the file", reading, "")
    return tabulate(table, ["What", "ms", "Against", "ms", "Ratio", "Target"], disable_numparse=True)


@click.command()
@click.option("--tiny", is_flag=True, help="Use small galleries, only to see that the benchmark runs.")
def main(tiny: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        click.echo(speed_table(Path(folder), *((100, 300, 1) if tiny else (1000, 100_000, 7))))


if __name__ == "__main__":
    main()
