"""What a run measures: the design that a user asks for, and the plan that it becomes once the data are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.manifest import read_pair_list
from fastlbp.datasets.tables import MAX_BYTES
from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.experiment import PROTOCOLS, Experiment
from fastlbp.evaluation.identification import Training, identification
from fastlbp.evaluation.rates import runs_backwards
from fastlbp.evaluation.verification import verification
from fastlbp.keywords import advice, refuse_given
from fastlbp.matching.combining import fused
from fastlbp.matching.comparison import Scores
from fastlbp.matching.passes import Measurement, measured
from fastlbp.matching.reducers import ScoreSink
from fastlbp.resources import Run
from fastlbp.store.databases import Databases
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, FilePath

TASKS = ("verify", "identify")
SIDES = ("together", "apart", "left", "right")
GIVEN_GALLERY = "given gallery"

_BYTES_A_LISTED_PAIR = 1000  # measured, while the list is read
_FEWEST_IN_BETTER_HALF = 0.1  # if fewer probes find their mate in the nearer half of a gallery, scores run backwards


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
    pca: int | float | None
    fuse: bool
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
            self._training(has_sessions=False)
        else:
            refuse_given("applies to identification only", **splitting)
        if self.gallery is not None:
            refuse_given("does not go with gallery=, which gives the training images", **splitting)
        if self.pair_list is not None:
            refuse_given("does not go with pair_list=", pairs=self.pairs)
        if self.fuse:
            refuse_given("does not go with fuse=True", pca=self.pca)

    @property
    def identifies(self) -> bool:
        if self.task is not None:
            return self.task == "identify"
        only_gallery = self.gallery is not None and not self.pairs and self.pair_list is None
        return self.train is not None or self.folds is not None or only_gallery

    def _training(self, has_sessions: bool) -> Training:
        across_sessions = bool(self.pairs) or (has_sessions and self.train is None and self.folds is None)
        return Training(self.train, self.repeats, self.folds, across_sessions)

    def plan(self, databases: Databases, systems: int, run: Run) -> "Plan":
        """Settle all that depends on the data, or on the number of systems."""
        data, training = databases.whole.data, None
        pairs: list[Any] = list(dict.fromkeys(self.pairs)) or ["all"]
        if self.identifies:
            training = self._training(has_sessions=data.sessions is not None and len(np.unique(data.sessions)) > 1)
        elif self.pair_list is not None:
            pairs = [_listed_pairs(Path(self.pair_list), data, run)]
        has_gallery = self.gallery is not None
        return Plan(
            pairs,
            training,
            has_gallery=has_gallery,
            across_sessions=databases.across_sessions() if has_gallery and "cross-session" in self.pairs else True,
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
    training: Training | None = None  # None for a verification
    has_gallery: bool = False  # if so, the data's two capture sessions are only the gallery and the probes
    across_sessions: Array | bool = True  # marks the images of those two that are from different visits
    images: Array | bool = True  # marks the images to use
    sides: str = "together"
    pca: int | float | None = None
    fuse: bool = False
    intervals: bool = False
    seed: int = 0

    @property
    def is_random(self) -> bool:
        return self.intervals or (self.training is not None and not self.training.across_sessions)

    def results(self, systems: Sequence[Scores], data: FeatureSet, run: Run, export: ScoreSink | None = None) -> list:
        """Measure each system, and give the results by system, then protocol, then side."""
        subsets = self._subsets(data)
        if export and (count := (len(systems) + self.fuse) * len(self.pairs) * len(subsets)) > 1:
            limit = advice("export= takes one method, metric, protocol and side")
            raise InputError(f"{limit}, and this run has {count} results")
        # A system's protocols share a pass over the pairs, and so do a fusion and its parts.
        groups = [[*systems, self._fusion(systems, data, run)]] if self.fuse else [[system] for system in systems]
        results = []
        for group in groups:
            cases = list(product(group, self.pairs))
            by_side = [
                measured([self._measure(system, pairs, data, rows, side, run, export) for system, pairs in cases], run)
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

    def _fusion(self, parts: Sequence[Scores], data: FeatureSet, run: Run) -> Scores:
        if not isinstance(first := self.pairs[0], str):
            return fused(parts, first[:, 0], first[:, 1], run, paired=True)
        scores_all = (
            not self.training.across_sessions if self.training else "all" in self.pairs and not self.has_gallery
        )
        if scores_all or all(part.matcher.complete for part in parts):
            return fused(parts, np.arange(len(data)), np.arange(len(data)), run)
        # A score file may hold no pairs but those of the protocol.
        enrolled, used = Experiment(parts[0], data.labels, data.sessions).enrolled(), self.across_sessions
        return fused(parts, np.flatnonzero(~enrolled & used), np.flatnonzero(enrolled & used), run)

    def _measure(
        self, system: Scores, pairs: Any, data: FeatureSet, rows: Array, side: str | None, run: Run, export: Any
    ) -> Measurement[list[Any]]:
        protocol = None
        if self.has_gallery and isinstance(pairs, str):
            if pairs == "cross-session":
                rows = rows & self.across_sessions
            elif pairs == "all":
                protocol, pairs = GIVEN_GALLERY, "cross-session"
            else:
                protocol = f"{pairs}, {GIVEN_GALLERY}"
        experiment = Experiment(system, data.labels, data.sessions, rows, self.pca, run, side)
        if self.training:
            results: list[Any] = yield from identification(experiment, self.training, self.intervals, self.seed)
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
        return [replace(result, protocol=protocol) for result in results] if protocol else results
