import numpy as np
import pytest
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cophenet, is_valid_linkage, linkage
from scipy.spatial.distance import cdist, squareform
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from gpuclust import DBSCAN, HDBSCAN, kneighbors_graph
from gpuclust.metrics import davies_bouldin_score
from gpuclust.metrics.metric import NAMES
from tests.support import (
    assert_same_clusters,
    blobs,
    hard_table,
    host,
    noisy_blobs,
    pd,
    rows_for,
    seeds,
)

X, TRUTH = noisy_blobs(300, 2)


def assert_brute_force_tree(model, table, rtol=1e-9):
    """Every pair of rows merges at the height that single linkage of the whole table gives."""
    cores = np.sort(table)[:, model.min_samples - 1]
    reachability = np.maximum(table / model.alpha, np.maximum.outer(cores, cores))
    want = cophenet(linkage(squareform(reachability, checks=False), "single"))
    assert_allclose(host(model.core_distances_), cores, rtol=rtol, atol=1e-13)
    assert_allclose(cophenet(host(model.linkage_matrix_)), want, rtol=rtol, atol=1e-13)


@pytest.mark.parametrize(
    ("n_features", "min_samples", "alpha"), [(2, 6, 1), (13, 3, 1.3), (2, 70, 1)]
)
def test_the_tree_is_that_of_brute_force(backend, dtype, n_features, min_samples, alpha):
    rows = noisy_blobs(150, n_features)[0].astype(dtype)
    model = HDBSCAN(10, min_samples, alpha=alpha).fit(backend.put(rows))
    assert_brute_force_tree(model, cdist(rows, rows), rtol=1e-5 if dtype == np.float32 else 1e-9)
    assert_array_equal(host(model.predict(backend.put(rows))), host(model.labels_))


@pytest.mark.parametrize("kind", ["far origin", "tight and apart", "ties", "outliers", "all equal"])
@pytest.mark.parametrize(("n_features", "min_samples"), [(2, 1), (3, 90), (48, 5)])
def test_hard_tables(kind, n_features, min_samples):
    rows = hard_table(kind, (1100, n_features), float)
    model = HDBSCAN(10, min_samples).fit(rows)
    assert_brute_force_tree(model, cdist(rows, rows))
    for values in (model.probabilities_, model.outlier_scores_, model.cluster_persistence_):
        assert np.all((values >= 0) & (values <= 1))


@pytest.mark.parametrize("metric", NAMES)
def test_every_metric(metric):
    # Each metric costs seconds to compile, so only one gets rows enough for the kernels.
    rows, options, table = rows_for(metric, 300 if metric == "manhattan" else 200)
    model = HDBSCAN(10, 4, metric=metric, metric_params=options, alpha=0.8).fit(rows)
    assert_brute_force_tree(model, table, rtol=1e-7)
    assert_array_equal(model.predict(rows[:40]), model.labels_[:40])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cluster_selection_method": "leaf"},
        {"max_cluster_size": 50},
        {"allow_single_cluster": True},
        {"allow_single_cluster": True, "cluster_selection_epsilon": 0.5},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [X, hard_table("plain", (200, 2), float)], ids=["blobs", "one"])
def test_matches_scikit_learn_where_no_edges_tie(rows, options):
    settings = {"min_cluster_size": 8, "min_samples": 2, "store_centers": "both", **options}
    ours = HDBSCAN(**settings).fit(rows)
    theirs = sklearn.cluster.HDBSCAN(**settings, copy=True).fit(rows)
    assert_same_clusters(ours.labels_, theirs.labels_)
    assert_allclose(ours.probabilities_, theirs.probabilities_)
    members = [np.argmax(ours.labels_ == label) for label in range(ours.labels_.max() + 1)]
    assert_allclose(ours.centroids_, theirs.centroids_[theirs.labels_[members]])
    assert_array_equal(ours.medoids_, theirs.medoids_[theirs.labels_[members]])


