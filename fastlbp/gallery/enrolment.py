"""Adding hands to a gallery, from captures, a database or a feature file, and the reasons to refuse them."""

import logging
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from fastlbp.arrays import Array
from fastlbp.captures.acquiring import Acquisition, Capture
from fastlbp.captures.quality.assessment import Flaw
from fastlbp.captures.roi import is_photograph
from fastlbp.datasets.dataset import Dataset, read_bytes, with_landmarks
from fastlbp.datasets.labels import plain_name
from fastlbp.errors import EnrolmentError, InputError
from fastlbp.gallery.members import Labels, Members
from fastlbp.gallery.risk import FEWEST_IDENTITIES, Risk, evenly
from fastlbp.gallery.settings import Settings
from fastlbp.gallery.wide import WideSearch
from fastlbp.keywords import advice
from fastlbp.methods.choice import same_features
from fastlbp.store.features import FeatureSet
from fastlbp.store.probes import each_image, faults_of, refuse_folder_options
from fastlbp.store.reader import Reader, holds_features, title_of

_LONGEST_NAME = 256
_DUPLICATE_FPIR = 0.001  # how often a new hand's image may be taken for one that is there
_ONE_HAND_FMR = 0.01  # how often another hand's image may pass for this one's
_FEWEST_TO_OUTVOTE = 10  # identities, whose median score a few duplicates do not move
_LONG_SECONDS = 120
# The nearest templates, among which a hand's other name is looked for. Among many templates, a mate that is not one of
# the first few is too far for the wide search too.
_SHORT_LIST, _SHORTER_LIST, _MANY_TEMPLATES = 64, 16, 2000
_MOST_WIDE_PROBES = 4  # of a new hand's templates
_DOUBTFUL_FPIR = 0.3  # strangers lie farther under the wide search, and seldom come within `elastic`'s limit for this
_MOST_WIDE = 64  # templates of one identity that the wide search compares
_LOOKED_AT = 3  # images, in which a whole hand is looked for

_MESSAGES = {
    "mixed": "the images are not of one hand: it does not match most of the others",
    "foreign": "it is not of the hand that is enrolled under this name",
    "duplicate": "the hand is already enrolled under another name",
}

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


class Application(NamedTuple):
    """Templates that are offered to a gallery. Those of one identity stand together."""

    labels: Labels
    templates: Array
    unusable: list[Refusal]
    cut: str | None
    all_or_none: bool


def checked_name(identity: object) -> str:
    """Give a name in the form in which it is stored."""
    if isinstance(identity, str) and len(identity) > _LONGEST_NAME:
        raise InputError(f"an identity has at most {_LONGEST_NAME} characters, not {len(identity):,}")
    if isinstance(identity, str) and (identity.isprintable() or not _has_control_characters(identity)):
        name = plain_name(identity)
        if any(letter.isprintable() and letter != " " for letter in name):
            return name
    raise InputError(f"an identity is a name of printable text, not {identity!r}")


def _has_control_characters(text: str) -> bool:
    return any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text)


def from_images(
    settings: Settings, identity: str, images: Any, channels: str | None, landmarks: Any, first: bool
) -> Application:
    """Read the captures of one hand, of which at least one must be usable. `first` is for a gallery's first hands."""
    identity, probes = checked_name(identity), settings.probes(each_image(images), channels, landmarks)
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
    return Application(labels.take(usable), templates[usable], unusable, settings.cut(landmarks is not None), True)


def _refuse_photographs(acquisition: Acquisition, captures: Iterable[Capture]) -> None:
    """Where no ROI mode was stated, look more closely for whole hands than the judgement can afford to."""
    names, reasons = [], []
    for capture in captures if acquisition.roi.mode is None else ():
        with suppress(InputError):  # the capture has been listed as unreadable
            reasons.append(Flaw.WHOLE_HAND.value if is_photograph(capture.picture()) else None)
            names.append(capture.name)
    acquisition.refuse_whole_hands(names, reasons)


def from_database(settings: Settings, data: Any, reader: Reader) -> Application:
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
    return Application(labels.take(order), templates[order], unusable, settings.cut(extracted.by_landmarks), False)


class _DatasetForDecisions(Dataset):
    """No threshold holds for a whole hand that stands for an ROI, so here it fails."""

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
    """The captures need not have been judged. A decision looks out for a template with a pattern."""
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
    return templates


def enrol(members: Members, application: Application, check: bool, exhaustive: bool) -> Enrolment:
    """Add the templates that pass the checks. If it raises, the caller must undo the changes."""
    count, risk = len(members), members.current_risk
    labels, templates = _not_yet_held(members, application)
    faults: dict[int, tuple[str, Any]] = {}
    if len(templates):
        members.add(labels, templates)
        faults = _Checks(members, risk, count, exhaustive).faults() if check else {}
    refused = [
        Refusal(labels.identities[row - count], labels.images[row - count], _MESSAGES[code], code, other)
        for row, (code, other) in faults.items()
    ]
    if refused and application.all_or_none:
        identity, _, reason, code, other = refused[0]
        images = ", ".join(one.image for one in refused if one.code == code)
        raise EnrolmentError(f"{identity} is not enrolled: {images}: {reason}", code, other)
    if refused:
        members.drop(np.array(sorted(faults)))
    counts = Counter(members.identities(slice(count, None)))
    unused = sorted([*application.unusable, *refused], key=lambda one: (str(one.identity), one.image))
    return Enrolment(dict(sorted(counts.items(), key=str)), unused)


