"""Several databases as one: a gallery with its probes, or the bands or sides of the same hands."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastlbp.arrays import Array, PickedRows
from fastlbp.datasets.listing import natural_key, some
from fastlbp.errors import InputError
from fastlbp.report.sections import Hands
from fastlbp.store.feature_set import FeatureSet
from fastlbp.store.reader import Source

log = logging.getLogger("fastlbp")


def gallery_and_probes(gallery: FeatureSet, probes: FeatureSet, folders: Sequence[str] = ("", "")) -> FeatureSet:
    """The two end to end, as the capture sessions "gallery" and "probe". `folders` go before their names."""
    both = gallery, probes
    if list(gallery.features) != list(probes.features) or (gallery.roi and gallery.roi.size) != (
        probes.roi and probes.roi.size
    ):
        raise InputError("the gallery and the probes must have the same methods, parameters, preset and size")
    for method, rows in gallery.features.items():
        if rows.shape[1:] != probes.features[method].shape[1:]:
            raise InputError("the features of the gallery and of the probes differ in length")
    sides = None if gallery.sides is None or probes.sides is None else np.append(gallery.sides, probes.sides)
    return replace(
        probes,
        features={method: PickedRows([one.features[method] for one in both]) for method in probes.features},
        names=[folder + name for folder, one in zip(folders, both, strict=True) for name in one.names],
        labels=np.append(gallery.labels, probes.labels),
        sessions=np.repeat(["gallery", "probe"], [len(gallery), len(probes)]),
        sides=sides,
        digests=np.append(gallery.digests, probes.digests),
        skipped=gallery.skipped + probes.skipped,
        computed=gallery.computed + probes.computed,
        reasons=gallery.reasons | {len(gallery) + row: reason for row, reason in probes.reasons.items()},
    )


def with_gallery(gallery: Source, probes: Source) -> Source:
    titles = (gallery.title, probes.title) if gallery.title != probes.title else ("gallery", "probe")
    clash = not set(gallery.data.names).isdisjoint(probes.data.names)
    data = gallery_and_probes(gallery.data, probes.data, [f"{title}/" * clash for title in titles])
    if not np.isin(probes.data.labels, gallery.data.labels).any():
        examples = (some(np.unique(one.data.labels).tolist(), 3) for one in (probes, gallery))
        raise InputError("no label of the probes ({}) is one of the gallery's ({})".format(*examples))

    def rois(rows: Sequence[int]) -> Array:
        assert gallery.rois and probes.rois
        first = len(gallery.data)
        return np.concatenate([gallery.rois([row]) if row < first else probes.rois([row - first]) for row in rows])

    title, paths = f"{probes.title} against {gallery.title}", gallery.paths + probes.paths
    return Source(title, paths, data, probes.variants, None, rois if gallery.rois and probes.rois else None)


def aligned(sources: Sequence[Source]) -> list[Source]:
    """Each with the samples that all have, in one order: a hand's k-th image of a capture session, by name."""
    samples = [_samples(source.data, all(one.data.sessions is not None for one in sources)) for source in sources]
    shared = [sample for sample in samples[0] if all(sample in others for others in samples[1:])]
    if not shared:
        examples = "; ".join(f"{one.title} has {some(np.unique(one.data.labels).tolist(), 3)}" for one in sources)
        raise InputError(f"the databases share no identity and capture session: {examples}")
    found = []
    for source, own in zip(sources, samples, strict=True):
        rows = np.array([own[sample] for sample in shared])
        if alone := [source.data.names[row] for row in np.setdiff1d(np.arange(len(source.data)), rows)]:
            log.warning("Left out of %s, as another database lacks their sample: %s", source.title, some(alone, 3))
        rois = partial(_rois_among, source.rois, rows) if source.rois else None
        found.append(source._replace(data=source.data.subset(rows), dataset=None, rois=rois))
    return found


def _rois_among(rois: Hands, rows: Array, places: Sequence[int]) -> Array:
    return rois(rows[list(places)].tolist())


def _samples(data: FeatureSet, by_session: bool) -> dict[tuple[str, str, int], int]:
    """The row of each identity, capture session and number. Where all are one side, the identity is the person."""
    side = f"_{data.sides[0]}" if data.sides is not None and len(set(data.sides)) == 1 else ""
    seen: Counter[tuple[str, str]] = Counter()
    rows = {}
    for row in sorted(range(len(data)), key=lambda row: natural_key(data.names[row])):
        session = str(data.sessions[row]) if by_session and data.sessions is not None else ""
        seen[visit := (str(data.labels[row]).removesuffix(side), session)] += 1
        rows[*visit, seen[visit]] = row
    return rows
