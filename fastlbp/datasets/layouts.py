"""The table of known databases, and recognising one from its file names."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fastlbp.datasets.labels import Labelled, labelled, part_named
from fastlbp.datasets.listing import Listing, flatten, natural_key, some
from fastlbp.datasets.sessions import SPLIT
from fastlbp.errors import InputError


@dataclass(frozen=True)
class Layout:
    """One way in which a database names its files.

    `file` matches a name without its extension, and `folder` the last folders above it. Their groups
    are `number`, which tells the identity, and optionally `session`, `side`, `band` and `sample`.
    """

    name: str
    file: str
    folder: str | None = None
    identity: Callable[[int], str] = "{:03d}".format
    roi: str | None = None
    preset: str = "palm"
    only_if_named: bool = False
    session: Callable[[int], str] | None = None  # from the sample, where the name has no session
    generic: bool = False  # a way of naming that many databases share, so it says nothing of the images


def _tongji_palm(number: int) -> str:
    return f"{(number - 1) // 10:03d}"


def _flat(file: str, *, only_if_named: bool) -> list[Layout]:
    folders = r"(?:session|sess|visit|day)[ _-]?(?P<session>\d+)", f"(?P<session>{SPLIT})", _SIDE, "(?P<side>[lr])", ""
    return [
        Layout("flat", file, folder, "{:04d}".format, only_if_named=only_if_named, generic=True) for folder in folders
    ]


_SIDE = r"(?P<side>left|right)(?:[ _-]?hand)?"
_BAND = r"(?:multispectral[ _-]?)?(?:[rgbi]|red|green|blue|nir)"


def _synthetic(kind: str, roi: str | None = None, preset: str = "palm") -> Layout:
    side = "_(?P<side>left|right)" if roi else ""
    file = rf"synthetic-{kind}_(?P<number>\d+){side}_s(?P<session>\d+)_(?P<sample>\d+)"
    return Layout(f"synthetic-{kind}s", file, identity="{:05d}".format, roi=roi, preset=preset)


LAYOUTS = (
    Layout("tongji", r"(?!0{5})(?P<number>\d{5})", r"session[ _-]?(?P<session>\d+)", _tongji_palm),
    # Any database could use bare numbers. Numbers past 6,000 would mean that two capture sessions were joined.
    Layout("tongji", r"(?!0{5})(?P<number>0[0-5]\d{3}|06000)", "", _tongji_palm, only_if_named=True),
    Layout("polyu", r"polyu_(?P<number>\d+)_(?P<session>[fs])_(?P<sample>\d+)"),
    Layout("polyu", r"p_(?P<session>[fs])_(?P<number>\d+)_(?P<sample>\d+)"),
    Layout("polyu-ms", r"(?P<session>[12])_(?P<sample>\d\d)_s", r"(?P<number>\d+)"),
    Layout("polyu-ms", r"(?P<session>[12])_(?P<sample>\d\d)", rf"{_BAND}/(?P<number>\d+)"),
    Layout("polyu-ms", r"(?P<session>[12])_(?P<sample>\d\d)", r"(?P<number>\d+)", only_if_named=True),
    Layout("iitd", r"(?P<number>\d{3})_(?P<sample>\d+)", _SIDE),
    Layout("casia", r"(?P<number>\d{4})_[mf]_(?P<side>[lr])_(?P<sample>\d+)", identity="{:04d}".format),
    Layout(
        "casia-ms",
        r"(?P<number>\d{3})_(?P<side>[lr])_(?P<band>460|630|700|850|940|wht)_(?P<sample>0?[1-6])",
        session=lambda sample: "1" if sample <= 3 else "2",
    ),
    Layout(
        "dorsal",
        r"person_(?P<number>\d+)_db(?P<session>\d)_(?P<side>[lr])(?P<sample>\d+)",
        roi="centroid",
        preset="vein",
    ),
    _synthetic("palm"),
    _synthetic("vein", roi="centroid", preset="vein"),
    _synthetic("hand", roi="palm"),
    *_flat(r"(?P<number>\d{3,5})[_-](?P<sample>\d{1,4})", only_if_named=False),
    *_flat(r"(?P<number>\d+)[_-](?P<sample>\d+)", only_if_named=True),
)
LAYOUT_NAMES = (*dict.fromkeys(layout.name for layout in LAYOUTS), "folders")


class _Capture(NamedTuple):
    """What a file's name says. Two files that agree in all of it are the same capture."""

    number: int
    session: str
    side: str
    sample: int


class _Recognised(NamedTuple):
    layout: Layout
    capture: _Capture
    collection: str | None  # the folder that holds this copy of the database, where folders carry meaning
    band: str


