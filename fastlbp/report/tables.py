"""A table, as CSV and LaTeX. Text stays text in both."""

import csv
import io
from collections.abc import Sequence
from typing import NamedTuple

from fastlbp.report.text import percent, table

_FORMULA_STARTS = ("=", "+", "-", "@")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: "{" + character + "}" for character in "[]*`"}  # after \\ they would be its arguments
    | {chr(code): " " for code in range(32)}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Number(str):
    """A cell that a spreadsheet may read as a number."""


def percentage(rate: float | None) -> Number:
    return Number("" if rate is None or rate != rate else percent(rate).removesuffix("%"))


def spreadsheet_text(text: str) -> str:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text


def latex_text(text: str) -> str:
    return text.translate(_LATEX).replace("--", "-{}-{}")


class Table(NamedTuple):
    name: str  # of its files
    caption: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    folded: bool = False  # detail, which the page shows on request and a terminal leaves out

    @property
    def numeric(self) -> list[bool]:
        return [all(isinstance(row[column], Number) for row in self.rows) for column in range(len(self.headers))]

    def text(self) -> str:
        return f"{self.caption}\n{table(self.rows, self.headers)}"

    def csv(self) -> str:
        text = io.StringIO()
        rows = ([cell if isinstance(cell, Number) else spreadsheet_text(cell) for cell in row] for row in self.rows)
        # Quotes keep a cell whole in a spreadsheet that also splits at semicolons or tabs.
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows([self.headers, *rows])
        return text.getvalue()

    def latex(self) -> str:
        """A `tabular` that needs no package."""
        header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in (self.headers, *self.rows))
        columns = "".join("r" if numeric else "l" for numeric in self.numeric)
        start = [f"% {latex_text(self.caption)}", rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline"]
        return "\n".join([*start, *rows, r"\hline", r"\end{tabular}", ""])
