"""A few probes against plain rows in one call of a kernel, for programs that ask for one pair at a time."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.kernels.compiling.jit import WORTH_THREADS_NS, Scratch
from fastlbp.kernels.distances import dense, packed_bits, terms
from fastlbp.matching.matchers.vectors import CHI2_SURE_PER_BIN
from fastlbp.matching.metrics import HAMMING, METRICS, Metric

_TYPES = {np.dtype(kind) for kind in (np.uint16, np.float32, np.float64)}
_INFINITY = float("inf")


def direct_distances(a: Array, b: Array, metric: str | None) -> Array | None:
    """What the walk would give, to the last bit; or None for anything that takes a closer look."""
    if a.ndim == 1:
        a = a[np.newaxis]
    if b.ndim == 1:
        b = b[np.newaxis]
    if a.ndim != 2 or b.ndim != 2 or a.dtype is not b.dtype or (score := _scorer(metric, a.dtype)) is None:
        return None
    if not (a.size and b.size and a.shape[1] == b.shape[1] and a.flags.c_contiguous and b.flags.c_contiguous):
        return None
    if a.itemsize > 2 and not (a.item(0) % 1 or b.item(-1) % 1 or b.item(b.size // 2) % 1):
        return None  # they may be counts
    if len(a) <= dense.FEW or a.itemsize == 1:
        return score(a, b)
    scores = score(b, a) if len(b) <= dense.FEW else None
    return None if scores is None else np.ascontiguousarray(scores.T)


@lru_cache(maxsize=64)
def _scorer(name: str | None, dtype: np.dtype[Any]) -> Callable[[Array, Array], Array | None] | None:
    if name == HAMMING and dtype == np.uint8:
        return _bit_scorer()
    if dtype not in _TYPES or not (name in METRICS or (name is None and dtype.kind == "u")):
        return None
    metric = Metric.named(name or "chi2")
    term, work = metric.term(dtype)
    fixed = isinstance(term, terms.FixedChiSquare)
    finishes = {"chebyshev": dense.LARGEST, "euclidean": dense.ROOT}
    kernel = dense.streamed_cosine if metric.name == "cosine" else dense.streamed
    finish = dense.UNSCALED if fixed else finishes.get(metric.name, dense.SUM)
    total_type, bin_ns, rows = dense.total_type_of(term, work), 2 * dense.bin_ns(term, work), np.empty((1, 1), dtype)
    serial = kernel.compiled((term, finish, rows, rows, rows.astype(work), total_type, np.empty((1, 1))))
    cubic = metric.power == 3

    def score(probes: Array, gallery: Array) -> Array | None:
        (n, bins), m = probes.shape, len(gallery)
        out, row_ns = np.empty((n, m)), n * (6 + bins * bin_ns)
        if m * row_ns < WORTH_THREADS_NS:
            serial(0, m, 0, term, finish, probes, gallery, np.empty((1, 64), work), total_type, out)
        else:
            kernel.run(m, row_ns, term, finish, probes, gallery, Scratch(64, work), total_type, out)
        if not (out.item() if n * m == 1 else out.max()) < _INFINITY:
            return None
        if fixed and (out.item() if n * m == 1 else out.min()) < CHI2_SURE_PER_BIN * bins:
            near = out[(out > 0) & (out < CHI2_SURE_PER_BIN * bins)]
            if near.size and near.min() < CHI2_SURE_PER_BIN * np.count_nonzero(probes):
                return None
        return np.cbrt(out, out=out) if cubic else out

    return score


def _bit_scorer() -> Callable[[Array, Array], Array | None]:
    words = np.empty((1, 1), np.uint64)
    serial = packed_bits.shares.compiled((words, words, 0, 0, 0, np.empty((1, 1))))

    def score(probes: Array, gallery: Array) -> Array | None:
        (n, octets), m = probes.shape, len(gallery)
        if n > packed_bits.BLOCK_PROBES or n * m * (1 + octets / 40) > WORTH_THREADS_NS:
            return None
        out = np.empty((n, m))
        serial(0, 1, 0, packed_bits.as_words(probes), packed_bits.as_words(gallery), 8 * octets, m, n, out)
        return out

    return score
