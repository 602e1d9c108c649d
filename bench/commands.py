"""The cases that time whole processes, including their start-up."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import fastlbp
from bench import peers
from bench.case import Case, Peer, Trial
from fastlbp.kernels.cpu import VECTOR_BYTES
from fastlbp.resources import format_size

# A child's peak memory counts its parent's at the fork, so a small process starts the one that is measured.
_WITH_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def python(*arguments, **environment):
    """Run Python, and return its peak memory."""
    command = [sys.executable, "-S", "-c", _WITH_PEAK, sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return int(done.stdout)


def command(*arguments, **environment):
    return python("-m", "fastlbp", *arguments, "--threads", fastlbp.get_num_threads(), **environment)


def peak(size):
    return f"peak {format_size(size)}"


def _opencv(paths, images, pairs):
    """The OpenCV pipeline on a sample with as many pairs for each image as the whole job has."""
    sample = paths[:4]
    others = round(pairs / images)
    gallery = peers.opencv_pipeline(paths[:50]) * (others // min(50, len(paths)) + 1)
    run = lambda: peers.compare_hist(peers.opencv_pipeline(sample), gallery[:others])  # noqa: E731
    return {"OpenCV pipeline": Peer(run, images / len(sample), images)}


def _experiment(arguments, share, inputs):
    data = inputs.palms
    pairs = int(share * len(data) * (len(data) - 1) / 2)
    arguments = [arguments[0], inputs.folder(), *(part.format(inputs.scratch) for part in arguments[1:])]
    count, unit = (pairs, "pair") if pairs else (len(data), "image")
    return Trial(lambda: command(*arguments), count, unit, _opencv(data.paths, len(data), pairs), notes=peak)


def _small(count, inputs):
    folder = inputs.synthetic("palms", count // 10, 5)
    paths = fastlbp.load_dataset(folder).paths
    pairs = len(paths) * (len(paths) - 1) // 2
    return Trial(
        lambda: command("verify", folder, "--no-cache"), pairs, "pair", _opencv(paths, len(paths), pairs), notes=peak
    )


def _veins(inputs):
    """Time the cache within one process, so that start-up is not counted."""
    data, method = fastlbp.load_dataset(inputs.folder("veins")), fastlbp.WDOLBP()

    def run(cache):
        return fastlbp.verify(fastlbp.extract(data, method, cache=cache).features[method], data.labels)

    peer = Peer(partial(run, False), 1, len(data))
    return Trial(partial(run, inputs.scratch / "cache"), len(data), "image", {"the same with no cache": peer})


def _compare(method, inputs):
    run = partial(command, "compare", *inputs.palms.paths[:2], "--method", method)
    return Trial(run, 1, "run", {"import numba": Peer(partial(python, "-c", "import numba"))})


def _whole_run(kind, arguments, inputs):
    folder = inputs.folder() if kind == "palms" else inputs.synthetic(kind, 30, 5)
    return Trial(partial(command, arguments[0], folder, "--no-cache", *arguments[1:]), 1, "run", notes=peak, once=True)


def _first_demo(inputs):
    def run():
        with tempfile.TemporaryDirectory() as empty:
            return command("demo", **({} if inputs.tiny else {"NUMBA_CACHE_DIR": empty}))

    return Trial(run, 1, "run", notes=peak, once=True)


CASES = [
    Case("Commands", name, partial(_experiment, arguments, share), goal)
    for name, arguments, share, goal in (
        ("verify --no-cache", ["verify", "--no-cache"], 1, ("OpenCV pipeline", 80 if VECTOR_BYTES == 64 else 60)),
        ("verify, from the cache", ["verify", "--cache", "{}/cache"], 1, None),
        ("identify --no-cache", ["identify", "--no-cache"], 0.5, None),
        ("extract --no-cache", ["extract", "--no-cache", "-o", "{}/features.h5"], 0, None),
    )
]
CASES += [
    Case("Commands", f"verify --no-cache, {count:,} synthetic palms", partial(_small, count)) for count in (100, 2000)
]
CASES += [
    Case("Commands", "whole hands from the cache, start-up aside", _veins, ("the same with no cache", 3)),
    Case("Commands", "compare", partial(_compare, "lobp"), ("import numba", 1 / 3)),
    Case("Commands", "compare --method elastic", partial(_compare, "elastic")),
    Case("Commands", "demo", lambda inputs: Trial(partial(command, "demo"), 1, "run", notes=peak)),
    Case("Commands", "demo, the first time", _first_demo),
]
CASES += [
    Case("Commands", f"{arguments}, {kind}", partial(_whole_run, kind, arguments.split()))
    for kind, arguments in (
        ("palms", "verify --method elastic"),
        ("palms", "verify --method lobp,bocv --fuse --pairs cross-session"),
        ("hands", "verify --roi palm --method elastic"),
    )
]
