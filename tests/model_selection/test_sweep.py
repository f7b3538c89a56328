import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn import cluster, metrics

from gpuclust import (
    PCA,
    AgglomerativeClustering,
    FuzzyCMeans,
    GaussianMixture,
    KMeans,
    SpectralClustering,
    sweep,
)
from gpuclust._backend import Device
from tests.support import assert_same_partition, blobs, da, host, pd

X, TRUTH = blobs([[0, 0], [9, 0], [0, 9]], 30, 1)


@pytest.mark.parametrize(("name", "k"), [("s1", 15), ("hepta", 7)])
def test_public_sets(public_table, name, k):
    rows = public_table(f"{name}.csv.gz")[:, :-1]
    assert sweep(KMeans(random_state=0), rows, range(2, 21)).best_.n_clusters == k


@pytest.mark.parametrize("model", [KMeans(), FuzzyCMeans(), GaussianMixture()], ids=repr)
def test_finds_three_blobs(backend, model):
    result = sweep(model.set_params(random_state=0), backend.put(X), range(1, 5))
    assert result.best_k_ == 3
    assert result.criterion == ("bic" if isinstance(model, GaussianMixture) else "silhouette")
    assert Device.of(result.best_.labels_) == backend
    assert np.isnan(result["silhouette"][0])
    assert result["silhouette"][2] == pytest.approx(
        metrics.silhouette_score(X, host(result.best_.labels_))
    )
    assert "<- best" in repr(result).splitlines()[3]


@pytest.mark.parametrize("model", [KMeans(), cluster.KMeans(n_init=5)])
def test_the_best_model_knows_the_frame(model):
    frame = pd.DataFrame(X, columns=["a", "b"])
    best = sweep(model, frame, criterion="davies_bouldin", sample_size=50).best_
    assert best.get_params() == model.get_params() | {"n_clusters": 3}
    assert_array_equal(best.predict(frame), best.labels_)


def test_bad_input():
    with pytest.raises(TypeError, match="clustering estimator"):
        sweep(PCA(), X)
    with pytest.raises(ValueError, match="criterion"):
        sweep(KMeans(), X, criterion="bic")
    with pytest.raises(ValueError, match="finite silhouette"):
        sweep(KMeans(), X, [1])
    for counts in (3, [], "auto"):
        with pytest.raises(ValueError, match="list the counts"):
            sweep(KMeans(), X, counts)
    with pytest.raises(ValueError, match="sample_size"):
        sweep(KMeans(), X, [1], sample_size=0)
    with pytest.raises(ValueError, match="only 2 distinct rows"):
        sweep(KMeans(), X[[0, 1] * 9], [3, 4])
    with pytest.raises(ValueError, match="criterion for a precomputed"):
        sweep(AgglomerativeClustering(metric="precomputed"), X, criterion="davies_bouldin")
    with pytest.raises(TypeError, match='n_clusters="auto"'):
        sweep(SpectralClustering(affinity="precomputed"), csr_array(np.eye(9)))
    with pytest.raises(ValueError, match="Set sample_size"):
        sweep(KMeans(), da.ones((10**6, 2)))


@pytest.mark.parametrize(
    ("metric", "options"), [("minkowski", {"p": 3}), ("mahalanobis", {"VI": np.diag([1.0, 4])})]
)
def test_fits_are_scored_in_the_models_metric(metric, options):
    model = AgglomerativeClustering(linkage="complete", metric=metric, metric_params=options)
    result = sweep(model, X, [3])
    table = cdist(X, X, metric, **options)
    assert result["silhouette"][0] == pytest.approx(
        metrics.silhouette_score(table, TRUTH, metric="precomputed")
    )
    centres = np.array([X[j == TRUTH].mean(axis=0) for j in range(3)])
    radii = np.bincount(TRUTH, cdist(X, centres, metric, **options)[range(90), TRUTH]) / 30
    separations = cdist(centres, centres, metric, **options) + np.diag([np.inf] * 3)
    worst = ((radii + radii[:, None]) / separations).max(axis=1)
    assert result["davies_bouldin"][0] == pytest.approx(worst.mean())


