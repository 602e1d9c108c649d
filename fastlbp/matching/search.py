"""The nearest gallery images, without the matrix of scores."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.errors import InputError, whole_number
from fastlbp.matching.cohort import standardised
from fastlbp.matching.comparison import Comparison
from fastlbp.matching.features import as_features
from fastlbp.matching.labels import number_labels
from fastlbp.matching.matchers.base import Matcher
from fastlbp.matching.passes import measured
from fastlbp.matching.reducers.nearest import Nearest
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.walk import walk
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions

_PACKING_BYTES = 1 << 26


class Neighbours(NamedTuple):
    """What `search` gives. Both are shaped (probes, k), nearest first."""

    distances: Array
    indices: Array  # rows of the gallery


class References(NamedTuple):
    """A gallery's rows, normalised if its comparison asks for that."""

    comparison: Comparison
    matcher: Matcher
    rows: Rows
    cohort: Rows | None

    @classmethod
    def of(cls, comparison: Comparison, features: Any, labels: Any, run: Run, *probes: Any) -> "References":
        """The `probes` to come have a part in the type that is computed in."""
        given = [features, *probes] + ([] if comparison.cohort is None else [comparison.cohort])
        matcher, sets = comparison.matcher(*given)
        if len(sets[0]) == 0:
            raise InputError("the gallery is empty")
        rows = comparison.rows(sets[0])
        cohort = None if comparison.cohort is None else comparison.rows(sets[-1])
        if labels is not None:
            rows = replace(rows, ids=number_labels(labels, len(rows))[1])
        if comparison.normalize:
            (rows,) = measured([standardised(matcher, rows, cohort)], run)
        return cls(comparison, matcher, rows, cohort)

    def nearest(self, probes: Rows, k: int, distinct: bool, run: Run) -> Neighbours:
        """A failed capture is infinitely far."""
        if self.comparison.normalize:
            (probes,) = measured([standardised(self.matcher, probes, self.cohort or self.rows)], run)
        if distinct and self.rows.ids is None:
            raise InputError("distinct needs the gallery's labels")
        groups = self.rows.ids if distinct else None
        k = min(k, len(self.rows) if groups is None else int(groups.max()) + 1)
        run.require(16 * len(probes) * k, f"a list of {k:,} neighbours for each of {len(probes):,} probes")
        found = Nearest(len(probes), len(self.rows), k, groups)
        walk(self.matcher, probes, self.rows, found, run)
        return Neighbours(*found.nearest)


class PackedGallery:
    """Features packed once, for many calls of `search`. `fastlbp.Gallery` adds the file that keeps them."""

    def __init__(
        self,
        features: Any,
        labels: Any = None,
        *,
        method: Method | None = None,
        metric: str | None = None,
        p: float | None = None,
        normalize: str | None = None,
        cohort: Any = None,
    ) -> None:
        comparison, matcher, rows, others = References.of(
            Comparison.of(method, metric, p, normalize, cohort), features, labels, run := Run()
        )
        assert rows.source is not None
        self._like, self._labels = rows.source[:0].copy(), None if labels is None else np.array(labels)
        matcher = matcher.sized(max(len(rows), 1 << 10), max(len(rows), 1 << 10))
        run.require(len(rows) * matcher.packed_bytes, f"a gallery of {len(rows):,} images")
        packed = matcher.gallery(rows.source[:1]).room_for(len(rows))
        for block in rows.blocks(round_up(1 + _PACKING_BYTES // matcher.packed_bytes, matcher.lanes)):
            values = rows.take(block).load()
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise InputError("the gallery's features hold NaN or infinity")
            targets = packed.cut(block.start, block.stop).arrays
            for target, part in zip(targets, matcher.gallery(values).arrays, strict=True):
                target[:] = part
        others = others and replace(others, source=np.array(others.source))
        comparison = replace(comparison, cohort=None)
        self._references = References(comparison, matcher, replace(rows, source=None, packed=packed), others)

    def __len__(self) -> int:
        return len(self._references.rows)

    @contextmanager
    def _searched(self) -> Iterator[tuple[References, Array]]:
        """The references, which stay as they are until the block ends, and features of their type and width."""
        yield self._references, self._like


def _probes_like(comparison: Comparison, probes: Any, like: Array) -> Rows:
    """`probes`, if they can be scored against a packed gallery of features `like` these."""
    _, (rows, _) = comparison.matcher(probes, like)
    if like.dtype == np.uint16 and rows.dtype != np.uint16:
        raise InputError("this gallery holds counts, so its probes must be whole numbers from 0 to 65,535")
    return comparison.rows(rows)


def search(
    probes: Any,
    gallery: Any,
    k: int = 5,
    *,
    method: Method | None = None,
    metric: str | None = None,
    p: float | None = None,
    labels: Any = None,
    distinct: bool = False,
    normalize: str | None = None,
    cohort: Any = None,
    **options: Unpack[RunOptions],
) -> Neighbours:
    """Each probe's `k` nearest gallery images. The lower row wins a tie.

    Parameters
    ----------
    probes : array_like
        Features.
    gallery : array_like or Gallery
        A `Gallery` brings its own distance, labels and normalisation.
    k : int
        A smaller gallery gives all it has.
    method, metric, p
        As in `cdist`.
    labels : array_like, optional
        The gallery's identities.
    distinct : bool
        List only the nearest image of each identity.
    normalize : {"cohort"}, optional
        Standardise the scores by the gallery, which needs its `labels`, or by `cohort`.
    cohort : array_like, optional
        The features of other hands.
    **options
        `memory`, `client`, `checkpoint` and `progress`.

    Returns
    -------
    distances, indices : ndarray, shaped (probes, k)
        Nearest first. The indices are rows of the gallery.

    Examples
    --------
    >>> fastlbp.search([[1, 4]], [[4, 0], [1, 3], [2, 2]], k=2).indices.tolist()
    [[1, 2]]
    """
    run, k = Run(**options), whole_number("k", k, 1)
    if not isinstance(gallery, PackedGallery):
        comparison = Comparison.of(method, metric, p, normalize, cohort)
        references = References.of(comparison, gallery, labels, run, probes)
        return _neighbours(references, comparison.rows(as_features(probes)), k, distinct, run)
    with gallery._searched() as (references, like):
        own = references.comparison
        same_metric = (metric, p) == (None, None) or metric == references.matcher.name
        same_metric = (
            same_metric
            or Comparison.of(own.method, metric or references.matcher.name.split()[0], p).metric == own.metric
        )
        if method not in (None, own.method) or not same_metric or labels is not None or cohort is not None or normalize:
            raise InputError("a Gallery keeps the distance, labels and normalisation that it was made with")
        return _neighbours(references, _probes_like(own, probes, like), k, distinct, run)


def _neighbours(references: References, probes: Rows, k: int, distinct: bool, run: Run) -> Neighbours:
    distances, indices = references.nearest(probes, k, distinct, run)
    return Neighbours(
        distances if references.comparison.normalize else distances.clip(max=references.matcher.worst), indices
    )
