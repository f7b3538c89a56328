"""Streamed and Dask rows give what resident rows do."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import gpuclust
from benchmarks.memory import peak_bytes
from gpuclust import metrics
from gpuclust._backend import Workload, gpu, staging
from gpuclust._data import sources
from gpuclust._kernels.cpu import threads
from tests.support import assert_same_partition, blobs, da, dask, hard_table, pd

X, TRUTH = blobs([[1, 1, 9], [9, 0, 1], [0, 9, 1]], 100, 1)
WEIGHTS = np.random.default_rng(0).integers(3, size=300) * (np.arange(300) > 70)
MODELS = {
    "kmeans": (gpuclust.KMeans(3, random_state=0), "cluster_centers_", "transform"),
    "cosine": (
        gpuclust.KMeans(3, init=X[[0, 0, 1]], metric="cosine"),
        "cluster_centers_",
        "predict",
    ),
    "minibatch": (
        gpuclust.MiniBatchKMeans(3, batch_size=9, init_size=50, random_state=0),
        "cluster_centers_",
        "predict",
    ),
    "fuzzy": (gpuclust.FuzzyCMeans(3, random_state=0), "cluster_centers_", "predict_proba"),
    "gaussian": (gpuclust.GaussianMixture(3, random_state=0), "covariances_", "score_samples"),
    "bernoulli": (gpuclust.BernoulliMixture(2, random_state=0), "means_", "predict_proba"),
    "som": (
        gpuclust.SelfOrganizingMap((2, 3), max_iter=3, random_state=0),
        "cluster_centers_",
        "predict",
    ),
    "pca": (gpuclust.PCA(2), "components_", "transform"),
}


def as_file(rows, folder, monkeypatch, block_bytes=6000):
    monkeypatch.setattr(sources, "MOST_RESIDENT_FILE_BYTES", 0)
    monkeypatch.setattr(staging, "HOST_BLOCK_BYTES", block_bytes)
    np.save(folder / "rows.npy", rows)
    return np.load(folder / "rows.npy", mmap_mode="r")


@pytest.fixture(params=["file", "fortran file", "dask", "awkward dask"])
def source(request, tmp_path, monkeypatch):
    def open_rows(rows):
        if "file" in request.param:
            order = "F" if "fortran" in request.param else "C"
            return as_file(np.asarray(rows, order=order), tmp_path, monkeypatch)
        if request.param == "dask":
            return da.from_array(rows, chunks=(len(rows) // 20, -1))
        uneven = da.from_array(rows, chunks=((0, 1, len(rows) - 71, 0, 70), 2))
        return uneven[da.ones(len(rows), dtype=bool, chunks=uneven.chunks[:1])]  # of unknown sizes

    with dask.config.set(scheduler="synchronous"):
        yield open_rows


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_the_result_is_that_in_memory(source, name, weights):
    model, attribute, method = MODELS[name]
    table = X > 2 if name == "bernoulli" else X
    rows, whole = source(table), clone(model).fit(table, sample_weight=weights)
    model = clone(model).fit(rows, sample_weight=weights)
    assert_allclose(getattr(model, attribute), getattr(whole, attribute), atol=1e-8)
    result = getattr(model, method)(rows)
    assert isinstance(result, da.Array) == isinstance(rows, da.Array)
    assert_allclose(np.asarray(result), getattr(whole, method)(table), atol=1e-8)
    assert model.score(rows) == pytest.approx(whole.score(table))
    if name != "pca":
        assert_array_equal(np.asarray(model.labels_), whole.labels_)


def test_indices_of_centres(source):
    for index in (
        metrics.calinski_harabasz_score,
        metrics.davies_bouldin_score,
        metrics.scatter_criteria,
    ):
        assert_allclose(index(source(X), da.from_array(TRUTH, 50)), index(X, TRUTH))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_seeding_sees_all_blocks_of_sorted_rows(source, init):
    rows, truth = blobs(100 * np.eye(5), 1200, 1)
    order = np.argsort(truth)
    model = gpuclust.KMeans(5, init=init, random_state=0).fit(
        source(rows[order].astype(np.float32))
    )
    assert_same_partition(np.asarray(model.labels_), truth[order])


@pytest.mark.parametrize("name", ["kmeans", "gaussian", "som", "pca"])
def test_a_nan_in_one_block_is_the_usual_error(source, name):
    (model, _, method), spoilt = MODELS[name], X.copy()
    spoilt[250, 1] = np.nan
    with pytest.raises(ValueError, match="X contains NaN"):
        clone(model).fit(source(spoilt))
    with pytest.raises(ValueError, match="X contains NaN"):
        np.asarray(getattr(clone(model).fit(X), method)(source(spoilt)))


@pytest.mark.parametrize(
    "run",
    [
        gpuclust.linkage,
        gpuclust.SpectralClustering().fit,
        gpuclust.CompetitiveLearning().fit,
        gpuclust.SelfOrganizingMap(algorithm="online").fit,
        gpuclust.KMeans(algorithm="hartigan").fit,
        lambda rows: metrics.silhouette_score(rows, TRUTH),
        metrics.pairwise_distances,
    ],
)
def test_methods_that_need_all_rows_say_so(source, run, monkeypatch):
    monkeypatch.setattr(sources, "free_host_bytes", lambda: 1000)
    with pytest.raises((TypeError, MemoryError), match=r"all the rows.*MiniBatchKMeans"):
        run(source(X))


def test_results_are_lazy_and_an_iteration_is_one_round_trip():
    rows, graphs = da.from_array(hard_table("plain", (2000, 3), float), (100, 3)), []

    def trips(iterations):
        graphs.clear()
        with pytest.warns(UserWarning, match="max_iter"):
            model = gpuclust.KMeans(9, init=X[:9] / 10, max_iter=iterations, tol=0).fit(rows)
        made = len(graphs)
        model.predict(rows[rows[:, 0] > 0]), model.transform(rows)
        assert len(graphs) == made
        return made

    with pytest.importorskip("dask.callbacks").Callback(start=graphs.append):
        assert trips(9) - trips(5) == 4


def test_tasks_keep_to_one_thread():
    request = sources.Request("numpy", Workload("centres", 1), needs_float64=False, in_blocks=True)
    rows, _ = sources.open_blocks(da.ones((4, 1), chunks=1), request)
    assert rows.map_reduce(lambda block: [threads.thread_count()]) == [1] * 4


def test_a_file_is_never_held_whole(tmp_path, monkeypatch):
    rows = as_file(hard_table("ties", (200_000, 64), np.uint8), tmp_path, monkeypatch, 1 << 21)
    model = gpuclust.KMeans(3, max_iter=2, tol=1e9, random_state=0, backend="numpy")
    model.fit(rows)  # loads the kernels
    peak = peak_bytes(lambda: model.fit(tmp_path / "rows.npy"))
    assert peak < rows.size  # an eighth of the rows as float64


@pytest.mark.gpu
@pytest.mark.fused
@pytest.mark.skipif(bool(gpu.why_unavailable()), reason="needs a GPU")
@pytest.mark.parametrize("name", ["kmeans", "gaussian", "pca"])
def test_blocks_on_a_gpu(source, name, monkeypatch):
    monkeypatch.setattr(staging, "_MOST_GPU_BLOCK_BYTES", 6000)
    (model, attribute, _), rows = MODELS[name], X.astype(np.float32)
    there = clone(model).set_params(backend="cupy").fit(source(rows))
    assert there.backend_ == "cupy"
    assert_allclose(
        getattr(there, attribute), getattr(clone(model).fit(rows), attribute), atol=1e-4
    )


def test_relocation_on_a_sample_of_sorted_blocks():
    X, truth = blobs(50 * np.eye(4), 9000, 1)
    X, truth = X[np.argsort(truth)], np.sort(truth)
    model = gpuclust.KMeans(4, init="random", random_state=0).fit(da.from_array(X, chunks=5000))
    assert_same_partition(model.labels_, truth)


def test_a_dask_array_of_numbers_and_flags():
    frame = pd.DataFrame({"x": np.arange(40.0) % 2 * 9, "flag": np.arange(40) % 2 == 0})
    rows = da.from_array(frame.to_numpy(), (10, 2))
    assert rows.dtype == object
    centres = gpuclust.KMeans(2, init=[[0, 0], [9, 0]]).fit(rows).cluster_centers_
    assert centres.tolist() == [[0, 1], [9, 0]]


@pytest.mark.parametrize("kind", [gpuclust.KMeans, gpuclust.GaussianMixture])
def test_a_pickle_holds_the_labels_and_not_the_rows(kind):
    rows = np.random.default_rng(0).random((2000, 12))
    model = kind(2, random_state=0).fit(da.from_array(rows, (500, 12)))
    pickled = pickle.dumps(model)
    assert len(pickled) < rows.nbytes / 8
    assert pickle.loads(pickled).labels_.tolist() == model.predict(rows).tolist()
