"""Pairwise distances, validity indices and PCA."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn.metrics
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.calls.base import (
    FLOAT32_ONLY,
    SKLEARN,
    Call,
    Cost,
    Peer,
    Problem,
    Timed,
    fit_call,
    linear_cost,
    method_calls,
    plain_problem,
    quadratic_cost,
    sklearn_peer,
    without_preparation,
)
from benchmarks.tasks import Task
from gpuclust import metrics

_FAISS_METRICS = {"manhattan": "METRIC_L1", "sqeuclidean": "METRIC_L2", "chebyshev": "METRIC_Linf"}
_PRODUCT_COST = quadratic_cost(30, 0.05)


def _two_tables_problem(task: Task) -> Problem:
    """Return a problem whose X and Y both have the task's number of rows."""
    problem = plain_problem(replace(task, n_samples=2 * task.n_samples))
    X, Y = np.split(problem.rows, 2)
    return replace(problem, X=X, Y=Y)


def _distances_call(metric: str, cost: Cost | None = None, **params: Any) -> Call:
    def ours(problem: Problem, backend: str) -> Timed:
        return partial(
            metrics.pairwise_distances, problem.X, problem.Y, metric, **params, backend=backend
        )

    def theirs(problem: Problem) -> Timed:
        if metric == "mahalanobis":
            return partial(_whitened_distances, problem)
        return partial(sklearn.metrics.pairwise_distances, problem.X, problem.Y, metric, **params)

    peers = [sklearn_peer(theirs)]
    if metric in _FAISS_METRICS:
        peers.append(Peer("FAISS", "faiss", partial(_faiss_distances, metric), FLOAT32_ONLY))
    return Call(ours, tuple(peers), cost, make_problem=_two_tables_problem)


def _whitened_distances(problem: Problem) -> Any:
    """Stand in for scikit-learn's Mahalanobis, which is far slower: it takes d x d for a pair."""
    whiten = SKLEARN.PCA(whiten=True).fit(problem.rows).transform
    return sklearn.metrics.pairwise_distances(whiten(problem.X), whiten(problem.Y))


def _faiss_distances(metric: str, problem: Problem) -> Timed:
    import faiss

    code = getattr(faiss, _FAISS_METRICS[metric])
    return partial(faiss.pairwise_distances, problem.X, problem.Y, code)


def _rbf_kernel(problem: Problem, backend: str) -> Timed:
    return partial(metrics.rbf_kernel, problem.X, problem.Y, backend=backend)


def _sklearn_rbf_kernel(problem: Problem) -> Timed:
    return partial(rbf_kernel, problem.X, problem.Y)


def _chunk_shapes(function: Callable[..., Any], problem: Problem, **params: Any) -> Timed:
    """Prepare to compute all chunks of a table of distances, and keep none."""
    return lambda: [chunk.shape for chunk in function(problem.X, working_memory=32, **params)]


def _chunked(problem: Problem, backend: str) -> Timed:
    return _chunk_shapes(metrics.pairwise_distances_chunked, problem, backend=backend)


def _internal_call(function: str, cost: Cost, peers: tuple[Peer, ...] = ()) -> Call:
    """Return the call of a function of rows and labels, with scikit-learn's if there is one."""

    def ours(problem: Problem, backend: str) -> Timed:
        return partial(getattr(metrics, function), problem.X, problem.labels, backend=backend)

    def theirs(problem: Problem) -> Timed:
        return partial(getattr(sklearn.metrics, function), problem.X, problem.labels)

    if hasattr(sklearn.metrics, function):
        peers = (sklearn_peer(theirs), *peers)
    return Call(ours, peers, cost)


def _external_call(function: str) -> Call:
    """Return the call of a function of two labellings, with scikit-learn's if there is one."""

    def prepare(module: Any, problem: Problem, backend: str | None = None) -> Timed:
        return partial(getattr(module, function), problem.labels, problem.other_labels)

    theirs = sklearn_peer(partial(prepare, sklearn.metrics))
    peers = (theirs,) if hasattr(sklearn.metrics, function) else ()
    return Call(partial(prepare, metrics), peers, lambda n, d, k: 100 * n)


def _dunn_from_table(problem: Problem) -> float:
    distances = sklearn.metrics.pairwise_distances(problem.X)
    same_cluster = problem.labels[:, None] == problem.labels
    separation = distances.min(where=~same_cluster, initial=np.inf)
    diameter = distances.max(where=same_cluster, initial=0)
    return float(separation / diameter)


def _pca(library: Any, problem: Problem) -> Any:
    """Build a PCA. scikit-learn's gets its fastest exact solver."""
    n_samples, n_features = problem.rows.shape
    n_components = max(min(problem.n_clusters, n_features // 2), 1)
    if library is not SKLEARN:
        return library.PCA(n_components)
    solver = "arpack" if n_features > min(n_samples, 1500) else "covariance_eigh"
    return library.PCA(n_components, svd_solver=solver)


def _pca_cost(n_samples: int, n_features: int, n_clusters: int) -> float:
    return n_samples * (n_features + 50) ** 2 / 100


CALLS = {
    "euclidean": _distances_call("euclidean", _PRODUCT_COST),
    "cosine": _distances_call("cosine", _PRODUCT_COST),
    "manhattan": _distances_call("manhattan", quadratic_cost(30, 0.5)),
    "sqeuclidean": _distances_call("sqeuclidean"),
    "chebyshev": _distances_call("chebyshev"),
    "minkowski": _distances_call("minkowski", p=3),
    "correlation": _distances_call("correlation"),
    "mahalanobis": _distances_call("mahalanobis"),
    "hamming": _distances_call("hamming"),
    "rbf": Call(
        _rbf_kernel,
        (sklearn_peer(_sklearn_rbf_kernel),),
        _PRODUCT_COST,
        make_problem=_two_tables_problem,
    ),
    "euclidean-chunked": Call(
        _chunked,
        (sklearn_peer(partial(_chunk_shapes, sklearn.metrics.pairwise_distances_chunked)),),
        quadratic_cost(15, 0.05),
    ),
    "silhouette": _internal_call("silhouette_score", quadratic_cost(12, 0.03)),
    "dunn": _internal_call(
        "dunn_score",
        quadratic_cost(2, 0.03),
        (Peer("scikit-learn's table", "sklearn", without_preparation(_dunn_from_table)),),
    ),
    "davies_bouldin": _internal_call("davies_bouldin_score", linear_cost(3)),
    "calinski_harabasz": _internal_call("calinski_harabasz_score", linear_cost(3)),
    "cluster_geometry": _internal_call("cluster_geometry", quadratic_cost(2, 0.03)),
    "scatter_matrices": _internal_call("scatter_matrices", linear_cost(3)),
    "rand": _external_call("rand_score"),
    "adjusted_rand": _external_call("adjusted_rand_score"),
    "fowlkes_mallows": _external_call("fowlkes_mallows_score"),
    "normalized_mutual_info": _external_call("normalized_mutual_info_score"),
    "majority_labels": _external_call("majority_labels"),
    "pca": fit_call(_pca, "explained_variance_", cost=_pca_cost),
    "pca-fit-transform": fit_call(_pca, method="fit_transform", cost=_pca_cost),
    **method_calls(
        "pca", _pca, "transform inverse_transform score_samples get_precision", cost=_pca_cost
    ),
}
