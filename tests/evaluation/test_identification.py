import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlbp
from fastlbp import InputError, cdist, identify
from fastlbp.matching.reducers import Ranks
from tests.naive import scores as naive
from tests.samples import population, textures

ROWS, LABELS, SESSIONS = population(130, bins=12)
NAMES, IDS, SIZES = np.unique(LABELS, return_inverse=True, return_counts=True)


def assert_equals_brute_force(found, matrix, labels, galleries):
    searches, strangers = [], []
    for ranks, gallery in zip(found.ranks.T, galleries.T, strict=True):
        probes = ~gallery & np.isin(labels, labels[gallery])
        own, mates, wrong = naive.searches(matrix[probes][:, gallery], labels[probes], labels[gallery])
        searches.append((own + (mates == np.inf), mates, wrong))
        assert_array_equal(ranks[probes], searches[-1][0])
        assert not ranks[~probes].any()
        strangers += matrix[~gallery & ~probes][:, gallery].min(axis=1).tolist()
    by_split = np.array([[np.mean(ranks <= r + 1) for r in range(found.identities)] for ranks, *_ in searches])
    assert_allclose(found.cmc, by_split.mean(axis=0))
    assert_allclose(found.rank1_by_split, by_split[:, 0])
    assert found.rank1 == pytest.approx(by_split[:, 0].mean())
    ranks, mates, wrong = map(np.concatenate, zip(*searches, strict=True))
    assert found.strangers == len(strangers)
    wrong = np.array(strangers) if strangers else wrong
    thresholds = np.unique(np.concatenate([[-np.inf], mates, wrong]))[:, None]
    fpir, fnir = (wrong[wrong < np.inf] <= thresholds).mean(axis=1), ((ranks > 1) | (mates > thresholds)).mean(axis=1)
    for limit in (0, 0.01, 0.1, 1):
        assert found.fnir_at(limit) == pytest.approx(fnir[fpir <= limit].min())
        if limit == 0 or found.resolves(limit):
            assert np.mean(wrong[wrong < np.inf] <= found.threshold_at(limit)) <= limit
    with pytest.raises(InputError, match="3,000 probes"):
        found.threshold_at(0.001)


@pytest.fixture(params=["chi2", "cityblock"])  # the second is full of ties
def metric(request):
    return request.param


def test_random_training_images(metric, tiling):
    results = identify(ROWS, LABELS, train=[1, 2, 4], repeats=3, metric=metric, **tiling)
    for train, found in zip([1, 2, 4], results, strict=True):
        assert_equals_brute_force(found, cdist(ROWS, ROWS, metric), LABELS, found.ranks == 0)
        for ranks in found.ranks.T:
            assert_array_equal(np.bincount(IDS, ranks == 0), np.minimum(SIZES, train))
        assert found.without_probes == NAMES[train >= SIZES].tolist()
        assert_array_equal(identify(ROWS, LABELS, train=train, repeats=3, metric=metric).ranks, found.ranks)


def test_folds(metric, tiling):
    found = identify(ROWS, LABELS, folds=4, sessions=SESSIONS, metric=metric, **tiling)
    assert_equals_brute_force(found, cdist(ROWS, ROWS, metric), LABELS, found.ranks == 0)
    assert_array_equal(np.count_nonzero(found.ranks, axis=1), SIZES[IDS] > 1)
    assert found.without_probes == NAMES[SIZES == 1].tolist()
    assert found.protocol == "4 folds, sessions mixed"


def test_across_sessions(metric, tiling):
    sessions = np.char.add("visit", (SESSIONS + 8).astype(str))  # visit9 comes before visit10
    found = identify(ROWS, LABELS, sessions=sessions, metric=metric, intervals=True, **tiling)
    assert_equals_brute_force(
        found, cdist(ROWS, ROWS, metric), LABELS, (first := naive.enrolled(LABELS, SESSIONS))[:, None]
    )
    assert found.strangers and found.not_enrolled == sorted(set(LABELS) - set(LABELS[first]))
    assert found.without_probes == sorted(set(LABELS) - set(LABELS[~first]))
    assert json.loads(json.dumps(found.summary()))["protocol"] == "cross-session"


