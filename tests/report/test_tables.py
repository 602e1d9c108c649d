import csv
import io
from types import SimpleNamespace

from fastlbp.report.tables import Number, Table, distance_text
from fastlbp.report.text import threshold_text

NAMES = ["=1+1", " @SUM(A1)", "-2", 'a,"b"\nc', r"[x]\input{y}_$&#%~^<"]
TABLE = Table("hardest", "50%\nof", ["Name", "Distance"], [[name, Number("-1.5")] for name in NAMES])


def test_csv_defuses_formulas_and_keeps_numbers():
    _, *rows = csv.reader(io.StringIO(TABLE.csv()))
    assert rows == [[name, "-1.5"] for name in ["'=1+1", "' @SUM(A1)", "'-2", *NAMES[3:]]]


def test_a_threshold_is_rounded_to_the_strict_side():
    shown = {
        metric: [threshold_text(SimpleNamespace(metric=metric), value) for value in (1 / 3, -1 / 3, 0.0)]
        for metric in ("distance", "similarity")
    }
    assert shown == {"distance": ["0.3333333", "-0.3333334", "0"], "similarity": ["0.3333334", "-0.3333333", "0"]}


def test_latex_escapes_every_special_character():
    lines = TABLE.latex().splitlines()
    assert lines[:2] == [r"% 50\% of", r"\begin{tabular}{lr}"]
    assert lines[-3] == (
        r"{[}x{]}\textbackslash{}input\{y\}\_\$\&\#\%\textasciitilde{}\textasciicircum{}\textless{} & -1.5 \\"
    )


def test_a_huge_or_tiny_threshold_is_written_with_an_exponent():
    texts = [distance_text(value) for value in (1.7976931348623157e308, -1e-300, 14510.75, 0)]
    assert texts == ["1.797693e+308", "-1e-300", "14510.75", "0"]
