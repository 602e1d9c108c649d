"""Reading score files (text, our own HDF5 export, and PyEER's two lists), a block at a time or as one matrix."""

import logging
import math
import tempfile
import unicodedata
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from fastnumbers import try_array

from fastlbp.arrays import Array
from fastlbp.datasets import labels, tables
from fastlbp.datasets.listing import printable, some
from fastlbp.datasets.tables import Column, Row, Rows
from fastlbp.errors import InputError
from fastlbp.keywords import advice
from fastlbp.resources import require_disk
from fastlbp.scores import formats
from fastlbp.store.features import FeatureSet, is_hdf5
from fastlbp.store.reader import Reader, rows_of

DIRECTIONS = ("distance", "similarity")

_PAIRS_A_BLOCK = 1 << 20  # of HDF5
_CHARACTERS_A_BLOCK = 1 << 18  # of a list, so that its cells stay in the processor's cache
_BLOCKS_JOINED = 64  # of a table, which is read in blocks that are too small to be counted quickly
_MOST_SETS = 50  # in one table, which is read again for each
_NO_ATTACK = {*formats.NO_SCORE, "nan", "-", "0", "false", "real", "bonafide", "bona fide", "bona-fide", "bona_fide"}
_TILE = 1024
_ROUNDING = 1e-5  # the relative difference that the two orders of a pair can have, when summed in single precision

log = logging.getLogger("fastlbp")


class Image(NamedTuple):
    """One side of a pair. Either part is empty where the file does not give it."""

    identity: str
    name: str


class Block(NamedTuple):
    scores: Array  # (pairs,) float64, as they are written
    genuine: Array | None = None  # (pairs,) bool, if the file says
    images: Array | None = None  # (2, pairs): places in `ScoreFile.images`, if the file has identities or names


class ScoreFile(ABC):
    path: Path
    format: str
    direction: str  # the format's own, until another is set
    images: Sequence[Image] = ()  # those that have been read so far
    identified = False  # whether both images of a pair have an identity
    named = False  # whether both have a name
    labelled = True  # whether the file says which pairs are genuine
    may_number_images = False  # whether the identities could really be the numbers of images
    attacks = 0  # the rows of presentation attacks, which are left out
    set_name = ""  # the method or database, if the file has the scores of several

    @abstractmethod
    def blocks(self, first_pass: bool = False) -> Iterator[Block]:
        """Yield every pair. The `first_pass` must meet every genuine pair and image, but may skip impostor pairs."""

    def sets(self) -> Sequence["ScoreFile"]:
        """Give the scores of each method or database apart, since pooled scores have no meaningful rates."""
        return [self]

    def distances(self, scores: Array) -> Array:
        """Turn `scores` into distances, in place. A pair without a score is infinitely far."""
        if self.direction == "similarity":
            np.subtract(0.0, scores, out=scores)
        if not scores.min(initial=0) > -np.inf:
            scores[np.isnan(scores)] = np.inf
            if scores.min() == -np.inf:
                raise self.error(self.wrong_direction("an infinite score would be a perfect match"))
        return scores

    def wrong_direction(self, evidence: str) -> InputError:
        other = "similarity" if self.direction == "distance" else "distance"
        remedy = advice(f'If it is a {other}, give direction="{other}", or :{other} after the name of this file alone')
        return InputError(f"each score was read as a {self.direction}, but then {evidence}. {remedy}")

    def error(self, message: object) -> InputError:
        return InputError(": ".join(filter(None, [printable(str(self.path)), self.set_name, str(message)])))


