"""Passes over the pairs. A measurement asks for them, and those that need the same scores are made in one walk."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastlbp.arrays import Array, ZippedRows
from fastlbp.errors import InputError
from fastlbp.matching.matchers import FusedMatcher, Matcher
from fastlbp.matching.tiles import Job, Part, Reducer, Rows, Tile, finished
from fastlbp.matching.walk import walk
from fastlbp.resources import Run
from fastlbp.threads import thread_map

Result = TypeVar("Result")

FEWEST_IN_COHORT = 5
_ROWS_A_TASK = 64


class Pass(NamedTuple):
    """The arguments of a walk."""

    matcher: Matcher
    probes: Rows
    gallery: Rows | None
    reducer: Reducer

    @property
    def references(self) -> Rows:
        return self.probes if self.gallery is None else self.gallery


Measurement = Generator[Pass, None, Result]


def measured(measurements: Sequence[Measurement[Result]], run: Run) -> list[Result]:
    """Make the passes of the measurements, and give their results."""
    results: dict[int, Result] = {}
    waiting: dict[int, Pass] = {}
    while len(results) < len(measurements):
        for number in sorted(set(range(len(measurements))) - {*results, *waiting}):
            try:
                waiting[number] = next(measurements[number])
            except StopIteration as end:
                results[number] = end.value
        if waiting:
            # Passes that count errors go last, so that those of all the measurements can share a walk.
            host = min(waiting.values(), key=lambda one: (one.reducer.takes_any_tile, *_narrowness(one)))
            guests = [waiting.pop(number) for number, one in list(waiting.items()) if one is host or _serves(host, one)]
            walk(*_joined(host, guests), run)
    return [results[number] for number in range(len(measurements))]


def _narrowness(one: Pass) -> tuple[bool, bool, bool]:
    """A key by which the pass that can serve the most others comes first."""
    return not isinstance(one.matcher, FusedMatcher), one.gallery is not None, not one.references.grouped


def _layer(host: Pass, guest: Pass) -> int | None:
    """Which of the host's scores are the guest's: −1 for its own, or the number of a part of its fusion."""
    sources = host.probes.source, host.references.source
    layers = [(host.matcher, *sources)]
    if isinstance(host.matcher, FusedMatcher):
        fields = (source.sources for source in sources if isinstance(source, ZippedRows))
        layers += zip(host.matcher.parts, *fields, strict=True)
    wanted = [*map(id, (guest.matcher, guest.probes.source, guest.references.source))]
    return next((number for number, layer in enumerate(layers, -1) if [*map(id, layer)] == wanted), None)


def _same_order(one: Rows, other: Rows) -> bool:
    return np.array_equal(one.index, other.index) and one.grouped == other.grouped


def _serves(host: Pass, guest: Pass) -> bool:
    """Whether the host's walk gives every score that the guest needs."""
    if _layer(host, guest) is None or type(host.reducer) is not type(guest.reducer):
        return False
    if host.gallery is not None and guest.gallery is None:
        return False
    both = (guest.probes, host.probes), (guest.references, host.references)
    if (host.gallery is None) == (guest.gallery is None) and all(_same_order(*rows) for rows in both):
        return True
    # Someone else's scores need not be symmetric.
    takes_part = guest.reducer.takes_any_tile and (host.matcher.portable or host.gallery is not None)
    return takes_part and all(np.isin(own.index, others.index).all() for own, others in both)


def _joined(host: Pass, guests: list[Pass]) -> Pass:
    """One pass that does the work of all the guests, among which is the host."""
    if len(guests) == 1:
        return host
    matcher, probes, references = host.matcher, host.probes.plain(), host.references.plain()
    if any(guest.references.grouped for guest in guests) and not references.grouped:
        references = references.by_identity()
    probes = references if host.gallery is None else probes
    layers = [_layer(host, guest) for guest in guests]
    if isinstance(matcher, FusedMatcher):
        matcher = FusedMatcher(matcher.parts, matcher.standards, layered=True)
    shares = [
        Share.of(guest.reducer, layer or 0, guest.probes, guest.gallery, (probes, references))
        for guest, layer in zip(guests, layers, strict=True)
    ]
    return Pass(matcher, probes, None if host.gallery is None else references, Shared(shares))


