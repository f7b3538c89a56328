"""The affinity matrix W as an operator: an RBF kernel, a stored table or a sparse graph."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array

from gpuclust._backend import Array, as_float64, constant, namespace, read_scalars
from gpuclust._core.validation import check_real
from gpuclust._linalg.eigensolver import MAX_DENSE_SIZE, Operator
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import Metric, distances
from gpuclust._ops.duplicates import distinct_rows
from gpuclust._ops.kernel_apply import kernel_apply
from gpuclust._ops.sparse_product import sparse_product
from gpuclust.cluster.spectral.graphs import nearest_neighbours

# These change results.
_PRODUCT_NOISE = 32  # the rounding error allowed for a product's long sums, in units of eps
_GRAPH_EPS = 2.0**-40  # nearer than that to a repeated eigenvalue is as good as on it
_GAMMA_SAMPLE_SIZE = 2000  # enough rows for a steady median, and few enough to compare all pairs

# These change only speed. Reading a small kernel matrix of wide rows is faster than computing it
# for every product.
_MAX_STORED_BYTES = 1 << 28
_MIN_FEATURES_TO_STORE = 48


class Affinity(NamedTuple):
    """A symmetric matrix W of shape (n_nodes, n_nodes), by its products."""

    operator: Operator
    diagonal: Array | float  # (n_nodes, 1), or one value for all
    graph: Array = None  # W without its diagonal, if it is sparse
    min_degree: float = 0.0  # below this a degree is lost in the rounding of the diagonal


def rbf_affinity(X: Array, gamma: float) -> Affinity:
    """Return the kernel exp(-gamma |x_i - x_j|^2), which is stored only where that is faster."""
    xp = namespace(X)
    n_samples, n_features = X.shape
    kernel = Metric("squares", "decay", gamma)
    eps = float(xp.finfo(X.dtype).eps)

    def multiply_unstored(V: Array) -> Array:
        return kernel_apply(X, X, xp.astype(V, X.dtype, copy=False), kernel)

    def to_dense() -> Array:
        rows = as_float64(X)
        return distances(rows, rows, kernel)

    is_small = n_samples**2 * xp.finfo(X.dtype).bits // 8 <= _MAX_STORED_BYTES
    is_stored = is_small and n_features >= _MIN_FEATURES_TO_STORE and n_samples > MAX_DENSE_SIZE
    multiply = partial(_table_times, distances(X, X, kernel)) if is_stored else multiply_unstored
    operator = Operator(multiply, n_samples, X, _PRODUCT_NOISE * eps, to_dense=to_dense)
    return Affinity(operator, diagonal=1.0, min_degree=eps**0.5)


def resolve_gamma(gamma: float | str, X: Array) -> float:
    """Return a checked gamma.

    "auto" is 1 over the median squared distance to the sqrt(m)-th neighbour among m sampled rows.
    """
    if gamma != "auto":
        return check_real("gamma", gamma)
    # Copies are dropped first, or a row of fill values could crowd all others out of the sample.
    chosen = np.random.default_rng(0).permutation(distinct_rows(X).rows)[:_GAMMA_SAMPLE_SIZE]
    if len(chosen) == 1:
        return 1.0
    sample = as_float64(namespace(X).take(X, constant(chosen, X), axis=0))
    squared_distances = nearest_neighbours(sample, math.isqrt(len(chosen))).squared_distances
    return float(1 / np.median(squared_distances[:, -1]))


def stored_affinity(table: Array) -> Affinity:
    """Return the affinity that a dense (n_nodes, n_nodes) table holds."""
    xp = namespace(table)
    eps = float(xp.finfo(table.dtype).eps)
    operator = Operator(
        partial(_table_times, table),
        size=table.shape[0],
        like=table,
        noise=_PRODUCT_NOISE * eps,
        to_dense=lambda: as_float64(table),
    )
    diagonal = as_float64(xp.linalg.diagonal(table))[:, None]
    (max_diagonal,) = read_scalars(xp.max(diagonal))
    return Affinity(operator, diagonal, min_degree=eps**0.5 * max_diagonal)


def sparse_affinity(matrix: Array) -> Affinity:
    """Return the affinity that a CSR array holds."""
    diagonal = matrix.diagonal()
    graph = (matrix - diags_array(diagonal)).tocsr() if diagonal.any() else matrix
    return Affinity(sparse_operator(matrix), diagonal[:, None], graph)


def sparse_operator(matrix: Array) -> Operator:
    """Return a symmetric CSR array as an operator on the host."""
    return Operator(
        lambda V: sparse_product(V, matrix),
        size=matrix.shape[0],
        like=matrix.data,
        noise=_PRODUCT_NOISE * _GRAPH_EPS,
        to_dense=matrix.toarray,
    )


def _table_times(table: Array, V: Array) -> Array:
    """Return ``table @ V`` as float64, computed in the dtype of the table."""
    xp = namespace(table)
    V = xp.astype(V, table.dtype, copy=False)
    return by_rows(lambda rows: rows @ V, table, xp.float64, table.shape[1] // 8)
