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
from fastlbp.datasets.tables import BLANKS, Row, Table, filled_width, headed, headed_pair, number_in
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
_IDENTITY_HEADINGS = ("subjectid", "referenceid", "(?:identity|subject|person|user|class)(?:id)?")
_ID_HEADINGS = ("id", "label")  # these may number people or images

_GENERATED_HEADINGS = (("", 0), ("V", 1), ("X", 1), ("Var", 1), ("Column", 1))  # by pandas, R, MATLAB and Excel
_SENTENCE = re.compile(r"^scores | (?:of|for|from|in|on|with) ", re.IGNORECASE)
_MOST_COLUMNS = 5  # in a list whose lines hold a score among other numbers

log = logging.getLogger("fastlbp")


class Roles(NamedTuple):
    """The places of the columns that are used."""

    format: str
    scores: Sequence[int]  # one column, or all those of a matrix
    direction: str = "similarity"
    identities: Sequence[int] = ()  # the probe's and the reference's
    names: Sequence[int] = ()  # of the probe's image and the reference's
    mark: int | None = None  # says whether the pair is genuine
    attack: int | None = None  # is filled where the probe is a presentation attack
    probe: int | None = None  # the probe's label, in bob's formats without a header
    sets: Sequence[int] = ()  # say which method or database a score belongs to
    may_number_images: bool = False  # the identities have a heading such as probe_id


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


def recognise(path: Path, is_list: bool, columns: Row | None) -> tuple[Table, Roles]:
    """Find the table in a file, and the role of each column. A list holds only genuine or only impostor scores."""
    table = _find_table(tables.open_table(path, streamed=True), is_list, columns)
    if titles := [str(line) for line in table.first_rows if line < table.start - bool(table.header)]:
        log.info("%s: lines passed over as a title: %s", printable(str(path)), some(titles))
    # A column without a heading is the index that pandas writes.
    places = [k for k in range(table.width) if (table.header[k] if table.header else any(table.sample_column(k)))]
    is_list = is_list or len(columns or places) == 1
    if columns and is_list:  # only here may several columns be named as scores
        return table, _by_header(table, columns, headed(columns, _SCORE_HEADINGS), is_list)
    if header := columns or ([] if _is_generated(table.header) else table.header):
        return table, _by_header(table, header, [_score_place(table, header)], is_list)
    return table, Roles("pyeer", _list_scores(table, places)) if is_list else _by_place(table, places)


def decimal_mark(table: Table, roles: Roles) -> str:
    """Give the decimal mark. It is a comma only where some score proves that."""
    cells = [cell for place in roles.scores for cell in table.sample_column(place)]
    tables.refuse_thousands(cells)
    return "," if any("," in cell and not tables.MAY_BE_THOUSANDS.fullmatch(cell) for cell in cells) else "."


def is_long_row(table: Table) -> bool:
    """Say whether the scores stand on a line that is too long to be read at once."""
    return len(table.first_lines.get(table.start, "")) >= tables.MAX_LINE


def _is_number(cell: str) -> bool:
    return number_in(cell) is not None


def _is_score(cell: str) -> bool:
    return _is_number(cell) or cell.lower() in NO_SCORE


def _has_fraction(cell: str) -> bool:
    value = number_in(cell)
    return value is not None and math.isfinite(value) and not value.is_integer()


def _is_generated(header: Row) -> bool:
    """Say whether a program wrote this header for columns without names. An index may come first."""
    headings = header[header[0] == "" :] if len(header) > 1 else []
    numbered = ([f"{word}{first + place}" for place in range(len(headings))] for word, first in _GENERATED_HEADINGS)
    return bool(headings) and headings in numbered


def _find_table(file: Table, is_list: bool, columns: Row | None) -> Table:
    def is_row(cells: Row, separator: str) -> bool:
        if separator == BLANKS and any(re.search("[;|]|,$", c) or ("," in c and not _is_number(c)) for c in cells):
            return False  # the line has another separator
        fits = filled_width(cells) <= len(columns) <= len(cells) if columns else is_list or filled_width(cells) > 1
        return fits and any(map(_is_number, cells))

    table = tables.find_header(file, _has_header) or tables.find_rows(file, is_row, _is_title)
    first = f"; its first line is {next(iter(file.first_lines.values()))[:60]!r}" if file.first_lines else ""
    if columns:
        if not table or (table.header and table.width != len(columns)):
            raise InputError(f"it has no rows of scores with the {len(columns)} cells that columns= names{first}")
        return replace(table, width=len(columns))
    if not table:
        if is_list:
            raise InputError(f"it holds no scores{first}")
        return _find_table(file, True, None)  # it may be one of two lists
    if table.width == 1 and table.header and any("," in cell for cell in table.sample_column(0)):
        # Under two headings, such as "pair,lobp", the comma is not a decimal mark.
        header = tables.split_line(file.first_lines[max(n for n in file.first_lines if n < table.start)], ",")
        if filled_width(header) == 2:
            return replace(table, separator=",", width=2, header=header[:2])
    if table.sample and not headed(table.header, _SCORE_HEADINGS):
        _refuse_ambiguous_rows(table)
    return table


