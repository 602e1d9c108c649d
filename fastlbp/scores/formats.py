"""What each column of a text file of scores holds, by `columns=`, by its header, or by a documented format.

The first rows are looked at only to tell which documented format they fit. If they fit none, or two, the user is asked.
"""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from fastlbp.datasets import tables
from fastlbp.datasets.listing import printable, some
from fastlbp.datasets.tables import (
    BLANKS,
    GENUINE_HEADINGS,
    IMAGE_HEADINGS,
    Row,
    Table,
    filled_width,
    headed,
    number_in,
    says_genuine,
)
from fastlbp.errors import InputError
from fastlbp.keywords import advice

NO_SCORE = {"", "none", "null", "na", "n/a", "#n/a", "<na>"}

_METRIC = "euclid(?:ean)?|l[12]|hamming|manhattan|cityblock|chi(?:2|square)"
_DISTANCE = f"(?:[a-z0-9]*(?:distance|dist|dissimilarity)s?|{_METRIC})(?:score)?"
_SIMILARITY = "(?:[a-z0-9]*(?:similarity|similarities|sim)s?|llr|ncc|correlation)(?:score)?"
_SCORE_HEADINGS = (
    f"(?:match|matching|comparison|cos|cosine|{_METRIC})?"
    "(?:(?:distance|dist|(?:dis)?similarity|sim)s?)?(?:scores?)?(?<=..)(?<!match)(?<!matching)(?<!comparison)"
    "|llr|ncc|correlation",
    f"(?!probe|bioref|gallery|.*quality)(?:[a-z0-9]*scores?|{_DISTANCE}|{_SIMILARITY})",
)
_ATTACK_HEADINGS = ("(?:probe)?attacktype",)
# Rows that differ under such a heading come from different experiments, so they have no threshold in common.
_SET_HEADINGS = (
    "(?:method|system|algo?(?:rithm)?|approach|technique|matcher|comparator|classifier|net(?:work)?|backbone"
    "|arch(?:itecture)?|descriptor|features?(?:extractor)?|extractor|(?:distance)?(?:metric|measure)|variant"
    "|config(?:uration)?|experiment|run|epoch|checkpoint|database|dataset|db|band|spectrum|wavelength)"
    "(?:s|id|name|type|version|label)?|model(?:name|type|version)?",
)
# From the surest heading to the least sure. bob had `reference_id` before it had `subject_id`.
_IDENTITY_HEADINGS = ("subjectid", "referenceid", "(?:identity|subject|person|user|class)(?:id)?")
_ID_HEADINGS = ("id", "label")  # of people or of images

_MADE_UP_HEADINGS = (("", 0), ("V", 1), ("X", 1), ("Var", 1), ("Column", 1))  # by pandas, R, MATLAB and Excel
_MOST_COLUMNS = 5  # in a list whose lines hold a score among other numbers
_LIKE_A_NUMBER = re.compile(r"[-+−]?[.,]?\d\S*")

Pair = tuple[int, int]  # the probe's column, and the reference's

log = logging.getLogger("fastlbp")


class Layout(NamedTuple):
    """The role of each column that is used."""

    format: str
    scores: Sequence[int]  # one column, or all those of a matrix
    direction: str = "similarity"
    identities: Pair | None = None
    names: Pair | None = None
    mark: int | None = None  # says whether the pair is genuine
    attack: int | None = None  # is filled where the probe is a presentation attack
    probe: int | None = None  # the probe's label in bob's formats without a header
    may_number_images: bool = False  # the identities have a heading such as probe_id
    sets: Sequence[int] = ()  # say which method or database a score belongs to


def ask_for_columns(problem: str, example: str = "genuine,-,-,score") -> InputError:
    how = advice(f'Name the columns in a header or, to rate the file, as in columns="{example}" (a dash skips one)')
    return InputError(f"{problem}. {how}")


def column_names(columns: str | Sequence[str]) -> Row:
    """Check `columns=`, and give it as a header."""
    names = [name.strip() for name in (columns.split(",") if isinstance(columns, str) else columns)]
    used = _known_places(names).union(headed(names, _SET_HEADINGS))
    if unknown := [repr(name) for place, name in enumerate(names) if place not in used and name != "-"]:
        raise InputError(
            f"columns= cannot use {some(unknown)}. It takes score, distance or similarity; genuine; probe_identity "
            "with reference_identity; probe with reference, for the names of images; attack_type; method; "
            "and - for the rest"
        )
    if not headed(names, _SCORE_HEADINGS):
        raise InputError(advice("columns= must name one column as score, distance or similarity"))
    return names


