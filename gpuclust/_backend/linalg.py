"""Where the backends' linear algebra differs: how it fails, and its shortcuts."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import array_api_compat as compat
import numpy as np
import scipy.linalg

from gpuclust._backend.arrays import Array, is_host, namespace

# These choose among algorithms by their speed, and change results only by rounding.
_MIN_SIZE_PER_EIGENPAIR = 8  # for up to an eighth of the eigenpairs, finding only those is faster
_MIN_LAPACK_SIZE = 12  # from here, a triangular inverse of each matrix beats a general one of all
_MIN_BLOCKWISE_SIZE = 96  # from here, products beat that call, and unlike it let other threads run


def cholesky(matrices: Array) -> Array:
    """Return the lower factors of a stack, or raise `LinAlgError` unless all are definite."""
    checking: AbstractContextManager[Any] = nullcontext()
    if compat.is_cupy_array(matrices):
        import cupyx

        checking = cupyx.errstate(linalg="raise")  # otherwise it gives garbage in silence
    with checking:
        return namespace(matrices).linalg.cholesky(matrices)


def largest_eigenpairs(matrix: Array, n_pairs: int) -> tuple[Array, Array]:
    """Return a symmetric matrix's largest eigenvalues, descending, and their vectors as columns."""
    xp = namespace(matrix)
    size = matrix.shape[0]
    if is_host(matrix) and size >= _MIN_SIZE_PER_EIGENPAIR * n_pairs:
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(size - n_pairs, size - 1))
        if len(values) == n_pairs:  # LAPACK can lose some of a cluster of equal ones
            return values[::-1], vectors[:, ::-1]
    values, vectors = xp.linalg.eigh(matrix)
    return xp.flip(values)[:n_pairs], xp.flip(vectors, axis=1)[:, :n_pairs]


def inverse_of_lower(factors: Array) -> Array:
    """Return the inverses of a stack of lower triangular float64 matrices."""
    xp = namespace(factors)
    size = factors.shape[-1]
    if not is_host(factors) or size < _MIN_LAPACK_SIZE:
        return xp.tril(xp.linalg.inv(factors))
    if size >= _MIN_BLOCKWISE_SIZE:
        return _blockwise_inverse_of_lower(factors)
    inverses = factors.reshape(-1, size, size).copy()
    for matrix in inverses:
        scipy.linalg.lapack.dtrtri(matrix.T, overwrite_c=True)
    return inverses.reshape(factors.shape)


def _blockwise_inverse_of_lower(factors: Array) -> Array:
    """Return the inverses of matrices [[A, 0], [B, C]] from those of A and C."""
    half = factors.shape[-1] // 2
    a_inverse = inverse_of_lower(factors[..., :half, :half])
    c_inverse = inverse_of_lower(factors[..., half:, half:])
    inverses = np.zeros_like(factors)
    inverses[..., :half, :half] = a_inverse
    inverses[..., half:, half:] = c_inverse
    inverses[..., half:, :half] = -c_inverse @ (factors[..., half:, :half] @ a_inverse)
    return inverses


def with_fewest_rows(matrix: Array) -> Array:
    """Return a matrix with the same singular values and right singular vectors.

    For a tall matrix on the host it is the R of a QR factorisation, and otherwise the same matrix.
    """
    is_tall = matrix.shape[0] > matrix.shape[1]
    return np.linalg.qr(matrix, mode="r") if is_tall and is_host(matrix) else matrix
