"""Extracts features from image files. Each file is read once, and is decoded only if the cache lacks its features."""

import logging
import math
import pickle
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from fastlbp.arrays import Array
from fastlbp.captures.acquiring import Acquired, Acquisition, Capture
from fastlbp.datasets.dataset import Dataset, unreadable_error
from fastlbp.errors import InputError, cluster_errors
from fastlbp.keywords import advice, checked
from fastlbp.methods.base import Method, specimens
from fastlbp.methods.choice import listed
from fastlbp.methods.custom import MethodLike, WithCode, fingerprint, resolved
from fastlbp.methods.elastic import Elastic
from fastlbp.resources import Run, require_disk
from fastlbp.store.cache import CacheFolder, ImageRecord, MethodCache
from fastlbp.store.features import FeatureSet, write_features
from fastlbp.threads import get_num_threads, single_threaded, stop_if_abandoned, thread_map

_PIXELS_A_TASK = 1 << 20
_WORKING_BYTES_A_PIXEL = 64  # a method's maps of one image, in floats
_WORKING_COPIES = 4  # of a row: as it is made, gathered, shrunk for the cache, and compressed
_FILE_BYTES_A_TASK = 1 << 23
_BATCH_BYTES = 1 << 27
_CLUSTER_WAIT_SECONDS = 0.5  # between two checks for Ctrl-C
_LEAST_SHARE_ON_DISK = 0.15  # of their size in memory: sparse histograms compress records that far

log = logging.getLogger("fastlbp")


class _Encoded(NamedTuple):
    """The result of one task. A capture is known by its place in the task's list."""

    unreadable: dict[int, str]
    records: list[ImageRecord]
    features: list[tuple[list[int], Array, list[ImageRecord]]]  # for each method: the places, features and records


def features_of(method: Method, acquired: Acquired, prototype: Array) -> Array:
    """Compute features of the type and width of `prototype`. A user's method is never given a failed capture."""
    images = acquired.images(method)
    if method.built_in and isinstance(method, Elastic) and len(images):
        return method.transform_judged(images, acquired.judgements)
    if method.built_in:
        return method.transform(images) if len(images) else prototype
    failed = np.array([reason is not None for reason in acquired.refusals(method)], bool)
    rows = np.zeros((len(images), *prototype.shape[1:]), prototype.dtype)
    if not failed.all():
        computed = method.transform(images[~failed])
        if computed.shape != (np.count_nonzero(~failed), *prototype.shape[1:]) or not _fits(computed, rows.dtype):
            shapes = f"{prototype.shape[1:]} {prototype.dtype}, and now {computed.shape[1:]} {computed.dtype}"
            raise InputError(f"{method.name} must give a row of one length and type for each image: it gave {shapes}")
        rows[~failed] = computed
    return rows


def _fits(features: Array, dtype: np.dtype[Any]) -> bool:
    return np.can_cast(features.dtype, dtype) or np.array_equal(features.astype(dtype), features)


def prototype_of(method: Method, size: int) -> Array:
    """Give an array with no rows that has the type and width of the method's features."""
    rows = np.asarray(method.transform(specimens(size, size)[:1]))
    if rows.ndim != 2 - bool(rows.dtype.names) or len(rows) != 1:
        raise InputError(f"{method.name} must give one row for each image, not the shape {rows.shape} for one")
    return rows[:0]


def _encode(
    captures: list[Capture], lacking: list[list[int]], acquisition: Acquisition, methods: dict[Method, Array]
) -> _Encoded:
    """Acquire the captures. For each of the `methods`, given with their prototypes, compute the places in `lacking`."""
    acquired, features = acquisition.acquire(captures), []
    for (method, prototype), wanted in zip(methods.items(), lacking, strict=True):
        places = [place for place in wanted if place not in acquired.unreadable]
        own = acquired.take(places) if len(places) < len(captures) else acquired
        features.append(
            (places, features_of(method, own, prototype), list(map(ImageRecord, own.digests, own.refusals(method))))
        )
    return _Encoded(acquired.unreadable, list(map(ImageRecord, acquired.digests, acquired.reasons)), features)


def _on_worker(task: bytes) -> _Encoded:
    with single_threaded():
        return pickle.loads(task)()


