import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import roc_curve

import fastlbp
from fastlbp import InputError, cdist, verify
from fastlbp.threads import single_threaded
from tests.naive import scores as naive
from tests.samples import population, textures

ROWS, LABELS, SESSIONS = population(130, bins=12)


def pairs_by_brute_force(matrix, labels, sessions, protocol):
    """Rows, columns, scores and which are genuine."""
    first = None if sessions is None else naive.enrolled(labels, sessions)
    if protocol == "all":
        i, j = np.triu_indices(len(matrix), 1)
    elif protocol == "cross-session":
        i, j = np.nonzero(np.outer(~first, first))
    else:
        probes = np.flatnonzero(~first)
        groups = [np.flatnonzero((labels == name) & first) for name in np.unique(labels[first])]
        i, j = (
            np.repeat(probes, len(groups)),
            np.array([g[matrix[probes][:, g].argmin(axis=1)] for g in groups]).T.ravel(),
        )
    return i, j, matrix[i, j], labels[i] == labels[j]


@pytest.mark.parametrize("protocol", ["all", "cross-session", "best-template"])
@pytest.mark.parametrize("metric", ["chi2", "cityblock"])  # the second is full of ties
def test_equals_sorting_the_full_matrix(protocol, metric, tiling):
    i, j, scores, same = pairs_by_brute_force(cdist(ROWS, ROWS, metric), LABELS, SESSIONS, protocol)
    genuine, impostor = scores[same], scores[~same]
    found = verify(ROWS, LABELS, sessions=SESSIONS, pairs=protocol, metric=metric, **tiling)
    assert (found.protocol, found.genuine_pairs, found.impostor_pairs) == (protocol, len(genuine), len(impostor))
    fmr, gar, _ = roc_curve(same, -scores, drop_intermediate=False)
    assert found.eer == pytest.approx(naive.eer(genuine, impostor), abs=1e-12)
    assert found.eer == pytest.approx(naive.crossing(fmr, 1 - gar), abs=1e-12)
    assert_array_equal(found.roc[1:], naive.rates_at(genuine, impostor, found.roc.thresholds))
    for limit in (0, 1e-4, 1e-2):
        assert found.fnmr_at(limit) == naive.fnmr_at(genuine, impostor, limit)
    assert found.d_prime == pytest.approx(naive.d_prime(genuine, impostor), 1e-5)
    assert [pair.distance for pair in found.hardest_genuine] == sorted(genuine)[::-1][:20]
    assert [pair.distance for pair in found.hardest_impostors] == sorted(impostor)[:20]
    assert set(found.hardest_genuine) <= set(zip(i[same], j[same], genuine, strict=True))
    assert set(found.hardest_impostors) <= set(zip(i[~same], j[~same], impostor, strict=True))


@pytest.mark.parametrize("protocol", ["all", "cross-session", "best-template"])
def test_threads_and_tiling_change_nothing(protocol, monkeypatch):
    def figures(**options):
        found = verify(ROWS, LABELS, sessions=SESSIONS, pairs=protocol, metric="cityblock", intervals=True, **options)
        return json.dumps([found.summary(), found.hardest_genuine, found.hardest_impostors])

    expected = figures()
    with single_threaded():
        assert figures(memory="300kB") == expected
    monkeypatch.setattr("fastlbp.matching.walk._JOB_NS", 3e4)
    assert figures() == expected


@pytest.mark.parametrize("protocol", ["all", "cross-session", "best-template"])
@pytest.mark.parametrize("method", [fastlbp.BOCV(), fastlbp.LBP(mapping="riu2")], ids=["bocv", "lbp"])
def test_methods_with_blank_images(method, protocol, tiling):
    images, labels, sessions = textures(400, 24, 24), np.arange(400) % 45, 1 + np.arange(400) // 150
    images[::45] = 0
    features = method.transform(images)
    *_, scores, same = pairs_by_brute_force(cdist(features, features, method=method), labels, sessions, protocol)
    found = verify(features, labels, sessions=sessions, pairs=protocol, method=method, **tiling)
    assert found.eer == pytest.approx(naive.eer(scores[same], scores[~same]), abs=1e-12)
    acquired = scores < (1 if features.dtype.names else np.inf)
    assert found.eer_acquired == pytest.approx(naive.eer(scores[same & acquired], scores[~same & acquired]), abs=1e-12)
    assert found.fta == 9 / 400 and labels[found.hardest_genuine[0].first] != 0
    assert np.isfinite(found.d_prime)


def test_a_list_of_pairs_is_scored_alone():
    matrix, random = cdist(ROWS, ROWS), np.random.default_rng(0)
    mated = np.argwhere(np.triu(np.equal.outer(LABELS, LABELS), 1))[::2]
    for count in (500, 60_000):  # one probe at a time, and in blocks
        pairs = random.integers(len(ROWS), size=(count, 2))
        i, j = (pairs := np.vstack([pairs[pairs[:, 0] != pairs[:, 1]], mated])).T
        found, same = verify(ROWS, LABELS, pairs=pairs, intervals=True), LABELS[i] == LABELS[j]
        assert (found.genuine_pairs, found.impostor_pairs) == (same.sum(), (~same).sum())
        assert found.eer == pytest.approx(naive.eer(matrix[i, j][same], matrix[i, j][~same]), abs=1e-12)
        assert found.eer_interval.low < found.eer < found.eer_interval.high


