"""A few points that stand for each cluster, whatever its shape, and are not its rows."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust._backend import Array
from gpuclust._ops.nearest import nearest
from gpuclust.cluster import KMeans

# These change results.
_TOTAL_PROTOTYPES = 2000  # traces curved shapes in a few columns; docs/command.md has the agreement
_MIN_PER_CLUSTER = 20  # so that a small curved cluster beside a huge one is still traced
_MIN_MEAN_ROWS_PER_CELL = 5  # leaves most cells above the next limit
_MIN_ROWS_PER_CELL = 3  # the mean of fewer all but gives a row away
_MAX_SAMPLED_PER_CELL = 20  # more rows take longer, and hardly move the means
_LLOYD_STEPS = 5  # the cells only have to cover the cluster


def cluster_prototypes(X: Array, labels: Array, seed: int, backend: str) -> tuple[Array, Array]:
    """Cut each cluster into small k-means cells. Return their means, and the cluster of each."""
    rng = np.random.default_rng(seed)
    clusters, sizes = np.unique(labels, return_counts=True)
    shuffled = rng.permutation(len(labels))
    by_cluster = shuffled[np.argsort(labels[shuffled], kind="stable")]
    means = []
    for members in np.split(by_cluster, np.cumsum(sizes)[:-1]):
        n_wanted = max(_TOTAL_PROTOTYPES * len(members) // len(labels), _MIN_PER_CLUSTER)
        n_possible = max(len(members) // _MIN_MEAN_ROWS_PER_CELL, 1)
        n_cells = min(n_wanted, n_possible)
        sample = X[members[: n_cells * _MAX_SAMPLED_PER_CELL]]
        means.append(_cell_means(sample, n_cells, rng, backend))
    return np.concatenate(means), np.repeat(clusters, [len(part) for part in means])


def _cell_means(X: Array, n_cells: int, rng: np.random.Generator, backend: str) -> Array:
    """Return the means of up to ``n_cells`` cells. The rows of too small a cell join others."""
    cells = np.zeros(len(X), int)
    if n_cells > 1:
        model = KMeans(
            n_cells, algorithm="lloyd", max_iter=_LLOYD_STEPS, random_state=rng, backend=backend
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            sizes = np.bincount(model.fit_predict(X), minlength=n_cells)
        cells = nearest(X, model.cluster_centers_[sizes >= _MIN_ROWS_PER_CELL])
    means = [X[cells == cell].mean(axis=0, dtype=float) for cell in np.unique(cells)]
    return np.array(means, X.dtype)
