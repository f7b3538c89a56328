"""For each family of jobs: the public call that is timed, and a neutral score of its result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, chunks, to_host
from gpuclust._bench.data import make_table, some_rows
from gpuclust._bench.tasks import Task
from gpuclust.prototypes.kmeans import KMeans

_LLOYD_ITERATIONS = 20
_SCORED_ROWS = 200_000


@dataclass(frozen=True)
class Problem:
    """What every contender is given."""

    X: Array
    k: int
    start: Array
    iterations: int


class Family(NamedTuple):
    run: Callable[[Problem, str], Any]  # for a backend
    score: Callable[[Problem, Any], float]


def make_problem(task: Task) -> Problem:
    X = make_table(task.kind, task.n_rows, task.width, task.n_clusters, task.dtype)
    problem = Problem(X, task.n_clusters, some_rows(X, task.n_clusters), _LLOYD_ITERATIONS)
    if task.family != "lloyd":
        return problem
    # Some peers do not stop at convergence, so nobody is asked to go on beyond it.
    return Problem(X, problem.k, problem.start, _lloyd(problem, "auto").n_iter_)


def _lloyd(problem: Problem, backend: str) -> KMeans:
    return KMeans(
        problem.k, init=problem.start, max_iter=problem.iterations, tol=0, backend=backend
    ).fit(problem.X)


def _default_centres(problem: Problem, backend: str) -> Array:
    return KMeans(problem.k, random_state=0, backend=backend).fit(problem.X).cluster_centers_


def _mean_squared_error(problem: Problem, centres: Array) -> float:
    X, centres = problem.X[:_SCORED_ROWS], to_host(centres).astype(np.float64)
    norms, total = np.vecdot(centres, centres), 0.0
    for part in chunks(len(X), len(centres) // 8, X):
        rows = X[part].astype(np.float64)
        total += np.sum(np.min(norms - 2 * rows @ centres.T, axis=1) + np.vecdot(rows, rows))
    return total / len(X)


FAMILIES = {
    "lloyd": Family(lambda *job: _lloyd(*job).cluster_centers_, _mean_squared_error),
    "kmeans": Family(_default_centres, _mean_squared_error),
    "kmeans-small": Family(_default_centres, _mean_squared_error),
}
