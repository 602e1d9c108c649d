"""Databases with a folder for each identity, and perhaps folders for capture sessions, sides and fingers."""

import re
from collections import Counter
from typing import TypeVar

from fastlbp.datasets.doubts import doubts, numbered_like_tongji
from fastlbp.datasets.labels import Labelled, labelled
from fastlbp.datasets.listing import Listing, flatten, some
from fastlbp.datasets.sessions import SPLIT
from fastlbp.datasets.vocabulary import Part, part_named
from fastlbp.errors import InputError

_SESSION = re.compile(r"(?:session|sess|visit|day)[ _-]?(\d{1,9})(?:\.0)?", re.IGNORECASE)
_LIKE_SESSION = re.compile(
    rf"{_SESSION.pattern}|{SPLIT}|s[ _-]?0?[1-9]|(?:first|second|third|\d(?:st|nd|rd|th))(?:[ _-]?(?:session|visit))?"
    r"|(?:19|20)\d\d(?:[-_.]\d\d?[-_.]\d\d?|[01]\d[0-3]\d)",
    re.IGNORECASE,
)
_HOW = "Say how to read it with pattern= or a manifest"

_T = TypeVar("_T")


def label_by_folders(listing: Listing, *, chosen: bool) -> Labelled:
    """Label each image by its folder. Doubtful cases are refused unless the user has `chosen` this."""
    sessions: list[str] = []
    parts: list[Part] = [{} for _ in listing]
    levels, others = _levels(listing), []
    # Names such as train, s1 or index are taken at their word only if another level can be the identities.
    people = max((_count(level) for level in levels if not _like_sessions(level) and not _parts(level)), default=0)
    for level in levels:
        named = _parts(level)
        kinds = {kind for part in named for kind in part}
        if not sessions and _are_sessions(level, people):
            sessions = [str(int(match[1])) if (match := _SESSION.fullmatch(name)) else name for name in level]
        elif named and kinds.isdisjoint(parts[0]) and (kinds == {"side"} or min(_count(level), people) > 1):
            parts = [part | more for part, more in zip(parts, named, strict=True)]
        else:
            others.append(level)
    varying = [level for level in others if _count(level) > 1]
    if len(varying) > 1:
        raise InputError(
            f"two levels of folders could be the identities: {some(dict.fromkeys(varying[0]))}; or "
            f"{some(dict.fromkeys(varying[1]))}. Point at one database, or {_HOW.lower()}"
        )
    if not others or (not varying and len(listing) > 1):
        raise InputError(_no_identities(listing))
    identities = (varying or others)[-1]
    if not chosen and (doubt := next(doubts(listing, identities), None)):
        raise InputError(
            f"{doubt}. Point at one set of images, or {_HOW.lower()}. "
            'Give layout="folders" if each folder really is one hand'
        )

    def for_each_file(values: list[_T]) -> list[_T]:
        return [value for value, names in zip(values, listing.values(), strict=False) for _ in names]

    return labelled(flatten(listing), for_each_file(identities), for_each_file(sessions), for_each_file(parts))


def _count(level: list[str]) -> int:
    return len({name.casefold() for name in level})


def _parts(level: list[str]) -> list[Part]:
    named = list(map(part_named, level))
    return named if all(named) and len({"side" in part for part in named}) == 1 else []


def _like_sessions(level: list[str]) -> bool:
    return all(map(_LIKE_SESSION.fullmatch, level))


def _are_sessions(level: list[str], people: int) -> bool:
    if not _like_sessions(level):
        return False
    subjects = all(re.fullmatch(r"s\W?_?\d+", name, re.IGNORECASE) for name in level)  # s1 is either
    return any(map(_SESSION.fullmatch, level)) or (_count(level) > 1 and people > (_count(level) if subjects else 1))


def _levels(listing: Listing) -> list[list[str]]:
    """For each depth, the name that every folder of `listing` has there."""
    depths = Counter(folder.count("/") for folder in listing)
    usual = max(depths, key=lambda depth: (depths[depth], depth))
    if strays := {folder: names for folder, names in listing.items() if folder.count("/") != usual}:
        example = next(folder for folder in listing if folder not in strays)
        raise InputError(
            f"most images lie in folders like {some([example])}, but these do not: {some(flatten(strays))}. "
            f"Move them away, or {_HOW.lower()}"
        )
    return [
        [name.strip() for name in level] for level in zip(*(folder.split("/")[:-1] for folder in listing), strict=True)
    ]


def _no_identities(listing: Listing) -> str:
    hint = ""
    if numbered_like_tongji(listing):
        hint = '; if these are Tongji\'s numbers, give layout="tongji"'
    elif all(re.fullmatch(r"\d+[_-]\d+\.\w+", name) for names in listing.values() for name in names):
        hint = '; if the first number is the hand, give layout="flat"'
    return f"no known layout and no folder for each identity: found {some(flatten(listing), 3)}. {_HOW}{hint}"
