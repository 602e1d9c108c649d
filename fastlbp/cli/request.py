"""From the shared options to methods, features and resources."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import click
import numpy as np
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.captures.quality.assessment import featureless
from fastlbp.captures.roi import Roi
from fastlbp.cli.options import number
from fastlbp.datasets.dataset import Dataset
from fastlbp.datasets.layouts import layout_of
from fastlbp.datasets.listing import some
from fastlbp.datasets.loading import load_dataset
from fastlbp.errors import InputError
from fastlbp.matching.checkpoint import keeping_tiles
from fastlbp.matching.matchers.bit_templates import BitMatcher
from fastlbp.matching.matchers.vectors import Metric
from fastlbp.methods.base import Method
from fastlbp.methods.coding import CodingMethod
from fastlbp.methods.table import method_class
from fastlbp.report.text import as_json, dataset_lines, dataset_summary
from fastlbp.resources import Run, RunOptions, format_size, parse_size
from fastlbp.store.cache_folder import CacheFolder
from fastlbp.store.extraction import extract
from fastlbp.store.feature_file import is_hdf5, open_features
from fastlbp.store.feature_set import FeatureSet
from fastlbp.threads import set_num_threads

# What Python, the libraries and the compiler take before any feature is loaded.
_PROGRAM_BYTES = 400_000_000

log = logging.getLogger("fastlbp")


@dataclass
class Request:
    method: list[str] | None = None
    settings: tuple[str, ...] = ()
    roi: str | None = None
    preset: str | None = None
    size: int | None = None
    window: int | None = None
    layout: str | None = None
    pattern: str | None = None
    manifest: Path | None = None
    skip_bad: bool = False
    cache: Path | None = None
    no_cache: bool = False
    threads: int | None = None
    seed: int = 0
    as_json: bool = False
    memory: str | None = None
    scheduler: str | None = None
    metric: list[str] | None = None
    power: float | None = None
    normalize: str | None = None
    cohort: Path | None = None

    def __post_init__(self) -> None:
        if self.threads is not None:
            set_num_threads(self.threads)
        if self.cache and self.no_cache:
            raise InputError("give --cache or --no-cache, not both")
        if self.power is not None and "minkowski" not in (self.metric or ()):
            raise InputError("--p belongs to --metric minkowski")
        self._held = 0  # bytes of features in memory
        if context := click.get_current_context(silent=True):
            context.with_resource(keeping_tiles())

    def show(self, document: dict[str, Any], text: str) -> None:
        click.echo(as_json(document) if self.as_json else text)

    def describe(self, data: FeatureSet) -> dict[str, Any]:
        """Say what was read, before the long part of the run."""
        summary = dataset_summary(data)
        click.echo("\n".join(dataset_lines(summary)) + "\n", err=self.as_json)
        return summary

    # Methods and distances

    def methods(self, preset: str, default: str = "lobp") -> list[Method]:
        kinds = [method_class(name) for name in self.method or [default]]
        changes = self._changes(kinds)
        return [kind.for_preset(preset, **change) for kind, change in zip(kinds, changes, strict=True)]

    def _changes(self, kinds: list[type[Method]]) -> list[dict[str, Any]]:
        changes: list[dict[str, Any]] = [{} for _ in kinds]
        for setting in self.settings:
            target, equals, text = setting.lower().partition("=")
            owner, _, name = target.strip().replace("-", "_").rpartition(".")
            if not equals:
                raise InputError(f"--set takes NAME=VALUE, not {setting!r}")
            known = {kind: [field.name for field in fields(kind)] for kind in kinds if owner in ("", kind.name)}
            if not any(name in names for names in known.values()):
                choices = "; ".join(f"{kind.name} has {', '.join(names)}" for kind, names in known.items())
                raise InputError(f"--set {setting}: {choices or f'{owner} is not among the methods of this run'}")
            value: Any = text.strip()
            with suppress(ValueError):
                value = number(value)
            for kind, change in zip(kinds, changes, strict=True):
                if name in known.get(kind, ()):
                    change[name] = value
        return changes

    def distances(self, data: FeatureSet) -> list[tuple[Any, dict[str, Any]]]:
        """For each method and metric: the features, and the keywords that say how to compare them."""
        if self.metric and all(isinstance(method, CodingMethod) for method in data.features):
            self.metric = [name for name in self.metric if name != "hamming"]
            if self.metric:
                raise InputError("--metric applies to histograms; the coding methods have distances of their own")
        cohorts = self._cohort(data)
        found = []
        for method, features in data.features.items():
            if method is None and features.dtype.kind == "f" and not self.metric:
                raise InputError("float features must name their metric, such as --metric cosine")
            for metric in [None] if isinstance(method, CodingMethod) or not self.metric else self.metric:
                keywords = {"method": method, "metric": metric, "p": self.power if metric == "minkowski" else None}
                found.append((features, {**keywords, "normalize": self.normalize, "cohort": cohorts.get(method)}))
        return found

    def metric_name(self, distance: dict[str, Any]) -> str:
        if isinstance(distance["method"], CodingMethod):
            return BitMatcher.name
        return str(Metric.named(distance["metric"] or "chi2", distance["p"]))

    def unmatchable(self, distance: dict[str, Any]) -> float:
        """The distance of a blank image."""
        bounded = isinstance(distance["method"], CodingMethod) and self.normalize != "cohort"
        return BitMatcher.worst if bounded else math.inf

    def _cohort(self, data: FeatureSet) -> dict[Method | None, Any]:
        if self.cohort is None:
            return {}
        if self.normalize != "cohort":
            raise InputError("--cohort is used only with --normalize cohort")
        if data.roi is None:
            from fastlbp.store.embeddings import load_embeddings

            cohort = load_embeddings(self.cohort, labelled=False)
        else:
            cohort = self._like(self.cohort, data)
        if shared := len(set(cohort.digests.tolist()) & set(data.digests.tolist())):
            raise InputError(f"{shared:,} images of the cohort are among those scored; it must hold other hands")
        return cohort.features

    def _like(self, source: Path, data: FeatureSet) -> FeatureSet:
        """The features of other images, made as those of `data` were."""
        assert data.roi is not None
        methods = [method for method in data.features if method]
        if not is_hdf5(source):
            return self.extract(replace(load_dataset(source), roi=data.roi), methods)
        stored = open_features(source)
        by_name = {method.name: (method, rows) for method, rows in stored.features.items() if method}
        for method in methods:
            made = by_name[method.name][0].feature_parameters() if method.name in by_name else None
            if made != method.feature_parameters() or stored.roi is None or stored.roi.size != data.roi.size:
                raise InputError(f"{source} does not hold {method.name} with the same parameters and size")
        return replace(stored, features={method: by_name[method.name][1] for method in methods})

    # Data

    def region(self, mode: str | None = None) -> Roi:
        given = {"size": self.size, "window": self.window}
        return Roi(self.roi or mode, **{name: value for name, value in given.items() if value is not None})

    def _check_window(self, roi: Roi) -> None:
        if self.window is not None and roi.mode != "centroid":
            raise InputError("--window belongs to --roi centroid")

    def dataset(self, source: Path) -> Dataset:
        region = self.region()
        found = load_dataset(
            source, layout=self.layout, pattern=self.pattern, roi=region.mode, size=region.size, window=region.window
        )
        self._check_window(found.roi)
        if found.ignored:
            log.warning(
                "Left out, as their names do not fit: %s images: %s", f"{len(found.ignored):,}", some(found.ignored, 3)
            )
        return replace(found, preset=self.preset or found.preset)

    def extract(self, dataset: Dataset, methods: list[Method], out: Path | None = None) -> FeatureSet:
        cache = False if self.no_cache else self.cache or True
        return self._holding(extract(dataset, methods, out=out, cache=cache, skip_bad=self.skip_bad, **self.run))

    def load(self, source: Path, default: str = "lobp") -> tuple[FeatureSet, Dataset | None]:
        """The features of DATA, and its image files if it has any."""
        if source.suffix.lower() in (".npz", ".npy"):
            from fastlbp.store.embeddings import load_embeddings

            if self.method or self.settings:
                raise InputError(f"{source} holds features already, so --method and --set do not apply")
            return load_embeddings(source, self.manifest), None
        if self.manifest:
            raise InputError("--manifest labels the rows of an .npy file; give a manifest of images as DATA")
        if is_hdf5(source):
            return self._stored(source), None
        dataset = self.dataset(source)
        return self.extract(dataset, self.methods(dataset.preset, default)), dataset

    def regions(self, paths: list[Path], roi: Roi | None = None) -> tuple[Array, Roi, str]:
        """The ROIs of single files, and their ROI and preset, which a name from a known database brings."""
        known = next(filter(None, map(layout_of, paths)), None)
        roi = replace(roi, mode=roi.mode or self.roi) if roi else self.region(known.roi if known else None)
        self._check_window(roi)
        preset = self.preset or (known.preset if known else "vein" if roi.mode == "centroid" else "palm")
        files = Dataset(Path(), [str(path) for path in paths], np.empty(0, str), None, None, "images", roi, preset)
        return files.images(), roi, preset

    def images(self, paths: list[Path], like: FeatureSet | None = None) -> tuple[FeatureSet, list[Path]]:
        """The features of single files, made as those of `like` were, and the files that show no hand."""
        regions, roi, preset = self.regions(paths, like.roi if like else None)
        blank = featureless(regions)
        regions[blank] = 0  # a flat image matches nothing
        methods = self.methods(preset) if like is None else [method for method in like.features if method]
        features: dict[Method | None, Any] = {method: method.transform(regions) for method in methods}
        names, digests = ([str(path) for path in paths], np.array([xxh3_64_intdigest(r) for r in regions], np.uint64))
        data = FeatureSet(features, names, np.array(names), None, None, digests, "images", roi, preset)
        return data, list(compress(paths, blank))

    def _stored(self, path: Path) -> FeatureSet:
        data = open_features(path)
        assert data.roi is not None
        made = {"roi": data.roi.mode or "none", "size": data.roi.size, "window": data.roi.window, "preset": data.preset}
        for name, value in made.items():
            if getattr(self, name) not in (None, value):
                raise InputError(f"{path} was made with --{name} {value}; extract it again for another")
        held = {method.name: method for method in data.features if method}
        if missing := [name for name in self.method or () if name not in held]:
            raise InputError(f"{path} holds {', '.join(held)}, not {', '.join(missing)}")
        chosen = [held[name] for name in self.method or held]
        features: dict[Method | None, Any] = {}
        for method, change in zip(chosen, self._changes([type(method) for method in chosen]), strict=True):
            if (changed := replace(method, **change)).feature_parameters() != method.feature_parameters():
                raise InputError(f"{path} holds {method.name} with other parameters; extract it again to change them")
            features[changed] = data.features[method]
        wanted = 2 * sum(rows.nbytes for rows in features.values())
        if Run(**self.run).allowance(wanted) == wanted:
            features = {method: rows[:] for method, rows in features.items()}
        return self._holding(replace(data, features=features))

    def _holding(self, data: FeatureSet) -> FeatureSet:
        self._held += sum(rows.nbytes for rows in data.features.values() if isinstance(rows, np.ndarray))
        return data

    # Resources

    @property
    def run(self) -> RunOptions:
        memory = None
        if self.memory is not None:
            if (total := parse_size(self.memory)) <= _PROGRAM_BYTES:
                raise InputError(f"--memory covers the whole process, which needs over {format_size(_PROGRAM_BYTES)}")
            memory = total - _PROGRAM_BYTES - self._held
        checkpoint = None if self.no_cache else CacheFolder(self.cache).path
        return {"memory": memory, "client": self._client, "checkpoint": checkpoint, "progress": True}

    @cached_property
    def _client(self) -> Any:
        if self.scheduler is None:
            return None
        from fastlbp.matching.tiling.cluster import connect

        return click.get_current_context().with_resource(connect(self.scheduler))
