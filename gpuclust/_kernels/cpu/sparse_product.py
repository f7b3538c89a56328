"""A sparse matrix times a few vectors, with rows on several threads and a vector to each lane."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import aligned, frozen, kernel
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES

# These change only speed.
_PREFETCH_ENTRIES = 24
_ENTRY_COST = 128  # in multiply-adds, as each entry reads a row of V from anywhere


def sparse_product(V: Array, matrix: Array) -> Array:
    """Return ``matrix @ V``, for a matrix in CSR form."""
    n_rows = matrix.shape[0]
    product = np.empty((n_rows, V.shape[1]))
    inputs = [frozen(array) for array in (V, matrix.indptr, matrix.indices, matrix.data)]

    def multiply(start: int, stop: int) -> None:
        _multiply(product, *inputs, aligned((LANES,), float), start, stop)

    over_spans(multiply, n_rows, balanced_span(n_rows, _ENTRY_COST * (matrix.nnz // n_rows + 1)))
    return product


@kernel
def _multiply(
    product: Array,
    V: Array,
    indptr: Array,
    indices: Array,
    data: Array,
    scratch: Array,
    start: int,
    stop: int,
) -> None:
    """Write the rows of the product from ``start`` to ``stop``."""
    n_vectors = V.shape[1]
    lanes = simd.lanes_of(V)
    for row in range(start, stop):
        for first in range(0, n_vectors, lanes):
            total = simd.zeros_like(V)
            for entry in range(indptr[row], indptr[row + 1]):
                if first == 0:
                    ahead = min(entry + _PREFETCH_ENTRIES, len(indices) - 1)
                    simd.prefetch_rows(V, indices[ahead], 1)
                x = simd.load_first(V, indices[entry] * n_vectors + first, n_vectors - first)
                total = simd.fma(x, data[entry], total)
            simd.store(scratch, 0, total)
            for lane in range(min(lanes, n_vectors - first)):
                product[row, first + lane] = scratch[lane]
