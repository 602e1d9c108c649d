"""What the words in a name say: which part of which hand, and under which band, light or sensor."""

import re
import unicodedata
from functools import lru_cache

Part = dict[str, str]
"""A side, a finger and an aspect, or some of them. Images that differ in any are different identities."""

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

WAVELENGTHS = frozenset(
    map(str, (460, 470, 520, 525, 530, 630, 660, 700, 730, 760, 780, 808, 810, 830, 850, 880, 890, 940, 950))
)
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
_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_COMPOUND = re.compile(r"(left|(?<![bw])(?<!up)(?<!copy)right|finger|hands?(?![a-z]))")


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """The lower-case words and numbers of a name such as 001_LeftIndex2."""
    spaced = _BOUNDARY.sub(" ", unicodedata.normalize("NFKC", name))
    return tuple(re.findall(r"[^\W\d_]+|\d+", _COMPOUND.sub(r" \1 ", spaced.casefold())))


def part_in(name: str) -> Part:
    """What any of the words of `name` say of the hand."""
    # The surest comes last: a whole word counts for more than a letter, and Li may be a surname.
    known = sorted(filter(_PARTS.__contains__, words(name)), key=lambda word: (-len(_PARTS[word]), len(word)))
    return {kind: value for word in known for kind, value in _PARTS[word].items()}


@lru_cache(maxsize=1024)
def part_named(name: str) -> Part:
    """The part of a hand that `name` stands for, if it says nothing else: L, "palmar left", R_Fore."""
    said = [item for word in words(name) if word not in _FILLERS for item in _PARTS.get(word, {"": ""}).items()]
    part = dict(said)
    return part if "" not in part and len(part) == len(set(said)) else {}  # "left/right" names neither


def band_in(name: str) -> str:
    """The spectral band that `name` mentions, or ""."""
    return " ".join(_BAND.findall(" ".join(words(name))))


def condition_in(name: str) -> str:
    """The band, light, sensor or kind of image that `name` mentions, or ""."""
    return " ".join([band_in(name), *_SETTING.findall(" ".join(words(name)))]).strip()
