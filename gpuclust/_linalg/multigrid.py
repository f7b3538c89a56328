"""An approximate inverse of a graph's Laplacian, by aggregation multigrid.

On the graph of a long, thin shape the leading eigenvalues differ by millionths, and products alone
would take thousands of steps to part them. Their vectors are smooth, so coarser graphs can.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array

from gpuclust._backend import Array, serial_blas
from gpuclust._linalg.spanning_tree import pointer_components
from gpuclust._ops.sparse_product import sparse_product

_COARSEST = 300
_SHIFT = 1e-9  # of the degrees; keeps the Laplacian invertible
_DAMPING = 0.8
# Flat aggregates overstate the energy of a smooth vector, and so understate its correction.
_BOOST = 1.6
# The first graph with this fraction of the edges is solved twice, which saves about a quarter of
# the eigensolver's steps in two dimensions. Repeating on still coarser graphs saves no more time.
_REPEAT_FRACTION = 1 / 3
_LEAST_REPEATED = 15_000  # nodes; a smaller graph has too few levels below it to gain


def preconditioner(graph: Array, degrees: Array) -> Callable[[Array], Array]:
    """About (I - D^-1/2 W D^-1/2)^-1, for a graph W with no loops and positive degrees."""
    return _cycle(graph, _SHIFT * degrees, np.sqrt(degrees), _REPEAT_FRACTION * graph.nnz)


def scaled(graph: Array, left: Array, right: Array, diagonal: Array | None = None) -> Array:
    """``diag(left) @ graph @ diag(right) + diag(diagonal)``, in CSR form."""
    values = graph.data * np.repeat(left, np.diff(graph.indptr)) * right[graph.indices]
    result = csr_array((values, graph.indices, graph.indptr), shape=graph.shape)
    return result if diagonal is None else result + diags_array(diagonal, format="csr")


def _cycle(
    graph: Array, shifts: Array, scales: Array, repeat_below: float
) -> Callable[[Array], Array]:
    """About ``scales (L + shifts)^-1 scales``: a Jacobi step, the coarser graph, and another.

    The first coarser graph with fewer than ``repeat_below`` edges is solved twice.
    """
    diagonal = graph.sum(axis=1) + shifts
    if graph.shape[0] <= _COARSEST:
        roots = np.sqrt(diagonal)
        with serial_blas():
            inverse = np.linalg.inv(np.eye(len(roots)) - graph.toarray() / np.outer(roots, roots))
        inverse *= np.outer(scales / roots, scales / roots)
        return lambda residuals: inverse @ residuals

    step = _DAMPING / diagonal
    smoothing = scaled(graph, step * scales, np.ones_like(step), (1 - _DAMPING) * scales)
    both_steps = scaled(graph, step * scales, step * scales, (2 - _DAMPING) * step * scales**2)
    if not graph.nnz:
        return lambda residuals: sparse_product(residuals, both_steps)

    members = _aggregates(graph)
    coarse = members.T.tocsr() @ (graph @ members)
    coarse = coarse - diags_array(coarse.diagonal())
    up = smoothing @ members
    down = (_BOOST * up.T).tocsr()
    coarse_shifts = members.T @ shifts
    repeats = coarse.nnz < repeat_below and coarse.shape[0] >= _LEAST_REPEATED
    solve = _cycle(coarse, coarse_shifts, np.ones(coarse.shape[0]), 0 if repeats else repeat_below)
    if repeats:
        laplacian = diags_array(coarse.sum(axis=1) + coarse_shifts, format="csr") - coarse
        solve = partial(_two_conjugate_gradient_steps, laplacian, solve)

    def apply(residuals: Array) -> Array:
        residuals = np.ascontiguousarray(residuals)
        result = sparse_product(solve(sparse_product(residuals, down)), up)
        result += sparse_product(residuals, both_steps)
        return result

    return apply


def _two_conjugate_gradient_steps(
    matrix: Array, precondition: Callable[[Array], Array], residuals: Array
) -> Array:
    """About ``matrix^-1 residuals``. This makes a K-cycle (Notay and Vassilevski, 2008)."""
    first = precondition(residuals)
    image = sparse_product(first, matrix)
    length = _step_lengths(first, image, residuals)
    residuals = residuals - length * image
    second = precondition(residuals)
    second -= _step_lengths(image, first, second) * first
    image = sparse_product(second, matrix)
    return length * first + _step_lengths(second, image, residuals) * second


def _step_lengths(directions: Array, images: Array, residuals: Array) -> Array:
    """For each column, d.r / d.Ad; or 0 where the direction has no energy."""
    energies = np.einsum("ij,ij->j", directions, images)
    return np.einsum("ij,ij->j", directions, residuals) / np.where(energies > 0, energies, np.inf)


def _aggregates(graph: Array) -> Array:
    """Each node joins its most strongly tied neighbour. Gives the (nodes, aggregates) members."""
    count, sizes = graph.shape[0], np.diff(graph.indptr)
    degrees = graph.sum(axis=1)
    # The jitter keeps ties from lining all nodes up in one aggregate.
    pulls = np.random.default_rng(0).uniform(0.9, 1, count) / np.sqrt(np.maximum(degrees, 1e-300))
    strengths, rows = graph.data * pulls[graph.indices], np.repeat(np.arange(count), sizes)
    most, targets = np.zeros(count), np.arange(count)
    most[sizes > 0] = np.maximum.reduceat(strengths, graph.indptr[:-1][sizes > 0])
    strongest = np.flatnonzero(strengths == most[rows])
    targets[rows[strongest]] = graph.indices[strongest]
    n_aggregates, labels = pointer_components(targets)
    return csr_array(
        (np.ones(count), labels, np.arange(count + 1, dtype=labels.dtype)),
        shape=(count, n_aggregates),
    )
