"""The sum of several distances, each standardised by its own centre and spread."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.matching.matchers.base import Matcher, Packed


class FusedMatcher(Matcher):
    """Its rows are records with a field for each part. If `layered`, the parts' own scores come before the sum."""

    name = "standardised sum"

    def __init__(self, parts: Sequence[Matcher], standards: Array, layered: bool = False) -> None:
        self.parts, self.standards, self.layered = list(parts), standards, layered
        self.pair_ns = sum(part.pair_ns + 2 for part in parts)
        self.packed_bytes = 2 * sum(part.packed_bytes for part in parts)
        self.lanes = max(part.lanes for part in parts)
        self.portable = all(part.portable for part in parts)
        self.complete = all(part.complete for part in parts)

    def sized(self, probes: int, gallery: int) -> Matcher:
        return FusedMatcher([part.sized(probes, gallery) for part in self.parts], self.standards, self.layered)

    def identity(self) -> str:
        return repr(([part.identity() for part in self.parts], self.standards.tolist(), self.layered))

    def _fields(self, rows: Array) -> Any:
        return zip(self.parts, (np.ascontiguousarray(rows[name]) for name in rows.dtype.names or ()), strict=True)

    def probes(self, rows: Array) -> list[Any]:
        return [part.probes(field) for part, field in self._fields(rows)]

    def gallery(self, rows: Array) -> Packed:
        return Packed(self.lanes, tuple(part.gallery(field) for part, field in self._fields(rows)))

    def score(self, probes: list[Any], gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        layers = np.zeros((1 + self.layered * len(self.parts), *shape))
        packed: Any = gallery.by_panel
        for k, (part, (centre, spread)) in enumerate(zip(self.parts, self.standards, strict=True)):
            scores = part.score(probes[k], packed[k], shape, diagonal_offset)
            if part.may_overflow and not np.isfinite(scores.max()):
                raise InputError("a distance is not finite: the features hold NaN or infinity")
            if self.layered:
                layers[k] = scores
            scores -= centre
            scores /= spread
            layers[-1] += scores
        return layers if self.layered else layers[0]
