"""A SciPy sparse matrix times a few float64 columns, on the host."""

from gpuclust._backend import Array
from gpuclust._kernels import cpu
from gpuclust._ops.dispatch import operation


@operation(
    cpu=lambda: cpu.sparse_product.sparse_product,
    work=lambda V, matrix: matrix.nnz * V.shape[1] // 8,
)
def sparse_product(V: Array, matrix: Array) -> Array:
    """Return ``matrix @ V``, for a CSR matrix and V of shape (n_columns, n_vectors)."""
    return matrix @ V
