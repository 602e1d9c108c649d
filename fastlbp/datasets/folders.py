"""Databases with a folder for each identity, and perhaps folders for capture sessions and sides."""

import re
from collections import Counter

from fastlbp.datasets.labels import SIDES, Labelled, labelled
from fastlbp.datasets.listing import Listing, flatten, some
from fastlbp.errors import InputError

_SESSION = re.compile(r"(?<![a-z])(?:session|sess|visit|day)[ _-]?(\d{1,9})", re.IGNORECASE)
_SIDE_IN_NAME = re.compile(r"left|(?<!b)right|(?<![a-z])[lr](?![a-z])")
_NOT_A_PERSON = re.compile(
    r"(?:train(?:ing)?|test(?:ing)?|val(?:id|idation)?|gallery|probes?|query|enroll?(?:ment)?"
    r"|rois?|segmented|originals?|raw|images|nir|multispectral_\w|left|right"
    r"|session|visit|db|(?:first|second|1st|2nd)(?:[ _-]?session)?)"
    r"(?:[ _-]?(?:set|data|hand|images|\d))?",
    re.IGNORECASE,
)
_BANDS = {"r", "g", "b", "i", "red", "green", "blue"}
_HOW = "Say how to read it with --pattern or a manifest"


def label_by_folders(listing: Listing, *, chosen: bool) -> Labelled:
    """Label each image by its folder. Doubtful cases are refused unless the user has `chosen` this."""
    sessions: list[str] = []
    sides: list[str] = []
    others = []
    for level in _levels(listing):
        if not sessions and all(map(_SESSION.fullmatch, level)):
            sessions = [str(int(_SESSION.sub(r"\1", name))) for name in level]
        elif not sides and all(name.lower() in SIDES for name in level):
            sides = [SIDES[name.lower()] for name in level]
        else:
            others.append(level)
    varying = [level for level in others if len(set(level)) > 1]
    if len(varying) > 1:
        raise InputError(
            f"two levels of folders could be the identities: {some(dict.fromkeys(varying[0]))}; or "
            f"{some(dict.fromkeys(varying[1]))}. Point at one database, or {_HOW.lower()}"
        )
    if not others or (not varying and len(listing) > 1):
        raise InputError(_no_identities(listing))
    identities = (varying or others)[-1]
    if not chosen:
        _refuse_doubtful(listing, identities)

    def for_each_file(values: list[str]) -> list[str]:
        return [value for value, names in zip(values, listing.values(), strict=False) for _ in names]

    return labelled(flatten(listing), for_each_file(identities), for_each_file(sessions), for_each_file(sides))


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
    return [list(level) for level in zip(*(folder.split("/")[:-1] for folder in listing), strict=True)]


def _numbered_like_tongji(listing: Listing) -> bool:
    return all(re.fullmatch(r"\d{5}\.\w+", name) for names in listing.values() for name in names)


def _no_identities(listing: Listing) -> str:
    hint = "; if these are Tongji's numbers, give --layout tongji" if _numbered_like_tongji(listing) else ""
    return f"no known layout and no folder for each identity: found {some(flatten(listing), 3)}. {_HOW}{hint}"


def _refuse_doubtful(listing: Listing, identities: list[str]) -> None:
    names = list(dict.fromkeys(identities))
    override = f"{_HOW}, or give --layout folders if each folder really is one hand"
    roles = [name for name in names if _NOT_A_PERSON.fullmatch(name) or _SESSION.search(name)]
    if len(names) > 2 and {name.lower() for name in names} <= _BANDS:
        roles = names
    if roles:
        raise InputError(f"these folders do not look like identities: {some(roles)}. {override}")
    if len(names) <= 2 and max(map(len, listing.values())) > 10 and _numbered_like_tongji(listing):
        raise InputError(
            f"the images in {some(names)} are numbered like Tongji's, where ten in a row are one palm. "
            f"If so, name the folders session1 and session2. Otherwise {override.lower()}"
        )
    for folder, files in listing.items():
        by_side = {side[0]: file for file in files for side in _SIDE_IN_NAME.findall(file.lower())[-1:]}
        if len(by_side) > 1:
            raise InputError(
                f"{some([folder])} seems to hold both hands ({some(by_side.values())}), "
                f"and left and right are different identities. {override}"
            )
