"""The HDBSCAN estimator."""

from dataclasses import replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import (
    Array,
    Device,
    as_float64,
    chunks,
    constant,
    namespace,
    require_memory,
    to_host,
)
from gpuclust._core.context import Context
from gpuclust._core.estimator import OnHost
from gpuclust._core.iteration import progress_bar
from gpuclust._core.validation import check_integer, check_option, check_real
from gpuclust._data import ResidentRows
from gpuclust._linalg.union_find import Edges, in_order_of_appearance, linkage_matrix
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.kernel_apply import kernel_apply, label_reductions
from gpuclust.cluster.density.base import NOISE, BaseDensity
from gpuclust.cluster.density.condensed_tree import CondensedTree
from gpuclust.cluster.density.membership import Attachment, FlatClusters, attach
from gpuclust.cluster.density.reachability import cut_at, reachability_edges
from gpuclust.metrics.metric import on_unit_sphere, places_of
from gpuclust.metrics.precomputed import check_symmetric
from gpuclust.metrics.searches import (
    Given,
    NamedMetric,
    joined_with,
    nearest_known,
    stored_distances,
    take_rows,
)
from gpuclust.metrics.spaces import DenseDistances, Points, Space, SparseDistances

INFINITE, MISSING = -2, -3  # scikit-learn's labels for rows with such values

# This changes only speed.
_MIN_CHUNK_ROWS = 4096


class _Selection(NamedTuple):
    """The checked parameters that choose flat clusters from the tree."""

    method: str
    epsilon: float
    max_size: float
    allow_root: bool

    def apply(self, tree: CondensedTree) -> FlatClusters:
        if self.method == "eom":
            is_marked = tree.by_excess_of_mass(self.max_size, self.allow_root)
        else:
            is_marked = tree.by_leaves(self.allow_root)
        is_marked = tree.merged_below(is_marked, self.epsilon, self.allow_root)
        return FlatClusters.of(tree, is_marked, self.epsilon)


