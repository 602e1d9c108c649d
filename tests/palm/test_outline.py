"""The kernels of the outline are compared with their references in tests/kernels/test_every_kernel.py."""

import numpy as np
import pytest

from fastlbp.kernels.images import outline


def test_an_edge_is_placed_to_a_tenth_of_a_pixel():
    for place in (20.0, 20.3, 20.75):
        grey = np.tile(np.rint(120 + 100 * np.tanh(np.arange(40) - place)).astype(np.uint8), (9, 1))
        [(share, ground, skin)] = outline.edges(grey, [(10 + 4j, 30 + 4j, 2j, 0.5)])
        assert (10 + 20 * share, ground, skin) == pytest.approx((place, 20, 220), abs=0.1)
