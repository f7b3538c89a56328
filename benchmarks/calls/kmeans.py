"""k-means and its relatives. The result of a fit is its centres."""

from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

import gpuclust
from benchmarks.calls.base import (
    FLOAT32_ONLY,
    Peer,
    Problem,
    Timed,
    fit_call,
    gpu_peer,
    linear_cost,
    method_calls,
    plain_problem,
    seeded,
    sklearn_fit,
    sklearn_peer,
    to_torch_gpu,
    without_preparation,
)
from benchmarks.tasks import Task
from gpuclust._backend import Array, to_host

_MAX_SCORED_ROWS = 200_000
_SCORED_ROWS_AT_ONCE = 2000


def mean_squared_error(problem: Problem, centres: Array) -> float:
    """Return the mean squared distance to the nearest centre, in float64 and without gpuclust."""
    X = problem.rows[:_MAX_SCORED_ROWS]
    centres = to_host(centres).astype(np.float64)
    squared_norms = np.vecdot(centres, centres)
    total = 0.0
    for start in range(0, len(X), _SCORED_ROWS_AT_ONCE):
        rows = X[start : start + _SCORED_ROWS_AT_ONCE].astype(np.float64)
        nearest = np.min(squared_norms - 2 * rows @ centres.T, axis=1)
        total += np.sum(nearest + np.vecdot(rows, rows))
    return total / len(X)


centres_call = partial(fit_call, result="cluster_centers_", objective=mean_squared_error)


def lloyd(library: Any, problem: Problem) -> Any:
    """Build k-means for a set number of iterations from the given centres."""
    return library.KMeans(
        problem.n_clusters, init=problem.initial_centres, max_iter=problem.n_lloyd_iter, tol=0
    )


def _lloyd_problem(task: Task) -> Problem:
    """Ask for no iterations beyond convergence, since some peers do not stop there."""
    problem = plain_problem(task)
    return replace(problem, n_lloyd_iter=lloyd(gpuclust, problem).fit(problem.X).n_iter_)


def _faiss_lloyd(problem: Problem) -> Array:
    import faiss

    model = faiss.Kmeans(
        problem.X.shape[1],
        problem.n_clusters,
        niter=problem.n_lloyd_iter,
        max_points_per_centroid=2**30,
    )
    model.cp.min_points_per_centroid = 1
    model.train(problem.X, init_centroids=problem.initial_centres)
    model.assign(problem.X)
    return model.centroids


def _superkmeans_lloyd(problem: Problem) -> Array:
    """Run SuperKMeans, which takes no initial centres, and prunes approximately."""
    from superkmeans import SuperKMeans

    n_samples, n_features = problem.X.shape
    model = SuperKMeans(
        problem.n_clusters,
        n_features,
        hierarchical=False,
        iters=problem.n_lloyd_iter,
        sampling_fraction=1.0,
        max_points_per_cluster=n_samples,
        early_termination=False,
    )
    centres = model.train(problem.X)
    prunes = n_features >= 128 and problem.n_clusters > 256
    assign = model.assign_training_points if prunes else model.assign
    assign(problem.X, centres)
    return centres


def _flash_lloyd(module: str, problem: Problem) -> Timed:
    """Prepare flashlib or flash-kmeans, which share this function's name and arguments."""
    fit = import_module(module).batch_kmeans_Euclid
    X = to_torch_gpu(problem.rows[None])
    centres = to_torch_gpu(problem.initial_centres[None])

    def call() -> Array:
        result = fit(
            X, problem.n_clusters, max_iters=problem.n_lloyd_iter, init_centroids=centres.clone()
        )
        return result[1][0].cpu().numpy()

    return call


def _minibatch_cost(n_samples: int, n_features: int, n_clusters: int) -> float:
    """Add a quadratic term, because each of scikit-learn's steps reads all the weights."""
    return linear_cost(20)(n_samples, n_features, n_clusters) + n_samples**2 / 60


def _fuzzy(library: Any, problem: Problem) -> Any:
    return library.FuzzyCMeans(
        problem.n_clusters, init=problem.initial_centres, max_iter=problem.n_iter, tol=0
    )


def _fuzzy_c_means(problem: Problem) -> Array:
    """Run the fuzzy-c-means package, which takes no initial centres."""
    from fcmeans import FCM

    model = FCM(n_clusters=problem.n_clusters, max_iter=problem.n_iter, error=1e-9, random_state=0)
    model.fit(problem.X)
    return model.centers


def _scikit_fuzzy(problem: Problem) -> Timed:
    from skfuzzy import cmeans

    inverses = 1 / np.maximum(cdist(problem.initial_centres, problem.X, "sqeuclidean"), 1e-100)
    memberships = inverses / inverses.sum(axis=0)
    max_iter = problem.n_iter + 1  # it does one iteration fewer than it is told to
    return lambda: cmeans(problem.X.T, problem.n_clusters, 2, 0, max_iter, init=memberships)[0]


def _scatter_cost(n_samples: int, n_features: int, n_clusters: int) -> float:
    return 50 * n_samples * (n_features + 9) * (n_features + n_clusters)


_MINIBATCH = seeded("MiniBatchKMeans")
_DEFAULT_FUZZY = seeded("FuzzyCMeans")
_SCATTER = seeded("ScatterClustering")
_TEN_RESTARTS = sklearn_fit(seeded("KMeans", n_init=10), "cluster_centers_")

CALLS = {
    "lloyd": centres_call(
        lloyd,
        peers=(
            Peer("FAISS", "faiss", without_preparation(_faiss_lloyd), FLOAT32_ONLY),
            Peer(
                "SuperKMeans", "superkmeans", without_preparation(_superkmeans_lloyd), FLOAT32_ONLY
            ),
            gpu_peer("flashlib", partial(_flash_lloyd, "flashlib")),
            gpu_peer("flash_kmeans", partial(_flash_lloyd, "flash_kmeans")),
        ),
        cost=linear_cost(3),
        make_problem=_lloyd_problem,
    ),
    **method_calls("lloyd", lloyd, "predict transform score", cost=linear_cost(3)),
    "kmeans": centres_call(seeded("KMeans"), cost=linear_cost(60)),
    "kmeans-small": centres_call(
        seeded("KMeans"),
        sklearn_too=False,
        peers=(sklearn_peer(_TEN_RESTARTS, "scikit-learn n_init=10"),),
    ),
    "minibatch": centres_call(_MINIBATCH, cost=_minibatch_cost),
    "minibatch-partial-fit": centres_call(_MINIBATCH, method="partial_fit", cost=_minibatch_cost),
    "fuzzy": centres_call(
        _fuzzy,
        sklearn_too=False,
        peers=(
            Peer("fuzzy-c-means", "fcmeans", without_preparation(_fuzzy_c_means)),
            Peer("scikit-fuzzy", "skfuzzy", _scikit_fuzzy),
        ),
    ),
    "fuzzy-default": centres_call(_DEFAULT_FUZZY, sklearn_too=False, cost=linear_cost(200)),
    **method_calls(
        "fuzzy", _DEFAULT_FUZZY, "predict_proba score", sklearn_too=False, cost=linear_cost(200)
    ),
    "scatter": fit_call(_SCATTER, "criterion_", sklearn_too=False, cost=_scatter_cost),
    **method_calls("scatter", _SCATTER, "predict", sklearn_too=False, cost=_scatter_cost),
    "scatter-batch": fit_call(
        seeded("ScatterClustering", criterion="invariant", algorithm="batch"),
        "criterion_",
        sklearn_too=False,
    ),
}
