import numpy as np
import pytest

import fastlbp
from fastlbp.report import figures


def test_a_long_roc_is_thinned_to_points_on_the_curve():
    random = np.random.default_rng(0)
    rates = fastlbp.rates(random.normal(0, 1, 50_000), random.normal(3, 1, 200_000))
    fmr, gar = figures.roc("", {"a": rates}).axes[0].lines[0].get_data()
    assert len(fmr) < 2000 < len(rates.roc.fmr) / 10
    for level in (1e-4, 1e-2, 0.3):
        assert np.interp(level, fmr, gar) == pytest.approx(1 - rates.fnmr_at(level), rel=0.02)


def test_nine_curves_differ_without_colour():
    rates = fastlbp.rates([0, 2], [1, 3])
    lines = figures.roc("", dict.fromkeys("abcdefghi", rates)).axes[0].lines
    assert len({line.get_marker() for line in lines}) == 9


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("draw", [figures.roc, figures.det, figures.distributions, figures.error_rates])
def test_odd_scores_and_names_are_drawn(draw):
    scores = {"apart": ([0], [1]), "tied": ([1, 1], [1]), r"$\oops{$ 手": ([np.inf], [np.inf])}
    results = {name: fastlbp.rates(*pair) for name, pair in scores.items()}
    assert figures.rendered(lambda: draw(r"$\oops{$", results), ["pdf"])["pdf"].startswith(b"%PDF")
