import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.neighbors import kneighbors_graph

from gpuclust import JobTooLargeError, SpectralClustering, kernel_eigh
from gpuclust.cluster.spectral import assignment
from gpuclust.cluster.spectral.affinity import resolve_gamma
from gpuclust.metrics import adjusted_rand_score
from tests.support import assert_same_partition, blobs, host, squares

TEXTBOOK = np.array(
    [
        [0, 1, 0, 1, 2, 1, 2, 3, 6, 7, 8, 7, 8, 9, 7, 8, 9, 8, 9],
        [0, 0, 1, 1, 1, 2, 2, 2, 6, 6, 6, 7, 7, 7, 8, 8, 8, 9, 9],
    ],
    float,
).T
X, TRUTH = blobs([[0, 0], [12, 0], [0, 12]], 30, 1)


def cluster(X, n_clusters, **options):
    return SpectralClustering(n_clusters, random_state=0, **options).fit(X)


@pytest.mark.parametrize(
    ("gamma", "values"),
    [(0.5, [3.836, 3.345, 2.317, 1.905, 1.455]), (0.1, [7.903, 6.161, 1.885, 1.269, 0.752])],
)
def test_the_nineteen_points(backend, gamma, values):
    rows, options = backend.put(TEXTBOOK), {"gamma": gamma, "normalize": False}
    assert_allclose(host(kernel_eigh(rows, 5, gamma)[0]), values, atol=6e-4)
    model = cluster(rows, 2, assign_labels="threshold", **options)
    assert_array_equal(host(model.labels_), [0] * 8 + [1] * 11)
    assert_allclose(host(model.eigenvalues_), values[:2], atol=6e-4)
    assert_same_partition(cluster(rows, "auto", **options).labels_, model.labels_)
    assert not host(
        cluster(rows, 2, assign_labels="threshold", threshold=1, **options).labels_
    ).any()


@pytest.mark.parametrize("affinity", ["auto", "rbf", "nearest_neighbors"])
@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
def test_any_unit(backend, dtype, affinity, unit):
    model = cluster(backend.put((X * unit).astype(dtype)), 3, affinity=affinity)
    assert_same_partition(model.labels_, TRUTH)


@pytest.mark.parametrize("assign_labels", ["kmeans", "cluster_qr", "threshold"])
@pytest.mark.parametrize(("affinity", "normalize"), [("auto", True), ("rbf", True), ("rbf", False)])
def test_every_assignment_on_touching_blobs(backend, assign_labels, affinity, normalize):
    rows, truth = blobs([[0, 0]] * 5 + [[6, 0]] * 4, 50, 1)
    model = cluster(
        backend.put(rows), 2, affinity=affinity, normalize=normalize, assign_labels=assign_labels
    )
    assert adjusted_rand_score(truth > 4, model.labels_) > 0.93


def test_public_shapes(public_table):
    tables = [
        public_table(f"{name}.csv.gz")
        for name in ("jain", "spiral", "atom", "lsun", "hepta", "aggregation", "s1")
    ]
    found = [cluster(table[:, :-1], len(set(table[:, -1]))).labels_ for table in tables]
    scores = [
        adjusted_rand_score(t[:, -1], labels) for t, labels in zip(tables, found, strict=True)
    ]
    assert np.mean(scores) >= 0.95
    for table in [*tables[:5], tables[-1]]:
        assert cluster(table[:, :-1], "auto").n_clusters_ == len(set(table[:, -1]))


@pytest.mark.parametrize(("name", "n_clusters"), [("s3", 15), ("a1", 20), ("d31", 31), ("a3", 50)])
def test_public_touching_clusters_are_counted(public_table, name, n_clusters):
    rows = public_table(f"{name}.csv.gz")[:, :-1]
    assert cluster(rows, "auto", max_clusters=60).n_clusters_ == n_clusters


def test_digits():
    rows, truth = datasets.load_digits(return_X_y=True)
    assert adjusted_rand_score(truth, cluster(rows, 10).labels_) > 0.84