def recognise(path: Path, is_list: bool, columns: Row | None) -> tuple[Table, Layout]:
    """Find the table in a file, and its layout. A list has pairs of one kind, so only its scores are read."""
    table = _find_table(tables.open_table(path), is_list, columns)
    titles = [str(line) for line in table.first_rows if line < table.start][: -1 if table.header else None]
    if titles:
        log.info("%s: lines passed over as a title: %s", printable(str(path)), some(titles))
    if columns:
        layout = _by_header(table, columns, is_list, repeats_score=is_list)
    elif table.header and not _is_numbered(table.header):
        layout = _by_header(table, table.header, is_list, repeats_score=False)
    else:
        # pandas leaves the heading of its index empty.
        places = [k for k in range(table.width) if (table.header[k] if table.header else any(_cells(table, k)))]
        layout = _list_layout(table, places) if is_list or len(places) == 1 else _by_place(table, places)
    return table, layout


def decimal_mark(table: Table, layout: Layout) -> str:
    """Give the decimal mark. It is a comma only where some score proves that."""
    cells = [cell for place in layout.scores for cell in _cells(table, place)]
    tables.refuse_thousands(cells)
    return "," if any("," in cell and not tables.may_be_thousands(cell) for cell in cells) else "."


def _is_number(cell: str) -> bool:
    return number_in(cell) is not None


def _is_score(cell: str) -> bool:
    return _is_number(cell) or cell.lower() in NO_SCORE


def _has_fraction(cell: str) -> bool:
    value = number_in(cell)
    return value is not None and math.isfinite(value) and not value.is_integer()


def _cells(table: Table, place: int) -> Row:
    return [row[place] for row in table.sample]


def _is_numbered(header: Sequence[str]) -> bool:
    """Say whether a program made this header up for columns without names. An index may come first."""
    headings = list(header[header[0] == "" :]) if len(header) > 1 else []
    made_up = ([f"{word}{first + place}" for place in range(len(headings))] for word, first in _MADE_UP_HEADINGS)
    return bool(headings) and headings in made_up


def _find_table(file: Table, is_list: bool, columns: Row | None) -> Table:
    def is_row(cells: Row, separator: str) -> bool:
        if separator == BLANKS and any(re.search("[;|]|,$", c) or ("," in c and not _is_number(c)) for c in cells):
            return False
        fits = filled_width(cells) <= len(columns) <= len(cells) if columns else is_list or filled_width(cells) > 1
        return fits and any(map(_is_number, cells))

    table = tables.find_header(file, _is_header)
    if not table or _has_rows_above_header(table):
        table = tables.find_rows(file, is_row, _is_title)
    elif columns and table.width != len(columns):
        table = None
    first = f"; its first line is {next(iter(file.first_lines.values()))[:60]!r}" if file.first_lines else ""
    if columns:
        if not table:
            raise InputError(f"it has no rows of scores with the {len(columns)} cells that columns= names{first}")
        return replace(table, width=len(columns))
    if not table:
        if is_list:
            raise InputError(f"it holds no scores{first}")
        return _find_table(file, True, None)  # it may be one of two lists
    if table.separator == "," and table.sample[:1] == [["0", "1"]] and not table.header:
        raise ask_for_columns('its first line, "0,1", may be a pair or the header of pandas', "genuine,score")
    if table.width == 1 and table.header and any("," in row[0] for row in table.sample):
        # Under two headings, such as "pair,lobp", the comma is no decimal mark.
        header = tables.split_line(file.first_lines[max(n for n in file.first_lines if n < table.start)], ",")
        if filled_width(header) == 2:
            return replace(table, separator=",", width=2, header=tuple(header[:2]))
    return table


def _is_header(cells: Row, below: Row, separator: str) -> bool:
    if _is_numbered(cells):
        return separator != BLANKS and (cells != ["0", "1"] or "." in "".join(below))
    if any(map(_is_number, cells)) or not (scores := headed(cells, _SCORE_HEADINGS)):
        return False
    has_other_headings = len(_known_places(cells)) > 1
    if separator == BLANKS:  # so are the words of a title, such as "Scores of LOBP"
        fits = len(below) == len(cells) and (has_other_headings or cells[0].lower() != "scores")
    elif has_other_headings:
        fits = bool(below) and (len(below) > 1 or not _is_number(below[0]))
    else:
        fits = filled_width(below) <= len(cells) and scores[0] < len(below)
    return fits and (has_other_headings or _is_score(below[scores[0]]))


