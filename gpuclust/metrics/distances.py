"""Tables of distances."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, Device, Workload, as_float64, chunks, namespace
from gpuclust._core.context import Context, open_context
from gpuclust._core.validation import as_table, check_real, count_rows
from gpuclust._data import ResidentRows
from gpuclust._data.summary import summarise
from gpuclust._ops.distances import Metric, distances_with_metric, require_table
from gpuclust.metrics.embedded import Embedded
from gpuclust.metrics.metric import EmbeddedMetric, resolve

_SMALL_ITEM = 1 << 14  # gaps in one table of a batch, below which many tables are done at once
_ADVICE = "Use gpuclust.metrics.pairwise_distances_chunked, which yields it in pieces."

MetricFor = Callable[[list[Array]], EmbeddedMetric]


class _Pair(NamedTuple):
    context: Context
    X: Array
    Y: Array
    metric: EmbeddedMetric

    def embedded(self) -> tuple[Embedded, Embedded]:
        rows = Embedded.of(self.X, self.metric, self.X.dtype)
        return rows, rows if self.Y is self.X else Embedded.of(self.Y, self.metric, self.X.dtype)

    def table(self) -> Array:
        return Embedded.distances_to(*self.embedded())


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    p: float | None = None,
    VI: Any = None,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> Array:
    """The distance from each row of X to each row of Y.

    Entries are accurate even for near-duplicates far from the origin, and never negative. Equal
    rows are exactly 0 apart.

    Parameters
    ----------
    X : array of shape (n, d) or (batch, n, d)
    Y : array of shape (m, d) or (batch, m, d), default=X
    metric : str
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "correlation",
        "mahalanobis" or "hamming", as in SciPy.
    p : float, default=2
        For "minkowski".
    VI : array of shape (d, d), optional
        For "mahalanobis". By default, the inverse covariance of all rows of X and Y.
    n_jobs : int, optional
        Has no effect: threadpoolctl and ``OMP_NUM_THREADS`` set the threads.
    backend : {"auto", "numpy", "cupy"}

    Returns
    -------
    array of shape (n, m) or (batch, n, m)
        In float32 if both inputs are, otherwise float64.
    """
    return _table(X, Y, lambda tables: resolve(metric, tables, p, VI), backend)


def rbf_kernel(
    X: Any, Y: Any = None, gamma: float | None = None, *, backend: str = "auto"
) -> Array:
    """``exp(-gamma |x - y|^2)``, shaped as for `pairwise_distances`. By default gamma is 1 / d."""

    def decay(tables: list[Array]) -> EmbeddedMetric:
        rate = 1 / tables[0].shape[1] if gamma is None else check_real("gamma", gamma)
        return EmbeddedMetric(Metric("squares", "decay", rate))

    return _table(X, Y, decay, backend)


def pairwise_distances_chunked(
    X: Any,
    Y: Any = None,
    *,
    reduce_func: Callable[[Array, int], Any] | None = None,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    n_jobs: int | None = None,
    working_memory: float | None = None,
    backend: str = "auto",
) -> Iterator[Any]:
    """Yield `pairwise_distances` a few rows at a time, or ``reduce_func(rows, first_row)``.

    A piece takes at most ``working_memory`` MiB, 256 by default, but has at least one row.
    """
    budget = 2**20 * check_real("working_memory", 256 if working_memory is None else working_memory)
    with _pair(X, Y, lambda tables: resolve(metric, tables, p, VI), backend) as pair:
        context, dtype = pair.context, pair.context.X.dtype
        rows, columns = pair.embedded()
    step = max(1, int(budget / (pair.Y.shape[0] * context.device.xp.finfo(dtype).bits / 8)))
    for start in range(0, pair.X.shape[0], step):
        with context.device.active():
            part = slice(start, min(start + step, pair.X.shape[0]))
            piece = context.to_output(rows.at(part).distances_to(columns))
        yield reduce_func(piece, start) if reduce_func else piece


@contextmanager
def _pair(
    X: Any, Y: Any, metric_for: MetricFor, backend: str, n_tables: int = 1
) -> Iterator[_Pair]:
    others = None if Y is None else as_table(Y, "Y")
    n_columns = count_rows(X if others is None else others) / n_tables
    with open_context(
        X, backend, Workload("pairs", n_columns, results=n_columns), like=others
    ) as context:
        tables = [context.X]
        if others is not None:
            if others.shape[1] != context.X.shape[1]:
                raise ValueError(
                    f"X has {context.X.shape[1]} columns, but Y has {others.shape[1]}."
                )
            tables.append(context.to_device(others))
            summarise(ResidentRows(tables[1]), "Y")
        yield _Pair(context, tables[0], tables[-1], metric_for(tables))


def _table(X: Any, Y: Any, metric_for: MetricFor, backend: str) -> Array:
    if len(np.shape(X)) == 3 or len(np.shape(Y)) == 3:
        return _batch_of_tables(X, Y, metric_for, backend)
    with _pair(X, Y, metric_for, backend) as pair:
        require_table(pair.context.X, pair.Y.shape[0], _ADVICE)
        return pair.context.to_output(pair.table())


def _flattened(stack: Any) -> tuple[Any, int]:
    """All the rows of a batch, and how many tables it has."""
    if len(np.shape(stack)) != 3:
        return stack, 1
    stack = stack if hasattr(stack, "shape") else np.asarray(stack)
    count, n_rows, width = stack.shape
    return Device.of(stack).xp.reshape(stack, (count * n_rows, width)), count


def _batch_of_tables(X: Any, Y: Any, metric_for: MetricFor, backend: str) -> Array:
    X, x_count = _flattened(X)
    Y, y_count = (None, x_count) if Y is None else _flattened(Y)
    count = max(x_count, y_count)
    if {x_count, y_count} - {1, count}:
        raise ValueError(f"X is a batch of {x_count} tables, but Y of {y_count}.")
    with _pair(X, Y, metric_for, backend, y_count) as (context, X, Y, metric):
        xp, dtype = namespace(X), context.X.dtype
        n_gaps = X.size // x_count * (Y.shape[0] // y_count)
        X, Y = map(metric.embed, (X, Y)) if n_gaps <= _SMALL_ITEM else (X, Y)
        X, Y = (xp.reshape(A, (n, -1, A.shape[1])) for A, n in ((X, x_count), (Y, y_count)))
        X, Y = (xp.broadcast_to(A, (count, *A.shape[1:])) for A in (X, Y))
        n_rows, n_columns = X.shape[1], Y.shape[1]
        require_table(
            xp.broadcast_to(context.X[:1, :1], (count * n_rows, 1)), n_columns, "Split the batch."
        )
        tables = xp.empty((count, n_rows, n_columns), dtype=dtype, device=X.device)
        if n_gaps <= _SMALL_ITEM:
            for part in chunks(count, n_gaps, X):
                gaps = as_float64(X[part, :, None, :]) - Y[part, None, :, :]
                tables[part, ...] = xp.astype(
                    distances_with_metric(gaps, metric.base_metric), dtype, copy=False
                )
        else:
            for item in range(count):
                tables[item, ...] = _Pair(context, X[item, ...], Y[item, ...], metric).table()
        return context.to_output(tables)
