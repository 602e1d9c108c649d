"""Reading score files (text, our own HDF5 export, and PyEER's two lists), a block at a time or as one matrix."""

import logging
import math
import re
import tempfile
import unicodedata
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import replace
from itertools import islice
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
_CHARACTERS_A_BLOCK = 1 << 18  # of a list: its cells then stay in the processor's cache
_BLOCKS_JOINED = 64  # of a table, which is read in blocks that are too small to be counted quickly
_MOST_SETS = 50  # in one table, which is read again for each
_NO_ATTACK = {*formats.NO_SCORE, "nan", "-", "0", "false", "real", "bonafide", "bona fide", "bona-fide", "bona_fide"}
_KIND_OF_LIST = re.compile(
    r"(?:(genuines?)|impost[oe]rs?)|(?<![a-z])(?:non[-_ ]?(?:mated|targets?)|imp|false|inter|negatives?"
    r"|(gen|mated|targets?|clients?|true|intra|positives?))(?![a-z])",
    re.IGNORECASE,
)
_TILE = 1024
_ROUNDING = 1e-5  # the relative difference that the two orders of a pair can have, when summed in single precision

log = logging.getLogger("fastlbp")


class Image(NamedTuple):
    """One side of a pair. Either part is empty where the file does not give it."""

    identity: str
    name: str


class Block(NamedTuple):
    scores: Array  # (pairs,) float64
    genuine: Array | None  # (pairs,) bool, if the file says
    images: Array | None  # (2, pairs): places in `ScoreFile.images`, if the file has identities or names


class ScoreFile(ABC):
    path: Path
    format: str
    direction: str  # the format's own, until another is set
    identified: bool  # whether both images of a pair have an identity
    named: bool  # whether both have a name
    labelled: bool  # whether the file says which pairs are genuine
    images: list[Image]  # those met so far
    attacks = 0  # the rows of presentation attacks, which are left out
    set_name = ""  # the method or database, if the file has the scores of several

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """Yield every pair, with its score as it is written."""

    def survey(self) -> Iterator[Block]:
        """Yield every genuine pair and every image, with as few of the other pairs as the format allows."""
        return self.blocks()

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
                raise self.error(self.backwards("an infinite score would be a perfect match"))
        return scores

    def backwards(self, sign: str) -> InputError:
        other = DIRECTIONS[self.direction == "distance"]
        return InputError(
            f"each score was read as a {self.direction}, but then {sign}. "
            + advice(f'If it is a {other}, give direction="{other}", or :{other} after the name of this file alone')
        )

    def error(self, message: object) -> InputError:
        return InputError(": ".join(filter(None, [printable(str(self.path)), self.set_name, str(message)])))


class Hdf5Scores(ScoreFile):
    """Our own export."""

    format, direction = "hdf5", "distance"
    identified = named = labelled = True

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
            raise self.error("this HDF5 file is no export of scores; a file of features goes to `verify`") from None
        except (OSError, ValueError, TypeError, IndexError) as error:
            raise self.error(f"it is damaged: {error}") from None

    def blocks(self) -> Iterator[Block]:
        ids = np.unique([image.identity for image in self.images], return_inverse=True)[1]
        with self._opened() as file:
            for start in range(0, len(file["distance"]), _PAIRS_A_BLOCK):
                part = slice(start, start + _PAIRS_A_BLOCK)
                columns = file["distance"].astype(float)[part], file["probe"][part], file["template"][part]
                scores, *images = np.broadcast_arrays(*columns)
                yield Block(scores, ids[images[0]] == ids[images[1]], np.array(images, np.int64))


