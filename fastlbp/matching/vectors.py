"""The plain metrics, and their matchers for counts, for signed floats and for packed bits."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, real_number
from fastlbp.kernels.distances import products, tables, terms
from fastlbp.kernels.distances.dense import bin_ns, dense_sums, finish_cosines, squared_lengths
from fastlbp.kernels.distances.packed_bits import as_words, differing_shares
from fastlbp.kernels.distances.rounding import tally, unscale
from fastlbp.kernels.distances.streams import FEW, SAFE_NORM
from fastlbp.matching.matchers import Matcher, Packed, from_panels
from fastlbp.methods.base import Method
from fastlbp.threads import thread_map

METRICS = ("chi2", "cityblock", "euclidean", "minkowski", "chebyshev", "cosine")
HAMMING = "hamming"  # of packed bits
_ALIASES = {"chi-square": "chi2", "manhattan": "cityblock", "chebychev": "chebyshev"}
_POWERS = {"cityblock": 1.0, "euclidean": 2.0, "minkowski": 3.0}

# Chi-square of counts is first summed from coarse terms if the rows are so long that the errors of those cancel.
_BINS_FOR_COARSE_TERMS = 24576
_COARSE, _FINE, _UNROUNDED = range(3)
_EXACT_IN_FLOAT64 = 2.0**53
_CHUNK_VALUES = 1 << 17
_CALL_NS = 3e4


@dataclass(frozen=True)
class Metric:
    name: str
    power: float | None = None

    @classmethod
    def named(cls, name: str, p: float | None = None) -> "Metric":
        name = _ALIASES.get(str(name).lower(), str(name).lower())
        if name not in (*METRICS, HAMMING):
            raise InputError(f"metric must be one of {', '.join(METRICS)} or {HAMMING}, not {name!r}")
        if p is not None and name != "minkowski":
            raise InputError(f"p belongs to the metric minkowski, not to {name}")
        if p == math.inf:
            return cls("chebyshev")
        return cls(name, _POWERS.get(name) if p is None else real_number("p", p, 0.1, 50))

    def __str__(self) -> str:
        return self.name if self.power == _POWERS.get(self.name) else f"{self.name} p={self.power:g}"

    def term(self, dtype: np.dtype[Any], bins: int, precision: int) -> tuple[Any, type]:
        """Give the kernel's term for rows of this type, and the type in which it is computed."""
        counts = dtype == np.uint16
        floats = np.float64 if counts else dtype.type
        if self.name == "chi2" and counts and precision < _UNROUNDED:
            return terms.fixed_chi_square(bins, precision == _COARSE), np.float32
        if self.name == "chi2":
            return terms.ChiSquare(float(np.finfo(floats).tiny)), floats
        if self.name == "chebyshev":
            return (terms.LargestCount(), np.uint16) if counts else (terms.Largest(), floats)
        if counts and self.power == 1:
            return terms.WholePower((0,)), np.int32
        if self.power is None:
            return terms.Product(), floats
        if self.power.is_integer() and self.power <= 8:
            return terms.WholePower((0,) * int(self.power)), floats if self.power <= 2 else np.float64
        return terms.RealPower(self.power), np.float64


class _Probes(NamedTuple):
    """Prepared probes. Each matcher fills in what it needs."""

    rows: Array
    norms: Array | None = None  # the squared lengths, for cosine
    tallies: Array | None = None  # what `unscale` has counted, which it keeps from one tile to the next
    lists: tables.ProbeLists | None = None
    order: Array | None = None  # of the bins in `rows`
    peaks: Array | None = None  # the highest count in each bin


