from decimal import Decimal

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons

from gpuclust import KMeans
from gpuclust.metrics import dbcv_score
from tests.support import noisy_blobs, rows_for


def kruskal(weights):
    """Return a spanning tree's edges, with ties to the lowest indexes."""
    sets, edges = list(range(len(weights))), []
    pairs = [(weights[i, j], j, i) for j in range(len(weights)) for i in range(j)]
    for _, j, i in sorted(pairs):
        if sets[i] != sets[j]:
            sets = [sets[i] if member == sets[j] else member for member in sets]
            edges.append((i, j))
    return edges


def by_definition(table, labels, n_dimensions):
    """Compute the index as in the paper, in decimals, which do not overflow."""
    cores, inner, sparseness = np.zeros(len(labels)), {}, {}
    for label in set(labels) - {-1}:
        members = np.flatnonzero(labels == label)
        for i in members:
            total = sum(Decimal(d) ** -n_dimensions for d in table[i, members] if d > 0)
            cores[i] = (total / (len(members) - 1)) ** (Decimal(-1) / n_dimensions)
        members = members[np.argsort(cores[members])]
        reach = np.maximum(table, np.maximum.outer(cores, cores))[np.ix_(members, members)]
        edges = kruskal(reach)
        is_inner = np.bincount(np.ravel(edges)) > 1
        sparseness[label] = max(reach[i, j] for i, j in edges if is_inner[i] and is_inner[j])
        inner[label] = members[is_inner]
    reach, total = np.maximum(table, np.maximum.outer(cores, cores)), 0
    for label, rows in inner.items():
        separation = min(
            reach[np.ix_(rows, inner[other])].min() for other in inner.keys() - {label}
        )
        validity = (separation - sparseness[label]) / max(separation, sparseness[label])
        total += validity * np.mean(labels == label)
    return total


@pytest.mark.parametrize(("n_features", "unit"), [(2, 1), (400, 1e-3), (400, 1e3)])
def test_matches_the_definition(backend, n_features, unit):
    X, labels = noisy_blobs(80, n_features)
    want = by_definition(cdist(X, X), labels, n_features)
    assert dbcv_score(backend.put(X * unit), labels) == pytest.approx(want, rel=1e-9)


@pytest.mark.parametrize("metric", ["manhattan", "cosine", "haversine", "precomputed"])
def test_other_metrics(metric):
    X, _, table = rows_for(metric, 80)
    labels = noisy_blobs(80, 2)[1]
    want = by_definition(table, labels, 3)
    assert dbcv_score(X, labels, metric=metric, n_dimensions=3) == pytest.approx(want, rel=1e-7)


def test_it_prefers_the_shapes_to_their_halves_in_any_row_order():
    X, truth = make_moons(3000, noise=0.05, random_state=0)
    score = dbcv_score(X, truth)
    assert score > 0 > dbcv_score(X, KMeans(2, random_state=0).fit_predict(X))
    assert dbcv_score(X[::-1], truth[::-1]) == pytest.approx(score, rel=1e-12)


def test_small_and_equal_clusters():
    assert dbcv_score(np.repeat([[0], [1]], 9, axis=0), np.repeat(["a", "b"], 9)) == 1
    assert dbcv_score(np.c_[[0, 1, 10, 11, 50]], [0, 0, 1, 1, 2]) == pytest.approx(8 / 9 * 4 / 5)
    with pytest.raises(ValueError, match="needs 2 clusters"):
        dbcv_score(np.c_[[0, 1, 10, 11]], [0, 0, -1, -1])
    with pytest.raises(ValueError, match="n_dimensions"):
        dbcv_score(1 - np.eye(4), [0, 0, 1, 1], metric="precomputed")