class Share(NamedTuple):
    """A reducer, with the rows that it would have been walked with."""

    reducer: Reducer
    layer: int  # of a fusion's scores
    probes: Rows
    references: Rows
    triangle: bool
    # For each of the walk's probes and references, its position among these, or −1. None if all are the same.
    places: tuple[Array, Array] | None

    @classmethod
    def of(cls, reducer: Reducer, layer: int, probes: Rows, gallery: Rows | None, walked: tuple[Rows, Rows]) -> "Share":
        own = [replace(rows, source=None) for rows in (probes, probes if gallery is None else gallery)]
        rows, columns = map(_positions, own, walked)
        same = all(np.array_equal(places, np.arange(len(places))) for places in (rows, columns))
        return cls(reducer, layer, own[0], own[1], gallery is None, None if same else (rows, columns))

    def tiles(self, job: Job, tile: Tile) -> Iterator[Tile]:
        """Copy this reducer's own pairs out of a tile of the walk."""
        scores = tile.scores[self.layer] if tile.scores.ndim == 3 else tile.scores
        if self.places is None:
            yield self._tile(scores.copy(), tile.rows, tile.columns, tile.diagonal_offset)
        elif self.triangle:
            yield self._tile(
                scores.copy(), self.places[0][tile.rows], self.places[1][tile.columns], tile.diagonal_offset
            )
        else:
            for block in _both_ways(tile._replace(scores=scores)) if job.triangle else [(scores, *tile[1:3])]:
                rows, columns = self.places[0][block[1]], self.places[1][block[2]]
                if (own := block[0].compress(rows >= 0, axis=0).compress(columns >= 0, axis=1)).size:
                    yield self._tile(own, rows[rows >= 0], columns[columns >= 0], len(own))

    def _tile(self, scores: Array, rows: Any, columns: Any, diagonal_offset: int) -> Tile:
        return Tile(finished(scores, self.probes, rows, self.references, columns), rows, columns, diagonal_offset)


def _positions(rows: Rows, among: Rows) -> Array:
    places = np.full(among.index.max(initial=0) + 1, -1)
    places[rows.index] = np.arange(len(rows))
    return places[among.index]


def _both_ways(tile: Tile) -> list[tuple[Array, Any, Any]]:
    """Cut a tile of a triangle into blocks, with their rows and columns, that hold each pair in both orders."""
    above, rest = np.split(tile.scores, [tile.diagonal_offset])
    rows = slice(tile.rows.start, tile.rows.start + len(above))
    blocks = [(above, rows, tile.columns), (above.T, tile.columns, rows)]
    if len(rest):  # where its rows are its columns
        upper = np.triu(np.pad(rest, ((0, rest.shape[1] - len(rest)), (0, 0))), 1)
        blocks.append((upper + upper.T, tile.columns, tile.columns))
    return blocks


class Shared(Reducer):
    """Feeds several reducers from one walk: those of a fusion and its parts, or of a method's protocols."""

    def __init__(self, shares: list[Share]) -> None:
        self.shares = shares
        self.portable = all(share.reducer.portable for share in shares)
        self.whole_rows = any(share.reducer.whole_rows for share in shares)

    def settings(self) -> tuple[Any, ...]:
        settings: list[Any] = []
        for share in self.shares:
            settings += type(share.reducer).__name__, *share.reducer.settings(), share.layer, share.triangle
            for rows in (share.probes, share.references):
                settings += rows.index, rows.failed, () if rows.standard is None else rows.standard
        return tuple(settings)

    def empty(self, job: Job) -> list[Any]:
        return [share.reducer.empty(job) for share in self.shares]

    def add(self, job: Job, part: list[Any], tile: Tile) -> list[Any]:
        for k, share in enumerate(self.shares):
            for own in share.tiles(job, tile):
                part[k] = share.reducer.add(job, part[k], own)
        return part

    def finished(self, job: Job, part: list[Any]) -> Part:
        parts = [share.reducer.finished(job, own) for share, own in zip(self.shares, part, strict=True)]
        return np.array([*accumulate(map(len, parts), initial=1)]), *(array for own in parts for array in own)

    def merge(self, job: Job, part: Part) -> None:
        for share, (low, high) in zip(self.shares, pairwise(part[0].tolist()), strict=True):
            share.reducer.merge(job, part[low:high])


