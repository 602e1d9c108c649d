"""Decisions on single captures: whether two are of one hand, and whose hand one is."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.experiments.systems import Distances
from fastlbp.gallery.file import is_gallery_file, open_file
from fastlbp.gallery.gallery import ALWAYS_JUDGES, DEFAULT_FPIR, Gallery
from fastlbp.gallery.match import Match, Matches, matches_in
from fastlbp.gallery.members import Labels, Members
from fastlbp.gallery.risk import checked_rate, decoys_of, evenly
from fastlbp.gallery.settings import GalleryOptions
from fastlbp.keywords import advice, checked, refuse_given
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.search import References
from fastlbp.methods.choice import Methods, method_names
from fastlbp.methods.custom import MethodLike
from fastlbp.resources import Run, RunOptions
from fastlbp.store.extraction import prototype_of
from fastlbp.store.features import FeatureSet
from fastlbp.store.probes import (
    AcquiredProbes,
    Image,
    Probes,
    ProbeTemplates,
    each_image,
    is_path,
    refuse_folder_options,
)
from fastlbp.store.reader import Data, FilePath, Reader, holds_features

_MOST_LENIENT_NORMALISED = -2.0  # a quarter of all strangers lie under it
_LARGEST_COSINE = 2.0
_IMAGE_ROLLS = 2  # along each axis, for the decoys of an ROI
_MOST_FPIR = 0.15
_FEWEST_IDENTITIES = 100  # with fewer, a threshold for one pair admits few more
_SAMPLED_PAIRS = 2_000_000
_SAMPLED_ROWS = 32, 256
_TAKE_IT = "take it from `verify` with the same options"


class CompareOptions(GalleryOptions, RunOptions, total=False):
    """The keywords of `compare`."""

    landmarks: Any
    assess: bool | None
    cache: bool | FilePath


class RecogniseOptions(CompareOptions, total=False):
    """The keywords of `recognise`."""

    layout: str | None
    pattern: str | None
    skip_bad: bool
    on_read: Callable[[FeatureSet], object] | None


@checked
def compare(
    first: Image,
    second: Image,
    method: MethodLike | None = None,
    *,
    threshold: float | None = None,
    metric: str | None = None,
    p: float | None = None,
    normalize: str | None = None,
    cohort: Data | None = None,
    channels: str | None = None,
    **options: Unpack[CompareOptions],
) -> Match:
    """Measure the distance between two captures and, given a threshold, decide whether they are of one hand.

    Parameters
    ----------
    first, second : path, bytes, open file or array
    method : str, Method or function, optional
        The default is LOBP.
    threshold : float, optional
        The largest distance that is a match, from `evaluate` with the same options. One that would plainly admit
        strangers is an `InputError`.
    metric, p, normalize, cohort
        As in `evaluate`.
    channels : {"rgb", "bgr"}, optional
        The order of a colour array.
    **options
        `roi`, `preset`, `size`, `window`, `landmarks`, `parameters` and `assess`, as in `evaluate`. The captures are
        judged unless `assess=False`. `cache`, `memory`, `client`, `checkpoint` and `progress` serve to read a cohort.

    Returns
    -------
    Match
        With `distance`, `match`, and the `reasons` why a capture could not be used.

    Examples
    --------
    >>> bool(fastlbp.compare("a.bmp", "b.bmp", "elastic", threshold=0.35))
    True
    """
    distances = Distances(metric, p, normalize, cohort)
    return compare_by_each([first, second], method, threshold, distances, Reader(**options), channels)[0]


def compare_by_each(
    images: Sequence[Image],
    methods: Methods,
    threshold: float | None,
    distances: Distances,
    reader: Reader,
    channels: str | None = None,
) -> list[Match]:
    """Do what `compare` does, for each method and metric."""
    if distances.normalize == "cohort" and distances.cohort is None:
        raise InputError(advice("two images have no gallery to normalise by: give cohort="))
    if distances.cohort is None:
        reader.refuse_cache_folder("to two images with no cohort")
    probes = Probes.of(images, reader, channels)
    roi, preset, acquired = probes.acquisition.roi, probes.acquisition.preset, probes.acquired(threshold is not None)
    chosen = reader.methods(methods, preset, roi.size)
    made = {method: acquired.templates(method, prototype_of(method, roi.size)) for method in chosen}
    pair = FeatureSet(
        {method: templates.rows for method, templates in made.items()},
        names=acquired.names,
        labels=np.array(acquired.names),
        sessions=None,
        sides=None,
        digests=np.array(acquired.regions.digests, np.uint64),
        layout="images",
        roi=roi,
        preset=preset,
        assessed=reader.assess is not False,
    )
    matches, names = [], method_names(chosen, preset, roi.size)
    for comparison in _comparisons(distances, reader, pair, threshold):
        method = comparison.method
        assert method is not None
        _, templates, reasons = made[method]
        references = References.of(comparison, templates[1:], None, reader.run, templates[:1])
        nearest = references.nearest(templates[:1], 1, False, reader.run)
        distance = float(references.reported(nearest).distances[0, 0])
        reason = reasons[0] or reasons[1]
        about: Any = {"image": acquired.names[0], "method": names[method], "metric": references.matcher.name}
        decided = threshold is not None
        matches.append(Match(None, distance, reason, threshold, not reason, reasons=reasons, decided=decided, **about))
        if threshold is not None:
            _check_threshold(threshold, references, acquired, made[method], matches[-1:])
    return matches


@checked
def recognise(
    images: Image | Sequence[Image],
    gallery: Data | Gallery,
    method: Methods = None,
    *,
    fpir: float | None = None,
    threshold: float | None = None,
    k: int = 5,
    exhaustive: bool = False,
    metric: str | Sequence[str] | None = None,
    p: float | None = None,
    normalize: str | None = None,
    cohort: Data | None = None,
    channels: str | None = None,
    **options: Unpack[RecogniseOptions],
) -> Matches:
    """Find whose hand each capture is, among those of a database or a gallery.

    Parameters
    ----------
    images : path, bytes, open file or array, or a list or stack of them
        Each is decided by itself. For a burst of one hand, use `Gallery.identify`.
    gallery : path, Dataset, FeatureSet or Gallery
        A `Gallery`, or its file, always decides: at the default risk of `Gallery.identify` if none is given.
    method : str, Method or function, optional
        The default is LOBP, or the method of a feature file or a gallery.
    fpir : float, optional
        The share of strangers that may be taken for someone. The threshold is then found from the gallery.
    threshold : float, optional
        The largest distance that is a match, from an identification with the same options and as many identities.
    k : int
        How many of the nearest identities to list as `candidates`.
    exhaustive : bool
        As in `Gallery.identify`. In a database, every template is always scored.
    metric, p, normalize, cohort, channels, **options
        As in `compare`. For a folder there are also `layout`, `pattern` and `skip_bad`.

    Returns
    -------
    Matches
        A list with a `Match` for each image: its `identity` or None, the `reason` if it could not be used, and the
        `candidates`.

    Examples
    --------
    >>> fastlbp.recognise("a.bmp", "palms/", "elastic", fpir=0.1)[0].identity
    '00001'
    """
    distances, reader = Distances(metric, p, normalize, cohort), Reader(**options)
    k, fpir = whole_number("k", k, 0), None if fpir is None else checked_rate("fpir", fpir)
    if not (images := each_image(images)):
        raise InputError("there are no images to look for")
    if fpir is not None and threshold is not None:
        raise InputError(advice("give fpir= or threshold=, not both"))
    if isinstance(gallery, Gallery) or is_gallery_file(gallery):
        gallery = _opened_gallery(gallery, method, threshold, distances, reader)
        return gallery._search(
            images, channels, reader.landmarks, k, fpir or DEFAULT_FPIR, exhaustive=exhaustive, run=reader.run
        )

    enrolled, run = _database(gallery, method, reader)
    assert enrolled.roi is not None
    try:
        probes = Probes.of(images, reader, channels, (enrolled.roi, enrolled.preset))
        acquired = probes.acquired(deciding=threshold is not None or fpir is not None)
    except InputError as error:
        mode = enrolled.roi.mode or "none"
        hint = advice(f'Probes must be images like the gallery\'s, which has roi="{mode}"')
        raise InputError(f"{error}\n{hint}") from None
    matches = Matches()
    for comparison in _comparisons(distances, reader, enrolled, threshold):
        own = comparison.method
        assert own is not None
        features, templates = enrolled.features[own], acquired.templates(own, prototype_of(own, enrolled.roi.size))
        # The features stay where they are, so a gallery that is searched only once may be larger than memory.
        references = References.of(comparison, features, enrolled.labels, run, templates.rows)
        members = Members(references, Labels.of(enrolled.labels.astype(str), enrolled.names, enrolled.digests), run)
        name = method_names([own], enrolled.preset, enrolled.roi.size)[own]
        decisions = matches_in(members, templates, k, name, rate=fpir, threshold=threshold)
        if threshold is not None:
            _check_threshold(threshold, references, acquired, templates, decisions)
            if any(decisions):
                _check_against_members(threshold, members)
        matches += decisions
    return matches


def _opened_gallery(
    given: Any, methods: Methods, threshold: float | None, distances: Distances, reader: Reader
) -> Gallery:
    """Give a `Gallery`, or open its file. It has its own settings, so keywords that it cannot obey are refused."""
    refuse_folder_options(reader, "a gallery")
    if reader.assess is False:
        raise InputError(ALWAYS_JUDGES)
    refuse_given("does not apply to a gallery, which finds its own from fpir=", threshold=threshold)
    if distances.normalize == "cohort":
        raise InputError(advice("normalize= does not apply to a gallery, which keeps its own distance"))
    refuse_given("does not apply to a gallery, which is searched in this process", client=reader.client)
    reader.refuse_cache_folder("to a gallery, which holds its own templates")
    if not isinstance(given, Gallery):
        return Gallery._in_file(open_file(Path(given), methods, distances.metric, distances.p, reader))
    given._for_images().agreed(methods, distances.metric, distances.p, reader)
    return given


def _database(data: Data, methods: Methods, reader: Reader) -> tuple[FeatureSet, Run]:
    """Read the hands that are to be searched. Also give the run, with the memory that they leave."""
    if holds_features(data):
        refuse_folder_options(reader, "a feature file")
        reader = replace(reader, landmarks=None, assess=None)  # these are for the probes
    else:
        reader = replace(reader.judging(), landmarks=reader.landmarks if is_path(reader.landmarks) else None)
    enrolled = reader.read(data, methods).data
    if enrolled.roi is None:
        raise InputError("the gallery holds other people's features, so images cannot be searched in it")
    reader.announce(enrolled)
    return enrolled, reader.run


def _comparisons(distances: Distances, reader: Reader, data: FeatureSet, threshold: float | None) -> list[Comparison]:
    comparisons = distances.comparisons(list(data.features), distances.cohorts(reader, data))
    if threshold is not None and len(comparisons) > 1:
        raise InputError("a threshold holds for one method and metric: choose one")
    return comparisons


def _check_threshold(
    threshold: float, references: References, acquired: AcquiredProbes, templates: ProbeTemplates, matches: list[Match]
) -> None:
    """Refuse a threshold that belongs to another method or setting. `matches` are what it has decided."""
    method = references.comparison.method
    assert method is not None
    if references.comparison.normalize:
        if not -math.inf < threshold <= _MOST_LENIENT_NORMALISED:
            raise _refusal(
                threshold,
                "would admit strangers, whose normalised scores lie around 0, where a raw distance means nothing; "
                f'{_TAKE_IT}, normalize="cohort" among them',
            )
        return
    largest = min(references.matcher.worst, _LARGEST_COSINE if references.matcher.name == "cosine" else math.inf)
    counts = method.built_in and references.like.dtype.kind == "u"
    if counts and None in templates.reasons:  # they sum to the same for every image
        largest = min(largest, 2.0 * int(templates.rows[templates.reasons.index(None)].sum()))
    if not (math.isfinite(threshold) and 0 <= threshold <= largest):
        raise _refusal(threshold, f"is outside the range of {method.name}, 0 to {largest:g}; {_TAKE_IT}")
    if counts and 0 < threshold < 1 and largest > _LARGEST_COSINE:
        raise _refusal(
            threshold,
            f"would match only copies under {method.name}, whose distances run into the "
            'thousands; a threshold from 0 to 1 belongs to a coding method, such as method="elastic"',
        )
    if accepted := [row for row, match in enumerate(matches) if match]:
        _check_against_decoys(threshold, references.comparison, acquired.regions.images(method)[accepted[0]])


def _check_against_decoys(threshold: float, comparison: Comparison, roi: Array) -> None:
    """The decoys of an ROI are strangers from the same sensor, so most of them must not match it."""
    method = comparison.method
    assert method is not None
    decoys = decoys_of(roi, _IMAGE_ROLLS)
    templates, run = method.transform(np.array([roi, *decoys])), Run()
    references = References.of(comparison, templates[1:], None, run, templates[:1])
    distances = references.nearest(templates[:1], len(decoys), False, run).distances
    if np.count_nonzero(distances <= threshold) > len(decoys) / 2:
        raise _refusal(
            threshold,
            f"would admit strangers: under {method.name} at size={len(roi)} they lie at about "
            f"{np.median(distances):.4g}; {_TAKE_IT}",
        )


def _check_against_members(threshold: float, members: Members) -> None:
    """A stranger gets a try at every hand of a gallery, so a threshold for one pair is too lenient there."""
    if (identities := int(members.ids.max()) + 1) < _FEWEST_IDENTITIES:
        return
    rows = evenly(len(members.usable), int(np.clip(_SAMPLED_PAIRS / len(members), *_SAMPLED_ROWS)))
    if (fpir := np.mean(members.nearest_strangers(members.usable[rows])["distance"] <= threshold)) > _MOST_FPIR:
        raise _refusal(
            threshold,
            f"would admit about {fpir:.0%} of strangers to these {identities:,} identities, "
            "as one for a single pair does: give fpir=0.01, or take the threshold for an FPIR from `identify`",
        )


def _refusal(threshold: float, why: str) -> InputError:
    return InputError(advice(f"threshold={threshold:g} {why}"))
