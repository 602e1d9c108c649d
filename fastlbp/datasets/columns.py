"""Which columns of a manifest say what, by their headings and by their values."""

import logging
import posixpath
import re
from typing import NamedTuple

from fastlbp.captures.decoding.files import EXTENSIONS
from fastlbp.datasets.labels import MISSING, Labelled, labelled
from fastlbp.datasets.listing import some
from fastlbp.datasets.sessions import session_order
from fastlbp.datasets.vocabulary import Part, part_named
from fastlbp.errors import InputError

IMAGE = rf"\.(?:{'|'.join(sorted(EXTENSIONS))})"

_ID = "(?:id|no|nr|num|number|index|idx|code|label|name)"
_PERSON = "(?:subject|subj|person|participant|user|volunteer|individual|client|patient)"
_PICTURE = "(?:image|img|photo|picture|pic|roi)"

# The headings of each role, from the surest to the least sure. A plural is as good.
_HEADINGS = {
    "path": ("path", f"{_PICTURE}?(?:file)?(?:name|path)?(?<!^name)", "(?:rel|relative|full|abs)path|f(?:name|path)"),
    "identity": (
        "identity",
        f"label|class|id|{_PERSON}{_ID}?",
        f"(?:identity|class|label){_ID}|[psu]id|referenceid|identities|classes",
        f"(?:palm|hand|finger){_ID}",
        "name|target|palm",
    ),
    "session": ("session", "sessionid|capturesession|visit", f"(?:session|sess|visit){_ID}?", "(?:session|visit)date"),
    "side": ("side", "hand|handside|lr|leftright"),
    # These tell a person's hands or fingers apart, whatever their values.
    "finger": (
        f"(?:finger|digit|palm|hand)(?:{_ID}|type|position)?|whichhand|laterality|(?:is)?(?:left|right)(?:hand)?",
    ),
    "band": ("band|spectrum|wavelength(?:nm)?",),
}
_NOT_THE_HAND = re.compile("handed|dominan|prefer|writing|camera|light|rotat|tilt|shift|direction|eye")
_OF_THE_HAND = re.compile("hand|palm|side|aspect|finger")
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[/.-]\w{1,9}[/.-]\d{2,4}")

log = logging.getLogger("fastlbp")


class Table(NamedTuple):
    header: list[str]
    rows: dict[int, list[str]]  # by line number


class _Column(NamedTuple):
    heading: str
    cells: list[str]
    lines: list[int]


def plain_heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def names_column(heading: str, role: str | None = None) -> bool:
    """Whether `heading` is one for `role`, or for any role."""
    return any(_rank(heading, each) is not None for each in ([role] if role else _HEADINGS))


def label_by_columns(table: Table, need_paths: bool) -> Labelled:
    """The names, labels, capture sessions and sides in `table`."""
    if not table.rows:
        raise InputError("the manifest lists no images")
    lines = list(table.rows)
    columns = [
        _Column(heading, [row[k] for row in table.rows.values()], lines) for k, heading in enumerate(table.header)
    ]
    path = _path_column(columns, need_paths)
    columns = [column for column in columns if column is not path]
    identity = _identity_column(columns)
    columns = [column for column in columns if column is not identity and any(column.cells)]
    session = _one("session", _surest("session", columns))
    columns = [column for column in columns if column is not session]

    names = _paths(path) if path else None
    identities = _values("identity", identity)
    found = labelled(names, identities, _sessions(session) if session else [], _parts(columns, identities))
    for column in _surest("band", columns):
        if _splits(found.labels.tolist(), column.cells):
            log.warning("The column %s has several bands for one hand, and they are pooled", column.heading)
    return found


def _rank(heading: str, role: str) -> int | None:
    plain = plain_heading(heading)
    ranks = (k for k, form in enumerate(_HEADINGS[role]) if re.fullmatch(f"(?=..)(?:{form})s?", plain))
    return next(ranks, None)


def _surest(role: str, columns: list[_Column]) -> list[_Column]:
    ranks = [_rank(column.heading, role) for column in columns]
    best = min((rank for rank in ranks if rank is not None), default=-1)
    return [column for column, rank in zip(columns, ranks, strict=True) if rank == best]


def _one(role: str, columns: list[_Column]) -> _Column | None:
    """The first of `columns`, if all of them put the rows into the same groups."""
    groups = {len(set(column.cells)) for column in columns}
    together = len(set(zip(*(column.cells for column in columns), strict=True)))
    if len(columns) > 1 and (groups != {together} or together == len(columns[0].cells)):
        raise InputError(
            f"the columns {some(column.heading for column in columns)} could each be the {role}; "
            f'call exactly one of them "{role}"'
        )
    return columns[0] if columns else None


