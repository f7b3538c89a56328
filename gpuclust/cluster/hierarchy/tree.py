"""From rows or distances to the tree of merges."""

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
from gpuclust._ops.distances import EUCLIDEAN
from gpuclust._ops.duplicates import distinct_rows
from gpuclust._ops.linkage_table import Triangle, triangle_of
from gpuclust.cluster.hierarchy.dendrogram import linkage_matrix
from gpuclust.cluster.hierarchy.given_distances import (
    count_condensed,
    merge_condensed,
    merge_square,
)
from gpuclust.cluster.hierarchy.leaf_order import optimally_ordered, require_room_to_order
from gpuclust.cluster.hierarchy.rounds import agglomerate
from gpuclust.cluster.hierarchy.rules import LINKAGES, Linkage, Merges, joined
from gpuclust.cluster.hierarchy.stores import Centres, Table
from gpuclust.metrics.embedded import Embedded
from gpuclust.metrics.metric import EmbeddedMetric, check_options, resolve
from gpuclust.metrics.precomputed import looks_like_distances

_MANY_COLUMNS = 256
_LEAST_ROWS = 256  # in a piece of a table, to repay packing the other rows for it
# A rotation moves a point by about 1e-15 of its length. Heights above this share keep 9 digits.
_LEAST_ROTATED_HEIGHT = 1e-6


def linkage(
    X: Any,
    method: str = "single",
    metric: str = "euclidean",
    optimal_ordering: bool = False,
    *,
    p: float | None = None,
    VI: Any = None,
    backend: str = "auto",
) -> Array:
    """Merge the two nearest clusters until one is left, and give SciPy's linkage matrix.

    Parameters
    ----------
    X : array of shape (n, d)
        Or distances: square with ``metric="precomputed"``, or condensed as from ``pdist``.
    method : {"single", "complete", "average", "weighted", "ward", "centroid", "median"}
        The last three need a Euclidean metric, and take given distances to be Euclidean.
        "complete", "average" and "weighted" store half of an n x n table in the dtype of X.
    metric : str
        One of `pairwise_distances`, or "precomputed". Condensed distances take none.
    optimal_ordering : bool, default=False
        Order each merge's two clusters so that the distances between neighbouring leaves have the
        least sum. This takes n x n memory, and up to n^3 time.
    p, VI : optional
        As for `pairwise_distances`.
    backend : {"auto", "numpy", "cupy"}

    Returns
    -------
    array of shape (n - 1, 4)
        For each merge: its two clusters, its height, and the size of the result. Rows are clusters
        0 to n - 1, and merge i makes cluster n + i.
    """
    check_option("method", method, LINKAGES)
    if optimal_ordering not in (True, False):
        raise ValueError(f"optimal_ordering must be True or False, not {optimal_ordering!r}.")
    if len(np.shape(X)) == 1:
        if metric not in ("euclidean", "precomputed") or p is not None or VI is not None:
            raise ValueError(
                "A 1-D X is condensed distances, which metric, p and VI cannot change. Leave those "
                "out, or pass the rows themselves."
            )
        return _of_condensed(X, LINKAGES[method], optimal_ordering, backend)
    with open_context(X, backend, linkage_workload(X, method, metric)) as context:
        if optimal_ordering:
            require_room_to_order(context.X.shape[0])
        resolved = linkage_metric(context, method, metric, p, VI)
        matrix = build_tree(context, LINKAGES[method], resolved)
        if optimal_ordering:
            matrix = optimally_ordered(matrix, _all_distances(context.X, resolved))
        return context.to_output(matrix)


def linkage_workload(X: Any, method: str, metric: str) -> Workload:
    rule = LINKAGES[method]
    if metric == "precomputed" or not rule.reducible:  # one reading of a table; one merge at a time
        return Workload("sequential", 1)
    # Boxes rule out little by a count of unequal columns.
    uses_tree = rule.of_centres or (method == "single" and metric != "hamming")
    return Workload("tree" if uses_tree else "pairs", count_rows(X))


