"""Every public call gives on a GPU what it gives on the CPU, wherever the rows start."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuclust
from benchmarks import runner
from benchmarks.tasks import GPU_TASKS
from gpuclust import metrics
from gpuclust._backend import Device, gpu, staging
from gpuclust.cli import bench
from tests.support import blobs, host

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:.*had not converged")]
X, TRUTH = blobs(9 * np.eye(3, 5) + 20, 24, 1)
X = X.astype(np.float32)
SEEDED = {"random_state": 0}
ESTIMATORS = [
    gpuclust.KMeans(3, algorithm="lloyd", **SEEDED),
    gpuclust.KMeans(3, metric="cosine", max_iter=2, **SEEDED),
    gpuclust.KMeans(3, algorithm="hartigan", **SEEDED),
    gpuclust.MiniBatchKMeans(3, init=X[:3], max_iter=3, **SEEDED),
    gpuclust.FuzzyCMeans(3, init="k-means++", max_iter=3, **SEEDED),
    *(
        gpuclust.GaussianMixture(3, covariance_type=kind, init_params="k-means++", **SEEDED)
        for kind in ("full", "tied", "diag", "spherical")
    ),
    gpuclust.BernoulliMixture(2, init_params="random", max_iter=3, **SEEDED),
    gpuclust.PCA(2, whiten=True),
    gpuclust.SelfOrganizingMap((2, 3), max_iter=2, **SEEDED),
    gpuclust.LVQ(algorithm="batch", max_iter=2),
    gpuclust.LVQ(max_iter=2, **SEEDED),
    gpuclust.CompetitiveLearning(3, algorithm="batch", init="k-means++", **SEEDED),
    gpuclust.ScatterClustering(3, algorithm="batch", n_init=1, **SEEDED),
    gpuclust.DBSCAN(),
    gpuclust.HDBSCAN(store_centers="both"),
    gpuclust.SpectralClustering(3, **SEEDED),
    gpuclust.SpectralClustering(3, affinity="rbf", assign_labels="cluster_qr", **SEEDED),
    *(
        gpuclust.AgglomerativeClustering(3, linkage=n)
        for n in ("ward", "single", "average", "median")
    ),
]
ON_ROWS = (
    *("predict", "predict_proba", "transform", "score_samples", "bic"),
    *("hit_counts", "quantization_error", "topographic_error", "membership_vectors"),
)
FUNCTIONS = {
    "cosine": lambda X, **on: metrics.pairwise_distances(X, X[:9], "cosine", **on),
    "mahalanobis": lambda X, **on: metrics.pairwise_distances(X, metric="mahalanobis", **on),
    "batch": lambda X, **on: metrics.rbf_kernel(X.reshape(2, -1, 5), **on),
    "chunked": lambda X, **on: list(
        metrics.pairwise_distances_chunked(X, working_memory=0.01, **on)
    ),
    "silhouette": lambda X, **on: metrics.silhouette_samples(X, TRUTH, **on),
    "sampled": lambda X, **on: metrics.silhouette_score(X, TRUTH, sample_size=50, **SEEDED, **on),
    "geometry": lambda X, **on: metrics.cluster_geometry(X, TRUTH, **on)[1:],
    "dbcv": lambda X, **on: metrics.dbcv_score(X, TRUTH, **on),
    "graph": lambda X, **on: gpuclust.kneighbors_graph(X, 3, "distance", **on).sum(),
    "dunn": lambda X, **on: metrics.dunn_score(X, TRUTH, **on),
    "davies_bouldin": lambda X, **on: metrics.davies_bouldin_score(X, TRUTH, **on),
    "calinski_harabasz": lambda X, **on: metrics.calinski_harabasz_score(X, TRUTH, **on),
    "scatter": lambda X, **on: metrics.scatter_criteria(X, TRUTH, **on),
    "kernel_eigh": lambda X, **on: gpuclust.kernel_eigh(X, 3, **on),
    "sweep": lambda X, **on: gpuclust.sweep(ESTIMATORS[0], X, [2, 3], **on).best_.predict(X),
}


@pytest.fixture(
    params=[
        "host",
        "streamed",
        pytest.param("first card", marks=pytest.mark.fused),
        "last card, Fortran order",
    ]
)
def move(request, monkeypatch):
    """Return a function that puts a NumPy array where the caller is taken to keep it."""
    if gpu.why_unavailable():
        pytest.skip(gpu.why_unavailable())
    import cupy

    monkeypatch.setenv("GPUCLUST_STRICT", "1")
    if request.param == "first card":  # the other cases are about moving, so portable forms do
        return cupy.asarray
    monkeypatch.setattr(gpu, "has_triton", lambda: False)
    if request.param == "streamed":
        monkeypatch.setattr(staging, "block_bytes", lambda device: 1500)
        monkeypatch.setattr("gpuclust._data.sources.MOST_RESIDENT_FILE_BYTES", 0)
        return lambda rows: rows.view(np.memmap)
    last = Device(gpu.current()[0], cupy.cuda.Device(len(gpu.describe()) - 1))
    return np.asarray if request.param == "host" else lambda rows: last.put(rows.T.copy()).T


def assert_same(got, want, given):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_same(*pair, given)
    elif isinstance(want, np.ndarray):
        assert Device.of(got) == Device.of(given)
        assert_allclose(host(got), want, rtol=1e-3, atol=1e-3 * np.abs(want).max())
    else:
        assert got == pytest.approx(want, rel=1e-3)


def everything_from(estimator, rows, backend):
    """Fit a copy of the estimator, and return the results of all its methods."""
    model = type(estimator)(**estimator.get_params() | {"backend": backend}).fit(rows, TRUTH)
    found = [getattr(model, name)(rows) for name in ON_ROWS if hasattr(model, name)]
    found += [
        getattr(model, name)()
        for name in ("u_matrix", "get_precision", "sample")
        if hasattr(model, name)
    ]
    if hasattr(model, "score"):
        found.append(model.score(rows, TRUTH))
    if hasattr(model, "inverse_transform"):
        found.append(model.inverse_transform(found[0]))
    if hasattr(model, "cut"):
        found.append(model.cut(2))
    return [*found, getattr(model, "labels_", 0)]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda model: type(model).__name__)
def test_estimators(move, estimator):
    rows = np.float32(X > 20.5) if isinstance(estimator, gpuclust.BernoulliMixture) else X
    want = everything_from(estimator, rows, "numpy")
    given = move(rows)
    assert_same(everything_from(estimator, given, "cupy"), want, given)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(move, name):
    want = FUNCTIONS[name](X, backend="numpy")
    given = move(X)
    assert_same(FUNCTIONS[name](given, backend="cupy"), want, given)


@pytest.mark.skipif("gpu.why_unavailable()", reason="needs a GPU")
def test_the_gpu_benchmarks_run_and_agree_with_the_cpu(monkeypatch):
    monkeypatch.setattr(gpu, "has_triton", lambda: False)
    monkeypatch.setattr(runner, "race", partial(bench.race, rounds=1))
    monkeypatch.setattr(bench, "_PAUSE_SECONDS", 0)
    tasks = {
        task.call: replace(task, n_samples=200, n_features=5, n_clusters=4) for task in GPU_TASKS
    }
    for task in tasks.values():
        record = runner.measure(task, "cupy")
        ours = record["contenders"]["gpuclust"]["objective"]
        cpu = record["contenders"]["our CPU backend"]["objective"]
        assert ours == pytest.approx(cpu, rel=1e-3), record["name"]
