"""Runs that repeat a measurement: over the values of parameters, or over degradations of the probes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.degrading import KINDS, Degradation
from fastlbp.datasets.joining import places
from fastlbp.datasets.sessions import first_visits
from fastlbp.errors import InputError
from fastlbp.evaluation.differences import titles
from fastlbp.evaluation.papers.study import spans_sessions
from fastlbp.evaluation.trials import Degraded, Trial
from fastlbp.matching.comparison import Scores
from fastlbp.methods.choice import Parameters, listed
from fastlbp.resources import Run
from fastlbp.store.feature_set import FeatureSet
from fastlbp.store.reader import Reader, Source
from fastlbp.workflows.contenders import Distances
from fastlbp.workflows.joining import gallery_and_probes
from fastlbp.workflows.measuring import Plan

MOST_SETTINGS = 1000


def grid_of(sweep: Mapping[str, Sequence[Any]]) -> list[Parameters]:
    """Every combination of the values."""
    values = [list(given) if isinstance(given, range | np.ndarray) else listed(given) for given in sweep.values()]
    if not 0 < (count := np.prod([len(own) for own in values], dtype=float)) <= MOST_SETTINGS:
        raise InputError(f"sweep= takes 1 to {MOST_SETTINGS:,} settings, not {count:,.0f}")
    return [dict(zip(sweep, chosen, strict=True)) for chosen in product(*values)]


def choosing_half(data: FeatureSet, seed: int) -> Array:
    """The mask of the images of a random half of the identities."""
    identities = np.unique(data.labels)
    if len(identities) < 4:
        raise InputError("sweep= needs at least four identities: two to choose on, and two to report on")
    return np.isin(data.labels, np.random.default_rng(seed).permutation(identities)[: len(identities) // 2])


def swept(
    settings: Sequence[Sequence[Scores]],
    grid: Sequence[Parameters],
    data: FeatureSet,
    plan: Plan,
    half: Array,
    run: Run,
) -> tuple[list[Scores], list[Trial]]:
    """The best setting of each contender on `half`, by the first protocol. `settings` has the contenders for each."""
    plan, chosen, trials = replace(plan, pairs=plan.pairs[:1], intervals=False, fuse=False), [], []
    for candidates in zip(*settings, strict=True):
        distinct = {one.comparison.method: (one, change) for one, change in zip(candidates, grid, strict=True)}
        if len(distinct) == 1 < len(grid):  # it has none of the parameters
            chosen.append(candidates[0])
            continue
        merits = [_merit(plan.results([one], data, run, half)) for one, _ in distinct.values()]
        best = merits.index(min(merits))
        chosen.append(list(distinct.values())[best][0])
        trials += [
            Trial(f"{one.name}, {one.matcher.name}", dict(change), merits[k][0], k == best)
            for k, (one, change) in enumerate(distinct.values())
        ]
    return chosen, trials


def _merit(results: Sequence[Any]) -> tuple[float, float]:
    """The mean error, and for a tie the separation of the scores or the FNIR."""
    if hasattr(results[0], "eer"):
        figures = [(result.eer, -np.nan_to_num(result.d_prime)) for result in results]
    else:
        figures = [(1 - result.rank1, result.fnir_at(0)) for result in results]
    error, rest = np.mean(figures, axis=0).tolist()
    return error, rest


def check_kinds(kinds: Sequence[str]) -> None:
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise InputError(f"degrade= takes {', '.join(KINDS)}, not {unknown[0]!r}")


def degraded(
    source: Source,
    methods: Sequence[Any],
    kinds: Sequence[str],
    plan: Plan,
    reader: Reader,
    distances: Distances,
    among: Any,
) -> list[Degraded]:
    """Later visits are the probes or, where there are none, the second half of each identity's images."""
    data, dataset = (
        replace(source.data, features={method: source.data.features[method] for method in methods}),
        source.dataset,
    )
    assert dataset is not None
    enrolled = _enrolled(data)
    references, probes = (data.subset(np.flatnonzero(rows & among)) for rows in (enrolled, ~enrolled))
    dataset, cohorts = dataset.subset(places(probes.names, dataset.names)), distances.cohorts(reader, data)
    plan = replace(plan, pairs=["cross-session"], intervals=False, sides=plan.sides.replace("apart", "together"))

    def measure(probes: FeatureSet, run: Run) -> list[Any]:
        both = gallery_and_probes(references, probes)
        return plan.results(distances.scores(both, methods, cohorts), both, run)

    clean, points = measure(probes, reader.run), []
    for kind in kinds:
        for level in (None, *KINDS[kind].levels):
            results, fta = clean, len(probes.reasons) / len(probes)
            if level is not None:
                own = replace(reader, cache=False, memory=reader.run.memory)  # nobody will ask for these again
                found = own.extract(replace(dataset, degradation=Degradation(kind, level, plan.seed)), methods)
                results, fta = measure(found, own.run), len(found.reasons) / len(found)
            points += [
                Degraded(name, kind, KINDS[kind].unit, level, result.eer, result.eer_acquired, fta)
                for name, result in zip(titles(results), results, strict=True)
            ]
    return points


def _enrolled(data: FeatureSet) -> Array:
    if data.sessions is not None and spans_sessions(data.labels, data.sessions):
        return first_visits(data.labels, data.sessions)
    _, ids, sizes = np.unique(data.labels, return_inverse=True, return_counts=True)
    order, place = np.argsort(ids, kind="stable"), np.empty(len(ids), int)
    place[order] = np.arange(len(ids)) - np.searchsorted(ids[order], ids[order])
    return 2 * place < sizes[ids]
