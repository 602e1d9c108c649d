"""Cases: distances."""

from functools import partial

import faiss
import numpy as np
import scipy.spatial.distance

import fastlbp
from bench import peers
from bench.case import Case, Peer, Trial
from fastlbp.matching.matchers.vectors import METRICS

_SHAPES = ((1, 1), (1, 3000), (3000, 1), (100, 100), (3000, 3000))
_FEATURES = {
    "LOBP counts": lambda inputs: inputs.features(fastlbp.LOBP()),
    "WDOLBP counts": lambda inputs: inputs.features(fastlbp.WDOLBP()),
    "200 float64": lambda inputs: inputs.coordinates,
    "512 float32": lambda inputs: inputs.embeddings,
}
_COUNT_GOALS = {
    "cityblock": ("faiss", 8),
    "chebyshev": ("SciPy", 25),
    "minkowski": ("SciPy", 25),
    "euclidean": ("float32 GEMM", 1),
    "cosine": ("float32 GEMM", 1),
}
_FAISS = {"cityblock": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf}
_CODES = (fastlbp.BOCV(), fastlbp.CompCode(), fastlbp.OrdinalCode(), fastlbp.EBOCV(), fastlbp.HOC(), fastlbp.DRCC())


def _two_sets(rows, shape):
    """From the two ends, so that they are different images where there are enough."""
    n, m = (min(size, len(rows)) for size in shape)
    return rows[:n], rows[-m:]


def _exact(a, b, metric):
    if metric != "chi2":
        return scipy.spatial.distance.cdist(a, b, metric, **({"p": 3} if metric == "minkowski" else {}))
    return np.array([((p - b) ** 2 / np.maximum(abs(p) + abs(b), np.finfo(a.dtype).tiny)).sum(axis=1) for p in a])


def _gemm(a, b, metric):
    lengths, products = [np.einsum("ij,ij->i", rows, rows) for rows in (a, b)], a @ b.T
    if metric == "cosine":
        return 1 - products / np.sqrt(np.multiply.outer(*lengths))
    return np.sqrt(np.maximum(np.add.outer(*lengths) - 2 * products, 0))


def _distances(features, metric, shape, inputs, dtype=None):
    a, b = _two_sets(features(inputs), shape)
    if dtype:
        a, b = a.astype(dtype), b.astype(dtype)
    pairs = len(a) * len(b)

    def sampled(run, kind, values):
        """The peer gets rows in its own type, as many as make about `values` terms."""
        most = max(1, values // a.shape[1])
        n = min(len(a), max(int(most**0.5), most // len(b)))
        p, q = a[:n].astype(kind), b[: max(1, most // n)].astype(kind)
        return Peer(lambda: run(p, q), pairs / (len(p) * len(q)), pairs)

    rivals = {}
    if metric == "chi2" and a.min() >= 0:
        rivals["OpenCV"] = sampled(peers.compare_hist, np.float32, 3 * 10**7)
    else:
        name = "NumPy" if metric == "chi2" else "SciPy"
        rivals[name] = sampled(
            partial(_exact, metric=metric), float, 10**6 if metric in ("chi2", "minkowski") else 3 * 10**7
        )
    if metric in _FAISS:
        rivals["faiss"] = sampled(partial(faiss.pairwise_distances, metric=_FAISS[metric]), np.float32, 10**8)
    if metric in ("euclidean", "cosine"):
        kind = np.float64 if a.dtype == np.float64 else np.float32
        values = 10**8 if 1 in shape else 5 * 10**9
        rivals[f"{kind.__name__} GEMM"] = sampled(partial(_gemm, metric=metric), kind, values)

    def error(scores):
        exact = _exact(a[:4].astype(float), b[:16].astype(float), metric)
        return (abs(scores[:4, :16] - exact) / np.maximum(exact, 1e-6)).max()

    return Trial(lambda: fastlbp.cdist(a, b, metric), pairs, "pair", rivals, error)


def _goal(features, metric):
    if (features, metric) == ("LOBP counts", "chi2"):
        return "OpenCV", 200
    if features.endswith("counts"):
        return _COUNT_GOALS.get(metric)
    return ("SciPy", 4) if features == "200 float64" and metric != "chi2" else None


def _codes(method, kind, shape, inputs):
    a, b = _two_sets(inputs.features(method, kind), shape)
    pairs, search = len(a) * len(b), method.search()
    rivals = {}
    if search.views == 1:
        probes, gallery = (
            np.ascontiguousarray(method.packed_bits(rows)).reshape(len(rows), -1) for rows in (a[:256], b)
        )
        index = faiss.IndexBinaryFlat(8 * gallery.shape[1])
        index.add(gallery)
        scale = len(search.shifts) * len(a) / len(probes)
        rivals["faiss, 49 searches"] = Peer(lambda: index.search(probes, 1), scale, pairs)
    else:
        plain = fastlbp.BOCV()
        p, q = _two_sets(inputs.features(plain, kind), shape)
        rivals["fastlbp's BOCV"] = Peer(
            lambda: fastlbp.cdist(p[:512], q, method=plain), len(p) / len(p[:512]), pairs / 128
        )
    return Trial(lambda: fastlbp.cdist(a, b, method=method), pairs, "pair", rivals)


def _shape(shape):
    return f"{shape[0]:,} × {shape[1]:,}"


CASES = [
    Case(
        "Distances",
        f"{metric}, {name}, {_shape(shape)}",
        partial(_distances, features, metric, shape),
        _goal(name, metric) if min(shape) > 100 else None,
    )
    for name, features in _FEATURES.items()
    for metric in METRICS
    for shape in _SHAPES
]
CASES += [
    Case(
        "Distances",
        f"chi2, LOBP as {dtype}, 3,000 × 3,000",
        partial(_distances, _FEATURES["LOBP counts"], "chi2", (3000, 3000), dtype=dtype),
    )
    for dtype in ("int64", "float32")
]
CASES += [
    Case(
        "Distances",
        f"{metric}, WDOLBP of veins, 560 × 560",
        partial(_distances, lambda inputs: inputs.features(fastlbp.WDOLBP(), "veins"), metric, (560, 560)),
    )
    for metric in METRICS
]
CASES += [
    Case(
        "Bit templates",
        f"{method.name}, {_shape(shape)}",
        partial(_codes, method, "palms", shape),
        ("faiss, 49 searches", 2) if min(shape) > 100 else None,
    )
    for method in _CODES
    for shape in (*_SHAPES[:-1], (1024, 1024))
]
CASES += [
    Case(
        "Bit templates",
        f"elastic, {preset}s, {_shape(shape)}",
        partial(_codes, fastlbp.Elastic(preset=preset), f"{preset}s", shape),
        ("fastlbp's BOCV", 1 / most),
    )
    for preset, shape, most in (("palm", (1024, 1024), 3), ("vein", (512, 512), 25))
]
