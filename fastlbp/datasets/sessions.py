"""Capture sessions: their order in time, from numbers, words or dates, and which images of each hand are enrolled."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from functools import cmp_to_key
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlbp.errors import InputError

_LONGEST_VISIT = 600  # seconds between the images of one visit, where each image has its own time

_GALLERIES = "train training enrol enroll enrolment enrollment enrolled register registration reference ref gallery"
_PROBES = "test testing eval evaluation verify verification probe probes query queries"
_ROLES = f"{_GALLERIES} dev val valid validation {_PROBES}"
SPLIT = rf"(?:{'|'.join(_ROLES.split())})(?:[ _-]?(?:set|data|images))?"
"""A regular expression for the name of a gallery or a probe set."""

# Words that have an order among themselves.
_SEQUENCES = [
    sequence.split()
    for sequence in (
        _ROLES,
        "before pre during after post",
        "early late",
        "old new",
        "false true",
        "am pm",
        "morning noon afternoon evening night",
        "i ii iii iv v vi vii viii ix x",
        "a b c d e f g h i j k l",  # later letters are more often the initials of words, as in W2 and M3
        "f s",
        "g p",
    )
]
_EARLIEST = {"baseline", "initial"}
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_CARDINALS = "one two three four five six seven eight nine ten"
_NUMBERS = {word: number for words in (_ORDINALS, _CARDINALS) for number, word in enumerate(words.split(), 1)}
_HOURS = {"hour": 1, "day": 24, "week": 168, "month": 730, "year": 8766}
_UNIT = "|".join(_HOURS)
_TERM = re.compile(
    r"(?:session|sess|ses|visit|set)(?![a-z])|[sv][ _-]?(?=[0-9])"  # these are skipped, so S1 is 1
    rf"|(?P<unit>{_UNIT})[ _-]?(?P<count>[0-9]+)|(?P<count_first>[0-9]+)[ _-]?(?P<unit_last>{_UNIT})s?"
    r"|(?P<number>[0-9]+)(?:\.0+(?![0-9])|(?:st|nd|rd|th)(?![a-z]))?"
    r"|(?P<word>[^\W_0-9]+?)(?:session|visit|set)?(?![^\W_0-9])"
)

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
_DATE_FORMS = [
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
# These begin with a smaller unit of time than they end with, as in 15-Jan, 12/23, 9:00 am or Q4 2023.
_INCOMPLETE_DATE = re.compile(
    rf"{_NTH}{_GAP}{_MONTH}|\d\d?/\d\d?|\d\d?(?:[:.]\d\d)* ?[ap]m|(?![sv]\d|ses|set|visit)[a-z ]*\d\d?[\W_]+{_YEAR}"
)


class _Term(NamedTuple):
    """One part of a session's name. Its `kind` is #number, #hours or #time, or else the word itself."""

    kind: str
    value: float = 0


_Meaning = tuple[_Term, ...]


def session_order(names: Sequence[str] | ArrayLike) -> list[str]:
    """Put the distinct `names` into capture order, as text. If the order cannot be known, an InputError says why."""
    meanings = _meanings(sorted(set(_session_names(names))))
    return sorted(meanings, key=_in_time(meanings))


def first_visits(labels: ArrayLike, sessions: ArrayLike) -> NDArray[np.bool_]:
    """Mark the images that are enrolled, which are those of each hand's own first visit.

    A hand that came once is enrolled too, unless its session is a probe set, or is only ever a later visit of
    the hands that came back.
    """
    hands, names = _texts(labels), _session_names(sessions)
    if len(hands) != len(names):
        raise InputError(f"there are {len(hands):,} labels but {len(names):,} capture sessions")
    meanings = _meanings(sorted(set(names)))
    attended: dict[str, list[str]] = {}
    for hand, name in dict.fromkeys(zip(hands, names, strict=True)):
        attended.setdefault(hand, []).append(name)

    in_time = _in_time(meanings)
    first: dict[str, set[_Meaning]] = {}
    later: dict[str, set[_Meaning]] = {}  # only for the hands that came back
    for hand, own in attended.items():
        ordered = [meanings[name] for name in sorted(sorted(own), key=in_time)]
        end = next((k for k in range(1, len(own)) if not _one_visit(ordered[k - 1], ordered[k])), len(own))
        first[hand] = set(ordered[:end])
        if ordered[end:]:
            later[hand] = set(ordered[end:])
    if not later and any(len(visit) > 1 for visit in first.values()):
        raise InputError(
            f"each hand's images are under {_LONGEST_VISIT // 60} minutes apart, which is one visit; "
            "if they are separate capture sessions, number them 1, 2, …"
        )
    only_later = set().union(*later.values()).difference(*(first[hand] for hand in later))
    for hand in first.keys() - later.keys():
        if first[hand] <= only_later or any(map(_is_probe_set, first[hand])):
            first[hand] = set()
    return np.array([meanings[name] in first[hand] for hand, name in zip(hands, names, strict=True)], bool)


