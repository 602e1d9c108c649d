"""A script: the same calls from threads and from forked and spawned children. Prints the threading layer."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numba
import numpy as np

import fastlbp


def work(_=None):
    images = np.random.default_rng(0).integers(0, 256, (48, 128, 128), np.uint8)
    features = fastlbp.LOBP().transform(images)
    return fastlbp.cdist(features, features).tobytes()


def in_children(method):
    with ProcessPoolExecutor(2 if method == "fork" else 1, multiprocessing.get_context(method)) as pool:
        return set(pool.map(work, range(2)))


if __name__ == "__main__":
    right = {work()}
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(work, range(8))) == right
        assert in_children("spawn") == right
        stop = threading.Event()

        def keep_busy():
            while not stop.is_set():
                assert {work()} == right

        busy = threads.submit(keep_busy)
        try:
            assert in_children("fork") == right
        finally:
            stop.set()
        busy.result()
    assert {work()} == right
    print(numba.threading_layer())
