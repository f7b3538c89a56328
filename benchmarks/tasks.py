"""The headline jobs: which calls are timed at which sizes, and what each aims at."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from benchmarks.data import KINDS
from gpuclust.cli.bench import is_selected, quick_size


@dataclass(frozen=True)
class Task:
    """A call of the registry on one synthetic table."""

    call: str  # a key of `benchmarks.calls.CALLS`
    kind: str  # of `make_table`
    n_samples: int
    n_features: int
    n_clusters: int
    aim: float  # how many times as fast as the fastest peer
    dtype: str = "float32"
    from_host: bool = False  # on a GPU, the upload is timed too

    @property
    def name(self) -> str:
        shape = f"{self.n_samples} x {self.n_features}, k={self.n_clusters}"
        name = f"{self.call} {shape}, {self.kind}"
        if self.dtype == "float64":
            name += ", float64"
        return f"{name}, from the host" if self.from_host else name


def _each_kind(
    call: str, n_samples: int, n_features: int, n_clusters: int, aim: float, dtype: str = "float32"
) -> list[Task]:
    return [Task(call, kind, n_samples, n_features, n_clusters, aim, dtype) for kind in KINDS]


_OTHER_METRICS = ("sqeuclidean", "chebyshev", "minkowski", "correlation", "mahalanobis", "hamming")
_LINEAR_INDICES = ("davies_bouldin", "calinski_harabasz", "adjusted_rand", "normalized_mutual_info")

_LINKAGE_AIMS = {
    "ward": 5,
    "single": 3,
    "average": 2.5,
    "complete": 2.5,
    "centroid": 1,
    "median": 1,
}

CPU_TASKS = [
    *_each_kind("lloyd", 1_000_000, 8, 32, 2.5),
    Task("lloyd", "blobs", 200_000, 128, 256, 2.5),
    Task("lloyd", "embedding", 200_000, 128, 256, 2.5),
    Task("lloyd", "noise", 200_000, 128, 256, 2),
    *_each_kind("lloyd", 50_000, 768, 512, 2),
    *_each_kind("lloyd", 200_000, 16, 64, 2, "float64"),
    Task("lloyd", "embedding", 300_000, 37, 100, 2),
    Task("lloyd", "noise", 100_000, 203, 50, 2, "float64"),
    *_each_kind("kmeans", 100_000, 5, 8, 1),
    *_each_kind("kmeans", 200_000, 50, 100, 1),
    Task("kmeans-small", "blobs", 150, 4, 3, 1, "float64"),
    *_each_kind("minibatch", 300_000, 20, 50, 2),
    *_each_kind("em-full", 200_000, 16, 32, 15),
    Task("em-full", "noise", 200_000, 16, 32, 8, "float64"),
    Task("em-full", "embedding", 20_000, 250, 8, 2),
    Task("em-tied", "embedding", 200_000, 16, 32, 2),
    *_each_kind("em-diag", 200_000, 64, 64, 5),
    Task("em-diag", "noise", 200_000, 64, 64, 3, "float64"),
    Task("em-spherical", "embedding", 200_000, 50, 40, 2),
    Task("em-bernoulli", "embedding", 200_000, 50, 20, 2, "float64"),
    Task("gmm", "embedding", 100_000, 10, 10, 2),
    Task("gmm", "blobs", 150, 4, 3, 1, "float64"),
    Task("gmm-predict-proba", "embedding", 200_000, 16, 32, 2),
    Task("gmm-score-samples", "embedding", 200_000, 16, 32, 2),
    Task("fuzzy", "blobs", 200_000, 16, 32, 10, "float64"),
    Task("euclidean", "blobs", 5000, 64, 8, 4),
    Task("manhattan", "blobs", 5000, 64, 8, 2),
    *(Task(metric, "embedding", 3000, 50, 8, 2) for metric in _OTHER_METRICS),
    Task("cosine", "embedding", 5000, 384, 8, 2),
    Task("rbf", "embedding", 5000, 50, 8, 2),
    Task("silhouette", "blobs", 30_000, 32, 16, 10),
    Task("dunn", "blobs", 10_000, 32, 16, 2),
    *(Task(index, "blobs", 1_000_000, 10, 100, 2) for index in _LINEAR_INDICES),
    Task("pca", "embedding", 500_000, 128, 10, 1),
    Task("pca", "embedding", 20_000, 1000, 50, 1),
    Task("pca", "blobs", 500, 20_000, 10, 1, "float64"),
    Task("spectral-rbf", "blobs", 8000, 16, 8, 8),
    Task("spectral-rbf", "blobs", 8000, 16, 8, 3, "float64"),
    Task("spectral-graph", "blobs", 100_000, 2, 8, 2),
    Task("spectral-graph", "embedding", 100_000, 32, 8, 2),
    *(
        Task(f"linkage-{name}", "blobs", 20_000, 16, 16, aim, "float64")
        for name, aim in _LINKAGE_AIMS.items()
    ),
    Task("linkage-ward", "noise", 20_000, 16, 16, 5, "float64"),
    Task("linkage-single", "blobs", 100_000, 3, 16, 1, "float64"),
    Task("hdbscan", "uneven", 500_000, 2, 50, 2),
    Task("hdbscan", "uneven", 100_000, 8, 50, 4),
    Task("hdbscan", "uneven", 30_000, 50, 50, 15),
    Task("hdbscan-cosine", "uneven", 20_000, 384, 50, 8),
    Task("hdbscan-memberships", "uneven", 20_000, 8, 50, 20),
    Task("dbscan-narrow", "uneven", 500_000, 2, 50, 2),
    Task("dbscan-narrow", "uneven", 100_000, 8, 50, 5),
    Task("dbscan", "uneven", 30_000, 50, 50, 2),
    Task("dbscan", "uneven", 20_000, 384, 50, 2),
    Task("kneighbors-graph", "embedding", 30_000, 50, 50, 2),
    Task("kneighbors-graph", "embedding", 20_000, 384, 50, 2),
    Task("dbcv", "blobs", 20_000, 8, 16, 2),
    Task("som-online", "embedding", 50_000, 32, 400, 15),
    Task("som-batch", "embedding", 50_000, 32, 400, 8),
    Task("lvq", "embedding", 50_000, 32, 20, 20),
    Task("competitive", "embedding", 50_000, 32, 20, 20),
]

# Tables on which a low-precision filter leaves many rows ambiguous.
CLIFF_TASKS = [
    Task("lloyd", "tight", 1_000_000, 32, 64, 2),
    Task("lloyd", "cities", 1_000_000, 2, 200, 2),
    Task("lloyd", "incomes", 1_000_000, 8, 100, 2),
]

# In the order in which they matter, as time on a card may run out.
GPU_TASKS = [
    Task("lloyd", "embedding", 1_000_000, 128, 1024, 2),
    Task("em-full", "embedding", 1_000_000, 32, 64, 5),
    Task("kmeans", "embedding", 500_000, 50, 100, 3, "float64", from_host=True),
    Task("gmm", "embedding", 500_000, 32, 64, 3, "float64", from_host=True),
    Task("lloyd", "blobs", 10_000_000, 16, 64, 2),
    Task("lloyd", "blobs", 10_000_000, 16, 64, 10, "float64"),
    Task("em-full", "embedding", 1_000_000, 32, 64, 10, "float64"),
    *CLIFF_TASKS,
    Task("spectral-rbf", "blobs", 50_000, 32, 8, 10),
    Task("linkage-ward", "blobs", 100_000, 32, 16, 10),
    Task("kmeans", "embedding", 500_000, 50, 100, 3, from_host=True),
    Task("gmm", "embedding", 500_000, 32, 64, 3, from_host=True),
    Task("lloyd", "embedding", 1_000_000, 128, 1024, 10, "float64"),
    Task("spectral-rbf", "blobs", 50_000, 32, 8, 10, "float64"),
    Task("em-diag", "embedding", 1_000_000, 64, 64, 5),
    Task("fuzzy", "blobs", 1_000_000, 32, 64, 10),
    Task("fuzzy", "blobs", 1_000_000, 32, 64, 10, "float64"),
    Task("silhouette", "tight", 100_000, 32, 16, 10),
    Task("silhouette", "blobs", 100_000, 32, 16, 10, "float64"),
    Task("euclidean", "blobs", 20_000, 64, 8, 10),
    Task("silhouette", "blobs", 100_000, 32, 16, 10),
    Task("pca", "embedding", 2_000_000, 128, 10, 10),
    Task("linkage-single", "blobs", 100_000, 32, 16, 10),
    Task("hdbscan", "uneven", 100_000, 128, 50, 10),
    Task("dbscan", "uneven", 100_000, 128, 50, 10),
    Task("kneighbors-graph", "embedding", 100_000, 128, 50, 10),
    Task("som-batch", "embedding", 480_000, 34, 900, 2),
    Task("lvq-batch", "embedding", 1_000_000, 32, 100, 10),
    Task("competitive-batch", "embedding", 1_000_000, 32, 100, 10),
    Task("scatter-batch", "blobs", 1_000_000, 10, 5, 2),
    Task("lloyd", "embedding", 1_000_000, 768, 4096, 2),
]


def select(tasks: Iterable[Task], only: str, quick: bool) -> list[Task]:
    """Return the tasks that ``--only`` names, at the size that ``--quick`` asks for."""
    chosen = [task for task in tasks if is_selected(task.name, only)]
    if not chosen:
        raise ValueError(f"no job has {only!r} in its name")
    if quick:
        return [replace(task, n_samples=quick_size(task.n_samples)) for task in chosen]
    return chosen