def linkage_metric(
    context: Context, method: str, metric: str, p: float | None = None, VI: Any = None
) -> EmbeddedMetric | None:
    """None if the rows are distances already."""
    if metric == "precomputed":
        check_options(metric, p, VI)
        return None
    resolved = resolve(metric, [context.X], p, VI)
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
    context: Context, rule: Linkage, metric: EmbeddedMetric | None, progress: Progress = silent
) -> Array:
    """The linkage matrix, on the host."""
    if metric:
        merges = _merge_rows(context, rule, metric, progress)
    else:
        merges = merge_square(context.X, rule, progress)
    return _in_order(merges, rule, context.X.shape[0])


def _of_condensed(distances: Any, rule: Linkage, optimal_ordering: bool, backend: str) -> Array:
    n_samples = count_condensed(np.shape(distances)[0])
    if optimal_ordering:
        require_room_to_order(n_samples)
    column = (distances if compat.is_array_api_obj(distances) else np.asarray(distances))[:, None]
    with open_context(column, backend, Workload("sequential", 1)) as context:
        matrix = _in_order(merge_condensed(context.X, rule), rule, n_samples)
        if optimal_ordering:
            matrix = optimally_ordered(matrix, squareform(to_host(context.X)[:, 0]))
        return context.to_output(matrix)


def _in_order(merges: Merges, rule: Linkage, n_rows: int) -> Array:
    if rule.reducible:
        order = np.argsort(merges.costs, kind="stable")
        merges = Merges(*(part[order] for part in merges))
    return linkage_matrix(merges, n_rows)


def _all_distances(X: Array, metric: EmbeddedMetric | None) -> Array:
    """On the host."""
    if metric is None:
        return to_host(X)
    rows = Embedded.of(as_float64(X), metric, None)
    return np.vstack(
        [
            to_host(rows.at(part).distances_to(rows))
            for part in chunks(X.shape[0], X.shape[0], X, _LEAST_ROWS)
        ]
    )


def _merge_rows(
    context: Context, rule: Linkage, metric: EmbeddedMetric, progress: Progress
) -> Merges:
    xp, (leaders, inverse) = context.device.xp, distinct_rows(context.X)
    copies = np.flatnonzero(leaders[inverse] != np.arange(len(inverse)))
    duplicates = Merges(leaders[inverse[copies]], copies, np.zeros(len(copies)))
    if len(leaders) == 1:
        return duplicates

    # Ties go to the lowest index. On a lattice in its natural order, that would line every row up
    # behind the one before it, with a single pair to merge in each round.
    order = np.random.default_rng(0).permutation(len(leaders))
    rows, sizes = leaders[order], np.bincount(inverse)[order].astype(float)
    X = xp.take(context.X, constant(rows, context.X), axis=0)
    X, squared = X if context.suits_float32() else as_float64(X), metric.base_metric == EUCLIDEAN
    if rule.of_centres:
        found = _merge_centres(metric.embed(X, xp.float64), rule, sizes, progress)
    elif rule is LINKAGES["single"]:
        base_metric, alone = (
            metric.base_metric._replace(finish="scale"),
            np.arange(len(rows), dtype=np.int32),
        )
        found = spanning_edges(metric.embed(X), base_metric, alone, progress)
    else:
        found, squared = agglomerate(Table(rule, _half_table(X, metric)), sizes, progress), False
    firsts, seconds, costs = joined(found)
    return joined(
        [duplicates, Merges(rows[firsts], rows[seconds], np.sqrt(costs) if squared else costs)]
    )


def _merge_centres(points: Array, rule: Linkage, sizes: Array, progress: Progress) -> list[Merges]:
    """With far more columns than rows, the points are first rotated to need only as many."""
    points = points - safe_origin(points)
    if points.shape[1] >= max(2 * points.shape[0], _MANY_COLUMNS) and is_host(points):
        with serial_blas():
            rotated = with_fewest_rows(points.T).T
        found = joined(agglomerate(Centres(rule, rotated), sizes, progress))
        # The rotation spreads the rounding of an extreme value over every column.
        lengths = squared_norms(rotated)[found.firsts]
        if np.all(found.costs >= _LEAST_ROTATED_HEIGHT**2 * lengths):
            return [found]
    return agglomerate(Centres(rule, points), sizes, progress)


def _half_table(X: Array, metric: EmbeddedMetric) -> Triangle:
    rows = Embedded.of(X, metric, X.dtype)

    def block(part: slice) -> Array:
        return rows.at(part).distances_to(rows.at(slice(part.stop)))

    return triangle_of(block, X.shape[0], X.dtype, X)
