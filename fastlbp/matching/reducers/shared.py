"""One walk for several reducers: those of a fusion and its parts, or of a method's protocols."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from fastlbp.arrays import Array
from fastlbp.matching.reducers.base import Part, Reducer
from fastlbp.matching.tiling.rows import Rows
from fastlbp.matching.tiling.tiles import Job, Tile, finished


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
        """Its own pairs in a tile of the walk, as a copy."""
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
    """A tile of a triangle as blocks, with their rows and columns, that hold each of its pairs in both orders."""
    above, rest = np.split(tile.scores, [tile.diagonal_offset])
    rows = slice(tile.rows.start, tile.rows.start + len(above))
    blocks = [(above, rows, tile.columns), (above.T, tile.columns, rows)]
    if len(rest):  # where its rows are its columns
        upper = np.triu(np.pad(rest, ((0, rest.shape[1] - len(rest)), (0, 0))), 1)
        blocks.append((upper + upper.T, tile.columns, tile.columns))
    return blocks


class Shared(Reducer):
    def __init__(self, shares: list[Share]) -> None:
        self.shares = shares
        self.portable = all(share.reducer.portable for share in shares)
        self.whole_rows = any(share.reducer.whole_rows for share in shares)

    def settings(self) -> tuple[Any, ...]:
        found: list[Any] = []
        for share in self.shares:
            found += type(share.reducer).__name__, *share.reducer.settings(), share.layer, share.triangle
            for rows in (share.probes, share.references):
                found += rows.index, rows.failed, () if rows.standard is None else rows.standard
        return tuple(found)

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
