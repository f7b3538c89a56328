"""Rows scaled to length 1, in any unit."""

from typing import Any

from gpuclust._backend import Array, as_float64, namespace, squared_norms
from gpuclust._kernels import cpu
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.dispatch import operation


@operation(
    cpu=lambda: cpu.normalize.l2_normalize,
    work=lambda points: points.size // 4,
)
def l2_normalize(points: Array) -> Array:
    """Rows at length 1. Rows of zeros stay so."""
    xp = namespace(points)
    peaks = xp.max(xp.abs(points), axis=1, keepdims=True)
    points = points / xp.where(peaks > 0, peaks, 1.0)  # so that no square overflows
    return points / xp.maximum(xp.sqrt(squared_norms(points)), 1.0)[:, None]


@operation(
    cpu=lambda: cpu.normalize.cosine_coordinates,
    work=lambda X, origin, dtype, job_values: job_values // 4,
)
def cosine_coordinates(X: Array, origin: Array, dtype: Any, job_values: int) -> Array:
    """Float64 `l2_normalize` less ``origin``, as ``dtype``. Zero rows point along an added axis.

    The size of the whole job chooses the form, so that equal rows in it always get equal bits.
    """

    def lifted(rows: Array) -> Array:
        units = l2_normalize(as_float64(rows))
        aimless = as_float64(squared_norms(units) == 0)[:, None]
        return namespace(X).concat([units, aimless], axis=1) - origin

    return by_rows(lifted, X, dtype)
