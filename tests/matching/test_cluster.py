"""A real scheduler and worker processes, on loopback."""

import os
import signal
import socket
import sys

import numpy as np
import pytest

import fastlbp
from fastlbp import BOCV, LOBP, extract, load_dataset
from fastlbp.matching.tiling import cluster, walk
from fastlbp.progress import Progress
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
    done, update = [], Progress.update

    def once(self, count):
        done.append(token := object())
        if done[0] is token:
            action()
        update(self, count)

    monkeypatch.setattr(Progress, "update", once)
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


def test_the_command_line_uses_the_scheduler(client, data, tmp_path):
    there = "--scheduler", client.scheduler.address, "--no-cache"
    document("extract", data.root, "-o", tmp_path / "f.h5", *there)
    for command in (["verify"], ["identify"], ["search", data.paths[0], "--gallery"], ["inspect", "--method", "lobp"]):
        before = tasks_done(client)
        found, right = document(*command, data.root, *there), document(*command, data.root, "--no-cache")
        assert found == right and tasks_done(client) > before
    assert document("verify", tmp_path / "f.h5", *there)["results"] == document("verify", data.root)["results"]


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
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"no scheduler answers at {address}" in refusal("verify", data.root, "--scheduler", address)
