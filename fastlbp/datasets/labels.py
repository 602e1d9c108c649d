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

log = logging.getLogger("fastlbp")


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
    # macOS stores an accent apart from its letter, and both spellings are one name.
    clean = {value: unicodedata.normalize("NFC", " ".join(printable(value).split())) for value in dict.fromkeys(values)}
    chosen = choose(list(dict.fromkeys(clean.values())))
    return [chosen[clean[value]] for value in values]


def _same_names(names: list[str]) -> dict[str, str]:
    first: dict[str, str] = {}
    whole = {name: re.sub(r"^([0-9]+)\.0$", r"\1", name) for name in names}  # as a column of floats is written
    return {name: first.setdefault(whole[name].casefold(), whole[name]) for name in names}


def _same_people(names: list[str]) -> dict[str, str]:
    chosen = _same_names(names)
    if merged := _alike(names, str.casefold):
        log.warning("Labels that differ only in case are read as one: %s", some(merged, 3))
    if apart := _alike(dict.fromkeys(chosen.values()), lambda name: re.sub(r"(?<![\d.])0+(?=\d)", "", name)):
        log.warning("Labels that differ only in leading zeros are different identities: %s", some(apart, 3))
    return chosen


def _alike(names: Iterable[str], key: Callable[[str], str]) -> list[str]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(key(name), []).append(name)
    return [" and ".join(group) for group in groups.values() if len(group) > 1]