def _not_yet_held(members: Members, application: Application) -> tuple[Labels, Array]:
    """Leave out the templates that their identity has already, so that an enrolment can be repeated after a crash."""
    names, templates = application.labels.identities.copy(), application.templates
    known, new = members.known_among(list(dict.fromkeys(names))), np.ones(len(names), bool)
    for row, name in enumerate(names.tolist() if known else ()):
        if name in known:
            held = members.templates(known[name]).astype(templates.dtype, copy=False)
            new[row] = templates[row].tobytes() not in {template.tobytes() for template in held}
            names[row] = members.identities(known[name])[0]
    return application.labels._replace(identities=names).take(new), templates if new.all() else templates[new]


class _Checks:
    """Examines the rows from `count` on, which are new. `risk` is that of the gallery before they came."""

    def __init__(self, members: Members, risk: Risk, count: int, exhaustive: bool) -> None:
        if not risk.known:  # the new rows must tell, though any duplicates are among them
            risk = members.measured_risk(modelled=math.inf)
            if risk.identities < _FEWEST_TO_OUTVOTE:
                risk = risk._replace(distances=risk.distances[:0], errors=risk.errors[:0])
        self.members, self.risk, self.count, self.exhaustive = members, risk, count, exhaustive
        self.wide = WideSearch.of(members) if risk.known else None
        self.listed = _SHORT_LIST if len(members) < _MANY_TEMPLATES else _SHORTER_LIST
        self.limit = -math.inf if members.normalised else 0.0  # of a duplicate; this is the distance of a copy
        if risk.known:
            self.limit = max(risk.threshold(_DUPLICATE_FPIR * risk.templates / len(members)), self.limit)
        else:
            log.warning("Only copies are told from other hands until %s identities are enrolled.", FEWEST_IDENTITIES)

    def faults(self) -> dict[int, tuple[str, Any]]:
        """Give the code of each row that must go and, for a duplicate, the hand's earlier name, which stays."""
        members, new = self.members, np.arange(self.count, len(self.members))
        hands = np.split(new, np.flatnonzero(np.diff(members.ids[self.count :])) + 1)
        faults: dict[int, tuple[str, Any]] = {}
        for rows in hands if self.risk.known else ():
            odd, code = self._odd_rows(rows)
            faults |= dict.fromkeys(odd.tolist(), (code, None))
        seconds = (len(members) ** 2 - self.count**2) / 2 * members.pair_ns(self.exhaustive) / 1e9
        if seconds > _LONG_SECONDS:
            log.warning("Looking for hands under two names takes %.0f minutes; check=False skips it.", seconds / 60)
        distances, others = members.nearest_earlier(new, self.listed, self.exhaustive)
        distances[np.isin(others, list(faults))] = np.inf
        for rows in hands:
            rows = rows[[row not in faults for row in rows.tolist()]]
            if (twin := self._twin(rows, distances[rows - self.count], others[rows - self.count])) is not None:
                fault = faults.get(twin) or ("duplicate", members.identities(np.array([twin]))[0])
                faults |= dict.fromkeys(rows.tolist(), fault)
        return faults

    def _odd_rows(self, rows: Array) -> tuple[Array, str]:
        """An image belongs if matches lead from it to the identity's earlier rows or, with none, to most others."""
        members, risk = self.members, self.risk
        is_known = members.first_rows[rows[0]] < self.count
        held = np.flatnonzero(members.ids[: self.count] == members.ids[rows[0]]) if is_known else rows[:0]
        if (size := len(every := np.append(held, rows))) == 1:
            return rows[:0], "mixed"
        limit = risk.claim_threshold(_ONE_HAND_FMR, size - 1)
        if not (risk.decoys or self.wide):  # an extrapolated tail errs towards rejection, and nothing else will help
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

    def _twin(self, rows: Array, distances: Array, others: Array) -> int | None:
        """Find an earlier template of the hand in `rows`, among the nearest `others` of each of them."""
        if (twin := self._nearest_within(self.limit, rows, distances, others)) is not None or not self.wide:
            return twin
        order = np.argsort(distances, axis=None)[: np.count_nonzero(distances < np.inf)]
        if not len(nearest := np.array(list(dict.fromkeys(others.flat[order].tolist()))[: self.listed])):
            return None
        rows, risk = rows[evenly(len(rows), _MOST_WIDE_PROBES)], self.risk
        distances = self.wide.scores(rows, nearest)
        limit = risk.decoys.mean if risk.decoys and not risk.has_tail else risk.threshold(_DOUBTFUL_FPIR)
        if distances.min() > limit:  # as it is for most new hands, which spares the decoys
            return None
        limit = min(limit, self.wide.threshold(len(rows) * len(self.members)))
        return self._nearest_within(limit, rows, distances, np.broadcast_to(nearest, distances.shape))

    def _nearest_within(self, limit: float, rows: Array, distances: Array, others: Array) -> int | None:
        """Find the nearest of `others` that is a match to its row. A copy always is."""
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
