import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from gpuclust import FuzzyCMeans
from tests.support import assert_same_partition, blobs, hard_table, host, squares


def textbook_memberships(X, centres, m):
    odds = (1 / squares(X, centres)) ** (1 / (m - 1))
    return odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.triton
@pytest.mark.parametrize("m", [1.3, 2, 60])
def test_one_step_is_the_textbook_step(backend, dtype, m):
    X, weights = hard_table("plain", (103, 5), dtype), np.random.default_rng(0).random(100)
    X, start, rows = X[3:], X[:3], backend.put(X[3:])
    with pytest.warns(ConvergenceWarning):
        model = FuzzyCMeans(3, m, init=start, max_iter=1).fit(rows, sample_weight=weights)
    pulls = weights[:, None] * textbook_memberships(X, start, m) ** m
    centres = pulls.T @ X / pulls.sum(axis=0)[:, None]
    u = textbook_memberships(X, centres, m)
    assert_allclose(host(model.cluster_centers_), centres, atol=1e-6)
    assert_allclose(host(model.predict_proba(rows)), u, atol=1e-5)
    assert_array_equal(host(model.labels_), u.argmax(axis=1))
    objective = weights @ (u**m * squares(X, centres)).sum(axis=1)
    assert model.objective_ == pytest.approx(objective, rel=1e-5, abs=0)
    assert model.score(rows, sample_weight=weights) == pytest.approx(-objective, rel=1e-5, abs=0)
    assert model.partition_coefficient_ == pytest.approx(np.average((u**2).sum(1), weights=weights))


def test_iris(backend):
    model = FuzzyCMeans(3, random_state=0).fit(backend.put(load_iris().data))
    assert model.objective_ == pytest.approx(60.505711, abs=1e-6)


@pytest.mark.parametrize("unit", [1e-25, 1, 1e25])
def test_a_fuzzifier_near_one_is_crisp_in_any_unit(backend, dtype, unit):
    X, truth = blobs([[0, 0], [9, 9]], 60, 1)
    rows = backend.put((X * unit).astype(dtype))
    model = FuzzyCMeans(2, m=1.001, random_state=0).fit(rows)
    assert host(model.predict_proba(rows)).max(axis=1).min() == 1
    means = np.array([X[truth == label].mean(axis=0) for label in range(2)])
    assert_allclose(
        host(model.cluster_centers_)[host(model.labels_)] / unit, means[truth], atol=1e-5
    )


def test_rows_on_a_centre_belong_to_it_alone(backend, dtype):
    X = np.tile(np.eye(3, dtype=dtype), (5, 1))
    model = FuzzyCMeans(3, init=X[:3]).fit(backend.put(X))
    assert_array_equal(host(model.predict_proba(backend.put(X))), X)
    assert (model.objective_, model.partition_coefficient_) == (0, 1)


@pytest.mark.parametrize("each", [25, 1000])
def test_centres_do_not_collapse(each):
    X, truth = blobs(np.random.default_rng(5).uniform(-50, 50, (20, 16)), each, 0.2)
    assert_same_partition(FuzzyCMeans(20, random_state=0).fit_predict(X), truth)


@pytest.mark.parametrize("m", [1, 0.5, np.inf, 1e4, "2"])
def test_impossible_fuzzifiers(m):
    with pytest.raises(ValueError, match="m must be"):
        FuzzyCMeans(2, m).fit(np.eye(3))
