import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import cluster

from gpuclust import KMeans, MiniBatchKMeans
from tests.support import assert_same_partition, blobs, hard_table, host


def test_steps_are_scikit_learns(backend):
    X, weights = hard_table("plain", (300, 4), float), np.linspace(1, 2, 300)
    options = {"n_clusters": 3, "init": X[:3], "reassignment_ratio": 0}
    model, peer = MiniBatchKMeans(**options), cluster.MiniBatchKMeans(**options)
    for part in np.split(np.arange(300), 5):
        model.partial_fit(backend.put(X[part]), sample_weight=weights[part])
        peer.partial_fit(X[part], sample_weight=weights[part])
    assert_allclose(host(model.cluster_centers_), peer.cluster_centers_)
    assert_allclose([model.inertia_, model.n_steps_], [peer.inertia_, peer.n_steps_])


def test_comes_close_to_full_k_means(backend):
    X, truth = blobs(1e5 + 10 * np.indices((4, 4)).reshape(2, -1).T, 1000, 1)
    model = MiniBatchKMeans(16, random_state=0).fit(backend.put(X.astype(np.float32)))
    assert_same_partition(model.labels_, truth)
    assert model.inertia_ < 1.01 * KMeans(16, random_state=0).fit(X).inertia_


def test_an_idle_centre_is_put_to_use(backend):
    X, truth = blobs([[0, 0], [50, 0]], 50, 1)
    model = MiniBatchKMeans(2, init=[[20, 0], [0, 900]], random_state=0).fit(backend.put(X))
    assert_same_partition(model.labels_, truth)


@pytest.mark.parametrize("given", [False, True])
def test_batches_that_miss_most_centres_do_not_undo_a_good_start(given):
    centres = 30 * np.indices((15, 20)).reshape(2, -1).T
    X, truth = blobs(centres, 12, 1)
    model = MiniBatchKMeans(
        300, init=centres if given else "k-means++", batch_size=128, random_state=0
    )
    assert_same_partition(model.fit_predict(X), truth)
    assert model.inertia_ < 1.1 * ((X - centres[truth]) ** 2).sum()


@pytest.mark.parametrize("n_first", [50, 5000])
def test_a_first_batch_of_any_size_counts_once(n_first):
    rng = np.random.default_rng(0)
    batches = rng.random((n_first, 2)), 7 + rng.random((300, 2))
    model = MiniBatchKMeans(1, random_state=0).partial_fit(batches[0]).partial_fit(batches[1])
    np.testing.assert_allclose(model.cluster_centers_[0], np.concatenate(batches).mean(axis=0))


@pytest.mark.parametrize("batch_size", [7, 64, 500])
def test_max_iter_bounds_the_rows_drawn(batch_size):
    model = MiniBatchKMeans(3, batch_size=batch_size, max_iter=4, max_no_improvement=None)
    model.fit(np.random.default_rng(0).random((90, 2)))
    assert model.n_iter_ == 4
    assert model.n_steps_ == 4 * 90 // min(batch_size, 90)


def test_a_fit_without_labels_drops_those_of_the_last():
    X = np.random.default_rng(0).random((90, 2))
    model = MiniBatchKMeans(3, random_state=0).fit(X).set_params(compute_labels=False).fit(X[:30])
    assert not hasattr(model, "labels_")
    assert not hasattr(model, "inertia_")


def test_a_stream_cannot_change_its_number_of_clusters():
    X = np.random.default_rng(0).random((90, 2))
    with pytest.raises(ValueError, match="earlier batches"):
        MiniBatchKMeans(3).partial_fit(X).set_params(n_clusters=4).partial_fit(X)


def test_a_batch_that_moves_nothing_does_not_end_the_fit():
    X = np.repeat([[0.0], [1], [10], [11]], 50, axis=0)
    model = MiniBatchKMeans(2, init=[[0], [10]], batch_size=2, max_no_improvement=None, max_iter=4)
    centres = model.set_params(random_state=0).fit(X).cluster_centers_
    np.testing.assert_allclose(centres.ravel(), [0.5, 10.5], atol=0.05)


def test_a_batch_of_no_weight_does_not_end_the_fit():
    X, weights = np.arange(400.0)[:, None], np.arange(400) % 40 == 0
    model = MiniBatchKMeans(1, init=[[0]], batch_size=8, tol=1e-9, random_state=0)
    centres = model.fit(X, sample_weight=weights).cluster_centers_
    assert centres[0, 0] == pytest.approx(X[weights].mean(), abs=25)
