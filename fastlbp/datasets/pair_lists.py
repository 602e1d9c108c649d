"""A list of the pairs to score: two paths a line, and perhaps whether they are of one hand."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.joining import MISSING, places
from fastlbp.datasets.listing import printable, some
from fastlbp.datasets.manifest import rows_of_images
from fastlbp.errors import InputError

_MATED = {"1": True, "true": True, "same": True, "genuine": True, "match": True, "mated": True, "target": True}
_MATED |= dict.fromkeys(("0", "-1", "false", "different", "impostor", "imposter", "nonmatch", "nontarget"), False)


def read_pair_list(path: Path, names: Sequence[str], labels: Array) -> Array:
    """The pairs as rows of `names`, shaped (k, 2). What the list says of a pair must agree with `labels`."""
    try:
        lines = rows_of_images(path, 2)
        listed, ends = np.unique([name for images, _ in lines.values() for name in images], return_inverse=True)
        rows = places(listed.tolist(), names)
        if (rows == MISSING).any():
            raise InputError(f"it names images that the data lack: {some(listed[rows == MISSING].tolist(), 3)}")
        pairs, numbers = rows[ends].reshape(-1, 2), list(lines)
        for k in np.flatnonzero(pairs[:, 0] == pairs[:, 1])[:1]:
            raise InputError(f"line {numbers[k]} pairs an image with itself")
        said = [_said(rest) for _, rest in lines.values()]
        for k, mated in enumerate(labels[pairs[:, 0]] == labels[pairs[:, 1]]):
            if said[k] not in (None, mated):
                both = " and ".join(labels[pairs[k]].tolist())
                raise InputError(
                    f"line {numbers[k]} says {'one hand' if said[k] else 'two hands'}, but the labels are {both}"
                )
    except InputError as error:
        raise InputError(f"{printable(str(path))}: {error}") from None
    return pairs


def _said(cells: list[str]) -> bool | None:
    return _MATED.get(re.sub(r"(?<=\w)[ _-]|\.0$", "", cells[0].lower())) if len(cells) == 1 else None
