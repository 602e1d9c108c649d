import pickle
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import fastlbp
from fastlbp import Gallery, InputError
from fastlbp.errors import EnrolmentError
from fastlbp.gallery.settings import Settings
from fastlbp.matching.bit_templates import BitMatcher
from tests.gallery.hands import crowd, door, feature_set, name, palm_features, palms


@pytest.fixture
def path(tmp_path):
    return tmp_path / "door.db"


def test_from_a_frame_to_a_name(path):
    frames = fastlbp.synthetic_hands(3, 2).images.reshape(3, 4, 480, 640)
    with Gallery.create(path, method="elastic", roi="palm") as gallery:
        assert gallery.identities == [] and gallery.identify(frames[0, 2]).reason == "nobody is enrolled"
        gallery.enrol("ann", frames[0, :2])
        gallery.enrol("bö", list(frames[1, :2]))
    assert path.stat().st_mode & 0o777 == 0o600 or sys.platform == "win32"
    with Gallery.open(path, channels="bgr") as gallery:
        assert (gallery.identities, len(gallery)) == (["ann", "bö"], 4)
        match = gallery.identify(cv2.cvtColor(frames[1, 2], cv2.COLOR_GRAY2BGR), fpir=0.01, k=5)
        assert match and (match.identity, match.reason) == ("bö", None) and match.distance <= match.threshold
        assert [(one.identity, one.match) for one in match.candidates] == [("bö", True), ("ann", False)]
        stranger, empty = gallery.identify(frames[2, 0]), gallery.identify(np.zeros((480, 640), np.uint8))
        assert not stranger and stranger.usable and stranger.threshold < stranger.distance < 1
        assert not empty and not empty.usable and empty.reason and empty.distance == np.inf
        gallery.remove("bö")
        assert gallery.identities == ["ann"] and not gallery.identify(frames[1, 2])
    with Gallery.open(path) as gallery, pytest.raises(InputError, match="channels="):
        gallery.identify(np.dstack([frames[0, 2]] * 3))


@pytest.mark.parametrize("by_landmarks", [True, False])
def test_palms_that_were_cut_another_way_are_refused(path, by_landmarks):
    from fastlbp.datasets.synthetic import posed_hands

    hands, _, joints = posed_hands(1, 1)
    own, other = (joints, [None, None])[:: 1 if by_landmarks else -1]
    with Gallery.create(path, roi="palm") as gallery:
        gallery.enrol("ann", hands.images[0], landmarks=own[0])
    with Gallery.open(path) as gallery:
        assert gallery.identify(hands.images[1], landmarks=own[1]).identity == "ann"
        assert not by_landmarks or not gallery.identify(hands.images[1], landmarks=np.full((21, 2), np.nan)).usable
        with pytest.raises(InputError, match="landmarks="):
            gallery.identify(hands.images[1], landmarks=other[1])
        with pytest.raises(EnrolmentError, match="landmarks="):
            gallery.enrol("ann", hands.images[1], landmarks=other[1])
        gallery.enrol("ann", hands.images[1], landmarks=other[1], replace=True)  # nobody else is there
        assert gallery.summary()["cut"] == ("outline" if by_landmarks else "landmarks")


def test_a_claim(path):
    with door(path) as gallery:
        accepted = gallery.verify(name(1), palms()[1, 2], fmr=0.001)
        assert accepted and accepted.distance == gallery.identify(palms()[1, 2]).distance
        assert "does not match" in gallery.verify(name(0), palms()[1, 2]).reason
        assert "nobody is enrolled as" in gallery.verify("eve", palms()[1, 2]).reason
        assert not gallery.verify(name(1), np.zeros((128, 128))).usable


