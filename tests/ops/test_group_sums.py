import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuclust._ops.group_sums import group_sums
from gpuclust._ops.partition import Partition
from tests.support import HARD_TABLES, hard_table, host, squares

pytestmark = pytest.mark.triton


def brute_force(X, labels, anchors, weights):
    """Return the table, and the sums of magnitudes against which its errors are measured."""
    differences = X - anchors[labels]
    squared_distances = (differences**2).sum(axis=1)
    terms = weights[:, None] * np.c_[differences, np.ones(len(X)), squared_distances]
    magnitudes = terms.copy()
    magnitudes[:, :-2] = (weights * np.sqrt(squared_distances))[:, None]

    def sum_by_label(values):
        return np.array([values[labels == j].sum(axis=0) for j in range(len(anchors))])

    return sum_by_label(terms), sum_by_label(magnitudes)


@pytest.mark.parametrize("kind", HARD_TABLES)
@pytest.mark.parametrize(("n_features", "weighted"), [(1, False), (35, True)])
def test_sums_and_their_changes(backend, dtype, kind, n_features, weighted):
    rng = np.random.default_rng(0)
    X = hard_table(kind, (333, n_features), dtype)
    anchors = X[1:8].astype(float)
    before = rng.integers(-1, 6, 333).astype(np.int32)  # -1 is left out, and group 6 is empty
    after = np.where(rng.random(333) < 0.2, rng.integers(-1, 6, 333), before).astype(np.int32)
    weights = rng.random(333) if weighted else np.ones(333)
    put = backend.put
    given = put(anchors), put(weights) if weighted else None

    sums = group_sums(put(X), put(before), *given)
    expected, magnitudes = brute_force(X, before, anchors, weights)
    assert np.all(np.abs(host(sums.table) - expected) <= 1e-12 * magnitudes)

    sums += group_sums(put(X), put(after), *given, previous=put(before))
    expected, new_magnitudes = brute_force(X, after, anchors, weights)
    assert np.all(np.abs(host(sums.table) - expected) <= 1e-12 * (magnitudes + new_magnitudes))


def test_bad_values_show_in_the_sums(backend, dtype):
    X = np.ones((50, 3), dtype)
    X[7, 1], X[8, 2] = np.nan, np.inf
    labels = np.arange(50, dtype=np.int32) % 3
    with np.errstate(all="ignore"):
        sums = group_sums(backend.put(X), backend.put(labels), backend.put(np.zeros((3, 3))))
    assert not np.isfinite(host(sums.squares)[1:]).any()


def test_running_sums_recover_from_a_passing_outlier(backend, dtype):
    X = hard_table("plain", (3000 if backend.name == "numpy" else 300, 3), dtype)
    X[0] = 1e18
    partition = Partition(backend.put(X), None)
    for far in (-1e6, 1e18, -1e6, 1e18):
        centres = np.array([[1, 1, 1], [-1, -1, -1], [far] * 3], dtype)
        table = squares(X, centres)
        expected = brute_force(X, table.argmin(axis=1), centres.astype(float), np.ones(len(X)))[0]
        assert_allclose(host(partition.sums(backend.put(centres)).table), expected, rtol=1e-9)


def test_float64_keeps_the_digits_of_a_narrow_column_beside_a_wide_one(backend):
    X = hard_table("plain", (500, 2), float) * [1e12, 1] + [0, 3]
    labels = np.zeros(500, np.int32)
    anchors = np.zeros((1, 2))
    sums = group_sums(*map(backend.put, (X, labels, anchors)))
    assert host(sums.offsets)[0, 1] == pytest.approx(math.fsum(X[:, 1]), rel=1e-14)
