"""Distances, indices and PCA."""

from dataclasses import replace
from functools import partial
from typing import Any

from gpuclust import metrics
from gpuclust._backend import Array
from gpuclust._ops.nearest import nearest
from gpuclust.cli._bench.families.family import Family, Problem, mean_square, plain_problem
from gpuclust.cli._bench.tasks import LINEAR_INDICES, OTHER_METRICS, Task
from gpuclust.decomposition.pca import PCA

METRIC_OPTIONS: dict[str, dict[str, Any]] = {"minkowski": {"p": 3}}
EXTERNAL = ("adjusted_rand", "normalized_mutual_info")


def halves(problem: Problem) -> tuple[Array, Array]:
    middle = len(problem.X) // 2
    return problem.X[:middle], problem.X[middle:]


def _pose_two_tables(task: Task) -> Problem:
    return plain_problem(replace(task, n_rows=2 * task.n_rows))


def _pose_labelled(task: Task) -> Problem:
    problem = plain_problem(task)
    return replace(
        problem, extra=(nearest(problem.X, problem.start), nearest(problem.X, problem.X[:50]))
    )


def _table(metric: str, problem: Problem, backend: str) -> Array:
    if metric == "rbf":
        return metrics.rbf_kernel(*halves(problem), backend=backend)
    options = METRIC_OPTIONS.get(metric, {})
    return metrics.pairwise_distances(*halves(problem), metric, **options, backend=backend)


def _index(name: str, problem: Problem, backend: str) -> Any:
    index = getattr(metrics, f"{name}_score")
    if name in EXTERNAL:
        return index(*problem.extra)
    return index(problem.X, problem.extra[0], backend=backend)


def _variances(problem: Problem, backend: str) -> Array:
    return PCA(problem.k, backend=backend).fit(problem.X).explained_variance_


FAMILIES = {
    **{
        metric: Family(partial(_table, metric), mean_square, _pose_two_tables)
        for metric in ("euclidean", "manhattan", "cosine", "rbf", *OTHER_METRICS)
    },
    **{
        name: Family(partial(_index, name), mean_square, _pose_labelled)
        for name in ("silhouette", "dunn", *LINEAR_INDICES)
    },
    "pca": Family(_variances, mean_square),
}
