"""Adding hands to a gallery, and the reasons to refuse them."""

import logging
import math
from typing import NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.evaluation.risk import FEWEST_IDENTITIES, Risk
from fastlbp.gallery.contents import Contents
from fastlbp.gallery.entries import Entries
from fastlbp.gallery.ledger import Ledger

_DUPLICATE_FPIR = 0.001  # how often a new hand's image may be taken for one that is there
_ONE_HAND_FMR = 0.01  # how often another hand's image may pass for this one's
_FEWEST_TO_OUTVOTE = 10  # identities, whose median score a few duplicates do not move
_LONG_SECONDS = 120

log = logging.getLogger("fastlbp")


class Refusal(NamedTuple):
    identity: str
    image: str
    reason: str


class Enrolment(NamedTuple):
    """What `Gallery.enrol_database` gives."""

    enrolled: dict[str, int]  # by identity, how many templates were added
    refused: list[Refusal]  # each image that was left out


def enrolled(ledger: Ledger, entries: Entries, check: bool) -> Enrolment:
    """While the ledger is `writing`. The `entries` of an identity stand together."""
    contents, before = ledger.contents, ledger.risk
    count, entries = len(contents), _not_yet_held(contents, entries)
    if not len(entries.templates):
        return Enrolment({}, [])
    ledger.add(entries)
    reasons = _reasons(ledger, before, count, entries.templates) if check else {}
    refused = [Refusal(*contents.label(row), reason) for row, reason in sorted(reasons.items())]
    added = np.delete(entries.identities, [row - count for row in reasons])
    if reasons:
        ledger.drop(np.array(list(reasons)))
    names, counts = np.unique(added.astype(str), return_counts=True)
    return Enrolment(dict(zip(names.tolist(), counts.tolist(), strict=True)), refused)


def _not_yet_held(contents: Contents, entries: Entries) -> Entries:
    """So that an enrolment can be repeated after a crash, when nobody knows whether it was kept."""
    again = set(entries.identities.tolist()).intersection(contents.labels())
    if not again:
        return entries
    rows = np.array([row for row, name in enumerate(contents.labels()) if name in again])
    held = {(contents.label(row)[0], one.tobytes()) for row, one in zip(rows, contents.templates(rows), strict=True)}
    pairs = zip(entries.identities, entries.templates, strict=True)
    return entries.take(np.array([(name, one.tobytes()) not in held for name, one in pairs]))


def _reasons(ledger: Ledger, before: Risk, count: int, templates: Array) -> dict[int, str]:
    """By row, why those from `count` on must go. `templates` are theirs."""
    contents, risk = ledger.contents, before
    if not before.known:  # the new rows must tell, though any duplicates are among them
        risk = ledger.measured_risk(modelled=math.inf)
        if risk.identities < _FEWEST_TO_OUTVOTE:
            risk = risk._replace(distances=risk.distances[:0], errors=risk.errors[:0])
    if not risk.known:
        message = "Under %s, only copies are told from other hands until %s identities are enrolled."
        log.warning(message, ledger.settings.method.name, FEWEST_IDENTITIES)
    groups = np.split(np.arange(count, len(contents)), np.flatnonzero(np.diff(contents.ids[count:])) + 1)
    reasons: dict[int, str] = {}
    for rows in groups if risk.known else ():
        held = np.flatnonzero(contents.ids[:count] == contents.ids[rows[0]])
        reasons |= _not_one_hand(contents, risk, rows, templates[rows - count], held)
    limit = max(risk.threshold(_DUPLICATE_FPIR * risk.templates / len(contents)), 0) if risk.known else 0
    return reasons | _duplicates(contents, groups, templates, limit, set(reasons))


def _not_one_hand(contents: Contents, risk: Risk, rows: Array, templates: Array, held: Array) -> dict[int, str]:
    """An image belongs if matches lead from it to the identity's `held` rows or, with none, to most of the others."""
    matcher, templates = contents.settings.matcher, np.concatenate([contents.templates(held), templates])
    if (size := len(templates)) == 1:
        return {}
    scores = matcher.score(matcher.probes(templates), matcher.gallery(templates), (size, size), size)
    limit = risk.claim_threshold(_ONE_HAND_FMR, size - 1)
    if risk.decoys is None:  # an extrapolated tail errs towards rejection, which here is not the safe side
        limit = max(limit, float(np.median(risk.distances)))
    linked = (scores <= limit) | np.eye(size, dtype=bool)
    linked[: len(held), : len(held)] = True
    hands = np.arange(size)  # each image's lowest linked one
    while not np.array_equal(hands, lower := np.where(linked, hands, size).min(axis=1)):
        hands = lower
    if len(held):
        reason = f"it is not of the hand that is enrolled as {contents.label(rows[0])[0]}"
        return dict.fromkeys(rows[hands[len(held) :] != 0].tolist(), reason)
    sizes = np.bincount(hands)
    odd = rows[hands != sizes.argmax()] if 2 * sizes.max() > size else rows
    return dict.fromkeys(odd.tolist(), "the images are not of one hand: it does not match most of the others")


def _duplicates(
    contents: Contents, groups: list[Array], templates: Array, limit: float, refused: set[int]
) -> dict[int, str]:
    """Of two names for one hand, the earlier stays."""
    count, ids = groups[0][0], contents.ids
    seconds = len(templates) * (count + len(templates) / 2) * contents.settings.matcher.pair_ns / 1e9
    if seconds > _LONG_SECONDS:
        log.warning("Looking for hands under two names takes some %.0f minutes; check=False skips it.", seconds / 60)
    gone = np.isin(np.arange(len(ids)), list(refused))
    nearest: dict[int, tuple[float, int]] = {}  # by identity, a distance and a row
    for rows in contents.batches(np.flatnonzero(~gone)[count:]):
        scores = contents.scores(templates[rows - count], int(rows[-1]) + 1)
        for row, line in zip(rows.tolist(), scores, strict=True):
            near = np.flatnonzero(line[:row] <= limit)
            if len(near := near[(ids[near] != ids[row]) & ~gone[near]]):
                other = near[line[near].argmin()]
                nearest[ids[row]] = min(nearest.get(ids[row], (np.inf, 0)), (line[other], other))
                gone[count:] |= ids[count:] == ids[row]
    return {
        row: f"the hand is already enrolled as {contents.label(nearest[ids[row]][1])[0]}"
        for rows in groups
        if ids[rows[0]] in nearest
        for row in rows.tolist()
        if row not in refused
    }
