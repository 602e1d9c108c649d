"""The databases of a run, and how they are loaded.

Arrays may take the place of files. The identities may be split, so that methods can be fitted on a part of them.
Several databases are joined into one: a gallery with its probes, or the bands or sides of the same hands.
"""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from fastlbp.arrays import Array, PickedRows
from fastlbp.captures.roi import Roi
from fastlbp.datasets.dataset import Dataset
from fastlbp.datasets.labels import identity_key, labels_together, warn_of_alike_identities
from fastlbp.datasets.listing import natural_key, some
from fastlbp.datasets.sessions import first_visits, same_sessions
from fastlbp.errors import InputError, whole_number
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.comparison import as_features, number_labels
from fastlbp.methods.base import Method, image_stack
from fastlbp.methods.choice import Methods, Parameters, listed
from fastlbp.methods.custom import fitted_copy, learns, resolved
from fastlbp.resources import Run
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, Reader, Source, has_paths

Fitter = Callable[[Method], Method]

_SPLIT = re.compile(r" *([1-9][0-9]{0,8}) *: *([1-9][0-9]{0,8}) *")
_NEEDS_IMAGES = advice("cannot be fitted for split= on features: give the images")
_IMAGE_AXES = 3  # (n, h, w)

# A sample is known by its identity, its capture session, and a key that tells it from the others of that visit.
Samples = dict[tuple[str, str, Any], int]  # the row of each sample
Words = tuple[str, ...]

_WORD = re.compile(r"[0-9]+|[^\W_0-9]+")

log = logging.getLogger("fastlbp")


class Databases(NamedTuple):
    """The data of one run. Each of the `parts` has its own features of the same samples, in the same order."""

    parts: list[Source]
    visits: Array | None = None  # with a gallery, each image's own capture session, if both sides tell it

    @property
    def whole(self) -> Source:
        """The first part, with the title and the paths of all."""
        title, paths = " + ".join(part.title for part in self.parts), [one for part in self.parts for one in part.paths]
        return self.parts[0]._replace(title=title, paths=paths)

    def across_sessions(self) -> Array:
        """Mark the images to keep, so that no hand has a reference and a probe from the same capture session.

        The gallery keeps each hand's first visit, and the probes keep the later ones. If that leaves a hand with no
        genuine pair, the probes keep its first visit and the gallery keeps the later ones.
        """
        if self.visits is None:
            raise _not_across_sessions("they do not both name their capture sessions")
        labels, is_reference = self.whole.data.labels, self.whole.data.sessions == "gallery"

        def mated(kept: Array) -> Array:
            return np.isin(labels, np.intersect1d(labels[kept & is_reference], labels[kept & ~is_reference]))

        forward = first_visits(labels, self.visits) == is_reference
        turned = mated(~forward) & ~mated(forward) if mated(forward).any() else True
        if not mated(kept := forward ^ turned).any():
            raise _not_across_sessions("no hand has its first visit in one of them and a later visit in the other")
        if not kept.all():
            log.warning("Left out, to keep the capture sessions apart: %s images", f"{(~kept).sum():,}")
        return kept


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
    return fitted_copy(method, rois(rows.tolist()), data.labels[rows])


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
        # This comes first, since a method that has not been fitted may fail on its first image.
        for method in (resolved(one) for one in listed(methods) if not isinstance(one, str) or ":" in one):
            function = getattr(getattr(method, "source", method), "function", None)  # if the user gave a callable
            if (learns(method) and not split) or learns(function):
                log.warning("%s is scored as it is: `fit` is called only with a split, on a `Method`", method.name)
        loaded = load_databases(self, databases, gallery, methods, settings)
        for method in loaded.whole.data.features:
            if split and learns(method) and loaded.whole.rois is None:
                raise InputError(f"{method.name} {_NEEDS_IMAGES}")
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
        if self._fitters is None or not any(map(learns, chosen)):
            return chosen
        self.cache = False  # the cache cannot tell one fit from another
        fitted = self._fitters()[self._reading]
        return [fitted(method) if learns(method) else method for method in chosen]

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


def _not_across_sessions(cause: str) -> InputError:
    refusal = advice(f"gallery= and the probes cannot be matched across capture sessions, as {cause}")
    return InputError(f"{refusal}. Without cross-session, every probe is scored against every reference")


