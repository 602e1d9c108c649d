"""Labels from a user's regular expression, or the files that it picks."""

import re

from fastlbp.datasets.labels import Labelled, labelled
from fastlbp.datasets.listing import Listing, flatten, some
from fastlbp.datasets.vocabulary import Part, part_named
from fastlbp.errors import InputError

_GROUPS = {"identity", "session", "side", "finger", "aspect", "sample"}


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """A pattern that labels files by its groups, or that has none and only picks files."""
    try:
        expression = re.compile(pattern)
    except (re.error, TypeError, OverflowError) as error:
        raise InputError(f"the pattern is not a regular expression: {error}") from None
    groups = set(expression.groupindex)
    if expression.groups and ("identity" not in groups or not groups <= _GROUPS):
        raise InputError(
            r"the pattern needs a group like (?P<identity>\d+), and may have session, side, finger, aspect and "
            f"sample; it has {some(sorted(groups)) or 'no named group'}"
        )
    return expression


def pick(listing: Listing, expression: re.Pattern[str]) -> Listing:
    """The files in whose path `expression` is found."""
    picked = {folder: [name for name in names if expression.search(folder + name)] for folder, names in listing.items()}
    if not any(picked.values()):
        raise InputError(f"the pattern matches no image: found {some(flatten(listing), 3)}")
    return {folder: names for folder, names in picked.items() if names}


def label_by_pattern(files: list[str], expression: re.Pattern[str]) -> Labelled:
    """Label the `files` in which `expression` is found by its groups."""
    matches = list(filter(None, map(expression.search, files)))
    identities, sessions = ([_field(match, group) for match in matches] for group in ("identity", "session"))
    return labelled([match.string for match in matches], identities, sessions, list(map(_part, matches)))


def _field(match: re.Match[str], group: str) -> str:
    if group not in match.re.groupindex:
        return ""
    if not (value := (match[group] or "").strip()):
        raise InputError(f"the pattern finds no {group} in {some([match.string])}")
    return value


def _part(match: re.Match[str]) -> Part:
    part: Part = {}
    for kind in ("side", "finger", "aspect"):
        if value := _field(match, kind):
            named = part_named(value)
            if kind == "side" and kind not in named:
                raise InputError(f"the side of {some([match.string])} must be left, right, L or R, not {value!r}")
            part |= named if kind in named else {kind: value}
    return part
