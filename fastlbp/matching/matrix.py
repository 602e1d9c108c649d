"""Whole matrices of distances, shaped as in SciPy, with a short path for programs that ask for a few at a time."""

from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlbp.arrays import Array
from fastlbp.kernels.distances import dense, packed_bits, rounding, streams, terms
from fastlbp.kernels.jit import WORTH_THREADS_NS, Scratch
from fastlbp.kernels.reductions import condense
from fastlbp.matching.bit_templates import FEW_PAIRS
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.matchers import Matcher, Packed
from fastlbp.matching.tiles import Job, Part, Reducer, Rows, Scorer, Tile
from fastlbp.matching.vectors import HAMMING, METRICS, Metric, VectorMatcher
from fastlbp.matching.walk import walk
from fastlbp.methods.base import Method
from fastlbp.methods.coding import CodingMethod
from fastlbp.resources import Run

# A direct scorer takes two contiguous arrays of one type that are not empty. It gives None to leave them to the walk.
_DirectScorer = Callable[[Array, Array], Array | None]

_ONE_TILE = 1 << 14  # pairs
_MOST_DIRECT_PAIRS = 1 << 20  # a larger matrix is checked against the free memory
_TYPES = {np.dtype(kind) for kind in (np.uint16, np.float32, np.float64)}


class _EachTile(Reducer):
    """Hands each tile to a function, which copies it into the result."""

    portable = False

    def __init__(self, store: Callable[[Tile], None]) -> None:
        self.store = store

    def add(self, job: Job, part: Part, tile: Tile) -> Part:
        self.store(tile)
        return part


def cdist(
    a: Any, b: Any, metric: str | None = None, *, method: Method | None = None, p: float | None = None
) -> NDArray[np.float64]:
    """Compute the distance from each row of `a` to each row of `b`.

    Parameters
    ----------
    a, b : array_like
        Features, shaped (n, d) and (m, d).
    metric : {"chi2", "cityblock", "euclidean", "minkowski", "chebyshev", "cosine", "hamming"}, optional
        Counts get chi-square by default. "hamming" is the share of differing bits in rows from `np.packbits`.
    method : Method, optional
        The method that made the features. Bit templates need it. If it is given, a failed capture matches nothing.
    p : float, optional
        The power of the Minkowski metric. The default is 3.

    Returns
    -------
    ndarray of float64, shaped (n, m)

    Examples
    --------
    >>> fastlbp.cdist([[4, 0], [1, 3]], [[4, 0]], "cityblock").tolist()
    [[0.0], [6.0]]
    """
    plain = p is None and type(a) is type(b) is np.ndarray and (metric is None or type(metric) is str)
    if plain and (scores := _direct_distances(a, b, metric, method)) is not None:
        return scores
    matcher, (probes, gallery) = _rows(Comparison.of(method, metric, p), a, b)
    run = Run()
    run.require(8 * len(probes) * len(gallery), f"a matrix of {len(probes):,} × {len(gallery):,} distances")
    # The gallery runs across the vector lanes, so it should be the longer of the two.
    if swapped := len(gallery) < min(len(probes), 128):
        probes, gallery = gallery, probes
    n, m = len(probes), len(gallery)
    matcher = matcher.sized(n, m)
    in_memory = isinstance(probes.source, np.ndarray) and isinstance(gallery.source, np.ndarray)
    if n and m and in_memory and (matcher.scores_in_place or n * m <= _ONE_TILE):
        scores = Scorer(matcher, probes).score(gallery, n, n)
    else:
        scores = np.empty((n, m))
        fill = _EachTile(lambda tile: np.copyto(scores[tile.rows, tile.columns], tile.scores))
        walk(matcher, probes, gallery, fill, run)
    return _bounded(np.ascontiguousarray(scores.T) if swapped else scores, matcher, probes, gallery)


def pdist(
    features: Any, metric: str | None = None, *, method: Method | None = None, p: float | None = None
) -> NDArray[np.float64]:
    """Compute the distance of every pair of rows i < j, in the order of SciPy's `pdist`.

    Parameters
    ----------
    features : array_like
        Shaped (n, d).
    metric, method, p
        As in `cdist`.

    Returns
    -------
    ndarray of float64, shaped (n (n − 1) / 2,)

    Examples
    --------
    >>> fastlbp.pdist([[4, 0], [1, 3], [4, 1]], "cityblock").tolist()
    [6.0, 1.0, 5.0]
    """
    matcher, (rows,) = _rows(Comparison.of(method, metric, p), features)
    run, n = Run(), len(rows)
    run.require(4 * n * (n - 1), f"a vector of every distance among {n:,} rows")
    scores = np.empty(n * (n - 1) // 2)
    fill = _EachTile(lambda tile: condense(tile.scores, tile.rows.start, tile.columns.start, n, scores))
    walk(matcher, rows, None, fill, run)
    return _bounded(scores, matcher, rows)


def _rows(comparison: Comparison, *features: Any) -> tuple[Matcher, list[Rows]]:
    """Give the matcher and the rows. With no method, no row counts as a failed capture."""
    matcher, sets = comparison.matcher(*features)
    return matcher, list(map(comparison.rows if comparison.method else Rows.whole, sets))


def _bounded(scores: NDArray[np.float64], matcher: Matcher, *scored: Rows) -> NDArray[np.float64]:
    """Give the pairs of failed captures the matcher's largest distance, where it has one, in place of infinity."""
    failed = any(np.count_nonzero(rows.failed) for rows in scored)
    return np.minimum(scores, matcher.worst, out=scores) if failed else scores


def _direct_distances(a: Array, b: Array, metric: str | None, method: Method | None) -> Array | None:
    """Give the same distances as the walk, without its overhead, or None if the input needs the walk's checks."""
    if a.dtype != b.dtype or not (method is None or (isinstance(method, Method) and method.built_in)):
        return None
    if not (a.size and b.size and a.flags.c_contiguous and b.flags.c_contiguous and a.dtype.isnative):
        return None
    if isinstance(method, CodingMethod):
        score = _template_scorer(method, a.dtype) if metric is None and a.ndim == b.ndim == 1 else None
    else:
        a, b = a[np.newaxis] if a.ndim == 1 else a, b[np.newaxis] if b.ndim == 1 else b
        alike = a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1]
        score = _row_scorer(method, metric, a.dtype, a.shape[1]) if alike else None
    if score is None or (scores := score(a, b)) is None:
        return None
    return None if method and (np.count_nonzero(method.blank(a)) or np.count_nonzero(method.blank(b))) else scores


