"""Rows of the product on several threads, with the columns in vector lanes."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import aligned, frozen, kernel
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES

_AHEAD = 24  # entries


def sparse_product(V: Array, matrix: Array) -> Array:
    n_rows = matrix.shape[0]
    product = np.empty((n_rows, V.shape[1]))
    inputs = [frozen(array) for array in (V, matrix.indptr, matrix.indices, matrix.data)]
    span = balanced_span(n_rows, 128 * (matrix.nnz // n_rows + 1))
    over_spans(
        lambda *rows: _multiply(product, *inputs, aligned((LANES,), float), *rows), n_rows, span
    )
    return product


@kernel
def _multiply(
    product: Array,
    V: Array,
    starts: Array,
    columns: Array,
    values: Array,
    spill: Array,
    start: int,
    stop: int,
) -> None:
    width, lanes = V.shape[1], simd.lanes_of(V)
    for row in range(start, stop):
        for first in range(0, width, lanes):
            total = simd.zeros_like(V)
            for entry in range(starts[row], starts[row + 1]):
                if not first:
                    simd.prefetch_rows(V, columns[min(entry + _AHEAD, len(columns) - 1)], 1)
                x = simd.load_first(V, columns[entry] * width + first, width - first)
                total = simd.fma(x, values[entry], total)
            simd.store(spill, 0, total)
            for lane in range(min(lanes, width - first)):
                product[row, first + lane] = spill[lane]
