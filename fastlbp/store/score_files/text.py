"""Score files of text. A kernel reads the plain lines, and Python the rest and each new name."""

import codecs
import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from fastlbp.arrays import Array
from fastlbp.datasets.listing import printable, some
from fastlbp.errors import InputError
from fastlbp.kernels.parsing import EMPTY, HARD, IGNORED, READ, SCORE, KeyTable, Syntax, read_lines
from fastlbp.store.score_files import cells
from fastlbp.store.score_files.base import Block, Image, ScoreFile
from fastlbp.store.score_files.layouts import decimal_mark, layout_of, shape_of

_HEAD = 1 << 17
_SAMPLE = 200  # lines
_BLOCK = 1 << 23

log = logging.getLogger("fastlbp")


class TextScores(ScoreFile):
    def __init__(self, path: Path, is_list: bool = False) -> None:
        """In a list, every pair is of one kind, and only the scores are read."""
        self.path, self.images = path, []
        with path.open("rb") as file:
            head = file.read(_HEAD)
        if b"\0" in head:
            raise self.error('it is not UTF-8 text. Unpack it if it is compressed, or save it as "CSV UTF-8"')
        newline = "\r" if b"\r" in head and b"\n" not in head else "\n"
        lines = head.removeprefix(codecs.BOM_UTF8).split(newline.encode())[: -1 if len(head) == _HEAD else None]
        try:
            self._shape = shape = shape_of([_decoded(line) for line in lines[:_SAMPLE]], is_list)
            self._layout = layout = layout_of(shape, is_list)
        except InputError as error:
            raise self.error(error) from None
        if shape.titles:
            log.info("%s: lines passed over as a title: %s", printable(str(path)), some(map(str, shape.titles)))
        self._offset = 3 * head.startswith(codecs.BOM_UTF8) + sum(len(line) + 1 for line in lines[: shape.skipped])
        self.format, self.direction, self._point = layout.format, layout.direction, decimal_mark(shape, layout.score)
        self.identified, self.named = None not in layout.identities, None not in layout.names
        self.labelled = self.identified or layout.mark is not None
        # The keys of a line are its two images, if it has them, and then its mark.
        names = layout.names if self.named else (None, None)
        self._ends = list(zip(layout.identities, names, strict=True)) * (self.identified or self.named)
        roles = {column: key for key, end in enumerate(self._ends) for column in end}
        roles |= {layout.mark: len(self._ends), layout.score: SCORE}
        self._needed = 1 + max(column for column in roles if column is not None)
        self._syntax = Syntax.of(
            shape.delimiter, self._point, [roles.get(column, IGNORED) for column in range(shape.width)], newline
        )
        self._table = KeyTable()
        self._numbers: dict[Image, int] = {}
        self._identities: dict[str, int] = {}
        self._ids = np.empty(0, np.int64)  # of each image's identity

    def blocks(self) -> Iterator[Block]:
        line = self._shape.skipped + 1
        for text, size in self._pieces():
            block, count = self._block(text, size, line)
            line += count
            yield block

    def _pieces(self) -> Iterator[tuple[bytearray, int]]:
        """A buffer, and how much of it is whole lines."""
        room, held = min(_BLOCK, self.path.stat().st_size + 1), 0
        text = bytearray(room)
        with self.path.open("rb") as file:
            file.seek(self._offset)
            while (filled := held + file.readinto(memoryview(text)[held:])) == room:
                if not (size := text.rfind(self._syntax.newline) + 1):
                    raise self.error("one of its lines is megabytes long: write one score a line")
                yield text, size
                held = room - size
                text[:held] = text[size:]
        text[filled] = self._syntax.newline
        yield text, filled + 1

    def _block(self, text: bytearray, size: int, first_line: int) -> tuple[Block, int]:
        starts, states, scores, keys = read_lines(text, size, self._syntax, self._table)

        def by_python(row: int) -> list[int]:
            try:
                found = self._read(_decoded(text[starts[row] : starts[row + 1] - 1]))
            except InputError as error:
                raise self.error(f"line {first_line + row:,}: {error}") from None
            states[row], scores[row] = (EMPTY, 0) if found is None else (READ, found[0])
            return [0] * len(keys) if found is None else found[1]

        new = (keys < 0) & (states == READ)
        digests, firsts, which = np.unique(keys[new], return_index=True, return_inverse=True)
        key_of, row_of = np.divmod(np.flatnonzero(new)[firsts], len(states))
        for row in np.union1d(np.flatnonzero(states == HARD), row_of).tolist():
            keys[:, row] = by_python(row)
        self._table.add(dict(zip(digests.tolist(), (numbers := keys[key_of, row_of]).tolist(), strict=True)))
        keys[new] = numbers[which]
        for row in np.flatnonzero(scores == (np.inf if self.direction == "similarity" else -np.inf)).tolist():
            if states[row] == READ:
                raise self.backwards(f"the infinite score on line {first_line + row:,} would be a perfect match")
        if states.any():
            scores, keys = scores[states == READ], keys[:, states == READ]
        return Block(scores, self._genuine(keys), keys[:2] if self._ends else None), len(states)

    def _genuine(self, keys: Array) -> Array | None:
        if not self.identified:
            return keys[-1] == 1 if self.labelled else None
        ids = self._identities
        added = [ids.setdefault(image.identity, len(ids)) for image in self.images[len(self._ids) :]]
        self._ids = np.append(self._ids, np.array(added, np.int64))
        return self._ids[keys[0]] == self._ids[keys[1]]

    def _read(self, line: str) -> tuple[float, list[int]] | None:
        """The score and the keys, or None for a line that holds no pair."""
        shape, layout = self._shape, self._layout
        row = cells.split(line.removeprefix("\ufeff"), shape.delimiter)
        fits = len(row) >= (shape.width if shape.delimiter == " " else self._needed) and cells.width(row) <= shape.width
        if not any(row) or row == shape.header:
            return None
        # In CSV, an identity may start with #.
        if cells.is_comment(row[0]) and not (shape.delimiter != " " and fits and cells.is_score(row[layout.score])):
            return None
        if not fits:
            raise InputError(f"it has {cells.width(row)} cells, and the rest have {shape.width}: {line.strip()[:80]!r}")
        keys = [self._image(*("" if k is None else self._filled(row, k) for k in end)) for end in self._ends]
        if layout.mark is not None:
            if (genuine := cells.mark(row[layout.mark])) is None:
                raise InputError(f"{row[layout.mark][:40]!r} is neither 1 for a genuine pair nor −1 for an impostor")
            keys.append(genuine)
        return cells.score(row[layout.score], self._point), keys

    def _filled(self, row: list[str], column: int) -> str:
        if not row[column]:
            raise InputError(f"column {column + 1} is empty")
        return row[column]

    def _image(self, identity: str, name: str) -> int:
        # Our export guards identities from bob's reader, and names from spreadsheets.
        guarded = name.startswith("'") and name[1:].lstrip().startswith(("=", "+", "-", "@"))
        image = Image(identity.removeprefix("id:"), name[guarded:])
        if (number := self._numbers.setdefault(image, len(self.images))) == len(self.images):
            self.images.append(image)
        return number


class TwoLists(ScoreFile):
    """PyEER's: one file of genuine scores, and one of impostor scores."""

    format = "pyeer"
    identified, named, labelled = False, False, True

    def __init__(self, genuine: Path, impostor: Path) -> None:
        self._lists = TextScores(genuine, is_list=True), TextScores(impostor, is_list=True)
        self.path, self.direction, self.images = genuine, self._lists[0].direction, []

    def _blocks(self, genuine: bool) -> Iterator[Block]:
        file = self._lists[not genuine]
        file.direction = self.direction
        for block in file.blocks():
            yield block._replace(genuine=np.full(len(block.scores), genuine))

    def blocks(self) -> Iterator[Block]:
        yield from self._blocks(True)
        yield from self._blocks(False)

    def survey(self) -> Iterator[Block]:
        yield from self._blocks(True)
        yield from islice(self._blocks(False), 1)


def _decoded(line: bytes | bytearray) -> str:
    return line.decode("utf-8", "backslashreplace")