@pytest.mark.parametrize(
    ("identity", "images", "reason", "code"),
    [
        ("new", lambda: np.zeros((2, 128, 128), np.uint8), "image 1 cannot be used", "unusable"),
        ("new", lambda: b"<html>", "image 0: not a BMP", "unusable"),
        ("new", lambda: np.ones((480, 640), np.uint8), "roi=", "unusable"),
        ("new", lambda: palms()[5:7, 0], "not of one hand", "mixed"),
        ("new", lambda: [*palms()[5, :3], palms()[6, 0]], "enrolled: image 3: the images are not of one", "mixed"),
        ("new", lambda: palms()[1, 2:], "under another name", "duplicate"),
        (name(2), lambda: palms()[5, 0], "not of the hand that is enrolled", "foreign"),
        ("new", list, "no images", None),
        ("new", lambda: "absent.bmp", "absent.bmp", None),
        (" ", lambda: palms()[5, 0], "printable", None),
        (17, lambda: palms()[5, 0], "printable", None),
    ],
)
def test_enrolment_is_refused_with_the_reason(path, identity, images, reason, code):
    with door(path) as gallery:
        before, threshold = path.read_bytes(), gallery.threshold()
        with pytest.raises(InputError, match=reason) as refusal:
            gallery.enrol(identity, images())
        assert path.read_bytes() == before and len(gallery) == 6 and gallery.threshold() == threshold
    error = pickle.loads(pickle.dumps(refusal.value))
    assert getattr(error, "code", None) == code and name(1) not in repr(error)
    assert getattr(error, "identity", None) == (name(1) if code == "duplicate" else None)


def test_more_images_of_an_identity_are_added_once(path):
    with door(path) as gallery:
        for _ in range(2):
            gallery.enrol(name(1), palms()[1, 1:])
        assert gallery.summary()["identities"] == {name(0): 2, name(1): 4, name(2): 2}


@pytest.mark.parametrize("people", [4, 24])
def test_a_database_is_enrolled_less_what_is_refused(path, people):
    method, extra = fastlbp.Elastic(), [*palms()[1, 2:], palms()[25, 0], np.zeros((128, 128), np.uint8)]
    good = palm_features(range(people))
    rows = np.concatenate([good.features[method], method.transform(np.array(extra))])
    data = feature_set(method, rows, [*good.labels, "twin", "twin", name(2), name(3)])
    with Gallery.create(path) as gallery:
        enrolled, refused = gallery.enrol_database(data)
        assert enrolled == gallery.summary()["identities"] == {name(person): 2 for person in range(people)}
        assert [one.identity for one in refused] == [name(2), name(3), "twin", "twin"]
        assert [one[3:] for one in refused] == [("mixed", None), ("unusable", None), *[("duplicate", name(1))] * 2]


def test_a_folder_and_its_feature_file_give_the_same_gallery(palm_folder, tmp_path):
    fastlbp.extract(fastlbp.load_dataset(palm_folder), "elastic", out=tmp_path / "palms.h5").close()
    matches = []
    for data in (palm_folder, tmp_path / "palms.h5"):
        with Gallery.create(tmp_path / f"{len(matches)}.db", like=data) as gallery:
            assert len(gallery.enrol_database(data).enrolled) == 10
            matches.append(gallery.identify(palms()[4, 0], k=3))
    assert matches[0] == matches[1] and matches[0].identity == "00005"
    for options, cause in [({"method": "bocv"}, "does not hold bocv"), ({"roi": "palm"}, "not made as the gallery")]:
        with Gallery.create(tmp_path / cause, **options) as gallery, pytest.raises(InputError, match=cause):
            gallery.enrol_database(tmp_path / "palms.h5")


@pytest.mark.parametrize("most", [2000, 60])
def test_any_history_gives_what_scoring_afresh_would(path, most, monkeypatch):
    monkeypatch.setattr("fastlbp.gallery.members.MOST_SEARCHED", most)
    method, rng, held = fastlbp.BOCV(), np.random.default_rng(0), {}
    with Gallery.create(path, method) as writer, Gallery.open(path) as reader:
        for step, (count, removed) in enumerate([(1, 0), (63, 0), (1, 1), (90, 3), (2, 88), (5, 70), (9, 1)]):
            data = crowd(count, 2, step, f"step{step}")
            writer.enrol_database(data)
            held |= {label: data.features[method][data.labels == label] for label in data.labels.tolist()}
            writer.remove(*(gone := rng.choice(sorted(held), removed, replace=False)))
            held = {label: rows for label, rows in held.items() if label not in gone}
            for gallery in (writer, reader) if held else ():
                labels = np.array(gallery.labels)
                with gallery._reading() as members:
                    rows = members.templates(np.arange(len(labels)))
                assert all({*map(bytes, rows[labels == one])} == {*map(bytes, held[one])} for one in held)
                matrix = fastlbp.cdist(rows, rows, method=method)
                assert_array_equal(fastlbp.search(rows[:3], gallery, len(rows)).distances, np.sort(matrix[:3]))
                nearest = gallery._members.nearest
                expected = np.where(labels[:, None] != labels, matrix, np.inf).min(axis=1)
                assert len(nearest) == min(most, len(rows))
                assert_array_equal(nearest["distance"], expected[nearest["row"]])
            assert writer.identities == reader.identities == sorted(held)


