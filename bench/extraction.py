"""The cases that time the extraction of features."""

from functools import partial

import numpy as np
import skimage.feature

import fastlbp
import fastlbp.skimage
from bench import peers
from bench.case import Case, Peer, Trial
from fastlbp.kernels.cpu import VECTOR_BYTES
from fastlbp.methods import METHODS, method_class
from tests.naive import codes

_SAMPLE = 8
_SHAPES = ((1, 128), (100, 128), (3000, 128), (100, 150))
_GOALS = {"lobp": 22 if VECTOR_BYTES == 64 else 16, "wdolbp": 20, "wld": 20, "hog": 15}


def _peer_name(name):
    return "scikit-image" if name == "hog" else "NumPy" if name in ("lbp", "wld", "wdolbp") else "OpenCV + NumPy"


def _exact_bits(method, image):
    """Give the bits of the upright view by the tests' reference, which has filters of its own."""
    if isinstance(method, fastlbp.Elastic):
        return codes.bocv(image, frequency=method.frequency, sigma=method.sigma, kernel_size=method.kernel_size)
    expected = getattr(codes, method.name)(image)
    if method.name == "compcode":
        return (expected - np.arange(3)[:, None, None]) % 6 < 3
    if method.name in ("hoc", "drcc"):
        return np.array([code >> bit & 1 for code in expected for bit in range(3)])[: method.planes]
    return expected.swapaxes(0, 1).reshape(-1, *expected.shape[2:]) if method.name == "ebocv" else expected


def _features(name, count, size, inputs):
    method, images = method_class(name)(), inputs.images(count, size)
    sample, peer = images[:_SAMPLE], peers.EXTRACTORS.get(name, peers.code_bits)

    def error(features):
        """The share of pixels or bits that differ; for HOG, the largest difference."""
        if features.dtype.names:
            views = method.bits(features[:1])[0]
            return np.mean(views[len(views) // 2] != _exact_bits(method, images[0]))
        exact = np.array([peer(method, image, np.float64) for image in sample])
        difference = abs(features[:_SAMPLE] - exact)
        return difference.max() if name == "hog" else difference.sum() / 2 / exact.sum()

    def sampled(extract):
        return Peer(lambda: [extract(image) for image in sample], len(images) / len(sample), len(images))

    rivals = {_peer_name(name): sampled(lambda image: peer(method, image, np.float32))}
    return Trial(lambda: method.transform(images), len(images), "image", rivals, error)


def _code_map(encode, points, radius, compatible, inputs):
    images = inputs.images(1000)
    sample = images[:_SAMPLE]

    def theirs():
        return [skimage.feature.local_binary_pattern(image, points, radius) for image in sample]

    peer = Peer(theirs, len(images) / len(sample), len(images))
    error = (lambda codes: np.mean(np.array(codes[:_SAMPLE]) != theirs())) if compatible else None
    return Trial(lambda: encode(images), len(images), "image", {"scikit-image": peer}, error)


def _one_by_one(images):
    return [fastlbp.skimage.local_binary_pattern(image, 8, 1) for image in images]


CASES = [
    Case(
        "Extraction",
        f"{name}, {count:,} of {size}×{size}",
        partial(_features, name, count, size),
        (_peer_name(name), _GOALS[name]) if name in _GOALS and count == 3000 else None,
    )
    for name in METHODS
    for count, size in _SHAPES
]
CASES += [
    Case(
        "Code maps",
        name,
        partial(_code_map, encode, points, radius, encode is _one_by_one),
        goal and ("scikit-image", goal),
    )
    for name, encode, points, radius, goal in (
        ("lbp 3×3", fastlbp.lbp, 8, 1, 100),
        ("lbp(8, 1)", partial(fastlbp.lbp, points=8, radius=1), 8, 1, 15),
        ("lbp(16, 2)", partial(fastlbp.lbp, points=16, radius=2), 16, 2, 15),
        ("lbp(24, 3)", partial(fastlbp.lbp, points=24, radius=3), 24, 3, 15),
        ("skimage.local_binary_pattern(8, 1), a call for each image", _one_by_one, 8, 1, None),
    )
]
