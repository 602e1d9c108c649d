"""Loads the data of a run from files or arrays, divides its identities, and fits the methods that learn."""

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

_SPLIT = re.compile(r" *([1-9][0-9]{0,8}) *: *([1-9][0-9]{0,8}) *")
DATA_TYPES = str, os.PathLike, Dataset, FeatureSet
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


def labelled_arrays(array: Any, labels: Any, sessions: Any, keyword: str) -> FeatureSet:
    """Label an array of features or of images. With no array, the labels serve for scores alone."""
    if isinstance(array, DATA_TYPES):
        raise InputError("labels= and gallery_labels= belong to arrays: a path or a dataset has its own labels")
    if array is None:
        features, count = {}, np.size(labels)
        digests = [xxh3_64_intdigest(f"{keyword} {row}".encode()) for row in range(count)]  # no two are duplicates
    else:
        rows = image_stack(array) if len(getattr(array, "shape", ())) >= _IMAGE_AXES else as_features(array)
        features, count = {None: rows}, len(rows)
        digests = [xxh3_64_intdigest(row.tobytes()) for row in rows[:]]

    def texts(values: Any, what: str) -> Array:
        distinct, places = number_labels(values, count, what)
        ending = ".0" if distinct.dtype.kind == "f" else ""  # the label 3.0 is the label 3
        return np.array([str(one).removesuffix(ending) for one in distinct.tolist()], str)[places]

    visits = None if sessions is None else texts(sessions, "sessions")
    names = [f"row {row}" for row in range(count)]
    return FeatureSet(features, names, texts(labels, keyword), visits, None, np.array(digests, np.uint64), "arrays")


class _FirstPart:
    """The images of one database that methods are fitted on."""

    def __init__(self, source: Source, rows: Array, run: Run) -> None:
        self.source, self.rows, self.run = source, rows, run
        self._fits: dict[Method, Method] = {}

    def fitted(self, method: Method) -> Method:
        if method not in self._fits:
            self._fits[method] = self._fit(method)
        return self._fits[method]

    def _fit(self, method: Method) -> Method:
        rois, data = self.source.rois, self.source.data
        if rois is None or data.roi is None:
            raise InputError(f"{method.name} {_NEEDS_IMAGES}")
        self.run.require(len(self.rows) * data.roi.size**2, f"the {len(self.rows):,} images to fit {method.name} on")
        learner: Any = copy.deepcopy(method)  # what the user's own object learnt would leak into the next run
        returned = learner.fit(rois(self.rows.tolist()), data.labels[self.rows])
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

    _first_parts: Callable[[], dict[int, _FirstPart]] | None = None  # with a split; by the `id` of their data
    _reading = 0  # the `id` of the data that are being read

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
            self._first_parts = cache(partial(self._survey, databases, gallery, split, seed))
        loaded = load_databases(self, databases, gallery, methods, settings)
        for method in loaded.whole.data.features:
            if split and _learns(method) and loaded.whole.rois is None:
                raise InputError(f"{method.name} {_NEEDS_IMAGES}")
            if (_learns(method) and not split) or _learns(getattr(getattr(method, "source", method), "function", None)):
                log.warning("%s is scored as it is: `fit` is called only with a split, on a `Method`", method.name)
        return loaded

    def _survey(self, databases: Sequence[Data], gallery: Data | None, split: str, seed: int) -> dict[int, _FirstPart]:
        """Read the images with no method, to learn which of them belong to the first part."""
        plain = replace(self, parameters={}, preset=None, memory=self.run.memory)
        survey = load_databases(plain, databases, gallery, [], [{}])
        first, second = split_identities(survey.whole.data.labels, split, seed=seed)
        parts = {}
        for data, source in zip(databases, survey.parts, strict=True):
            # A copy of a scored image may stand under another label.
            usable = first & ~source.data.failed_rows & ~np.isin(source.data.digests, source.data.digests[second])
            parts[id(data)] = parts[id(gallery)] = _FirstPart(source, np.flatnonzero(usable), self.run)
        return parts

    def methods(self, methods: Methods, preset: str, size: int, change: Parameters | None = None) -> list[Method]:
        chosen = super().methods(methods, preset, size, change)
        if self._first_parts is None or not any(map(_learns, chosen)):
            return chosen
        self.cache = False  # it cannot tell one fit from another
        first_part = self._first_parts()[self._reading]
        return [first_part.fitted(method) if _learns(method) else method for method in chosen]

    def read(self, data: Data, methods: Methods, changes: Sequence[Parameters] = ({},)) -> Source:
        self._reading = id(data)
        if not _holds_images(data):
            source = super().read(data, methods, changes)
            return source if source.data.features else source._replace(variants=[[] for _ in changes])
        assert isinstance(data, FeatureSet)
        unused = {"roi": self.roi, "size": self.size, "window": self.window, "assess": self.assess}
        refuse_given("does not apply to an array of images, which are scored as they are", **unused)
        images, preset = data.features[None], self.preset or data.preset
        roi = Roi(size=min(images.shape[1:]))
        variants = [self.methods(methods, preset, roi.size, change) for change in changes]
        features = {method: method.transform(images) for method in dict.fromkeys(chain(*variants))}
        reasons = dict.fromkeys(np.flatnonzero(~images.any(axis=(1, 2))).tolist(), "the image is black")
        described = replace(data, features=features, roi=roi, preset=preset, reasons=reasons, assessed=False)
        return Source("images", [], described, variants, None, lambda rows: images[list(rows)])


def _holds_images(data: Data) -> bool:
    return isinstance(data, FeatureSet) and len(getattr(data.features.get(None), "shape", ())) == _IMAGE_AXES


def _learns(method: Any) -> bool:
    return callable(getattr(method, "fit", None))
