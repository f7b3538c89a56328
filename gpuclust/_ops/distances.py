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
    squared_norms,
)
from gpuclust._kernels import cpu, gpu
from gpuclust._kernels.metric import COSINE, EUCLIDEAN, Metric
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.expansion import exact_squares, is_tiny

__all__ = [
    "COSINE",
    "EUCLIDEAN",
    "Metric",
    "distances",
    "distances_with_metric",
    "finished",
    "metric_variant",
    "paired_distances",
    "paired_squared_distances",
    "require_table",
]

# An entry below this share of |x|^2 + |y|^2 has lost too many bits to cancellation.
_TRUSTED_SHARE = 2.0**-5


def require_table(X: Array, n_columns: int, advice: str) -> None:
    """Refuse a table of ``n_columns`` values for each row of ``X`` that cannot fit."""
    n_bytes = X.shape[0] * n_columns * namespace(X).finfo(X.dtype).bits // 8
    require_memory(n_bytes, X, f"A table of {X.shape[0]:,} x {n_columns:,} values", advice)


def metric_variant(metric: Metric) -> tuple[Metric]:
    """A gauge that needs the same kernels."""
    return (metric._replace(scale=2.0**-6, p=3.0),)


def distances_with_metric(gaps: Array, metric: Metric) -> Array:
    """The definition of every gauge, along the last axis."""
    xp = namespace(gaps)
    if metric.accumulator == "squares":
        return finished(squared_norms(gaps), metric)
    if metric.accumulator == "unequal":
        return metric.scale * xp.astype(xp.count_nonzero(gaps, axis=-1), gaps.dtype)
    sizes = xp.abs(gaps)
    if metric.accumulator == "absolute":
        return metric.scale * xp.sum(sizes, axis=-1)
    largest = xp.max(sizes, axis=-1)
    if metric.accumulator == "maximum":
        return metric.scale * largest
    powers = (sizes / xp.where(largest > 0, largest, 1.0)[..., None]) ** metric.p
    return metric.scale * largest * xp.sum(powers, axis=-1) ** (1 / metric.p)


def finished(squares: Array, metric: Metric) -> Array:
    xp = namespace(squares)
    if metric.finish == "root":
        return xp.sqrt(squares)
    return xp.exp(-metric.scale * squares) if metric.finish == "decay" else metric.scale * squares


@operation(
    cpu=lambda: cpu.distances.distances,
    gpu=lambda: gpu.distances.distances,
    work=lambda X, Y, *_: pair_work(X.shape[0], *Y.shape),
    trial=lambda form, X, metric: form(X, X[:70, :], metric),
    variant=lambda Y, metric=EUCLIDEAN: metric_variant(metric),
)
def distances(X: Array, Y: Array, metric: Metric = EUCLIDEAN) -> Array:
    """The (n, m) table between the rows of X and of Y, in their common dtype.

    Every entry has a small relative error, however close the rows and far the origin. Equal rows
    are exactly 0 apart.
    """
    xp = namespace(X)
    table = xp.empty((X.shape[0], Y.shape[0]), dtype=X.dtype, device=X.device)
    if metric.accumulator == "squares" and not is_tiny(X, Y):
        _fill_by_expansion(table, X, Y, metric)
        return table
    for across in row_chunks(Y):
        columns = as_float64(Y[across, :]) if metric.accumulator == "squares" else Y[across, :]
        for part in chunks(X.shape[0], columns.size, X):
            values = distances_with_metric(X[part, None, :] - columns, metric)
            table[part, across] = xp.astype(values, table.dtype, copy=False)
    return table


def _fill_by_expansion(table: Array, X: Array, Y: Array, metric: Metric) -> None:
    xp, origin = namespace(X), central_point(Y)
    columns = Y - origin
    column_norms = squared_norms(columns)
    columns = -2 * columns.T
    limits = xp.finfo(X.dtype)
    for part in chunks(X.shape[0], max(Y.shape), X):
        rows = X[part, :] - origin
        norms = squared_norms(rows)[:, None] + column_norms
        squares = rows @ columns + norms
        floor = _TRUSTED_SHARE * norms + limits.smallest_normal / limits.eps
        doubtful = ~((squares > floor) & (squares <= limits.max))
        values = finished(squares, metric)
        exact = finished(exact_squares(X[part, :], Y, doubtful), metric)
        values[doubtful] = xp.astype(exact, X.dtype)
        table[part, :] = values


@operation(
    cpu=lambda: cpu.distances.paired_squared_distances,
    gpu=lambda: gpu.distances.paired_squared_distances,
    work=lambda X, Y, labels: pair_work(X.shape[0], 4, X.shape[1]),
    trial=lambda form, X: form(X, X[:7, :], constant(np.arange(X.shape[0]) % 7, X)),
)
def paired_squared_distances(X: Array, Y: Array, labels: Array) -> Array:
    """|X[i] - Y[labels[i]]|^2 for each row, in float64, from differences."""
    return _paired(X, Y, labels, Metric())


def paired_distances(X: Array, Y: Array, labels: Array, metric: Metric) -> Array:
    """From X[i] to Y[labels[i]] for each row, in float64."""
    if metric.accumulator == "squares":
        return finished(paired_squared_distances(X, Y, labels), metric)
    return _paired(X, Y, labels, metric)


def _paired(X: Array, Y: Array, labels: Array, metric: Metric) -> Array:
    xp = namespace(X)
    values = xp.empty(X.shape[0], dtype=xp.float64, device=X.device)

    def fill(part: slice) -> None:
        values[part] = distances_with_metric(
            as_float64(X[part, :]) - xp.take(Y, labels[part], axis=0), metric
        )

    each_chunk(fill, row_chunks(X), X)
    return values
