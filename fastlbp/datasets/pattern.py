"""Labels from a user's regular expression."""

import re

from fastlbp.datasets.labels import SIDES, Labelled, labelled
from fastlbp.datasets.listing import some
from fastlbp.errors import InputError

_GROUPS = ("identity", "session", "side")


def label_by_pattern(files: list[str], pattern: str) -> Labelled:
    """Label the `files` in which `pattern` is found by its groups identity, session and side."""
    try:
        expression = re.compile(pattern)
    except (re.error, TypeError, OverflowError) as error:
        raise InputError(f"the pattern is not a regular expression: {error}") from None
    groups = set(expression.groupindex)
    if "identity" not in groups or not groups <= {*_GROUPS, "sample"}:
        raise InputError(
            r"the pattern needs a group like (?P<identity>\d+), and may have session, side and sample; "
            f"it has {some(sorted(groups)) or 'no named group'}"
        )
    matches = list(filter(None, map(expression.search, files)))
    if not matches:
        raise InputError(f"the pattern matches no image: found {some(files, 3)}")
    identities, sessions, sides = (
        [_field(match, group) for match in matches] if group in groups else [] for group in _GROUPS
    )
    return labelled([match.string for match in matches], identities, sessions, sides)


def _field(match: re.Match[str], group: str) -> str:
    value = match[group]
    if not value:
        raise InputError(f"the pattern finds no {group} in {some([match.string])}")
    if group != "side":
        return value
    if value.lower() not in SIDES:
        raise InputError(f"the side of {some([match.string])} must be left, right, L or R, not {value!r}")
    return SIDES[value.lower()]
