"""From paths to score files: which format each has, and which two lists belong together."""

import re
from collections.abc import Sequence
from pathlib import Path

from fastlbp.datasets.listing import printable
from fastlbp.errors import InputError
from fastlbp.store.feature_file import is_hdf5
from fastlbp.store.score_files.base import ScoreFile
from fastlbp.store.score_files.hdf5 import Hdf5Scores
from fastlbp.store.score_files.text import TextScores, TwoLists

_KIND = re.compile(
    r"(?:(genuines?)|impost[oe]rs?)|(?<![a-z])(?:non[-_ ]?(?:mated|targets?)|imp|false|inter|negatives?"
    r"|(gen|mated|targets?|clients?|true|intra|positives?))(?![a-z])",
    re.IGNORECASE,
)


def checked(path: Path) -> Path:
    if not path.is_file():
        cause = (
            "it is a folder" if path.is_dir() else "a pipe cannot be read twice" if path.exists() else "no such file"
        )
        raise InputError(f"{printable(str(path))}: {cause}; give a file of scores")
    return path


def open_scores(path: Path) -> ScoreFile:
    """One file, or the two lists that an export to `path` has made."""
    if path.name and not path.exists() and all(half.exists() for half in _halves(path)):
        return TwoLists(*map(checked, _halves(path)))
    return Hdf5Scores(path) if is_hdf5(checked(path)) else TextScores(path)


def _halves(path: Path) -> list[Path]:
    return [path.with_stem(f"{path.stem}-{kind}") for kind in ("genuine", "impostor")]


def _kind(path: Path) -> tuple[Path, bool] | None:
    """The path without the word that says what kind of list it is, and whether that is the genuine one."""
    for text, is_folder in ((path.stem, False), (path.parent.name, True)):
        if found := list(_KIND.finditer(text)):
            word = found[-1]
            rest = (text[: word.start()].rstrip("-_. ") + text[word.end() :]).strip("-_. ") or "scores"
            without = path.parent.with_name(rest) / path.name if is_folder else path.with_name(rest + path.suffix)
            return without, bool(word[1] or word[2])
    return None


def open_all(paths: Sequence[Path]) -> list[tuple[Path, ScoreFile, list[int]]]:
    """Each set of scores, with a path to name it by, and its places in `paths`."""
    kinds = [_kind(path) for path in paths]
    found: list[tuple[Path, ScoreFile, list[int]]] = []
    for place, (path, kind) in enumerate(zip(paths, kinds, strict=True)):
        if kind and (kind[0], not kind[1]) in kinds:
            if (other := kinds.index((kind[0], not kind[1]))) > place:
                both = [place, other] if kind[1] else [other, place]
                found.append((kind[0], TwoLists(*(checked(paths[k]) for k in both)), both))
        else:
            found.append((path, open_scores(path), [place]))
    return found