class VectorMatcher(Matcher):
    """Scores rows as they are. uint16 rows are counts, and their sums are exact. The subclasses suit larger jobs."""

    scores_in_place = True

    def __init__(
        self, metric: Metric, dtype: np.dtype[Any], bins: int, method: Method | None, precision: int = _COARSE
    ) -> None:
        self.metric, self.dtype, self.bins, self.method = metric, dtype, bins, method
        self.name, self.precision = str(metric), max(precision, _COARSE if bins >= _BINS_FOR_COARSE_TERMS else _FINE)
        self.term, self.work = metric.term(dtype, bins, self.precision)
        self.pair_ns = 5 + bins * bin_ns(self.term, self.work)
        self.packed_bytes = bins * dtype.itemsize
        self.may_overflow = dtype.kind == "f"

    def sized(self, probes: int, gallery: int) -> "VectorMatcher":
        kind: type[VectorMatcher] = VectorMatcher
        fewest = min(probes, gallery)
        if self.dtype == np.uint16:
            additive = isinstance(self.term, terms.FixedChiSquare | terms.WholePower | terms.Product)
            if additive and (self.metric.power or 1) <= 3 and fewest >= 24:  # higher powers are not exact in float64
                kind = TableMatcher
            elif self.metric.name == "chebyshev" and fewest >= 128 and self.bins > 2048:
                kind = PeaksFirstMatcher
        elif self.metric.name == "cosine" or self.metric.power == 2:
            repays_blas = probes * gallery * self.bins * bin_ns(self.term, self.work) > products.WORTH_BLAS_NS
            if repays_blas and min(fewest, self.bins) >= products.FEWEST:
                kind = ProductMatcher
        return self if type(self) is kind else kind(self.metric, self.dtype, self.bins, self.method, self.precision)

    def identity(self) -> str:
        return repr((self.metric, self.dtype))

    def probes(self, rows: Array) -> _Probes:
        rows = np.ascontiguousarray(rows, self.dtype)
        if self.metric.name != "cosine":
            return _Probes(rows, tallies=np.zeros(len(rows), np.int64))
        norms = squared_lengths(rows, self.work)
        if self.may_overflow and np.count_nonzero(extreme := (norms > SAFE_NORM) | (norms < 1 / SAFE_NORM)):
            # Scaling by a power of two is exact, and keeps the products of these rows from overflowing.
            exponents = np.frexp(abs(rows).max(axis=1))[1]
            rows = np.ldexp(rows, (-exponents * extreme)[:, np.newaxis])
            norms = squared_lengths(rows, self.work)
        return _Probes(rows, norms)

    def gallery(self, rows: Array) -> Packed:
        rows, norms, *_ = VectorMatcher.probes(self, rows)
        return Packed(1, (rows,), () if norms is None else (norms,))

    def _sums(self, probes: _Probes, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        both = probes.rows[: shape[0]], gallery.by_panel[0]
        sums = dense_sums(self.term, self.work, *both, diagonal_offset)
        if self.dtype == np.float32 and self.metric.power == 2 and not 1 / SAFE_NORM < sums.max() < math.inf:
            return dense_sums(self.term, np.float64, *both, diagonal_offset)  # the squares have left float32's range
        return sums

    def score(self, probes: _Probes, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        sums, rows, (n, m) = self._sums(probes, gallery, shape, diagonal_offset), probes.rows, shape
        if isinstance(self.term, terms.FixedChiSquare):
            # A gallery in panels comes with its tallies, so that `unscale` does not read its rows.
            others = rows if gallery.by_row else gallery.by_panel[0]
            tallies, unsure = gallery.by_row[0] if gallery.by_row else np.zeros(m, np.int64), np.zeros(n, np.int64)
            unscale.run(n, m, self.term, rows, others, probes.tallies, tallies, diagonal_offset, sums, unsure)
            if unsure.any():
                self.rescore(sums, np.flatnonzero(unsure), rows, gallery)
        elif probes.norms is not None:
            floats = gallery.by_panel[0] if self.dtype.kind == "f" else None
            finish_cosines.run(n, m, rows, floats, (probes.norms, gallery.by_row[0]), sums)
        elif (power := self.metric.power) not in (None, 1):
            thread_map(lambda part: _take_root(sums[part], power), _row_chunks(sums))
        return sums

    def rescore(self, scores: Array, rows: Array, probes: Array, gallery: Packed) -> None:
        """Score with finer terms the pairs in some rows of `scores` that `unscale` has left as NaN."""
        finer = VectorMatcher(self.metric, self.dtype, probes.shape[1], self.method, self.precision + 1)
        columns = np.flatnonzero(np.isnan(scores[rows]).any(axis=0))
        others, block = _plain_rows(gallery, columns), np.ix_(rows, columns)
        together, near = finer.sized(len(rows), len(columns)), scores[block]
        unsure = np.isnan(near)
        as_block_ns = near.size * together.pair_ns + 10 * finer.pair_ns * sum(near.shape)
        if as_block_ns < unsure.sum() * finer.pair_ns + len(rows) * _CALL_NS:
            np.copyto(near, together.at_once(probes[rows], others), where=unsure)
        else:
            for row, line, wanted in zip(rows, near, unsure, strict=True):
                line[wanted] = finer.at_once(probes[row : row + 1], others[wanted])[0]
        scores[block] = near


class ProductMatcher(VectorMatcher):
    """Computes Euclidean and cosine distances of floats by BLAS. Their last digits depend on the tile."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.pair_ns = products.product_ns(self.bins, self.dtype)

    def score(self, probes: _Probes, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        if shape[1] < products.LANES or shape[0] <= FEW:
            return super().score(probes, gallery, shape, diagonal_offset)
        both = probes.rows[: shape[0]], gallery.by_panel[0]
        if probes.norms is None:
            return products.product_distances(both, [squared_lengths(rows, self.work) for rows in both], False)
        return products.product_distances(both, [probes.norms[: shape[0]], *gallery.by_row], True)


class PeaksFirstMatcher(VectorMatcher):
    """Scores counts by Chebyshev. The highest bins go first, so a pair is done once no later bin can differ by more."""

    scores_in_place = False

    def probes(self, rows: Array) -> _Probes:
        peaks = rows.max(axis=0)
        order = np.argsort(~peaks, kind="stable")
        return _Probes(_reordered(rows, order), order=order, peaks=peaks[order])

    def _sums(self, probes: _Probes, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        assert probes.order is not None and probes.peaks is not None
        rows = _reordered(gallery.by_panel[0], probes.order)
        limits = np.maximum.accumulate(np.maximum(probes.peaks, rows.max(axis=0))[::-1])[::-1].astype(float)
        return dense_sums(self.term, self.work, probes.rows[: shape[0]], rows, diagonal_offset, limits)


class TableMatcher(VectorMatcher):
    """Computes the same sums of counts from tables, which is many times faster when there are enough rows."""

    lanes = tables.PANEL
    scores_in_place = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.pair_ns = 3 + self.bins / 160

    def _padded(self, rows: Array) -> Array:
        spare = -self.bins % tables.GROUP
        return np.pad(rows, ((0, 0), (0, spare))) if spare else rows

    def probes(self, rows: Array) -> _Probes:
        plain = super().probes(self._padded(rows))
        return plain._replace(lists=tables.probe_lists(self.term, plain.rows))

    def gallery(self, rows: Array) -> Packed:
        plain = super().gallery(self._padded(rows))
        rows, by_row = plain.by_panel[0], plain.by_row
        if isinstance(self.term, terms.FixedChiSquare):
            by_row = (np.zeros(len(rows), np.int64),)
            tally.run(len(rows), self.bins / 20, rows, self.term.exact, *by_row)
        return Packed(self.lanes, tables.gallery_panels(self.term, rows), by_row, rows)

    def _sums(self, probes: _Probes, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        assert probes.lists is not None
        panels = tables.Panels(*gallery.by_panel)
        if self.metric.power is not None:
            # The tables subtract large sums from one another, which is exact only while those sums are exact.
            # A probe's counts add up to no more than its own mass and that of the centre.
            most = 2 * probes.lists.masses @ probes.lists.peaks ** (self.metric.power - 1) + panels.bases.max()
            if most >= _EXACT_IN_FLOAT64:
                rows = _plain_rows(gallery, np.arange(shape[1]))
                return dense_sums(self.term, self.work, probes.rows[: shape[0]], rows, diagonal_offset)
        return tables.table_sums(self.term, probes.lists, probes.rows, panels, shape, diagonal_offset)


def _plain_rows(gallery: Packed, columns: Array) -> Array:
    """Give some of a gallery's rows as they were before they were packed."""
    rows = gallery.by_panel[0] if gallery.lanes == 1 else gallery.plain
    return np.ascontiguousarray(from_panels(gallery.by_panel[0], columns)) if rows is None else rows[columns]


def _take_root(sums: Array, power: float) -> None:
    if power == 3:
        np.cbrt(sums, out=sums)
    else:
        sums **= 1 / power


def _reordered(rows: Array, order: Array) -> Array:
    out = np.empty(rows.shape, np.uint16)
    thread_map(lambda part: rows[part].take(order, 1, out[part], "clip"), _row_chunks(rows))
    return out


def _row_chunks(array: Array) -> list[slice]:
    """Cut the rows into chunks that stay in the cache."""
    step = 1 + _CHUNK_VALUES // array.shape[1]
    return [slice(start, min(start + step, len(array))) for start in range(0, len(array), step)]


class PackedBitMatcher(Matcher):
    """Scores a user's own binary codes by the metric "hamming", which is the share of the bits that differ."""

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

    def score(self, probes: Array, gallery: Packed, shape: tuple[int, int], diagonal_offset: int) -> Array:
        return differing_shares(probes[: shape[0]], gallery.by_panel[0], self.bits, diagonal_offset)
