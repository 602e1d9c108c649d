"""From image files to features: each file is read once, and decoded once if any method lacks it in the cache."""

import logging
import math
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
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
from fastlbp.methods.custom import MethodLike, fingerprint, own_code, resolved
from fastlbp.methods.elastic import Elastic
from fastlbp.resources import Run, require_disk
from fastlbp.store.cache import CacheFolder, MethodCache, Row
from fastlbp.store.features import FeatureSet, writing_features, writing_scratch
from fastlbp.threads import get_num_threads, single_threaded, stop_if_abandoned, thread_map

_PIXELS_A_TASK = 1 << 20
_WORKING_BYTES_A_PIXEL = 64  # a method's maps of one image, in floats
_WORKING_COPIES = 4  # of a row: as it is made, gathered, shrunk for the cache, and compressed
_FILE_BYTES_A_TASK = 1 << 23
_BATCH_BYTES = 1 << 27
_CLUSTER_WAIT_SECONDS = 0.5  # between looks for Ctrl-C
_LEAST_SHARE_ON_DISK = 0.15  # of their size in memory: sparse histograms compress about that far

log = logging.getLogger("fastlbp")


class _Encoded(NamedTuple):
    """By place among the captures."""

    unreadable: dict[int, str]
    about: list[Row]
    features: list[tuple[list[int], Array, list[Row]]]  # for each method: places, their features, and what is known


def features_of(method: Method, acquired: Acquired, prototype: Array) -> Array:
    """`prototype` has the features' type and width. A user's method never sees the black image of a failed capture."""
    images = acquired.images(method)
    if method.built_in and isinstance(method, Elastic) and len(images):
        return method.transform_judged(images, acquired.judgements)
    if method.built_in:
        return method.transform(images) if len(images) else prototype
    failed = np.array([reason is not None for reason in acquired.refusals(method)], bool)
    rows = np.zeros((len(images), *prototype.shape[1:]), prototype.dtype)
    if not failed.all():
        found = method.transform(images[~failed])
        if found.shape != (np.count_nonzero(~failed), *prototype.shape[1:]) or not _fits(found, rows.dtype):
            shapes = f"{prototype.shape[1:]} {prototype.dtype}, and now {found.shape[1:]} {found.dtype}"
            raise InputError(f"{method.name} must give a row of one length and type for each image: it gave {shapes}")
        rows[~failed] = found
    return rows


def _fits(features: Array, dtype: np.dtype[Any]) -> bool:
    return np.can_cast(features.dtype, dtype) or np.array_equal(features.astype(dtype), features)


def prototype_of(method: Method, size: int) -> Array:
    """No rows, in the type and width of the method's features."""
    rows = np.asarray(method.transform(specimens(size, size)[:1]))
    if rows.ndim != 2 - bool(rows.dtype.names) or len(rows) != 1:
        raise InputError(f"{method.name} must give one row for each image, not the shape {rows.shape} for one")
    return rows[:0]


def _encode(
    captures: list[Capture], lacking: list[list[int]], acquisition: Acquisition, methods: dict[Method, Array]
) -> _Encoded:
    """`lacking` has the places that each method is to compute, and `methods` their prototypes."""
    acquired, features = acquisition.acquire(captures), []
    for (method, prototype), wanted in zip(methods.items(), lacking, strict=True):
        places = [place for place in wanted if place not in acquired.unreadable]
        own = acquired.take(places) if len(places) < len(captures) else acquired
        features.append(
            (places, features_of(method, own, prototype), list(map(Row, own.digests, own.refusals(method))))
        )
    return _Encoded(acquired.unreadable, list(map(Row, acquired.digests, acquired.reasons)), features)


def _on_worker(task: bytes) -> _Encoded:
    import pickle

    with single_threaded():
        return pickle.loads(task)()


def _on_cluster(client: Any, task: Callable[[], _Encoded]) -> _Encoded:
    import cloudpickle

    finished = threading.Event()
    with cluster_errors():
        future = client.submit(_on_worker, cloudpickle.dumps(task), key=f"extract-{uuid.uuid4()}")
        future.add_done_callback(lambda _: finished.set())
        while not (finished.wait(_CLUSTER_WAIT_SECONDS) or future.done() or client.status != "running"):
            stop_if_abandoned()
        return future.result()  # with a time limit, a slow download would start again and again


def _send_by_value(methods: Sequence[Method]) -> None:
    """A module in the user's folder is not on the workers."""
    import inspect

    import cloudpickle

    for module in {inspect.getmodule(code) for method in methods for code in own_code(method)}:
        if module and "site-packages" not in getattr(module, "__file__", "site-packages"):
            cloudpickle.register_pickle_by_value(module)


def _cache(folder: CacheFolder | None, method: Method, dataset: Dataset) -> MethodCache | None:
    if folder is None or (code := "" if method.built_in else fingerprint(method, dataset.roi.size)) is None:
        return None
    return MethodCache(folder, method, code, dataset.acquisition)


def _cache_key(capture: Capture) -> bytes:
    assert isinstance(capture.content, bytes)
    key = xxh3_128_digest(capture.content)
    return key if capture.landmarks is None else xxh3_128_digest(key + capture.landmarks.tobytes())


def _require(run: Run, size: int, what: str) -> None:
    if size > _FILE_BYTES_A_TASK:  # less is part of what the program needs in any case
        run.require(size, what)


