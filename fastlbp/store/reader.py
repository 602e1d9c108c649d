"""Turns any kind of data into features: a folder, a manifest, a dataset or a file of features."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, LazyRows
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import Dataset, landmarks_of, load_dataset, with_landmarks
from fastlbp.datasets.listing import NOT_LISTED, places, printable, some
from fastlbp.datasets.tables import errors_in
from fastlbp.errors import InputError
from fastlbp.keywords import advice, refuse_given
from fastlbp.methods.base import Method
from fastlbp.methods.choice import Methods, Parameters, chosen_methods, listed, same_features, stored_methods
from fastlbp.methods.custom import is_edited, signature_of
from fastlbp.resources import Run, RunOptions
from fastlbp.store.embeddings import EMBEDDING_SUFFIXES, load_embeddings
from fastlbp.store.extraction import extract
from fastlbp.store.features import FeatureSet, is_hdf5, open_features

FilePath = str | os.PathLike[str]
Data = FilePath | Dataset | FeatureSet

log = logging.getLogger("fastlbp")


class ReadOptions(RunOptions, total=False):
    """The keywords that say how data are read. They are the fields of `Reader`."""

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
    variants: list[list[Any]]  # the methods, for each change of parameters that was asked for
    dataset: Dataset | None = None
    rois: Callable[[Sequence[int]], Array] | None = None  # gives the ROIs of some rows, if there are images


def holds_features(data: Data) -> bool:
    if isinstance(data, Dataset | FeatureSet):
        return isinstance(data, FeatureSet)
    return Path(data).suffix.lower() in EMBEDDING_SUFFIXES or is_hdf5(Path(data))


def paths_of(data: Data) -> list[Path]:
    return [] if isinstance(data, FeatureSet) else [data.root if isinstance(data, Dataset) else Path(data)]


def _is_npy(data: Data) -> bool:
    return any(path.suffix.lower() == ".npy" for path in paths_of(data))


def title_of(data: Data) -> str:
    return next((printable(path.resolve().name) for path in paths_of(data)), "features")


def has_paths(data: FeatureSet) -> bool:
    """Say whether the rows are named by their images. Other people's features may only be numbered."""
    return data.names[:1] != ["row 0"]


def rows_of(names: Sequence[str], listed_names: Sequence[str], owner: str) -> Array:
    """Find where each image stands in another list of paths. An image that the list lacks is an error."""
    rows = places(names, listed_names)
    extra = [listed_names[row] for row in np.setdiff1d(np.arange(len(listed_names)), rows)]
    if missing := [name for name, row in zip(names, rows, strict=True) if row == NOT_LISTED]:
        others = f"; it has others, such as {some(extra, 3)}" if extra else ""
        raise InputError(
            f"{owner} lacks {len(missing):,} of the images, or lists them twice: {some(missing, 3)}{others}"
        )
    if extra:
        log.warning("%s has %s images that the data lack, which are left out: %s", owner, len(extra), some(extra, 3))
    return rows


