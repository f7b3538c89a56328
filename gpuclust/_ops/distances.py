"""Distances: the whole table, or one chosen entry for each row."""

import numpy as np

from gpuclust._backend import (
    Array,
    as_float64,
    central_point,
    chunks,
    constant,
    namespace,
    require_memory,
    row_chunks,
    squared_lengths,
)
from gpuclust._kernels.gauge import EUCLIDEAN, Gauge
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.expansion import exact_squares, is_tiny
from gpuclust._ops.forms import operation, pair_work

__all__ = [
    "EUCLIDEAN",
    "Gauge",
    "distances",
    "finished",
    "gauge_variant",
    "gauged",
    "paired_distances",
    "paired_squares",
    "require_table",
]

# An entry below this share of |x|^2 + |y|^2 has lost too many bits to cancellation.
_TRUSTED_SHARE = 2.0**-5


def require_table(X: Array, n_columns: int, advice: str) -> None:
    """Refuse a table of ``n_columns`` values for each row of ``X`` that cannot fit."""
    n_bytes = X.shape[0] * n_columns * namespace(X).finfo(X.dtype).bits // 8
    require_memory(n_bytes, X, f"A table of {X.shape[0]:,} x {n_columns:,} values", advice)


def gauge_variant(gauge: Gauge) -> tuple[Gauge]:
    """A gauge that needs the same kernels."""
    return (gauge._replace(scale=2.0**-6, p=3.0),)


def gauged(gaps: Array, gauge: Gauge) -> Array:
    """The definition of every gauge, along the last axis."""
    xp = namespace(gaps)
    if gauge.fold == "squares":
        return finished(squared_lengths(gaps), gauge)
    if gauge.fold == "unequal":
        return gauge.scale * xp.astype(xp.count_nonzero(gaps, axis=-1), gaps.dtype)
    sizes = xp.abs(gaps)
    if gauge.fold == "absolute":
        return gauge.scale * xp.sum(sizes, axis=-1)
    largest = xp.max(sizes, axis=-1)
    if gauge.fold == "maximum":
        return gauge.scale * largest
    powers = (sizes / xp.where(largest > 0, largest, 1.0)[..., None]) ** gauge.p
    return gauge.scale * largest * xp.sum(powers, axis=-1) ** (1 / gauge.p)


def finished(squares: Array, gauge: Gauge) -> Array:
    xp = namespace(squares)
    if gauge.finish == "root":
        return xp.sqrt(squares)
    return xp.exp(-gauge.scale * squares) if gauge.finish == "decay" else gauge.scale * squares


@operation(
    work=lambda X, Y, *_: pair_work(X.shape[0], *Y.shape),
    trial=lambda form, X, gauge: form(X, X[:70, :], gauge),
    variant=lambda Y, gauge=EUCLIDEAN: gauge_variant(gauge),
)
def distances(X: Array, Y: Array, gauge: Gauge = EUCLIDEAN) -> Array:
    """The (n, m) table between the rows of X and of Y, in their common dtype.

    Every entry has a small relative error, however close the rows and far the origin. Equal rows
    are exactly 0 apart.
    """
    xp = namespace(X)
    table = xp.empty((X.shape[0], Y.shape[0]), dtype=X.dtype, device=X.device)
    if gauge.fold == "squares" and not is_tiny(X, Y):
        _fill_by_expansion(table, X, Y, gauge)
        return table
    for across in row_chunks(Y):
        columns = as_float64(Y[across, :]) if gauge.fold == "squares" else Y[across, :]
        for part in chunks(X.shape[0], columns.size, X):
            values = gauged(X[part, None, :] - columns, gauge)
            table[part, across] = xp.astype(values, table.dtype, copy=False)
    return table


def _fill_by_expansion(table: Array, X: Array, Y: Array, gauge: Gauge) -> None:
    xp, origin = namespace(X), central_point(Y)
    columns = Y - origin
    column_norms = squared_lengths(columns)
    columns = -2 * columns.T
    limits = xp.finfo(X.dtype)
    for part in chunks(X.shape[0], max(Y.shape), X):
        rows = X[part, :] - origin
        norms = squared_lengths(rows)[:, None] + column_norms
        squares = rows @ columns + norms
        floor = _TRUSTED_SHARE * norms + limits.smallest_normal / limits.eps
        doubtful = ~((squares > floor) & (squares <= limits.max))
        values = finished(squares, gauge)
        exact = finished(exact_squares(X[part, :], Y, doubtful), gauge)
        values[doubtful] = xp.astype(exact, X.dtype)
        table[part, :] = values


@operation(
    work=lambda X, Y, labels: pair_work(X.shape[0], 4, X.shape[1]),
    trial=lambda form, X: form(X, X[:7, :], constant(np.arange(X.shape[0]) % 7, X)),
)
def paired_squares(X: Array, Y: Array, labels: Array) -> Array:
    """|X[i] - Y[labels[i]]|^2 for each row, in float64, from differences."""
    return _paired(X, Y, labels, Gauge())


def paired_distances(X: Array, Y: Array, labels: Array, gauge: Gauge) -> Array:
    """From X[i] to Y[labels[i]] for each row, in float64."""
    if gauge.fold == "squares":
        return finished(paired_squares(X, Y, labels), gauge)
    return _paired(X, Y, labels, gauge)


def _paired(X: Array, Y: Array, labels: Array, gauge: Gauge) -> Array:
    xp = namespace(X)
    values = xp.empty(X.shape[0], dtype=xp.float64, device=X.device)

    def fill(part: slice) -> None:
        values[part] = gauged(as_float64(X[part, :]) - xp.take(Y, labels[part], axis=0), gauge)

    each_chunk(fill, row_chunks(X), X)
    return values
