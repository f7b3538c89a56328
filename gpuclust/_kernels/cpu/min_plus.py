"""The right matrix is cut into strips one vector wide, each of which stays in cache."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import aligned, frozen, kernel
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import lanes_for

_LANES = lanes_for(np.float64)
_SUM_COST = 8  # in float32 multiply-adds


def min_plus(left: Array, right: Array) -> Array:
    (depth, n_columns), n_rows = right.shape, len(left)
    padded = np.pad(right, ((0, 0), (0, -n_columns % _LANES)))
    strips = aligned((padded.shape[1] // _LANES, depth, _LANES), float)
    strips[:] = padded.reshape(depth, -1, _LANES).swapaxes(0, 1)
    product, left = np.empty((n_rows, padded.shape[1])), frozen(left)
    span = balanced_span(n_rows, _SUM_COST * strips.size)
    over_spans(lambda start, stop: _fill(product, left, strips, start, stop), n_rows, span)
    return product[:, :n_columns]


@kernel
def _fill(product: Array, left: Array, strips: Array, start: int, stop: int) -> None:
    n_strips, depth, _ = strips.shape
    for strip in range(n_strips):
        for i in range(start, stop):
            least = simd.full(np.inf)
            for k in range(depth):
                sums = simd.load(strips, (strip * depth + k) * _LANES) + left[i, k]
                least = simd.minimum(sums, least)
            simd.store(product, (i * n_strips + strip) * _LANES, least)
