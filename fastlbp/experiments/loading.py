"""The data of a run: arrays in the place of files, the split of the identities, and the methods that are fitted."""

import copy
import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import Dataset
from fastlbp.errors import InputError, whole_number
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.comparison import as_features, number_labels
from fastlbp.methods.base import Method, image_stack
from fastlbp.methods.choice import Methods, Parameters
from fastlbp.resources import Run
from fastlbp.store.databases import Databases, load_databases
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, Reader, Source

Fitter = Callable[[Method], Method]

_SPLIT = re.compile(r" *([1-9][0-9]{0,8}) *: *([1-9][0-9]{0,8}) *")
_NEEDS_IMAGES = advice("cannot be fitted for split= on features: give the images")
_IMAGE_AXES = 3  # (n, h, w)

log = logging.getLogger("fastlbp")


def split_shares(split: str) -> tuple[int, int]:
    if not (match := _SPLIT.fullmatch(split)):
        raise InputError(f"{advice('split= takes two whole numbers')}, such as 1:1 or 1:3, not {split!r}")
    return int(match[1]), int(match[2])


@checked
def split_identities(labels: ArrayLike, split: str, *, seed: int = 0) -> tuple[Array, Array]:
    """Divide the identities as `evaluate` does, so that a network can be trained on hands that are not scored.

    Parameters
    ----------
    labels : array_like
        The identity of each image.
    split : str
        The shares of the two parts, such as "1:3".
    seed : int

    Returns
    -------
    first, second : ndarray of bool
        They mark the images to fit on, and the images that are scored.

    Examples
    --------
    >>> [int(part.sum()) for part in fastlbp.split_identities(np.arange(16) // 2, "1:3")]
    [4, 12]
    """
    shares = split_shares(split)
    names, ids = number_labels(labels, np.size(labels))
    count = len(names) * shares[0] // sum(shares)
    if min(count, len(names) - count) < 2:
        raise InputError(f"{len(names):,} identities cannot be divided {split}: each part needs at least two")
    in_order = np.argsort(names.astype(str))  # the label 10 must go where the label "10" goes
    first = np.isin(ids, np.random.default_rng(whole_number("seed", seed, 0)).permutation(in_order)[:count])
    return first, ~first


def as_database(given: Any, labels: Any, sessions: Any, name: str, keyword: str) -> Data:
    """Check the argument `name`. If `keyword` has given it labels, it is an array of features or images, or None."""
    is_database = isinstance(given, str | os.PathLike | Dataset | FeatureSet)
    if labels is None:
        if not is_database:
            raise InputError(f"{name}= must be a path, a Dataset or a FeatureSet, or an array with {keyword}=")
        refuse_given("belongs to an array with labels=", sessions=sessions)
        return given
    if is_database:
        raise InputError(f"{keyword}= belongs to an array: a path or a dataset has its own labels")
    if given is None:  # the labels serve for given scores
        features, count = {}, np.size(labels)
        digests = [xxh3_64_intdigest(f"{keyword} {row}".encode()) for row in range(count)]  # no two are duplicates
    else:
        rows = image_stack(given) if len(getattr(given, "shape", ())) >= _IMAGE_AXES else as_features(given)
        features, count = {None: rows}, len(rows)
        digests = [xxh3_64_intdigest(row.tobytes()) for row in rows[:]]

    def texts(values: Any, what: str) -> Array:
        distinct, places = number_labels(values, count, what)
        ending = ".0" if distinct.dtype.kind == "f" else ""  # the label 3.0 is the label 3
        return np.array([str(one).removesuffix(ending) for one in distinct.tolist()], str)[places]

    visits = None if sessions is None else texts(sessions, "sessions")
    names = [f"row {row}" for row in range(count)]
    return FeatureSet(features, names, texts(labels, keyword), visits, None, np.array(digests, np.uint64), "arrays")


def warn_of_duplicates(data: FeatureSet) -> None:
    """This is the default of `on_read`. The command line lists the duplicates in its description of the data."""
    if copies := data.duplicates():
        example = " = ".join(data.names[row] for row in copies[0][:2])
        log.warning("Duplicate images distort the rates. %s have copies, as in %s", f"{len(copies):,}", example)


