"""`inspect`: what spoils an experiment."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from fastlbp.captures.quality.assessment import Flaw
from fastlbp.datasets.dataset import Dataset
from fastlbp.errors import InputError
from fastlbp.evaluation.doubts import OUT_OF_REACH
from fastlbp.evaluation.inspection import findings
from fastlbp.matching.comparison import Comparison, Scores
from fastlbp.methods.custom import MethodLike
from fastlbp.methods.elastic import Elastic
from fastlbp.report.text import dataset_summary, inspection_text
from fastlbp.store.feature_set import FeatureSet
from fastlbp.store.reader import Data, Reader, ReadOptions, holds_features
from fastlbp.threads import thread_map


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found. Printing it gives the command line's list.

    Attributes
    ----------
    dataset : dict
        What was read.
    unreadable : list of str
    duplicates : list of list of str
        Images with the same pixels.
    failed : list of dict
        The `image` and the `reason` of each capture that cannot be used. `blank` has their names alone.
    usual_size, odd_sizes : str and dict
    single_image_identities : list of str
    doubtful_labels : list of dict
        The `identities`, the `images` and the `reason` of each doubt.
    alignment : dict or None
        How far apart a sample of mated `pairs` lie. Of those that could be `aligned`, it has the `median` and `p95` of
        the `shift` in pixels, the `rotation` in degrees and the `scale` as a factor, and how many are `out_of_reach` of
        the elastic method. `loose` says that `elastic` fails for want of reach. `badly_cut` names the images that match
        a mate only once aligned. None without mates and strangers, or for a feature file without elastic templates.
    doubts : list of str
        Advice on the data as a whole.

    Examples
    --------
    >>> fastlbp.inspect("palms/").usual_size
    '128x128'
    """

    dataset: dict[str, Any]
    unreadable: list[str]
    duplicates: list[list[str]]
    failed: list[dict[str, str]]
    blank: list[str]
    usual_size: str | None
    odd_sizes: dict[str, str]
    single_image_identities: list[str]
    doubtful_labels: list[dict[str, Any]]
    alignment: dict[str, Any] | None
    doubts: list[str]

    def summary(self) -> dict[str, Any]:
        """The findings as plain values."""
        return asdict(self)

    def __str__(self) -> str:
        return inspection_text(self.summary())


def inspect(data: Data, method: MethodLike | None = None, **options: Unpack[ReadOptions]) -> Inspection:
    """Find unusable captures, duplicates, odd sizes, lone images, likely wrong labels and loosely cut ROIs.

    Parameters
    ----------
    data : path, Dataset or FeatureSet
    method : str, Method or function, optional
        By which the labels are judged. The default is `elastic`, or a feature file's first.
    **options
        As in `evaluate`. Unreadable files are listed, and the rest is inspected.

    Returns
    -------
    Inspection

    Examples
    --------
    >>> fastlbp.inspect("palms/").doubtful_labels
    []
    """
    reader = replace(Reader(**options).judging(), skip_bad=True)
    _, _, found, ((chosen, *_),), dataset, _ = reader.read(
        data, method or (None if holds_features(data) else "elastic")
    )
    if found.roi is None:
        raise InputError("inspect needs images or a feature file")
    reader.announce(found)
    scores = Comparison.of(chosen).scores(found.features[chosen], failed=found.failed_rows)
    reasons = {row: found.reasons.get(row, Flaw.EMPTY.value) for row in np.flatnonzero(scores.rows.failed).tolist()}
    sizes = {}
    if dataset is not None:
        measured = zip(dataset.names, thread_map(partial(_size, dataset), range(len(dataset))), strict=True)
        sizes = {name: size for name, size in measured if size}
    usual = Counter(sizes.values()).most_common(1)[0][0] if sizes else None
    identities, images = np.unique(found.labels, return_counts=True)
    elastic = scores if isinstance(chosen, Elastic) else _elastic_scores(reader, found, dataset)
    doubtful_labels, alignment = findings(scores, elastic, np.array(found.names), found.labels, reader.run)
    return Inspection(
        dataset=(summary := dataset_summary(found)),
        unreadable=summary["skipped"],
        duplicates=summary["duplicates"],
        failed=[{"image": found.names[row], "reason": reason} for row, reason in reasons.items()],
        blank=[found.names[row] for row in reasons],
        usual_size=usual,
        odd_sizes={name: size for name, size in sizes.items() if size != usual},
        single_image_identities=identities[images == 1].tolist(),
        doubtful_labels=doubtful_labels,
        alignment=alignment,
        doubts=[OUT_OF_REACH] if alignment and alignment["loose"] else [],
    )


def _elastic_scores(reader: Reader, found: FeatureSet, dataset: Dataset | None) -> Scores | None:
    """Of templates made from the images, or else of those that a feature file holds."""
    if dataset is not None:
        found = reader.extract(dataset, [Elastic().adapted(dataset.preset, dataset.roi.size)])
    method = next((method for method in found.features if isinstance(method, Elastic)), None)
    return Comparison.of(method).scores(found.features[method], failed=found.failed_rows) if method else None


def _size(dataset: Dataset, row: int) -> str | None:
    try:
        height, width = dataset.capture(row).picture().shape[:2]
    except InputError:
        return None
    return f"{width}x{height}"
