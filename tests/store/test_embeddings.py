import numpy as np
import pytest

import fastlbp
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
