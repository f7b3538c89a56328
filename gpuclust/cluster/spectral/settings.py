"""The parameters of spectral clustering, checked alone and against each other."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_scalar

from gpuclust._core.validation import check_integer, check_option, check_real

N_NEIGHBORS = 10
MAX_CLUSTERS = 20
_EIGEN_TOL = 1e-4
_AFFINITIES = ("auto", "nearest_neighbors", "rbf", "precomputed")
_ASSIGNMENTS = ("kmeans", "cluster_qr", "threshold")
_EIGEN_SOLVERS = ("arpack", "lobpcg", "amg")


class Settings(NamedTuple):
    affinity: str  # "auto" only where that means the graph
    normalize: bool
    n_neighbors: int
    n_clusters: int | None  # None to read it from the eigenvalues
    max_clusters: int
    n_components: int | None
    n_init: int
    threshold: float | None
    eigen_tol: float

    @property
    def n_eigenvectors(self) -> int:
        """Counting needs one beyond the largest count, to see the gap after it."""
        return max(self.n_clusters or self.max_clusters + 1, self.n_components or 1)


def checked_settings(model: Any) -> Settings:
    """Of a `SpectralClustering`. Refuses a parameter that could not be obeyed."""
    check_scalar(model.normalize, "normalize", (bool, np.bool_))
    if model.eigen_solver is not None:
        check_option("eigen_solver", model.eigen_solver, _EIGEN_SOLVERS)
    if model.n_jobs is not None:
        check_scalar(model.n_jobs, "n_jobs", Integral)
    n_components, tol = model.n_components, model.eigen_tol
    return Settings(
        affinity=_affinity(model),
        normalize=bool(model.normalize),
        n_neighbors=check_integer("n_neighbors", model.n_neighbors, least=2),
        n_clusters=_n_clusters(model),
        max_clusters=check_integer("max_clusters", model.max_clusters, least=2),
        n_components=None if n_components is None else check_integer("n_components", n_components),
        n_init=1 if model.n_init == "auto" else check_integer("n_init", model.n_init),
        threshold=_threshold(model),
        eigen_tol=_EIGEN_TOL if tol == "auto" else check_real("eigen_tol", tol),
    )


def _affinity(model: Any) -> str:
    affinity = check_option("affinity", model.affinity, _AFFINITIES)
    has_gamma = model.gamma != "auto"
    if affinity == "auto" and (has_gamma or not model.normalize):
        affinity = "rbf"
    if has_gamma and affinity != "rbf":
        raise _not_applicable("gamma", "the RBF kernel", f"affinity={affinity!r}")
    if model.n_neighbors != N_NEIGHBORS and affinity in ("rbf", "precomputed"):
        chosen = f"affinity={affinity!r}"
        if model.affinity == "auto":
            chosen += ", which a numeric gamma or normalize=False selects"
        raise _not_applicable("n_neighbors", "a neighbour graph", chosen)
    return affinity


def _n_clusters(model: Any) -> int | None:
    count = None if model.n_clusters == "auto" else check_integer("n_clusters", model.n_clusters)
    max_clusters = check_integer("max_clusters", model.max_clusters, least=2)
    if count and count > max_clusters != MAX_CLUSTERS:
        raise ValueError(f"n_clusters={count} is above max_clusters={max_clusters}. Leave one out.")
    if check_option("assign_labels", model.assign_labels, _ASSIGNMENTS) != "threshold":
        return count
    if count not in (None, 2):
        raise ValueError(f'assign_labels="threshold" needs n_clusters=2, not {count}.')
    return 2


def _threshold(model: Any) -> float | None:
    if model.threshold is None:
        return None
    if model.assign_labels != "threshold":
        chosen = f"assign_labels={model.assign_labels!r}"
        raise _not_applicable("threshold", 'assign_labels="threshold"', chosen)
    return check_real("threshold", model.threshold, least=-np.inf)


def _not_applicable(name: str, use: str, chosen: str) -> ValueError:
    return ValueError(f"{name} applies only to {use}, not to {chosen}. Leave {name} out.")
