"""A real scheduler and worker processes, on loopback."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import contextmanager, nullcontext, suppress

import numpy as np
import pytest

import fastlbp
from fastlbp import BOCV, LOBP, extract, load_dataset
from fastlbp.matching import walk
from fastlbp.resources import Run
from tests.cli.running import document, refusal
from tests.faults.processes import PATIENCE, wait_until
from tests.matching.test_memory import results

distributed = pytest.importorskip("distributed")

needs_sigkill = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")


def local_cluster(workers):
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
    )


@pytest.fixture(scope="module")
def client():
    with local_cluster(2) as running, distributed.Client(running, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def data(palm_folder):
    return load_dataset(palm_folder)


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def on_first_progress(monkeypatch, action):
    """Returns a list that is empty until the action has run."""
    done = []

    def once(count):
        done.append(token := object())
        if done[0] is token:
            action()

    monkeypatch.setattr(Run, "progress_bar", lambda *_: nullcontext(once))
    return done


def kill_a_worker_soon(client, monkeypatch):
    client.wait_for_workers(2, PATIENCE)
    victim = min(client.run(os.getpid).values())  # the older, whose kernels are loaded
    return on_first_progress(monkeypatch, lambda: os.kill(victim, signal.SIGKILL))


@pytest.mark.parametrize("method", [LOBP(), BOCV()], ids=lambda method: method.name)
def test_results_are_those_of_one_machine(client, data, method):
    features = method.transform(data.images())
    right, before = results(features, data, method), tasks_done(client)
    np.testing.assert_array_equal(extract(data, method, client=client).features[method], features)
    assert before < (extracted := tasks_done(client))
    assert results(features, data, method, client=client) == right
    assert tasks_done(client) > extracted


def test_shared_walks_and_a_dense_list_of_pairs_use_the_workers(client, data):
    found, pairs = extract(data, ["lbp", "bocv"]), np.column_stack(np.triu_indices(len(data), 1))[::3]

    def shared(**options):
        run = fastlbp.evaluate(found, fuse=True, pairs=["all", "best-template"], **options)
        return [result.summary() for result in run.results]

    def listed(**options):
        return fastlbp.verify(found.features[BOCV()], data.labels, method=BOCV(), pairs=pairs, **options).summary()

    for call in (shared, listed):
        before = tasks_done(client)
        assert call(client=client) == call() and tasks_done(client) > before


@pytest.mark.slow
def test_the_command_line_uses_the_scheduler(client, data, tmp_path):
    there = "--scheduler", client.scheduler.address, "--no-cache"
    document("extract", data.root, "-o", tmp_path / "f.h5", *there)
    for command in (["verify"], ["identify"], ["search", data.paths[0], "--gallery"], ["inspect", "--method", "lobp"]):
        before = tasks_done(client)
        found, right = document(*command, data.root, *there), document(*command, data.root, "--no-cache")
        assert found == right and tasks_done(client) > before
    assert document("verify", tmp_path / "f.h5", *there)["results"] == document("verify", data.root)["results"]


@contextmanager
def slow_proxy(address, delay):
    """A loopback address at which every long answer from `address` arrives `delay` seconds late."""

    def pump(source, target, wait):
        with suppress(OSError), source:
            while data := source.recv(1 << 20):
                time.sleep(wait * (len(data) > 20_000))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with suppress(OSError):
            while True:
                near, far = door.accept()[0], socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])))
                for arguments in ((near, far, 0), (far, near, delay)):
                    threading.Thread(target=pump, args=arguments, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as door:
        threading.Thread(target=serve, daemon=True).start()
        yield f"tcp://127.0.0.1:{door.getsockname()[1]}"


def test_extraction_ends_when_results_arrive_slowly(client, data):
    few = data.subset([0, 1])
    with slow_proxy(client.scheduler.address, 0.7) as address, distributed.Client(address, set_as_default=False) as far:
        began = time.monotonic()
        found = extract(few, LOBP(), client=far, cache=False).features[LOBP()]
        assert time.monotonic() - began > 0.7
    np.testing.assert_array_equal(found, LOBP().transform(few.images()))


@pytest.mark.slow
def test_a_whole_run_with_a_fusion_a_function_and_whole_hands(client, hand_folder):
    def thumbnail(image):
        return image[::8, ::8] - image.mean()

    run = {"data": hand_folder, "methods": ["bocv", thumbnail], "fuse": True, "cache": False}
    before = tasks_done(client)
    assert fastlbp.evaluate(**run, client=client).summary() == fastlbp.evaluate(**run).summary()
    assert tasks_done(client) > before


def test_errors_on_workers_reach_the_user(client, palm_copy):
    (bad := next(palm_copy.rglob("*.bmp"))).write_bytes(b"BM")
    assert bad.name in refusal("verify", palm_copy, "--scheduler", client.scheduler.address)
    features = np.random.default_rng(0).random((200, 8))
    features[117] = np.nan
    with pytest.raises(fastlbp.InputError, match="NaN"):
        fastlbp.search(features[:50], features, metric="euclidean", client=client)


def test_workers_start_no_threads_of_their_own(client, data):
    def pool_started():
        from numba.np.ufunc import parallel

        return parallel._is_initialized

    found = extract(data, LOBP(), client=client, cache=False)
    fastlbp.verify(np.tile(found.features[LOBP()], (8, 1)), np.arange(480) // 2, client=client)
    assert not any(client.run(pool_started).values())


@needs_sigkill
def test_a_worker_killed_while_extracting(client, data, monkeypatch):
    killed = kill_a_worker_soon(client, monkeypatch)
    found = extract(data, LOBP(), client=client, cache=False)
    assert len(killed) > 1
    np.testing.assert_array_equal(found.features[LOBP()], LOBP().transform(data.images()))


@needs_sigkill
@pytest.mark.parametrize("call", [fastlbp.verify, fastlbp.identify])
def test_a_worker_killed_while_matching(client, monkeypatch, call):
    features = np.random.default_rng(0).poisson(1, (600, 256)).astype(np.uint16)
    labels = np.arange(600) // 3
    right = call(features, labels).summary()
    monkeypatch.setattr(walk, "_JOBS_A_WORKER", 30)
    wait_until(lambda: len(client.nthreads()) == 2)
    killed = kill_a_worker_soon(client, monkeypatch)
    assert call(features, labels, client=client).summary() == right
    assert len(killed) > 1


def test_a_lost_cluster_is_an_error_and_no_hang(client, data, monkeypatch):
    features = LOBP().transform(data.images())
    with distributed.Client(client.scheduler.address, set_as_default=False) as leaving:
        on_first_progress(monkeypatch, leaving.close)
        with pytest.raises(ConnectionError, match="cluster"):
            fastlbp.verify(features, data.labels, client=leaving)


def test_no_scheduler_at_the_address(data, monkeypatch):
    monkeypatch.setattr(walk, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"no scheduler answers at {address}" in refusal("verify", data.root, "--scheduler", address)