def load_databases(
    reader: Reader, databases: Sequence[Data], gallery: Data | None, methods: Methods, settings: Sequence[Parameters]
) -> Databases:
    """Read one database, one with its gallery, or several to be fused."""
    if gallery is None:
        first, *others = reader.read_all(databases, methods, settings)
        return Databases(_aligned([first, *(_spelled_like(one, first) for one in others)]) if others else [first])
    probes, references = _labelled_together(*reader.read_all([databases[0], gallery], methods, settings))
    visits = _joined(references.data.sessions, probes.data.sessions)
    return Databases([_with_gallery(_spelled_like(references, probes), probes)], visits)


def _relabelled(source: Source, labels: ArrayLike) -> Source:
    return source._replace(data=replace(source.data, labels=np.asarray(labels)))


def _labelled_together(probes: Source, gallery: Source) -> tuple[Source, Source]:
    """Tell apart the fingers or hands that differ only between the probes and the gallery."""
    if probes.data.label_parts is None or gallery.data.label_parts is None:
        return probes, gallery
    apart = probes.data.labels, gallery.data.labels
    together = labels_together(apart, (probes.data.label_parts, gallery.data.label_parts))
    if len(set(np.concatenate(together))) > len(set(map(identity_key, set(np.concatenate(apart))))):
        log.warning("The gallery and the probes name different fingers or hands of a person, which are strangers")
    return _relabelled(probes, together[0]), _relabelled(gallery, together[1])


def _spelled_like(source: Source, model: Source) -> Source:
    """Spell the labels as `model` does, since C3 and c3 are one identity."""
    known, own = set(model.data.labels.tolist()), source.data.labels.tolist()
    spellings = {identity_key(str(label)): label for label in sorted(known)}
    labels = [one if one in known else spellings.get(identity_key(str(one)), one) for one in own]
    warn_of_alike_identities(sorted(map(str, known.symmetric_difference(labels))))
    return _relabelled(source, labels)


def _joined(first: Array | None, second: Array | None) -> Array | None:
    return None if first is None or second is None else np.append(first, second)


def _labels(source: Source) -> str:
    return some(np.unique(source.data.labels).tolist(), 3)


def gallery_and_probes(gallery: FeatureSet, probes: FeatureSet, folders: Sequence[str] = ("", "")) -> FeatureSet:
    """Join the two sets as the capture sessions "gallery" and "probe". `folders` are put before their names."""
    both = gallery, probes
    if list(gallery.features) != list(probes.features) or len({one.roi and one.roi.size for one in both}) > 1:
        raise InputError("the gallery and the probes must have the same methods, parameters, preset and size")
    for method, rows in gallery.features.items():
        if rows.shape[1:] != probes.features[method].shape[1:]:
            raise InputError("the features of the gallery and of the probes differ in length")
    return replace(
        probes,
        features={method: PickedRows([one.features[method] for one in both]) for method in probes.features},
        names=[folder + name for folder, one in zip(folders, both, strict=True) for name in one.names],
        labels=np.append(gallery.labels, probes.labels),
        sessions=np.repeat(["gallery", "probe"], [len(gallery), len(probes)]),
        sides=_joined(gallery.sides, probes.sides),
        label_parts=None,
        digests=np.append(gallery.digests, probes.digests),
        skipped=gallery.skipped + probes.skipped,
        computed=gallery.computed + probes.computed,
        reasons=gallery.reasons | {len(gallery) + row: reason for row, reason in probes.reasons.items()},
    )


def _with_gallery(gallery: Source, probes: Source) -> Source:
    titles = (gallery.title, probes.title) if gallery.title != probes.title else ("gallery", "probe")
    names_clash = not set(gallery.data.names).isdisjoint(probes.data.names)
    data = gallery_and_probes(gallery.data, probes.data, [f"{title}/" * names_clash for title in titles])
    if not np.isin(probes.data.labels, gallery.data.labels).any():
        raise InputError(f"no label of the probes ({_labels(probes)}) is one of the gallery's ({_labels(gallery)})")

    def rois(rows: Sequence[int]) -> Array:
        assert gallery.rois and probes.rois
        first = len(gallery.data)
        return np.concatenate([gallery.rois([row]) if row < first else probes.rois([row - first]) for row in rows])

    title, paths = f"{probes.title} against {gallery.title}", gallery.paths + probes.paths
    return Source(title, paths, data, probes.variants, None, rois if gallery.rois and probes.rois else None)


