"""Times a large gallery beside another checkout and faiss: python -m bench.gallery OTHER PALMS [--tiny]"""

import json
import shutil
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from timeit import repeat
from unittest import mock

import click
import numpy as np
from tabulate import tabulate

import fastlbp
from bench.release import _HERE, _python
from docs.studies.screen_loss import FAISS_STEPS, Faiss, Hands, faiss_losses, screened
from fastlbp import FeatureSet, Gallery
from fastlbp.arrays import Array
from fastlbp.captures.roi import Roi
from fastlbp.gallery.members import NEAREST, Members
from fastlbp.gallery.risk import evenly
from fastlbp.matching.screen import MOST_UNSCREENED

_ROWS_A_WRITE = 300_000
_STRANGERS = 4000  # among which a made-up gallery finds its nearest strangers
_APPLICANTS = 100  # hands, with two images each
# Runs in either checkout, on the same files. Each result is the median of a few runs.
_PROGRAM = """
import inspect, json, re, shutil, statistics, sys, time
import numpy as np
import fastlbp

small, path, folder, enrols = sys.argv[1:]
images, results = np.load(f"{folder}/images.npy"), {}
probe = fastlbp.Elastic().transform(images[:1])
screened = {"exhaustive": False} if "exhaustive" in inspect.signature(fastlbp.search).parameters else {}

def timed(name, work, undo=lambda: None, runs=5):
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
        undo()
    results[name] = statistics.median(times)

def first_answer(path):
    with fastlbp.Gallery.open(path, cache=False) as gallery:
        gallery.identify(images[0])

for path in (small, path):  # the small gallery has the kernels compiled or loaded
    timed("Open, and identify once", lambda: first_answer(path), runs=3)
    results["memory"] = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
    with fastlbp.Gallery.open(path, cache=False) as gallery:
        assert gallery.identify(images[0]).identity == "ann"
        timed("`identify` an ROI", lambda: gallery.identify(images[0]))
        timed("`search` for a template", lambda: fastlbp.search(probe, gallery, 1, **screened))
        timed("The same, exhaustive", lambda: fastlbp.search(probe, gallery, 1), runs=3)
    if enrols == "True":
        with fastlbp.Gallery.open(shutil.copy(path, f"{folder}/changed.db"), cache=False) as gallery:
            gallery.threshold()
            timed("`enrol` two ROIs", lambda: gallery.enrol("bo", images[1:]), lambda: gallery.remove("bo"))
            new = []
            work = lambda: new.extend(gallery.enrol_database(f"{folder}/applicants.h5").enrolled)
            timed("`enrol_database` of 200 templates", work, lambda: gallery.remove(*new), runs=1)
print(json.dumps(results))
"""
_READING = """
import pathlib, sys, timeit
print(sorted(timeit.repeat(pathlib.Path(sys.argv[1]).read_bytes, number=1, repeat=3))[1])
"""


def seconds(work: Callable[[], object]) -> float:
    return statistics.median(repeat(work, number=1, repeat=3))


def feature_set(hands: Hands, rows: Array, labels: list[str], seed: int) -> FeatureSet:
    digests = np.random.default_rng(seed).integers(0, 2**63, len(rows), np.uint64)
    names = [f"{label}/{row}.bmp" for row, label in enumerate(labels)]
    return FeatureSet({hands.method: rows}, names, np.array(labels), None, None, digests, "made up", Roi())


def pad(gallery: Gallery, hands: Hands, size: int) -> None:
    """Enrol turned and rolled templates, each under a name of its own.

    A real gallery grows slowly, and searches 2,000 of its templates in full on the way. That would take minutes here,
    so they are compared with a few rows only. It changes the threshold, but none of the work that is timed.
    """

    def among_a_few(members: Members, rows: Array) -> Array:
        if not len(rows):
            return np.empty(0, NEAREST)
        scores = members.scores(rows, np.arange(_STRANGERS))
        sources = hands.ids[rows % len(hands.ids)], hands.ids[np.arange(_STRANGERS) % len(hands.ids)]
        scores[np.equal.outer(*sources)] = np.inf
        return np.array(np.rec.fromarrays([rows, scores.min(axis=1), scores.argmin(axis=1)], dtype=NEAREST))

    with mock.patch.object(Members, "nearest_strangers", among_a_few):
        for start in range(len(gallery), size, _ROWS_A_WRITE):
            stop = min(start + _ROWS_A_WRITE, size)
            rows, labels = hands.padding(start, stop), [f"person-{row:07d}" for row in range(start, stop)]
            # With no masks or weights, any release gives the same distances, and so keeps the stored threshold.
            rows["weight"], hands.method.packed_bits(rows)[:, :, -1] = 1, 0
            gallery.enrol_database(feature_set(hands, rows, labels, start), check=False)


