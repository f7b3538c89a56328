"""The methods that ``--method`` names, and how ``-k auto`` chooses for each."""

from typing import Any, NamedTuple

import gpuclust

# These change results.
MAX_AUTO_CLUSTERS = 10  # each k that is tried costs a fit, and a report of more is hard to read
MAX_SILHOUETTE_ROWS = 20_000  # the silhouette is quadratic, and a sample this large is close


class Method(NamedTuple):
    """An estimator's class, the parameter that ``-k`` sets, and its other parameters."""

    class_name: str
    k_parameter: str
    params: dict[str, Any]


_LINKAGES = ("ward", "single", "complete", "average", "weighted", "centroid", "median")
METHODS = {
    "kmeans": Method("KMeans", "n_clusters", {}),
    "minibatch": Method("MiniBatchKMeans", "n_clusters", {}),
    "fuzzy": Method("FuzzyCMeans", "n_clusters", {}),
    "gmm": Method("GaussianMixture", "n_components", {}),
    "bernoulli": Method("BernoulliMixture", "n_components", {}),
    "spectral": Method("SpectralClustering", "n_clusters", {}),
    **{
        name: Method("AgglomerativeClustering", "n_clusters", {"linkage": name})
        for name in _LINKAGES
    },
    "scatter": Method("ScatterClustering", "n_clusters", {}),
    "competitive": Method("CompetitiveLearning", "n_clusters", {}),
    "som": Method("SelfOrganizingMap", "shape", {}),
}


def fit_method(
    name: str, n_clusters: int | None, X: Any, seed: int, **common_params: Any
) -> tuple[Any, str | None]:
    """Return the fitted estimator and, if ``n_clusters`` is None, words for what chose it."""
    method = METHODS[name]
    estimator = getattr(gpuclust, method.class_name)(**method.params, **common_params)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    if n_clusters:
        if n_clusters > len(X):
            raise ValueError(f"-k is {n_clusters}, but only {len(X)} rows can be clustered.")
        return estimator.set_params(**{method.k_parameter: n_clusters}).fit(X), None
    if len(X) < 3:
        raise ValueError("-k auto needs at least 3 rows.")
    if name == "spectral":
        return estimator.set_params(n_clusters="auto").fit(X), "the eigenvalues"

    max_clusters = min(MAX_AUTO_CLUSTERS, len(X) - 1)
    # A map has a shape rather than a number of clusters, so k-means chooses for it.
    swept = gpuclust.KMeans(random_state=seed, **common_params) if name == "som" else estimator
    result = gpuclust.sweep(
        swept, X, range(2, max_clusters + 1), sample_size=MAX_SILHOUETTE_ROWS, random_state=seed
    )
    if name == "som":
        estimator.set_params(shape=result.best_k_).fit(X)
        return estimator, f"k-means' silhouette, from 2 to {max_clusters}"
    return result.best_, f"{result.criterion}, from 2 to {max_clusters}"
