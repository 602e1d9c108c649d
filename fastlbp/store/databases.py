"""Joins several databases into one: a gallery with its probes, or the bands or sides of the same hands."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array, PickedRows
from fastlbp.datasets.labels import identity_key
from fastlbp.datasets.listing import natural_key, some
from fastlbp.datasets.sessions import first_visits
from fastlbp.errors import InputError
from fastlbp.keywords import advice
from fastlbp.methods.choice import Methods, Parameters
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, Reader, Source, has_paths

# A sample is known by its identity, its capture session, and a key that tells it from the others of that visit.
Samples = dict[tuple[str, str, Any], int]  # the row of each sample
Words = tuple[str, ...]

_WORD = re.compile(r"[0-9]+|[^\W_0-9]+")

log = logging.getLogger("fastlbp")


class Databases(NamedTuple):
    """The data of one run. Each of the `parts` has its own features of the same samples, in the same order."""

    parts: list[Source]
    visits: Array | None = None  # with a gallery, each image's own capture session, if both sides tell it

    @property
    def whole(self) -> Source:
        """The first part, with the title and the paths of all."""
        title, paths = " + ".join(part.title for part in self.parts), [one for part in self.parts for one in part.paths]
        return self.parts[0]._replace(title=title, paths=paths)

    def across_sessions(self) -> Array:
        """Mark the images to keep, so that no hand has a reference and a probe from the same capture session.

        The gallery keeps each hand's first visit, and the probes keep the later ones. If that leaves a hand with no
        genuine pair, the probes keep its first visit and the gallery keeps the later ones.
        """
        if self.visits is None:
            raise _not_across_sessions("they do not both name their capture sessions")
        labels, is_reference = self.whole.data.labels, self.whole.data.sessions == "gallery"

        def mated(kept: Array) -> Array:
            return np.isin(labels, np.intersect1d(labels[kept & is_reference], labels[kept & ~is_reference]))

        forward = first_visits(labels, self.visits) == is_reference
        turned = mated(~forward) & ~mated(forward) if mated(forward).any() else True
        if not mated(kept := forward ^ turned).any():
            raise _not_across_sessions("no hand has its first visit in one of them and a later visit in the other")
        if not kept.all():
            log.warning("Left out, to keep the capture sessions apart: %s images", f"{(~kept).sum():,}")
        return kept


def _not_across_sessions(cause: str) -> InputError:
    refusal = advice(f"gallery= and the probes cannot be matched across capture sessions, as {cause}")
    return InputError(f"{refusal}. Without cross-session, every probe is scored against every reference")


def load_databases(
    reader: Reader, databases: Sequence[Data], gallery: Data | None, methods: Methods, settings: Sequence[Parameters]
) -> Databases:
    """Read one database, one with its gallery, or several to be fused."""
    first, *others = reader.read_all(databases if gallery is None else [databases[0], gallery], methods, settings)
    others = [source._replace(data=_spelled_like(source.data, first.data)) for source in others]
    if gallery is not None:
        return Databases([_with_gallery(others[0], first)], _joined(others[0].data.sessions, first.data.sessions))
    return Databases(_aligned([first, *others]) if others else [first])


def _spelled_like(data: FeatureSet, model: FeatureSet) -> FeatureSet:
    """Spell the labels as `model` does, since C3 and c3 are one identity."""
    known = set(model.labels.tolist())
    spellings = {identity_key(str(label)): label for label in sorted(known)}
    labels = [one if one in known else spellings.get(identity_key(str(one)), one) for one in data.labels.tolist()]
    return replace(data, labels=np.array(labels))


def _joined(first: Array | None, second: Array | None) -> Array | None:
    return None if first is None or second is None else np.append(first, second)


def _labels(source: Source) -> str:
    return some(np.unique(source.data.labels).tolist(), 3)


def gallery_and_probes(gallery: FeatureSet, probes: FeatureSet, folders: Sequence[str] = ("", "")) -> FeatureSet:
    """Join the two sets as the capture sessions "gallery" and "probe". `folders` are put before their names."""
    both = gallery, probes
    if list(gallery.features) != list(probes.features) or len({one.roi and one.roi.size for one in both}) > 1:
        raise InputError("the gallery and the probes must have the same methods, parameters, preset and size")
    for method, rows in gallery.features.items():
        if rows.shape[1:] != probes.features[method].shape[1:]:
            raise InputError("the features of the gallery and of the probes differ in length")
    return replace(
        probes,
        features={method: PickedRows([one.features[method] for one in both]) for method in probes.features},
        names=[folder + name for folder, one in zip(folders, both, strict=True) for name in one.names],
        labels=np.append(gallery.labels, probes.labels),
        sessions=np.repeat(["gallery", "probe"], [len(gallery), len(probes)]),
        sides=_joined(gallery.sides, probes.sides),
        digests=np.append(gallery.digests, probes.digests),
        skipped=gallery.skipped + probes.skipped,
        computed=gallery.computed + probes.computed,
        reasons=gallery.reasons | {len(gallery) + row: reason for row, reason in probes.reasons.items()},
    )


def _with_gallery(gallery: Source, probes: Source) -> Source:
    titles = (gallery.title, probes.title) if gallery.title != probes.title else ("gallery", "probe")
    names_clash = not set(gallery.data.names).isdisjoint(probes.data.names)
    data = gallery_and_probes(gallery.data, probes.data, [f"{title}/" * names_clash for title in titles])
    if not np.isin(probes.data.labels, gallery.data.labels).any():
        raise InputError(f"no label of the probes ({_labels(probes)}) is one of the gallery's ({_labels(gallery)})")

    def rois(rows: Sequence[int]) -> Array:
        assert gallery.rois and probes.rois
        first = len(gallery.data)
        return np.concatenate([gallery.rois([row]) if row < first else probes.rois([row - first]) for row in rows])

    title, paths = f"{probes.title} against {gallery.title}", gallery.paths + probes.paths
    return Source(title, paths, data, probes.variants, None, rois if gallery.rois and probes.rois else None)


def _aligned(sources: Sequence[Source]) -> list[Source]:
    """Keep only the samples that every database has, and put them into the same order in each."""
    samples = _matching_samples([source.data for source in sources])
    if not (shared := _shared(samples)):
        examples = "; ".join(f"{source.title} has {_labels(source)}" for source in sources)
        raise InputError(f"the databases share no identity and capture session: {examples}")
    return [_subset(source, [rows[one] for one in shared]) for source, rows in zip(sources, samples, strict=True)]


def _subset(source: Source, rows: list[int]) -> Source:
    if alone := np.delete(source.data.names, rows).tolist():
        log.warning("Left out of %s, as another database lacks their sample: %s", source.title, some(alone, 3))

    def rois(places: Sequence[int]) -> Array:
        assert source.rois
        return source.rois([rows[place] for place in places])

    return source._replace(data=source.data.subset(np.array(rows)), dataset=None, rois=rois if source.rois else None)


def _matching_samples(databases: Sequence[FeatureSet]) -> list[Samples]:
    """Tell the samples of a visit apart by their names if those agree across the databases, and else by position.

    Names agree if they are distinct within each visit, and join over half as many samples as positions would.
    """
    by_session = all(data.sessions is not None for data in databases)
    by_position = [_samples(data, by_session, None) for data in databases]
    if all(map(has_paths, databases)):
        for keys in zip(*(_name_keys(data.names) for data in databases), strict=True):
            by_name = [_samples(data, by_session, own) for data, own in zip(databases, keys, strict=True)]
            distinct = list(map(len, by_name)) == list(map(len, databases))
            if distinct and 2 * len(_shared(by_name)) > len(_shared(by_position)):
                return by_name
    return by_position


def _shared(samples: Sequence[Samples]) -> list[Any]:
    return [sample for sample in samples[0] if all(sample in others for others in samples[1:])]


def _samples(data: FeatureSet, by_session: bool, keys: Sequence[Any] | None) -> Samples:
    """Find the row of each sample. Without `keys`, the samples of a visit are numbered.

    If all hands are of one side, the identity is the person, so that left hands can be fused with right ones.
    """
    side = f"_{data.sides[0]}" if data.sides is not None and len(set(data.sides)) == 1 else ""
    seen: Counter[tuple[str, str]] = Counter()
    samples = {}
    for row in sorted(range(len(data)), key=lambda row: natural_key(data.names[row])):
        session = str(data.sessions[row]) if by_session and data.sessions is not None else ""
        visit = str(data.labels[row]).removesuffix(side), session
        seen[visit] += 1
        samples[*visit, seen[visit] if keys is None else keys[row]] = row
    return samples


def _name_keys(names: Sequence[str]) -> Iterator[list[Words]]:
    """Yield the keys to try in turn: the file names, those without the band, and the whole paths without the band."""
    stems = [_words(PurePosixPath(name.replace("\\", "/")).stem) for name in names]
    yield stems
    yield _without_band(stems)
    yield _without_band([_words(name.rpartition(".")[0] or name) for name in names])


def _words(name: str) -> Words:
    """Split a name into words and numbers. Letter case and leading zeros do not count."""
    return tuple(word.lstrip("0") for word in _WORD.findall(name.casefold()))


def _without_band(names: list[Words]) -> list[Words]:
    """Drop the words that stand at the same place in every name of a database, as 850 does in 001_l_850_01."""
    constant = {place for place, words in enumerate(zip(*names, strict=False)) if len(set(words)) == 1}
    return [tuple(word for place, word in enumerate(name) if place not in constant) for name in names]
