"""Inputs with known answers, and float64 brute force."""

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics.pairwise import haversine_distances

from gpuclust._backend import to_host
from gpuclust.cluster.kmeans.fuzzy import Memberships
from gpuclust.mixture.em import BayesRule

host = to_host
seeds = st.integers(0, 2**32 - 1)


class OptionalModule:
    """Skips a test that uses it if it is not installed, as on a bare GPU machine."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_") or attribute == "pytestmark":  # pytest looks for these
            raise AttributeError(attribute)
        return getattr(pytest.importorskip(self._name), attribute)


pd, pl, dask, da = map(OptionalModule, ("pandas", "polars", "dask", "dask.array"))


def squares(X, Y):
    X, Y = np.asarray(X, float), np.asarray(Y, float)
    return np.stack([((X - y) ** 2).sum(axis=1) for y in Y], axis=1)


def blobs(centres, each, spread, seed=0):
    """Shuffled Gaussian blobs and their true labels."""
    rng, centres = np.random.default_rng(seed), np.asarray(centres, float)
    truth = rng.permutation(np.repeat(np.arange(len(centres)), each))
    return centres[truth] + spread * rng.standard_normal((len(truth), centres.shape[1])), truth


def assert_same_partition(labels, truth):
    labels, truth = host(labels).tolist(), host(truth).tolist()
    assert len(set(labels)) == len(set(truth)) == len(set(zip(labels, truth, strict=True)))


def assert_same_clusters(labels, truth):
    """Assert the same noise, and the same partition of the rest."""
    assert np.array_equal(host(labels) < 0, host(truth) < 0)
    assert_same_partition(labels, truth)


def noisy_blobs(n_samples, n_features):
    """Three shuffled blobs with a tenth of the rows strewn about them, labelled -1."""
    rng = np.random.default_rng(0)
    centres = np.zeros((3, n_features))
    centres[:, :2] = [[0, 0], [9, 0], [4, 8]]
    truth = rng.permutation(
        np.r_[np.arange(n_samples - n_samples // 10) % 3, [-1] * (n_samples // 10)]
    )
    X = centres[truth] + rng.standard_normal((n_samples, n_features))
    X[truth < 0] = rng.uniform(-6, 14, X[truth < 0].shape)
    return X, truth


def rows_for(metric, n_samples):
    """Return rows that suit a metric, its options, and their table by SciPy or scikit-learn."""
    X = noisy_blobs(n_samples, 2 if metric == "haversine" else 6)[0] + 7
    options = {"p": 3} if metric == "minkowski" else {}
    if metric == "haversine":
        return X / 20, options, haversine_distances(X / 20)
    if metric in ("hamming", "jaccard"):
        X = np.float64(noisy_blobs(n_samples, 14)[0] > 0.5)
    if metric == "precomputed":
        return cdist(X, X), options, cdist(X, X)
    name = {"l1": "cityblock", "manhattan": "cityblock", "l2": "euclidean"}.get(metric, metric)
    return X, options, squareform(pdist(X, name, **options))


def _with_outliers(rng, shape):
    X = rng.standard_normal(shape)
    X[::37] *= 1e30
    return X


# Each defeats a different shortcut: the expansion, a low-precision filter, or float32's range.
HARD_TABLES = {
    "plain": lambda rng, shape: rng.standard_normal(shape),
    "far origin": lambda rng, shape: rng.standard_normal(shape) + 1e5,
    "tight and apart": lambda rng, shape: (
        rng.standard_normal(shape) + 1e5 * rng.integers(3, size=(shape[0], 1))
    ),
    "one wide column": lambda rng, shape: (
        rng.standard_normal(shape) * np.r_[1e4, [1] * (shape[1] - 1)]
    ),
    "ties": lambda rng, shape: rng.integers(3, size=shape),
    "all equal": lambda rng, shape: np.full(shape, 0.1),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "outliers": _with_outliers,
    "tiny unit": lambda rng, shape: 1e-28 * rng.standard_normal(shape),
    "huge unit": lambda rng, shape: 1e28 * rng.standard_normal(shape),
}


def hard_table(kind, shape, dtype, seed=0):
    return HARD_TABLES[kind](np.random.default_rng(seed), shape).astype(dtype)


def assignment_rule(m=None):
    """Return fuzzy c-means' rule for a fuzzifier, and a mixture's for None."""
    return BayesRule() if m is None else Memberships(m)