class Hdf5Scores(ScoreFile):
    """Our own export."""

    format, direction = "hdf5", "distance"
    identified = named = True

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as file:
            self.images = [Image(*one) for one in zip(file["labels"].asstr()[:], file["names"].asstr()[:], strict=True)]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import h5py

        try:
            with h5py.File(self.path) as file:
                yield file
        except KeyError:
            raise self.error("this HDF5 file is not an export of scores; a file of features goes to `verify`") from None
        except (OSError, ValueError, TypeError, IndexError) as error:
            raise self.error(f"it is damaged: {error}") from None

    def blocks(self, first_pass: bool = False) -> Iterator[Block]:
        ids = np.unique([image.identity for image in self.images], return_inverse=True)[1]
        with self._opened() as file:
            for start in range(0, len(file["distance"]), _PAIRS_A_BLOCK):
                part = slice(start, start + _PAIRS_A_BLOCK)
                columns = file["distance"].astype(float)[part], file["probe"][part], file["template"][part]
                scores, *images = np.broadcast_arrays(*columns)
                yield Block(scores, ids[images[0]] == ids[images[1]], np.array(images, np.int64))


class TextScores(ScoreFile):
    """A table of scores, or one of two lists."""

    images: list[Image]

    def __init__(self, path: Path, columns: Row | None = None, is_list: bool = False) -> None:
        with tables.errors_in(path):
            self.table, self._roles = table, roles = formats.recognise(path, is_list, columns)
            self._decimal_mark = formats.decimal_mark(table, roles)
        self.path, self.format, self.direction, self.images = path, roles.format, roles.direction, []
        self.identified, self.named = bool(roles.identities), bool(roles.names)
        self.labelled, self.may_number_images = self.identified or roles.mark is not None, roles.may_number_images
        self._places: dict[tuple[str, str], int] = {}  # in `images`, by the identity and name as they are written
        self._image_places: dict[Image, int] = {}
        self._spellings: dict[str, str] = {}  # the first of each identity, by its key
        self._identity_numbers: dict[str, int] = {}
        self._image_identities = array("q")  # the number of each image's identity
        self._set: list[tuple[str, ...]] = []  # if only one set is read, the ways in which its name is written

    def sets(self) -> Sequence["TextScores"]:
        spellings: dict[tuple[str, ...], dict[tuple[str, ...], None]] = {}
        values: list[set[str]] = []  # of each column
        with tables.errors_in(self.path):
            for rows in self.table.blocks() if self._roles.sets else ():
                for cells in dict.fromkeys(self._set_cells(rows)):
                    spellings.setdefault(tuple(map(labels.identity_key, cells)), {})[cells] = None
                values = [set(column) for column in zip(*spellings, strict=True)]
                if len(spellings) > _MOST_SETS or any(len(column) > 1 and "" in column for column in values):
                    raise formats.ask_for_columns(
                        f"each value in {some(rows.column(k).heading for k in self._roles.sets)} is rated by itself, "
                        f"so no row may lack one, and there may be {_MOST_SETS} at most. Skip such a column to pool "
                        "the scores",
                        "-,genuine,score",
                    )
        if len(spellings) < 2:
            return [self]
        sets = [deepcopy(self) for _ in spellings]
        for one, written in zip(sets, spellings.values(), strict=True):
            one._set = list(written)
            one.set_name = " ".join(cell for cell, column in zip(one._set[0], values, strict=True) if len(column) > 1)
        return sets

    def _set_cells(self, rows: Rows) -> Iterator[tuple[str, ...]]:
        return zip(*(rows.column(place).cells for place in self._roles.sets), strict=True)

    def blocks(self, first_pass: bool = False) -> Iterator[Block]:
        with tables.errors_in(self.path):
            has_only_scores = self.table.width == 1 or (not self.labelled and formats.is_long_row(self.table))
            yield from self._list_blocks() if has_only_scores else _joined(self._table_blocks(first_pass))

    def _list_blocks(self) -> Iterator[Block]:
        """Read a file of nothing but scores. It needs no `csv` reader, which would take most of the time."""
        table, number, rest = self.table, self.table.start, ""
        separators = "" if table.width == 1 else " \t" if table.separator == tables.BLANKS else table.separator
        unit, one_column = "cell" if separators else "line", replace(table, width=1)
        with tables.open_text(table.path, table.start) as file:
            while text := file.read(_CHARACTERS_A_BLOCK) or ("\n" if rest else ""):
                for separator in separators:
                    text = text.replace(separator, "\n")
                *cells, rest = (rest + text).split("\n")
                if len(rest) > tables.MAX_CELL:
                    raise InputError(f"{unit} {number + len(cells):,} has more than {tables.MAX_CELL:,} characters")
                scores, kept = self._plain_numbers(cells), np.ones(len(cells), bool)
                for k in np.flatnonzero(~np.isfinite(scores)).tolist():
                    if row := one_column.tidied(tables.split_line(cells[k], table.separator), number + k):
                        scores[k] = self._unusual_score(row[0], f"{unit} {number + k:,}")
                    else:
                        kept[k] = cells[k] == '""'  # this is how pandas writes a missing score
                number += len(cells)
                yield Block(scores[kept])

    def _table_blocks(self, first_pass: bool) -> Iterator[Block]:
        roles, self.attacks = self._roles, 0
        last_used = max(*roles.scores, *roles.identities, *roles.names, roles.mark or 0)
        probe_identities: dict[str, int] = {}
        for rows in self.table.blocks(self.table.width if self.table.separator == tables.BLANKS else last_used + 1):
            if self._set:
                rows = rows.where([cells in self._set for cells in self._set_cells(rows)])
            if not (rows := self._without_attacks(rows)).cells:
                continue
            scores = np.concatenate([self._scores(rows.column(place)) for place in roles.scores])
            images = np.array([self._images(rows, end) for end in (0, 1)]) if self.identified or self.named else None
            genuine = None if roles.mark is None else np.array(tables.genuine_marks(rows.column(roles.mark)), bool)
            if self.identified:
                probes, references = np.frombuffer(self._image_identities, np.int64)[images]
                if genuine is not None and (wrong := genuine != (probes == references)).any():
                    line = rows.lines[wrong.argmax()]
                    raise formats.ask_for_columns(f"line {line:,} has a mark that its identities contradict")
                genuine = probes == references
                if first_pass and roles.probe is not None:
                    self._check_probe_labels(rows.column(roles.probe), probes, probe_identities)
            yield Block(scores, genuine, images)
        if first_pass:
            labels.warn_of_alike_identities(cell for cell, _ in self._places if not cell.startswith("id:"))

    def _without_attacks(self, rows: Rows) -> Rows:
        """bob marks a presentation attack in a column of its own or, without a header, as the real identity."""
        if self._roles.attack is not None:
            kept = [cell.lower() in _NO_ATTACK for cell in rows.column(self._roles.attack).cells]
        elif self._roles.probe is not None:
            kept = [cell.partition("/")[0] != "attack" for cell in rows.column(self._roles.identities[0]).cells]
        else:
            return rows
        self.attacks += kept.count(False)
        return rows.where(kept)

    def _check_probe_labels(self, column: Column, identities: Array, seen: dict[str, int]) -> None:
        """A list of trials can have as many columns as bob's formats. In bob's, a probe's number has one identity."""
        for label, identity in dict.fromkeys(zip(column.cells, identities.tolist(), strict=True)):
            if (value := tables.number_in(label)) is None and tables.says_genuine(label) is None:
                continue
            if seen.setdefault(label, identity) != identity or (value or 0) % 1:
                problem = f"it is not in bob's {self.format}, where {label[:40]!r} in {column.heading} names one probe"
                raise formats.ask_for_columns(problem, "-,-,genuine,score")

    def _scores(self, column: Column) -> Array:
        scores = self._plain_numbers(column.cells)
        for row in np.flatnonzero(~np.isfinite(scores)).tolist():
            scores[row] = self._unusual_score(column.cells[row], f"line {column.lines[row]:,}")
        return scores

    def _plain_numbers(self, cells: list[str]) -> Array:
        """Read the cells as numbers. One that is not a plain number gives NaN."""
        if self._decimal_mark == ",":
            cells = [cell.replace(".", "?").replace(",", ".") for cell in cells]
        return try_array(cells, on_fail=math.nan)

    def _unusual_score(self, cell: str, where: str) -> float:
        """Read a cell that is not a plain, finite number. A pair that has no score gets NaN."""
        if cell.lower() in formats.NO_SCORE:
            return math.nan
        if len(cell) > tables.MAX_CELL or (value := tables.number_in(cell)) is None:
            raise InputError(f"{where}: the score {cell[:40]!r} is not a plain number")
        if self._decimal_mark not in cell and tables.MAY_BE_THOUSANDS.fullmatch(cell):
            raise InputError(f"{where}: {cell} may be thousands or a decimal; write scores with only a decimal point")
        if value == (math.inf if self.direction == "similarity" else -math.inf):
            raise self.wrong_direction(f"the infinite score on {where} would be a perfect match")
        return value

    def _images(self, rows: Rows, end: int) -> Array:
        """Give the place in `images` of each row's probe (end 0) or reference (end 1). New images are added."""
        columns = [rows.column(pair[end]) if pair else None for pair in (self._roles.identities, self._roles.names)]
        identities, names = (column.cells if column else [""] * len(rows.cells) for column in columns)
        cells = list(zip(identities, names, strict=True))
        for written in dict.fromkeys(cells):
            if written not in self._places:
                for column, cell in zip(columns, written, strict=True):
                    if column and labels.MISSING.fullmatch(cell):
                        raise InputError(f"{column.line_of(cell)} has no value in {column.heading}")
                self._places[written] = self._add_image(*written)
        return np.fromiter(map(self._places.__getitem__, cells), np.int64, len(cells))

    def _add_image(self, identity: str, name: str) -> int:
        # Our export puts "id:" before its identities, which are exact, and an apostrophe before a name like a formula.
        if identity.startswith("id:"):
            identity = identity.removeprefix("id:")
        else:
            identity = self._spellings.setdefault(labels.identity_key(identity), labels.plain_name(identity))
        if name.startswith("'") and name[1:].lstrip().startswith(("=", "+", "-", "@")):
            name = name[1:]
        if (image := Image(identity, unicodedata.normalize("NFC", name))) not in self._image_places:
            self._image_places[image] = len(self.images)
            self.images.append(image)
            self._image_identities.append(self._identity_numbers.setdefault(identity, len(self._identity_numbers)))
        return self._image_places[image]