class TextScores(ScoreFile):
    """A table of scores, or one of two lists."""

    def __init__(self, path: Path, columns: Row | None = None, is_list: bool = False) -> None:
        self.path, self.images = path, []
        with tables.errors_in(path):
            self.table, self._layout = table, layout = formats.recognise(path, is_list, columns)
            self._point = formats.decimal_mark(table, layout)
        self.format, self.direction = layout.format, layout.direction
        self.identified, self.named = bool(layout.identities), bool(layout.names)
        self.labelled = self.identified or layout.mark is not None
        self._places: dict[tuple[str, str], int] = {}  # in `images`, by the cells as they are written
        self._image_places: dict[Image, int] = {}
        self._spellings: dict[str, str] = {}  # the first of each identity, by its key
        self._identity_numbers: dict[str, int] = {}
        self._image_identities = array("q")  # the number of each image's identity
        self._probe_identities: dict[str, int] = {}
        self._was_read = False
        self._set: dict[int, set[str]] = {}  # the cells that choose the rows of one set, by their column

    def sets(self) -> Sequence["TextScores"]:
        spellings: list[dict[str, set[str]]] = [{} for _ in self._layout.sets]
        names: dict[tuple[str, ...], tuple[str, ...]] = {}
        with tables.errors_in(self.path):
            for rows in self.table.blocks() if spellings else ():
                columns = [rows.column(place) for place in self._layout.sets]
                for cells in dict.fromkeys(zip(*(column.cells for column in columns), strict=True)):
                    names.setdefault(keys := tuple(map(labels.identity_key, cells)), cells)
                    for known, key, cell in zip(spellings, keys, cells, strict=True):
                        known.setdefault(key, set()).add(cell)
                if len(names) > _MOST_SETS or any(known.keys() > {""} for known in spellings):
                    raise formats.ask_for_columns(
                        f"each value in {some(column.heading for column in columns)} is rated by itself, so no row may "
                        f"lack one, and there may be {_MOST_SETS} at most. Skip such a column to pool the scores",
                        "-,genuine,score",
                    )
        sets = []
        for keys, cells in names.items():
            sets.append(one := deepcopy(self))
            one._set = {place: known[key] for place, known, key in zip(self._layout.sets, spellings, keys, strict=True)}
            one.set_name = " ".join(cell for cell, known in zip(cells, spellings, strict=True) if len(known) > 1)
        return sets if len(sets) > 1 else [self]

    def blocks(self) -> Iterator[Block]:
        with tables.errors_in(self.path):
            is_plain_list = self.table.width == 1 or (not self.labelled and formats.is_long_row(self.table))
            yield from self._list_blocks() if is_plain_list else _joined(self._table_blocks())

    def _list_blocks(self) -> Iterator[Block]:
        """Read a file of nothing but scores. It needs no `csv` reader, which would take most of the time."""
        table, line, rest = self.table, self.table.start, ""
        separators = "" if table.width == 1 else " \t" if table.separator == tables.BLANKS else table.separator
        where = "cell" if separators else "line"
        one_column = replace(table, width=1)
        with table.text() as file:
            while text := file.read(_CHARACTERS_A_BLOCK) or "\n" * bool(rest):
                for separator in separators:
                    text = text.replace(separator, "\n")
                text = rest + text
                *cells, rest = text.split("\n")
                if (start := _start_in_long_line(text)) is not None:
                    number = line + text.count("\n", 0, start)
                    raise InputError(f"{where} {number:,} is past the limit of {tables.MAX_CELL:,} characters")
                scores, kept = self._plain_numbers(cells), np.ones(len(cells), bool)
                for k in np.flatnonzero(~np.isfinite(scores)).tolist():
                    row = one_column.tidied(tables.split_line(cells[k], table.separator), line + k)
                    if row or cells[k] == '""':  # pandas writes a missing score so
                        scores[k] = self._score(row[0] if row else "", f"{where} {line + k:,}")
                    else:
                        kept[k] = False
                line += len(cells)
                yield Block(scores[kept], None, None)

    def _table_blocks(self) -> Iterator[Block]:
        layout, self.attacks = self._layout, 0
        last_used = max(*layout.scores, *(layout.identities or ()), *(layout.names or ()), layout.mark or 0)
        genuine_pairs, genuine_identities = 0, set()
        for rows in self.table.blocks(self.table.width if self.table.separator == tables.BLANKS else last_used + 1):
            for place, cells in self._set.items():
                rows = rows.where([cell in cells for cell in rows.column(place).cells])
            if not (rows := self._without_attacks(rows)).cells:
                continue
            scores = np.concatenate([self._scores(rows.column(place)) for place in layout.scores])
            images = np.array([self._images(rows, end) for end in (0, 1)]) if self.identified or self.named else None
            genuine = None if layout.mark is None else np.array(tables.genuine_marks(rows.column(layout.mark)), bool)
            if self.identified and images is not None:
                probes, references = np.frombuffer(self._image_identities, np.int64)[images]
                if genuine is not None and (wrong := genuine != (probes == references)).any():
                    line = rows.lines[wrong.argmax()]
                    raise formats.ask_for_columns(f"line {line:,} has a mark that its identities contradict")
                genuine = probes == references
                genuine_pairs += int(genuine.sum())
                genuine_identities.update(probes[genuine].tolist())
                if layout.probe is not None and not self._was_read:
                    self._check_probe_labels(rows.column(layout.probe), probes)
            yield Block(scores, genuine, images)
        if layout.may_number_images and genuine_pairs == len(genuine_identities):
            raise formats.ask_for_columns(
                "its ids may stand for images rather than people, since no id is paired twice with itself",
                "probe_identity,reference_identity,score",
            )
        if not self._was_read:
            typed = (labels.plain_name(identity) for identity, _ in self._places if not identity.startswith("id:"))
            labels.warn_of_alike_identities(list(dict.fromkeys(typed)))
        self._was_read = True

    def _without_attacks(self, rows: Rows) -> Rows:
        """bob marks a presentation attack in a column of its own or, without a header, as the real identity."""
        layout = self._layout
        if layout.attack is not None:
            kept = [cell.lower() in _NO_ATTACK for cell in rows.column(layout.attack).cells]
        elif layout.probe is not None and layout.identities:
            kept = [cell.partition("/")[0] != "attack" for cell in rows.column(layout.identities[0]).cells]
        else:
            return rows
        self.attacks += kept.count(False)
        return rows.where(kept)

    def _check_probe_labels(self, column: Column, identities: Array) -> None:
        """A list of trials can have as many columns as bob's formats. There, a probe's number has one identity."""
        for label, identity in dict.fromkeys(zip(column.cells, identities.tolist(), strict=True)):
            if (value := tables.number_in(label)) is None and tables.says_genuine(label) is None:
                continue
            if self._probe_identities.setdefault(label, identity) != identity or (value or 0) % 1:
                raise formats.ask_for_columns(
                    f"it is not in bob's {self.format}, where {label[:40]!r} in {column.heading} would name one probe",
                    "-,-,genuine,score",
                )

    def _plain_numbers(self, cells: Sequence[str]) -> Array:
        """Read the cells as numbers, with NaN for each that needs a closer look."""
        if self._point == ",":
            cells = [cell.replace(".", "?").replace(",", ".") for cell in cells]
        return try_array(cells, on_fail=math.nan)

    def _scores(self, column: Column) -> Array:
        scores = self._plain_numbers(column.cells)
        for row in np.flatnonzero(~np.isfinite(scores)).tolist():
            scores[row] = self._score(column.cells[row], f"line {column.lines[row]:,}")
        return scores

    def _score(self, cell: str, where: str) -> float:
        """Read one cell carefully. A pair that has no score gets NaN."""
        if cell.lower() in formats.NO_SCORE:
            return math.nan
        if (value := tables.number_in(cell)) is None:
            raise InputError(f"{where}: the score {cell[:40]!r} is not a plain number")
        if self._point not in cell and tables.may_be_thousands(cell):
            raise InputError(
                f"{where}: {cell} may be thousands or a decimal; write scores with a point, and no other separator"
            )
        if value == (math.inf if self.direction == "similarity" else -math.inf):
            raise self.backwards(f"the infinite score on {where} would be a perfect match")
        return value

    def _images(self, rows: Rows, end: int) -> Array:
        """Give the place in `images` of each row's probe (end 0) or reference (end 1). New images are added."""
        columns = [rows.column(pair[end]) if pair else None for pair in (self._layout.identities, self._layout.names)]
        identities, names = (column.cells if column else [""] * len(rows.cells) for column in columns)
        cells = list(zip(identities, names, strict=True))
        for written in dict.fromkeys(cells):
            if written in self._places:
                continue
            for column, cell in zip(columns, written, strict=True):
                if column and labels.MISSING.fullmatch(cell):
                    raise InputError(f"line {rows.lines[cells.index(written)]:,} has no value in {column.heading}")
            image = Image(self._identity(written[0]), _plain_path(written[1]))
            self._places[written] = self._image_places.setdefault(image, len(self.images))
            if self._places[written] == len(self.images):
                self.images.append(image)
                numbers = self._identity_numbers
                self._image_identities.append(numbers.setdefault(image.identity, len(numbers)))
        return np.fromiter(map(self._places.__getitem__, cells), np.int64, len(cells))

    def _identity(self, cell: str) -> str:
        """Give one spelling for each identity. Those of our own export are exact, and start with "id:"."""
        if cell.startswith("id:"):
            return cell.removeprefix("id:")
        return self._spellings.setdefault(labels.identity_key(cell), labels.plain_name(cell))


