"""Runs a walk's jobs on dask.distributed. Blocks of features go out, and only the reducer's parts come back."""

import logging
import uuid
from collections.abc import Generator
from concurrent.futures import CancelledError
from typing import Any

from fastlbp.errors import InputError
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Scorer
from fastlbp.threads import single_threaded

_ATTEMPTS = 4
_CONNECT_SECONDS = 10


def connect(address: str) -> Any:
    """A client of the scheduler at `address`, once it has a worker."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a cluster needs dask.distributed: install the extra [dask]") from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no scheduler answers at {address}: {error}") from None
    if not client.nthreads():
        logging.getLogger("fastlbp").info("Waiting for a worker to join %s.", address)
        client.wait_for_workers(1)
    return client


def _collect(shared: "_Shared", probes: Rows, gallery: Rows, number: int) -> Part:
    job = shared.jobs[number]
    # Dask gives a task one thread of a worker, and runs as many tasks as the worker has threads.
    with single_threaded():
        return shared.reducer.collect(job, Scorer(shared.matcher, probes).tiles(job, gallery, shared.width))


class _Shared:
    def __init__(self, matcher: Matcher, reducer: Reducer, jobs: list[Job], width: int) -> None:
        self.matcher, self.reducer, self.jobs, self.width = matcher, reducer, jobs, width


def scattered_parts(
    client: Any, matcher: Matcher, probes: Rows, gallery: Rows, reducer: Reducer, jobs: list[Job], width: int
) -> Generator[tuple[Job, Part], None, None]:
    """Each job's part once, in any order.

    Dask runs the tasks of a lost worker again, but cannot bring back the blocks that only it held. The jobs
    that needed those go out anew.
    """
    from distributed import as_completed

    # Early jobs need few blocks, so the workers start while the rest is still being sent.
    order = sorted(range(len(jobs)), key=lambda number: (jobs[number].columns.start, jobs[number].rows.start))
    remaining = dict.fromkeys(order)
    failures = 0
    while remaining:
        sent: dict[Any, Any] = {}
        futures = {}

        def send(rows: Rows, block: slice, sent: dict[Any, Any] = sent) -> Any:
            if (key := (rows, block.start, block.stop)) not in sent:
                sent[key] = client.scatter(rows.take(block).detached(), hash=False)
            return sent[key]

        try:
            shared = client.scatter(_Shared(matcher, reducer, jobs, width), hash=False)
            for number in remaining:
                blocks = send(probes, jobs[number].rows), send(gallery, jobs[number].columns)
                futures[
                    client.submit(
                        _collect, shared, *blocks, number, key=f"tiles-{uuid.uuid4()}", priority=jobs[number].pairs
                    )
                ] = number
            for future in as_completed(list(futures), loop=client.loop):
                if not future.cancelled():
                    part, number = future.result(), futures.pop(future)
                    del remaining[number]
                    failures = 0
                    yield jobs[number], part
        except (OSError, CancelledError):  # a worker died while a block or a part was on its way
            if failures + 1 == _ATTEMPTS:
                raise
        finally:
            if client.status == "running":
                client.cancel(list(futures))
        if remaining and client.status != "running":
            raise ConnectionError("the cluster's scheduler was lost")
        if remaining and (failures := failures + 1) == _ATTEMPTS:
            raise ConnectionError("the cluster keeps losing its workers")
