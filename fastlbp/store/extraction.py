"""Extracts features from image files. Each file is read once, and is decoded only if the cache lacks its features."""

import logging
import math
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from fastlbp.arrays import Array
from fastlbp.captures.acquisition import Acquired, Acquisition, Capture
from fastlbp.datasets.dataset import Dataset, unreadable_error
from fastlbp.errors import InputError, cluster_errors
from fastlbp.keywords import advice, checked
from fastlbp.methods.base import Method, specimens
from fastlbp.methods.choice import listed
from fastlbp.methods.custom import MethodLike, WithCode, fingerprint, resolved
from fastlbp.methods.elastic import Elastic
from fastlbp.resources import Run
from fastlbp.store.cache import CacheFolder, ImageRecord, MethodCache, Records
from fastlbp.store.features import Batch, FeatureSet, write_features
from fastlbp.threads import get_num_threads, single_threaded, stop_if_abandoned, thread_map

_PIXELS_A_TASK = 1 << 20
_WORKING_BYTES_A_PIXEL = 64  # a method's maps of one image, in floats
_WORKING_COPIES = 4  # of a row: as it is made, gathered, shrunk for the cache, and compressed
_FILE_BYTES_A_TASK = 1 << 23
_BATCH_BYTES = 1 << 27
_CLUSTER_WAIT_SECONDS = 0.5  # between two checks for Ctrl-C

log = logging.getLogger("fastlbp")


def features_of(method: Method, acquired: Acquired, prototype: Array) -> Array:
    """Compute features of the type and width of `prototype`. A user's method is never given a failed capture."""
    images = acquired.images(method)
    if method.built_in and isinstance(method, Elastic) and len(images):
        return method.transform_judged(images, acquired.judgements)
    if method.built_in:
        return method.transform(images) if len(images) else prototype
    usable = np.array([reason is None for reason in acquired.refusals(method)], bool)
    rows = np.zeros((len(images), *prototype.shape[1:]), prototype.dtype)
    if usable.any():
        computed = method.transform(images[usable])
        fits = np.can_cast(computed.dtype, rows.dtype) or np.array_equal(computed.astype(rows.dtype), computed)
        if computed.shape != (usable.sum(), *rows.shape[1:]) or not fits:
            shapes = f"{rows.shape[1:]} {rows.dtype}, and now {computed.shape[1:]} {computed.dtype}"
            raise InputError(f"{method.name} must give a row of one length and type for each image: it gave {shapes}")
        rows[usable] = computed
    return rows


def prototype_of(method: Method, size: int) -> Array:
    """Give the method's prototype, which is an array with no rows that has the type and width of its features."""
    rows = np.asarray(method.transform(specimens(size, size)[:1]))
    if rows.ndim != 2 - bool(rows.dtype.names) or len(rows) != 1:
        raise InputError(f"{method.name} must give one row for each image, not the shape {rows.shape} for one")
    return rows[:0]


def _encode(
    captures: dict[int, Capture], acquisition: Acquisition, jobs: list[tuple[Method, Array, set[int]]]
) -> tuple[dict[int, str], Records, list[tuple[Records, Array]]]:
    """Acquire some captures, and compute their features. Each job is a method, its prototype and the rows to compute.

    Give the errors of the unreadable captures, the records of all captures, and the records and features of each job.
    """
    rows, acquired, results = list(captures), acquisition.acquire(captures.values()), []
    for method, prototype, wanted in jobs:
        places = [place for place, row in enumerate(rows) if row in wanted and place not in acquired.unreadable]
        chosen = acquired.take(places) if len(places) < len(rows) else acquired
        records = _records([rows[place] for place in places], chosen.digests, chosen.refusals(method))
        results.append((records, features_of(method, chosen, prototype)))
    unreadable = {rows[place]: problem for place, problem in acquired.unreadable.items()}
    return unreadable, _records(rows, acquired.digests, acquired.reasons), results


def _records(rows: list[int], digests: list[int], reasons: list[str | None]) -> Records:
    return dict(zip(rows, map(ImageRecord, digests, reasons), strict=True))


def _on_worker(task: bytes) -> Any:
    with single_threaded():
        return pickle.loads(task)()


def _on_cluster(client: Any, task: WithCode) -> Any:
    finished = threading.Event()
    with cluster_errors():
        future = client.submit(_on_worker, pickle.dumps(task), key=f"extract-{uuid.uuid4()}")
        future.add_done_callback(lambda _: finished.set())
        while not (finished.wait(_CLUSTER_WAIT_SECONDS) or future.done() or client.status != "running"):
            stop_if_abandoned()
        return future.result()  # with a time limit, a slow download would start again and again


