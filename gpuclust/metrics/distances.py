"""Tables of pairwise distances."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, Device, Workload, as_float64, chunks, namespace
from gpuclust._core.context import Context, open_context
from gpuclust._core.validation import as_table, check_real, count_rows
from gpuclust._data import ResidentRows
from gpuclust._data.summary import summarise
from gpuclust._ops.distances import Metric, reduce_pairs, require_table
from gpuclust.metrics.embedded import Embedded
from gpuclust.metrics.metric import EmbeddedMetric, resolve

# These change only speed.
# A batch whose items each have at most this many differences is computed many items at a time.
_MAX_SMALL_ITEM = 1 << 14
_DEFAULT_WORKING_MEMORY = 256  # MiB

# It takes the checked inputs, [X] or [X, Y], since a metric may depend on the data.
_MetricFactory = Callable[[list[Array]], EmbeddedMetric]


def pairwise_distances(
    X: Any,
    Y: Any = None,
    metric: str = "euclidean",
    *,
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> Array:
    """Compute the distance from each row of X to each row of Y.

    Entries are accurate even for near-duplicates far from the origin, and never negative. Equal
    rows are exactly 0 apart.

    Parameters
    ----------
    X : array of shape (n_samples_X, n_features) or (n_batches, n_samples_X, n_features)
        The first set of rows.
    Y : array of shape (n_samples_Y, n_features) or (n_batches, n_samples_Y, n_features), optional
        The second set of rows. By default it is X.
    metric : str, default="euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "cosine", "correlation",
        "mahalanobis", "seuclidean", "hamming", "jaccard", "canberra" or "braycurtis", as in SciPy;
        or "haversine", the angle on a sphere between rows of latitude and longitude in radians.
    p : float, optional
        The order of the "minkowski" metric, from 1/8 to infinity. By default it is 2.
    VI : array of shape (n_features, n_features), optional
        The inverse covariance of the "mahalanobis" metric. By default it is that of all the rows.
    V : array of shape (n_features,), optional
        The variances of the "seuclidean" metric. By default they are those of all the rows.
    n_jobs : int, optional
        Has no effect: threadpoolctl and ``OMP_NUM_THREADS`` set the threads.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Returns
    -------
    array of shape (n_samples_X, n_samples_Y) or (n_batches, n_samples_X, n_samples_Y)
        The distances, in float32 if both inputs are, and otherwise in float64.

    Examples
    --------
    >>> from gpuclust.metrics import pairwise_distances
    >>> pairwise_distances([[0, 0], [3, 4]])
    array([[0., 5.],
           [5., 0.]])
    >>> pairwise_distances([[0, 0]], [[3, 4]], metric="manhattan")
    array([[7.]])
    """
    return _pairwise(X, Y, partial(resolve, metric, p=p, VI=VI, V=V), backend)


def rbf_kernel(
    X: Any, Y: Any = None, gamma: float | None = None, *, backend: str = "auto"
) -> Array:
    """Compute the Gaussian kernel ``exp(-gamma |x - y|^2)`` between the rows of X and of Y.

    Parameters
    ----------
    X : array of shape (n_samples_X, n_features) or (n_batches, n_samples_X, n_features)
        The first set of rows.
    Y : array of shape (n_samples_Y, n_features) or (n_batches, n_samples_Y, n_features), optional
        The second set of rows. By default it is X.
    gamma : float, optional
        The rate of decay. By default it is ``1 / n_features``.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Returns
    -------
    array of shape (n_samples_X, n_samples_Y) or (n_batches, n_samples_X, n_samples_Y)
        The kernel's values, in float32 if both inputs are, and otherwise in float64.

    Examples
    --------
    >>> from gpuclust.metrics import rbf_kernel
    >>> rbf_kernel([[0.0]], [[0.0], [1.0]], gamma=1).round(3)
    array([[1.   , 0.368]])
    """

    def kernel_for(tables: list[Array]) -> EmbeddedMetric:
        n_features = tables[0].shape[1]
        rate = 1 / n_features if gamma is None else check_real("gamma", gamma)
        return EmbeddedMetric(Metric("squares", "decay", rate))

    return _pairwise(X, Y, kernel_for, backend)


def pairwise_distances_chunked(
    X: Any,
    Y: Any = None,
    *,
    reduce_func: Callable[[Array, int], Any] | None = None,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
    n_jobs: int | None = None,
    working_memory: float | None = None,
    backend: str = "auto",
) -> Iterator[Any]:
    """Yield `pairwise_distances` a few rows at a time.

    Parameters
    ----------
    X : array of shape (n_samples_X, n_features)
        The first set of rows.
    Y : array of shape (n_samples_Y, n_features), optional
        The second set of rows. By default it is X.
    reduce_func : callable, optional
        ``reduce_func(chunk, start)`` is yielded in place of each chunk, where ``start`` is the
        index in X of the chunk's first row.
    metric : str, default="euclidean"
        A metric of `pairwise_distances`.
    p : float, optional
        The order of the "minkowski" metric, from 1/8 to infinity. By default it is 2.
    VI : array of shape (n_features, n_features), optional
        The inverse covariance of the "mahalanobis" metric. By default it is that of all the rows.
    V : array of shape (n_features,), optional
        The variances of the "seuclidean" metric. By default they are those of all the rows.
    n_jobs : int, optional
        Has no effect: threadpoolctl and ``OMP_NUM_THREADS`` set the threads.
    working_memory : float, optional
        The size of a chunk in MiB, by default 256. A chunk has at least one row.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Yields
    ------
    array of shape (n_chunk_rows, n_samples_Y)
        The next rows of the table, or what ``reduce_func`` returns for them.

    Examples
    --------
    >>> from gpuclust.metrics import pairwise_distances_chunked
    >>> def farthest(chunk, start):
    ...     return chunk.max(axis=1)
    >>> list(pairwise_distances_chunked([[0], [1], [5]], reduce_func=farthest))
    [array([5., 4., 5.])]
    """
    if working_memory is None:
        working_memory = _DEFAULT_WORKING_MEMORY
    chunk_bytes = 2**20 * check_real("working_memory", working_memory)
    with _open_operands(X, Y, partial(resolve, metric, p=p, VI=VI, V=V), backend) as operands:
        embedded_X, embedded_Y = _embed_both(operands.X, operands.Y, operands.metric)

    context = operands.context
    row_bytes = operands.Y.shape[0] * context.device.xp.finfo(context.X.dtype).bits / 8
    chunk_rows = max(1, int(chunk_bytes / row_bytes))
    for start in range(0, context.n_samples, chunk_rows):
        part = slice(start, min(start + chunk_rows, context.n_samples))
        with context.device.active():  # left before each yield, as the caller's code runs there
            chunk = context.to_output(embedded_X.at(part).distances_to(embedded_Y))
        yield reduce_func(chunk, start) if reduce_func else chunk


class _Operands(NamedTuple):
    """The checked inputs of one call, on one device and in one dtype."""

    context: Context
    X: Array
    Y: Array  # X itself if no Y was given
    metric: EmbeddedMetric


@contextmanager
def _open_operands(
    X: Any, Y: Any, metric_for: _MetricFactory, backend: str, n_batches_Y: int = 1
) -> Iterator[_Operands]:
    """Check 2-D X and Y, and yield them with their metric. Y may hold a flattened batch."""
    if Y is not None:
        Y = as_table(Y, "Y")
    distances_per_row = count_rows(X if Y is None else Y) / n_batches_Y
    work = Workload("pairs", distances_per_row, results=distances_per_row)
    with open_context(X, backend, work, like=Y) as context:
        X = context.X
        if Y is None:
            yield _Operands(context, X, X, metric_for([X]))
            return
        if Y.shape[1] != X.shape[1]:
            raise ValueError(f"X has {X.shape[1]} columns, but Y has {Y.shape[1]}.")
        Y = context.to_device(Y)
        summarise(ResidentRows(Y), "Y")  # raises on NaN and infinity
        yield _Operands(context, X, Y, metric_for([X, Y]))


def _embed_both(X: Array, Y: Array, metric: EmbeddedMetric) -> tuple[Embedded, Embedded]:
    """Embed X and Y in the dtype of X, and only once if they are the same array."""
    embedded_X = Embedded.of(X, metric, X.dtype)
    if Y is X:
        return embedded_X, embedded_X
    return embedded_X, Embedded.of(Y, metric, X.dtype)


def _distances(X: Array, Y: Array, metric: EmbeddedMetric) -> Array:
    """Return the (len(X), len(Y)) distances between checked rows."""
    embedded_X, embedded_Y = _embed_both(X, Y, metric)
    return embedded_X.distances_to(embedded_Y)


def _pairwise(X: Any, Y: Any, metric_for: _MetricFactory, backend: str) -> Array:
    """Return the table or batch of tables for the caller's X and Y, as their kind of array."""
    if _is_batch(X) or _is_batch(Y):
        return _pairwise_batched(X, Y, metric_for, backend)
    with _open_operands(X, Y, metric_for, backend) as (context, X, Y, metric):
        advice = "Use gpuclust.metrics.pairwise_distances_chunked, which yields it in pieces."
        require_table(X, Y.shape[0], advice)
        return context.to_output(_distances(X, Y, metric))


