"""Labels from the names of folders or from a user's pattern, and the signs that a folder holds more than one hand."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from fastlbp.datasets.labels import Labelled, Part, labelled, name_key, part_in, part_named, plain_name, words
from fastlbp.datasets.listing import Listing, flatten, some
from fastlbp.datasets.sessions import SPLIT
from fastlbp.errors import InputError
from fastlbp.keywords import advice

_SESSION = re.compile(r"(?:session|sess|visit|day)[ _-]?(\d{1,9})(?:\.0)?", re.IGNORECASE)
_LIKE_SESSION = re.compile(
    rf"{_SESSION.pattern}|{SPLIT}|s[ _-]?0?[1-9]|(?:first|second|third|\d(?:st|nd|rd|th))(?:[ _-]?(?:session|visit))?"
    r"|(?:19|20)\d\d(?:[-_.]\d\d?[-_.]\d\d?|[01]\d[0-3]\d)",
    re.IGNORECASE,
)
_ADVICE = advice("Say how to read it with pattern= or a manifest")
_PATTERN_GROUPS = {"identity", "session", "side", "finger", "aspect", "sample"}

_MOST_CONDITIONS = 12  # no database has more bands, lights or sensors
_MOST_SAMPLES = 30  # of one hand, in nearly all databases

# Names of folders that hold a part of a database, rather than one person.
_NOT_A_PERSON = re.compile(
    r"(?:train(?:ing)?|test(?:ing)?|val(?:id|idation)?|gallery|probes?|query|enroll?(?:ment)?"
    r"|rois?|segmented|originals?|raw|images|nir|multispectral_\w|left|right"
    r"|session|visit|db|(?:first|second|1st|2nd)(?:[ _-]?session)?)"
    r"(?:[ _-]?(?:set|data|hand|images|\d))?"
    r"|(?:fe)?males?|.*(?<![a-z])(?:session|sess|visit|day)[ _-]?\d.*",
    re.IGNORECASE,
)
_DATE = re.compile(r"(?:19|20)\d{2,}")
_WAVELENGTHS = frozenset(
    map(str, (460, 470, 520, 525, 530, 630, 660, 700, 730, 760, 780, 808, 810, 830, 850, 880, 890, 940, 950))
)
_BAND_NAMES = {"r", "g", "b", "i", "w", "wht", *_WAVELENGTHS}
_PERSON_WORDS = {"person", "subject", "subj", "user", "participant", "volunteer"}
_CAPTURE_WORDS = {"s", "v", "session", "sess", "visit", "day", "pose", "take", "trial", "shot", "sample", "frame"}
_MIXTURES = {
    "side": "both hands",
    "finger": "several fingers",
    "aspect": "several aspects of a hand",
    "band": "several bands",
}

_BAND = re.compile(
    r"\b(?:red|green|blue|wht|white|nir|ir|infrared|swir|thermal|uv|vis|visible|rgb|depth|\d{3,4} nm"
    r"|(?:band|spectrum|channel|wavelength) \w+)\b"
)
_SETTING = re.compile(
    r"\b(?:(?:in|out)doors?|(?:no ?)?flash|natural|ambient|daylight|sunlight|night|dark|dim|bright|(?:low ?)?light"
    r"|colou?r|gr[ae]y(?:scale)?|(?:palm)?(?:vein|print)s?|contact(?:less)?|touchless|real|fake|spoof"
    r"|i ?phone|samsung|galaxy|huawei|xiaomi|pixel|canon|nikon|kinect|webcam|dslr"
    r"|(?:sensor|camera|cam|device|scanner|(?:smart)?phone|lighting|illumination|illum)(?: (?:[^\W\d]+|\d\d?))?)\b"
)


def label_by_folders(listing: Listing, *, chosen: bool) -> Labelled:
    """Label each image by its folder. Folders that seem not to be hands are refused, unless `chosen` by the user."""
    sessions = [""] * len(listing)
    parts: list[Part] = [{} for _ in listing]
    levels, others = _levels(listing), []
    # Names such as train, s1 or index give a session or a finger only if another level can be the identities.
    people = max((_count(level) for level in levels if not _like_sessions(level) and not _parts(level)), default=0)
    for level in levels:
        named = _parts(level)
        kinds = {kind for part in named for kind in part}
        if not any(sessions) and _are_sessions(level, people):
            sessions = [str(int(match[1])) if (match := _SESSION.fullmatch(name)) else name for name in level]
        elif named and kinds.isdisjoint(parts[0]) and (kinds == {"side"} or min(_count(level), people) > 1):
            parts = [part | more for part, more in zip(parts, named, strict=True)]
        else:
            others.append(level)
    varying = [level for level in others if _count(level) > 1]
    if len(varying) > 1:
        raise InputError(
            f"two levels of folders could be the identities: {some(dict.fromkeys(varying[0]))}; or "
            f"{some(dict.fromkeys(varying[1]))}. Point at one database, or {_ADVICE.lower()}"
        )
    if not others or (not varying and len(listing) > 1):
        raise InputError(_no_identities(listing))
    identities = (varying or others)[-1]
    if not chosen and (objection := next(_objections(listing, identities), None)):
        raise InputError(
            f"{objection}. Point at one set of images, or {_ADVICE.lower()}. "
            'Give layout="folders" if each folder really is one hand'
        )
    rows = [row for row, names in enumerate(listing.values()) for _ in names]
    identities, sessions, parts = [identities[k] for k in rows], [sessions[k] for k in rows], [parts[k] for k in rows]
    return labelled(flatten(listing), identities, sessions, parts)


def _count(level: list[str]) -> int:
    return len({name_key(name) for name in level})


def _parts(level: list[str]) -> list[Part]:
    """Give the part of a hand that each folder of a level names, or nothing if some folder names none."""
    named = list(map(part_named, level))
    return named if all(named) and len({"side" in part for part in named}) == 1 else []


def _like_sessions(level: list[str]) -> bool:
    return all(map(_LIKE_SESSION.fullmatch, level))


def _are_sessions(level: list[str], people: int) -> bool:
    if not _like_sessions(level):
        return False
    subjects = all(re.fullmatch(r"s\W?_?\d+", name, re.IGNORECASE) for name in level)  # s1 may be a subject too
    return any(map(_SESSION.fullmatch, level)) or (_count(level) > 1 and people > (_count(level) if subjects else 1))


def _levels(listing: Listing) -> list[list[str]]:
    """List, for each depth, the name that each folder of `listing` has at that depth."""
    depths = Counter(folder.count("/") for folder in listing)
    usual = max(depths, key=lambda depth: (depths[depth], depth))
    if strays := {folder: names for folder, names in listing.items() if folder.count("/") != usual}:
        example = next(folder for folder in listing if folder not in strays)
        raise InputError(
            f"most images lie in folders like {some([example])}, but these do not: {some(flatten(strays))}. "
            f"Move them away, or {_ADVICE.lower()}"
        )
    return [list(map(plain_name, level)) for level in zip(*(folder.split("/")[:-1] for folder in listing), strict=True)]


def _no_identities(listing: Listing) -> str:
    hint = ""
    if _numbered_like_tongji(listing):
        hint = '; if these are Tongji\'s numbers, give layout="tongji"'
    elif all(re.fullmatch(r"\d+[_-]\d+\.\w+", name) for names in listing.values() for name in names):
        hint = '; if the first number is the hand, give layout="flat"'
    return f"no known layout and no folder for each identity: found {some(flatten(listing), 3)}. {_ADVICE}{hint}"


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Check and compile a user's pattern. It labels files by its groups or, if it has none, only picks files."""
    try:
        expression = re.compile(unicodedata.normalize("NFC", pattern))
    except (re.error, TypeError, OverflowError) as error:
        raise InputError(f"the pattern is not a regular expression: {error}") from None
    groups = set(expression.groupindex)
    if expression.groups and ("identity" not in groups or not groups <= _PATTERN_GROUPS):
        raise InputError(
            r"the pattern needs a group like (?P<identity>\d+), and may have session, side, finger, aspect and "
            f"sample; it has {some(sorted(groups)) or 'no named group'}"
        )
    return expression


