"""From image files to features: each file is read once, and decoded once if any method lacks it in the cache."""

import math
import os
import tempfile
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from fastlbp.arrays import Array
from fastlbp.captures.decoding.files import decode
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import Dataset, read_bytes, unreadable_error
from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError, cluster_errors
from fastlbp.methods.base import Method
from fastlbp.progress import Progress
from fastlbp.resources import Run, RunOptions, require_disk
from fastlbp.store.cache import MethodCache
from fastlbp.store.cache_folder import CacheFolder
from fastlbp.store.feature_file import writing_features, writing_scratch
from fastlbp.store.feature_set import FeatureSet
from fastlbp.threads import get_num_threads, single_threaded, stop_if_abandoned, thread_map

_PIXELS_A_TASK = 1 << 20
_FILE_BYTES_A_TASK = 1 << 23
_BATCH_BYTES = 1 << 27
_CLUSTER_WAIT_SECONDS = 0.5  # between looks for Ctrl-C
_LEAST_SHARE_ON_DISK = 0.15  # of their size in memory: sparse histograms compress about that far


class _File(NamedTuple):
    row: int
    name: str
    data: bytes
    lacking: list[int]  # the methods to compute


class _Encoded(NamedTuple):
    problems: dict[int, str]
    digests: dict[int, int]
    features: list[tuple[list[int], Array]]  # for each method, rows and their features


def _encode(files: list[_File], roi: Roi, methods: Sequence[Method]) -> _Encoded:
    regions, problems = {}, {}
    for file in files:
        stop_if_abandoned()
        try:
            regions[file.row] = roi.apply(decode(file.data, file.name), file.name)
        except InputError as error:
            problems[file.row] = str(error)
    features = []
    for number, method in enumerate(methods):
        rows = [file.row for file in files if number in file.lacking and file.row in regions]
        stack = np.array([regions[row] for row in rows]) if rows else np.empty((0, roi.size, roi.size), np.uint8)
        features.append((rows, method.transform(stack)))
    return _Encoded(problems, {row: xxh3_64_intdigest(region.data) for row, region in regions.items()}, features)


def _encode_on_worker(files: list[_File], roi: Roi, methods: Sequence[Method]) -> _Encoded:
    with single_threaded():
        return _encode(files, roi, methods)


def _on_cluster(client: Any, task: Callable[[], _Encoded]) -> _Encoded:
    with cluster_errors():
        future = client.submit(task, key=f"extract-{uuid.uuid4()}")
        while True:
            stop_if_abandoned()
            with suppress(TimeoutError):
                return future.result(_CLUSTER_WAIT_SECONDS)