def noisy_shapes(shape, n_samples, n_features):
    """Rows, and the labels of those that come before any background noise."""
    rng = np.random.default_rng(n_samples)
    if shape == "moons":
        rows, truth = datasets.make_moons(n_samples, noise=0.1, random_state=11)
    else:
        rows, truth = datasets.make_circles(n_samples, noise=0.06, factor=0.5, random_state=11)
    rows = np.c_[rows, rng.normal(0, 0.08, (n_samples, n_features - 2))]
    if shape == "circles in noise":
        rows = np.r_[rows, rng.uniform(-1.3, 1.3, (n_samples // 20, n_features))]
    return rows, truth


@pytest.mark.parametrize("n_features", [2, 3])
@pytest.mark.parametrize("n_samples", [1000, 20_000])
@pytest.mark.parametrize("shape", ["moons", "circles", "circles in noise"])
def test_noisy_shapes(shape, n_samples, n_features):
    rows, truth = noisy_shapes(shape, n_samples, n_features)
    model = cluster(rows, 2)
    assert adjusted_rand_score(truth, model.labels_[:n_samples]) > 0.95
    assert model.n_iter_ <= 10


@pytest.mark.parametrize("assign_labels", ["kmeans", "cluster_qr"])
@pytest.mark.parametrize("spread", [1e-4, 300])
def test_noisy_moons_beside_a_majority_of_another_density(spread, assign_labels):
    moons, truth = noisy_shapes("moons", 3000, 2)
    rows = np.r_[moons, np.random.default_rng(0).normal(5000, spread, (6000, 2))]
    labels = cluster(rows, 3, assign_labels=assign_labels).labels_
    assert adjusted_rand_score(truth, labels[:3000]) > 0.95


def test_the_k_cycle_finds_the_same_eigenvalues_in_fewer_steps(monkeypatch):
    rows, _ = noisy_shapes("circles", 20_000, 2)
    plain = cluster(rows, 2, eigen_tol=1e-8)
    monkeypatch.setattr("gpuclust._linalg.multigrid._MIN_K_CYCLE_NODES", 1000)
    repeated = cluster(rows, 2, eigen_tol=1e-8)
    assert_allclose(repeated.eigenvalues_, plain.eigenvalues_, rtol=0, atol=1e-9)
    assert repeated.n_iter_ < plain.n_iter_


@pytest.mark.parametrize("side", [2, 3, 4])
def test_touching_blobs_are_counted(side):
    rows, _ = blobs(5 * np.indices((side, side)).reshape(2, -1).T, 300, 1)
    assert cluster(rows, "auto").n_clusters_ == side**2


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize("shape", ["moons", "nested", "uneven", "touching"])
def test_other_shapes(shape, seed):
    uneven = {"centers": [[0, 0], [5, 0], [0, 9]], "cluster_std": [0.3, 1, 1.6]}
    rows, truth = {
        "moons": datasets.make_moons(500, noise=0.07, random_state=seed),
        "nested": datasets.make_circles(800, noise=0.06, factor=0.5, random_state=seed),
        "uneven": datasets.make_blobs([500, 150, 80], **uneven, random_state=seed),
        "touching": blobs([[0, 0], [5, 0], [2, 4.6]], 300, 1, seed),
    }[shape]
    assert adjusted_rand_score(truth, cluster(rows, truth.max() + 1).labels_) > 0.9


@pytest.mark.parametrize("n_clusters", [2, 3, 4])
def test_more_as_many_or_fewer_components_than_clusters(backend, n_clusters):
    rows, truth = blobs([[0, 0], [20, 0], [200, 0]], 40, 1)
    labels = host(cluster(backend.put(rows), n_clusters).labels_)
    assert len(set(labels)) == n_clusters
    if n_clusters < 4:
        assert_same_partition(labels, truth if n_clusters == 3 else truth == 2)
    assert len(set(zip(labels, truth, strict=True))) == max(n_clusters, 3)


@pytest.mark.parametrize("affinity", ["auto", "rbf"])
def test_duplicates_and_outliers(backend, dtype, affinity):
    rows = np.r_[X, np.repeat(X[:3], 50, axis=0), [[-500, 0], [0, 9000]]].astype(dtype)
    model = cluster(backend.put(rows), 3, affinity=affinity)
    assert_same_partition(host(model.labels_)[:-2], np.r_[TRUTH, np.repeat(TRUTH[:3], 50)])
    assert np.isfinite(host(model.embedding_)).all()


@pytest.mark.parametrize("fill", [-9999, 1e20, np.finfo(np.float32).min])
@pytest.mark.parametrize("affinity", ["auto", "nearest_neighbors", "rbf"])
@pytest.mark.parametrize(("n_filled", "n_clusters"), [(1, 3), (300, 4)])
def test_a_fill_value_leaves_the_other_rows_alone(dtype, fill, affinity, n_filled, n_clusters):
    rows, truth = blobs([[0, 0, 0], [12, 0, 0], [24, 0, 0]], 160, 1)
    rows[:n_filled, 0] = fill
    model = cluster(rows.astype(dtype), n_clusters, affinity=affinity)
    assert_same_partition(model.labels_[n_filled:], truth[n_filled:])
    assert np.isfinite(model.embedding_).all()


def test_rows_of_fill_values_do_not_set_gamma():
    alone = resolve_gamma("auto", X)
    assert resolve_gamma("auto", np.r_[np.full((200_000, 2), 1e20), X]) == pytest.approx(alone, 0.1)


def test_one_distinct_row():
    assert_array_equal(cluster(np.ones((5, 2)), 1).labels_, [0] * 5)
    with pytest.raises(ValueError, match="only 1 distinct"):
        cluster(np.ones((5, 2)), 2)


@pytest.mark.parametrize("normalize", [True, False])
def test_precomputed_dense_and_sparse(backend, normalize):
    kernel = np.exp(-0.1 * squares(X, X))
    want = cluster(X, 3, affinity="rbf", gamma=0.1, normalize=normalize)
    for given in (backend.put(kernel), scipy.sparse.csr_matrix(kernel)):
        model = cluster(given, 3, affinity="precomputed", normalize=normalize)
        assert_same_partition(model.labels_, TRUTH)
        assert_allclose(host(model.eigenvalues_), want.eigenvalues_)


def test_the_neighbour_graph_is_scikit_learns():
    half = kneighbors_graph(X, 6, include_self=True).toarray() / 2
    graph = cluster(X, 3, affinity="nearest_neighbors", n_neighbors=6).affinity_matrix_
    assert_array_equal(graph.toarray(), half + half.T - np.eye(len(X)))


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((3, 2)), "square"),
        (np.tri(3), "symmetric"),
        (-np.ones((3, 3)), "negative"),
        (np.full((3, 3), np.nan), "NaN"),
        (np.eye(3), "No row"),
    ],
)
def test_bad_affinities(form, matrix, message):
    with pytest.raises(ValueError, match=message):
        cluster(form(matrix), 2, affinity="precomputed")


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 1e9, "affinity": "rbf"},
        {"affinity": "poly"},
        {"assign_labels": "threshold"},
        {"n_neighbors": 1},
        {"gamma": "scale"},
        {"eigen_solver": "qr"},
        {"n_init": 0},
        {"n_components": 0},
        {"n_components": len(X) + 1},
        {"gamma": 2.0, "affinity": "nearest_neighbors"},
        {"n_neighbors": 5, "affinity": "rbf"},
        {"n_neighbors": 5, "gamma": 2.0},
        {"threshold": 0.1},
        {"max_clusters": 2},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cluster(X, 3, **options)


