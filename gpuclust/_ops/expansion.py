"""Squared distances from differences, for the entries on which the expansion fails.

The portable forms use the expansion |x|^2 - 2 x.y + |y|^2, because it is one matrix product. It
cancels when two points are close to each other and far from the origin.
"""

from collections.abc import Callable
from typing import Any

from gpuclust._backend import Array, as_float64, chunks, namespace, squared_norms

# These change results, though only by rounding.
_MAX_TINY_DIFFERENCES = 1 << 14  # so few cost less than preparing the expansion


def is_tiny(X: Array, Y: Array) -> bool:
    """Return whether taking all differences costs less than preparing the expansion."""
    return bool(X.shape[0] * Y.shape[0] * X.shape[1] <= _MAX_TINY_DIFFERENCES)


def exact_square_table(X: Array, Y: Array) -> Array:
    """Return the float64 (len(X), len(Y)) squared distances. All differences are held at once."""
    differences = as_float64(X)[:, None, :] - as_float64(Y)[None, :, :]
    return squared_norms(differences)


def exact_squares(X: Array, Y: Array, mask: Array) -> Array:
    """Return ``exact_square_table(X, Y)[mask]``, without computing the other entries."""
    return of_pairs(lambda x, y: squared_norms(as_float64(x) - y), X, Y, mask, namespace(X).float64)


def of_pairs(
    function: Callable[[Array, Array], Array], X: Array, Y: Array, mask: Array, dtype: Any
) -> Array:
    """Return ``function(X[i], Y[j])`` for each true ``mask[i, j]``, in row-major order.

    The function takes two arrays of equally many rows, and returns one value for each pair.
    """
    xp = namespace(X)
    flat_indexes = xp.nonzero(xp.reshape(mask, (-1,)))[0]  # much faster than in two dimensions
    i = flat_indexes // Y.shape[0]
    j = flat_indexes % Y.shape[0]
    values = xp.empty(i.shape, dtype=dtype, device=X.device)
    for chunk in chunks(i.shape[0], X.shape[1], X):
        values[chunk] = function(xp.take(X, i[chunk], axis=0), xp.take(Y, j[chunk], axis=0))
    return values
