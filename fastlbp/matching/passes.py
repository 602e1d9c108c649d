"""A measurement asks for passes over the pairs. Those of a fusion and of its parts are made as one."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.matchers.fused import FusedMatcher
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Tile, without_failed
from fastlbp.matching.tiling.walk import walk
from fastlbp.resources import Run

Result = TypeVar("Result")


class Pass(NamedTuple):
    """The arguments of a walk."""

    matcher: Matcher
    probes: Rows
    gallery: Rows | None
    reducer: Reducer


Measurement = Generator[Pass, None, Result]


def measured(measurements: Sequence[Measurement[Result]], run: Run) -> list[Result]:
    """Make the passes of measurements that differ only in their scores, and give their results."""
    results: list[Result] = []
    while not results:
        passes = []
        for measurement in measurements:
            try:
                passes.append(next(measurement))
            except StopIteration as end:
                results.append(end.value)
        for one in _joined(passes):
            walk(*one, run)
    return results


def _joined(passes: list[Pass]) -> list[Pass]:
    if not passes or not isinstance(matcher := passes[-1].matcher, FusedMatcher):
        return passes
    if matcher.parts != [one.matcher for one in passes[:-1]] or passes[-1].probes.standard is not None:
        return passes
    _, probes, gallery, _ = passes[-1]
    layered = FusedMatcher(matcher.parts, matcher.standards, layered=True)
    return [Pass(layered, _unmarked(probes), None if gallery is None else _unmarked(gallery), _Layers(passes))]


def _unmarked(rows: Rows) -> Rows:
    return replace(rows, failed=np.zeros_like(rows.failed))


class _Layers(Reducer):
    """Hands each layer of a tile to its own pass's reducer, with that pass's failed captures."""

    def __init__(self, passes: list[Pass]) -> None:
        self.reducers = [one.reducer for one in passes]
        self.failed = [(one.probes.failed, (one.gallery or one.probes).failed) for one in passes]
        self.portable = all(reducer.portable for reducer in self.reducers)

    def settings(self) -> tuple[Any, ...]:
        own = [setting for reducer in self.reducers for setting in reducer.settings()]
        return *own, *(np.concatenate(masks) for masks in self.failed)

    def empty(self, job: Job) -> list[Any]:
        return [reducer.empty(job) for reducer in self.reducers]

    def add(self, job: Job, part: list[Any], tile: Tile) -> list[Any]:
        for k, (reducer, (rows, columns)) in enumerate(zip(self.reducers, self.failed, strict=True)):
            scores = without_failed(tile.scores[k], rows[tile.rows], columns[tile.columns])
            part[k] = reducer.add(job, part[k], tile._replace(scores=scores))
        return part

    def finished(self, job: Job, part: list[Any]) -> Part:
        parts = [reducer.finished(job, own) for reducer, own in zip(self.reducers, part, strict=True)]
        return np.array([*accumulate(map(len, parts), initial=1)]), *(array for own in parts for array in own)

    def merge(self, job: Job, part: Part) -> None:
        for reducer, (low, high) in zip(self.reducers, pairwise(part[0].tolist()), strict=True):
            reducer.merge(job, part[low:high])
