import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust._ops.distances import distances, paired_squared_distances
from tests.support import HARD_TABLES, hard_table, host, squares

pytestmark = pytest.mark.triton


def assert_accurate(backend, X, Y):
    table = host(distances(backend.put(X), backend.put(Y)))
    assert table.dtype == X.dtype
    assert_allclose(table, np.sqrt(squares(X, Y)), rtol=200 * np.finfo(X.dtype).eps)


@pytest.mark.parametrize("kind", HARD_TABLES)
@pytest.mark.parametrize("width", [2, 37])
def test_every_entry_is_relatively_accurate(backend, dtype, kind, width):
    X = hard_table(kind, (150, width), dtype)
    assert_accurate(backend, X, np.r_[X[:70], X[:5] * (1 + np.finfo(dtype).eps)])


@pytest.mark.parametrize(
    ("n", "width", "m"), [(1, 1, 1), (3, 16, 1500), (1100, 5, 33), (9, 300, 65)]
)
def test_awkward_shapes(backend, dtype, n, width, m):
    X, Y = hard_table("plain", (n, width), dtype), hard_table("plain", (m, width), dtype, 1)
    assert_accurate(backend, X, Y)


@pytest.mark.parametrize("kind", ["far origin", "huge unit"])
def test_paired_squares(backend, dtype, kind):
    X, labels = hard_table(kind, (100, 11), dtype), np.arange(100, dtype=np.int32) % 7
    got = paired_squared_distances(backend.put(X), backend.put(X[:7]), backend.put(labels))
    assert_allclose(host(got), squares(X, X[:7])[np.arange(100), labels], rtol=1e-13)
