"""The cases that time whole experiments from Python."""

import io
from contextlib import redirect_stdout
from functools import partial

import numpy as np
import sklearn.decomposition
from pyeer.eer_info import get_eer_stats

import fastlbp
from bench import peers
from bench.case import Case, Peer, Trial


def opencv_pairs(inputs, pairs):
    """The peer is timed only on the distances, and gets its rates for free."""
    sample = inputs.features(fastlbp.LOBP())[:30].astype(np.float32)
    return Peer(lambda: peers.compare_hist(sample, sample), pairs / len(sample) ** 2, pairs)


def _experiment(function, across, options, inputs):
    data, features = inputs.palms, inputs.features(fastlbp.LOBP())
    sessions = np.arange(len(data)) % 2 if data.sessions is None else data.sessions
    first = int((sessions == sessions[0]).sum())
    pairs = first * (len(data) - first) if across else len(data) * (len(data) - 1) // 2
    if inputs.tiny:
        options = options | {key: value for key, value in {"train": [1, 2], "folds": 2}.items() if key in options}

    def run():
        return function(features, data.labels, sessions=sessions if across else None, **options)

    return Trial(run, pairs, "pair", {"OpenCV": opencv_pairs(inputs, pairs)})


def _search(inputs):
    features = inputs.features(fastlbp.LOBP())
    probes, gallery = features[:100], features[len(features) // 2 :]
    pairs = len(probes) * len(gallery)
    return Trial(lambda: fastlbp.search(probes, gallery), pairs, "pair", {"OpenCV": opencv_pairs(inputs, pairs)})


def _rates(inputs):
    count, random = 5000 if inputs.tiny else 50_000_000, np.random.default_rng(0)
    genuine, impostor = random.normal(0, 1, count // 100), random.normal(4, 1, count - count // 100)
    step = 1 if inputs.tiny else 100

    def pyeer():
        with redirect_stdout(io.StringIO()):
            return get_eer_stats(genuine[::step], impostor[::step], ds_scores=True)

    return Trial(lambda: fastlbp.rates(genuine, impostor).eer, count, "score", {"PyEER": Peer(pyeer, step, count)})


def _pca(inputs):
    features = inputs.features(fastlbp.LOBP())[:600]
    rows = features.astype(float)
    peer = Peer(lambda: sklearn.decomposition.PCA(0.95).fit(rows), 1, len(rows))
    return Trial(lambda: fastlbp.PCA.fit(features), len(rows), "image", {"scikit-learn": peer})


CASES = [
    Case("Protocols", name, partial(_experiment, function, across, options))
    for name, function, across, options in (
        ("verify, all pairs", fastlbp.verify, False, {}),
        ("verify, all pairs, with intervals", fastlbp.verify, False, {"intervals": True}),
        ("verify, cross-session", fastlbp.verify, True, {}),
        ("verify, cross-session, normalised", fastlbp.verify, True, {"normalize": "cohort"}),
        ("verify, best template", fastlbp.verify, True, {"pairs": "best-template"}),
        ("identify, cross-session", fastlbp.identify, True, {}),
        ("identify, train 1 to 4, 5 repeats", fastlbp.identify, False, {"train": [1, 2, 3, 4]}),
        ("identify, 5 folds", fastlbp.identify, False, {"folds": 5}),
    )
]
CASES += [
    Case("Protocols", "search, 100 probes", _search),
    Case("Protocols", "rates of 50 million scores", _rates, ("PyEER", 20)),
    Case("Protocols", "PCA of 600 LOBP rows", _pca),
]
