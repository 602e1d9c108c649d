"""The systems that a run compares. A method, given features and given scores all become `Scores` of the same images."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.tables import is_image_name
from fastlbp.errors import InputError, real_number
from fastlbp.keywords import advice, refuse_given
from fastlbp.matching.comparison import Comparison, Scores, as_features, takes_metric
from fastlbp.matching.matchers import BlockScorer, PrecomputedMatcher, image_numbers, lookup
from fastlbp.matching.tiles import Rows
from fastlbp.matching.vectors import Metric
from fastlbp.methods.base import call_alone
from fastlbp.methods.choice import listed, method_names
from fastlbp.scores.reader import DIRECTIONS, score_matrix
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, Reader, Source, has_paths, rows_of

Fuse = bool | Sequence[str] | Mapping[str, float]

_UNUSED_METRIC = advice(
    "metric= applies to histograms and vectors; coding methods and scores have distances of their own, "
    "as do features that are given with their metric"
)
_WEIGHT_LIMITS = 1e-6, 1e6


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


def fusion_weights(fuse: Fuse) -> dict[str, float]:
    """Give the weights by the names that the user gave. `fuse=True` names nothing."""
    given = fuse if isinstance(fuse, Mapping) else dict.fromkeys(fuse if isinstance(fuse, Sequence) else (), 1)
    return {name: real_number(f"the weight of {name}", weight, *_WEIGHT_LIMITS) for name, weight in given.items()}


def fusion_parts(fuse: Fuse, systems: Sequence[Scores]) -> tuple[list[Scores], list[float]]:
    """Give the systems that are fused, and their weights."""
    weights: dict[int, float] = {}
    for name, weight in fusion_weights(fuse).items():
        if not (named := _named(name, systems)):
            known = "; ".join(dict.fromkeys(system.name or "features" for system in systems))
            raise InputError(f"{advice('fuse= names')} {name}, but this run has only: {known}")
        if weights.keys() & named:
            raise InputError(f"{advice('fuse= names one part twice')}, the second time as {name}")
        weights |= dict.fromkeys(named, weight)
    if len(weights := weights or dict.fromkeys(range(len(systems)), 1.0)) < 2:
        raise InputError(advice("fuse=True needs several parts: name the methods, metrics or databases to fuse"))
    return [systems[place] for place in sorted(weights)], [weights[place] for place in sorted(weights)]


def _named(name: str, systems: Sequence[Scores]) -> list[int]:
    """Find the systems that have this name or, if none has, those of this method, metric or database."""
    wanted, titles = name.strip().casefold(), [(system.name or "features").casefold() for system in systems]
    return [place for place, title in enumerate(titles) if title == wanted] or [
        place
        for place, (title, system) in enumerate(zip(titles, systems, strict=True))
        if wanted in (title.split()[0], system.matcher.name.split()[0], f"{title}, {system.matcher.name}")
        or title.endswith(f" ({wanted})")
    ]


def method_systems(databases: Sequence[Source], distances: Distances, reader: Reader) -> list[list[Scores]]:
    """Give the systems of every database's methods, under each setting of a sweep."""
    candidates: list[list[Scores]] = [[] for _ in databases[0].variants]
    titles_differ = len({database.title for database in databases}) == len(databases)
    for number, database in enumerate(databases, 1):
        cohorts = distances.cohorts(reader, database.data)
        title = database.title if titles_differ else f"database {number}"
        for systems, methods in zip(candidates, database.variants, strict=True):
            for system in distances.scores(database.data, methods, cohorts):
                named = system._replace(name=f"{system.name or 'features'} ({title})")
                systems.append(named if len(databases) > 1 else system)
    return candidates


def given_systems(
    features: Mapping[str, Any], scores: Mapping[str, Any], data: FeatureSet, distances: Distances, reader: Reader
) -> list[Scores]:
    """Give the systems of the features and the scores that the user brings for the images of `data`."""
    systems = []
    for name, given in features.items():
        source, metric = _with_word(given)
        stored = _joined_features(name, source, data, reader)
        try:
            own = distances
            if metric is not None:
                own = replace(distances, metric=metric, p=distances.p if metric == "minkowski" else None)
                own.comparisons(list(stored.features), {})  # refuses a metric that they cannot take
            for system in own.scores(stored, list(stored.features), {}):
                systems.append(system._replace(name=f"{name} {system.name}" if len(stored.features) > 1 else name))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    comparison, rows = Comparison.of(normalize=distances.normalize), Rows.whole(image_numbers(len(data)))
    for name, given in scores.items():
        matcher = PrecomputedMatcher("given", _scorer(name, given, data, reader), data.names, name)
        systems.append(Scores(comparison, matcher, rows, None, name))
    return systems


