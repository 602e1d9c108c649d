"""A table, as CSV and LaTeX. Text stays text in both."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from fastlbp.report.styles import Name, typeset
from fastlbp.report.text import percent, table

_FORMULA_STARTS = ("=", "+", "-", "@")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*`"}  # after \\ they would be its arguments
    | {chr(code): " " for code in (*range(32), *range(127, 160))}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$", "′": "$'$"}
    | {"σ": r"$\sigma$", "χ": r"$\chi$"}
)
_IN_EVERY_FONT = "ßøØæÆœŒłŁı×±°µ²³–—‘’“”"
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")


class Number(str):
    """A cell that a spreadsheet may read as a number."""


def percentage(rate: float | None) -> Number:
    return Number("" if rate is None or rate != rate else percent(rate).removesuffix("%"))


def spreadsheet_text(text: str) -> str:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def latex_text(text: str) -> str:
    escaped = unicodedata.normalize("NFC", text).translate(_LATEX).replace("--", "-{}-{}")
    return re.sub(r"[^ -~]", lambda found: _latex_character(found[0]), escaped)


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
        """The headers and then the rows, with the methods named as in the figures."""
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
        """A `tabular` that needs no package."""
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in self.typeset)
        columns = "".join("r" if numeric else "l" for numeric in self.numeric)
        start = [f"% {latex_text(self.caption)}", rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline"]
        return "\n".join([*start, *rows, r"\hline", r"\end{tabular}", ""])