def test_one_person_is_added_and_removed_without_repacking_or_rescoring_the_rest(path, monkeypatch):
    with Gallery.create(path, "bocv") as gallery, Gallery.open(path) as reader:
        gallery.enrol_database(crowd(1000), check=False)
        reader.threshold()
        monkeypatch.setattr("fastlbp.gallery.members.MOST_DECOYED", 1)
        packed, pairs, pack, score = [], [], BitMatcher.gallery, BitMatcher.score
        monkeypatch.setattr(BitMatcher, "gallery", lambda self, rows: packed.append(len(rows)) or pack(self, rows))
        monkeypatch.setattr(BitMatcher, "score", lambda self, *a: pairs.append(np.prod(a[2])) or score(self, *a))
        gallery.enrol("ann", palms()[0, 0])
        gallery.remove("crowd-0003")
        assert reader.identify(palms()[0, 1]).identity == "ann"
    assert sum(packed) <= 5 * 128 and sum(pairs) < 15_000


def test_stored_scores_of_another_release_are_made_again(path, monkeypatch):
    with Gallery.create(path, "bocv") as gallery:
        gallery.enrol_database(crowd(120))
        threshold, score = gallery.threshold(0.3), BitMatcher.score
    monkeypatch.setattr(BitMatcher, "score", lambda *arguments: score(*arguments) / 2)
    with Gallery.open(path) as gallery:
        assert gallery.threshold(0.3) == pytest.approx(threshold / 2)


def test_scores_that_were_made_again_are_stored_by_the_next_change_and_not_by_a_read(path, monkeypatch):
    with Gallery.create(path, "bocv") as gallery:
        gallery.enrol_database(crowd(120))
    pairs, score, before = [], BitMatcher.score, path.read_bytes()
    monkeypatch.setattr(BitMatcher, "score", lambda self, *a: pairs.append(np.prod(a[2])) or score(self, *a) / 2)
    with Gallery.open(path) as gallery:
        threshold = gallery.threshold(0.3)
        assert path.read_bytes() == before
        gallery.rename(gallery.identities[0], "ann")
    pairs.clear()
    with Gallery.open(path) as gallery:
        assert gallery.threshold(0.3) == threshold and sum(pairs) < 120


def test_histograms_need_twenty_identities(path, caplog):
    with door(path, 3, method="lobp") as gallery:
        assert "only an exact copy" in caplog.text
        with pytest.raises(InputError, match="too small"):
            gallery.identify(palms()[0, 0])
        with pytest.raises(InputError, match="already enrolled"):
            gallery.enrol("copy", palms()[0, 0])
        gallery.enrol_database(palm_features(range(3, 24), gallery.method), check=False)
        assert gallery.identify(palms()[7, 0], 0.2).identity == name(7) and not gallery.identify(palms()[25, 0], 0.01)


@dataclass(frozen=True, kw_only=True)
class Thumbnail(fastlbp.Method):
    metric = "cosine"
    step: int = 4

    def describe(self, image):
        image = image.astype(np.float32)
        return (cv2.GaussianBlur(image, (0, 0), 3) - cv2.GaussianBlur(image, (0, 0), 9))[:: self.step, :: self.step]


