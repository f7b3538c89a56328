"""Distances under any `Metric`: the whole table, or one chosen entry for each row."""

from collections.abc import Callable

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
from gpuclust._kernels.metric import COSINE, EUCLIDEAN, MIN_DENOMINATOR, TRUSTED_FRACTION, Metric
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.expansion import exact_squares, is_tiny

__all__ = [
    "COSINE",
    "EUCLIDEAN",
    "Metric",
    "distances",
    "finished",
    "metric_variant",
    "paired_distances",
    "paired_squared_distances",
    "reduce_pairs",
    "require_table",
    "trial_rows",
]


def reduce_pairs(x: Array, y: Array, metric: Metric) -> Array:
    """Reduce two arrays that broadcast to (..., n_features) to (...) distances.

    This defines every metric.
    """
    xp = namespace(x)
    differences = x - y
    if metric.accumulator == "squares":
        return finished(squared_norms(differences), metric)
    if metric.accumulator == "unequal":
        n_unequal = xp.count_nonzero(differences, axis=-1)
        return metric.scale * xp.astype(n_unequal, differences.dtype)
    if metric.accumulator == "jaccard":
        in_one = xp.astype(xp.count_nonzero((x != 0) != (y != 0), axis=-1), differences.dtype)
        in_either = xp.astype(xp.count_nonzero((x != 0) | (y != 0), axis=-1), differences.dtype)
        return metric.scale * _ratio(in_one, in_either)
    magnitudes = xp.abs(differences)
    if metric.accumulator == "canberra":
        return metric.scale * xp.sum(_ratio(magnitudes, xp.abs(x) + xp.abs(y)), axis=-1)
    if metric.accumulator == "bray_curtis":
        return metric.scale * _ratio(xp.sum(magnitudes, axis=-1), xp.sum(xp.abs(x + y), axis=-1))
    if metric.accumulator == "absolute":
        return metric.scale * xp.sum(magnitudes, axis=-1)
    largest = xp.max(magnitudes, axis=-1)
    if metric.accumulator == "maximum":
        return metric.scale * largest
    # The p-norm is taken relative to the largest difference, so that no power overflows.
    powers = (magnitudes / xp.where(largest > 0, largest, 1.0)[..., None]) ** metric.p
    return metric.scale * largest * xp.sum(powers, axis=-1) ** (1 / metric.p)


def _ratio(numerators: Array, denominators: Array) -> Array:
    """Divide values that are not negative, with 0 / 0 as 0 and no infinite result."""
    xp = namespace(numerators)
    denominators = xp.maximum(denominators, MIN_DENOMINATOR * numerators)
    return numerators / xp.where(denominators > 0, denominators, 1.0)


def finished(squared_distances: Array, metric: Metric) -> Array:
    """Apply ``metric.finish`` to each of the squared Euclidean distances."""
    xp = namespace(squared_distances)
    if metric.finish == "root":
        return xp.sqrt(squared_distances)
    if metric.finish == "decay":
        return xp.exp(-metric.scale * squared_distances)
    if metric.finish == "arc":
        return 2 * xp.asin(xp.minimum(xp.sqrt(squared_distances) / 2, 1.0))
    return metric.scale * squared_distances


def metric_variant(metric: Metric) -> tuple[Metric]:
    """Return the metric on which the Triton binaries for ``metric`` have their trial.

    The scale and p are arguments of a binary, so one trial serves all their values. This scale
    keeps the decay of the trial's rows well above 0.
    """
    return (metric._replace(scale=2.0**-6, p=3.0),)


def trial_rows(X: Array, metric: Metric) -> Array:
    """Return a trial's random rows, changed where the metric would give all pairs one value."""
    if metric.finish == "arc":
        return X / (8 * X.shape[1]) ** 0.5
    return namespace(X).maximum(X, 0.0) if metric.accumulator == "jaccard" else X


def require_table(X: Array, n_columns: int, advice: str) -> None:
    """Refuse, with ``advice``, an (n_samples, n_columns) table that cannot fit beside ``X``."""
    n_bytes = X.shape[0] * n_columns * namespace(X).finfo(X.dtype).bits // 8
    require_memory(n_bytes, X, f"A table of {X.shape[0]:,} x {n_columns:,} values", advice)


