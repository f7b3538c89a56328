import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sklearn.cluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.neighbors import radius_neighbors_graph

from gpuclust import DBSCAN
from gpuclust.metrics.metric import NAMES
from tests.support import assert_same_clusters, hard_table, host, noisy_blobs, rows_for, seeds


def assert_like_scikit_learn(model, table, weights=None):
    """The core rows and their labels are equal, and a border row is with its nearest core row."""
    theirs = sklearn.cluster.DBSCAN(model.eps_, min_samples=model.min_samples, metric="precomputed")
    theirs.fit(table, sample_weight=weights)
    cores, labels = theirs.core_sample_indices_, host(model.labels_)
    assert 0 < len(cores) < len(table)
    assert_array_equal(host(model.core_sample_indices_), cores)
    assert_array_equal(labels[cores], theirs.labels_[cores])
    assert_array_equal(labels < 0, theirs.labels_ < 0)
    to_cores = table[:, cores]
    to_own = np.where(labels[:, None] == labels[cores], to_cores, np.inf).min(axis=1)
    assert np.all(to_own[labels >= 0] <= to_cores.min(axis=1)[labels >= 0] + 1e-12)


def eps_between_distances(table, quantile):
    """Return a radius that no rounding can put a pair on the other side of."""
    values = np.unique(table.round(6))
    index = np.searchsorted(values, np.quantile(np.sort(table)[:, 4], quantile) - 1e-6)
    return (values[index] + values[index + 1]) / 2


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_features", [2, 13])
def test_matches_scikit_learn(backend, dtype, n_features, weighted):
    X = noisy_blobs(200, n_features)[0].astype(dtype)
    weights = np.random.default_rng(0).choice([0, 0.25, 1, 2, 7], len(X)) if weighted else None
    table = pairwise_distances(X.astype(float))
    model = DBSCAN(eps_between_distances(table, 0.6)).fit(backend.put(X), sample_weight=weights)
    assert_like_scikit_learn(model, table, weights)
    assert_array_equal(host(model.components_), X[host(model.core_sample_indices_)])
    assert_array_equal(host(model.predict(backend.put(X))), host(model.labels_))


@pytest.mark.parametrize("metric", NAMES)
def test_every_metric(metric):
    X, options, table = rows_for(metric, 300)
    model = DBSCAN(eps_between_distances(table, 0.5), metric=metric, metric_params=options).fit(X)
    assert_like_scikit_learn(model, table)
    assert_array_equal(model.predict(X[:40]), model.labels_[:40])


@pytest.mark.parametrize(("n_samples", "n_features"), [(4200, 2), (3000, 5), (2500, 64)])
def test_a_grid_a_deep_tree_and_wide_rows(n_samples, n_features):
    X = noisy_blobs(n_samples, n_features)[0]
    table = pairwise_distances(X)
    assert_like_scikit_learn(DBSCAN(eps_between_distances(table, 0.4)).fit(X), table)


@given(
    seed=seeds,
    n_features=st.integers(1, 3),
    kind=st.sampled_from(["plain", "far origin", "ties", "tight and apart", "outliers"]),
    weighted=st.booleans(),
)
def test_the_grid_and_the_tree_agree(seed, n_features, kind, weighted):
    rng = np.random.default_rng(seed)
    X = hard_table(kind, (600, n_features), float, seed)
    X += rng.integers(5, size=X.shape) * (kind == "ties")
    weights = rng.choice([0, 0.5, 1, 3], len(X)) if weighted else None
    eps = (
        rng.choice([1.0, 2.0]) if kind == "ties" else rng.uniform(0.5, 2) * 0.03 ** (1 / n_features)
    )
    model = DBSCAN(eps, min_samples=int(rng.integers(1, 15)))
    by_tree = model.fit_predict(X, sample_weight=weights), model.core_sample_indices_
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gpuclust.cluster.density.dbscan._MIN_GRID_SAMPLES", 0)
        if kind in ("plain", "far origin", "ties"):  # others may be too wide for a grid
            patch.delattr("gpuclust.cluster.density.dbscan._search")
        assert_array_equal(model.fit_predict(X, sample_weight=weights), by_tree[0])
    assert_array_equal(model.core_sample_indices_, by_tree[1])


@pytest.mark.parametrize("form", ["dense", "csr", "coo", "no diagonal"])
def test_precomputed(form):
    X = np.repeat(noisy_blobs(150, 2)[0], [3] * 10 + [1] * 140, axis=0)
    table = scipy.spatial.distance.cdist(X, X)
    eps = eps_between_distances(table, 0.6)
    graph = radius_neighbors_graph(X, 2 * eps, mode="distance", include_self=form != "no diagonal")
    given = {"dense": table, "coo": graph.tocoo()}.get(form, graph)
    model = DBSCAN(eps, metric="precomputed").fit(given)
    assert_like_scikit_learn(model, table)
    assert model.components_.shape == (len(model.core_sample_indices_), len(X))
    if form != "no diagonal":
        assert_array_equal(model.predict(given), model.labels_)


