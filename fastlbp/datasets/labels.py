"""What every way of labelling a database returns."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastlbp.datasets.listing import printable

SIDES = {
    spelling: side
    for side in ("left", "right")
    for spelling in (side, side[0], f"{side[0]}h", f"{side}hand", f"{side} hand", f"{side}_hand", f"{side}-hand")
}


class Labelled(NamedTuple):
    """One entry for each image. `names` is None only for a manifest without paths."""

    names: list[str] | None
    labels: NDArray[np.str_]
    sessions: NDArray[np.str_] | None
    sides: NDArray[np.str_] | None


def labelled(
    names: list[str] | None, identities: Sequence[str], sessions: Sequence[str], sides: Sequence[str]
) -> Labelled:
    """Join identity and side into the label, as two hands are two identities. Empty columns become None."""
    if any(sides):
        identities = [f"{identity}_{side}" for identity, side in zip(identities, sides, strict=True)]
    return Labelled(
        names, _texts(identities), _texts(sessions) if any(sessions) else None, _texts(sides) if any(sides) else None
    )


def _texts(values: Sequence[str]) -> NDArray[np.str_]:
    # macOS stores an accent apart from its letter, and both spellings are one name.
    clean = {value: unicodedata.normalize("NFC", printable(value)) for value in set(values)}
    return np.array([clean[value] for value in values], dtype=str)