def pick(listing: Listing, expression: re.Pattern[str]) -> Listing:
    """Keep the files whose paths hold a match of `expression`."""
    picked = {folder: [n for n in names if _search(expression, folder + n)] for folder, names in listing.items()}
    if not any(picked.values()):
        raise InputError(f"the pattern matches no image: found {some(flatten(listing), 3)}")
    return {folder: names for folder, names in picked.items() if names}


def label_by_pattern(files: list[str], expression: re.Pattern[str]) -> Labelled:
    """Label `files`, which `expression` has picked, by the groups of its match."""
    matches = [match for file in files if (match := _search(expression, file))]
    identities, sessions = ([_group(match, group) for match in matches] for group in ("identity", "session"))
    return labelled(files, identities, sessions, list(map(_part_by_groups, matches)))


def _search(expression: re.Pattern[str], file: str) -> re.Match[str] | None:
    # An accent that is stored apart from its letter would end a match of \w+, and Zoë would become Zoe.
    return expression.search(unicodedata.normalize("NFC", file))


def _group(match: re.Match[str], group: str) -> str:
    if group not in match.re.groupindex:
        return ""
    if not (value := (match[group] or "").strip()):
        raise InputError(f"the pattern finds no {group} in {some([match.string])}")
    return value


def _part_by_groups(match: re.Match[str]) -> Part:
    part: Part = {}
    for kind in ("side", "finger", "aspect"):
        if value := _group(match, kind):
            named = part_named(value)
            if kind == "side" and kind not in named:
                raise InputError(f"the side of {some([match.string])} must be left, right, L or R, not {value!r}")
            part |= named if kind in named else {kind: value}
    return part


