import json
import shutil
import time
import tracemalloc
from dataclasses import replace
from itertools import chain

import cv2
import numpy as np
import pandas as pd
import pytest

import fastlbp
from fastlbp import BOCV, LOBP, InputError, cdist, evaluate, load_dataset, verify
from fastlbp.datasets.synthetic import write_database
from fastlbp.evaluation.verification import PROTOCOLS
from fastlbp.experiments.databases import split_identities
from fastlbp.matching import walk
from fastlbp.matching.bit_templates import BitMatcher
from tests.cli.running import document, refusal, text
from tests.naive import scores as naive


@pytest.fixture(scope="module")
def data(palm_folder):
    return load_dataset(palm_folder)


@pytest.fixture(scope="module")
def counts(data):
    return LOBP().transform(data.images())


def eers(run):
    return {result.name: result.eer for result in run.results}


def test_it_is_what_the_command_does(data, tmp_path):
    run = evaluate(data.root, ["lobp", BOCV()], pairs=["all", "cross-session"], cache=False)
    command = "verify", data.root, "--method", "lobp,bocv", "--pairs", "all,cross-session", "--no-cache"
    assert json.loads(fastlbp.report.text.as_json(run.summary())) == document(*command)
    assert str(run) in text(*command)
    assert [(one.first, one.second, one.protocol) for one in run.differences] == [
        ("lobp", "bocv", "all"),
        ("lobp", "bocv", "cross-session"),
    ]
    for result in run.results:
        rows = result.method.transform(data.images())
        assert (
            result.eer
            == verify(rows, data.labels, method=result.method, sessions=data.sessions, pairs=result.protocol).eer
        )


def test_methods_get_the_dataset_s_preset_and_size_except_in_what_was_chosen(tmp_path):
    veins = write_database(tmp_path, "veins", 2, 1)
    usual, chosen = (result.method for result in evaluate(veins, [fastlbp.Elastic(), fastlbp.Elastic(shift=2)]).results)
    assert usual == fastlbp.Elastic(preset="vein") and (chosen.preset, chosen.shift, chosen.views) == ("vein", 2, 7)
    assert fastlbp.Elastic().changed(preset="vein") == usual
    assert fastlbp.Elastic(sigma=5).changed(preset="vein") == fastlbp.Elastic(preset="vein", sigma=5)


def test_variants_of_one_method_get_names_of_their_own(data):
    assert list(eers(evaluate(data, [LOBP(), LOBP(block=32)]))) == ["lobp block=16", "lobp block=32"]


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"window": 64}, 'window= belongs to roi="centroid"'),
        ({"p": 2}, 'metric="minkowski"'),
        ({"parameters": {"blocks": 2}}, "lobp has"),
        ({"task": "verify", "train": 2}, "train="),
        ({"fuse": True}, "several"),
        ({"degrade": "smudge"}, "blur"),
        ({"methods": []}, "nothing to evaluate"),
        ({"features": {"a": np.zeros((3, 2))}}, "3 rows of features for 60 images"),
        ({"scores": {"a": np.zeros((3, 3))}}, "shaped"),
    ],
)
def test_errors_name_python_s_arguments(data, keywords, cause):
    with pytest.raises(InputError, match=cause) as error:
        evaluate(data, **keywords)
    assert "--" not in str(error.value)


def test_features_are_joined_by_path(data, counts, tmp_path, caplog):
    order = np.random.default_rng(0).permutation(60)
    paths = [f"C:\\data\\{data.names[row]}".replace("/", "\\") for row in order]
    np.savez(tmp_path / "all.npz", features=np.vstack([counts[order], counts[:1]]), paths=[*paths, "other.bmp"])
    np.savez(tmp_path / "few.npz", features=counts[order][1:], paths=paths[1:])
    run = evaluate(data, "lobp", features={"file": tmp_path / "all.npz", "array": (counts, "chi2")})
    assert len(set(eers(run).values())) == 1 and list(eers(run)) == ["lobp", "file", "array"]
    assert "other.bmp" in caplog.text and [one.difference for one in run.differences] == [0, 0, 0]
    assert data.names[order[0]] in refusal("verify", data.root, "--features", f"CNN={tmp_path / 'few.npz'}")
    results = document("identify", data.root, "--features", f"CNN={tmp_path / 'all.npz'}:cosine")["results"]
    assert [(one["method"], one["metric"]) for one in results] == [("lobp", "chi2"), ("CNN", "cosine")]