def test_a_distance_of_exactly_eps_counts(backend):
    X = backend.put(np.c_[np.arange(40) * 3.0, np.arange(40) * 4.0])
    assert host(DBSCAN(5, min_samples=3).fit(X).labels_).tolist() == [0] * 40
    assert host(DBSCAN(np.nextafter(5, 0), min_samples=3).fit(X).labels_).tolist() == [-1] * 40
    bits = np.tril(np.ones((10, 10)))[::3]
    assert DBSCAN(0.3, min_samples=2, metric="hamming").fit_predict(bits).tolist() == [0] * 4


@given(seed=seeds, on_lattice=st.booleans(), eps=st.sampled_from([1.1, 1.5, "auto"]))
def test_row_order_origin_and_unit_do_not_matter(seed, on_lattice, eps):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 14, (150, 2))
    X = X.round() if on_lattice else X
    order, unit = rng.permutation(len(X)), 2.0 ** rng.integers(-70, 70)
    labels = DBSCAN(eps).fit_predict(X)
    moved = DBSCAN(eps if eps == "auto" else eps * unit).fit_predict((X[order] + 1e4) * unit)
    assert_same_clusters(moved, labels[order])


@pytest.mark.parametrize("min_count", [0, 1])
def test_weights_equal_repeated_rows(min_count):
    X = noisy_blobs(200, 2)[0]
    counts = np.random.default_rng(0).integers(min_count, 4, size=len(X))
    weighted = DBSCAN().fit(X, sample_weight=counts)
    repeated = DBSCAN().fit(np.repeat(X, counts, axis=0))
    assert weighted.eps_ == repeated.eps_
    if min_count:  # as in scikit-learn, a row of weight 0 can still be a core row
        assert_array_equal(np.repeat(weighted.labels_, counts), repeated.labels_)


def test_fractional_weights_add_up():
    model = DBSCAN(1).fit(np.linspace(0, 1, 50)[:, None], sample_weight=np.full(50, 0.1))
    assert len(model.core_sample_indices_) == 50


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
@pytest.mark.parametrize("fill", [None, 1e20])
def test_automatic_eps_finds_noisy_shapes(unit, fill):
    moons, truth = make_moons(2000, noise=0.05, random_state=0)
    X = unit * np.r_[moons, np.random.default_rng(0).uniform(-1.5, 2.5, (100, 2))]
    if fill:
        X[-10:, 0] = fill * np.arange(1, 11)
    assert adjusted_rand_score(np.r_[truth, [-1] * 100], DBSCAN().fit_predict(X)) > 0.93


@pytest.mark.parametrize("name", ["hepta", "lsun", "atom", "spiral"])
def test_automatic_eps_on_public_sets(public_table, name):
    table = public_table(f"{name}.csv.gz")
    assert adjusted_rand_score(table[:, -1], DBSCAN().fit_predict(table[:, :-1])) > 0.98


def test_equal_rows_and_few_rows():
    assert DBSCAN().fit_predict(np.ones((9, 2))).tolist() == [0] * 9
    assert DBSCAN().fit_predict(np.repeat([[0], [7]], 5, axis=0)).tolist() == [0] * 5 + [1] * 5
    nothing = DBSCAN(1).fit([[0.0], [1.0]])
    assert nothing.labels_.tolist() == nothing.predict([[0], [1]]).tolist() == [-1, -1]
    assert DBSCAN(1, min_samples=1).fit_predict([[3.0]]).tolist() == [0]
    assert DBSCAN().fit_predict([[0.0], [1.0]]).tolist() == [-1, -1]


def test_automatic_eps_sees_through_repeated_rows():
    X, truth = noisy_blobs(300, 2)
    labels = DBSCAN().fit_predict(np.repeat(X[truth >= 0], 5, axis=0))
    assert adjusted_rand_score(labels[::5], truth[truth >= 0]) > 0.9


@pytest.mark.parametrize("seed", [7, 27, 30])
def test_estimated_variances_do_not_depend_on_row_order(seed):
    X = np.round(np.random.default_rng(seed).normal(size=(300, 2)) * 6)
    model = DBSCAN(0.25, metric="seuclidean")
    assert_same_clusters(model.fit_predict(X[::-1])[::-1], model.fit_predict(X))


def test_a_large_eps_stores_no_neighbours():
    X = np.random.default_rng(0).random((30_000, 2))
    model = DBSCAN(0.5, min_samples=1000).fit(X[:3000])
    tracemalloc.start()
    labels = model.fit_predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not labels.any()
    assert peak < 500 * len(X)  # lists would take 8 bytes for each of some 14,000 neighbours


def test_new_rows_are_measured_with_the_variances_of_the_fit():
    X = noisy_blobs(300, 2)[0] * [1, 1000]
    model = DBSCAN(0.2, metric="seuclidean").fit(X)
    assert_array_equal(model.predict(np.r_[X[:50], [[1e6, 0]]])[:50], model.labels_[:50])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eps": 0}, "eps"),
        ({"eps": "knee"}, "eps"),
        ({"min_samples": 0}, "min_samples"),
        ({"metric": "nearness"}, "metric"),
        ({"p": 3}, "p belongs to"),
        ({"algorithm": "grid"}, "algorithm"),
        ({"metric": "precomputed"}, "square|Negative"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        DBSCAN(**options).fit(noisy_blobs(30, 2)[0])