def _fitted(source: Source, rows: Array, run: Run, method: Method) -> Method:
    """Give a copy of the method that is fitted on some rows of a database."""
    rois, data = source.rois, source.data
    if rois is None or data.roi is None:
        raise InputError(f"{method.name} {_NEEDS_IMAGES}")
    run.require(len(rows) * data.roi.size**2, f"the {len(rows):,} images to fit {method.name} on")
    learner: Any = copy.deepcopy(method)  # the user's own object must not carry anything into another run
    returned = learner.fit(rois(rows.tolist()), data.labels[rows])
    fitted = learner if returned is None else returned
    try:
        hash((fitted, *fitted.parameters().values()))
    except (TypeError, AttributeError):
        raise InputError(
            f"the fit of {method.name} must return the fitted method, and keep what it learns in a plain attribute "
            "or in a field(default=None, repr=False, compare=False)"
        ) from None
    return fitted


class RunReader(Reader):
    """A reader that also takes arrays, and that puts a fitted copy in the place of each method that learns."""

    _fitters: Callable[[], dict[int, Fitter]] | None = None  # with a split, gives each database's by its `id`
    _reading = 0  # the `id` of the database that is being read

    def load(
        self,
        databases: Sequence[Data],
        gallery: Data | None,
        methods: Methods,
        settings: Sequence[Parameters],
        split: str | None,
        seed: int,
    ) -> Databases:
        """Give the features of every database, gallery and setting."""
        if split:
            self._fitters = cache(partial(self._make_fitters, databases, gallery, split, seed))
        loaded = load_databases(self, databases, gallery, methods, settings)
        for method in loaded.whole.data.features:
            if split and _learns(method) and loaded.whole.rois is None:
                raise InputError(f"{method.name} {_NEEDS_IMAGES}")
            function = getattr(getattr(method, "source", method), "function", None)  # if the user gave a callable
            if (_learns(method) and not split) or _learns(function):
                log.warning("%s is scored as it is: `fit` is called only with a split, on a `Method`", method.name)
        return loaded

    def _make_fitters(
        self, databases: Sequence[Data], gallery: Data | None, split: str, seed: int
    ) -> dict[int, Fitter]:
        """Read the images with no method, to learn which of them belong to the first part."""
        plain = replace(self, parameters={}, preset=None, memory=self.run.memory)
        loaded = load_databases(plain, databases, gallery, [], [{}])
        first, second = split_identities(loaded.whole.data.labels, split, seed=seed)
        fitters: dict[int, Fitter] = {}
        for data, source in zip(databases, loaded.parts, strict=True):
            # A copy of a scored image may stand under another label.
            usable = first & ~source.data.failed_rows & ~np.isin(source.data.digests, source.data.digests[second])
            fitters[id(data)] = fitters[id(gallery)] = cache(partial(_fitted, source, np.flatnonzero(usable), self.run))
        return fitters

    def methods(self, methods: Methods, preset: str, size: int, change: Parameters | None = None) -> list[Method]:
        chosen = super().methods(methods, preset, size, change)
        if self._fitters is None or not any(map(_learns, chosen)):
            return chosen
        self.cache = False  # the cache cannot tell one fit from another
        fitted = self._fitters()[self._reading]
        return [fitted(method) if _learns(method) else method for method in chosen]

    def read(self, data: Data, methods: Methods, changes: Sequence[Parameters] = ({},)) -> Source:
        self._reading = id(data)
        if not isinstance(data, FeatureSet) or len(getattr(data.features.get(None), "shape", ())) != _IMAGE_AXES:
            source = super().read(data, methods, changes)
            return source if source.data.features else source._replace(variants=[[] for _ in changes])
        # The data are an array of images, whose features are made here.
        unused = {"roi": self.roi, "size": self.size, "window": self.window, "assess": self.assess}
        refuse_given("does not apply to an array of images, which are scored as they are", **unused)
        images, preset = data.features[None], self.preset or data.preset
        roi = Roi(size=min(images.shape[1:]))
        variants = [self.methods(methods, preset, roi.size, change) for change in changes]
        features = {method: method.transform(images) for method in dict.fromkeys(chain(*variants))}
        reasons = dict.fromkeys(np.flatnonzero(~images.any(axis=(1, 2))).tolist(), "the image is black")
        described = replace(data, features=features, roi=roi, preset=preset, reasons=reasons, assessed=False)
        return Source("images", [], described, variants, None, lambda rows: images[list(rows)])


def _learns(method: Any) -> bool:
    return callable(getattr(method, "fit", None))