@pytest.mark.parametrize("protocol", [{"pairs": "all"}, {"pairs": "best-template"}, {"train": 2}])
def test_a_matrix_and_a_function_score_as_features_do(data, counts, protocol):
    matrix = cdist(counts, counts)
    scores = {"matrix": matrix, "similar": (-matrix, "similarity"), "function": lambda i, j: matrix[np.ix_(i, j)]}
    figures = [result.summary() for result in evaluate(data, "lobp", scores=scores, **protocol).results]
    assert len({(one.get("eer"), one.get("rank1"), one.get("d_prime", 0) // 1e-3) for one in figures}) == 1
    with pytest.raises(InputError, match="run the other way"):
        evaluate(data, [], scores={"backwards": -matrix}, **protocol)


@pytest.mark.parametrize("pairs", ["all", "cross-session"])
def test_triangles_and_data_frames_score_as_the_whole_matrix_does(data, counts, pairs):
    matrix, order = cdist(counts, counts), np.random.default_rng(0).permutation(60)
    scores = {
        "upper": np.triu(matrix),
        "lower": np.where(np.tri(60, k=-1), matrix, np.nan),
        "ones": np.where(np.tri(60), 1, matrix),
        "infinite": np.where(np.tri(60), matrix, np.inf),
        "frame": pd.DataFrame(matrix, data.names, data.names).iloc[order, order[::-1]],
    }
    features = {"rows": pd.DataFrame(counts, data.names).iloc[order]}
    whole, *others = evaluate(data, "lobp", features=features, scores=scores, pairs=pairs).results
    assert [one.d_prime for one in others] == pytest.approx([whole.d_prime] * 6, rel=1e-3)


def test_scores_that_depend_on_the_order_are_refused_where_only_one_order_is_scored(data, counts):
    matrix = cdist(counts, counts) * np.linspace(1, 1.1, 60)
    for given in (matrix, lambda rows, columns: matrix[np.ix_(rows, columns)]):
        with pytest.raises(InputError, match="gallery_labels"):
            evaluate(data, [], scores={"a": given})
    assert evaluate(data, [], scores={"a": matrix}, pairs="cross-session").results[0].genuine_pairs == 90
    rounded = np.float32(matrix + matrix.T) * np.linspace(1, 1 + 1e-5, 60)
    assert evaluate(data, [], scores={"a": rounded}).results[0].genuine_pairs == 150


def test_a_missing_score_is_named(data, counts):
    matrix = cdist(counts, counts)
    matrix[3, 4] = matrix[4, 3] = np.nan
    assert evaluate(data, [], scores={"a": matrix}, pairs="cross-session").results[0].genuine_pairs == 90
    with pytest.raises(InputError, match=f"no score for {data.names[3]} against {data.names[4]}"):
        evaluate(data, [], scores={"a": matrix})


@pytest.mark.parametrize("memory", [None, "18MB"])
def test_a_fusion_is_the_sum_of_standardised_distances(data, memory):
    methods, images, (i, j) = [LOBP(block=32), BOCV()], data.images(), np.triu_indices(60, 1)
    parts = [fastlbp.pdist(method.transform(images), method=method) for method in methods]
    total = sum((part - np.median(part)) / np.median(abs(part - np.median(part))) for part in parts)
    same, run = data.labels[i] == data.labels[j], evaluate(data, methods, fuse=True, memory=memory)
    assert eers(run) == eers(evaluate(data, methods)) | {"fusion": pytest.approx(naive.eer(total[same], total[~same]))}
    assert run.results[-1].hardest_impostors[0].distance == pytest.approx(total[~same].min())


@pytest.mark.parametrize(
    ("keywords", "pairs"),
    [
        ({"fuse": True}, 60 * 59 // 2),
        ({"pairs": PROTOCOLS}, 60 * 59 // 2),
        ({"pairs": PROTOCOLS, "fuse": True}, 60 * 59 // 2),
        ({"pairs": PROTOCOLS[1:]}, 30 * 30),
        # The statistics of the probes and of the references each take a pass first.
        ({"pairs": "cross-session", "normalize": "cohort", "fuse": True}, 3 * 30 * 30),
    ],
)
def test_a_method_s_pairs_are_walked_once(data, monkeypatch, keywords, pairs):
    walked, walk_here = [], walk._walk_here

    def counted(matcher, *arguments):
        if any(isinstance(part, BitMatcher) for part in getattr(matcher, "parts", [matcher])):
            walked.extend(job.pairs for job in arguments[3].jobs)
        walk_here(matcher, *arguments)

    monkeypatch.setattr(walk, "_walk_here", counted)
    evaluate(data, ["lobp", "bocv"], **keywords)
    assert sum(walked) == pairs


@pytest.mark.parametrize("seed", range(4))
def test_protocols_that_share_a_walk_give_what_they_give_alone(data, counts, monkeypatch, seed):
    order = np.random.default_rng(seed).permutation(60)[:55] if seed else np.arange(60)
    rows = counts[order]
    rows[7] = 0  # a failed capture
    shuffled = replace(fastlbp.extract(data, "lbp").subset(order), features={LOBP(): rows})
    keywords = {"metric": ["chi2", "cityblock"], "fuse": seed > 0}
    others = replace(shuffled, features={LOBP(): rows[::-1] + 1}, digests=shuffled.digests + 1)
    keywords |= {"normalize": "cohort", "cohort": others} if seed == 3 else {}
    protocols = PROTOCOLS[seed == 2 :]
    alone = [evaluate(shuffled, pairs=pairs, **keywords).results for pairs in protocols]
    monkeypatch.setattr(walk, "_MOST_PROBES", 16)
    monkeypatch.setattr(walk, "_TILE_SCORES", 80)
    together = evaluate(shuffled, pairs=protocols, **keywords).results
    for one, other in zip(together, chain(*zip(*alone, strict=True)), strict=True):
        assert one.summary() == other.summary() and one.hardest_impostors == other.hardest_impostors


def test_databases_are_fused_by_identity_and_sample(data, tmp_path, caplog):
    for side, rows in (("left", range(30)), ("right", range(30, 60))):  # five people, whose hands are two palms
        order = np.argsort(data.labels, kind="stable")[rows][: 30 if side == "left" else 29]
        lines = [f"{data.paths[row]},{k // 6},{data.sessions[row]},{side}" for k, row in enumerate(order)]
        (tmp_path / f"{side}.csv").write_text("\n".join(["path,identity,session,side", *lines[::-1]]))
    both = tmp_path / "left.csv", tmp_path / "right.csv"
    results = document("verify", *both, "--fuse")["results"]
    assert [one["method"] for one in results] == ["lobp (left.csv)", "lobp (right.csv)", "fusion"]
    assert results[2]["genuine_pairs"] == 70 and results[2]["d_prime"] > max(one["d_prime"] for one in results[:2])
    assert "Left out of left.csv" in caplog.text and "--fuse" in refusal("verify", *both)


def test_a_sweep_chooses_on_one_half_and_reports_the_other(data, monkeypatch):
    encoded, encode = [], BOCV._encode
    monkeypatch.setattr(BOCV, "_encode", lambda self, images: encoded.append(len(images)) or encode(self, images))
    run = evaluate(data, ["bocv", "lbp"], sweep={"shift": [0, 1, 3]}, cache=False)
    assert sum(encoded) == 60 + 1  # a shift changes no feature; one more image shows their shape
    (chosen,) = [trial for trial in run.sweep if trial.chosen]
    assert chosen.error == min(trial.error for trial in run.sweep) < run.sweep[0].error
    assert run.results[0].method.shift == chosen.parameters["shift"] and len(run.sweep) == 3
    reported = np.isin(data.labels, data.labels[[pair.first for pair in run.results[0].hardest_genuine]])
    assert [result.genuine_pairs for result in run.results] == [75, 75] and reported.sum() <= 30
    half = split_identities(data.labels, "1:1")[0]
    method = run.results[0].method
    for rows, error in ((half, chosen.error), (~half, run.results[0].eer)):
        assert verify(method.transform(data.images()), data.labels, method=method, subset=rows).eer == error


def test_degradation_follows_the_best_template(data):
    run = evaluate(data, "hog", degrade={"blur": 1}, pairs=["best-template", "cross-session"])
    assert run.degradation[0].eer == run.results[0].eer != run.results[1].eer


def test_degradation_counts_the_failures_of_its_own_side(palm_copy):
    data = load_dataset(palm_copy)
    data = replace(data, sides=np.where(np.arange(60) % 30 < 15, "left", "right"))
    cv2.imwrite(str(data.paths[30]), np.zeros((128, 128), np.uint8))
    runs = [evaluate(data, "hog", degrade={"blur": 1}, sides=side) for side in ("left", "right")]
    assert [run.degradation[0].fta for run in runs] == [1 / 15, 0]


def test_degradation_touches_the_probes_alone_and_is_seeded(data):
    run = evaluate(data, ["bocv"], degrade=["shift"], pairs="cross-session")
    assert [point.level for point in run.degradation] == [None, 2, 4, 8, 16, 24]
    assert run.degradation[0].eer == run.results[0].eer < run.degradation[-1].eer - 0.2
    same, other = (document("verify", data.root, "--method", "bocv", "--degrade", "shift", "--seed", s) for s in (0, 1))
    assert same["degradation"] == run.summary()["degradation"] != other["degradation"]


def test_a_given_gallery(data, tmp_path):
    for name, path, label in zip(data.names, data.paths, data.labels, strict=True):
        (folder := tmp_path / ("train" if "s1" in name else "test") / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / name[-6:])
    for command in ("identify", "verify"):
        (found,) = document(command, tmp_path / "test", "--gallery", tmp_path / "train")["results"]
        (right,) = document(command, data.root, *["--pairs", "cross-session"] * (command == "verify"))["results"]
        assert found["protocol"] == "given gallery" and found | {"protocol": "cross-session"} == right


@pytest.mark.parametrize(
    "form",
    ["{} {}", "{},{},{same}", '"{}";"{}";{word}\r', "{same}\t./{}\t./{}\n"],
    ids=["plain", "csv", "excel", "tabs"],
)
def test_a_pair_list(data, counts, tmp_path, form):
    i, j = np.array([(k, (k + step) % 60) for k in range(60) for step in (1, 7, 30)]).T
    same, scores = data.labels[i] == data.labels[j], cdist(counts, counts)[i, j]
    lines = [
        form.format(data.names[a], data.names[b], same=int(mated), word="Genuine" if mated else "Impostor")
        for a, b, mated in zip(i, j, same, strict=True)
    ]
    (tmp_path / "pairs.txt").write_text("\n".join(["Fold 1", "", *lines, ""]), "utf-8-sig")
    (found,) = document("verify", data.root, "--pair-list", tmp_path / "pairs.txt")["results"]
    assert (found["genuine_pairs"], found["eer"]) == (same.sum(), pytest.approx(naive.eer(scores[same], scores[~same])))


@pytest.mark.parametrize(
    ("line", "cause"),
    [("{0} {1} 0", "line 2 says two hands"), ("{0} x.bmp", "x.bmp"), ("{0} {0}", "itself"), ("{0}", "line 2")],
)
def test_a_doubtful_pair_list_is_refused(data, tmp_path, line, cause):
    (tmp_path / "pairs.txt").write_text(("{0} {9}\n" + line).format(*data.names))
    assert cause in refusal("verify", data.root, "--pair-list", tmp_path / "pairs.txt")


def test_a_parameter_cannot_be_set_twice(data):
    assert "--sweep" in refusal("verify", data.root, "--set", "block=8", "--set", "Block=32")
    found = document("verify", data.root, "--method", "lobp,obp", "--set", "obp.block=64", "--set", "block=32")
    assert [result["parameters"]["block"] for result in found["results"]] == [32, 64]


@pytest.fixture(scope="module")
def stored(data):
    return fastlbp.extract(data, "lobp", cache=False)


@pytest.mark.parametrize("task", ["verify", "identify"])
def test_a_given_gallery_keeps_the_capture_sessions_apart(stored, task):
    def figures(probes, gallery, **keywords):
        probes, gallery = (stored.subset(np.flatnonzero(rows)) for rows in (probes, gallery))
        return evaluate(probes, gallery=gallery, task=task, **keywords).results[0].summary()

    first, enrolled = stored.sessions == "1", np.arange(60) % 3 == 0
    across = figures(~enrolled, enrolled, pairs="cross-session")
    assert across == figures(~enrolled & ~first, enrolled & first) | {"protocol": "cross-session"}
    mixed, count = figures(~enrolled, enrolled), "genuine_pairs" if task == "verify" else "searches"
    assert (across[count], mixed[count]) == (20, 80 if task == "verify" else 40)
    assert mixed["protocol"] == "given gallery"
    assert figures(first, ~first, pairs="cross-session") == figures(first, ~first) | {"protocol": "cross-session"}
    with pytest.raises(InputError, match="no hand has its first visit in one"):
        figures(first & ~enrolled, first & enrolled, pairs="cross-session")
    with pytest.raises(InputError, match="name their capture sessions"):
        evaluate(stored, gallery=replace(stored, sessions=None), task=task, pairs="cross-session")


def test_a_given_gallery_may_spell_its_labels_in_another_case(stored):
    probes, gallery = (stored.subset(np.flatnonzero((np.arange(60) % 3 == 0) == side)) for side in (False, True))
    probes = replace(probes, labels=np.char.add("İpek", probes.labels))
    gallery = replace(gallery, labels=np.char.add("ipek", gallery.labels))
    assert evaluate(probes, gallery=gallery, task="verify").results[0].genuine_pairs == 80


def test_each_protocol_of_a_given_gallery_has_its_own_pairs_and_name(stored, tmp_path, monkeypatch):
    monkeypatch.setattr("fastlbp.report.figures.rendered", lambda _: {"png": b""})
    probes, gallery = (stored.subset(np.flatnonzero((np.arange(60) % 3 == 0) == side)) for side in (False, True))
    run = evaluate(probes, gallery=gallery, pairs=PROTOCOLS)
    pairs = {result.protocol: result.genuine_pairs for result in run.results}
    assert pairs == {"given gallery": 80, "cross-session": 20, "best-template": 20}
    assert evaluate(probes, gallery=gallery, pairs="best-template").results[0].genuine_pairs == 40
    assert len(list(run.save(tmp_path).parent.glob("roc-*.png"))) == 3


@pytest.mark.parametrize("form", ["{band}/{k}.png", "{k:03}_l_{band}_x.jpg", "{k}/{band}.png"])
def test_bands_are_joined_by_name_first(stored, form):
    red, nir = (replace(stored, names=[form.format(k=k, band=band) for k in range(60)]) for band in (630, 850))
    one, other, fusion = evaluate([red, nir.subset(np.delete(np.arange(60), [0, 31]))], fuse=True).results
    assert one.summary() | {"method": ""} == other.summary() | {"method": ""}
    assert fusion.d_prime == pytest.approx(one.d_prime)


def test_a_changed_parameter_shows_in_every_name(data, tmp_path, monkeypatch):
    monkeypatch.setattr("fastlbp.report.figures.rendered", lambda _: {"png": b""})
    run = evaluate(data, ["lobp", "elastic", "lbp"], parameters={"sigma": 5.25})
    assert list(eers(run)) == ["lobp sigma=5.25", "elastic sigma=5.25", "lbp"]
    assert run.summary()["results"][0]["method"] == run.differences[0].first == "lobp sigma=5.25"
    run.save(tmp_path / "report")
    for name in ("verification.tex", "fnmr.csv", "hardest.csv", "roc-all-points.csv", "report.html"):
        assert "lobp sigma=5.25" in (tmp_path / "report" / name).read_text("utf-8").lower()
    file = tmp_path / "f.h5"
    assert document("extract", data.root, "--set", "block=32", "-o", file)["methods"] == ["lobp block=32"]
    assert list(eers(evaluate(file))) == ["lobp block=32"]


def test_a_score_function_may_reuse_its_buffer(data, counts):
    matrix, buffer = cdist(counts, counts), np.empty((60, 60))

    def block(rows, columns):
        buffer[: len(rows), : len(columns)] = matrix[np.ix_(rows, columns)]
        time.sleep(0.002)
        return buffer[: len(rows), : len(columns)]

    reused, plain = evaluate(data, [], scores={"reused": block, "plain": matrix}).results
    assert reused.summary() | {"method": "plain"} == plain.summary()


def test_a_pair_list_that_is_too_long_for_the_memory_is_refused(stored, tmp_path):
    (tmp_path / "pairs.txt").write_text(f"{stored.names[0]} {stored.names[1]}\n" * 200_000)
    with pytest.raises(InputError, match="pair list of 200,000 lines"):
        evaluate(stored, pair_list=tmp_path / "pairs.txt", memory="20MB")


def test_a_pair_list_that_is_dense_in_places_keeps_to_the_memory():
    random, rows = np.random.default_rng(0), np.arange(2048)
    features = np.tile(random.poisson(1, (64, 8192)).astype(np.uint16), (32, 1))
    firsts = np.repeat(rows, 40)
    pairs = np.stack([firsts, firsts // 512 * 512 + (firsts + random.integers(1, 512, len(firsts))) % 512], axis=1)
    unlimited = verify(features, rows // 4, pairs=pairs).summary()
    tracemalloc.start()
    limited = verify(features, rows // 4, pairs=pairs, memory="15MB").summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert limited == unlimited and peak < 20e6


def test_inspect_lists_the_flaws_that_elastic_tolerates(palm_copy):
    data = load_dataset(palm_copy, assess=True)
    cv2.imwrite(str(data.paths[4]), cv2.GaussianBlur(cv2.imread(str(data.paths[4]), 0), (0, 0), 3))
    findings = fastlbp.inspect(palm_copy)
    assert {one["image"]: one["reason"] for one in findings.failed} == data.failed
    assert findings.blank == [data.names[4]] and "blank" not in findings.summary()


def test_probes_that_are_also_references_are_not_scored_in_silence(palm_folder, caplog):
    fastlbp.evaluate(palm_folder, "bocv")
    assert "Duplicate" not in caplog.text
    fastlbp.evaluate(palm_folder, "bocv", gallery=palm_folder)
    assert "Duplicate images distort the rates. 60 have copies" in caplog.text
