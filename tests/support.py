"""Inputs with known answers, and float64 brute force."""

import numpy as np
import pytest
from hypothesis import strategies as st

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
