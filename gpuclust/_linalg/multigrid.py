"""An approximate inverse of a graph's Laplacian, by aggregation multigrid.

On the graph of a long, thin shape the leading eigenvalues differ by millionths, and products alone
would take thousands of steps to part them. Their vectors are smooth, so coarser graphs can.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array

from gpuclust._backend import Array, serial_blas
from gpuclust._linalg.union_find import components
from gpuclust._ops.sparse_product import sparse_product

Solver = Callable[[Array], Array]  # from (n_nodes, n_vectors) residuals to corrections

# These change only speed: the eigensolver meets the same tolerance with any preconditioner.
_MAX_COARSEST_NODES = 300  # such a graph's Laplacian is inverted outright
_SHIFT = 1e-9  # of the degrees; keeps the Laplacian invertible
_JACOBI_DAMPING = 0.8
# Piecewise constant vectors overstate the energy of a smooth one, and so understate its correction.
_OVERCORRECTION = 1.6
# The first graph with this fraction of the edges is solved twice, which saves about a quarter of
# the eigensolver's steps in two dimensions. Repeating on still coarser graphs saves no more time.
_K_CYCLE_FRACTION = 1 / 3
_MIN_K_CYCLE_NODES = 15_000  # a smaller graph has too few levels below it to gain


def preconditioner(graph: Array, degrees: Array) -> Solver:
    """Return about (I - D^-1/2 W D^-1/2)^-1, for a graph W with no loops and positive degrees."""
    return _cycle(graph, _SHIFT * degrees, np.sqrt(degrees), _K_CYCLE_FRACTION * graph.nnz)


def scaled(graph: Array, left: Array, right: Array, diagonal: Array | None = None) -> Array:
    """Return ``diag(left) @ graph @ diag(right) + diag(diagonal)``, in CSR form."""
    values = graph.data * np.repeat(left, np.diff(graph.indptr)) * right[graph.indices]
    result = csr_array((values, graph.indices, graph.indptr), shape=graph.shape)
    return result if diagonal is None else result + diags_array(diagonal, format="csr")


def _cycle(graph: Array, shifts: Array, scales: Array, k_cycle_edges: float) -> Solver:
    """Return about S (L + diag(shifts))^-1 S, for the graph's Laplacian L and S = diag(scales).

    That is a Jacobi step, a correction from the coarser graph, and another Jacobi step, multiplied
    out into three sparse matrices. The first coarser graph with fewer than ``k_cycle_edges`` edges
    is solved twice.
    """
    diagonal = graph.sum(axis=1) + shifts
    if graph.shape[0] <= _MAX_COARSEST_NODES:
        return _exact_solver(graph, diagonal, scales)

    step = _JACOBI_DAMPING / diagonal
    scaled_step = step * scales
    two_jacobi_steps = scaled(
        graph, scaled_step, scaled_step, (2 - _JACOBI_DAMPING) * step * scales**2
    )
    if not graph.nnz:
        return lambda residuals: sparse_product(residuals, two_jacobi_steps)

    aggregation = _aggregation(graph)
    smoother = scaled(graph, scaled_step, np.ones_like(step), (1 - _JACOBI_DAMPING) * scales)
    prolongation = smoother @ aggregation
    restriction = (_OVERCORRECTION * prolongation.T).tocsr()
    solve_coarse = _coarse_solver(graph, shifts, aggregation, k_cycle_edges)

    def solve(residuals: Array) -> Array:
        residuals = np.ascontiguousarray(residuals)
        coarse_corrections = solve_coarse(sparse_product(residuals, restriction))
        corrections = sparse_product(coarse_corrections, prolongation)
        corrections += sparse_product(residuals, two_jacobi_steps)
        return corrections

    return solve


def _exact_solver(graph: Array, diagonal: Array, scales: Array) -> Solver:
    """Return S (diag(diagonal) - graph)^-1 S, for S = diag(scales), by a dense inverse."""
    roots = np.sqrt(diagonal)
    with serial_blas():
        inverse = np.linalg.inv(np.eye(len(roots)) - graph.toarray() / np.outer(roots, roots))
    inverse *= np.outer(scales / roots, scales / roots)
    return lambda residuals: inverse @ residuals


def _coarse_solver(graph: Array, shifts: Array, aggregation: Array, k_cycle_edges: float) -> Solver:
    """Return about the inverse of the shifted Laplacian of the graph between the aggregates."""
    coarse = aggregation.T.tocsr() @ (graph @ aggregation)
    coarse = coarse - diags_array(coarse.diagonal())
    shifts = aggregation.T @ shifts
    scales = np.ones(coarse.shape[0])
    if coarse.nnz >= k_cycle_edges or coarse.shape[0] < _MIN_K_CYCLE_NODES:
        return _cycle(coarse, shifts, scales, k_cycle_edges)
    laplacian = diags_array(coarse.sum(axis=1) + shifts, format="csr") - coarse
    v_cycle = _cycle(coarse, shifts, scales, k_cycle_edges=0)
    return partial(_two_conjugate_gradient_steps, laplacian, v_cycle)


def _two_conjugate_gradient_steps(matrix: Array, precondition: Solver, residuals: Array) -> Array:
    """Return about ``matrix^-1 residuals``. This makes a K-cycle (Notay and Vassilevski, 2008)."""
    first = precondition(residuals)
    image = sparse_product(first, matrix)
    length = _step_lengths(first, image, residuals)
    residuals = residuals - length * image
    second = precondition(residuals)
    second -= _step_lengths(image, first, second) * first
    image = sparse_product(second, matrix)
    return length * first + _step_lengths(second, image, residuals) * second


def _step_lengths(directions: Array, images: Array, residuals: Array) -> Array:
    """Return d.r / d.Ad for each column, or 0 where the direction has no energy."""
    energies = np.einsum("ij,ij->j", directions, images)
    return np.einsum("ij,ij->j", directions, residuals) / np.where(energies > 0, energies, np.inf)


def _aggregation(graph: Array) -> Array:
    """Join each node to its strongest neighbour. Return the (n_nodes, n_aggregates) indicators."""
    n_nodes = graph.shape[0]
    n_edges = np.diff(graph.indptr)
    # The jitter keeps ties from lining all nodes up in one aggregate.
    jitter = np.random.default_rng(0).uniform(0.9, 1, n_nodes)
    node_factors = jitter / np.sqrt(np.maximum(graph.sum(axis=1), 1e-300))
    strengths = graph.data * node_factors[graph.indices]
    sources = np.repeat(np.arange(n_nodes), n_edges)

    max_strengths = np.zeros(n_nodes)
    max_strengths[n_edges > 0] = np.maximum.reduceat(strengths, graph.indptr[:-1][n_edges > 0])
    strongest = np.flatnonzero(strengths == max_strengths[sources])
    targets = np.arange(n_nodes)
    targets[sources[strongest]] = graph.indices[strongest]

    n_aggregates, labels = components(len(targets), np.arange(len(targets)), targets)
    indptr = np.arange(n_nodes + 1, dtype=labels.dtype)
    return csr_array((np.ones(n_nodes), labels, indptr), shape=(n_nodes, n_aggregates))
