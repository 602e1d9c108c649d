"""The gallery of enrolled hands, in memory or in a file."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from numbers import Integral
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.roi import Roi
from fastlbp.datasets.labels import plain_name
from fastlbp.errors import EnrolmentError, InputError, whole_number
from fastlbp.gallery.enrolment import Enrolment, NewHands, as_stored, checked_name, enrol, from_database, from_images
from fastlbp.gallery.file import GalleryFile, create_file, lock_of, open_file
from fastlbp.gallery.match import Match, Matches, best_of, matches_in
from fastlbp.gallery.members import Labels, Members
from fastlbp.gallery.risk import checked_rate, evenly, has_decoys
from fastlbp.gallery.settings import GalleryOptions, RoiOptions, Settings
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.comparison import Comparison, as_features
from fastlbp.matching.search import References
from fastlbp.methods.base import Method
from fastlbp.methods.custom import MethodLike
from fastlbp.resources import Run
from fastlbp.store.cache import CacheFolder, forget
from fastlbp.store.probes import Image, checked_channels, refuse_folder_options
from fastlbp.store.reader import Data, FilePath, Reader

DEFAULT_FPIR = 0.001
DEFAULT_FMR = 0.0001

ALWAYS_JUDGES = advice("a gallery judges every capture, so assess=False does not apply")

_FIRST_TEMPLATES = 20  # until a gallery has this many, its images are searched for whole hands, which takes time
_CUTS = {"landmarks": "were cut by landmarks, so give landmarks=", "outline": "were cut without landmarks="}
_SCATTER = np.uint64(0x9E3779B97F4A7C15)  # given features have no digests, so multiples of this are used
_SAMPLED_MEMBERS, _SAMPLED_MATES = 100, 16
_MOST_LOCKED_OUT = 0.2  # loosely cut ROIs lose up to a tenth
_MOST_SUSPECTS = 20

log = logging.getLogger("fastlbp")


class DatabaseOptions(GalleryOptions, total=False):
    """The keywords of `Gallery.enrol_database`."""

    layout: str | None
    pattern: str | None
    landmarks: FilePath | None
    skip_bad: bool
    memory: int | str | None
    client: Any
    progress: bool


class Gallery:
    """Enrolled hands, to search and to decide against.

    `Gallery.create` and `Gallery.open` give one that is kept in a file, and is a context manager. `Gallery(features,
    labels)` holds its own copy of some features in memory. Both kinds do the same things, but images can be enrolled or
    identified only where there are labels and a method.

    Parameters
    ----------
    features : array_like
    labels : array_like, optional
        An identity for each row.
    method, metric, p, normalize, cohort
        As in `search`.
    channels : {"rgb", "bgr"}, optional
        The order of colour arrays, for the calls that state none.
    **options
        `roi`, `preset`, `size` and `window`: how the images behind the features were cut, as in `evaluate`.

    Examples
    --------
    >>> gallery = fastlbp.Gallery([[4, 0], [1, 3]], ["ann", "bo"])
    >>> fastlbp.search([1, 4], gallery, k=1).indices.tolist()
    [[1]]
    >>> with fastlbp.Gallery.create("door.db") as gallery:
    ...     kept = gallery.enrol("ann", "a.bmp")
    ...     gallery.identify("b.bmp").identity
    'ann'
    """

    _members: Members
    _settings: Settings | None = None  # None for features with no method
    _file: GalleryFile | None = None
    _labelled = True
    _channels: str | None = None
    _cache: bool | FilePath

    @checked
    def __init__(
        self,
        features: Any,
        labels: Any = None,
        *,
        method: Method | None = None,
        metric: str | None = None,
        p: float | None = None,
        normalize: str | None = None,
        cohort: Any = None,
        channels: str | None = None,
        **options: Unpack[RoiOptions],
    ) -> None:
        features = as_features(features)
        references = References.of(Comparison.of(method, metric, p, normalize, cohort), features, labels, Run())
        self._labelled, self._channels = labels is not None, checked_channels(channels)
        self._cache = method is not None  # with no method, it never gets an image that the cache could know
        if method is not None:
            reader = Reader(**options)
            roi, preset = reader.region(Roi()), reader.preset or getattr(method, "preset", "palm")
            self._settings = Settings(method, roi, preset, references.like.astype(features.dtype), metric, p)
        else:
            refuse_given("is for images, so it needs the method= that made the features", channels=channels, **options)
        rows = np.arange(len(references.rows))
        identities, digests = rows if labels is None else np.array(labels), rows.astype(np.uint64) * _SCATTER
        self._members = Members.packed(references, Labels.of(identities, rows, digests))

    @classmethod
    @checked
    def create(
        cls,
        path: FilePath,
        method: MethodLike | None = None,
        *,
        like: Data | None = None,
        metric: str | None = None,
        p: float | None = None,
        channels: str | None = None,
        cache: bool | FilePath = True,
        **options: Unpack[GalleryOptions],
    ) -> Self:
        """Make an empty gallery file, which only its owner can read, and open it.

        Parameters
        ----------
        path : path
            It must not exist.
        method : str, Method or function, optional
            The default is "elastic".
        like : path, Dataset or FeatureSet, optional
            Take the ROI and preset of this database, and the method of a feature file. Nothing is enrolled.
        metric, p, **options
            `roi`, `preset`, `size`, `window` and `parameters`, as in `evaluate`. The file keeps them for life.
        channels, cache
            As in `open`.
        """
        checked_channels(channels)
        settings = Settings.chosen(method, metric, p, Reader(**options), [] if like is None else like)
        return cls._in_file(create_file(Path(path), settings), channels, cache)

    @classmethod
    @checked
    def open(
        cls,
        path: FilePath,
        method: MethodLike | None = None,
        *,
        metric: str | None = None,
        p: float | None = None,
        channels: str | None = None,
        cache: bool | FilePath = True,
        **options: Unpack[GalleryOptions],
    ) -> Self:
        """Open a gallery file of this or any earlier release. Its templates are read when they are first needed.

        Parameters
        ----------
        path : path
        method : str, Method or function, optional
            This is needed only for a method of your own, whose code the file does not hold. One that has been edited
            since the gallery was made is refused.
        metric, p, **options
            If given, they must be those that the gallery was made with.
        channels : {"rgb", "bgr"}, optional
            The order of colour arrays, for the calls that state none.
        cache : bool or path
            The feature cache that `remove` clears of a person: a folder, True for the user's, or False.
        """
        checked_channels(channels)
        return cls._in_file(open_file(Path(path), method, metric, p, Reader(**options)), channels, cache)

    @classmethod
    def _in_file(cls, file: GalleryFile, channels: str | None = None, cache: bool | FilePath = True) -> Self:
        gallery = cls.__new__(cls)
        gallery._members, gallery._settings = file.settings.no_members(), file.settings
        gallery._file, gallery._channels, gallery._cache = file, channels, cache
        len(gallery)  # which reads the names, and so finds damage to them at once
        return gallery

    def close(self) -> None:
        """Close the file, if there is one. Every change is on the disk already."""
        if self._file:
            with lock_of(self):
                self._file.closed, self._members = True, self._file.settings.no_members()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @contextmanager
    def _reading(self, templates: bool = True) -> Iterator[Members]:
        """Give the members as they are now. They stay so until the block ends, and no other process waits for it."""
        if self._file is None:
            yield self._members
        else:
            with lock_of(self):
                self._file.refresh(self._members, templates)
                yield self._members

    @contextmanager
    def _writing(self) -> Iterator[Members]:
        """Keep all of the changes that the block makes, or none."""
        self._need_labels()
        with lock_of(self):
            if self._file is None:
                yield (members := self._members.copy())
                self._members = members
            else:
                with self._file.writing(self._members):
                    yield self._members

    @contextmanager
    def _references(self) -> Iterator[References]:
        """Give what `search` needs."""
        with self._reading() as members:
            if not len(members):
                raise InputError("the gallery is empty")
            yield members.references

    def _for_images(self) -> Settings:
        if self._settings is None:
            raise InputError(advice("this gallery cannot read images: make it with the method= that made its features"))
        return self._settings

    def _need_labels(self) -> None:
        if not self._labelled:
            raise InputError("this gallery does not know whose its features are: make it with their labels")

    def __len__(self) -> int:
        with self._reading(templates=False) as members:
            return len(members)

    def __contains__(self, identity: object) -> bool:
        """Say whether somebody is enrolled under a name, however it is typed."""
        self._need_labels()
        try:
            name = self._name(identity)
        except InputError:
            return False
        with self._reading(templates=False) as members:
            return len(members.rows_of(name)) > 0

    @property
    def method(self) -> Method | None:
        """The method that makes the templates."""
        return self._settings.method if self._settings else None

    @property
    def labels(self) -> list[Any]:
        """The identity of each template, in the order of the indices that `search` gives now."""
        with self._reading(templates=False) as members:
            return members.identities() if self._labelled else []

    @property
    def identities(self) -> list[Any]:
        """The names that are enrolled, sorted."""
        return _in_order(self.labels)

    def summary(self) -> dict[str, Any]:
        """Give the gallery's settings and state, and under "identities" how many templates each has.

        "threshold" is that of `identify` at its default risk, and "locked_out" is the share of templates that would
        miss the others of their hand. If a flaw has driven the threshold down, "warning" says so, and "suspects" lists
        the identities that lie nearest to others.
        """
        stored = self._settings.stored() if self._settings else {}
        about = {key: stored.get(key) for key in ("method", "parameters", "roi", "preset")}
        with self._reading() as members:
            counts = Counter(members.identities() if self._labelled else [])
            about |= {"metric": members.matcher.name, "cut": members.cut if counts else None}
            about |= {"threshold": None, "locked_out": None, "warning": None, "suspects": []}
            with suppress(InputError):  # the gallery is too small for a threshold, or lacks the code of its distance
                about |= _health(members) if counts else {}
        return about | {"identities": {name: counts[name] for name in _in_order(counts)}}

    def check(self) -> None:
        """Read the whole file again, if there is one, and raise `GalleryError` if any of it is damaged."""
        if self._file:
            with lock_of(self):
                self._file.check()

    def backup(self, path: FilePath) -> None:
        """Copy the file as it is at one moment, while others go on using it. Only its owner can read the copy.

        `path` must not exist. If the gallery is damaged, that is a `GalleryError`, and no copy is made.
        """
        if self._file is None:
            raise InputError("this gallery is in memory, and has no file to copy: make one with `Gallery.create`")
        self._file.backup(Path(path))

    @checked
    def enrol(
        self,
        identity: Any,
        images: Any,
        *,
        replace: bool = False,
        exhaustive: bool = False,
        channels: str | None = None,
        landmarks: Any = None,
    ) -> Enrolment:
        """Add the usable images of one hand, to a new identity or to one that has this hand.

        Parameters
        ----------
        identity : str
        images : path, bytes, open file or array, or a list or stack of them
        replace : bool
            Remove the identity's earlier templates, which may be of another hand. They stay if the images are refused.
        exhaustive : bool
            Score every template. Otherwise a gallery of over 5,000 `elastic` templates screens them first.
        channels : {"rgb", "bgr"}, optional
            The order of colour arrays. The default is the gallery's.
        landmarks : array or path, optional
            As in `palm_roi`, or a landmarks file that lists the images.

        Raises
        ------
        EnrolmentError
            If no image can be used, the images are not of one hand, or the hand is there under another name.

        Examples
        --------
        >>> with fastlbp.Gallery.create("staff.db") as gallery:
        ...     gallery.enrol("ann", ["a.bmp", "b.bmp", np.zeros((128, 128))]).enrolled
        {'ann': 2}
        """
        name, first = self._name(identity), len(self) < _FIRST_TEMPLATES
        new = from_images(self._for_images(), name, images, channels or self._channels, landmarks, first)
        return self._enrol(new, True, exhaustive, replace)

    @checked
    def enrol_database(
        self, data: Data, *, check: bool = True, exhaustive: bool = False, **options: Unpack[DatabaseOptions]
    ) -> Enrolment:
        """Enrol a database or a feature file under its own labels. What `enrol` would refuse is left out and listed.

        Parameters
        ----------
        data : path, Dataset or FeatureSet
        check : bool
            Look for images that are not of one hand and for hands under two names, which compares every pair.
        exhaustive : bool
            As in `enrol`.
        **options
            `layout`, `pattern`, `landmarks`, `skip_bad`, `memory`, `client` and `progress`, as in `evaluate`.
        """
        reader = Reader(**options, cache=False)  # a copy in the cache would outlive `remove`
        new = from_database(self._for_images().agreed(None, None, None, reader), data, reader)
        return self._enrol(new, check, exhaustive)

    def _enrol(self, new: NewHands, check: bool, exhaustive: bool, replacing: bool = False) -> Enrolment:
        if not check:
            refuse_given("belongs to the checks, so it does not go with check=False", exhaustive=exhaustive)
        with self._writing() as members:
            new = as_stored(members, new)
            rows = members.rows_of(new.labels.identities[0]) if replacing else np.empty(0, np.int64)
            digests = members.labels.digests[rows]
            if len(rows):
                members.drop(rows)
            if not len(members):
                members.cut = new.cut
            if reason := _other_cut(members, new.cut):
                raise EnrolmentError(reason, "foreign")
            enrolment = enrol(members, new, check, exhaustive)
            self._forget(digests)
            return enrolment

    def _name(self, identity: Any) -> Any:
        """Check a name, and keep its spelling. Features in memory may be labelled with numbers."""
        is_number = isinstance(identity, Integral) and self._file is None
        checked_name(str(identity) if is_number else identity)
        return int(identity) if is_number else str(identity)

    def rename(self, identity: str, new: str) -> None:
        """Give an identity another name. It is an `InputError` if somebody else has that name."""
        name, new = self._name(identity), self._name(new)
        with self._writing() as members:
            if not len(rows := members.rows_of(name)):
                raise InputError(f"nobody is enrolled as {name}")
            if len(np.setdiff1d(members.rows_of(new), rows)):
                raise InputError(f"somebody else is enrolled as {new}")
            members.rename(rows, checked_name(new) if isinstance(new, str) else new)

    def remove(self, *identities: str) -> None:
        """Erase people from the gallery and from the feature cache: their templates, names, digests and scores.

        If one is not enrolled in that letter case, that is an `InputError`, and nobody is removed. The rows that were
        given to `Gallery(features)` name no image, so they cannot be found in the cache.
        """
        if not (names := list(dict.fromkeys(map(self._name, identities)))):
            return
        with self._writing() as members:
            known = members.rows_by_name(names)
            if unknown := [name for name in names if name not in known]:
                raise InputError(f"nobody is enrolled as {', '.join(map(str, unknown))}")
            # An older file may have held both Ann and ann. To remove ann twice must not erase Ann.
            for name, rows in known.items():
                if _capitals(name) != _capitals(members.identities(rows)[0]):
                    raise InputError(
                        f"nobody is enrolled as {name} in that letter case; type it as the gallery lists it"
                    )
            rows = np.unique(np.concatenate(list(known.values())))
            # The cache goes first: once the digests are gone, nothing could find these people in it.
            self._forget(members.labels.digests[rows])
            members.drop(rows)

    def _forget(self, digests: Array) -> None:
        if self._cache is not False and len(digests):
            folder = CacheFolder(None if self._cache is True else Path(self._cache))
            try:
                forget(folder, set(digests["file"].tolist()), set(digests["roi"].tolist()))
            except OSError as error:  # the person must be removed all the same
                log.warning("Features may be left in the cache: %s: %s", folder.path, error.strerror or error)

    @checked
    def identify(
        self,
        image: Image,
        fpir: float = DEFAULT_FPIR,
        *,
        k: int = 5,
        exhaustive: bool = False,
        channels: str | None = None,
        landmarks: Any = None,
    ) -> Match:
        """Find whose hand a capture is, if anyone's. The `Match` has the `identity`, or else the `reason`.

        Parameters
        ----------
        image : path, bytes, open file or array, or a list or stack of them
            Several are a burst, which is one attempt. Its unusable frames are passed over.
        fpir : float
            The share of strangers' attempts that may be taken for someone.
        k : int
            How many of the nearest identities to list as `candidates`.
        exhaustive, channels, landmarks
            As in `enrol`.
        """
        fpir, k = checked_rate("fpir", fpir), whole_number("k", k, 0)
        frames = self._search(image, channels, landmarks, k, fpir, burst=True, exhaustive=exhaustive)
        return best_of(frames, None, self._members.normalised)

    def verify(
        self,
        identity: str,
        image: Image,
        fmr: float = DEFAULT_FMR,
        *,
        channels: str | None = None,
        landmarks: Any = None,
    ) -> Match:
        """Decide whether a capture is the hand that it is claimed to be. The `Match` is true if it is.

        Parameters
        ----------
        identity : str
        image : path, bytes, open file or array, or a list or stack of them
            As in `identify`.
        fmr : float
            The share of strangers' claims that may be accepted.
        channels, landmarks
            As in `enrol`.
        """
        name, fmr = self._name(identity), checked_rate("fmr", fmr)
        frames = self._search(image, channels, landmarks, 0, fmr, burst=True, claim=name)
        return best_of(frames, name, self._members.normalised)

    def threshold(self, fpir: float = DEFAULT_FPIR) -> float:
        """Give the largest distance that `identify` would now take for a match at this risk."""
        self._need_labels()
        with self._reading() as members:
            if not len(members):
                raise InputError("nobody is enrolled")
            return members.threshold(checked_rate("fpir", fpir))

    def _search(
        self, images: Any, channels: str | None, landmarks: Any, k: int, rate: float, burst: bool = False, **how: Any
    ) -> Matches:
        """Decide on some captures at a rate of errors. `how` has further keywords of `matches_in`."""
        settings = self._for_images()
        acquired = settings.probes(images, channels or self._channels, landmarks).acquired(burst=burst)
        probes = acquired.templates(settings.method, settings.prototype)
        if burst:  # each usable frame is a try, so they share the risk
            rate /= max(probes.reasons.count(None), 1)
        self._need_labels()
        with self._reading() as members:
            if reason := _other_cut(members, settings.cut(landmarks is not None)):
                raise InputError(reason)
            return matches_in(members, probes, k, settings.method_name, rate=rate, **how)


def _other_cut(members: Members, cut: str | None) -> str | None:
    """The outline and the landmarks give different squares of one palm, which seldom match."""
    if len(members) and cut and members.cut and members.cut != cut:
        return advice(f"these palms cannot be compared with the gallery's, which {_CUTS[members.cut]}")
    return None


def _health(members: Members) -> dict[str, Any]:
    """Say whether the default threshold locks members out. `Gallery.summary` describes the keys."""
    threshold, ids, usable, missed = members.threshold(DEFAULT_FPIR), members.ids, members.usable, []
    with_mates = usable[np.bincount(ids[usable])[ids[usable]] > 1]
    for row in with_mates[evenly(len(with_mates), _SAMPLED_MEMBERS)]:
        mates = np.setdiff1d(np.flatnonzero(ids == ids[row]), row)[:_SAMPLED_MATES]
        missed.append(members.scores([row], mates).min() > threshold)
    locked_out, warning, suspects = float(np.mean(missed)) if missed else None, None, []
    decoys = members.risk_with_decoys.decoys
    if decoys and threshold < decoys.lowest_sound_threshold(DEFAULT_FPIR, len(usable), members.matcher.method):
        nearest_first = np.sort(members.nearest, order="distance")["row"]
        suspects = list(dict.fromkeys(members.identities(nearest_first)))[:_MOST_SUSPECTS]
        warning = (
            f"Members may be locked out: strangers lie so near that the threshold is down to {threshold:.4g}. A flaw "
            "of the sensor does this, and so do hands under two names. Clean the sensor, and enrol those people again."
        )
    elif locked_out and locked_out > _MOST_LOCKED_OUT:
        warning = (
            f"Members may be locked out: at the threshold of {threshold:.4g}, {locked_out:.0%} of the enrolled images "
            "miss their own hand. The sensor may have a flaw, or the method may not suit it."
        )
    return {"threshold": threshold, "locked_out": locked_out, "warning": warning, "suspects": suspects}


def _capitals(name: Any) -> list[bool]:
    return list(map(str.isupper, plain_name(str(name))))


def _in_order(labels: Any) -> list[Any]:
    """Sort labels, with any numbers before the names."""
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def enrol_in_file(
    path: Path, identity: str | None, sources: Any, method: Any, metric: Any, p: Any, reader: Reader, **how: bool
) -> Enrolment:
    """Enrol a list of images of one `identity` or, with none, a database. `how` is for `Gallery._enrol`.

    A gallery that does not exist is made once they have been read, so that a wrong option leaves no file that keeps it.
    """
    if reader.assess is False:
        raise InputError(ALWAYS_JUDGES)

    def read(settings: Settings) -> NewHands:
        if identity is None:
            return from_database(settings, sources, reader)
        refuse_folder_options(reader, "single images")
        return from_images(settings, identity, sources, None, reader.landmarks, first=True)

    if not path.exists():
        settings = Settings.chosen(method, metric, p, reader, sources)
        new = read(settings)
        if identity is not None and has_decoys(settings.method):  # with decoys, an empty gallery can refuse them too
            enrol(settings.no_members(), new, how["check"], exhaustive=False)
        try:
            file = create_file(path, settings)
        except InputError:
            if not path.exists():  # otherwise another process has just made it
                raise
        else:
            return Gallery._in_file(file, cache=False)._enrol(new, **how)
    file = open_file(path, method, metric, p, reader)
    return Gallery._in_file(file)._enrol(read(file.settings), **how)
