import csv
import shutil
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastlbp
from fastlbp.scores.writer import decimal_lines

LABELS = np.repeat(["1", "01", "NA", '=a,"b"', "手"], 6)
NAMES = [f"+{row}.bmp" for row in range(30)]
FEATURES = np.random.default_rng(0).normal(size=(30, 8)) + np.repeat(np.eye(5, 8), 6, axis=0) * 2
EXACT = 0 if np.finfo(np.longdouble).nmant > 52 else 1e-15


def export(path, format=None, **keywords):
    with fastlbp.export_scores(path, format, LABELS, NAMES) as sink:
        return fastlbp.verify(FEATURES, LABELS, metric="euclidean", export=sink, **keywords)


@given(st.lists(st.floats(allow_nan=False) | st.sampled_from([1.0, 1000.0, np.nextafter(1000, 0), 0.1])))
def test_decimals_read_back(values):
    text = decimal_lines(np.array(values, float)).tobytes().replace(b"\0", b"")
    np.testing.assert_allclose([float(line) for line in text.splitlines()], values, rtol=EXACT)


@pytest.mark.parametrize("pairs", ["all", "cross-session", "best-template"])
def test_hdf5_holds_every_pair(tmp_path, pairs):
    result = export(tmp_path / "s.h5", pairs=pairs, sessions=np.arange(30) % 2)
    with h5py.File(tmp_path / "s.h5") as file:
        probe, template, distance, genuine = (file[name][:] for name in ("probe", "template", "distance", "genuine"))
        assert file["labels"].asstr()[:].tolist() == LABELS.tolist()
    np.testing.assert_allclose(distance, np.linalg.norm(FEATURES[probe] - FEATURES[template], axis=1))
    assert np.array_equal(genuine, LABELS[probe] == LABELS[template])
    assert (genuine.sum(), (~genuine).sum()) == (result.genuine_pairs, result.impostor_pairs)


def test_pyeer_reads_its_files_with_its_defaults(tmp_path):
    pyeer = pytest.importorskip("pyeer.eer_info")
    result, read = export(tmp_path / "s.txt"), getattr(pyeer, "__get_score")
    scores = [
        list(map(read, (tmp_path / f"s-{kind}.txt").read_text().splitlines())) for kind in ("genuine", "impostor")
    ]
    stats = pyeer.get_eer_stats(*scores)
    assert stats.eer_low <= result.eer <= stats.eer_high < 0.5
    assert list(map(len, scores)) == [result.genuine_pairs, result.impostor_pairs]


def test_bob_csv_has_similarities_and_no_formulas(tmp_path):
    result = export(tmp_path / "s.csv")
    with (tmp_path / "s.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    genuine = np.array([row["probe_subject_id"] == row["bio_ref_subject_id"] for row in rows])
    scores = np.array([float(row["score"]) for row in rows])
    assert fastlbp.rates(scores[genuine], scores[~genuine], similarity=True).eer == result.eer
    assert rows[0]["probe_template_id"] == "'+0.bmp"


def test_pandas_keeps_the_identities_of_a_bob_csv_apart(tmp_path):
    """bob reads its files through data frames, which guess the type of each column."""
    result = export(tmp_path / "s.csv")
    frame = pd.read_csv(tmp_path / "s.csv")
    assert (frame.probe_subject_id == frame.bio_ref_subject_id).sum() == result.genuine_pairs


@pytest.mark.parametrize("name", ["s.h5", "s.txt", "s.csv"])
def test_a_small_disk_is_refused_and_nothing_is_left(tmp_path, monkeypatch, name):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(fastlbp.InputError, match=r"435 scores needs about .* KB"):
        export(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced_or_left_unfinished(tmp_path):
    (tmp_path / "s-impostor.txt").write_text("mine")
    with pytest.raises(fastlbp.InputError, match="exists"):
        export(tmp_path / "s.txt")
    with pytest.raises(fastlbp.InputError, match="every score"), fastlbp.export_scores(tmp_path / "t", "bob", LABELS):
        pass
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
