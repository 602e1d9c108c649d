"""What a run measures: its protocols, the plan that applies them to each system, and sweeps and degradations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.degradation import KINDS, Degradation
from fastlbp.datasets.listing import places
from fastlbp.datasets.manifest import read_pair_list
from fastlbp.datasets.sessions import first_visits
from fastlbp.datasets.tables import MAX_BYTES
from fastlbp.errors import InputError, one_of, whole_number
from fastlbp.evaluation.experiment import PCA, Experiment, pca_of, projected, titles
from fastlbp.evaluation.findings import Degraded, Trial
from fastlbp.evaluation.identification import Training, identification, places_by_identity
from fastlbp.evaluation.rates import runs_backwards
from fastlbp.evaluation.verification import PROTOCOLS, Verification, verification
from fastlbp.experiments.databases import gallery_and_probes, split_identities, split_shares
from fastlbp.experiments.systems import Distances, Fuse, fusion_parts, fusion_weights
from fastlbp.keywords import advice, refuse_given
from fastlbp.matching.combinations import fused
from fastlbp.matching.comparison import Scores
from fastlbp.matching.passes import Measurement, measured
from fastlbp.matching.reducers import ScoreSink
from fastlbp.methods.choice import Parameters, listed, parameter_key
from fastlbp.resources import Run
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, FilePath, Reader, Source

Protocol = str | Array | Training  # the name of the pairs to verify, an array of such pairs, or an identification

TASKS = ("verify", "identify", "both")
_SIDES = ("together", "apart", "left", "right")
_MOST_SETTINGS = 1000
_BYTES_A_LISTED_PAIR = 1000  # measured while a list is read
_FEWEST_IN_NEARER_HALF = 0.1  # if fewer probes have their mate in the nearer half of a gallery, the scores are reversed


@dataclass
class Task:
    """The keywords of `evaluate` that choose the protocols."""

    task: str | None
    pairs: list[str]
    pair_list: FilePath | None
    train: int | Sequence[int] | None
    repeats: int | None
    folds: int | None
    gallery: Data | None

    def __post_init__(self) -> None:
        if self.task is None:
            only_gallery = self.gallery is not None and not self.pairs and self.pair_list is None
            self.task = "identify" if self.train is not None or self.folds is not None or only_gallery else "verify"
        one_of("task", self.task, TASKS)
        for name in self.pairs:
            one_of("pairs", name, PROTOCOLS)
        draws = {"train": self.train, "folds": self.folds, "repeats": self.repeats}
        if self.task == "verify":
            refuse_given("applies to identification only", **draws)
        if self.task == "identify":
            refuse_given("applies to verification only", pair_list=self.pair_list)
            if self.pairs not in ([], ["cross-session"]):
                raise InputError(advice('an identification takes no pairs= but "cross-session"'))
        self._training(has_sessions=False)  # refuses keywords that contradict each other
        if self.gallery is not None:
            refuse_given("does not go with gallery=, which gives the training images", **draws)
        if self.pair_list is not None:
            refuse_given("does not go with pair_list=", pairs=self.pairs)

    def _training(self, has_sessions: bool) -> Training:
        by_default = has_sessions and self.train is None and self.folds is None
        on_request = self.task == "identify" and bool(self.pairs)
        return Training(self.train, self.repeats, self.folds, across_sessions=by_default or on_request)

    def protocols(self, data: FeatureSet, run: Run) -> list[Protocol]:
        """Give the protocols of verification, and then that of identification."""
        protocols: list[Protocol] = []
        if self.pair_list is not None:
            protocols.append(_listed_pairs(Path(self.pair_list), data, run))
        elif self.task != "identify":
            protocols += dict.fromkeys(self.pairs or ["all"])
        if self.task != "verify":
            protocols.append(self._training(data.sessions is not None and len(np.unique(data.sessions)) > 1))
        return protocols


def _listed_pairs(path: Path, data: FeatureSet, run: Run) -> Array:
    """Read a pair list, unless it is too long for the memory."""
    if path.is_file() and path.stat().st_size <= MAX_BYTES:  # the reader refuses any other at once
        lines = max(map(path.read_bytes().count, (b"\n", b"\r")))
        run.require(_BYTES_A_LISTED_PAIR * lines, f"a pair list of {lines:,} lines")
    return read_pair_list(path, data.names, data.labels)


@dataclass(frozen=True)
class Plan:
    """The protocols that are measured on each system of a run, and the images that they are measured on."""

    protocols: Sequence[Protocol] = ()
    sides: str = "together"
    split: str | None = None  # if given, a PCA and a fusion learn only from the first part of the identities
    part: int | None = None  # the part that is scored, 0 or 1; with no `split`, the parts are halves
    has_gallery: bool = False  # if so, the data's two capture sessions only tell the gallery from the probes
    across_sessions: Array | None = None  # with a gallery, marks the images that cross-session protocols keep
    pca: int | float | None = None
    pca_fits: dict[bytes, PCA] | None = None  # as in `Experiment`
    fuse: Fuse = False
    intervals: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        whole_number("seed", self.seed, 0)
        one_of("sides", self.sides, _SIDES)
        if self.split is not None:
            split_shares(self.split)
        if self.fuse:
            fusion_weights(self.fuse)
            refuse_given("does not go with fuse=True", pca=self.pca)

    @property
    def draws_training_images(self) -> bool:
        return any(isinstance(one, Training) and not one.across_sessions for one in self.protocols)

    def images_of(self, part: int | None, data: FeatureSet) -> Array:
        """Mark the images of one part of the identities, or all images."""
        if part is None:
            return np.ones(len(data), bool)
        return split_identities(data.labels, self.split or "1:1", seed=self.seed)[part]

    def prepared(self, systems: Sequence[Scores], data: FeatureSet, run: Run) -> list[Scores]:
        """Give the systems as they are scored: followed by their fusion, or after a PCA of the first part."""
        fitting = self.images_of(0 if self.split else None, data)
        if self.pca is not None and self.split:
            return [projected(one, pca_of(one, one.rows.take(fitting), self.pca, run)) for one in systems]
        return [*systems, self._fusion(systems, data, fitting, run)] if self.fuse else list(systems)

    def _fusion(self, systems: Sequence[Scores], data: FeatureSet, fitting: Array, run: Run) -> Scores:
        """Fuse the systems, with statistics from pairs of the images that `fitting` marks."""
        parts, weights = fusion_parts(self.fuse, systems)
        if isinstance(listed_pairs := self.protocols[0], np.ndarray):
            return fused(parts, weights, listed_pairs[:, 0], listed_pairs[:, 1], run, paired=True)
        probes = references = fitting
        scores_all_pairs = self.draws_training_images or ("all" in self.protocols and not self.has_gallery)
        if not scores_all_pairs and not all(part.matcher.complete for part in parts):
            # A score file may hold only the pairs of the protocol.
            enrolled = Experiment(parts[0], data.labels, data.sessions, run=run).enrolled()
            used = fitting if self.across_sessions is None else fitting & self.across_sessions
            probes, references = used & ~enrolled, used & enrolled
        return fused(parts, weights, np.flatnonzero(probes), np.flatnonzero(references), run)

    def results(self, systems: Sequence[Scores], data: FeatureSet, run: Run, export: ScoreSink | None = None) -> list:
        """Measure the prepared systems, and give the results by system, then protocol, then side."""
        subsets = self.subsets(data)
        if export and (count := len(systems) * len(self.protocols) * len(subsets)) > 1:
            limit = advice("export= takes one method, metric, protocol and side")
            raise InputError(f"{limit}, and this run has {count} results")
        # A system's protocols share a pass over the pairs, and so do a fusion and its parts.
        results = []
        for group in [systems] if self.fuse else [[system] for system in systems]:
            cases = list(product(group, self.protocols))
            by_side = [
                measured([self._measure(system, one, data, rows, side, run, export) for system, one in cases], run)
                for side, rows in subsets.items()
            ]
            results += [result for case in zip(*by_side, strict=True) for of_side in case for result in of_side]
        return results

    def subsets(self, data: FeatureSet) -> dict[str | None, Array]:
        """Mark the images of each side that is scored on its own."""
        scored = self.images_of(self.part, data)
        if self.sides == "together":
            return {None: scored}
        if data.sides is None:
            needs = f'sides="{self.sides}" needs left and right hands told apart, by the layout or a manifest'
            raise InputError(advice(needs))
        return {side: scored & (data.sides == side) for side in ("left", "right") if self.sides in ("apart", side)}

    def _measure(
        self, system: Scores, protocol: Any, data: FeatureSet, rows: Array, side: str | None, run: Run, export: Any
    ) -> Measurement[list[Any]]:
        has_gallery, identifies = self.has_gallery, isinstance(protocol, Training)
        if self.across_sessions is not None and protocol != "all":
            rows, has_gallery = rows & self.across_sessions, False  # the two are now different capture sessions
        experiment = Experiment(
            system,
            data.labels,
            data.sessions,
            rows,
            run=run,
            has_gallery=has_gallery,
            side=side,
            pca=None if self.split else self.pca,  # with a split, `prepared` has projected the features
            pca_fits=self.pca_fits,
            intervals=self.intervals,
            seed=self.seed,
        )
        if identifies:
            results: list[Any] = yield from identification(experiment, protocol, shared=len(self.protocols) > 1)
            in_nearer_half = results[0].cmc[(results[0].identities - 1) // 2]
            backwards = in_nearer_half < _FEWEST_IN_NEARER_HALF < 1 - results[0].fta
        else:
            results = [(yield from verification(experiment, protocol, export))]
            backwards = runs_backwards(results[0])
        if backwards and system.matcher.name == "given":
            raise InputError(
                f"the scores named {system.name} run the other way: mates lie further apart than strangers. "
                'Say which they are, as in (scores, "similarity") in Python, or FILE:similarity on the command line'
            )
        return [replace(result, pca=self.pca) for result in results]


def sweep_settings(sweep: Mapping[str, Any], fixed: Parameters) -> list[Parameters]:
    """Give every combination of the swept values. With no sweep there is one setting, which changes nothing."""
    if both := set(map(parameter_key, sweep)) & set(map(parameter_key, fixed)):
        raise InputError(f"{advice('parameters= and sweep= both give')} {min(both)}")
    values = [
        list(given[: _MOST_SETTINGS + 1]) if isinstance(given, range | np.ndarray) else listed(given)
        for given in sweep.values()
    ]
    if not 0 < math.prod(map(len, values)) <= _MOST_SETTINGS:
        raise InputError(advice(f"sweep= takes 1 to {_MOST_SETTINGS:,} settings"))
    return [dict(zip(sweep, setting, strict=True)) for setting in product(*values)]


def best_of_sweep(
    candidates: list[list[Scores]], settings: Sequence[Parameters], data: FeatureSet, plan: Plan, run: Run
) -> tuple[list[Scores], list[Trial]]:
    """Choose each system's best setting on the first part of the identities, by the first protocol.

    `candidates` has the systems under each of the `settings`.
    """
    plan = replace(plan, protocols=plan.protocols[:1], part=0, intervals=False, fuse=False)
    chosen, trials = [], []
    for variants in zip(*candidates, strict=True):
        by_method = {one.comparison.method: (one, setting) for one, setting in zip(variants, settings, strict=True)}
        distinct = list(by_method.values())
        if len(distinct) == 1 < len(settings):  # its method has none of the parameters
            chosen.append(variants[0])
            continue
        errors = [_errors(plan.results(plan.prepared([system], data, run), data, run)) for system, _ in distinct]
        best = errors.index(min(errors))
        chosen.append(distinct[best][0])
        trials += [
            Trial(f"{system.name}, {system.matcher.name}", dict(setting), errors[k][0], k == best)
            for k, (system, setting) in enumerate(distinct)
        ]
    if not trials:
        raise InputError(advice("sweep= changes no method: its values are equal, or parameters= overrides them"))
    return chosen, trials


def _errors(results: Sequence[Any]) -> list[float]:
    """Give the mean error, and a second figure that breaks a tie: the negated d′, or the FNIR."""
    if isinstance(results[0], Verification):
        return np.mean([(result.eer, -np.nan_to_num(result.d_prime)) for result in results], axis=0).tolist()
    return np.mean([(1 - result.rank1, result.fnir_at(0)) for result in results], axis=0).tolist()


def degraded_points(
    levels: Mapping[str, Sequence[float]],
    source: Source,
    systems: Sequence[Scores],
    distances: Distances,
    plan: Plan,
    reader: Reader,
) -> list[Degraded]:
    """Measure the systems again with their probes degraded, at the `levels` of each kind."""
    assert source.dataset is not None
    methods: list[Any] = list(dict.fromkeys(system.comparison.method for system in systems))
    data = replace(source.data, features={method: source.data.features[method] for method in methods})
    if (is_probe := later_visits(data)) is None:  # take the second half of each identity's images
        _, ids, sizes = np.unique(data.labels, return_inverse=True, return_counts=True)
        is_probe = 2 * places_by_identity(ids, np.arange(len(ids))) >= sizes[ids]
    is_probe = is_probe & plan.images_of(plan.part, data)
    [on_side] = plan.subsets(data).values()
    references, probes = (data.subset(np.flatnonzero(rows)) for rows in (~is_probe, is_probe))
    dataset = source.dataset.subset(places(probes.names, source.dataset.names))
    cohorts, pairs = distances.cohorts(reader, data), "best-template" if plan.protocols[0] == "best-template" else "all"
    plan = replace(plan, protocols=[pairs], has_gallery=True, intervals=False)

    def measure(probes: FeatureSet, run: Run) -> tuple[list[Verification], float]:
        both = gallery_and_probes(references, probes)
        prepared = plan.prepared(distances.scores(both, methods, cohorts), both, run)
        return plan.results(prepared, both, run), float(probes.failed_rows[on_side[is_probe]].mean())

    def measure_degraded(kind: str, level: float) -> tuple[list[Verification], float]:
        uncached = replace(reader, cache=False, memory=reader.run.memory)  # these features are used only once
        degraded = uncached.extract(replace(dataset, degradation=Degradation(kind, level, plan.seed)), methods)
        return measure(degraded, uncached.run)

    clean, points = measure(probes, reader.run), []
    for kind in levels:
        for level in (None, *levels[kind]):
            results, fta = clean if level is None else measure_degraded(kind, level)
            points += [
                Degraded(name, kind, KINDS[kind].unit, level, result.eer, result.eer_acquired, fta)
                for name, result in zip(titles(results), results, strict=True)
            ]
    return points


def later_visits(data: FeatureSet) -> Array | None:
    """Mark the images after each hand's first visit, or give None if no hand is known to have come back."""
    if data.sessions is None:
        return None
    try:
        later = ~first_visits(data.labels, data.sessions)
    except InputError:  # the order of the sessions is unknown
        return None
    return later if np.isin(data.labels[later], data.labels[~later]).any() else None
