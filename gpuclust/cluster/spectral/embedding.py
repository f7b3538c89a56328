"""From each kind of affinity to eigenvalues and coordinates."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from gpuclust._backend import Array, as_float64, constant, namespace, read_scalars
from gpuclust._core.iteration import Progress
from gpuclust._linalg.eigensolver import DENSE_ROWS, Eigenpairs, Operator, leading_eigenpairs
from gpuclust._linalg.multigrid import preconditioner, scaled
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import Metric, distances
from gpuclust._ops.kernel_apply import kernel_apply
from gpuclust._ops.sparse_product import sparse_product

_NOISE = 32  # in units of eps
# Clusters lie in the span of the wanted vectors, whose error is about a residual over the gap.
_GAP_SHARE = 0.1
# Reading a small kernel matrix of wide rows is faster than computing it for every product.
_MOST_STORED_BYTES, _COLUMNS_TO_STORE = 1 << 28, 48


class Affinity(NamedTuple):
    """A symmetric matrix W, by its products."""

    operator: Operator
    diagonal: Array | float
    graph: Array = None  # W without its diagonal, if it is sparse
    # Below this a degree is lost in the rounding of the diagonal.
    least_degree: float = 0.0


def rbf_affinity(X: Array, gamma: float) -> Affinity:
    xp, metric = namespace(X), Metric("squares", "decay", gamma)
    eps = float(xp.finfo(X.dtype).eps)
    n_rows, width = X.shape
    is_small = n_rows**2 * xp.finfo(X.dtype).bits // 8 <= _MOST_STORED_BYTES
    stores = is_small and width >= _COLUMNS_TO_STORE and n_rows > DENSE_ROWS
    operator = Operator(
        partial(_times, distances(X, X, metric))
        if stores
        else lambda V: kernel_apply(X, X, xp.astype(V, X.dtype, copy=False), metric),
        n_rows,
        X,
        _NOISE * eps,
        matrix=lambda: distances(wide := as_float64(X), wide, metric),
    )
    return Affinity(operator, 1.0, least_degree=eps**0.5)


def stored_affinity(table: Array) -> Affinity:
    xp, eps = namespace(table), float(namespace(table).finfo(table.dtype).eps)

    operator = Operator(
        partial(_times, table),
        table.shape[0],
        table,
        _NOISE * eps,
        matrix=lambda: as_float64(table),
    )
    diagonal = as_float64(xp.linalg.diagonal(table))[:, None]
    return Affinity(operator, diagonal, least_degree=eps**0.5 * read_scalars(xp.max(diagonal))[0])


def _times(table: Array, V: Array) -> Array:
    xp = namespace(table)
    V = xp.astype(V, table.dtype, copy=False)
    return by_rows(lambda rows: rows @ V, table, xp.float64, table.shape[1] // 8)


def sparse_affinity(matrix: Array) -> Affinity:
    diagonal = matrix.diagonal()
    graph = (matrix - diags_array(diagonal)).tocsr() if diagonal.any() else matrix
    return Affinity(_sparse_operator(matrix), diagonal[:, None], graph)


def _sparse_operator(matrix: Array) -> Operator:
    noise = _NOISE * 2.0**-40  # nearer than that to a repeated eigenvalue is as good as on it
    return Operator(
        lambda V: sparse_product(V, matrix),
        matrix.shape[0],
        matrix.data,
        noise,
        matrix=matrix.toarray,
    )


class Embedding(NamedTuple):
    values: Array  # on the host, descending
    coordinates: Array  # (n, count)
    isolated: Array | None = None  # flags rows that are tied to no other
    components: Array | None = None  # of a graph, on the host
    n_products: int = 0
    root_degrees: Array = 1.0  # (n, 1); times these, the coordinates are orthonormal


@dataclass(frozen=True)
class Embedder:
    count: int
    tol: float
    rng: np.random.Generator
    progress: Progress

    def raw(self, affinity: Affinity) -> Embedding:
        """The eigenvectors of W itself."""
        found = self._solve(affinity.operator, self.count)
        return Embedding(found.values, found.vectors, n_products=found.n_products)

    def normalised(self, affinity: Affinity) -> Embedding:
        """D^-1/2 times the eigenvectors of D^-1/2 W D^-1/2, where W has lost its diagonal."""
        if affinity.graph is not None:
            return self._of_graph(affinity.graph)
        operator, xp = affinity.operator, namespace(affinity.operator.like)

        def multiply(V: Array) -> Array:
            return operator.multiply(V) - affinity.diagonal * V

        degrees = multiply(constant(np.ones((operator.size, 1)), operator.like))
        isolated = degrees <= affinity.least_degree
        scales = 1 / xp.sqrt(xp.where(isolated, xp.inf, degrees))

        def matrix() -> Array:
            assert operator.matrix
            unit = xp.eye(operator.size, dtype=xp.bool, device=scales.device)
            return scales * xp.where(unit, 0.0, operator.matrix()) * scales.T

        balanced = operator._replace(
            multiply=lambda V: scales * multiply(scales * V), matrix=matrix
        )
        found = self._solve(balanced, self.count)
        return Embedding(
            found.values,
            scales * found.vectors,
            isolated[:, 0],
            n_products=found.n_products + 1,
            root_degrees=xp.sqrt(xp.where(isolated, affinity.least_degree + 1e-300, degrees)),
        )

    def _of_graph(self, graph: Array) -> Embedding:
        """Each component has eigenvalue 1 and a known vector, so only the rest are searched for."""
        degrees = graph.sum(axis=1)
        isolated = degrees == 0
        degrees[isolated] = degrees.max() or 1.0
        components = connected_components(graph, directed=False)[1]
        volumes = np.bincount(components, degrees * ~isolated)
        largest = np.argsort(-volumes, kind="stable")[: min(self.count, np.count_nonzero(volumes))]
        flat = (components[:, None] == largest) / np.sqrt(volumes[largest])
        if len(largest) in (0, self.count):
            flat = flat if len(largest) else np.ones((len(degrees), self.count))
            return Embedding(np.ones(self.count), flat, isolated, components)

        # With neighbours near each other in memory, products are several times faster.
        order = reverse_cuthill_mckee(graph, symmetric_mode=True)
        graph, roots = graph[order][:, order], np.sqrt(degrees[order])
        operator = _sparse_operator(scaled(graph, 1 / roots, 1 / roots))._replace(
            precondition=preconditioner(graph, roots**2) if len(roots) > DENSE_ROWS else None,
            known=flat[order] * roots[:, None],
        )
        found = self._solve(operator, self.count - len(largest))
        values, others = np.r_[np.ones(len(largest)), found.values], np.empty(found.vectors.shape)
        others[order] = found.vectors / roots[:, None]
        coordinates, root_degrees = np.c_[flat, others], np.sqrt(degrees)[:, None]
        return Embedding(values, coordinates, isolated, components, found.n_products, root_degrees)

    def _solve(self, operator: Operator, count: int) -> Eigenpairs:
        return leading_eigenpairs(operator, count, self.rng, self.tol, _GAP_SHARE, self.progress)