def _joined(blocks: Iterator[Block]) -> Iterator[Block]:
    while group := list(islice(blocks, _BLOCKS_JOINED)):
        scores, genuine, images = (None if parts[0] is None else np.hstack(parts) for parts in zip(*group, strict=True))
        assert scores is not None
        yield Block(scores, genuine, images)


def _start_in_long_line(text: str) -> int | None:
    """Find a place in a line that is far too long for a number. A few places are quicker to try than every line."""
    starts = range(0, len(text) - tables.MAX_CELL, tables.MAX_CELL)
    return next((start for start in starts if text.find("\n", start, start + tables.MAX_CELL + 1) < 0), None)


def _plain_path(cell: str) -> str:
    # Our export puts an apostrophe before a name that a spreadsheet would take for a formula.
    is_guarded = cell.startswith("'") and cell[1:].lstrip().startswith(("=", "+", "-", "@"))
    return unicodedata.normalize("NFC", cell[is_guarded:])


class TwoLists(ScoreFile):
    """PyEER's format: one file of genuine scores, and one of impostor scores."""

    format = "pyeer"
    identified, named, labelled = False, False, True

    def __init__(self, genuine: Path, impostor: Path, columns: Row | None = None) -> None:
        self._lists = [TextScores(_existing(path), columns, is_list=True) for path in (genuine, impostor)]
        self.path, self.direction, self.images = genuine, self._lists[0].direction, []
        if genuine.samefile(impostor):
            raise self.error("it is given as both the genuine and the impostor scores")
        if not columns:
            self._skip_headers_of_pandas()

    def _skip_headers_of_pandas(self) -> None:
        """pandas writes the line 0 above a series that has no name."""
        if not all(file.table.sample[:1] == [["0"]] and not file.table.header for file in self._lists):
            return
        if any(["0"] in file.table.sample[1:] for file in self._lists):
            raise self.error(
                "both lists begin with 0, which may be a score or the header that pandas writes. "
                'Give columns="score" if it is a score, and otherwise change it to the word score'
            )
        for file in self._lists:
            file.table = replace(file.table, start=file.table.start + 1)
        log.warning('The 0 on the first line of both lists is read as a header; give columns="score" if it is a score')

    def sets(self) -> Sequence["TwoLists"]:
        genuine, impostor = ({labels.identity_key(one.set_name): one for one in file.sets()} for file in self._lists)
        if genuine.keys() != impostor.keys():
            raise self.error(f"only one of its two lists has {some(sorted((genuine.keys() ^ impostor.keys()) - {''}))}")
        sets = []
        for key in genuine:
            sets.append(one := copy(self))
            one._lists, one.set_name = [genuine[key], impostor[key]], genuine[key].set_name
        return sets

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


