"""Scores made from other scores: held in a matrix for a study's experiments to share, or fused."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastlbp.arrays import Array, ZippedRows
from fastlbp.errors import InputError
from fastlbp.keywords import advice
from fastlbp.matching.comparison import Comparison, Scores
from fastlbp.matching.matchers import FusedMatcher, PrecomputedMatcher, image_numbers, lookup
from fastlbp.matching.pairs import Pairs, listed_pairs
from fastlbp.matching.tiles import Job, Part, Reducer, Rows, Tile
from fastlbp.matching.walk import walk
from fastlbp.resources import Run

FUSION = "fusion"

_SAMPLED_PAIRS = 1 << 14


class _Square(Reducer):
    def __init__(self, count: int) -> None:
        self.scores = np.zeros((count, count))

    def empty(self, job: Job) -> Part:
        return (np.zeros((job.rows.stop - job.rows.start, job.columns.stop - job.columns.start)),)

    def add(self, job: Job, part: Part, tile: Tile) -> Part:
        target = part[0][: len(tile.scores), tile.columns.start - job.columns.start :][:, : tile.scores.shape[1]]
        np.copyto(target, tile.scores, where=tile.diagonal_offset >= len(tile.scores) or tile.counted())
        return part

    def merge(self, job: Job, part: Part) -> None:
        self.scores[job.rows, job.columns] = part[0]
        self.scores[job.columns, job.rows] += part[0].T


def held(scores: Scores, run: Run) -> tuple[Scores, Run]:
    """Score every pair once into a matrix, and give the memory that is left. If it does not fit, change nothing."""
    size = 8 * len(scores.rows) ** 2
    if scores.cohort or not scores.matcher.portable or run.allowance(3 * size) < 3 * size:
        return scores, run
    square = _Square(len(scores.rows))
    walk(scores.matcher, scores.rows, None, square, run.less(2 * size))
    rows = replace(scores.rows, source=image_numbers(len(scores.rows)))
    matcher = PrecomputedMatcher(scores.matcher.name, lookup(square.scores))
    return scores._replace(matcher=matcher, rows=rows), run.less(size)


def fused(parts: Sequence[Scores], probes: Array, references: Array, run: Run, paired: bool = False) -> Scores:
    """Sum the parts, each minus its median and divided by its MAD. No label has any part in those.

    They come from a sample of the rows `probes` against the rows `references`, or if `paired`, of those pairs.
    """
    if len(parts) < 2:
        raise InputError(advice("fuse=True needs several methods, metrics or databases"))
    failed = np.any([part.rows.failed for part in parts], axis=0)
    if not paired:
        sample = [_spread(rows[~failed[rows]], int(_SAMPLED_PAIRS**0.5)) for rows in (probes, references)]
        probes, references = (grid.ravel() for grid in np.meshgrid(*sample))
    chosen = _spread(np.flatnonzero(probes != references), _SAMPLED_PAIRS)
    standards = [
        _standard(part, listed_pairs(part.matcher, part.rows, probes[chosen], references[chosen], run))
        for part in parts
    ]
    cohorts = [part.cohort for part in parts if part.cohort]
    matcher = FusedMatcher([part.matcher for part in parts], np.array(standards))
    rows = _zipped([part.rows for part in parts])
    comparison = Comparison(normalize=parts[0].comparison.normalize)
    return Scores(comparison, matcher, rows, _zipped(cohorts) if cohorts else None, FUSION)


def _spread(rows: Array, most: int) -> Array:
    return rows[np.unique(np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int))]


def _standard(part: Scores, sample: Pairs) -> tuple[float, float]:
    scores = sample.scores[np.isfinite(sample.scores)]
    if len(scores) == 0 or (spread := np.median(abs(scores - (centre := np.median(scores))))) == 0:
        raise InputError(f"{part.name} cannot be fused: over half of its scores are equal")
    return float(centre), float(spread)


def _zipped(parts: Sequence[Rows]) -> Rows:
    source = ZippedRows([rows.source for rows in parts if rows.source is not None])
    return replace(Rows.whole(source), failed=np.any([rows.failed for rows in parts], axis=0))
