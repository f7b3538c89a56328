import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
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


@pytest.mark.parametrize("width", [1, 2, 4])
def test_clusters(backend, ax, width):
    rows = np.tile(X, 2)[:, :width]
    assert (
        plot.clusters(backend.put(rows), backend.put(TRUTH), ax, cluster_names={0: r"$\x$"}) is ax
    )
    points = ax.collections[0].get_offsets()
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 3
    assert points[:, : min(width, 2)].var(axis=0).sum() == pytest.approx(rows.var(axis=0).sum())


def test_a_sample_keeps_a_tiny_cluster(ax):
    labels = np.arange(10**6) == 5
    points = plot.clusters(np.c_[labels, labels], labels, ax).collections[0].get_offsets()
    assert (len(points) < 25_000, points.max()) == (True, 1)


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_ellipses_span_two_deviations(backend, ax, kind):
    model = g.GaussianMixture(covariance_type=kind).fit(backend.put(X))
    (ellipse,) = plot.mixture(model, backend.put(X), ax).patches
    outline = ellipse.get_patch_transform().transform([[1, 0], [0, 1], [0.6, 0.8]]) - X.mean(axis=0)
    precision = host(model.precisions_)[0]
    precision = precision if kind == "full" else np.diag(precision)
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
    spectral, result = g.SpectralClustering("auto").fit(X), g.sweep(g.KMeans(), X, range(2, 5))
    assert len(plot.spectrum(spectral, ax).lines[-1].get_xdata()) == 3
    assert plot.sweep(result, ax).lines[-1].get_xdata()[0] == 3
    assert plot.explained_variance(g.PCA().fit(X), ax).lines[-1].get_ydata()[-1] == pytest.approx(1)