class _Extractor:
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
        self.about: dict[int, Row] = {}
        self.unreadable: dict[int, str] = {}
        self.computed: list[int] = []
        if run.client:
            _send_by_value(methods)

    def batch(self, start: int, stop: int, done: Callable[[int], object]) -> list[Array]:
        """Each method's features of the readable images in a range."""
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
        keys = {row: _cache_key(capture) for row, capture in captures.items()} if any(self.caches) else {}
        cached = [cache.read(keys, rows) if cache else {} for cache, rows in zip(self.caches, features, strict=True)]
        for of_method in cached:
            self._note(start, of_method.items())
        if not (rows := [row for row in captures if not cached or any(row not in found for found in cached)]):
            return
        lacking = [[place for place, row in enumerate(rows) if row not in found] for found in cached]
        task = partial(_encode, [captures[row] for row in rows], lacking, self.dataset.acquisition, self.prototypes)
        encoded = _on_cluster(self.client, task) if self.client else task()
        self.unreadable.update({start + rows[place]: problem for place, problem in encoded.unreadable.items()})
        self._note(start, zip(rows, encoded.about, strict=True))
        self.computed.append(len(rows) - len(encoded.unreadable))
        for target, cache, (places, computed, about) in zip(features, self.caches, encoded.features, strict=True):
            own = [rows[place] for place in places]
            target[own] = computed
            self._note(start, zip(own, about, strict=True))
            if cache and own:
                cache.add([keys[row] for row in own], computed, about)

    def _note(self, start: int, rows: Iterable[tuple[int, Row]]) -> None:
        """Keep what is known of each image. A capture is listed as failed if any of the methods cannot use it."""
        for row, about in rows:
            if about.reason or start + row not in self.about:
                self.about[start + row] = about

    def finish(self, skip_bad: bool) -> FeatureSet:
        """All that is known of the images, without the features."""
        for cache in filter(None, self.caches):
            cache.flush()
        problems = [self.unreadable[row] for row in sorted(self.unreadable)]
        if problems and (not skip_bad or len(problems) == len(self.dataset)):
            raise unreadable_error(problems)
        good = [row for row in range(len(self.dataset)) if row not in self.unreadable]
        kept, about = self.dataset.subset(good) if problems else self.dataset, [self.about[row] for row in good]
        kept.acquisition.refuse_whole_hands(kept.names, [row.reason for row in about])
        return FeatureSet(
            features={},
            names=kept.names,
            labels=kept.labels,
            sessions=kept.sessions,
            sides=kept.sides,
            digests=np.array([row.digest for row in about], np.uint64),
            layout=kept.layout,
            roi=kept.roi,
            preset=kept.preset,
            skipped=problems,
            computed=sum(self.computed),
            reasons={place: row.reason for place, row in enumerate(about) if row.reason},
            assessed=bool(kept.assess),
        )


def _compact(rows: Array, good: list[int]) -> Array:
    """`rows[good]`, in place."""
    for target, source in enumerate(good):
        rows[target] = rows[source]
    return rows[: len(good)]


def _as_method(given: MethodLike, dataset: Dataset) -> Method:
    method = resolved(given)
    if isinstance(method, type):
        return method.for_preset(dataset.preset).adapted(dataset.preset, dataset.roi.size)
    if method != (adapted := method.adapted(dataset.preset, dataset.roi.size)):
        log.warning("%s does not have the settings for these images, which are %r", method.name, adapted)
    return method


def _maker(method: Method) -> Any:
    """Equal for methods that give the same features."""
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
        A folder, True for the user's, or False.
    skip_bad : bool
        Leave unreadable images out, and list them in `.skipped`. Otherwise all are listed in one error.
    memory, client, progress
        As in `evaluate`.

    Returns
    -------
    FeatureSet
        With the rows as `.features[method]`.

    Examples
    --------
    >>> found = fastlbp.extract(fastlbp.load_dataset("palms/"), fastlbp.LOBP())
    >>> found.features[fastlbp.LOBP()].shape[1]
    32768
    """
    run, count = Run(memory, client, progress=progress), len(dataset)
    given: Any = methods if isinstance(methods, list | tuple) else [methods]
    wanted = list(dict.fromkeys(_as_method(method, dataset) for method in given))
    makers = {_maker(method): method for method in reversed(wanted)}
    distinct = [method for method in wanted if makers[_maker(method)] is method]
    if not wanted and out is not None:
        raise InputError(advice("methods= is empty, so there are no features to write"))
    folder = None if cache is False else CacheFolder(None if cache is True else cache)
    extractor = _Extractor(dataset, distinct, folder, run)
    total = extractor.row_bytes * count

    def by_method(features: Sequence[Any]) -> dict[Method, Any]:
        return {method: features[distinct.index(makers[_maker(method)])] for method in wanted}

    def write(path: Path | None) -> FeatureSet:
        size = max(1, run.allowance(8 * _BATCH_BYTES) // 8 // extractor.row_bytes)
        prototypes = list(by_method(list(extractor.prototypes.values())).values())
        with writing_features(path, wanted, prototypes) if path else writing_scratch(wanted, prototypes) as writer:
            require_disk(
                path.parent if path else Path(tempfile.gettempdir()), total * _LEAST_SHARE_ON_DISK, "the feature file"
            )
            for start in range(0, count, size):
                writer.append(list(by_method(extractor.batch(start, min(start + size, count), done)).values()))
            writer.finish(about := extractor.finish(skip_bad))
        return replace(about, features=writer.features)

    with run.progress_bar("Extracting", count, "images") as done:
        if out is not None:
            return write(Path(out))
        if run.allowance(2 * total) == 2 * total:
            features = extractor.batch(0, count, done)
            return replace(extractor.finish(skip_bad), features=by_method(features))
        return write(None)
