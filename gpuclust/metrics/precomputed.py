"""Checks of tables that the user has computed."""

from gpuclust._backend import Array, chunks, namespace, read
from gpuclust._ops.chunked import by_rows, each_chunk

_LEAST_BLOCK = 128
_LOPSIDED = "A precomputed table must be symmetric. Use (X + X.T) / 2."


def check_distances(table: Array) -> None:
    xp = namespace(table)
    _check_square(table)
    (least, most), (diagonal,) = _extremes(table), read(xp.max(xp.linalg.diagonal(table)))
    if least < 0 or diagonal > 100 * xp.finfo(table.dtype).eps * most:
        raise ValueError(
            "A precomputed table of distances must not be negative, and must have zeros on its "
            "diagonal. Is it a table of similarities?"
        )


def check_symmetric(table: Array) -> None:
    xp = namespace(table)
    _check_square(table)
    tolerance = xp.finfo(table.dtype).eps ** 0.5 * max(map(abs, _extremes(table)))

    def check(part: slice) -> None:
        onward = slice(part.start, None)
        if read(xp.max(xp.abs(table[onward, part] - table[part, onward].T)))[0] > tolerance:
            raise ValueError(_LOPSIDED)

    each_chunk(check, chunks(table.shape[0], table.shape[0], table, _LEAST_BLOCK), table)


def check_sparse_symmetric(matrix: Array) -> None:
    _check_square(matrix)
    if abs(matrix - matrix.T).max() > 1e-6 * abs(matrix).max():
        raise ValueError(_LOPSIDED)


def _extremes(table: Array) -> list[float]:
    xp = namespace(table)
    ends = by_rows(
        lambda rows: xp.stack([xp.min(rows, axis=1), xp.max(rows, axis=1)], axis=1),
        table,
        table.dtype,
    )
    return read(xp.min(ends), xp.max(ends))


def _check_square(table: Array) -> None:
    if table.shape[0] != table.shape[1]:
        raise ValueError(f"A precomputed table must be square, but its shape is {table.shape}.")
