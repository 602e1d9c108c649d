"""Tables for a terminal, CSV and LaTeX. In each of these, a user's text stays text."""

import csv
import io
import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from decimal import ROUND_FLOOR, Context
from itertools import groupby
from typing import Any, NamedTuple

from fastlbp.methods import METHODS

Row = dict[str, Any]  # the cells by their headings. Each is text, a whole number or an `Estimate`

TAR_HEADING = "TAR at FAR"

_PAPER_NAMES = {name: title for name, (_, title) in METHODS.items()} | {"fusion": "Fusion"}
_THRESHOLD_DIGITS = 7
_MOST_ZEROS = 12  # a number that needs more zeros is written with an exponent
_COLUMN_POINTS, _PAGE_POINTS = 229, 469  # the widths in LaTeX's two-column article
_PADDING_POINTS = 3  # on each side of a cell
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*`"}  # after \\, these would be read as arguments
    | {chr(code): " " for code in (*range(32), *range(127, 160))}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$", "′": "$'$"}
    | {"†": r"$\dagger$", '"': r"\texttt{\char34}"}
    | {letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)}
)
_IN_EVERY_FONT = "ßøØæÆœŒłŁı×±°µ²³–—‘’“”"
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")


class Number(str):
    """A cell that a spreadsheet may read as a number."""


class Best(Number):
    """The best number of its column."""

    mark = "*"


class Tied(Number):
    """A number that differs from the best by no more than chance."""

    mark = "†"


class Name(str):
    """A cell that names a method. LaTeX and HTML write "LOBP", while CSV and the terminal keep "lobp" for scripts."""


class Estimate(NamedTuple):
    """A rate with its 95% interval. It is one cell on a terminal, and three cells in a file."""

    rate: float
    interval: Sequence[float] | None

    def __str__(self) -> str:
        return percent(self.rate) + (f" [{', '.join(map(percent, self.interval))}]" if self.interval else "")


def method_in(label: str) -> str:
    """Give the method that a label starts with, such as "lobp" for "lobp block=32, PCA"."""
    first = re.split(r"[ ,]", label)[0]
    return first if first in _PAPER_NAMES else label.partition(", ")[0]


def typeset(label: str) -> str:
    """Write a label as a paper would, so that "lobp, PCA" becomes "LOBP, PCA"."""
    method = method_in(label)
    return _PAPER_NAMES.get(method, method) + label.removeprefix(method)


def percent(rate: float) -> str:
    """Write a rate with three decimals, or with more if it is very small."""
    if math.isnan(rate):
        return "none"
    return f"{100 * rate:.3f}%" if rate == 0 or abs(rate) >= 1e-4 else f"{100 * rate:#.2g}%"


def percentage(rate: float | None) -> Number:
    """Give the cell of a rate in per cent. It is empty if there is no rate."""
    return Number("" if rate is None or math.isnan(rate) else percent(rate).removesuffix("%"))


def distance_text(value: float) -> str:
    """Round a distance down, so that a threshold that is copied from the screen is never too lenient."""
    if not math.isfinite(value):
        return "none"
    number = Context(prec=_THRESHOLD_DIGITS, rounding=ROUND_FLOOR).create_decimal(repr(float(value))).normalize()
    return f"{number:f}" if abs(number.adjusted()) <= _MOST_ZEROS else f"{number:e}"


def aligned(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> str:
    from tabulate import tabulate

    return tabulate(rows, headers, disable_numparse=True)


def terminal_table(rows: Sequence[Row], **renamed: str) -> str:
    """Lay out rows for reading: the % sign moves from the heading into the cells, and thousands get commas."""

    def shown(heading: str, cell: Any) -> str:
        if heading.endswith(" (%)") and isinstance(cell, Number):
            return f"{cell}%" if cell else "none"
        return f"{cell:,}" if isinstance(cell, int) else str(cell)

    headers = list(dict.fromkeys(heading for row in rows for heading in row))
    cells = [[shown(heading, row.get(heading, "")) for heading in headers] for row in rows]
    return aligned(cells, [renamed.get(heading, heading).removesuffix(" (%)") for heading in headers])


def _file_cells(row: Row) -> dict[str, str]:
    cells: dict[str, str] = {}
    for heading, cell in row.items():
        if isinstance(cell, Estimate):
            low, high = cell.interval or (None, None)
            cells |= {heading: percentage(cell.rate), "Low": percentage(low), "High": percentage(high)}
        else:
            cells[heading] = cell if isinstance(cell, str) else Number(cell)
    return cells


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not isinstance(text, Number)
    return "'" + text if is_formula else text


class Table(NamedTuple):
    name: str  # of its files
    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False  # the page shows a folded table on request, and a terminal leaves it out

    @classmethod
    def of(cls, name: str, caption: str, rows: Sequence[Row], folded: bool = False) -> "Table":
        """Make a table with a column for every heading in the rows. A cell that a row lacks stays empty."""
        cells = list(map(_file_cells, rows))
        headers = list(dict.fromkeys(heading for row in cells for heading in row))
        return cls(name, caption, headers, [[row.get(one, Number()) for one in headers] for row in cells], folded)

    @property
    def numeric(self) -> list[bool]:
        return [all(isinstance(row[column], Number) for row in self.rows) for column in range(len(self.headers))]

    @property
    def typeset(self) -> list[list[str]]:
        """The headers and then the rows, with the methods named as in a paper."""
        rows = (self.headers, *self.rows)
        return [[typeset(cell) if isinstance(cell, Name) else cell for cell in row] for row in rows]

    def text(self) -> str:
        return f"{self.caption}\n{aligned(self.rows, self.headers)}"

    def csv(self) -> str:
        # Quotes keep a cell whole in a spreadsheet that also splits at semicolons or tabs.
        writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
        writer.writerows(map(spreadsheet_text, row) for row in (self.headers, *self.rows))
        return text.getvalue()

    def latex(self) -> str:
        """Write a `tabular` that needs no package."""
        header, *rows = map(_latex_row, self.typeset)
        columns = "".join("r" if numeric else "l" for numeric in self.numeric)
        start = [f"% {_latex_text(self.caption)}", rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline"]
        return "\n".join([*start, *rows, r"\hline", r"\end{tabular}", ""])


class PaperTable(Table):
    """A table to paste into a paper. Its rows are grouped by their first cell, and an empty cell becomes a dash."""

    def _caption_with(self, legend: str) -> str:
        has_best = any(isinstance(cell, Best) for row in self.rows for cell in row)
        return f"{self.caption} {legend}" if has_best else self.caption

    def text(self) -> str:
        rows = [[(cell or "-") + getattr(cell, "mark", "") for cell in row] for row in self.rows]
        return f"{aligned(rows, self.headers)}\n{textwrap.fill(self._caption_with('* marks the best.'), 100)}"

    def latex(self) -> str:
        """Write a float with its caption. It needs only the package booktabs."""
        (_, *headers), *rows = self.typeset
        # To keep the columns narrow, the FARs share one heading, and the caption says that rates are in per cent.
        fars = [place for place, header in enumerate(headers) if header.startswith(TAR_HEADING)]
        headers = [header.removeprefix(f"{TAR_HEADING} ").removesuffix(" (%)") for header in headers]
        environment, names = _latex_layout([headers, *(row[1:] for row in rows)], fars)
        lines = [
            r"% This table needs \usepackage{booktabs}.",
            rf"\begin{{{environment}}}[tb]",
            r"\centering",
            rf"\caption{{{_latex_text(self._caption_with('The best is in bold.'))}}}",
            rf"\label{{tab:{self.name}}}",
            rf"\smallskip\small\setlength{{\tabcolsep}}{{{_PADDING_POINTS}pt}}",
            r"\begin{tabular}{@{}" + names + "r" * (len(headers) - 1) + "@{}}",
            r"\toprule",
        ]
        if fars:
            lines.append("& " * fars[0] + rf"\multicolumn{{{len(fars)}}}{{c}}{{{TAR_HEADING}}} \\")
            lines.append(rf"\cmidrule(l){{{fars[0] + 1}-{fars[-1] + 1}}}")
        lines.append(_latex_row(headers))
        start = "" if names == "l" else r"\raggedright "
        for title, group in groupby(rows, lambda row: row[0]):
            lines.append(r"\midrule")
            if rows[0][0] != rows[-1][0]:
                lines.append(rf"\multicolumn{{{len(headers)}}}{{@{{}}l}}{{\itshape {_latex_text(title)}}} \\")
            lines += [start + _latex_row([cell or "–" for cell in row[1:]]) for row in group]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", rf"\end{{{environment}}}", ""])


def _latex_layout(rows: Sequence[Sequence[str]], fars: Sequence[int]) -> tuple[str, str]:
    """Choose the float and the type of its first column, so that the table fits a page with two columns.

    The names in the first column are wrapped if need be. If that is not enough, the table spans the page.
    """
    widths = [max(map(_points_wide, column)) + 2 * _PADDING_POINTS for column in zip(*rows, strict=True)]
    numbers = sum(widths[1:])
    if fars:  # their heading can be wider than they are
        numbers += max(0, _points_wide(TAR_HEADING) - sum(widths[place] for place in fars))
    longest_word = max(_points_wide(word) for row in rows for word in row[0].split())
    spans = numbers + longest_word > _COLUMN_POINTS
    environment, width = ("table*", _PAGE_POINTS) if spans else ("table", _COLUMN_POINTS)
    wraps = longest_word <= width - numbers < max(_points_wide(row[0]) for row in rows)
    return environment, rf"p{{{1 - numbers / width:.2f}\linewidth}}" if wraps else "l"


def _points_wide(text: str) -> int:
    """Estimate the width of a text in the size \\small."""
    return sum(7 if letter.isupper() else 3 if letter in " .il" else 5 for letter in text) + 2 * isinstance(text, Best)


def _latex_row(cells: Sequence[str]) -> str:
    forms: dict[type, str] = {Best: r"\textbf{%s}", Tied: r"%s\rlap{$^\dagger$}"}
    return " & ".join(forms.get(type(cell), "%s") % _latex_text(cell) for cell in cells) + r" \\"


def _latex_text(text: str) -> str:
    escaped = unicodedata.normalize("NFC", text).translate(_LATEX).replace("--", "-{}-{}")
    return re.sub(r"[^ -~]", lambda match: _latex_character(match[0]), escaped)


def _latex_character(character: str) -> str:
    """Give pdfLaTeX the number of a character that it lacks. XeLaTeX and LuaLaTeX get the character itself."""
    is_latin = character < "ƀ" and _ACCENTED.fullmatch(unicodedata.normalize("NFD", character))
    if is_latin or character in _IN_EVERY_FONT:
        return character
    return rf"{{\ifdefined\Umathchar {character}\else [U+{ord(character):04X}]\fi}}"
