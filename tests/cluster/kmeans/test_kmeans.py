"""What k-means computes, on every backend."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from gpuclust import KMeans
from gpuclust._backend import gpu
from tests.support import (
    HARD_TABLES,
    assert_same_partition,
    blobs,
    hard_table,
    host,
    seeds,
    squares,
)


def assert_consistent(model, X, on_device, weights=1.0):
    table = squares(X, host(model.cluster_centers_))
    assert_array_equal(host(model.labels_), host(model.predict(on_device)))
    assert_allclose(table[np.arange(len(X)), host(model.labels_)], table.min(axis=1), rtol=1e-12)
    assert model.inertia_ == pytest.approx(np.sum(weights * table.min(axis=1)), rel=1e-9, abs=0)


@pytest.mark.triton
@pytest.mark.parametrize("n_features", [4, 45])
def test_follows_scikit_learn_step_for_step(backend, dtype, n_features):
    X = hard_table("plain", (500, n_features), dtype)
    weights = np.random.default_rng(0).random(500)
    options = {"n_clusters": 6, "init": X[:6], "tol": 0}
    peer = cluster.KMeans(**options).fit(X.astype(float), sample_weight=weights)
    on_device = backend.put(X)
    model = KMeans(**options).fit(on_device, sample_weight=weights)

    assert model.n_iter_ == peer.n_iter_
    assert_array_equal(host(model.labels_), peer.labels_)
    assert_allclose(host(model.cluster_centers_), peer.cluster_centers_, atol=1e-6)
    assert host(model.cluster_centers_).dtype == dtype
    assert_allclose(host(model.transform(on_device)), peer.transform(X.astype(float)), rtol=1e-5)
    assert model.score(on_device, sample_weight=weights) == pytest.approx(-peer.inertia_)
    assert_consistent(model, X, on_device, weights)


def test_watermelon(backend, public_table):
    X = public_table("watermelon4.csv")[:, 1:]
    start = X[[5, 11, 23]]
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        one_round = KMeans(3, init=start, max_iter=1).fit(backend.put(X))
    want = [[0.493, 0.207], [0.394, 0.066], [0.602, 0.396]]
    assert_allclose(host(one_round.cluster_centers_), want, atol=6e-4)
    assert KMeans(3, init=start).fit(backend.put(X)).inertia_ == pytest.approx(0.41256725)


@pytest.mark.triton
def test_iris(backend, dtype):
    model = KMeans(3, random_state=0).fit(backend.put(load_iris().data.astype(dtype)))
    assert model.inertia_ == pytest.approx(78.851441)


@pytest.mark.parametrize("kind", [kind for kind in HARD_TABLES if kind != "all equal"])
def test_results_belong_together_on_hard_data(backend, dtype, kind):
    X = hard_table(kind, (400, 22), dtype)
    on_device = backend.put(X)
    model = KMeans(4, random_state=0).fit(on_device)
    assert_consistent(model, X, on_device)
    assert len(set(host(model.labels_))) == 4


def test_float32_far_from_the_origin(backend):
    X, truth = blobs([[0, 0], [8, 0], [0, 8]], 4000, 0.4)
    X = (X + 1e5).astype(np.float32)
    model = KMeans(3, random_state=0).fit(backend.put(X))
    assert_same_partition(model.labels_, truth)
    assert_consistent(model, X, backend.put(X))


def test_long_float32_sums(backend):
    if os.environ.get("TRITON_INTERPRET") == "1" and gpu.has_triton():
        pytest.skip("the interpreter would take hours")
    X = np.tile(np.float32([[0.9], [1.1], [6.9], [7.1]]), (300_000, 1))
    model = KMeans(2, init=[[0], [9]]).fit(backend.put(X))
    assert_allclose(host(model.cluster_centers_), [[1], [7]], rtol=1e-7)
    assert model.inertia_ == pytest.approx(len(X) * 0.01, rel=1e-5)


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize(("distinct", "n_samples"), [(1, 7), (4, 200), (4, 5000)])
def test_fewer_distinct_rows_than_clusters(backend, dtype, init, distinct, n_samples):
    X = hard_table("plain", (distinct, 2), dtype)[np.arange(n_samples) % distinct]
    with pytest.warns(ConvergenceWarning, match=f"only {distinct} distinct rows"):
        model = KMeans(7, init=init, random_state=0).fit(backend.put(X))
    assert_array_equal(host(model.cluster_centers_)[host(model.labels_)], X)
    assert model.inertia_ == 0


@pytest.mark.triton
def test_empty_clusters_are_refilled(backend, dtype):
    X, truth = blobs([[0, 0], [10, 0], [0, 10], [10, 10]], 30, 0.5)
    model = KMeans(4, init=[[0, 0], [0, 0], [900, 900], [900, 900]])
    assert_same_partition(model.fit(backend.put(X.astype(dtype))).labels_, truth)


def test_no_cluster_is_empty_when_iterations_run_out(backend):
    X = np.array([[0.0], [1], [2], [3], [100]])
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = KMeans(3, init=[[1], [60], [900]], max_iter=1).fit(backend.put(X))
    assert len(set(host(model.labels_))) == 3


@pytest.mark.parametrize("k", [1, 9])
def test_one_cluster_and_one_for_each_row(backend, k):
    X = hard_table("plain", (9, 3), float)
    want = 0 if k == 9 else ((X - X.mean(axis=0)) ** 2).sum()
    assert KMeans(k, random_state=0).fit(backend.put(X)).inertia_ == pytest.approx(want)


@pytest.mark.parametrize("n_features", [1, 3, 17, 1031])
def test_any_number_of_features(backend, n_features):
    X, truth = blobs(np.outer([-9, -5, -1], np.ones(n_features)), 37, 0.1)
    model = KMeans(3, random_state=0).fit(backend.put(X.astype(np.float32)))
    assert_same_partition(model.labels_, truth)


def test_seeding_in_rounds_gives_each_far_cluster_one_centre(backend):
    grid = 1e4 * np.indices((12, 12)).reshape(2, -1).T
    X, truth = blobs(grid, 4, 1)
    model = KMeans(len(grid), algorithm="lloyd", random_state=0).fit(backend.put(X))
    assert_same_partition(host(model.labels_), truth)


def test_seeding_finds_a_lone_far_row_among_many(backend):
    X = np.r_[hard_table("plain", (30_000, 2), float), [[1e5, 0]]]
    with pytest.warns(ConvergenceWarning):
        model = KMeans(3, algorithm="lloyd", max_iter=1, tol=0, random_state=0).fit(backend.put(X))
    assert [1e5, 0] in host(model.cluster_centers_).tolist()


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_rows_of_no_weight_attract_no_centre(backend, init):
    X, truth = blobs([[0, 0], [9, 9], [1e9, 0]], 40, 1)
    model = KMeans(2, init=init, random_state=0).fit(backend.put(X), sample_weight=truth < 2)
    assert_same_partition(host(model.labels_)[truth < 2], truth[truth < 2])


def test_cosine_clusters_by_direction_alone(backend, dtype):
    directions, truth = blobs(np.eye(3), 50, 0.1)
    lengths = 10 ** np.random.default_rng(0).uniform(-25, 25, (150, 1))
    X = backend.put((directions * lengths).astype(dtype))
    model = KMeans(3, metric="cosine", random_state=0).fit(X)
    assert_same_partition(model.labels_, truth)

    units = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    sums = np.array([units[host(model.labels_) == j].sum(axis=0) for j in range(3)])
    centres = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    assert_allclose(host(model.cluster_centers_), centres, atol=1e-6)
    assert_allclose(host(model.transform(X)), 1 - units @ centres.T, atol=1e-6)
    assert model.inertia_ == pytest.approx((1 - units @ centres.T).min(axis=1).sum(), rel=1e-5)
    assert model.score(X) == pytest.approx(-model.inertia_)


def test_cosine_rows_that_cancel(backend):
    model = KMeans(1, metric="cosine", random_state=0).fit(backend.put(np.array([[1.0], [-1.0]])))
    assert abs(host(model.cluster_centers_)) == 1


@given(seeds, st.integers(-60, 60), st.integers(-(10**6), 10**6))
def test_origin_and_unit_do_not_matter(backend, seed, power, shift):
    X = np.round(hard_table("plain", (60, 3), float, seed) * 2**20) / 2**20  # shifts exactly
    model = KMeans(4, algorithm="lloyd", random_state=seed)
    labels, inertia = host(model.fit(backend.put(X)).labels_), model.inertia_
    model.fit(backend.put((X + shift) * 2.0**power))
    assert_array_equal(host(model.labels_), labels)
    assert model.inertia_ == pytest.approx(inertia * 4.0**power, rel=1e-8, abs=0)


@given(seeds)
def test_weights_equal_repeated_rows(backend, seed):
    X = hard_table("plain", (50, 3), float, seed)
    counts = np.random.default_rng(seed).integers(4, size=50)
    model = KMeans(4, init=X[counts > 0][:4])
    centres = host(model.fit(backend.put(X), sample_weight=counts).cluster_centers_)
    inertia = model.inertia_
    model.fit(backend.put(np.repeat(X, counts, axis=0)))
    assert_allclose(host(model.cluster_centers_), centres, atol=1e-12)
    assert model.inertia_ == pytest.approx(inertia)
