import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from gpuclust._ops.distances import EUCLIDEAN, Metric, distances
from gpuclust._ops.kernel_apply import kernel_apply, label_reductions
from gpuclust._ops.projection import project
from tests.support import hard_table, host

pytestmark = pytest.mark.triton

GAUGES = {
    EUCLIDEAN: cdist,
    Metric(finish="decay", scale=0.03): lambda X, Y: np.exp(-0.03 * cdist(X, Y, "sqeuclidean")),
    Metric("absolute"): lambda X, Y: cdist(X, Y, "cityblock"),
    Metric("maximum", scale=2): lambda X, Y: 2 * cdist(X, Y, "chebyshev"),
    Metric("power", p=3.5): lambda X, Y: cdist(X, Y, "minkowski", p=3.5),
    Metric("unequal"): lambda X, Y: X.shape[1] * cdist(X, Y, "hamming"),
}


@pytest.mark.parametrize(
    "metric", GAUGES, ids=lambda metric: f"{metric.accumulator}-{metric.finish}"
)
@pytest.mark.parametrize(("kind", "n", "width"), [("tight and apart", 70, 9), ("ties", 1, 2)])
def test_tables_and_their_reductions(backend, dtype, metric, kind, n, width):
    Y, V = hard_table(kind, (300, width), dtype), hard_table("plain", (300, 11), dtype, 1)
    table, starts = GAUGES[metric](Y[:n], Y), np.array([0, 1, 9, 256, 270, 300])
    rows, columns, close = backend.put(Y[:n]), backend.put(Y), 200 * np.finfo(dtype).eps

    assert_allclose(host(distances(rows, columns, metric)), table, rtol=close)
    product = host(kernel_apply(rows, columns, backend.put(V), metric))
    assert np.all(np.abs(product - table @ V) <= close * (table @ np.abs(V)))
    want = [f.reduceat(table.T, starts[:-1]) for f in (np.add, np.minimum, np.maximum)]
    assert_allclose(host(label_reductions(rows, columns, starts, metric)), want, rtol=close)


@pytest.mark.parametrize(("n", "width", "count"), [(1, 1, 1), (77, 19, 9)])
def test_project(backend, dtype, n, width, count):
    X, axes = (
        hard_table("far origin", (n, width), dtype),
        hard_table("plain", (count, width), dtype),
    )
    scores = project(*map(backend.put, (X, X[-1], axes)))
    assert_allclose(
        host(scores), (X - X[-1].astype(float)) @ axes.T, atol=200 * np.finfo(dtype).eps
    )
