"""The operations that map each row by itself: projection and L2 normalisation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from gpuclust._ops.distances import COSINE, distances
from gpuclust._ops.normalize import cosine_coordinates, l2_normalize
from gpuclust._ops.projection import project
from tests.support import hard_table, host


@pytest.mark.parametrize("n_features", [1, 5, 37])
def test_l2_normalize_in_any_unit(backend, dtype, n_features):
    limits = np.finfo(dtype)
    X = hard_table("plain", (4, n_features), float)
    units = np.array([[1], [0], [limits.max / 8], [limits.smallest_normal * 64]], float)
    expected = np.where(units > 0, X / np.linalg.norm(X, axis=1, keepdims=True), 0)
    actual = host(l2_normalize(backend.put((X * units).astype(dtype))))
    assert actual.dtype == dtype
    assert_allclose(actual, expected, atol=8 * limits.eps)


def test_the_cosine_metric_on_normalised_rows_is_the_cosine_distance(backend, dtype):
    X = hard_table("plain", (20, 5), dtype)
    normalized = l2_normalize(backend.put(X))
    actual = host(distances(normalized, normalized, COSINE))
    assert_allclose(actual, cdist(X, X, "cosine"), atol=16 * np.finfo(dtype).eps)


def test_cosine_coordinates_put_a_row_of_zeros_at_distance_one(backend, dtype):
    X = hard_table("plain", (20, 5), dtype)
    expected = cdist(X, X, "cosine")
    X[0] = 0
    expected[0, 1:] = expected[1:, 0] = 1
    origin = backend.put(np.full(6, 0.25))
    X = backend.put(X)
    coordinates = cosine_coordinates(X, origin, X.dtype, X.size)
    actual = host(distances(coordinates, coordinates, COSINE))
    assert_allclose(actual, expected, atol=16 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("n_samples", "n_features", "n_components"), [(1, 1, 1), (77, 19, 9)])
def test_projection(backend, dtype, n_samples, n_features, n_components):
    X = hard_table("far origin", (n_samples, n_features), dtype)
    axes = hard_table("plain", (n_components, n_features), dtype)
    actual = host(project(*map(backend.put, (X, X[-1], axes))))
    assert_allclose(actual, (X.astype(float) - X[-1]) @ axes.T, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("n_features", "n_components"), [(1, 1), (3, 70), (70, 3)])
def test_projection_with_a_shift(backend, dtype, n_features, n_components):
    X = hard_table("far origin", (99, n_features), dtype)
    axes = hard_table("plain", (n_components, n_features), dtype)
    shift = np.arange(n_components, dtype=dtype)
    actual = host(project(*map(backend.put, (X, X[0], axes, shift))))
    expected = (X.astype(float) - X[0]) @ axes.T + shift
    assert_allclose(actual, expected, atol=1e3 * np.finfo(dtype).eps)
