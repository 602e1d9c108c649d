"""Decisions on single captures: whether two are of one hand, and whose hand one is."""

from collections.abc import Sequence
from typing import NamedTuple, Unpack

import numpy as np

from fastlbp.errors import InputError, whole_number
from fastlbp.evaluation.risk import threshold_for_fpir
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.search import References
from fastlbp.methods.custom import MethodLike
from fastlbp.store.gallery_file import is_gallery
from fastlbp.workflows.choosing import Methods, listed
from fastlbp.workflows.contenders import Distances
from fastlbp.workflows.probes import Image, Probes
from fastlbp.workflows.reading import Data, Reader, ReadOptions
from fastlbp.workflows.thresholds import check_decoys, check_gallery, check_range


class Decision(NamedTuple):
    """What `compare` gives."""

    method: str
    metric: str
    distance: float
    threshold: float | None
    match: bool | None  # None with no threshold, unless a capture failed
    reasons: list[str | None]  # for each of the two, why it could not be used


class Candidate(NamedTuple):
    identity: str
    distance: float
    image: str  # the nearest of that identity
    match: bool | None


class Recognition(NamedTuple):
    """What `recognise` gives for each image."""

    image: str
    method: str
    metric: str
    identity: str | None  # with no threshold, simply the nearest
    threshold: float | None
    reason: str | None  # why the capture could not be used
    candidates: list[Candidate]


def compare(
    first: Image,
    second: Image,
    method: MethodLike = "lobp",
    *,
    threshold: float | None = None,
    metric: str | None = None,
    p: float | None = None,
    normalize: str | None = None,
    cohort: Data | None = None,
    channels: str | None = None,
    **options: Unpack[ReadOptions],
) -> Decision:
    """The distance between two captures and, given a threshold, whether they are of one hand.

    Parameters
    ----------
    first, second : path or array
    method : str, Method or function
    threshold : float, optional
        The largest distance that is a match, from `evaluate` with the same options. One that would plainly admit
        strangers is an `InputError`.
    metric, p, normalize, cohort, **options
        As in `evaluate`.
    channels : {"rgb", "bgr"}, optional
        The order of a colour array.

    Returns
    -------
    Decision
        With `distance`, `match`, and the `reasons` why a capture could not be used.

    Examples
    --------
    >>> fastlbp.compare("a.bmp", "b.bmp", "elastic", threshold=0.35).match
    True
    """
    distances = Distances(metric, p, normalize, cohort)
    return decisions([first, second], method, threshold, Reader(**options), distances, channels)[0]


def decisions(
    images: Sequence[Image],
    methods: Methods,
    threshold: float | None,
    reader: Reader,
    distances: Distances,
    channels: str | None = None,
) -> list[Decision]:
    """`compare`, for each method and metric."""
    if distances.normalize == "cohort" and distances.cohort is None:
        raise InputError("two images have no gallery to normalise by: give cohort=")
    probes = Probes.of(images, reader, channels).acquired(deciding=threshold is not None)
    data = probes.features(reader.methods(methods, probes.acquisition.preset, probes.acquisition.roi.size))
    found = []
    for comparison in _only_one(distances.comparisons(list(data.features), distances.cohorts(reader, data)), threshold):
        assert comparison.method is not None
        features = data.features[comparison.method]
        references = References.of(comparison, features[1:], None, reader.run, features[:1])
        if threshold is not None:
            check_range(threshold, comparison, references.matcher, features[~data.failed_rows])
        distance = float(references.nearest(comparison.rows(features[:1]), 1, False, reader.run).distances[0, 0])
        match = False if distance == np.inf else None if threshold is None else bool(distance <= threshold)
        if match and threshold is not None:
            check_decoys(threshold, comparison, probes.found.images(comparison.method)[0])
        shown = distance if comparison.normalize else min(distance, references.matcher.worst)
        found.append(
            Decision(
                comparison.method.name,
                references.matcher.name,
                shown,
                threshold,
                match,
                probes.found.refusals(comparison.method),
            )
        )
    return found


