import csv
import io
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from fastlbp.report.tables import TAR_HEADING, Best, Name, Number, PaperTable, Table, distance_text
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


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_a_table_for_a_paper_fits_two_columns(tmp_path):
    def table(name, fars, *others):
        headers = [
            "Database",
            "Method",
            "EER (%)",
            *(f"{TAR_HEADING} 1e-{far + 2} (%)" for far in range(fars)),
            *others,
        ]
        rows = [["palms", Name(name), Number("12.345"), *[Best("100.000")] * (len(headers) - 3)]]
        return PaperTable("benchmark", "Rates.", headers, rows).latex()

    names = [
        "lbp",
        "lobp block=32",
        "wdolbp block=32",
        "compcode shift=2, normalised",
        "MY_OWN_NETWORK_V2",
    ]
    others = [["Rank-1 (%)"], ["Rank-1 (%)", "FTA (%)"]]
    tables = [table(name, fars, *more) for name in names for fars in (1, 2, 3, 5) for more in others]
    usual = table("lobp block=32", 2, "Rank-1 (%)")
    assert r"\begin{table}" in usual and "{@{}lrrrr@{}}" in usual
    start = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "paper.tex").write_text("\n\\clearpage\n".join([start, *tables, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-1500:]
