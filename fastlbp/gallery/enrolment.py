"""Enrolment: reading new hands from captures, a database or a feature file, and checking them against a gallery."""

import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from fastlbp.arrays import Array
from fastlbp.captures.acquisition import Acquisition, Capture
from fastlbp.captures.quality.assessment import Flaw
from fastlbp.captures.roi import is_photograph
from fastlbp.datasets.dataset import Dataset, read_bytes, with_landmarks
from fastlbp.datasets.labels import plain_name
from fastlbp.errors import EnrolmentError, InputError
from fastlbp.gallery.members import Labels, Members
from fastlbp.gallery.risk import FEWEST_IDENTITIES, Decoys, Risk, evenly
from fastlbp.gallery.settings import Settings
from fastlbp.kernels.images.rotation import rotated
from fastlbp.keywords import advice
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.matchers import Matcher
from fastlbp.matching.screen import ENROLMENT_SHARE
from fastlbp.methods.choice import same_features
from fastlbp.methods.coding import packed_cells, template_type
from fastlbp.methods.elastic import Elastic
from fastlbp.methods.elastic_wide import ElasticWide
from fastlbp.store.features import FeatureSet
from fastlbp.store.probes import faults_of, refuse_folder_options
from fastlbp.store.reader import Reader, holds_features, title_of

_LONGEST_NAME = 256
_CONTROL = {"Cc", "Cs"}  # the Unicode categories of control characters and surrogates
_LOOKED_AT = 3  # images, in which a whole hand is looked for
_DUPLICATE_FPIR = 0.001  # how often a new hand's image may be taken for one that is there
_ONE_HAND_FMR = 0.01  # how often another hand's image may pass for this one's
_FEWEST_FOR_A_MEDIAN = 10  # identities, whose median distance a few duplicates do not move
_LONG_SECONDS = 120
# A hand's other name is looked for among this many of the nearest templates. In a large gallery, a mate that is not
# one of the first few is too far for the wide search too.
_SHORT_LIST, _SHORTER_LIST, _MANY_TEMPLATES = 64, 16, 2000

_MOST_WIDE_PROBES = 4  # templates of a new hand that the wide search looks for
_MOST_WIDE = 64  # templates of one identity that it compares with each other
_WIDE_FPIR = 0.3  # strangers lie farther under the wide search, and seldom come within `elastic`'s threshold for this
_WIDE_DECOY_RISK = 0.05  # the model of decoys is very cautious, and at this risk about 0.1% of real strangers pass
_USUAL_CELLS = 32  # along a side; the presets' shifts are for this grid

_MESSAGES = {
    "mixed": "the images are not of one hand",
    "foreign": "it is not of the hand that is enrolled under this name",
    "duplicate": "the hand is already enrolled under another name",
}
_UNCHECKED = (
    "With this method, a gallery needs %s identities before it can notice one hand under two names, or two hands under "
    "one name. Until then, it refuses only an exact copy of an enrolled image."
)
_UNJUDGED = advice("The pixels in %s were not judged, so flawed captures may be enrolled; extract with assess=True")

log = logging.getLogger("fastlbp")


class Refusal(NamedTuple):
    """An `image` that was not enrolled, with its `identity`, and the `reason` in words that name no other person.

    `code` is as in `EnrolmentError`. For a duplicate, `enrolled_as` is the name that the hand has.

    Examples
    --------
    >>> fastlbp.Refusal("eve", "eve/1.bmp", "the file is empty").code
    'unusable'
    """

    identity: str
    image: str
    reason: str
    code: str = "unusable"
    enrolled_as: str | None = None


class Enrolment(NamedTuple):
    """What `Gallery.enrol` and `Gallery.enrol_database` give.

    `enrolled` counts the new templates of each identity, and `refused` has a `Refusal` for each image that is left out.

    Examples
    --------
    >>> with fastlbp.Gallery.create("palms.db") as gallery:
    ...     enrolled, refused = gallery.enrol_database("palms/")
    """

    enrolled: dict[str, int]
    refused: list[Refusal]


class NewHands(NamedTuple):
    """Templates that are to be enrolled. Those of one identity stand together."""

    labels: Labels
    templates: Array
    unusable: list[Refusal]
    cut: str | None
    all_or_none: bool


