"""A few points that stand for each cluster, whatever its shape, and are not its rows."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend import Array
from gpuclust._ops.nearest import nearest
from gpuclust.cluster.kmeans.estimator import KMeans

_TOTAL = 2000  # traces curved shapes in a few columns; see docs/command.md for the agreement
_MIN_PER_CLUSTER = 20  # so that a small curved cluster beside a huge one is still traced
_ROWS_PER_PROTOTYPE = 5  # on average, at least
_MIN_ROWS = 3  # in each: the mean of fewer all but gives a row away
_MAX_SAMPLED_PER_PROTOTYPE = 20  # more rows take longer, and hardly move the means
_LLOYD_STEPS = 5  # they only have to cover the cluster


def cluster_prototypes(X: Array, labels: Array, seed: int, backend: str) -> tuple[Array, Array]:
    """Means of small cells of each cluster, and the cluster of each."""
    rng = np.random.default_rng(seed)
    names, sizes = np.unique(labels, return_counts=True)
    shuffled = rng.permutation(len(labels))
    by_cluster = shuffled[np.argsort(labels[shuffled], kind="stable")]
    parts = []
    for members in np.split(by_cluster, np.cumsum(sizes)[:-1]):
        wanted = max(_TOTAL * len(members) // len(labels), _MIN_PER_CLUSTER)
        count = max(min(wanted, len(members) // _ROWS_PER_PROTOTYPE), 1)
        sample = X[members[: count * _MAX_SAMPLED_PER_PROTOTYPE]]
        parts.append(_cell_means(sample, count, rng, backend))
    return np.concatenate(parts), np.repeat(names, [len(part) for part in parts])


def _cell_means(X: Array, count: int, rng: np.random.Generator, backend: str) -> Array:
    """Of up to ``count`` k-means cells. The rows of a cell with too few join the nearest other."""
    cells = np.zeros(len(X), int)
    if count > 1:
        model = KMeans(
            count, algorithm="lloyd", max_iter=_LLOYD_STEPS, random_state=rng, backend=backend
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            sizes = np.bincount(model.fit_predict(X), minlength=count)
        cells = nearest(X, model.cluster_centers_[sizes >= _MIN_ROWS])
    means = [X[cells == cell].mean(axis=0, dtype=float) for cell in np.unique(cells)]
    return np.array(means, X.dtype)
