"""What `remove` leaves, by the raw bytes of every file."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from xxhash import xxh3_128_digest

import fastlbp
from fastlbp import Gallery
from tests.gallery.hands import crowd


def everything_in(*folders):
    return b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())


def pieces(template):
    """Short enough that the end of a page cuts few of them."""
    data = template.tobytes()
    return [piece for at in range(0, len(data) - 16, 64) if len(set(piece := data[at : at + 16])) > 8]


@pytest.mark.parametrize("source", ["images", "arrays", "folder", "feature file"])
def test_nothing_is_left_in_the_file_or_the_cache(source, palm_folder, tmp_path, private_cache):
    data, method = fastlbp.load_dataset(palm_folder), fastlbp.Elastic()
    own, folder = data.labels == "00004", tmp_path / "door"
    found = fastlbp.extract(data, [method, "bocv"])
    smaller = fastlbp.extract(fastlbp.load_dataset(palm_folder, size=64), "lbp")
    (private_cache / f"tiles-{'0' * 32}-{'0' * 32}.npz").write_bytes(b"a killed run's scores")
    fastlbp.extract(data.subset(~own), "compcode")
    folder.mkdir()
    with Gallery.create(folder / "door.db") as gallery:
        if source in ("images", "arrays"):
            gallery.enrol_database(data.subset(~own))
            gallery.enrol("00004", data.subset(own).paths if source == "images" else data.subset(own).images())
        elif source == "folder":
            gallery.enrol_database(palm_folder)
        else:
            fastlbp.extract(data, method, out=tmp_path / "palms.h5").close()
            gallery.enrol_database(tmp_path / "palms.h5")
        nearest, rows = gallery._members.nearest, np.flatnonzero(np.array(gallery.labels) == "00004")
        scores = nearest["distance"][np.isin(nearest["row"], rows) | np.isin(nearest["other"], rows)]
        traces = [
            b"00004",
            b"killed run",
            *map(np.generic.tobytes, [*found.digests[own], *smaller.digests[own], *scores]),
        ]
        traces += [xxh3_128_digest(path.read_bytes()) for path in data.subset(own).paths]
        traces += [piece for template in found.features[method][own] for piece in pieces(template)]
        before = everything_in(folder, private_cache)
        assert np.mean([trace in before for trace in traces]) > 0.95
        gallery.remove("00004")
        after = everything_in(folder, private_cache)
        assert [trace for trace in traces if trace in after] == []
        assert len(gallery.identities) == 9 and [path.name for path in folder.iterdir()] == ["door.db"]
    assert fastlbp.extract(data.subset(~own), "compcode").computed == 0  # a shard of other people stays


def test_nothing_is_left_after_a_long_history(tmp_path):
    rng, gone = np.random.default_rng(0), {}
    with Gallery.create(tmp_path / "door.db", "bocv") as gallery:
        held = {}
        for step in range(6):
            data = crowd(int(rng.integers(1, 150)), 1, step, f"guest{step}")
            gallery.enrol_database(data, check=False)
            held |= dict(zip(data.labels.tolist(), data.features[fastlbp.BOCV()], strict=True))
            names = rng.choice(sorted(held), 8, replace=False).tolist()
            gallery.remove(*names)
            gone = {label: held.pop(label) for label in names}
            left = everything_in(tmp_path)
            assert not any(one in left for label, rows in gone.items() for one in [label.encode(), *pieces(rows)[::3]])
        gallery.remove(*held)
        assert b"guest" not in everything_in(tmp_path) and len(gallery) == 0


def test_a_gallery_in_memory_erases_from_the_cache_too(palm_folder):
    data, method = fastlbp.load_dataset(palm_folder), fastlbp.Elastic()
    gallery = Gallery(fastlbp.extract(data, method).features[method][:1], ["ann"], method=method)
    gallery.enrol("bo", data.paths[-1])
    assert fastlbp.extract(data, method).computed == 0
    gallery.remove("bo")
    assert fastlbp.extract(data, method).computed > 0


def test_enrolment_caches_nothing(palm_folder, tmp_path, private_cache):
    with Gallery.create(tmp_path / "door.db") as gallery:
        gallery.enrol_database(palm_folder)
    assert not private_cache.exists()


@pytest.mark.parametrize("mode", ["wal", "persist", "truncate"])
def test_nothing_is_left_in_any_journal_mode(tmp_path, mode):
    """Another tool has chosen the mode, and keeps the file open."""
    with Gallery.create(tmp_path / "door.db", "bocv") as gallery, closing(sqlite3.connect(gallery._file.path)) as tool:
        tool.execute(f"PRAGMA journal_mode = {mode}")
        gallery.enrol_database(data := crowd(3), check=False)
        tool.executescript("UPDATE blocks SET padding = padding; SELECT * FROM state")
        gallery.remove("crowd-0001")
        left = everything_in(tmp_path)
        assert b"crowd-0002" in left
        assert not any(trace in left for trace in [b"crowd-0001", *pieces(data.features[fastlbp.BOCV()][1])])


def test_a_reader_that_keeps_the_old_pages_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("fastlbp.gallery.file._WAIT_SECONDS", 0.05)
    with Gallery.create(tmp_path / "door.db", "bocv") as gallery, closing(sqlite3.connect(gallery._file.path)) as tool:
        tool.execute("PRAGMA journal_mode = wal")
        gallery.enrol_database(crowd(3), check=False)
        tool.executescript("BEGIN; SELECT * FROM state")
        with pytest.raises(fastlbp.GalleryError, match="the removal is made"):
            gallery.remove("crowd-0001")
        assert len(gallery) == 2
    assert b"crowd-0001" not in everything_in(tmp_path)
