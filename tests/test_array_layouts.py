"""How an array lies in memory changes no result of any public function."""

import dataclasses

import numpy as np
import pytest

import fastlbp
from fastlbp.methods import METHODS, method_class
from fastlbp.skimage import local_binary_pattern
from tests.matching.layouts import LAYOUTS

PALMS = fastlbp.synthetic_palms(6, 2, size=64)
HAND = fastlbp.synthetic_hands(1, 1).images[0]
IDS = np.unique(PALMS.labels, return_inverse=True)[1]
COUNTS = fastlbp.LBP(block=32).transform(PALMS.images)
SCORES = np.random.default_rng(0).random(500)

OF_IMAGES = {
    **{name: method_class(name)().transform for name in METHODS},
    **{
        name: getattr(fastlbp, name)
        for name in [
            "lbp",
            "wld",
            "wld_excitation",
            "wld_orientation",
            "wdolbp",
            "hog_orientation",
            "gabor_orientation",
            "featureless",
        ]
    },
    "circular lbp": lambda images: fastlbp.lbp(images, radius=2.5),
    "skimage": lambda images: local_binary_pattern(images, 8, 1.5),
    "cbp": fastlbp.cbp,
    "assess": fastlbp.assess,
}
OF_FEATURES = {
    "verify": lambda rows, ids: fastlbp.verify(rows, ids, metric="cosine").summary(),
    "cohort": lambda rows, ids: fastlbp.verify(rows, ids, metric="chi2", normalize="cohort", cohort=rows).eer,
    "identify": lambda rows, ids: fastlbp.identify(rows, ids, metric="cityblock", train=1).ranks,
    "search": lambda rows, ids: fastlbp.search(rows[:2], rows, 3, metric="euclidean", labels=ids, distinct=True),
    "gallery": lambda rows, ids: fastlbp.search(rows[:2], fastlbp.Gallery(rows, ids, metric="chi2"), 3),
    "pca": lambda rows, ids: fastlbp.PCA.fit(rows, keep=3).transform(rows).round(3),
}


def plain(result):
    if dataclasses.is_dataclass(result):
        result = dataclasses.astuple(result)
    if isinstance(result, np.ndarray) and result.dtype.names:
        return result.tobytes()
    return [plain(item) for item in result] if isinstance(result, tuple | list) else result


def assert_layout_changes_nothing(function, *arrays):
    expected = plain(function(*arrays))
    for name, change in LAYOUTS.items():
        np.testing.assert_equal(plain(function(*map(change, arrays))), expected, name)


@pytest.mark.parametrize("name", OF_IMAGES)
def test_functions_of_images(name):
    for images in (PALMS.images[:2], PALMS.images[0] * np.uint16(251), PALMS.images[0] + np.float32(0.25)):
        assert_layout_changes_nothing(OF_IMAGES[name], images)


@pytest.mark.parametrize("name", OF_FEATURES)
def test_functions_of_features(name):
    for rows in (COUNTS, COUNTS + np.float32(0.5)):
        assert_layout_changes_nothing(OF_FEATURES[name], rows, IDS)


def test_functions_of_maps():
    assert_layout_changes_nothing(fastlbp.obp, PALMS.images[0] % np.uint16(12))
    codes = PALMS.images[:2].astype(np.uint16)
    assert_layout_changes_nothing(lambda maps: fastlbp.block_histograms(maps, bins=256, grid=2), codes)


@pytest.mark.parametrize("name", ["bocv", "elastic"])
def test_bit_templates(name):
    method = method_class(name)()
    templates = method.transform(PALMS.images)
    for rows in (templates[:1], templates):
        assert_layout_changes_nothing(lambda a, b: fastlbp.cdist(a, b, method=method), rows, rows)


def test_scores_and_pairs():
    assert_layout_changes_nothing(lambda *scores: fastlbp.rates(*scores).summary(), SCORES[:50], SCORES + 0.5)
    pairs = np.array(np.triu_indices(len(IDS), 1)).T.copy()
    assert_layout_changes_nothing(lambda listed: fastlbp.verify(COUNTS, IDS, pairs=listed).summary(), pairs)


@pytest.mark.parametrize("cut", [fastlbp.palm_roi, fastlbp.centroid_roi])
def test_whole_hands(cut):
    for image in (HAND, HAND * np.uint16(257)):
        assert_layout_changes_nothing(cut, image)
