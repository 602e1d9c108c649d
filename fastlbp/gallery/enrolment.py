"""Adding hands to a gallery, from captures, a database or a feature file, and the reasons to refuse them."""

import logging
import math
import unicodedata
from collections import Counter
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from fastlbp.arrays import Array
from fastlbp.captures.acquiring import Acquisition
from fastlbp.datasets.dataset import Dataset, read_bytes, with_landmarks
from fastlbp.datasets.labels import plain_name
from fastlbp.errors import InputError
from fastlbp.gallery.members import Labels, Members
from fastlbp.gallery.risk import FEWEST_IDENTITIES, Risk
from fastlbp.gallery.settings import Settings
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

log = logging.getLogger("fastlbp")


class Refusal(NamedTuple):
    """An `image` that was not enrolled, with its `identity` and the `reason`.

    Examples
    --------
    >>> fastlbp.Refusal("eve", "eve/1.bmp", "the hand is already enrolled as ann").identity
    'eve'
    """

    identity: str
    image: str
    reason: str


class Enrolment(NamedTuple):
    """What `Gallery.enrol_database` gives.

    `enrolled` counts the new templates of each identity, and `refused` has a `Refusal` for each other image.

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


def from_images(settings: Settings, identity: str, images: Any, channels: str | None, landmarks: Any) -> Application:
    """Read the captures of one hand. Any that cannot be used is an error."""
    identity = checked_name(identity)
    if not (images := each_image(images)):
        raise InputError(f"{identity} is not enrolled: there are no images")
    probes = settings.probes(images, channels, landmarks)
    acquired = probes.acquired()
    names, templates, reasons = acquired.templates(settings.method, settings.prototype)
    if unusable := [f"{name} cannot be used: {why}" for name, why in zip(names, reasons, strict=True) if why]:
        raise InputError(f"{identity} is not enrolled: " + "\n  ".join(unusable))
    files = [xxh3_128_digest(one.content) if isinstance(one.content, bytes) else b"" for one in probes.captures]
    labels = Labels.of([identity] * len(images), names, acquired.regions.digests, files)
    return Application(labels, templates, [], all_or_none=True)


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
    return Application(labels.take(order), templates[order], unusable, all_or_none=False)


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
    """The captures need not have been judged: a flaw makes strangers match only if the probe has it too."""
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


def enrol(members: Members, application: Application, check: bool) -> Enrolment:
    """Add the templates that pass the checks. If it raises, the caller must undo the changes."""
    count, risk = len(members), members.current_risk
    labels, templates = _not_yet_held(members, application)
    reasons: dict[int, str] = {}
    if len(templates):
        members.add(labels, templates)
        reasons = _reasons_to_refuse(members, risk, count) if check else {}
    refused = [Refusal(labels.identities[row - count], labels.images[row - count], why) for row, why in reasons.items()]
    if refused and application.all_or_none:
        by_reason: dict[str, list[str]] = {}
        for refusal in refused:
            by_reason.setdefault(refusal.reason, []).append(refusal.image)
        lines = [f"{', '.join(images)}: {reason}" for reason, images in by_reason.items()]
        raise InputError(f"{refused[0].identity} is not enrolled: " + "\n  ".join(lines))
    if refused:
        members.drop(np.array(list(reasons)))
    counts = Counter(members.identities(slice(count, None)))
    return Enrolment(dict(sorted(counts.items(), key=str)), sorted([*application.unusable, *refused]))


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


def _reasons_to_refuse(members: Members, risk: Risk, count: int) -> dict[int, str]:
    """Say, by row, why the rows from `count` on must go. `risk` is that of the gallery before they came."""
    if not risk.known:  # the new rows must tell, though any duplicates are among them
        risk = members.measured_risk(modelled=math.inf)
        if risk.identities < _FEWEST_TO_OUTVOTE:
            risk = risk._replace(distances=risk.distances[:0], errors=risk.errors[:0])
    copies = -math.inf if members.normalised else 0.0  # the distance of one image enrolled twice
    if not risk.known:
        log.warning("Only copies are told from other hands until %s identities are enrolled.", FEWEST_IDENTITIES)
        return _duplicates(members, count, copies, {})
    reasons: dict[int, str] = {}
    for rows in np.split(np.arange(count, len(members)), np.flatnonzero(np.diff(members.ids[count:])) + 1):
        reasons |= _not_one_hand(members, risk, rows, count)
    limit = risk.threshold(_DUPLICATE_FPIR * risk.templates / len(members))
    return dict(sorted((_duplicates(members, count, max(limit, copies), reasons) | reasons).items()))


def _not_one_hand(members: Members, risk: Risk, rows: Array, count: int) -> dict[int, str]:
    """An image belongs if matches lead from it to the identity's earlier rows or, with none, to most of the others."""
    is_known = members.first_rows[rows[0]] < count
    held = np.flatnonzero(members.ids[:count] == members.ids[rows[0]]) if is_known else rows[:0]
    if (size := len(held) + len(rows)) == 1:
        return {}
    limit = risk.claim_threshold(_ONE_HAND_FMR, size - 1)
    if risk.decoys is None:  # an extrapolated tail errs towards rejection, which here is not the safe side
        limit = max(limit, float(np.median(risk.distances)))
    linked = (members.scores(np.append(held, rows), np.append(held, rows)) <= limit) | np.eye(size, dtype=bool)
    linked[: len(held), : len(held)] = True
    groups = np.arange(size)  # for each image, the lowest one that it is linked to
    while not np.array_equal(groups, lower := np.where(linked, groups, size).min(axis=1)):
        groups = lower
    if is_known:
        reason = f"it is not of the hand that is enrolled as {members.identities(held)[0]}"
        return dict.fromkeys(rows[groups[len(held) :] != 0].tolist(), reason)
    sizes = np.bincount(groups)
    odd = rows[groups != sizes.argmax()] if 2 * sizes.max() > size else rows
    return dict.fromkeys(odd.tolist(), "the images are not of one hand: it does not match most of the others")


def _duplicates(members: Members, count: int, limit: float, refused: dict[int, str]) -> dict[int, str]:
    """Find the new hands that are there under another name. Of two names, the earlier stays."""
    ids = members.ids
    seconds = (len(ids) ** 2 - count**2) / 2 * members.matcher.pair_ns / 1e9
    if seconds > _LONG_SECONDS:
        log.warning("Looking for hands under two names takes some %.0f minutes; check=False skips it.", seconds / 60)
    gone = np.isin(np.arange(len(ids)), list(refused))
    twins: dict[int, tuple[float, int]] = {}  # by identity, the distance and row of the nearest earlier template
    for rows in members.batches(np.flatnonzero(~gone)[count:]):
        for row, scores in zip(rows.tolist(), members.scores(rows, slice(rows[-1] + 1)), strict=True):
            near = np.flatnonzero(scores[:row] <= limit)
            if not len(near := near[(ids[near] != ids[row]) & ~gone[near]]):
                continue
            other = near[scores[near].argmin()]
            if scores[other] == 0 or scores[other] <= limit - members.margin(members.templates(np.array([row])), other):
                twins[ids[row]] = min(twins.get(ids[row], (np.inf, 0)), (scores[other], other))
                gone[count:] |= ids[count:] == ids[row]
    names = {own: members.identities(np.array([row]))[0] for own, (_, row) in twins.items()}
    rows_of_twins = count + np.flatnonzero(np.isin(ids[count:], list(twins)))
    return {row: f"the hand is already enrolled as {names[ids[row]]}" for row in rows_of_twins.tolist()}
