"""Finds what spoils an experiment: duplicates, blank images, odd sizes, lone images and likely wrong labels."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fastlbp.arrays import Array
from fastlbp.captures.decoding.files import decode
from fastlbp.captures.quality.assessment import featureless
from fastlbp.datasets.dataset import Dataset, read_bytes
from fastlbp.errors import InputError
from fastlbp.matching.comparison import choose_matcher
from fastlbp.matching.mated import mated_pairs, sample_scores
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Tile
from fastlbp.matching.tiling.walk import walk
from fastlbp.methods.base import Method
from fastlbp.resources import Run
from fastlbp.store.feature_set import FeatureSet
from fastlbp.threads import thread_map

# Places on the way from the median genuine distance (0) to the median impostor distance (1).
_SAME_HAND = 0.45
_OTHER_HAND = 0.8
_ROWS_AT_ONCE = 256


class _NearestStranger(Reducer):
    """Each image's nearest image under another label."""

    def __init__(self, ids: Array) -> None:
        self.ids, self.distances, self.rows = ids, np.full(len(ids), np.inf), np.zeros(len(ids), np.int64)

    def collect(self, job: Job, tiles: Iterator[Tile]) -> Part:
        found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        for tile in tiles:
            strangers = tile.counted() & np.not_equal.outer(self.ids[tile.rows], self.ids[tile.columns])
            scores = np.where(strangers, tile.scores, np.inf)
            for own, other, lines in ((tile.rows, tile.columns, scores), (tile.columns, tile.rows, scores.T)):
                found.append((np.arange(own.start, own.stop), other.start + lines.argmin(axis=1), lines.min(axis=1)))
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def merge(self, job: Job, part: Part) -> None:
        rows, others, distances = part
        before = self.distances.copy()
        np.minimum.at(self.distances, rows, distances)
        self.rows[self.distances < before] = len(self.ids)
        nearest = distances == self.distances[rows]
        np.minimum.at(self.rows, rows[nearest], others[nearest])  # the lower row wins a tie, in any order


def doubtful_labels(data: FeatureSet, method: Method, usable: Array, run: Run) -> list[dict[str, Any]]:
    """Pairs of labels that share a hand, and images that match no other image of their own label."""
    matcher, (features,) = choose_matcher([data.features[method]], method, None, None)
    images = Rows.whole(features, np.unique(data.labels, return_inverse=True)[1]).take(usable)
    assert images.ids is not None
    genuine = mated_pairs(matcher, images, None)
    if len(genuine.scores) == 0 or len(np.unique(images.ids)) < 2:
        return []
    sample = sample_scores(matcher, images, images)
    strangers = sample.scores[images.ids[sample.rows] != images.ids[sample.columns]]
    own, other = np.median(genuine.scores), np.median(strangers if len(strangers) else sample.scores)
    nearest = _NearestStranger(images.ids)
    walk(matcher, images, None, nearest, run)

    names, labels = np.array(data.names)[usable], data.labels[usable]
    shared: dict[tuple[str, ...], list[str]] = {}
    for row in np.flatnonzero(nearest.distances <= own + _SAME_HAND * (other - own)):
        shared.setdefault(tuple(sorted(labels[[row, nearest.rows[row]]].tolist())), []).append(str(names[row]))
    found = [
        {"identities": list(pair), "images": files, "reason": "the same hand appears under both labels"}
        for pair, files in shared.items()
    ]
    mate = np.full(len(images), np.nan)
    for rows in (genuine.rows, genuine.columns):
        np.fmin.at(mate, rows, genuine.scores)
    for label in np.unique(labels[alone := mate > own + _OTHER_HAND * (other - own)]).tolist():
        files = names[alone & (labels == label)].tolist()
        found.append({"identities": [label], "images": files, "reason": "matches no other image of its label"})
    return found


def _look(dataset: Dataset, row: int) -> tuple[str, bool] | None:
    try:
        image = decode(read_bytes(dataset.paths[row]), "")
        return f"{image.shape[1]}x{image.shape[0]}", bool(featureless(dataset.roi.apply(image, ""))[0])
    except InputError:
        return None


def inspect(data: FeatureSet, dataset: Dataset | None, run: Run) -> dict[str, Any]:
    """`data` holds one method's features of the readable images. Without the `dataset`, sizes are unknown."""
    method = next(iter(data.features))
    assert method is not None
    sizes: dict[str, str] = {}
    if dataset is None:
        rows = data.features[method]
        blank = np.concatenate([method.blank(rows[block]) for block in Rows.whole(rows).blocks(_ROWS_AT_ONCE)])
    else:
        looks = dict(zip(dataset.names, thread_map(partial(_look, dataset), range(len(dataset))), strict=True))
        sizes = {name: look[0] for name, look in looks.items() if look}
        blank = np.array([(looks[name] or ("", True))[1] for name in data.names])
    counted = Counter(sizes.values())
    usual = counted.most_common(1)[0][0] if counted else None
    identities, images = np.unique(data.labels, return_counts=True)
    return {
        "unreadable": data.skipped,
        "duplicates": [[data.names[row] for row in group] for group in data.duplicates()],
        "blank": [data.names[row] for row in np.flatnonzero(blank)],
        "usual_size": usual,
        "odd_sizes": {name: size for name, size in sizes.items() if size != usual},
        "single_image_identities": identities[images == 1].tolist(),
        "doubtful_labels": doubtful_labels(data, method, ~blank, run),
    }
