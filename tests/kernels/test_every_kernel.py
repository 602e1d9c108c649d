"""Each kernel once, at awkward sizes and with few compilations. test_targets.py runs this file for other CPUs."""

import importlib
from unittest import mock

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist

import fastlbp
from fastlbp.captures.palm.outline import SHAPE, silhouettes
from fastlbp.kernels import copies
from fastlbp.kernels.distances import hamming
from fastlbp.kernels.features.patterns import least_rotations
from fastlbp.kernels.images import outline
from fastlbp.kernels.jit import Kernel
from tests.kernels.listing import every_kernel
from tests.matching.test_screen import check_screen
from tests.naive import codes, descriptors, scores, wide
from tests.naive import outline as naive_outline
from tests.palm.hands import posed
from tests.quality.test_survey import check_redundancy, check_survey
from tests.samples import population, sparse_counts, textures

SHAPES = [(1, 1), (1, 70), (70, 1), (2, 3), (15, 14), (33, 65), (37, 64), (18, 127)]


def gabor():
    for shape in SHAPES:
        for bank in ({}, {"orientations": 9, "kernel_size": 3, "sigma": 1}, {"kernel_size": 255, "orientations": 2}):
            image = textures(1, *shape)[0]
            expected = descriptors.responses(image, descriptors.gabor_bank(**bank))
            orientation, confidence = fastlbp.gabor_orientation(image, **bank)
            assert_allclose(confidence, expected.max(axis=0), atol=3e-4)
            assert_allclose(np.take_along_axis(expected, orientation[None], 0)[0], confidence, atol=3e-4)
            block = min(*shape, 7)
            counts = fastlbp.LOBP(block=block, **bank).transform(image)[0]
            assert_array_equal(counts, descriptors.lobp_of_maps(orientation, confidence, block))
    flat = np.full((20, 70), 201, np.uint8)
    assert not np.any(fastlbp.gabor_orientation(flat))


