"""Each public call, written once for gpuclust and for the peers that share its interface."""

import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, NamedTuple

import fastcluster
import joblib
import numpy as np
from scipy.sparse.linalg import eigsh
from sklearn import cluster, decomposition, metrics, mixture
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import TargetEncoder

import gpuclust
from gpuclust._backend import Array
from gpuclust.cli._bench.data import some_rows

_SKLEARN = SimpleNamespace(**vars(cluster) | vars(mixture) | vars(decomposition))
_SKLEARN.metrics = SimpleNamespace(**vars(metrics), rbf_kernel=rbf_kernel)
Contenders = dict[str, Callable[[], Any]]


@dataclass
class Case:
    rows: Array
    X: Any  # the same rows, as the user holds them
    k: int
    models: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def start(self) -> Array:
        return some_rows(self.rows, self.k).astype(np.result_type(self.rows, np.float32))

    @cached_property
    def labels(self) -> Array:
        return gpuclust.KMeans(self.k, init=self.start, max_iter=2).fit_predict(self.rows)

    @cached_property
    def gamma(self) -> float:
        return float(
            1 / np.median(metrics.euclidean_distances(self.rows[:500], squared=True) + 1e-9)
        )

    def fitted(self, make: Callable[..., Any], library: Any) -> Any:
        if (make, id(library)) not in self.models:
            self.models[make, id(library)] = make(library, self).fit(self.X, self.labels)
        return self.models[make, id(library)]


