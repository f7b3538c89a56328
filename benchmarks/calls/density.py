"""DBSCAN, HDBSCAN and the graph of neighbours. The result of a fit is its labels."""

from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import sklearn.neighbors

import gpuclust
from benchmarks.calls.base import (
    MIN_SAMPLES,
    Call,
    Peer,
    Problem,
    Timed,
    fit_call,
    method_calls,
    quadratic_cost,
    sklearn_fit,
    sklearn_peer,
    without_preparation,
)
from gpuclust._backend import Array, to_host

MIN_CLUSTER_SIZE, N_NEIGHBORS = 50, 15


def _fraction_clustered(problem: Problem, labels: Array) -> float:
    return max(float(np.mean(to_host(labels) >= 0)), 1e-9)


def _hdbscan(metric: str, library: Any, problem: Problem) -> Any:
    return library.HDBSCAN(MIN_CLUSTER_SIZE, MIN_SAMPLES, metric=metric, copy=False)


def _rust_hdbscan(problem: Problem) -> Array:
    model = import_module("hdbscan_rs").HDBSCAN(MIN_CLUSTER_SIZE, MIN_SAMPLES)
    return model.fit_predict(problem.X.astype(float))


def _hdbscan_call(metric: str, **fields: Any) -> Call:
    factory = partial(_hdbscan, metric)
    theirs = sklearn_peer(sklearn_fit(factory, "labels_"))._replace(max_samples=20_000)
    peers: tuple[Peer, ...] = (theirs,)
    if metric == "euclidean":  # on the wide rows of the cosine job it takes minutes
        peers += (Peer("hdbscan-rs", "hdbscan_rs", without_preparation(_rust_hdbscan)),)
    return fit_call(
        factory, "labels_", sklearn_too=False, peers=peers, objective=_fraction_clustered, **fields
    )


def _memberships(problem: Problem, backend: str) -> Timed:
    model = problem.fitted(_EUCLIDEAN_HDBSCAN, backend)
    return partial(model.membership_vectors)


def _their_memberships(problem: Problem) -> Timed:
    package = import_module("hdbscan")
    model = package.HDBSCAN(MIN_CLUSTER_SIZE, MIN_SAMPLES - 1, prediction_data=True)
    return partial(package.all_points_membership_vectors, model.fit(problem.X))


def _dbscan(library: Any, problem: Problem) -> Any:
    return library.DBSCAN(problem.eps, min_samples=MIN_SAMPLES, n_jobs=-1)


def _grid_dbscan(problem: Problem) -> Timed:
    fit = import_module("dbscan").DBSCAN
    return lambda: fit(problem.X, eps=problem.eps, min_samples=MIN_SAMPLES)[0]


def _intel_dbscan(problem: Problem) -> Timed:
    return partial(_dbscan(import_module("sklearnex.cluster"), problem).fit_predict, problem.X)


def _graph(problem: Problem, backend: str) -> Timed:
    return lambda: (
        gpuclust.kneighbors_graph(problem.X, N_NEIGHBORS, "distance", backend=backend).data
    )


def _their_graph(problem: Problem) -> Array:
    return sklearn.neighbors.kneighbors_graph(
        problem.X, N_NEIGHBORS, mode="distance", n_jobs=-1
    ).data


def _dbcv(problem: Problem, backend: str) -> Timed:
    return partial(gpuclust.metrics.dbcv_score, problem.X, problem.labels, backend=backend)


def _their_dbcv(problem: Problem) -> Timed:
    index = import_module("hdbscan.validity").validity_index
    return partial(index, problem.X.astype(float), problem.labels)


_EUCLIDEAN_HDBSCAN = partial(_hdbscan, "euclidean")
_GRID = Peer("dbscan", "dbscan", _grid_dbscan)
_INTEL = Peer("scikit-learn-intelex", "sklearnex", _intel_dbscan, max_samples=100_000)
_dbscan_call = partial(fit_call, _dbscan, "labels_", objective=_fraction_clustered)

CALLS = {
    "hdbscan": _hdbscan_call("euclidean", cost=quadratic_cost(10, 0.6)),
    "hdbscan-cosine": _hdbscan_call("cosine"),
    **method_calls(
        "hdbscan", _EUCLIDEAN_HDBSCAN, "predict", sklearn_too=False, cost=quadratic_cost(3, 0.1)
    ),
    "hdbscan-memberships": Call(_memberships, (Peer("hdbscan", "hdbscan", _their_memberships),)),
    # The grid takes at most 20 columns, and scikit-learn stores every neighbour.
    "dbscan-narrow": _dbscan_call(sklearn_too=False, peers=(_GRID, _INTEL)),
    "dbscan": _dbscan_call(peers=(_INTEL,), cost=quadratic_cost(3, 0.03)),
    "kneighbors-graph": Call(
        _graph, (sklearn_peer(without_preparation(_their_graph)),), quadratic_cost(3, 0.03)
    ),
    "dbcv": Call(_dbcv, (Peer("hdbscan", "hdbscan", _their_dbcv),), quadratic_cost(5, 0.1)),
}
