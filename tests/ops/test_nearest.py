import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from benchmarks.data import make_table
from gpuclust._ops.nearest import nearest
from tests.support import HARD_TABLES, hard_table, host, seeds, squares

pytestmark = pytest.mark.triton


def assert_nearest(labels, X, centres):
    """The lowest index of least distance, short of gaps that float64 itself cannot tell."""
    labels, table = host(labels), squares(X, centres)
    assert labels.dtype == np.int32
    chosen, least = table[np.arange(len(X)), labels], table.min(axis=1)
    assert np.all(chosen <= least * (1 + 1e-13))
    if np.array_equal(X, np.round(X)) and np.array_equal(centres, np.round(centres)):
        small = least < 2**50
        assert_array_equal(labels[small], table.argmin(axis=1)[small])


def assert_nearest_however_often(backend, X, centres):
    """On the CPU, later calls take another road than the first."""
    rows, points, memory = backend.put(X), backend.put(centres), {}
    for _ in range(4 if backend.name == "numpy" else 1):
        assert_nearest(nearest(rows, points, memory), X, centres)


@pytest.mark.parametrize("kind", HARD_TABLES)
@pytest.mark.parametrize(("width", "k"), [(3, 21), (70, 75)])
def test_matches_brute_force(backend, dtype, kind, width, k):
    X = hard_table(kind, (300 + k, width), dtype)
    X, centres = X[k:], X[:k]
    assert_nearest_however_often(backend, X, centres)


@pytest.mark.parametrize(
    ("n", "width", "k"),
    [
        (1, 1, 1),
        (1, 40, 300),
        (33, 1, 7),
        (129, 16, 9),
        (2100, 17, 3),
        (65, 1031, 70),
        (70, 8, 600),
    ],
)
def test_awkward_shapes(backend, dtype, n, width, k):
    X, centres = hard_table("plain", (n, width), dtype), hard_table("plain", (k, width), dtype, 1)
    assert_nearest_however_often(backend, X, centres)


@pytest.mark.parametrize("width", [2, 70])
def test_rows_a_hair_from_the_boundary(backend, dtype, width):
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((2, width)).astype(dtype)
    shares = 0.5 + rng.choice([-1, 1], (400, 1)) * np.logspace(-9, -2, 400)[:, None]
    X = (shares * centres[0] + (1 - shares) * centres[1]).astype(dtype)
    assert_nearest_however_often(backend, X, centres)


@given(seeds, st.sampled_from(list(HARD_TABLES)), st.sampled_from([1, 5, 19, 33, 130]))
def test_bounds_never_change_a_label(backend, dtype, seed, kind, width):
    rng = np.random.default_rng(seed)
    X = hard_table(kind, (200, width), dtype, seed)
    on_device, memory = backend.put(X), {}
    centres = X[: rng.integers(1, 150)].copy()
    for step in (0, 1e-6, 1e-3, 0.02, 0, 0.3, 1e-2, 1, 1e-2):
        moving = rng.random(len(centres)) < rng.choice([0.05, 1])
        centres[moving] += step * (X[rng.integers(len(X), size=moving.sum())] - centres[moving])
        assert_nearest(nearest(on_device, backend.put(centres), memory), X, centres)
    assert_nearest(nearest(on_device, backend.put(X[:160]), memory), X, X[:160])


@pytest.mark.parametrize(("kind", "width"), [("tight", 32), ("cities", 2), ("incomes", 11)])
def test_small_clusters_far_apart_through_lloyds_steps(backend, dtype, kind, width):
    X = make_table(kind, 256, width, 0, dtype)
    on_device, centres, memory = backend.put(X), X[:40], {}
    for _ in range(4):
        labels = host(nearest(on_device, backend.put(centres), memory))
        assert_nearest(labels, X, centres)
        centres = np.array([X[labels == j].mean(axis=0) for j in np.unique(labels)])


@pytest.mark.parametrize("width", [2, 20])
@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e100), (1e-90, 1e-100)])
def test_float64_that_float32_cannot_hold(backend, width, offset, unit):
    X = offset + unit * hard_table("plain", (200, width), float)
    assert_nearest_however_often(backend, X[30:], X[:30])
