"""The cases that time large databases, a cluster, and one probe against many templates, on synthetic palms."""

from functools import partial

import numpy as np

import fastlbp
from bench.case import Case, Peer, Trial
from bench.commands import command, peak


def _all_pairs(identities, options, inputs):
    folder = inputs.synthetic("palms", identities, 10)
    images = len(fastlbp.load_dataset(folder))
    run = partial(command, "verify", folder, "--no-cache", *options)
    return Trial(run, images * (images - 1) // 2, "pair", notes=peak, once=identities > 1000)


def _features(inputs, method):
    data = fastlbp.load_dataset(inputs.synthetic("palms", 600, 10))
    return method.transform(data.images()), data.labels


def _cluster(workers, inputs):
    features, labels = _features(inputs, fastlbp.LOBP())
    client = None
    if workers:
        from distributed import Client

        settings = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
        client = inputs.exit_stack.enter_context(Client(n_workers=fastlbp.get_num_threads(), **settings))
    return Trial(lambda: fastlbp.verify(features, labels, client=client), len(labels) * (len(labels) - 1) // 2, "pair")


def _one_probe(method, inputs):
    features, _ = _features(inputs, method)
    rows = features[np.arange(inputs.count(100_000)) % len(features)]
    gallery, probe = fastlbp.Gallery(rows, method=method), features[-1:]
    block = features[:2048]
    rivals = {
        "reading the templates": Peer(rows.view(np.uint8).reshape(-1).max, 1, len(rows)),
        "the all-pairs rate": Peer(
            lambda: fastlbp.cdist(block, block[:512], method=method),
            len(rows) / (len(block) * len(block[:512])),
            len(rows),
        ),
    }
    return Trial(lambda: fastlbp.search(probe, gallery), len(rows), "pair", rivals)


CASES = [
    Case("Scale", "verify, 6,000 images", partial(_all_pairs, 300, [])),
    Case("Scale", "verify --memory 2GB, 60,000 images", partial(_all_pairs, 3000, ["--memory", "2GB"])),
    Case("Scale", "verify in Python, 12,000 images, on threads", partial(_cluster, False)),
    Case("Scale", "the same on as many one-thread Dask workers", partial(_cluster, True)),
    Case(
        "Scale",
        "one probe against 100,000 LOBP templates",
        partial(_one_probe, fastlbp.LOBP()),
        ("reading the templates", 1 / 3),
    ),
    Case(
        "Scale",
        "one probe against 100,000 elastic templates",
        partial(_one_probe, fastlbp.Elastic()),
        ("the all-pairs rate", 1 / 3),
    ),
]
