import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust._backend import gpu
from gpuclust._ops.distances import Metric
from gpuclust._ops.duplicates import distinct_rows
from gpuclust._ops.neighbours import MutualReachability, PairCost, Rules, WardCost, neighbours
from tests.support import hard_table


@pytest.mark.triton
@pytest.mark.parametrize("kind", ["plain", "ties", "tight and apart"])
@pytest.mark.parametrize(
    ("n_samples", "n_features", "n_neighbors"), [(2, 1, 1), (150, 2, 7), (97, 20, 1)]
)
@pytest.mark.parametrize("extra", [None, "sizes", "groups", "cores", "manhattan"])
def test_matches_brute_force(backend, dtype, kind, n_samples, n_features, n_neighbors, extra):
    X, rng = hard_table(kind, (n_samples, n_features), dtype), np.random.default_rng(0)
    rules, queries = Rules(), rng.permutation(n_samples)[: n_samples // 2 + 1]
    table, groups = cdist(X, X, "sqeuclidean"), np.arange(n_samples)
    if extra == "sizes":
        sizes = rng.integers(1, 50, n_samples).astype(float)
        rules = Rules(cost=WardCost(sizes))
        table *= 2 * np.outer(sizes, sizes) / np.add.outer(sizes, sizes)
    elif extra == "groups":
        groups = (X[:, 0] > np.median(X[:, 0])).astype(np.int32)
        rules = Rules(groups=groups)
    elif extra == "cores":
        cores = rng.random(n_samples) * np.quantile(table, 0.3)
        rules = Rules(cost=MutualReachability(cores))
        table = np.maximum(table, np.maximum.outer(cores, cores))
    elif extra == "manhattan":
        rules = Rules(Metric("absolute", scale=0.5))
        table = cdist(X, X, "cityblock") / 2
    table = np.where(groups[:, None] == groups, np.inf, table)[queries]

    indexes, costs = neighbours(backend.put(X), queries, n_neighbors, rules)
    close, found = 200 * np.finfo(dtype).eps, np.isfinite(costs)
    assert_allclose(costs, np.sort(table)[:, :n_neighbors], rtol=close)
    assert_allclose(np.take_along_axis(table, indexes, 1)[found], costs[found], rtol=close)
    assert_array_equal(indexes < 0, ~found)
    if kind == "ties" and extra is None:
        assert_array_equal(indexes, np.argsort(table, kind="stable")[:, :n_neighbors])


@pytest.mark.triton
@pytest.mark.parametrize(
    "kind", ["far origin", "heavy tails", "outliers", "tiny unit", "huge unit"]
)
@pytest.mark.parametrize("n_features", [3, 12])
def test_float64_that_a_float32_filter_cannot_tell_apart(backend, kind, n_features, monkeypatch):
    if backend.name == "cupy" and gpu.has_triton():
        monkeypatch.setattr("gpuclust._kernels.gpu.neighbours._MIN_SPLIT_ROWS", 100)
    X = hard_table(kind, (50, n_features), float)
    X = np.concatenate([X * (1 + 1e-11 * step) for step in (0, 9, 4, 1)])
    sizes, queries = np.logspace(0, 6, len(X)), np.arange(20)
    table = cdist(X[queries], X, "sqeuclidean") * 2 / np.add.outer(1 / sizes[queries], 1 / sizes)
    costs = neighbours(backend.put(X), queries, 2, Rules(cost=WardCost(sizes)))[1]
    assert_allclose(costs, np.sort(table)[:, 1:3], rtol=1e-13)


class Farthest(PairCost):
    def __call__(self, distances, queries):
        return -distances


def test_a_cost_that_no_kernel_knows_runs_as_written(backend):
    X = hard_table("plain", (40, 3), float)
    indexes, _ = neighbours(backend.put(X), np.arange(40), 1, Rules(cost=Farthest()))
    assert_array_equal(indexes[:, 0], cdist(X, X).argmax(axis=1))


def test_a_deep_tree_with_limits(dtype):
    X = hard_table("heavy tails", (20_000, 2), dtype).clip(-1e9, 1e9)
    queries = np.arange(0, 20_000, 50)
    want = np.sort(cdist(X[queries], X, "sqeuclidean"))[:, 1:4]
    limits = np.full(len(X), np.median(want) * 1.001)
    costs = neighbours(X, queries, 3, Rules(limits=limits))[1]
    assert_allclose(costs, np.where(want <= limits[0], want, np.inf), rtol=1e-5)


def test_distinct_rows(backend, dtype):
    signs = np.random.default_rng(0).choice([-1, 1], (500, 4)).astype(dtype)
    X = hard_table("ties", (500, 4), dtype) * signs
    rows, inverse = distinct_rows(backend.put(X))
    assert_array_equal(rows, np.sort(np.unique(X + 0.0, axis=0, return_index=True)[1]))
    assert_array_equal(X[rows][inverse], X)
