"""k-means jobs. Contenders give their centres."""

from dataclasses import replace

import numpy as np

from gpuclust._backend import Array, chunks, to_host
from gpuclust.cli._bench.families.family import Family, Problem, plain_problem
from gpuclust.cli._bench.tasks import Task
from gpuclust.cluster.kmeans.estimator import KMeans
from gpuclust.cluster.kmeans.minibatch import MiniBatchKMeans

_LLOYD_ITERATIONS = 20
_SCORED_ROWS = 200_000


def _pose_lloyd(task: Task) -> Problem:
    """Some peers do not stop at convergence, so nobody is asked to go on beyond it."""
    problem = replace(plain_problem(task), iterations=_LLOYD_ITERATIONS)
    return replace(problem, iterations=_lloyd(problem, "auto").n_iter_)


def _lloyd(problem: Problem, backend: str) -> KMeans:
    return KMeans(
        problem.k, init=problem.start, max_iter=problem.iterations, tol=0, backend=backend
    ).fit(problem.X)


def _default_centres(problem: Problem, backend: str) -> Array:
    return KMeans(problem.k, random_state=0, backend=backend).fit(problem.X).cluster_centers_


def _minibatch(problem: Problem, backend: str) -> Array:
    return (
        MiniBatchKMeans(problem.k, random_state=0, backend=backend).fit(problem.X).cluster_centers_
    )


def mean_squared_error(problem: Problem, centres: Array) -> float:
    X, centres = problem.X[:_SCORED_ROWS], to_host(centres).astype(np.float64)
    norms, total = np.vecdot(centres, centres), 0.0
    for part in chunks(len(X), len(centres) // 8 + 1, X):
        rows = X[part].astype(np.float64)
        total += np.sum(np.min(norms - 2 * rows @ centres.T, axis=1) + np.vecdot(rows, rows))
    return total / len(X)


FAMILIES = {
    "lloyd": Family(lambda *job: _lloyd(*job).cluster_centers_, mean_squared_error, _pose_lloyd),
    "kmeans": Family(_default_centres, mean_squared_error),
    "minibatch": Family(_minibatch, mean_squared_error),
    "kmeans-small": Family(_default_centres, mean_squared_error),
}