def _has_rows_above_header(table: Table) -> bool:
    """A comment among the rows, such as "# scores", can look like a header."""
    above = [list(filter(None, row)) for line, row in table.first_rows.items() if line < table.start - 1]
    return any(all(map(_is_number, row)) or (len(row) == table.width and any(map(_has_fraction, row))) for row in above)


def _is_title(cells: Row, width: int) -> bool:
    """A faulty row of scores is no title: it is read, and refused with its line number."""
    filled = list(filter(None, cells))
    if all(_is_score(cell) or cell.startswith("#") for cell in filled) or max(map(len, filled)) > tables.MAX_CELL:
        return False
    if len(filled) < width:
        lacks_only_the_score = len(cells) >= width and len(filled) == width - 1 > 1 and bool(cells[0])
        return not (lacks_only_the_score or (len(filled) > 2 and _has_fraction(filled[-1])))
    is_like_a_row = any(_is_score(cell) or _LIKE_A_NUMBER.fullmatch(cell) for cell in filled)
    return not (_has_fraction(filled[-1]) if len(filled) > width else is_like_a_row)


def _known_places(header: Sequence[str]) -> set[int]:
    single = (_SCORE_HEADINGS, GENUINE_HEADINGS, _ATTACK_HEADINGS)
    pairs = (_IDENTITY_HEADINGS + _ID_HEADINGS, IMAGE_HEADINGS)
    places = {place for forms in single for place in headed(header, forms)}
    return places.union(*(tables.headed_pair(header, headings) or () for headings in pairs))


def _only(header: Sequence[str], forms: Sequence[str], role: str) -> int | None:
    if len(places := headed(header, forms)) > 1:
        raise ask_for_columns(f"the columns {some(header[place] for place in places)} could each be {role}")
    return places[0] if places else None


def _image_columns(table: Table) -> Pair | None:
    places = [place for row in table.sample[:1] for place, cell in enumerate(row) if tables.is_image_name(cell)]
    return (places[0], places[1]) if len(places) == 2 else None


def _by_header(table: Table, header: Sequence[str], is_list: bool, repeats_score: bool) -> Layout:
    mark = None if is_list else _only(header, GENUINE_HEADINGS, "the one that marks genuine pairs")
    names = tables.headed_pair(header, IMAGE_HEADINGS)
    if (images := _image_columns(table)) and set(images) != set(names or ()):
        names = images
    if repeats_score:
        scores = headed(header, _SCORE_HEADINGS)
    elif (score := _only(header, _SCORE_HEADINGS, "the score")) is not None:
        scores = [score]
    else:
        # A single column, a mark and a score, and two paths and a score are formats that allow any heading there.
        *others, last = [place for place, heading in enumerate(header) if heading]
        if headed(header, ["genuines?"]) and headed(header, ["impost[oe]rs?"]):
            raise InputError("its genuine and impostor scores stand side by side; save each column as a list")
        if others not in ([], [mark], list(images or ())) or (others and last in _known_places(header)):
            raise ask_for_columns(f"none of its columns is headed score, distance or similarity: {some(header)}")
        scores = [last]

    layout = Layout("pyeer", scores)
    if not is_list:
        layout = _with_pairs(table, header, Layout("two columns", scores, names=names, mark=mark))
    used = {*scores, *(layout.names or ()), *(layout.identities or ())}
    layout = layout._replace(sets=[place for place in headed(header, _SET_HEADINGS) if place not in used])
    for direction, form in (("distance", _DISTANCE), ("similarity", _SIMILARITY)):
        if headed([header[scores[0]]], [form]):
            return layout._replace(direction=direction)
    return layout


def _with_pairs(table: Table, header: Sequence[str], layout: Layout) -> Layout:
    """Add the columns that say whose images a pair compares."""
    layout = layout._replace(attack=_only(header, _ATTACK_HEADINGS, "the type of attack"))
    if identities := tables.headed_pair(header, _IDENTITY_HEADINGS):
        # Beside the identities, a column such as "label" may hold anything.
        has_mark = layout.mark is not None and None not in map(says_genuine, _cells(table, layout.mark))
        return layout._replace(format="bob csv", identities=identities, mark=layout.mark if has_mark else None)
    ids = tables.headed_pair(header, _ID_HEADINGS)
    if ids and layout.mark is None and set(ids) != set(layout.names or ()):
        return layout._replace(format="bob csv", identities=ids, may_number_images=True)
    return layout._replace(format="table", direction="distance") if layout.names else layout