@pytest.mark.parametrize("epsilon", [0.3, 0.45, 0.9])
def test_epsilon_joins_just_the_clusters_that_are_connected_below_it(epsilon):
    """scikit-learn 1.10 raises a TypeError where this applies, so DBSCAN is the reference."""
    leaves = HDBSCAN(5, 3, cluster_selection_method="leaf").fit_predict(X)
    joined = HDBSCAN(5, 3, epsilon, cluster_selection_method="leaf").fit(X)
    flat = sklearn.cluster.DBSCAN(epsilon, min_samples=3).fit_predict(X)
    densest = [
        np.where(leaves == j, joined.core_distances_, np.inf).argmin()
        for j in range(leaves.max() + 1)
    ]
    want = np.where(flat[densest] >= 0, flat[densest], len(X) + np.arange(len(densest)))
    assert len(set(want)) < len(densest) or epsilon == 0.3
    assert_same_clusters(joined.labels_[densest], want)


def test_nearly_matches_scikit_learn_where_they_do():
    rows = noisy_blobs(3000, 5)[0]
    theirs = sklearn.cluster.HDBSCAN(20, copy=True).fit_predict(rows)
    assert adjusted_rand_score(HDBSCAN(20).fit_predict(rows), theirs) > 0.995


def test_a_worked_example():
    """Two groups part at a distance of 10, and their rows leave at 1, 2 and 4."""
    model = HDBSCAN(2, 1).fit(np.c_[[0, 1, 3, 13, 15, 19, 60]])
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 1, -1]
    assert_allclose(model.probabilities_, [1, 1, 0.5, 1, 1, 0.5, 0])
    assert_allclose(model.outlier_scores_, [0, 0, 0.5, 0, 0, 0.5, 1 - 1 / 41])
    assert_allclose(model.cluster_persistence_, [(0.9 + 0.9 + 0.4) / 3, (0.4 + 0.4 + 0.15) / 3])
    tree = pd.DataFrame(model.condensed_tree_).set_index("child")
    assert_allclose(tree.lambda_val.loc[range(7)], [1, 1, 1 / 2, 1 / 2, 1 / 2, 1 / 4, 1 / 41])
    assert tree.loc[model.selected_nodes_].to_numpy().tolist() == [[7, 0.1, 3]] * 2


def test_a_row_that_ties_between_two_clusters_is_noise():
    assert HDBSCAN(3).fit_predict(np.c_[[0, 1, 2, 6, 10, 11, 12]]).tolist() == [
        0,
        0,
        0,
        -1,
        1,
        1,
        1,
    ]


@given(seed=seeds, on_lattice=st.booleans(), method=st.sampled_from(["eom", "leaf"]))
def test_row_order_origin_and_unit_do_not_matter(seed, on_lattice, method):
    rng = np.random.default_rng(seed)
    rows = rng.uniform(0, 20, (150, 2))
    rows = rows.round() if on_lattice else rows
    order, unit = rng.permutation(len(rows)), 10 ** rng.uniform(-20, 20)
    first = HDBSCAN(cluster_selection_method=method).fit(rows)
    moved = HDBSCAN(cluster_selection_method=method).fit((rows[order] + 100) * unit)
    assert_same_clusters(moved.labels_, first.labels_[order])
    assert_allclose(moved.probabilities_, first.probabilities_[order], rtol=1e-7)
    assert_allclose(moved.outlier_scores_, first.outlier_scores_[order], atol=1e-7)


def test_curved_shapes_in_noise():
    moons, moon_labels = make_moons(95_000, noise=0.04, random_state=0)
    rings, ring_labels = make_circles(95_000, noise=0.025, factor=0.5, random_state=0)
    noise = np.random.default_rng(0).uniform([-4, -4], [9, 6], (10_000, 2))
    rows = np.r_[moons, rings + np.array([4, 2]), noise]
    truth = np.r_[moon_labels, ring_labels + 2, [-1] * len(noise)]
    assert adjusted_rand_score(truth, HDBSCAN(500, 20).fit_predict(rows)) > 0.98


