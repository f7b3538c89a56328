"""L2 normalisation, which turns cosine distance into a Euclidean one.

There is one cosine metric: `gpuclust._ops.distances.COSINE`, applied to rows that `l2_normalize`
has scaled to length 1. For such rows 1 - cos(x, y) = |x - y|^2 / 2, so every kernel and method for
squared distances serves cosine too, and small angles lose nothing to cancellation.

Methods that move centres work on `l2_normalize` itself. `cosine_coordinates` is the same rows,
prepared for callers that report the distances.
"""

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
    """Return the rows scaled to length 1, in their own dtype. Rows of zeros stay zero."""
    xp = namespace(points)
    max_magnitudes = xp.max(xp.abs(points), axis=1, keepdims=True)
    points = points / xp.where(max_magnitudes > 0, max_magnitudes, 1.0)  # so no square overflows
    lengths = xp.sqrt(squared_norms(points))  # now either 0 or at least 1
    return points / xp.maximum(lengths, 1.0)[:, None]


@operation(
    cpu=lambda: cpu.normalize.cosine_coordinates,
    work=lambda X, origin, dtype, total_size: total_size // 4,
)
def cosine_coordinates(X: Array, origin: Array, dtype: Any, total_size: int) -> Array:
    """Return ``l2_normalize(X)`` with one more feature, minus ``origin``.

    The added feature is 1 for a row of zeros and 0 for any other, so that under `COSINE` a row of
    zeros is at distance 1 from every row that has a direction.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows. They are normalised in float64.
    origin : array of shape (n_features + 1,)
        Subtracting it changes no distance. If it is near the normalised rows, their small angles
        survive the rounding to ``dtype``.
    dtype : dtype
        That of the (n_samples, n_features + 1) result.
    total_size : int
        The number of values in all the tables that will be compared. It chooses between the
        portable and the fused form, so that equal rows in those tables get equal bits.
    """
    xp = namespace(X)

    def coordinates(rows: Array) -> Array:
        normalized = l2_normalize(as_float64(rows))
        is_zero = as_float64(squared_norms(normalized) == 0)
        return xp.concat([normalized, is_zero[:, None]], axis=1) - origin

    return by_rows(coordinates, X, dtype)