def check_systems(systems: Sequence[Scores], distances: Distances) -> None:
    """Refuse a run with no system, with two of one name, or with a metric that none of them uses."""
    if not (names := [(system.name, system.matcher.name) for system in systems]):
        raise InputError(advice("there is nothing to evaluate: give methods=, features= or scores="))
    if twice := [name for name, metric in names if names.count((name, metric)) > 1]:
        raise InputError(f"two of the run's methods, features or scores are called {twice[0]}")
    asked = {str(Metric.named(name, power)) for name, power in distances.metrics if name}
    if asked - {metric for _, metric in names}:
        raise InputError(_UNUSED_METRIC)


def _with_word(given: Any) -> tuple[Any, Any]:
    """Separate features from their metric, or scores from their direction."""
    has_word = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], str | None)
    return given if has_word else (given, None)


def _joined_features(name: str, source: Any, data: FeatureSet, reader: Reader) -> FeatureSet:
    """Give the features of a file, a `FeatureSet` or an array, with their rows in the order of `data`."""
    if isinstance(source, str | os.PathLike | FeatureSet):
        stored = reader.features(source, labelled=False)
        if not has_paths(stored):
            raise InputError(f"{name} has no paths, so its rows cannot be joined to the images: save them as paths")
        stored = stored.subset(rows_of(data.names, stored.names, name))
        return replace(stored, features=reader.loaded(stored.features))
    if len(rows := as_features(_in_order(source, [data.names] * 2, name))) != len(data):
        raise InputError(f"{name} has {len(rows):,} rows of features for {len(data):,} images")
    return replace(data, features={None: rows}, roi=None, reasons={})


def _scorer(name: str, given: Any, data: FeatureSet, reader: Reader) -> BlockScorer:
    """Give a function for blocks of distances, from a score file, a matrix or the user's own function."""
    source, direction = _with_word(given)
    if direction not in (None, *DIRECTIONS):
        raise InputError(f"the scores of {name} must be called {' or '.join(DIRECTIONS)}, not {direction!r}")
    if isinstance(source, str | os.PathLike):
        return _matrix_lookup(score_matrix(Path(source), data, direction, name, reader), data, name)
    scorer = partial(call_alone, source) if callable(source) else _matrix_lookup(source, data, name)
    if direction == "similarity":
        return lambda rows, columns: 0.0 - np.asarray(scorer(rows, columns), float)
    return scorer


def _in_order(source: Any, names: Sequence[Sequence[str]], owner: str) -> Any:
    """Put a data frame's rows and columns into the order of `names`, wherever they are labelled with images."""
    for axis, labels in enumerate(getattr(source, "axes", ())):
        if all(is_image_name(str(label)) for label in labels):
            source = source.take(rows_of(names[axis], list(map(str, labels)), owner), axis=axis)
    return source


def _matrix_lookup(source: Any, data: FeatureSet, owner: str) -> BlockScorer:
    """Look up pairs in a matrix of all the images, or in one of the probes by the references of a gallery."""
    count, is_reference = len(data), np.atleast_1d(data.sessions == "gallery")
    references = int(is_reference.sum())
    has_gallery = 0 < references < count and is_reference[:references].all()  # a gallery comes before its probes
    if isinstance(source, list | tuple) and len(set(map(np.shape, source))) > 1:
        raise InputError(f"{owner} must be a matrix of numbers, but its rows differ in length")
    by_probe = has_gallery and max(np.shape(source), default=0) < count
    names = [data.names[references:], data.names[:references]] if by_probe else [data.names] * 2
    matrix = np.asarray(_in_order(source, names, owner))
    if matrix.shape != tuple(map(len, names)) or matrix.dtype.kind not in "buif":
        wanted = f"{count - references, references}, with a row for each probe and a column for each reference"
        shape = wanted if has_gallery else (count, count)
        raise InputError(f"{owner} must be a matrix of numbers shaped {shape}, not {matrix.shape}")
    if not by_probe:
        return _square_lookup(matrix)
    look_up = lookup(matrix)

    def block(rows: Array, columns: Array) -> Any:
        if rows.min() < references or columns.max() >= references:
            raise InputError(f"this run also compares the references with each other, and {owner} has no such scores")
        return look_up(rows - references, columns)

    return block


def _square_lookup(matrix: Array) -> BlockScorer:
    """If one triangle of the matrix was left as one value or as NaN, the other serves for both orders of a pair."""

    def is_upper(square: Array) -> bool:
        filler = np.nan_to_num(square[-1, 0])
        return all((np.nan_to_num(row[:number]) == filler).all() for number, row in enumerate(square))

    if (upper := next(filter(is_upper, (matrix, matrix.T)), None)) is None:
        return lookup(matrix)
    return lambda rows, columns: upper[np.minimum.outer(rows, columns), np.maximum.outer(rows, columns)]
