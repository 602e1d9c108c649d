"""`inspect` finds what spoils an experiment, such as flawed captures, wrong labels and loosely cut ROIs."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any, Unpack

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.quality.assessment import Flaw
from fastlbp.datasets.dataset import Dataset
from fastlbp.errors import InputError
from fastlbp.evaluation.diagnosis import OUT_OF_REACH, Aligner
from fastlbp.keywords import checked
from fastlbp.matching.comparison import Comparison, Scores
from fastlbp.matching.pairs import mated_pairs, sample_scores
from fastlbp.matching.reducers import NearestNonMated
from fastlbp.matching.walk import walk
from fastlbp.methods.base import Method
from fastlbp.methods.custom import MethodLike
from fastlbp.methods.elastic import Elastic
from fastlbp.methods.lbp import LBP
from fastlbp.report.text import dataset_summary, inspection_text
from fastlbp.resources import Run
from fastlbp.store.features import FeatureSet
from fastlbp.store.reader import Data, Reader, ReadOptions, holds_features
from fastlbp.threads import thread_map

# Two limits of a distance, on a scale where the median genuine distance is 0 and the median impostor distance is 1.
_SAME_HAND = 0.45
_OTHER_HAND = 0.8
_FMR = 0.01  # the sample of strangers is too small for a lower FMR
_CHECKED = 200  # the most suspect images of each kind that are checked by aligning them
_MATES_TRIED = 3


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
        The `image` and the `reason` of each flawed capture, also where `elastic` could still match it.
    usual_size, odd_sizes : str and dict
    single_image_identities : list of str
    doubtful_labels : list of dict
        The `identities`, the `images` and the `reason` of each label that is likely to be wrong.
    alignment : dict or None
        How far apart a sample of mated `pairs` lie. Of those that could be `aligned`, it has the `median` and `p95` of
        the `shift` in pixels, the `rotation` in degrees and the `scale` as a factor, and how many are `out_of_reach` of
        the elastic method. `loose` is true if many mates are out of its reach. `badly_cut` names the images that match
        a mate only after alignment. It is None if there are no genuine or no impostor pairs, or no elastic templates.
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
    usual_size: str | None
    odd_sizes: dict[str, str]
    single_image_identities: list[str]
    doubtful_labels: list[dict[str, Any]]
    alignment: dict[str, Any] | None
    doubts: list[str]

    @property
    def blank(self) -> list[str]:
        """The names of the `failed` captures."""
        return [capture["image"] for capture in self.failed]

    def summary(self) -> dict[str, Any]:
        """Give the findings as plain values."""
        return asdict(self)

    def __str__(self) -> str:
        return inspection_text(self.summary())


@checked
def inspect(data: Data, method: MethodLike | None = None, **options: Unpack[ReadOptions]) -> Inspection:
    """Find flawed captures, duplicates, odd sizes, lone images, likely wrong labels and loosely cut ROIs.

    Parameters
    ----------
    data : path, Dataset or FeatureSet
    method : str, Method or function, optional
        The method by which the labels are judged. The default is `elastic`, or a feature file's first.
    **options
        As in `evaluate`, but for images `assess` and `skip_bad` default to True: every capture is judged, and
        unreadable files are listed. A feature file lists the captures that failed when it was made.

    Returns
    -------
    Inspection

    Examples
    --------
    >>> fastlbp.inspect("palms/").doubtful_labels
    []
    """
    reader, dataset = Reader(**options), None
    if holds_features(data):
        (source,) = reader.read_all([data], method)
        if source.data.roi is None:
            raise InputError("inspect needs images or a feature file")
        captures, chosen = source.data, source.variants[0][0]
    else:
        assert not isinstance(data, FeatureSet)
        reader = replace(reader.judging(), skip_bad=options.get("skip_bad", True))
        dataset = reader.dataset(data)
        (chosen,) = reader.methods(method or "elastic", dataset.preset, dataset.roi.size)
        aligning = chosen if isinstance(chosen, Elastic) else Elastic().adapted(dataset.preset, dataset.roi.size)
        # A capture is listed if any method refuses it, so a cheap method that tolerates no flaw has them all listed.
        captures = reader.extract(dataset, [chosen, aligning, LBP(grid=1)])
    reader.announce(captures)

    scores = _scores(captures, chosen)
    doubtful_labels, alignment = _check_labels(captures, scores, reader.run)
    reasons = dict.fromkeys(np.flatnonzero(scores.rows.failed).tolist(), Flaw.EMPTY.value) | captures.reasons
    sizes = {} if dataset is None else _sizes(dataset)
    usual = Counter(sizes.values()).most_common(1)[0][0] if sizes else None
    identities, images = np.unique(captures.labels, return_counts=True)
    summary = dataset_summary(captures)
    return Inspection(
        dataset=summary,
        unreadable=summary["skipped"],
        duplicates=summary["duplicates"],
        failed=[{"image": captures.names[row], "reason": reason} for row, reason in sorted(reasons.items())],
        usual_size=usual,
        odd_sizes={name: size for name, size in sizes.items() if size != usual},
        single_image_identities=identities[images == 1].tolist(),
        doubtful_labels=doubtful_labels,
        alignment=alignment,
        doubts=[OUT_OF_REACH] if alignment and alignment["loose"] else [],
    )


def _scores(captures: FeatureSet, method: Method) -> Scores:
    return Comparison.of(method).scores(captures.features[method], failed=captures.failed_under(method))


def _sizes(dataset: Dataset) -> dict[str, str]:
    """Give the width and height of each readable image, by its name."""

    def size(row: int) -> str | None:
        try:
            height, width = dataset.capture(row).picture().shape[:2]
        except InputError:
            return None
        return f"{width}x{height}"

    sizes = zip(dataset.names, thread_map(size, range(len(dataset))), strict=True)
    return {name: size for name, size in sizes if size}


class _LabelCheck:
    """The distances of every genuine pair of the usable images, and those of a few strangers."""

    def __init__(self, scores: Scores, ids: Array, usable: Array) -> None:
        self.matcher, self.ids, self.images = scores.matcher, ids[usable], replace(scores.rows, ids=ids).take(usable)
        self.genuine = mated_pairs(self.matcher, self.images, None)
        sample = sample_scores(self.matcher, self.images, self.images)
        are_strangers = self.ids[sample.rows] != self.ids[sample.columns]
        self.strangers = sample.scores[are_strangers] if are_strangers.any() else sample.scores

    def _limit(self, place: float) -> float:
        own, other = np.median(self.genuine.scores), np.median(self.strangers)
        return float(own + place * (other - own))

    def near_other_labels(self, aligner: Aligner | None, run: Run) -> list[tuple[int, int]]:
        """Pair images with those of another label that are as near as a mate. An `aligner` must confirm each pair."""
        nearest = NearestNonMated(self.ids, self.ids)
        walk(self.matcher, self.images, None, nearest, run)
        rows = np.flatnonzero(nearest.distances <= self._limit(_SAME_HAND))
        if aligner:
            rows = np.sort(rows[np.argsort(nearest.distances[rows], kind="stable")[:_CHECKED]])
        pairs = zip(rows.tolist(), nearest.rows[rows].tolist(), strict=True)
        return [pair for pair in pairs if not aligner or aligner.is_one_hand(aligner.offset(*pair), strict=True)]

    def unmatched(self, aligner: Aligner | None) -> tuple[Array, Array]:
        """Mark the images that match no mate at all, and those that match one only after alignment."""
        genuine, nearest_mate = self.genuine, np.full(len(self.images), np.nan)
        for rows in (genuine.rows, genuine.columns):
            np.fmin.at(nearest_mate, rows, genuine.scores)
        unmatched, badly_cut = nearest_mate > self._limit(_OTHER_HAND), np.zeros(len(self.images), bool)
        if aligner:
            for row in np.flatnonzero(unmatched)[:_CHECKED]:
                own = genuine.take((genuine.rows == row) | (genuine.columns == row)).lowest(_MATES_TRIED)
                badly_cut[row] = any(map(aligner.is_one_hand, map(aligner.offset, own.rows, own.columns)))
            if badly_cut.sum() > _CHECKED / 2:  # the rest are then more likely to be badly cut than wrongly labelled
                unmatched[np.flatnonzero(unmatched)[_CHECKED:]] = False
        return unmatched & ~badly_cut, badly_cut


def _check_labels(captures: FeatureSet, scores: Scores, run: Run) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """Give the labels that the scores make doubtful, and the alignment of mates under an elastic method."""
    ids, usable = np.unique(captures.labels, return_inverse=True)[1], ~scores.rows.failed
    names, labels = np.array(captures.names)[usable], captures.labels[usable]
    if not 2 <= len(np.unique(labels)) < len(labels):
        return [], None
    check, aligner, alignment, loose = _LabelCheck(scores, ids, usable), None, None, False
    method = scores.comparison.method
    if elastic := next((one for one in (method, *captures.features) if isinstance(one, Elastic)), None):
        by_elastic = check if elastic is method else _LabelCheck(_scores(captures, elastic), ids, usable)
        aligner = Aligner(elastic, by_elastic.images, by_elastic.images)
        loose = aligner.needs_wider_search(by_elastic.genuine, float(np.quantile(by_elastic.strangers, _FMR)))
        alignment = aligner.summary(by_elastic.genuine) | {"loose": loose}

    shared: dict[tuple[str, ...], list[str]] = {}
    # On loosely cut ROIs, many strangers are as near as a mate, so the distance alone proves nothing.
    for row, other in check.near_other_labels(aligner if loose else None, run):
        shared.setdefault(tuple(sorted(labels[[row, other]].tolist())), []).append(str(names[row]))
    doubtful = [
        {"identities": list(pair), "images": files, "reason": "the same hand appears under both labels"}
        for pair, files in shared.items()
    ]
    unmatched, badly_cut = check.unmatched(aligner)
    for label in np.unique(labels[unmatched]).tolist():
        files = names[unmatched & (labels == label)].tolist()
        doubtful.append({"identities": [label], "images": files, "reason": "matches no other image of its label"})
    return doubtful, alignment and alignment | {"badly_cut": names[badly_cut].tolist()}
