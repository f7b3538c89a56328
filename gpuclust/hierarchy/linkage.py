"""From rows or distances to the tree of merges."""

from typing import Any

import numpy as np
from scipy.spatial.distance import squareform

from gpuclust._backend import Array, as_float64, central_point, constant
from gpuclust._checks import count_rows, host_floats, one_of
from gpuclust._job import Job, start_job
from gpuclust._ops.distances import EUCLIDEAN, Gauge
from gpuclust._ops.duplicates import distinct_rows
from gpuclust._ops.linkage_table import Triangle, triangle_of
from gpuclust._ops.rounded import Rounded, rounded_distances
from gpuclust._progress import Progress, silent
from gpuclust.hierarchy.dendrogram import linkage_matrix
from gpuclust.hierarchy.rounds import agglomerate
from gpuclust.hierarchy.rules import LINKAGES, Linkage, Merges
from gpuclust.hierarchy.spanning_tree import spanning_edges
from gpuclust.hierarchy.stores import Centres, Table
from gpuclust.metrics.metric import Metric, resolve
from gpuclust.metrics.precomputed import check_distances, check_symmetric


def linkage(
    X: Any,
    method: str = "single",
    metric: str = "euclidean",
    *,
    backend: str = "auto",
    **metric_options: Any,
) -> Array:
    """Merge the two nearest clusters until one is left, and give SciPy's linkage matrix.

    Parameters
    ----------
    X : array of shape (n, d)
        Or distances: square with ``metric="precomputed"``, or condensed as from ``pdist``.
    method : {"single", "complete", "average", "weighted", "ward", "centroid", "median"}
        The last three need Euclidean rows. "complete", "average" and "weighted" store half of an
        n x n table in the dtype of X.
    metric : str
        One of `pairwise_distances`, with its ``p`` or ``VI``, or "precomputed".
    backend : {"auto", "numpy", "cupy"}

    Returns
    -------
    array of shape (n - 1, 4)
        For each merge: its two clusters, its height, and the size of the result. Rows are clusters
        0 to n - 1, and merge i makes cluster n + i.
    """
    if len(np.shape(X)) == 1:
        count = round((2 * np.shape(X)[0]) ** 0.5 + 0.5)
        if count * (count - 1) != 2 * np.shape(X)[0]:
            raise ValueError("A 1-D X must be condensed distances. For one column, use X[:, None].")
        X, metric = squareform(host_floats(X)), "precomputed"
    with start_job(X, backend, meetings=count_rows(X)) as job:
        return job.give(build_tree(job, one_of("method", method, LINKAGES), metric, metric_options))


def build_tree(
    job: Job, method: str, metric: str, options: dict[str, Any], progress: Progress = silent
) -> Array:
    """The linkage matrix, on the host."""
    rule = LINKAGES[method]
    resolved = None if metric == "precomputed" else resolve(metric, [job.X], **options)
    if rule.of_centres and (resolved is None or resolved.gauge != EUCLIDEAN):
        raise ValueError(
            f"The {method} linkage needs the rows and a Euclidean metric, not {metric!r}. Use the "
            '"single", "complete", "average" or "weighted" linkage.'
        )
    if resolved:
        merges = _merge_rows(job, rule, resolved, progress)
    else:
        merges = _joined(_merge_table(job.X, rule, progress))
    if rule.reducible:
        order = np.argsort(merges.costs, kind="stable")
        merges = Merges(*(part[order] for part in merges))
    return linkage_matrix(merges, job.X.shape[0])


def _merge_table(given: Array, rule: Linkage, progress: Progress) -> list[Merges]:
    check_distances(given)
    check_symmetric(given)
    table = triangle_of(lambda part: given[part, : part.stop], given.shape[0], given.dtype, given)
    return agglomerate(Table(rule, table), np.ones(given.shape[0]), progress)


def _merge_rows(job: Job, rule: Linkage, metric: Metric, progress: Progress) -> Merges:
    xp, (leaders, inverse) = job.site.xp, distinct_rows(job.X)
    copies = np.flatnonzero(leaders[inverse] != np.arange(len(inverse)))
    duplicates = Merges(leaders[inverse[copies]], copies, np.zeros(len(copies)))
    if len(leaders) == 1:
        return duplicates

    # Ties go to the lowest index. On a lattice in its natural order, that would line every row up
    # behind the one before it, with a single pair to merge in each round.
    order = np.random.default_rng(0).permutation(len(leaders))
    rows, sizes = leaders[order], np.bincount(inverse)[order].astype(float)
    points = metric.embed(xp.take(job.X, constant(rows, job.X), axis=0))
    points, squared = points if job.suits_float32 else as_float64(points), metric.gauge == EUCLIDEAN
    if rule.of_centres:
        store = Centres(rule, as_float64(points) - central_point(points))
        found = agglomerate(store, sizes, progress)
    elif rule is LINKAGES["single"]:
        gauge = metric.gauge._replace(finish="scale")
        found = spanning_edges(points, gauge, np.arange(len(rows), dtype=np.int32), progress)
    else:
        dtype = job.X.dtype if job.suits_float32 else xp.float64
        found, squared = (
            agglomerate(Table(rule, _half_table(points, dtype, metric.gauge)), sizes, progress),
            False,
        )
    firsts, seconds, costs = _joined(found)
    return _joined(
        [duplicates, Merges(rows[firsts], rows[seconds], np.sqrt(costs) if squared else costs)]
    )


def _half_table(points: Array, dtype: Any, gauge: Gauge) -> Triangle:
    rows = Rounded.of(points, dtype)

    def block(part: slice) -> Array:
        return rounded_distances(rows.at(part), rows.at(slice(part.stop)), gauge)

    return triangle_of(block, points.shape[0], dtype, points)


def _joined(parts: list[Merges]) -> Merges:
    nothing = Merges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    return Merges(*map(np.concatenate, zip(nothing, *parts, strict=True)))
