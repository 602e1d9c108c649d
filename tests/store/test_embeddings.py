import struct
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import fastlbp
from fastlbp.errors import InputError
from fastlbp.resources import Run
from fastlbp.store.embeddings import load_embeddings
from tests.cli.running import document, refusal

LABELS = np.repeat(np.arange(8), 4)
SESSIONS = np.tile([1, 1, 2, 2], 8)
FEATURES = np.random.default_rng(0).normal(size=(8, 16))[LABELS] + np.random.default_rng(1).normal(size=(32, 16))
COSINE = "--metric", "cosine"


def saved(folder, **arrays):
    np.savez(folder / "net.npz", **{"features": FEATURES, "labels": LABELS} | arrays)
    return folder / "net.npz"


@pytest.mark.parametrize("kind", [int, str, bytes, float])
def test_an_npz_scores_as_its_arrays_do(tmp_path, kind):
    path = saved(tmp_path, labels=LABELS.astype(kind), sessions=SESSIONS, settings={"unread": "an object"})
    (result,) = document("verify", path, *COSINE, "--pairs", "cross-session")["results"]
    assert result["eer"] == fastlbp.verify(FEATURES, LABELS, sessions=SESSIONS, metric="cosine").eer > 0
    (result,) = document("identify", path, *COSINE)["results"]
    assert result["rank1"] == fastlbp.identify(FEATURES, LABELS, sessions=SESSIONS, metric="cosine").rank1


def test_a_manifest_labels_an_npy_in_its_own_order(tmp_path):
    order = np.random.default_rng(2).permutation(32)
    np.save(tmp_path / "net.npy", FEATURES[order])
    rows = [f"{row}.png;{LABELS[row]};{SESSIONS[row]}" for row in order]
    (tmp_path / "rows.csv").write_text("\r\n".join(["Path;Identity;Session", *rows]), encoding="utf-8-sig", newline="")
    found = document("verify", tmp_path / "net.npy", "--manifest", tmp_path / "rows.csv", *COSINE)
    assert found["results"][0]["eer"] == fastlbp.verify(FEATURES, LABELS, metric="cosine").eer
    assert "--manifest" in refusal("verify", tmp_path / "net.npy", *COSINE)


@pytest.mark.parametrize("mark", ["NaN", "#N/A", "#REF!", "n/a"])
def test_a_missing_value_is_no_identity(tmp_path, mark):
    np.save(tmp_path / "net.npy", FEATURES)
    (tmp_path / "rows.csv").write_text("\n".join(["identity", "Nan", *map(str, LABELS[3:]), mark, mark]))
    message = refusal("verify", tmp_path / "net.npy", "--manifest", tmp_path / "rows.csv", *COSINE)
    assert f"line 32 has no identity, only {mark}" in message


def test_a_persons_two_hands_are_never_pooled(tmp_path):
    path = saved(tmp_path, labels=LABELS // 2, sides=np.array(["L", "right"])[LABELS % 2])
    found = document("verify", path, *COSINE, "--sides", "apart")
    assert found["dataset"]["identities"] == 8
    assert [(result["side"], result["genuine_pairs"]) for result in found["results"]] == [("left", 24), ("right", 24)]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"labels": LABELS[1:]}, "32 rows of features but 31 labels"),
        ({"labels": LABELS.astype(object)}, "astype(str)"),
        ({"labels": np.where(LABELS, LABELS, np.nan)}, "labels hold NaN"),
        ({"features": np.where(np.arange(32)[:, None] == 5, np.nan, FEATURES)}, "NaN"),
        ({"features": FEATURES.reshape(32, 4, 4)}, "(32, 4, 4)"),
        ({"features": FEATURES.astype(str)}, "real numbers"),
        ({"features": FEATURES[:0], "labels": LABELS[:0]}, "no images"),
        ({"sides": LABELS % 2}, "left or right"),
    ],
)
def test_bad_arrays_are_named(tmp_path, arrays, cause):
    assert cause in refusal("verify", saved(tmp_path, **arrays), *COSINE)


def test_floats_must_name_their_metric(tmp_path):
    assert "--metric" in refusal("verify", saved(tmp_path))