def test_a_method_of_your_own_must_be_given_again(path):
    with Gallery.create(path, Thumbnail(step=8)) as gallery:
        gallery.enrol_database(palm_features(range(24), gallery.method), check=False)
    with Gallery.open(path) as gallery, pytest.raises(InputError, match="without its code"):
        gallery.remove(name(0))
        gallery.identify(palms()[1, 0])
    with Gallery.open(path, Thumbnail) as gallery:
        assert len(gallery.identities) == 23 and gallery.identify(palms()[1, 0], 0.4).identity == name(1)
    with pytest.raises(InputError, match="other parameters"):
        Gallery.open(path, Thumbnail(step=4))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda path: Gallery.create(path), "exists"),
        (lambda path: Gallery.create(path / "below.db"), "cannot be written"),
        (lambda path: Gallery.create(f"{path}2", channels="gbr"), "channels must"),
        (lambda path: Gallery.open(f"{path}2"), "no such file"),
        (lambda path: Gallery.open(__file__), "damaged"),
        (lambda path: Gallery.open(path, "bocv"), "holds elastic"),
        (lambda path: Gallery.open(path, roi="palm"), 'made with roi="none"'),
        (lambda path: Gallery.open(path, parameters={"shift": 1}), "other parameters"),
        (lambda path: Gallery.open(path).remove(name(0), "eve"), "nobody is enrolled as eve"),
        (lambda path: Gallery.open(path).identify(palms()[0, 0], fpir=1), "fpir must"),
        (lambda path: Gallery.open(path).verify(name(0), palms()[0, 0], fmr=0), "fmr must"),
        (lambda path: Gallery.open(path).identify(None), "pixels"),
        (lambda path: Gallery.open(path).identify(palms()[0, 0], landmarks=np.ones((21, 2))), "landmarks="),
        (lambda path: ((one := Gallery.open(path)).close(), len(one)), "closed"),
        (lambda path: Gallery.open(path, metric="cosine"), "takes no metric"),
        (lambda path: Gallery([[1, 2]], ["ann"]).identify(palms()[0, 0]), "method="),
        (lambda path: Gallery([[1, 2]]).remove("ann"), "labels"),
        (lambda path: Gallery([[1, 2]], roi="palm"), "roi= is for images"),
    ],
)
def test_bad_input_is_refused(path, call, cause):
    door(path, 1).close()
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause):
        call(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_format_1_opens(path):
    """It holds the first capture session of `synthetic_palms(2, 2)`. Never make it again."""
    shutil.copy(Path(__file__).with_name("format1.db"), path)
    with Gallery.open(path) as gallery:
        gallery.check()
        assert gallery.summary()["identities"] == {name(0): 2, name(1): 2}
        assert [gallery.identify(palms()[person, 2]).identity for person in range(3)] == [name(0), name(1), None]
        gallery.enrol(name(2), palms()[2, :2])
        gallery.remove(name(0))
        assert [gallery.identify(palms()[person, 2]).identity for person in range(3)] == [None, name(1), name(2)]


def test_a_newer_format_is_refused(path):
    door(path, 0).close()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="upgrade fastlbp"):
        Gallery.open(path)


def test_templates_of_an_earlier_version_are_upgraded(path, monkeypatch):
    with Gallery.create(path, Thumbnail(step=8)) as gallery:
        gallery.enrol("ann", palms()[0, 0])
    monkeypatch.setattr("fastlbp.methods.custom.StoredMethod.stands_for", lambda *_: True)
    monkeypatch.setattr(Thumbnail, "version", 2)
    monkeypatch.setattr(Thumbnail, "upgraded", lambda self, rows, version: rows if version == 2 else -rows)
    with Gallery.open(path, Thumbnail) as gallery:
        probe = -gallery.method.transform(palms()[0, 0])
        assert fastlbp.search(probe, gallery).distances[0, 0] < 1e-6
        gallery.enrol("bo", palms()[1, 0])  # which writes the block again
        assert fastlbp.search(probe, gallery).distances[0, 0] < 1e-6


@pytest.mark.parametrize(
    ("enrolled", "typed"),
    [
        ("Zoe\u0308", "Zo\u00eb"),
        ("staff-17", "staff-１７"),
        ("۱۷", "17"),
        ("Ann\u00a0Lee ", "Ann Lee"),
        ("a\u200cb",) * 2,
    ],
)
def test_a_name_is_one_however_it_is_typed(path, enrolled, typed):
    with door(path, 1) as gallery:
        gallery.enrol(enrolled, palms()[5, 0])
        gallery.enrol(typed, palms()[5, 1])
        assert len(gallery.identities) == 2 and gallery.verify(typed, palms()[5, 2])
        gallery.remove(typed, enrolled)
        assert gallery.identities == [name(0)]


