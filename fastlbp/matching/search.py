"""Finds the nearest gallery images, without holding the matrix of scores."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from fastlbp.arrays import Array
from fastlbp.errors import InputError, whole_number
from fastlbp.keywords import checked
from fastlbp.matching.combinations import standardised
from fastlbp.matching.comparison import Comparison, number_labels
from fastlbp.matching.matchers import Matcher
from fastlbp.matching.passes import measured
from fastlbp.matching.reducers import Nearest
from fastlbp.matching.screen import SEARCH_SHARE, screen_for
from fastlbp.matching.tiles import Rows
from fastlbp.matching.walk import walk
from fastlbp.methods.base import Method
from fastlbp.resources import Run, RunOptions

_BYTES_A_NEIGHBOUR = 16


class Neighbours(NamedTuple):
    """The result of `search`: `distances`, and `indices` of rows of the gallery. Both are shaped (probes, k).

    A search decides nothing, so `bool()` of it is an `InputError`.

    Examples
    --------
    >>> distances, indices = fastlbp.search([[1, 4]], [[4, 0], [1, 3]], k=1)
    """

    distances: Array
    indices: Array

    def __bool__(self) -> bool:
        raise InputError("a search decides nothing, so it is neither true nor false: use `recognise` or a `Gallery`")


class References(NamedTuple):
    """The rows of a gallery, ready to be searched. Every search in the package goes through `nearest`."""

    comparison: Comparison
    matcher: Matcher
    like: Array  # features of the type and width that are scored
    rows: Rows
    cohort: Rows | None

    @classmethod
    def of(cls, comparison: Comparison, features: Any, labels: Any, run: Run, *probes: Any) -> "References":
        """Prepare some features. The type that is computed in also suits the `probes`, if they are given."""
        given = [features, *probes] + ([] if comparison.cohort is None else [comparison.cohort])
        matcher, sets = comparison.matcher(*given)
        if len(sets[0]) == 0:
            raise InputError("the gallery is empty")
        rows = comparison.rows(sets[0])
        cohort = None if comparison.cohort is None else comparison.rows(sets[-1])
        if labels is not None:
            rows = replace(rows, ids=number_labels(labels, len(rows))[1])
        # The metric is fixed now, so that the type of later probes cannot change it.
        comparison = replace(comparison, metric=getattr(matcher, "metric", comparison.metric))
        like = np.empty((0, *sets[0].shape[1:]), getattr(matcher, "dtype", sets[0].dtype))
        return cls(comparison, matcher, like, rows, cohort).with_rows(rows, run)

    def with_rows(self, rows: Rows, run: Run) -> "References":
        """Give the same distance with other rows, which are normalised if the comparison asks for that."""
        if self.comparison.normalize and len(rows):
            (rows,) = measured([standardised(self.matcher, rows, self.cohort)], run)
        return self._replace(rows=rows)

    def scorable(self, features: Any) -> Array:
        """Give features as the matcher takes them, or refuse them if they cannot be scored against these rows."""
        _, (rows, _) = self.comparison.matcher(features, self.like)
        if self.like.dtype == np.uint16 and rows.dtype != np.uint16:
            raise InputError("this gallery holds counts, so its probes must be whole numbers from 0 to 65,535")
        return rows  # type: ignore[return-value]

    def nearest(
        self, features: Any, k: int, distinct: bool, run: Run, exhaustive: bool = True, among: Array | None = None
    ) -> Neighbours:
        """Find the `k` nearest rows or, if `distinct`, identities. A failed capture is infinitely far.

        `among` limits the search to some rows.
        """
        probes, rows = self.comparison.rows(self.scorable(features)), self.rows
        if self.comparison.normalize:
            (probes,) = measured([standardised(self.matcher, probes, self.cohort or rows)], run)
        if distinct and rows.ids is None:
            raise InputError("distinct=True needs the gallery's labels")
        groups = rows.ids if distinct else None
        k = min(k, len(rows) if groups is None else int(groups.max()) + 1)
        run.require(_BYTES_A_NEIGHBOUR * len(probes) * k, f"a list of {k:,} neighbours for {len(probes):,} probes")
        screen = screen_for(self.matcher, self.like, len(rows), self.comparison.normalize)
        if exhaustive or among is not None or not screen:
            return self._nearest_among(among, probes, k, distinct, run)

        if rows.packed is None:
            run.require(len(rows) * screen.summary_bytes, f"the screen of {len(rows):,} templates")
        distances, indices = np.empty((len(probes), k)), np.empty((len(probes), k), np.int64)
        with run.progress_bar("Matching", len(probes), "probes") as progress:
            for probe, listed in enumerate(screen.short_lists(probes, rows, SEARCH_SHARE, lambda probe: rows.failed)):
                enough = len(listed if groups is None else set(groups[listed].tolist())) >= k
                distances[probe], indices[probe] = self._nearest_among(
                    listed if enough else None, probes.take(slice(probe, probe + 1)), k, distinct, Run(run.memory)
                )
                progress(1)
        return Neighbours(distances, indices)

    def _nearest_among(self, among: Array | None, probes: Rows, k: int, distinct: bool, run: Run) -> Neighbours:
        rows = self.rows if among is None else self.among(among)
        reducer = Nearest(len(probes), len(rows), k, rows.ids if distinct and k > 1 else None)
        walk(self.matcher, probes, rows, reducer, run)
        distances, places = reducer.nearest
        return Neighbours(distances, rows.index[places])

    def among(self, rows: Array) -> Rows:
        """Choose some of the rows. They are packed again as they are scored."""
        return replace(self.rows.take(rows), packed=None)

    def reported(self, neighbours: Neighbours) -> Neighbours:
        """Give a failed capture the largest distance that the matcher has, as a matrix of scores does."""
        if self.comparison.normalize:
            return neighbours
        return neighbours._replace(distances=neighbours.distances.clip(max=self.matcher.worst))


@checked
def search(
    probes: Any,
    gallery: Any,
    k: int = 5,
    *,
    method: Method | Callable[..., Any] | None = None,
    metric: str | None = None,
    p: float | None = None,
    labels: Any = None,
    distinct: bool = False,
    normalize: str | None = None,
    cohort: Any = None,
    exhaustive: bool = True,
    **options: Unpack[RunOptions],
) -> Neighbours:
    """Find each probe's `k` nearest gallery images. The lower row wins a tie.

    Parameters
    ----------
    probes : array_like
        The features to look for.
    gallery : array_like or Gallery
        A `Gallery` brings its own distance, labels and normalisation.
    k : int
        How many to list. A smaller gallery gives all that it has.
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
    exhaustive : bool
        If False, over 5,000 `elastic` templates are screened, and only a short list is scored. That is much faster,
        and the distances are exact, but a neighbour may be missed. Other galleries are still scored in full.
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
    if not hasattr(gallery, "_references"):  # it is no `Gallery`, whose module imports this one
        references = References.of(Comparison.of(method, metric, p, normalize, cohort), gallery, labels, run, probes)
        return references.reported(references.nearest(probes, k, distinct, run, exhaustive))
    with gallery._references() as references:
        own, own_metric = references.comparison, references.matcher.name
        same_metric = (metric, p) in ((None, None), (own_metric, None)) or (
            Comparison.of(own.method, metric or own_metric.split()[0], p).metric == own.metric
        )
        differing = {
            "method": method is not None and Comparison.of(method).method != own.method,
            "metric" if metric else "p": not same_metric,
            "labels": labels is not None,
            "normalize": normalize not in ((None, "cohort") if own.normalize else (None, "none")),
            "cohort": cohort is not None,
        }
        for name, differs in differing.items():
            if differs:
                raise InputError(f"{name}= does not apply: a Gallery keeps the distance and labels it was made with")
        return references.reported(references.nearest(probes, k, distinct, run, exhaustive))
