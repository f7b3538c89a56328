import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from benchmarks.data import make_table
from gpuclust._ops.nearest import NearestCache, nearest
from tests.support import HARD_TABLES, hard_table, host, seeds, squares

pytestmark = pytest.mark.triton


def assert_nearest(labels, X, centres):
    """Assert the lowest index of smallest distance, as far as float64 itself can tell."""
    labels = host(labels)
    table = squares(X, centres)
    assert labels.dtype == np.int32
    chosen = table[np.arange(len(X)), labels]
    smallest = table.min(axis=1)
    assert np.all(chosen <= smallest * (1 + 1e-13))
    if np.array_equal(X, np.round(X)) and np.array_equal(centres, np.round(centres)):
        small = smallest < 2**50
        assert_array_equal(labels[small], table.argmin(axis=1)[small])


def assert_nearest_in_repeated_calls(backend, X, centres):
    """Assert it of several calls, as on the CPU only the later ones use bounds."""
    rows = backend.put(X)
    points = backend.put(centres)
    cache = NearestCache()
    for _ in range(4 if backend.name == "numpy" else 1):
        assert_nearest(nearest(rows, points, cache), X, centres)


@pytest.mark.parametrize("kind", HARD_TABLES)
@pytest.mark.parametrize(("n_features", "n_clusters"), [(3, 21), (70, 75)])
def test_matches_brute_force(backend, dtype, kind, n_features, n_clusters):
    X = hard_table(kind, (300 + n_clusters, n_features), dtype)
    X, centres = X[n_clusters:], X[:n_clusters]
    assert_nearest_in_repeated_calls(backend, X, centres)


@pytest.mark.parametrize(
    ("n_samples", "n_features", "n_clusters"),
    [
        (1, 1, 1),
        (1, 40, 300),
        (33, 1, 7),
        (129, 16, 9),
        (2100, 17, 3),
        (65, 135 if os.environ.get("TRITON_INTERPRET") else 1031, 70),
        (70, 8, 600),
    ],
)
def test_awkward_shapes(backend, dtype, n_samples, n_features, n_clusters):
    X = hard_table("plain", (n_samples, n_features), dtype)
    centres = hard_table("plain", (n_clusters, n_features), dtype, 1)
    assert_nearest_in_repeated_calls(backend, X, centres)


@pytest.mark.parametrize("n_features", [2, 70])
def test_samples_very_near_the_boundary(backend, dtype, n_features):
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((2, n_features)).astype(dtype)
    fractions = 0.5 + rng.choice([-1, 1], (400, 1)) * np.logspace(-9, -2, 400)[:, None]
    X = (fractions * centres[0] + (1 - fractions) * centres[1]).astype(dtype)
    assert_nearest_in_repeated_calls(backend, X, centres)


@given(seeds, st.sampled_from(list(HARD_TABLES)), st.sampled_from([1, 5, 19, 33, 130]))
def test_bounds_never_change_a_label(backend, dtype, seed, kind, n_features):
    rng = np.random.default_rng(seed)
    X = hard_table(kind, (200, n_features), dtype, seed)
    on_device = backend.put(X)
    cache = NearestCache()
    centres = X[: rng.integers(1, 150)].copy()
    for step in (0, 1e-6, 1e-3, 0.02, 0, 0.3, 1e-2, 1, 1e-2):
        moving = rng.random(len(centres)) < rng.choice([0.05, 1])
        centres[moving] += step * (X[rng.integers(len(X), size=moving.sum())] - centres[moving])
        assert_nearest(nearest(on_device, backend.put(centres), cache), X, centres)
    assert_nearest(nearest(on_device, backend.put(X[:160]), cache), X, X[:160])


@pytest.mark.parametrize(("kind", "n_features"), [("tight", 32), ("cities", 2), ("incomes", 11)])
def test_small_clusters_far_apart_through_lloyds_steps(backend, dtype, kind, n_features):
    X = make_table(kind, 256, n_features, 0, dtype)
    on_device = backend.put(X)
    centres = X[:40]
    cache = NearestCache()
    for _ in range(4):
        labels = host(nearest(on_device, backend.put(centres), cache))
        assert_nearest(labels, X, centres)
        centres = np.array([X[labels == j].mean(axis=0) for j in np.unique(labels)])


@pytest.mark.parametrize("n_features", [2, 20])
@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e100), (1e-90, 1e-100)])
def test_float64_that_float32_cannot_hold(backend, n_features, offset, unit):
    X = offset + unit * hard_table("plain", (200, n_features), float)
    assert_nearest_in_repeated_calls(backend, X[30:], X[:30])
