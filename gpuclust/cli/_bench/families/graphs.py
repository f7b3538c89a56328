"""Spectral and hierarchical jobs."""

from functools import partial

import numpy as np

from gpuclust._backend import Array, to_host
from gpuclust.cli._bench.families.family import Family, Problem, mean_square
from gpuclust.cluster.hierarchy.linkages import LINKAGES
from gpuclust.cluster.hierarchy.tree import linkage
from gpuclust.cluster.spectral.estimator import SpectralClustering


def gamma_for(problem: Problem) -> float:
    return float(1 / problem.X.shape[1])


def _spectral(affinity: str, problem: Problem, backend: str) -> Array:
    gamma = gamma_for(problem) if affinity == "rbf" else "auto"
    model = SpectralClustering(problem.k, affinity=affinity, gamma=gamma, random_state=0)
    return model.set_params(backend=backend).fit_predict(problem.X)


def _heights(method: str, problem: Problem, backend: str) -> Array:
    return linkage(problem.X, method, backend=backend)[:, 2]


def _variance_within(problem: Problem, labels: Array) -> float:
    clusters = (problem.X[to_host(labels) == label] for label in np.unique(to_host(labels)))
    return float(sum(len(rows) * rows.var(axis=0).sum() for rows in clusters) / len(problem.X))


FAMILIES = {
    "spectral-rbf": Family(partial(_spectral, "rbf"), _variance_within),
    "spectral-graph": Family(partial(_spectral, "auto"), _variance_within),
    **{f"linkage-{name}": Family(partial(_heights, name), mean_square) for name in LINKAGES},
}
