"""The leading eigenvectors of an affinity matrix W, raw or normalised by its degrees D."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from gpuclust._backend import Array, Workload, constant, namespace
from gpuclust._core.context import open_context
from gpuclust._core.iteration import Progress
from gpuclust._core.validation import Seed, as_generator, check_integer, check_real, count_rows
from gpuclust._linalg.eigensolver import (
    MAX_DENSE_SIZE,
    Eigenpairs,
    Operator,
    leading_eigenpairs,
    require_solver_memory,
)
from gpuclust._linalg.multigrid import preconditioner, scaled
from gpuclust.cluster.spectral.affinity import (
    Affinity,
    rbf_affinity,
    resolve_gamma,
    sparse_operator,
)

# This changes results. Clusters lie in the span of the wanted vectors, whose error is about a
# residual over the eigengap. A tenth moves few rows across a border.
_GAP_FRACTION = 0.1

# This changes only speed: it is what the choice of backend expects of the eigensolver.
EXPECTED_PRODUCTS = 10


class Embedding(NamedTuple):
    """The nodes' coordinates along the leading eigenvectors."""

    eigenvalues: Array  # (n_vectors,), on the host, descending
    coordinates: Array  # (n_nodes, n_vectors)
    n_products: int = 0
    is_isolated: Array | None = None  # (n_nodes,): those with no affinity to any other
    components: Array | None = None  # (n_nodes,), on the host: the connected components of a graph
    root_degrees: Array = 1.0  # (n_nodes, 1); times these, the coordinates are orthonormal


@dataclass(frozen=True)
class Embedder:
    """Finds ``n_vectors`` leading eigenvectors, each to a residual of ``tol``."""

    n_vectors: int
    tol: float
    rng: np.random.Generator
    progress: Progress

    def raw(self, affinity: Affinity) -> Embedding:
        """Return the eigenvectors of W itself."""
        pairs = self._solve(affinity.operator, self.n_vectors)
        return Embedding(pairs.values, pairs.vectors, pairs.n_products)

    def normalised(self, affinity: Affinity) -> Embedding:
        """Return D^-1/2 times the eigenvectors of D^-1/2 W D^-1/2, with W's diagonal removed."""
        if affinity.graph is not None:
            return self._normalised_graph(affinity.graph)
        operator = affinity.operator
        xp = namespace(operator.like)

        def w_times(V: Array) -> Array:
            return operator.multiply(V) - affinity.diagonal * V

        degrees = w_times(constant(np.ones((operator.size, 1)), operator.like))
        is_isolated = degrees <= affinity.min_degree
        scales = 1 / xp.sqrt(xp.where(is_isolated, xp.inf, degrees))  # D^-1/2

        def multiply(V: Array) -> Array:
            return scales * w_times(scales * V)

        def to_dense() -> Array:
            assert operator.to_dense
            on_diagonal = xp.eye(operator.size, dtype=xp.bool, device=scales.device)
            return scales * xp.where(on_diagonal, 0.0, operator.to_dense()) * scales.T

        pairs = self._solve(operator._replace(multiply=multiply, to_dense=to_dense), self.n_vectors)
        return Embedding(
            pairs.values,
            scales * pairs.vectors,
            n_products=pairs.n_products + 1,
            is_isolated=is_isolated[:, 0],
            root_degrees=xp.sqrt(xp.where(is_isolated, affinity.min_degree + 1e-300, degrees)),
        )

    def _normalised_graph(self, graph: Array) -> Embedding:
        """Return the normalised embedding of a sparse graph, on the host.

        Each connected component has eigenvalue 1, with its indicator for coordinates. So only the
        other eigenvectors are searched for.
        """
        degrees = graph.sum(axis=1)
        is_isolated = degrees == 0
        components = connected_components(graph, directed=False)[1]
        indicators = self._largest_components(components, degrees)
        n_known = indicators.shape[1]
        if n_known == 0:  # there is no edge
            indicators = np.ones((len(degrees), self.n_vectors))
        if n_known in (0, self.n_vectors):
            return Embedding(np.ones(self.n_vectors), indicators, 0, is_isolated, components)

        root_degrees = np.sqrt(np.where(is_isolated, degrees.max(), degrees))
        # With neighbours near each other in memory, products are several times faster.
        order = reverse_cuthill_mckee(graph, symmetric_mode=True)
        graph = graph[order][:, order]
        roots = root_degrees[order]
        operator = sparse_operator(scaled(graph, 1 / roots, 1 / roots))._replace(
            precondition=preconditioner(graph, roots**2) if len(roots) > MAX_DENSE_SIZE else None,
            deflated=indicators[order] * roots[:, None],
        )
        pairs = self._solve(operator, self.n_vectors - n_known)
        others = np.empty(pairs.vectors.shape)
        others[order] = pairs.vectors / roots[:, None]
        return Embedding(
            eigenvalues=np.r_[np.ones(n_known), pairs.values],
            coordinates=np.c_[indicators, others],
            n_products=pairs.n_products,
            is_isolated=is_isolated,
            components=components,
            root_degrees=root_degrees[:, None],
        )

    def _largest_components(self, components: Array, degrees: Array) -> Array:
        """Return indicator columns, over the root of its volume, for each of the largest."""
        volumes = np.bincount(components, degrees)
        n_largest = min(self.n_vectors, int(np.count_nonzero(volumes)))
        largest = np.argsort(-volumes, kind="stable")[:n_largest]
        return (components[:, None] == largest) / np.sqrt(volumes[largest])

    def _solve(self, operator: Operator, n_pairs: int) -> Eigenpairs:
        """Return the operator's leading eigenpairs, accurate enough to cluster by."""
        return leading_eigenpairs(
            operator, n_pairs, self.rng, self.tol, _GAP_FRACTION, self.progress
        )