def _pairwise_batched(X: Any, Y: Any, metric_for: _MetricFactory, backend: str) -> Array:
    """Return (n_batches, n_samples_X, n_samples_Y) distances. A 2-D input serves every item."""
    X, n_batches_X = _flatten_batch(X)
    Y, n_batches_Y = (None, n_batches_X) if Y is None else _flatten_batch(Y)
    n_batches = max(n_batches_X, n_batches_Y)
    if n_batches_X not in (1, n_batches) or n_batches_Y not in (1, n_batches):
        raise ValueError(f"X is a batch of {n_batches_X} tables, but Y of {n_batches_Y}.")

    with _open_operands(X, Y, metric_for, backend, n_batches_Y) as (context, X, Y, metric):
        xp = namespace(X)
        n_samples_X = X.shape[0] // n_batches_X
        n_samples_Y = Y.shape[0] // n_batches_Y
        output_rows = xp.broadcast_to(X[:1, :1], (n_batches * n_samples_X, 1))
        require_table(output_rows, n_samples_Y, "Split the batch.")
        tables = xp.empty((n_batches, n_samples_X, n_samples_Y), dtype=X.dtype, device=X.device)

        n_differences = n_samples_X * n_samples_Y * context.n_features
        if n_differences <= _MAX_SMALL_ITEM:
            X = _as_batch(metric.embed(X), n_samples_X, n_batches)
            Y = _as_batch(metric.embed(Y), n_samples_Y, n_batches)
            for part in chunks(n_batches, n_differences, X):
                pairs = as_float64(X[part, :, None, :]), Y[part, None, :, :]
                distances = reduce_pairs(*pairs, metric.base_metric)
                tables[part, ...] = xp.astype(distances, tables.dtype, copy=False)
        else:
            X = _as_batch(X, n_samples_X, n_batches)
            Y = _as_batch(Y, n_samples_Y, n_batches)
            for item in range(n_batches):
                tables[item, ...] = _distances(X[item, ...], Y[item, ...], metric)
        return context.to_output(tables)


def _is_batch(data: Any) -> bool:
    """Return whether the caller's input has a leading batch dimension."""
    return len(np.shape(data)) == 3


def _flatten_batch(data: Any) -> tuple[Any, int]:
    """Return all the rows of the caller's input as one table, and the size of its batch."""
    if not _is_batch(data):
        return data, 1
    if not hasattr(data, "shape"):
        data = np.asarray(data)
    n_batches, n_samples, n_features = data.shape
    return Device.of(data).xp.reshape(data, (n_batches * n_samples, n_features)), n_batches


def _as_batch(rows: Array, n_samples: int, n_batches: int) -> Array:
    """Undo `_flatten_batch`, broadcasting to (n_batches, n_samples, n_features)."""
    xp = namespace(rows)
    n_features = rows.shape[1]
    items = xp.reshape(rows, (-1, n_samples, n_features))
    return xp.broadcast_to(items, (n_batches, n_samples, n_features))
