"""The cases that time distances."""

from functools import partial

import faiss
import numpy as np
import scipy.spatial.distance
import simsimd

import fastlbp
from bench import peers
from bench.case import FASTEST, Case, Peer, Trial
from fastlbp.kernels.cpu import VECTOR_BYTES
from fastlbp.kernels.distances.hamming_layout import lookups
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.vectors import METRICS
from fastlbp.methods import method_class

_SHAPES = ((1, 1), (1, 3000), (100, 100), (3000, 3000))
_FEATURES = {
    "LOBP counts": lambda inputs: inputs.features(fastlbp.LOBP()),
    "WDOLBP counts": lambda inputs: inputs.features(fastlbp.WDOLBP()),
    "200 float64": lambda inputs: inputs.coordinates,
    "512 float32": lambda inputs: inputs.embeddings,
}
_COUNT_GOALS = {
    "cityblock": (FASTEST, 8),
    "chebyshev": (FASTEST, 2),
    "minkowski": (FASTEST, 8),
    "euclidean": ("float32 GEMM", 1),
    "cosine": ("float32 GEMM", 1),
}
_FAISS = {"cityblock": faiss.METRIC_L1, "chebyshev": faiss.METRIC_Linf}
_CODES = (fastlbp.BOCV(), fastlbp.CompCode(), fastlbp.OrdinalCode(), fastlbp.EBOCV(), fastlbp.HOC(), fastlbp.DRCC())


def _two_sets(rows, shape):
    """Take probes and references from opposite ends, so that they differ if there are enough images."""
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
    kind = np.float64 if a.dtype == np.float64 else np.float32
    if metric != "cosine":
        rivals["Numba loop"] = sampled(peers.numba_loop(metric), kind, 10**8)
    if metric in ("euclidean", "cosine"):
        rivals["SimSIMD"] = sampled(partial(simsimd.cdist, metric=metric), kind, 10**8)
        values = 10**8 if 1 in shape else 5 * 10**9
        rivals[f"{kind.__name__} GEMM"] = sampled(partial(_gemm, metric=metric), kind, values)

    def error(scores):
        exact = _exact(a[:4].astype(float), b[:16].astype(float), metric)
        return (abs(scores[:4, :16] - exact) / np.maximum(exact, 1e-6)).max()

    return Trial(lambda: fastlbp.cdist(a, b, metric), pairs, "pair", rivals, error)


def _goal(features, metric, shape):
    if (features, metric) == ("LOBP counts", "chi2"):
        return {(1, 1): ("OpenCV", 2), (3000, 3000): ("OpenCV", 145 if VECTOR_BYTES == 64 else 120)}.get(shape)
    if shape == (1, 1):
        return ("SciPy", 0.8) if features == "200 float64" and metric in ("euclidean", "cosine") else None
    if min(shape) <= 100:
        return None
    if features.endswith("counts"):
        return _COUNT_GOALS.get(metric) if features == "LOBP counts" else None
    return (f"{features.split()[1]} GEMM", 0.9) if metric in ("euclidean", "cosine") else None


def _packed_bits(bits, shape, inputs):
    a, b = _two_sets(np.random.default_rng(0).integers(0, 256, (inputs.count(6000), bits // 8), np.uint8), shape)
    pairs, index = len(a) * len(b), faiss.IndexBinaryFlat(bits)
    index.add(b)

    def matrix():
        out = np.empty((len(a), len(b)), np.int32)
        faiss.hammings(faiss.swig_ptr(a), faiss.swig_ptr(b), len(a), len(b), bits // 8, faiss.swig_ptr(out))

    rivals = {
        "faiss": Peer(matrix, 1, pairs),
        "faiss, the nearest alone": Peer(lambda: index.search(a, 1), 1, pairs),
        "SimSIMD": Peer(lambda: simsimd.cdist(a, b, "hamming", dtype="bin8"), 1, pairs),
    }

    def error(scores):
        return abs(scores[:4] - np.bitwise_count(a[:4, np.newaxis] ^ b).sum(axis=2) / bits).max()

    return Trial(lambda: fastlbp.cdist(a, b, "hamming"), pairs, "pair", rivals, error)


def _lookups(method, templates):
    return lookups(Comparison.of(method).matcher(templates)[0].plan)


def _codes(method, shape, inputs):
    a, b = _two_sets(inputs.features(method), shape)
    pairs, search = len(a) * len(b), method.search()
    probes, gallery = (np.ascontiguousarray(method.packed_bits(rows)).reshape(len(rows), -1) for rows in (a[:256], b))
    index = faiss.IndexBinaryFlat(8 * gallery.shape[1])
    index.add(gallery)
    scale = len(search.shifts) * len(a) / len(probes)
    rivals = {"faiss, 49 searches": Peer(lambda: index.search(probes, 1), scale, pairs)}
    return Trial(lambda: fastlbp.cdist(a, b, method=method), pairs, "pair", rivals, lookups=_lookups(method, a))


def _elastic(name, preset, shape, inputs):
    """No library searches blocks, so there is no peer."""
    method, images = method_class(name)(preset=preset), inputs.images(sum(shape), kind=f"{preset}s")
    a, b = _two_sets(method.transform(images), shape)
    return Trial(lambda: fastlbp.cdist(a, b, method=method), len(a) * len(b), "pair", lookups=_lookups(method, a))


def _shape(shape):
    return f"{shape[0]:,} × {shape[1]:,}"


CASES = [
    Case(
        "Distances",
        f"{metric}, {name}, {_shape(shape)}",
        partial(_distances, features, metric, shape),
        _goal(name, metric, shape),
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
        "Distances",
        f"hamming, {bits:,} bits, {_shape(shape)}",
        partial(_packed_bits, bits, shape),
        ("faiss", 1) if min(shape) > 100 else None,
    )
    for bits in (256, 4096)
    for shape in _SHAPES
]
CASES += [
    Case(
        "Bit templates",
        f"{method.name}, {_shape(shape)}",
        partial(_codes, method, shape),
        ("faiss, 49 searches", 2) if min(shape) > 100 and method.name == "bocv" else None,
    )
    for method in _CODES
    for shape in (*_SHAPES[:-1], (1024, 1024))
]
CASES += [
    Case("Bit templates", f"{name}, {preset}s, {_shape(shape)}", partial(_elastic, name, preset, shape))
    for name, preset, shape in (
        ("elastic", "palm", (1, 1)),
        ("elastic", "palm", (1024, 1024)),
        ("elastic", "vein", (512, 512)),
        ("elastic-wide", "palm", (256, 256)),
        ("elastic-wide", "vein", (128, 256)),
    )
]