def two_lists_of(path: Path) -> list[Path]:
    """Name the files of an export to `path` in PyEER's format."""
    return [path.with_stem(f"{path.stem}-{kind}") for kind in ("genuine", "impostor")]


def open_scores(path: Path, columns: Row | None = None) -> ScoreFile:
    """Open one file, or the two lists that an export to `path` has made."""
    if path.name and not path.exists() and all(half.exists() for half in two_lists_of(path)):
        genuine, impostor = two_lists_of(path)
        return TwoLists(genuine, impostor, columns)
    return Hdf5Scores(path) if is_hdf5(_existing(path)) else TextScores(path, columns)


def open_all(paths: Sequence[Path], columns: Row | None) -> list[tuple[Path, ScoreFile, list[int]]]:
    """Open each set of scores, with a path to name it by and its places in `paths`. Lists are paired by name."""
    kinds = [_kind_of_list(path) for path in paths]
    opened: list[tuple[Path, ScoreFile, list[int]]] = []
    for place, (path, kind) in enumerate(zip(paths, kinds, strict=True)):
        if not kind or (kind[0], not kind[1]) not in kinds:
            opened.append((path, open_scores(path, columns), [place]))
        elif (other := kinds.index((kind[0], not kind[1]))) > place:
            genuine, impostor = (place, other) if kind[1] else (other, place)
            opened.append((kind[0], TwoLists(paths[genuine], paths[impostor], columns), [genuine, impostor]))
    return opened


