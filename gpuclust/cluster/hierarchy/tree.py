"""From rows or distances to the tree of merges, by the algorithm that suits the linkage.

Single linkage of rows is their minimum spanning tree. All else goes to `agglomerate`, with the
distances between clusters known from their centres where that is possible, and else from a table.
"""

from typing import Any

import array_api_compat as compat
import numpy as np
from scipy.cluster.hierarchy import ClusterWarning
from scipy.spatial.distance import squareform

from gpuclust._backend import (
    Array,
    Workload,
    as_float64,
    chunks,
    constant,
    is_host,
    namespace,
    safe_origin,
    serial_blas,
    squared_norms,
    to_host,
    warn,
    with_fewest_rows,
)
from gpuclust._core.context import Context, open_context
from gpuclust._core.iteration import Progress, silent
from gpuclust._core.validation import check_option, count_rows
from gpuclust._linalg.spanning_tree import spanning_edges
from gpuclust._linalg.union_find import Edges, linkage_matrix
from gpuclust._ops.distances import EUCLIDEAN
from gpuclust._ops.duplicates import distinct_rows
from gpuclust.cluster.hierarchy.cluster_distances import (
    Centres,
    n_samples_of_condensed,
    table_of_condensed,
    table_of_rows,
    table_of_square,
)
from gpuclust.cluster.hierarchy.leaf_order import optimally_ordered, require_ordering_memory
from gpuclust.cluster.hierarchy.linkages import LINKAGES, Linkage
from gpuclust.cluster.hierarchy.reciprocal_neighbours import agglomerate
from gpuclust.metrics.embedded import Embedded
from gpuclust.metrics.metric import EmbeddedMetric, check_options, resolve, suits_a_tree
from gpuclust.metrics.precomputed import looks_like_distances
from gpuclust.metrics.spaces import Points

# This changes results. A rotation moves a point by about 1e-15 of its length, so heights above this
# fraction of that length keep 9 digits.
_MIN_ROTATED_HEIGHT = 1e-6

# These change only speed.
_MIN_FEATURES_TO_ROTATE = 256
_MIN_BLOCK_ROWS = 256  # in a block of a table, to repay packing the other rows for it


def linkage(
    X: Any,
    method: str = "single",
    metric: str = "euclidean",
    optimal_ordering: bool = False,
    *,
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
    backend: str = "auto",
) -> Array:
    """Merge the two nearest clusters until one is left, and return SciPy's linkage matrix.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The rows, or their distances: square with ``metric="precomputed"``, or condensed as from
        ``pdist``.
    method : {"single", "complete", "average", "weighted", "ward", "centroid", "median"}
        The distance between two clusters, by default "single". The last three need a Euclidean
        metric, and take given distances to be Euclidean. "complete", "average" and "weighted"
        store half of a square table in the dtype of X.
    metric : str, default="euclidean"
        One of the metrics of `pairwise_distances`, or "precomputed". Condensed distances take none.
    optimal_ordering : bool, default=False
        Order each merge's two clusters so that the distances between neighbouring leaves have the
        minimum sum. This takes memory quadratic in n_samples, and up to cubic time.
    p : float, optional
        The order of the Minkowski metric.
    VI : array of shape (n_features, n_features), optional
        The inverse covariance of the Mahalanobis metric.
    V : array of shape (n_features,), optional
        The variances of the "seuclidean" metric. By default they are those of all the rows.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. The result is the same kind of array as X.

    Returns
    -------
    array of shape (n_samples - 1, 4)
        For each merge: its two clusters, its height, and the size of the result. The rows of X are
        clusters 0 to n_samples - 1, and merge i makes cluster n_samples + i.

    Raises
    ------
    JobTooLargeError
        If the table or the ordering cannot fit in memory.

    References
    ----------
    G. N. Lance and W. T. Williams (1967). A general theory of classificatory sorting strategies:
    1. Hierarchical systems. The Computer Journal 9(4).

    D. Muellner (2011). Modern hierarchical, agglomerative clustering algorithms. arXiv:1109.2378.

    Z. Bar-Joseph, D. K. Gifford and T. S. Jaakkola (2001). Fast optimal leaf ordering for
    hierarchical clustering. Bioinformatics 17, supplement 1.

    Examples
    --------
    >>> from gpuclust import linkage
    >>> linkage([[0.0], [1.0], [5.0], [7.0]], "complete")
    array([[0., 1., 1., 2.],
           [2., 3., 2., 2.],
           [4., 5., 7., 4.]])
    """
    check_option("method", method, LINKAGES)
    if optimal_ordering not in (True, False):
        raise ValueError(f"optimal_ordering must be True or False, not {optimal_ordering!r}.")
    if len(np.shape(X)) == 1:
        if metric not in ("euclidean", "precomputed") or any(
            option is not None for option in (p, VI, V)
        ):
            raise ValueError(
                "A 1-D X is condensed distances, which metric, p, VI and V cannot change. Leave "
                "those out, or pass the rows themselves."
            )
        return _linkage_of_condensed(X, LINKAGES[method], optimal_ordering, backend)
    with open_context(X, backend, linkage_workload(X, method, metric)) as context:
        if optimal_ordering:
            require_ordering_memory(context.n_samples)
        resolved = linkage_metric(context, method, metric, p, VI, V)
        matrix = build_tree(context, LINKAGES[method], resolved)
        if optimal_ordering:
            matrix = optimally_ordered(matrix, _all_distances(context.X, resolved))
        return context.to_output(matrix)


