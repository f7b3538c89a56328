"""Products with centred rows, with no centred copy of them all."""

from gpuclust._backend import Array
from gpuclust._kernels import cpu
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.dispatch import operation, pair_work


@operation(
    cpu=lambda: cpu.projection.project,
    work=lambda X, origin, axes, *_: pair_work(X.shape[0], *axes.shape) // 16,
)
def project(X: Array, origin: Array, axes: Array, shift: Array | float = 0.0) -> Array:
    """``(X - origin) @ axes.T + shift``."""
    return by_rows(lambda rows: (rows - origin) @ axes.T + shift, X, X.dtype, max(axes.shape))