@pytest.mark.parametrize("method", [fastlbp.BOCV(), fastlbp.LBP(mapping="riu2")], ids=["bocv", "lbp"])
def test_a_blank_probe_is_never_identified(method, tiling):
    images, labels = textures(400, 24, 24), np.arange(400) % 45
    images[::45] = 0
    features = method.transform(images)
    found = identify(features, labels, train=2, method=method, **tiling)
    matrix = cdist(features, features, method=method)
    matrix[::45] = matrix[:, ::45] = np.inf
    assert_equals_brute_force(found, matrix, labels, found.ranks == 0)
    assert set(found.ranks[::45].flat) == {0, 46}
    assert found.fta == 9 / 400 and found.rank1_acquired == pytest.approx(found.rank1 * 310 / 303)


def test_many_splits_take_one_pass_over_the_pairs(tiling, monkeypatch):
    walked, collect = [], Ranks.collect

    def counted(reducer, job, tiles):
        walked.append(job.pairs)
        return collect(reducer, job, tiles)

    monkeypatch.setattr(Ranks, "collect", counted)
    identify(ROWS, LABELS, train=[1, 2, 3, 4], repeats=3, **tiling)
    assert 0 < sum(walked) <= len(ROWS) * (len(ROWS) - 1) // 2


@pytest.mark.parametrize("normalize", [None, "cohort"])
def test_a_separate_gallery_with_strangers_among_the_probes(normalize, tiling):
    enrolled, rows = (np.arange(len(ROWS)) % 2 == 0) & (IDS % 3 > 0), np.tile(ROWS, 3)
    stranger = np.flatnonzero(IDS % 3 == 0)[0]
    rows[stranger] = 0  # a failed capture must not lower the FPIR
    given = {"gallery": rows[enrolled], "gallery_labels": LABELS[enrolled], "normalize": normalize}
    result = identify(rows[~enrolled], LABELS[~enrolled], **given, **tiling)
    joined = identify(rows, LABELS, sessions=np.where(enrolled, "gallery", "probe"), normalize=normalize)
    assert result.summary() == joined.summary() | {"protocol": "given gallery"}
    assert_array_equal(result.ranks, joined.ranks[~enrolled])
    assert result.strangers == np.count_nonzero(~np.isin(LABELS, LABELS[enrolled])) - 1
    assert result.resolves(3.01 / result.strangers) and not result.resolves(2.99 / result.strangers)
    if not normalize:
        usable = np.arange(len(ROWS)) != stranger
        without = replace(joined, ranks=joined.ranks[usable])
        assert_equals_brute_force(without, cdist(rows[usable], rows[usable]), LABELS[usable], enrolled[usable, None])


def test_a_tie_counts_against_the_probe():
    assert identify([[1]] * 6, [0, 0, 1, 1, 2, 2]).cmc.tolist() == [0, 0, 1]


def test_splits_follow_the_seed():
    first, again, other = (identify(ROWS, LABELS, seed=seed) for seed in (1, 1, 2))
    assert_array_equal(first.ranks, again.ranks)
    assert not np.array_equal(first.ranks == 0, other.ranks == 0)
    assert first.rank1_std == pytest.approx(np.std(first.rank1_by_split, ddof=1))
    assert first.rank1_std > 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"train": 9}, "no probe"),
        ({"train": 0}, "train"),
        ({"train": []}, "empty"),
        ({"train": 1.5}, "train"),
        ({"folds": 10}, "10 folds"),
        ({"folds": 1}, "folds"),
        ({"train": 1, "folds": 2}, "only one"),
        ({"repeats": 0}, "repeats"),
        ({"sessions": IDS % 2}, "both"),
        ({"pca": 500}, "components"),
    ],
)
def test_bad_input_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        identify(ROWS, LABELS, **options)