def _refuse_ambiguous_rows(table: Table) -> None:
    first = table.sample[0]
    if table.separator == "," and first == ["0", "1"] and not table.header:
        raise ask_for_columns('its first line, "0,1", may be a pair or the header of pandas', "genuine,score")
    # A title such as "Run 3" can have as many words as the rows have cells.
    has_digits = [any(map(str.isdigit, "".join(row[:-1]))) for row in table.sample]
    if not table.header and first[-1].isdigit() and not has_digits[0] and set(has_digits[1:]) == {True}:
        raise InputError(f"line {table.start} may be a title or a row; if it is a title, put # before it")
    # A line such as 7,45 may also be a row number or a label, and then a whole score.
    cells = table.sample_column(0)
    if table.width == 1 and len(cells) > 2 and all(re.fullmatch(r"-?\d{1,9},[1-9]\d{0,5}", cell) for cell in cells):
        wholes = [int(cell.partition(",")[0]) for cell in cells]
        counts_up = wholes == list(range(wholes[0], wholes[0] + len(cells)))
        if counts_up or (any(wholes) and wholes == sorted(wholes) and not _is_sorted(cells)):
            remedy = advice('Give columns="score" for decimals, or else columns="-,score"')
            raise InputError(f"{cells[0]} may be a decimal, or a number and its score. {remedy}")


def _has_header(table: Table) -> bool:
    header = table.header
    scores = [] if any(map(_is_number, header)) else headed(header, _SCORE_HEADINGS)
    if not (scores or _is_generated(header)) or not table.sample:
        return False
    # A comment among the rows, such as "# scores", is not a header.
    for row in (list(filter(None, row)) for line, row in table.first_rows.items() if line < table.start - 1):
        if all(map(_is_number, row)) or (len(row) == table.width and any(map(_has_fraction, row))):
            return False
    below = table.sample[0]
    if not scores:
        return table.separator != BLANKS and (header != ["0", "1"] or "." in "".join(below))
    if table.separator == BLANKS and len(below) != table.width:
        return False
    if len(_known_places(header)) > 1:
        return len(below) > 1 or not _is_number(below[0])
    # A line with only one known heading may be a title, such as "Scores of LOBP".
    if table.separator == BLANKS and _SENTENCE.search(" ".join(header)):
        return False
    return filled_width(below) <= table.width and scores[0] < len(below) and _is_score(below[scores[0]])


def _is_title(cells: Row, width: int) -> bool:
    """Tell a title from a faulty row of scores, which must be read, and so be refused with its line number."""
    filled = list(filter(None, cells))
    if all(_is_score(cell) or cell.startswith("#") for cell in filled) or max(map(len, filled)) > tables.MAX_CELL:
        return False
    if len(filled) == width:
        return not any(_is_score(cell) or re.fullmatch(r"[-+−]?[.,]?\d\S*", cell) for cell in filled)
    lacks_one_cell = len(cells) >= width and len(filled) == width - 1 > 1 and bool(cells[0])
    return not lacks_one_cell and not (len(filled) > min(width, 2) and _has_fraction(filled[-1]))


def _known_places(header: Row) -> set[int]:
    return {
        *headed(header, _SCORE_HEADINGS),
        *headed(header, tables.GENUINE_HEADINGS),
        *headed(header, _ATTACK_HEADINGS),
        *headed_pair(header, _IDENTITY_HEADINGS + _ID_HEADINGS),
        *headed_pair(header, tables.IMAGE_HEADINGS),
    }


def _only(header: Row, forms: Sequence[str], role: str) -> int | None:
    if len(places := headed(header, forms)) > 1:
        raise ask_for_columns(f"the columns {some(header[place] for place in places)} could each be {role}")
    return places[0] if places else None


def _score_place(table: Table, header: Row) -> int:
    if (score := _only(header, _SCORE_HEADINGS, "the score")) is not None:
        return score
    if headed(header, ["genuines?"]) and headed(header, ["impost[oe]rs?"]):
        raise InputError("its genuine and impostor scores stand side by side; save each column as a list")
    # The score may have any heading where it is the only column, or follows only a mark or only two paths.
    *others, last = [place for place, heading in enumerate(header) if heading]
    is_known_order = others in (headed(header, tables.GENUINE_HEADINGS), _two_images(table))
    if others and (not is_known_order or last in _known_places(header)):
        raise ask_for_columns(f"none of its columns is headed score, distance or similarity: {some(header)}")
    return last


