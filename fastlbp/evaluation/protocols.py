"""Which pairs a verification scores."""

from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError
from fastlbp.evaluation.experiment import Experiment
from fastlbp.matching.tiling.rows import Rows

PROTOCOLS = ("all", "cross-session", "best-template")
PAIR_LIST = "pair list"


class Protocol(NamedTuple):
    name: str
    probes: Rows
    gallery: Rows | None  # None where the probes meet each other
    genuine: Array  # for each identity, its genuine pairs
    impostor: Array  # and the impostor pairs that it is part of
    listed: tuple[Array, Array] | None = None  # the only pairs that count, as places among the probes

    @property
    def references(self) -> Rows:
        return self.probes if self.gallery is None else self.gallery

    @property
    def best_template(self) -> bool:
        return self.name == "best-template"


def chosen_pairs(experiment: Experiment, pairs: Any) -> Protocol:
    """`pairs` is one of `PROTOCOLS`, or pairs of rows."""
    images, ids, count = experiment.images, experiment.ids, len(experiment.identities)
    if not isinstance(pairs, str):
        protocol, lacking = _listed(experiment, np.asarray(pairs)), "two images in a listed pair"
    elif pairs not in PROTOCOLS:
        raise InputError(f"pairs must be one of {', '.join(PROTOCOLS)}, not {pairs!r}")
    elif pairs == "all":
        sizes, lacking = np.bincount(ids), "two images"
        protocol = Protocol(pairs, images, None, sizes * (sizes - 1) // 2, sizes * (len(ids) - sizes))
    else:
        enrolled, lacking = experiment.enrolled(), "images in both the first capture session and a later one"
        probes, references = (np.bincount(ids[rows], minlength=count) for rows in (~enrolled, enrolled))
        gallery = images.take(enrolled)
        if pairs == "best-template":
            gallery, references = gallery.by_identity(), np.minimum(references, 1)
        impostor = probes * (references.sum() - references) + references * (probes.sum() - probes)
        protocol = Protocol(pairs, images.take(~enrolled), gallery, probes * references, impostor)
    if not protocol.genuine.any():
        raise InputError(f"there is no genuine pair: no identity has {lacking}")
    if not protocol.impostor.any():
        raise InputError("there is no impostor pair")
    return protocol


def _listed(experiment: Experiment, pairs: Array) -> Protocol:
    rows, ids, count = experiment.images.index, experiment.ids, len(experiment.identities)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise InputError(f"pairs must be one of {', '.join(PROTOCOLS)}, or row numbers shaped (k, 2)")
    if not ((pairs >= 0) & (pairs < len(experiment.scores.rows))).all() or (pairs[:, 0] == pairs[:, 1]).any():
        raise InputError("each listed pair must be of two different rows of the features")
    firsts, seconds = np.searchsorted(rows, pairs[np.isin(pairs, rows).all(axis=1)]).T
    mated = ids[firsts] == ids[seconds]
    genuine = np.bincount(ids[firsts[mated]], minlength=count)
    impostor = np.bincount(ids[np.append(firsts[~mated], seconds[~mated])], minlength=count)
    return Protocol(PAIR_LIST, experiment.images, None, genuine, impostor, (firsts, seconds))
