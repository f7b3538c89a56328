"""A fill value spoils no distance and no index, and a row of weight 0 changes none."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_samples

from gpuclust import metrics
from tests.fill_values import FILLS, every_filling
from tests.support import hard_table, host

VI = np.array([[4, 1, 0.5], [1, 2, 0], [0.5, 0, 1]])
METRICS = {
    **{name: {} for name in ["euclidean", "cityblock", "chebyshev", "cosine", "correlation"]},
    "minkowski": {"p": 3},
    "mahalanobis": {"VI": VI},
}


def labels_that_isolate_fills(X):
    """Two clusters of the plain rows, and two of the others."""
    return 2 * (np.abs(X).max(axis=1) > 100) + np.arange(len(X)) % 2


@pytest.mark.parametrize("metric", METRICS)
def test_distances(backend, dtype, metric):
    for X in every_filling((90, 3), dtype):
        want = cdist(X, X, metric, **METRICS[metric])
        got = host(metrics.pairwise_distances(backend.put(X), metric=metric, **METRICS[metric]))
        in_range = want < np.finfo(dtype).max
        assert_allclose(got[in_range], want[in_range], rtol=2e-5, atol=1e-14)
        assert not np.isnan(got).any()


@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_indices_of_pairs(backend, dtype, metric):
    for X in every_filling((40, 3), dtype):
        labels = labels_that_isolate_fills(X)
        table = cdist(X, X, metric)
        rows = backend.put(X)
        want = silhouette_samples(table, labels, metric="precomputed")
        got = metrics.silhouette_samples(rows, labels, metric=metric)
        assert_allclose(host(got), want, atol=1e-5)
        together = labels[:, None] == labels
        want = table[~together].min() / table[together].max()
        assert metrics.dunn_score(rows, labels, metric=metric) == pytest.approx(want, rel=1e-5)


def exact_scatter(X, labels):
    """S_W and S_T in rational numbers, and the mean of each row's cluster."""
    X = np.vectorize(Fraction, otypes=[object])(X.astype(float))
    means = np.array([X[labels == label].mean(axis=0) for label in labels])
    within = X - means
    total = X - X.mean(axis=0)
    return within.T @ within, total.T @ total, means


def adjugate(matrix):
    return np.array([np.cross(matrix[i - 2], matrix[i - 1]) for i in range(3)]).T


def determinant(matrix):
    return (adjugate(matrix) @ matrix)[0, 0]


def test_indices_of_means(backend, dtype):
    for X in every_filling((24, 3), dtype):
        labels = labels_that_isolate_fills(X)
        rows = backend.put(X)
        within, total, means = exact_scatter(X, labels)
        got = metrics.scatter_criteria(rows, labels)
        ratio = np.trace(adjugate(total) @ within) / determinant(total)
        assert got.trace_ratio == pytest.approx(float(ratio))
        assert got.determinant_ratio == pytest.approx(
            float(determinant(within) / determinant(total)), rel=1e-6, abs=0
        )
        names, firsts = np.unique(labels, return_index=True)
        ratio = (total.trace() / within.trace() - 1) * (len(X) - len(names)) / (len(names) - 1)
        assert metrics.calinski_harabasz_score(rows, labels) == pytest.approx(float(ratio))

        means = means.astype(float)
        distances = np.linalg.norm(X - means, axis=1)
        radii = np.array([distances[labels == name].mean() for name in names])
        centre_distances = cdist(means[firsts], means[firsts]) + np.diag(
            np.full(len(names), np.inf)
        )
        want = ((radii[:, None] + radii) / centre_distances).max(axis=1).mean()
        assert metrics.davies_bouldin_score(rows, labels) == pytest.approx(want)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("label", [-1, 1], ids=["alone", "in a cluster"])
@pytest.mark.parametrize(
    "index", [metrics.calinski_harabasz_score, metrics.scatter_criteria, metrics.scatter_matrices]
)
def test_rows_of_weight_zero_are_as_if_absent(backend, dtype, fill, label, index):
    X = hard_table("plain", (30, 3), dtype)
    labels = np.arange(30) % 3
    weights = np.ones(30)
    X[[0, -1]] = fill
    labels[[0, -1]] = label
    weights[[0, -1]] = 0
    got = index(backend.put(X), labels, sample_weight=weights)
    got = [host(part) for part in got] if isinstance(got, tuple) else got
    assert_allclose(got, index(X[1:-1], labels[1:-1], backend="numpy"), rtol=1e-9)