def test_a_name_in_another_case_is_enrolled_and_verified_as_the_same(path):
    with door(path, 1) as gallery:
        gallery.enrol("Ann\u00a0Lee ", palms()[5, 0])
        assert gallery.enrol("ann lee", palms()[5, 1]).enrolled == {"Ann Lee": 1}
        assert len(gallery.identities) == 2 and gallery.verify("ann lee", palms()[5, 2])


def test_the_names_that_an_earlier_release_stored_are_found(path, monkeypatch):
    names = {"Zoe\u0308": (0, 0), "12": (4, 0), "１２": (5, 0), "Ann": (1, 0), "ann": (2, 0), "Bo  ７": (3, 0)}
    rows = fastlbp.Elastic().transform(np.array([palms()[place] for place in names.values()]))
    with monkeypatch.context() as earlier, Gallery.create(path) as gallery:
        earlier.setattr("fastlbp.gallery.enrolment.plain_name", str)
        earlier.setattr("fastlbp.gallery.members.name_key", str)
        gallery.enrol_database(feature_set(fastlbp.Elastic(), rows, list(names)), check=False)
    with Gallery.open(path) as gallery:
        assert gallery.summary()["identities"] == dict.fromkeys(names, 1)
        for claim in ("12", "１２"):
            assert [person for person in (4, 5) if gallery.verify(claim, palms()[person, 2])] == [names[claim][0]]
        assert gallery.verify("Zo\u00eb", palms()[0, 2]) and gallery.verify("Bo 7", palms()[3, 2]).identity == "Bo  ７"
        assert gallery.verify("Ann", palms()[1, 2]) and not gallery.verify("ann", palms()[1, 2])
        for twin, person in (("１２", 5), ("ann", 2)):
            assert gallery.enrol(twin, palms()[person, 1]).enrolled == {twin: 1}
            assert gallery.enrol(twin, palms()[person, 2], replace=True).enrolled == {twin: 1}
        assert gallery.summary()["identities"] == dict.fromkeys(names, 1)
        gallery.remove("Zo\u00eb", "ann", "１２")
        with pytest.raises(InputError, match="letter case"):
            gallery.remove("ann")
        assert gallery.identities == ["12", "Ann", "Bo  ７"] and "ANN" in gallery


def test_an_roi_is_not_enrolled_again_when_its_template_has_changed(path, caplog):
    data = feature_set(fastlbp.Elastic(), fastlbp.Elastic().transform(palms()[0, :2]), ["ann"] * 2)
    changed = replace(data, features={fastlbp.Elastic(): fastlbp.Elastic().transform(palms()[0, 2:4])}, assessed=False)
    with Gallery.create(path) as gallery:
        assert gallery.enrol_database(data).enrolled == {"ann": 2} and "not judged" not in caplog.text
        assert gallery.enrol_database(changed).enrolled == {} and "not judged" in caplog.text


def test_a_risk_that_nobody_can_meet_is_named(path):
    with door(path) as gallery:
        assert "can accept nobody at so low a risk" in gallery.identify(palms()[0, 0], fpir=1e-300).reason
        assert gallery.identify(palms()[9, 0]).reason == "it matches no enrolled hand"


def test_what_is_no_gallery_is_not_called_a_damaged_one(tmp_path):
    cv2.imwrite(str(tmp_path / "a.bmp"), palms()[0, 0])
    with pytest.raises(InputError, match="is not a gallery"):
        Gallery.open(tmp_path / "a.bmp")
    with pytest.raises(InputError, match="is a folder"):
        Gallery.open(tmp_path)


def test_images_may_be_a_column_of_paths_but_not_a_palette_of_colours(path, tmp_path):
    paths = np.array([str(tmp_path / f"{number}.bmp") for number in range(2)])
    for file, image in zip(paths, palms()[0], strict=False):
        cv2.imwrite(file, image)
    with Gallery.create(path) as gallery:
        gallery.enrol("ann", paths)
        assert [match.identity for match in fastlbp.recognise(paths.astype(object), gallery)] == ["ann", "ann"]
        with pytest.raises(InputError, match="mode P"):
            gallery.identify(Image.fromarray(palms()[0, 2]).quantize(64))


