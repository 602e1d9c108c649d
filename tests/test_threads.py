import os
import subprocess
import sys
import threading

import pytest

import fastlbp
from fastlbp.threads import get_num_threads, single_threaded, stop_if_abandoned, thread_map
from tests.faults.processes import python, wait_until


def test_the_number_of_threads_can_be_lowered_and_restored():
    available = get_num_threads()
    for chosen, used in ((1, 1), (10_000, available), (None, available)):
        fastlbp.set_num_threads(chosen)
        assert get_num_threads() == used


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True])
def test_bad_numbers_of_threads(count):
    with pytest.raises(fastlbp.InputError, match="threads"):
        fastlbp.set_num_threads(count)


def test_tasks_keep_their_order_and_do_not_multiply_threads():
    assert thread_map(lambda item: (item, get_num_threads()), range(50), 3) == [(item, 1) for item in range(50)]
    with single_threaded():
        assert set(thread_map(lambda _: threading.get_ident(), range(9))) == {threading.get_ident()}


def test_a_failure_stops_running_and_waiting_tasks():
    started = []

    def task(item):
        started.append(item)
        if item == 0:
            wait_until(lambda: len(started) > 1)
            raise KeyError(item)
        wait_until(stop_if_abandoned)

    with pytest.raises(KeyError):
        thread_map(task, range(100), 2)
    assert len(started) < 100


@pytest.mark.parametrize(
    ("quota", "setting", "threads"),
    [(None, {}, 16), (0.5, {}, 1), (2.5, {}, 3), (2.5, {"NUMBA_NUM_THREADS": 8}, 8)],
)
def test_a_containers_cpu_quota_counts(monkeypatch, quota, setting, threads):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    script = f"""
import os, fastlbp.threads
os.sched_getaffinity, fastlbp.threads.cgroup_cores = lambda _: range(16), lambda: {quota}
print(fastlbp.get_num_threads())"""
    assert int(python("-c", script, **setting).stdout) == threads


HOST_PROGRAM = """
import logging, os, signal
from concurrent.futures import ThreadPoolExecutor
import cv2, numba, numpy as np, scipy.linalg, threadpoolctl
from PIL import Image, ImageFile
import fastlbp

def blas():
    return sorted((pool["filepath"], pool["num_threads"]) for pool in threadpoolctl.threadpool_info())

def state():
    libraries = cv2.getNumThreads(), numba.get_num_threads(), Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    handlers = [logging.getLogger(name).handlers[:] for name in ("", "imagecodecs", "PIL")]
    process = dict(os.environ), signal.getsignal(signal.SIGINT), np.geterr(), np.random.get_state()[1].tolist()
    return libraries, handlers, process, blas()

state()  # Numba starts its threads, and may load a library for them
before, rows = state(), np.random.default_rng(0).random((600, 128), np.float32)
data = fastlbp.load_dataset(os.environ["PALMS"])
fastlbp.verify(fastlbp.LOBP().transform(data.images()), data.labels, sessions=data.sessions, pca=5)
with ThreadPoolExecutor(2) as pool:
    for _ in range(40):
        other = pool.submit(fastlbp.cdist, rows, rows, "cosine")
        fastlbp.cdist(rows, rows, "cosine")
        other.result()
    assert state() == before

    def limited():
        with threadpoolctl.threadpool_limits(1, "blas"):
            return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    assert pool.submit(limited).result() == limited() == {1}  # any thread of the program can still set a limit
"""


def test_the_settings_of_the_host_program_are_left_as_they_were(palm_folder):
    assert python("-c", HOST_PROGRAM, PALMS=palm_folder).returncode == 0


def test_numba_without_its_compiler_is_refused():
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-m", "fastlbp", "demo"], env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "NUMBA_DISABLE_JIT" in done.stderr and "Traceback" not in done.stderr