class _Extractor:
    def __init__(self, dataset: Dataset, methods: list[Method], folder: CacheFolder | None, run: Run) -> None:
        self.dataset, self.methods, self.client = dataset, methods, run.client
        self.prototypes = [method.transform(np.empty((0, *[dataset.roi.size] * 2), np.uint8)) for method in methods]
        self.caches = [MethodCache(folder, method, dataset.roi) for method in methods] if folder else []
        self.digests = np.zeros(len(dataset), np.uint64)
        self.problems: dict[int, str] = {}
        self.computed: list[int] = []

    def batch(self, start: int, stop: int, progress: Progress) -> list[Array]:
        """Each method's features of the readable images in a range."""
        features = [np.empty((stop - start, *like.shape[1:]), like.dtype) for like in self.prototypes]
        threads = 2 * sum(self.client.nthreads().values()) + 1 if self.client else get_num_threads()
        size = max(1, min(_PIXELS_A_TASK // self.dataset.roi.size**2, (stop - start) // (4 * threads)))

        def task(first: int) -> None:
            files, held, last = [], 0, min(first + size, stop)
            for row in range(first, last):
                stop_if_abandoned()
                path = os.path.join(self.dataset.root, self.dataset.files[row])  # noqa: PTH118 (quicker)
                try:
                    files.append(_File(row - start, printable(path), read_bytes(path), []))
                    held += len(files[-1].data)
                except InputError as error:
                    self.problems[row] = str(error)
                if held > _FILE_BYTES_A_TASK or row == last - 1:
                    self._fill(files, start, features)
                    files, held = [], 0
            progress.update(last - first)

        thread_map(task, range(start, stop, size), threads)
        good = [row - start for row in range(start, stop) if row not in self.problems]
        return features if len(good) == stop - start else [_compact(rows, good) for rows in features]

    def _fill(self, files: list[_File], start: int, features: list[Array]) -> None:
        digests = self.digests[start:]
        keys = {file.row: xxh3_128_digest(file.data) for file in files} if self.caches else {}
        for number, rows in enumerate(features):
            found = self.caches[number].read(keys, rows, digests) if self.caches else ()
            for file in files:
                if file.row not in found:
                    file.lacking.append(number)
        if not (files := [file for file in files if file.lacking]):
            return
        arguments = files, self.dataset.roi, self.methods
        if self.client:
            encoded = _on_cluster(self.client, partial(_encode_on_worker, *arguments))
        else:
            encoded = _encode(*arguments)
        self.problems.update({start + row: problem for row, problem in encoded.problems.items()})
        self.computed.append(len(encoded.digests))
        digests[list(encoded.digests)] = list(encoded.digests.values())
        for number, (done, rows) in enumerate(encoded.features):
            features[number][done] = rows
            if self.caches and done:
                self.caches[number].add([keys[row] for row in done], rows, digests[done])

    def finish(self, skip_bad: bool) -> FeatureSet:
        """All that is known of the images, without the features."""
        for cache in self.caches:
            cache.flush()
        problems = [self.problems[row] for row in sorted(self.problems)]
        if problems and (not skip_bad or len(problems) == len(self.dataset)):
            raise unreadable_error(problems)
        good = np.ones(len(self.dataset), bool)
        good[list(self.problems)] = False
        kept = self.dataset.subset(good) if problems else self.dataset
        about = kept.names, kept.labels, kept.sessions, kept.sides, self.digests[good], kept.layout
        return FeatureSet({}, *about, kept.roi, kept.preset, problems, sum(self.computed))


def _compact(rows: Array, good: list[int]) -> Array:
    """`rows[good]`, in place."""
    for target, source in enumerate(good):
        rows[target] = rows[source]
    return rows[: len(good)]


def extract(
    dataset: Dataset,
    methods: Method | Sequence[Method],
    *,
    out: str | Path | None = None,
    cache: bool | str | Path = True,
    skip_bad: bool = False,
    **options: Unpack[RunOptions],
) -> FeatureSet:
    """The features of a dataset's images under one method or several, as `.features[method]`.

    `out` names a feature file to write. Features that would fill over half of `memory` stay on disk in any
    case. `cache` is a folder, True for the user's, or False. All unreadable images are listed in one error,
    or with `skip_bad` left out and listed in `.skipped`.
    """
    run = Run(**options)
    methods = [methods] if isinstance(methods, Method) else list(dict.fromkeys(methods))
    folder = None if cache is False else CacheFolder(None if cache is True else cache)
    extractor = _Extractor(dataset, methods, folder, run)
    row_bytes = sum(like.itemsize * math.prod(like.shape[1:]) for like in extractor.prototypes)
    count, total = len(dataset), row_bytes * len(dataset)

    def write(path: Path | None) -> FeatureSet:
        size = max(1, run.allowance(8 * _BATCH_BYTES) // 8 // row_bytes)
        prototypes, place = extractor.prototypes, path.parent if path else Path(tempfile.gettempdir())
        with writing_features(path, methods, prototypes) if path else writing_scratch(methods, prototypes) as writer:
            require_disk(place, total * _LEAST_SHARE_ON_DISK, "the feature file")
            for start in range(0, count, size):
                writer.append(extractor.batch(start, min(start + size, count), progress))
            writer.finish(about := extractor.finish(skip_bad))
        return replace(about, features=writer.features)

    with Progress("Extracting", count, "images", run.progress) as progress:
        if out is not None:
            return write(Path(out))
        if run.allowance(2 * total) == 2 * total:
            features = extractor.batch(0, count, progress)
            return replace(extractor.finish(skip_bad), features=dict(zip(methods, features, strict=True)))
        return write(None)