def kernel_eigh(
    X: Any,
    n_components: int,
    gamma: float | str = "auto",
    *,
    tol: float = 1e-9,
    random_state: Seed = 0,
    backend: str = "auto",
) -> tuple[Array, Array]:
    """Return the largest eigenvalues of ``exp(-gamma |x_i - x_j|^2)``, and their eigenvectors.

    The kernel matrix is stored only if it is small.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows.
    n_components : int
        The number of eigenpairs.
    gamma : float or "auto", default="auto"
        The kernel's inverse squared width. "auto" is 1 over the median squared distance to the
        sqrt(m)-th neighbour among m sampled distinct rows, at most 2,000.
    tol : float, default=1e-9
        The most that a residual may be, as a fraction of the largest eigenvalue. It is at least
        4e-6 for float32 rows. Not reaching it warns.
    random_state : int, Generator, RandomState or None, default=0
        Draws the starting vectors.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. The results are the same kind of array as X.

    Returns
    -------
    eigenvalues : array of shape (n_components,)
        In descending order.
    eigenvectors : array of shape (n_samples, n_components)
        Orthonormal columns, each with its largest entry positive.

    Raises
    ------
    JobTooLargeError
        If the search for that many eigenvectors cannot fit in memory.

    Examples
    --------
    >>> from gpuclust import kernel_eigh
    >>> X = [[0.0], [0.0], [0.0], [9.0], [9.0]]
    >>> eigenvalues, eigenvectors = kernel_eigh(X, 2, gamma=1.0)
    >>> eigenvalues.round(6)
    array([3., 2.])
    """
    n_components = check_integer("n_components", n_components)
    tol = check_real("tol", tol)
    work = Workload("pairs", count_rows(X), passes=EXPECTED_PRODUCTS)
    with open_context(X, backend, work) as context:
        context.require_rows("n_components", n_components)
        require_solver_memory(context.n_samples, n_components, context.X, "Lower n_components.")
        rows = context.in_safe_dtype().X
        kernel = rbf_affinity(rows, resolve_gamma(gamma, rows)).operator
        pairs = leading_eigenpairs(kernel, n_components, as_generator(random_state), tol)
        eigenvalues = context.to_device(pairs.values.copy())
        eigenvectors = context.to_device(pairs.vectors)
        return context.to_output(eigenvalues), context.to_output(eigenvectors)
