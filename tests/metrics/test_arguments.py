"""Every argument of an index is obeyed or refused."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpuclust import metrics
from tests.support import hard_table, host

OF_TABLES = [metrics.silhouette_score, metrics.silhouette_samples, metrics.dunn_score]
X = hard_table("plain", (20, 3), float)
LABELS = np.arange(20) % 3


@pytest.mark.parametrize(
    "index", [*OF_TABLES, metrics.davies_bouldin_score, metrics.cluster_geometry]
)
def test_weights_are_refused_where_they_would_be_ignored(index):
    with pytest.raises(TypeError, match="sample_weight"):
        index(X, LABELS, sample_weight=np.arange(20))


@pytest.mark.parametrize("index", OF_TABLES)
def test_options_of_the_metric_are_obeyed_or_refused(index):
    table = cdist(X, X, "minkowski", p=3)
    want = index(table, LABELS, metric="precomputed")
    assert index(X, LABELS, metric="minkowski", p=3) == pytest.approx(want)
    with pytest.raises(ValueError, match="p belongs"):
        index(table, LABELS, metric="precomputed", p=3)


def test_a_sample_does_not_hide_that_a_table_is_not_square():
    with pytest.raises(ValueError, match="square"):
        metrics.silhouette_score(np.ones((20, 30)), LABELS, metric="precomputed", sample_size=9)


@pytest.mark.parametrize("index", OF_TABLES)
def test_rounding_below_zero_is_zero(backend, index):
    rows = np.r_[X[:-1], X[:1]]  # equal rows in different clusters
    table = cdist(rows, rows)
    got = index(backend.put(np.where(table == 0, -2e-16, table)), LABELS, metric="precomputed")
    want = index(table, LABELS, metric="precomputed")
    assert host(got) == pytest.approx(want, rel=1e-9, abs=0)