@pytest.mark.parametrize("form", ["dense", "sparse", "one-sided"])
def test_precomputed(form):
    table = cdist(X, X)
    graph = kneighbors_graph(X, 120, "distance")
    given = {"dense": table, "sparse": graph.maximum(graph.T), "one-sided": graph}[form]
    model, want = HDBSCAN(10, 4, metric="precomputed").fit(given), HDBSCAN(10, 4).fit(X)
    assert_brute_force_tree(model, table)
    assert_array_equal(model.labels_, want.labels_)
    new = X[:50] + 0.3
    assert_array_equal(model.predict(cdist(new, X)), want.predict(new))
    members = model.labels_ >= 0
    assert_array_equal(model.membership_vectors().argmax(axis=1)[members], model.labels_[members])


def test_parts_that_no_distance_connects():
    rows = np.r_[X[TRUTH == 0], X[TRUTH == 0] + 1000]
    halves = np.repeat([0, 1], len(rows) // 2)
    table = np.where(halves[:, None] == halves, cdist(rows, rows), np.inf)
    for distances in (table, kneighbors_graph(rows, 30, "distance")):
        assert_array_equal(HDBSCAN(30, 5, metric="precomputed").fit_predict(distances), halves)


def test_a_graph_with_too_few_neighbours():
    graph = kneighbors_graph(X, 2, "distance")
    with pytest.raises(ValueError, match="fewer than min_samples"):
        HDBSCAN(metric="precomputed").fit(graph)
    model = HDBSCAN(metric="precomputed", metric_params={"max_distance": 50}).fit(graph)
    assert model.core_distances_.max() == 50


def test_rows_with_nan_or_infinity_are_set_apart(backend):
    spoilt = np.r_[[[np.nan, np.inf]], X[:100], [[0, -np.inf], [1, np.nan]]]
    model, clean = HDBSCAN(8).fit(backend.put(spoilt)), HDBSCAN(8).fit(X[:100])
    want = np.r_[-3, clean.labels_, -2, -3]
    assert_array_equal(host(model.labels_), want)
    assert_allclose(host(model.probabilities_), np.r_[np.nan, clean.probabilities_, 0, np.nan])
    assert_array_equal(host(model.predict(backend.put(spoilt))), want)
    assert host(model.predict(backend.put(spoilt[:1]))).tolist() == [-3]
    assert_allclose(host(model.membership_vectors())[1:-2], clean.membership_vectors(), atol=1e-9)
    assert host(model.dbscan_clustering(1.0))[[0, -2]].tolist() == [-3, -2]
    assert is_valid_linkage(host(model.linkage_matrix_))


def test_a_single_cluster_ignores_rows_with_nan_and_predicts_by_epsilon():
    model = HDBSCAN(10, 100, max_cluster_size=len(X), allow_single_cluster=True)
    want = model.fit(X).cluster_persistence_
    assert len(want) == 1
    assert_allclose(model.fit(np.r_[X, X * np.nan]).cluster_persistence_, want)
    wide = HDBSCAN(10, cluster_selection_epsilon=50, allow_single_cluster=True).fit(X)
    assert wide.predict([[40, 0], [200, 0]]).tolist() == [0, -1]


def test_centres_across_the_date_line(backend):
    places, truth = blobs([[-0.3, np.pi], [0.85, 0.04]], 40, 0.01)
    wrapped = backend.put(np.where(places > np.pi, places - 2 * np.pi, places))
    model = HDBSCAN(20, metric="haversine", store_centers="centroid").fit(wrapped)
    assert_allclose(np.sort(np.abs(host(model.centroids_)[:, 1])), [0.04, np.pi], atol=0.01)
    turned = davies_bouldin_score(places - [0, 1], truth, metric="haversine")
    assert davies_bouldin_score(wrapped, truth, metric="haversine") == pytest.approx(turned)


def test_equal_rows():
    model = HDBSCAN().fit(np.repeat([[0.0], [1.0], [9.0]], 3000, axis=0))
    assert_array_equal(model.labels_, np.repeat([0, 1, 2], 3000))
    assert model.probabilities_.min() == model.cluster_persistence_.min() == 1
    assert model.membership_vectors().argmax(axis=1).tolist() == model.labels_.tolist()
    assert HDBSCAN().fit_predict(np.ones((20, 2))).tolist() == [-1] * 20
    assert HDBSCAN(allow_single_cluster=True).fit_predict(np.ones((20, 2))).tolist() == [0] * 20


def test_equal_rows_leave_the_rest_of_their_cluster_its_probabilities():
    model = HDBSCAN(30, 5).fit(np.r_[X, [X[TRUTH == 0].mean(axis=0)] * 6])
    assert model.probabilities_[model.labels_ == model.labels_[-1]].min() > 0
    assert model.outlier_scores_.max() < 1


def test_new_rows_get_the_labels_of_their_like():
    rows, truth = noisy_blobs(4000, 3)
    model = HDBSCAN(40, 10).fit(rows[:3000])
    predicted = model.predict(rows[3000:])
    assert adjusted_rand_score(predicted, HDBSCAN(40, 10).fit_predict(rows)[3000:]) > 0.95
    assert adjusted_rand_score(predicted[truth[3000:] >= 0], truth[3000:][truth[3000:] >= 0]) > 0.98
    assert model.predict([[1e3, 0, 0]]).tolist() == [-1]


def test_the_model_keeps_its_own_rows():
    rows = X.copy()
    model = HDBSCAN(10).fit(rows)
    rows[:] = 0
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("method", ["eom", "leaf"])
def test_membership_vectors(backend, method):
    model = HDBSCAN(8, cluster_selection_method=method).fit(backend.put(X[:150]))
    vectors, labels = host(model.membership_vectors()), host(model.labels_)
    members = labels >= 0
    assert vectors.shape == (150, labels.max() + 1)
    assert vectors[~members].min() > 0
    assert_array_equal(vectors.argmax(axis=1)[members], labels[members])
    assert_allclose(vectors.sum(axis=1)[members], host(model.probabilities_)[members])
    assert vectors.sum(axis=1)[~members].max() < 1
    assert_allclose(host(model.membership_vectors(backend.put(X[:150]))), vectors, atol=1e-9)


def test_noise_leans_toward_the_nearer_cluster():
    model = HDBSCAN(3).fit(np.c_[[0, 1, 2, 10, 11, 12]])
    left, right = model.membership_vectors([[-30], [42]])
    assert left[0] > left[1]
    assert_allclose(left, right[::-1])


def test_a_frame_needs_no_names_for_its_own_memberships():
    model = HDBSCAN(10).fit(pd.DataFrame(X, columns=["x", "y"]))
    assert_allclose(model.membership_vectors(), HDBSCAN(10).fit(X).membership_vectors())


def test_a_cut_is_dbscan_without_its_border_rows():
    labels = HDBSCAN(5).fit(X).dbscan_clustering(0.6, min_cluster_size=1)
    flat = DBSCAN(0.6).fit(X)
    cores = flat.core_sample_indices_
    assert_same_clusters(labels[cores], flat.labels_[cores])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_cluster_size": 1}, "min_cluster_size"),
        ({"min_samples": 301}, r"min_samples \(301\) must be at most"),
        ({"alpha": 0}, "alpha"),
        ({"cluster_selection_method": "best"}, "cluster_selection_method"),
        ({"cluster_selection_method": "leaf", "max_cluster_size": 9}, "has no effect"),
        ({"store_centers": "mean"}, "store_centers"),
        ({"store_centers": "both", "metric": "precomputed"}, "Cannot store centers"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        HDBSCAN(**options).fit(X)