def _aligned(sources: Sequence[Source]) -> list[Source]:
    """Keep only the samples that every database has, and put them into the same order in each."""
    samples = _matching_samples([source.data for source in sources])
    if not (shared := _shared(samples)):
        examples = "; ".join(f"{source.title} has {_labels(source)}" for source in sources)
        raise InputError(f"the databases share no identity and capture session: {examples}")
    return [_subset(source, [rows[one] for one in shared]) for source, rows in zip(sources, samples, strict=True)]


def _subset(source: Source, rows: list[int]) -> Source:
    if alone := np.delete(source.data.names, rows).tolist():
        log.warning("Left out of %s, as another database lacks their sample: %s", source.title, some(alone, 3))

    def rois(places: Sequence[int]) -> Array:
        assert source.rois
        return source.rois([rows[place] for place in places])

    return source._replace(data=source.data.subset(np.array(rows)), dataset=None, rois=rois if source.rois else None)


def _matching_samples(databases: Sequence[FeatureSet]) -> list[Samples]:
    """Tell the samples of a visit apart by their names if those agree across the databases, and else by position.

    Names agree if they are distinct within each visit, and join over half as many samples as positions would.
    """
    sessions = [data.sessions for data in databases if data.sessions is not None]
    spellings = same_sessions(np.concatenate(sessions, dtype=str).tolist()) if len(sessions) == len(databases) else {}
    by_position = [_samples(data, spellings, None) for data in databases]
    if all(map(has_paths, databases)):
        for keys in zip(*(_name_keys(data.names) for data in databases), strict=True):
            by_name = [_samples(data, spellings, own) for data, own in zip(databases, keys, strict=True)]
            distinct = list(map(len, by_name)) == list(map(len, databases))
            if distinct and 2 * len(_shared(by_name)) > len(_shared(by_position)):
                return by_name
    return by_position


def _shared(samples: Sequence[Samples]) -> list[Any]:
    return [sample for sample in samples[0] if all(sample in others for others in samples[1:])]


def _samples(data: FeatureSet, spellings: dict[str, str], keys: Sequence[Any] | None) -> Samples:
    """Find the row of each sample. Without `keys`, the samples of a visit are numbered.

    `spellings` gives one name to each capture session, or is empty if the sessions are not used.
    If all hands are of one side, the identity is the person, so that left hands can be fused with right ones.
    """
    side = f"_{data.sides[0]}" if data.sides is not None and len(set(data.sides)) == 1 else ""
    seen: Counter[tuple[str, str]] = Counter()
    samples = {}
    for row in sorted(range(len(data)), key=lambda row: natural_key(data.names[row])):
        session = spellings[str(data.sessions[row])] if spellings and data.sessions is not None else ""
        visit = str(data.labels[row]).removesuffix(side), session
        seen[visit] += 1
        samples[*visit, seen[visit] if keys is None else keys[row]] = row
    return samples


def _name_keys(names: Sequence[str]) -> Iterator[list[Words]]:
    """Yield the keys to try in turn: the file names, those without the band, and the whole paths without the band."""
    stems = [_words(PurePosixPath(name.replace("\\", "/")).stem) for name in names]
    yield stems
    yield _without_band(stems)
    yield _without_band([_words(name.rpartition(".")[0] or name) for name in names])


def _words(name: str) -> Words:
    """Split a name into words and numbers. Letter case and leading zeros do not count."""
    return tuple(word.lstrip("0") for word in _WORD.findall(name.casefold()))


def _without_band(names: list[Words]) -> list[Words]:
    """Drop the words that stand at the same place in every name of a database, as 850 does in 001_l_850_01."""
    constant = {place for place, words in enumerate(zip(*names, strict=False)) if len(set(words)) == 1}
    return [tuple(word for place, word in enumerate(name) if place not in constant) for name in names]
