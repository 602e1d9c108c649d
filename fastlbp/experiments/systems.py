"""The systems that a run sets side by side, each as `Scores` of the same images: methods, features and scores."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.tables import is_image_name
from fastlbp.errors import InputError
from fastlbp.keywords import advice, refuse_given
from fastlbp.matching.comparison import Comparison, Scores, as_features, takes_metric
from fastlbp.matching.matchers import BlockScorer, PrecomputedMatcher, image_numbers, lookup
from fastlbp.matching.tiles import Rows
from fastlbp.matching.vectors import Metric
from fastlbp.methods.base import call_alone
from fastlbp.methods.choice import Methods, listed, method_names
from fastlbp.scores.reading import DIRECTIONS, score_matrix
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, Reader, Source, has_paths, rows_of, title_of

_UNUSED_METRIC = advice(
    "metric= applies to histograms and vectors; coding methods and scores have distances of their own, "
    "as do features that are given with their metric"
)


@dataclass(frozen=True)
class Distances:
    """The keywords that say how features are compared."""

    metric: str | Sequence[str] | None = None
    p: float | None = None
    normalize: str | None = None
    cohort: Data | None = None

    def __post_init__(self) -> None:
        if "minkowski" not in (str(name).lower() for name in listed(self.metric)):
            refuse_given('belongs to metric="minkowski"', p=self.p)
        for name, power in self.metrics:
            Comparison.of(None, name, power, self.normalize, self.cohort)

    @property
    def metrics(self) -> list[tuple[Any, float | None]]:
        """Each metric with its power. With no metric there is one entry, which leaves it to the method."""
        names = [str(name).lower() for name in listed(self.metric)]
        return [(name, self.p if name == "minkowski" else None) for name in names] or [(None, None)]

    @property
    def cohort_title(self) -> str | None:
        return None if self.cohort is None else title_of(self.cohort)

    def cohorts(self, reader: Reader, data: FeatureSet) -> Mapping[Any, Any]:
        """Give the cohort's features by method."""
        if self.cohort is None:
            return {}
        cohort = reader.like(self.cohort, data)
        if shared := np.isin(cohort.digests[~cohort.failed_rows], data.digests).sum():
            raise InputError(f"{shared:,} images of the cohort are among those scored; it must hold other hands")
        return cohort.features

    def comparisons(self, methods: Sequence[Any], cohorts: Mapping[Any, Any]) -> list[Comparison]:
        """Give a comparison for each method and metric. A metric that none of the methods takes is refused."""
        if not any(map(takes_metric, methods)) and any(name not in (None, "hamming") for name, _ in self.metrics):
            raise InputError(_UNUSED_METRIC)
        return [comparison for method in methods for comparison in self._of_method(method, cohorts)]

    def scores(self, data: FeatureSet, methods: Sequence[Any], cohorts: Mapping[Any, Any]) -> list[Scores]:
        """Give a system for each method, and for each metric if the method takes one."""
        names = method_names(methods, data.preset, data.roi.size) if data.roi else {}
        return [
            comparison.scores(data.features[method], names.get(method), data.failed_under(method))
            for method in dict.fromkeys(methods)
            for comparison in self._of_method(method, cohorts)
        ]

    def _of_method(self, method: Any, cohorts: Mapping[Any, Any]) -> list[Comparison]:
        metrics = self.metrics if takes_metric(method) else [(None, None)]
        return [Comparison.of(method, name, power, self.normalize, cohorts.get(method)) for name, power in metrics]


