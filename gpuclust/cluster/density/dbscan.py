"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996).

    core row:    one with at least min_samples rows within eps, itself included
    cluster:     a connected component of the core rows, under edges no longer than eps
    border row:  any other within eps of a core row, whose cluster it joins

The rest is noise. No step stores the rows that lie within eps of another.
"""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from gpuclust._backend import Array, to_host
from gpuclust._core.iteration import Progress, progress_bar
from gpuclust._core.validation import check_integer, check_real
from gpuclust._kernels.cpu.failure import BuildError, announce, building
from gpuclust._linalg.union_find import components, in_order_of_appearance
from gpuclust._ops.ball_search import Ball
from gpuclust._ops.neighbours import Rules
from gpuclust.cluster.density.base import NOISE, BaseDensity
from gpuclust.cluster.density.radius import automatic_eps, ordinary_rows, weight_needed
from gpuclust.metrics.searches import (
    joined_with,
    lexicographic_order,
    nearest_known,
    stored_distances,
    take_rows,
)
from gpuclust.metrics.spaces import Neighbours, Points, Space

# These change only speed.
_MAX_GRID_FEATURES, _MIN_GRID_SAMPLES = 3, 4000
# Where searches are dear, a few rows first link most of the groups, so
# that few rows have to search more than once.
_FIRST_STRIDES = (8, 16, 32)


class _CoreRows(NamedTuple):
    """Which rows are core rows, and a first link for each."""

    is_core: Array
    partners: Array  # some other row with weight within eps, or -1


class _Found(NamedTuple):
    """All that the labels follow from."""

    is_core: Array
    groups: Array  # which core rows share just if they are connected
    others: Array  # the rows that may be border rows
    nearest: Neighbours  # the nearest two core rows of each of those


def dbscan(
    space: Space, eps: float, min_samples: int, weights: Array, progress: Progress
) -> tuple[Array, Array]:
    """Return the labels, numbered in the order of each cluster's first core row, and those rows."""
    radius = space.radius(eps)
    found = _search_a_grid(space, radius, min_samples, weights)
    is_core, groups, others, nearest = found or _search(
        space, radius, min_samples, weights, progress
    )
    labels = in_order_of_appearance(np.where(is_core, groups, NOISE))
    core_rows = np.flatnonzero(is_core)
    labels[others] = _border_labels(space, others, core_rows, labels, nearest, radius)
    return labels, core_rows


def _search_a_grid(space: Space, radius: float, min_samples: int, weights: Array) -> _Found | None:
    """Return what `_search` does, or None unless a grid on the host suits these rows."""
    if not isinstance(space, Points) or space.metric.accumulator != "squares":
        return None
    if space.X.shape[1] > _MAX_GRID_FEATURES or space.n_samples < _MIN_GRID_SAMPLES:
        return None
    try:
        with building("DBSCAN's grid"):
            from gpuclust.cluster.density.grid import Grid
        grid = Grid.of(to_host(space.X), radius / space.metric.scale)
        if grid is None:
            return None
        is_core, groups, others, nearest = grid.search(weights, weight_needed(min_samples, 0.0))
    except BuildError as error:
        announce(error)
        return None
    return _Found(
        is_core, groups, others, nearest._replace(costs=nearest.costs * space.metric.scale)
    )


def _search(
    space: Space, radius: float, min_samples: int, weights: Array, progress: Progress
) -> _Found:
    """Find the core rows, connect them, and find the nearest of them to the other rows."""
    cores = _find_core_rows(space, radius, min_samples, weights)
    progress(cores.is_core.sum())
    groups = _connect(space, radius, cores, progress)

    # A row that met no other is noise, unless it may have passed over a core row of weight 0.
    may_border = (cores.partners >= 0) | (not weights[cores.is_core].all())
    others = np.flatnonzero(~cores.is_core & may_border & cores.is_core.any())
    nearest = Neighbours(np.empty((0, 1), int), np.empty((0, 1)))
    if len(others):
        limits = np.full(space.n_samples, radius)
        rules = Rules(groups=cores.is_core.astype(np.int32), limits=limits)
        nearest = space.neighbours(others, min(2, space.n_samples - 1), rules)
    return _Found(cores.is_core, groups, others, nearest)


