"""The public gallery: packed features in memory, or a file of enrolled hands."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.risk import checked_rate
from fastlbp.gallery import intake
from fastlbp.gallery.enrolling import Enrolment, Refusal, enrolled
from fastlbp.gallery.entries import Entries
from fastlbp.gallery.ledger import Ledger
from fastlbp.gallery.matches import NOBODY, Match, nearest_match
from fastlbp.gallery.settings import Settings
from fastlbp.matching.search import PackedGallery, References
from fastlbp.matching.tiling.rows import Rows
from fastlbp.methods.base import Method
from fastlbp.methods.custom import MethodLike
from fastlbp.store.cache import forget
from fastlbp.store.cache_folder import CacheFolder
from fastlbp.store.gallery_file import GalleryFile, create_gallery
from fastlbp.workflows.choosing import Parameters
from fastlbp.workflows.probes import Image, checked_channels
from fastlbp.workflows.reading import Data, FilePath, Reader, ReadOptions

DEFAULT_FPIR = 0.001
DEFAULT_FMR = 0.0001

log = logging.getLogger("fastlbp")


class GalleryOptions(TypedDict, total=False):
    """What a gallery file is made with, besides its method and metric."""

    parameters: Parameters
    roi: str | None
    preset: str | None
    size: int | None
    window: int | None


class Gallery(PackedGallery):
    """Enrolled hands. `Gallery.create` and `Gallery.open` give one that is kept in a file, and is a context manager.

    `Gallery(features, labels)` packs its own copy of some features in memory, for many calls of `search`, and cannot
    be changed.

    Parameters
    ----------
    features : array_like
    labels : array_like, optional
        An identity for each row.
    method, metric, p, normalize, cohort
        As in `search`.

    Examples
    --------
    >>> gallery = fastlbp.Gallery([[4, 0], [1, 3]], ["ann", "bo"])
    >>> fastlbp.search([1, 4], gallery, k=1).indices.tolist()
    [[1]]
    >>> with fastlbp.Gallery.create("door.db") as gallery:
    ...     gallery.enrol("ann", "a.bmp")
    ...     gallery.identify("b.bmp").identity
    'ann'
    """

    _kept: Ledger | None = None
    _channels: str | None = None
    _cache: bool | FilePath = True

    @classmethod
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

        Returns
        -------
        Gallery

        Examples
        --------
        >>> with fastlbp.Gallery.create("hands.db", method="elastic", roi="palm", channels="bgr") as gallery:
        ...     gallery.identities
        []
        """
        checked_channels(channels)
        settings = Settings.chosen(method, metric, p, Reader(**options), [] if like is None else like)
        create_gallery(Path(path), settings.stored())
        return cls._on(GalleryFile(Path(path)), settings, channels, cache)

    @classmethod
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
            Needed only for a method of your own, whose code the file does not hold.
        metric, p, **options
            If given, they must be those that the gallery was made with.
        channels : {"rgb", "bgr"}, optional
            The order of colour arrays, for the calls that state none.
        cache : bool or path
            The feature cache that `remove` clears of a person: a folder, True for the user's, or False.

        Returns
        -------
        Gallery

        Examples
        --------
        >>> fastlbp.Gallery.create("empty.db").close()
        >>> with fastlbp.Gallery.open("empty.db") as gallery:
        ...     gallery.method.name
        'elastic'
        """
        reader, channels, file = Reader(**options), checked_channels(channels), GalleryFile(Path(path))
        try:
            settings = Settings.read(file.settings).agreed(method, metric, p, reader)
        except InputError as error:
            file.close()
            raise InputError(f"{path}: {error}") from None
        return cls._on(file, settings, channels, cache)

    @classmethod
    def _on(cls, file: GalleryFile, settings: Settings, channels: str | None, cache: bool | FilePath) -> Self:
        gallery = cls.__new__(cls)
        gallery._kept, gallery._channels, gallery._cache = Ledger(file, settings), channels, cache
        try:
            len(gallery)
        except BaseException:
            gallery.close()
            raise
        return gallery

    def close(self) -> None:
        """Close the file, if there is one. Every change is on the disk already."""
        if self._kept:
            self._kept.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __len__(self) -> int:
        if not self._kept:
            return super().__len__()
        with self._kept.reading(templates=False) as contents:
            return len(contents)

    @property
    def _ledger(self) -> Ledger:
        if not self._kept:
            raise InputError("a gallery of features can only be given to `search`; make one with `Gallery.create`")
        return self._kept

    @property
    def method(self) -> Method | None:
        """What makes the templates."""
        return self._kept.settings.method if self._kept else self._references.comparison.method

    @property
    def labels(self) -> list[Any]:
        """The identity of each template, in the order of the indices that `search` gives now."""
        if not self._kept:
            return [] if self._labels is None else self._labels.tolist()
        with self._kept.reading(templates=False) as contents:
            return contents.labels()

    @property
    def identities(self) -> list[Any]:
        """The names that are enrolled, sorted."""
        return sorted(set(self.labels))

    def summary(self) -> dict[str, Any]:
        """The gallery's settings, and under "identities" how many templates each has."""
        settings = self._ledger.settings
        about = {key: value for key, value in settings.stored().items() if key in ("method", "parameters", "roi")}
        counts = dict(sorted(Counter(self.labels).items()))
        return about | {"metric": settings.matcher.name, "preset": settings.preset, "identities": counts}

    def check(self) -> None:
        """Read the whole file again, and raise `InputError` if any of it is damaged."""
        self._ledger.check()

    def enrol(self, identity: str, images: Any, *, channels: str | None = None, landmarks: Any = None) -> None:
        """Add images of one hand, to a new identity or to one that has this hand. All are kept, or none.

        Parameters
        ----------
        identity : str
        images : path, array, or a list or stack of them
        channels : {"rgb", "bgr"}, optional
            The order of colour arrays. The default is the gallery's.
        landmarks : array or path, optional
            As in `palm_roi`, or a landmarks file that lists the images.

        Raises
        ------
        InputError
            With the reason, if a capture cannot be used, the images are not of one hand, or the hand is there under
            another name.

        Examples
        --------
        >>> with fastlbp.Gallery.create("staff.db") as gallery:
        ...     gallery.enrol("ann", ["a.bmp", "b.bmp"])
        ...     gallery.identities
        ['ann']
        """
        self._add_hand(intake.one_hand(self._ledger.settings, identity, images, channels or self._channels, landmarks))

    def _add_hand(self, entries: Entries, check: bool = True) -> Enrolment:
        with self._ledger.writing():
            if (found := enrolled(self._ledger, entries, check)).refused:
                by_reason: dict[str, list[str]] = {}
                for _, image, reason in found.refused:
                    by_reason.setdefault(reason, []).append(image)
                lines = [f"{', '.join(images)}: {reason}" for reason, images in by_reason.items()]
                raise InputError(f"{entries.identities[0]} is not enrolled: " + "\n  ".join(lines))
        return found

    def enrol_database(self, data: Data, *, check: bool = True, **options: Unpack[ReadOptions]) -> Enrolment:
        """Enrol a database or a feature file under its own labels. What `enrol` would refuse is left out and listed.

        Parameters
        ----------
        data : path, Dataset or FeatureSet
        check : bool
            Look for images that are not of one hand and for hands under two names, which compares every pair.
        **options
            `layout`, `pattern`, `landmarks`, `skip_bad`, `memory` and `progress`, as in `evaluate`.

        Returns
        -------
        Enrolment
            `enrolled` counts the new templates of each identity. `refused` lists each other `image` with its
            `identity` and the `reason`.

        Examples
        --------
        >>> with fastlbp.Gallery.create("all.db") as gallery:
        ...     gallery.enrol_database("palms/").refused
        []
        """
        reader = Reader(**(options | {"cache": False}))  # a copy in the cache would outlive `remove`
        self._ledger.settings.agreed(None, None, None, reader)
        return self._add_all(*intake.database(self._ledger.settings, data, reader), check)

    def _add_all(self, entries: Entries, unusable: list[tuple[str, str, str]], check: bool) -> Enrolment:
        with self._ledger.writing():
            found = enrolled(self._ledger, entries, check)
        return found._replace(refused=sorted([*map(Refusal._make, unusable), *found.refused]))

    def remove(self, *identities: str) -> None:
        """Erase people from the file and from the feature cache: their templates, names, digests and scores.

        Parameters
        ----------
        *identities : str
            If one is not enrolled, that is an `InputError`, and nobody is removed.

        Examples
        --------
        >>> with fastlbp.Gallery.create("guests.db") as gallery:
        ...     gallery.enrol("ann", "a.bmp")
        ...     gallery.remove("ann")
        ...     gallery.identities
        []
        """
        if not (names := dict.fromkeys(map(intake.checked_name, identities))):
            return
        with self._ledger.writing() as contents:
            rows = [contents.rows_of(name) for name in names]
            if unknown := [name for name, own in zip(names, rows, strict=True) if not len(own)]:
                raise InputError(f"{self._ledger.file.path}: nobody is enrolled as {', '.join(unknown)}")
            # The cache goes first: once the digests are gone, nothing could find these people in it.
            self._forget(contents.digests()[np.concatenate(rows)])
            self._ledger.drop(np.concatenate(rows))

    def _forget(self, digests: Array) -> None:
        if self._cache is not False:
            folder = CacheFolder(None if self._cache is True else Path(self._cache))
            try:
                forget(folder, set(digests["file"].tolist()), set(digests["roi"].tolist()))
            except OSError as error:  # the door must shut all the same
                log.warning("Features may be left in the cache: %s: %s", folder.path, error.strerror or error)

    def identify(
        self,
        image: Image,
        fpir: float = DEFAULT_FPIR,
        *,
        k: int = 0,
        channels: str | None = None,
        landmarks: Any = None,
    ) -> Match:
        """Whose hand a capture is, if anyone's.

        Parameters
        ----------
        image : path or array
        fpir : float
            The share of strangers that may be taken for someone.
        k : int
            How many of the nearest identities to list as `candidates`.
        channels, landmarks
            As in `enrol`.

        Returns
        -------
        Match
            With the `identity` and its `distance`, or None and the `reason`.

        Examples
        --------
        >>> with fastlbp.Gallery.create("clinic.db") as gallery:
        ...     gallery.enrol("ann", "a.bmp")
        ...     gallery.identify("b.bmp", fpir=0.01).identity
        'ann'
        """
        fpir, k = checked_rate("fpir", fpir), whole_number("k", k, 0)
        _, template, (reason,), _ = intake.taken(self._ledger.settings, [image], channels or self._channels, landmarks)
        with self._ledger.reading() as contents:
            if reason or not len(contents):
                return Match(None, reason=reason or NOBODY, usable=not reason)
            return nearest_match(contents, contents.scores(template)[0], self._ledger.threshold(fpir), k)

    def verify(
        self,
        identity: str,
        image: Image,
        fmr: float = DEFAULT_FMR,
        *,
        channels: str | None = None,
        landmarks: Any = None,
    ) -> Match:
        """Whether a capture is the hand that it is claimed to be.

        Parameters
        ----------
        identity : str
        image : path or array
        fmr : float
            The share of strangers' claims that may be accepted.
        channels, landmarks
            As in `enrol`.

        Returns
        -------
        Match
            True, with the `identity`, if the claim is accepted; or else false, with the `reason`.

        Examples
        --------
        >>> with fastlbp.Gallery.create("desk.db") as gallery:
        ...     gallery.enrol("ann", "a.bmp")
        ...     bool(gallery.verify("ann", "b.bmp", fmr=0.001))
        True
        """
        identity, fmr = intake.checked_name(identity), checked_rate("fmr", fmr)
        _, template, (reason,), _ = intake.taken(self._ledger.settings, [image], channels or self._channels, landmarks)
        with self._ledger.reading() as contents:
            if reason or not len(rows := contents.rows_of(identity)):
                return Match(None, reason=reason or f"nobody is enrolled as {identity}", usable=not reason)
            distance = float(contents.scores_against(template, rows).min())
            threshold = self._ledger.threshold(fmr, len(rows))
        if distance <= threshold:
            return Match(identity, distance, None, threshold)
        return Match(None, distance, f"it does not match the hand of {identity}", threshold)

    def threshold(self, fpir: float = DEFAULT_FPIR) -> float:
        """The largest distance that `identify` would now take for a match at this risk."""
        with self._ledger.reading() as contents:
            if not len(contents):
                raise InputError(f"{self._ledger.file.path}: {NOBODY}")
            return self._ledger.threshold(checked_rate("fpir", fpir))

    @contextmanager
    def _searched(self) -> Iterator[tuple[References, Array]]:
        if not self._kept:
            yield self._references, self._like
            return
        with self._kept.reading() as contents:
            if not (count := len(contents)):
                raise InputError("the gallery is empty")
            ids, settings = (np.bincount(contents.ids) > 0).cumsum()[contents.ids] - 1, self._kept.settings
            rows = Rows(None, np.arange(count), np.zeros(count, bool), ids, packed=contents.packed(0, count))
            yield References(settings.comparison, settings.matcher, rows, None), settings.like
