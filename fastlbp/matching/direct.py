"""A small matrix with no walk, for programs that ask for one pair at a time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import WORTH_THREADS_NS, Scratch
from fastlbp.kernels.distances import dense, packed_bits, streaming, terms
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.matchers.bit_templates import FEW_PAIRS
from fastlbp.matching.matchers.vectors import CHI2_SURE_PER_BIN, VectorMatcher
from fastlbp.matching.metrics import HAMMING, METRICS, Metric
from fastlbp.methods.base import Method
from fastlbp.methods.coding import CodingMethod

# Each takes two contiguous arrays of its own type, with rows in both.
_Scorer = Callable[[Array, Array], Array | None]

ONE_TILE = 1 << 14  # pairs

_TYPES = {np.dtype(kind) for kind in (np.uint16, np.float32, np.float64)}
_INFINITY = float("inf")


def direct_distances(a: Array, b: Array, metric: str | None, method: Method | None) -> Array | None:
    """What the walk would give, to the last bit; or None for anything that takes a closer look."""
    if a.dtype != b.dtype or not (method is None or (isinstance(method, Method) and method.built_in)):
        return None
    if not (a.size and b.size and a.flags.c_contiguous and b.flags.c_contiguous):
        return None
    if isinstance(method, CodingMethod):
        score = _template_scorer(method, a.dtype) if metric is None and a.ndim == b.ndim == 1 else None
    else:
        a, b = a[np.newaxis] if a.ndim == 1 else a, b[np.newaxis] if b.ndim == 1 else b
        score = _row_scorer(method, metric, a.dtype) if a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1] else None
    if score is None or (scores := score(a, b)) is None:
        return None
    return None if method and (np.count_nonzero(method.blank(a)) or np.count_nonzero(method.blank(b))) else scores


def _at_once(matcher: Matcher, probes: Array, gallery: Array) -> Array | None:
    scores = matcher.score(matcher.probes(probes), matcher.gallery(gallery), (len(probes), len(gallery)), len(probes))
    return None if matcher.may_overflow and not scores.max() < _INFINITY else scores


@lru_cache(maxsize=16)
def _template_scorer(method: CodingMethod, dtype: np.dtype[Any]) -> _Scorer:
    matcher = Comparison.of(method).matcher(np.empty(1, dtype))[0].sized(1, 1)
    return lambda a, b: _at_once(matcher, a, b) if len(a) * len(b) <= FEW_PAIRS else None


@lru_cache(maxsize=64)
def _row_scorer(method: Method | None, name: str | None, dtype: np.dtype[Any]) -> _Scorer | None:
    if name == HAMMING and dtype == np.uint8 and method is None:
        return _bit_scorer()
    name = name or (method.metric if method else "chi2" if dtype.kind == "u" else None)
    return _vector_scorer(Metric.named(name), dtype) if dtype in _TYPES and name in METRICS else None


def _vector_scorer(metric: Metric, dtype: np.dtype[Any]) -> _Scorer:
    term, work = metric.term(dtype)
    fixed, floats, cubic = isinstance(term, terms.FixedChiSquare), dtype.kind == "f", metric.power == 3
    finishes = {"chebyshev": streaming.LARGEST, "euclidean": streaming.ROOT}
    kernel = streaming.streamed_cosine if metric.name == "cosine" else streaming.streamed
    finish = streaming.UNSCALED if fixed else finishes.get(metric.name, streaming.SUM)
    total_type, whole = dense.total_type_of(term, work), dense.whole_terms(term, dtype, work)
    bin_ns, rows = 2 * dense.bin_ns(term, work), np.empty((1, 1), dtype)
    serial = kernel.compiled((term, finish, rows, rows, rows.astype(work), total_type, whole, np.empty((1, 1))))
    sized = lru_cache(maxsize=8)(lambda bins, n, m: VectorMatcher(metric, dtype, bins, None).sized(n, m))

    def score(probes: Array, gallery: Array) -> Array | None:
        (n, bins), m = probes.shape, len(gallery)
        if floats and not (probes.item(0) % 1 or gallery.item(-1) % 1 or gallery.item(m * bins // 2) % 1):
            return None  # they may be counts
        if n > streaming.FEW:
            if m > streaming.FEW:
                return _at_once(sized(bins, n, m), probes, gallery) if floats and n * m <= ONE_TILE else None
            scores = score(gallery, probes)
            return None if scores is None else np.ascontiguousarray(scores.T)
        out, row_ns = np.empty((n, m)), n * (6 + bins * bin_ns)
        if m * row_ns < WORTH_THREADS_NS:
            serial(0, m, 0, term, finish, probes, gallery, np.empty((1, 64), work), total_type, whole, out)
        else:
            kernel.run(m, row_ns, term, finish, probes, gallery, Scratch(64, work), total_type, whole, out)
        if not (out.item() if n * m == 1 else out.max()) < _INFINITY:
            return None
        if fixed and (out.item() if n * m == 1 else out.min()) < CHI2_SURE_PER_BIN * bins:
            near = out[(out > 0) & (out < CHI2_SURE_PER_BIN * bins)]
            if near.size and near.min() < CHI2_SURE_PER_BIN * np.count_nonzero(probes):
                return None
        return np.cbrt(out, out=out) if cubic else out

    return score


def _bit_scorer() -> _Scorer:
    words = np.empty((1, 1), np.uint64)
    serial = packed_bits.shares.compiled((words, words, 0, 0, 0, words, np.empty((1, 1))))

    def score(probes: Array, gallery: Array) -> Array | None:
        (n, octets), m = probes.shape, len(gallery)
        if n > packed_bits.BLOCK_PROBES or n * m * (1 + octets / 40) > WORTH_THREADS_NS:
            return None
        out, probes, gallery = np.empty((n, m)), packed_bits.as_words(probes), packed_bits.as_words(gallery)
        serial(0, 1, 0, probes, gallery, 8 * octets, m, n, np.empty((1, gallery.size), np.uint64), out)
        return out

    return score