def linkage_workload(X: Any, method: str, metric: str) -> Workload:
    """Describe the job, for the choice of backend."""
    linkage = LINKAGES[method]
    # A given table is read just once, and the generic algorithm runs on the host.
    if metric == "precomputed" or not linkage.reducible:
        return Workload("sequential", 1)
    uses_tree = linkage.of_centres or (method == "single" and suits_a_tree(metric))
    return Workload("tree" if uses_tree else "pairs", count_rows(X))


def linkage_metric(
    context: Context,
    method: str,
    metric: str,
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
) -> EmbeddedMetric | None:
    """Check that the metric suits the linkage, and return it, or None if it is precomputed."""
    if metric == "precomputed":
        check_options(metric, p, VI, V)
        return None
    resolved = resolve(metric, [context.X], p, VI, V)
    if LINKAGES[method].of_centres and resolved.base_metric != EUCLIDEAN:
        raise ValueError(
            f"The {method} linkage needs a Euclidean metric, not {metric!r}. Use the "
            '"single", "complete", "average" or "weighted" linkage.'
        )
    if looks_like_distances(context.X):
        warn(
            "X looks like a square table of distances, but is taken as rows of coordinates. If it "
            'holds distances, pass metric="precomputed".',
            ClusterWarning,
        )
    return resolved


def build_tree(
    context: Context, linkage: Linkage, metric: EmbeddedMetric | None, progress: Progress = silent
) -> Array:
    """Return the linkage matrix, on the host. Without a metric, the rows are square distances."""
    if metric is None:
        table, scale = table_of_square(context.X, linkage)
        merges = agglomerate(table, np.ones(context.n_samples), progress)
        merges = merges._replace(costs=scale.to_heights(merges.costs))
    else:
        merges = _merges_of_rows(context, linkage, metric, progress)
    return _matrix_of(merges, linkage, context.n_samples)


def _linkage_of_condensed(
    distances: Any, linkage: Linkage, optimal_ordering: bool, backend: str
) -> Array:
    """Return the linkage matrix of condensed distances, as the kind of array that they are."""
    n_samples = n_samples_of_condensed(np.shape(distances)[0])
    if optimal_ordering:
        require_ordering_memory(n_samples)
    if not compat.is_array_api_obj(distances):
        distances = np.asarray(distances)
    with open_context(distances[:, None], backend, Workload("sequential", 1)) as context:
        matrix = _matrix_of(_merges_of_condensed(context.X, n_samples, linkage), linkage, n_samples)
        if optimal_ordering:
            matrix = optimally_ordered(matrix, squareform(to_host(context.X)[:, 0]))
        return context.to_output(matrix)