def test_other_names_are_listed(tmp_path):
    np.savez(tmp_path / "net.npz", x=FEATURES, y=LABELS)
    assert "only: x, y" in refusal("verify", tmp_path / "net.npz", *COSINE)


def test_damaged_files_are_named(tmp_path):
    np.save(tmp_path / "net.npy", FEATURES)
    for path in (saved(tmp_path), tmp_path / "net.npy"):
        whole = path.read_bytes()
        for damaged in (b"", b"text", whole[: len(whole) // 2], whole.replace(b"16), }", b"16 , }")):
            path.write_bytes(damaged)
            assert f"{path.name} cannot be read" in refusal("verify", path, *COSINE)


def test_spellings_are_one_label_or_session(tmp_path):
    arrays = {"labels": ["C3", "c3 ", "d", "d"], "sessions": ["01", "2", "S1", "2.0"], "fingers": [1, 1, 1, 2]}
    data = load_embeddings(saved(tmp_path, features=FEATURES[:4], **arrays))
    assert (data.labels.tolist(), data.sessions.tolist()) == (["C3_1", "C3_1", "d_1", "d_2"], ["01", "2", "01", "2"])


@pytest.mark.parametrize("mark", ["", "nan", "None"])
def test_a_missing_label_saved_as_text_is_no_identity(tmp_path, mark):
    with pytest.raises(InputError, match="labels are missing, first in row 31"):
        load_embeddings(saved(tmp_path, labels=[*map(str, LABELS[1:]), mark]))


def save_hdf5_mat(path, variables):
    """As MATLAB's save -v7.3 does: transposed, text as UTF-16 codes, and cells as references."""

    def write(group, name, value):
        value = np.asarray(value)
        kind = {"O": "cell", "U": "char", "f": "double", "i": "int64"}[value.dtype.kind]
        if kind == "char":
            width = np.strings.str_len(value).max()
            value = np.array([[ord(letter) for letter in row.ljust(width)] for row in value.ravel()], np.uint16)
        elif kind == "cell":
            cells = group.file.require_group("#refs#")
            references = [write(cells, f"{name}{k}", cell).ref for k, cell in enumerate(value.flat)]
            value = np.array(references, h5py.ref_dtype).reshape(value.shape)
        node = group.create_dataset(name, data=np.atleast_2d(value).T)
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write(file, name, value)


@pytest.fixture(params=[scipy.io.savemat, save_hdf5_mat])
def mat(request, tmp_path):
    def mat(**variables):
        request.param(tmp_path / "net.mat", variables)
        return tmp_path / "net.mat"

    return mat


NAMES = np.array([f"hé{10**label}" for label in LABELS])


@pytest.mark.parametrize(
    ("variables", "labels"),
    [
        ({"features": FEATURES, "labels": LABELS}, LABELS),
        ({"fea": FEATURES, "gnd": LABELS[:, None].astype(float)}, LABELS),
        ({"X": FEATURES.T, "Y": LABELS, "W": np.eye(3)}, LABELS),
        ({"lbp_histograms": FEATURES.T, "subject_id": NAMES}, NAMES),
        ({"feats": FEATURES, "Label": NAMES.astype(object)[:, None]}, NAMES),
        ({"feats": FEATURES, "ids": LABELS.astype(float).astype(object)}, LABELS),
    ],
)
def test_matlab_files(mat, variables, labels):
    data = load_embeddings(mat(**variables, session=SESSIONS.astype(float)))
    assert np.array_equal(data.features[None], FEATURES) and data.features[None].flags.c_contiguous
    assert data.labels.tolist() == list(map(str, labels)) and data.sessions.tolist() == list(map(str, SESSIONS))


def test_a_matlab_gallery_and_its_probes(mat):
    data = load_embeddings(mat(X_test=FEATURES[:5], y_test=LABELS[:5], X_train=FEATURES[5:].T, y_train=LABELS[5:]))
    assert np.array_equal(data.features[None], FEATURES) and data.labels.tolist() == list(map(str, LABELS))
    assert data.sessions.tolist() == ["test"] * 5 + ["train"] * 27


def test_a_manifest_labels_matlab_columns(mat, tmp_path):
    np.savetxt(tmp_path / "rows.txt", LABELS, fmt="%d")
    assert np.array_equal(load_embeddings(mat(features=FEATURES.T), tmp_path / "rows.txt").features[None], FEATURES)


def test_sparse_matlab_features(tmp_path):
    scipy.io.savemat(tmp_path / "net.mat", {"fea": scipy.sparse.csc_array(FEATURES), "gnd": LABELS})
    assert np.array_equal(load_embeddings(tmp_path / "net.mat").features[None], FEATURES)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"features": FEATURES[:16], "labels": LABELS[:16]}, "a row or a column"),
        ({"features": FEATURES, "labels": LABELS[1:]}, "32 rows of features but 31 labels"),
        ({"a": FEATURES, "b": FEATURES, "labels": LABELS}, "a, b could each be the features"),
        ({"features": FEATURES, "id": LABELS, "y": LABELS}, "id, y could each be the labels"),
        ({"labels": LABELS}, "only: labels"),
        ({"features": FEATURES}, "no labels"),
    ],
)
def test_doubtful_matlab_files(mat, variables, cause):
    with pytest.raises(InputError, match=rf"net\.mat: .*{cause}"):
        load_embeddings(mat(**variables))


