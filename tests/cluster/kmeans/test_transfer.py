import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris

from gpuclust import KMeans, ScatterClustering
from gpuclust.cluster.kmeans.transfer import Transfers
from gpuclust.metrics import scatter_criteria
from tests.support import assert_same_partition, blobs, hard_table, host, seeds

IRIS = load_iris().data
invariant_ones = pytest.mark.parametrize("criterion", ["determinant", "invariant"])


def within_of(X, labels, weights):
    means = np.array([np.average(X[labels == j], 0, weights[labels == j]) for j in range(3)])
    return (X - means[labels]).T * weights @ (X - means[labels])


LOSSES = {
    "trace": np.trace,
    "determinant": np.linalg.det,
    "invariant": lambda within: -np.trace(np.linalg.inv(within)),
}


def one_pass(X, labels, weights, criterion):
    """Each row in turn goes where the criterion, worked out afresh, is best."""
    labels = labels.copy()
    for row in range(len(X)):
        if np.sum(labels == labels[row]) > 1:
            options = [np.where(np.arange(len(X)) == row, j, labels) for j in range(3)]
            labels = min(options, key=lambda moved: LOSSES[criterion](within_of(X, moved, weights)))
    return labels


@pytest.mark.parametrize("criterion", LOSSES)
@settings(max_examples=8)
@given(seeds)
def test_a_pass_of_transfers_is_the_plain_one(criterion, seed):
    X, labels = hard_table("plain", (30, 3), float, seed), np.arange(30) % 3
    weights = np.random.default_rng(seed).uniform(0.5, 2, 30)

    def within(means, sizes):
        return X.T * weights @ X - means.T * sizes @ means

    rule = (None if criterion == "trace" else within), criterion == "invariant"
    assert_array_equal(
        Transfers(X, weights, *rule).run(labels, X[:3], max_passes=1).state.labels,
        one_pass(X, labels, weights, criterion),
    )


@settings(max_examples=10)
@given(seeds)
def test_hartigan_ends_where_no_move_helps(seed):
    X = hard_table("plain", (40, 6), float, seed)
    model = KMeans(3, init=X[:3], algorithm="hartigan").fit(X)
    assert model.inertia_ <= KMeans(3, init=X[:3]).fit(X).inertia_ * (1 + 1e-12)
    assert_array_equal(one_pass(X, model.labels_, np.ones(40), "trace"), model.labels_)
    assert_array_equal(model.predict(X), model.labels_)


@invariant_ones
@pytest.mark.parametrize("algorithm", ["transfer", "batch"])
@pytest.mark.parametrize("each", [100, 3000])
def test_parallel_cigars_come_apart(backend, criterion, algorithm, each):
    X, truth = blobs([[0, 0], [0, 12]], each, 1)
    rows = backend.put((X * [100, 1] @ [[1, 1], [-1, 1]]).astype(np.float32))
    model = ScatterClustering(2, criterion, algorithm=algorithm, n_init=2, random_state=0).fit(rows)
    assert_same_partition(model.labels_, truth)
    assert_array_equal(host(model.predict(rows)), host(model.labels_))


@invariant_ones
@settings(max_examples=5)
@given(seeds)
def test_a_linear_change_changes_nothing(criterion, seed):
    X = hard_table("plain", (80, 3), float, seed)
    change = hard_table("plain", (3, 3), float, seed + 1) * [1e-4, 1, 1e4]
    model = ScatterClustering(3, criterion, n_init=3, random_state=0)
    assert_same_partition(model.fit_predict(X), model.fit_predict(X @ change + 7))


@invariant_ones
def test_too_few_rows_for_a_regular_scatter_are_refused(criterion):
    X, model = hard_table("plain", (13, 10), float), ScatterClustering(3, criterion, random_state=0)
    with pytest.raises(ValueError, match="singular for every partition unless there are 13"):
        model.fit(X[:12])
    assert scatter_criteria(X, model.fit_predict(X)).determinant > 0


def test_iris():
    fits = [ScatterClustering(3, random_state=seed).fit(IRIS) for seed in range(10)]
    assert max(scatter_criteria(IRIS, fit.labels_).determinant_ratio for fit in fits) < 0.0224


@pytest.mark.parametrize("criterion", LOSSES)
def test_the_reported_values_belong_to_the_labels(criterion):
    model = ScatterClustering(3, criterion, random_state=0).fit(IRIS)
    assert model.criterion_ == pytest.approx(
        getattr(scatter_criteria(IRIS, model.labels_), criterion)
    )
    assert_allclose(
        model.cluster_centers_, [IRIS[model.labels_ == j].mean(axis=0) for j in range(3)]
    )


@invariant_ones
def test_constant_collinear_and_flag_columns(dtype, criterion):
    model = ScatterClustering(3, criterion, random_state=0)
    padded = np.c_[IRIS, np.full(150, 0.1), IRIS[:, 0] - 3 * IRIS[:, 1]].astype(dtype)
    assert_same_partition(model.fit_predict(padded), model.fit_predict(IRIS))
    flag = np.arange(150) % 2
    assert_same_partition(model.set_params(n_clusters=2).fit_predict(np.c_[IRIS, flag]), flag)
    assert not model.fit_predict(np.ones((5, 2))).any()


@pytest.mark.parametrize("criterion", ["determinant", "invariant"])
def test_equal_rows_have_no_scatter(criterion):
    assert ScatterClustering(2, criterion, random_state=0).fit(np.ones((6, 2))).criterion_ == 0
