"""What a service needs of a gallery: uploads, bursts, changes that are all or nothing, and backups."""

import io
import sqlite3
import sys
import threading
from contextlib import closing

import cv2
import numpy as np
import pytest

import fastlbp
from docs.studies.flaws import FLAWS, spoiled
from fastlbp import Gallery, GalleryError, InputError, Match, Matches
from fastlbp.captures.quality.assessment import Judgement
from fastlbp.errors import EnrolmentError
from tests.cli.running import text
from tests.gallery.hands import crowd, door, feature_set, name, palms

BLACK = np.zeros((128, 128), np.uint8)


@pytest.fixture
def gallery(tmp_path):
    with door(tmp_path / "door.db", roi="none") as gallery:
        yield gallery


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


def test_an_upload_is_read_as_its_file_is(gallery, tmp_path):
    (file := tmp_path / "a.png").write_bytes(content := png(palms()[1, 2]))
    (written := io.BytesIO()).write(content)
    with file.open("rb") as opened:
        matches = [gallery.identify(one) for one in (file, content, memoryview(content), opened, written, written)]
    assert matches[0].identity == name(1) and len({match.distance for match in matches}) == 1
    with file.open() as opened, pytest.raises(InputError, match="binary mode"):
        gallery.identify(opened)
    with pytest.raises(InputError, match="cut short"):
        gallery.identify(content[:500])


def test_a_burst_is_one_attempt(gallery):
    match = gallery.identify([BLACK, png(palms()[1, 2])[:500], palms()[9, 0], palms()[1, 2]], 0.01)
    assert (match.identity, match.image, match.threshold) == (name(1), "image 3", gallery.threshold(0.01 / 2))
    assert [reason is None for reason in match.reasons] == [False, False, True, True] and "cut" in match.reasons[1]
    claim = gallery.verify(name(1), palms()[1, 2:], 0.01)
    assert claim and claim.threshold == gallery.verify(name(1), palms()[1, 2], 0.01 / 2).threshold
    assert not gallery.identify(palms()[9]) and not gallery.identify([BLACK, BLACK]).usable
    assert not (two := gallery.identify(palms()[:2, 2])) and two.identity is None and "several people" in two.reason


def test_an_enrolment_keeps_the_usable_frames(gallery):
    enrolled, refused = gallery.enrol("ann", [BLACK, png(palms()[5, 0]), b"", palms()[5, 1]])
    assert enrolled == {"ann": 2} and [one.image for one in refused] == ["image 0", "image 2"]


def test_a_replacement_is_all_or_nothing(gallery, tmp_path):
    for images in (BLACK, palms()[5:7, 0], palms()[1, 2]):
        with pytest.raises(EnrolmentError):
            gallery.enrol(name(0), images, replace=True)
        assert gallery.identify(palms()[0, 2]).identity == name(0) and len(gallery) == 6
    gallery.enrol(name(0).upper(), palms()[5, 0], replace=True)
    assert [gallery.identify(palms()[person, 2]).identity for person in (0, 5)] == [None, name(0)]
    assert gallery.method.transform(palms()[0, 0]).tobytes()[:200] not in (tmp_path / "door.db").read_bytes()
    assert gallery.enrol("ann", palms()[0, 0], replace=True).enrolled == {"ann": 1}


def test_renaming(gallery, tmp_path):
    with Gallery.open(tmp_path / "door.db") as other:
        gallery.rename(name(0), "ann")
        gallery.rename("ann", "Ann")
        assert other.identify(palms()[0, 2]).identity == "Ann"
        assert [one in other for one in ("ANN", name(0), "", None)] == [True, False, False, False]
    for old, new, cause in [("eve", "bo", "nobody"), (name(1), "ann", "somebody else"), ("ann", "", "printable")]:
        with pytest.raises(InputError, match=cause):
            gallery.rename(old, new)
    assert gallery.identities == ["Ann", name(1), name(2)]


def test_a_backup_is_whole_while_another_writes(tmp_path):
    def write():
        with Gallery.open(path) as writer:
            for step in range(6):
                writer.enrol_database(crowd(50, 2, step, f"step{step}"), check=False)

    with Gallery.create(path := tmp_path / "door.db", "bocv") as gallery:
        (thread := threading.Thread(target=write)).start()
        for number in range(6):
            gallery.backup(tmp_path / f"{number}.db")
        thread.join()
        with closing(sqlite3.connect(path)) as db:  # another tool leaves the last change in a write-ahead log
            db.execute("PRAGMA journal_mode = WAL")
            gallery.remove("step0-0000")
            gallery.backup(tmp_path / "last.db")
        with pytest.raises(InputError, match="exists"):
            gallery.backup(path)
    assert all(len(Gallery.open(tmp_path / f"{number}.db")) % 100 == 0 for number in range(6))
    assert len(Gallery.open(tmp_path / "last.db")) == 598 and len(list(tmp_path.iterdir())) == 8
    assert (tmp_path / "last.db").stat().st_mode & 0o777 == 0o600 or sys.platform == "win32"


