"""Dates and times in the names of capture sessions, as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from fastlbp.errors import InputError

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: k for k, name in enumerate(_MONTHS.split(), 1) for end in (3, None)} | {"sept": 9}
_MONTH = rf"(?<![a-z])({'|'.join(_MONTH_NUMBERS)})(?![a-z])"
_YEAR, _TWO, _NTH = r"((?:19|20)\d\d)", r"(0[1-9]|[12]\d|3[01])", r"(\d\d?)(?:st|nd|rd|th)?"
_GAP = r"[-/._, ]{0,2}"
_TIME = (
    r"(?:[t_, -]{0,2}(?P<hour>\d\d?)[:._-]?(?P<minute>\d\d)(?:[:._-]?(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)

# Each form of date, and the order of its fields where days come first, where months do, and where years do.
_FORMS = [
    (re.compile(rf"(?<!\d){form}{_TIME}(?!\d)"), orders.split() * 3)
    for form, orders in (
        (rf"{_YEAR}[-/._: ](\d\d?)[-/._: ](\d\d?)(?!\d)", "ymd"),
        (rf"{_YEAR}(0[1-9]|1[0-2]){_TWO}", "ymd"),
        (rf"(\d\d?)\. ?(\d\d?)\. ?{_YEAR}", "dmy"),
        (rf"(\d\d?)[-/_ ](\d\d?)[-/_ ]{_YEAR}", "dmy mdy"),
        (rf"{_TWO}{_TWO}{_YEAR}", "dmy mdy"),
        (r"(\d\d?)[-/.](\d\d?)[-/.](\d\d)(?!\d)", "dmy mdy ymd"),
        (rf"{_YEAR}{_GAP}{_MONTH}{_GAP}{_NTH}", "ymd"),
        (rf"{_NTH}{_GAP}{_MONTH}{_GAP}({_YEAR[1:-1]}|\d\d)(?!\d)", "dmy"),
        (rf"{_MONTH}{_GAP}{_NTH}[-/._, ]+{_YEAR}", "mdy"),
        (rf"{_MONTH}{_GAP}{_YEAR}", "my"),
        (rf"{_YEAR}{_GAP}{_MONTH}", "ym"),
        (rf"(?<![a-z])(0?[1-9]|1[0-2])[-/.]{_YEAR}", "my"),
    )
]


class Dated(NamedTuple):
    """A name, split at its date."""

    before: str
    seconds: float
    after: str


def find_dates(names: Iterable[str]) -> dict[str, Dated]:
    """The lower-case `names` that hold a date. 01/02/2024 is read in the way that suits all of them."""
    found = {}
    for name in names:
        for form, orders in _FORMS:
            if match := form.search(name):
                found[name] = match, orders
                break
    readings = []
    for convention in range(3):
        with suppress(ValueError):
            readings.append({name: _seconds(match, orders[convention]) for name, (match, orders) in found.items()})
    if len({tuple(sorted(reading, key=reading.__getitem__)) for reading in readings}) != 1:
        doubtful = [name for name, (_, orders) in found.items() if len(set(orders)) > 1] or list(found)
        cause = "could have the day or the month first" if readings else "are not all dates of one form"
        raise InputError(
            f"capture sessions such as {', '.join(doubtful[:3])} {cause}; write them as YYYY-MM-DD, or as 1, 2, …"
        )
    return {
        name: Dated(name[: match.start()], readings[0][name], name[match.end() :]) for name, (match, _) in found.items()
    }


def _seconds(match: re.Match[str], order: str) -> float:
    fields = {key: _MONTH_NUMBERS.get(text) or int(text) for key, text in zip(order, match.groups(), strict=False)}
    year = fields["y"] if fields["y"] > 99 else 1970 + (fields["y"] + 30) % 100
    hour, minute, second, zone_hour, zone_minute = (
        float(match[name] or 0) for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
    )
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    zone = (60 * zone_hour + zone_minute) * (-1 if match["sign"] == "-" else 1)
    return 86400 * date(year, fields["m"], fields.get("d", 1)).toordinal() + 60 * (60 * hour + minute - zone) + second
