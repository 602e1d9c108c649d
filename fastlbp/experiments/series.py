"""Runs that repeat a measurement: over the values of parameters, or over degradations of the probes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.degrading import KINDS, Degradation
from fastlbp.datasets.listing import places
from fastlbp.datasets.sessions import first_visits
from fastlbp.errors import InputError
from fastlbp.evaluation.experiment import places_by_identity, spans_sessions, titles
from fastlbp.experiments.plan import Plan
from fastlbp.experiments.systems import Distances
from fastlbp.keywords import advice
from fastlbp.matching.comparison import Scores
from fastlbp.methods.choice import Parameters, listed, parameter_key
from fastlbp.resources import Run
from fastlbp.store.databases import gallery_and_probes
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Reader, Source

MOST_SETTINGS = 1000


class Trial(NamedTuple):
    """One setting that a sweep tried, on the half of the identities that chooses.

    `error` is the EER, or 1 − rank-1.

    Examples
    --------
    >>> [trial.parameters for trial in fastlbp.evaluate("palms/", sweep={"block": [16, 32]}).sweep]
    [{'block': 16}, {'block': 32}]
    """

    method: str
    parameters: dict[str, Any]
    error: float
    chosen: bool


class Degraded(NamedTuple):
    """One method's errors with the probes degraded. The `level` is None for the probes as they are.

    Examples
    --------
    >>> [point.level for point in fastlbp.evaluate("palms/", degrade="shift").degradation]
    [None, 2, 4, 8, 16, 24]
    """

    method: str
    kind: str
    unit: str
    level: float | None
    eer: float
    eer_acquired: float
    fta: float


@dataclass(frozen=True)
class Series:
    """The keywords of `evaluate` that repeat a measurement."""

    sweep: Mapping[str, Any]
    degrade: list[str]

    def __post_init__(self) -> None:
        if unknown := [kind for kind in self.degrade if kind not in KINDS]:
            raise InputError(f"{advice('degrade= takes')} {', '.join(KINDS)}, not {unknown[0]!r}")

    def settings(self, fixed: Parameters) -> list[Parameters]:
        """Give every combination of the swept values. With no sweep there is one setting, which changes nothing."""
        if both := set(map(parameter_key, self.sweep)) & set(map(parameter_key, fixed)):
            raise InputError(f"{advice('parameters= and sweep= both give')} {min(both)}")
        values = [
            list(given[: MOST_SETTINGS + 1]) if isinstance(given, range | np.ndarray) else listed(given)
            for given in self.sweep.values()
        ]
        if not 0 < math.prod(map(len, values)) <= MOST_SETTINGS:
            raise InputError(advice(f"sweep= takes 1 to {MOST_SETTINGS:,} settings"))
        return [dict(zip(self.sweep, setting, strict=True)) for setting in product(*values)]

    def choose(
        self, candidates: list[list[Scores]], settings: Sequence[Parameters], data: FeatureSet, plan: Plan, run: Run
    ) -> tuple[list[Scores], list[Trial], Plan]:
        """Choose each system's best setting on half of the identities, by the first protocol.

        `candidates` has the systems under each setting. The plan that is given back measures the other half.
        """
        if not self.sweep:
            return candidates[0], [], plan
        half = choosing_half(data, plan.seed)
        trying = replace(plan, pairs=plan.pairs[:1], images=half, intervals=False, fuse=False)
        chosen, trials = [], []
        for variants in zip(*candidates, strict=True):
            by_method = {one.comparison.method: (one, setting) for one, setting in zip(variants, settings, strict=True)}
            distinct = list(by_method.values())
            if len(distinct) == 1 < len(settings):  # its method has none of the parameters
                chosen.append(variants[0])
                continue
            errors = [_errors(trying.results([system], data, run)) for system, _ in distinct]
            best = errors.index(min(errors))
            chosen.append(distinct[best][0])
            trials += [
                Trial(f"{system.name}, {system.matcher.name}", dict(setting), errors[k][0], k == best)
                for k, (system, setting) in enumerate(distinct)
            ]
        if not trials:
            raise InputError(advice("sweep= changes no method: its values are equal, or parameters= overrides them"))
        return chosen, trials, replace(plan, images=~half)

    def degraded(
        self, source: Source, systems: Sequence[Scores], distances: Distances, plan: Plan, reader: Reader
    ) -> list[Degraded]:
        """Measure the systems again at each level of each kind of degradation."""
        if not self.degrade:
            return []
        assert source.dataset is not None
        methods: list[Any] = list(dict.fromkeys(system.comparison.method for system in systems))
        data = replace(source.data, features={method: source.data.features[method] for method in methods})
        enrolled = _enrolled(data)
        references, probes = (data.subset(np.flatnonzero(rows & plan.images)) for rows in (enrolled, ~enrolled))
        dataset = source.dataset.subset(places(probes.names, source.dataset.names))
        cohorts = distances.cohorts(reader, data)
        plan = replace(plan, pairs=["all"], has_gallery=True, images=True, intervals=False)

        def measure(probes: FeatureSet, run: Run) -> tuple[list[Any], float]:
            both = gallery_and_probes(references, probes)
            return plan.results(distances.scores(both, methods, cohorts), both, run), len(probes.reasons) / len(probes)

        def measure_degraded(kind: str, level: float) -> tuple[list[Any], float]:
            uncached = replace(reader, cache=False, memory=reader.run.memory)  # nobody will ask for these again
            degraded = uncached.extract(replace(dataset, degradation=Degradation(kind, level, plan.seed)), methods)
            return measure(degraded, uncached.run)

        clean, points = measure(probes, reader.run), []
        for kind in dict.fromkeys(self.degrade):
            for level in (None, *KINDS[kind].levels):
                results, fta = clean if level is None else measure_degraded(kind, level)
                points += [
                    Degraded(name, kind, KINDS[kind].unit, level, result.eer, result.eer_acquired, fta)
                    for name, result in zip(titles(results), results, strict=True)
                ]
        return points


def choosing_half(data: FeatureSet, seed: int) -> Array:
    """Mark the images of a random half of the identities."""
    identities = np.unique(data.labels)
    if len(identities) < 4:
        raise InputError(advice("sweep= needs at least four identities: two to choose on, and two to report on"))
    return np.isin(data.labels, np.random.default_rng(seed).permutation(identities)[: len(identities) // 2])


def _errors(results: Sequence[Any]) -> tuple[float, float]:
    """Give the mean error, and a second figure that breaks a tie: the negated d′, or the FNIR."""
    if hasattr(results[0], "eer"):
        figures = [(result.eer, -np.nan_to_num(result.d_prime)) for result in results]
    else:
        figures = [(1 - result.rank1, result.fnir_at(0)) for result in results]
    error, tie_breaker = np.mean(figures, axis=0).tolist()
    return error, tie_breaker


def _enrolled(data: FeatureSet) -> Array:
    """Mark the first visits or, where no hand came back, the first half of each identity's images."""
    if data.sessions is not None and spans_sessions(data.labels, data.sessions):
        return first_visits(data.labels, data.sessions)
    _, ids, sizes = np.unique(data.labels, return_inverse=True, return_counts=True)
    return 2 * places_by_identity(ids, np.arange(len(ids))) < sizes[ids]