def _joined(blocks: Iterator[Block]) -> Iterator[Block]:
    while group := list(islice(blocks, _BLOCKS_JOINED)):
        yield Block._make(None if parts[0] is None else np.hstack(parts) for parts in zip(*group, strict=True))


class TwoLists(ScoreFile):
    """PyEER's format: one file of genuine scores, and one of impostor scores."""

    format = "pyeer"

    def __init__(self, genuine: Path, impostor: Path, columns: Row | None = None) -> None:
        self._lists = [TextScores(path, columns, is_list=True) for path in (genuine, impostor)]
        self.path, self.direction = genuine, self._lists[0].direction
        if genuine.samefile(impostor):
            raise self.error("it is given as both the genuine and the impostor scores")
        # pandas writes the line 0 above a series that has no name.
        if not columns and all(file.table.sample[:1] == [["0"]] and not file.table.header for file in self._lists):
            if any(["0"] in file.table.sample[1:] for file in self._lists):
                raise self.error(
                    "both lists begin with 0, which may be a score or the header that pandas writes. "
                    'Give columns="score" if it is a score, and otherwise change it to the word score'
                )
            for file in self._lists:
                file.table = replace(file.table, start=file.table.start + 1)
            log.warning('The 0 that begins both lists is read as a header; give columns="score" if it is a score')

    def sets(self) -> Sequence["TwoLists"]:
        genuine, impostor = ({labels.identity_key(one.set_name): one for one in file.sets()} for file in self._lists)
        if genuine.keys() != impostor.keys():
            raise self.error(f"only one of its two lists has {some(sorted((genuine.keys() ^ impostor.keys()) - {''}))}")
        sets = [copy(self) for _ in genuine]
        for one, key in zip(sets, genuine, strict=True):
            one._lists, one.set_name = [genuine[key], impostor[key]], genuine[key].set_name
        return sets

    def blocks(self, first_pass: bool = False) -> Iterator[Block]:
        for file, is_genuine in zip(self._lists, (True, False), strict=True):
            file.direction = self.direction
            for block in islice(file.blocks(), 1 if first_pass and not is_genuine else None):
                yield Block(block.scores, np.full(len(block.scores), is_genuine))


