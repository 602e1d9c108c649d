"""A user's bits are matched as the baselines' are, and a user's distance is obeyed."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import fastlbp
from fastlbp import BOCV, FunctionMethod, Gallery, InputError, evaluate, extract, load_dataset
from fastlbp.methods.coding import CodingMethod


@pytest.fixture(scope="module")
def data(palm_folder):
    return load_dataset(palm_folder)


def code(image):
    return BOCV().bits(BOCV().transform(image))[0, 0]


def thumbnail(image):
    return image[::16, ::16] - image.mean()


class Code(CodingMethod):
    planes = 6

    def describe(self, image):
        return code(image)


@dataclass(frozen=True, kw_only=True)
class Blocks(fastlbp.Method):
    def describe(self, image):
        return thumbnail(image)

    def distance(self, probes, references):
        assert probes.any(axis=1).all() and references.any(axis=1).all()
        return cdist(probes, references, "cityblock")


TWINS = [(code, BOCV()), (Blocks(), FunctionMethod(thumbnail, metric="cityblock"))]


def figures(run):
    return [(result.eer, [pair[-1] for pair in result.hardest_impostors]) for result in run.results]


def assert_alike(one, other):
    np.testing.assert_allclose(np.hstack(figures(one)[0]), np.hstack(figures(other)[0]), rtol=1e-9)


@pytest.mark.parametrize(("mine", "twin"), TWINS)
def test_it_scores_as_its_built_in_twin(data, tmp_path, mine, twin):
    for options in ({}, {"pairs": "cross-session", "normalize": "cohort"}):
        assert_alike(evaluate(data, mine, **options), evaluate(data, twin, **options))
    pair = data.paths[0], data.paths[1]
    distance = pytest.approx(fastlbp.compare(*pair, twin).distance)
    assert fastlbp.compare(*pair, mine).distance == distance

    hands = fastlbp.synthetic_palms(21, 1).images
    with Gallery.create(tmp_path / "g.db", method=mine) as gallery:
        for number, image in enumerate(hands[::2]):
            gallery.enrol(str(number), image)
    with Gallery.open(tmp_path / "g.db", method=mine) as gallery:
        nearest = fastlbp.search(twin.transform(hands[1]), twin.transform(hands[::2]), 1, method=twin)
        assert gallery.identify(hands[1]).distance == pytest.approx(nearest.distances.item())

    images = data.images()
    images[3] = 0
    rows = (mine if isinstance(mine, fastlbp.Method) else FunctionMethod(mine)).transform(images)
    np.testing.assert_allclose(fastlbp.pdist(rows, method=mine), fastlbp.pdist(twin.transform(images), method=twin))


def test_a_code_has_a_shift_and_takes_no_metric(data, tmp_path):
    with extract(data, code, out=tmp_path / "f.h5") as stored:
        assert len(stored.features[code]) == 60
    for source in (data, tmp_path / "f.h5"):
        run = evaluate(source, code, parameters={"shift": 0})
        assert run.results[0].name == "code shift=0"
        assert_alike(run, evaluate(data, BOCV(shift=0)))
    assert_alike(evaluate(data, Code), evaluate(data, code))
    results = evaluate(data, [code, thumbnail], metric="cosine").results
    assert [(result.name, result.metric) for result in results] == [("code", "hamming"), ("thumbnail", "cosine")]
    fine = evaluate(data.subset(range(6)), lambda image: image[None] > image.mean())
    assert fine.results[0].method.shift == 12


def test_bits_that_were_stored_as_a_vector_keep_their_metric(data, tmp_path):
    extract(data, FunctionMethod(code, metric="chi2"), out=tmp_path / "f.h5").close()
    assert evaluate(tmp_path / "f.h5", code).results[0].metric == "chi2"


def test_bits_that_would_get_no_shifts_are_named(data, caplog):
    with pytest.raises(InputError, match="planes last"):
        evaluate(data, lambda image: np.moveaxis(code(image), 0, -1))
    with pytest.raises(InputError, match="CodingMethod"):
        evaluate(data, type("Mine", (fastlbp.Method,), {"describe": Code.describe}))
    evaluate(data, lambda image: code(image)[0])
    assert caplog.text.count("no shifts") == 1


@pytest.mark.parametrize(
    ("distance", "cause"),
    [
        (lambda a, b: cdist(a, b) + a[:, :1] ** 2, "symmetric"),
        (lambda a, b: -cdist(a, b), "similarity"),
        (lambda a, b: cdist(a, b) * np.nan, "NaN"),
        (lambda a, b: cdist(a, b).sum(axis=1), "shaped"),
    ],
)
def test_a_faulty_distance_is_refused(data, distance, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(data, FunctionMethod(thumbnail, distance=distance))


def test_an_own_distance_is_never_replaced(data, tmp_path):
    extract(data, Blocks, out=tmp_path / "f.h5").close()
    assert_alike(evaluate(tmp_path / "f.h5", Blocks), evaluate(data, Blocks))
    with pytest.raises(InputError, match="its own distance"):
        evaluate(tmp_path / "f.h5")
    with pytest.raises(InputError, match="metric="):
        evaluate(data, Blocks, metric="cosine")
    with pytest.raises(InputError, match="pca="):
        evaluate(data, Blocks, pairs="cross-session", pca=5)
    with pytest.raises(InputError, match=r"defines distance\(\)"):
        type("Mine", (BOCV,), {"distance": Blocks.distance})()


MODULE = """
import fastlbp

def code(image):
    return (image[:, 1:] > image[:, :-1])[None, ::4, ::4]

rows = fastlbp.FunctionMethod(code, distance=lambda a, b: (a[:, None] != b).mean(axis=2), name="rows")
"""


@pytest.mark.slow
def test_workers_need_not_import_the_code(data, tmp_path, monkeypatch):
    from tests.matching.test_cluster import distributed, local_cluster

    with local_cluster(1) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        (tmp_path / "unknown_to_workers.py").write_text(MODULE)
        monkeypatch.chdir(tmp_path)
        methods = ["unknown_to_workers:code", "unknown_to_workers:rows"]
        run = {"data": data, "methods": methods, "fuse": True, "cache": False}
        assert evaluate(**run, client=client).summary() == evaluate(**run).summary()
