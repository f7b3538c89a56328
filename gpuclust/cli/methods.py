"""The methods that ``--method`` names, and how ``-k auto`` chooses for each."""

import math
from typing import Any, NamedTuple

import gpuclust

# These change results.
MAX_AUTO_CLUSTERS = 10  # each k that is tried costs a fit, and a report of more is hard to read
MAX_SILHOUETTE_ROWS = 20_000  # the silhouette is quadratic, and a sample this large is close
_MIN_CLUSTER_SIZE = 5
_MAX_MIN_SAMPLES = 10  # enough to keep chance gaps from splitting clusters, and no more noise


class Method(NamedTuple):
    """An estimator's class, the parameter that ``-k`` sets, and its other parameters."""

    class_name: str
    k_parameter: str | None  # None for a method that finds the number itself
    params: dict[str, Any]


_LINKAGES = ("ward", "single", "complete", "average", "weighted", "centroid", "median")
METHODS = {
    "kmeans": Method("KMeans", "n_clusters", {}),
    "minibatch": Method("MiniBatchKMeans", "n_clusters", {}),
    "fuzzy": Method("FuzzyCMeans", "n_clusters", {}),
    "gmm": Method("GaussianMixture", "n_components", {}),
    "bernoulli": Method("BernoulliMixture", "n_components", {}),
    "spectral": Method("SpectralClustering", "n_clusters", {}),
    "hdbscan": Method("HDBSCAN", None, {}),
    "dbscan": Method("DBSCAN", None, {}),
    **{
        name: Method("AgglomerativeClustering", "n_clusters", {"linkage": name})
        for name in _LINKAGES
    },
    "scatter": Method("ScatterClustering", "n_clusters", {}),
    "competitive": Method("CompetitiveLearning", "n_clusters", {}),
    "som": Method("SelfOrganizingMap", "shape", {}),
}


# The options for density, by their parameters' names, and the methods that take each.
_DENSITY_OPTIONS = {
    "eps": ("dbscan",),
    "min_samples": ("dbscan", "hdbscan"),
    "min_cluster_size": ("hdbscan",),
}


def check_options(name: str, n_clusters: int | None, density: dict[str, Any]) -> None:
    """Raise unless the method exists, and has a use for ``-k`` and for these options."""
    if name not in METHODS:
        raise ValueError(f"--method must be one of {', '.join(METHODS)}, not {name!r}.")
    if n_clusters and METHODS[name].k_parameter is None:
        raise ValueError(f"--method {name} finds the number of clusters itself. Leave out -k.")
    for option in density:
        if name not in _DENSITY_OPTIONS[option]:
            owners = " or ".join(_DENSITY_OPTIONS[option])
            raise ValueError(f"--{option.replace('_', '-')} is for --method {owners}, not {name}.")


def _fit_by_density(estimator: Any, X: Any, given: dict[str, Any]) -> tuple[Any, str]:
    """Fit DBSCAN or HDBSCAN, with sizes that grow with the table, and return it with its settings.

    With the library's 5, a large table would fall into thousands of chance clusters.
    """
    size = given.get("min_cluster_size", max(_MIN_CLUSTER_SIZE, math.isqrt(len(X)) // 2))
    params = {"min_samples": min(size, _MAX_MIN_SAMPLES)} | given
    if params["min_samples"] > len(X):
        raise ValueError(
            f"--min-samples is {params['min_samples']}, but only {len(X)} rows can be clustered."
        )
    if "min_cluster_size" in estimator.get_params():
        estimator.set_params(**params | {"min_cluster_size": size}).fit(X)
        setting = f"--min-cluster-size {size}"
    else:
        estimator.set_params(**params).fit(X)
        setting = f"--eps {estimator.eps_:.4g}"
    return estimator, f"density, with {setting} and --min-samples {params['min_samples']}"


def fit_method(
    name: str,
    n_clusters: int | None,
    density: dict[str, Any],
    X: Any,
    seed: int,
    **common_params: Any,
) -> tuple[Any, str | None]:
    """Return the fitted estimator and, if ``n_clusters`` is None, words for what chose it."""
    method = METHODS[name]
    estimator = getattr(gpuclust, method.class_name)(**method.params, **common_params)
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    if method.k_parameter is None:
        return _fit_by_density(estimator, X, density)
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