def two_lists_of(path: Path) -> list[Path]:
    """Name the files of an export to `path` in PyEER's format."""
    return [path.with_stem(f"{path.stem}-{kind}") for kind in ("genuine", "impostor")]


def open_scores(path: Path, columns: Row | None = None) -> ScoreFile:
    """Open one file, or the two lists that an export to `path` has made."""
    if path.name and not path.exists() and all(half.exists() for half in two_lists_of(path)):
        genuine, impostor = two_lists_of(path)
        return TwoLists(genuine, impostor, columns)
    return Hdf5Scores(path) if is_hdf5(path) else TextScores(path, columns)


def score_matrix(path: Path, data: FeatureSet, direction: str | None, name: str, reader: Reader) -> Array:
    """Read a file as distances (n, n) in the order of `data`. A missing pair is NaN, and a failed one infinite."""
    file = open_scores(path)
    if not file.named:
        raise file.error(
            "it does not name both images of each pair, so it cannot be joined to the data. If it has such columns, "
            "head them probe and reference. `fastlbp rates` gives its own rates, as does `rate_files`"
        )
    if len(sets := file.sets()) > 1:
        raise file.error(f"it has the scores of {some(one.set_name for one in sets)}; save each in a file of its own")
    file.direction = direction or file.direction
    for _ in file.blocks(first_pass=True):  # this collects the images
        pass
    listed, which = np.unique([image.name for image in file.images], return_inverse=True)
    row_of = np.full(len(listed), -1)
    row_of[rows_of(data.names, listed.tolist(), name)] = np.arange(len(data))
    row_of, matrix = row_of[which], _empty_matrix(len(data), name, reader)
    log.info("%s: each score is read as a %s%s", name, file.direction, ", and negated" * (file.direction != "distance"))

    def refuse_two_scores(probes: Array, references: Array) -> None:
        if len(probes):
            probe, reference = data.names[probes[0]], data.names[references[0]]
            raise file.error(f"it has two different scores for {probe} against {reference}")

    for block in file.blocks():
        wanted = ((pairs := row_of[block.images]) >= 0).all(axis=0)
        rows, columns = pairs[:, wanted]
        before, distances = matrix[rows, columns], file.distances(block.scores[wanted])
        matrix[rows, columns] = distances
        differs = (matrix[rows, columns] != distances) | (before < distances) | (before > distances)
        refuse_two_scores(rows[differs], columns[differs])
    # A pair that is given in only one order serves for the other too.
    for top, left in product(range(0, len(matrix), _TILE), repeat=2):
        tile = matrix[top : top + _TILE, left : left + _TILE]
        mirrored = matrix[left : left + _TILE, top : top + _TILE].T
        np.copyto(tile, mirrored, where=np.isnan(tile))
        rows, columns = np.nonzero(~np.isclose(tile, mirrored, _ROUNDING, _ROUNDING / 10) & ~np.isnan(mirrored))
        refuse_two_scores(top + rows, left + columns)
    return matrix


def _empty_matrix(count: int, name: str, reader: Reader) -> Array:
    """Make a matrix of NaN. It is held in memory if it takes at most half of what the run may use."""
    size = 8 * count * count
    if reader.run.allowance(2 * size) == 2 * size:
        reader.run = reader.run.less(size)
        return np.full((count, count), np.nan)
    require_disk(Path(tempfile.gettempdir()), size, f"the matrix of {name}")
    with tempfile.TemporaryFile() as file:
        matrix = np.memmap(file, float, "w+", shape=(count, count))
    matrix.fill(np.nan)
    return matrix
