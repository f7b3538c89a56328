"""Squared distances as |x|^2 - 2 x.y + |y|^2, with the means to catch and mend its errors.

The expansion is one matrix product, which is why the portable forms use it. It cancels when two
points are close to each other and far from the origin.
"""

from collections.abc import Callable
from typing import Any

from gpuclust._backend import Array, as_float64, chunks, namespace, squared_norms

_TINY_TABLE = 1 << 14


def is_tiny(X: Array, Y: Array) -> bool:
    """Whether taking all differences costs less than preparing the expansion."""
    return bool(X.shape[0] * Y.shape[0] * X.shape[1] <= _TINY_TABLE)


def all_exact_squares(X: Array, Y: Array) -> Array:
    """The float64 table of squared distances, from differences. Takes n x m x d memory."""
    gaps = as_float64(X)[:, None, :] - as_float64(Y)[None, :, :]
    return squared_norms(gaps)


def exact_squares(X: Array, Y: Array, wanted: Array) -> Array:
    """``all_exact_squares(X, Y)[wanted]``, without computing the other entries."""
    return of_pairs(
        lambda x, y: squared_norms(as_float64(x) - y), X, Y, wanted, namespace(X).float64
    )


def of_pairs(
    function: Callable[[Array, Array], Array], X: Array, Y: Array, wanted: Array, dtype: Any
) -> Array:
    """``function`` of the row of X and the row of Y, for each ``wanted`` entry of their table."""
    xp = namespace(X)
    cells = xp.nonzero(xp.reshape(wanted, (-1,)))[0]  # much faster than in two dimensions
    rows, columns = cells // Y.shape[0], cells % Y.shape[0]
    values = xp.empty(rows.shape, dtype=dtype, device=X.device)
    for part in chunks(rows.shape[0], X.shape[1], X):
        values[part] = function(xp.take(X, rows[part], axis=0), xp.take(Y, columns[part], axis=0))
    return values
