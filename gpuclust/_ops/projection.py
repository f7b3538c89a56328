"""The projection of centred rows onto axes, with no centred copy of all the rows."""

from gpuclust._backend import Array
from gpuclust._kernels import cpu
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.dispatch import operation, pair_work


@operation(
    cpu=lambda: cpu.projection.project,
    work=lambda X, origin, axes, *_: pair_work(X.shape[0], *axes.shape) // 16,
)
def project(X: Array, origin: Array, axes: Array, shift: Array | float = 0.0) -> Array:
    """Return ``(X - origin) @ axes.T + shift``, of shape (n_samples, n_components).

    ``origin`` is (n_features,), ``axes`` is (n_components, n_features), and ``shift`` is a number
    or (n_components,). The arrays and the result have the dtype of ``X``.
    """
    return by_rows(lambda rows: (rows - origin) @ axes.T + shift, X, X.dtype, max(axes.shape))
