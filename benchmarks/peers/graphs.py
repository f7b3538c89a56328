"""Other libraries' spectral and hierarchical clustering."""

import warnings
from functools import partial
from typing import Any

from sklearn.cluster import SpectralClustering

from benchmarks.peers.peer import Call, Peer
from gpuclust.cli._bench.families import Problem
from gpuclust.cli._bench.families.graphs import gamma_for
from gpuclust.cluster.hierarchy.linkages import LINKAGES


def _sklearn_spectral(affinity: str, solver: str, problem: Problem) -> Call:
    options = {"affinity": affinity, "eigen_solver": solver, "gamma": gamma_for(problem)}
    model = SpectralClustering(problem.k, **options, n_jobs=-1, random_state=0)

    def call() -> Any:
        with warnings.catch_warnings(action="ignore"):
            return model.fit_predict(problem.X)

    return call


def _fastcluster(method: str, problem: Problem) -> Call:
    import fastcluster

    of_rows = LINKAGES[method].of_centres or method == "single"
    build = fastcluster.linkage_vector if of_rows else fastcluster.linkage
    return lambda: build(problem.X, method)[:, 2]


def _genieclust(problem: Problem) -> Call:
    from genieclust import Genie

    return lambda: Genie(2, gini_threshold=1).fit(problem.X).distances_


PEERS = {
    "spectral-rbf": [
        Peer("scikit-learn lobpcg", "sklearn", partial(_sklearn_spectral, "rbf", "lobpcg"))
    ],
    "spectral-graph": [
        Peer("scikit-learn amg", "pyamg", partial(_sklearn_spectral, "nearest_neighbors", "amg"))
    ],
    **{
        f"linkage-{name}": [
            Peer("fastcluster", "fastcluster", partial(_fastcluster, name), most_rows=50_000)
        ]
        for name in LINKAGES
    },
}
PEERS["linkage-single"].append(Peer("genieclust", "genieclust", _genieclust))