def _at_once(matcher: Matcher, probes: Array, gallery: Array) -> Array | None:
    scores = matcher.at_once(probes, gallery)
    return None if matcher.may_overflow and not scores.max() < inf else scores


@lru_cache(maxsize=16)
def _template_scorer(method: CodingMethod, dtype: np.dtype[Any]) -> _DirectScorer:
    matcher = Comparison.of(method).matcher(np.empty(1, dtype))[0].sized(1, 1)
    return lambda a, b: _at_once(matcher, a, b) if len(a) * len(b) <= FEW_PAIRS else None


@lru_cache(maxsize=64)
def _row_scorer(method: Method | None, name: str | None, dtype: np.dtype[Any], bins: int) -> _DirectScorer | None:
    if name == HAMMING and dtype == np.uint8 and method is None:
        return _bit_scorer()
    name = name or (method.metric if method else "chi2" if dtype.kind == "u" else None)
    known = dtype in _TYPES and name in METRICS
    return _vector_scorer(VectorMatcher(Metric.named(str(name)), dtype, bins, None)) if known else None


def _vector_scorer(matcher: VectorMatcher) -> _DirectScorer:
    """Choose the kernels and their arguments once, because a call on one pair takes only a few microseconds."""
    metric, dtype, bins, term, work = matcher.metric, matcher.dtype, matcher.bins, matcher.term, matcher.work
    rounded, floats, cubic = isinstance(term, terms.FixedChiSquare), dtype.kind == "f", metric.power == 3
    kernel = streams.streamed_cosine if metric.name == "cosine" else streams.streamed
    finish = {"chebyshev": streams.LARGEST, "euclidean": streams.ROOT}.get(metric.name, streams.SUM)
    total_type, whole = dense.total_type_of(term, work), dense.whole_terms(term, dtype, work)
    bin_ns, sized = 2 * dense.bin_ns(term, work), lru_cache(maxsize=8)(matcher.sized)
    # These arrays only show `direct` the types of the arguments.
    rows, sums, counters = np.empty((1, 1), dtype), np.empty((1, 1)), np.empty(1, np.int64)
    serial = kernel.direct(term, finish, rows, rows, rows.astype(work), total_type, whole, sums)
    unscale = rounded and rounding.unscale.direct(term, rows, rows, counters, counters, 0, sums, counters)

    def score(probes: Array, gallery: Array) -> Array | None:
        n, m = len(probes), len(gallery)
        if floats and not (probes.item(0) % 1 or gallery.item(-1) % 1 or gallery.item(m * bins // 2) % 1):
            return None  # they may all be whole numbers, which are scored as counts
        if n > streams.FEW:
            if m > streams.FEW:
                return _at_once(sized(n, m), probes, gallery) if floats and n * m <= _ONE_TILE else None
            scores = score(gallery, probes)
            return None if scores is None else np.ascontiguousarray(scores.T)
        out, row_ns = np.empty((n, m)), n * (6 + bins * bin_ns)
        if m * row_ns < WORTH_THREADS_NS:
            serial(m, m, (term, finish, probes, gallery, np.empty((1, 64), work), total_type, whole, out))
        else:
            kernel.run(m, row_ns, term, finish, probes, gallery, Scratch(64, work), total_type, whole, out)
        if unscale:
            # One array holds the probes' tallies, their numbers of unsure pairs, and the gallery's tallies.
            known = np.zeros(2 * n + m, np.int64)
            unscale(n, n, (term, probes, gallery, known, known[2 * n :], n, out, known[n:]))
            if any(known[n : 2 * n].tolist()):
                matcher.rescore(out, np.flatnonzero(known[n : 2 * n]), probes, Packed(1, (gallery,)))
        elif not (out.item() if n * m == 1 else out.max()) < inf:
            return None
        return np.cbrt(out, out=out) if cubic else out

    return score


def _bit_scorer() -> _DirectScorer:
    words = np.empty((1, 1), np.uint64)
    serial = packed_bits.shares.direct(words, words, 0, 0, 0, words, np.empty((1, 1)))

    def score(probes: Array, gallery: Array) -> Array | None:
        (n, octets), m = probes.shape, len(gallery)
        if n * m > _MOST_DIRECT_PAIRS:
            return None
        probes, gallery = packed_bits.as_words(probes), packed_bits.as_words(gallery)
        if n > packed_bits.BLOCK_PROBES or n * m * (1 + octets / 40) > WORTH_THREADS_NS:
            return packed_bits.differing_shares(probes, gallery, 8 * octets, n)
        out = np.empty((n, m))
        serial(1, 1, (probes, gallery, 8 * octets, m, n, np.empty((1, gallery.size), np.uint64), out))
        return out

    return score
