"""Checks of the tables of distances or affinities that users compute themselves."""

import numpy as np

from gpuclust._backend import Array, chunks, namespace, read_scalars, to_host
from gpuclust._ops.chunked import by_rows, each_chunk

# These change results.
# As a fraction of a large entry, this covers 1 - cosine in float32, however the table is stored.
_ROUNDING = 1e-4
_SPARSE_ASYMMETRY = 1e-6  # as a fraction of the largest entry: a few roundings of float32
_LARGE_QUANTILE = 0.9  # high, yet below a few fill values
_N_SAMPLED_ENTRIES = 1 << 14  # ample for a quantile that only has to give the magnitude

# These change only speed.
_MIN_CHUNK_ROWS = 128

_NOT_SYMMETRIC = "A precomputed table must be symmetric. Use (X + X.T) / 2."


def check_square(table: Array) -> None:
    """Raise unless the table is (n_samples, n_samples)."""
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"A precomputed table must be square, but its shape is {table.shape}.")


def check_distances(table: Array) -> float:
    """Raise unless the table is square, not negative, and 0 on its diagonal, up to rounding.

    Return its minimum, which rounding may have put below 0.
    """
    xp = namespace(table)
    check_square(table)
    row_minima = by_rows(lambda rows: xp.min(rows, axis=1), table, table.dtype)
    minimum, max_diagonal = read_scalars(xp.min(row_minima), xp.max(xp.linalg.diagonal(table)))
    if not is_rounding(max(-minimum, max_diagonal), table):
        raise ValueError(
            "A precomputed table of distances must not be negative, and must have zeros on its "
            "diagonal. Is it a table of similarities?"
        )
    return minimum


def check_symmetric(table: Array) -> None:
    """Raise unless the dense table equals its transpose, to half the digits of its dtype."""
    xp = namespace(table)
    check_square(table)
    tolerance = xp.finfo(table.dtype).eps ** 0.5
    scale = _large_entry(table)

    def check(part: slice) -> None:
        lower = table[part.start :, part]
        differences = xp.abs(lower - table[part, part.start :].T)
        if read_scalars(xp.max(differences))[0] <= tolerance * scale:
            return
        # An entry above the scale may differ in proportion to its own size.
        if read_scalars(xp.any(differences > tolerance * xp.maximum(xp.abs(lower), scale)))[0]:
            raise ValueError(_NOT_SYMMETRIC)

    n_samples = table.shape[0]
    each_chunk(check, chunks(n_samples, n_samples, table, _MIN_CHUNK_ROWS), table)


def check_sparse_symmetric(matrix: Array) -> None:
    """Raise unless the SciPy sparse matrix equals its transpose, up to rounding."""
    check_square(matrix)
    if abs(matrix - matrix.T).max() > _SPARSE_ASYMMETRY * abs(matrix).max():
        raise ValueError(_NOT_SYMMETRIC)


def looks_like_distances(X: Array) -> bool:
    """Return whether X would pass as a table of distances, as few tables of features do."""
    n_samples, n_features = X.shape
    if n_samples != n_features or n_samples <= 2 or not namespace(X).any(X[0, :] > 0):
        return False
    try:
        check_distances(X)
        check_symmetric(X)
    except ValueError:
        return False
    return True


def is_rounding(error: float, table: Array) -> bool:
    """Return whether rounding alone can put an entry of the table this far from 0."""
    return error == 0 or abs(error) <= _ROUNDING * _large_entry(table)


def _large_entry(table: Array) -> float:
    """Return a high quantile of the distinct magnitudes, which no fill value or many zeros set."""
    row_step = max(table.size // _N_SAMPLED_ENTRIES, 1)
    magnitudes = np.unique(np.abs(to_host(table[::row_step, :])))
    return float(np.quantile(magnitudes, _LARGE_QUANTILE, method="higher"))
