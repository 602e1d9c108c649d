"""From a path or a dataset to features, within the memory allowed."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import Dataset
from fastlbp.datasets.listing import printable, some
from fastlbp.datasets.loading import landmarks_of, load_dataset, with_landmarks
from fastlbp.errors import InputError
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions
from fastlbp.store.embeddings import EMBEDDING_SUFFIXES, load_embeddings
from fastlbp.store.extraction import extract
from fastlbp.store.feature_file import is_hdf5, open_features
from fastlbp.store.feature_set import FeatureSet
from fastlbp.workflows.choosing import Methods, Parameters, chosen_methods, listed, same_features, stored_methods

FilePath = str | os.PathLike[str]
Data = FilePath | Dataset | FeatureSet

log = logging.getLogger("fastlbp")


class ReadOptions(RunOptions, total=False):
    """The keywords of `Reader`, which every workflow takes."""

    parameters: Parameters
    roi: str | None
    preset: str | None
    size: int | None
    window: int | None
    landmarks: FilePath | None
    assess: bool | None
    layout: str | None
    pattern: str | None
    manifest: FilePath | None
    skip_bad: bool
    cache: bool | FilePath
    on_read: Callable[[FeatureSet], object] | None


class Source(NamedTuple):
    """A database that has been read."""

    title: str
    paths: list[Path]  # what it was read from
    data: FeatureSet
    variants: list[list[Any]]  # for each change of parameters that was asked for, the methods
    dataset: Dataset | None = None
    rois: Callable[[Sequence[int]], Array] | None = None  # of some rows, if there are images


def holds_features(data: Data) -> bool:
    if isinstance(data, Dataset | FeatureSet):
        return isinstance(data, FeatureSet)
    return Path(data).suffix.lower() in EMBEDDING_SUFFIXES or is_hdf5(Path(data))


def paths_of(data: Data) -> list[Path]:
    return [] if isinstance(data, FeatureSet) else [data.root if isinstance(data, Dataset) else Path(data)]


def title_of(data: Data) -> str:
    return next((printable(path.resolve().name) for path in paths_of(data)), "features")


@dataclass
class Reader:
    parameters: Parameters = field(default_factory=dict)
    roi: str | None = None
    preset: str | None = None
    size: int | None = None
    window: int | None = None
    landmarks: FilePath | None = None
    assess: bool | None = None  # None leaves it to the dataset, which by default does not judge
    layout: str | None = None
    pattern: str | None = None
    manifest: FilePath | None = None
    skip_bad: bool = False
    cache: bool | FilePath = True
    on_read: Callable[[FeatureSet], object] | None = None  # called before the long part of a run
    memory: int | str | None = None
    client: Any = None
    checkpoint: str | Path | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        self.roi = with_landmarks(self.roi, self.landmarks)
        self.run = Run(self.memory, self.client, self.checkpoint, self.progress)  # less what has been loaded

    def judging(self) -> "Reader":
        """Give a reader for decisions, which judges the captures unless it was told not to."""
        return replace(self, assess=self.assess is not False)

    def announce(self, data: FeatureSet) -> None:
        if self.on_read:
            self.on_read(data)

    def region(self, usual: Roi) -> Roi:
        """The ROI that was asked for, and for the rest the usual one."""
        given: dict[str, Any] = {"mode": self.roi, "size": self.size, "window": self.window}
        roi = replace(usual, **{name: value for name, value in given.items() if value is not None})
        if self.window is not None and roi.mode != "centroid":
            raise InputError('window= belongs to roi="centroid"')
        return roi

    def dataset(self, data: FilePath | Dataset) -> Dataset:
        if self.manifest:
            raise InputError("manifest= labels the rows of an .npy file; give a manifest of images as the data")
        if not isinstance(data, Dataset):
            data = load_dataset(data, layout=self.layout, pattern=self.pattern, roi=self.roi, preset=self.preset)
            if data.ignored:
                left_out = f"{len(data.ignored):,}", some(data.ignored, 3)
                log.warning("Left out, as their names do not fit: %s images: %s", *left_out)
        elif self.layout or self.pattern:
            raise InputError("layout= and pattern= belong to `load_dataset`: this dataset has its labels already")
        points = data.landmarks if self.landmarks is None else landmarks_of(data.paths, self.landmarks)
        assess = data.assess if self.assess is None else self.assess
        return replace(
            data, roi=self.region(data.roi), landmarks=points, preset=self.preset or data.preset, assess=assess
        )

    def extract(self, dataset: Dataset, methods: Sequence[Method], out: Path | None = None) -> FeatureSet:
        options: Any = {one.name: getattr(self.run, one.name) for one in fields(Run)}
        cache: Any = self.cache
        return self._holding(extract(dataset, methods, out=out, cache=cache, skip_bad=self.skip_bad, **options))

    def methods(self, methods: Methods, preset: str, size: int, change: Parameters | None = None) -> list[Method]:
        wanted = ["lobp"] if methods is None else listed(methods)
        return chosen_methods(wanted, {**self.parameters, **(change or {})}, preset, size)

    def read(self, data: Data, methods: Methods, changes: Sequence[Parameters] = ({},)) -> Source:
        """The features of each method under each of `changes`. None means LOBP, or all that a file holds."""
        title, paths = title_of(data), paths_of(data)
        if isinstance(data, FeatureSet) or (not isinstance(data, Dataset) and holds_features(data)):
            found = data if isinstance(data, FeatureSet) else self.features(data, self.manifest)
            try:
                return Source(title, paths, *self._stored(found, methods, changes))
            except InputError as error:
                raise InputError(f"{some(map(str, paths)) or title}: {error}") from None
        dataset = self.dataset(data)
        variants = [self.methods(methods, dataset.preset, dataset.roi.size, change) for change in changes]
        found = self.extract(dataset, [method for variant in variants for method in variant])
        places = {name: row for row, name in enumerate(dataset.names)}

        def rois(rows: Sequence[int]) -> Array:
            return replace(dataset, assess=False).subset([places[found.names[row]] for row in rows]).images()

        return Source(title, paths, found, variants, dataset, rois)

    def features(self, path: FilePath, manifest: FilePath | None = None, labelled: bool = True) -> FeatureSet:
        """A feature file, or other people's features."""
        if Path(path).suffix.lower() in EMBEDDING_SUFFIXES:
            return self._holding(load_embeddings(Path(path), Path(manifest) if manifest else None, labelled, self.run))
        if manifest:
            raise InputError("manifest= labels the rows of an .npy file; a feature file has its labels")
        return open_features(Path(path))

    def like(self, data: Data, model: FeatureSet) -> FeatureSet:
        """The features of other images, made as those of `model` were."""
        if model.roi is None:
            return data if isinstance(data, FeatureSet) else self.features(data, labelled=False)  # type: ignore[arg-type]
        if not holds_features(data):
            dataset = data if isinstance(data, Dataset) else load_dataset(data)  # type: ignore[arg-type]
            roi = replace(model.roi, mode=model.roi.mode or dataset.roi.mode)
            return self.extract(
                replace(dataset, roi=roi, preset=model.preset, assess=model.assessed), list(model.features)
            )
        stored, features = data if isinstance(data, FeatureSet) else self.features(data), {}  # type: ignore[arg-type]
        for method in model.features:
            found = [rows for one, rows in stored.features.items() if one and same_features(one, method)]
            if not found or stored.roi is None or stored.roi.size != model.roi.size:
                raise InputError(f"{title_of(data)} does not hold {method.name} with the same parameters and size")
            features[method] = found[0]
        return replace(stored, features=features)

    def _stored(
        self, data: FeatureSet, methods: Methods, changes: Sequence[Parameters]
    ) -> tuple[FeatureSet, list[list[Any]]]:
        if data.roi is None:
            if listed(methods) or self.parameters or any(changes):
                raise InputError("it holds features already, so method= and parameters= do not apply")
            return data, [[None]]
        made = {"roi": data.roi.mode or "none", "size": data.roi.size, "window": data.roi.window, "preset": data.preset}
        for name, value in made.items():
            if getattr(self, name) not in (None, value):
                shown = f'"{value}"' if isinstance(value, str) else value
                raise InputError(f"it was made with {name}={shown}; extract it again for another")
        held, wanted = list(data.features), listed(methods)
        variants = [
            stored_methods(held, wanted, {**self.parameters, **change}, data.preset, data.roi.size)
            for change in changes
        ]
        rows = {one: data.features[one] for variant in variants for one, _ in variant}
        size = 2 * sum(features.nbytes for features in rows.values())
        if self.run.allowance(size) == size:
            rows = {one: features[:] for one, features in rows.items()}
        features = {own: rows[one] for variant in variants for one, own in variant}
        return self._holding(replace(data, features=features)), [[own for _, own in variant] for variant in variants]

    def _holding(self, data: FeatureSet) -> FeatureSet:
        loaded = {id(rows): rows.nbytes for rows in data.features.values() if type(rows) is np.ndarray}
        self.run = self.run.less(sum(loaded.values()))
        return data