def _find_core_rows(space: Space, radius: float, min_samples: int, weights: Array) -> _CoreRows:
    needed = weight_needed(min_samples, weights)
    is_core = needed <= 0
    partners = np.full(space.n_samples, -1, np.int32)
    if len(queries := np.flatnonzero(~is_core)):
        ball = Ball(radius, weights)
        is_core[queries], partners[queries] = space.ball_search(queries, needed[queries], ball)
    return _CoreRows(is_core, partners)


def _connect(space: Space, radius: float, cores: _CoreRows, progress: Progress) -> Array:
    """Return a number for each row, which core rows share just if they are connected.

    In each round, every core row links its group to any one other group within its reach. A row
    that finds none never will, as groups only grow.
    """
    is_core, partners = cores
    linked = np.flatnonzero(is_core & (partners >= 0) & is_core[partners])
    n_groups, groups = components(space.n_samples, linked, partners[linked])
    queries = np.flatnonzero(is_core)
    weights = is_core.astype(float)
    strides = iter(_FIRST_STRIDES if space.searches_every_pair else ())
    while len(queries):
        stride = next(strides, 1)
        asked = queries[::stride]
        ball = Ball(radius, weights, groups=groups, one_sided=True)
        is_found, partners = space.ball_search(asked, np.ones(len(asked)), ball)
        ends = groups[asked[is_found]], groups[partners[is_found]]
        n_groups, new_numbers = components(n_groups, *ends)
        groups = new_numbers.take(groups)
        queries = np.delete(queries, stride * np.flatnonzero(~is_found))
        progress(len(queries))
    return groups


def _border_labels(
    space: Space, rows: Array, core_rows: Array, labels: Array, nearest: Neighbours, radius: float
) -> Array:
    """Return the cluster of the nearest core row within the radius, given the ``nearest`` two.

    Of equally near core rows, the one whose coordinates come first wins, whatever the rows' order.
    """
    chosen, costs = nearest.indexes[:, 0].copy(), nearest.costs[:, 0]
    is_border = (chosen >= 0) & (costs <= radius)
    if isinstance(space, Points) and nearest.costs.shape[1] > 1:
        tied = np.flatnonzero(is_border & (nearest.costs[:, 1] == costs))
        if len(tied):
            in_order = core_rows[lexicographic_order(take_rows(space.X, core_rows))]
            points = Points(take_rows(space.X, np.r_[in_order, rows[tied]]), space.metric)
            first = Neighbours.concatenate(nearest_known(points, len(in_order), 1))
            chosen[tied] = in_order[first.indexes[:, 0]]
    return np.where(is_border, labels[chosen], NOISE)