class Call(NamedTuple):
    pose: Callable[[Case], Contenders]
    # About the nanoseconds that the slowest contender takes on (rows, columns, clusters).
    cost: Callable[[int, int, int], float]

    def affordable_rows(self, seconds: float, most: int, width: int, k: int) -> int:
        """With few rows there are fewer clusters too."""
        return bisect.bisect(
            range(most), 1e9 * seconds, key=lambda n: self.cost(n, width, min(k, n // 4))
        )


def _each(pose: Callable[[Any, Case], Any], alone: bool) -> Callable[[Case], Contenders]:
    libraries = {"gpuclust": gpuclust} | ({} if alone else {"scikit-learn": _SKLEARN})
    return lambda case: {name: pose(library, case) for name, library in libraries.items()}


def _estimator(
    name: str, make: Callable[..., Any], methods: str, cost: Any, alone: bool = False
) -> dict[str, Call]:
    def pose(method: str, library: Any, case: Case) -> Callable[[], Any]:
        if "fit" in method:
            unfitted = make(library, case)
            return lambda: getattr(clone(unfitted), method)(case.X, case.labels)
        model = case.fitted(make, library)
        if method == "inverse_transform":
            return partial(model.inverse_transform, model.transform(case.X))
        if method.startswith("get_") or method == "u_matrix":
            return partial(getattr(model, method))
        if method == "score":
            return partial(model.score, case.X, case.labels)
        return partial(getattr(model, method), len(case.rows) if method == "sample" else case.X)

    return {
        f"{name}.{method}": Call(_each(partial(pose, method), alone), cost)
        for method in methods.split()
    }


def _function(name: str, given: Any, cost: Any, alone: bool = False, **options: Any) -> Call:
    def pose(library: Any, case: Case) -> Callable[[], Any]:
        return partial(getattr(library.metrics, name), *given(case), **options)

    return Call(_each(pose, alone), cost)


def _lloyd(library: Any, case: Case) -> Any:
    return library.KMeans(case.k, init=case.start, max_iter=5, tol=0)


def _em(kind: str, library: Any, case: Case) -> Any:
    """Three iterations from the same start."""
    variances = case.rows[:1000].var(axis=0, dtype=float) + 1e-6
    precisions = np.diag(1 / variances) if kind == "full" else 1 / variances
    start = {
        "weights_init": np.full(case.k, 1 / case.k),
        "means_init": case.start,
        "precisions_init": np.stack([precisions] * case.k),
    }
    options = {"max_iter": 3, "tol": 0, "reg_covar": 1e-2, "init_params": "random_from_data"}
    return library.GaussianMixture(case.k, covariance_type=kind, **start, **options)


def _pca(library: Any, case: Case) -> Any:
    """With scikit-learn's fastest exact solver."""
    n_rows, width = case.rows.shape
    count = max(min(case.k, width // 2), 1)
    solver = "arpack" if width > min(n_rows, 1500) else "covariance_eigh"
    return library.PCA(count, svd_solver=solver)


def _default(name: str, **options: Any) -> Callable[..., Any]:
    return lambda library, case: getattr(library, name)(case.k, random_state=0, **options)


def _spectral(affinity: str, library: Any, case: Case) -> Any:
    options: dict[str, Any] = {"affinity": affinity, "eigen_solver": "lobpcg"}
    if affinity == "rbf":
        options["gamma"] = case.gamma
    return library.SpectralClustering(min(case.k, 20), random_state=0, **options)


def _linkage(method: str, case: Case) -> Contenders:
    needs_no_table = method in ("single", "ward", "centroid")
    peer = fastcluster.linkage_vector if needs_no_table else fastcluster.linkage
    return {
        "gpuclust": partial(gpuclust.linkage, case.X, method),
        "fastcluster": partial(peer, case.X, method),
    }


def _kernel_eigh(case: Case) -> Contenders:
    count = min(case.k, 20)
    return {
        "gpuclust": partial(gpuclust.kernel_eigh, case.X, count, case.gamma),
        "SciPy": lambda: eigsh(rbf_kernel(case.X, gamma=case.gamma), count, which="LA", tol=1e-9),
    }


def _chunked(library: Any, case: Case) -> Callable[[], Any]:
    pieces = library.metrics.pairwise_distances_chunked
    return lambda: [piece.shape for piece in pieces(case.X, working_memory=32)]


def _categories(case: Case) -> Contenders:
    """Against the nearest thing in scikit-learn, which also encodes categories by class shares."""
    table, classes = (
        case.rows[:, :5].round().astype(int).astype(str).astype(object),
        case.labels % 3,
    )
    return {
        "gpuclust": lambda: gpuclust.VDMEncoder().fit_transform(table, classes),
        "scikit-learn": lambda: TargetEncoder().fit(table, classes).transform(table),
    }


def _sweep(case: Case) -> Contenders:
    def by_hand() -> None:
        for k in range(2, 5):
            labels = cluster.KMeans(k, random_state=0).fit_predict(case.X)
            for name in ("silhouette", "calinski_harabasz", "davies_bouldin"):
                getattr(metrics, f"{name}_score")(case.X, labels)

    ours = partial(gpuclust.sweep, gpuclust.KMeans(random_state=0), case.X, range(2, 5))
    return {"gpuclust": ours, "scikit-learn": by_hand}


def _save_and_load(case: Case) -> Contenders:
    def round_trip(save: Callable[..., Any], load: Callable[..., Any], library: Any) -> None:
        with TemporaryDirectory() as folder:
            save(case.fitted(_lloyd, library), path := Path(folder, "model.npz"))
            load(path)

    return {
        "gpuclust": partial(round_trip, gpuclust.save, gpuclust.load, gpuclust),
        "joblib": partial(round_trip, joblib.dump, joblib.load, _SKLEARN),
    }


def _passes(count: float) -> Callable[[int, int, int], float]:
    return lambda n, d, k: count * n * (k + 10) * (d + 30) / 60


def _pairs(fixed: float, per_column: float) -> Callable[[int, int, int], float]:
    return lambda n, d, k: n * n * (fixed + per_column * d)


def _rows(case: Case) -> tuple[Any, ...]:
    return (case.X,)


def _labelled(case: Case) -> tuple[Any, ...]:
    return case.X, case.labels


def _two_labellings(case: Case) -> tuple[Any, ...]:
    return case.labels, np.sort(case.labels)


_DENSITIES = "fit predict predict_proba score_samples score bic sample"
_PROJECTIONS = "fit fit_transform transform inverse_transform score_samples get_precision"
_MAPS = "fit transform quantization_error topographic_error hit_counts u_matrix"
_EXTERNAL = ("rand", "adjusted_rand", "fowlkes_mallows", "normalized_mutual_info")
CALLS = {
    **_estimator("Lloyd", _lloyd, "fit predict transform score", _passes(3)),
    **_estimator("KMeans", _default("KMeans"), "fit", _passes(60)),
    **_estimator(
        "MiniBatchKMeans",
        _default("MiniBatchKMeans"),
        "fit partial_fit",
        # Each of scikit-learn's steps reads all the weights.
        lambda n, d, k: _passes(20)(n, d, k) + n * n / 60,
    ),
    **_estimator(
        "full EM", partial(_em, "full"), _DENSITIES, lambda n, d, k: k * (n + d) * (d + 20) ** 2 / 2
    ),
    **_estimator("diagonal EM", partial(_em, "diag"), "fit predict_proba sample", _passes(200)),
    **_estimator(
        "GaussianMixture",
        _default("GaussianMixture"),
        "fit",
        lambda n, d, k: 3 * k * (n + d) * (d + 20) ** 2,
    ),
    **_estimator("PCA", _pca, _PROJECTIONS, lambda n, d, k: n * (d + 50) ** 2 / 100),
    **_estimator("RBF spectral", partial(_spectral, "rbf"), "fit", _pairs(100, 0.03)),
    **_estimator(
        "graph spectral", partial(_spectral, "nearest_neighbors"), "fit", _pairs(30, 0.03)
    ),
    **_estimator(
        "AgglomerativeClustering",
        lambda library, case: library.AgglomerativeClustering(case.k),
        "fit",
        _pairs(25, 0.3),
    ),
    **{
        f"linkage {method}": Call(partial(_linkage, method), _pairs(12, 0.4))
        for method in ("single", "average", "ward", "centroid")
    },
    "kernel_eigh": Call(_kernel_eigh, _pairs(30, 0.03)),
    **{
        f"pairwise {metric}": _function("pairwise_distances", _rows, cost, metric=metric)
        for metric, cost in (
            ("euclidean", _pairs(30, 0.05)),
            ("cosine", _pairs(30, 0.05)),
            ("manhattan", _pairs(30, 0.5)),
        )
    },
    "pairwise chunked": Call(_each(_chunked, False), _pairs(15, 0.05)),
    "rbf_kernel": _function("rbf_kernel", _rows, _pairs(30, 0.05)),
    "silhouette_score": _function("silhouette_score", _labelled, _pairs(12, 0.03)),
    **{
        f"{name}_score": _function(f"{name}_score", _labelled, _passes(3))
        for name in ("davies_bouldin", "calinski_harabasz")
    },
    **{
        f"{name}_score": _function(f"{name}_score", _two_labellings, lambda n, d, k: 100 * n)
        for name in _EXTERNAL
    },
    "VDMEncoder.fit_transform": Call(_categories, lambda n, d, k: 2000 * n * min(d, 5)),
    "sweep": Call(_sweep, _pairs(40, 0.1)),
    "save and load": Call(_save_and_load, _passes(3)),
    # scikit-learn has none of the rest.
    **_estimator(
        "FuzzyCMeans", _default("FuzzyCMeans"), "fit predict_proba score", _passes(200), True
    ),
    **_estimator(
        "CompetitiveLearning", _default("CompetitiveLearning"), "fit predict", _passes(40), True
    ),
    **_estimator(
        "ScatterClustering",
        _default("ScatterClustering"),
        "fit predict",
        lambda n, d, k: 50 * n * (d + 9) * (d + k),
        True,
    ),
    **_estimator("LVQ", lambda library, case: library.LVQ(), "fit score", _passes(100), True),
    **_estimator(
        "SelfOrganizingMap",
        lambda library, case: library.SelfOrganizingMap(),
        _MAPS,
        lambda n, d, k: 20 * n * (d + 30),
        True,
    ),
    "dunn_score": _function("dunn_score", _labelled, _pairs(2, 0.03), True),
    "cluster_geometry": _function("cluster_geometry", _labelled, _pairs(2, 0.03), True),
    "scatter_matrices": _function("scatter_matrices", _labelled, _passes(3), True),
    "majority_labels": _function("majority_labels", _two_labellings, lambda n, d, k: 100 * n, True),
}
