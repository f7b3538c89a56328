"""Checks of tables that the user has computed."""

import numpy as np

from gpuclust._backend import Array, chunks, namespace, read_scalars, to_host
from gpuclust._ops.chunked import by_rows, each_chunk

_LEAST_BLOCK = 128
# Of a large entry. It covers 1 - cosine in float32, whatever dtype the table was stored in.
_ROUNDING = 1e-4
_SAMPLED_ENTRIES = 1 << 14
_LARGE_QUANTILE = 0.9
_LOPSIDED = "A precomputed table must be symmetric. Use (X + X.T) / 2."


def is_rounding(error: float, table: Array) -> bool:
    """Whether an entry that should be 0 can be this far from it by rounding alone."""
    return not error or abs(error) <= _ROUNDING * _large_entry(table)


def _large_entry(table: Array) -> float:
    """A high quantile of the distinct sizes, so that neither a fill value nor many zeros decide."""
    row_step = max(table.size // _SAMPLED_ENTRIES, 1)
    sizes = np.unique(np.abs(to_host(table[::row_step, :])))
    return float(np.quantile(sizes, _LARGE_QUANTILE, method="higher"))


def looks_like_distances(X: Array) -> bool:
    """Whether rows of coordinates would also pass as a table of distances, as few do by chance."""
    xp = namespace(X)
    if not 2 < X.shape[0] == X.shape[1] or not xp.any(X[0, :] > 0):
        return False
    try:
        check_distances(X)
        check_symmetric(X)
    except ValueError:
        return False
    return True


def check_distances(table: Array) -> float:
    """Gives the least entry, which may be below 0 by rounding."""
    xp = namespace(table)
    check_square(table)
    (least, _), (diagonal,) = _extremes(table), read_scalars(xp.max(xp.linalg.diagonal(table)))
    if not is_rounding(max(-least, diagonal), table):
        raise ValueError(
            "A precomputed table of distances must not be negative, and must have zeros on its "
            "diagonal. Is it a table of similarities?"
        )
    return least


def check_symmetric(table: Array) -> None:
    xp = namespace(table)
    check_square(table)
    tolerance, scale = xp.finfo(table.dtype).eps ** 0.5, _large_entry(table)

    def check(part: slice) -> None:
        lower = table[part.start :, part]
        differences = xp.abs(lower - table[part, part.start :].T)
        if read_scalars(xp.max(differences))[0] <= tolerance * scale:
            return
        if read_scalars(xp.any(differences > tolerance * xp.maximum(xp.abs(lower), scale)))[0]:
            raise ValueError(_LOPSIDED)

    each_chunk(check, chunks(table.shape[0], table.shape[0], table, _LEAST_BLOCK), table)


def check_sparse_symmetric(matrix: Array) -> None:
    check_square(matrix)
    if abs(matrix - matrix.T).max() > 1e-6 * abs(matrix).max():
        raise ValueError(_LOPSIDED)


def _extremes(table: Array) -> list[float]:
    xp = namespace(table)
    ends = by_rows(
        lambda rows: xp.stack([xp.min(rows, axis=1), xp.max(rows, axis=1)], axis=1),
        table,
        table.dtype,
    )
    return read_scalars(xp.min(ends), xp.max(ends))


def check_square(table: Array) -> None:
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"A precomputed table must be square, but its shape is {table.shape}.")