class HDBSCAN(BaseDensity):
    """Find clusters of any shape and of unlike densities, and call the other rows noise.

    It builds DBSCAN's clusters for every ``eps`` at once, and keeps those that last longest. The
    result is exact, takes memory linear in the rows, and does not depend on their order.

    Parameters
    ----------
    min_cluster_size : int, default=5
        The fewest rows that make a cluster.
    min_samples : int, optional
        A row's core distance is the radius of the smallest ball about it with this many rows,
        itself included. More makes more noise. By default it is ``min_cluster_size``.
    cluster_selection_epsilon : float, default=0.0
        Clusters that part below this distance stay together.
    max_cluster_size : int, optional
        "eom" selects no larger cluster.
    metric : str, default="euclidean"
        One of the metrics of `pairwise_distances`, or "precomputed".
    metric_params : dict, optional
        The metric's ``p``, ``VI`` or ``V``. For a sparse graph, ``max_distance`` is the core
        distance of a row with too few stored neighbours.
    alpha : float, default=1.0
        Divides the distances between rows, but not their core distances.
    algorithm : {"auto", "brute", "kd_tree", "ball_tree"}, default="auto"
        Has no effect, as one exact search serves every metric.
    leaf_size : int, default=40
        Has no effect.
    n_jobs, core_dist_n_jobs : int, optional
        Have no effect: threadpoolctl and ``OMP_NUM_THREADS`` set the threads.
    cluster_selection_method : {"eom", "leaf"}, default="eom"
        Select the most stable clusters, by excess of mass, or the finest.
    allow_single_cluster : bool, default=False
        Let the root of the tree be selected.
    store_centers : {"centroid", "medoid", "both"}, optional
        Which centres to compute. A medoid takes time quadratic in its cluster's size.
    copy : bool, default=False
        Has no effect, as X is never changed.
    prediction_data, gen_min_span_tree : bool, default=False
        Have no effect, as `predict` always works and ``linkage_matrix_`` is always kept.
    verbose : bool, default=False
        Show a progress bar.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. Results are the same kind of array as X.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        The cluster of each row, numbered as they first appear. Noise is -1, a row with an infinite
        value -2, and one with NaN -3.
    probabilities_ : array of shape (n_samples,)
        How long each row stays in its cluster, from 0 to 1. It is 0 for noise, and NaN for -3.
    outlier_scores_ : array of shape (n_samples,)
        Each row's GLOSH score, from 0 at the densest place of its branch to 1.
    cluster_persistence_ : array of shape (n_clusters,)
        Each cluster's stability per row, from 0 to 1.
    condensed_tree_ : structured NumPy array
        The fields ``parent``, ``child``, ``lambda_val`` and ``child_size`` of each edge. Rows are
        the nodes below n_samples, and the root is n_samples.
    selected_nodes_ : array of shape (n_clusters,)
        The node of that tree for each label.
    linkage_matrix_ : array of shape (n_samples - 1, 4)
        The single linkage tree under mutual reachability, in SciPy's format.
    core_distances_ : array of shape (n_samples,)
        The core distance of each row.
    centroids_, medoids_ : array of shape (n_clusters, n_features)
        If ``store_centers`` asks for them. Rows are weighted by their probabilities.
    training_rows_ : array of shape (n_samples, n_features) or None
        A copy of X, for `predict`. None if it was precomputed.
    effective_metric_params_ : dict
        The metric's parameters, with any that were estimated from X.
    backend_, kernels_ : str
        The backend that ran the fit, and whether it used "fused" or "portable" code.

    References
    ----------
    R. J. G. B. Campello, D. Moulavi, A. Zimek and J. Sander (2015). Hierarchical density estimates
    for data clustering, visualization, and outlier detection. ACM TKDD 10(1).

    L. McInnes and J. Healy (2017). Accelerated hierarchical density based clustering. IEEE ICDM
    Workshops.

    C. Malzer and M. Baum (2020). A hybrid approach to hierarchical density-based cluster selection.
    IEEE MFI.

    Examples
    --------
    >>> from gpuclust import HDBSCAN
    >>> X = [[0], [1], [2], [10], [11], [12], [40]]
    >>> HDBSCAN(min_cluster_size=3).fit_predict(X)
    array([ 0,  0,  0,  1,  1,  1, -1])
    """

    probabilities_: Annotated[Array, "n_samples"]
    outlier_scores_: Annotated[Array, "n_samples"]
    cluster_persistence_: Annotated[Array, "n_clusters"]
    condensed_tree_: Annotated[Array, "n_edges"]
    selected_nodes_: Annotated[Array, "n_clusters"]
    linkage_matrix_: Annotated[Array, "n_merges, 4"]
    core_distances_: Annotated[Array, "n_merges + 1"]
    centroids_: Annotated[Array, "n_clusters, n_features"]
    medoids_: Annotated[Array, "n_clusters, n_features"]
    training_rows_: Annotated[Array | None, "n_samples, n_features"]

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = False,
        *,
        prediction_data: bool = False,
        gen_min_span_tree: bool = False,
        core_dist_n_jobs: int | None = None,
        verbose: bool | int = False,
        backend: str = "auto",
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.prediction_data = prediction_data
        self.gen_min_span_tree = gen_min_span_tree
        self.core_dist_n_jobs = core_dist_n_jobs
        self.verbose = verbose
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the hierarchy, condense it, and select its clusters.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows, or their square distances, dense or sparse, with ``metric="precomputed"``.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import HDBSCAN
        >>> HDBSCAN(2).fit([[0], [1], [10], [11], [float("nan")]]).labels_
        array([ 0,  0,  1,  1, -3])
        """
        min_cluster_size = check_integer("min_cluster_size", self.min_cluster_size, minimum=2)
        min_samples, alpha, selection = self._min_samples(), self._alpha(), self._selection()
        metric, max_core = self._metric_and_max_core()
        given = metric.given(X)
        with (
            self._fit_context(
                given.table, None, metric.workload(given), check_values=False
            ) as context,
            progress_bar(self.verbose, "HDBSCAN", "cost") as progress,
        ):
            faults, finite = _set_apart(context, metric)
            rows = np.flatnonzero(faults == 0)
            _check_enough_rows(len(rows), min_samples)
            metric = self._fitted_metric(metric, finite)
            space = _symmetric(metric.space(finite, given))
            edges, cores = reachability_edges(space, min_samples, alpha, max_core, progress)
            if given.graph is not None and cores.max() == np.inf:
                raise ValueError(
                    f"Some rows have fewer than min_samples - 1 = {min_samples - 1} stored "
                    'neighbours. Store more, or set metric_params={"max_distance": ...}.'
                )

            others = np.flatnonzero(faults)
            at_infinity = Edges(np.full(len(others), rows[0]), others, np.full(len(others), np.inf))
            if len(others):
                edges = Edges.concatenate([edges.renumbered(rows), at_infinity])
            matrix = linkage_matrix(edges.sorted(), context.n_samples)
            tree = CondensedTree.condense(matrix, min_cluster_size)
            clusters = selection.apply(tree)
            probabilities = clusters.probabilities()
            core_distances = np.full(context.n_samples, np.inf)
            core_distances[rows] = cores
            is_missing = faults == MISSING
            self._set_fitted(
                context,
                labels_=np.where(faults, faults, clusters.labels),
                probabilities_=np.where(is_missing, np.nan, probabilities),
                outlier_scores_=np.where(is_missing, np.nan, tree.outlier_scores()),
                cluster_persistence_=clusters.persistence(),
                condensed_tree_=OnHost(tree.records()),
                selected_nodes_=context.n_samples + clusters.selected,
                linkage_matrix_=matrix,
                core_distances_=core_distances,
                training_rows_=None
                if metric.is_precomputed
                else namespace(context.X).asarray(context.X, copy=True),
                effective_metric_params_=metric.options,
                n_features_in_=self._n_features(context, given),
                **self._centres(finite.X, space, clusters.labels[rows], probabilities[rows]),
            )
        return self

    def predict(self, X: Any) -> Array:
        """Give each row the cluster that it would join, if the hierarchy stayed as it is.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. With ``metric="precomputed"``, their distances to the rows of the fit.

        Returns
        -------
        array of shape (n_samples,)
            Labels like ``labels_``. A row of the fit gets its own.

        Examples
        --------
        >>> from gpuclust import HDBSCAN
        >>> model = HDBSCAN(3).fit([[0], [1], [2], [10], [11], [12]])
        >>> model.predict([[2.5], [9], [40]])
        array([ 0,  1, -1])
        """
        with self._new_rows(X, check_values=False) as (context, given, metric):
            faults, finite = _set_apart(context, metric)
            labels, is_finite = faults.copy(), faults == 0
            if is_finite.any():
                clusters = self._flat_clusters()
                attached = self._attach(clusters, finite, given, metric)
                labels[is_finite] = clusters.labels_of(attached)
            return context.to_output(labels)

    def membership_vectors(self, X: Any = None) -> Array:
        """Compute how strongly each row belongs to each cluster, noise included.

        A membership rises with the density at which the row joins the cluster, and falls with its
        distance from the cluster's densest rows. Precomputed distances use the density alone.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), optional
            New rows, as for `predict`. By default those of the fit.

        Returns
        -------
        array of shape (n_samples, n_clusters)
            A row in a cluster has its largest membership there, and they add up to its
            probability. What they lack of 1 is its membership in the noise.

        Examples
        --------
        >>> from gpuclust import HDBSCAN
        >>> model = HDBSCAN(3).fit([[0], [1], [2], [10], [11], [12]])
        >>> model.membership_vectors([[1], [5]]).round(2)
        array([[1.  , 0.  ],
               [0.38, 0.12]])
        """
        check_is_fitted(self, "labels_")
        clusters = self._flat_clusters()
        if X is None and self.training_rows_ is None:
            memberships = _new_memberships(len(clusters.labels), clusters)
            attached = clusters.known_rows
            _fill_memberships(memberships, attached.rows, clusters, attached)
            return Device.of(self.labels_).put(memberships)

        rows = self.training_rows_ if X is None else X
        with self._new_rows(rows, check_values=False, is_known=X is None) as (
            context,
            given,
            metric,
        ):
            faults, finite = _set_apart(context, metric)
            is_finite = faults == 0
            memberships = _new_memberships(context.n_samples, clusters)
            memberships[faults == MISSING] = np.nan
            if faults.all() or not len(clusters.selected):
                return context.to_output(memberships)
            if X is None:
                attached = Attachment(*(part[is_finite] for part in clusters.known_rows))
            else:
                attached = self._attach(clusters, finite, given, metric)
            points = starts = None
            if not metric.is_precomputed:
                exemplars, starts = clusters.exemplars()
                known = take_rows(context.rows_device.put(self.training_rows_), exemplars)
                points = metric.points(joined_with(known, finite))
            _fill_memberships(
                memberships, np.flatnonzero(is_finite), clusters, attached, points, starts
            )
            return context.to_output(memberships)

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> Array:
        """Return DBSCAN's clusters of core rows at one distance, without fitting again.

        Parameters
        ----------
        cut_distance : float
            Rows are joined where their mutual reachability is below this.
        min_cluster_size : int, default=5
            Smaller clusters are noise.

        Returns
        -------
        array of shape (n_samples,)
            Labels like ``labels_``.

        Examples
        --------
        >>> from gpuclust import HDBSCAN
        >>> HDBSCAN(2).fit([[0], [1], [4], [5], [20]]).dbscan_clustering(3.5, min_cluster_size=2)
        array([ 0,  0,  0,  0, -1])
        """
        check_is_fitted(self, "linkage_matrix_")
        groups = cut_at(to_host(self.linkage_matrix_), check_real("cut_distance", cut_distance))
        is_large = np.bincount(groups) >= check_integer("min_cluster_size", min_cluster_size)
        faults = to_host(self.labels_)
        labels = np.where(faults < NOISE, faults, np.where(is_large[groups], groups, NOISE))
        return Device.of(self.labels_).put(in_order_of_appearance(labels))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.metric != "precomputed"
        return tags

    def _min_samples(self) -> int:
        if self.min_samples is None:
            return int(self.min_cluster_size)
        return check_integer("min_samples", self.min_samples)

    def _alpha(self) -> float:
        if not check_real("alpha", self.alpha):
            raise ValueError("alpha must be above 0.")
        return float(self.alpha)

    def _selection(self) -> _Selection:
        method = check_option(
            "cluster_selection_method", self.cluster_selection_method, ("eom", "leaf")
        )
        if method == "leaf":
            self._refuse_changed('cluster_selection_method="leaf"', "max_cluster_size")
        max_size = np.inf
        if self.max_cluster_size is not None:
            max_size = check_integer("max_cluster_size", self.max_cluster_size)
        epsilon = check_real("cluster_selection_epsilon", self.cluster_selection_epsilon)
        return _Selection(method, epsilon, max_size, bool(self.allow_single_cluster))

    def _metric_and_max_core(self) -> tuple[NamedMetric, float]:
        """Return the checked metric, and the core distance of a row with too few neighbours."""
        params, max_core = self.metric_params, np.inf
        if self.metric == "precomputed" and isinstance(params, dict) and "max_distance" in params:
            params = dict(params)
            max_core = check_real("max_distance", params.pop("max_distance"))
        metric = self._checked_metric(params)
        if self.store_centers is not None:
            check_option("store_centers", self.store_centers, ("centroid", "medoid", "both"))
            if metric.is_precomputed:
                raise ValueError("Cannot store centers when the distances are precomputed.")
        return metric, max_core

    def _centres(
        self, X: Array, space: Space, labels: Array, probabilities: Array
    ) -> dict[str, Array]:
        """Return the attributes that ``store_centers`` asks for."""
        if self.store_centers is None:
            return {}
        assert isinstance(space, Points)
        xp = namespace(X)
        order = np.argsort(labels, kind="stable")
        starts = np.searchsorted(labels[order], np.arange(labels.max() + 2))
        centroids = xp.empty((len(starts) - 1, X.shape[1]), dtype=X.dtype, device=X.device)
        medoid_rows = np.zeros(len(starts) - 1, np.int64)
        for label in range(len(starts) - 1):
            members = order[starts[label] : starts[label + 1]]
            fractions = constant(probabilities[members] / probabilities[members].sum(), X)
            rows = as_float64(take_rows(X, members))
            if self.metric == "haversine":
                centroid = places_of(fractions[None, :] @ on_unit_sphere(rows))[0, :]
            else:
                centroid = fractions @ rows
            centroids[label, :] = xp.astype(centroid, X.dtype)
            if self.store_centers != "centroid":
                points = take_rows(space.X, members)
                column = xp.astype(fractions[:, None], points.dtype)
                mean_distances = to_host(kernel_apply(points, points, column, space.metric))
                medoid_rows[label] = members[mean_distances.argmin()]
        centres = {"centroid": centroids, "medoid": take_rows(X, medoid_rows)}
        return {
            f"{name}s_": centres[name] for name in centres if self.store_centers in (name, "both")
        }

    def _flat_clusters(self) -> FlatClusters:
        """Return the fitted tree and its selection, on the host."""
        labels = np.maximum(to_host(self.labels_), NOISE)
        selected = to_host(self.selected_nodes_) - len(labels)
        tree = CondensedTree.from_records(self.condensed_tree_)
        return FlatClusters(tree, selected, labels, self._selection().epsilon)

    def _attach(
        self, clusters: FlatClusters, context: Context, given: Given, metric: NamedMetric
    ) -> Attachment:
        """Return where the new rows hang in the tree."""
        min_samples = self._min_samples()
        known = np.flatnonzero(to_host(self.labels_) >= NOISE)
        _check_enough_rows(len(known), min_samples)
        # As in the hdbscan package, the first to be reached is sought among twice as many.
        n_neighbors = min(2 * min_samples, len(known))
        space: Space
        if metric.is_precomputed:
            space = table = stored_distances(context, given)
            batches = iter([table.nearest_columns(known, n_neighbors)])
        else:
            rows = take_rows(context.rows_device.put(self.training_rows_), known)
            space = points = metric.points(joined_with(rows, context))
            batches = nearest_known(points, len(known), n_neighbors)
        cores, alpha = to_host(self.core_distances_), self._alpha()
        parts = [
            attach(
                clusters.tree, cores, known[indexes], space.to_distances(costs), min_samples, alpha
            )
            for indexes, costs in batches
        ]
        return Attachment(*map(np.concatenate, zip(*parts, strict=True)))


def _set_apart(context: Context, metric: NamedMetric) -> tuple[Array, Context]:
    """Return `MISSING`, `INFINITE` or 0 for each row, and the context of the rows that have 0.

    If no row has, that is the context as it was.
    """
    faults = np.zeros(context.n_samples, np.int64)
    if metric.is_precomputed:
        return faults, context
    try:
        context.validate()
    except ValueError:
        X, xp = context.X, namespace(context.X)
        faults[to_host(by_rows(lambda rows: xp.any(xp.isinf(rows), axis=1), X, xp.bool))] = INFINITE
        faults[to_host(by_rows(lambda rows: xp.any(xp.isnan(rows), axis=1), X, xp.bool))] = MISSING
        if not faults.any():
            raise
    if faults.any() and not faults.all():
        finite_rows = take_rows(context.X, np.flatnonzero(faults == 0))
        context = replace(context, rows=ResidentRows(finite_rows))
        context.validate()
    return faults, context


def _check_enough_rows(n_finite: int, min_samples: int) -> None:
    if n_finite < 2:
        raise ValueError(
            f"HDBSCAN needs 2 rows without NaN or infinity, but X has n_samples={n_finite}."
        )
    if min_samples > n_finite:
        raise ValueError(
            f"min_samples ({min_samples}) must be at most the number of samples in X ({n_finite}). "
            "It is min_cluster_size unless you set it."
        )


def _symmetric(space: Space) -> Space:
    """Check that a dense table is symmetric, and make a sparse one so."""
    if isinstance(space, DenseDistances):
        with np.errstate(invalid="ignore"):  # infinite distances have no difference
            check_symmetric(space.table)
    return space.symmetric() if isinstance(space, SparseDistances) else space


def _new_memberships(n_samples: int, clusters: FlatClusters) -> Array:
    """Return a table of zeros, if there is memory for it and for one as wide over the tree."""
    n_labels = len(clusters.selected)
    n_bytes = 8 * (n_samples + 2 * len(clusters.tree.parents)) * n_labels
    what = f"A table of {n_samples:,} x {n_labels:,} memberships"
    require_memory(n_bytes, clusters.labels, what, "Pass the rows in batches, or use predict.")
    return np.zeros((n_samples, n_labels))


def _fill_memberships(
    memberships: Array,
    rows: Array,
    clusters: FlatClusters,
    attached: Attachment,
    points: Points | None = None,
    starts: Array = None,
) -> None:
    """Fill these rows of the table. The ``points`` are the exemplars, by label, then the rows."""
    n_labels = memberships.shape[1]
    for part in chunks(len(rows) if n_labels else 0, n_labels, memberships, _MIN_CHUNK_ROWS):
        distances = None
        if points is not None:
            n_exemplars = int(starts[-1])
            X = points.X[n_exemplars + part.start : n_exemplars + part.stop, :]
            reduced = label_reductions(X, points.X[:n_exemplars, :], starts, points.metric)
            distances = to_host(reduced[1, ...]).T
        own = Attachment(attached.rows[part], attached.lambdas[part])
        memberships[rows[part]] = clusters.memberships(own, distances)
