"""A fill value, in one row or in most, leaves every merge as it would be from exact distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from gpuclust import linkage
from gpuclust.cluster.hierarchy.linkages import LINKAGES
from tests.fill_values import every_filling
from tests.support import host


def assert_same_heights(got, want):
    """Distances to a fill value all tie, so only the heights are unique."""
    assert_allclose(np.sort(host(got)[:, 2]), np.sort(want[:, 2]), rtol=1e-5)


@pytest.mark.parametrize("method", LINKAGES)
def test_every_linkage(backend, dtype, method):
    for X in every_filling((16, 3), dtype):
        assert_same_heights(linkage(backend.put(X), method), hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", LINKAGES)
@pytest.mark.parametrize("shape", [(700, 2), (20, 300)], ids=["deep tree", "wide"])
def test_other_shapes_and_given_distances(method, shape):
    for X in every_filling(shape, np.float32):
        want = hierarchy.linkage(condensed := pdist(X), method)
        assert_same_heights(linkage(X, method), want)
        assert_same_heights(linkage(condensed, method), want)


@pytest.mark.parametrize("method", ["single", "average"])
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev", "sqeuclidean", "minkowski"])
def test_other_metrics(dtype, method, metric):
    options = {"p": 3} if metric == "minkowski" else {}
    for X in every_filling((600, 2), dtype):
        want = hierarchy.linkage(pdist(X, metric, **options), method)
        assert_same_heights(linkage(X, method, metric, **options), want)