def test_matlab_objects_name_their_conversion(tmp_path):
    path = tmp_path / "net.mat"
    scipy.io.savemat(path, {"result": {"features": FEATURES, "labels": LABELS}})
    with pytest.raises(InputError, match="save -struct"):
        load_embeddings(path)


def matlab_string(name):
    """A variable of MATLAB's class string, which SciPy cannot write."""

    def element(kind, content):
        return struct.pack("2I", kind, len(content)) + content + bytes(-len(content) % 8)

    reference = [element(6, struct.pack("2I", 13, 0)), element(5, struct.pack("2i", 6, 1)), element(1, b"")]
    reference.append(element(6, struct.pack("6I", 0xDD000000, 2, 1, 1, 1, 1)))
    texts = [element(1, text) for text in (name.encode(), b"MCOS", b"string")]
    return element(14, b"".join([element(6, struct.pack("2I", 17, 0)), *texts, element(14, b"".join(reference))]))


def with_strings(path, *names):
    if not h5py.is_hdf5(path):
        path.write_bytes(path.read_bytes() + b"".join(map(matlab_string, names)))
        return path
    with h5py.File(path, "a") as file:
        for name in names:
            file.create_dataset(name, data=np.ones((1, 6), np.uint32)).attrs["MATLAB_class"] = np.bytes_("string")
    return path


def test_text_that_is_not_needed_does_not_spoil_a_matlab_file(mat, caplog):
    path = mat(lbp=FEATURES, gnd=LABELS, path="D:/hands", id="run 3", hand="left", session=1.0)
    data = load_embeddings(with_strings(path, "note", "data", "subject", "names"))
    assert np.array_equal(data.features[None], FEATURES) and data.labels.tolist() == list(map(str, LABELS))
    assert "the variable names is not read" in caplog.text


def test_matlab_strings_that_decide_the_labels_name_their_conversion(mat, tmp_path):
    path = with_strings(mat(features=FEATURES, labels=LABELS), "sides")
    with pytest.raises(InputError, match=r"sides is a MATLAB string.*cellstr"):
        load_embeddings(path)
    np.savetxt(tmp_path / "rows.txt", LABELS, fmt="%d")
    assert len(load_embeddings(path, tmp_path / "rows.txt")) == 32


def test_damaged_matlab_files(mat):
    path = mat(features=FEATURES, labels=LABELS)
    for damaged in (path.read_bytes()[:2000], b"text" * 50, b""):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"net\.mat"):
            load_embeddings(path)


def test_what_passes_the_memory_limit_is_refused_unread(mat, tmp_path):
    arrays = {"features": np.zeros((32, 40_000)), "labels": LABELS}
    np.savez_compressed(tmp_path / "net.npz", **arrays)
    for path in (tmp_path / "net.npz", mat(**arrays)):
        tracemalloc.start()
        with pytest.raises(InputError, match=r"5\.0 MB is allowed.*\.npy"):
            load_embeddings(path, run=Run(memory="5MB"))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 5e6 and len(load_embeddings(path, run=Run(memory="25MB"))) == 32
