"""The k-d tree prunes under every metric, and a search that it cannot shorten can be stopped."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from benchmarks.data import make_table
from gpuclust._kernels.cpu.neighbours import kth_neighbour, neighbours
from gpuclust._kernels.cpu.search import traversal as search
from gpuclust._ops.ball_search import Ball, ball_search
from gpuclust._ops.distances import Metric
from gpuclust._ops.neighbours import MutualReachability, NeighbourCache, Rules, WardCost
from tests.support import HARD_TABLES, hard_table

METRICS = {
    "cityblock": (Metric("absolute"), {}),
    "chebyshev": (Metric("maximum"), {}),
    "minkowski": (Metric("power", p=1.5), {"p": 1.5}),
    "hamming": (Metric("unequal", scale=1 / 3), {}),
}


@pytest.fixture
def kernel_calls(monkeypatch):
    calls, kernel = [], search._search
    monkeypatch.setattr(search, "_search", lambda *args: calls.append(args) or kernel(*args))
    return calls


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["heavy tails", "ties"])
def test_a_deep_tree_loses_no_neighbour(metric, kind, monkeypatch):
    monkeypatch.setattr(search, "_WORK_BETWEEN_INTERRUPTS", 1)  # resume after every panel
    kernel_metric, options = METRICS[metric]
    X, queries = hard_table(kind, (3000, 3), float), np.arange(0, 3000, 7)
    table = cdist(X[queries], X, metric, **options)
    table[np.arange(len(queries)), queries] = np.inf
    indexes, costs = neighbours(X, queries, 4, Rules(kernel_metric))
    assert_allclose(costs, np.sort(table)[:, :4], rtol=1e-12)
    assert_array_equal(indexes, np.argsort(table, kind="stable")[:, :4])


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "minkowski"])
def test_boxes_rule_out_nearly_all_pairs(metric, kernel_calls, monkeypatch):
    X = hard_table("plain", (20_000, 2), float)
    metric = METRICS[metric][0]
    work_for_all_pairs = len(X) ** 2 * search.metrics.pair_cost(metric, 2)
    monkeypatch.setattr(search, "_WORK_BETWEEN_INTERRUPTS", work_for_all_pairs // 20)
    monkeypatch.setattr(search, "balanced_span", lambda n_queries, *_: n_queries)
    neighbours(X, np.arange(len(X)), 1, Rules(metric))
    assert len(kernel_calls) == 1


@pytest.mark.parametrize("kind", ["plain", "ties"])
@pytest.mark.parametrize("n_neighbors", [130, 899])
def test_many_neighbours_are_pooled(kind, n_neighbors, monkeypatch):
    monkeypatch.setattr("gpuclust._kernels.cpu.neighbours._MAX_POOLED_ROWS", 50_000)
    X = hard_table(kind, (900, 3), float)
    table = cdist(X, X, "sqeuclidean") + np.diag(np.full(len(X), np.inf))
    want, order = np.sort(table)[:, :n_neighbors], np.argsort(table, kind="stable")[:, :n_neighbors]
    assert_array_equal(neighbours(X, np.arange(len(X)), n_neighbors, Rules())[0], order)
    indexes, costs = kth_neighbour(X, n_neighbors, Metric())
    assert_allclose([costs, table[np.arange(len(X)), indexes]], [want[:, -1]] * 2)
    limited = neighbours(X, np.arange(len(X)), n_neighbors, Rules(limits=np.full(len(X), 1.0)))
    assert_array_equal(limited[0], np.where(want <= 1, order, -1))


@pytest.mark.parametrize("kind", HARD_TABLES)
@pytest.mark.parametrize("cost", [None, "sizes", "cores"])
def test_the_int16_scanner_loses_no_neighbour(kind, dtype, cost, monkeypatch):
    monkeypatch.setattr("gpuclust._kernels.cpu.search.scanners._MAX_RELATIVE_ERROR", np.inf)
    if "unit" in kind or kind in ("outliers", "heavy tails"):
        dtype = float  # their squares leave the range of float32
    X, rng = hard_table(kind, (600, 43), dtype), np.random.default_rng(0)
    table, rules, cache = cdist(X, X, "sqeuclidean"), Rules(), NeighbourCache()
    if cost == "sizes":
        rules = Rules(cost=WardCost(sizes := rng.uniform(1, 9, len(X))))
        table *= 2 / np.add.outer(1 / sizes, 1 / sizes)
    elif cost == "cores":
        rules = Rules(cost=MutualReachability(cores := np.sort(table)[:, 9]))
        table = np.maximum(table, np.maximum.outer(cores, cores))
    np.fill_diagonal(table, np.inf)
    with np.errstate(invalid="ignore"):  # the infinite error times a distance of 0
        indexes, costs = neighbours(X, np.arange(len(X)), 3, rules, cache)
    assert (cache.int16_scanner is None) == (kind == "outliers")
    assert_allclose(costs, np.sort(table)[:, :3], rtol=4 * np.finfo(dtype).eps + 1e-14)
    if kind == "ties" and cost is None:
        assert_array_equal(indexes, np.argsort(table, kind="stable")[:, :3])


@pytest.mark.parametrize(("kind", "is_used"), [("plain", True), ("tight and apart", False)])
def test_the_int16_scanner_is_left_out_where_it_would_rule_out_little(kind, is_used):
    cache = NeighbourCache()
    neighbours(hard_table(kind, (600, 43), float), np.arange(600), 1, Rules(), cache)
    assert (cache.int16_scanner is not None) == is_used


def test_a_ball_search_that_codes_only_the_first_features_loses_no_row():
    X = make_table("blobs", 1500, 100, 60, float)
    table = cdist(X, X, "sqeuclidean") + np.diag(np.full(len(X), np.inf))
    ball, cache = Ball(165.0, np.ones(len(X))), NeighbourCache()
    is_enough = ball_search(X, np.arange(len(X)), np.full(len(X), 5.0), ball, cache)[0]
    assert 0.1 < is_enough.mean() < 0.9
    assert cache.int16_scanner.lows.shape[1] < X.shape[1]
    assert_array_equal(is_enough, np.sum(table <= ball.radius, axis=1) >= 5)


def test_an_interrupt_stops_every_thread_in_the_middle_of_its_span(kernel_calls, monkeypatch):
    X, counted = hard_table("plain", (20_000, 3), float), search._search

    def interrupted(*args):
        start = counted(*args)
        if next(turns) == 3:
            raise KeyboardInterrupt
        return start

    turns = iter(range(len(X)))
    monkeypatch.setattr(search, "_search", interrupted)
    monkeypatch.setattr(search, "_WORK_BETWEEN_INTERRUPTS", 1)
    monkeypatch.setattr(search, "balanced_span", lambda n_queries, *_: n_queries // 2)
    with pytest.raises(KeyboardInterrupt):
        neighbours(X, np.arange(len(X)), 1, Rules(METRICS["hamming"][0]))
    assert len(kernel_calls) < len(X) // 2 // search.LANES
