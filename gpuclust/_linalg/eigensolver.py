"""The largest eigenpairs of a symmetric matrix A that is known only by its products.

This is block Davidson. Each step adds the residuals, preconditioned if possible, to a subspace and
takes the best vectors in it, the Ritz vectors. With no preconditioner that is block Lanczos, which
needs the fewest products. When the subspace is full it restarts from the Ritz vectors of this step
and the last, as in LOBPCG, and so keeps its direction.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend import (
    Array,
    constant,
    largest_eigenpairs,
    namespace,
    require_memory,
    serial_blas,
    squared_norms,
    to_host,
    warn,
)
from gpuclust._core.iteration import Progress, Result, iterate, silent

# These change results.
_MAX_ITER = 500  # a search that converges at all takes tens of steps
# A direction with a smaller fraction of its squared length left is mostly rounding error.
_MIN_INDEPENDENT = 1e-10
# With this fraction left, rounding is magnified at most 100 times, and one projection is enough.
_WELL_CONDITIONED = 1e-4
_MAX_PROJECTIONS = 3  # two nearly always suffice
# A vector is refined until its residual is this far within the tolerance, lest it drift back out.
_LOCKING_MARGIN = 4
_TINY = 1e-300  # stands for 0 in a divisor

# These change only speed, and the memory that is asked for.
MAX_DENSE_SIZE = 400  # up to here, a dense eigh is faster
_DENSE_COPIES = 4  # the matrix, its eigenvectors and LAPACK's workspace
_WORKING_BLOCKS = 6  # of temporaries, beside the basis and its images


class Operator(NamedTuple):
    """A symmetric (size, size) matrix A, by its products with blocks of float64 columns."""

    multiply: Callable[[Array], Array]
    size: int
    like: Array  # any array on its device
    noise: float  # the relative error of a product
    precondition: Callable[[Array], Array] | None = None  # about (largest eigenvalue - A)^-1
    deflated: Array | None = None  # (size, n_known): orthonormal eigenvectors to leave out
    to_dense: Callable[[], Array] | None = None  # a faster way to the whole matrix than products

    @property
    def dear_products(self) -> bool:
        """Whether products are the main cost. Only sparse operators come with a preconditioner."""
        return self.precondition is None


class Eigenpairs(NamedTuple):
    """The outcome of a search."""

    values: Array  # (n_pairs,), on the host, descending
    vectors: Array  # (size, n_pairs)
    n_products: int
    excess: float = 0.0  # how many times too large the worst residual is, if the search gave up


def leading_eigenpairs(
    operator: Operator,
    n_pairs: int,
    rng: np.random.Generator,
    tol: float,
    gap_fraction: float = np.inf,
    progress: Progress = silent,
) -> Eigenpairs:
    """Return the largest eigenpairs, each vector with its largest entry positive.

    Every residual |Av - lambda v| ends below ``tol`` times the largest eigenvalue, and below
    ``gap_fraction`` times the eigengap from the wanted eigenvalues to the last of the block. It
    need not go below the noise of the products. Stopping short of that warns.
    """
    with _serial_blas_between_products(operator) as operator:
        if _suits_dense(operator.size, block_size(n_pairs, operator.dear_products)):
            found = _dense_eigenpairs(operator, n_pairs)
        else:
            found = davidson(operator, n_pairs, rng, tol, _MAX_ITER, gap_fraction, progress)
    if found.excess:
        warn(
            f"The eigensolver stopped after {found.n_products} products, with a residual "
            f"{found.excess:.2g} times what was wanted. The eigenvalues lie very close together; "
            "a wider kernel or more neighbours would part them.",
            ConvergenceWarning,
        )
    xp, vectors = namespace(found.vectors), found.vectors
    largest = xp.take_along_axis(vectors, xp.argmax(xp.abs(vectors), axis=0)[None, :], axis=0)
    return found._replace(vectors=vectors * xp.sign(largest))


def davidson(
    operator: Operator,
    n_pairs: int,
    rng: np.random.Generator,
    tol: float,
    max_iter: int,
    gap_fraction: float = np.inf,
    progress: Progress = silent,
) -> Eigenpairs:
    """Search as `leading_eigenpairs` does, but always by products, and with no warning."""
    method = _BlockDavidson(operator, n_pairs, tol, gap_fraction)
    return method.result(iterate(method, method.start(rng), max_iter, progress))


class _RitzPairs(NamedTuple):
    """The state after a step. Its arrays are on the host, and vectors are in terms of the basis."""

    values: Array  # (dimension,), descending
    coefficients: Array  # (dimension, dimension), with a Ritz vector in each column
    previous: Array  # (capacity, block): the leading coefficients of the step before, padded with 0
    max_residual: float = np.inf  # of the wanted pairs
    tolerance: float = 0.0  # for it
    is_accurate: bool = False
    is_stalled: bool = False  # the step found no new direction


class _BlockDavidson:
    """The start, step and result of the search.

    Vectors of full length are too large to copy at each step. They live in ``subspace`` and
    ``directions``, which change in place, so only the latest state can be stepped from.
    """

    def __init__(self, operator: Operator, n_pairs: int, tol: float, gap_fraction: float) -> None:
        self.operator = operator
        self.n_pairs = n_pairs
        self.tol = tol
        self.gap_fraction = gap_fraction
        self.block = block_size(n_pairs, operator.dear_products)
        self.capacity = _basis_size(self.block, operator.dear_products)
        self.precondition = operator.precondition or (lambda residuals: residuals)
        self.subspace = _Subspace(operator, self.capacity)
        self.directions: Array = None  # (size, at most block): what the next step adds

    def start(self, rng: np.random.Generator) -> _RitzPairs:
        """Draw the first directions, and return the state of the empty subspace."""
        random_block = rng.standard_normal((self.operator.size, self.block))
        self.directions = self.precondition(constant(random_block, self.operator.like))
        return _RitzPairs(np.empty(0), np.empty((0, 0)), np.zeros((self.capacity, self.block)))

    def step(self, state: _RitzPairs) -> _RitzPairs:
        """Extend the subspace, take its Ritz pairs, and turn their residuals into directions."""
        previous = self._make_room(state)
        self.directions = self.subspace.orthonormalised(self.directions)
        n_added = self.subspace.extend(self.directions)
        values, coefficients = self.subspace.rayleigh_ritz()
        residuals = self.subspace.residuals(values[: self.block], coefficients[:, : self.block])

        norms = np.sqrt(to_host(squared_norms(residuals)))
        max_residual = norms[: self.n_pairs].max()
        tolerance = self._tolerance(values)
        is_accurate = max_residual <= tolerance and len(values) >= self.n_pairs
        is_stalled = n_added == 0
        if not (is_accurate or is_stalled):
            active = constant(np.flatnonzero(norms > tolerance / _LOCKING_MARGIN), residuals)
            active_residuals = namespace(residuals).take(residuals, active, axis=0)
            self.directions = self.precondition(active_residuals.T)
        return _RitzPairs(
            values, coefficients, previous, max_residual, tolerance, is_accurate, is_stalled
        )

    def has_converged(self, previous: _RitzPairs, state: _RitzPairs) -> bool:
        """Return whether the residuals are small enough, or can get no smaller."""
        return state.is_accurate or state.is_stalled

    def objective(self, state: _RitzPairs) -> float:
        """Return the largest residual of the wanted pairs."""
        return state.max_residual

    def result(self, run: Result[_RitzPairs]) -> Eigenpairs:
        """Return the wanted Ritz pairs of the last state, with vectors of full length."""
        state = run.state
        vectors = self.subspace.vectors(state.coefficients[:, : self.n_pairs])
        excess = 0.0 if state.is_accurate else max(state.max_residual / state.tolerance, 1.0)
        return Eigenpairs(state.values[: self.n_pairs], vectors, run.n_iter, excess)

    def _tolerance(self, values: Array) -> float:
        """Return the residual that is small enough, given all the Ritz values."""
        largest = np.abs(values).max()
        tolerance = self.tol * largest
        if self.gap_fraction < np.inf:
            in_block = values[: self.block]
            eigengap = in_block[: self.n_pairs][-1] - in_block[-1]
            tolerance = min(tolerance, self.gap_fraction * eigengap)
        return float(max(tolerance, self.operator.noise * largest))

    def _make_room(self, state: _RitzPairs) -> Array:
        """Restart the subspace if another block would not fit.

        Returns the state's leading Ritz vectors in the resulting basis, as (capacity, block).
        """
        dimension = self.subspace.dimension
        leading = np.zeros((self.capacity, self.block))
        leading[:dimension, : min(self.block, dimension)] = state.coefficients[:, : self.block]
        if dimension + self.block <= self.capacity:
            return leading
        n_current = self.capacity // 2 - self.block
        kept = np.c_[state.coefficients[:, :n_current], state.previous[:dimension]]
        rotation = np.linalg.qr(kept)[0]
        self.subspace.restart(rotation)
        n_unused = self.capacity - self.subspace.dimension
        return np.pad(rotation.T @ leading[:dimension], ((0, n_unused), (0, 0)))


class _Subspace:
    """An orthonormal basis V, its images under A, and the projection V A V^T.

    Vectors are rows, and the first ``dimension`` are in use. The projection is on the host, and
    only its lower triangle is kept up.
    """

    def __init__(self, operator: Operator, capacity: int) -> None:
        xp, device = namespace(operator.like), operator.like.device
        self.operator = operator
        self.basis = xp.empty((capacity, operator.size), dtype=xp.float64, device=device)
        self.images = xp.empty((capacity, operator.size), dtype=xp.float64, device=device)
        self.projection = np.zeros((capacity, capacity))
        self.dimension = 0

    def orthonormalised(self, directions: Array) -> Array:
        """Return orthonormal columns for what ``directions`` add to the basis and deflated ones."""
        basis, deflated = self.basis[: self.dimension, :], self.operator.deflated
        rows = directions.T
        for _ in range(_MAX_PROJECTIONS):
            squares_before = np.maximum(to_host(squared_norms(rows)), _TINY)
            if deflated is not None:
                rows = rows - (rows @ deflated) @ deflated.T
            rows = rows - (rows @ basis.T) @ basis

            gram = to_host(rows @ rows.T)
            scales = 1 / np.sqrt(np.maximum(gram.diagonal(), _TINY))
            squares, axes = np.linalg.eigh(gram * scales * scales[:, None])
            independent = squares > _MIN_INDEPENDENT
            whitening = (axes[:, independent] / np.sqrt(squares[independent])).T * scales
            rows = constant(whitening, rows) @ rows
            if not independent.any():
                break
            # Scaling back up magnifies what rounding left behind, which may call for another pass.
            fraction_left = squares[independent][0] * np.min(gram.diagonal() / squares_before)
            if fraction_left > _WELL_CONDITIONED:
                break
        return rows.T

    def extend(self, columns: Array) -> int:
        """Add orthonormalised columns, at the cost of one product, and return their number."""
        n_added = int(columns.shape[1])
        if n_added:
            new = slice(self.dimension, self.dimension + n_added)
            self.dimension += n_added
            self.images[new, :] = self.operator.multiply(columns).T
            self.basis[new, :] = columns.T
            new_rows = self.images[new, :] @ self.basis[: self.dimension, :].T
            self.projection[new, : self.dimension] = to_host(new_rows)
        return n_added

    def rayleigh_ritz(self) -> tuple[Array, Array]:
        """Return the eigenvalues of the projection, descending, and its eigenvectors."""
        values, coefficients = np.linalg.eigh(self.projection[: self.dimension, : self.dimension])
        return values[::-1], coefficients[:, ::-1]

    def residuals(self, values: Array, coefficients: Array) -> Array:
        """Return the rows A v - lambda v, for the Ritz vectors v with these columns."""
        weights = constant(coefficients.T.copy(), self.basis)
        lambdas = constant(values[:, None].copy(), self.basis)
        residuals = weights @ self.images[: self.dimension, :]
        residuals -= (lambdas * weights) @ self.basis[: self.dimension, :]
        return residuals

    def vectors(self, coefficients: Array) -> Array:
        """Return the (size, n_columns) vectors that have these columns in terms of the basis."""
        return (constant(coefficients.T.copy(), self.basis) @ self.basis[: self.dimension, :]).T

    def restart(self, rotation: Array) -> None:
        """Shrink to the span of the orthonormal columns of ``rotation``, with no product by A."""
        old, new = rotation.shape
        lower = self.projection[:old, :old]
        projection = np.tril(lower) + np.tril(lower, -1).T
        weights = constant(rotation.T.copy(), self.basis)
        self.basis[:new, :] = weights @ self.basis[:old, :]
        self.images[:new, :] = weights @ self.images[:old, :]
        self.projection[:new, :new] = rotation.T @ projection @ rotation
        self.dimension = new


def _dense_eigenpairs(operator: Operator, n_pairs: int) -> Eigenpairs:
    """Return the largest eigenpairs from the whole matrix."""
    xp = namespace(operator.like)
    if operator.to_dense:
        matrix = operator.to_dense()
    else:
        identity = xp.eye(operator.size, dtype=xp.float64, device=operator.like.device)
        matrix = operator.multiply(identity)
    if operator.deflated is not None:
        # The 1-norm bounds every eigenvalue, so this moves the deflated ones below all the others.
        shift = 3 * xp.max(xp.sum(xp.abs(matrix), axis=0))
        matrix = matrix - shift * operator.deflated @ operator.deflated.T
    values, vectors = largest_eigenpairs(matrix, n_pairs)
    return Eigenpairs(to_host(values), vectors, n_products=1)


@contextmanager
def _serial_blas_between_products(operator: Operator) -> Iterator[Operator]:
    """Hold BLAS to one thread, and yield the same operator with products that lift that limit.

    A product is a long pass over the rows, during which other threads should have their BLAS.
    """
    with ExitStack() as limit:

        def multiply(vectors: Array) -> Array:
            limit.close()
            product = operator.multiply(vectors)
            limit.enter_context(serial_blas())
            return product

        limit.enter_context(serial_blas())
        yield operator._replace(multiply=multiply)


def block_size(n_pairs: int, dear_products: bool = True) -> int:
    """Return how many vectors are sought together. Spare ones speed up the last that is wanted."""
    if dear_products:  # these come eight columns at a time
        return 8 * ((n_pairs + max(4, n_pairs // 4)) // 8 + 1)
    return n_pairs + max(3, n_pairs // 4)


def require_solver_memory(
    size: int, n_pairs: int, like: Array, advice: str, dear_products: bool = True
) -> None:
    """Refuse a search for ``n_pairs`` eigenvectors that cannot fit on the device of ``like``."""
    block = block_size(n_pairs, dear_products)
    if _suits_dense(size, block):
        n_vectors = _DENSE_COPIES * size
    else:
        n_vectors = 2 * _basis_size(block, dear_products) + _WORKING_BLOCKS * block
    what = f"Finding {n_pairs:,} eigenvectors of {size:,} rows"
    require_memory(8 * size * n_vectors, like, what, advice)


def _suits_dense(size: int, block: int) -> bool:
    """Return whether the matrix is small, by itself or beside the subspace of a search."""
    return size <= max(MAX_DENSE_SIZE, 5 * block)


def _basis_size(block: int, dear_products: bool) -> int:
    """Return the capacity of the subspace. Only dear products repay a large one."""
    return block * (8 if dear_products else 4)