def checked_name(identity: object) -> str:
    """Give a name in the form in which it is stored."""
    if isinstance(identity, str) and len(identity) > _LONGEST_NAME:
        raise InputError(f"an identity has at most {_LONGEST_NAME} characters, not {len(identity):,}")
    if isinstance(identity, str) and (
        identity.isprintable() or _CONTROL.isdisjoint(map(unicodedata.category, identity))
    ):
        name = plain_name(identity)
        if any(letter.isprintable() and letter != " " for letter in name):
            return name
    raise InputError(f"an identity is a name of printable text, not {identity!r}")


def from_images(
    settings: Settings, identity: Any, images: Any, channels: str | None, landmarks: Any, first: bool
) -> NewHands:
    """Read the captures of one hand, of which at least one must be usable.

    The `first` images of a gallery are also searched for whole hands, which takes time.
    """
    checked_name(str(identity))
    probes = settings.probes(images, channels, landmarks)
    try:
        acquired = probes.acquired(burst=True)
        _refuse_photographs(probes.acquisition, probes.captures[:_LOOKED_AT] if first else [])
    except InputError as error:
        raise EnrolmentError(f"{identity} is not enrolled: {error}") from None
    names, templates, reasons = acquired.templates(settings.method, settings.prototype)
    unusable = [Refusal(identity, name, why) for name, why in zip(names, reasons, strict=True) if why]
    if not (usable := np.array([not why for why in reasons])).any():
        lines = [f"{one.image} cannot be used: {one.reason}" for one in unusable]
        raise EnrolmentError(f"{identity} is not enrolled: " + "\n  ".join(lines))
    files = [xxh3_128_digest(one.content) if isinstance(one.content, bytes) else b"" for one in probes.captures]
    labels = Labels.of([identity] * len(names), names, acquired.regions.digests, files)
    return NewHands(labels.take(usable), templates[usable], unusable, settings.cut(landmarks is not None), True)


def _refuse_photographs(acquisition: Acquisition, captures: Iterable[Capture]) -> None:
    """Where no ROI mode was stated, search for whole hands more thoroughly than the judgement has time to."""
    names, reasons = [], []
    for capture in captures if acquisition.roi.mode is None else ():
        with suppress(InputError):  # the capture has been listed as unreadable
            reasons.append(Flaw.WHOLE_HAND.value if is_photograph(capture.picture()) else None)
            names.append(capture.name)
    acquisition.refuse_whole_hands(names, reasons)


def from_database(settings: Settings, data: Any, reader: Reader) -> NewHands:
    """Read a database or a feature file. The captures that cannot be used are listed."""
    if holds_features(data):
        refuse_folder_options(reader, "a feature file", "landmarks")
        extracted, paths = data if isinstance(data, FeatureSet) else reader.features(data), {}
        try:
            templates = _stored_templates(settings, extracted, title_of(data))
        finally:
            if extracted is not data:
                extracted.close()
    else:
        dataset = _dataset(settings, data, reader)
        extracted = reader.extract(dataset, [settings.method])
        _refuse_photographs(dataset.acquisition, map(dataset.capture, evenly(len(dataset), _LOOKED_AT).tolist()))
        templates, paths = extracted.features[settings.method][:], dict(zip(dataset.names, dataset.paths, strict=True))
    reader.announce(extracted)
    identities, images = list(map(checked_name, extracted.labels.astype(str).tolist())), extracted.names
    files = [xxh3_128_digest(read_bytes(paths[name])) if paths else b"" for name in images]
    # A capture that the file lists as failed may have failed under another method only. Then it is not blank here.
    faults = enumerate(faults_of(settings.method, templates))
    reasons = {row: extracted.reasons.get(row, fault) for row, fault in faults if fault}
    order = np.argsort(identities, kind="stable")
    order = order[~np.isin(order, list(reasons))]
    unusable = [Refusal(identities[row], images[row], reason) for row, reason in reasons.items()]
    labels = Labels.of(identities, images, extracted.digests, files)
    return NewHands(labels.take(order), templates[order], unusable, settings.cut(extracted.by_landmarks), False)


