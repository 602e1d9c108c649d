"""What a run measures: the design that a user asks for, the plan that it becomes, and the series that repeat it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.degrading import KINDS, Degradation
from fastlbp.datasets.listing import places
from fastlbp.datasets.manifest import read_pair_list
from fastlbp.datasets.sessions import first_visits
from fastlbp.datasets.tables import MAX_BYTES
from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.experiment import (
    PROTOCOLS,
    Experiment,
    places_by_identity,
    spans_sessions,
    titles,
    with_given_gallery,
    with_pca,
)
from fastlbp.evaluation.findings import Degraded, Trial
from fastlbp.evaluation.identification import Training, identification
from fastlbp.evaluation.rates import runs_backwards
from fastlbp.evaluation.verification import verification
from fastlbp.experiments.loading import split_identities, split_shares
from fastlbp.experiments.systems import Distances, Fusion
from fastlbp.keywords import advice, refuse_given
from fastlbp.matching.combining import fused
from fastlbp.matching.comparison import Scores
from fastlbp.matching.passes import Measurement, measured
from fastlbp.matching.reducers import ScoreSink
from fastlbp.methods.choice import Parameters, listed, parameter_key
from fastlbp.resources import Run
from fastlbp.store.databases import Databases, gallery_and_probes
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, FilePath, Reader, Source

TASKS = ("verify", "identify", "both")
SIDES = ("together", "apart", "left", "right")

_BYTES_A_LISTED_PAIR = 1000  # measured, while the list is read
_FEWEST_IN_BETTER_HALF = 0.1  # if fewer probes find their mate in the nearer half of a gallery, scores run backwards
MOST_SETTINGS = 1000


@dataclass(frozen=True)
class Design:
    """The keywords of `evaluate` that say which pairs are scored, and how."""

    task: str | None
    pairs: list[str]
    pair_list: FilePath | None
    train: int | Sequence[int] | None
    repeats: int | None
    folds: int | None
    gallery: Data | None
    sides: str
    split: str | None
    pca: int | float | None
    fuse: Fusion | None
    intervals: bool | None
    seed: int

    def __post_init__(self) -> None:
        whole_number("seed", self.seed, 0)
        _require_among("task", [self.task or TASKS[0]], TASKS)
        _require_among("sides", [self.sides], SIDES)
        _require_among("pairs", self.pairs, PROTOCOLS)
        splitting = {"train": self.train, "folds": self.folds, "repeats": self.repeats}
        if self.identifies:
            refuse_given("applies to verification only", pair_list=self.pair_list)
            if self.pairs not in ([], ["cross-session"]):
                raise InputError(advice('an identification takes no pairs= but "cross-session"'))
        if self.identifies or self.task == "both":
            self._training(has_sessions=False)
        else:
            refuse_given("applies to identification only", **splitting)
        if self.gallery is not None:
            refuse_given("does not go with gallery=, which gives the training images", **splitting)
        if self.pair_list is not None:
            refuse_given("does not go with pair_list=", pairs=self.pairs, split=self.split)
        if self.split is not None:
            split_shares(self.split)
        if self.fuse:
            refuse_given("does not go with fuse=True", pca=self.pca)

    @property
    def identifies(self) -> bool:
        """Whether the run only identifies."""
        if self.task is not None:
            return self.task == "identify"
        only_gallery = self.gallery is not None and not self.pairs and self.pair_list is None
        return self.train is not None or self.folds is not None or only_gallery

    def _training(self, has_sessions: bool) -> Training:
        asked = self.identifies and bool(self.pairs)
        across_sessions = asked or (has_sessions and self.train is None and self.folds is None)
        return Training(self.train, self.repeats, self.folds, across_sessions)

    def plan(self, databases: Databases, systems: int, run: Run) -> "Plan":
        """Settle all that depends on the data, or on the number of systems."""
        data, training = databases.whole.data, None
        pairs: list[Any] = list(dict.fromkeys(self.pairs)) or ["all"]
        if self.identifies or self.task == "both":
            training = self._training(has_sessions=data.sessions is not None and len(np.unique(data.sessions)) > 1)
        if self.pair_list is not None:
            pairs = [_listed_pairs(Path(self.pair_list), data, run)]
        has_gallery = self.gallery is not None
        first, second = (
            (None, True) if self.split is None else split_identities(data.labels, self.split, seed=self.seed)
        )
        return Plan(
            pairs,
            training,
            verifies=not self.identifies,
            has_gallery=has_gallery,
            across_sessions=databases.across_sessions() if has_gallery and "cross-session" in self.pairs else True,
            images=second,
            first_part=first,
            sides=self.sides,
            pca=self.pca,
            fuse=self.fuse,
            intervals=systems > 1 if self.intervals is None else bool(self.intervals),
            seed=self.seed,
        )


def _listed_pairs(path: Path, data: FeatureSet, run: Run) -> Array:
    """Read a pair list, unless it is too long for the memory."""
    if path.is_file() and path.stat().st_size <= MAX_BYTES:  # the reader refuses any other at once
        lines = max(map(path.read_bytes().count, (b"\n", b"\r")))
        run.require(_BYTES_A_LISTED_PAIR * lines, f"a pair list of {lines:,} lines")
    return read_pair_list(path, data.names, data.labels)


def _require_among(name: str, values: Sequence[str], choices: Sequence[str]) -> None:
    for value in values:
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass(frozen=True)
class Plan:
    """The protocols that are measured on each system of a run."""

    pairs: Sequence[Any]  # each is the name of a protocol, or an array of pairs of rows
    training: Training | None = None  # None if there is no identification
    verifies: bool = True
    has_gallery: bool = False  # if so, the data's two capture sessions are only the gallery and the probes
    across_sessions: Array | bool = True  # marks the images of those two that are from different visits
    images: Array | bool = True  # marks the images that are scored
    first_part: Array | None = None  # with a split, marks the only images that anything is fitted on
    sides: str = "together"
    pca: int | float | None = None
    fuse: Fusion | None = None
    intervals: bool = False
    seed: int = 0

    @property
    def is_random(self) -> bool:
        draws_training = self.training is not None and not self.training.across_sessions
        return self.intervals or draws_training or self.first_part is not None

    def prepared(self, systems: Sequence[Scores], data: FeatureSet, run: Run) -> list[Scores]:
        """Give the systems as they are scored: with their fusion, or after a PCA of the first part."""
        if self.pca is not None and self.first_part is not None:
            return [with_pca(system, self.first_part, self.pca, run) for system in systems]
        return [*systems, self._fusion(systems, data, run)] if self.fuse else list(systems)

    def results(self, systems: Sequence[Scores], data: FeatureSet, run: Run, export: ScoreSink | None = None) -> list:
        """Measure the prepared systems, and give the results by system, then protocol, then side."""
        subsets = self._subsets(data)
        protocols = [*self.pairs] * self.verifies + [self.training] * bool(self.training)
        if export and (count := len(systems) * len(protocols) * len(subsets)) > 1:
            limit = advice("export= takes one method, metric, protocol and side")
            raise InputError(f"{limit}, and this run has {count} results")
        # A system's protocols share a pass over the pairs, and so do a fusion and its parts.
        results = []
        for group in [systems] if self.fuse else [[system] for system in systems]:
            cases = list(product(group, protocols))
            by_side = [
                measured([self._measure(system, one, data, rows, side, run, export) for system, one in cases], run)
                for side, rows in subsets.items()
            ]
            results += [result for case in zip(*by_side, strict=True) for of_side in case for result in of_side]
        return results

    def _subsets(self, data: FeatureSet) -> dict[str | None, Array]:
        """Mark the images of each side that is scored on its own."""
        if self.sides == "together":
            return {None: np.ones(len(data), bool) & self.images}
        if data.sides is None:
            needs = f'sides="{self.sides}" needs left and right hands told apart, by the layout or a manifest'
            raise InputError(advice(needs))
        return {side: (data.sides == side) & self.images for side in ("left", "right") if self.sides in ("apart", side)}

    def _fusion(self, systems: Sequence[Scores], data: FeatureSet, run: Run) -> Scores:
        """Fuse the systems, with statistics from the first part if there is one, and else from the protocol's pairs."""
        assert self.fuse
        parts, weights = self.fuse.parts(systems)
        if not isinstance(first := self.pairs[0], str):
            return fused(parts, weights, first[:, 0], first[:, 1], run, paired=True)
        probes = references = np.ones(len(data), bool) if self.first_part is None else self.first_part
        verifies_all = self.verifies and "all" in self.pairs and not self.has_gallery
        scores_all = verifies_all or (self.training is not None and not self.training.across_sessions)
        if not (scores_all or all(part.matcher.complete for part in parts)):
            # A score file may hold no pairs but those of the protocol.
            enrolled, used = Experiment(parts[0], data.labels, data.sessions).enrolled(), probes & self.across_sessions
            probes, references = ~enrolled & used, enrolled & used
        return fused(parts, weights, np.flatnonzero(probes), np.flatnonzero(references), run)

    def _measure(
        self, system: Scores, protocol: Any, data: FeatureSet, rows: Array, side: str | None, run: Run, export: Any
    ) -> Measurement[list[Any]]:
        """Identify if the protocol is a `Training`, and otherwise verify its pairs."""
        training = protocol if isinstance(protocol, Training) else None
        pairs = ("all" if self.across_sessions is True else "cross-session") if training else protocol
        setting: dict[str, Any] = {"pca": self.pca}
        if self.has_gallery and isinstance(pairs, str):
            rows = rows & self.across_sessions if pairs == "cross-session" else rows
            pairs, setting["protocol"] = with_given_gallery(pairs)
        pca = self.pca if self.first_part is None else None  # with a split, the features are projected already
        experiment = Experiment(system, data.labels, data.sessions, rows, pca, run, side)
        if training:
            results: list[Any] = yield from identification(
                experiment, training, self.intervals, self.seed, self.verifies
            )
            in_better_half = results[0].cmc[(results[0].identities - 1) // 2]
            backwards = in_better_half < _FEWEST_IN_BETTER_HALF < 1 - results[0].fta
        else:
            results = [(yield from verification(experiment, pairs, self.intervals, self.seed, export))]
            backwards = runs_backwards(results[0])
        if backwards and system.matcher.name == "given":
            raise InputError(
                f"the scores of {system.name} run the other way: mates lie further apart than strangers. "
                "Say which they are, distance or similarity"
            )
        return [replace(result, **setting) for result in results]


@dataclass(frozen=True)
class Series:
    """The keywords of `evaluate` that repeat a measurement."""

    sweep: Mapping[str, Any]
    degrade: Mapping[str, Sequence[float]]  # the levels of each kind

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
        """Choose each system's best setting on the first part of the identities, by the first protocol.

        `candidates` has the systems under each setting. The plan that is given back measures the other part.
        """
        if not self.sweep:
            return candidates[0], [], plan
        half = split_identities(data.labels, "1:1", seed=plan.seed)[0] if plan.first_part is None else plan.first_part
        trying = replace(plan, pairs=plan.pairs[:1], images=half, intervals=False, fuse=None)
        trying = replace(trying, training=None) if plan.verifies else trying
        chosen, trials = [], []
        for variants in zip(*candidates, strict=True):
            by_method = {one.comparison.method: (one, setting) for one, setting in zip(variants, settings, strict=True)}
            distinct = list(by_method.values())
            if len(distinct) == 1 < len(settings):  # its method has none of the parameters
                chosen.append(variants[0])
                continue
            errors = [
                _errors(trying.results(trying.prepared([system], data, run), data, run)) for system, _ in distinct
            ]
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
        is_probe = ~_enrolled(data) & plan.images
        references, probes = (data.subset(np.flatnonzero(rows)) for rows in (~is_probe, is_probe))
        dataset = source.dataset.subset(places(probes.names, source.dataset.names))
        cohorts = distances.cohorts(reader, data)
        scored = np.broadcast_to(plan.images, len(data))[np.argsort(is_probe, kind="stable")]  # the references first
        first_part = None if plan.first_part is None else ~scored
        plan = replace(plan, pairs=["all"], has_gallery=True, images=scored, first_part=first_part, intervals=False)

        def measure(probes: FeatureSet, run: Run) -> tuple[list[Any], float]:
            both = gallery_and_probes(references, probes)
            prepared = plan.prepared(distances.scores(both, methods, cohorts), both, run)
            return plan.results(prepared, both, run), len(probes.reasons) / len(probes)

        def measure_degraded(kind: str, level: float) -> tuple[list[Any], float]:
            uncached = replace(reader, cache=False, memory=reader.run.memory)  # nobody will ask for these again
            degraded = uncached.extract(replace(dataset, degradation=Degradation(kind, level, plan.seed)), methods)
            return measure(degraded, uncached.run)

        clean, points = measure(probes, reader.run), []
        for kind, levels in self.degrade.items():
            for level in (None, *levels):
                results, fta = clean if level is None else measure_degraded(kind, level)
                points += [
                    Degraded(name, kind, KINDS[kind].unit, level, result.eer, result.eer_acquired, fta)
                    for name, result in zip(titles(results), results, strict=True)
                ]
        return points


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
