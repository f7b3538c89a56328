"""The (min, +) matrix product of shortest-path problems, on the host."""

import numpy as np

from gpuclust._backend import Array, chunks
from gpuclust._kernels import cpu
from gpuclust._ops.dispatch import operation


# The portable form takes as long for each sum as a matrix product does for many.
@operation(
    cpu=lambda: cpu.min_plus.min_plus,
    work=lambda left, right: left.size * right.shape[1] // 4,
)
def min_plus(left: Array, right: Array) -> Array:
    """Return the matrix of ``min_k left[i, k] + right[k, j]``. All arrays are float64."""
    parts = chunks(left.shape[0], right.size, left)
    return np.concatenate([np.min(left[part, :, None] + right, axis=1) for part in parts])