class _DatasetForDecisions(Dataset):
    """Here a whole hand that is given in place of an ROI fails, because no threshold suits it."""

    @property
    def acquisition(self) -> Acquisition:
        return replace(super().acquisition, whole_hands=False)


def _dataset(settings: Settings, data: Any, reader: Reader) -> Dataset:
    with_landmarks(settings.roi.mode or "none", reader.landmarks)
    dataset = reader.dataset(data)
    if settings.roi.mode is None and dataset.roi.mode not in (None, "none"):
        needs = advice(f'needs roi="{dataset.roi.mode}", and the gallery was made for ROIs')
        raise InputError(f"{title_of(data)} {needs}")
    given = {field.name: getattr(dataset, field.name) for field in fields(dataset)}
    return replace(_DatasetForDecisions(**given), roi=settings.roi, preset=settings.preset, assess=True)


def _stored_templates(settings: Settings, data: FeatureSet, title: str) -> Array:
    """Give the templates of a feature file, which must have been made as the gallery's are."""
    method = next((one for one in data.features if one and same_features(one, settings.method)), None)
    if data.roi is None or method is None:
        raise InputError(f"{title} does not hold {settings.method.name} with the gallery's parameters")
    if method is not settings.method:
        settings.check_unedited(method)
    theirs, ours = (replace(roi, mode=roi.mode or "none") for roi in (data.roi, settings.roi))
    templates, prototype = np.asarray(data.features[method][:]), settings.prototype
    same_form = templates.dtype == prototype.dtype and templates.shape[1:] == prototype.shape[1:]
    if theirs != ours or data.preset != settings.preset or not same_form:
        raise InputError(
            f'{title} was not made as the gallery is, with roi="{ours.mode}", size={ours.size}, window={ours.window} '
            f'and preset="{settings.preset}"; extract it again'
        )
    if not data.assessed:
        log.warning(_UNJUDGED, title)
    return templates


def as_stored(members: Members, new: NewHands) -> NewHands:
    """Give each identity the spelling that it has in the gallery or, if it is new, its plain spelling."""
    typed = new.labels.identities.tolist()
    stored = {name: plain_name(name) if isinstance(name, str) else name for name in typed}
    stored |= {name: members.identities(rows)[0] for name, rows in members.rows_by_name(list(stored)).items()}
    return new._replace(labels=new.labels._replace(identities=np.array([stored[name] for name in typed], object)))


def enrol(members: Members, new: NewHands, check: bool, exhaustive: bool) -> Enrolment:
    """Add the templates that pass the checks. If it raises, the caller must undo the changes."""
    count, risk = len(members), members.risk
    labels, templates = _not_yet_held(members, new)
    faults: dict[int, tuple[str, Any]] = {}
    if len(templates):
        members.add(labels, templates)
        faults = _Checks(members, risk, count).faults(exhaustive) if check else {}
    refused = [
        Refusal(labels.identities[row - count], labels.images[row - count], _MESSAGES[code], code, other)
        for row, (code, other) in faults.items()
    ]
    if refused and new.all_or_none:
        identity, _, reason, code, other = refused[0]
        images = ", ".join(one.image for one in refused if one.code == code)
        raise EnrolmentError(f"{identity} is not enrolled: {images}: {reason}", code, other)
    if refused:
        members.drop(np.array(sorted(faults)))
    counts = Counter(members.identities(slice(count, None)))
    unused = sorted([*new.unusable, *refused], key=lambda one: (str(one.identity), one.image))
    return Enrolment(dict(sorted(counts.items(), key=str)), unused)


def _not_yet_held(members: Members, new: NewHands) -> tuple[Labels, Array]:
    """Leave out the templates that their identity has already, so that an enrolment can be repeated after a crash."""
    names, templates = new.labels.identities, new.templates
    known, keep = members.rows_by_name(list(dict.fromkeys(names))), np.ones(len(names), bool)
    for row, name in enumerate(names.tolist() if known else ()):
        if name in known and members.identities(known[name])[0] == name:
            held = members.templates(known[name]).astype(templates.dtype, copy=False)
            # An earlier release may have made another template of the same ROI.
            has_roi = new.labels.digests["roi"][row] in members.labels.digests["roi"][known[name]]
            keep[row] = not has_roi and templates[row].tobytes() not in {template.tobytes() for template in held}
    return new.labels.take(keep), templates if keep.all() else templates[keep]


