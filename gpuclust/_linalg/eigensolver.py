"""The largest eigenpairs of a symmetric matrix that is known only by its products.

This is block Davidson. Each step adds the residuals, preconditioned if possible, to a basis and
takes the best vectors in it. With no preconditioner that is block Lanczos, which needs the fewest
products. When the basis is full it shrinks to the best vectors of this step and the last, as in
LOBPCG, and so keeps its direction.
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
from gpuclust._core.iteration import Progress, silent

DENSE_ROWS = 400  # up to here, a dense eigh is faster
_MOST_STEPS = 500
_DEPENDENT = 1e-10  # a direction with less of its squared length left is in the basis already
_CLEAN = 1e-4
_DENSE_COPIES = 4  # the matrix, its eigenvectors and LAPACK's workspace
_WORKING_BLOCKS = 6  # of temporaries, beside the basis and its images


class Operator(NamedTuple):
    multiply: Callable[[Array], Array]  # float64 (n, b) to (n, b)
    size: int
    like: Array  # for the device
    noise: float  # the relative error of a product
    precondition: Callable[[Array], Array] | None = None  # about (largest - A)^-1
    known: Array | None = None  # orthonormal eigenvectors to leave out, (n, c)
    matrix: Callable[[], Array] | None = None  # a faster way to the whole than products


class Eigenpairs(NamedTuple):
    values: Array  # on the host, descending
    vectors: Array  # (n, count)
    n_products: int
    excess: float = 0.0  # how many times too large the worst residual is, if the search gave up


def leading_eigenpairs(
    operator: Operator,
    count: int,
    rng: np.random.Generator,
    tol: float,
    gap_share: float = np.inf,
    progress: Progress = silent,
) -> Eigenpairs:
    """Every residual |Av - lambda v| ends below ``tol`` times the largest eigenvalue, and below
    ``gap_share`` times the gap from the wanted eigenvalues to those beyond the block; but need not
    go below the products' noise. Warns otherwise."""
    with _serial_blas_between_products(operator) as operator:
        if _suits_dense(operator.size, block_size(count, operator.precondition is None)):
            found = _dense(operator, count)
        else:
            found = davidson(operator, count, rng, tol, _MOST_STEPS, gap_share, progress)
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


@contextmanager
def _serial_blas_between_products(operator: Operator) -> Iterator[Operator]:
    """A product is a long pass over the rows, during which other threads should have their BLAS."""
    with ExitStack() as limit:

        def multiply(vectors: Array) -> Array:
            limit.close()
            product = operator.multiply(vectors)
            limit.enter_context(serial_blas())
            return product

        limit.enter_context(serial_blas())
        yield operator._replace(multiply=multiply)


