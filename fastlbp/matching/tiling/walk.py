"""The one walk over a score matrix, for every method, protocol and machine."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import groupby
from typing import NamedTuple

from fastlbp.arrays import round_up
from fastlbp.errors import cluster_errors
from fastlbp.matching.checkpoint import Checkpoint
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Scorer, Tile
from fastlbp.resources import Run
from fastlbp.threads import get_num_threads

_MOST_PROBES = 8192
_FEWEST_PROBES = 16
_JOB_NS = 3e10  # on one core: what a killed run can lose
_TILE_SCORES = 1 << 21
_STRIP_BYTES = 1 << 26
_JOBS_A_WORKER = 8


class _Plan(NamedTuple):
    jobs: list[Job]
    width: int  # of a strip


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
        checkpoint = Checkpoint(run.checkpoint, matcher, probes, gallery, reducer)

    def keep(job: Job, part: Part) -> None:
        if checkpoint:
            checkpoint.save(job, part)
        reducer.merge(job, part)

    remaining = [job for job in jobs if not (checkpoint and checkpoint.restore(job, reducer))]
    with run.progress_bar("Matching", sum(job.pairs for job in remaining), "pairs") as progress:
        if run.client and portable:
            from fastlbp.matching.tiling.cluster import scattered_parts

            parts = scattered_parts(run.client, matcher, probes, gallery, reducer, remaining, width)
            with cluster_errors(), closing(parts):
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
    def watched(tiles: Iterator[Tile]) -> Iterator[Tile]:
        for tile in tiles:
            yield tile
            progress(tile.pairs)

    for rows, jobs in groupby(plan.jobs, lambda job: job.rows):
        scorer = Scorer(matcher, probes.take(rows))
        for job in jobs:
            keep(job, reducer.collect(job, watched(scorer.tiles(job, gallery.take(job.columns), plan.width))))
        del scorer  # before the next block is loaded


def _plan(
    matcher: Matcher, probes: Rows, gallery: Rows, triangle: bool, reducer: Reducer, run: Run, workers: int
) -> _Plan:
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
    share = run.allowance(wanted + wanted // 4) / (wanted + wanted // 4)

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
