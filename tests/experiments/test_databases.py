from dataclasses import replace

import numpy as np
import pytest
from scipy.io import savemat

from fastlbp import HOG, FeatureSet, InputError, evaluate, extract, load_dataset
from fastlbp.experiments.databases import load_databases
from fastlbp.store.reader import Reader

SAMPLES = [(hand, shot) for hand in range(3) for shot in range(4)]


def band(form, samples):
    """Each row holds its own hand and shot."""
    names = [form.format(hand=hand, shot=shot) for hand, shot in samples]
    labels = np.array([f"h{hand}" for hand, _ in samples])
    return FeatureSet({None: np.array(samples)}, names, labels, None, None, np.arange(len(samples)), "made up")


def joined(*bands):
    return [part.data.features[None][:].tolist() for part in load_databases(Reader(), bands, None, None, [{}]).parts]


@pytest.mark.parametrize(
    ("red", "infrared"),
    [
        ("red/{hand}_{shot}.png", "nir\\00{hand}-0{shot}.BMP"),
        ("{hand}_630_{shot}.png", "{hand}_850_{shot}.png"),
        ("{hand}/{shot}/red.png", "{hand}/{shot}/nir.png"),
    ],
)
def test_a_missing_image_does_not_shift_the_others(red, infrared):
    fewer = SAMPLES[:1] + SAMPLES[2:]
    assert joined(band(red, SAMPLES), band(infrared, fewer[::-1])) == [list(map(list, fewer))] * 2


def test_names_that_differ_are_joined_in_sorted_order():
    first, second = joined(band("{hand}_{shot}.png", SAMPLES), band("scan9{hand}{shot}.png", SAMPLES[::-1]))
    assert first == second == list(map(list, SAMPLES))


def test_two_databases_may_spell_their_sessions_differently():
    plain = band("{hand}_{shot}.png", SAMPLES)
    first, second = (replace(plain, sessions=np.tile(names, 6)) for names in (["1", "2"], ["S1", "S2"]))
    assert joined(first, second) == [list(map(list, SAMPLES))] * 2


def test_leading_zeros_are_noticed_between_a_gallery_and_its_probes(caplog):
    probes = band("{hand}_{shot}.png", SAMPLES)
    gallery = replace(probes, labels=np.where(probes.labels == "h1", "h01", probes.labels))
    load_databases(Reader(), [probes], gallery, None, [{}])
    assert "leading zeros are different identities: h01 and h1" in caplog.text


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(("heading", "one", "other"), [("finger", "index", "middle"), ("hand_id", "1", "2")])
def test_another_finger_is_no_mate_of_a_gallery(palm_folder, tmp_path, as_file, heading, one, other):
    data = load_dataset(palm_folder)

    def listed(name, rows, cells, heading=heading):
        lines = [f"{data.paths[row]},{data.labels[row]},{cell}" for row, cell in zip(rows, cells, strict=True)]
        (path := tmp_path / f"{name}.csv").write_text("\n".join([f"path,identity,{heading}", *lines]))
        if as_file:
            extract(load_dataset(path), HOG(), out=(path := path.with_suffix(".h5"))).close()
        return path

    gallery = listed("gallery", range(30), [one] * 30)

    def genuine_pairs(*probes):
        return (
            evaluate(listed("probes", range(30, 60), *probes), "hog", gallery=gallery, task="verify")
            .results[0]
            .genuine_pairs
        )

    assert genuine_pairs([one] * 30) == genuine_pairs([other] * 30, "remark") == 90
    assert genuine_pairs([f"{one},dorsal"] * 30, f"{heading},aspect") == 90
    assert heading == "finger" or genuine_pairs([one] * 24 + [""] * 6) == 90
    assert genuine_pairs([one] * 24 + [other] * 6) == 72
    assert genuine_pairs([one, one, other] * 10) == 60
    with pytest.raises(InputError, match="no label of the probes"):
        genuine_pairs([other] * 30)


def test_a_finger_that_tells_nobody_apart_stays_out_of_the_labels(tmp_path):
    """A split goes by the labels, and must be the one that `split_identities` gives for either file."""
    labels = np.arange(24) // 2
    for seed, name in enumerate(("probes", "gallery")):
        np.savez(
            tmp_path / name,
            features=np.random.default_rng(seed).integers(1, 99, (24, 5)),
            labels=labels,
            finger=["index"] * 24,
        )
    run = evaluate(tmp_path / "probes.npz", gallery=tmp_path / "gallery.npz")
    assert run.data.labels.tolist() == list(map(str, labels)) * 2


def test_a_manifest_does_not_relabel_a_file_beside_its_npy(tmp_path):
    labels = np.arange(24) // 2
    rows = np.random.default_rng(0).integers(1, 99, (12, 5))[labels]
    np.save(tmp_path / "bare.npy", rows)
    (manifest := tmp_path / "bare.txt").write_text("\n".join(["identity", *map(str, labels)]))
    np.savez(tmp_path / "labelled.npz", features=rows[::-1] + 1, labels=labels[::-1])
    for probes, gallery in (("bare.npy", "labelled.npz"), ("labelled.npz", "bare.npy")):
        assert evaluate(tmp_path / probes, gallery=tmp_path / gallery, manifest=manifest).results[0].rank1 == 1
    assert evaluate(rows, labels=labels.astype("S"), gallery=rows + 1, gallery_labels=labels).results[0].rank1 == 1


def test_no_side_of_other_people_s_features_is_dropped(tmp_path):
    rows, labels, sides = np.random.default_rng(0).integers(1, 99, (8, 5)), np.arange(8) // 4, list("LLRR" * 2)
    np.savez(tmp_path / "rows.npz", features=rows, labels=labels, Side=sides)
    assert set(evaluate(tmp_path / "rows.npz").data.labels) == {"0_left", "0_right", "1_left", "1_right"}
    for name in ("train_side", "sides"):
        savemat(
            tmp_path / "rows.mat",
            {"train_fea": rows, "test_fea": rows, "train_gnd": labels, "test_gnd": labels, name: sides},
        )
        with pytest.raises(InputError, match="train_sides, test_sides"):
            evaluate(tmp_path / "rows.mat")