class _Checks:
    """Examines the rows from `count` on, which are new. `risk` is that of the gallery before they came."""

    def __init__(self, members: Members, risk: Risk, count: int) -> None:
        if not risk.known:  # the new rows must be used, although any duplicates are among them
            risk = members.risk_with_decoys
            if risk.identities < _FEWEST_FOR_A_MEDIAN:
                risk = risk._replace(distances=risk.distances[:0], errors=risk.errors[:0])
        self.members, self.risk, self.count = members, risk, count
        is_elastic = type(members.matcher.method) is Elastic and members.decoy_sources is not None
        self.wide = _WideSearch(members) if is_elastic else None
        self.limit = -math.inf if members.normalised else 0.0  # of a duplicate; this is the distance of a copy
        if risk.known:
            self.limit = max(risk.threshold(_DUPLICATE_FPIR * risk.templates / len(members)), self.limit)
        else:
            log.warning(_UNCHECKED, FEWEST_IDENTITIES)

    def faults(self, exhaustive: bool) -> dict[int, tuple[str, Any]]:
        """Give the code of each row that must go and, for a duplicate, the hand's earlier name, which stays."""
        members, new = self.members, np.arange(self.count, len(self.members))
        hands = np.split(new, np.flatnonzero(np.diff(members.ids[self.count :])) + 1)
        faults: dict[int, tuple[str, Any]] = {}
        for rows in hands if self.risk.known else ():
            mismatched, code = self._mismatched(rows)
            faults |= dict.fromkeys(mismatched.tolist(), (code, None))
        screen = None if exhaustive else members.screen
        pair_ns = screen.rough_ns + ENROLMENT_SHARE * screen.pair_ns if screen else members.matcher.pair_ns
        if (seconds := (len(members) ** 2 - self.count**2) / 2 * pair_ns / 1e9) > _LONG_SECONDS:
            log.warning("Looking for hands under two names takes %.0f minutes; check=False skips it.", seconds / 60)
        listed = _SHORT_LIST if len(members) < _MANY_TEMPLATES else _SHORTER_LIST
        distances, others = members.nearest_earlier(new, listed, exhaustive)
        distances[np.isin(others, list(faults))] = np.inf
        for rows in hands:
            rows = rows[[row not in faults for row in rows.tolist()]]
            if (same := self._same_hand(rows, distances[rows - self.count], others[rows - self.count])) is not None:
                fault = faults.get(same) or ("duplicate", members.identities([same])[0])
                faults |= dict.fromkeys(rows.tolist(), fault)
        return faults

    def _mismatched(self, rows: Array) -> tuple[Array, str]:
        """Find the new rows of one identity that show another hand, and give the code of their refusal.

        An image is kept if a chain of matches leads from it to the identity's earlier rows or, if there are none, to
        most of the new ones.
        """
        members, risk = self.members, self.risk
        is_known = members.first_rows[rows[0]] < self.count
        held = np.flatnonzero(members.ids[: self.count] == members.ids[rows[0]]) if is_known else rows[:0]
        if (size := len(every := np.append(held, rows))) == 1:
            return rows[:0], "mixed"
        limit = risk.claim_threshold(_ONE_HAND_FMR, size - 1)
        if not (risk.decoys or self.wide):  # an extrapolated tail alone would refuse many honest images
            limit = max(limit, float(np.median(risk.distances)))
        linked = (members.scores(every, every) <= limit) | np.eye(size, dtype=bool)
        linked[: len(held), : len(held)] = True
        if (groups := _groups(linked)).any() and self.wide:
            some = np.arange(size)[-_MOST_WIDE:]
            linked[np.ix_(some, some)] |= self.wide.scores(every[some], every[some]) <= self.wide.threshold(size - 1)
            groups = _groups(linked)
        if is_known:
            return rows[groups[len(held) :] != 0], "foreign"
        sizes = np.bincount(groups)
        return rows[groups != sizes.argmax()] if 2 * sizes.max() > size else rows, "mixed"

    def _same_hand(self, rows: Array, distances: Array, others: Array) -> int | None:
        """Find an earlier template of the hand in `rows`, among the nearest `others` of each of them."""
        if (same := self._nearest_within(self.limit, rows, distances, others)) is not None or not self.wide:
            return same
        order = np.argsort(distances, axis=None)[: np.count_nonzero(distances < np.inf)]
        if not len(nearest := np.array(list(dict.fromkeys(others.flat[order].tolist()))[: others.shape[1]])):
            return None
        rows, risk = rows[evenly(len(rows), _MOST_WIDE_PROBES)], self.risk
        distances = self.wide.scores(rows, nearest)
        limit = risk.decoys.mean if risk.decoys and not risk.has_tail else risk.threshold(_WIDE_FPIR)
        if distances.min() > limit:  # most new hands end here, before any decoy is made
            return None
        limit = min(limit, self.wide.threshold(len(rows) * len(self.members)))
        return self._nearest_within(limit, rows, distances, np.broadcast_to(nearest, distances.shape))

    def _nearest_within(self, limit: float, rows: Array, distances: Array, others: Array) -> int | None:
        """Find the nearest of `others` that matches its row. A copy always does."""
        for place in np.argsort(least := distances.min(axis=1))[: np.count_nonzero(least <= limit)]:
            other, template = int(others[place, distances[place].argmin()]), self.members.templates(rows[[place]])
            if least[place] == 0 or least[place] <= limit - self.members.margin(template, other):
                return other
        return None


