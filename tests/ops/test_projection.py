import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust._ops.normalize import l2_normalize
from gpuclust._ops.projection import project
from tests.support import hard_table, host


@pytest.mark.parametrize("width", [1, 5, 37])
def test_directions_in_any_unit(backend, dtype, width):
    limits, X = np.finfo(dtype), hard_table("plain", (4, width), float)
    units = np.array([[1], [0], [limits.max / 8], [limits.smallest_normal * 64]], float)
    want = X / np.linalg.norm(X, axis=1, keepdims=True) * (units > 0)
    got = host(l2_normalize(backend.put((X * units).astype(dtype))))
    assert got.dtype == dtype
    assert_allclose(got, want, atol=8 * limits.eps)


@pytest.mark.parametrize(("width", "count"), [(1, 1), (3, 70), (70, 3)])
def test_projection(backend, dtype, width, count):
    X, axes = (
        hard_table("far origin", (99, width), dtype),
        hard_table("plain", (count, width), dtype),
    )
    shift = np.arange(count, dtype=dtype)
    got = project(*map(backend.put, (X, X[0], axes, shift)))
    assert_allclose(
        host(got), (X.astype(float) - X[0]) @ axes.T + shift, atol=1e3 * np.finfo(dtype).eps
    )
