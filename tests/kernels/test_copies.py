import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal

from fastlbp.kernels import copies


@settings(deadline=None, derandomize=True, database=None)
@given(arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=140)))
def test_shrinking_loses_nothing(rows):
    assert_array_equal(copies.expand(copies.shrink(rows), rows.shape[1]), rows)


@pytest.mark.parametrize(
    ("dtype", "misfits"), [("i8", [-1, 65536, 2**32]), ("f4", [0.5, -1, 65536, np.nan, np.inf, -np.inf])]
)
def test_narrowing_notices_any_misfit(dtype, misfits):
    rows = np.full((3, 37), 65535, dtype)
    assert_array_equal(copies.as_uint16(rows), rows)
    for value in misfits:
        for place in range(rows.size):
            spoilt = rows.copy()
            spoilt.flat[place] = value
            assert copies.as_uint16(spoilt) is None
