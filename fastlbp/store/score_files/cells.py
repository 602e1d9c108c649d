"""One line of a score file as cells, and one cell as a number."""

import csv
import math
import re

from fastlbp.errors import InputError

_NUMBER = re.compile(r"[-+−]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_NO_SCORE = {"", "none", "null", "na", "n/a", "#n/a"}
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_MARKS = dict.fromkeys(("true", "yes", "same", "genuine", "match", "mated", "target", "client"), True)
_MARKS |= dict.fromkeys(("false", "no", "different", "impostor", "imposter"), False)
_MARKS |= dict.fromkeys(("nonmatch", "nonmated", "nontarget"), False)


def split(line: str, delimiter: str) -> list[str]:
    """A space as the delimiter stands for any run of blanks."""
    line = " ".join(line.split()) if delimiter == " " else line.replace("\r", "").rstrip("\n")
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error as error:
        raise InputError(str(error)) from None


def width(cells: list[str]) -> int:
    """Without the empty cells at the end."""
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


def is_comment(cell: str) -> bool:
    """Of a line's first cell. A spreadsheet's #DIV/0! or #N/A is none."""
    return cell.startswith("#") and not re.fullmatch(r"#[A-Z/0]+[!?]|#N/A", cell)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_score(cell: str) -> bool:
    return is_number(cell) or cell.lower() in _NO_SCORE


def may_be_thousands(cell: str) -> bool:
    return bool(_THOUSANDS.fullmatch(cell))


def score(cell: str, point: str) -> float:
    """NaN for a pair that has none."""
    if not is_score(cell):
        raise InputError(f"the score {cell[:40]!r} is not a plain number")
    if point not in cell and may_be_thousands(cell):
        raise InputError(f"{cell} may be thousands or a decimal: write scores with a point, and no other separator")
    return _value(cell) if is_number(cell) else math.nan


def _value(number: str) -> float:
    return float(number.replace(",", ".").replace("−", "-"))


def mark(cell: str) -> bool | None:
    """Whether it says that a pair is genuine; None if it says neither."""
    if is_number(cell):
        return {1.0: True, 0.0: False, -1.0: False}.get(_value(cell))
    return _MARKS.get(re.sub(r"[ _-]", "", cell.lower()))