@dataclass(frozen=True)
class Systems:
    """The keywords of `evaluate` that say what is measured."""

    methods: Methods
    features: Mapping[str, Any]
    scores: Mapping[str, Any]
    distances: Distances

    def __post_init__(self) -> None:
        if self.distances.cohort is not None:
            reason = "cannot be normalised by cohort=, which holds other images"
            refuse_given(reason, features=dict(self.features), scores=dict(self.scores))

    def gather(self, databases: Sequence[Source], reader: Reader) -> tuple[list[list[Scores]], list[Scores]]:
        """Give the methods' systems under each setting of a sweep, and then the systems of features and scores."""
        candidates, data = self._of_methods(databases, reader), databases[0].data
        others = [one for name in self.features for one in self._of_features(name, data, reader)]
        others += [self._of_scores(name, data, reader) for name in self.scores]

        names = [(system.name, system.matcher.name) for system in candidates[0] + others]
        if not names:
            raise InputError(advice("there is nothing to evaluate: give methods=, features= or scores="))
        if twice := [name for name, metric in names if names.count((name, metric)) > 1]:
            raise InputError(f"two of the run's methods, features or scores are called {twice[0]}")
        asked = {str(Metric.named(name, power)) for name, power in self.distances.metrics if name}
        if asked - {metric for _, metric in names}:
            raise InputError(_UNUSED_METRIC)
        return candidates, others

    def _of_methods(self, databases: Sequence[Source], reader: Reader) -> list[list[Scores]]:
        candidates: list[list[Scores]] = [[] for _ in databases[0].variants]
        titles = [database.title for database in databases]
        for number, database in enumerate(databases, 1):
            cohorts = self.distances.cohorts(reader, database.data)
            title = database.title if len(set(titles)) == len(titles) else f"database {number}"
            for systems, methods in zip(candidates, database.variants, strict=True):
                for system in self.distances.scores(database.data, methods, cohorts):
                    named = system._replace(name=f"{system.name or 'features'} ({title})")
                    systems.append(named if len(databases) > 1 else system)
        return candidates

    def _of_features(self, name: str, data: FeatureSet, reader: Reader) -> list[Scores]:
        """Features come as a file, a `FeatureSet` or an array in the order of `data`, alone or with their metric."""
        source, metric = _with_word(self.features[name])
        if isinstance(source, str | os.PathLike | FeatureSet):
            stored = reader.features(source, labelled=False)
            if not has_paths(stored):
                raise InputError(f"{name} has no paths, so its rows cannot be joined to the images: save them as paths")
            stored = stored.subset(rows_of(data.names, stored.names, name))
            stored = replace(stored, features=reader.loaded(stored.features))
        else:
            source = _in_order(source, data, name)
            stored = replace(data, features={None: as_features(source)}, roi=None, reasons={})
            if len(stored.features[None]) != len(data):
                raise InputError(f"{name} has {len(stored.features[None]):,} rows of features for {len(data):,} images")
        try:
            distances, methods = self.distances, list(stored.features)
            if metric is not None:
                distances = replace(distances, metric=metric, p=distances.p if metric == "minkowski" else None)
                distances.comparisons(methods, {})
            systems = distances.scores(stored, methods, {})
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        return [system._replace(name=f"{name} {system.name}" if len(methods) > 1 else name) for system in systems]

    def _of_scores(self, name: str, data: FeatureSet, reader: Reader) -> Scores:
        """Scores come as a file, a matrix in the order of `data` or a function, alone or with their direction."""
        source, direction = _with_word(self.scores[name])
        if direction not in (None, *DIRECTIONS):
            raise InputError(f"the scores of {name} must be called {' or '.join(DIRECTIONS)}, not {direction!r}")
        if isinstance(source, str | os.PathLike):
            source, direction = score_matrix(Path(source), data, direction, name, reader), "distance"
        source, shape = _in_order(source, data, name), (len(data), len(data))
        if not callable(source) and ((source := np.asarray(source)).shape != shape or source.dtype.kind not in "buif"):
            raise InputError(f"the scores of {name} must be numbers shaped {shape}, not {source.shape}")
        look_up = None if callable(source) else _matrix_lookup(source)

        def block(rows: Array, columns: Array) -> Any:
            scores = look_up(rows, columns) if look_up else call_alone(source, rows, columns)
            return 0.0 - np.asarray(scores, float) if direction == "similarity" else scores

        matcher = PrecomputedMatcher("given", block, data.names, name)
        rows = Rows.whole(image_numbers(len(data)))
        return Scores(Comparison.of(normalize=self.distances.normalize), matcher, rows, None, name)


def _in_order(source: Any, data: FeatureSet, name: str) -> Any:
    """Join a data frame to the images by its index and by its columns, wherever those are names of images."""
    for axis, labels in enumerate(getattr(source, "axes", ())):
        if all(is_image_name(str(label)) for label in labels):
            source = source.take(rows_of(data.names, list(map(str, labels)), name), axis=axis)
    return source


def _matrix_lookup(matrix: Array) -> BlockScorer:
    """Look up pairs in a matrix. If one triangle was left as zeros or NaN, the other serves for both orders."""
    for upper in (matrix, matrix.T):
        if not any(np.nan_to_num(row[:number]).any() for number, row in enumerate(upper)):
            break
    else:
        return lookup(matrix)
    return lambda rows, columns: upper[np.minimum.outer(rows, columns), np.maximum.outer(rows, columns)]


def _with_word(given: Any) -> tuple[Any, Any]:
    """Part features from their metric, or scores from their direction."""
    has_word = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], str | None)
    return given if has_word else (given, None)
