"""The graph from each row to its nearest rows."""

from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from gpuclust._backend import require_memory, to_host
from gpuclust._core.context import open_context
from gpuclust._core.validation import check_integer, check_option
from gpuclust._ops.neighbours import Rules
from gpuclust.metrics.searches import NamedMetric, thinned
from gpuclust.metrics.spaces import Neighbours, Space

_BYTES_PER_EDGE = 48  # at the peak, with the search's own lists


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    mode: str = "connectivity",
    metric: str = "minkowski",
    *,
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
    backend: str = "auto",
) -> csr_matrix:
    """Find the exact nearest neighbours of every row, as a sparse graph.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows, or their square distances with ``metric="precomputed"``.
    n_neighbors : int
        The number of neighbours of each row.
    mode : {"connectivity", "distance"}, default="connectivity"
        Whether an edge holds 1 or its length.
    metric : str, default="minkowski"
        One of the metrics of `pairwise_distances`, or "precomputed".
    p : float, default=2
        The order of the Minkowski metric. With 2 it is the Euclidean one.
    metric_params : dict, optional
        The metric's ``p``, ``VI`` or ``V``.
    include_self : bool or "auto", default=False
        Count each row as its own first neighbour. "auto" does so for connectivity.
    n_jobs : int, optional
        Has no effect: threadpoolctl and ``OMP_NUM_THREADS`` set the threads.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. The graph is always on the host.

    Returns
    -------
    scipy.sparse.csr_matrix of shape (n_samples, n_samples)
        Each row stores exactly ``n_neighbors`` entries, the nearest first, with any distance of 0
        among them. Of equally near rows, the lowest index comes first.

    Examples
    --------
    >>> from gpuclust import kneighbors_graph
    >>> kneighbors_graph([[0], [1], [5]], 1, mode="distance").toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """
    n_neighbors = check_integer("n_neighbors", n_neighbors)
    check_option("mode", mode, ("connectivity", "distance"))
    if include_self not in (True, False, "auto"):
        raise ValueError(f'include_self must be True, False or "auto", not {include_self!r}.')
    has_self = mode == "connectivity" if include_self == "auto" else bool(include_self)
    named = NamedMetric.of(metric, metric_params, None if p == 2 else p)
    given = named.given(X)
    with open_context(
        given.table, backend, named.workload(given), check_values=not named.is_precomputed
    ) as context:
        n_samples, n_others = context.n_samples, n_neighbors - has_self
        if n_others >= n_samples:
            raise ValueError(
                f"n_neighbors={n_neighbors} is too many for {n_samples} rows, of which each has "
                f"{n_samples - 1} others."
            )
        what = f"A graph of {n_samples:,} rows with n_neighbors={n_neighbors:,}"
        n_bytes = _BYTES_PER_EDGE * n_samples * n_neighbors
        require_memory(n_bytes, np.empty(0), what, "Lower n_neighbors.")
        space = named.space(context, given)
        indexes, costs = _nearest_others(space, n_others)
        dtype = to_host(context.rows.like).dtype

    if (indexes < 0).any():
        raise ValueError(f"Some rows have fewer than {n_others} distances to others in X.")
    if has_self:
        indexes = np.column_stack([np.arange(n_samples, dtype=indexes.dtype), indexes])
        costs = np.column_stack([np.zeros(n_samples), costs])
    values = space.to_distances(costs) if mode == "distance" else np.ones(costs.shape)
    row_starts = np.arange(0, indexes.size + 1, n_neighbors)
    shape = n_samples, n_samples
    return csr_matrix((values.astype(dtype).ravel(), indexes.ravel(), row_starts), shape)


def _nearest_others(space: Space, n_neighbors: int) -> Neighbours:
    """Return that many neighbours of every row, which may be none."""
    if not n_neighbors:
        return Neighbours(np.empty((space.n_samples, 0), np.int32), np.empty((space.n_samples, 0)))
    # A later copy has the same neighbours as the last that is kept, namely those before it.
    fewer, kept = thinned(space, n_neighbors + 1)
    found = fewer.neighbours(np.arange(fewer.n_samples), n_neighbors, Rules())
    if fewer is space:
        return found
    return Neighbours(kept.rows[found.indexes][kept.inverse], found.costs[kept.inverse])
