from itertools import product

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastlbp
from docs.studies.loose_rois import loosened
from fastlbp.kernels.distances.hamming_layout import lookups
from fastlbp.matching.bit_templates import BitMatcher
from tests.naive.wide import wide_code, wide_distance
from tests.samples import textures

WIDE = fastlbp.ElasticWide()


def distances(method, first, second):
    return fastlbp.cdist(method.transform(first), method.transform(second), method=method)


def moved(image, dy, dx, degrees, scale):
    """The middle 128 pixels of a larger image."""
    middle = (len(image) - 1) / 2
    matrix = cv2.getRotationMatrix2D((middle, middle), degrees, scale)
    matrix[:, 2] += np.array([dx, dy]) + 63.5 - middle
    return cv2.warpAffine(image, matrix, (128, 128))


def test_templates_are_the_naive_codes():
    image = textures(1, 64, 72)[0]
    expected = wide_code(image, 0.085, 6, 3, 6, 3, 1.15).reshape(9, 6, 16, 18)
    assert (WIDE.bits(WIDE.transform(image))[0] != expected).mean() < 1e-3


@pytest.mark.parametrize(
    "shape, parameters",
    [
        ((128, 128), {}),
        ((70, 93), {"shift": 4, "blocks": 2, "penalty": 0.02, "views": 5}),
        ((60, 44), {"shift": 1, "blocks": 1, "scales": 1}),
        ((52, 52), {"shift": 12, "views": 1, "orientations": 4}),
        ((70, 93), {"shift": 3, "orientations": 3}),  # half of a cell's cost is not a whole number
        ((60, 60), {"shift": 4, "orientations": 5, "scales": 1}),
        ((132, 140), {"shift": 3, "orientations": 7, "views": 1, "blocks": 1}),
        ((400, 420), {"shift": 2, "scales": 1}),  # its sums pass 16 bits
    ],
)
def test_distances_are_the_naive_ones(shape, parameters):
    method = fastlbp.ElasticWide(**parameters)
    images = [cv2.resize(image, shape[::-1]) for image in textures(2, 96, 96)]
    templates = method.transform([*images, np.roll(images[0], (9, -14), (0, 1))])
    templates["weight"] = 1
    codes = [bits.reshape(method.scales, method.views, *bits.shape[1:]) for bits in method.bits(templates)]
    expected = [wide_distance(codes[0], other, method.blocks, method.shift, method.penalty) for other in codes[1:]]
    assert_allclose(fastlbp.pdist(templates, method=method)[:2], expected, atol=1e-6)


def test_a_distance_is_symmetric_and_depends_on_its_pair_alone():
    method, images = fastlbp.ElasticWide(shift=3), textures(135, 64, 64, seed=1)
    images[::9, :, :14] = 0
    templates = method.transform(images)
    assert method.mask(templates).any()
    matrix = fastlbp.cdist(templates, templates, method=method)
    assert_array_equal(matrix, matrix.T)
    assert_array_equal(fastlbp.pdist(templates, method=method), matrix[np.triu_indices(135, 1)])
    for row, column in (0, 9), (3, 134), (130, 18):
        assert distances(method, images[row], images[column]) == matrix[row, column]


@pytest.mark.parametrize("preset", ["palm", "vein"])
def test_it_reaches_32_pixels_12_degrees_and_a_scale_of_1_3(preset):
    method, (skin, *others) = fastlbp.ElasticWide(preset=preset), textures(9, 320, 320, seed=2)
    poses = [(32, 0, 0, 1), (0, -32, 0, 1), (-23, 23, 0, 1), (0, 0, 6, 1), (0, 0, 0, 1.15), (0, 0, -12, 1)]
    poses += [(0, 20, degrees, scale) for degrees, scale in product((-12, 0, 12), (1.3, 1 / 1.3))]
    images = [moved(skin, *pose) for pose in poses] + [moved(other, 0, 0, 0, 1) for other in others]
    mates, strangers = np.split(distances(method, moved(skin, 0, 0, 0, 1), images)[0], [len(poses)])
    assert mates.max() < strangers.min() - 0.08


@pytest.mark.parametrize("preset", ["palm", "vein"])
def test_its_cost_is_bounded(preset):
    wide, plain = fastlbp.ElasticWide(preset=preset), fastlbp.Elastic(preset=preset)
    wide_lookups, plain_lookups = (lookups(BitMatcher(method, (32, 32)).plan) for method in (wide, plain))
    assert wide_lookups <= 20 * plain_lookups
    assert wide.transform(textures(1, 128, 128)).nbytes <= 20_000


def test_a_shared_cover_brings_strangers_no_nearer():
    palms = fastlbp.synthetic_palms(12, 1)
    covered = palms.images.copy()
    covered[:, :, :32] = 0
    assert WIDE.mask(WIDE.transform(covered))[:, 4, :, :8].all()
    clean, masked = (distances(WIDE, images, images) for images in (palms.images, covered))
    strangers = np.not_equal.outer(palms.labels, palms.labels)
    assert masked[strangers].mean() > clean[strangers].mean() - 0.005
    assert masked[~strangers].max() < masked[strangers].min()


def test_it_adapts_to_a_smaller_roi():
    small = WIDE.adapted("palm", 64)
    assert (small.step, small.sigma, small.shift, small.zoom) == (2, 3, WIDE.shift, WIDE.zoom)
    assert WIDE.adapted("vein", 128) == fastlbp.ElasticWide(preset="vein")
    assert fastlbp.ElasticWide(scales=5).adapted("vein", 64).scales == 5


def test_feature_files_the_cache_and_galleries_give_the_same_distances(palm_folder, tmp_path):
    data = fastlbp.load_dataset(palm_folder).subset(range(18))
    templates = WIDE.transform(data.images())
    for _ in "filling the cache", "from it":
        assert_array_equal(
            fastlbp.extract(data, [WIDE], out=tmp_path / "wide.h5", cache=True).features[WIDE][:], templates
        )
    assert_array_equal(fastlbp.open_features(tmp_path / "wide.h5").features[WIDE][:], templates)
    nearest = fastlbp.search(templates[:2], fastlbp.Gallery(templates, method=WIDE), k=18)
    assert_array_equal(nearest.distances, np.sort(fastlbp.cdist(templates[:2], templates, method=WIDE)))


def test_loosely_cut_real_palms(real_data):
    data = fastlbp.load_dataset(real_data / "tongji")
    data = data.subset(np.flatnonzero(np.isin(data.labels, np.unique(data.labels)[-48:]))[::5])
    images = loosened(data.images(), "Jittered")
    plain, wide = (fastlbp.verify(one.transform(images), data.labels, method=one) for one in (fastlbp.Elastic(), WIDE))
    assert plain.eer > 0.05 and wide.eer < 0.001