def _cache_key(capture: Capture) -> bytes:
    assert isinstance(capture.content, bytes)
    key = xxh3_128_digest(capture.content)
    return key if capture.landmarks is None else xxh3_128_digest(key + capture.landmarks.tobytes())


def _require(run: Run, size: int, what: str) -> None:
    if size > _FILE_BYTES_A_TASK:  # a smaller amount is within what the program needs in any case
        run.require(size, what)


class _Extractor:
    """Computes a dataset's features a batch at a time, and keeps a record of each image."""

    def __init__(self, dataset: Dataset, methods: list[Method], folder: CacheFolder | None, run: Run) -> None:
        self.dataset, self.client, size = dataset, run.client, dataset.roi.size
        self.records: Records = {}
        self.unreadable: dict[int, str] = {}
        self.decoded: set[int] = set()

        # Built-in methods that differ only in how they are matched share their features.
        first: dict[Any, Method] = {}
        self.computed_by = {}
        for method in methods:
            key = (type(method), repr(method.feature_parameters())) if method.built_in else method
            self.computed_by[method] = first.setdefault(key, method)

        # Each thread holds one task, so the memory limits both the threads and the size of their tasks.
        working_bytes = _WORKING_BYTES_A_PIXEL * size**2
        _require(run, working_bytes, f"an ROI of size={size}")
        self.prototypes = {method: prototype_of(method, size) for method in first.values()}
        self.row_bytes = sum(rows.itemsize * math.prod(rows.shape[1:]) for rows in self.prototypes.values())
        image_bytes = working_bytes + _WORKING_COPIES * self.row_bytes
        _require(run, image_bytes, "one image with its features")
        threads = 2 * sum(run.client.nthreads().values()) + 1 if run.client else get_num_threads()
        images_that_fit = run.allowance(2 * _BATCH_BYTES * threads) // 2 // image_bytes
        self.threads = max(1, min(threads, images_that_fit))
        self.task_size = min(_PIXELS_A_TASK // size**2, images_that_fit // self.threads)

        self.caches: dict[Method, MethodCache] = {}
        if folder:
            for method in self.prototypes:
                code = "" if method.built_in else fingerprint(method, method.transform(specimens(size, size)))
                if code is not None:
                    self.caches[method] = MethodCache(folder, method, code, dataset.acquisition)

    def batch(self, rows: range, done: Callable[[int], object]) -> Batch:
        """Give the features of the readable images among `rows`."""
        batch = {method: np.empty((len(rows), *like.shape[1:]), like.dtype) for method, like in self.prototypes.items()}

        def task(own_rows: range) -> None:
            captures, held = {}, 0
            for row in own_rows:
                stop_if_abandoned()
                try:
                    captures[row] = self.dataset.capture(row)
                    held += len(captures[row].content)
                except InputError as error:
                    self.unreadable[row] = str(error)
                if held > _FILE_BYTES_A_TASK or row == own_rows[-1]:
                    for method, records, features in self._features(captures):
                        batch[method][[row - rows.start for row in records]] = features
                    captures, held = {}, 0
            done(len(own_rows))

        size = max(1, min(self.task_size, len(rows) // (4 * self.threads)))
        thread_map(task, [rows[first : first + size] for first in range(0, len(rows), size)], self.threads)
        readable = [place for place, row in enumerate(rows) if row not in self.unreadable]
        if len(readable) < len(rows):
            batch = {method: _compact(features, readable) for method, features in batch.items()}
        return {method: batch[same] for method, same in self.computed_by.items()}

    def _features(self, captures: dict[int, Capture]) -> Iterator[tuple[Method, Records, Array]]:
        """Yield the features of these captures that are in the cache, and then compute the others."""
        keys = {row: _cache_key(capture) for row, capture in captures.items()} if self.caches else {}
        missing = {method: set(captures) for method in self.prototypes}
        for method, cache in self.caches.items():
            records, features = cache.read(keys, self.prototypes[method])
            missing[method].difference_update(records)
            self._keep(records)
            yield method, records, features
        if missing:  # with no method, every image is decoded for the sake of its record
            captures = {row: captures[row] for row in sorted(set().union(*missing.values()))}
        if not captures:
            return
        jobs = [(method, self.prototypes[method], rows) for method, rows in missing.items()]
        task = partial(_encode, captures, self.dataset.acquisition, jobs)
        unreadable, records, results = _on_cluster(self.client, WithCode(task, missing)) if self.client else task()
        self.unreadable.update(unreadable)
        self.decoded.update(captures.keys() - unreadable.keys())
        self._keep(records)
        for method, (records, features) in zip(missing, results, strict=True):
            self._keep(records)
            if records and method in self.caches:
                self.caches[method].add(keys, records, features)
            yield method, records, features

    def _keep(self, records: Records) -> None:
        """A capture is listed as failed if any of the methods cannot use it."""
        for row, record in records.items():
            if record.reason or row not in self.records:
                self.records[row] = record

    def finish(self, skip_bad: bool) -> FeatureSet:
        """Give all that is known of the images, without their features."""
        for cache in self.caches.values():
            cache.flush()
        problems = [self.unreadable[row] for row in sorted(self.unreadable)]
        readable = [row for row in range(len(self.dataset)) if row not in self.unreadable]
        if problems and not (skip_bad and readable):
            raise unreadable_error(problems)
        kept = self.dataset.subset(readable) if problems else self.dataset
        records = [self.records[row] for row in readable]
        kept.acquisition.refuse_whole_hands(kept.names, [record.reason for record in records])
        return FeatureSet(
            features={},
            names=kept.names,
            labels=kept.labels,
            sessions=kept.sessions,
            sides=kept.sides,
            label_parts=kept.label_parts,
            digests=np.array([record.digest for record in records], np.uint64),
            layout=kept.layout,
            roi=kept.roi,
            preset=kept.preset,
            skipped=problems,
            computed=len(self.decoded),
            reasons={row: record.reason for row, record in enumerate(records) if record.reason},
            assessed=bool(kept.assess),
            by_landmarks=kept.landmarks is not None,
        )


def _compact(features: Array, rows: list[int]) -> Array:
    """Give `features[rows]` without a copy, by moving those rows to the front."""
    for target, source in enumerate(rows):
        features[target] = features[source]
    return features[: len(rows)]


def _as_method(given: MethodLike, dataset: Dataset) -> Method:
    method = resolved(given, dataset.roi.size)
    if isinstance(method, type):
        return method.for_preset(dataset.preset).adapted(dataset.preset, dataset.roi.size)
    if method != (adapted := method.adapted(dataset.preset, dataset.roi.size)):
        log.warning("%s does not have the settings for these images, which are %r", method.name, adapted)
    return method


@checked
def extract(
    dataset: Dataset,
    methods: MethodLike | Sequence[MethodLike],
    *,
    out: str | Path | None = None,
    cache: bool | str | Path = True,
    skip_bad: bool = False,
    memory: int | str | None = None,
    client: Any = None,
    progress: bool = False,
) -> FeatureSet:
    """Compute the features of a dataset's images. A capture that shows no skin matches nothing.

    Parameters
    ----------
    dataset : Dataset
    methods : method or list of methods
        Method objects, names, or functions of one image. A name gets the dataset's preset.
    out : path, optional
        A feature file to write. Features that would fill over half of `memory` stay on disk in any case.
    cache : bool or path
        The cache's folder. True means the user's own cache, and False means no cache.
    skip_bad : bool
        Leave unreadable images out, and list them in `.skipped`. Otherwise all are listed in one error.
    memory, client, progress
        As in `evaluate`.

    Returns
    -------
    FeatureSet
        Its `.features[method]` has a row for each image.

    Examples
    --------
    >>> extracted = fastlbp.extract(fastlbp.load_dataset("palms/"), fastlbp.LOBP())
    >>> extracted.features[fastlbp.LOBP()].shape[1]
    32768
    """
    run, rows = Run(memory, client, progress=progress), range(len(dataset))
    wanted = [_as_method(method, dataset) for method in listed(methods)]
    if not wanted and out is not None:
        raise InputError(advice("methods= is empty, so there are no features to write"))
    folder = None if cache is False else CacheFolder(None if cache is True else cache)
    extractor = _Extractor(dataset, wanted, folder, run)
    total = extractor.row_bytes * len(rows)
    with run.progress_bar("Extracting", len(rows), "images") as done:
        if out is None and run.allowance(2 * total) == 2 * total:
            features = extractor.batch(rows, done)
            return replace(extractor.finish(skip_bad), features=features)
        size = max(1, run.allowance(8 * _BATCH_BYTES) // 8 // extractor.row_bytes)
        batches = (extractor.batch(rows[start : start + size], done) for start in range(0, len(rows) or 1, size))
        return write_features(None if out is None else Path(out), total, batches, partial(extractor.finish, skip_bad))
