"""All that a run sets side by side, as `Scores` of the same images: methods, other features, and stored scores."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fastlbp.arrays import Array, PickedRows
from fastlbp.datasets.joining import MISSING, places
from fastlbp.datasets.listing import some
from fastlbp.errors import InputError
from fastlbp.matching.comparison import Comparison, Scores, takes_metric
from fastlbp.matching.features import as_features
from fastlbp.matching.matchers.precomputed import BlockScorer, PrecomputedMatcher, image_numbers, lookup
from fastlbp.matching.tiling.rows import Rows
from fastlbp.methods.choice import listed, method_names
from fastlbp.store.feature_set import FeatureSet
from fastlbp.store.reader import Data, Reader, title_of
from fastlbp.store.score_files.base import DIRECTIONS

log = logging.getLogger("fastlbp")


@dataclass
class Distances:
    """The distances that a run is to try on each method."""

    metric: str | Sequence[str] | None = None
    p: float | None = None
    normalize: str | None = None
    cohort: Data | None = None

    def __post_init__(self) -> None:
        self.metrics = [str(name).lower() for name in listed(self.metric)]
        if self.p is not None and "minkowski" not in self.metrics:
            raise InputError('p= belongs to metric="minkowski"')
        Comparison.of(normalize=self.normalize, cohort=self.cohort)

    @property
    def cohort_title(self) -> str | None:
        return None if self.cohort is None else title_of(self.cohort)

    def cohorts(self, reader: Reader, data: FeatureSet) -> Mapping[Any, Any]:
        """The cohort's features by method."""
        if self.cohort is None:
            return {}
        cohort = reader.like(self.cohort, data)
        if shared := np.isin(cohort.digests[~cohort.failed_rows], data.digests).sum():
            raise InputError(f"{shared:,} images of the cohort are among those scored; it must hold other hands")
        return cohort.features

    def comparisons(self, methods: Sequence[Any], cohorts: Mapping[Any, Any]) -> list[Comparison]:
        """For each method and metric."""
        if methods and not any(map(takes_metric, methods)) and set(self.metrics) - {methods[0].metric}:
            raise InputError("metric= applies to histograms; the coding methods have distances of their own")
        metrics: list[Any] = self.metrics or [None]
        return [
            Comparison.of(
                method, metric, self.p if metric == "minkowski" else None, self.normalize, cohorts.get(method)
            )
            for method in methods
            for metric in (metrics if takes_metric(method) else [None])
        ]

    def scores(self, data: FeatureSet, methods: Sequence[Any], cohorts: Mapping[Any, Any]) -> list[Scores]:
        methods = list(dict.fromkeys(methods))
        names = method_names(methods, data.preset, data.roi.size) if data.roi else {}
        return [
            one.scores(data.features[one.method], names.get(one.method), data.failed_under(one.method))
            for one in self.comparisons(methods, cohorts)
        ]


def named_features(name: str, given: Any, data: FeatureSet, reader: Reader, distances: Distances) -> list[Scores]:
    """`given` is a file, a `FeatureSet` or an array in the order of `data`, alone or with its metric."""
    source, metric = given if isinstance(given, tuple) else (given, next(iter(distances.metrics), None))
    if distances.cohort is not None:
        raise InputError(f"cohort= holds images, so it cannot normalise the features of {name}")
    if isinstance(source, str | os.PathLike | FeatureSet):
        stored = source if isinstance(source, FeatureSet) else reader.features(source, labelled=False)
        if stored.names[:1] == ["row 0"]:
            raise InputError(f"{name} has no paths, so its rows cannot be joined to the images: save them as paths")
        stored = stored.subset(rows_of(data.names, stored.names, name))
        features, failed = stored.features, stored.failed_under
    else:
        features, failed = {None: as_features(source)}, None
        if len(features[None]) != len(data):
            raise InputError(f"{name} has {len(features[None]):,} rows of features for {len(data):,} images")
    found = []
    for method, rows in features.items():
        own = metric if takes_metric(method) else None
        comparison = Comparison.of(method, own, distances.p if own == "minkowski" else None, distances.normalize)
        try:
            title = f"{name} {method.name}" if len(features) > 1 else name
            found.append(comparison.scores(_loaded(rows, reader), title, failed and failed(method)))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    return found


def _loaded(rows: Any, reader: Reader) -> Any:
    fits = isinstance(rows, PickedRows) and reader.run.allowance(2 * rows.nbytes) == 2 * rows.nbytes
    if fits:
        reader.run = reader.run.less(rows.nbytes)
    return rows[:] if fits else rows


def rows_of(names: Sequence[str], listed_names: Sequence[str], owner: str) -> Array:
    """Where each image stands in another list of paths. One that it lacks is an error."""
    rows = places(names, listed_names)
    extra = [listed_names[row] for row in np.setdiff1d(np.arange(len(listed_names)), rows)]
    if missing := [name for name, row in zip(names, rows, strict=True) if row == MISSING]:
        others = f"; it has others, such as {some(extra, 3)}" if extra else ""
        raise InputError(
            f"{owner} lacks {len(missing):,} of the images, or lists them twice: {some(missing, 3)}{others}"
        )
    if extra:
        log.warning("%s has %s images that the data lack, which are left out: %s", owner, len(extra), some(extra, 3))
    return rows


def named_scores(name: str, given: Any, data: FeatureSet, reader: Reader, distances: Distances) -> Scores:
    """`given` is a file, a matrix in the order of `data` or a function of rows, alone or with its direction."""
    source, direction = given if isinstance(given, tuple) else (given, None)
    if direction not in (None, *DIRECTIONS):
        raise InputError(f"the scores of {name} must be called {' or '.join(DIRECTIONS)}, not {direction!r}")
    if distances.cohort is not None:
        raise InputError(f"cohort= holds images, so it cannot normalise the scores of {name}")
    block: BlockScorer
    if isinstance(source, str | os.PathLike):
        from fastlbp.workflows.score_files import score_matrix

        block, direction = lookup(score_matrix(Path(source), data, direction, name, reader)), None
    elif callable(source):
        block = source
    elif (matrix := np.asarray(source)).shape == (len(data),) * 2 and matrix.dtype.kind in "buif":
        block = lookup(matrix)
    else:
        raise InputError(f"the scores of {name} must be numbers shaped ({len(data)}, {len(data)}), not {matrix.shape}")
    matcher = PrecomputedMatcher("given", _negated(block) if direction == "similarity" else block, data.names, name)
    rows = Rows.whole(image_numbers(len(data)))
    return Scores(Comparison.of(normalize=distances.normalize), matcher, rows, None, name)


def _negated(block: BlockScorer) -> BlockScorer:
    return lambda rows, columns: 0.0 - np.asarray(block(rows, columns), float)
