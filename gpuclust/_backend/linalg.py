"""Where the backends' linear algebra differs: how it fails, and its shortcuts."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.linalg

from gpuclust._backend.arrays import Array, is_host, namespace

_ROWS_PER_FEW_PAIRS = 8  # for a smaller share of the eigenpairs, finding only those is faster
_SIDE_TO_LOOP = 12  # from which a call of LAPACK for each matrix beats one general inverse of all
_SIDE_TO_HALVE = 96  # products beat that call, and unlike it let other threads run


def cholesky(matrices: Array) -> Array:
    """The lower factors of a stack. Raises `LinAlgError` unless all are positive definite."""
    checking: AbstractContextManager[Any] = nullcontext()
    if compat.is_cupy_array(matrices):
        import cupyx

        checking = cupyx.errstate(linalg="raise")  # otherwise it gives garbage in silence
    with checking:
        return namespace(matrices).linalg.cholesky(matrices)


def largest_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """Of a symmetric matrix, descending, with a vector to a column."""
    xp, size = namespace(matrix), matrix.shape[0]
    if is_host(matrix) and size >= _ROWS_PER_FEW_PAIRS * count:
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(size - count, size - 1))
        if len(values) == count:  # LAPACK can lose some of a cluster of equal ones
            return values[::-1], vectors[:, ::-1]
    values, vectors = xp.linalg.eigh(matrix)
    return xp.flip(values)[:count], xp.flip(vectors, axis=1)[:, :count]


def inverse_of_lower(factors: Array) -> Array:
    """Of a stack of lower triangular float64 matrices."""
    xp, side = namespace(factors), factors.shape[-1]
    if not is_host(factors) or side < _SIDE_TO_LOOP:
        return xp.tril(xp.linalg.inv(factors))
    if side >= _SIDE_TO_HALVE:
        head, tail, inverses = slice(side // 2), slice(side // 2, None), np.zeros_like(factors)
        first, second = (inverse_of_lower(factors[..., half, half]) for half in (head, tail))
        inverses[..., head, head], inverses[..., tail, tail] = first, second
        inverses[..., tail, head] = -second @ (factors[..., tail, head] @ first)
        return inverses
    inverses = factors.reshape(-1, side, side).copy()
    for matrix in inverses:
        scipy.linalg.lapack.dtrtri(matrix.T, overwrite_c=True)
    return inverses.reshape(factors.shape)


def with_fewest_rows(matrix: Array) -> Array:
    """One with the same singular values and right vectors, where that is cheap to get."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    return np.linalg.qr(matrix, mode="r") if is_tall and is_host(matrix) else matrix