def recognise(
    images: Image | Sequence[Image],
    gallery: Data,
    method: Methods = None,
    *,
    fpir: float | None = None,
    threshold: float | None = None,
    k: int = 5,
    metric: str | Sequence[str] | None = None,
    p: float | None = None,
    normalize: str | None = None,
    cohort: Data | None = None,
    channels: str | None = None,
    **options: Unpack[ReadOptions],
) -> list[Recognition]:
    """Whose hand each capture is, among those of a database.

    Parameters
    ----------
    images : path, array, or a list of them
    gallery : path, Dataset or FeatureSet
    method : str, Method or function, optional
        The default is LOBP, or a feature file's own.
    fpir : float, optional
        The share of strangers that may be taken for someone. The threshold is then found from the gallery, as a
        `Gallery` finds its own.
    threshold : float, optional
        The largest distance that is a match, from an identification with the same options and as many identities.
    k : int
        How many identities to list.
    metric, p, normalize, cohort, channels, **options
        As in `compare`.

    Returns
    -------
    list of Recognition
        For each image, its `identity` or None, the `reason` if it could not be used, and the `candidates`.

    Examples
    --------
    >>> fastlbp.recognise("a.bmp", "palms/", "elastic", fpir=0.1)[0].identity
    '00001'
    """
    reader, distances, k = Reader(**options).judging(), Distances(metric, p, normalize, cohort), whole_number("k", k, 1)
    if fpir is not None and threshold is not None:
        raise InputError("give fpir= or threshold=, not both")
    if is_gallery(gallery):
        raise InputError(f"{gallery} is a gallery file: search it with `Gallery.open(path).identify(image)`")
    enrolled = reader.read(gallery, method).data
    if enrolled.roi is None:
        raise InputError("the gallery holds other people's features, so images cannot be searched in it")
    reader.announce(enrolled)
    try:
        deciding = threshold is not None or fpir is not None
        probes = Probes.of(listed(images), reader, channels, enrolled).acquired(deciding)
    except InputError as error:
        mode = enrolled.roi.mode or "none"
        raise InputError(f'{error}\nProbes must be images like the gallery\'s, which has roi="{mode}"') from None
    data, found = probes.features(list(enrolled.features)), []
    for comparison in _only_one(
        distances.comparisons(list(data.features), distances.cohorts(reader, enrolled)), threshold
    ):
        assert comparison.method is not None
        features = data.features[comparison.method]
        references = References.of(
            comparison, enrolled.features[comparison.method], enrolled.labels, reader.run, features
        )
        limit = threshold if fpir is None else threshold_for_fpir(references, fpir, reader.run)
        if threshold is not None:
            check_range(threshold, comparison, references.matcher, features[~data.failed_rows])
        nearest = references.nearest(comparison.rows(features), k, True, reader.run)
        if threshold is not None and len(matched := np.flatnonzero(nearest.distances[:, 0] <= threshold)):
            check_decoys(threshold, comparison, probes.found.images(comparison.method)[matched[0]])
            check_gallery(threshold, references, reader.run)
        for name, reason, values, rows in zip(
            data.names, probes.found.refusals(comparison.method), *nearest, strict=True
        ):
            candidates = [
                Candidate(
                    str(enrolled.labels[row]), value, enrolled.names[row], None if limit is None else value <= limit
                )
                for value, row in zip(values.tolist(), rows.tolist(), strict=True)
                if value < np.inf
            ]
            identity = candidates[0].identity if candidates and candidates[0].match is not False else None
            about = name, comparison.method.name, references.matcher.name
            found.append(Recognition(*about, identity, limit, reason, candidates))
    return found


def _only_one(comparisons: list[Comparison], threshold: float | None) -> list[Comparison]:
    if threshold is not None and len(comparisons) > 1:
        raise InputError("a threshold holds for one method and metric: choose one")
    return comparisons
