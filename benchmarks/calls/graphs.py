"""Spectral and hierarchical clustering."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import eigsh
from sklearn.metrics.pairwise import rbf_kernel

import gpuclust
from benchmarks.calls.base import (
    SKLEARN,
    Call,
    Cost,
    Peer,
    Problem,
    Timed,
    fit_call,
    quadratic_cost,
    sklearn_peer,
)
from gpuclust._backend import Array, to_host

_MAX_EIGENVECTORS = 20  # the survey's tables have up to 10,000 clusters
# fastcluster builds these from the rows, without a table of distances.
_VECTOR_LINKAGES = ("single", "ward", "centroid", "median")
_LINKAGE_COST = quadratic_cost(12, 0.4)


def _variance_within(problem: Problem, labels: Array) -> float:
    labels = to_host(labels)
    clusters = (problem.rows[labels == label] for label in np.unique(labels))
    return float(sum(len(rows) * rows.var(axis=0).sum() for rows in clusters) / len(labels))


def _spectral(affinity: str, library: Any, problem: Problem) -> Any:
    params = {"gamma": problem.gamma} if affinity == "rbf" else {}
    n_clusters = min(problem.n_clusters, _MAX_EIGENVECTORS)
    return library.SpectralClustering(n_clusters, affinity=affinity, random_state=0, **params)


def _sklearn_spectral(affinity: str, solver: str, problem: Problem) -> Timed:
    model = _spectral(affinity, SKLEARN, problem).set_params(eigen_solver=solver, n_jobs=-1)

    def call() -> Array:
        with warnings.catch_warnings(action="ignore"):
            return model.fit_predict(problem.X)

    return call


def _spectral_call(affinity: str, peer: Peer, cost: Cost | None = None) -> Call:
    return fit_call(
        partial(_spectral, affinity),
        method="fit_predict",
        sklearn_too=False,
        peers=(peer,),
        cost=cost,
        objective=_variance_within,
    )


def _lobpcg_peer(affinity: str) -> Peer:
    return sklearn_peer(partial(_sklearn_spectral, affinity, "lobpcg"), "scikit-learn lobpcg")


def _kernel_eigh(problem: Problem, backend: str) -> Timed:
    n_components = min(problem.n_clusters, _MAX_EIGENVECTORS)
    gamma: Any = problem.gamma
    return partial(gpuclust.kernel_eigh, problem.X, n_components, gamma, backend=backend)


def _scipy_eigsh(problem: Problem) -> Timed:
    n_components = min(problem.n_clusters, _MAX_EIGENVECTORS)
    gamma = problem.gamma
    return lambda: eigsh(rbf_kernel(problem.X, gamma=gamma), n_components, which="LA", tol=1e-9)


def _linkage_call(method: str, cost: Cost | None = None, peers: tuple[Peer, ...] = ()) -> Call:
    """Return the call of `linkage`, whose result is the heights of the merges."""

    def ours(problem: Problem, backend: str) -> Timed:
        return lambda: gpuclust.linkage(problem.X, method, backend=backend)[:, 2]

    def theirs(problem: Problem) -> Timed:
        import fastcluster

        build = fastcluster.linkage_vector if method in _VECTOR_LINKAGES else fastcluster.linkage
        return lambda: build(problem.X, method)[:, 2]

    first = Peer("fastcluster", "fastcluster", theirs, max_samples=50_000, in_survey=True)
    return Call(ours, (first, *peers), cost)


def _genieclust(problem: Problem) -> Timed:
    from genieclust import Genie

    return lambda: Genie(2, gini_threshold=1).fit(problem.X).distances_


def _agglomerative(library: Any, problem: Problem) -> Any:
    return library.AgglomerativeClustering(problem.n_clusters)


CALLS = {
    "spectral-rbf": _spectral_call("rbf", _lobpcg_peer("rbf"), quadratic_cost(100, 0.03)),
    "spectral-neighbors": _spectral_call(
        "nearest_neighbors", _lobpcg_peer("nearest_neighbors"), quadratic_cost(30, 0.03)
    ),
    "spectral-graph": _spectral_call(
        "auto",
        Peer("scikit-learn amg", "pyamg", partial(_sklearn_spectral, "nearest_neighbors", "amg")),
    ),
    "kernel_eigh": Call(
        _kernel_eigh,
        (Peer("SciPy", "scipy", _scipy_eigsh, in_survey=True),),
        quadratic_cost(30, 0.03),
    ),
    "agglomerative": fit_call(_agglomerative, "labels_", cost=quadratic_cost(25, 0.3)),
    "linkage-single": _linkage_call(
        "single", _LINKAGE_COST, (Peer("genieclust", "genieclust", _genieclust),)
    ),
    "linkage-average": _linkage_call("average", _LINKAGE_COST),
    "linkage-ward": _linkage_call("ward", _LINKAGE_COST),
    "linkage-centroid": _linkage_call("centroid", _LINKAGE_COST),
    "linkage-complete": _linkage_call("complete"),
    "linkage-median": _linkage_call("median"),
}