def test_a_damaged_gallery_gives_no_backup(gallery, tmp_path):
    content, template = (path := tmp_path / "door.db").read_bytes(), gallery.method.transform(palms()[0, 0]).tobytes()
    path.write_bytes(content.replace(template[:40], bytes(40)))
    with pytest.raises(GalleryError, match=r"door\.db: the gallery is damaged"):
        gallery.backup(tmp_path / "copy.db")
    assert list(tmp_path.iterdir()) == [path]


def test_a_small_photograph_is_not_taken_for_an_roi(tmp_path, monkeypatch):
    """The judgement misses many hands on a cluttered ground, and here it misses all."""
    monkeypatch.setattr("fastlbp.captures.acquisition.judge", lambda rois, preset: [Judgement(preset)] * len(rois))
    hand = cv2.resize(fastlbp.synthetic_hands(1, 1).images[0, :, 80:560], (256, 256), interpolation=cv2.INTER_AREA)
    with Gallery.create(tmp_path / "told.db", roi="none") as told, Gallery.create(tmp_path / "door.db") as gallery:
        assert told.enrol("ann", hand).enrolled
        with pytest.raises(EnrolmentError, match='roi="palm"'):
            gallery.enrol("ann", hand)


def test_a_large_picture_with_a_dark_ground_is_not_taken_for_an_roi(tmp_path):
    large = cv2.resize(palms()[0, 0], (480, 480))
    with Gallery.create(tmp_path / "door.db") as gallery:
        with pytest.raises(EnrolmentError, match='roi="palm"'):
            gallery.enrol("ann", np.pad(large[:, 40:], ((0, 0), (40, 0))))
        assert gallery.enrol("ann", large).enrolled


def test_loosely_cut_rois_are_one_hand(gallery):
    first, second, other = (
        cv2.resize(palms()[person, image, top : top + side, top : top + side], (128, 128))
        for person, image, top, side in [(5, 0, 0, 112), (5, 1, 22, 104), (6, 1, 22, 104)]
    )
    gallery.enrol("ann", first)
    assert not gallery.identify(second, 0.01)
    for identity, image, code in [("eve", second, "duplicate"), ("ann", other, "foreign")]:
        with pytest.raises(EnrolmentError) as refusal:
            gallery.enrol(identity, image)
        assert refusal.value.code == code
    assert gallery.enrol("ann", second).enrolled == {"ann": 1}


def test_a_flaw_that_locks_members_out_is_reported(gallery, tmp_path):
    summary = gallery.summary()
    assert (summary["warning"], summary["locked_out"], summary["threshold"]) == (None, 0, gallery.threshold())
    rows = gallery.method.transform(spoiled(palms()[5:15, 0], FLAWS["overlay of 12"]))
    gallery.enrol_database(feature_set(gallery.method, rows, [f"late-{k}" for k in range(10)]), check=False)
    assert not gallery.identify(palms()[0, 2]) and gallery.summary()["suspects"][0].startswith("late")
    assert "locked out" in text("gallery", "list", tmp_path / "door.db")


@pytest.mark.parametrize("method", [fastlbp.BOCV(), fastlbp.HOC()])
def test_an_unjudged_template_with_a_pattern_draws_no_strangers(method):
    mesh = np.add.outer(*[np.sin(np.arange(128) / 2.3)] * 2)
    rows = method.transform(np.array([*palms()[:22, 0], palms()[22, 0] + 30 * mesh]))
    gallery = Gallery(rows, range(23), method=method)
    probes = [palm + strength * mesh for palm in palms()[23:].reshape(-1, 128, 128) for strength in (0.75, 1, 1.25)]
    drawn = [match for match in fastlbp.recognise(probes, gallery, fpir=0.9) if match.candidates]
    drawn = [match for match in drawn if match.candidates[0].identity == 22 and match.distance < gallery.threshold(0.9)]
    assert drawn and not any(drawn)


def test_a_part_of_some_matches_is_true_only_if_all_are():
    matches = Matches([Match("ann", 0.2, threshold=0.3), Match(None), Match(None)])
    assert matches[:1] and matches[0] and matches[1:] == [Match(None)] * 2
    assert not any([matches[:2], matches[::-1], matches.copy(), matches + matches, [matches[0]] + matches[1:]])  # noqa: RUF005