def same_sessions(names: Sequence[str]) -> dict[str, str]:
    """Choose one spelling for each of `names`. Among 01, 1.0, S1 and 1, it is the shortest that occurs."""
    meanings = _meanings(names)
    shortest: dict[_Meaning, str] = {}
    for name in sorted(meanings, key=len):
        shortest.setdefault(meanings[name], name)
    return {name: shortest[meaning] for name, meaning in meanings.items()}


def _texts(values: ArrayLike) -> list[str]:
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in np.asarray(values).reshape(-1)]


def _session_names(sessions: ArrayLike) -> list[str]:
    names = _texts(sessions)
    if missing := {"", "None", "nan", "NaT", "<NA>"}.intersection(names):
        raise InputError(f"some capture sessions are missing: {min(missing)!r}")
    return names


def _meanings(names: Sequence[str]) -> dict[str, _Meaning]:
    texts = {name: unicodedata.normalize("NFKC", name).strip().casefold() for name in names}
    dated = _meanings_with_dates(texts.values())
    return {name: dated.get(text) or _terms(text) or (_Term(text),) for name, text in texts.items()}


def _terms(text: str) -> _Meaning:
    if re.fullmatch(r"-?[0-9]+\.[0-9]*[1-9]|-[0-9]+(?:\.0+)?", text):
        return (_Term("#number", float(text)),)
    if _INCOMPLETE_DATE.fullmatch(text):
        return (_Term(text),)  # its first number does not give the order
    terms = []
    for match in _TERM.finditer(text):
        if unit := match["unit"] or match["unit_last"]:
            terms.append(_Term("#hours", _HOURS[unit] * float(match["count"] or match["count_first"])))
        elif match["number"]:
            terms.append(_Term("#number", int(match["number"][:100])))
        elif word := match["word"]:
            terms.append(_Term("#number", _NUMBERS[word]) if word in _NUMBERS else _Term(word))
    return tuple(terms)


def _in_time(meanings: dict[str, _Meaning]) -> Any:
    """Give the sort key of names. The first term in which two names differ must say which is earlier."""

    def compare(one: str, other: str) -> int:
        for a, b in zip(meanings[one], meanings[other], strict=False):
            if a == b:
                continue
            if a.kind == b.kind:
                return -1 if a.value < b.value else 1
            if earliest := (b.kind in _EARLIEST) - (a.kind in _EARLIEST):
                return earliest
            for sequence in _SEQUENCES:
                if a.kind in sequence and b.kind in sequence:
                    return sequence.index(a.kind) - sequence.index(b.kind)
            raise InputError(
                f"the names do not tell which capture session came first, {other!r} or {one!r}; "
                "name them 1, 2, …, by dates as YYYY-MM-DD, or gallery and probe"
            )
        return len(meanings[one]) - len(meanings[other])

    return cmp_to_key(compare)


def _one_visit(earlier: _Meaning, later: _Meaning) -> bool:
    return len(earlier) == len(later) and all(
        a == b or (a.kind == b.kind == "#time" and b.value - a.value < _LONGEST_VISIT)
        for a, b in zip(earlier, later, strict=True)
    )


def _is_probe_set(meaning: _Meaning) -> bool:
    roles = [term.kind for term in meaning if term.kind in _ROLES.split()]
    return bool(roles) and roles[-1] in _PROBES.split()  # test_gallery is a gallery


def _meanings_with_dates(names: Iterable[str]) -> dict[str, _Meaning]:
    """Read those lower-case `names` that hold a date. 01/02/2024 is read in the way that suits all of them."""
    matches = {}
    for name in names:
        for form, orders in _DATE_FORMS:
            if match := form.search(name):
                matches[name] = match, orders
                break
    readings = []
    for convention in range(3):
        with suppress(ValueError):
            readings.append({name: _seconds(match, orders[convention]) for name, (match, orders) in matches.items()})
    if len({tuple(sorted(reading, key=reading.__getitem__)) for reading in readings}) != 1:
        examples = [name for name, (_, orders) in matches.items() if len(set(orders)) > 1] or list(matches)
        cause = "could have the day or the month first" if readings else "are not all dates of one form"
        raise InputError(
            f"capture sessions such as {', '.join(examples[:3])} {cause}; write them as YYYY-MM-DD, or as 1, 2, …"
        )
    return {
        name: (*_terms(name[: match.start()]), _Term("#time", readings[0][name]), *_terms(name[match.end() :]))
        for name, (match, _) in matches.items()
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
