"""The one walk over a score matrix, for every method and protocol, in this process or on a Dask cluster."""

import logging
import math
import operator
import uuid
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import round_up
from fastlbp.errors import InputError, cluster_errors
from fastlbp.matching.checkpoint import Checkpoint
from fastlbp.matching.matchers import Matcher
from fastlbp.matching.tiles import Job, Part, Reducer, Rows, Scorer, Tile
from fastlbp.resources import Run
from fastlbp.threads import get_num_threads, single_threaded

_MOST_PROBES = 8192
_FEWEST_PROBES = 16
_JOB_NS = 3e10  # the work of a job on one core, which is the most that a killed run can lose
_TILE_SCORES = 1 << 21
_STRIP_BYTES = 1 << 25
_JOBS_A_WORKER = 8
_ATTEMPTS = 4
_CONNECT_SECONDS = 10


class _Plan(NamedTuple):
    jobs: list[Job]
    width: int  # the number of references in a strip


def walk(matcher: Matcher, probes: Rows, gallery: Rows | None, reducer: Reducer, run: Run) -> None:
    """Give `reducer` every probe's scores against the gallery or, with no gallery, every pair of probes once."""
    triangle, gallery = gallery is None, probes if gallery is None else gallery
    if gallery.packed is None:
        matcher = matcher.sized(len(probes), len(gallery))
    portable = reducer.portable and matcher.portable and gallery.packed is None
    workers = sum(run.client.nthreads().values()) if run.client and portable else 0
    jobs, width = _plan(matcher, probes, gallery, triangle, reducer, run, workers)
    checkpoint = None
    if run.checkpoint is not None and portable and len(jobs) > 1:
        checkpoint = Checkpoint(run.checkpoint, matcher.identity(), reducer, *dict.fromkeys([probes, gallery]))
    remaining = []
    for job in jobs:
        if checkpoint and (saved := checkpoint.load(job)):
            reducer.merge(job, saved)
        else:
            remaining.append(job)

    def keep(job: Job, part: Part) -> None:
        if checkpoint:
            checkpoint.save(job, part)
        reducer.merge(job, part)

    with run.progress_bar("Matching", sum(job.pairs for job in remaining), "pairs") as progress:
        if run.client and portable:
            task = partial(_collect_on_worker, matcher, reducer, remaining, width)
            with cluster_errors(), closing(_parts_from_cluster(run.client, task, remaining, probes, gallery)) as parts:
                for job, part in parts:
                    keep(job, part)
                    progress(job.pairs)
        else:
            _walk_here(matcher, probes, gallery, reducer, _Plan(remaining, width), progress, keep)
    if checkpoint:
        checkpoint.finish()


def _walk_here(
    matcher: Matcher,
    probes: Rows,
    gallery: Rows,
    reducer: Reducer,
    plan: _Plan,
    progress: Callable[[int], object],
    keep: Callable[[Job, Part], None],
) -> None:
    def with_progress(tiles: Iterator[Tile]) -> Iterator[Tile]:
        for tile in tiles:
            yield tile
            progress(tile.pairs)

    for rows, jobs in groupby(plan.jobs, lambda job: job.rows):
        scorer = Scorer(matcher, probes.take(rows))
        for job in jobs:
            keep(job, reducer.collect(job, with_progress(scorer.tiles(job, gallery.take(job.columns), plan.width))))
        del scorer  # frees these probes before the next ones are loaded


