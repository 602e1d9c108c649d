from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastlbp
from tests.naive import codes as naive
from tests.samples import textures


def number(planes):
    return sum(plane * 2**k for k, plane in enumerate(planes))


def orientation(planes):
    count = 2 * len(planes)
    words = (np.arange(count)[:, None] - np.arange(len(planes))) % count < len(planes)
    return (words[:, :, None, None] == planes).all(axis=1).argmax(axis=0)


# The reference's code, how to read that from the bit planes, and its cost.
METHODS = {
    "CompCode": (naive.compcode, orientation, naive.angular),
    "BOCV": (naive.bocv, np.asarray, naive.unequal),
    "OrdinalCode": (naive.ordinal, np.asarray, naive.unequal),
    "EBOCV": (naive.ebocv, lambda planes: np.array([planes[::2], planes[1::2]]), naive.fragile_cost),
    "HOC": (naive.hoc, lambda planes: np.array([number(half) for half in np.split(planes, 2)]), naive.unequal),
    "DRCC": (naive.drcc, lambda planes: np.array([number(planes[:3]), planes[3]]), naive.drcc_cost),
}
CASES = [
    *((name, shape, 3, {}) for name in METHODS for shape in [(128, 128), (150, 150), (129, 128), (17, 23)]),
    *(("BOCV", (40, 50), 2, {"orientations": count}) for count in (2, 3, 4, 5, 7, 64)),
    *(("CompCode", (40, 50), 2, {"orientations": count}) for count in (2, 4, 10)),
    *(("HOC", (40, 50), 2, {"orientations": count}) for count in (2, 3, 16)),
    *(("DRCC", (40, 50), 2, {"orientations": count, "blur": 0.7}) for count in (3, 8)),
    ("EBOCV", (40, 50), 2, {"orientations": 5, "fragile": 0}),
    ("EBOCV", (150, 150), 1, {"step": 1, "fragile": 0.5}),  # costs past 16 bits
    ("BOCV", (160, 170), 1, {"step": 1}),
    ("BOCV", (20, 1300), 4, {}),
    ("BOCV", (140, 150), 32, {"kernel_size": 9}),
    ("BOCV", (100, 200), 0, {"step": 64, "kernel_size": 3}),
    ("BOCV", (30, 40), 1, {"step": 3, "kernel_size": 255, "sigma": 40, "frequency": 0.01}),
    ("CompCode", (40, 50), 1, {"envelope": "printed"}),
    ("OrdinalCode", (40, 50), 2, {"orientations": 1, "step": 5}),
]


@pytest.mark.parametrize(("name", "shape", "shift", "parameters"), CASES, ids=str)
def test_codes_and_distances_equal_the_reference(name, shape, shift, parameters):
    encode, read, cost = METHODS[name]
    if name == "CompCode":
        cost = partial(cost, orientations=parameters.get("orientations", 6))
    method, images = getattr(fastlbp, name)(shift=shift, **parameters), textures(3, *shape)
    images[2] = 255 - images[0]
    templates = method.transform(images)
    codes = [read(bits[0]) for bits in method.bits(templates)]
    assert np.mean(codes[0] != encode(images[0], **parameters)) < 1e-3
    matrix = fastlbp.cdist(templates, templates, method=method)
    assert_array_equal(matrix, matrix.T)
    assert not matrix.diagonal().any()
    for j in (1, 2):
        assert matrix[0, j] == pytest.approx(naive.shifted_distance(codes[0], codes[j], cost, shift), abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        ((128, 128), {}),
        ((128, 128), {"preset": "vein"}),
        ((150, 150), {}),
        ((129, 128), {"blocks": 1, "views": 1, "penalty": 0}),
        ((70, 300), {"blocks": 16, "shift": 9, "step": 3, "turn": 45}),
        ((200, 210), {"blocks": 1, "shift": 1, "step": 1, "views": 1}),
    ],
    ids=str,
)
@pytest.mark.usefixtures("all_skin")
def test_elastic_equals_the_reference(shape, parameters):
    method, images = fastlbp.Elastic(**parameters), textures(3, *shape)
    images[2] = np.roll(naive.turned(images[0], 5), (3, -7), (0, 1))
    templates = method.transform(images)
    bits = method.bits(templates)
    expected = naive.elastic(images[0], method.frequency, method.sigma, method.views, method.turn, method.step)
    assert np.mean(bits[0] != expected) < 1e-3
    matrix = fastlbp.cdist(templates, templates, method=method)
    assert_array_equal(matrix, matrix.T)
    assert matrix[0, 0] == 0 < matrix[0, 2] < matrix[0, 1]
    for j in (1, 2):
        reference = naive.elastic_distance(bits[0], bits[j], method.blocks, method.shift, method.penalty, method.step)
        assert matrix[0, j] == pytest.approx(reference, abs=1e-6)


def test_elastic_templates_are_small():
    assert fastlbp.Elastic().transform(textures(1, 128, 128)).nbytes <= 4000
    assert fastlbp.Elastic(preset="vein").transform(textures(1, 128, 128)).nbytes <= 16000


@pytest.mark.parametrize("name", METHODS)
def test_a_pattern_moved_by_whole_cells_matches_itself(name):
    image = np.full((160, 160), 128, np.uint8)
    image[48:112, 48:112] = textures(1, 64, 64)[0]
    method = getattr(fastlbp, name)()
    templates = method.transform([np.roll(image, move, (0, 1)) for move in [(0, 0), (12, -8), (-4, 12), (16, 0)]])
    within, also_within, beyond = fastlbp.cdist(templates[0], templates[1:], method=method)[0]
    assert within == also_within == 0 < beyond


def test_templates_need_the_method_that_made_them():
    images, method = textures(2, 40, 40), fastlbp.BOCV()
    templates = method.transform(images)
    for other, options, cause in [
        (templates, {}, "no plain metric"),
        (templates, {"method": fastlbp.LOBP()}, "no plain metric"),
        (templates, {"method": method, "metric": "chi2"}, "takes no metric"),
        (templates, {"method": fastlbp.CompCode()}, "made by bocv"),
        (templates, {"method": fastlbp.BOCV(sigma=5)}, "other parameters"),
        (templates, {"method": fastlbp.BOCV(shift=10)}, "too small"),
        (templates, {"method": "bocv"}, "method object"),
        (method.transform(images[:, :32]), {"method": method}, "different sizes"),
        (np.zeros((2, 78), np.uint8), {"method": method}, "bit templates"),
    ]:
        with pytest.raises(fastlbp.InputError, match=cause):
            fastlbp.cdist(templates, other, **options)
