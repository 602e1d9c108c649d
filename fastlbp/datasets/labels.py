"""What every way of labelling a database returns."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastlbp.datasets.listing import printable, some
from fastlbp.datasets.sessions import same_sessions
from fastlbp.datasets.vocabulary import Part

MISSING = re.compile(r"|nan|NaN|NaT|None|NA|<NA>|NULL|null|#?N/A|n/a|#[A-Z/0]+[!?]|[-?]+")
"""What tables hold in place of a value. As a label, it would pool strangers."""

_FULL_OR_HALF_WIDTH = re.compile("[\uff01-\uffee]+")
# A soft hyphen, a space of no width, marks of direction and a byte order mark come along when a name is pasted.
# U+200C and U+200D are not among them, since Persian and Indian scripts spell with those.
_INVISIBLE = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")

log = logging.getLogger("fastlbp")


def plain_name(text: str) -> str:
    """The form in which a name is stored and shown. Letter case is kept.

    Accents are joined to their letters (macOS stores them apart), full-width letters and digits become ordinary ones,
    invisible marks are dropped, and words are parted by one space.
    """
    if not text.isascii():
        text = _INVISIBLE.sub("", printable(text))
        text = _FULL_OR_HALF_WIDTH.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
        text = unicodedata.normalize("NFC", text)
    return " ".join(text.split())


def name_key(text: str) -> str:
    """What two names are compared by: the plain name, without letter case and with the digits of any script as 0-9."""
    key = plain_name(text).casefold()
    if key.isascii():
        return key
    return re.sub(r"\d", lambda digit: str(int(digit[0])), unicodedata.normalize("NFC", key))


class Labelled(NamedTuple):
    """One entry for each image. `names` is None only for a manifest without paths."""

    names: list[str] | None
    labels: NDArray[np.str_]
    sessions: NDArray[np.str_] | None
    sides: NDArray[np.str_] | None


def labelled(
    names: list[str] | None, identities: Sequence[str], sessions: Sequence[str], parts: Sequence[Part]
) -> Labelled:
    """Give each person and session one spelling, and each hand, finger and aspect a label of its own.

    Empty columns become None.
    """
    labels = _respelled(identities, _same_people)
    sides = [part.get("side", "") for part in parts]
    if any(sides):
        labels = _joined(labels, sides)
    for kind in ("finger", "aspect"):
        values = _respelled([part.get(kind, "") for part in parts], _same_names)
        if len(set(values)) > 1:
            labels = _joined(labels, values)
    return Labelled(
        names,
        np.array(labels, str),
        np.array(_respelled(sessions, same_sessions), str) if any(sessions) else None,
        np.array(sides, str) if any(sides) else None,
    )


def _joined(labels: list[str], values: list[str]) -> list[str]:
    return [f"{label}_{value}" if value else label for label, value in zip(labels, values, strict=True)]


def _respelled(values: Sequence[str], choose: Callable[[list[str]], dict[str, str]]) -> list[str]:
    clean = {value: plain_name(value) for value in dict.fromkeys(values)}
    chosen = choose(list(dict.fromkeys(clean.values())))
    return [chosen[clean[value]] for value in values]


def _same_names(names: list[str]) -> dict[str, str]:
    first: dict[str, str] = {}
    whole = {name: re.sub(r"^([0-9]+)\.0$", r"\1", name) for name in names}  # as a column of floats is written
    return {name: first.setdefault(name_key(whole[name]), whole[name]) for name in names}


def _same_people(names: list[str]) -> dict[str, str]:
    chosen = _same_names(names)
    if merged := _alike(names, name_key):
        log.warning("Labels that differ only in case are read as one: %s", some(merged, 3))
    if apart := _alike(dict.fromkeys(chosen.values()), lambda name: re.sub(r"(?<![\d.])0+(?=\d)", "", name)):
        log.warning("Labels that differ only in leading zeros are different identities: %s", some(apart, 3))
    return chosen


def _alike(names: Iterable[str], key: Callable[[str], str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return [" and ".join(group) for group in groups.values() if len(group) > 1]
