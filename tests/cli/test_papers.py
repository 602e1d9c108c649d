import json

import numpy as np
import pytest
from click.testing import CliRunner

from fastlbp.cli import main
from fastlbp.datasets.synthetic import write_database
from fastlbp.evaluation import experiment
from fastlbp.evaluation.findings import Claim, Contest
from fastlbp.evaluation.intervals import resampled_misses


def run(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(("ours", "verdict"), [(0.1, "held"), (0.2, "tied"), (0.25, "did not hold")])
def test_a_verdict_follows_the_worst_contest(ours, verdict):
    def rate(error):
        return resampled_misses(np.full(50, 100 - round(100 * error)), np.full(50, 100), seed=0)

    contests = [Contest.among("EER", {"a": rate(e), "b": rate(0.3), "c": rate(0.2)}, "a", "abc") for e in (0, ours)]
    assert (Claim("", contests).verdict, Claim("", contests).significant) == (verdict, verdict != "tied")


def test_lobp_agrees_with_the_plain_commands(tmp_path):
    palms = write_database(tmp_path / "palms", "palms", 6, 2)
    (study,) = run("reproduce", "lobp", palms, "--out", tmp_path / "out")["databases"]
    assert {result["train"] for result in study["identification"]} == {1, 2, 3}
    assert "stops at 3" in study["notes"][0]
    assert study["identification"][:3] == run("identify", palms, "--train", "1,2,3", "--intervals")["results"]
    eer = {result["method"]: result["eer"] for result in study["verification"] if result["protocol"] == "all"}
    assert len(eer) == 12 and eer["lobp"] == run("verify", palms)["results"][0]["eer"]
    assert study["claims"][-1]["held"] == (eer["lobp"] < min(eer["obp"], eer["cbp"]))
    assert {"roc-all.pdf", "roc-halves-all.png", "accuracy.pdf", "rank1.tex"} <= {
        file.name for file in (tmp_path / "out").iterdir()
    }


@pytest.mark.slow
def test_wdolbp_takes_sides_apart_with_fewer_folds_and_one_pca_for_each(tmp_path, monkeypatch):
    veins, fit, fits = write_database(tmp_path / "veins", "veins", 4, 2), experiment.fit_pca, []
    monkeypatch.setattr(experiment, "fit_pca", lambda *arguments: fits.append(1) or fit(*arguments))
    (study,) = run("reproduce", "wdolbp", veins)["databases"]
    assert "4 folds, not 5" in study["notes"][0]
    assert 0 < len(fits) <= 2 * (4 + 1)
    assert len(study["identification"]) == 2 * (4 * 5 + 2)
    options = "--method wdolbp --metric cityblock --folds 4 --pca 0.95 --sides right --intervals"
    assert run("identify", veins, *options.split())["results"][0] in study["identification"]


def test_several_databases_share_a_report(tmp_path, monkeypatch):
    monkeypatch.setattr("fastlbp.report.figures.rendered", lambda _: {"png": b""})
    sources = [write_database(tmp_path / name / "palms", "palms", 3, 2, sessions=1) for name in "ab"]
    studies = run("reproduce", "wdolbp", *sources, "--out", tmp_path / "out")["databases"]
    assert len(studies) == 2 and any("EER with PCA is left out" in note for note in studies[1]["notes"])
    assert {file.name for file in (tmp_path / "out").glob("*eer.csv")} == {"db1-eer.csv", "db2-eer.csv"}