def _holds_marks(table: Table, place: int) -> bool:
    return None not in map(tables.says_genuine, table.sample_column(place))


def _two_images(table: Table) -> list[int]:
    return places if len(places := table.image_places()) == 2 else []


def _by_header(table: Table, header: Row, scores: list[int], is_list: bool) -> Roles:
    roles = Roles("pyeer", scores)
    if not is_list:
        names, images = headed_pair(header, tables.IMAGE_HEADINGS), _two_images(table)
        names = images if images and sorted(names) != images else names
        # Beside a label that holds marks, "same" may be a program's own decision.
        has_label = any(_holds_marks(table, place) for place in headed(header, [tables.LABEL_HEADING]))
        rivals = [tables.TRUTH_HEADING, f"{tables.SAME_HEADING}|{tables.LABEL_HEADING}"]
        mark = _only(header, rivals if has_label else tables.GENUINE_HEADINGS, "the one that marks genuine pairs")
        attack = _only(header, _ATTACK_HEADINGS, "the type of attack")
        roles = Roles("two columns", scores, names=names, mark=mark, attack=attack)
        if identities := headed_pair(header, _IDENTITY_HEADINGS):
            roles = roles._replace(format="bob csv", identities=identities)
        elif mark is None and (ids := headed_pair(header, _ID_HEADINGS)) and set(ids) != set(names):
            roles = roles._replace(format="bob csv", identities=ids, may_number_images=True)
        elif names:
            roles = roles._replace(format="table", direction="distance")
    for direction, form in (("similarity", _SIMILARITY), ("distance", _DISTANCE)):  # "dissimilarity" matches both
        if headed([header[scores[0]]], [form]):
            roles = roles._replace(direction=direction)
    used = {*scores, *roles.names, *roles.identities}
    return roles._replace(sets=[place for place in headed(header, _SET_HEADINGS) if place not in used])


def _by_place(table: Table, places: list[int]) -> Roles:
    """Tell the format of a file without a header from the order of its columns."""
    images = _two_images(table)
    marks = [place for place in places if _holds_marks(table, place)]
    *others, last = places
    if len(places) == 2:
        mark, score = (last, others[0]) if marks == [last] else places
        return Roles("two columns", [score], mark=mark)
    if len(places) == 3 and last not in images:
        return Roles("table", [last], "distance", names=others)
    if len(places) == 4:
        # Without two paths, only a word such as "target" counts as a mark, since bob's identities may be 0 or 1.
        if marks := [place for place in marks if images or not any(map(_is_number, table.sample_column(place)))]:
            rest = [place for place in places if place != marks[0] and place not in images]
            return Roles("table", rest[-1:], "distance", names=images or rest[:2], mark=marks[0])
        if not images:
            claimed, real, probe = others
            return Roles("four columns", [last], identities=(real, claimed), probe=probe)
    if len(places) == 5 and images in ([], others[1::2]):
        claimed, model, real, probe = others
        return Roles("five columns", [last], identities=(real, claimed), names=(probe, model), probe=probe)
    raise ask_for_columns(f"its {len(places)} columns are in no known order")


def _list_scores(table: Table, places: list[int]) -> list[int]:
    """Find the scores of a list without a header. Each line ends in one, or the list is a row or a matrix of them."""
    if is_long_row(table) and len(places) > 1:
        return places[:-1]  # the last cell that was read may be cut short
    columns = {place: table.sample_column(place) for place in places}
    numbers = [place for place in places if all(map(_is_score, columns[place]))]
    fractions = [place for place in numbers if any(map(_has_fraction, columns[place]))]
    if numbers == places and len(places) > _MOST_COLUMNS:
        # Whole numbers could also be ids and labels, but then some column stays the same or counts up.
        are_whole_scores = not fractions and not any(map(_is_sorted, columns.values()))
        if len(table.sample) == 1 or fractions == places or are_whole_scores:
            return places
    if set(numbers) <= {places[-1]} or fractions == places[-1:]:
        return places[-1:]
    if numbers == places and len(table.sample) == 1:
        return places
    example = "-," * min(len(places) - 1, _MOST_COLUMNS) + "score"
    problem = f"its lines hold {len(numbers)} numbers, of which any or all could be scores"
    raise ask_for_columns(f"{problem}. If all are, call each column score, or else the others are left out", example)


def _is_sorted(cells: Row) -> bool:
    values = [number_in(cell) or 0.0 for cell in cells]
    return len(values) > _MOST_COLUMNS and values == sorted(values)
