"""Labels: one spelling for each name, and the words that say which hand, finger or side of a hand is shown."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastlbp.datasets.listing import printable, some
from fastlbp.datasets.sessions import same_sessions

MISSING = re.compile(r"|nan|NaN|NaT|None|NA|<NA>|NULL|null|#?N/A|n/a|#[A-Z/0]+[!?]|[-?]+")
"""What tables hold in place of a value. As a label, it would make different hands one identity."""

_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_POINT_ZERO = re.compile(r"^([0-9]+)\.0+$")
_FULL_OR_HALF_WIDTH = re.compile("[\uff01-\uffee]+")
# A pasted name can bring a soft hyphen, a zero-width space, direction marks or other invisible marks with it.
# U+200C and U+200D are not among them, since Persian and Indian scripts spell with those.
_INVISIBLE = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\u3164\ufe0e\ufe0f\ufeff]")

Part = dict[str, str]
"""A side, a finger, the number of a hand or finger, and an aspect, or some of them. Each tells identities apart."""

_KINDS = "side", "finger", "number", "aspect"
_SPELLINGS = {
    "side": {
        "left": "l lh lt links gauche izquierda esquerda sinistra 左 左手",
        "right": "r rh rt rechts droite derecha direita destra 右 右手",
    },
    "finger": {"thumb": "", "index": "fore pointer", "middle": "", "ring": "", "little": "pinky pinkie"},
    "aspect": {"palmar": "palm palms palmprint volar front", "dorsal": "dorsum dorsa back", "wrist": "wrists"},
}
_PARTS: dict[str, Part] = {
    spelling: {kind: value}
    for kind, values in _SPELLINGS.items()
    for value, spellings in values.items()
    for spelling in (value, *spellings.split())
} | {
    side[0] + finger[0]: {"side": side, "finger": finger}
    for side in ("left", "right")
    for finger in ("index", "middle", "ring", "little")
}
_FILLERS = {"hand", "hands", "finger", "side", "of", "the"}
_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_COMPOUND = re.compile(r"(left|(?<![bw])(?<!up)(?<!copy)right|finger|hands?(?![a-z]))")

log = logging.getLogger("fastlbp")


def plain_name(text: str) -> str:
    """Give the form in which a name is stored and shown. Letter case is kept.

    Accents are joined to their letters (macOS stores them apart), full-width letters and digits become ordinary ones,
    invisible marks are dropped, and words are separated by one space.
    """
    if not text.isascii():
        text = _INVISIBLE.sub("", printable(text))
        text = _FULL_OR_HALF_WIDTH.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
        text = unicodedata.normalize("NFC", text)
    return " ".join(text.split())


def name_key(text: str) -> str:
    """Give the key by which names are compared: the plain name in lower case, with the digits of any script as 0-9."""
    key = plain_name(text).casefold().replace("i\u0307", "i")
    if key.isascii():
        return key
    return re.sub(r"\d", lambda digit: str(int(digit[0])), unicodedata.normalize("NFC", key))


class Labelled(NamedTuple):
    """The labels of some images, with one entry for each. `names` is None only for a manifest without paths.

    Where a finger, a number or an aspect is named, `label_parts` has the identity and each part, separated by tabs.
    """

    names: list[str] | None
    labels: NDArray[np.str_]
    sessions: NDArray[np.str_] | None
    sides: NDArray[np.str_] | None
    label_parts: NDArray[np.str_] | None


def labelled(
    names: list[str] | None, identities: Sequence[str], sessions: Sequence[str], parts: Sequence[Part]
) -> Labelled:
    """Give each person and session one spelling, and each hand, finger and aspect a label of its own."""
    warn_of_alike_identities(identities)
    columns = [identities, *([part.get(kind, "") for part in parts] for kind in _KINDS)]
    columns = [_respelled(column, _same_names) for column in columns]
    sessions, sides = _respelled(sessions, same_sessions), columns[1]
    session_array, side_array = (np.array(values, str) if any(values) else None for values in (sessions, sides))
    label_parts = np.array(list(map("\t".join, zip(*columns, strict=True)))) if any(map(any, columns[2:])) else None
    return Labelled(names, _joined(columns), session_array, side_array, label_parts)


def _joined(columns: Sequence[Sequence[str]]) -> NDArray[np.str_]:
    """Add to each identity its side, and those of its other parts that tell hands apart."""
    labels = columns[0]
    for kind, values in zip(_KINDS, columns[1:], strict=True):
        # A number may count all the hands of a database, and so it is used only where one person has several.
        if kind == "side" or (splits(labels, values) if kind == "number" else len(set(values)) > 1):
            labels = [f"{label}_{value}" if value else label for label, value in zip(labels, values, strict=True)]
    return np.array(labels, str)


def labels_together(
    labels: Sequence[NDArray[np.str_]], label_parts: Sequence[NDArray[np.str_]]
) -> Sequence[NDArray[np.str_]]:
    """Label two databases as if one table listed both, with the parts that both name.

    A gallery of index fingers has no finger in its own labels, but a middle finger must not be its mate.
    """
    first, second = (np.array([row.split("\t") for row in parts.tolist()], object).T for parts in label_parts)
    in_both = first.astype(bool).any(axis=1) & second.astype(bool).any(axis=1)
    first[~in_both] = second[~in_both] = ""
    if not all(map(np.array_equal, (_joined(first.tolist()), _joined(second.tolist())), labels)):
        return labels  # they were not made from these parts alone
    both = [_respelled(column, _same_names) for column in np.hstack([first, second]).tolist()]
    return np.split(_joined(both), [len(labels[0])])


def splits(groups: Sequence[str], values: Sequence[str]) -> bool:
    """Say whether some group has more than one value."""
    return len(set(zip(groups, values, strict=True))) > len(set(groups))


def _respelled(values: Sequence[str], choose: Callable[[list[str]], dict[str, str]]) -> list[str]:
    plain = {value: plain_name(value) for value in dict.fromkeys(values)}
    chosen = choose(list(plain.values()))
    return [chosen[plain[value]] for value in values]


def identity_key(name: str) -> str:
    """Give the key by which a table's identities are compared: the `name_key` without the ".0" of a float."""
    return _POINT_ZERO.sub(r"\1", name_key(name))