def _objections(listing: Listing, identities: list[str]) -> Iterator[str]:
    """Give each reason to think that `identities`, one for each folder of `listing`, are not the hands."""
    names = list(dict.fromkeys(identities))
    if others := _not_people(names):
        yield f"these folders do not look like identities: {some(others)}"
    if len(names) <= 2 and max(map(len, listing.values())) > 10 and _numbered_like_tongji(listing):
        yield (
            f"the images in {some(names)} are numbered like Tongji's, where ten in a row are one palm; "
            "if they are Tongji's, name the folders session1 and session2"
        )
    for folder, files in listing.items():
        if mixed := mixture(files):
            yield f"{some([folder])} seems to hold {mixed}"
    if len(names) <= _MOST_CONDITIONS and (examples := _hands_in_file_names(listing, names)):
        yield f"{some(names)} look like bands, lights or sensors, each with images of many hands ({some(examples, 3)})"


def _numbered_like_tongji(listing: Listing) -> bool:
    return all(re.fullmatch(r"\d{5}\.\w+", name) for names in listing.values() for name in names)


def mixture(files: list[str]) -> str | None:
    """Say what one identity's file names show that must not be pooled, such as "both hands (l.png, r.png)"."""
    examples: dict[str, dict[str, str]] = {kind: {} for kind in _MIXTURES}
    stems = {file: file.rpartition(".")[0] for file in files}
    for file, stem in stems.items():
        for kind, value in (part_in(stem) | {"band": _band_in(stem)}).items():
            if value:
                examples[kind].setdefault(value, file)
    for before, values in _varying_words(stems.values()):
        # A letter or a number is judged together with the others. If f1, f2, … occur once each, they are frames.
        first = dict(zip(values[::-1], files[::-1], strict=True))
        if _are_bands(set(values)):
            examples["band"] |= first
        elif before == "finger" or (before == "f" and values[0].isdigit() and len(first) <= min(10, len(values) / 2)):
            examples["finger"] |= first
    for kind, names in examples.items():
        if len(names) > 1:
            return f"{_MIXTURES[kind]} ({some(sorted(names.values()))})"
    return None


def _are_bands(names: set[str]) -> bool:
    return names <= _BAND_NAMES and len(names) > (1 if names & _WAVELENGTHS else 2)


def _not_people(names: list[str]) -> list[str]:
    """List the folders among `names` that stand for a band, a finger, a light or a part of the database."""
    if _are_bands({name.lower() for name in names}) or (len(names) > 1 and all(map(part_named, names))):
        return names
    # Most folders must name a condition, and not all the same one: Green can be a surname, and nir_001 a person.
    conditions = {name: said for name in names if (said := _condition_in(name) or _wavelength(name))}
    if len(set(conditions.values())) > 1 and 2 * len(conditions) > len(names):
        return list(conditions)
    return [name for name in names if _NOT_A_PERSON.fullmatch(name)]


def _wavelength(name: str) -> str:
    return " ".join(word for word in words(name) if word in _WAVELENGTHS)


def _varying_words(stems: Iterable[str]) -> list[tuple[str, tuple[str, ...]]]:
    """For each place at which the words of the names vary, give the word before it and each name's word there."""
    columns = list(zip(*map(words, stems), strict=False))
    return [(columns[k - 1][0] if k else "", column) for k, column in enumerate(columns) if len(set(column)) > 1]


def _hands_in_file_names(listing: Listing, names: list[str]) -> list[str]:
    """Give some files of one folder that seem to be of different hands, if most folders have such files."""
    stems = {folder: [file.rpartition(".")[0] for file in files] for folder, files in listing.items()}
    counts = Counter(stem for folder in stems.values() for stem in set(folder))
    numbered = len({re.sub(r"\d+", "0", name) for name in names}) == 1  # 001, 002, … are likely to be people
    suspects = []
    for folder, files in listing.items():
        recurring = 2 * sum(counts[stem] > 1 for stem in stems[folder]) > len(files)
        fields = _varying_words(stems[folder])
        hands = [values for before, values in fields if before in _PERSON_WORDS]
        for before, values in fields[:-1]:  # the last one counts the samples
            distinct = set(values)
            if before in _CAPTURE_WORDS or 2 * len(distinct) > len(values) or any(map(_condition_in, distinct)):
                continue
            # A field numbers hands if it is padded with zeros, or has many values that recur in the other folders.
            padded = all(re.fullmatch(r"0\d{2,4}", value) for value in sorted(distinct)[:2])
            many = len(distinct) > (max(len(names), 4) if numbered else 3) and not _DATE.fullmatch(values[0])
            if (padded and (not numbered or len(distinct) > max(len(names), 2))) or (many and recurring):
                hands.append(values)
        if recurring and not numbered and len(files) > _MOST_SAMPLES and len(fields) == 1:
            hands.append(fields[0][1])
        if hands:
            suspects.append([files[hands[0].index(value)] for value in dict.fromkeys(hands[0])])
    return suspects[0] if 2 * len(suspects) > len(listing) else []


def _band_in(name: str) -> str:
    """Give the spectral band that `name` mentions, or ""."""
    return " ".join(_BAND.findall(" ".join(words(name))))


def _condition_in(name: str) -> str:
    """Give the band, light, sensor or kind of image that `name` mentions, or ""."""
    return " ".join([_band_in(name), *_SETTING.findall(" ".join(words(name)))]).strip()
