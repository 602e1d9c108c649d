"""The kernels of the outline against their references."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastlbp.captures.palm.silhouette import silhouettes
from fastlbp.captures.palm.valleys import SHAPE
from fastlbp.kernels.images import outline
from tests.naive import outline as naive
from tests.palm.hands import posed


def pictures():
    """A hand, the same without its little finger and fingertips, and blobs with holes."""
    hand = cv2.resize(posed().hands.images[1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    x, y = (posed().valleys[1].min(axis=0) / 2).astype(int)
    blobs = cv2.resize(np.random.default_rng(3).integers(0, 256, (7, 9), np.uint8), (131, 97), interpolation=2)
    return [hand, hand[y - 25 :, x + 5 :].copy(), blobs]


def test_valleys_and_the_best_hand_equal_their_references():
    for grey in pictures():
        mask, _, depth, _, radius = next(silhouettes(grey))
        contours = list(cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0])
        found = outline.valleys(contours, mask.shape, 13, 121)
        assert len(found) >= 2
        assert_allclose(found, naive.valleys(contours, mask.shape, 13, 121), atol=1e-9)
        for some in (found[:6], found[:2], found[-3:]):
            cost, floors, _ = outline.best_hand(some, mask, depth, SHAPE, radius, np.inf)
            expected_cost, expected_floors = naive.best_hand(some, mask, depth, SHAPE, radius)
            assert cost == pytest.approx(expected_cost, rel=1e-5)
            assert cost == np.inf or floors == pytest.approx(expected_floors)


def test_edges_and_gaps_equal_their_references():
    rng = np.random.default_rng(0)
    for grey in (rng.integers(0, 256, (37, 53), np.uint8), rng.integers(0, 256, (2, 2), np.uint8)):
        starts, ends, steps = rng.uniform(-0.1, 1.1, (3, 30, 2)) * grey.shape[::-1] @ (1, 1j)
        searches = [(*search, 0.3) for search in zip(starts, ends, steps / 20, strict=True)]
        assert_allclose(outline.edges(grey, searches), [naive.edge(grey, *search) for search in searches], atol=1e-8)
        gaps = list(zip(starts, (ends - starts) / 12, strict=True))
        assert outline.gap_rows(grey, gaps, 0.4, 150.0) == [naive.gap_rows(grey, *gap, 0.4, 150) for gap in gaps]


def test_an_edge_is_placed_to_a_tenth_of_a_pixel():
    for place in (20.0, 20.3, 20.75):
        grey = np.tile(np.rint(120 + 100 * np.tanh(np.arange(40) - place)).astype(np.uint8), (9, 1))
        [(share, ground, skin)] = outline.edges(grey, [(10 + 4j, 30 + 4j, 2j, 0.5)])
        assert (10 + 20 * share, ground, skin) == pytest.approx((place, 20, 220), abs=0.1)