def test_each_hand_has_its_own_first_visit_and_the_rest_are_reported():
    labels, days = np.repeat(list("abcd"), 2), ["2024-01-05", "2024-03-01", "2024-01-09", "2024-02-01"]
    sessions = [*days, "2024-01-07", "2024-01-07", "2024-03-01", "2024-03-01"]
    found = verify(ROWS[:8], labels, sessions=sessions)
    assert (found.genuine_pairs, found.without_probes, found.not_enrolled) == (2, ["c"], ["d"])


def test_wrong_labels_are_suspected(caplog):
    hands = np.repeat(np.arange(30), 6)
    rows = np.eye(30)[hands] + np.random.default_rng(0).normal(0, 0.05, (180, 30))
    rows[:, :6] += 0.3 * np.tile(np.eye(6), (30, 1))[:, [0, 0, 1, 1, 2, 2]] @ np.eye(6)  # shots 0 and 1 are alike
    assert verify(rows, hands, metric="cosine").doubts == []
    assert "near chance" in verify(rows, np.arange(180) % 30, metric="cosine").doubts[0]
    split = verify(rows, 3 * hands + np.arange(180) % 3, metric="cosine")  # one hand under three labels
    assert split.eer < 0.05 and "another label" in split.doubts[0] and "Likely causes" in caplog.text


def test_an_identity_of_many_images():
    rows, labels = np.tile(ROWS, (2, 1))[:1250], np.arange(1250) % 10 > 0
    *_, scores, same = pairs_by_brute_force(cdist(rows, rows), labels, None, "all")
    assert verify(rows, labels).eer == pytest.approx(naive.eer(scores[same], scores[~same]), abs=1e-12)


def test_a_subset_is_scored_alone():
    chosen = SESSIONS > 1
    expected = verify(ROWS[chosen], LABELS[chosen], sessions=SESSIONS[chosen])
    for subset in (chosen, np.flatnonzero(chosen)):
        assert verify(ROWS, LABELS, sessions=SESSIONS, subset=subset).eer == expected.eer


def test_the_smallest_database():
    assert verify([[1], [1], [9]], ["a", "a", "b"], intervals=True).eer == 0
    assert verify([[1], [1], [1]], ["a", "a", "b"]).eer == 0.5


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ([1, 1, 1, 1], {}, "one identity"),
        ([1, 2, 3, 4], {}, "no genuine pair"),
        ([1, 1, 2], {}, "labels"),
        ([1, 1, None, 2], {}, "missing"),
        ([1, 1, 2, 2], {"sessions": [1, 1, 2, 2]}, "no genuine pair"),
        ([1, 1, 2, 2], {"sessions": [1, 1, 1, 1]}, "one capture session"),
        ([1, 1, 2, 2], {"pairs": "cross-session"}, "capture session"),
        ([1, 1, 2, 2], {"pairs": "some"}, "pairs must"),
        ([1, 1, 2, 2], {"pca": 1}, "cross-session"),
        ([1, 1, 2, 2], {"normalize": "cohort"}, "separate cohort"),
        ([1, 1, 2, 2], {"subset": [9]}, "subset"),
    ],
)
def test_bad_input_is_refused(labels, options, cause):
    with pytest.raises(InputError, match=cause):
        verify(ROWS[:4], labels, **options)


def test_nan_is_refused_by_its_row():
    rows = ROWS / 3
    rows[333, 2] = np.nan
    with pytest.raises(InputError, match="row 333"):
        verify(rows, LABELS, metric="cosine")


@pytest.mark.parametrize("pairs", ["all", "best-template"])
def test_a_separate_gallery(pairs):
    enrolled = np.arange(len(ROWS)) % 3 == 0
    probes, references = ROWS[~enrolled], ROWS[enrolled]
    result = verify(probes, LABELS[~enrolled], gallery=references, gallery_labels=LABELS[enrolled], pairs=pairs)
    matrix, claims = cdist(probes, references), LABELS[enrolled]
    assert all(matrix[i, j] == distance for i, j, distance in result.hardest_genuine + result.hardest_impostors)
    if pairs == "best-template":
        matrix = np.stack([matrix[:, claims == name].min(axis=1) for name in np.unique(claims)], axis=1)
        claims = np.unique(claims)
    same = np.equal.outer(LABELS[~enrolled], claims)
    assert result.eer == pytest.approx(naive.eer(matrix[same], matrix[~same])) and "given gallery" in result.protocol
    with pytest.raises(InputError, match="no label of the probes"):
        verify(probes, LABELS[~enrolled], gallery=references, gallery_labels=np.arange(len(references)) + 0.5)
