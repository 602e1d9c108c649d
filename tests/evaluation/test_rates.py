import json
import sys

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastlbp import InputError, rates
from tests.naive import scores as naive

SCORES = st.lists(st.integers(0, 5).map(float) | st.floats(allow_nan=False, allow_infinity=False), min_size=1)


def assert_exact(genuine, impostor):
    found = rates(genuine, impostor)
    assert found.eer == pytest.approx(naive.eer(genuine, impostor), abs=1e-12)
    assert_array_equal(found.roc[1:], naive.rates_at(genuine, impostor, found.roc.thresholds))
    for limit in (0, 1e-3, 0.25, 1):
        assert found.fnmr_at(limit) == naive.fnmr_at(genuine, impostor, limit)
        if limit and np.isfinite(impostor).sum() * limit < 3:
            with pytest.raises(InputError, match="cannot resolve"):
                found.threshold_at(limit)
        else:
            fmr, fnmr = naive.rates_at(genuine, impostor, found.threshold_at(limit))
            assert fmr <= limit and fnmr == found.fnmr_at(limit)
    return found


@pytest.mark.parametrize(
    ("genuine", "impostor", "eer"),
    [([0, 0], [0, 1], 1 / 3), ([0], [1], 0), ([1], [0], 1), ([2], [2], 0.5), ([0, np.inf], [1, np.inf], 0.5)],
)
def test_small_cases(genuine, impostor, eer):
    assert assert_exact(genuine, impostor).eer == pytest.approx(eer)


@settings(deadline=None, derandomize=True, database=None, max_examples=300)
@given(SCORES, SCORES)
def test_any_scores(genuine, impostor):
    assume(len(genuine) < 4 or np.less_equal.outer(genuine, impostor).mean() > 0.4)  # not plainly similarities
    assert_exact(genuine, impostor)


@pytest.mark.parametrize("scores", [[0, 5e-324], [1, 1 + 2e-16], [-sys.float_info.max, sys.float_info.max], [0, 1e300]])
def test_extreme_ranges(scores):
    assert_exact(scores, scores * 3)
    assert_exact(scores[:1], scores[:1] * 3000 + scores[1:])


@pytest.mark.parametrize("decimals", [1, 12])
def test_several_tiles(decimals):
    random = np.random.default_rng(0)
    genuine, impostor = random.normal(0, 1, 3000).round(decimals), random.normal(4, 1.5, 1_100_000).round(decimals)
    found = assert_exact(genuine, impostor)
    assert (found.genuine_pairs, found.impostor_pairs) == (3000, 1_100_000)
    assert found.d_prime == pytest.approx(naive.d_prime(genuine, impostor), 1e-5)
    assert np.mean(naive.rates_at(genuine, impostor, found.eer_threshold)) == pytest.approx(found.eer, 0.05)
    assert [found.resolves(fmr) for fmr in (1e-5, 1e-6)] == [True, False]
    assert json.loads(json.dumps(found.summary()))["eer"] == found.eer
    mirrored = rates(-genuine, -impostor, similarity=True)
    assert (mirrored.eer, mirrored.threshold_at(0.01)) == (found.eer, -found.threshold_at(0.01))
    for result in (found, mirrored):
        edges, *shares = result.distributions()
        assert (np.diff(edges) > 0).all()
        assert np.sum(shares, axis=1) == pytest.approx(1, abs=1e-4)


def test_unsigned_similarities_do_not_wrap():
    assert rates(np.uint8([200, 255]), np.uint8([0, 100]), similarity=True).eer == 0


@pytest.mark.parametrize("bad", [[], [np.nan], [1] * 5001 + [np.nan], [-np.inf], ["a"], [[1], [1, 2]]])
def test_bad_scores_are_refused(bad):
    for arguments in [(bad, [1]), ([1], bad)]:
        with pytest.raises(InputError):
            rates(*arguments)


@pytest.mark.parametrize("rows", [[[1, 0.2], [1, 0.7]], [(3, 3, 0.1)] * 9, [[1] * 9, [0.2] * 9]])
def test_rows_of_a_table_are_not_scores(rows):
    with pytest.raises(InputError, match="column of scores"):
        rates(rows, [0.5])
    assert rates(np.zeros((6, 1)), np.ones((6, 9))).impostor_pairs == 54


@pytest.mark.parametrize("similarity", [False, True])
def test_scores_that_run_the_other_way_are_refused(similarity):
    random = np.random.default_rng(0)
    low, high = random.normal(0.3, 0.1, 50), random.normal(0.8, 0.1, 500)
    with pytest.raises(InputError, match="similarity=True"):
        rates(*((low, high) if similarity else (high, low)), similarity=similarity)
    assert rates(low, low + 0.001, similarity=similarity).eer == pytest.approx(0.5, abs=0.03)


def test_failed_captures_neither_flatter_the_eer_nor_loosen_a_threshold():
    random = np.random.default_rng(0)
    genuine, impostor = random.normal(0, 1, 900), random.normal(3, 1, 9000)
    clean, found = rates(genuine, impostor), rates([*genuine, *[np.inf] * 100], [*impostor, *[np.inf] * 9000])
    assert found.eer_acquired == pytest.approx(clean.eer) and found.eer > 0.1
    assert found.threshold_at(0.01) == pytest.approx(clean.threshold_at(0.01), abs=0.01)
    assert rates([np.inf] * 9 + [0], [np.inf] * 99 + [1]).eer == 0.9


@pytest.mark.parametrize("sign", [1, -1])
def test_the_rates_at_a_threshold_are_named_as_iso_names_them(sign):
    random = np.random.default_rng(0)
    genuine, impostor = random.normal(0, 1, 40).round(1), random.normal(2, 1, 9000).round(3)
    result = rates(*(sign * np.append(one, [np.inf] * 10) for one in (genuine, impostor)), similarity=sign < 0)
    for threshold in (-np.inf, -50, *genuine, *impostor[:100], *(sign * result.roc.thresholds[::50]), 50, np.inf):
        point = result.at_threshold(sign * threshold)
        accepted, rejected = np.sum(impostor <= sign * point.threshold), np.sum(genuine > threshold)
        assert point[1:] == (accepted / 9000, rejected / 40, accepted / 9010, (rejected + 10) / 50)
        assert threshold == sign * point.threshold or 0 < threshold - sign * point.threshold < 0.005
    acquired = rates(genuine, impostor)
    for fmr in (0, 0.001, 0.01, 0.1):
        point = result.at_threshold(result.threshold_at(fmr))
        assert point.fnmr == result.acquired.fnmr_at(fmr) == acquired.fnmr_at(fmr) and point.fmr <= fmr
        assert point.frr == result.frr_at(fmr) == result.fnmr_at(fmr)
    assert result.eer_acquired == acquired.eer and acquired.acquired is acquired
    with pytest.raises(InputError, match="threshold"):
        result.at_threshold(np.nan)