# Cohort normalisation standardises each score by the probe's scores and by the template's, and adds the two. The centre
# and spread are the median and the MAD. With the mean and deviation, a probe's own mates would shrink its impostor
# scores, and probes that are not enrolled would pass far more often than promised.


def _finite_median(scores: Array, counts: Array) -> Array:
    """The median of the finite values of each row, which number `counts`. The rows are sorted in place."""
    scores.sort(axis=1)
    middle = np.stack([np.maximum(counts - 1, 0) // 2, counts // 2], axis=1)
    return np.take_along_axis(scores, middle, axis=1).mean(axis=1)


class _Statistics(Reducer):
    whole_rows = True

    def __init__(self, count: int, ids: Array | None) -> None:
        self.ids = ids
        self.standard, self.used = np.empty((count, 2)), np.zeros(count, np.int64)

    def settings(self) -> tuple[Any, ...]:
        return (self.ids is None,)

    def empty(self, job: Job) -> Array:
        return np.empty((job.rows.stop - job.rows.start, job.columns.stop))

    def add(self, job: Job, part: Array, tile: Tile) -> Array:
        part[:, tile.columns] = tile.scores
        return part

    def finished(self, job: Job, scores: Array) -> Part:
        def summarise(first: int) -> Array:
            rows = scores[first : first + _ROWS_A_TASK]
            left_out = rows == np.inf
            if self.ids is not None:
                left_out |= self.ids[job.rows][first : first + _ROWS_A_TASK, np.newaxis] == self.ids
            rows[left_out] = np.inf
            used = rows.shape[1] - left_out.sum(axis=1)
            centre = np.where(used > 0, _finite_median(rows, used), 0)
            spread = np.where(used > 0, _finite_median(abs(rows - centre[:, np.newaxis]), used), 1)
            return np.stack([centre, spread, used], axis=1)

        return (np.concatenate(thread_map(summarise, range(0, len(scores), _ROWS_A_TASK))),)

    def merge(self, job: Job, part: Part) -> None:
        self.standard[job.rows], self.used[job.rows] = part[0][:, :2], part[0][:, 2]


def standardised(matcher: Matcher, rows: Rows, cohort: Rows | None) -> Measurement[Rows]:
    """Give each row the statistics of its scores against a cohort or, with none, against the other identities."""
    if cohort is None and rows.ids is None:
        raise InputError("cohort normalisation needs the gallery's labels, or a separate cohort")
    statistics = _Statistics(len(rows), rows.ids if cohort is None else None)
    others = rows if cohort is None else replace(cohort, standard=None)
    yield Pass(matcher, rows, others, statistics)
    if ((statistics.used < FEWEST_IN_COHORT) & ~rows.failed).any():
        raise InputError(f"cohort normalisation needs at least {FEWEST_IN_COHORT} images of other identities")
    if (statistics.standard[:, 1] == 0).any():
        raise InputError("cohort normalisation is undefined here: over half of an image's cohort scores are equal")
    return replace(rows, standard=statistics.standard)


def normalised(matcher: Matcher, probes: Rows, gallery: Rows, cohort: Rows | None) -> Measurement[tuple[Rows, Rows]]:
    """Give the probes and the gallery their statistics, which use no probe's label and no other probe."""
    against = gallery if cohort is None else cohort
    return (yield from standardised(matcher, probes, against)), (yield from standardised(matcher, gallery, cohort))
