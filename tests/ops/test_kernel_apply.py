"""Under every metric, the table of distances and its reductions agree with SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from gpuclust._ops.distances import EUCLIDEAN, Metric, distances
from gpuclust._ops.kernel_apply import kernel_apply, label_reductions
from tests.support import hard_table, host

pytestmark = pytest.mark.triton

REFERENCES = {
    EUCLIDEAN: cdist,
    Metric(finish="decay", scale=0.03): lambda X, Y: np.exp(-0.03 * cdist(X, Y, "sqeuclidean")),
    Metric("absolute"): lambda X, Y: cdist(X, Y, "cityblock"),
    Metric("maximum", scale=2): lambda X, Y: 2 * cdist(X, Y, "chebyshev"),
    Metric("power", p=3.5): lambda X, Y: cdist(X, Y, "minkowski", p=3.5),
    Metric("unequal"): lambda X, Y: X.shape[1] * cdist(X, Y, "hamming"),
    Metric("canberra"): lambda X, Y: cdist(X, Y, "canberra"),
    Metric("bray_curtis"): lambda X, Y: np.nan_to_num(cdist(X, Y, "braycurtis")),
    Metric("jaccard"): lambda X, Y: cdist(X != 0, Y != 0, "jaccard"),
}


@pytest.mark.parametrize(
    "metric", REFERENCES, ids=lambda metric: f"{metric.accumulator}-{metric.finish}"
)
@pytest.mark.parametrize(
    ("kind", "n_samples", "n_features"), [("tight and apart", 70, 9), ("ties", 1, 2)]
)
def test_tables_and_their_reductions(backend, dtype, metric, kind, n_samples, n_features):
    Y = hard_table(kind, (300, n_features), dtype)
    X = Y[:n_samples]
    table = REFERENCES[metric](X, Y)
    tolerance = 200 * np.finfo(dtype).eps
    X, Y = backend.put(X), backend.put(Y)

    assert_allclose(host(distances(X, Y, metric)), table, rtol=tolerance)

    V = hard_table("plain", (300, 11), dtype, seed=1)
    product = host(kernel_apply(X, Y, backend.put(V), metric))
    assert np.all(np.abs(product - table @ V) <= tolerance * (table @ np.abs(V)))

    starts = np.array([0, 1, 9, 256, 270, 300])
    expected = [ufunc.reduceat(table.T, starts[:-1]) for ufunc in (np.add, np.minimum, np.maximum)]
    assert_allclose(host(label_reductions(X, Y, starts, metric)), expected, rtol=tolerance)
