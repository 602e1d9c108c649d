"""Passes over the pairs of images, and the sharing of one walk between those that need the same scores.

A measurement is a generator that yields the passes that it needs, and returns its result. The pass whose scores are
computed is called the host, and the passes that take their scores from its walk are its guests.
"""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastlbp.arrays import Array, ZippedRows
from fastlbp.matching.matchers import FusedMatcher, Matcher
from fastlbp.matching.tiles import Job, Part, Reducer, Rows, Tile, final_scores
from fastlbp.matching.walk import walk
from fastlbp.resources import Run

Result = TypeVar("Result")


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


def _narrowness(one: Pass) -> tuple[bool, bool, int, bool]:
    """Give a sort key under which the pass that can serve the most others comes first."""
    pairs = len(one.probes) * len(one.references)
    return not isinstance(one.matcher, FusedMatcher), one.gallery is not None, -pairs, not one.references.grouped


def _layer(host: Pass, guest: Pass) -> int | None:
    """Say which of the host's scores the guest needs: −1 for its own, the number of a part of its fusion, or None."""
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
    """Say whether the host's walk gives every score that the guest needs."""
    alike = type(host.reducer) is type(guest.reducer) or (host.reducer.takes_any_tile and guest.reducer.takes_any_tile)
    if _layer(host, guest) is None or not alike:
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
    """Give one pass that does the work of all the guests. The host is one of them."""
    if len(guests) == 1:
        return host
    matcher, probes, references = host.matcher, host.probes.plain(), host.references.plain()
    if any(guest.references.grouped for guest in guests) and not references.grouped:
        references = references.by_identity()
    probes = references if host.gallery is None else probes
    if isinstance(matcher, FusedMatcher):
        matcher = FusedMatcher(matcher.parts, matcher.standards, layered=True)
    reducer = _SharedReducer([_Guest.of(guest, _layer(host, guest) or 0, (probes, references)) for guest in guests])
    return Pass(matcher, probes, None if host.gallery is None else references, reducer)


class _Guest(NamedTuple):
    """A guest's reducer, with the rows that its own walk would have had."""

    reducer: Reducer
    layer: int  # of a fusion's scores
    probes: Rows
    references: Rows
    triangle: bool
    # For each of the walk's probes and references, its position among these, or −1. None if all are the same.
    places: tuple[Array, Array] | None

    @classmethod
    def of(cls, guest: Pass, layer: int, walked: tuple[Rows, Rows]) -> "_Guest":
        own = [replace(rows, source=None) for rows in (guest.probes, guest.references)]
        rows, columns = map(_positions, own, walked)
        same = all(np.array_equal(places, np.arange(len(places))) for places in (rows, columns))
        same &= guest.gallery is None or walked[0] is not walked[1]  # a rectangle needs a triangle's pairs both ways
        return cls(guest.reducer, layer, own[0], own[1], guest.gallery is None, None if same else (rows, columns))

    def tiles(self, job: Job, tile: Tile) -> Iterator[Tile]:
        """Copy this reducer's own pairs out of a tile of the walk."""
        scores = tile.scores[self.layer] if tile.scores.ndim == 3 else tile.scores
        if self.places is None:
            yield self._tile(scores.copy(), tile.rows, tile.columns, tile.diagonal_offset)
        elif self.triangle:
            rows, columns = self.places[0][tile.rows], self.places[1][tile.columns]
            yield self._tile(scores.copy(), rows, columns, tile.diagonal_offset)
        else:
            for block in _both_ways(tile._replace(scores=scores)) if job.triangle else [(scores, *tile[1:3])]:
                rows, columns = self.places[0][block[1]], self.places[1][block[2]]
                if (own := block[0].compress(rows >= 0, axis=0).compress(columns >= 0, axis=1)).size:
                    yield self._tile(own, rows[rows >= 0], columns[columns >= 0], len(own))

    def _tile(self, scores: Array, rows: Any, columns: Any, diagonal_offset: int) -> Tile:
        return Tile(final_scores(scores, self.probes, rows, self.references, columns), rows, columns, diagonal_offset)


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


class _SharedReducer(Reducer):
    """Feeds several reducers from one walk: those of a fusion and its parts, or of a method's protocols."""

    def __init__(self, guests: list[_Guest]) -> None:
        self.guests = guests
        self.portable = all(guest.reducer.portable for guest in guests)
        self.whole_rows = any(guest.reducer.whole_rows for guest in guests)

    def settings(self) -> tuple[Any, ...]:
        settings: list[Any] = []
        for guest in self.guests:
            settings += type(guest.reducer).__name__, *guest.reducer.settings(), guest.layer, guest.triangle
            for rows in (guest.probes, guest.references):
                settings += rows.index, rows.failed, () if rows.standard is None else rows.standard
        return tuple(settings)

    def empty(self, job: Job) -> list[Any]:
        return [guest.reducer.empty(job) for guest in self.guests]

    def add(self, job: Job, part: list[Any], tile: Tile) -> list[Any]:
        for k, guest in enumerate(self.guests):
            for own in guest.tiles(job, tile):
                part[k] = guest.reducer.add(job, part[k], own)
        return part

    def finished(self, job: Job, part: list[Any]) -> Part:
        parts = [guest.reducer.finished(job, own) for guest, own in zip(self.guests, part, strict=True)]
        return np.array([*accumulate(map(len, parts), initial=1)]), *(array for own in parts for array in own)

    def merge(self, job: Job, part: Part) -> None:
        for guest, (low, high) in zip(self.guests, pairwise(part[0].tolist()), strict=True):
            guest.reducer.merge(job, part[low:high])
