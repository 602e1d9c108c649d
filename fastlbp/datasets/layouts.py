"""The table of known databases, and recognising one from its file names."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

from fastlbp.datasets.labels import Labelled, labelled, part_named
from fastlbp.datasets.listing import Listing, flatten, natural_key, some
from fastlbp.datasets.sessions import SPLIT
from fastlbp.errors import InputError

_SIDE = r"(?P<side>left|right)(?:[ _-]?hand)?"
_BAND = r"(?:multispectral[ _-]?)?(?:[rgbi]|red|green|blue|nir)"
_FLAGS = re.IGNORECASE | re.ASCII


@dataclass(frozen=True)
class Layout:
    """One way in which a database names its files.

    `file` matches a name without its extension, and `folder` the last folders above it. Their groups
    are `number`, which tells the identity, and optionally `session`, `side`, `band` and `sample`.
    """

    name: str
    file: str
    folder: str | None = None  # "" if all files lie in one folder, and None if folders do not matter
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


class _Entry(NamedTuple):
    """What the path of one file says."""

    layout: Layout
    number: int
    session: str
    side: str
    sample: int
    band: str
    image_set: str  # differs between the files of sets that must not be pooled, such as ROIs and whole hands


def recognise(root: Path, listing: Listing, name: str | None) -> tuple[Layout, Labelled] | None:
    """Find the known database in `listing`, or give None. If a layout's `name` is given, other files are left out."""
    layouts = [layout for layout in LAYOUTS if (layout.name == name if name else not layout.only_if_named)]
    files = flatten(listing)
    entries = _entries([layout for layout in layouts if not layout.generic], root, listing)
    if not entries:
        entries = _entries([layout for layout in layouts if layout.generic], root, listing)
        # Files in a folder for each hand can have generic names too, so these count only if they are one whole set.
        in_every_folder = len(set(map(posixpath.dirname, entries))) == len(listing)
        is_one_set = len({entry.image_set for entry in entries.values()}) == 1
        if name is None and not (in_every_folder and is_one_set and 2 * len(entries) > len(files)):
            return None
    if not entries:
        raise InputError(f"no image is named as in the {name} layout: found {some(files, 3)}")
    _refuse_mixtures(entries)
    kept = [entries[file] for file in files if file in entries]
    layout = kept[0].layout
    if name is None and len(kept) < len(files):
        raise InputError(
            f"{len(kept):,} images follow the {layout.name} layout, but these do not: "
            f"{some(file for file in files if file not in entries)}. Move them away, give "
            f'layout="{layout.name}" to leave them out, or say how to read all with layout="folders" or pattern='
        )
    identities, sessions = [layout.identity(entry.number) for entry in kept], [entry.session for entry in kept]
    parts = [part_named(entry.side) for entry in kept]
    return layout, labelled([file for file in files if file in entries], identities, sessions, parts)


def layout_of(image: Path) -> Layout | None:
    """Give the known database that one file's name belongs to, or None."""
    layouts = [layout for layout in LAYOUTS if not layout.generic and not layout.only_if_named]
    entry = _entries(layouts, image.absolute().parent, {"": [image.name]}).get(image.name)
    return entry.layout if entry else None


def _entries(layouts: list[Layout], root: Path, listing: Listing) -> dict[str, _Entry]:
    """Read each file's path by the first of `layouts` that it follows."""
    entries: dict[str, _Entry] = {}
    for (folder, names), layout in product(listing.items(), layouts):
        path = f"{root.as_posix().rstrip('/')}/{folder}"
        defaults = {"session": "", "side": "", "band": "", "sample": "0"}
        home = None if layout.folder is None else path  # the folder that holds one copy of the database
        if layout.folder:
            if not (place := re.search(f"(?<=/){layout.folder}/$", path, _FLAGS)):
                continue
            defaults |= place.groupdict()
            home = path[: path.rindex("/", 0, -1) + 1]
        unread = [name for name in names if folder + name not in entries]
        for match in filter(None, map(re.compile(rf"{layout.file}\.\w+", _FLAGS).fullmatch, unread)):
            fields = defaults | match.groupdict()
            number, sample, side = int(fields["number"]), int(fields["sample"]), fields["side"][:1].lower()
            session = _session(layout.session(sample) if layout.session else fields["session"])
            image_set = f"{home} {bool(session)} {bool(side)}"
            entry = _Entry(layout, number, session, side, sample, fields["band"], image_set)
            entries[folder + match.string] = entry
    return entries


def _session(name: str) -> str:
    """Write 02 as 2, f as F, and Train as train."""
    return str(int(name)) if name.isdigit() else name.upper() if len(name) == 1 else name.lower()


def _refuse_mixtures(entries: dict[str, _Entry]) -> None:
    if len(databases := _places(entries, lambda entry: entry.layout.name)) > 1:
        listed = some(f"{name} in {place}" for name, place in databases.items())
        raise InputError(f"this folder holds several databases: {listed}. Point at one of them, or choose with layout=")
    if len(bands := sorted({entry.band.upper(): entry.band for entry in entries.values()}.values())) > 1:
        raise InputError(
            f"this folder holds several bands, which must not be pooled: {some(bands)}. "
            f'Choose one, as with pattern="_{bands[0]}_"'
        )
    if len(sets := _places(entries, lambda entry: entry.image_set)) > 1:
        raise InputError(
            "this folder holds several sets of images that must not be pooled (bands, copies, or ROIs beside "
            f"whole hands): {some(sorted(sets.values(), key=natural_key), 12)}. "
            "Point at one of them, or choose with pattern="
        )
    first: dict[tuple, str] = {}
    for file, entry in entries.items():
        if (other := first.setdefault((entry.number, entry.session, entry.side, entry.sample), file)) != file:
            raise InputError(
                f"{some([other])} and {some([file])} name the same capture (copies, or ROIs beside whole "
                "hands). Point at the folder of one set, or choose with pattern="
            )


def _places(entries: dict[str, _Entry], group_of: Callable[[_Entry], str]) -> dict[str, str]:
    """Say in which folder each group of files lies."""
    folders: dict[str, set[str]] = {}
    for file, entry in entries.items():
        folders.setdefault(group_of(entry), set()).add(file.rpartition("/")[0] or ".")
    return {group: posixpath.commonpath(own) or " + ".join(sorted(own)[:2]) for group, own in folders.items()}
