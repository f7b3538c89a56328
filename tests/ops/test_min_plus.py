import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuclust._ops.min_plus import min_plus
from tests.support import hard_table


@pytest.mark.parametrize("backend", ["portable", "numba"], indirect=True)
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 33, 19), (60, 200, 40)])
def test_matches_brute_force(backend, shape):
    left, right = hard_table("plain", shape[:2], float), hard_table("plain", shape[1:], float, 1)
    want = [[min(row + column) for column in right.T] for row in left]
    assert_array_equal(min_plus(left, np.asfortranarray(right)), want)
