"""Every form of the Euclidean distances is accurate, entry by entry."""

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
@pytest.mark.parametrize("n_features", [2, 37])
def test_every_entry_is_relatively_accurate(backend, dtype, kind, n_features):
    X = hard_table(kind, (150, n_features), dtype)
    near_duplicates = X[:5] * (1 + np.finfo(dtype).eps)
    assert_accurate(backend, X, np.concatenate([X[:70], near_duplicates]))


@pytest.mark.parametrize(
    ("n_samples", "n_features", "n_others"), [(1, 1, 1), (3, 16, 1500), (1100, 5, 33), (9, 300, 65)]
)
def test_awkward_shapes(backend, dtype, n_samples, n_features, n_others):
    X = hard_table("plain", (n_samples, n_features), dtype)
    Y = hard_table("plain", (n_others, n_features), dtype, seed=1)
    assert_accurate(backend, X, Y)


@pytest.mark.parametrize("kind", ["far origin", "huge unit"])
def test_paired_squared_distances(backend, dtype, kind):
    X = hard_table(kind, (100, 11), dtype)
    centres = X[:7]
    labels = np.arange(100, dtype=np.int32) % 7
    actual = paired_squared_distances(backend.put(X), backend.put(centres), backend.put(labels))
    assert_allclose(host(actual), squares(X, centres)[np.arange(100), labels], rtol=1e-13)
