"""Rows scaled to length 1, in any unit."""

from typing import Any

from gpuclust._backend import (
    Array,
    as_float64,
    namespace,
    squared_lengths,
)
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.forms import operation


@operation(work=lambda points: points.size // 4)
def directions(points: Array) -> Array:
    """Rows at length 1. Rows of zeros stay so."""
    xp = namespace(points)
    peaks = xp.max(xp.abs(points), axis=1, keepdims=True)
    points = points / xp.where(peaks > 0, peaks, 1.0)  # so that no square overflows
    return points / xp.maximum(xp.sqrt(squared_lengths(points)), 1.0)[:, None]


@operation(work=lambda X, origin, dtype, job_values: job_values // 4)
def on_sphere(X: Array, origin: Array, dtype: Any, job_values: int) -> Array:
    """Float64 `directions` less ``origin``, as ``dtype``. Zero rows point along an added axis.

    The size of the whole job chooses the form, so that equal rows in it always get equal bits.
    """

    def lifted(rows: Array) -> Array:
        units = directions(as_float64(rows))
        aimless = as_float64(squared_lengths(units) == 0)[:, None]
        return namespace(X).concat([units, aimless], axis=1) - origin

    return by_rows(lifted, X, dtype)