def recognise(root: Path, listing: Listing, name: str | None) -> tuple[Layout, Labelled] | None:
    """Find the known database in `listing`, or give None. If a layout's `name` is given, other files are left out."""
    rows = [row for row in LAYOUTS if (row.name == name if name else not row.only_if_named)]
    recognised = _find([row for row in rows if not row.generic], root, listing)
    if not recognised:
        recognised = _find([row for row in rows if row.generic], root, listing)
        if name is None and not _is_one_set(recognised, listing):
            return None
    if not recognised:
        if name:
            raise InputError(f"no image is named as in the {name} layout: found {some(flatten(listing), 3)}")
        return None
    everything = flatten(listing)
    files = [file for file in everything if file in recognised]
    _refuse_mixtures(recognised)
    layout = recognised[files[0]].layout
    if name is None and len(files) < len(everything):
        raise InputError(
            f"{len(files):,} images follow the {layout.name} layout, but these do not: "
            f"{some(file for file in everything if file not in recognised)}. Move them away, give "
            f'layout="{layout.name}" to leave them out, or say how to read all with layout="folders" or pattern='
        )
    numbers, sessions, sides, _ = zip(*(recognised[file].capture for file in files), strict=True)
    identities = {number: layout.identity(number) for number in set(numbers)}
    return layout, labelled(files, [identities[number] for number in numbers], sessions, list(map(part_named, sides)))


def layout_of(image: Path) -> Layout | None:
    """Give the known database that one file's name belongs to, or None."""
    recognised = recognise(image.absolute().parent, {"": [image.name]}, None)
    return recognised[0] if recognised and not recognised[0].generic else None


def _find(rows: list[Layout], root: Path, listing: Listing) -> dict[str, _Recognised]:
    recognised: dict[str, _Recognised] = {}
    for folder, names in listing.items():
        above = f"{root.as_posix().rstrip('/')}/{folder}"
        for row in rows:
            if names := [file for file in names if folder + file not in recognised]:
                recognised.update(_matches(row, above, folder, names))
    return recognised


def _is_one_set(recognised: dict[str, _Recognised], listing: Listing) -> bool:
    """Say whether generic names can be trusted to give the labels. Files in a folder for each hand have them too."""
    folders = {file[: file.rfind("/") + 1] for file in recognised}
    return (
        folders == set(listing)
        and 2 * len(recognised) > len(flatten(listing))
        and len(set(map(_set_of, recognised.values()))) == 1
    )


def _set_of(entry: _Recognised) -> str:
    return f"{entry.collection} {bool(entry.capture.session)} {bool(entry.capture.side)}"


def _matches(layout: Layout, above: str, folder: str, names: list[str]) -> dict[str, _Recognised]:
    inherited = {"session": "", "side": "", "band": "", "sample": "0"}
    collection = None
    if layout.folder == "":
        collection = above
    elif layout.folder:
        place = re.search(rf"(?<=/){layout.folder}/$", above, re.IGNORECASE | re.ASCII)
        if not place:
            return {}
        inherited |= place.groupdict()
        collection = above[: above.rindex("/", 0, -1) + 1]
    pattern = re.compile(rf"{layout.file}\.\w+", re.IGNORECASE | re.ASCII)
    recognised = {}
    for match in filter(None, map(pattern.fullmatch, names)):
        fields = inherited | match.groupdict()
        sample = int(fields["sample"])
        session = layout.session(sample) if layout.session else fields["session"]
        session = str(int(session)) if session.isdigit() else session.upper() if len(session) == 1 else session.lower()
        capture = _Capture(int(fields["number"]), session, part_named(fields["side"]).get("side", ""), sample)
        recognised[folder + match.string] = _Recognised(layout, capture, collection, fields["band"])
    return recognised


def _refuse_mixtures(recognised: dict[str, _Recognised]) -> None:
    if len({entry.layout.name for entry in recognised.values()}) > 1:
        choices = _places((entry.layout.name, file) for file, entry in recognised.items())
        databases = some(f"{name} in {place}" for name, place in choices.items())
        raise InputError(
            f"this folder holds several databases: {databases}. Point at one of them, or choose with layout="
        )
    if len(bands := {entry.band.upper(): entry.band for entry in recognised.values()}) > 1:
        names = sorted(bands.values())
        raise InputError(
            f"this folder holds several bands, which must not be pooled: {some(names)}. "
            f'Choose one, as with pattern="_{names[0]}_"'
        )
    if len(set(map(_set_of, recognised.values()))) > 1:
        choices = _places((_set_of(entry), file) for file, entry in recognised.items())
        raise InputError(
            "this folder holds several sets of images that must not be pooled (bands, copies, or ROIs beside "
            f"whole hands): {some(sorted(choices.values(), key=natural_key), 12)}. "
            "Point at one of them, or choose with pattern="
        )
    first: dict[_Capture, str] = {}
    for file, entry in recognised.items():
        if (other := first.setdefault(entry.capture, file)) != file:
            raise InputError(
                f"{some([other])} and {some([file])} name the same capture (copies, or ROIs beside whole "
                "hands). Point at the folder of one set, or choose with pattern="
            )


def _places(files: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Say in words where each group lies, given pairs of a group and a file."""
    folders: dict[str, set[str]] = {}
    for group, file in files:
        folders.setdefault(group, set()).add(file.rpartition("/")[0])
    return {
        group: posixpath.commonpath(members) or " + ".join(folder or "." for folder in sorted(members)[:2])
        for group, members in folders.items()
    }
