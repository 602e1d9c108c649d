"""The protocols of a run, measured on each of its contenders."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.evaluation.experiment import Experiment
from fastlbp.evaluation.identification import Splits, chosen_splits, identification
from fastlbp.evaluation.rates import runs_backwards
from fastlbp.evaluation.verification import verification
from fastlbp.matching.combining import fused
from fastlbp.matching.comparison import Scores
from fastlbp.matching.passes import Measurement, measured
from fastlbp.matching.reducers.export import ScoreSink
from fastlbp.resources import Run
from fastlbp.store.feature_set import FeatureSet

SIDES = ("together", "apart", "left", "right")


@dataclass(frozen=True)
class Plan:
    pairs: Sequence[Any]  # the protocols of a verification; none for an identification
    train: Any = None
    repeats: int = 5
    folds: int | None = None
    across_sessions: bool = False
    given_gallery: bool = False
    sides: str = "together"
    pca: int | float | None = None
    fuse: bool = False
    intervals: bool = False
    seed: int = 0

    def subsets(self, data: FeatureSet) -> dict[str | None, Array]:
        if self.sides not in SIDES:
            raise InputError(f"sides must be one of {', '.join(SIDES)}, not {self.sides!r}")
        if self.sides == "together":
            return {None: np.ones(len(data), bool)}
        if data.sides is None:
            raise InputError(f'sides="{self.sides}" needs left and right hands told apart, by the layout or a manifest')
        return {side: data.sides == side for side in ("left", "right") if self.sides in ("apart", side)}

    def results(
        self,
        contenders: Sequence[Scores],
        data: FeatureSet,
        run: Run,
        among: Any = True,
        export: ScoreSink | None = None,
    ) -> list[Any]:
        """By contender, then protocol, then side. `among` masks the images to use."""
        subsets = {side: rows & among for side, rows in self.subsets(data).items()}
        if export and (count := (len(contenders) + self.fuse) * len(self.pairs) * len(subsets)) > 1:
            raise InputError(f"export= takes one method, metric, protocol and side, and this run has {count} results")
        # A method's protocols share a pass, and so do a fusion and its parts.
        groups = [[*contenders, self._fusion(contenders, data)]] if self.fuse else [[one] for one in contenders]
        results = []
        for group in groups:
            cases = list(product(group, self.pairs or [None]))
            by_side = [
                measured([self._measure(one, data, rows, side, pairs, run, export) for one, pairs in cases], run)
                for side, rows in subsets.items()
            ]
            results += [result for case in zip(*by_side, strict=True) for some in case for result in some]
        return results

    def _fusion(self, parts: Sequence[Scores], data: FeatureSet) -> Scores:
        if self.pairs and not isinstance(self.pairs[0], str):
            return fused(parts, self.pairs[0][:, 0], self.pairs[0][:, 1], paired=True)
        if all(part.matcher.complete for part in parts) or not (
            self.across_sessions or (self.pairs and "all" not in self.pairs)
        ):
            return fused(parts, np.arange(len(data)), np.arange(len(data)))
        enrolled = Experiment(parts[0], data.labels, data.sessions).enrolled()  # a score file may hold no other pairs
        return fused(parts, np.flatnonzero(~enrolled), np.flatnonzero(enrolled))

    def _measure(
        self, scores: Scores, data: FeatureSet, rows: Array, side: str | None, pairs: Any, run: Run, export: Any
    ) -> Measurement[list[Any]]:
        experiment = Experiment(scores, data.labels, data.sessions, rows, self.pca, run, side)
        if pairs is None:
            splits = chosen_splits(experiment, self.train, self.repeats, self.folds, self.across_sessions, self.seed)
            splits = [Splits("given gallery", splits[0].enrolled)] if self.given_gallery else splits
            results: list[Any] = yield from identification(experiment, splits, self.intervals, self.seed)
            backwards = results[0].cmc[(results[0].identities - 1) // 2] < 0.1 < 1 - results[0].fta
        else:
            results = [(yield from verification(experiment, pairs, self.intervals, self.seed, export))]
            backwards = runs_backwards(results[0])
        if backwards and scores.matcher.name == "given":
            raise InputError(
                f"the scores of {scores.name} run the other way: mates lie further apart than strangers. "
                "Say which they are, distance or similarity"
            )
        return results
