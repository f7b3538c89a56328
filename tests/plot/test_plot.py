import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

import gpuclust as g
from gpuclust import plot
from tests.support import blobs, host

X, TRUTH = blobs([[0, 0], [9, 0], [0, 9]], 40, 1)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


@pytest.mark.parametrize("n_features", [1, 2, 4])
def test_clusters(backend, ax, n_features):
    rows = np.tile(X, 2)[:, :n_features]
    assert (
        plot.clusters(backend.put(rows), backend.put(TRUTH), ax, cluster_names={0: r"$\x$"}) is ax
    )
    points = ax.collections[0].get_offsets()
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 3
    assert points[:, : min(n_features, 2)].var(axis=0).sum() == pytest.approx(
        rows.var(axis=0).sum()
    )


@pytest.mark.parametrize("n_clusters", [3, 10, 30])
def test_noise_alone_is_grey_and_lies_beneath(ax, n_clusters):
    labels = np.where(np.arange(len(X)) % 7, np.arange(len(X)) % n_clusters, -1)
    plot.clusters(np.r_[X, [[np.nan, 0]]], np.r_[labels, -3], ax)
    is_grey = np.ptp(ax.collections[0].get_facecolors()[:, :3], axis=1) == 0
    assert is_grey.tolist() == sorted(labels < 0, reverse=True)
    if n_clusters <= 20:
        names = [text.get_text() for text in ax.get_legend().get_texts()]
        assert names == [*map(str, range(n_clusters)), "noise"]


def test_silhouettes_leave_noise_out(ax):
    plot.silhouette(np.r_[X, [[99, 99]]], np.r_[TRUTH, -1], ax)
    assert f"{silhouette_score(X, TRUTH):.2f}" in ax.get_xlabel()
    assert [text.get_text() for text in ax.get_yticklabels()] == ["0", "1", "2"]


def test_condensed_tree(ax):
    model = g.HDBSCAN(20, 5).fit(np.r_[X, [X[0]] * 5, [[99, 99]]])
    icicles = plot.condensed_tree(model, ax).collections[0]
    widths = [np.ptp(path.vertices[:, 0]) for path in icicles.get_paths()]
    assert_allclose(sorted(widths)[:3], 0.9 * np.sort(np.bincount(model.labels_[:-1])))
    assert np.isfinite(ax.get_ylim()).all()
    dots = plot.clusters(model.training_rows_, model.labels_, Figure().subplots()).collections[0]
    assert_allclose(
        *(np.unique(drawn.get_facecolors()[:, :3], axis=0) for drawn in (icicles, dots))
    )


def test_a_sample_keeps_a_tiny_cluster(ax):
    labels = np.arange(10**6) == 5
    points = plot.clusters(np.c_[labels, labels], labels, ax).collections[0].get_offsets()
    assert len(points) < 25_000
    assert points.max() == 1


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_ellipses_span_two_deviations(backend, ax, covariance_type):
    model = g.GaussianMixture(covariance_type=covariance_type).fit(backend.put(X))
    (ellipse,) = plot.mixture(model, backend.put(X), ax).patches
    outline = ellipse.get_patch_transform().transform([[1, 0], [0, 1], [0.6, 0.8]]) - X.mean(axis=0)
    precision = host(model.precisions_)
    if covariance_type in ("diag", "spherical"):
        precision = np.eye(2) * precision
    precision = precision.reshape(2, 2)
    assert_allclose(np.vecdot(outline @ precision, outline), 4)


def test_dendrogram(backend, ax):
    model = g.AgglomerativeClustering(3).fit(backend.put(X))
    tops = [
        s[:, 1].max()
        for c in plot.dendrogram(model, ax, n_leaves=9).collections
        for s in c.get_segments()
    ]
    assert_allclose(sorted(tops), host(model.distances_)[-8:])


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_maps(backend, ax, topology):
    som = g.SelfOrganizingMap((3, 4), topology=topology, max_iter=3).fit(backend.put(X))
    assert_allclose(plot.u_matrix(som, ax).collections[0].get_array(), host(som.u_matrix()).ravel())
    assert plot.hits(som, X[:7], ax).collections[1].get_array().sum() == 7


def test_silhouette(ax):
    assert plot.silhouette(X, TRUTH, ax).lines[0].get_xdata()[0] == pytest.approx(
        silhouette_score(X, TRUTH)
    )


def test_curves(ax):
    spectral = g.SpectralClustering("auto").fit(X)
    result = g.sweep(g.KMeans(), X, range(2, 5))
    assert len(plot.spectrum(spectral, ax).lines[-1].get_xdata()) == 3
    assert plot.sweep(result, ax).lines[-1].get_xdata()[0] == 3
    assert plot.explained_variance(g.PCA().fit(X), ax).lines[-1].get_ydata()[-1] == pytest.approx(1)


def test_silhouette_in_other_metrics(ax):
    want = silhouette_score(X, TRUTH, metric="minkowski", p=3)
    plot.silhouette(X, TRUTH, ax, metric="minkowski", p=3)
    plot.silhouette(cdist(X, X, "minkowski", p=3), TRUTH, ax, metric="precomputed")
    assert_allclose([line.get_xdata()[0] for line in ax.lines], [want, want])


def test_the_mean_of_a_sampled_silhouette_does_not_favour_small_clusters(ax, monkeypatch):
    monkeypatch.setattr(plot.samples, "_MAX_POINTS", 100)
    rows = np.r_[np.zeros((2000, 1)), 50 + np.random.default_rng(0).random((40, 1))]
    labels = np.r_[[0] * 2000, [1, 2] * 20]
    mean = plot.silhouette(rows, labels, ax).lines[0].get_xdata()[0]
    assert mean == pytest.approx(silhouette_score(rows, labels))


def test_names_are_shown_however_many_columns_and_clusters(ax):
    rows = np.c_[X, 100 * X[:, 0]]
    names = np.array(["a", "b", "wide\x1b"])
    plot.clusters(rows, np.arange(120) % 30, ax, column_names=names, cluster_names={7: "tea"})
    assert ax.get_xlabel().endswith("most from wide ")
    assert [text.get_text() for text in ax.texts] == ["tea"]


def test_arguments_that_cannot_be_obeyed_are_refused(ax):
    with pytest.raises(ValueError, match="each of the 2 columns"):
        plot.clusters(X, TRUTH, ax, column_names=["a", "b", "c"])
    with pytest.raises(TypeError, match="cluster_names"):
        plot.clusters(X, TRUTH, ax, cluster_names=["a", "b", "c"])
    with pytest.raises(ValueError, match="n_leaves"):
        plot.dendrogram(g.linkage(X), ax, n_leaves=0)
    with pytest.raises(ValueError, match="'inertia', not 'bic'"):
        plot.sweep(g.sweep(g.KMeans(), X, [2]), ax, criterion="bic")
    with pytest.raises(TypeError, match="nonsense"):
        plot.silhouette(X, TRUTH, ax, nonsense=1)
