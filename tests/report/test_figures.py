import numpy as np
import pytest
from scipy.special import ndtr

import fastlbp
from fastlbp.methods import METHODS
from fastlbp.report import figures
from fastlbp.report.figures import styles
from fastlbp.report.tables import typeset

RANDOM = np.random.default_rng(1)


def plot(kind, **results):
    return figures.KINDS[kind].draw(figures.Canvas("", styles(results)), results)[0]


def test_a_long_roc_is_thinned_to_points_on_the_curve():
    random = np.random.default_rng(0)
    rates = fastlbp.rates(random.normal(0, 1, 50_000), random.normal(3, 1, 200_000))
    fmr, gar = plot("roc", a=rates).lines[0].get_data()
    assert len(fmr) < 2000 < len(rates.roc.fmr) / 10
    for level in (1e-4, 1e-2, 0.3):
        assert np.interp(level, fmr, gar) == pytest.approx(1 - rates.fnmr_at(level), rel=0.02)


def test_nine_curves_differ_without_colour():
    rates = fastlbp.rates([0, 2], [1, 3])
    lines = plot("roc", **dict.fromkeys("abcdefghi", rates)).lines
    assert len({(line.get_marker(), line.get_markerfacecolor() == "white") for line in lines}) == 9


def test_a_method_keeps_its_look_whatever_stands_beside_it():
    built_in = list(dict.fromkeys([*METHODS, "elastic-wide", "fusion"]))
    together = styles([*built_in, "CNN", "lobp, PCA", "lobp, chi2"])
    assert all(styles([name])[name] == together[name] and typeset(name) != name for name in built_in)
    assert len({style.colour for style in together.values()}) == len(built_in) + 2
    assert len({style[1:] for style in together.values()}) == len(built_in) + 2
    assert together["lobp, chi2"] == together["lobp"] == styles(["lobp, normalised"])["lobp, normalised"]
    assert styles(["CNN", "lobp"])["CNN"] == styles(["CNN"])["CNN"]
    assert len({style.colour for style in styles("abcdefg").values()}) == 7


@pytest.mark.parametrize(("kind", "scale"), [("roc", float), ("det", ndtr)])
def test_each_curve_stops_where_its_own_pairs_do(kind, scale):
    few, many = (fastlbp.rates(RANDOM.normal(0, 1, 500), RANDOM.normal(4.2, 1, count)) for count in (300, 30_000))
    starts = [scale(line.get_xdata().min()) for line in plot(kind, few=few, many=many).lines[:2]]
    assert starts == pytest.approx([3 / 300, 3 / 30_000], rel=0.01)


def test_the_det_follows_the_data_and_shows_a_method_with_no_errors():
    impostors = RANDOM.normal(6, 1, 50_000)
    axes = plot(
        "det",
        _good=fastlbp.rates(RANDOM.normal(0, 1, 5000), impostors),
        best=fastlbp.rates([0] * 5000, impostors),
    )
    assert [text.get_text().strip("\u200b") for text in axes.get_legend().texts] == ["_good", "best (no errors)"]
    assert ndtr(axes.get_xlim()[1]) < 0.2 and ndtr(axes.get_ylim()[1]) < 0.2
    for line in axes.lines[:2]:
        for values, (low, high) in zip(line.get_data(), (axes.get_xlim(), axes.get_ylim()), strict=True):
            assert low < values.min() <= values.max() < high


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["roc", "det", "scores", "errors"])
def test_odd_scores_and_names_are_drawn(kind):
    scores = {"apart": ([0], [1]), "tied": ([1, 1], [1]), r"$\oops{$ 手": ([np.inf], [np.inf])}
    results = {name: fastlbp.rates(*pair) for name, pair in scores.items()}
    canvas, draw = figures.Canvas("$^_^$", styles(results)), figures.KINDS[kind].draw
    assert figures.rendered(lambda: draw(canvas, results)[0].figure, ["pdf"])["pdf"].startswith(b"%PDF")
