"""Finds a dataset's images in another list of paths: a file of features, scores, landmarks or pairs."""

import posixpath
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastlbp.captures.decoding.files import EXTENSIONS

MISSING = -1


def _parts(path: str, loosely: bool) -> tuple[str, ...]:
    text = posixpath.normpath(unicodedata.normalize("NFC", path.strip()).replace("\\", "/"))
    if loosely:
        stem, _, ending = text.casefold().rpartition(".")
        text = stem if ending in EXTENSIONS else text.casefold()
    return tuple(text.split("/"))


def places(names: Sequence[str], listed: Sequence[str]) -> NDArray[np.int64]:
    """Where each of `names` stands in `listed`, or MISSING.

    Paths may start from different folders, and failing that may differ in letter case and in the image's ending.
    A match must be the only one, both ways.
    """
    found = np.full(len(names), MISSING)
    for loosely in (False, True):
        wanted, others = ([_parts(path, loosely) for path in paths] for paths in (names, listed))
        whole: dict[tuple[str, ...], list[int]] = {}
        tails: dict[tuple[str, ...], list[int]] = {}
        for place, parts in enumerate(others):
            whole.setdefault(parts, []).append(place)
            for start in range(1, len(parts)):
                tails.setdefault(parts[start:], []).append(place)
        exact, guessed = found.copy(), found.copy()
        for row in np.flatnonzero(found == MISSING).tolist():
            parts = wanted[row]
            shorter = next((whole[parts[k:]] for k in range(1, len(parts)) if parts[k:] in whole), [])
            if len(matches := whole.get(parts) or tails.get(parts) or shorter) == 1:
                guessed[row] = matches[0]
                if parts in whole and not loosely:
                    exact[row] = matches[0]
        shared = np.bincount(guessed + 1, minlength=1)[guessed + 1] > 1
        found = np.where(shared, exact, guessed)
        if (found != MISSING).all():
            break
    return found