def _groups(linked: Array) -> Array:
    """For each image, give the lowest one that links lead to."""
    groups = np.arange(len(linked))
    while not np.array_equal(groups, lower := np.where(linked, groups, len(linked)).min(axis=1)):
        groups = lower
    return groups


class _WideSearch:
    """Scores a few templates of `elastic` with the search of `elastic-wide`.

    Two loosely cut ROIs of one hand can differ by more than `elastic` searches. A gallery keeps no images, so the wide
    search gets its views by turning and scaling the bits of the upright view. That loses little accuracy.
    """

    def __init__(self, members: Members) -> None:
        method = members.matcher.method
        assert isinstance(method, Elastic)
        self._members, self._method, self._grid = members, method, method.grid_of(members.references.like.dtype)
        self._wide, self._matcher = _widened(method, self._grid)

    def _converted(self, narrow: Array) -> Array:
        upright = self._method._unpacked(narrow)[:, self._method.views // 2].view(np.uint8)
        views = rotated(upright.reshape(-1, *self._grid), *zip(*self._wide._views(), strict=True)) > 0.5
        planes = packed_cells(views.reshape(len(narrow), -1, *views.shape[1:]))
        templates = np.zeros(len(narrow), template_type(self._wide, self._grid))
        self._wide.packed_bits(templates)[:], templates["weight"] = planes.swapaxes(1, 2), narrow["weight"]
        return templates

    def scores(self, rows: Array, columns: Array) -> Array:
        return self._matcher.at_once(*(self._converted(self._members.templates(some)) for some in (rows, columns)))

    @cached_property
    def _decoys(self) -> Decoys:
        """They are moved nearer by as much as the gallery's strangers lie nearer than its own decoys predict."""
        assert self._members.decoy_sources is not None
        decoys = Decoys.of(self._matcher, self._converted(self._members.decoy_sources))
        return decoys._replace(mean=decoys.mean - self._members.risk_with_decoys.shared)

    def threshold(self, tries: int) -> float:
        """Give a distance within which a stranger seldom comes of any of this many templates."""
        return self._decoys.threshold(_WIDE_DECOY_RISK, tries)


@lru_cache(maxsize=4)
def _widened(method: Elastic, grid: tuple[int, int]) -> tuple[ElasticWide, Matcher]:
    wide = ElasticWide(preset=method.preset, orientations=method.orientations)
    wide = wide.changed(shift=max(wide.shift * min(*grid, _USUAL_CELLS) // _USUAL_CELLS, 1))
    return wide, Comparison(wide).matcher(np.zeros(1, template_type(wide, grid)))[0]