@dataclass
class Reader:
    """Reads data as the `ReadOptions` say. Its `run` has the memory that is left after all that it has loaded."""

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
        self.run = Run(self.memory, self.client, self.checkpoint, self.progress)
        self._has_npy = False  # if a run has any .npy files, its manifest is for them alone

    def judging(self) -> "Reader":
        """Give a reader for decisions, which judges the captures unless it was told not to."""
        return replace(self, assess=self.assess is not False)

    def refuse_cache_folder(self, reason: str) -> None:
        refuse_given(f"does not apply {reason}", cache=not isinstance(self.cache, bool) and self.cache)

    def announce(self, data: FeatureSet) -> None:
        if self.on_read:
            self.on_read(data)

    def region(self, usual: Roi) -> Roi:
        """Give the usual ROI with the changes that were asked for."""
        given: dict[str, Any] = {"mode": self.roi, "size": self.size, "window": self.window}
        roi = replace(usual, **{name: value for name, value in given.items() if value is not None})
        if roi.mode != "centroid":
            refuse_given('belongs to roi="centroid"', window=self.window)
        return roi

    def dataset(self, data: FilePath | Dataset) -> Dataset:
        if holds_features(data):
            raise InputError(f"{title_of(data)} holds features, and images are needed: give a folder or a manifest")
        refuse_given("labels the rows of an .npy file; give a manifest of images as the data", manifest=self.manifest)
        if isinstance(data, Dataset):
            reason = "belongs to `load_dataset`: this dataset has its labels already"
            refuse_given(reason, layout=self.layout, pattern=self.pattern)
            with_landmarks(self.roi, data.landmarks)
        else:
            data = load_dataset(data, layout=self.layout, pattern=self.pattern, roi=self.roi, preset=self.preset)
            if data.ignored:
                left_out = f"{len(data.ignored):,}", some(data.ignored, 3)
                log.warning("Left out, as their names do not fit: %s images: %s", *left_out)
        points = data.landmarks if self.landmarks is None else landmarks_of(data.paths, self.landmarks)
        assess = data.assess if self.assess is None else self.assess
        return replace(
            data, roi=self.region(data.roi), landmarks=points, preset=self.preset or data.preset, assess=assess
        )

    def extract(self, dataset: Dataset, methods: Sequence[Method], out: Path | None = None) -> FeatureSet:
        options: Any = {"cache": self.cache, "skip_bad": self.skip_bad, "progress": self.progress}
        extracted = extract(dataset, methods, out=out, memory=self.run.memory, client=self.client, **options)
        return self._count_memory(extracted)

    def methods(self, methods: Methods, preset: str, size: int, change: Parameters | None = None) -> list[Method]:
        wanted = ["lobp"] if methods is None else listed(methods)
        return chosen_methods(wanted, {**self.parameters, **(change or {})}, preset, size)

    def read_all(self, data: Sequence[Data], methods: Methods, changes: Sequence[Parameters] = ({},)) -> list[Source]:
        """Read all the databases of one run. An option that none of them can obey is refused."""
        if all(map(holds_features, data)):
            for_images = {"layout": self.layout, "pattern": self.pattern, "landmarks": self.landmarks}
            refuse_given("applies to images, and the data are features", **for_images, skip_bad=self.skip_bad)
        self._has_npy = any(map(_is_npy, data))
        if self.manifest and sum(map(_is_npy, data)) > 1:
            log.warning("The manifest labels the rows of every .npy file in the same order")
        sources = [self.read(one, methods, changes) for one in data]
        for source in sources:
            if self.assess is None or source.dataset is not None:
                continue
            if source.data.roi is None:
                raise InputError(advice(f"assess={self.assess} applies to images, and the data are features"))
            if source.data.assessed != self.assess:
                made = f"it was made with assess={source.data.assessed}; extract it again with assess={self.assess}"
                raise InputError(f"{source.title}: {advice(made)}")
        return sources

    def read(self, data: Data, methods: Methods, changes: Sequence[Parameters] = ({},)) -> Source:
        """Give the features of each method under each of `changes`. By default that is LOBP, or all that a file has."""
        title, paths = title_of(data), paths_of(data)
        if holds_features(data):
            stored = self.features(data, self.manifest if _is_npy(data) or not self._has_npy else None)
            with errors_in(paths[0] if paths else title):
                return Source(title, paths, *self._chosen_features(stored, methods, changes))
        assert not isinstance(data, FeatureSet)
        dataset = self.dataset(data)
        variants = [self.methods(methods, dataset.preset, dataset.roi.size, change) for change in changes]
        extracted = self.extract(dataset, [method for variant in variants for method in variant])
        names, row_of = extracted.names, {name: row for row, name in enumerate(dataset.names)}

        def rois(rows: Sequence[int]) -> Array:
            return replace(dataset, assess=False).subset([row_of[names[row]] for row in rows]).images()

        return Source(title, paths, extracted, variants, dataset, rois)

    def features(self, data: Data, manifest: FilePath | None = None, labelled: bool = True) -> FeatureSet:
        """Open a feature file, or other people's features."""
        if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() in EMBEDDING_SUFFIXES:
            loaded = load_embeddings(Path(data), Path(manifest) if manifest else None, labelled, self.run)
            return self._count_memory(loaded)
        refuse_given("labels the rows of an .npy file, and these features have their labels", manifest=manifest)
        if isinstance(data, Dataset) or (not isinstance(data, FeatureSet) and Path(data).is_dir()):
            raise InputError(f"{title_of(data)} holds images, and features are needed")
        return data if isinstance(data, FeatureSet) else open_features(Path(data))

    def like(self, data: Data, model: FeatureSet) -> FeatureSet:
        """Give the features of other images, made as those of `model` were."""
        if model.roi is None:
            return self.features(data, labelled=False)
        if not holds_features(data):
            assert not isinstance(data, FeatureSet)
            dataset = data if isinstance(data, Dataset) else load_dataset(data)
            roi = replace(model.roi, mode=model.roi.mode or dataset.roi.mode)
            dataset = replace(dataset, roi=roi, preset=model.preset, assess=model.assessed or None)
            return self.extract(dataset, list(model.features))
        stored, features = self.features(data), {}
        for method in model.features:
            same = [rows for other, rows in stored.features.items() if other and same_features(other, method)]
            if not same or stored.roi is None or stored.roi.size != model.roi.size:
                raise InputError(f"{title_of(data)} does not hold {method.name} with the same parameters and size")
            features[method] = same[0]
        return replace(stored, features=features)

    def loaded(self, features: dict[Any, Any]) -> dict[Any, Any]:
        """Load the features that are on disk, unless they would fill over half of the memory that is left."""
        size = sum(rows.nbytes for rows in features.values() if isinstance(rows, LazyRows))
        if self.run.allowance(2 * size) < 2 * size:
            return features
        self.run = self.run.less(size)
        return {method: rows[:] for method, rows in features.items()}

    def _chosen_features(
        self, data: FeatureSet, methods: Methods, changes: Sequence[Parameters]
    ) -> tuple[FeatureSet, list[list[Any]]]:
        """Pick the methods from stored features. How those were made cannot be changed, so the options must agree."""
        asked = {"roi": self.roi, "size": self.size, "window": self.window, "preset": self.preset}
        if data.roi is None:
            choices = {"methods": methods, "parameters": dict(self.parameters), "sweep": dict(changes[0])}
            refuse_given("does not apply, as it holds features already", **choices, **asked)
            return data, [[None]]
        made = {"roi": data.roi.mode or "none", "size": data.roi.size, "window": data.roi.window, "preset": data.preset}
        for name, value in made.items():
            if asked[name] not in (None, value):
                shown = f'"{value}"' if isinstance(value, str) else value
                raise InputError(advice(f"it was made with {name}={shown}; extract it again for another"))
        self.region(data.roi)
        wanted = listed(methods)
        held = list(data.features) if wanted or methods is None else []  # an empty list asks for no method
        variants = [
            stored_methods(held, wanted, {**self.parameters, **change}, data.preset, data.roi.size)
            for change in changes
        ]
        pairs = [pair for variant in variants for pair in variant]
        for stored, scoring in pairs:
            if stored is not scoring and is_edited(scoring, data.roi.size, signature_of(stored, data.roi.size)):
                raise InputError(f"the method {scoring.name} has been edited since these features were extracted")
        rows = self.loaded({stored: data.features[stored] for stored, _ in pairs})
        features = {scoring: rows[stored] for stored, scoring in pairs}
        return replace(data, features=features), [[scoring for _, scoring in variant] for variant in variants]

    def _count_memory(self, data: FeatureSet) -> FeatureSet:
        """Subtract the size of features that were just made or loaded from the memory that is left."""
        sizes = {id(rows): rows.nbytes for rows in data.features.values() if type(rows) is np.ndarray}
        self.run = self.run.less(sum(sizes.values()))
        return data