def patterns():
    for shape in SHAPES:
        image = textures(1, *shape)[0]
        assert_array_equal(fastlbp.lbp(image), descriptors.pattern(image))
        assert_array_equal(fastlbp.lbp(image, radius=2.5), descriptors.circular_lbp(image, 8, 2.5))
        assert_array_equal(fastlbp.lbp(image, mapping="u2"), descriptors.wdolbp(image) % 59)
        assert_array_equal(fastlbp.wld(image), descriptors.wld(image))
        counts = fastlbp.WDOLBP(grid=1).transform(image)[0]
        assert_array_equal(counts, descriptors.histograms(descriptors.wdolbp(image), 472, grid=1))
        assert_array_equal(fastlbp.block_histograms(fastlbp.wdolbp(image), bins=472, grid=1), counts)
        padded = np.pad(image.astype(float), 1, mode="reflect")
        angle = np.arctan2(padded[2:, 1:-1] - padded[:-2, 1:-1], padded[1:-1, 2:] - padded[1:-1, :-2])
        assert_array_equal(fastlbp.hog_orientation(image), angle % np.pi * 9 // np.pi)
    least = [min(descriptors.rotations(code, 7)) for code in range(100)]
    assert_array_equal(least_rotations(np.arange(100), 7), least)


def bits():
    for shape, step in [((9, 11), 4), ((30, 141), 4), ((21, 35), 1), ((40, 90), 19), ((33, 700), 64)]:
        image, method = textures(1, *shape)[0], fastlbp.CompCode(step=step)
        expected = (codes.compcode(image, step) - np.arange(3)[:, None, None]) % 6 < 3
        assert np.mean(method.bits(method.transform(image))[0, 0] != expected) < 0.002
    images, method = textures(131, 37, 45), fastlbp.Elastic(blocks=2, shift=2)
    templates = method.transform(images)
    unpacked, templates["weight"], method.packed_bits(templates)[:, :, -1] = method.bits(templates), 1, 0
    assert np.mean(unpacked[130] != codes.elastic(images[130], 0.085, 6.0, 3, 3.0)) < 0.002
    matrix = fastlbp.cdist(templates[:3], templates, method=method)
    for i, j in [(0, 0), (1, 64), (2, 127), (2, 130)]:
        assert matrix[i, j] == pytest.approx(codes.elastic_distance(unpacked[i], unpacked[j], 2, 2), abs=1e-6)
    assert_array_equal(fastlbp.cdist(templates[2:3], templates, method=method), matrix[2:])
    assert_array_equal(fastlbp.cdist(templates[1:3], templates[130:], method=method), matrix[1:, 130:])
    assert_array_equal(fastlbp.pdist(templates, method=method)[:130], matrix[0, 1:])
    with mock.patch.object(hamming, "_TASK_BYTES", 1):
        assert_array_equal(fastlbp.cdist(templates, templates, method=method)[:, :3].T, matrix)
    method = fastlbp.ElasticWide(blocks=2, shift=2, scales=1)
    templates = method.transform(images[:5])
    unpacked, templates["weight"], method.packed_bits(templates)[:, :, -1] = method.bits(templates), 1, 0
    expected = wide.wide_distance(unpacked[4][None], unpacked[1][None], 2, 2)
    assert fastlbp.cdist(templates, templates, method=method)[4, 1] == pytest.approx(expected, abs=1e-6)
    for parameters in ({"shift": 8, "orientations": 5, "kernel_size": 3}, {"step": 1, "kernel_size": 101}):
        method = fastlbp.BOCV(**parameters)
        templates = method.transform(images[:2])
        expected = codes.shifted_distance(*method.bits(templates), shift=method.shift)
        assert fastlbp.cdist(templates, templates, method=method)[0, 1] == pytest.approx(expected, abs=1e-6)


def counts():
    rows = sparse_counts(45, 333)
    rows[3, :5], rows[40, -1], rows[:, 7], rows[9] = 256, 65535, 90 * np.arange(45), 0
    expected = scores.distances(rows, rows)
    by_table = fastlbp.cdist(rows, rows)
    assert_allclose(by_table, expected, rtol=1e-5)
    assert_array_equal(fastlbp.cdist(rows[:5], rows), by_table[:5])
    assert_array_equal(fastlbp.cdist(rows[2:4], rows), by_table[2:4])
    assert_array_equal(fastlbp.pdist(rows), by_table[np.triu_indices(45, 1)])
    long = np.uint16(np.random.default_rng(0).poisson(2, (25, 24590)))  # these have narrow rows too
    long[1] = long[0] + (np.arange(24590) % 99 == 0)
    assert_allclose(fastlbp.cdist(long, long), scores.distances(long, long), rtol=1e-5)
    centred = np.uint16(np.random.default_rng(0).poisson(np.arange(700) % 30, (260, 700)))  # and these have a mean
    assert_array_equal(fastlbp.pdist(centred, "cityblock"), pdist(centred, "cityblock"))
    varied = np.random.default_rng(0).integers(1, [65536, 2, 1025, 1025, 3000], (1100, 5), np.uint16)
    assert_allclose(fastlbp.cdist(varied, varied[:130]), scores.distances(varied, varied[:130]), rtol=1e-5)
    assert_array_equal(copies.as_uint16(rows.astype(np.int64)), rows)
    floats = np.float32(rows[10:29, :37] + 0.5)
    assert_allclose(fastlbp.cdist(floats, floats, "euclidean"), scores.distances(floats, floats, "euclidean"), 1e-5)
    many = np.tile(floats, (1000, 1))  # enough to be run by threads
    expected = np.tile(scores.distances(floats, floats, "euclidean"), 1000)
    assert_allclose(fastlbp.cdist(floats, many, "euclidean"), expected, 1e-5)  # and by BLAS
    assert_allclose(fastlbp.cdist(floats[:2], many, "cosine"), scores.distances(floats[:2], many, "cosine"), 0, 1e-6)
    near = np.float32(floats[0] + 0.01 * floats[:9])
    assert_allclose(fastlbp.cdist(near, near, "cosine"), scores.distances(near, near, "cosine"), 1e-5, 1e-14)
    octets = rows.astype(np.uint8)
    unpacked = np.unpackbits(octets, axis=1)
    shares = scores.distances(unpacked, unpacked, "hamming")
    assert_array_equal(fastlbp.cdist(octets, octets, "hamming"), shares)
    assert_array_equal(fastlbp.pdist(octets, "hamming"), shares[np.triu_indices(45, 1)])
    assert_array_equal(copies.expand(copies.shrink(octets), 333), octets)


def reducing():
    rows, labels, _ = population(20)
    matrix, upper = fastlbp.cdist(rows, rows), np.triu(np.ones((len(rows),) * 2, bool), 1)
    same = labels[:, None] == labels
    eer = fastlbp.verify(rows, labels, intervals=True).eer
    assert eer == pytest.approx(scores.eer(matrix[same & upper], matrix[~same & upper]))
    assert_array_equal(fastlbp.search(rows, rows, 3).distances, np.sort(matrix)[:, :3])
    nearest = fastlbp.search(rows, rows, 3, labels=labels, distinct=True).distances
    assert_array_equal(nearest, np.sort(scores.best_of_identity(matrix, labels)[1])[:, :3])
    for ranks in fastlbp.identify(rows, labels, folds=2).ranks.T:
        probe = ranks > 0
        assert_array_equal(ranks[probe], scores.searches(matrix[probe][:, ~probe], labels[probe], labels[~probe])[0])


def valleys():
    """Of a hand, the same without its little finger and fingertips, and blobs with holes."""
    hand = cv2.resize(posed().hands.images[1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    x, y = (posed().valleys[1].min(axis=0) / 2).astype(int)
    blobs = cv2.resize(np.random.default_rng(3).integers(0, 256, (7, 9), np.uint8), (131, 97), interpolation=2)
    for grey in (hand, hand[y - 25 :, x + 5 :].copy(), blobs):
        mask, _, depth, _, radius = next(silhouettes(grey))
        contours = list(cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0])
        places = outline.valleys(contours, mask.shape, 13, 121)
        assert len(places) >= 2
        assert_allclose(places.tolist(), naive_outline.valleys(contours, mask.shape, 13, 121), atol=1e-9)
        for some in (places[:6], places[:2], places[-3:]):
            cost, floors, _ = outline.best_hand(some, mask, depth, SHAPE, radius, np.inf)
            expected_cost, expected = naive_outline.best_hand(np.array(some.tolist()), mask, depth, SHAPE, radius)
            assert cost == pytest.approx(expected_cost, rel=1e-5)
            assert cost == np.inf or floors == pytest.approx(expected)


def edges():
    rng = np.random.default_rng(0)
    for grey in (rng.integers(0, 256, (37, 53), np.uint8), rng.integers(0, 256, (2, 2), np.uint8)):
        starts, ends, steps = rng.uniform(-0.1, 1.1, (3, 30, 2)) * grey.shape[::-1] @ (1, 1j)
        searches = [(*search, 0.3) for search in zip(starts, ends, steps / 20, strict=True)]
        expected = [naive_outline.edge(grey, *search) for search in searches]
        assert_allclose(outline.edges(grey, searches), expected, atol=1e-8)
        gaps = list(zip(starts, (ends - starts) / 12, strict=True))
        expected = [naive_outline.gap_rows(grey, *gap, 0.4, 150) for gap in gaps]
        assert outline.gap_rows(grey, gaps, 0.4, 150.0) == expected


def test_every_kernel_equals_its_reference(monkeypatch):
    used, run = set(), Kernel.run

    def recorded(kernel, *arguments, **options):
        used.add(kernel)
        run(kernel, *arguments, **options)

    monkeypatch.setattr(Kernel, "run", recorded)
    importlib.import_module("fastlbp.methods.lbp").label_table.cache_clear()
    for check in (
        gabor,
        patterns,
        bits,
        check_screen,
        counts,
        reducing,
        valleys,
        edges,
        check_survey,
        check_redundancy,
    ):
        check()
    assert [name for name, kernel in every_kernel().items() if kernel not in used] == [], "not checked here"
