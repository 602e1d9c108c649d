"""Tables and their cells, for a terminal, CSV and LaTeX. A user's text stays text in all of them."""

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

_TYPESET = {name: title for name, (_, title) in METHODS.items()} | {"fusion": "Fusion"}
_THRESHOLD_DIGITS = 7
_MOST_ZEROS = 12  # a number that needs more is written with an exponent
_FORMULA_STARTS = ("=", "+", "-", "@")
_CAPTION_COLUMNS = 100
_LONGEST_NAME = 18  # characters; a longer one is wrapped, so that the table still fits one of a page's two columns
TAR_HEADING = "TAR at FAR"
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*`"}  # after \\ they would be its arguments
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
    """A number that is within chance of the best."""

    mark = "†"


class Name(str):
    """A cell that names a method. It stays as it was typed in CSV and on a terminal, for scripts."""


def method_in(label: str) -> str:
    """Give the method of a label: without a metric, or the parameters or database of a built-in method."""
    first = re.split(r"[ ,]", label)[0]
    return first if first in _TYPESET else label.partition(", ")[0]


def typeset(label: str) -> str:
    """Write a label as a paper would: "lobp, PCA" is "LOBP, PCA"."""
    method = method_in(label)
    return _TYPESET.get(method, method) + label.removeprefix(method)


def percent(rate: float) -> str:
    """Write a rate with three decimals, or with more where it would round to nothing."""
    if math.isnan(rate):
        return "none"
    return f"{100 * rate:.3f}%" if rate == 0 or abs(rate) >= 1e-4 else f"{100 * rate:#.2g}%"


def percentage(rate: float | None) -> Number:
    """Give a cell for a column of rates in per cent. It is empty where there is no rate."""
    return Number("" if rate is None or math.isnan(rate) else percent(rate).removesuffix("%"))


def distance_text(value: float) -> str:
    """Round a distance down, so that a threshold copied from the screen is never more lenient than it says."""
    if not math.isfinite(value):
        return "none"
    number = Context(prec=_THRESHOLD_DIGITS, rounding=ROUND_FLOOR).create_decimal(repr(float(value))).normalize()
    return f"{number:f}" if abs(number.adjusted()) <= _MOST_ZEROS else f"{number:e}"


def table(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> str:
    """Lay out rows for a terminal."""
    from tabulate import tabulate

    return tabulate(rows, headers, disable_numparse=True)


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def latex_text(text: str) -> str:
    escaped = unicodedata.normalize("NFC", text).translate(_LATEX).replace("--", "-{}-{}")
    return re.sub(r"[^ -~]", lambda match: _latex_character(match[0]), escaped)


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at a character that it lacks, so it gets the number. XeLaTeX and LuaLaTeX get the character."""
    if character in _IN_EVERY_FONT or (
        character < "ƀ" and _ACCENTED.fullmatch(unicodedata.normalize("NFD", character))
    ):
        return character
    return rf"{{\ifdefined\Umathchar {character}\else [U+{ord(character):04X}]\fi}}"


class Table(NamedTuple):
    name: str  # of its files
    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False  # detail, which the page shows on request and a terminal leaves out

    @property
    def numeric(self) -> list[bool]:
        return [all(isinstance(row[column], Number) for row in self.rows) for column in range(len(self.headers))]

    @property
    def typeset(self) -> list[list[str]]:
        """Give the headers and then the rows, with the methods named as in the figures."""
        rows = (self.headers, *self.rows)
        return [[typeset(cell) if isinstance(cell, Name) else cell for cell in row] for row in rows]

    def text(self) -> str:
        return f"{self.caption}\n{table(self.rows, self.headers)}"

    def csv(self) -> str:
        text = io.StringIO()
        rows = ([cell if isinstance(cell, Number) else spreadsheet_text(cell) for cell in row] for row in self.rows)
        headers = map(spreadsheet_text, self.headers)
        # Quotes keep a cell whole in a spreadsheet that also splits at semicolons or tabs.
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows([headers, *rows])
        return text.getvalue()

    def latex(self) -> str:
        """Write a `tabular` that needs no package."""
        header, *rows = map(_latex_row, self.typeset)
        columns = "".join("r" if numeric else "l" for numeric in self.numeric)
        start = [f"% {latex_text(self.caption)}", rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline"]
        return "\n".join([*start, *rows, r"\hline", r"\end{tabular}", ""])


class PaperTable(Table):
    """A table to paste into a paper. Its rows are grouped by their first cell, and an empty cell becomes a dash."""

    def text(self) -> str:
        has_best = any(isinstance(cell, Best) for row in self.rows for cell in row)
        caption = textwrap.fill(self.caption + " * marks the best." * has_best, _CAPTION_COLUMNS)
        rows = [[(cell or "-") + getattr(cell, "mark", "") for cell in row] for row in self.rows]
        return f"{table(rows, self.headers)}\n{caption}"

    def latex(self) -> str:
        """Write a float with its caption, which needs only the package booktabs."""
        (_, *headers), *rows = self.typeset
        has_best = any(isinstance(cell, Best) for row in rows for cell in row)
        wraps = any(len(row[1]) > _LONGEST_NAME for row in rows)
        lines = [
            r"% This table needs \usepackage{booktabs}.",
            r"\begin{table}[tb]",
            r"\centering",
            rf"\caption{{{latex_text(self.caption + ' The best is in bold.' * has_best)}}}",
            rf"\label{{tab:{self.name}}}",
            r"\smallskip\small\setlength{\tabcolsep}{4pt}",
            r"\begin{tabular}{" + (r"p{0.34\linewidth}" if wraps else "l") + "r" * (len(headers) - 1) + "}",
            r"\toprule",
            *_latex_headers([header.removesuffix(" (%)") for header in headers]),  # the caption gives that unit
        ]
        groups = [(title, list(members)) for title, members in groupby(rows, lambda row: row[0])]
        for title, members in groups:
            lines.append(r"\midrule")
            if len(groups) > 1:
                lines.append(rf"\multicolumn{{{len(headers)}}}{{l}}{{\itshape {latex_text(title)}}} \\")
            lines += [r"\raggedright " * wraps + _latex_row([cell or "–" for cell in row[1:]]) for row in members]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _latex_headers(headers: Sequence[str]) -> list[str]:
    """Set neighbours such as "TAR at FAR 1e-4" and "TAR at FAR 1e-6" under one heading, to keep the columns narrow."""
    levels = [place for place, header in enumerate(headers) if header.startswith(TAR_HEADING)]
    row = _latex_row([header.removeprefix(f"{TAR_HEADING} ") for header in headers])
    if not levels:
        return [row]
    heading = "& " * levels[0] + rf"\multicolumn{{{len(levels)}}}{{c}}{{{TAR_HEADING}}} \\"
    return [heading, rf"\cmidrule(l){{{levels[0] + 1}-{levels[-1] + 1}}}", row]


def _latex_row(cells: Sequence[str]) -> str:
    forms: dict[type, str] = {Best: r"\textbf{%s}", Tied: r"%s\rlap{$^\dagger$}"}
    row = " & ".join(forms.get(type(cell), "%s") % latex_text(cell) for cell in cells)
    return row + r" \\"
