import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn import metrics as peer
from sklearn.datasets import load_iris

from benchmarks.memory import peak_bytes
from gpuclust import metrics
from gpuclust.metrics import clusters
from tests.support import blobs, hard_table, host


@pytest.fixture
def sample(dtype, monkeypatch):
    """Uneven clusters and a lone row, in several chunks."""
    monkeypatch.setattr(clusters, "chunks", lambda n, *_: [slice(0, 37), slice(37, n)])
    X, truth = blobs([[0, 0, 1], [0, 0, 1], [3, 0, 5], [0, 4, 0]], 25, 1)
    labels = np.array(["b", "b", "c", "a"])[truth]
    labels[5] = "z"
    return X.astype(dtype), labels


@pytest.mark.triton
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine"])
def test_indices_match_brute_force(backend, sample, metric):
    X, labels = sample
    rows = backend.put(X)
    names = np.unique(labels)
    X = X.astype(float)
    groups = [X[labels == name] for name in names]
    close = {"rtol": 1e-4, "atol": 1e-6}
    centres = [group.mean(axis=0) for group in groups]
    mean_distances = np.array(
        [cdist(g, g, metric).sum() / max(len(g) * (len(g) - 1), 1) for g in groups]
    )
    diameter = [cdist(g, g, metric).max() for g in groups]
    min_distances = np.array([[cdist(g, h, metric).min() for h in groups] for g in groups])
    centre_distances = cdist(centres, centres, metric)
    others = ~np.eye(4, dtype=bool)

    geometry = metrics.cluster_geometry(rows, labels, metric=metric)
    assert list(geometry.labels) == list(names)
    for got, want in zip(
        geometry[1:], (mean_distances, diameter, min_distances, centre_distances), strict=True
    ):
        assert_allclose(host(got), want, **close)
    dunn = min_distances[others].min() / max(diameter)
    assert_allclose(metrics.dunn_score(rows, labels, metric=metric), dunn, **close)

    radii = np.array([cdist(g, [c], metric).mean() for g, c in zip(groups, centres, strict=True)])
    for spread, spreads in (("pairwise", mean_distances), ("centroid", radii)):
        want = (
            ((spreads[:, None] + spreads) / np.where(others, centre_distances, np.inf))
            .max(axis=1)
            .mean()
        )
        assert_allclose(
            metrics.davies_bouldin_score(rows, labels, spread, metric=metric), want, **close
        )

    want = peer.silhouette_samples(X, labels, metric=metric)
    assert_allclose(host(metrics.silhouette_samples(rows, labels, metric=metric)), want, **close)


def test_matches_scikit_learn(backend, sample):
    X, labels = sample
    for name in ("silhouette_score", "davies_bouldin_score", "calinski_harabasz_score"):
        want = getattr(peer, name)(X.astype(float), labels)
        assert getattr(metrics, name)(backend.put(X), labels) == pytest.approx(want, rel=1e-6)


def test_precomputed_and_sampled(backend):
    X, labels = blobs([[0, 0], [3, 3]], 40, 1)
    table = backend.put(cdist(X, X))
    options = {"sample_size": 30, "random_state": 4}
    want = peer.silhouette_score(X, labels, **options)
    assert metrics.silhouette_score(
        table, labels, metric="precomputed", **options
    ) == pytest.approx(want)
    assert metrics.dunn_score(table, labels, metric="precomputed") == pytest.approx(
        metrics.dunn_score(X, labels)
    )


@pytest.mark.parametrize(("unit", "shift"), [(2.0**-90, 0), (2.0**90, 0), (1, 2**17)])
def test_origin_and_unit_do_not_matter(backend, unit, shift):
    X, labels = blobs([[0, 0], [3, 3]], 90, 1)
    X = np.round(X * 32) / 32
    moved = backend.put(((X + shift) * unit).astype(np.float32))
    for name in ("silhouette", "dunn", "davies_bouldin", "calinski_harabasz"):
        index = getattr(metrics, f"{name}_score")
        assert index(moved, labels) == pytest.approx(index(X, labels), rel=1e-5)


def test_degenerate_partitions():
    labels = [0, 0, 1, 1]
    assert metrics.davies_bouldin_score([[-1], [1], [-5], [5]], labels) == np.inf
    points = [[0], [0], [1], [1]]
    same = np.ones((4, 1))
    assert (
        metrics.dunn_score(points, labels)
        == metrics.calinski_harabasz_score(points, labels)
        == np.inf
    )
    assert metrics.silhouette_score(same, labels) == metrics.dunn_score(same, labels) == 0
    for bad in ([0] * 4, range(4)):
        with pytest.raises(ValueError, match="Number of labels"):
            metrics.silhouette_score(points, bad)
    with pytest.raises(ValueError, match="diagonal"):
        metrics.silhouette_score(np.ones((4, 4)), labels, metric="precomputed")


def test_many_clusters_need_no_table():
    X = hard_table("plain", (8000, 3), np.float32)
    labels = np.arange(8000) // 2
    metrics.silhouette_score(X, labels, backend="numpy")  # loads the kernels
    peak = peak_bytes(lambda: metrics.silhouette_score(X, labels, backend="numpy"))
    assert peak < 8000 * 4000 * 4


def test_scatter_matches_its_definition(backend, dtype):
    X, y = load_iris(return_X_y=True)
    X = (X + 1e4).astype(dtype)
    counts = np.random.default_rng(0).integers(1, 4, 150)
    repeated = np.repeat(X, counts, 0).astype(float)
    classes = np.repeat(y, counts)
    total = np.cov(repeated.T, bias=True) * len(repeated)
    within = sum(np.cov(repeated[classes == j].T, bias=True) * sum(classes == j) for j in range(3))
    given = {"X": backend.put(X), "labels": y, "sample_weight": counts}

    matrices = [host(matrix) for matrix in metrics.scatter_matrices(**given)]
    assert_allclose(matrices, [within, total - within, total], rtol=1e-8)
    det = np.linalg.det
    solve = np.linalg.solve
    want = [within.trace(), det(within), np.log(det(within)), solve(within, total - within).trace()]
    want += [solve(total, within).trace(), det(within) / det(total)]
    assert_allclose(metrics.scatter_criteria(**given), want, rtol=1e-8)
    want = peer.calinski_harabasz_score(repeated, classes)
    assert metrics.calinski_harabasz_score(**given) == pytest.approx(want)


def test_determinants_beyond_float64():
    X, labels = blobs(np.eye(2, 30), 100, 1)
    plain = metrics.scatter_criteria(X, labels)
    huge = metrics.scatter_criteria(X * 1e20, labels)
    assert huge.log_determinant == pytest.approx(plain.log_determinant + 60 * np.log(1e20))
    assert huge.determinant_ratio == pytest.approx(plain.determinant_ratio)


def test_a_singular_scatter_names_its_cause():
    X, y = load_iris(return_X_y=True)
    for table, labels, cause in (
        (np.c_[X, y / 10], y, r"columns \[4\] are constant"),
        (np.c_[X, X[:, 0] - X[:, 2]], y, r"columns \[0, 2, 4\] are collinear"),
        (X[::30], y[::30], "5 rows in 3 clusters"),
    ):
        with pytest.raises(ValueError, match=cause):
            metrics.scatter_criteria(table, labels)