def _on_cluster(client: Any, task: WithCode) -> _Encoded:
    finished = threading.Event()
    with cluster_errors():
        future = client.submit(_on_worker, pickle.dumps(task), key=f"extract-{uuid.uuid4()}")
        future.add_done_callback(lambda _: finished.set())
        while not (finished.wait(_CLUSTER_WAIT_SECONDS) or future.done() or client.status != "running"):
            stop_if_abandoned()
        return future.result()  # with a time limit, a slow download would start again and again


def _cache(folder: CacheFolder | None, method: Method, dataset: Dataset) -> MethodCache | None:
    if folder is None:
        return None
    code = "" if method.built_in else fingerprint(method, method.transform(specimens(*[dataset.roi.size] * 2)))
    return None if code is None else MethodCache(folder, method, code, dataset.acquisition)


def _cache_key(capture: Capture) -> bytes:
    assert isinstance(capture.content, bytes)
    key = xxh3_128_digest(capture.content)
    return key if capture.landmarks is None else xxh3_128_digest(key + capture.landmarks.tobytes())


def _require(run: Run, size: int, what: str) -> None:
    if size > _FILE_BYTES_A_TASK:  # a smaller amount is within what the program needs in any case
        run.require(size, what)


class _Extractor:
    """Computes a dataset's features a batch at a time, and keeps what it learns of each image."""

    def __init__(self, dataset: Dataset, methods: list[Method], folder: CacheFolder | None, run: Run) -> None:
        self.dataset, self.client = dataset, run.client
        self.threads = 2 * sum(run.client.nthreads().values()) + 1 if run.client else get_num_threads()
        image_bytes = _WORKING_BYTES_A_PIXEL * dataset.roi.size**2
        _require(run, image_bytes, f"an ROI of size={dataset.roi.size}")
        self.prototypes = {method: prototype_of(method, dataset.roi.size) for method in methods}
        self.row_bytes = sum(rows.itemsize * math.prod(rows.shape[1:]) for rows in self.prototypes.values())
        task_bytes = image_bytes + _WORKING_COPIES * self.row_bytes  # each thread holds one task
        _require(run, task_bytes, "one image with its features")
        room = run.allowance(2 * _BATCH_BYTES * self.threads) // 2
        self.threads = max(1, min(self.threads, room // task_bytes))
        self.task_size = max(1, min(_PIXELS_A_TASK // dataset.roi.size**2, room // self.threads // task_bytes))
        self.caches = [_cache(folder, method, dataset) for method in methods]
        self.records: dict[int, ImageRecord] = {}
        self.unreadable: dict[int, str] = {}
        self.computed: list[int] = []

    def batch(self, start: int, stop: int, done: Callable[[int], object]) -> list[Array]:
        """Give each method's features of the readable images in a range of rows."""
        features = [np.empty((stop - start, *rows.shape[1:]), rows.dtype) for rows in self.prototypes.values()]
        size = max(1, min(self.task_size, (stop - start) // (4 * self.threads)))

        def task(first: int) -> None:
            captures, held, last = {}, 0, min(first + size, stop)
            for row in range(first, last):
                stop_if_abandoned()
                try:
                    captures[row - start] = capture = self.dataset.capture(row)
                    held += len(capture.content)
                except InputError as error:
                    self.unreadable[row] = str(error)
                if held > _FILE_BYTES_A_TASK or row == last - 1:
                    self._fill(captures, start, features)
                    captures, held = {}, 0
            done(last - first)

        thread_map(task, range(start, stop, size), self.threads)
        good = [row - start for row in range(start, stop) if row not in self.unreadable]
        return features if len(good) == stop - start else [_compact(rows, good) for rows in features]

    def _fill(self, captures: dict[int, Capture], start: int, features: list[Array]) -> None:
        """Put the features of some captures into their rows of a batch, from the cache or by computing them."""
        keys = {row: _cache_key(capture) for row, capture in captures.items()} if any(self.caches) else {}
        cached = [cache.read(keys, rows) if cache else {} for cache, rows in zip(self.caches, features, strict=True)]
        for of_method in cached:
            self._record(start, of_method.items())
        if not (rows := [row for row in captures if not cached or any(row not in hits for hits in cached)]):
            return
        lacking = [[place for place, row in enumerate(rows) if row not in hits] for hits in cached]
        task = partial(_encode, [captures[row] for row in rows], lacking, self.dataset.acquisition, self.prototypes)
        encoded = _on_cluster(self.client, WithCode(task, self.prototypes)) if self.client else task()
        self.unreadable.update({start + rows[place]: problem for place, problem in encoded.unreadable.items()})
        self._record(start, zip(rows, encoded.records, strict=True))
        self.computed.append(len(rows) - len(encoded.unreadable))
        for target, cache, (places, computed, records) in zip(features, self.caches, encoded.features, strict=True):
            own = [rows[place] for place in places]
            target[own] = computed
            self._record(start, zip(own, records, strict=True))
            if cache and own:
                cache.add([keys[row] for row in own], computed, records)

    def _record(self, start: int, rows: Iterable[tuple[int, ImageRecord]]) -> None:
        """Keep what is known of each image. A capture is listed as failed if any of the methods cannot use it."""
        for row, record in rows:
            if record.reason or start + row not in self.records:
                self.records[start + row] = record

    def finish(self, skip_bad: bool) -> FeatureSet:
        """Give all that is known of the images, without their features."""
        for cache in filter(None, self.caches):
            cache.flush()
        problems = [self.unreadable[row] for row in sorted(self.unreadable)]
        if problems and (not skip_bad or len(problems) == len(self.dataset)):
            raise unreadable_error(problems)
        good = [row for row in range(len(self.dataset)) if row not in self.unreadable]
        kept, records = self.dataset.subset(good) if problems else self.dataset, [self.records[row] for row in good]
        kept.acquisition.refuse_whole_hands(kept.names, [row.reason for row in records])
        return FeatureSet(
            features={},
            names=kept.names,
            labels=kept.labels,
            sessions=kept.sessions,
            sides=kept.sides,
            digests=np.array([row.digest for row in records], np.uint64),
            layout=kept.layout,
            roi=kept.roi,
            preset=kept.preset,
            skipped=problems,
            computed=sum(self.computed),
            reasons={place: row.reason for place, row in enumerate(records) if row.reason},
            assessed=bool(kept.assess),
            by_landmarks=kept.landmarks is not None,
        )


def _compact(rows: Array, good: list[int]) -> Array:
    """Give `rows[good]` without a copy, by moving those rows to the front."""
    for target, source in enumerate(good):
        rows[target] = rows[source]
    return rows[: len(good)]


def _as_method(given: MethodLike, dataset: Dataset) -> Method:
    method = resolved(given, dataset.roi.size)
    if isinstance(method, type):
        return method.for_preset(dataset.preset).adapted(dataset.preset, dataset.roi.size)
    if method != (adapted := method.adapted(dataset.preset, dataset.roi.size)):
        log.warning("%s does not have the settings for these images, which are %r", method.name, adapted)
    return method


def _feature_key(method: Method) -> Any:
    """Give a key that is equal for methods that compute the same features."""
    return (type(method), repr(method.feature_parameters())) if method.built_in else method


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
    run, count = Run(memory, client, progress=progress), len(dataset)
    by_key: dict[Any, Method] = {}
    wanted = [_as_method(method, dataset) for method in listed(methods)]
    computed_as = {method: by_key.setdefault(_feature_key(method), method) for method in wanted}
    distinct = list(by_key.values())
    if not wanted and out is not None:
        raise InputError(advice("methods= is empty, so there are no features to write"))
    folder = None if cache is False else CacheFolder(None if cache is True else cache)
    extractor = _Extractor(dataset, distinct, folder, run)
    total = extractor.row_bytes * count
    path = None if out is None else Path(out)

    def by_method(features: Sequence[Any]) -> dict[Method, Any]:
        return {method: features[distinct.index(same)] for method, same in computed_as.items()}

    def batches() -> Iterator[dict[Method, Array]]:
        require_disk(
            path.parent if path else Path(tempfile.gettempdir()), total * _LEAST_SHARE_ON_DISK, "the feature file"
        )
        size = max(1, run.allowance(8 * _BATCH_BYTES) // 8 // extractor.row_bytes)
        for start in range(0, count, size):
            yield by_method(extractor.batch(start, min(start + size, count), done))

    with run.progress_bar("Extracting", count, "images") as done:
        if path is None and run.allowance(2 * total) == 2 * total:
            features = extractor.batch(0, count, done)
            return replace(extractor.finish(skip_bad), features=by_method(features))
        prototypes = by_method(list(extractor.prototypes.values()))
        return write_features(path, prototypes, batches(), partial(extractor.finish, skip_bad))
