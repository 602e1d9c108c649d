"""A split of the identities, methods that learn, and arrays in the place of files."""

import re
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastlbp
from fastlbp import InputError, cdist, evaluate, verify
from fastlbp.experiments.databases import split_identities
from fastlbp.report.sections import verification_tables
from tests.naive import scores as naive

SEEN = []  # the images and labels of each fit


def thumbnails(images):
    return images[..., ::8, ::8].reshape(*images.shape[:-2], -1).astype(float)


class Centred(fastlbp.Method):
    metric = "cosine"

    def fit(self, images, labels):
        SEEN.append((images, labels))
        self.mean = thumbnails(images).mean(axis=0)

    def describe(self, image):
        return thumbnails(image) - self.mean


@dataclass(frozen=True, kw_only=True)
class Frozen(Centred):
    mean: np.ndarray = field(default=None, repr=False, compare=False)

    def fit(self, images, labels):
        return replace(self, mean=thumbnails(images).mean(axis=0))


@pytest.fixture(scope="module")
def data(palm_folder):
    return fastlbp.load_dataset(palm_folder)


@pytest.fixture(scope="module")
def images(data):
    return data.images()


@pytest.mark.parametrize(("split", "count"), [("1:1", 20), ("1:3", 10), (" 3 : 1", 30)])
def test_identities_are_divided_by_the_seed_alone(split, count):
    labels = np.arange(120) % 40
    first, second = split_identities(labels, split, seed=3)
    assert len(set(labels[first])) == count and not set(labels[first]) & set(labels[second]) and (first ^ second).all()
    assert_array_equal(split_identities(labels[::-1].astype(str), split, seed=3)[0], first[::-1])
    assert (split_identities(labels, split)[0] != first).any()
    with pytest.raises(InputError, match="3 identities cannot be divided"):
        split_identities(labels % 3, split)


@pytest.mark.parametrize("seed", [0, 1])  # the second run must get nothing from the first, through the cache either
def test_a_fit_gets_the_first_part_and_everything_is_scored_on_the_second(data, images, seed):
    first, second = split_identities(data.labels, "1:1", seed=seed)
    rows, mine = thumbnails(images) - thumbnails(images[first]).mean(axis=0), Centred()
    others = {"features": {"rows": (rows, "cosine")}, "scores": {"matrix": cdist(rows, rows, "cosine")}}
    methods = [mine, Frozen]
    SEEN.clear()
    run = evaluate(data, methods, split="1:1", seed=seed, intervals=False, **others)
    assert len(SEEN) == 1 and not hasattr(mine, "mean") and "5 identities are kept for fitting" in str(run)
    assert_array_equal(SEEN[0][0], images[first])
    assert_array_equal(SEEN[0][1], data.labels[first])
    right = verify(rows[second], data.labels[second], metric="cosine")
    assert [(one.genuine_pairs, one.d_prime) for one in run.results] == [(75, pytest.approx(right.d_prime, 1e-3))] * 4


def test_a_gallery_shares_one_fit_and_fused_databases_each_have_their_own(data, images):
    early, late = (data.subset(data.sessions == session) for session in "12")
    whole = evaluate(data, Centred, split="1:1", pairs="cross-session").results[0]
    SEEN.clear()
    assert evaluate(late, Centred, gallery=early, task="verify", split="1:1").results[0].eer == whole.eer
    evaluate([replace(one, sessions=None) for one in (early, late)], Centred, split="1:1", fuse=True)
    assert [len(labels) for _, labels in SEEN] == [30, 15, 15] and (SEEN[1][0] != SEEN[2][0]).any()
    in_arrays = evaluate(
        images, Centred, labels=data.labels, sessions=data.sessions, split="1:1", pairs="cross-session"
    )
    assert in_arrays.results[0].summary() == whole.summary()


def test_a_fit_that_cannot_serve_is_reported(data, caplog):
    @dataclass(frozen=True, kw_only=True)
    class Unhashable(Frozen):
        mean: np.ndarray = None

    with pytest.raises(InputError, match="compare=False"):
        evaluate(data, Unhashable, split="1:1")
    evaluate(data, Frozen(mean=0))
    assert "frozen is scored as it is" in caplog.text
    with pytest.raises(InputError, match="give the images"):
        evaluate(fastlbp.extract(data, Frozen(mean=0)), split="1:1")


def test_pca_a_sweep_and_a_fusion_learn_from_the_first_part_alone(data, images):
    rows, (first, second) = thumbnails(images), split_identities(data.labels, "1:1")
    reduced = evaluate(rows, labels=data.labels, metric="cosine", pca=8, split="1:1").results[0]
    right = verify(fastlbp.PCA.fit(rows[first], 8).transform(rows[second]), data.labels[second], metric="cosine")
    assert (reduced.pca, reduced.eer, reduced.d_prime) == (8, right.eer, pytest.approx(right.d_prime, 1e-3))

    swept, split = (evaluate(data, "bocv", sweep={"shift": [0, 3]}, **more) for more in ({}, {"split": "1:1"}))
    assert swept.sweep == split.sweep and swept.results[0].summary() == split.results[0].summary()

    def standardised(metric):
        fitting, scored = (fastlbp.pdist(rows[part], metric) for part in (first, second))
        return (scored - np.median(fitting)) / np.median(abs(fitting - np.median(fitting)))

    metrics, weights = ["cosine", "chebyshev", "cityblock"], {"Cosine": 3, "cityblock": 0.5}
    run = evaluate(rows, labels=data.labels, metric=metrics, fuse=weights, split="1:1")
    total, (i, j) = 3 * standardised("cosine") + standardised("cityblock") / 2, np.triu_indices(30, 1)
    same = data.labels[second][i] == data.labels[second][j]
    assert len(run.results) == 4 and run.results[-1].eer == pytest.approx(naive.eer(total[same], total[~same]))
    assert run.results[-1].hardest_impostors[0].distance == pytest.approx(total[~same].min())
    assert "3 × features (cosine) + 0.5 × features (cityblock)" in str(run)