def make_files(folder: Path, palms: Path, hands: Hands, sizes: tuple[int, ...]) -> None:
    """Write a gallery of each size, which holds "ann", and the hands that are to be searched for and enrolled."""
    data = fastlbp.load_dataset(palms, assess=True)
    names = list(dict.fromkeys(data.labels.tolist()))[: _APPLICANTS + 2]
    pairs = np.concatenate([np.flatnonzero(data.labels == name)[:2] for name in names])
    images = data.subset(pairs[:4]).images()
    np.save(folder / "images.npy", images[1:])
    fastlbp.extract(data.subset(pairs[4:]), hands.method, cache=False, out=folder / "applicants.h5").close()
    with Gallery.create(folder / "growing.db", roi="none", cache=False) as gallery:
        gallery.enrol("ann", images[0])
        for size in sizes:
            pad(gallery, hands, size)
            shutil.copy(folder / "growing.db", folder / f"{size}.db")


def beside_other(other: Path, folder: Path, small: int, size: int, enrols: bool) -> str:
    path = folder / f"{size}.db"
    arguments = "-c", _PROGRAM, folder / f"{small}.db", path, folder, enrols
    reading, ours = float(_python(_HERE, "-c", _READING, path)), json.loads(_python(_HERE, *arguments))
    theirs, file_bytes = json.loads(_python(other, *arguments)), path.stat().st_size
    memory = [results.pop("memory") / file_bytes for results in (ours, theirs)]
    rows = [[name, 1e3 * ours[name], 1e3 * theirs[name], theirs[name] / ours[name]] for name in ours]
    return (
        tabulate(rows, [f"Among {size:,}", "ms", "Other, ms", "Times as fast"], "github", floatfmt=",.1f")
        + f"\nReading the file of {file_bytes / 1e6:,.0f} MB takes {1e3 * reading:,.0f} ms. The first answer takes "
        f"{ours['Open, and identify once'] / reading:.2f} times that. The whole process peaks at {memory[0]:.2f} times "
        f"the file's size (other: {memory[1]:.2f}).\n"
    )


def beside_faiss(hands: Hands, sizes: list[int], probes: Array) -> str:
    """faiss is timed at its best: it finds only the nearest row for each shift, and nothing is scored in full."""
    gallery = hands.padded(sizes[0])
    indexes = [Faiss(hands.method, gallery, step) for step in FAISS_STEPS]
    accepted, (lost, _) = hands.loss(probes, screened(hands, gallery, probes))
    rows = [["The screen", lost]]
    for one, lost in zip(indexes, faiss_losses(hands, gallery, indexes, probes), strict=True):
        rows.append([f"faiss, {one.index.d:,} bits", lost])
        queries = one.queries(gallery[:1])
        for size in sizes:
            while one.index.ntotal < size:
                one.index.add(one.codes)
            rows[-1].append(1e3 * seconds(lambda: one.index.search(queries, 1)))  # noqa: B023
    headers = ["", f"Lost of {accepted:,} mates among {sizes[0]:,}", *(f"ms among {size:,}" for size in sizes)]
    return tabulate(rows, headers, "github", floatfmt=("", ".2%", ",.1f", ",.1f"))


def frame_to_name(hands: Hands) -> str:
    frames = fastlbp.synthetic_hands(1, 1).images
    gallery = Gallery(hands.padding(0, 999), np.arange(999) % len(hands.ids), method=hands.method, roi="palm")
    gallery.enrol("ann", frames[0])
    median = statistics.median(repeat(lambda: gallery.identify(frames[1]), number=1, repeat=50))
    return f"From a 640×480 frame to a name among 1,000: {1e3 * median:.1f} ms\n"


@click.command()
@click.argument("folders", metavar="OTHER PALMS", nargs=2, type=click.Path(exists=True, path_type=Path))
@click.option("--tiny", is_flag=True, help="Use small galleries, only to see that the benchmark runs.")
def main(folders: tuple[Path, Path], tiny: bool) -> None:
    """PALMS is a database of ROIs. The galleries are its templates, turned upside down and rolled.

    It needs Linux, 10 GB of memory, and 6 GB in the temporary folder.
    """
    other, palms = (folder.resolve() for folder in folders)
    hands, small = Hands.of(str(palms)), MOST_UNSCREENED + 1000
    sizes = [9000, 18_000] if tiny else [100_000, 1_000_000]
    click.echo(frame_to_name(hands))
    with tempfile.TemporaryDirectory() as scratch:
        make_files(Path(scratch), palms, hands, (small, *sizes))
        for size in sizes:
            click.echo(beside_other(other, Path(scratch), small, size, enrols=size == sizes[0]))
    click.echo(beside_faiss(hands, sizes, evenly(len(hands.ids), 10 if tiny else 150)))


if __name__ == "__main__":
    main()
