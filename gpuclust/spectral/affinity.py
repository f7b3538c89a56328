"""How alike two rows are: neighbour graphs, and the width of the RBF kernel."""

import math

import numpy as np
from scipy.sparse import csr_array

from gpuclust._backend import Array, as_float64, constant, namespace
from gpuclust._checks import real_number
from gpuclust._ops.duplicates import distinct_rows
from gpuclust._ops.neighbours import Rules, neighbours

_SCALE_RANK = 4
_NARROWING = 2.0
_FIRM_RANK, _FIRM_WEIGHT = 5, 0.01
_LEAST_WEIGHT = 1e-4
_WIDTH_SAMPLE = 2000


def connectivity_graph(X: Array, n_neighbors: int) -> Array:
    """1 between mutual neighbours and 1/2 between one-sided ones. A row counts as its own first."""
    indexes, squares = _nearest(X, n_neighbors - 1)
    return _symmetric(indexes, np.ones_like(squares))


def locally_scaled_graph(X: Array, n_neighbors: int) -> Array:
    """exp(-c d^2 / (s_i s_j)) between neighbours, where s is a row's distance to a near neighbour.

    This is Zelnik-Manor and Perona's kernel (2004) at a narrower width, which parts shapes that
    come close. The rows must be distinct.
    """
    indexes, squares = _nearest(X, n_neighbors)
    scales = np.sqrt(np.maximum(squares[:, min(_SCALE_RANK, squares.shape[1]) - 1], 1e-300))
    with np.errstate(all="ignore"):
        weights = np.exp(-_NARROWING * squares / scales[:, None] / scales[indexes])
    # A few outliers must not come loose, or each would take an eigenvector for itself.
    weights[:, :_FIRM_RANK] = np.maximum(weights[:, :_FIRM_RANK], _FIRM_WEIGHT)
    return _symmetric(indexes, np.maximum(weights, _LEAST_WEIGHT))


def resolve_gamma(gamma: float | str, X: Array) -> float:
    """For "auto", one over the median squared distance to the sqrt(m)-th neighbour among m rows."""
    if gamma != "auto":
        return real_number("gamma", gamma)
    xp = namespace(X)
    chosen = np.random.default_rng(0).permutation(X.shape[0])[:_WIDTH_SAMPLE]
    sample = xp.take(X, constant(chosen, X), axis=0)
    sample = xp.take(sample, constant(distinct_rows(sample).rows, X), axis=0)
    if sample.shape[0] == 1:
        return 1.0
    return float(1 / np.median(_nearest(as_float64(sample), math.isqrt(sample.shape[0]))[1][:, -1]))


def _nearest(X: Array, count: int) -> tuple[Array, Array]:
    return neighbours(X, np.arange(X.shape[0]), max(min(count, X.shape[0] - 1), 1), Rules())


def _symmetric(indexes: Array, weights: Array) -> Array:
    n_rows, count = indexes.shape
    if n_rows == 1:
        return csr_array((1, 1))
    starts = np.arange(
        0, indexes.size + 1, count, dtype=np.int32 if indexes.size < 2**30 else np.int64
    )
    half = csr_array((weights.ravel() / 2, indexes.ravel(), starts), shape=(n_rows, n_rows))
    return (half + half.T).tocsr()