def test_a_fusion_adds_no_method(data, images):
    features = {"a": (thumbnails(images), "cosine"), "b": (images.mean(axis=2), "cosine")}
    assert [one.name for one in evaluate(data, features=features, fuse=True).results] == ["a", "b", "fusion"]
    for fuse, cause in ((["a", "lobp"], "has only: a; b"), (["a"], "several"), ({"a": 1, "b": 0}, "weight of b")):
        with pytest.raises(InputError, match=cause):
            evaluate(data, features=features, fuse=fuse)


def test_degradation_takes_levels_and_keeps_to_the_second_part(data):
    run = evaluate(data, [Centred, "bocv"], degrade={"shift": [1, 20]}, split="1:1", fuse=True, pairs="cross-session")
    assert [point.level for point in run.degradation] == [None] * 3 + [1] * 3 + [20] * 3
    assert [point.eer for point in run.degradation[:3]] == [result.eer for result in run.results]
    assert run.degradation[-2].eer > run.results[1].eer
    with pytest.raises(InputError, match="a level of blur"):
        evaluate(data, degrade={"blur": [-1]})


@pytest.mark.parametrize("task", ["verify", "identify"])
def test_arrays_and_a_matrix_of_probes_by_references_score_as_files_do(data, images, task, tmp_path):
    late, rows = (data.sessions == "2") & (np.arange(60) % 3 > 0), fastlbp.LBP().transform(images)
    early, numbers = data.sessions == "1", np.unique(data.labels, return_inverse=True)[1]
    labels, matrix = {"labels": numbers[late], "gallery_labels": 1.0 * numbers[early]}, cdist(rows[late], rows[early])
    runs = [
        evaluate(data.subset(late), "lbp", gallery=data.subset(early), task=task, scores=matrix),
        evaluate(rows[late], gallery=rows[early], task=task, **labels),
        evaluate(images[late], "lbp", gallery=images[early], task=task, **labels),
        evaluate(scores={"m": (-matrix, "similarity"), "n": matrix}, task=task, fuse=True, **labels),
    ]
    figures = [result.summary() for run in runs for result in run.results]
    assert len(figures) == 7 and not runs[-1].data.duplicates()
    assert len({(one.get("eer"), one.get("rank1"), one.get("genuine_pairs"), one["protocol"]) for one in figures}) == 1
    frame = pd.DataFrame(matrix, data.subset(late).names, data.subset(early).names).iloc[::-1, ::-1]
    joined = evaluate(data.subset(late), [], gallery=data.subset(early), task=task, scores={"scores": frame})
    assert joined.results[0].summary() == figures[1]
    with pytest.raises(InputError, match=r"shaped \(20, 30\), with a row for each probe"):
        evaluate(scores={"m": matrix.T}, task=task, **labels)
    with pytest.raises(InputError, match="references with each other"):
        evaluate(scores={"m": matrix}, task=task, normalize="cohort", **labels)
    with pytest.raises(InputError, match="an array with gallery_labels="):
        evaluate(rows[late], labels=numbers[late], gallery=rows[early])


def test_both_tasks_give_what_each_gives_alone(data, images):
    keywords = {"labels": data.labels, "sessions": data.sessions, "metric": ["cosine", "cityblock"], "split": "1:1"}
    verified, identified, both = (
        evaluate(thumbnails(images), task=task, **keywords) for task in fastlbp.experiments.plan.TASKS
    )
    for start, alone in enumerate((verified, identified)):
        assert [one.summary() for one in both.results[start::2]] == [one.summary() for one in alone.results]
    assert both.differences == verified.differences + identified.differences and "Rank-5" in str(both)


def test_the_tables_name_the_rates_with_and_without_failed_captures(data, images):
    failed = images * (np.arange(60) >= 3)[:, None, None].astype(np.uint8)
    whole, run = (evaluate(one, "lbp", labels=data.labels) for one in (images, failed))
    assert "set by the number of hands (10)" in str(whole) and "FRR" not in str(whole)
    tables = {table.name: table.rows[0] for table in verification_tables(run.results)}
    acquired = evaluate(images[3:], "lbp", labels=data.labels[3:]).results[0]
    fnmr, frr = acquired.fnmr_at(0.01), 1 - (1 - acquired.fnmr_at(0.01)) * acquired.genuine_pairs / 150
    assert (tables["fnmr"][3], tables["frr"][3]) == (f"{100 * fnmr:.3f}", f"{100 * frr:.3f}")
    assert re.search(rf"FMR +FRR +FAR +FNMR .*\n.*\n1% +{frr:.3%} \[.*\] +\S+ +{fnmr:.3%}", str(run))


def test_a_method_that_needs_a_split_is_named_before_it_fails(data, caplog):
    with pytest.raises(AttributeError, match="mean"):
        evaluate(data, Centred)
    assert "`fit` is called only with a split" in caplog.text
