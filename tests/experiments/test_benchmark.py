import gc
import shutil
import subprocess
import time
import weakref

import numpy as np
import pytest

import fastlbp
from fastlbp.experiments import benchmark
from fastlbp.matching import passes, walk
from tests.cli.running import document, refusal

ODD_NAME = r"[α-Net] 100% #1 & $x_2$ \input{y}"


def thumbnail(image):
    return image[::16, ::16].astype(np.uint16)


def noisy(labels, noise, seed=0):
    random = np.random.default_rng(seed)
    _, ids = np.unique(labels, return_inverse=True)
    return random.integers(0, 99, (ids.max() + 1, 40))[ids] + random.integers(0, noise, (len(ids), 40))


@pytest.fixture(scope="module", autouse=True)
def short_trials():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(benchmark, "_TRIAL_SECONDS", 0)
        yield


@pytest.fixture(scope="module")
def palms(palm_folder):
    return fastlbp.load_dataset(palm_folder)


@pytest.fixture(scope="module")
def table(palms):
    """The features are perfect, spoiled in one image, and far worse."""
    features = {name: [noisy(palms.labels, noise)] * 2 for name, noise in (("a", 20), ("b", 20), ("c", 3000))}
    features["b"][0][0] = features["c"][0][0]
    names = {"A": ODD_NAME, "hog": "Gradients"}
    methods = [fastlbp.LBP(block=64), "hog"]
    return fastlbp.benchmark([palms, palms], methods, features=features, names=names, far=[1e-2, 1e-6], cache=False)


@pytest.mark.parametrize(
    ("pairs", "training"), [("all", {}), ("all", {"train": 2}), ("all", {"folds": 3}), ("cross-session", {})]
)
def test_one_walk_gives_the_figures_of_verify_and_identify(palms, pairs, training, monkeypatch):
    monkeypatch.setattr(walk, "_MOST_PROBES", 20)
    monkeypatch.setattr(walk, "_TILE_SCORES", 100)
    given = {"methods": [], "features": {"mine": noisy(palms.labels, 400)}, "split": "1:4", "seed": 3}
    (verified,) = fastlbp.evaluate(palms, pairs=pairs, **given).results
    (identified,) = fastlbp.evaluate(palms, task="identify", **training, **given).results
    walks = []
    monkeypatch.setattr(passes, "walk", lambda *arguments: walks.append(walk.walk(*arguments)))
    table = fastlbp.benchmark(palms, pairs=pairs, far=[0.01, 1e-6], **training, **given)
    (result,), (study,) = table.results, table.studies
    assert len(walks) == 1 and 0 < result.eer == verified.eer and 1 > result.rank1 == identified.rank1
    assert result.tar_at_far == {0.01: 1 - verified.fnmr_at(0.01), 1e-6: None}
    assert study.identifications[0].summary() == identified.summary()


def test_the_best_is_bold_and_ties_are_marked(table):
    rows = {result.method: result for result in table.results[:5]}
    assert list(rows) == ["lbp block=64", "Gradients", ODD_NAME, "b", "c"]
    assert [rows[name].marks.get("eer") for name in (ODD_NAME, "b", "c")] == ["best", "tied", None]
    rates = table.latex().partition(r"\end{table}")[0].replace(r"\raggedright ", "")
    lines = {line.partition(" & ")[0]: line for line in rates.splitlines()}
    assert lines["Method"] == r"Method & EER & 1e-2 & 1e-6 & Rank-1 \\" and "LBP block=64" in lines
    assert r"\dagger" in lines["b"] and " & – & " in lines["b"] and "\\" not in lines["c"].removesuffix(r"\\")
    (mine,) = (line for name, line in lines.items() if name.startswith(r"{[}$\alpha$-Net{]} 100\% \#1 \& \$x\_2"))
    assert r"\textbf{0.000}" in mine


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_tables_compile_and_fit_a_column(table, tmp_path):
    body = (
        r"\documentclass[twocolumn]{article}\textwidth=7in\usepackage{booktabs}\begin{document}"
        + f"\n{table.latex()}"
        + r"\end{document}"
    )
    (tmp_path / "paper.tex").write_text(body, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout[-1500:]


def slow(image):
    time.sleep(0.002)
    return thumbnail(image)


def test_costs_are_measured_when_the_cache_served_the_features(palms):
    fastlbp.extract(palms, slow)
    matrix = fastlbp.cdist(*[noisy(palms.labels, 50)] * 2)
    table = fastlbp.benchmark(palms, slow, scores={"given": matrix})
    timed, given = table.results
    assert table.summary()["databases"][0]["dataset"]["computed"] == 0
    assert timed.template_bytes == 128 and timed.extract_seconds >= 0.002 and timed.match_seconds > 0
    assert given.template_bytes is given.extract_seconds is given.match_seconds is None


def test_only_one_database_has_its_features_in_memory(palms):
    features, held = [], []

    def on_read(data):
        gc.collect()
        features.extend(map(weakref.ref, data.features.values()))
        held.append(sum(rows() is not None for rows in features))

    fastlbp.benchmark([palms] * 3, "lbp", on_read=on_read, cache=False)
    assert held == [1, 1, 1]


def test_the_command_gives_json_and_files(palm_folder, palm_copy, tmp_path, monkeypatch):
    monkeypatch.setattr("fastlbp.report.figures.rendered", lambda _: {"png": b""})
    options = "--method lbp,hog --parts lbp=2,hog --pairs cross-session,all --far 1e-2 --name fusion=<i>Both"
    printed = document("benchmark", palm_folder, palm_copy, *options.split(), "--out", tmp_path / "out")
    assert [result["method"] for result in printed["results"]] == ["lbp", "hog", "<i>Both"] * 2
    assert [one["verification"][0]["protocol"] for one in printed["databases"]] == ["cross-session", "all"]
    assert printed["results"][3]["database"] == "palms" and printed["results"][0]["tar_at_far"][0]["far"] == 0.01
    assert "<i>" not in (tmp_path / "out/report.html").read_text("utf-8")
    assert {"benchmark.tex", "cost.csv", "db2-roc-all.png"} <= {file.name for file in (tmp_path / "out").iterdir()}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--far 1", "a fraction"),
        ("--far 1%", "not a list of numbers"),
        ("--pairs all,all", "--pairs needs one entry for each database"),
        ("--scores a=x --scores a=y", "a needs one entry"),
        ("--method hog --name lbp=Ours", "lbp cannot be renamed"),
        ("--method hog,lbp --name lbp=hog", "both be called hog"),
        ("--figure-size 3x2", "belongs to --out"),
        ("--figure-size 300x200", "in inches"),
        ("nowhere", "nowhere: no such file"),
    ],
)
def test_bad_options_are_refused(palm_folder, options, message):
    assert message in refusal("benchmark", palm_folder, *options.split())


def test_a_figure_takes_a_size_or_the_user_s_axes(table):
    axes = table.plot("db2-roc", figure_size=(3.5, 2.5))
    assert axes.figure.get_size_inches().tolist() == [3.5, 2.5] and axes.lines[2].get_label() == ODD_NAME
    axes.clear()
    assert table.plot("db1-cmc", ax=axes) is axes and axes.get_xlabel() == "Rank"
    with pytest.raises(fastlbp.InputError, match="db1-roc-all, db2-roc-all"):
        table.plot("roc")
