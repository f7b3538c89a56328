"""Other libraries' distances, indices and PCA."""

from functools import partial

from sklearn import metrics
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.peers.peer import SINGLE, Call, Peer
from gpuclust.cli._bench.families import Problem
from gpuclust.cli._bench.families.measures import EXTERNAL, METRIC_OPTIONS, halves
from gpuclust.cli._bench.tasks import LINEAR_INDICES, OTHER_METRICS


def _sklearn_table(metric: str, problem: Problem) -> Call:
    options = METRIC_OPTIONS.get(metric, {})
    if metric == "mahalanobis":  # far faster than its own, which loops over d x d for each pair
        whiten = PCA(whiten=True).fit
        return lambda: metrics.pairwise_distances(
            *map(whiten(problem.X).transform, halves(problem))
        )
    return partial(metrics.pairwise_distances, *halves(problem), metric=metric, **options)


def _faiss_table(metric: str, problem: Problem) -> Call:
    import faiss

    return partial(faiss.pairwise_distances, *halves(problem), getattr(faiss, f"METRIC_{metric}"))


def _sklearn_index(name: str, problem: Problem) -> Call:
    given = problem.extra if name in EXTERNAL else (problem.X, problem.extra[0])
    return partial(getattr(metrics, f"{name}_score"), *given)


def _dunn_from_a_table(problem: Problem) -> Call:
    def call() -> float:
        table, same = (
            metrics.pairwise_distances(problem.X),
            problem.extra[0][:, None] == problem.extra[0],
        )
        return float(
            table.min(where=~same, initial=float("inf")) / table.max(where=same, initial=0)
        )

    return call


def _sklearn_pca(problem: Problem) -> Call:
    n_rows, width = problem.X.shape
    model = PCA(problem.k, svd_solver="covariance_eigh" if n_rows > width else "arpack")
    return lambda: model.fit(problem.X).explained_variance_


PEERS = {
    **{
        metric: [Peer("scikit-learn", "sklearn", partial(_sklearn_table, metric))]
        for metric in ("euclidean", "manhattan", "cosine", *OTHER_METRICS)
    },
    **{
        name: [Peer("scikit-learn", "sklearn", partial(_sklearn_index, name))]
        for name in ("silhouette", *LINEAR_INDICES)
    },
    "rbf": [Peer("scikit-learn", "sklearn", lambda problem: partial(rbf_kernel, *halves(problem)))],
    "dunn": [Peer("scikit-learn's table", "sklearn", _dunn_from_a_table)],
    "pca": [Peer("scikit-learn", "sklearn", _sklearn_pca)],
}
for _metric, _name in (("manhattan", "L1"), ("sqeuclidean", "L2"), ("chebyshev", "Linf")):
    PEERS[_metric].append(Peer("FAISS", "faiss", partial(_faiss_table, _name), SINGLE))
