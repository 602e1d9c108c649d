"""`compare`, `recognise` and a gallery give one kind of result, and obey or refuse each keyword."""

import inspect
import typing

import cv2
import numpy as np
import pytest

import fastlbp
from fastlbp import Gallery, InputError, Match, compare, recognise
from tests.cli.running import document, refusal
from tests.gallery.hands import door, name, palm_features, palms

BLACK = np.zeros((128, 128), np.uint8)


@pytest.fixture
def gallery(tmp_path):
    with door(tmp_path / "door.db") as opened:
        yield opened


ROUTES = {
    "compare": lambda image, gallery: compare(image, palms()[1, 0], "elastic", threshold=np.float32(0.33)),
    "a threshold": lambda image, gallery: recognise(image, palm_features(range(3)), threshold=np.float32(0.33))[0],
    "a risk": lambda image, gallery: recognise(image, palm_features(range(3)), fpir=0.01)[0],
    "a file": lambda image, gallery: recognise(image, gallery._file.path)[0],
    "an open gallery": lambda image, gallery: recognise(image, gallery)[0],
    "identify": lambda image, gallery: gallery.identify(image),
    "verify": lambda image, gallery: gallery.verify(name(1), image),
}


@pytest.mark.parametrize("route", ROUTES)
def test_only_an_acceptance_is_true(gallery, route):
    mate, stranger, black = (ROUTES[route](image, gallery) for image in (palms()[1, 2], palms()[9, 0], BLACK))
    assert {type(one) for one in (mate, stranger, black)} == {Match}
    assert [(bool(one), one.match) for one in (mate, stranger, black)] == [(True, True), (False, False), (False, False)]
    assert [one.usable for one in (mate, stranger, black)] == [True, True, False]
    assert (mate.method, mate.metric, mate.image, mate.reason) == ("elastic", "hamming", "image 0", None)
    assert mate.distance <= mate.threshold < stranger.distance and black.reasons[0] == black.reason is not None
    assert not any(stranger.candidates) and [bool(one) for one in mate.candidates] in ([], [True, False, False])


def test_a_list_of_results_is_true_only_if_all_are():
    def found(*people):
        return recognise(palms()[list(people), 2], palm_features(range(3)), fpir=0.01)

    assert found(0, 1) and not found(9) and not found(0, 9)


@pytest.mark.parametrize("image", [BLACK, None])
def test_a_result_with_no_threshold_has_no_truth(image):
    image = palms()[0, 2] if image is None else image
    searched = recognise(image, palm_features(range(3)))
    for result in (compare(image, palms()[0, 0]), searched, searched[0], *searched[0].candidates):
        with pytest.raises(InputError, match="threshold="):
            bool(result)
    assert searched[0].match is (None if image.any() else False)


def test_each_method_has_its_own_refusals(tmp_path, monkeypatch):
    def refusals(self, method=None):
        return ["it is refused" if method.name == "bocv" else None] * len(self.rois)

    enrolled = palm_features(range(3))
    enrolled.features.update(palm_features(range(3), fastlbp.BOCV()).features)
    monkeypatch.setattr("fastlbp.captures.acquisition.Acquired.refusals", refusals)
    found = recognise(palms()[0, 2], enrolled, fpir=0.01)
    assert [(one.identity, one.reason) for one in found] == [(name(0), None), (None, "it is refused")]
    cv2.imwrite(path := str(tmp_path / "a.png"), palms()[0, 0])
    found = document("compare", path, path, "--method", "elastic,bocv")
    assert [one["reasons"][0] for one in found["results"]] == [None, "it is refused"] and len(found["failed"]) == 1


def test_an_unjudged_feature_file_is_searched_with_judged_probes(palm_folder, tmp_path, caplog):
    data = fastlbp.load_dataset(palm_folder)
    enrolled, blurred = fastlbp.extract(data, "bocv"), cv2.GaussianBlur(data.images()[0], (0, 0), 3)
    with Gallery.create(tmp_path / "door.db", like=enrolled) as gallery:
        assert not enrolled.assessed and len(gallery.enrol_database(enrolled, check=False).enrolled) == 10
        assert not gallery.identify(blurred).usable and not recognise(blurred, enrolled, fpir=0.01)[0].usable
    assert len(caplog.records) == 1 and "were not judged" in caplog.text


