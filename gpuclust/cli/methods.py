"""The methods that ``--method`` names."""

from typing import Any

import gpuclust

_LINKAGES = ("ward", "single", "complete", "average", "weighted", "centroid", "median")
# The estimator, the name of its count, and other settings.
METHODS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "kmeans": ("KMeans", "n_clusters", {}),
    "minibatch": ("MiniBatchKMeans", "n_clusters", {}),
    "fuzzy": ("FuzzyCMeans", "n_clusters", {}),
    "gmm": ("GaussianMixture", "n_components", {}),
    "bernoulli": ("BernoulliMixture", "n_components", {}),
    "spectral": ("SpectralClustering", "n_clusters", {}),
    **{name: ("AgglomerativeClustering", "n_clusters", {"linkage": name}) for name in _LINKAGES},
    "scatter": ("ScatterClustering", "n_clusters", {}),
    "competitive": ("CompetitiveLearning", "n_clusters", {}),
    "som": ("SelfOrganizingMap", "shape", {}),
}
MOST_CLUSTERS = 10
SILHOUETTE_ROWS = 20_000


def fit_method(
    method: str, count: int | None, X: Any, seed: int, **shared: Any
) -> tuple[Any, str | None]:
    """The fitted estimator, and what chose the count if it was None."""
    name, count_name, settings = METHODS[method]
    estimator = getattr(gpuclust, name)(**settings, **shared)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    if count:
        if count > len(X):
            raise ValueError(f"-k is {count}, but only {len(X)} rows can be clustered.")
        return estimator.set_params(**{count_name: count}).fit(X), None
    if len(X) < 3:
        raise ValueError("-k auto needs at least 3 rows.")
    if method == "spectral":
        return estimator.set_params(n_clusters="auto").fit(X), "the eigenvalues"

    counts = range(2, min(MOST_CLUSTERS, len(X) - 1) + 1)
    sampling: dict[str, Any] = {"sample_size": SILHOUETTE_ROWS, "random_state": seed}
    if method == "som":  # a map has a shape rather than a count, so k-means stands in
        count = gpuclust.sweep(
            gpuclust.KMeans(random_state=seed, **shared), X, counts, **sampling
        ).best_k_
        return estimator.set_params(shape=count).fit(
            X
        ), f"k-means' silhouette, from 2 to {counts[-1]}"
    result = gpuclust.sweep(estimator, X, counts, **sampling)
    return result.best_, f"{result.criterion}, from 2 to {counts[-1]}"
