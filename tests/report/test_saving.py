import csv
import shutil
import subprocess

import pytest

import fastlbp
from fastlbp.report import figures
from fastlbp.report.tables import Table


def rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def saved(run, folder, **keywords):
    """The figures, which are drawn but not rendered."""
    drawn = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "rendered", lambda draw: drawn.append(draw()) or {"png": b"", "pdf": b""})
        run.save(folder, **keywords)
    return drawn


@pytest.fixture(scope="module")
def report(palm_folder, tmp_path_factory):
    run = fastlbp.evaluate(palm_folder, ["lbp", "hog"], degrade=["blur", "shift"], cache=False)
    folder = tmp_path_factory.mktemp("report")
    return run, folder, saved(run, folder, title="Mine")


def test_a_method_has_one_name_and_colour_throughout(report):
    _, folder, (roc, det, _, _, degradation) = report
    plots = [roc.axes[0], det.axes[0], *degradation.axes]
    looks = {(line.get_label(), line.get_color(), line.get_marker()) for plot in plots for line in plot.lines[:2]}
    assert len(plots) == 4 and sorted(look[0] for look in looks) == ["HOG", "LBP"]
    assert roc.axes[0].get_title() == degradation.get_suptitle() == "Mine"
    assert all(
        "LBP" in file.read_text("utf-8") and "lbp" not in file.read_text("utf-8") for file in folder.glob("*.tex")
    )


def test_fnmr_is_a_grid_and_curves_are_operating_points(report):
    run, folder, _ = report
    assert [(row["Method"], float(row["FMR 1%"])) for row in rows(folder / "fnmr.csv")] == [
        (result.name, pytest.approx(100 * result.fnmr_at(0.01), abs=1e-3)) for result in run.results
    ]
    result, points = run.results[0], [row for row in rows(folder / "roc-all-points.csv") if row["Method"] == "lbp"]
    assert len(points) > 10
    for point in points:
        fmr = result.fmr_at(float(point["Threshold"]))
        assert result.resolves(fmr) and float(point["FMR (%)"]) == pytest.approx(100 * fmr)


def test_an_identification_draws_the_open_set_curve(palm_folder, tmp_path):
    run = fastlbp.evaluate(palm_folder, "lbp", task="identify")
    plot = saved(run, tmp_path, title="")[1].axes[0]
    fpir, found = plot.lines[0].get_data()
    assert plot.get_title() == "" and fpir[0] == pytest.approx(3 / 30, rel=0.01)
    assert found[-1] == pytest.approx(run.results[0].rank1) and rows(tmp_path / "open-set-cross-session-points.csv")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_table_compiles_with_no_package(report, tmp_path):
    names = ["".join(map(chr, range(start, start + 32))) for start in range(0, 0x200, 32)]
    odd = Table("odd", "手", ["[a]", "*"], [[name, "手 σ × − ′ – “a” ± \\input{x}"] for name in names])
    tables = [odd.latex(), *(file.read_text("utf-8") for file in report[1].glob("*.tex"))]
    body = "\n\n".join([r"\documentclass{article}\begin{document}", *tables, r"\end{document}"])
    (tmp_path / "paper.tex").write_text(body, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and len(tables) > 6, done.stdout[-1500:]