def _same_names(names: list[str]) -> dict[str, str]:
    """Map each name to the first of its spellings."""
    first: dict[str, str] = {}
    return {name: first.setdefault(identity_key(name), _POINT_ZERO.sub(r"\1", name)) for name in names}


def warn_of_alike_identities(identities: Iterable[str]) -> None:
    """Warn of `identities` that may differ by a typing error, and say whether they are read as one."""
    names = list(dict.fromkeys(map(plain_name, dict.fromkeys(identities))))
    if merged := _alike(names, name_key):
        log.warning("Labels that differ only in case are read as one: %s", some(merged, 3))
    if apart := _alike(dict.fromkeys(_same_names(names).values()), lambda name: _LEADING_ZEROS.sub("", name)):
        log.warning("Labels that differ only in leading zeros are different identities: %s", some(apart, 3))


def _alike(names: Iterable[str], key: Callable[[str], str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return [" and ".join(group) for group in groups.values() if len(group) > 1]


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Split a name such as 001_LeftIndex2 into lower-case words and numbers."""
    spaced = _BOUNDARY.sub(" ", unicodedata.normalize("NFKC", name))
    return tuple(re.findall(r"[^\W\d_]+|\d+", _COMPOUND.sub(r" \1 ", spaced.casefold())))


def part_in(name: str) -> Part:
    """Give the side, finger and aspect that any of the words of `name` mention."""
    # Later words override earlier ones, so a whole word overrides a letter, or a surname such as Li.
    known = sorted(filter(_PARTS.__contains__, words(name)), key=lambda word: (-len(_PARTS[word]), len(word)))
    return {kind: value for word in known for kind, value in _PARTS[word].items()}


@lru_cache(maxsize=1024)
def part_named(name: str) -> Part:
    """Give the part of a hand that `name` stands for, if it says nothing else, as in L, "palmar left" or R_Fore."""
    said = [item for word in words(name) if word not in _FILLERS for item in _PARTS.get(word, {"": ""}).items()]
    part = dict(said)
    return part if "" not in part and len(part) == len(set(said)) else {}  # "left/right" names neither