@pytest.mark.parametrize("name", ["normalize", "n_jobs"])
def test_a_parameter_of_the_wrong_type_is_named(name):
    with pytest.raises(TypeError, match=name):
        cluster(X, 3, **{name: "no"})


def test_a_numeric_gamma_selects_the_rbf_kernel():
    kernel = np.exp(-0.02 * squares(X, X)) - np.eye(len(X))
    degrees = kernel.sum(axis=1)
    want = np.linalg.eigvalsh(kernel / np.sqrt(np.outer(degrees, degrees)))[::-1]
    assert_allclose(cluster(X, 3, gamma=0.02).eigenvalues_, want[:3])


def test_more_runs_of_kmeans_give_less_inertia(backend):
    points = np.random.default_rng(0).standard_normal((300, 6))
    points /= np.linalg.norm(points, axis=1, keepdims=True)

    def inertia(n_init):
        rng = np.random.default_rng(0)
        labels = host(assignment.by_kmeans(backend.put(points), 9, n_init, rng))
        return sum(points[labels == j].var(axis=0).sum() * np.sum(labels == j) for j in range(9))

    assert inertia(4) < inertia(1)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (SpectralClustering(n_neighbors=40_000).fit, "n_neighbors"),
        (SpectralClustering(affinity="nearest_neighbors", n_neighbors=10**12).fit, "n_neighbors"),
        (SpectralClustering(30_000).fit, "n_clusters"),
        (SpectralClustering(3000, affinity="rbf").fit, "n_clusters"),
        (SpectralClustering(n_components=5000).fit, "n_components"),
        (SpectralClustering("auto", max_clusters=10**9).fit, "max_clusters"),
        (lambda rows: kernel_eigh(rows, 20_000), "n_components"),
    ],
)
def test_a_job_that_cannot_fit_is_refused_before_any_search(call, name, monkeypatch):
    monkeypatch.setattr("gpuclust._backend.memory.free_host_bytes", lambda: 4 << 30)
    monkeypatch.delattr("gpuclust.cluster.spectral.graphs.neighbours")
    with pytest.raises(JobTooLargeError, match=name):
        call(np.random.default_rng(0).random((50_000, 2)))


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_an_affinity_with_rounding_below_zero(container):
    truth = np.arange(12) % 2
    table = np.where(truth[:, None] == truth, 1.0, -1e-17)
    model = SpectralClustering(2, affinity="precomputed", random_state=0)
    assert_same_partition(model.fit_predict(container(table)), truth)


def test_a_fill_value_does_not_hide_an_asymmetric_table():
    table = np.random.default_rng(0).random((30, 30))
    table[0, 1] = table[1, 0] = 1e20
    with pytest.raises(ValueError, match="symmetric"):
        SpectralClustering(2, affinity="precomputed").fit(table)
