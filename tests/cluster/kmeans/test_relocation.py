"""The default finds every cluster, whatever the seed."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust import KMeans
from tests.support import assert_same_partition, blobs

LEAST_KNOWN_ERRORS = {
    "s1": 8.917616e12,
    "s3": 1.688957e13,
    "a1": 1.214626e10,
    "a3": 2.893742e10,
    "unbalance": 2.144921e11,
    "d31": 3393.257,
}


def fits_with_one_centre_each(X, truth, n_seeds):
    """The fits of centroid index 0."""
    true_centres = np.array([X[truth == label].mean(axis=0) for label in np.unique(truth)])
    k = len(true_centres)
    for seed in range(n_seeds):
        model = KMeans(k, random_state=seed).fit(X)
        distances = cdist(true_centres, model.cluster_centers_)
        if len(set(distances.argmin(axis=0))) == len(set(distances.argmin(axis=1))) == k:
            yield model


@pytest.mark.parametrize("name", LEAST_KNOWN_ERRORS)
def test_public_sets(public_table, name):
    table = public_table(f"{name}.csv.gz")
    errors = [fit.inertia_ for fit in fits_with_one_centre_each(table[:, :-1], table[:, -1], 20)]
    assert len(errors) >= 19
    assert errors == pytest.approx([LEAST_KNOWN_ERRORS[name]] * len(errors), rel=2e-4)


@pytest.mark.parametrize("layout", ["grid", "curve"])
def test_a_hundred_touching_clusters(layout):
    steps = np.arange(100)
    centres = np.c_[divmod(steps, 10)] if layout == "grid" else np.c_[steps, 8 * np.sin(steps / 8)]
    assert len(list(fits_with_one_centre_each(*blobs(centres, 1000, 0.2), n_seeds=5))) == 5


def test_recovers_from_a_start_inside_one_cluster(backend):
    X, truth = blobs(100 * np.indices((3, 3, 3)).reshape(3, -1).T, 20, 1)
    model = KMeans(27, init=lambda *_, **__: X[truth == 0][np.arange(27) % 20], random_state=0)
    assert_same_partition(model.fit(backend.put(X)).labels_, truth)


@pytest.mark.parametrize("seed", range(3))
def test_the_coreset_keeps_a_tiny_cluster(seed):
    centres = np.array([[0, 0], [0, 900], [900, 0], [900, 900], [400, 400]])
    truth = np.r_[np.arange(100_000) % 4, [4] * 3]
    X = centres[truth] + np.random.default_rng(seed).standard_normal((len(truth), 2))
    assert_same_partition(KMeans(5, random_state=seed).fit_predict(X), truth)
