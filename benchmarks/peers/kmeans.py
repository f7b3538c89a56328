"""Other libraries' k-means."""

from functools import partial
from typing import Any

from sklearn import cluster

from benchmarks.peers.peer import SINGLE, Call, Peer
from gpuclust.cli._bench.families import Problem


def _sklearn_kmeans(problem: Problem, **options: Any) -> Call:
    model = cluster.KMeans(problem.k, random_state=0, **options)
    return lambda: model.fit(problem.X).cluster_centers_


def _sklearn_lloyd(problem: Problem) -> Call:
    return _sklearn_kmeans(problem, init=problem.start, max_iter=problem.iterations, tol=0)


def _sklearn_minibatch(problem: Problem) -> Call:
    model = cluster.MiniBatchKMeans(problem.k, random_state=0)
    return lambda: model.fit(problem.X).cluster_centers_


def _faiss_lloyd(problem: Problem) -> Call:
    import faiss

    def call() -> Any:
        model = faiss.Kmeans(
            problem.X.shape[1], problem.k, niter=problem.iterations, max_points_per_centroid=2**30
        )
        model.cp.min_points_per_centroid = 1
        model.train(problem.X, init_centroids=problem.start)
        model.assign(problem.X)
        return model.centroids

    return call


def _superkmeans_lloyd(problem: Problem) -> Call:
    """It takes no given start, and its pruning is approximate."""
    from superkmeans import SuperKMeans

    def call() -> Any:
        model = SuperKMeans(
            problem.k,
            problem.X.shape[1],
            hierarchical=False,
            iters=problem.iterations,
            sampling_fraction=1.0,
            max_points_per_cluster=len(problem.X),
            early_termination=False,
        )
        centres = model.train(problem.X)
        prunes = problem.X.shape[1] >= 128 and problem.k > 256
        (model.assign_training_points if prunes else model.assign)(problem.X, centres)
        return centres

    return call


PEERS = {
    "lloyd": [
        Peer("scikit-learn", "sklearn", _sklearn_lloyd),
        Peer("FAISS", "faiss", _faiss_lloyd, SINGLE),
        Peer("SuperKMeans", "superkmeans", _superkmeans_lloyd, SINGLE),
    ],
    "kmeans": [Peer("scikit-learn", "sklearn", _sklearn_kmeans)],
    "minibatch": [Peer("scikit-learn", "sklearn", _sklearn_minibatch)],
    "kmeans-small": [
        Peer("scikit-learn n_init=10", "sklearn", partial(_sklearn_kmeans, n_init=10))
    ],
}
