"""A gallery file's rows in memory. Only the blocks that have changed are read and packed again."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlbp.arrays import Array, round_up
from fastlbp.gallery.entries import Entries, decoded
from fastlbp.gallery.settings import Settings
from fastlbp.matching.matchers.base import Packed
from fastlbp.store.gallery_file import BLOCK, BLOCK_ROWS, DIGESTS, GalleryFile

_SCORES_A_TILE = 1 << 22
_PROBES_A_TILE = 32, 1024


@dataclass
class _Block:
    identities: list[str]
    images: list[str]
    form: dict[str, Any]
    digests: Array
    ids: Any = None  # once they are needed


class Contents:
    """The rows have no gaps: row r is in block r // BLOCK_ROWS. Only the scoring needs no transaction."""

    def __init__(self, file: GalleryFile, settings: Settings) -> None:
        self.file, self.settings = file, settings
        self.checksums = np.empty(0, BLOCK)
        self._ids: Array | None = None
        self._numbers: dict[str, int] = defaultdict(itertools.count().__next__)
        self._blocks: list[_Block] = []
        self._room: Packed | None = None
        self._packed: dict[int, bytes] = {}  # by first block, the checksums of the templates that are in the room

    def __len__(self) -> int:
        return (len(self._blocks) - 1) * BLOCK_ROWS + len(self._blocks[-1].identities) if self._blocks else 0

    @property
    def ids(self) -> Array:
        """Each row's identity, as a number that it keeps while the gallery is open."""
        if self._ids is None:
            for block in self._blocks:
                if block.ids is None:
                    block.ids = np.fromiter(map(self._numbers.__getitem__, block.identities), np.int64)
            self._ids = np.concatenate([np.empty(0, np.int64), *(block.ids for block in self._blocks)])
        return self._ids

    def follow(self, checksums: Array) -> None:
        """Catch up with the file's list of blocks. The templates wait for `pack`."""
        known = self.checksums[: len(checksums)]
        same = (known == checksums[: len(known)]).tolist() + [False] * (len(checksums) - len(known))
        blocks = [self._blocks[k] if kept else self._read(k, checksums) for k, kept in enumerate(same)]
        self._blocks, self.checksums, self._ids = blocks, checksums, None

    def _read(self, number: int, checksums: Array) -> _Block:
        labels = json.loads(self.file.part("labels", number, checksums))
        digests = np.frombuffer(self.file.part("digests", number, checksums), DIGESTS)
        return _Block(labels["identities"], labels["images"], labels["form"], digests)

    def label(self, row: int) -> tuple[str, str]:
        """Its identity and the name of its image."""
        block = self._blocks[row // BLOCK_ROWS]
        return block.identities[row % BLOCK_ROWS], block.images[row % BLOCK_ROWS]

    def labels(self) -> list[str]:
        return [name for block in self._blocks for name in block.identities]

    def digests(self) -> Array:
        return np.frombuffer(b"".join(block.digests.data for block in self._blocks), DIGESTS)

    def rows_of(self, identity: str) -> Array:
        return np.flatnonzero(self.ids == self._numbers.get(identity, -1))

    def _templates_in(self, number: int) -> Array:
        data = self.file.part("templates", number, self.checksums)
        return decoded(self.settings.method, self._blocks[number].form, data)

    def templates(self, rows: Array) -> Array:
        """From the file: memory holds them only in the kernels' layout."""
        like, (numbers, places) = self.settings.prototype, np.divmod(rows, BLOCK_ROWS)
        found = np.empty((len(rows), *like.shape[1:]), like.dtype)
        for number in np.unique(numbers).tolist():
            found[numbers == number] = self._templates_in(number)[places[numbers == number]]
        return found

    def _entries(self, rows: Array) -> Entries:
        labels = np.array([self.label(row) for row in rows.tolist()], object).reshape(-1, 2)
        digests = np.array(
            [self._blocks[row // BLOCK_ROWS].digests[row % BLOCK_ROWS] for row in rows.tolist()], DIGESTS
        )
        return Entries(labels[:, 0], labels[:, 1], digests, self.templates(rows))

    def rearrange(self, source: Array, added: Entries | None = None) -> None:
        """Make row r what row `source[r]` was, where the rows of `added` follow the last. Writes only what differs."""
        count, checksums = len(self), np.zeros(-(-len(source) // BLOCK_ROWS), BLOCK)
        checksums[: len(self.checksums)] = self.checksums[: len(checksums)]
        changed = (source != np.arange(len(source))) | (source >= count)
        changed[-1:] |= len(source) < count and len(source) % BLOCK_ROWS > 0
        # In rising order. Rows only ever move down, so none is read from a block that has been written.
        for number in np.unique(np.flatnonzero(changed) // BLOCK_ROWS).tolist():
            rows = source[number * BLOCK_ROWS :][:BLOCK_ROWS]
            entries = self._entries(rows[rows < count])
            if added is not None:
                entries = Entries.joined([entries, added.take(rows[rows >= count] - count)])
            checksums[number] = self.file.write_block(number, *entries.encoded(self.settings.method))
        self.follow(checksums)
        self.pack()

    def pack(self) -> None:
        matcher = self.settings.matcher
        together = math.lcm(matcher.lanes, BLOCK_ROWS) // BLOCK_ROWS
        for first in range(0, len(self._blocks), together):
            checksums = self.checksums["templates"][first : first + together].tobytes()
            if self._packed.get(first) != checksums:
                self._packed.pop(first, None)
                parts = [self._templates_in(k) for k in range(first, min(first + together, len(self._blocks)))]
                rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
                packed, start = matcher.gallery(rows), first * BLOCK_ROWS
                _copy(packed, self._room_like(packed).cut(start, start + len(rows)))
                self._packed[first] = checksums

    def _room_like(self, packed: Packed) -> Packed:
        held = 0 if self._room is None else len(self._room.by_panel[0]) * packed.lanes
        if self._room is None or held < len(self):
            larger = packed.room_for(round_up(len(self) + len(self) // 4 + BLOCK_ROWS, packed.lanes))
            if self._room is not None:
                _copy(self._room, larger.cut(0, held))
            self._room = larger
        return self._room

    def packed(self, start: int, stop: int) -> Packed:
        assert self._room is not None
        return self._room.cut(start, stop)

    def scores(self, templates: Array, stop: int | None = None) -> Array:
        """Against the rows before `stop`, or against all."""
        matcher, shape = self.settings.matcher, (len(templates), len(self) if stop is None else stop)
        return matcher.score(matcher.probes(templates), self.packed(0, shape[1]), shape, shape[0])

    def scores_against(self, template: Array, rows: Array) -> Array:
        """Of one template. Only the panels that hold the rows are scored."""
        matcher = self.settings.matcher
        probe, (panels, lanes), found = matcher.probes(template), np.divmod(rows, matcher.lanes), np.empty(len(rows))
        for panel in np.unique(panels).tolist():
            start, stop = panel * matcher.lanes, min((panel + 1) * matcher.lanes, len(self))
            scores = matcher.score(probe, self.packed(start, stop), (1, stop - start), 1)
            found[panels == panel] = scores[0, lanes[panels == panel]]
        return found

    def batches(self, rows: Array) -> Iterator[Array]:
        """As many at a time as may be scored against the whole gallery."""
        step = int(np.clip(_SCORES_A_TILE // max(len(self), 1), *_PROBES_A_TILE))
        return (rows[first : first + step] for first in range(0, len(rows), step))


def _copy(source: Packed, target: Packed) -> None:
    for into, values in zip(target.arrays, source.arrays, strict=True):
        into[:] = values
