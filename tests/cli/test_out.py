import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from fastlbp.cli import main
from fastlbp.datasets.synthetic import write_database


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def palms(tmp_path_factory):
    return write_database(tmp_path_factory.mktemp("data") / "palms", "palms", 4, 2)


def test_a_report_is_whole_and_the_next_replaces_it(palms, tmp_path):
    printed = json.loads(run("verify", palms, "--out", tmp_path, "--pictures", "--seed", 3, "--json").stdout)
    record, page = json.loads((tmp_path / "record.json").read_text()), (tmp_path / "report.html").read_text("utf-8")
    assert record["results"] == printed["results"] and "eer_interval" in printed["results"][0]
    assert record["seed"] == 3 and "numba" in record["versions"] and record["dataset"]["digest"] in page
    assert str(palms.parent) not in page + json.dumps(record)
    assert page.count("<img") == page.count('src="data:image/png') == 4 + 16
    assert {file.stem for file in tmp_path.glob("*.pdf")} == {"roc-all", "det-all", "scores-all", "errors-all"}

    assert run("identify", palms, "--out", tmp_path).exit_code == 0
    assert {file.stem for file in tmp_path.glob("*.png")} == {"cmc-cross-session", "open-set-cross-session"}
    assert (tmp_path / "report.html").read_text("utf-8").count("<img") == 2


def test_labels_stay_text(tmp_path):
    source, out = tmp_path / "$^_^$.npz", tmp_path / "out"
    labels = np.repeat(["<script>x</script>", "=1+1"], 6)
    np.savez(source, features=np.random.default_rng(0).normal(size=(12, 4)), labels=labels)
    assert run("identify", source, "--metric", "cosine", "--folds", 2, "--out", out).exit_code == 0
    page = (out / "report.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page
    rows = csv.DictReader((out / "hardest.csv").read_text().splitlines())
    assert {row["Identity"] for row in rows} == {"<script>x</script>", "'=1+1"}


def test_refusals_come_before_the_data_are_read(palms, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    for options, message in [
        (["--out", tmp_path], "report.html"),
        (["--out", palms / "report"], "inside"),
        (["--pictures"], "--out"),
        (["--export", tmp_path / "scores.dat"], "format"),
    ]:
        result = run("verify", palms, *options)
        assert result.exit_code == 1 and message in result.stderr and not result.stdout
    assert (tmp_path / "report.html").read_text() == "mine"


def test_export_takes_one_result(palms, tmp_path):
    assert "2 results" in run("verify", palms, "--method", "lobp,lbp", "--export", tmp_path / "s.csv").stderr
    assert run("verify", palms, "--export", tmp_path / "s.csv").exit_code == 0
    assert len((tmp_path / "s.csv").read_text().splitlines()) == 1 + 16 * 15 // 2


def test_show_replaces_only_its_own_picture(palms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image = next(palms.rglob("*.bmp"))
    shown = json.loads(run("show", image, "--json").stdout)
    assert shown["stages"] == {"lobp": ["ROI", "Orientation", "Confidence", "OBP", "CBP"]}
    assert run("show", image, "-o", tmp_path).exit_code == 0
    (target,) = tmp_path.iterdir()
    Image.new("L", (4, 4)).save(target)
    assert "exists" in run("show", image).stderr
    with Image.open(target) as kept:
        assert kept.size == (4, 4)