def test_no_hand_and_a_bare_search_are_not_true():
    hands = fastlbp.synthetic_hands(1, 1).images
    assert fastlbp.palm_roi(hands) and not fastlbp.palm_roi([hands[0], 0 * hands[1]]) and not fastlbp.palm_roi([])
    with pytest.raises(InputError, match="decides nothing"):
        bool(fastlbp.search([1], [[1], [2]]))


def test_labels_of_features_are_one_in_either_unicode_form():
    found = fastlbp.search([1], [[1], [2], [3]], labels=["Zoe\u0308", "Zo\u00eb", "bo"], distinct=True)
    assert found.indices.tolist() == [[0, 2]]


def thumbnail(offset=0, floor=0, gain=1.0, first=1):
    def mine(image):
        values = gain * (np.maximum(image, floor)[offset::8, ::8] - image.mean()).ravel()
        values[0] *= first
        return values

    return mine


@pytest.mark.parametrize("edit", [{"offset": 4}, {"floor": 20}, {"gain": 1.01}, {"first": -1}])
def test_an_edited_method_is_refused(path, edit):
    with Gallery.create(path, thumbnail()) as gallery:
        gallery.enrol("ann", palms()[0, 0])
        with pytest.raises(InputError, match="edited"):
            gallery.enrol_database(palm_features([1], fastlbp.FunctionMethod(thumbnail(**edit))))
    with pytest.raises(InputError, match="edited"):
        Gallery.open(path, thumbnail(**edit))
    with Gallery.open(path, thumbnail(gain=1 + 1e-6)) as gallery:  # as on another processor
        gallery.enrol("bo", palms()[1, 0])


def test_an_edited_method_is_refused_with_a_feature_file(path, palm_folder, tmp_path):
    file, probe, edited = tmp_path / "mine.h5", palms()[0, 0], thumbnail(offset=4)
    fastlbp.extract(fastlbp.load_dataset(palm_folder), [fastlbp.FunctionMethod(thumbnail())], out=file).close()
    assert fastlbp.recognise(probe, file, thumbnail(), metric="cosine")[0].usable
    with pytest.raises(InputError, match="edited"):
        fastlbp.recognise(probe, file, edited, metric="cosine")
    with Gallery.create(path, edited) as gallery, pytest.raises(InputError, match="edited"):
        gallery.enrol_database(file)
    Gallery.create(other := tmp_path / "other.db", like=file).close()  # with no code at hand
    with pytest.raises(InputError, match="edited"):
        Gallery.open(other, edited)


def test_an_edited_lambda_or_coding_method_is_refused(tmp_path):
    def coding(sign):
        class Mine(fastlbp.BOCV):
            def _bits(self, responses):
                return sign * responses > 0

        return Mine

    for number, (first, second) in enumerate([(lambda x: x[::8, 0], lambda x: x[0, ::8]), (coding(1), coding(-1))]):
        Gallery.create(path := tmp_path / f"{number}.db", first).close()
        Gallery.open(path, first).close()
        with pytest.raises(InputError, match="edited"):
            Gallery.open(path, second)


def test_a_users_method_opens_a_file_that_has_no_signature(path, monkeypatch):
    with monkeypatch.context() as earlier:
        stored = Settings.stored
        earlier.setattr(Settings, "stored", lambda self: {k: v for k, v in stored(self).items() if k != "signature"})
        Gallery.create(path, thumbnail()).close()
    with Gallery.open(path, thumbnail()) as gallery:
        gallery.enrol("ann", palms()[0, 0])
        assert gallery.identities == ["ann"]


def test_an_image_that_cannot_be_opened_is_an_input_error(path, tmp_path):
    Image.fromarray(palms()[0, 2]).save(cut := tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:2000])
    with door(path, 1) as gallery, Image.open(cut) as lazy:
        for image in (lazy, "a\0b"):
            with pytest.raises(InputError, match=r"cannot be read|no file"):
                gallery.identify(image)
