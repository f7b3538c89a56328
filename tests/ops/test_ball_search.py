import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust._backend import gpu
from gpuclust._ops.ball_search import Ball, ball_search
from gpuclust._ops.distances import Metric
from gpuclust._ops.neighbours import NeighbourCache
from tests.support import hard_table

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("kind", ["plain", "ties", "tight and apart"])
@pytest.mark.parametrize(
    ("n_features", "name"), [(2, "sqeuclidean"), (14, "sqeuclidean"), (3, "cityblock")]
)
def test_matches_brute_force(backend, kind, n_features, name, monkeypatch):
    if backend.name == "cupy" and gpu.has_triton():
        monkeypatch.setattr("gpuclust._kernels.gpu.neighbours._MIN_SPLIT_ROWS", 60)
    X, rng = hard_table(kind, (110, n_features), float), np.random.default_rng(0)
    weights, groups = rng.integers(3, size=110) * 0.5, rng.integers(9, size=110, dtype=np.int32)
    queries, table = np.arange(0, 110, 3), cdist(X, X, name)
    radius = np.quantile(table, 0.15, method="lower") * (1 if kind == "ties" else 1 + 1e-12)
    is_inside = ((table <= radius) & (groups[:, None] != groups) & (weights > 0))[queries]
    needed = np.maximum(is_inside @ weights + rng.choice([-2, 0, 0.5], len(queries)), 0.5)

    metric = Metric("squares" if name == "sqeuclidean" else "absolute")
    is_enough, partners = ball_search(
        backend.put(X), queries, needed, Ball(float(radius), weights, metric, groups)
    )
    assert_array_equal(is_enough, is_inside @ weights >= needed)
    assert_array_equal(partners >= 0, is_inside.any(axis=1))
    assert is_inside[partners >= 0, partners[partners >= 0]].all()


def test_a_one_sided_search_sees_each_pair_from_some_side(backend):
    X = hard_table("plain", (50, 2), float)
    X = np.r_[X, X + 1e-6]  # so that each row has just one other in its ball
    ball, cache = Ball(1e-10, np.ones(100), one_sided=True), NeighbourCache()
    partners = np.empty(100, int)
    for queries in (np.arange(0, 100, 3), np.flatnonzero(np.arange(100) % 3)):
        partners[queries] = ball_search(
            backend.put(X), queries, np.ones(len(queries)), ball, cache
        )[1]
    assert np.all((partners[:50] == np.arange(50, 100)) | (partners[50:] == np.arange(50)))
