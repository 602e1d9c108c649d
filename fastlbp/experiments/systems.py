"""The systems that a run sets side by side, each as `Scores` of the same images: methods, features and scores."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
from fastlbp.methods.choice import Methods, listed, method_names
from fastlbp.scores.reading import DIRECTIONS, score_matrix
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, Reader, Source, has_paths, rows_of, title_of

_UNUSED_METRIC = advice(
    "metric= applies to histograms and vectors; coding methods and scores have distances of their own, "
    "as do features that are given with their metric"
)
_WEIGHTS = 1e-6, 1e6  # the lowest and the highest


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
class Fusion:
    """The parts of a fusion with their weights, by the names that the user gave. With no names, all are parts."""

    weights: Mapping[str, float]

    @classmethod
    def of(cls, fuse: bool | Sequence[str] | Mapping[str, float]) -> "Fusion | None":
        given = fuse if isinstance(fuse, Mapping) else dict.fromkeys(fuse if isinstance(fuse, Sequence) else (), 1)
        weights = {name: real_number(f"the weight of {name}", weight, *_WEIGHTS) for name, weight in given.items()}
        return cls(weights) if fuse else None

    def parts(self, systems: Sequence[Scores]) -> tuple[list[Scores], list[float]]:
        """Give the systems that are fused, and their weights."""
        weights = {} if self.weights else dict.fromkeys(range(len(systems)), 1.0)
        for name, weight in self.weights.items():
            if not (named := _named(name, systems)):
                known = "; ".join(dict.fromkeys(str(system.name or "features") for system in systems))
                raise InputError(f"{advice('fuse= names')} {name}, but this run has only: {known}")
            if weights.keys() & named:
                raise InputError(f"{advice('fuse= names one part twice')}, the second time as {name}")
            weights |= dict.fromkeys(named, weight)
        if len(weights) < 2:
            raise InputError(advice("fuse=True needs several parts: name the methods, metrics or databases to fuse"))
        return [systems[place] for place in sorted(weights)], [weights[place] for place in sorted(weights)]

    def note(self, systems: Sequence[Scores]) -> str:
        parts = zip(*self.parts(systems), strict=True)
        terms = [f"{weight:g} × {part.name or 'features'} ({part.matcher.name})" for part, weight in parts]
        return f"The fusion is {' + '.join(terms)}, with each distance standardised."


def _named(name: str, systems: Sequence[Scores]) -> list[int]:
    """Find the systems that have this name or, if none has, those of this method, metric or database."""
    wanted, titles = name.strip().casefold(), [(system.name or "features").casefold() for system in systems]
    return [place for place, title in enumerate(titles) if title == wanted] or [
        place
        for place, (title, system) in enumerate(zip(titles, systems, strict=True))
        if wanted in (title.split()[0], system.matcher.name.split()[0], f"{title}, {system.matcher.name}")
        or title.endswith(f" ({wanted})")
    ]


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
            source = _in_order(source, [data.names] * 2, name)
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
        """Scores come as a file, a matrix or a function, alone or with their direction."""
        source, direction = _with_word(self.scores[name])
        if direction not in (None, *DIRECTIONS):
            raise InputError(f"the scores of {name} must be called {' or '.join(DIRECTIONS)}, not {direction!r}")
        if isinstance(source, str | os.PathLike):
            source, direction = score_matrix(Path(source), data, direction, name, reader), "distance"
        look_up = None if callable(source) else _matrix_lookup(source, data, name)

        def block(rows: Array, columns: Array) -> Any:
            scores = look_up(rows, columns) if look_up else call_alone(source, rows, columns)
            return 0.0 - np.asarray(scores, float) if direction == "similarity" else scores

        matcher = PrecomputedMatcher("given", block, data.names, name)
        rows = Rows.whole(image_numbers(len(data)))
        return Scores(Comparison.of(normalize=self.distances.normalize), matcher, rows, None, name)


def _in_order(source: Any, names: Sequence[Sequence[str]], owner: str) -> Any:
    """Put a data frame's rows and columns into the order of `names`, wherever they are labelled with images."""
    for axis, labels in enumerate(getattr(source, "axes", ())):
        if all(is_image_name(str(label)) for label in labels):
            source = source.take(rows_of(names[axis], list(map(str, labels)), owner), axis=axis)
    return source


def _matrix_lookup(source: Any, data: FeatureSet, owner: str) -> BlockScorer:
    """Look up pairs in a matrix of all the images, or in one of the probes by the references of a gallery."""
    count = len(data)
    references = count if data.sessions is None else int(np.count_nonzero(data.sessions == "gallery"))
    shapes = [(count, count)]
    if 0 < references < count and (data.sessions[:references] == "gallery").all():  # type: ignore[index]
        shapes.insert(0, (count - references, references))
    is_oblong = len(shapes) > 1 and max(np.shape(source), default=0) < count
    names = [data.names[references:], data.names[:references]] if is_oblong else [data.names] * 2
    matrix = np.asarray(_in_order(source, names, owner))
    if matrix.shape not in shapes or matrix.dtype.kind not in "buif":
        layout = ", with a row for each probe and a column for each reference" * (len(shapes) > 1)
        raise InputError(f"the scores of {owner} must be numbers shaped {shapes[0]}{layout}, not {matrix.shape}")
    return _probe_lookup(matrix, owner) if is_oblong else _square_lookup(matrix)


def _probe_lookup(matrix: Array, owner: str) -> BlockScorer:
    """The images are numbered with the references first, and then the probes."""
    look_up, references = lookup(matrix), matrix.shape[1]

    def block(rows: Array, columns: Array) -> Any:
        if rows.min() < references or columns.max() >= references:
            raise InputError(f"this run also compares the references with each other, and {owner} has no such scores")
        return look_up(rows - references, columns)

    return block


def _square_lookup(matrix: Array) -> BlockScorer:
    """If one triangle of the matrix was left as zeros or NaN, the other serves for both orders of a pair."""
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