@pytest.mark.parametrize(
    ("call", "function", "keyword"),
    [
        (lambda gallery: compare(BLACK, BLACK, layout="tongji"), "compare", "layout"),
        (lambda gallery: compare(BLACK, BLACK, skip_bad=True), "compare", "skip_bad"),
        (lambda gallery: recognise(BLACK, gallery, manifest="a.csv"), "recognise", "manifest"),
        (lambda gallery: fastlbp.search([1], [[1]], roi="palm"), "search", "roi"),
        (lambda gallery: Gallery([[1]], parameters={}), "Gallery.__init__", "parameters"),
        (lambda gallery: Gallery.create("other.db", layout="tongji"), "Gallery.create", "layout"),
        (lambda gallery: Gallery.open(gallery._file.path, assess=False), "Gallery.open", "assess"),
        (lambda gallery: gallery.enrol_database("palms", cache=True), "Gallery.enrol_database", "cache"),
    ],
)
def test_an_unknown_keyword_is_reported_under_the_function_that_was_called(gallery, call, function, keyword):
    with pytest.raises(TypeError, match=rf"^{function}\(\) .* '{keyword}'"):
        call(gallery)


@pytest.mark.parametrize(
    ("call", "keyword"),
    [
        (lambda gallery: compare(BLACK, BLACK, ["lobp", "bocv"]), "method"),
        (lambda gallery: compare(BLACK, BLACK, metric=["chi2", "cosine"]), "metric"),
        (lambda gallery: compare(BLACK, BLACK, landmarks="points.csv"), "landmarks"),
        (lambda gallery: recognise(BLACK, palm_features([0]), layout="tongji"), "layout"),
        (lambda gallery: recognise(BLACK, palm_features([0]), skip_bad=True), "skip_bad"),
        (lambda gallery: recognise(BLACK, gallery, pattern="a"), "pattern"),
        (lambda gallery: recognise(BLACK, gallery, threshold=0.3), "threshold"),
        (lambda gallery: recognise(BLACK, gallery, normalize="cohort"), "normalize"),
        (lambda gallery: recognise(BLACK, gallery, assess=False), "assess"),
        (lambda gallery: recognise(BLACK, gallery, size=64), "size"),
        (lambda gallery: gallery.enrol_database(palm_features([5]), layout="tongji"), "layout"),
        (lambda gallery: fastlbp.search([1], Gallery([[1]]), labels=["ann"]), "labels"),
        (lambda gallery: fastlbp.search([1], Gallery([[1]], metric="minkowski"), p=2), "p"),
    ],
)
def test_a_keyword_that_cannot_be_obeyed_is_refused_by_name(gallery, call, keyword):
    with pytest.raises(InputError, match=rf"\b{keyword}="):
        call(gallery)


def test_an_option_that_cannot_be_obeyed_is_refused_by_name(gallery, tmp_path, palm_folder):
    cv2.imwrite(image := str(tmp_path / "a.png"), palms()[7, 0])
    path = gallery._file.path
    for option in (["--layout", "tongji"], ["--skip-bad"], ["--cache", tmp_path], ["--no-assess"], ["--seed", 1]):
        assert option[0] in refusal("gallery", "enrol", path, "new", image, *option)
    assert "--pattern" in refusal("search", image, "--gallery", path, "--pattern", "a")
    assert "is a folder" in refusal("gallery", "identify", palm_folder, image)


def test_every_type_that_is_returned_can_be_imported():
    members = [member for key, member in inspect.getmembers(Gallery, inspect.isroutine) if not key.startswith("_")]
    returned = {typing.get_type_hints(one).get("return") for one in (compare, recognise, fastlbp.search, *members)}
    own = {kind for kind in returned if getattr(kind, "__module__", "").startswith("fastlbp")}
    assert own == {Match, fastlbp.Matches, fastlbp.Neighbours, fastlbp.Enrolment}
