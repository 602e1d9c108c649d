"""The metric "hamming", for people's own binary codes."""

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.kernels.distances.packed_bits import as_words, differing_shares
from fastlbp.matching.matchers.base import Matcher, Packed


class PackedBitMatcher(Matcher):
    """The share of the bits that differ."""

    name = "hamming"
    scores_in_place = True
    worst = 1.0

    def __init__(self, dtypes: set[np.dtype], width: int) -> None:
        dtype, *others = dtypes
        if others or not (dtype.kind in "ub" or dtype == np.int8):
            given = " and ".join(sorted(map(str, dtypes)))
            raise InputError(
                f"hamming takes bool, or packed bits of one unsigned type as np.packbits gives, not {given}"
            )
        self.bits = width * (1 if dtype.kind == "b" else 8 * dtype.itemsize)
        self.pair_ns, self.packed_bytes = 2 + self.bits / 300, self.bits // 8 + 32

    def probes(self, rows: Array) -> Array:
        return as_words(rows)

    def gallery(self, rows: Array) -> Packed:
        return Packed(1, (as_words(rows),))

    def score(self, probes: Array, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        return differing_shares(probes[: shape[0]], gallery.by_panel[0], self.bits, diagonal_offset)
