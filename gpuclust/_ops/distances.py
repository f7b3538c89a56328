"""Euclidean distances: the whole table, or one chosen entry for each row."""

from gpuclust._backend import (
    Array,
    as_float64,
    central_point,
    chunks,
    namespace,
    require_memory,
    row_chunks,
)
from gpuclust._ops.expansion import all_exact_squares, exact_squares, is_tiny
from gpuclust._ops.forms import operation, pair_work

# An entry below this share of |x|^2 + |y|^2 has lost too many bits to cancellation.
_TRUSTED_SHARE = 2.0**-5


def require_table(X: Array, n_columns: int, advice: str) -> None:
    """Refuse a table of ``n_columns`` values for each row of ``X`` that cannot fit."""
    n_bytes = X.shape[0] * n_columns * namespace(X).finfo(X.dtype).bits // 8
    require_memory(n_bytes, X, f"A table of {X.shape[0]:,} x {n_columns:,} values", advice)


@operation(
    work=lambda X, Y: pair_work(X.shape[0], *Y.shape),
    trial=lambda form, X: form(X, X[:70, :]),
)
def distances(X: Array, Y: Array) -> Array:
    """The (n, m) table of distances between the rows of X and of Y, in their common dtype.

    Every entry has a small relative error, however close the rows and far the origin. Equal rows
    are exactly 0 apart.
    """
    xp = namespace(X)
    if is_tiny(X, Y):
        return xp.astype(xp.sqrt(all_exact_squares(X, Y)), X.dtype, copy=False)

    origin = central_point(Y)
    columns = Y - origin
    column_norms = xp.vecdot(columns, columns)
    columns = -2 * columns.T
    limits = xp.finfo(X.dtype)
    table = xp.empty((X.shape[0], Y.shape[0]), dtype=X.dtype, device=X.device)
    for part in chunks(X.shape[0], max(Y.shape), X):
        rows = X[part, :] - origin
        norms = xp.vecdot(rows, rows)[:, None] + column_norms
        squares = rows @ columns + norms
        floor = _TRUSTED_SHARE * norms + limits.smallest_normal / limits.eps
        doubtful = ~((squares > floor) & (squares <= limits.max))
        roots = xp.sqrt(squares)
        roots[doubtful] = xp.astype(xp.sqrt(exact_squares(X[part, :], Y, doubtful)), X.dtype)
        table[part, :] = roots
    return table


@operation(work=lambda X, Y, labels: pair_work(X.shape[0], 4, X.shape[1]))
def paired_squares(X: Array, Y: Array, labels: Array) -> Array:
    """|X[i] - Y[labels[i]]|^2 for each row, in float64, from differences."""
    xp = namespace(X)
    squares = xp.empty(X.shape[0], dtype=xp.float64, device=X.device)
    for part in row_chunks(X):
        gaps = as_float64(X[part, :]) - xp.take(Y, labels[part], axis=0)
        squares[part] = xp.vecdot(gaps, gaps)
    return squares