class DBSCAN(BaseDensity):
    """Join rows that lie densely into clusters of any shape, and call the others noise.

    The result is exact, and takes memory linear in the rows for any ``eps``. It does not depend on
    their order.

    Parameters
    ----------
    eps : float or "auto", default="auto"
        Rows this far apart or nearer are neighbours. "auto" takes it from the knee in the sorted
        distances to the ``min_samples``-th neighbour, whatever their unit.
    min_samples : int, default=5
        The number of neighbours, or their weight, that makes a row a core row. It counts itself.
    metric : str, default="euclidean"
        One of the metrics of `pairwise_distances`, or "precomputed".
    metric_params : dict, optional
        The metric's ``p``, ``VI`` or ``V``.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Has no effect, as one exact search serves every metric.
    leaf_size : int, default=30
        Has no effect.
    p : float, optional
        The order of the Minkowski metric.
    n_jobs : int, optional
        Has no effect: threadpoolctl and ``OMP_NUM_THREADS`` set the threads.
    verbose : bool, default=False
        Show a progress bar.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. Results are the same kind of array as X.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        The cluster of each row, or -1 for noise. A border row has that of its nearest core row.
    core_sample_indices_ : array of shape (n_core_samples,)
        The indexes of the core rows.
    components_ : array of shape (n_core_samples, n_features)
        A copy of the core rows.
    eps_ : float
        The ``eps`` that was used.
    effective_metric_params_ : dict
        The metric's parameters, with any that were estimated from X.
    backend_, kernels_ : str
        The backend that ran the fit, and whether it used "fused" or "portable" code.

    References
    ----------
    M. Ester, H.-P. Kriegel, J. Sander and X. Xu (1996). A density-based algorithm for discovering
    clusters in large spatial databases with noise. Proceedings of KDD.

    Examples
    --------
    >>> from gpuclust import DBSCAN
    >>> X = [[0], [1], [2], [10], [11], [12], [30]]
    >>> DBSCAN(eps=1.5, min_samples=2).fit_predict(X)
    array([ 0,  0,  0,  1,  1,  1, -1])
    """

    core_sample_indices_: Annotated[Array, "n_core_samples"]
    components_: Annotated[Array, "n_core_samples, n_features"]
    eps_: float

    def __init__(
        self,
        eps: float | str = "auto",
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        backend: str = "auto",
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.backend = backend

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the core rows, connect them, and attach the border rows.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows. With ``metric="precomputed"`` their square distances, of which a sparse
            matrix need store only those up to ``eps``.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            What each row counts toward ``min_samples``. One of weight 0 can still be a core row.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import DBSCAN
        >>> DBSCAN(eps=1, min_samples=3).fit([[0], [1], [5]], sample_weight=[1, 1, 3]).labels_
        array([-1, -1,  0])
        """
        min_samples = check_integer("min_samples", self.min_samples)
        eps = self._checked_eps()
        metric = self._checked_metric(self.metric_params, self.p)
        given = metric.given(X)
        work = metric.workload(given)
        with (
            self._fit_context(
                given.table, sample_weight, work, check_values=not metric.is_precomputed
            ) as context,
            progress_bar(self.verbose, "DBSCAN", "rows to link") as progress,
        ):
            metric = self._fitted_metric(metric, context)
            space = metric.space(context, given, in_float64=True)
            weights = (
                np.ones(context.n_samples) if context.weights is None else to_host(context.weights)
            )
            if eps is None:
                is_ordinary = weights > 0 if metric.is_precomputed else ordinary_rows(context)
                eps = automatic_eps(space, min_samples, weights, is_ordinary)
            labels, core_rows = dbscan(space, eps, min_samples, weights, progress)
            self._set_fitted(
                context,
                labels_=labels,
                core_sample_indices_=core_rows,
                components_=take_rows(context.X, core_rows)
                if given.graph is None
                else given.graph[core_rows],
                eps_=eps,
                effective_metric_params_=metric.options,
                n_features_in_=self._n_features(context, given),
            )
        return self

    def predict(self, X: Any) -> Array:
        """Give each row the cluster of its nearest core row, or -1 if none is within ``eps_``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. With ``metric="precomputed"``, their distances to the rows of the fit.

        Returns
        -------
        array of shape (n_samples,)
            The labels. For the rows of the fit they are ``labels_``.

        Examples
        --------
        >>> from gpuclust import DBSCAN
        >>> DBSCAN(eps=1.5, min_samples=2).fit([[0], [1], [10], [11]]).predict([[12], [5]])
        array([ 1, -1])
        """
        with self._new_rows(X) as (context, given, metric):
            core_rows = to_host(self.core_sample_indices_)
            core_labels = to_host(self.labels_)[core_rows]
            n_cores = len(core_rows)
            if not n_cores:
                return context.to_output(np.full(context.n_samples, NOISE))
            space: Space
            if metric.is_precomputed:
                space = table = stored_distances(context, given)
                nearest = table.nearest_columns(core_rows, 1)
            else:
                space = points = metric.points(joined_with(self.components_, context))
                batches = nearest_known(points, n_cores, min(2, n_cores), points.radius(self.eps_))
                nearest = Neighbours.concatenate(batches)
            new_rows = n_cores + np.arange(context.n_samples)
            radius = space.radius(self.eps_)
            labels = _border_labels(
                space, new_rows, np.arange(n_cores), core_labels, nearest, radius
            )
            return context.to_output(labels)

    def _checked_eps(self) -> float | None:
        """Return ``eps``, or None if it is to be found."""
        if isinstance(self.eps, str):
            if self.eps != "auto":
                raise ValueError(f'eps must be a number above 0 or "auto", not {self.eps!r}.')
            return None
        if not check_real("eps", self.eps):
            raise ValueError("eps must be above 0.")
        return float(self.eps)
