"""The k-d tree prunes under every metric, and a search that it cannot shorten can be stopped."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust._kernels.cpu import neighbours as search
from gpuclust._ops.distances import Metric
from gpuclust._ops.neighbours import Rules
from tests.support import hard_table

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
    indexes, costs = search.neighbours(X, queries, 4, Rules(kernel_metric))
    assert_allclose(costs, np.sort(table)[:, :4], rtol=1e-12)
    assert_array_equal(indexes, np.argsort(table, kind="stable")[:, :4])


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "minkowski"])
def test_boxes_rule_out_nearly_all_pairs(metric, kernel_calls, monkeypatch):
    X = hard_table("plain", (20_000, 2), float)
    metric = METRICS[metric][0]
    work_for_all_pairs = len(X) ** 2 * search.metrics.pair_cost(metric, 2)
    monkeypatch.setattr(search, "_WORK_BETWEEN_INTERRUPTS", work_for_all_pairs // 20)
    monkeypatch.setattr(search, "balanced_span", lambda n_queries, *_: n_queries)
    search.neighbours(X, np.arange(len(X)), 1, Rules(metric))
    assert len(kernel_calls) == 1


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
        search.neighbours(X, np.arange(len(X)), 1, Rules(METRICS["hamming"][0]))
    assert len(kernel_calls) < len(X) // 2 // search.LANES