@pytest.mark.parametrize("sample_size", [None, 40])
def test_a_table_of_distances_is_scored_like_its_rows(backend, sample_size):
    model = AgglomerativeClustering(linkage="average")
    sampling = {"sample_size": sample_size}
    of_rows = sweep(model, X, range(2, 5), random_state=0, **sampling)
    model.set_params(metric="precomputed")
    of_table = sweep(model, backend.put(cdist(X, X)), range(2, 5), random_state=0, **sampling)
    assert_allclose(of_table["silhouette"], of_rows["silhouette"])
    assert np.isnan(of_table["davies_bouldin"]).all()


@pytest.mark.parametrize("gamma", [0.03, 0.3])
def test_a_table_of_affinities(gamma):
    affinity = metrics.pairwise.rbf_kernel(X, gamma=gamma)
    result = sweep(
        SpectralClustering(affinity="precomputed"), affinity, range(2, 6), random_state=0
    )
    assert_same_partition(result.best_.labels_, TRUTH)
    assert result["silhouette"][1] == pytest.approx(
        metrics.silhouette_score(1 - affinity, TRUTH, metric="precomputed")
    )


@pytest.mark.parametrize("sample_size", [None, 10])
@pytest.mark.parametrize("fill", [-9999, 1e20, np.finfo(np.float32).min])
def test_one_extreme_value_even_if_the_sample_misses_it(dtype, fill, sample_size):
    rows = X.astype(dtype)
    rows[41, 0] = fill
    result = sweep(KMeans(), rows, range(2, 5), sample_size=sample_size, random_state=1)
    assert all(np.isfinite(column).all() for column in result.table_.values())
    labels = np.where(np.arange(90) == 41, 3, TRUTH)
    exact = metrics.silhouette_score(cdist(rows, rows), labels, metric="precomputed")
    assert result["silhouette"][2] == pytest.approx(exact, abs=0.15 if sample_size else 1e-5)


@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize(
    "model", [KMeans(), AgglomerativeClustering(), SpectralClustering(), FuzzyCMeans()], ids=repr
)
def test_counts_above_the_distinct_rows_are_not_fitted(model, copies):
    rows = np.repeat([[0.0], [1], [2], [50], [51], [52]], copies, axis=0)
    result = sweep(model, rows, random_state=0)
    assert result["n_clusters"].tolist() == list(range(2, 11))
    assert np.isfinite(result["silhouette"][:4]).all()
    assert np.isnan(result["silhouette"][5:]).all()


@pytest.mark.parametrize("sample_size", [None, 40])
@pytest.mark.parametrize("model", [KMeans(), GaussianMixture()], ids=repr)
def test_a_dask_array_is_scored_like_its_rows(model, sample_size):
    lazy, held = (
        sweep(model, rows, [1, 3], sample_size=sample_size, random_state=0)
        for rows in (da.from_array(X, chunks=(45, 2)), X)
    )
    for name, column in held.table_.items():
        assert_allclose(lazy[name], column, rtol=1e-6)
    assert_same_partition(lazy.best_.labels_, TRUTH)


def test_random_state_seeds_only_an_unseeded_estimator():
    noise = np.random.default_rng(0).random((60, 5))

    def inertia(own, seed):
        model = KMeans(algorithm="lloyd", random_state=own)
        return sweep(model, noise, [9], random_state=seed)["inertia"][0]

    assert inertia(None, 0) == inertia(None, 0) != inertia(None, 1)
    assert inertia(5, 0) == inertia(5, 1)


@pytest.mark.parametrize("seed", [1, 8, 17, 34])
def test_components_of_one_or_two_rows_do_not_win_the_bic(seed):
    rows, _ = blobs([[0, 0], [6, 6]], 20, 0.5, seed)
    assert sweep(GaussianMixture(), rows, random_state=0).best_k_ == 2


def test_but_a_far_row_still_earns_a_component():
    result = sweep(GaussianMixture(), np.r_[X, [[300, 300]]], range(1, 7), random_state=0)
    assert (result.best_k_, result["n_degenerate"][3]) == (4, 1)