def block_size(count: int, dear_products: bool = True) -> int:
    """How many vectors are sought together. The spare ones speed up the last that is wanted."""
    if dear_products:  # these come eight columns at a time
        return 8 * ((count + max(4, count // 4)) // 8 + 1)
    return count + max(3, count // 4)


def require_solver_memory(
    size: int, count: int, like: Array, advice: str, dear_products: bool = True
) -> None:
    """Refuse a search for ``count`` eigenvectors that cannot fit on the device of ``like``."""
    block = block_size(count, dear_products)
    if _suits_dense(size, block):
        n_vectors = _DENSE_COPIES * size
    else:
        n_vectors = 2 * _basis_size(block, dear_products) + _WORKING_BLOCKS * block
    what = f"Finding {count:,} eigenvectors of {size:,} rows"
    require_memory(8 * size * n_vectors, like, what, advice)


def _suits_dense(size: int, block: int) -> bool:
    return size <= max(DENSE_ROWS, 5 * block)


def _basis_size(block: int, dear_products: bool) -> int:
    """Dear products repay a long memory; cheap, preconditioned ones do not."""
    return block * (8 if dear_products else 4)


def _dense(operator: Operator, count: int) -> Eigenpairs:
    xp = namespace(operator.like)
    unit = xp.eye(operator.size, dtype=xp.float64, device=operator.like.device)
    matrix = operator.matrix() if operator.matrix else operator.multiply(unit)
    if operator.known is not None:
        matrix = (
            matrix - 3 * xp.max(xp.sum(xp.abs(matrix), axis=0)) * operator.known @ operator.known.T
        )
    values, vectors = largest_eigenpairs(matrix, count)
    return Eigenpairs(to_host(values), vectors, 1)


def davidson(
    operator: Operator,
    count: int,
    rng: np.random.Generator,
    tol: float,
    most_steps: int,
    gap_share: float = np.inf,
    progress: Progress = silent,
) -> Eigenpairs:
    block, excess = block_size(count, operator.precondition is None), 0.0
    like, precondition = operator.like, operator.precondition or (lambda residuals: residuals)
    xp, room = namespace(like), _basis_size(block, operator.precondition is None)
    basis, images = (
        xp.empty((room, operator.size), dtype=xp.float64, device=like.device) for _ in "ab"
    )
    projected, former, used = np.zeros((room, room)), np.zeros((room, block)), 0
    fresh = precondition(constant(rng.standard_normal((operator.size, block)), like))
    for step in range(1, most_steps + 1):
        fresh = _orthonormal(fresh.T, basis[:used, :], operator.known)
        new, used = slice(used, used + fresh.shape[0]), used + fresh.shape[0]
        if fresh.shape[0]:
            basis[new, :], images[new, :] = fresh, operator.multiply(fresh.T).T
            projected[new, :used] = to_host(images[new, :] @ basis[:used, :].T)
        values, mixes = np.linalg.eigh(projected[:used, :used])
        values, mixes = values[::-1], mixes[:, ::-1]
        best, kept = constant(mixes[:, :block].T.copy(), like), min(block, used)
        residuals = best @ images[:used, :]
        residuals -= constant(values[:kept, None].copy(), like) * best @ basis[:used, :]
        lengths, largest = np.sqrt(to_host(squared_norms(residuals))), np.abs(values).max()
        gap = (
            gap_share * (values[min(count, kept) - 1] - values[kept - 1])
            if gap_share < np.inf
            else np.inf
        )
        enough = max(min(tol * largest, gap), operator.noise * largest)
        progress(lengths[:count].max())
        if lengths[:count].max() <= enough and used >= count:
            break
        if step == most_steps or not fresh.shape[0]:
            excess = max(lengths[:count].max() / enough, 1.0)
            break

        latest = np.zeros((room, block))
        latest[:used, :kept] = mixes[:, :block]
        if used + block > room:
            keep = np.linalg.qr(np.c_[mixes[:, : room // 2 - block], former[:used]])[0]
            square = np.tril(projected[:used, :used]) + np.tril(projected[:used, :used], -1).T
            rotation, size = constant(keep.T.copy(), like), keep.shape[1]
            basis[:size, :], images[:size, :] = (
                rotation @ basis[:used, :],
                rotation @ images[:used, :],
            )
            projected[:size, :size] = keep.T @ square @ keep
            latest, used = np.pad(keep.T @ latest[:used], ((0, room - size), (0, 0))), size
        former = latest
        open_ones = constant(np.flatnonzero(lengths > enough / 4), like)
        fresh = precondition(xp.take(residuals, open_ones, axis=0).T)
    return Eigenpairs(values[:count], (best[:count, :] @ basis[:used, :]).T, step, excess)


def _orthonormal(fresh: Array, basis: Array, known: Array | None) -> Array:
    """Orthonormal rows that span what ``fresh`` adds to the rows of ``basis``, and to ``known``."""
    for _ in range(3):
        before = np.maximum(to_host(squared_norms(fresh)), 1e-300)
        if known is not None:
            fresh = fresh - (fresh @ known) @ known.T
        fresh = fresh - (fresh @ basis.T) @ basis
        gram = to_host(fresh @ fresh.T)
        scales = 1 / np.sqrt(np.maximum(gram.diagonal(), 1e-300))
        squares, mixes = np.linalg.eigh(gram * scales * scales[:, None])
        sound = squares > _DEPENDENT
        fresh = constant((mixes[:, sound] / np.sqrt(squares[sound])).T * scales, fresh) @ fresh
        # Scaling back up magnifies what rounding left behind, which may call for another round.
        if not sound.any() or squares[sound][0] * np.min(gram.diagonal() / before) > _CLEAN:
            break
    return fresh
