"""The (min, +) product. The right matrix is cut into strips one vector wide, to stay in cache."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import aligned, frozen, kernel
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import lanes_for

# These change only speed.
_LANES = lanes_for(np.float64)
_SUM_COST = 8  # in float32 multiply-adds


def min_plus(left: Array, right: Array) -> Array:
    """Return the matrix of ``min_k left[i, k] + right[k, j]``."""
    n_rows = len(left)
    depth, n_columns = right.shape
    padded = np.pad(right, ((0, 0), (0, -n_columns % _LANES)))
    strips = aligned((padded.shape[1] // _LANES, depth, _LANES), float)
    strips[:] = padded.reshape(depth, -1, _LANES).swapaxes(0, 1)
    left = frozen(left)
    product = np.empty((n_rows, padded.shape[1]))
    span = balanced_span(n_rows, _SUM_COST * strips.size)
    over_spans(lambda start, stop: _fill(product, left, strips, start, stop), n_rows, span)
    return product[:, :n_columns]


@kernel
def _fill(product: Array, left: Array, strips: Array, start: int, stop: int) -> None:
    """Write the rows of the product from ``start`` to ``stop``."""
    n_strips, depth, _ = strips.shape
    for strip in range(n_strips):
        for i in range(start, stop):
            min_sums = simd.full(np.inf)
            for k in range(depth):
                sums = simd.load(strips, (strip * depth + k) * _LANES) + left[i, k]
                min_sums = simd.minimum(sums, min_sums)
            simd.store(product, (i * n_strips + strip) * _LANES, min_sums)
