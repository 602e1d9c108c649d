"""The reference figures, on the first 300 Tongji palms and on 40 people's dorsal veins."""

from functools import cache

import numpy as np
import pytest
from scipy.spatial.distance import squareform
from skimage import feature

import fastlbp
from fastlbp.methods import method_class
from fastlbp.skimage import local_binary_pattern
from tests.naive import scores as naive


@cache
def loaded(folder):
    data = fastlbp.load_dataset(folder)
    return data, data.images()


def extracted(folder, name):
    """The features, and the keywords that score them across sessions."""
    data, images = loaded(folder)
    method = method_class(name).for_preset(data.preset)
    return method.transform(data.images(method) if method.masks else images), {
        "labels": data.labels,
        "sessions": data.sessions,
        "method": method,
    }


def across_sessions(features, labels, sessions, method, normalised=False):
    """The rates, rank-1 and the normalised rates, from one matrix: a pass for each would take minutes."""
    first = sessions == sessions[0]
    matrix = fastlbp.cdist(features[~first], features[first], method=method)
    same = labels[~first, None] == labels[first]
    ranks = naive.searches(matrix, labels[~first], labels[first])[0]
    figures = [fastlbp.rates(matrix[same], matrix[~same]), np.mean(ranks == 1)]
    if normalised:
        among = squareform(fastlbp.pdist(features[first], method=method))
        matrix = naive.normalised_by_gallery(matrix, among, labels[first])
        figures.append(fastlbp.rates(matrix[same], matrix[~same]))
    return figures


@pytest.mark.parametrize("database", ["tongji", "dorsal"])
def test_no_capture_is_refused(real_data, database):
    assert loaded(real_data / database)[0].failed == {}


def test_lobp_distances(real_data):
    data, images = loaded(real_data / "tongji")
    names = ["session1/00001.bmp", "session1/00002.bmp", "session2/00001.bmp", "session1/00011.bmp"]
    features = fastlbp.LOBP().transform(images[[list(data.names).index(name) for name in names]])
    assert np.count_nonzero(features[0]) == pytest.approx(7632, abs=5)
    assert fastlbp.cdist(features[0], features[1:])[0] == pytest.approx([9368.05, 13202.19, 17862.75], 1e-3)


@pytest.mark.parametrize(
    ("database", "name", "all_pairs", "eer", "rank1"),
    [
        ("tongji", "lobp", 1.068, 1.693, 99.17),
        ("tongji", "obp", 1.926, 2.906, 98.30),
        ("tongji", "cbp", 1.179, 1.820, 99.20),
        ("tongji", "lbp", None, 4.53, 97.63),
        ("tongji", "compcode", None, 0.574, 99.87),
        ("tongji", "bocv", None, 0.312, 99.97),
        ("dorsal", "wdolbp", 5.555, 7.431, 94.58),
        ("dorsal", "lobp", 5.572, 8.333, 90.42),
        ("dorsal", "lbp", None, 7.92, 94.58),
        ("dorsal", "hog", None, 6.98, 92.92),
    ],
)
def test_reference_figures(real_data, database, name, all_pairs, eer, rank1):
    features, options = extracted(real_data / database, name)
    across, found_rank1 = across_sessions(features, **options)
    counts = {"tongji": (30_000, 8_970_000, 57_000, 17_940_000), "dorsal": (960, 75_840, 1_680, 154_840)}[database]
    assert (across.genuine_pairs, across.impostor_pairs) == counts[:2]
    assert 100 * across.eer == pytest.approx(eer, abs=0.02)
    assert 100 * found_rank1 == pytest.approx(rank1, abs=0.04)
    if all_pairs:
        every = fastlbp.verify(features, pairs="all", **options)
        assert (every.genuine_pairs, every.impostor_pairs) == counts[2:]
        assert 100 * every.eer == pytest.approx(all_pairs, abs=0.02)


@pytest.mark.parametrize("name", ["ordinal", "ebocv", "hoc", "drcc"])
def test_the_other_baselines_are_under_one_percent(real_data, name):
    data, images = loaded(real_data / "tongji")
    method, rows = method_class(name)(), np.isin(data.labels, np.unique(data.labels)[::3])  # a ninth of the pairs
    found = fastlbp.verify(
        method.transform(images[rows]), data.labels[rows], sessions=data.sessions[rows], method=method
    )
    assert found.eer < 0.01


def test_elastic_meets_its_targets_on_palms(real_data):
    features, options = extracted(real_data / "tongji", "elastic")
    plain, rank1, normalised = across_sessions(features, **options, normalised=True)
    assert plain.eer <= 1.35e-4
    assert normalised.eer <= 0.45e-4
    assert rank1 == 1


def test_elastic_meets_its_targets_on_veins(real_data):
    features, options = extracted(real_data / "dorsal", "elastic")
    assert fastlbp.verify(features, **options).eer <= 1.15e-4
    assert fastlbp.verify(features, normalize="cohort", **options).eer == 0
    assert fastlbp.identify(features, **options).rank1 == 1


def test_lbp_equals_scikit_image(real_data):
    for database in ("tongji", "dorsal"):
        for image in loaded(real_data / database)[1][::200]:
            for settings in [(8, 1, "default"), (16, 2, "nri_uniform"), (24, 3, "uniform")]:
                assert np.array_equal(
                    local_binary_pattern(image, *settings), feature.local_binary_pattern(image, *settings)
                )