def _merges_of_condensed(column: Array, n_samples: int, linkage: Linkage) -> Edges:
    """Return the merges, with their heights, for a column of condensed distances."""
    reversed_table, scale = table_of_condensed(column, linkage)
    merges = agglomerate(reversed_table, np.ones(n_samples), silent)
    merges = merges.renumbered(np.arange(n_samples)[::-1])
    return merges._replace(costs=scale.to_heights(merges.costs))


def _merges_of_rows(
    context: Context, linkage: Linkage, metric: EmbeddedMetric, progress: Progress
) -> Edges:
    """Return the merges of the rows, with their heights. Equal rows merge first, at height 0."""
    distinct, inverse = distinct_rows(context.X)
    originals = distinct[inverse]
    copies = np.flatnonzero(originals != np.arange(context.n_samples))
    duplicates = Edges(originals[copies], copies, np.zeros(len(copies)))
    if len(distinct) == 1:
        return duplicates

    # Ties go to the lowest index. On a lattice in its natural order, that would line every row up
    # behind the one before it, with a single pair to merge in each round.
    shuffle = np.random.default_rng(0).permutation(len(distinct))
    rows = distinct[shuffle]
    sizes = np.bincount(inverse)[shuffle].astype(float)
    X = namespace(context.X).take(context.in_safe_dtype().X, constant(rows, context.X), axis=0)
    if linkage.of_centres:
        merges = _merges_of_centres(metric.embed(X, namespace(X).float64), linkage, sizes, progress)
        merges = merges._replace(costs=np.sqrt(merges.costs))
    elif linkage is LINKAGES["single"]:
        merges = _minimum_spanning_tree(X, metric, progress)
    else:
        merges = agglomerate(table_of_rows(X, metric, linkage), sizes, progress)
    return Edges.concatenate([duplicates, merges.renumbered(rows)])


def _minimum_spanning_tree(X: Array, metric: EmbeddedMetric, progress: Progress) -> Edges:
    """Return the edges of the rows' minimum spanning tree, with their lengths."""
    points = Points(metric.embed(X), metric.base_metric)
    edges = spanning_edges(points, progress=progress)
    return edges._replace(costs=points.to_distances(edges.costs))


def _merges_of_centres(points: Array, linkage: Linkage, sizes: Array, progress: Progress) -> Edges:
    """Return the merges, with their squared heights, of clusters centred at float64 ``points``.

    With far more features than points, they are first rotated to need only as many.
    """
    points = points - safe_origin(points)
    n_points, n_features = points.shape
    if n_features >= max(2 * n_points, _MIN_FEATURES_TO_ROTATE) and is_host(points):
        with serial_blas():
            rotated = with_fewest_rows(points.T).T
        merges = agglomerate(Centres(linkage, rotated), sizes, progress)
        # The rotation spreads the rounding of an extreme value over every feature.
        squared_lengths = squared_norms(rotated)[merges.firsts]
        if np.all(merges.costs >= _MIN_ROTATED_HEIGHT**2 * squared_lengths):
            return merges
    return agglomerate(Centres(linkage, points), sizes, progress)


def _matrix_of(merges: Edges, linkage: Linkage, n_samples: int) -> Array:
    """Return the linkage matrix. The merges of a reducible linkage are first sorted by height."""
    return linkage_matrix(merges.sorted() if linkage.reducible else merges, n_samples)


def _all_distances(X: Array, metric: EmbeddedMetric | None) -> Array:
    """Return the square table of distances on the host. Without a metric, X is that table."""
    if metric is None:
        return to_host(X)
    rows = Embedded.of(as_float64(X), metric, None)
    parts = chunks(X.shape[0], X.shape[0], X, _MIN_BLOCK_ROWS)
    return np.vstack([to_host(rows.at(part).distances_to(rows)) for part in parts])