def _path_column(columns: list[_Column], needed: bool) -> _Column | None:
    images = [column for column in columns if re.search(f"{IMAGE}$", column.cells[0], re.IGNORECASE)]
    found = _surest("path", images) or _surest("path", columns) or (images if needed else [])
    if len(found) > 1:  # a file's name beside its path
        longest = max(found, key=lambda column: len(column.cells[0]))
        found = [c for c in found if c is longest or not all(map(str.endswith, longest.cells, c.cells))]
    if needed and not found:
        raise InputError('no column holds the names of images; call one "path"')
    return _one("path", found)


def _identity_column(columns: list[_Column]) -> _Column:
    named = [column for column in columns if names_column(column.heading, "identity")]
    # A "label" that is left or right is a side.
    likely = [
        column
        for column in named
        if _rank(column.heading, "identity") == 0
        or not (_numbers_rows(column) or all(part_named(cell) or not cell for cell in column.cells))
    ]
    if not (column := _one("identity", _surest("identity", likely or named))):
        raise InputError('no column holds the identities; call one "identity"')
    return column


def _numbers_rows(column: _Column) -> bool:
    return plain_heading(column.heading) == "id" and 1 < len(set(column.cells)) == len(column.cells)


def _values(role: str, column: _Column) -> list[str]:
    for line, cell in zip(column.lines, column.cells, strict=True):
        if MISSING.fullmatch(cell):
            raise InputError(f"line {line} has no {role}" + (f", only {cell}" if cell else ""))
        if "\n" in cell:
            raise InputError(f"the {role} that ends on line {line} spans several lines; is a quote left open?")
    return column.cells


def _paths(column: _Column) -> list[str]:
    first: dict[str, int] = {}
    for line, cell in zip(column.lines, _values("path", column), strict=True):
        name = posixpath.normpath(cell.replace("\\", "/"))
        if first.setdefault(name, line) != line:
            raise InputError(f"lines {first[name]} and {line} both list {name}")
    return list(first)


def _sessions(column: _Column) -> list[str]:
    cells = _values("session", column)
    if line := next((n for n, cell in zip(column.lines, cells, strict=True) if _DAY_OR_MONTH_FIRST.fullmatch(cell)), 0):
        try:
            session_order(cells)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
    return cells


def _splits(groups: list[str], values: list[str]) -> bool:
    """Whether some group has more than one value."""
    return len(set(zip(groups, values, strict=True))) > len(set(groups))


def _parts(columns: list[_Column], identities: list[str]) -> list[Part]:
    """The side, finger and aspect of each row, under whichever headings."""
    people = [identity.casefold() for identity in identities]
    parts: list[Part] = [{} for _ in people]
    sources: dict[str, _Column] = {}
    declared = _surest("side", columns)
    for column in declared + [column for column in columns if column not in declared]:
        for kind, values in _said_of_hands(column, people, column in declared).items():
            source = sources.setdefault(kind, column)
            if source is column:
                for part, value in zip(parts, values, strict=True):
                    part[kind] = value
                continue
            taken = [part[kind] for part in parts]
            # A "hand" that is the same in all of a person's rows may be the hand that they write with.
            settled = source in declared and column not in declared and _splits(people, taken)
            if values != taken and not settled:
                raise InputError(
                    f"the columns {source.heading}, {column.heading} could each be the {kind}; remove one of them"
                )
    for column in columns:
        if names_column(column.heading, "finger") and not all(map(part_named, column.cells)):
            hands = [f"{person} {part}" for person, part in zip(people, parts, strict=True)]
            cells = [cell.casefold() for cell in column.cells]
            if _splits(hands, cells) and len(set(zip(hands, cells, strict=True))) < len(hands):
                for part, cell in zip(parts, _values(column.heading, column), strict=True):
                    part["finger"] = f"{part.get('finger', '')} {cell}".strip()
    return parts


def _said_of_hands(column: _Column, people: list[str], declared: bool) -> dict[str, list[str]]:
    heading = plain_heading(column.heading)
    if _NOT_THE_HAND.search(heading):
        return {}
    meanings = {cell: part_named(cell if declared else cell.rstrip("0123456789")) for cell in set(column.cells)}
    named = [meanings[cell] for cell in column.cells]
    said = {}
    for kind in ("side", "finger", "aspect"):
        values = [part.get(kind, "") for part in named]
        known = [(person, value) for person, value in zip(people, values, strict=True) if value]
        splits = len(set(known)) > len(dict(known))
        # A column of remarks, or of sizes L and M, can hold such a word here and there.
        if 2 * len(known) >= len(people) and (splits or declared or _OF_THE_HAND.search(heading)):
            said[kind] = values
        elif splits:
            log.warning("The column %s gives a %s in too few rows, and is not used", column.heading, kind)
    if said or declared:
        for line, cell, part in zip(column.lines, _values(column.heading, column), named, strict=True):
            if not part or ("side" in said and "side" not in part):
                what = "left, right, L or R" if "side" in said or not said else "a finger, palmar or dorsal"
                raise InputError(f"line {line}: the {column.heading} must be {what}, not {cell!r}")
    return said
