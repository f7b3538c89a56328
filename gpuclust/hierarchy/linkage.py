"""From rows or distances to the tree of merges."""

from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._backend import (
    Array,
    Workload,
    as_float64,
    central_point,
    constant,
    read,
    serial_blas,
    with_fewest_rows,
)
from gpuclust._checks import count_rows, one_of
from gpuclust._job import Job, start_job
from gpuclust._ops.distances import EUCLIDEAN, require_table
from gpuclust._ops.duplicates import distinct_rows
from gpuclust._ops.linkage_table import Triangle, triangle_of
from gpuclust._progress import Progress, silent
from gpuclust.hierarchy.dendrogram import linkage_matrix
from gpuclust.hierarchy.rounds import agglomerate
from gpuclust.hierarchy.rules import LINKAGES, Linkage, Merges
from gpuclust.hierarchy.spanning_tree import spanning_edges
from gpuclust.hierarchy.stores import Centres, Table
from gpuclust.metrics.embedded import Embedded
from gpuclust.metrics.metric import Metric, resolve
from gpuclust.metrics.precomputed import check_distances, check_symmetric

_MANY_COLUMNS = 256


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
    one_of("method", method, LINKAGES)
    if len(np.shape(X)) == 1:
        return _of_condensed(X, method, backend)
    with start_job(X, backend, linkage_workload(X, method, metric)) as job:
        return job.give(build_tree(job, method, metric, metric_options))


def linkage_workload(X: Any, method: str, metric: str) -> Workload:
    rule = LINKAGES[method]
    if metric == "precomputed" or not rule.reducible:  # one reading of a table; one merge at a time
        return Workload("sequential", 1)
    return Workload("tree" if rule.of_centres or method == "single" else "pairs", count_rows(X))


def build_tree(
    job: Job, method: str, metric: str, options: dict[str, Any], progress: Progress = silent
) -> Array:
    """The linkage matrix, on the host."""
    rule = LINKAGES[method]
    resolved = None if metric == "precomputed" else resolve(metric, [job.X], **options)
    if resolved is None or resolved.gauge != EUCLIDEAN:
        _require_no_centres(method, metric)
    if resolved:
        merges = _merge_rows(job, rule, resolved, progress)
    else:
        merges = _joined(_merge_table(job.X, rule, progress))
    return _in_order(merges, rule, job.X.shape[0])


def _of_condensed(distances: Any, method: str, backend: str) -> Array:
    """Read backward, they are the lower half of the table of the rows in reverse order."""
    size, rule = np.shape(distances)[0], LINKAGES[method]
    count = round((2 * size) ** 0.5 + 0.5)
    if count * (count - 1) != 2 * size:
        raise ValueError("A 1-D X must be condensed distances. For one column, use X[:, None].")
    _require_no_centres(method, "precomputed")
    column = (distances if compat.is_array_api_obj(distances) else np.asarray(distances))[:, None]
    with start_job(column, backend, Workload("sequential", 1)) as job:
        xp, values, numbers = job.site.xp, job.X[:, 0], np.arange(count)
        if read(xp.min(values))[0] < 0:
            raise ValueError("Condensed distances must not be negative.")
        require_table(job.X, 1, "Pass the rows themselves.")
        cells = xp.concat([xp.flip(values), values[:1]])  # one more, for the last diagonal entry
        table = Table(rule, Triangle(cells, numbers * (numbers - 1) // 2))
        firsts, seconds, costs = _joined(agglomerate(table, np.ones(count), silent))
        merges = Merges(count - 1 - firsts, count - 1 - seconds, costs)
        return job.give(_in_order(merges, rule, count))


def _require_no_centres(method: str, metric: str) -> None:
    if LINKAGES[method].of_centres:
        raise ValueError(
            f"The {method} linkage needs the rows and a Euclidean metric, not {metric!r}. Use the "
            '"single", "complete", "average" or "weighted" linkage.'
        )


def _in_order(merges: Merges, rule: Linkage, n_rows: int) -> Array:
    if rule.reducible:
        order = np.argsort(merges.costs, kind="stable")
        merges = Merges(*(part[order] for part in merges))
    return linkage_matrix(merges, n_rows)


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
    X = xp.take(job.X, constant(rows, job.X), axis=0)
    X, squared = X if job.suits_float32 else as_float64(X), metric.gauge == EUCLIDEAN
    if rule.of_centres:
        found = agglomerate(Centres(rule, _compact(metric.embed(X, xp.float64))), sizes, progress)
    elif rule is LINKAGES["single"]:
        gauge, alone = metric.gauge._replace(finish="scale"), np.arange(len(rows), dtype=np.int32)
        found = spanning_edges(metric.embed(X), gauge, alone, progress)
    else:
        found, squared = agglomerate(Table(rule, _half_table(X, metric)), sizes, progress), False
    firsts, seconds, costs = _joined(found)
    return _joined(
        [duplicates, Merges(rows[firsts], rows[seconds], np.sqrt(costs) if squared else costs)]
    )


def _compact(points: Array) -> Array:
    """Centred, and if there are far more columns than rows, turned to need only as many."""
    points = points - central_point(points)
    if points.shape[1] < max(2 * points.shape[0], _MANY_COLUMNS):
        return points
    with serial_blas():
        return with_fewest_rows(points.T).T


def _half_table(X: Array, metric: Metric) -> Triangle:
    rows = Embedded.of(X, metric, X.dtype)

    def block(part: slice) -> Array:
        return rows.at(part).distances_to(rows.at(slice(part.stop)))

    return triangle_of(block, X.shape[0], X.dtype, X)


def _joined(parts: list[Merges]) -> Merges:
    nothing = Merges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    return Merges(*map(np.concatenate, zip(nothing, *parts, strict=True)))