def _by_place(table: Table, places: list[int]) -> Layout:
    """Tell the format of a file without a header from the order of its columns."""
    images = _image_columns(table)
    marks = [place for place in places if None not in map(says_genuine, _cells(table, place))]
    *others, last = places
    if len(places) == 2 and marks == [last]:
        return Layout("two columns", others, mark=last)
    if len(places) == 2:
        return Layout("two columns", [last], mark=others[0])
    if len(places) == 3 and (images is None or last not in images):
        return Layout("table", [last], "distance", names=(others[0], others[1]))
    # In bob's four columns, only the third is a path and none is a word such as "target".
    words = [place for place in marks if not any(map(_is_number, _cells(table, place)))]
    if len(places) == 4 and (mark := next((place for place in (marks if images else words)), None)) is not None:
        rest = [place for place in places if place != mark and place not in (images or ())]
        names = images or (rest[0], rest[1])
        return Layout("table", rest[-1:], "distance", names=names, mark=mark)
    if len(places) == 4 and not images:
        claimed, real, probe = others
        return Layout("four columns", [last], identities=(real, claimed), probe=probe)
    if len(places) == 5 and images in (None, (others[1], others[3])):
        claimed, model, real, probe = others
        return Layout("five columns", [last], identities=(real, claimed), names=(probe, model), probe=probe)
    raise ask_for_columns(f"its {len(places)} columns are in no known order")


def _list_layout(table: Table, places: list[int]) -> Layout:
    """Lay out a list without a header. Its lines end in the score, or it is a row or a matrix of scores alone."""
    if len(places) == 1:
        if _may_be_two_numbers(_cells(table, places[0])):
            problem = f"{table.sample[0][places[0]]} may be a decimal, or a number and its score"
            raise InputError(f"{problem}. " + advice('Give columns="score" for decimals, or else columns="-,score"'))
        return Layout("pyeer", places)
    if is_long_row(table):
        return Layout("pyeer", places[:-1])  # the last cell of what was read may be cut short
    numbers = [place for place in places if all(map(_is_score, _cells(table, place)))]
    fractions = [place for place in numbers if any(map(_has_fraction, _cells(table, place)))]
    is_one_row, is_wide = len(table.sample) == 1, len(places) > _MOST_COLUMNS
    if numbers == places and is_one_row and (is_wide or fractions != places[-1:]):
        return Layout("pyeer", places)
    # Whole numbers could also be ids and labels, and then some column stays the same or counts up.
    are_whole_scores = is_wide and not fractions and not any(_is_sorted(_cells(table, place)) for place in places)
    if numbers == places and is_wide and (fractions == places or are_whole_scores):
        return Layout("pyeer", places)
    if set(numbers) <= {places[-1]} or fractions == places[-1:]:
        return Layout("pyeer", places[-1:])
    raise ask_for_columns(
        f"its lines hold {len(numbers)} numbers, of which any or all could be scores",
        ",".join(["-"] * min(len(places) - 1, _MOST_COLUMNS) + ["score"]),
    )


def is_long_row(table: Table) -> bool:
    """Say whether the scores stand on a line that is too long to be read at once."""
    return len(table.first_lines.get(table.start, "")) >= tables.MAX_LINE


def _is_sorted(cells: Row) -> bool:
    values = [number_in(cell) or 0.0 for cell in cells]
    return len(values) > _MOST_COLUMNS and values == sorted(values)


def _may_be_two_numbers(cells: Row) -> bool:
    """Say whether lines such as 7,45 may be a row number or a label and then a whole score, and not decimals."""
    if len(cells) < 3 or not all(re.fullmatch(r"-?\d{1,9},[1-9]\d{0,5}", cell) for cell in cells):
        return False
    firsts = [int(cell.partition(",")[0]) for cell in cells]
    counts_up = firsts == list(range(firsts[0], firsts[0] + len(cells)))
    return counts_up or (any(firsts) and firsts == sorted(firsts) and not _is_sorted(cells))
