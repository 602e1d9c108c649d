"""Passes over the pairs of images, and how those that need the same scores share one walk.

A measurement is a generator that yields the passes that it needs, and returns its result. Of the passes that share a
walk, the host is the one whose scores are computed. The guests take their scores from it.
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
            host = min(waiting.values(), key=_priority)
            guests = [waiting.pop(number) for number, one in list(waiting.items()) if one is host or _serves(host, one)]
            walk(*(host if len(guests) == 1 else _joined(host, guests)), run)
    return [results[number] for number in range(len(measurements))]


def _priority(one: Pass) -> tuple[int, ...]:
    """Give a sort key under which the pass that can serve the most others comes first.

    Passes that count errors go last, so that those of all the measurements can share a walk.
    """
    is_fusion, pairs = isinstance(one.matcher, FusedMatcher), len(one.probes) * len(one.references)
    return one.reducer.takes_any_tile, not is_fusion, one.gallery is not None, -pairs, not one.references.grouped


def _layer(host: Pass, guest: Pass) -> int | None:
    """Say which of the host's scores the guest needs: −1 for its own, the number of a part of its fusion, or None."""
    sources = host.probes.source, host.references.source
    layers = [(host.matcher, *sources)]
    if isinstance(host.matcher, FusedMatcher):
        fields = (source.sources for source in sources if isinstance(source, ZippedRows))
        layers += zip(host.matcher.parts, *fields, strict=True)
    wanted = [*map(id, (guest.matcher, guest.probes.source, guest.references.source))]
    return next((number for number, layer in enumerate(layers, -1) if [*map(id, layer)] == wanted), None)


def _serves(host: Pass, guest: Pass) -> bool:
    """Say whether the host's walk gives every score that the guest needs."""
    alike = type(host.reducer) is type(guest.reducer) or (host.reducer.takes_any_tile and guest.reducer.takes_any_tile)
    if _layer(host, guest) is None or not alike or (host.gallery is not None and guest.gallery is None):
        return False
    sides = (guest.probes, host.probes), (guest.references, host.references)
    same_rows = all(np.array_equal(own.index, others.index) and own.grouped == others.grouped for own, others in sides)
    if same_rows and (host.gallery is None) == (guest.gallery is None):
        return True
    # A user's own scores need not be symmetric, so a triangle of them does not give the other order of a pair.
    takes_subset = guest.reducer.takes_any_tile and (host.matcher.portable or host.gallery is not None)
    return takes_subset and all(np.isin(own.index, others.index).all() for own, others in sides)


def _joined(host: Pass, guests: list[Pass]) -> Pass:
    """Give one pass that does the work of all the guests. The host is one of them."""
    # Each guest marks its own failed captures, and normalises its own scores.
    probes, references = (
        replace(rows, failed=np.zeros_like(rows.failed), standard=None) for rows in (host.probes, host.references)
    )
    if any(guest.references.grouped for guest in guests) and not references.grouped:
        references = references.by_identity()
    matcher, probes = host.matcher, references if host.gallery is None else probes
    if isinstance(matcher, FusedMatcher):
        matcher = FusedMatcher(matcher.parts, matcher.standards, layered=True)
    reducer = _SharedReducer([_Guest(guest, _layer(host, guest) or 0, probes, references) for guest in guests])
    return Pass(matcher, probes, None if host.gallery is None else references, reducer)


class _Guest:
    """Cuts the tiles of a shared walk over `probes` and `references` into the tiles that one guest needs."""

    def __init__(self, guest: Pass, layer: int, probes: Rows, references: Rows) -> None:
        self.reducer, self.layer, self.triangle = guest.reducer, layer, guest.gallery is None
        self.probes, self.references = replace(guest.probes, source=None), replace(guest.references, source=None)
        self.rows, self.columns = _positions(guest.probes, probes), _positions(guest.references, references)
        in_order = all(np.array_equal(places, np.arange(len(places))) for places in (self.rows, self.columns))
        # A rectangle needs both orders of each pair, and a triangle's tiles have only one.
        self.takes_whole_tiles = in_order and (self.triangle or probes is not references)

    def tiles(self, job: Job, tile: Tile) -> Iterator[Tile]:
        scores = tile.scores[self.layer] if tile.scores.ndim == 3 else tile.scores
        if self.takes_whole_tiles:
            yield self._tile(scores.copy(), tile.rows, tile.columns, tile.diagonal_offset)
        elif self.triangle:
            yield self._tile(scores.copy(), self.rows[tile.rows], self.columns[tile.columns], tile.diagonal_offset)
        else:
            blocks = _both_orders(scores, tile) if job.triangle else [(scores, tile.rows, tile.columns)]
            for block, block_rows, block_columns in blocks:
                rows, columns = self.rows[block_rows], self.columns[block_columns]
                if (own := block.compress(rows >= 0, axis=0).compress(columns >= 0, axis=1)).size:
                    yield self._tile(own, rows[rows >= 0], columns[columns >= 0], len(own))

    def _tile(self, scores: Array, rows: Any, columns: Any, diagonal_offset: int) -> Tile:
        return Tile(final_scores(scores, self.probes, rows, self.references, columns), rows, columns, diagonal_offset)


def _positions(own: Rows, walked: Rows) -> Array:
    """For each row of a walk, give its position among a guest's own rows, or −1 if it is not one of them."""
    places = np.full(walked.index.max(initial=0) + 1, -1)
    places[own.index] = np.arange(len(own))
    return places[walked.index]


def _both_orders(scores: Array, tile: Tile) -> list[tuple[Array, slice, slice]]:
    """Cut a tile of a triangle into blocks, with their rows and columns, that hold each pair in both orders."""
    above, rest = np.split(scores, [tile.diagonal_offset])
    rows = slice(tile.rows.start, tile.rows.start + len(above))
    blocks = [(above, rows, tile.columns), (above.T, tile.columns, rows)]
    if len(rest):  # the square on the diagonal, whose rows are its columns
        upper = np.triu(np.pad(rest, ((0, rest.shape[1] - len(rest)), (0, 0))), 1)
        blocks.append((upper + upper.T, tile.columns, tile.columns))
    return blocks


class _SharedReducer(Reducer):
    """Feeds several reducers from one walk: those of a fusion and its parts, or of a method's protocols."""

    def __init__(self, guests: list[_Guest]) -> None:
        self.guests = guests
        self.portable = all(guest.reducer.portable for guest in guests)
        self.whole_rows = any(guest.reducer.whole_rows for guest in guests)

    def empty(self, job: Job) -> list[Any]:
        return [guest.reducer.empty(job) for guest in self.guests]

    def add(self, job: Job, part: list[Any], tile: Tile) -> list[Any]:
        for k, guest in enumerate(self.guests):
            for own in guest.tiles(job, tile):
                part[k] = guest.reducer.add(job, part[k], own)
        return part

    def finished(self, job: Job, part: list[Any]) -> Part:
        parts = [guest.reducer.finished(job, own) for guest, own in zip(self.guests, part, strict=True)]
        edges = np.array([*accumulate(map(len, parts), initial=1)])  # where each guest's arrays begin and end
        return edges, *(array for own in parts for array in own)

    def merge(self, job: Job, part: Part) -> None:
        for guest, (low, high) in zip(self.guests, pairwise(part[0].tolist()), strict=True):
            guest.reducer.merge(job, part[low:high])