def _trial(form: Callable[..., Array], X: Array, metric: Metric) -> Array:
    """Return the table that ``form`` gives for sample rows."""
    X = trial_rows(X, metric)
    return form(X, X[:70, :], metric)


@operation(
    cpu=lambda: cpu.distances.distances,
    gpu=lambda: gpu.distances.distances,
    work=lambda X, Y, *_: pair_work(X.shape[0], *Y.shape),
    trial=_trial,
    variant=lambda Y, metric=EUCLIDEAN: metric_variant(metric),
)
def distances(X: Array, Y: Array, metric: Metric = EUCLIDEAN) -> Array:
    """Return the (n_samples, n_others) distances between the rows of X and Y, in their one dtype.

    Every entry has a small relative error, however close the rows and far the origin. Equal rows
    are exactly 0 apart.
    """
    xp = namespace(X)
    table = xp.empty((X.shape[0], Y.shape[0]), dtype=X.dtype, device=X.device)
    if metric.accumulator == "squares" and not is_tiny(X, Y):
        _fill_by_expansion(table, X, Y, metric)
    else:
        _fill_by_differences(table, X, Y, metric)
    return table


def _fill_by_differences(table: Array, X: Array, Y: Array, metric: Metric) -> None:
    """Fill the table of distances by their definition, a tile at a time."""
    xp = namespace(X)
    for y_chunk in row_chunks(Y):
        others = Y[y_chunk, :]
        if metric.accumulator == "squares":
            others = as_float64(others)  # squares can leave the range of float32
        for x_chunk in chunks(X.shape[0], others.size, X):
            tile = reduce_pairs(X[x_chunk, None, :], others, metric)
            table[x_chunk, y_chunk] = xp.astype(tile, table.dtype, copy=False)


def _fill_by_expansion(table: Array, X: Array, Y: Array, metric: Metric) -> None:
    """Fill the table from |x|^2 - 2 x.y + |y|^2, taken about a point among the rows of Y.

    Entries that cancel, underflow or overflow are recomputed from float64 differences.
    """
    xp = namespace(X)
    limits = xp.finfo(X.dtype)
    origin = central_point(Y)
    others = Y - origin
    other_norms = squared_norms(others)
    others = -2 * others.T
    for chunk in chunks(X.shape[0], max(Y.shape), X):
        rows = X[chunk, :] - origin
        norms = squared_norms(rows)[:, None] + other_norms
        squares = rows @ others + norms
        min_trusted = TRUSTED_FRACTION * norms + limits.smallest_normal / limits.eps
        inaccurate = ~((squares > min_trusted) & (squares <= limits.max))
        values = finished(squares, metric)
        exact = finished(exact_squares(X[chunk, :], Y, inaccurate), metric)
        values[inaccurate] = xp.astype(exact, X.dtype)
        table[chunk, :] = values


@operation(
    cpu=lambda: cpu.distances.paired_squared_distances,
    gpu=lambda: gpu.distances.paired_squared_distances,
    work=lambda X, Y, labels: pair_work(X.shape[0], 4, X.shape[1]),
    trial=lambda form, X: form(X, X[:7, :], constant(np.arange(X.shape[0]) % 7, X)),
)
def paired_squared_distances(X: Array, Y: Array, labels: Array) -> Array:
    """Return the (n_samples,) float64 values of |X[i] - Y[labels[i]]|^2, from differences."""
    return _paired_by_differences(X, Y, labels, Metric())


def paired_distances(X: Array, Y: Array, labels: Array, metric: Metric) -> Array:
    """Return the (n_samples,) float64 distances from each X[i] to Y[labels[i]]."""
    if metric.accumulator == "squares":
        return finished(paired_squared_distances(X, Y, labels), metric)
    return _paired_by_differences(X, Y, labels, metric)


def _paired_by_differences(X: Array, Y: Array, labels: Array, metric: Metric) -> Array:
    """Compute `paired_distances` by the definition of the metric, a chunk of rows at a time."""
    xp = namespace(X)
    values = xp.empty(X.shape[0], dtype=xp.float64, device=X.device)

    def fill(chunk: slice) -> None:
        others = xp.take(Y, labels[chunk], axis=0)
        values[chunk] = reduce_pairs(as_float64(X[chunk, :]), others, metric)

    each_chunk(fill, row_chunks(X), X)
    return values