def _kind_of_list(path: Path) -> tuple[Path, bool] | None:
    """Give the path without the word that says what kind of list it is, and whether that is the genuine one."""
    for text, is_folder in ((path.stem, False), (path.parent.name, True)):
        if words := list(_KIND_OF_LIST.finditer(text)):
            word = words[-1]
            rest = (text[: word.start()].rstrip("-_. ") + text[word.end() :]).strip("-_. ") or "scores"
            without = path.parent.with_name(rest) / path.name if is_folder else path.with_name(rest + path.suffix)
            return without, bool(word[1] or word[2])
    return None


def _existing(path: Path) -> Path:
    if not path.is_file():
        other = "it is a folder" if path.is_dir() else "a pipe cannot be read twice"
        cause = other if path.exists() else "no such file"
        raise InputError(f"{printable(str(path))}: {cause}; give a file of scores")
    return path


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
    for _ in file.survey():
        pass
    listed, which = np.unique([image.name for image in file.images], return_inverse=True)
    row_of = np.full(len(listed), -1)
    row_of[rows_of(data.names, listed.tolist(), name)] = np.arange(len(data))
    row_of, matrix = row_of[which], _empty_matrix(len(data), name, reader)
    log.info("%s: each score is read as a %s%s", name, file.direction, ", and negated" * (file.direction != "distance"))

    def two_scores(probe: int, reference: int) -> InputError:
        return file.error(f"it has two different scores for {data.names[probe]} against {data.names[reference]}")

    for block in file.blocks():
        wanted = ((pairs := row_of[block.images]) >= 0).all(axis=0)
        rows, columns = pairs[:, wanted]
        before, distances = matrix[rows, columns], file.distances(block.scores[wanted])
        matrix[rows, columns] = distances
        for k in np.flatnonzero((matrix[rows, columns] != distances) | (before < distances) | (before > distances))[:1]:
            raise two_scores(rows[k], columns[k])
    for top in range(0, len(matrix), _TILE):
        for left in range(0, len(matrix), _TILE):
            tile = matrix[top : top + _TILE, left : left + _TILE]
            mirrored = matrix[left : left + _TILE, top : top + _TILE].T
            np.copyto(tile, mirrored, where=np.isnan(tile))
            differs = ~np.isclose(tile, mirrored, _ROUNDING, _ROUNDING / 10) & ~np.isnan(mirrored)
            for row, column in np.argwhere(differs)[:1]:
                raise two_scores(top + row, left + column)
    return matrix


def _empty_matrix(count: int, name: str, reader: Reader) -> Array:
    size = 8 * count * count
    if reader.run.allowance(2 * size) == 2 * size:
        reader.run = reader.run.less(size)
        return np.full((count, count), np.nan)
    require_disk(Path(tempfile.gettempdir()), size, f"the matrix of {name}")
    with tempfile.TemporaryFile() as file:
        matrix = np.memmap(file, float, "w+", shape=(count, count))
    matrix.fill(np.nan)
    return matrix
