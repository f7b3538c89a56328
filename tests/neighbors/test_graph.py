import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from gpuclust import kneighbors_graph
from gpuclust.metrics.metric import NAMES
from tests.support import hard_table, rows_for


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
def test_matches_scikit_learn(backend, dtype, mode, include_self):
    X = hard_table("plain", (70, 4), dtype)
    got = kneighbors_graph(backend.put(X), 4, mode, include_self=include_self)
    want = sklearn.neighbors.kneighbors_graph(X, 4, mode=mode, include_self=include_self)
    assert (got.format, got.shape, got.dtype) == ("csr", want.shape, dtype)
    assert_array_equal(got.indptr, want.indptr)
    assert_array_equal(got.indices, want.indices)
    assert_allclose(got.data, want.data, rtol=1e-5)


@pytest.mark.parametrize("metric", [*NAMES, "precomputed"])
def test_every_metric(metric):
    X, options, table = rows_for(metric, 300)
    graph = kneighbors_graph(X, 5, "distance", metric, metric_params=options)
    assert_allclose(graph.data.reshape(-1, 5), np.sort(table)[:, 1:6], rtol=1e-7, atol=1e-13)


def test_equal_rows_keep_their_zeros_and_the_lowest_indexes():
    X = hard_table("ties", (500, 2), float)
    table = cdist(X, X) + np.diag(np.full(len(X), np.inf))
    graph = kneighbors_graph(X, 7, "distance")
    assert_array_equal(graph.indices.reshape(-1, 7), np.argsort(table, kind="stable")[:, :7])
    assert graph.nnz == 7 * len(X)


def test_only_itself_and_too_many():
    X = hard_table("plain", (5, 2), float)
    assert_array_equal(kneighbors_graph(X, 1, include_self=True).toarray(), np.eye(5))
    with pytest.raises(ValueError, match="n_neighbors=5 is too many"):
        kneighbors_graph(X, 5)
    with pytest.raises(ValueError, match="p belongs to"):
        kneighbors_graph(X, 2, metric="cosine", p=1)
