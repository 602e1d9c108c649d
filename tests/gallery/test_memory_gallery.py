"""A gallery in memory does what one in a file does."""

import pickle
from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xxhash import xxh3_64_intdigest

import fastlbp
from fastlbp import Gallery, InputError
from fastlbp.datasets.labels import name_key
from fastlbp.gallery.members import _keys_of
from fastlbp.methods import METHODS, method_class
from tests.gallery.hands import door, name, palm_features, palms


def in_memory(people, method=None, **options):
    data = palm_features(range(people), method)
    ((method, rows),) = data.features.items()
    return Gallery(rows, data.labels, method=method, **options)


def test_both_kinds_give_the_same_answers(tmp_path):
    def history(gallery):
        gallery.enrol("ann", palms()[5, :2])
        with pytest.raises(InputError, match="already enrolled"):
            gallery.enrol("eve", palms()[5, 2])
        gallery.remove(name(0))
        gallery.enrol_database(palm_features([7]))
        gallery.rename("ann", "anna")
        with pytest.raises(InputError, match="already enrolled"):
            gallery.enrol("anna", palms()[1, 2], replace=True)
        gallery.rename("anna", "ann")
        gallery.check()
        found = [gallery.identify(palms()[person, 2]) for person in (0, 1, 5, 7)]
        assert [one.identity for one in found] == [None, name(1), "ann", name(7)]
        claims = [gallery.verify("ann", palms()[person, 2]) for person in (5, 1)]
        return [(one.distance, one.threshold) for one in found + claims], gallery.summary(), gallery.labels

    with door(tmp_path / "door.db") as kept:
        assert history(kept) == history(pickle.loads(pickle.dumps(in_memory(3))))


def test_labels_may_be_numbers():
    method = fastlbp.Elastic()
    gallery = Gallery(method.transform(palms()[:3, 0]), [10, 9, 8], method=method)
    assert gallery.identify(palms()[1, 1]).identity == 9 and gallery.verify(10, palms()[0, 1])
    gallery.enrol(0, palms()[4, 0])
    gallery.rename(0, 7)
    assert gallery.identify(palms()[4, 1]).identity == 7
    gallery.remove(7)
    gallery.remove(9)
    gallery.enrol("ann", palms()[4, 0])
    gallery.enrol(8, palms()[2, 1])
    assert gallery.summary()["identities"] == {8: 2, 10: 1, "ann": 1}


def test_a_normalised_gallery_is_normalised_again_when_it_changes():
    method = fastlbp.BOCV()
    gallery, probes = in_memory(24, method, normalize="cohort"), method.transform(palms()[:3, 2])
    gallery.enrol(name(24), palms()[24, :2])
    assert gallery.identify(palms()[24, 1], 0.1).identity == name(24)
    assert_array_equal(
        fastlbp.search(probes, gallery), fastlbp.search(probes, in_memory(25, method, normalize="cohort"))
    )


def test_a_search_in_progress_does_not_see_a_change():
    gallery = in_memory(3)
    with gallery._references() as references:
        before = references.rows.load()
        gallery.remove(name(0))
        assert_array_equal(references.rows.load(), before)


def test_an_enrolment_does_not_copy_the_templates():
    gallery, panels = in_memory(3), []
    for person in range(3, 6):
        gallery.enrol(name(person), palms()[person, 0])
        panels.append(gallery._members.references.rows.packed.by_panel[0])
    assert np.shares_memory(panels[0], panels[2])


def test_copies_of_a_gallery_change_separately():
    gallery = in_memory(3)
    gallery.enrol(name(3), palms()[3, 0])
    copies = [copy(gallery), copy(gallery), gallery]
    copies[1].remove(name(3))
    for person, one in enumerate(copies, 4):
        one.enrol(name(person), palms()[person, 0])
    known = [[person for person in range(3, 7) if one.identify(palms()[person, 0])] for one in copies]
    assert known == [[3, 4], [5], [3, 6]]


@pytest.mark.parametrize("method", METHODS)
def test_templates_are_read_back_from_the_packed_layout_as_they_were(method):
    """A file's blocks are written from that layout."""
    method = method_class(method)()
    rows = method.transform(palms()[:2, 0])
    if method.masks:
        rows["weight"], method.packed_bits(rows)[:, :, -1, :9] = [0.5, 0.75], 255
    rows, chosen = np.repeat(rows, [128, 2], axis=0), np.array([129, 0])
    assert Gallery(rows, method=method)._members.templates(chosen).tobytes() == rows[chosen].tobytes()


@pytest.mark.parametrize(
    ("dtype", "metric"),
    [("?", "hamming"), ("u1", "hamming"), ("u4", "hamming"), ("?", "cityblock"), ("u1", "chi2"), ("i8", "euclidean")]
    + [(dtype, metric) for dtype in ("f2", "f4", "f8") for metric in ("cosine", "euclidean")],
)
def test_a_file_holds_a_users_features_as_they_were(tmp_path, dtype, metric):
    def mine(image):
        return (image[::9, ::9] > image.mean() if dtype == "?" else image[::9, ::9] / 3).astype(dtype)

    with Gallery.create(tmp_path / "own.db", mine, metric=metric) as gallery:
        for person in range(3):
            gallery.enrol(name(person), palms()[person, 0])
        gallery.remove(name(0))
        assert gallery.method.transform(palms()[[2, 1], 0]).tobytes() in (tmp_path / "own.db").read_bytes()


@pytest.mark.parametrize("names", [["Ann", " bo  B"], ["a ", "b"], ["a", "\tb"], ["a/b", "c"], ["Zoë", "１"], [""], []])
def test_names_are_keyed_together_as_they_are_alone(names):
    assert _keys_of(names).tolist() == [xxh3_64_intdigest(name_key(name).encode()) for name in names]
