"""Signs that the folders of a database are not one identity each."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from fastlbp.datasets.listing import Listing, some
from fastlbp.datasets.vocabulary import WAVELENGTHS, band_in, condition_in, part_in, part_named, words

_FEW = 12  # no database has more bands, lights or sensors
_MOST_SAMPLES = 30  # of one hand, in nearly all databases

_NOT_A_PERSON = re.compile(
    r"(?:train(?:ing)?|test(?:ing)?|val(?:id|idation)?|gallery|probes?|query|enroll?(?:ment)?"
    r"|rois?|segmented|originals?|raw|images|nir|multispectral_\w|left|right"
    r"|session|visit|db|(?:first|second|1st|2nd)(?:[ _-]?session)?)"
    r"(?:[ _-]?(?:set|data|hand|images|\d))?"
    r"|(?:fe)?males?|.*(?<![a-z])(?:session|sess|visit|day)[ _-]?\d.*",
    re.IGNORECASE,
)
_DATE = re.compile(r"(?:19|20)\d{2,}")
_BAND_NAMES = {"r", "g", "b", "i", "w", "wht", *WAVELENGTHS}
_PERSON_WORDS = {"person", "subject", "subj", "user", "participant", "volunteer"}
_CAPTURE_WORDS = {"s", "v", "session", "sess", "visit", "day", "pose", "take", "trial", "shot", "sample", "frame"}
_MIXTURES = {
    "side": "both hands",
    "finger": "several fingers",
    "aspect": "several aspects of a hand",
    "band": "several bands",
}


def doubts(listing: Listing, identities: list[str]) -> Iterator[str]:
    """Each reason to think that `identities`, one for each folder of `listing`, are not the hands."""
    names = list(dict.fromkeys(identities))
    if others := _not_people(names):
        yield f"these folders do not look like identities: {some(others)}"
    if len(names) <= 2 and max(map(len, listing.values())) > 10 and numbered_like_tongji(listing):
        yield (
            f"the images in {some(names)} are numbered like Tongji's, where ten in a row are one palm; "
            "if they are Tongji's, name the folders session1 and session2"
        )
    for folder, files in listing.items():
        if found := mixture(files):
            yield f"{some([folder])} seems to hold {found}"
    if len(names) <= _FEW and (examples := _hands_in_file_names(listing, names)):
        yield (
            f"{some(names)} look like bands, lights or sensors, each with images of many hands ({some(examples, 3)})"
        )


def numbered_like_tongji(listing: Listing) -> bool:
    return all(re.fullmatch(r"\d{5}\.\w+", name) for names in listing.values() for name in names)


def mixture(files: list[str]) -> str | None:
    """What the names of one identity's `files` show that must not be pooled, with examples."""
    examples: dict[str, dict[str, str]] = {kind: {} for kind in _MIXTURES}
    stems = {file: file.rpartition(".")[0] for file in files}
    for file, stem in stems.items():
        for kind, value in (part_in(stem) | {"band": band_in(stem)}).items():
            if value:
                examples[kind].setdefault(value, file)
    for before, values in _fields(stems.values()):
        # Letters and numbers mean something only as a set, and f1, f2, … once each are frames.
        first = dict(zip(values[::-1], files[::-1], strict=True))
        if _are_bands(set(values)):
            examples["band"] |= first
        elif before == "finger" or (before == "f" and values[0].isdigit() and len(first) <= min(10, len(values) / 2)):
            examples["finger"] |= first
    return next(
        (f"{_MIXTURES[kind]} ({some(sorted(found.values()))})" for kind, found in examples.items() if len(found) > 1),
        None,
    )


def _are_bands(names: set[str]) -> bool:
    return names <= _BAND_NAMES and len(names) > (1 if names & WAVELENGTHS else 2)


def _not_people(names: list[str]) -> list[str]:
    if _are_bands({name.lower() for name in names}) or (len(names) > 1 and all(map(part_named, names))):
        return names
    # One Mr Green is a person, and so are nir_001 and nir_002.
    conditions = {name: found for name in names if (found := condition_in(name) or _wavelength(name))}
    if len(set(conditions.values())) > 1 and 2 * len(conditions) > len(names):
        return list(conditions)
    return [name for name in names if _NOT_A_PERSON.fullmatch(name)]


def _wavelength(name: str) -> str:
    return " ".join(word for word in words(name) if word in WAVELENGTHS)


def _fields(stems: Iterable[str]) -> list[tuple[str, tuple[str, ...]]]:
    """Each place at which the words of the names vary: the word before it, and the word of each name."""
    columns = list(zip(*map(words, stems), strict=False))
    return [(columns[k - 1][0] if k else "", column) for k, column in enumerate(columns) if len(set(column)) > 1]


def _hands_in_file_names(listing: Listing, names: list[str]) -> list[str]:
    """Files of one folder that seem to be of different hands, if most folders have such."""
    stems = {folder: [file.rpartition(".")[0] for file in files] for folder, files in listing.items()}
    counts = Counter(stem for folder in stems.values() for stem in set(folder))
    numbered = len({re.sub(r"\d+", "0", name) for name in names}) == 1  # 001, 002, … are likely to be people
    suspects = []
    for folder, files in listing.items():
        recurring = 2 * sum(counts[stem] > 1 for stem in stems[folder]) > len(files)
        fields = _fields(stems[folder])
        hands = [values for before, values in fields if before in _PERSON_WORDS]
        for before, values in fields[:-1]:  # the last one counts the samples
            distinct = set(values)
            if before in _CAPTURE_WORDS or 2 * len(distinct) > len(values) or any(map(condition_in, distinct)):
                continue
            padded = all(re.fullmatch(r"0\d{2,4}", value) for value in sorted(distinct)[:2])
            many = len(distinct) > (max(len(names), 4) if numbered else 3) and not _DATE.fullmatch(values[0])
            if (padded and (not numbered or len(distinct) > max(len(names), 2))) or (many and recurring):
                hands.append(values)
        if recurring and not numbered and len(files) > _MOST_SAMPLES and len(fields) == 1:
            hands.append(fields[0][1])
        if hands:
            suspects.append([files[hands[0].index(value)] for value in dict.fromkeys(hands[0])])
    return suspects[0] if 2 * len(suspects) > len(listing) else []
