import os
import signal
import sys
import time
from importlib.metadata import distributions
from pathlib import Path

import cv2
import numpy as np
import pytest

import fastlbp
from fastlbp.captures import acquisition
from tests.cli.running import document, run
from tests.faults.processes import exit_code, forked, needs_fork, python, wait_until

pytestmark = needs_fork

CTRL_C_SECONDS = 2  # one, and as much again for a busy machine


@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_threads_and_children_under_each_layer(layer):
    if layer == "tbb" and not any(distributions(name="tbb")):
        pytest.skip("TBB is not installed")
    if layer == "omp":
        pytest.importorskip("numba.np.ufunc.omppool", exc_type=ImportError)
    libraries = os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), f"{sys.prefix}/lib"]))  # pip's TBB
    script = Path(__file__).with_name("concurrent_calls.py")
    done = python(script, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=2, LD_LIBRARY_PATH=libraries)
    assert layer in done.stdout.splitlines()  # TBB also prints a notice if it is busy at a fork


def seconds_to_stop(started, *arguments):
    def command():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
        result = run(*arguments)
        assert (result.exit_code, result.stderr.strip()) == (130, "Interrupted.")

    with forked(command) as child:
        wait_until(lambda: started.exists() or not child.is_alive())
        time.sleep(0.3)
        start = time.monotonic()
        os.kill(child.pid, signal.SIGINT)
        assert exit_code(child) == 0
        return time.monotonic() - start


def touching(monkeypatch, owner, name, path):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: (path.touch(), original(*arguments))[1])


def test_ctrl_c_while_matching(tmp_path, monkeypatch):
    features = np.random.default_rng(0).integers(0, 9, (60_000, 256), np.uint16)
    fastlbp.set_num_threads(1)
    fastlbp.verify(features[:600], np.arange(600) // 2)
    np.savez(tmp_path / "many.npz", features=features, labels=np.arange(len(features)) // 2)
    touching(monkeypatch, fastlbp.matching.walk, "_walk_here", tmp_path / "started")
    assert seconds_to_stop(tmp_path / "started", "verify", tmp_path / "many.npz") < CTRL_C_SECONDS


def test_ctrl_c_while_extracting_large_images(palm_folder, tmp_path, monkeypatch):
    document("extract", palm_folder, "-o", tmp_path / "warm.h5")
    cv2.imwrite(str(tmp_path / "large.png"), np.zeros((5000, 5000), np.uint8))
    for number in range(600):
        (tmp_path / "data" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / str(number % 2) / f"{number}.png").hardlink_to(tmp_path / "large.png")
    touching(monkeypatch, acquisition, "decode_colour", tmp_path / "started")
    arguments = "extract", tmp_path / "data", "--roi", "none", "-o", tmp_path / "out.h5"
    assert seconds_to_stop(tmp_path / "started", *arguments) < CTRL_C_SECONDS
    assert list(tmp_path.glob("out.h5*")) == []