def _plan(
    matcher: Matcher, probes: Rows, gallery: Rows, triangle: bool, reducer: Reducer, run: Run, workers: int
) -> _Plan:
    """Cut the matrix into jobs and strips that fit the memory and keep all workers busy."""
    n, m = len(probes), len(gallery)
    if n == 0 or m == 0:
        return _Plan([], 1)
    panel = matcher.lanes * (1 if workers else get_num_threads())
    narrowest = min(panel, m)
    row_bytes = probes.row_bytes + matcher.packed_bytes
    # A probe needs its row, its prepared form, and its scores three times over while they are finished.
    probe_bytes = row_bytes + 24 * (m if reducer.whole_rows else narrowest)
    run.require(_FEWEST_PROBES * probe_bytes + 4 * narrowest * row_bytes, "the smallest tile")
    most_probes = min(n, _MOST_PROBES)
    wanted = most_probes * probe_bytes + min(m * row_bytes, _STRIP_BYTES) + 24 * min(n * m, _TILE_SCORES)
    wanted += wanted // 4
    share = run.allowance(wanted) / wanted

    # The jobs are about square, unless the gallery is narrow or a job must span it.
    job_pairs = _JOB_NS / matcher.pair_ns
    if workers:
        job_pairs = min(job_pairs, n * m / (1 + triangle) / (_JOBS_A_WORKER * workers))
    if share < 1:
        # Coarse steps keep the jobs, and so a checkpoint, the same while the free memory varies.
        most_probes = int(2 ** (math.floor(2 * math.log2(most_probes * share)) / 2))
    height = min(most_probes, job_pairs / m if reducer.whole_rows else max(job_pairs**0.5, job_pairs / m))
    height = max(height, _FEWEST_PROBES)
    height = math.ceil(n / math.ceil(n / height))

    width = min(share * _TILE_SCORES / height, share * _STRIP_BYTES / row_bytes if gallery.packed is None else m)
    width = max(panel, int(width) // panel * panel)
    blocks = probes.blocks(height)
    if triangle:
        return _Plan([Job(rows, columns, True) for k, rows in enumerate(blocks) for columns in blocks[k:]], width)
    span = max(job_pairs / height, 1)
    if workers:
        span = min(span, max(height, share * _STRIP_BYTES / row_bytes))
    spans = [slice(0, m)] if reducer.whole_rows else gallery.blocks(round_up(math.ceil(span), matcher.lanes))
    return _Plan([Job(rows, columns, False) for rows in blocks for columns in spans], width)


# On a cluster, blocks of features go out, and only the parts of the reducer come back.


def connect(address: str) -> Any:
    """Connect to the scheduler at `address`, and wait until it has a worker."""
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


def _collect_on_worker(
    matcher: Matcher, reducer: Reducer, jobs: list[Job], width: int, number: int, probes: Rows, gallery: Rows
) -> Part:
    # Dask gives a task one thread of a worker, and runs as many tasks as the worker has threads.
    with single_threaded():
        return reducer.collect(jobs[number], Scorer(matcher, probes).tiles(jobs[number], gallery, width))


def _parts_from_cluster(
    client: Any, task: Callable[[int, Rows, Rows], Part], jobs: list[Job], probes: Rows, gallery: Rows
) -> Generator[tuple[Job, Part], None, None]:
    """Run `task` on the number, the probes and the references of each job. Yield each part once, in any order.

    Dask runs the tasks of a lost worker again, but cannot bring back the blocks that only that worker held. So the
    jobs that needed those blocks are sent again.
    """
    from distributed import as_completed

    def send(rows: Rows, block: slice) -> Any:
        if (key := (rows, block.start, block.stop)) not in sent:
            rows = rows.take(block)
            sent[key] = client.scatter(replace(rows, source=rows.load(), index=np.arange(len(rows))), hash=False)
        return sent[key]

    # Early jobs need few blocks, so the workers start while the rest is still being sent.
    remaining = dict(sorted(enumerate(jobs), key=lambda item: (item[1].columns.start, item[1].rows.start)))
    failures = 0
    while remaining:
        sent: dict[Any, Any] = {}
        futures = {}
        try:
            sent_task = client.scatter(task, hash=False)
            for number, job in remaining.items():
                arguments = sent_task, number, send(probes, job.rows), send(gallery, job.columns)
                key = f"tiles-{uuid.uuid4()}"
                futures[client.submit(operator.call, *arguments, key=key, priority=job.pairs)] = number
            for future in as_completed(list(futures), loop=client.loop):
                if not future.cancelled():
                    part, failures = future.result(), 0
                    yield remaining.pop(futures.pop(future)), part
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
